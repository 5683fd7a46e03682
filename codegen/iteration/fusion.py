"""Turning a loop over whole arrays into a per-lane loop, which is one kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from codegen.ir import loops, memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.functions import copy_placeholder, find_dependents, strip_derivatives
from codegen.ir.memory import LIBRARY_CALL
from codegen.ir.node import Node, constant, extent, index, make
from codegen.ir.ops import BITCAST, BROADCAST, CAST, TRUE
from codegen.transforms.array_loops import ArrayLoop
from codegen.transforms.batching.unrolling import NotUnrollable, unroll

_MIN_LANE_COUNT = 8  # fewer elements are better unrolled
_MAX_SLICED_LANE_COUNT = 1024  # with longer rows, a lane that visits all of them misses the cache each time


def fuse_loop(loop: ArrayLoop, operands: Sequence[Node]) -> list[Node]:
    """The last carries and the outputs of `loop`, from a per-lane loop. Raises `NotUnrollable`."""
    results: Sequence[Node] | None
    if _is_elementwise(loop):
        results = _fuse_elementwise(loop, operands)
    else:
        placeholders = list(map(copy_placeholder, operands))
        node = make(LIBRARY_CALL, BOOL, 1, tuple(placeholders), loop)
        roots = [loop.get_result(node, i) for i in range(len(loop.body.results))]
        results = unroll(roots, dict(zip(placeholders, operands, strict=True)), 1)
    if results is None:
        raise NotUnrollable
    return strip_derivatives(results, {})


def _is_elementwise(loop: ArrayLoop) -> bool:
    """Whether each element of the results depends on the same element of the operands alone."""
    body = loop.body
    lane_count = max(result.size for result in body.results)
    has_rows = loop.slice_count or len(body.results) > loop.carry_count
    if (
        loop.length is None
        or lane_count < _MIN_LANE_COUNT
        or (has_rows and lane_count > _MAX_SLICED_LANE_COUNT)
    ):
        return False
    changing = body.parameters[: loop.capture_start]
    nodes = find_dependents(body.results, set(changing))
    return all(x.size in (1, lane_count) for x in (*changing, *body.results)) and all(
        node.op.arity or node.op in (CAST, BITCAST, BROADCAST) for node in nodes
    )


def _fuse_elementwise(loop: ArrayLoop, operands: Sequence[Node]) -> list[Node]:
    body, count, start, length = loop.body, loop.carry_count, loop.capture_start, loop.length
    assert length
    lane_count = max(result.size for result in body.results)
    lane = index(lane_count)

    def iterate(states: Sequence[Node]) -> list[Node]:
        active, counter, *rest = states
        iteration = extent(length) - 1 - counter if loop.reverse else counter
        indices = {1: iteration, lane_count: iteration * extent(lane_count) + lane}
        rows = [
            memory.gather(array, indices[array.size // length], active) for array in operands[count:start]
        ]
        results = body([*rest[:count], *rows, *operands[start:]])
        for i in range(count, len(results)):
            size = body.results[i].size
            mask = active if size == lane_count else active & (lane < 1)
            results[i] = memory.scatter(rest[i], results[i], indices[size], mask, unique=True)
        return [counter + 1 < extent(length), counter + 1, *results]

    initial = [TRUE, constant(UINT32, 0), *operands[:count]]
    arrays = [constant(x.dtype, 0, x.size * length) for x in body.results[count:]]
    storages: list[Any] = ["lanes"] * len(initial) + ["array"] * len(arrays)
    results = loops.build_loop(initial + arrays, storages, lane_count, iterate)[2:]
    for i, parameter in enumerate(body.parameters[:count]):
        if parameter.size == 1:  # unlike a view, this write stays in the kernel of the loop
            results[i] = memory.scatter(constant(parameter.dtype, 0), results[i], lane, lane < 1, unique=True)
    return results
