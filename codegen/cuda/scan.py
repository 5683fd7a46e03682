"""Scans and compression: total each segment, scan the totals, and scan each segment from its carry."""

from __future__ import annotations

from functools import cache
from typing import Any

from codegen.cuda.builder import Builder, Combiner
from codegen.cuda.device import Grid, get_device
from codegen.cuda.emitter import get_accumulator_type
from codegen.cuda.function import Function, load_function
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.parameters import Parameters
from codegen.cuda.partition import choose_block_size, get_subwarp_size
from codegen.ir.dtypes import BOOL, UINT32, UINT64, DType
from codegen.ir.node import Op, ceil_div
from codegen.ir.ops import ADD
from codegen.library.scan import Compress, Scan
from ptx_templates import indented, macros

_THREADS = 256
_CHUNKS = 4  # loads that each thread has in flight
_ITERATIONS = 8  # per segment

_PARAMETERS = Parameters(
    dict.fromkeys(("source", "result", "carries"), UINT64)
    | dict.fromkeys(("length", "inner", "segment", "segments", "subwarp_size", "threads"), UINT32)
    | dict.fromkeys(("reverse", "exclusive", "limit"), UINT32)
)


def scan(library_call: Scan, size: int, values: Any, length: int, inner: int) -> DeviceBuffer:
    """The running reductions of `values`."""
    wide = get_accumulator_type(library_call.operator, values.dtype)
    return _scan(library_call, wide, "scan", DeviceBuffer(values.dtype, size), values, length, inner)


def compress(library_call: Compress, size: int, mask: Any) -> DeviceBuffer:
    """The indices at which `mask` holds."""
    counts = Scan(ADD, exclusive=True, reverse=False)
    return _scan(counts, UINT32, "positions", DeviceBuffer(UINT32, size), mask, mask.size, 1)


def _scan(
    how: Scan, wide: DType, output: str, result: DeviceBuffer, values: Any, length: int, inner: int
) -> DeviceBuffer:
    subwarp_size = get_subwarp_size(ceil_div(length, _CHUNKS)) if inner == 1 else 1
    segment = subwarp_size * _CHUNKS * min(ceil_div(length, subwarp_size * _CHUNKS), _ITERATIONS)
    segments = ceil_div(length, segment)
    jobs = values.size // length * segments
    block = choose_block_size(jobs * subwarp_size, get_device().multiprocessors, _THREADS)
    numbers = length, inner, segment, segments, subwarp_size, jobs * subwarp_size, how.reverse, how.exclusive
    grid = Grid(ceil_div(jobs * subwarp_size, block), block)

    def run(output: str, target: DeviceBuffer, carries: DeviceBuffer | None) -> None:
        function = _get_function(how.operator, values.dtype, wide, output)
        function.launch(grid, [values, target, carries], [*numbers, target.size], target)

    carries = None
    if segments > 1:
        totals, carries = DeviceBuffer(wide, jobs), DeviceBuffer(wide, jobs)
        run("totals", totals, None)
        _scan(
            Scan(how.operator, exclusive=True, reverse=False), wide, "scan", carries, totals, segments, inner
        )
    run(output, result, carries)
    return result


@cache
def _get_function(operator: Op, dtype: DType, wide: DType, output: str) -> Function:
    b = Builder()
    combiners = Combiner(b, operator, wide), Combiner(b, operator, dtype)
    text = macros("scan").scan(b, _PARAMETERS, _THREADS, *combiners, dtype is BOOL, _CHUNKS, output)
    return load_function(indented(text), _PARAMETERS)
