"""The index arithmetic of strided views."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

from codegen.ir.dtypes import UINT32, UINT64
from codegen.ir.memory import ViewKind
from codegen.ir.node import Node, constant, index, is_constant, make
from codegen.ir.ops import AND, LT, MINIMUM, MUL_HI, TRUNC_DIV
from codegen.lowering.primitives import (
    MAX_VECTOR_LANES,
    QUOTIENT,
    RELATIVE,
    STRIP_LIMIT,
    STRIP_START,
    VECTOR_OFFSET,
    VECTOR_START,
    Features,
    convert,
)


def lower_strided(features: Features, node: Node) -> Node:
    """The index that a STRIDED node gives for each lane.

    Where rows are long, only the first lane of a strip divides, and the strip ends with the row. The
    index is then that lane's plus a multiple of the lane number, so unit strides become vector loads.
    """
    lane, length, stride = index(1), node.args[-2], node.args[-1]
    if len(node.args) == 3 or STRIP_START not in features.native:
        return compute_strided_index(node, lane, TRUNC_DIV)
    if node.attr is ViewKind.SHORT_ROWS:
        return _lower_short_rows(node)
    start = make(STRIP_START, UINT32, 1)
    left_in_row = length - (start - _divide_by_extent(start, length) * length)
    origin = compute_strided_index(node, start, _divide_by_extent) - _scale_index(start, stride)
    return _advance_index(make(STRIP_LIMIT, UINT32, 1, (origin, left_in_row)), lane, stride)


def _lower_short_rows(node: Node) -> Node:
    """Only the first lane of a vector divides. The others add their offsets to its coordinates, with carries.

    A carry is a quotient of small numbers, which takes one multiplication.
    """
    lane, carry = make(VECTOR_START, UINT32, 1), make(VECTOR_OFFSET, UINT32, 1)
    base, lengths, strides = node.args[0], node.args[1::2], node.args[2::2]
    offsets = None
    for length, stride, outer_stride in zip(lengths[:0:-1], strides[:0:-1], strides[-2::-1], strict=True):
        outer = _divide_by_extent(lane, length)
        coordinate, period = lane - outer * length, MINIMUM(length, MAX_VECTOR_LANES)
        if offsets is None:  # the base is the start of the row, which usually precedes all lanes
            offsets = _advance_index(constant(UINT32, 0), coordinate + carry, stride)
        else:
            base = _advance_index(base, coordinate, stride)
        phase = period - MINIMUM(length - coordinate, period)
        carry = (phase + carry) * (QUOTIENT(1 << 16, period) + 1) >> 16
        offsets, lane = offsets + carry * (outer_stride - _scale_index(length, stride)), outer
    assert offsets
    return make(RELATIVE, UINT32, 1, (_advance_index(base, lane, strides[0]), offsets))


def lower_inside(node: Node) -> Node:
    """The mask of an INSIDE node."""
    return reduce(AND, map(LT, node.args[::2], node.args[1::2]))


def compute_strided_index(node: Node, lane: Node, divide: Callable[[Node, Node], Node]) -> Node:
    """The index that a STRIDED node gives for the lane with the number `lane`."""
    index, lengths, strides = node.args[0], node.args[1::2], node.args[2::2]
    for length, stride in zip(lengths[:0:-1], strides[:0:-1], strict=True):
        outer = divide(lane, length)
        index, lane = _advance_index(index, lane - outer * length, stride), outer
    return _advance_index(index, lane, strides[0])


def _divide_by_extent(dividend: Node, extent: Node) -> Node:
    """An exact quotient by a multiplication, as the reciprocal is computed once. `extent` is at least 2."""
    reciprocal = QUOTIENT(2**64 - 1, convert(extent, UINT64)) + 1
    return convert(MUL_HI(convert(dividend, UINT64), reciprocal), UINT32)


def _scale_index(count: Node, stride: Node) -> Node:
    return count if is_constant(stride, 1) else count * stride


def _advance_index(index: Node, count: Node, stride: Node) -> Node:
    return index if is_constant(stride, 0) else index + _scale_index(count, stride)
