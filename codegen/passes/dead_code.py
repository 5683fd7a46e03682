"""Removing the state variables of loops that nothing needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from codegen.ir.loops import LOOP, RESULT, STATE, Loop, with_operands
from codegen.ir.node import Node
from codegen.ir.traversal import rewrite


def _is_always_false(node: Node) -> bool:
    return False


def find_live_states(
    roots: Sequence[Node], is_leaf: Callable[[Node], bool] = _is_always_false
) -> dict[Node, list[int]]:
    """For each loop that `roots` need, the indices of the state variables that they need."""
    owners: dict[Node, list[tuple[Loop, int]]] = defaultdict(list)  # copies of a loop share variables
    loops: dict[Node, Loop] = {}
    live: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node in live:
            continue
        if node.op is RESULT and node.args[0].op is LOOP and not is_leaf(node):
            loop = node.args[0]
            if loop not in loops:
                parts = loops[loop] = Loop.of(loop)
                for i, state in enumerate(parts.states):
                    owners[state].append((parts, i))
                    if state in live:
                        stack += parts.initial[i], parts.next_state[i]
            stack += loop.args[0], loop.args[node.attr[0]]
        elif node.op is STATE:
            for parts, i in owners[node]:
                stack += parts.initial[i], parts.next_state[i]
        elif not is_leaf(node):
            stack += node.args
        live.add(node)
    return {loop: [i for i, s in enumerate(parts.states) if s in live] for loop, parts in loops.items()}


def prune_loops(
    roots: Sequence[Node], is_leaf: Callable[[Node], bool] = _is_always_false
) -> dict[Node, Node]:
    """Map the nodes that `roots` need to equal ones whose loops carry no dead state."""
    kept = find_live_states(roots, is_leaf)

    def operands(node: Node) -> Sequence[Node]:
        if is_leaf(node):
            return ()
        if node.op is not LOOP:
            return node.args
        return [part[i] for part in Loop.of(node) for i in kept[node]]

    def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
        if args == node.args or not args:
            return node
        new = with_operands(node, args)
        if node.op is RESULT and node.args[0].op is LOOP:
            new.attr = kept[node.args[0]].index(node.attr[0]), node.attr[1]
        return new

    return rewrite(roots, rebuild, operands)
