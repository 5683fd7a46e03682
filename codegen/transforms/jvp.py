"""Forward mode."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from functools import reduce
from typing import Any

from codegen.ir import loops, memory, ops
from codegen.ir.composite import Composite
from codegen.ir.loops import LOOP, RESULT, Loop
from codegen.ir.macros import MACRO, expand_for_derivative
from codegen.ir.node import SYMBOLIC, TRACKED, Node, Op
from codegen.ir.ops import ABS, ADD, CHAIN, CUSTOM, EQ, SELECT, broadcast, cast
from codegen.transforms import edges
from codegen.transforms.edges import apply_partial, zeros_like
from codegen.transforms.loop_reversal import extend_loop, sort_body
from codegen.transforms.scatter_winners import find_winner_masks

# A node with several results maps to the tangents of those, by index.
Tangents = MutableMapping[Node, Any]


def push_forward(
    order: Sequence[Node], seeds: Mapping[Node, Node], known: Mapping[Node, Node] | None = None
) -> dict[Node, Node]:
    """The tangent of each node of a topological order that has one. A seed adds to what arrives.

    `known` has the tangents of operands outside `order`.
    """
    tangents: dict[Node, Any] = dict(known or {})
    _extend(tangents, order, seeds, {})
    return {node: tangent for node, tangent in tangents.items() if isinstance(tangent, Node)}


def _extend(
    tangents: Tangents, order: Sequence[Node], seeds: Mapping[Node, Node], winner_masks: Mapping[Node, Node]
) -> None:
    for node in order:
        incoming = [tangents.get(arg) for arg in loops.get_inputs(node)]
        tangent: Any = None
        if any(incoming) and node in winner_masks:
            tangent = _push_overwrite(node, incoming[0], incoming[1], winner_masks[node])
        elif any(incoming):
            tangent = (
                _push_loop(node, tangents, winner_masks)
                if node.op is LOOP
                else _compute_tangent(node, incoming)
            )
        if node in seeds:
            tangent = seeds[node] if tangent is None else tangent + seeds[node]
        if isinstance(tangent, Node) and not (tangent.flags | node.flags) & SYMBOLIC:
            tangent = tangent if edges.is_in_place(node) else broadcast(tangent, node.size)
        tangents[node] = tangent


def _compute_tangent(node: Node, incoming: list[Any]) -> Any:
    if not node.op.arity:
        return _RULES[node.op](node, *incoming)
    if isinstance(node.op, Composite):
        return node.op.push_forward(node.args, incoming)
    if node.op.partials is None:
        return None
    if node.op is CHAIN and incoming[1]:  # a derivative that is zero keeps what it multiplies from mattering
        incoming[1] = SELECT(EQ(node.args[0], 0) & ~(ABS(incoming[1]) < math.inf), 0, incoming[1])
    if node.op is SELECT:
        return SELECT(node.args[0], incoming[1] or 0, incoming[2] or 0)
    pairs = zip(incoming, node.op.partials(node, *node.args), strict=True)
    terms = [apply_partial(tangent, partial) for tangent, partial in pairs if tangent and partial is not None]
    return reduce(ADD, terms) if terms else None


def _push_overwrite(node: Node, of_target: Node | None, of_value: Node | None, winners: Node) -> Node:
    target, value, index, _ = node.args
    start, new = of_target or zeros_like(target), of_value or zeros_like(value)
    return memory.scatter(start, new, index, winners, None, node.attr.unique)


def _push_scatter(node: Node, of_target: Node | None, of_value: Node | None, *_: None) -> Node:
    target, index, mask = node.args[0], *node.args[2:]
    if node.attr.operator is None:
        return _push_overwrite(node, of_target, of_value, edges.find_winning_lanes(node))
    by_target, by_value = edges.get_scatter_partials(node)
    start = apply_partial(of_target, by_target) if of_target else zeros_like(target)
    return (
        memory.scatter(start, apply_partial(of_value, by_value), index, mask, ADD, node.attr.unique)
        if of_value
        else start
    )


def _push_write(node: Node, of_array: Node | None, of_value: Node | None, *_: None) -> Node:
    array, value, index, mask = node.args
    operator = node.attr[1].operator
    return memory.write(of_array or zeros_like(array), of_value or zeros_like(value), index, mask, operator)


def _push_macro(node: Node, *incoming: Node | None) -> Node | None:
    result, order = expand_for_derivative(node)
    tangents = dict(zip(node.args, incoming, strict=True))
    _extend(tangents, order, {}, {})
    return tangents.get(result)


def _push_reduce(node: Node, tangent: Node, *_: None) -> Node:
    return memory.reduce(
        ADD, apply_partial(tangent, edges.get_reduction_partial(node)), memory.get_reduction_shape(node)
    )


def _push_loop(node: Node, outside: Tangents, winner_masks: Mapping[Node, Node]) -> dict[int, Node]:
    """The same loop, which also carries a tangent for each tracked variable."""
    parts = Loop.of(node)
    carried = [i for i, state in enumerate(parts.states) if state.flags & TRACKED]
    states = [loops.copy_state(parts.states[i]) for i in carried]
    inside = ChainMap({parts.states[i]: state for i, state in zip(carried, states, strict=True)}, outside)
    with loops.open_body(parts.bit):
        _extend(inside, sort_body(parts), {}, {**winner_masks, **find_winner_masks(node)})

    def tangent_of(value: Node) -> Node:
        if value.op is memory.LOCAL and not value.args:  # undefined, and so is its tangent
            return value
        return inside.get(value) or zeros_like(value)

    initial, next_state = (
        [tangent_of(part[i]) for i in carried] for part in (parts.initial, parts.next_state)
    )
    return dict(
        zip(carried, extend_loop(node, Loop(tuple(states), tuple(initial), tuple(next_state))), strict=True)
    )


_RULES: dict[Op, Callable[..., Any]] = {
    ops.CAST: lambda node, tangent: cast(tangent, node.dtype),
    ops.BROADCAST: lambda node, tangent: tangent,
    ops.VARIABLE: lambda node, tangent: tangent,
    ops.REROUTE: lambda node, _, tangent: tangent,
    memory.GATHER: lambda node, tangent, *_: memory.gather(tangent, *node.args[1:]),
    MACRO: _push_macro,
    memory.SCATTER: _push_scatter,
    memory.REDUCE: _push_reduce,
    memory.LIBRARY_CALL: lambda node, *tangents: node.attr.forward(node, tangents),
    memory.LOCAL: lambda node, tangent: memory.make_local(node.dtype, node.attr.length, tangent),
    memory.READ: lambda node, tangent, *_: memory.read(tangent, *node.args[1:]),
    memory.WRITE: _push_write,
    RESULT: lambda node, tangents: tangents.get(node.attr[0]),
    CUSTOM: lambda node, *tangents: dict(enumerate(edges.get_custom_rule(node).forward(tangents))),
}
