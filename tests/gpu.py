"""The GPU that the tests use: the real one if there is one, and otherwise the mock driver."""

import itertools
import re
import sys

import pytest

import jitarrays as dr
from codegen.cuda import driver, function, memory
from codegen.cuda.device import get_device as get_device
from tests import mock_cuda

TARGETS = ("sm_70", "sm_90")
_BATCH = 200

_mock_driver = pytest.StashKey[mock_cuda.Driver]()
_missing = pytest.StashKey[str]()


def pytest_configure(config):
    memory.ARENA_BYTES = 0  # it would hide overruns of small buffers
    try:
        driver.load_bindings()
    except driver.Unavailable:
        try:
            config.stash[_mock_driver] = mock_cuda.install()
        except mock_cuda.Unavailable as reason:
            config.stash[_missing] = str(reason)
        sys.modules["nvmath.bindings"] = None  # NVIDIA's libraries need the real driver
        dr.set_backend("llvm")  # the mock driver is for tests that ask for it, not for `auto`


@pytest.fixture(scope="session")
def assembled():
    """Has NVIDIA's assembler check each module that the tests load, in batches at the end."""
    sources, load = {}, function.Function.__init__

    def recording(self, source, parameters):
        load(self, source, parameters)
        sources[source] = None

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(function.Function, "__init__", recording)
        yield
    try:
        for target in TARGETS:
            modules = [source for source in sources if re.search(r"sm_\d+", source)[0] <= target]
            for batch in itertools.batched(modules, _BATCH):
                mock_cuda.assemble(mock_cuda.merge_modules(batch), target)
    except mock_cuda.Unavailable:
        return


@pytest.fixture
def gpu(request, assembled, monkeypatch):
    """Makes `jitarrays.cuda` work, or skips. Gives the mock driver, or None on real hardware."""
    if reason := request.config.stash.get(_missing, None):
        pytest.skip(reason)
    device = request.config.stash.get(_mock_driver, None)
    monkeypatch.setattr(memory, "get_capacity", int)  # exact allocations, so that every overrun shows
    tracker = get_device().tracker
    yield device
    tracker.pop_unraised_reports()  # or the next test's sync_thread() would raise them
    if device:
        try:
            device.check()
        finally:
            device.reset()


@pytest.fixture
def mock_driver(gpu):
    """The mock driver, for tests that count its calls or make it fail."""
    return gpu or pytest.skip("this test needs the mock driver, and this machine has a real one")
