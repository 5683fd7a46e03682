"""Reducing arrays with a short last axis, such as colours or coordinates, one component at a time.

A kernel over all elements would give each packet one short row, or gather every broadcast operand.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from itertools import count

from codegen.ir import memory
from codegen.ir.interleaving import interleave_by_selects
from codegen.ir.memory import GATHER, STRIDED
from codegen.ir.node import CONSTANT, MAX_SIZE, TRACKED, Node, Op, make
from codegen.ir.ops import BROADCAST, CAST, TRUE, reroute
from codegen.ir.records import is_record_shape
from codegen.ir.traversal import Operands, postorder, rewrite

_MIN_ROWS_PER_COMPONENT = 256  # each component repeats the work of tracing
_MAX_COMPONENT_COUNT = 4  # of an axis that is not reduced
_MIN_SIZE = 4096
_MAX_REPEATED_NODES = 100


def is_strided_view(node: Node) -> bool:
    """Whether `node` is a pending, unmasked view."""
    return node.op is GATHER and node.buffer is None and node.args[1].op is STRIDED and node.args[2] is TRUE


def reduce_axis(
    operator: Op, x: Node, shape: tuple[int, int, int], may_inspect: Callable[[Node], bool] = bool
) -> Node:
    """As `memory.reduce`. The pending elementwise nodes that satisfy `may_inspect` are split too."""
    (outer, length, inner), plain = shape, memory.reduce(operator, x, shape)
    if plain.op is not memory.REDUCE or x.size < _MIN_SIZE or length == 1:
        return plain
    if inner == 1 and (length > memory.MAX_SPLIT_LENGTH or outer < _MIN_ROWS_PER_COMPONENT * length):
        return plain
    get_operands = _limit_traversal(x, may_inspect)
    has_records = is_record_shape(outer, length, inner) and x.size <= MAX_SIZE
    if has_records and all(map(_has_known_fields, postorder([x], get_operands))):
        # `passes/record_splitting` moves these views through the work, once for each plan.
        value = functools.reduce(operator, memory.unstack_axis(x, (outer, length, inner)))
    elif inner == 1:
        value = functools.reduce(operator, _split_components(x, length, get_operands))
    elif component_count := _find_component_count(x, inner, get_operands):
        parts = _split_components(x, component_count, get_operands)
        part_shape = outer, length, inner // component_count
        results = [reduce_axis(operator, part, part_shape, may_inspect) for part in parts]
        value = interleave_by_selects(results, results[0].size)
    else:
        return plain
    return reroute(value, plain) if plain.flags & TRACKED else value


def _limit_traversal(root: Node, may_inspect: Callable[[Node], bool]) -> Operands:
    """The operands to split. If there is too much pending work to repeat, `root` is stored instead."""

    def get_operands(x: Node) -> Sequence[Node]:
        is_elementwise = x.op.arity or x.op is CAST or x.op is BROADCAST
        return x.args if is_elementwise and x.buffer is None and x.size > 1 and may_inspect(x) else ()

    visits = count()
    postorder([root], lambda x: get_operands(x) if next(visits) < _MAX_REPEATED_NODES else ())
    return get_operands if next(visits) <= _MAX_REPEATED_NODES else lambda _: ()


def _has_known_fields(node: Node) -> bool:
    """Whether `node` is no view, or one whose layout is compiled in."""
    return not is_strided_view(node) or all(x.op is CONSTANT for x in node.args[1].args[2:])


def _find_component_count(root: Node, inner: int, get_operands: Operands) -> int | None:
    """The length of a short last axis, if all arrays that `root` reads are views that have it."""
    leaves = [x for x in postorder([root], get_operands) if x.size > 1 and not get_operands(x)]
    lengths = [x.args[1].args[-2].attr if is_strided_view(x) else x.size for x in leaves]
    shortest = min(lengths, default=inner + 1)
    is_huge = root.size >= shortest * memory.HUGE_BROADCAST_SIZE
    fits = shortest <= (memory.MAX_SPLIT_LENGTH if is_huge else _MAX_COMPONENT_COUNT) and not any(
        n % shortest for n in (inner, *lengths)
    )
    return shortest if fits and shortest > 1 else None


def _split_components(root: Node, component_count: int, get_operands: Operands) -> list[Node]:
    def select_component(component: int, x: Node, args: tuple[Node, ...]) -> Node:
        if args or x.size == 1:
            return make(x.op, x.dtype, x.size // component_count, args, x.attr) if args else x
        source, shape, strides, offset = x, [x.size], [1], 0
        if is_strided_view(x) and x.args[1].args[-2].attr % component_count == 0:
            source, (shape, strides, offset) = x.args[0], memory.get_strided_layout(x.args[1])
            strides = memory.decode_strides(strides, offset)
        offset += component * strides[-1]
        shape[-1] //= component_count
        strides[-1] *= component_count
        if memory.rereads_scattered_rows(shape, strides):
            return _view_dense_copy(source, shape, strides, offset)
        return memory.view(source, shape, strides, offset)

    rules = (functools.partial(select_component, i) for i in range(component_count))
    return [rewrite([root], rule, get_operands)[root] for rule in rules]


def _view_dense_copy(source: Node, shape: Sequence[int], strides: Sequence[int], offset: int) -> Node:
    """A broadcast view, which reads a copy of its distinct elements."""
    lengths = [length if stride else 1 for length, stride in zip(shape, strides, strict=True)]
    dense_strides = [math.prod(lengths[axis + 1 :]) if stride else 0 for axis, stride in enumerate(strides)]
    return memory.view(memory.view(source, lengths, strides, offset), shape, dense_strides)
