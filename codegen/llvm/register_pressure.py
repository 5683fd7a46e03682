"""Ordering a block so that few vectors are live at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

from codegen.ir.node import Node
from codegen.llvm.uniformity import Varies

_MAX_EAGER_USERS = 4


def reduce_register_pressure(
    varies: Mapping[Node, Varies],
    nodes: Sequence[Node],
    inputs: Mapping[Node, Sequence[Node]],
    roots: Sequence[Node],
) -> list[Node]:
    """`nodes` in their depth-first order, except that a value's last users follow as soon as that frees it.

    Depth-first order alone finishes one root before it starts the next, and keeps all that they share live.
    """
    order = [node for node in nodes if _is_hoisted(node, varies)]
    hoisted, outputs = set(order), set(roots)
    operands = {node: [x for x in dict.fromkeys(inputs[node]) if x not in hoisted] for node in nodes}
    pending_users: dict[Node, dict[Node, None]] = defaultdict(dict)
    missing_counts: dict[Node, int] = {}  # of the nodes that are not scheduled yet
    for node in nodes:
        if node not in hoisted:
            missing_counts[node] = sum(operand in operands for operand in operands[node])
            for operand in operands[node]:
                pending_users[operand][node] = None
    candidates: list[Node] = []

    def schedule(node: Node) -> None:
        order.append(node)
        del missing_counts[node]
        for operand in operands[node]:
            del pending_users[operand][node]
            candidates.append(operand)
        for user in pending_users[node]:
            missing_counts[user] -= 1
            if not missing_counts[user]:
                candidates.extend(operands[user])

    for node in nodes:
        if node in missing_counts:
            schedule(node)
        while candidates:
            users = pending_users[candidates.pop()]
            if not 0 < len(users) <= _MAX_EAGER_USERS or any(missing_counts[user] for user in users):
                continue
            read = {x for user in users for x in operands[user] if x in operands and x not in outputs}
            if sum(pending_users[x].keys() <= users.keys() for x in read) >= len(users):
                for user in list(users):
                    schedule(user)
    return order


def _is_hoisted(node: Node, varies: Mapping[Node, Varies]) -> bool:
    return varies[node] < Varies.BY_PACKET
