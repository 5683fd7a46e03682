"""Running a loop again: with more state beside its own, or backwards.

To go backwards, the loop first runs forwards and pushes what the way back needs onto local arrays. These
belong to the lanes in flight, so memory does not grow with the number of lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from codegen.ir import loops, memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.loops import COMMON_BOUND, STATE, Local, Loop
from codegen.ir.memory import ATOMIC, get_storage
from codegen.ir.node import TRACKED, Node, constant, make
from codegen.ir.ops import ADD, NE, TRUE, cast
from codegen.ir.traversal import postorder, rewrite
from codegen.passes.dead_code import prune_loops
from codegen.transforms.edges import NotDifferentiable, get_tracked_operands, is_in_place


def sort_body(parts: Loop) -> list[Node]:
    """The nodes of a body that derivatives pass through, in order, without its variables."""
    roots = [node for node in parts.next_state if node.flags & TRACKED]
    order = postorder(roots, lambda node: get_tracked_operands(node) if node.flags & parts.bit else ())
    return [node for node in order if node.flags & parts.bit and node.op is not STATE]


def extend_loop(node: Node, more: Loop) -> list[Node]:
    """The results of `more` state variables, carried by a loop that shares the body of `node`."""
    parts = Loop.of(node)
    longer = loops.make_loop(Loop(*(own + added for own, added in zip(parts, more, strict=True))), node.size)
    results = _make_results(longer, len(parts.states))

    def is_outside(other: Node) -> bool:
        return other.flags < parts.bit and other is not longer and other not in results

    if any(other.op is ATOMIC and not is_outside(other) for other in prune_loops(results, is_outside)):
        raise NotDifferentiable(
            "Cannot differentiate a symbolic loop whose derivative depends on what scatter_inc() or "
            "another atomic operation returned, as that differs from run to run. Pass mode='evaluated'."
        )
    return results


def _make_results(node: Node, start: int) -> list[Node]:
    return [loops.make_loop_result(node, index) for index in range(start, len(node.args) // 3)]


def reverse_loop(node: Node, sweep: Loop, fixed: Mapping[Node, Node]) -> list[Node]:
    """The results of a loop that visits the steps of `node` from the last to the first.

    The next states of `sweep` are written in terms of the body of `node`, and of variables
    that stand for the `fixed` values. Lanes that took fewer steps than their neighbours first see some
    with a false execution mask.
    """
    parts = Loop.of(node)
    bit, fleeting = parts.bit, _find_taped_nodes(parts)

    def is_leaf(other: Node) -> bool:
        return other in fleeting or other.flags < bit

    def operands(other: Node) -> Sequence[Node]:
        return () if is_leaf(other) else other.args

    pruned = prune_loops(sweep.next_state, is_leaf)
    next_state = [pruned[value] for value in sweep.next_state]
    needed = [other for other in postorder(next_state, operands) if other in fleeting]
    if any(map(is_in_place, needed)):
        raise NotDifferentiable(
            "Cannot differentiate an inner symbolic loop that reads memory which the outer loop changes. "
            "Read it before the inner loop, or pass mode='evaluated' to the outer one."
        )
    formulas = _find_closed_forms(parts)
    taped = [value for value in needed if value not in formulas and value is not parts.states[0]]
    count, *tapes = _record(node, taped)

    going, left = loops.make_state(bit, BOOL, 1), loops.make_state(bit, UINT32, 1)
    step = left - 1
    active = step < count
    known = {**fixed, parts.states[0]: active} | {state: formula(step) for state, formula in formulas.items()}
    known |= {value: memory.read(tape, step, active) for value, tape in zip(taped, tapes, strict=True)}

    def replay(other: Node, args: tuple[Node, ...]) -> Node:
        if is_leaf(other) or other in known or other in sweep.states:
            return known.get(other, other)
        if other.op is STATE:  # of an inner loop
            return loops.copy_state(other)
        return loops.with_operands(other, args)

    replayed = rewrite(next_state, replay, operands)
    steps = make(COMMON_BOUND, UINT32, count.size, (count,))
    reverse = Loop(
        (going, left, *sweep.states),
        (NE(steps, 0), steps, *sweep.initial),
        (NE(step, 0), step, *(replayed[value] for value in next_state)),
    )
    return _make_results(loops.make_loop(reverse, node.size), 2)


def _find_taped_nodes(parts: Loop) -> set[Node]:
    """What a later replay cannot compute: the variables, and whatever is read from changing memory."""
    changing = {state for state in parts.states if state.attr != "lanes"}
    fleeting = set(parts.states)
    for node in loops.split_body_and_captures(parts.bit, parts.next_state)[0]:
        if node.op is not STATE and any(arg in changing for arg in loops.get_inputs(node)):
            has_value = get_storage(node) == "lanes" and node.op is not loops.LOOP and node.op is not ATOMIC
            (fleeting if has_value else changing).add(node)
    return fleeting


def _find_closed_forms(parts: Loop) -> dict[Node, Callable[[Node], Node]]:
    """The variables that stay the same or count, as functions of the step."""

    def counter(start: Node, stride: Node) -> Callable[[Node], Node]:
        return lambda step: start + stride * cast(step, start.dtype)

    def unchanged(start: Node) -> Callable[[Node], Node]:
        return lambda step: start

    formulas = {}
    for state, initial, next_state in list(zip(*parts, strict=True))[1:]:
        if next_state is state and state.attr == "lanes":
            formulas[state] = unchanged(initial)
        elif state.dtype.is_integer and next_state.op is ADD and next_state.args[0] is state:
            stride = next_state.args[1]
            if not stride.flags & parts.bit:
                formulas[state] = counter(initial, stride)
    return formulas


def _record(node: Node, values: Sequence[Node]) -> list[Node]:
    """How many steps each lane takes, and a local array with each of `values` at each step."""
    bit = Loop.of(node).bit
    count = loops.make_state(bit, UINT32, 1)
    tapes = [loops.make_state(bit, x.dtype, node.size, Local(None), bool(x.flags & TRACKED)) for x in values]
    empty = [memory.make_local(value.dtype, None) for value in values]
    pushed = [memory.write(tape, value, count, TRUE) for tape, value in zip(tapes, values, strict=True)]
    return extend_loop(node, Loop((count, *tapes), (constant(UINT32, 0), *empty), (count + 1, *pushed)))
