"""Cutting a launch into chunks. The cuts never depend on the number of threads, so neither do sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.ir.dtypes import DType
from codegen.ir.node import Op, ceil_div
from codegen.kernel.kernel import MAX_PARTIAL_COUNT, Kernel
from codegen.llvm import transposed_tiles
from codegen.llvm.kernel_emitter import Header
from codegen.llvm.uniformity import MAX_WIDTH
from codegen.runtime.staging import Stage

# Work is counted in operations times lanes.
_WORK_PER_THREAD = 200_000  # less than this is done before another thread can help
_STREAMING_BYTES = 40 << 20  # a pass over more than this would only push everything out of the caches
_REFILLED_CHUNK = 1024  # a packet drains at the end of each chunk, with more and more lanes idle
_LARGEST_CHUNK = 1 << 17
_CHUNK_COLUMNS = 4096  # of a reduction down columns, whose partial results should fit the first cache
_CHUNK_ROWS = 256  # that are added up one by one
_FOLDED_ROW = 256
_STACKED_ROWS = 16  # if they are short: going back and forth between long ones defeats the prefetcher
_TILE = 32, 512  # columns and rows: the cache lines that one row reads must last until the next
_BLOCK_LANES = 1 << 14  # of the largest stage, so that a block's arrays fit the second cache


class WorkPartition(NamedTuple):
    """How one size of launch is cut, and what it writes to."""

    header: Header
    outputs: list[tuple[DType, int]]  # reductions first go to buffers of partial results
    totals: list[int]  # those that the kernel finishes, in their first element
    unfinished: list[tuple[int, Op, tuple[int, int, int]]]  # the others, and their shapes
    useful_threads: int


def partition_launch(
    kernel: Kernel, cost: int, tile_columns: int, lanes: int, axis: tuple[int, int] | None
) -> WorkPartition:
    """The partition of `lanes` lanes that take `cost` operations each.

    `axis` is that of the kernel's reductions; or if it has none, it gives the rows to walk in tiles.
    """
    length, inner = axis or (lanes, 1)
    by_columns = kernel.axis == "columns"
    columns, rows, segment, folded = length, lanes // length, lanes, 1
    if by_columns:
        if inner % MAX_WIDTH or length > _CHUNK_ROWS:  # short rows go side by side, to fill the packets
            folded = max(min(_FOLDED_ROW // inner, length // 32), 1)
        columns, rows, segment = folded * inner, ceil_div(length, folded), length * inner
    # Long chunks suit the prefetcher, and short ones even out loops whose lanes take different times.
    if kernel.has_loops:
        chunk = max(lanes // 256, min(lanes // 32, _REFILLED_CHUNK))
    else:  # a power of two of equal chunks gives a thread the same share, and cache lines, in all kernels
        chunk = ceil_div(lanes, 1 << min(max(lanes * cost // _WORK_PER_THREAD, 1), 64).bit_length() - 1)
    chunk = min(max(chunk, MAX_WIDTH), _LARGEST_CHUNK)
    chunk_columns, chunk_rows = chunk, min(max(chunk // columns, 1), _CHUNK_ROWS)
    if by_columns:
        chunk_rows = rows if rows <= _CHUNK_ROWS else _CHUNK_ROWS // 2
        chunk_rows = min(max(chunk_rows, lanes // MAX_PARTIAL_COUNT), rows)
        chunk_columns = min(max(4 * chunk // chunk_rows, _FOLDED_ROW), tile_columns or _CHUNK_COLUMNS)
    chunk_columns = ceil_div(chunk_columns, MAX_WIDTH) * MAX_WIDTH
    if tile_columns and not by_columns:
        chunk_columns = tile_columns
        chunk_rows = transposed_tiles.ROWS * ceil_div(
            chunk // transposed_tiles.ROWS, min(columns, tile_columns)
        )
    elif axis and kernel.axis == "all":
        chunk_columns, chunk_rows = _TILE[0] * max(_TILE[1] // rows, 1), _TILE[1]  # wider if they are few
    while segment % columns and rows % chunk_rows == 1:  # a short row cannot start all partial results
        chunk_rows += 1
    across, down = ceil_div(columns, chunk_columns), ceil_div(rows, chunk_rows)
    segment_count = lanes // segment
    chunk_groups = max(chunk // segment, 1) if down == across == 1 else 1
    chunks = ceil_div(segment_count * down, chunk_groups) * across
    streaming = lanes * kernel.bytes_per_lane >= _STREAMING_BYTES
    stack = _count_stacked_rows(segment, columns)
    grid = chunks, columns, rows, chunk_columns, chunk_rows, across, down
    header = Header(*grid, segment, streaming, stack, segment_count * down, chunk_groups)

    outputs = [(node.dtype, lanes) for node in kernel.stores]
    totals, unfinished = [], []
    shapes = {
        "all": (1, 2 * chunks - 1, 1),
        "rows": (rows, across, 1),
        "columns": (segment_count, down * folded, inner),
    }
    for node, (operator, along) in zip(kernel.reduced, kernel.reductions, strict=True):
        shape = shapes[along]
        if along == "all" and chunks > 1:
            totals.append(len(outputs))
        elif shape[1] > 1:
            unfinished.append((len(outputs), operator, shape))
        outputs.append((node.dtype, shape[0] * shape[1] * shape[2]))
    threads = max(min(chunks, lanes * cost // _WORK_PER_THREAD + kernel.has_loops * 2), 1)
    return WorkPartition(header, outputs, totals, unfinished, threads)


def _count_stacked_rows(segment: int, columns: int) -> int:
    return 1 if segment % columns or columns > _FOLDED_ROW else _STACKED_ROWS


class RowPartition(NamedTuple):
    """How the rows of a staged launch are cut into blocks. A short last block joins the last chunk."""

    block_rows: int
    chunk_blocks: int
    full_block_count: int
    block_count: int
    chunk_count: int
    thread_count: int


def partition_rows(stages: Sequence[Stage], row_count: int, costs: Sequence[int]) -> RowPartition:
    """The partition of `row_count` rows of `stages`, whose lanes take `costs` operations each."""
    work = sum(stage.lane_count * cost for stage, cost in zip(stages, costs, strict=True))
    cached_rows = _BLOCK_LANES * row_count // max(stage.lane_count for stage in stages)
    block_rows = max(
        min(cached_rows, max(row_count // 64, 2 * row_count * _WORK_PER_THREAD // work), row_count), 1
    )
    block_rows -= block_rows % 16 if block_rows > 16 else 0  # whole vectors, where a lane is a row
    full_block_count, chunk_blocks = row_count // block_rows, 1
    for stage in stages:
        if (
            stage.axis and stage.reduces_across_rows
        ):  # each chunk has partial results, which are combined serially
            lane_count = stage.lane_count // row_count * block_rows
            width = stage.axis[1] * choose_fold_count(stage, lane_count)
            max_blocks = _CHUNK_ROWS * width // lane_count  # for accuracy
            blocks = min(max(full_block_count // 64, min(max_blocks // 4, full_block_count // 4)), max_blocks)
            chunk_blocks = max(chunk_blocks, blocks, full_block_count * width // MAX_PARTIAL_COUNT)
    chunk_count = ceil_div(full_block_count, chunk_blocks)
    thread_count = max(min(chunk_count, work // _WORK_PER_THREAD), 1)
    block_count = ceil_div(row_count, block_rows)
    return RowPartition(block_rows, chunk_blocks, full_block_count, block_count, chunk_count, thread_count)


def choose_fold_count(stage: Stage, lane_count: int) -> int:
    """How many rows of a reduction down all columns go side by side, in a block of `lane_count` lanes."""
    if not (stage.axis and stage.reduces_across_rows):
        return 1
    return max(min(_FOLDED_ROW, lane_count // _STACKED_ROWS) // stage.axis[1], 1)


def make_block_header(stage: Stage, lane_count: int, fold_count: int) -> Header:
    """The header that runs `lane_count` lanes of `stage` as one chunk."""
    length, inner = stage.axis or (lane_count, 1)
    columns, segment = length, lane_count
    if inner > 1:
        columns, segment = fold_count * inner, lane_count if stage.reduces_across_rows else length * inner
    rows, segment_count, stack = (
        ceil_div(segment, columns),
        lane_count // segment,
        _count_stacked_rows(segment, columns),
    )
    return Header(1, columns, rows, columns, rows, 1, 1, segment, 0, stack, segment_count, segment_count)
