"""Here, the functions of `tests.codegen.support` make their arrays on the GPU and evaluate there."""

import pytest

from codegen.cuda import device
from codegen.cuda.backend import GPU
from tests.codegen import support


@pytest.fixture(autouse=True)
def _on_the_gpu(gpu, monkeypatch):
    monkeypatch.setattr(support, "CPU", GPU)
    # A large GPU would need large arrays before threads take turns, or use tiles and shared memory.
    monkeypatch.setattr(device.get_device(), "multiprocessors", 2)


@pytest.fixture
def processor():
    """There is one kind of GPU code."""
