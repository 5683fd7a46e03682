"""Walking and rewriting graphs, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter

from codegen.ir.node import Node
from codegen.ir.ops import REROUTE

Operands = Callable[[Node], Sequence[Node]]

all_operands: Operands = attrgetter("args")


def get_unevaluated_operands(node: Node) -> Sequence[Node]:
    """What must be computed before `node`: nothing, if it is stored."""
    if node.buffer is not None:
        return ()
    return node.args[:1] if node.op is REROUTE else node.args


def postorder(roots: Iterable[Node], operands: Operands = all_operands) -> list[Node]:
    """Each node that `roots` reach, once, after its operands."""
    order: list[Node] = []
    visited: set[Node] = set()
    path: list[Node] = []
    stack = [iter(roots)]
    while True:
        for node in stack[-1]:
            if node not in visited:
                visited.add(node)
                path.append(node)
                stack.append(iter(operands(node)))
                break
        else:
            if not path:
                return order
            stack.pop()
            order.append(path.pop())


def rewrite(
    roots: Iterable[Node],
    rule: Callable[[Node, tuple[Node, ...]], Node],
    operands: Operands = all_operands,
) -> dict[Node, Node]:
    """Map each node, from the leaves up, to `rule(node, its mapped operands)`."""
    mapped: dict[Node, Node] = {}
    for node in postorder(roots, operands):
        mapped[node] = rule(node, tuple([mapped[arg] for arg in operands(node)]))
    return mapped
