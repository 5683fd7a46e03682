"""Choosing where lanes are suspended, to keep the lanes of divergent code busy.

A packet normally waits for its slowest lane. At a suspension point, some lanes pause while the others run
the rest of the block and come round again with new work:

- At a divergent loop, the lanes that are still running pause once enough others have finished. Those take
  the next iteration of the enclosing loop, or at the top level the next elements of the arrays.
- At a costly branch in a loop, the lanes that need it pause until they are the majority.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from codegen.ir import loops
from codegen.ir.loops import COMMON_BOUND, LOOP, Local, Loop
from codegen.ir.memory import ATOMIC, GATHER, READ, SCATTER, WRITE
from codegen.ir.node import Node
from codegen.kernel.instruction_scheduling import Block
from codegen.llvm.uniformity import Varies, analyze_uniformity

# Costs are in instructions.
MIN_LOOP_COST = 48  # of one iteration; in a cheaper loop, counting the lanes takes too much of the time
MIN_BRANCH_COST = 200
_MAX_OVERHEAD = 2  # the cost of the rest of the block, which then runs more often, in iterations
_ASSUMED_ITERATIONS = 10
_REFILL_COST = 60
_STORE_COST = 30  # of a scatter that replaces a vector store


@dataclass(frozen=True)
class Suspension:
    """The suspension point of one block."""

    node: Node  # a loop or a branch
    live: list[Node]  # the values from earlier in the block that a paused lane needs when it resumes
    finished_share: float  # of the lanes in a loop, before the others pause


def choose_suspensions(
    block: Block,
    roots: Sequence[Node],
    order: Sequence[Node],
    varies: dict[Node, Varies],
    store_count: int | None,
) -> tuple[dict[Node | None, Suspension], dict[Node, Varies]]:
    """The suspension in the body of each loop, or for None at the top level; and how values then vary.

    `store_count` is None if the top level cannot be refilled.
    """
    if any(node.op is COMMON_BOUND or node.attr == Local(None) for node in order):
        return {}, varies  # a tape is indexed by an iteration count that all lanes share
    suspensions: dict[Node | None, Suspension] = {}
    desynchronized: set[Node] = set()  # the states of loops whose lanes are in different iterations
    stack: list[tuple[Node | None, Block]] = [(None, block)]
    while stack:
        owner, body = stack.pop()
        stack += [item for item in body.bodies.items() if not Loop.of(item[0]).is_branch]
        if store_count is None if owner is None else varies[owner] is not Varies.BY_LANE:
            continue
        extra_cost = _REFILL_COST + _STORE_COST * (store_count or 0) if owner is None else 0
        suspension = _choose(
            body, Loop.of(owner).next_state if owner else roots, varies, owner is None, extra_cost
        )
        if suspension is None:
            continue
        affected = [loop for loop in (owner, suspension.node) if loop and not Loop.of(loop).is_branch]
        states = desynchronized.union(*(Loop.of(loop).states for loop in affected))
        new_varies = analyze_uniformity(order, states)
        if all(new_varies[index] is varies[index] for index in _list_indices(order)):
            suspensions[owner], desynchronized, varies = suspension, states, new_varies
    return suspensions, varies


def _choose(
    block: Block, roots: Sequence[Node], varies: dict[Node, Varies], is_top_level: bool, extra_cost: int
) -> Suspension | None:
    candidates = [node for node in block.bodies if varies[node] is Varies.BY_LANE]
    if not candidates:
        return None
    node = max(candidates, key=lambda candidate: _get_node_cost(candidate, block, varies))
    later = block.nodes[block.nodes.index(node) :]
    used = {*roots, *(arg for user in later for arg in loops.get_inputs(user))}
    live = [x for x in block.nodes[: -len(later)] if x in used and varies[x] >= Varies.BY_PACKET]
    body_cost = _get_block_cost(block.bodies[node], varies)
    other_cost = (
        _get_block_cost(block, varies) - _get_node_cost(node, block, varies) + extra_cost + 2 * len(live)
    )
    if Loop.of(node).is_branch:
        is_worthwhile = node.attr and not is_top_level and body_cost >= MIN_BRANCH_COST
        return (
            Suspension(node, live, 0)
            if is_worthwhile and 2 * other_cost <= _MAX_OVERHEAD * body_cost
            else None
        )
    if body_cost < MIN_LOOP_COST or other_cost > _MAX_OVERHEAD * body_cost:
        return None
    # Idle lanes cost share / 2 of each iteration, and each lane bears 1 / share times the other cost.
    return Suspension(node, live, min(math.sqrt(2 * other_cost / body_cost / _ASSUMED_ITERATIONS), 0.5))


def _get_block_cost(block: Block, varies: dict[Node, Varies]) -> int:
    return sum(
        _get_node_cost(node, block, varies) for node in block.nodes if varies[node] >= Varies.BY_PACKET
    )


def _get_node_cost(node: Node, block: Block, varies: dict[Node, Varies]) -> int:
    if node.op is not LOOP:
        return min(node.op.cost, 100)
    return _get_block_cost(block.bodies[node], varies) * (
        1 if Loop.of(node).is_branch else _ASSUMED_ITERATIONS
    )


def _list_indices(order: Sequence[Node]) -> list[Node]:
    """The indices of all memory accesses. One that all lanes share is much cheaper, and must stay so."""
    operand_indices = {GATHER: 1, READ: 1, ATOMIC: 1, SCATTER: 2, WRITE: 2}
    return [node.args[operand_indices[node.op]] for node in order if node.op in operand_indices]
