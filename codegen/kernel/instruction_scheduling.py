"""Putting a kernel's nodes in the order, and the nesting, in which they run."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from codegen.ir import loops
from codegen.ir.loops import LOOP, STATE, Loop
from codegen.ir.memory import LOCAL, SymbolicError, get_storage, list_overwritten_operands
from codegen.ir.node import Node
from codegen.ir.traversal import postorder


@dataclass
class Block:
    """Straight-line code. State variables are not listed: their loop defines them.

    Memory is written in place, with two exceptions that get storage of their own: an operand that is a
    LOCAL node, which the writer fills, and one in `copies`, whose old version is still needed. A local
    array that ends a loop step in other storage than it began in must be copied back.
    """

    nodes: list[Node]
    bodies: dict[Node, Block] = field(default_factory=dict)
    copies: set[tuple[Node, int]] = field(default_factory=set)  # (writer, index of the operand)


# From a topological order, each node's inputs and the roots, to another topological order.
Reorder = Callable[[Sequence[Node], Mapping[Node, Sequence[Node]], Sequence[Node]], list[Node]]


def schedule_instructions(roots: Sequence[Node], bit: int = 0, reorder: Reorder | None = None) -> Block:
    """The block that computes `roots`: a whole kernel, or the body with flag `bit`."""
    inputs: dict[Node, Sequence[Node]] = {}

    def operands(node: Node) -> Sequence[Node]:
        if node.op is STATE or (bit and not node.flags & bit):
            return ()
        return inputs.setdefault(node, loops.get_inputs(node))

    block = Block([node for node in postorder(roots, operands) if node in inputs])
    if reorder:
        block.nodes = reorder(block.nodes, inputs, roots)
    if any(list_overwritten_operands(node) for node in block.nodes):
        _order_writes(block, inputs, roots, bit)
    for node in block.nodes:
        if node.op is LOOP:
            parts = Loop.of(node)
            block.bodies[node] = schedule_instructions(parts.next_state, parts.bit, reorder)
    return block


def _order_writes(block: Block, inputs: dict[Node, Sequence[Node]], roots: Sequence[Node], bit: int) -> None:
    """Delay each write until the version that it destroys has been read, or else copy that version."""
    nodes = block.nodes
    rank = {node: i for i, node in enumerate(nodes)}
    users: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for arg in inputs[node]:
            users[arg].append(node)
    unread = Counter(roots) + Counter({arg: len(readers) for arg, readers in users.items()})
    missing = {node: sum(arg in rank for arg in inputs[node]) for node in nodes}

    def conflicts(node: Node) -> list[int]:
        versions = {i: node.args[i] for i in list_overwritten_operands(node) if node.args[i].op is not LOCAL}
        return [i for i, v in versions.items() if unread[v] > 1 or (bit and not v.flags & bit)]

    ready = [rank[node] for node in nodes if not missing[node]]
    waiting: list[Node] = []
    block.nodes = []
    while ready or waiting:
        if ready:
            node = nodes[heapq.heappop(ready)]
            if conflicts(node):
                waiting.append(node)
                continue
        else:
            node = waiting.pop(0)
            for i in conflicts(node):
                if get_storage(node.args[i]) == "array":
                    raise SymbolicError(
                        "A symbolic loop or branch uses an old copy of an array after writing to it. "
                        "Gather what is needed before the write, or copy the array outside."
                    )
                block.copies.add((node, i))
        block.nodes.append(node)
        unread.subtract(inputs[node])
        for user in users[node]:
            missing[user] -= 1
            if not missing[user]:
                heapq.heappush(ready, rank[user])
        for writer in [writer for writer in waiting if not conflicts(writer)]:
            waiting.remove(writer)
            heapq.heappush(ready, rank[writer])
