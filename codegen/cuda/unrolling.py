"""How many steps of a loop go between two jumps back, and whether they may overlap."""

from __future__ import annotations

from typing import NamedTuple

from codegen.ir.loops import LOOP, Local, Loop
from codegen.ir.memory import ATOMIC, GATHER, READ, SCATTER
from codegen.ir.node import Node
from codegen.kernel.instruction_scheduling import Block

_MAX_STEPS = 4
_SHORT = 48  # operations: below this, the poll countdown in each step would show
_OVERLAPPED = 400  # operations in all steps that overlap


class Unrolling(NamedTuple):
    """Steps that overlap have no branch between them, so that the loads of all can be under way at once."""

    steps: int
    overlaps: bool
    operations: int  # in all of them


def choose_unrolling(parts: Loop, body: Block) -> Unrolling:
    """The choice for one loop."""
    operations = 2 + sum(node.op.cost for node in body.nodes if node.op is not LOOP)
    writes = any(isinstance(state.attr, Local) for state in parts.states)
    if parts.is_branch or writes or any(node.op in (LOOP, SCATTER, ATOMIC) for node in body.nodes):
        return Unrolling(1, False, operations)
    overlaps = 2 * operations <= _OVERLAPPED and _has_independent_loads(parts, body)
    steps = max(min((_OVERLAPPED if overlaps else _SHORT) // operations, _MAX_STEPS), 1)
    return Unrolling(steps, overlaps, steps * operations)


def _has_independent_loads(parts: Loop, body: Block) -> bool:
    """Whether the body loads, and neither what it loads next nor whether it goes on depends on that."""
    loads = [node for node in body.nodes if node.op is GATHER or node.op is READ]
    dependent: set[Node] = set(loads)
    count = 0
    while count < len(dependent):
        count = len(dependent)
        dependent.update(node for node in body.nodes if not dependent.isdisjoint(node.args))
        dependent.update(state for state, _, new in zip(*parts, strict=True) if new in dependent)
    return bool(loads) and dependent.isdisjoint([parts.states[0], *(x for load in loads for x in load.args)])
