"""Which operands derivatives flow through, and with what weight. Both modes read the same weights."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Protocol

from codegen.ir import loops, memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.loops import RESULT, Local
from codegen.ir.memory import get_storage
from codegen.ir.node import SYMBOLIC, TRACKED, Node, binary, constant, index, make
from codegen.ir.ops import ADD, CHAIN, CUSTOM, EQ, MUL, NE, SELECT, both, broadcast, cast, reroute
from codegen.library.scan import Scan

Derivatives = Sequence[Node | None]


class CustomRule(Protocol):
    """The derivatives of a CUSTOM node."""

    def forward(self, tangents: Derivatives) -> Derivatives:
        """The tangents of the results, from those of the operands."""

    def backward(self, cotangents: Mapping[int, Node]) -> Derivatives:
        """The cotangents of the operands, from those of the results by index."""


class NotDifferentiable(RuntimeError):
    """A derivative that cannot be computed."""


class MissingRule(NotDifferentiable):
    """A custom rule lacks the requested mode. The other mode may work."""


def with_rule(values: Sequence[Node], inputs: Sequence[Node], rule: CustomRule | None) -> list[Node]:
    """Nodes with these values, whose derivatives by `inputs` come from `rule`."""
    node = make(CUSTOM, BOOL, 1, tuple(inputs))
    if rule:
        node.custom_rule = rule
    results = [make(RESULT, x.dtype, x.size, (node,), (i, "lanes")) for i, x in enumerate(values)]
    for result in results:
        result.flags |= TRACKED
    return [reroute(value, result) for value, result in zip(values, results, strict=True)]


def forbid_higher_orders(derivative: Node, inputs: Sequence[Node]) -> Node:
    """A derivative that depends on `inputs` in ways unknown, so that differentiating it must fail."""
    return with_rule([derivative], inputs, None)[0]


def get_custom_rule(node: Node) -> CustomRule:
    """The rule of a CUSTOM node."""
    if not hasattr(node, "custom_rule"):
        raise NotDifferentiable(
            "A CustomOp, or backward() within a symbolic loop, gives first derivatives only. For higher "
            "orders use ordinary operations or replace_grad(), and differentiate after the loop."
        )
    return node.custom_rule


def get_tracked_operands(node: Node) -> Sequence[Node]:
    """What derivatives reach from `node`. A loop counts as one node."""
    if node.op is RESULT:
        return node.args
    return [arg for arg in (node.args if node.op.arity else loops.get_inputs(node)) if arg.flags & TRACKED]


def is_in_place(node: Node) -> bool:
    """Whether `node` is memory that exists once, so that its derivative must be one chain of writes too."""
    if node.op.arity:
        return False
    storage = get_storage(node)
    return isinstance(storage, Local) or (storage == "array" and bool(node.flags & SYMBOLIC))


def zeros_like(node: Node) -> Node:
    """A derivative of `node` that is 0."""
    storage = get_storage(node)
    if isinstance(storage, Local):
        return memory.make_local(node.dtype, storage.length, constant(node.dtype, 0))
    if is_in_place(node):
        raise NotDifferentiable(
            "Cannot differentiate a symbolic loop that writes to one array both with gradients and "
            "with them suspended. Use two arrays, or pass mode='evaluated' to the outer loop."
        )
    return constant(node.dtype, 0, node.size)


def apply_partial(derivative: Node, partial: Any) -> Node:
    """A derivative times an element of `Op.partials`.

    A tuple holds factors that apply in turn, where their product might underflow or is no single factor.
    """
    if type(partial) is tuple:
        return reduce(apply_partial, partial, derivative)
    if callable(partial):
        return partial(derivative)
    if not isinstance(partial, Node):
        return derivative if partial == 1 else -derivative if partial == -1 else derivative * partial
    return binary(CHAIN, derivative, partial) if partial.dtype.is_float else SELECT(partial, derivative, 0)


def broadcast_reduced(reduced: Node, node: Node) -> Node:
    """An array like the result of the reduction `node`, repeated for each element that went into it."""
    outer, length, inner = memory.get_reduction_shape(node)
    indices = memory.get_broadcast_indices((outer, length, inner), (inner, 0, 1))
    return memory.gather_view(broadcast(reduced, node.size), indices)


def is_equal_or_nan(a: Node, b: Node) -> Node:
    """Where `a` is the result `b`, which it is also if it is a NaN."""
    return EQ(a, b) | NE(a, a)


def get_reduction_partial(node: Node) -> Any:
    """The partial derivative of a reduction by each element."""
    x, operator, shape = node.args[0], node.attr[0], memory.get_reduction_shape(node)
    if operator is ADD:
        return 1
    if operator is MUL:  # the product of the others, with no division
        return Scan(MUL, True, False).make_node(x, shape) * Scan(MUL, True, True).make_node(x, shape)
    wins = is_equal_or_nan(x, broadcast_reduced(node, node))
    ties = memory.reduce(ADD, cast(wins, UINT32), shape)
    return SELECT(wins, broadcast_reduced(1 / cast(ties, x.dtype), node), 0)


def get_scatter_partials(node: Node) -> tuple[Any, Any]:
    """The partial derivatives of a combining scatter by its target, and by each lane's value."""
    target, value, index, mask = node.args
    operator = node.attr.operator
    if operator is ADD:
        return 1, 1
    if node.flags & SYMBOLIC:
        raise NotDifferentiable(
            f"Cannot differentiate a scatter that combines by {operator} within a symbolic loop. "
            "Scatter after the loop, or pass mode='evaluated'."
        )

    def at_lanes(array: Node) -> Node:
        return memory.gather(array, index, mask)

    def count(start: Node, lanes: Node) -> Node:
        return memory.scatter(cast(start, UINT32), cast(lanes, UINT32), index, mask, ADD)

    if operator is MUL:
        ones, is_zero = constant(node.dtype, 1, node.size), EQ(value, 0)
        rest = memory.scatter(target, SELECT(is_zero, 1, value), index, mask, MUL)
        only_zero = is_zero & EQ(at_lanes(count(EQ(ones, 0), is_zero)), 1)
        others = SELECT(only_zero, at_lanes(rest), at_lanes(node) / SELECT(is_zero, 1, value))
        return memory.scatter(ones, value, index, mask, MUL), others
    stays, wins = is_equal_or_nan(target, node), is_equal_or_nan(value, at_lanes(node))
    share = 1 / cast(count(stays, wins), node.dtype)
    return SELECT(stays, share, 0), SELECT(wins, at_lanes(share), 0)


def find_winning_lanes(node: Node) -> Node:
    """The lanes of an overwriting scatter whose value stays: one among those with the same index."""
    _, value, indices, mask = node.args
    if node.attr.unique or node.flags & SYMBOLIC:
        return mask
    lane = index(memory.get_lane_count(node))
    candidates = both(mask, is_equal_or_nan(value, memory.gather(node, indices, mask)))
    chosen = memory.scatter(constant(UINT32, 0, node.size), lane, indices, candidates)
    return candidates & EQ(memory.gather(chosen, indices, candidates), lane)
