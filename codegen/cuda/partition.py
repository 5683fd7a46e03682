"""Partitioning the lanes of a launch among threads, in the terms of `emitter`."""

from __future__ import annotations

from typing import NamedTuple

from codegen.ir.node import ceil_div
from codegen.kernel.kernel import MAX_PARTIAL_COUNT

WARP = 32
# A thread adds its packets up one by one, so more grid-stride iterations would cost accuracy.
_MAX_ITERATIONS = 32
_MIN_ITERATIONS = 8  # of a thread that leaves a partial result for a second launch
# Blocks with loops take unequal times, so the GPU gets this many waves of them to balance.
_WAVES_WITH_LOOPS = 16


class WorkPartition(NamedTuple):
    """Which thread takes which lanes."""

    threads: int
    segment_size: int
    threads_per_segment: int
    subwarp_size: int
    partials: tuple[int, int, int]  # the shape of the subwarps' results; the middle axis is still to reduce


def get_subwarp_size(item_count: int) -> int:
    """The most threads of one warp that `item_count` items keep busy: a power of two."""
    return min(1 << item_count.bit_length() - 1, WARP)


def partition_lanes(
    shape: tuple[int, int, int], axis: str, width: int, resident_threads: int, has_loops: bool
) -> WorkPartition:
    """Partition lanes of `shape` (outer, length, inner) in packets of `width`.

    The threads fill whole waves of `resident_threads` as far as possible, and never outnumber the packets.
    """
    outer, length, inner = shape
    packets = ceil_div(length, width)
    total_iterations = ceil_div(outer * packets * inner, resident_threads)
    waves = max(ceil_div(total_iterations, _MAX_ITERATIONS), _WAVES_WITH_LOOPS if has_loops else 1)
    iterations = ceil_div(total_iterations, waves)
    if axis == "all":
        threads = ceil_div(packets, iterations)
        return WorkPartition(threads, length, threads, 1, (1, 1, 1))
    subwarp_size = get_subwarp_size(packets) if axis == "rows" else 1
    parts = ceil_div(packets, subwarp_size * max(iterations, 2 if has_loops else _MIN_ITERATIONS))
    parts = min(parts, ceil_div(MAX_PARTIAL_COUNT, outer * inner))
    threads = parts * subwarp_size * inner
    return WorkPartition(outer * threads, length * inner, threads, subwarp_size, (outer, parts, inner))


def choose_block_size(threads: int, multiprocessors: int, max_size: int) -> int:
    """Few threads get small blocks, so that they spread over all multiprocessors."""
    size = max_size
    while size > WARP and threads < size * multiprocessors:
        size //= 2
    return size
