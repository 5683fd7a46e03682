"""What follows from the sizes of one launch: the layout of the code, the grid, and the memory it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from codegen.cuda.device import Grid, get_device
from codegen.cuda.emitter import MAX_BLOCK_THREADS, Scratch
from codegen.cuda.function import Function
from codegen.cuda.layout import Layout
from codegen.cuda.memory import get_buffer_capacity
from codegen.cuda.partition import WARP, choose_block_size, partition_lanes
from codegen.ir.dtypes import DType
from codegen.ir.node import Op, ceil_div
from codegen.kernel.kernel import Kernel

_SCRATCH_DIVISOR = 8  # local arrays get this fraction of the GPU's memory before fewer threads run at a time
_MAX_PRIVATE_BYTES = 32 << 10  # of shared memory, of which a block may have 48 KiB in all
_MIN_LANES_PER_PRIVATE_ELEMENT = 4  # at which accumulating in shared memory starts to pay


class KernelRequirements(NamedTuple):
    """What a kernel asks of every launch."""

    kernel: Kernel
    layout: Layout  # the one that it prefers
    scratch: Scratch
    accumulated: Sequence[tuple[int, Op]]  # the targets that are only combined into, by one operator


class LaunchRequest(NamedTuple):
    """What differs between launches."""

    lanes: int
    axis: tuple[int, int] | None
    capacity: int  # of the local arrays that grow
    allows_vectors: bool = True
    accumulated_sizes: tuple[int, ...] = ()


class LaunchConfig:
    """How to launch a kernel for one request. `get_function` compiles it in a layout."""

    def __init__(
        self,
        requirements: KernelRequirements,
        request: LaunchRequest,
        get_function: Callable[[Layout], Function],
    ) -> None:
        kernel, width, lanes, device = (
            requirements.kernel,
            requirements.layout.width,
            request.lanes,
            get_device(),
        )
        length, inner = request.axis or (lanes, 1)
        self._private_parameters: list[int] = []  # the offset and the size of each private target
        private, shared_bytes = self._choose_private_targets(requirements, request, device.multiprocessors)
        rows_are_aligned = length == lanes or length % width == 0
        packed = requirements.layout.packed and request.allows_vectors and rows_are_aligned
        self.function = get_function(Layout(width, packed, private))

        growing_bytes = requirements.scratch.per_element * request.capacity
        scratch_bytes = requirements.scratch.fixed + growing_bytes  # of each thread
        max_block = 2 * WARP if scratch_bytes else MAX_BLOCK_THREADS
        resident = self.function.count_resident_blocks(max_block, shared_bytes) * max_block
        if scratch_bytes:
            resident = min(resident, max(device.memory_bytes // _SCRATCH_DIVISOR // scratch_bytes, 1))
        if private:  # each block fills and flushes its copies
            useful_blocks = lanes // (_MIN_LANES_PER_PRIVATE_ELEMENT * sum(self._private_parameters[1::2]))
            resident = min(resident, max(useful_blocks, device.multiprocessors) * max_block)

        shape = lanes // (length * inner), length, inner
        partition = partition_lanes(shape, kernel.axis, width, resident, kernel.has_loops)
        threads, self.partials = partition.threads, partition.partials
        block = max_block if private else choose_block_size(threads, device.multiprocessors, max_block)
        blocks = ceil_div(threads, block)
        launched = min(blocks, max(resident // block, 1)) if scratch_bytes or private else blocks
        self.grid = Grid(launched, block, shared_bytes)

        # The workspace holds the blocks' totals, the growing local arrays, and then the fixed ones.
        totals_bytes = 8 * blocks * sum(axis == "all" for _, axis in kernel.reductions)
        scratch_threads = ceil_div(min(launched * block, threads), 8) * 8  # keeps each array aligned
        self.workspace_bytes = totals_bytes + scratch_threads * scratch_bytes
        scratch_offset = totals_bytes + scratch_threads * growing_bytes
        self.parameters = (  # the last fields of the block; a launch supplies the address of a workspace
            *([] if self.workspace_bytes else [0]),
            *(device.status_address, device.signal_address, scratch_offset),
            *(blocks, *partition[:4], scratch_threads, request.capacity, *self._private_parameters),
        )
        self._compute_output_sizes(kernel, lanes)

    def _choose_private_targets(
        self, requirements: KernelRequirements, request: LaunchRequest, multiprocessors: int
    ) -> tuple[tuple[tuple[int, Op], ...], int]:
        """The targets that fit shared memory and are hit often, and their bytes."""
        chosen, used_bytes = [], 0
        max_size = request.lanes // multiprocessors // _MIN_LANES_PER_PRIVATE_ELEMENT
        for (number, operator), size in zip(requirements.accumulated, request.accumulated_sizes, strict=True):
            byte_count = ceil_div(size * requirements.kernel.buffers[number].itemsize, 8) * 8
            if 0 < byte_count <= _MAX_PRIVATE_BYTES - used_bytes and max(size, MAX_BLOCK_THREADS) <= max_size:
                chosen.append((number, operator))
                self._private_parameters += used_bytes, size
                used_bytes += byte_count
        return tuple(chosen), used_bytes

    def _compute_output_sizes(self, kernel: Kernel, lanes: int) -> None:
        outer, parts, inner = self.partials
        sizes = [(node.dtype, lanes) for node in kernel.stores]
        self.unfinished: list[tuple[int, Op]] = []  # the outputs that hold partial results
        for node, (operator, axis) in zip(kernel.reduced, kernel.reductions, strict=True):
            if axis != "all" and parts > 1:
                self.unfinished.append((len(sizes), operator))
            sizes.append((node.dtype, 1 if axis == "all" else outer * parts * inner))
        self.outputs: list[tuple[DType, int, int]] = [(*pair, get_buffer_capacity(*pair)) for pair in sizes]
