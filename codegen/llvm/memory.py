"""Buffers in main memory, and the pool that recycles them."""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType
from codegen.runtime.usage import usage

ALIGNMENT = 64
# Kernels load and store whole packets, so the last one may overhang by this many bytes.
PADDING = 512
_SMALL = 1 << 16
# Unix overcommits, so an oversized allocation must be refused here. Windows refuses it by itself.
_PHYSICAL = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else sys.maxsize
)
_IDLE_LIMIT = min(_PHYSICAL // 8, 2 << 30)
_SMALL_IDLE_BYTES, _SMALL_IDLE_COUNT = 16 << 20, 4096  # upper bounds for each small capacity

Block = tuple[NDArray[np.uint8], int]  # memory, and its aligned address


@dataclass(slots=True)
class _IdleMemory:
    bound: int = 0  # at least `count_idle_bytes()`, which is counted only when this reaches the limit


_idle = _IdleMemory()


class _LargeFreeList:
    """Takes a block only while all free lists together stay within their limit."""

    __slots__ = ("blocks", "capacity")

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.blocks: list[Block] = []

    def release(self, block: Block) -> None:
        capacity = self.capacity
        usage.live_bytes -= capacity
        if _idle.bound + capacity > _IDLE_LIMIT:
            _idle.bound = count_idle_bytes()
        if _idle.bound + capacity <= _IDLE_LIMIT:
            _idle.bound += capacity
            self.blocks.append(block)


# Fresh pages cost more than most kernels that fill them, so freed blocks wait in free lists, by capacity.
_small: list[deque[Block]] = [
    deque(maxlen=min(_SMALL_IDLE_BYTES >> bits, _SMALL_IDLE_COUNT)) for bits in range(_SMALL.bit_length())
]
_large: dict[int, _LargeFreeList] = {}


class HostBuffer:
    """Aligned, padded memory from the pool."""

    # The finalizer is a slot that holds a call, which for small buffers runs no bytecode: Python would
    # discard a KeyboardInterrupt raised there.
    __slots__ = ("__del__", "__weakref__", "address", "dtype", "size")
    is_external = False

    def __init__(self, dtype: DType, size: int) -> None:
        needed = size * dtype.itemsize + PADDING
        bits = needed.bit_length()
        if needed < _SMALL:
            try:
                block = _small[bits].pop()
            except IndexError:
                block = _allocate_small_block(1 << bits, dtype, size)
            self.__del__ = MethodType(_small[bits].append, block)
        else:
            capacity = ((needed >> bits - 4) + 1) << bits - 4
            free_list = _large.get(capacity) or _large.setdefault(capacity, _LargeFreeList(capacity))
            try:
                block = free_list.blocks.pop()
            except IndexError:
                block = _allocate_block(capacity, dtype, size)
            usage.live_bytes += capacity
            self.__del__ = MethodType(free_list.release, block)
        self.address = block[1]
        self.dtype = dtype
        self.size = size

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "typestr": "|u1",
            "shape": (self.size * self.dtype.itemsize,),
            "data": (self.address, False),
        }


class ExternalHostBuffer:
    """The memory of a contiguous NumPy array, shared and never written."""

    is_external = True

    def __init__(self, data: NDArray[Any], dtype: DType) -> None:
        self._data = data.reshape(-1).view(np.uint8)
        self.__array_interface__ = self._data.__array_interface__
        self.address = self.__array_interface__["data"][0]
        self.dtype = dtype
        self.size = data.size


def view_elements(buffer: HostBuffer | ExternalHostBuffer) -> NDArray[Any]:
    """The elements, in place. The array keeps the buffer alive."""
    return np.asarray(buffer).view(buffer.dtype.numpy)


def count_idle_bytes() -> int:
    """How much freed memory waits in large blocks."""
    return sum([free_list.capacity * len(free_list.blocks) for free_list in _large.copy().values()])


def flush() -> None:
    """Give all idle memory back to the system."""
    for free_list in (*_small, *(x.blocks for x in _large.copy().values())):
        free_list.clear()


def _subtract_live_bytes(byte_count: int) -> None:
    usage.live_bytes -= byte_count


def _allocate_small_block(capacity: int, dtype: DType, size: int) -> Block:
    """Few small blocks are idle, so they count as live for as long as they exist."""
    block = _allocate_block(capacity, dtype, size)
    usage.live_bytes += capacity
    weakref.finalize(block[0], _subtract_live_bytes, capacity).atexit = False
    return block


def _allocate_block(capacity: int, dtype: DType, size: int) -> Block:
    if capacity > _SMALL and count_idle_bytes() > _IDLE_LIMIT // 4:
        flush()  # what waits there is not what the program needs now
    for last_try in (False, True):
        try:
            if capacity <= _PHYSICAL:
                memory = np.empty(capacity + ALIGNMENT, np.uint8)
                return memory, -(-memory.ctypes.data // ALIGNMENT) * ALIGNMENT
        except MemoryError:
            if not last_try:
                flush()
    raise MemoryError(
        f"Out of memory for {size} elements of {dtype} ({size * dtype.itemsize / 2**30:.2f} GiB). "
        "Free other arrays, or work in chunks."
    ) from None
