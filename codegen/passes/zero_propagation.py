"""Finding the work that gives zero wherever some earlier value is zero.

A derivative is zero in the lanes that took the other arm of a branch, a minimum or a clip, and so is all that
reverse mode computes from it. Branch conversion skips such a region in the packets that need none of it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Sequence
from typing import NamedTuple

from codegen.ir.loops import STATE
from codegen.ir.node import CONSTANT, Node
from codegen.ir.ops import ADD, CHAIN, MUL, NEG, SELECT, SUB, is_finite_constant


class Guard(NamedTuple):
    """The lanes in which `condition` has the truth value `value`. A float is true unless it is zero."""

    condition: Node
    value: bool


def find_guards(
    order: Sequence[Node], roots: Sequence[Node], varying: Container[Node], min_cost: int
) -> dict[Node, Guard]:
    """The guard of each node that may be replaced by +0.0 outside it, in regions of at least `min_cost`."""
    if all(node.op is not CHAIN for node in order):
        return {}
    use_counts = Counter([*roots, *(arg for node in order for arg in node.args)])
    dominators, sources = _find_dominators(order, varying)
    heads = _choose_heads(order, dominators, sources, use_counts, min_cost)

    regions: dict[Node, Node] = {}  # the nearest head that dominates each node
    positive: set[Node] = set()  # the nodes whose zero has no sign bit
    for node, dominator in dominators.items():
        if head := dominator if dominator in heads else regions.get(dominator):
            regions[node] = head
            signs = [arg in positive and arg not in heads for arg in list_linear_operands(node)]
            if node.op is CHAIN or (node.op is ADD and any(signs)) or (node.op in (SUB, SELECT) and signs[0]):
                positive.add(node)

    guards: dict[Node, Guard] = {}
    inner_use_counts: Counter[tuple[Node, Node]] = Counter()
    for node, head in reversed(regions.items()):
        if node in positive or inner_use_counts[node, head] == use_counts[node]:
            guards[node] = (
                Guard(head.args[0], _is_zero(head.args[2])) if head.op is SELECT else Guard(head, True)
            )
            inner_use_counts.update((arg, head) for arg in list_linear_operands(node))
    return guards


def list_linear_operands(node: Node) -> Sequence[Node]:
    """Operands that make `node` zero if they all are, whatever the others hold."""
    op, args = node.op, node.args
    if op is ADD or op is SUB:
        return args
    if op is CHAIN or op is NEG or (op is MUL and is_finite_constant(args[1])):
        return args[:1]
    if op is SELECT and _is_zero(args[1]) != _is_zero(args[2]):
        return [args[1 + _is_zero(args[1])]]
    return ()


def _is_zero(node: Node) -> bool:
    return node.op is CONSTANT and not node.attr


def _find_dominators(order: Sequence[Node], varying: Container[Node]) -> tuple[dict[Node, Node], set[Node]]:
    """The nearest source whose zero makes each node zero, and the sources: the nodes that are often zero."""
    dominators: dict[Node, Node] = {}
    sources: set[Node] = set()
    ranks = {node: rank for rank, node in enumerate(order)}
    for node in order:
        if not (node.dtype.is_float and node in varying and (operands := list_linear_operands(node))):
            continue
        nearest = [
            (x if x in sources else dominators.get(x)) if x.flags == node.flags else None for x in operands
        ]
        a, b = nearest[0], nearest[-1]
        while a and b and a is not b:
            a, b = (dominators.get(a), b) if ranks[a] > ranks[b] else (a, dominators.get(b))
        common = a and b
        if common:
            dominators[node] = common
        is_masked = node.op is SELECT and node.args[0].op is not STATE  # a loop tests its own mask anyway
        if is_masked or (all(nearest) and common not in nearest):
            sources.add(node)
    return dominators, sources


def _choose_heads(
    order: Sequence[Node],
    dominators: dict[Node, Node],
    sources: set[Node],
    use_counts: Counter[Node],
    min_cost: int,
) -> set[Node]:
    """The sources that dominate work of `min_cost`, besides that of the chosen ones below them."""
    own_costs: dict[Node, int] = {}  # with the operands that serve no other node
    for node in order:
        private = [x for x in node.args if use_counts[x] == 1 and x not in dominators and x not in sources]
        own_costs[node] = node.op.cost + sum(own_costs.get(x, 0) for x in private)
    dominated_costs: Counter[Node] = Counter()
    for node, dominator in reversed(dominators.items()):
        below = dominated_costs[node]
        dominated_costs[dominator] += own_costs[node] + below * (below < min_cost)
    return {source for source, cost in dominated_costs.items() if cost >= min_cost}
