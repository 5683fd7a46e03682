"""Strided views that are a box within their source, and so can be seen from the source's side.

The transpose of such a view is a read for each element of the source. Reads fuse, so that all slices of a
stencil add up in one kernel, where scatters take one each.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.memory import GATHER, INSIDE, STRIDED
from codegen.ir.node import Node, Op, constant, extent, make, make_elementwise
from codegen.ir.ops import CHAIN, NEG, TRUE, reroute
from codegen.ir.records import is_record_shape


class Axis(NamedTuple):
    """One axis of the source, and the part of it that the view has."""

    length: int
    start: int
    taken: int
    step: int  # between those elements within the view


def find_slice_axes(
    shape: Sequence[int], strides: Sequence[int], offset: int, size: int
) -> list[Axis] | None:
    """The axes of a source of `size` elements, if this layout is a box that fills much of it, or a field."""
    found, step = [], 1
    for count, stride in zip(shape[::-1], memory.decode_strides(strides, offset)[::-1], strict=True):
        found.append((-stride, count, -step) if stride < 0 else (stride, count, step))
        step *= count
    has_all_records = shape[0] * strides[0] == size and is_record_shape(shape[0], strides[0])
    if 2 * step < size and not has_all_records:
        return None
    offset -= sum(stride * (count - 1) for stride, count, step in found if step < 0)
    axes = []
    for stride, count, step in [*sorted(found, reverse=True), (1, 1, 0)]:
        if stride == 0 or size % stride or offset // stride + count > size // stride:
            return None
        axes.append(Axis(size // stride, offset // stride, count, step))
        size, offset = stride, offset % stride
    return axes


def inverse(indices: Node, size: int) -> tuple[Node, Node] | None:
    """For each of `size` elements: which lane of the view `indices` names it, and whether any does.

    None unless they are rectangular. Each step of a stencil asks the same, so the node keeps the answer.
    """
    known = getattr(indices, "inverse_cache", None)  # read once, as other threads may share the node
    if known is None or known[0] != size:
        layout = memory.get_strided_layout(indices) if indices.op is STRIDED else ([indices.size], [1], 0)
        axes = find_slice_axes(*layout, size)
        known = indices.inverse_cache = size, _inverse(axes, size) if axes else None
    return known[1]


def _inverse(axes: Sequence[Axis], size: int) -> tuple[Node, Node]:
    shape = [axis.length for axis in axes]
    first = sum(axis.step * (axis.start + (axis.step < 0) * (axis.taken - 1)) for axis in axes)
    bounds: list[Node] = []
    for axis in axes:
        if axis.taken < axis.length:
            coordinate = memory.strided(shape, [int(other is axis) for other in axes], -axis.start % 2**32)
            is_field = axis is not axes[0] and is_record_shape(shape[0], math.prod(shape[1:]))
            bounds += coordinate, constant(UINT32, axis.taken) if is_field else extent(axis.taken)
    lanes = memory.strided(shape, [axis.step for axis in axes], -first % 2**32)
    return lanes, make(INSIDE, BOOL, size, tuple(bounds)) if bounds else TRUE


def pad_slice(values: Node, indices: Node, size: int) -> Node | None:
    """`size` elements: `values` at the view `indices`, and 0 elsewhere. None unless those are a box."""
    if (back := inverse(indices, size)) is None:
        return None
    result, factors = memory.gather(values, *back), []
    while values.buffer is None and (values.op is NEG or (values.op is CHAIN and values.args[1].size == 1)):
        factors.append(values)
        values = values.args[0]
    if values.buffer is not None or values.op is not GATHER or values.args[2] is not TRUE:
        return result
    # The values are a multiple of another view, as after `y[1:-1] = c * x[2:]`, so they need not be stored.
    if (shifted := _shift_view(indices, values.args[1], size)) is None:
        return result
    direct = memory.gather(values.args[0], shifted, back[1])
    for node in reversed(factors):
        direct = make_elementwise(node.op, direct, *node.args[1:])
    return reroute(direct, result) if result.flags else direct


def find_spread_values(term: Node, indices: Node) -> Node | None:
    """The values of which `term` is the `pad_slice` to `indices`, if it is known to be that."""
    back = inverse(indices, term.size) if term.op is GATHER and term.buffer is None else None
    if back is None or term.args[0].size != indices.size:
        return None

    def describe(node: Node) -> list[tuple[Op, Any]]:
        return [(x.op, x.attr) for y in (node, *node.args) for x in (y, *y.args)]

    pairs = zip(term.args[1:], back, strict=True)
    return term.args[0] if all(describe(a) == describe(b) for a, b in pairs) else None


def _shift_view(indices: Node, others: Node, size: int) -> Node | None:
    """For each of `size` elements, where `others` has the lane that names it, if they are a shift apart."""
    if indices.op is not STRIDED or others.op is not STRIDED:
        return None
    (*layout, offset), (*other_layout, other_offset) = map(memory.get_strided_layout, (indices, others))
    return (
        memory.shared_strided((size,), (1,), (other_offset - offset) % 2**32)
        if layout == other_layout
        else None
    )
