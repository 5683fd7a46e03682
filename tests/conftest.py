"""Fixtures for all tests."""

import os
import signal
import tempfile

import pytest

import jitarrays as dr
from codegen.ir import verifier
from codegen.kernel.kernel import Kernel
from codegen.runtime import history
from jitarrays.arrays import retention

pytest_plugins = ["tests.gpu"]

VARIANTS = ["llvm", "cuda"]


def pytest_configure(config):
    cache = tempfile.TemporaryDirectory(prefix="jitarrays-tests-")
    config.add_cleanup(cache.cleanup)
    verifier.is_enabled = True
    dr.set_traceback_filtering(False)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore SIGINT
    os.environ["JITARRAYS_CACHE_DIR"] = cache.name


@pytest.fixture
def no_graph_collection(monkeypatch):
    """A collection would add launches for the lazy arrays that earlier tests left."""
    monkeypatch.setattr(retention, "_MIN_GROWTH_BYTES", 1 << 60)


@pytest.fixture(params=VARIANTS)
def on(request):
    """The module of each JIT variant. Its AD classes are in `on.ad`."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return getattr(dr, request.param)


class Launches(list):
    """The `history.Launch` records since the test began, or since `clear()`."""

    @property
    def kernels(self):
        """How many fused kernels ran."""
        return sum(isinstance(launch.work, Kernel) for launch in self)

    @property
    def distinct(self):
        """How many different kernels ran. Unlike `compilations`, this does not depend on earlier tests."""
        return len({launch.executable.digest for launch in self if launch.executable})

    @property
    def compilations(self):
        """How many kernels were not in memory yet."""
        return sum(launch.compile_seconds is not None for launch in self)


@pytest.fixture
def launches(no_graph_collection):
    """Counts launches and compilations."""
    records = Launches()
    listener = records.append
    history.listeners.append(listener)
    yield records
    history.listeners.remove(listener)
