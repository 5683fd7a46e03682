"""The indices and masks of a view of records, as seen from one field with a lane for each record."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

from codegen.ir import memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.memory import INSIDE, STRIDED, ViewKind
from codegen.ir.node import CONSTANT, INDEX, Node, constant, index, make

_MAX_AFFINE_DEPTH = 4
_MODULUS = 2**32
_AFFINE_OPS = {ops.ADD: operator.add, ops.SUB: operator.sub, ops.LT: operator.lt, ops.EQ: operator.eq}


class Field(NamedTuple):
    """The elements `record * length + number` of an array, for as many records as the size class `lanes`."""

    lanes: int
    length: int
    number: int


def _list_inner_axes(view: Node) -> list[tuple[int, Node]]:
    """The length and the stride of each axis within the records of a STRIDED node."""
    axes = zip(view.args[3::2], view.args[4::2], strict=True)
    return [(length.attr, stride) for length, stride in axes if length.op is CONSTANT]


def _has_several_outer_axes(view: Node) -> bool:
    return view.args[1].op is CONSTANT


def find_record_shape(view: Node) -> tuple[Node, int] | None:
    """The EXTENT that counts the records of a STRIDED node, and their length, if that is compiled in."""
    lengths = [length for length, _ in _list_inner_axes(view)]
    return (view.args[2 if _has_several_outer_axes(view) else 1], math.prod(lengths)) if lengths else None


def split_view(view: Node, field: Field) -> tuple[int, int, list[Node]] | None:
    """A field of a STRIDED node, as the result of `find_affine` and other nodes to add to that."""
    inner = _list_inner_axes(view)
    length = math.prod(length for length, _ in inner)
    offset, *outer = memory.get_layout_operands(view)[: -2 * len(inner) or None]
    if _has_several_outer_axes(view) and field.length == length:
        step, offset = 0, make(STRIDED, UINT32, field.lanes, (offset, *outer), ViewKind.LONG_ROWS)
    elif len(outer) == 2 and outer[1].op is CONSTANT and field.length % length == 0:
        step = outer[1].attr
    else:
        return None
    rest, terms = field.number, [(1, offset)]
    for axis_length, stride in reversed(inner):
        rest, coordinate = divmod(rest, axis_length)
        terms += [(coordinate, stride)] if coordinate else []
    start = rest * step + sum(count * x.attr for count, x in terms if x.op is CONSTANT)
    shifts = [x * count for count, x in terms if x.op is not CONSTANT]
    return field.length // length * step % _MODULUS, start % _MODULUS, shifts


def find_affine(node: Node, field: Field, depth: int = _MAX_AFFINE_DEPTH) -> tuple[int, int] | None:
    """The constants (step, start) for which a field of an index or a mask is `step * lane + start`."""
    op = node.op
    if op is CONSTANT or op is INDEX:
        return (0, node.attr) if op is CONSTANT else (field.length, field.number)
    if op is STRIDED:
        found = split_view(node, field)
        return found[:2] if found and not found[2] else None
    if not (depth and (op in _AFFINE_OPS or op is ops.MUL or op is INSIDE) and node.args[0].dtype is UINT32):
        return None
    operands: list[Any] = [find_affine(arg, field, depth - 1) for arg in node.args]
    if not all(operands):
        return None
    steps, starts = zip(*operands, strict=True)
    if op is ops.MUL:
        step = steps[0] * starts[1] + steps[1] * starts[0]
        return None if all(steps) else (step % _MODULUS, starts[0] * starts[1] % _MODULUS)
    if op is INSIDE:
        return None if any(steps) else (0, all(map(operator.lt, starts[::2], starts[1::2])))
    if op.predicate and any(steps):
        return None
    return 0 if op.predicate else _AFFINE_OPS[op](*steps) % _MODULUS, _AFFINE_OPS[op](*starts) % _MODULUS


def make_index(lanes: int, step: int, start: int) -> Node:
    """The node of `step * lane + start`."""
    return index(lanes) * step + start if step else constant(UINT32, start, lanes)
