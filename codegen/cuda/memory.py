"""Buffers on the GPU, and copies to and from them.

All work runs on one stream, so a freed block may be allocated again at once: whatever still uses it is ahead
in the queue. Freed blocks go to free lists, from which allocating takes no call to the driver.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.cuda.device import READ_WINDOW_BYTES, Device, get_device, with_device
from codegen.cuda.driver import call
from codegen.cuda.layout import ACCESS_BYTES
from codegen.cuda.tracker import DeferredError
from codegen.ir.dtypes import UINT8, DType
from codegen.ir.node import validate_size
from codegen.runtime.usage import MemoryUsage, usage

_SMALL_BYTES = 1 << 16
_MAX_FREE_FRACTION = 1 / 32  # of the GPU's memory; beyond it, a miss returns large free blocks to the driver
# Kernel outputs of one vector access, mostly results of reductions, share an arena, so one copy reads many.
ARENA_BYTES = READ_WINDOW_BYTES

_free_blocks: dict[int, list[int]] = defaultdict(list)  # addresses, by capacity
_free_arena_blocks: list[int] = []
_arena = range(0)  # its addresses
released_exports: list[Any] = []  # buffers that another library's stream may still be using


def get_capacity(byte_count: int) -> int:
    """The size class for `byte_count`: at most an eighth more, unless it is small."""
    shift = byte_count.bit_length() - (4 if byte_count > _SMALL_BYTES else 1)
    return -(-byte_count >> shift) << shift


def get_buffer_capacity(dtype: DType, size: int) -> int:
    """The size class for `size` elements, padded to whole vector accesses."""
    return get_capacity(-(-size * dtype.itemsize // ACCESS_BYTES) * ACCESS_BYTES or ACCESS_BYTES)


class DeviceBuffer:
    """Memory from the pool: aligned, and padded to whole vector accesses.

    A caller that passes the `capacity` saves computing it, and accepts a block of the arena.
    """

    # The finalizer is a slot that holds a call, which for small buffers runs no bytecode: Python would
    # discard a KeyboardInterrupt raised there.
    __slots__ = ("__del__", "__weakref__", "address", "dtype", "error", "is_fill", "size")
    is_external = False

    def __init__(self, dtype: DType, size: int, capacity: int = 0) -> None:
        if capacity == ACCESS_BYTES and (_free_arena_blocks or (not _arena and _create_arena())):
            blocks = _free_arena_blocks
        else:
            capacity = capacity or get_buffer_capacity(dtype, size)
            blocks = _free_blocks[capacity]
        try:
            address = blocks.pop()
        except IndexError:
            address, blocks = 0, _free_blocks[capacity]
        self.address = address = address or _allocate(capacity, dtype, size)
        if capacity > _SMALL_BYTES:
            usage.live_bytes += capacity
            self.__del__ = partial(_free_large_block, usage, blocks, address, capacity)
        else:
            self.__del__ = partial(blocks.append, address)
        self.dtype = dtype
        self.size = size
        self.error: DeferredError | None = None
        self.is_fill = False  # it holds one constant, and no results of earlier work

    def invalidate(self) -> None:
        """Make any use of these partly computed elements raise."""
        self.__class__ = _InvalidBuffer


def _free_large_block(usage: MemoryUsage, blocks: list[int], address: int, capacity: int) -> None:
    blocks.append(address)
    usage.live_bytes -= capacity


class _InvalidBuffer(DeviceBuffer):
    __slots__ = ()

    @property
    def address(self) -> int:  # type: ignore[override]
        raise RuntimeError("This array is invalid: a repeated interrupt cancelled a loop queued before it.")


class ExternalBuffer:
    """Contiguous device memory of another library, shared and never written."""

    is_external = True
    error = None

    def __init__(self, address: int, dtype: DType, size: int, owner: Any) -> None:
        self._owner, self._retained = owner, get_device().retained
        self.address, self.dtype, self.size = address, dtype, size

    def __del__(self) -> None:
        self._retained.append(self._owner)  # its library does not know what our stream has yet to read


@with_device
def wrap_external_memory(
    device: Device, address: int, dtype: DType, size: int, owner: Any
) -> DeviceBuffer | ExternalBuffer:
    """A buffer for memory that `owner` keeps alive. Its producer must be ordered before our stream.

    A GPU cannot read an element that is not aligned to its size, so such memory is copied.
    """
    device.limit_retained()
    buffer = ExternalBuffer(address, dtype, validate_size(size), owner)
    return copy(buffer) if address % dtype.itemsize or not size else buffer


def upload(data: NDArray[Any], dtype: DType) -> DeviceBuffer:
    """A buffer with a copy of the elements."""
    buffer = DeviceBuffer(dtype, validate_size(data.size))
    if data.size:
        _copy_from_host(buffer, np.ascontiguousarray(data, dtype.numpy))
    return buffer


@with_device
def _copy_from_host(device: Device, buffer: DeviceBuffer, data: NDArray[Any]) -> None:
    device.wait_for_loops()
    device.begin_launch([buffer])
    call(device.cu.cuMemcpyHtoDAsync, buffer.address, data.ctypes.data, data.nbytes, device.stream)
    device.wait()  # the caller may change `data` next


@with_device
def download(device: Device, buffer: Any) -> NDArray[Any]:
    """A read-only copy of the elements, whether or not they are poisoned."""
    byte_count = buffer.size * buffer.dtype.itemsize
    if 0 < byte_count <= READ_WINDOW_BYTES:
        return _read_small(device, buffer, 0, buffer.size)
    data = np.empty(buffer.size, buffer.dtype.numpy)
    if byte_count:
        device.wait_for_loops()
        call(device.cu.cuMemcpyDtoHAsync, data.ctypes.data, buffer.address, byte_count, device.stream)
        device.wait()
    data.flags.writeable = False
    return data


@with_device
def read_element(device: Device, buffer: Any, index: int) -> Any:
    """One element as a Python number, whether or not it is poisoned."""
    return _read_small(device, buffer, index, 1).item()


def _read_small(device: Device, buffer: Any, first: int, count: int) -> NDArray[Any]:
    """Read `count` elements from index `first` with the window that contains them, which is cached."""
    itemsize, address = buffer.dtype.itemsize, buffer.address
    start = address + first * itemsize
    if address in _arena:
        window, window_size = _arena.start, ARENA_BYTES
    else:
        window = start - (start - address) % READ_WINDOW_BYTES
        window_size = min(READ_WINDOW_BYTES, address + buffer.size * itemsize - window)
    host_copy = device.read(window, window_size, not buffer.is_external)
    data = ctypes.string_at(host_copy + start - window, count * itemsize)
    return np.frombuffer(data, buffer.dtype.numpy)


def copy(buffer: Any, start: int = 0, count: int | None = None) -> DeviceBuffer:
    """A new buffer with the elements of `buffer`, or with `count` of them from index `start` on."""
    result = DeviceBuffer(buffer.dtype, buffer.size if count is None else count)
    copy_into(result, 0, buffer, start, result.size)
    return result


@with_device
def copy_into(
    device: Device, target: DeviceBuffer, target_start: int, source: Any, start: int, count: int
) -> None:
    """Copy `count` elements of `source`, from index `start` on. `target` inherits its deferred error."""
    if count:
        itemsize = source.dtype.itemsize
        addresses = target.address + target_start * itemsize, source.address + start * itemsize
        device.begin_launch([target])
        call(device.cu.cuMemcpyDtoDAsync, *addresses, count * itemsize, device.stream)
    target.error = (
        device.tracker.combine_errors([target.error, source.error]) if target.error else source.error
    )


@with_device
def fill(device: Device, dtype: DType, size: int, pattern: int, pattern_size: int) -> DeviceBuffer:
    """A buffer in which `pattern`, an unsigned integer of 1, 2 or 4 bytes, repeats."""
    result = DeviceBuffer(dtype, size)
    result.is_fill = True
    if size:
        device.begin_launch([])  # an interrupt does not stop a fill
        memset = getattr(device.cu, f"cuMemsetD{8 * pattern_size}Async")
        call(memset, result.address, pattern, size * dtype.itemsize // pattern_size, device.stream)
    return result


@with_device
def wait_for_all_streams(device: Device) -> None:
    """Wait for our queued work and for that of other libraries, which frees the released exports."""
    device.wait()
    count = len(released_exports)
    call(device.cu.cuCtxSynchronize)
    del released_exports[:count]


@with_device
def flush(device: Device) -> None:
    """Give all free memory back to the system."""
    device.wait()  # releases external memory, whose owner may hold one of our exports
    if released_exports:
        wait_for_all_streams()
    _release_blocks(device, 0)
    device.wait()
    call(device.cu.cuMemPoolTrimTo, device.pool, 0)


def _release_blocks(device: Device, min_capacity: int) -> None:
    """Return free blocks to the driver's pool, which can merge and split them."""
    for capacity, blocks in _free_blocks.copy().items():
        while capacity >= min_capacity and blocks:
            try:
                address = blocks.pop()
            except IndexError:  # another thread has just taken it
                break
            call(device.cu.cuMemFreeAsync, address, device.stream)
            usage.live_bytes -= capacity * (capacity <= _SMALL_BYTES)


@with_device
def _allocate(device: Device, capacity: int, dtype: DType, size: int) -> int:
    if capacity > _SMALL_BYTES:
        free_bytes = sum(size_class * len(blocks) for size_class, blocks in _free_blocks.copy().items())
        if free_bytes > _MAX_FREE_FRACTION * device.memory_bytes:
            _release_blocks(device, _SMALL_BYTES)
    for is_last_attempt in (False, True):
        try:
            address = int(call(device.cu.cuMemAllocFromPoolAsync, capacity, device.pool, device.stream))
            usage.live_bytes += capacity * (capacity <= _SMALL_BYTES)  # small blocks count even while free
            return address
        except MemoryError:
            if not is_last_attempt:
                flush()
    raise MemoryError(
        f"The GPU is out of memory for {size} elements of {dtype} ({size * dtype.itemsize / 2**30:.2f} GiB). "
        "Free other arrays, or process the data in chunks."
    )


@with_device
def _create_arena(device: Device) -> bool:
    global _arena
    if ARENA_BYTES and not _arena:
        start = _allocate(ARENA_BYTES, UINT8, ARENA_BYTES)
        _arena = range(start, start + ARENA_BYTES)
        _free_arena_blocks.extend(_arena[::ACCESS_BYTES])
    return bool(_arena)
