"""Exact simplifications, and the merging of equal nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from codegen.ir import ops
from codegen.ir.composite import Composite
from codegen.ir.loops import LOOP, RESULT, STATE, Loop, rebuild_node
from codegen.ir.macros import MACRO, expand_macro
from codegen.ir.memory import (
    ATOMIC,
    CHECK,
    GATHER,
    LOCAL,
    READ,
    SCATTER,
    are_other_fields,
    get_lane_count,
    get_storage,
)
from codegen.ir.node import (
    CONSTANT,
    INDEX,
    SYMBOLIC,
    Node,
    Op,
    common_size,
    constant,
    is_constant,
    is_literal,
    make,
)
from codegen.ir.ops import BROADCAST, SELECT, is_finite_constant
from codegen.ir.traversal import rewrite

MATERIALIZE = Op("materialize", cost=0)  # marks the source of a gather, which must be in memory

_MAX_FORMULA_DEPTH = 4

Rule = Callable[[Node], Node | None]


class Rewriter:
    """Applies a rule until nothing changes, and makes equal nodes one."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._known: dict[tuple[Any, ...], Node] = {}
        self._finished: set[Node] = set()

    def graph(self, roots: Iterable[Node]) -> dict[Node, Node]:
        """The rewritten form of each node that `roots` reach."""
        return rewrite(roots, self._visit, lambda node: () if node in self._finished else node.args)

    def node(self, node: Node) -> Node:
        """The rewritten form of a node whose operands are in that form already."""
        key = (node,) if node.op is STATE else (node.op, node.dtype, node.size, node.attr, node.args)
        known = self._known.get(key)
        if known is None:
            replacement = self._rule(node)
            known = self._known[key] = node if replacement is None else self.graph([replacement])[replacement]
            self._finished.add(known)
        return known

    def _visit(self, node: Node, args: tuple[Node, ...]) -> Node:
        if node in self._finished:
            return node
        return self.node(rebuild_node(node, args))


def simplify(node: Node) -> Node | None:
    """A simpler node with the same value, if a rule knows one."""
    is_empty = node.size == 0 and not node.flags & SYMBOLIC and get_storage(node) == "lanes"
    if is_empty and node.op not in (LOOP, ATOMIC, MATERIALIZE):
        return None if node.op is CONSTANT else constant(node.dtype, 0, 0)
    rule = _expand_composite if type(node.op) is Composite else _RULES.get(node.op)
    simpler = rule(node, *node.args) if rule else None
    if simpler is None:
        return _broadcast_last(node)
    return simpler if simpler.size == node.size else make(BROADCAST, node.dtype, node.size, (simpler,))


def _broadcast_last(node: Node) -> Node | None:
    """Compute on one element where all are equal, and broadcast the result."""
    if is_literal(node) and node.size > 1:
        return make(BROADCAST, node.dtype, node.size, (make(node.op, node.dtype, 1, (), node.attr),))
    if not (node.op.arity or node.op in _LANEWISE) or all(arg.op is not BROADCAST for arg in node.args):
        return None
    args = tuple(arg.args[0] if arg.op is BROADCAST else arg for arg in node.args)
    size = common_size([arg for arg in args if arg.op is not MATERIALIZE], node.op.name)
    narrower = make(node.op, node.dtype, size, args, node.attr)
    return narrower if size == node.size else make(BROADCAST, node.dtype, node.size, (narrower,))


def _expand_composite(node: Any, *operands: Node) -> Node:
    return node.op.body.expand(operands)


def _forward_operand(node: Node, value: Node, *_: Node) -> Node:
    return value


def _fold_broadcast(node: Node, x: Node) -> Node | None:
    return x if x.size == node.size else x.args[0] if x.op is BROADCAST else None


def _fold_single_index(node: Node) -> Node | None:
    """A kernel would take it for the number of the lane that it is broadcast to."""
    return constant(node.dtype, 0) if node.size == 1 else None


def _fold_multiplication(node: Node, a: Node, b: Node) -> Node | None:
    return a if is_constant(b, 1) else b if is_constant(a, 1) else None


def _fold_addition(node: Node, a: Node, b: Node) -> Node | None:
    """Integers only: adding 0.0 changes -0.0. A constant goes last, where `record_field` expects it."""
    if node.dtype.is_float:
        return None
    if a.op is CONSTANT and b.op is not CONSTANT:
        return b + a
    return a if is_constant(b, 0) else b if is_constant(a, 0) else None


def _fold_chain(node: Node, derivative: Node, partial: Node) -> Node | None:
    if is_constant(derivative, 0):
        return derivative
    return derivative * partial if is_finite_constant(partial) or derivative.op is CONSTANT else None


def _fold_select(node: Node, mask: Node, a: Node, b: Node) -> Node | None:
    if mask.op is CONSTANT:
        return a if mask.attr else b
    if a is b and a.op is not CONSTANT:  # a gather from zeros becomes this, and its check must still fail
        return a
    return SELECT(mask.args[0], b, a) if mask.op is ops.NOT else None


def _fold_conjunction(node: Node, a: Node, b: Node) -> Node | None:
    if node.dtype.kind != "b":
        return None
    return a if a is b or is_constant(b, True) else b if is_constant(a, True) else None


def _fold_gather(node: Node, source: Node, index: Node, mask: Node) -> Node | None:
    """Read in memory only what cannot be computed from the index."""
    if source.op is BROADCAST:
        value = source.args[0]
    elif source.op is CONSTANT:  # of one element, or none
        value = make(CONSTANT, source.dtype, 1, (), source.attr)
    elif source.op is MATERIALIZE or source.flags & SYMBOLIC:
        return None
    elif _is_short_formula(source, _MAX_FORMULA_DEPTH):
        value = _substitute_index(source, index)
    elif _clears_other_field(source, index):
        return make(GATHER, node.dtype, node.size, (source.args[0], index, mask))
    else:
        whole = make(MATERIALIZE, source.dtype, source.size, (source,))
        return make(GATHER, node.dtype, node.size, (whole, index, mask))
    return SELECT(mask, value, 0)


def _is_short_formula(node: Node, depth: int) -> bool:
    """Whether a few cheap operations give `node` from the lane number, as for `arange` and `linspace`."""
    if node.op is INDEX:
        return True
    is_cheap = (node.op.arity and node.op.cost == 1) or node.op in (ops.CAST, ops.BITCAST)
    arrays = [arg for arg in node.args if arg.size != 1]
    return bool(is_cheap and depth and arrays) and all(_is_short_formula(x, depth - 1) for x in arrays)


def _substitute_index(node: Node, index: Node) -> Node:
    if node.op is INDEX:
        return index
    args = tuple(arg if arg.size == 1 else _substitute_index(arg, index) for arg in node.args)
    return make(node.op, node.dtype, index.size, args, node.attr)


def _clears_other_field(version: Node, index: Node) -> bool:
    """Whether a scatter clears one field, as in the derivative of an interleaving, and `index` reads another.

    Reading past other writes would store a version of the array for each field.
    """
    clears = version.op is SCATTER and is_constant(version.args[1], 0) and is_constant(version.args[3], True)
    return clears and are_other_fields(version.args[2], index)


def _fold_empty_scatter(node: Node, target: Node, *_: Node) -> Node | None:
    return target if get_lane_count(node) == 0 and not node.flags & SYMBOLIC else None


def _fold_empty_result(node: Node, source: Node) -> Node | None:
    if source.size or node.flags & SYMBOLIC or node.attr[1] != "array":
        return None
    return Loop.of(source).initial[node.attr[0]] if source.op is LOOP else source.args[0]


def _fold_unwritten_read(node: Node, array: Node, index: Node, mask: Node) -> Node | None:
    return SELECT(mask, array.args[0], 0) if array.op is LOCAL and array.args else None


_LANEWISE = {ops.CAST, ops.BITCAST, CHECK, GATHER}
_RULES: dict[Op, Callable[..., Node | None]] = {
    ops.DETACH: _forward_operand,
    ops.VARIABLE: _forward_operand,
    ops.REROUTE: _forward_operand,
    BROADCAST: _fold_broadcast,
    INDEX: _fold_single_index,
    ops.MUL: _fold_multiplication,
    ops.ADD: _fold_addition,
    ops.CHAIN: _fold_chain,
    SELECT: _fold_select,
    ops.AND: _fold_conjunction,
    GATHER: _fold_gather,
    MACRO: expand_macro,
    SCATTER: _fold_empty_scatter,
    RESULT: _fold_empty_result,
    READ: _fold_unwritten_read,
}
