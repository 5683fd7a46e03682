"""The pool of buffers."""

import gc

import numpy as np
import pytest

from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT8
from codegen.llvm import memory
from codegen.llvm.backend import CPU
from codegen.llvm.memory import ALIGNMENT, HostBuffer
from codegen.runtime.usage import usage


def test_a_freed_block_is_used_again():
    for size in 0, 5, 1 << 20:
        address = HostBuffer(UINT8, size).address
        assert address % ALIGNMENT == 0
        assert HostBuffer(UINT8, size).address == address


def test_a_numpy_view_keeps_its_block_out_of_the_pool():
    view = memory.view_elements(HostBuffer(UINT8, 100))
    assert HostBuffer(UINT8, 100).address != view.ctypes.data


def test_idle_blocks_are_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(memory, "_IDLE_LIMIT", 32 << 20)
    memory.flush()
    buffers = [HostBuffer(UINT8, megabytes << 20) for megabytes in (1, 2, 3, 4) * 20]
    buffers.clear()
    assert 16 << 20 < memory.count_idle_bytes() <= 32 << 20
    memory.flush()
    assert memory.count_idle_bytes() == 0


@pytest.mark.parametrize("size", [1000, 1 << 20])
def test_usage_follows_allocation_and_release(size):
    gc.collect()
    memory.flush()
    before = usage.live_bytes
    buffers = [HostBuffer(UINT8, size) for _ in range(10)]
    assert 10 * size <= usage.live_bytes - before <= 30 * size
    buffers.clear()
    memory.flush()
    assert usage.live_bytes == before


def test_an_impossible_size_is_refused():
    with pytest.raises(MemoryError, match="Out of memory for 1125899906842624 elements of float64"):
        HostBuffer(FLOAT64, 1 << 50)


@pytest.mark.parametrize("size", [0, 5, (1 << 18) + 3, 1 << 19])
def test_copies_and_fills_on_one_thread_and_on_several(size):
    data = np.arange(size, dtype=np.float32)
    np.testing.assert_array_equal(CPU.download(CPU.copy(CPU.upload(data, FLOAT32))), data)
    for number in np.float32([1.5, 0.0, -0.0]):
        assert CPU.download(CPU.full(FLOAT32, size, number)).tobytes() == np.full(size, number).tobytes()
