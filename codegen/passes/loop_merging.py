"""Running a loop together with its derivative's copy of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from codegen.ir import loops
from codegen.ir.loops import LOOP, RESULT, Loop, rebuild_node, with_operands
from codegen.ir.node import Node
from codegen.ir.traversal import postorder, rewrite


def merge_loops(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map the nodes to equal ones in which no two loops share state variables.

    A derivative extends a loop by more variables. The longer loop then does the work of both, unless
    it needs the other's results; in that case each gets variables of its own.
    """
    order = postorder(roots)
    masks = [node.args[0] for node in order if node.op is LOOP]
    return _merge_level(roots, {}) if len(set(masks)) < len(masks) else {node: node for node in order}


def _merge_level(roots: Sequence[Node], known: Mapping[Node, Node]) -> dict[Node, Node]:
    """Rewrite one level of nesting, whose variables and captured values are `known`."""
    inputs: dict[Node, Sequence[Node]] = {}
    order = postorder(
        roots, lambda node: inputs.setdefault(node, () if node in known else loops.get_inputs(node))
    )
    longer = _find_extensions([node for node in order if node not in known], inputs)
    results: dict[tuple[Node, int], Node] = {}  # merged loops share them: a target has one last version

    def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
        if node in known or node in longer:
            return known.get(node) or args[0]
        if node.op is RESULT:
            return results.setdefault((args[0], node.attr[0]), rebuild_node(node, args))
        if node.op is not LOOP:
            return rebuild_node(node, args)
        parts = Loop.of(node)
        states = {state: loops.copy_state(state) for state in parts.states}
        body = _merge_level(parts.next_state, dict(zip(inputs[node], args, strict=True)) | states)
        next_state = (body[value] for value in parts.next_state)
        return with_operands(node, (*states.values(), *args[: len(states)], *next_state))

    return rewrite(roots, rebuild, lambda node: (longer[node],) if node in longer else inputs[node])


def _find_extensions(order: Sequence[Node], inputs: Mapping[Node, Sequence[Node]]) -> dict[Node, Node]:
    """The loop that can stand for each other one."""
    rank: dict[Node, int] = {}  # of each family of loops, by its mask
    latest: dict[Node, int] = defaultdict(int)  # the highest rank that a node depends on
    families: dict[Node, list[Node]] = defaultdict(list)
    for node in order:
        latest[node] = max([latest[arg] for arg in inputs[node]], default=0)
        if node.op is LOOP and latest[node] < rank.setdefault(node.args[0], len(rank) + 1):
            latest[node] = rank[node.args[0]]
            families[node.args[0]].append(node)
    longer = {}
    for family in families.values():
        longest = max(family, key=lambda node: len(node.args))
        for node in family:
            pairs = zip(Loop.of(node), Loop.of(longest), strict=True)
            if node is not longest and all(own == other[: len(own)] for own, other in pairs):
                longer[node] = longest
    return longer
