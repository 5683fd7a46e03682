"""Which lane's value an element keeps when several lanes of a symbolic loop overwrite it.

Lanes run in no defined order, and a reverse loop does not reverse that order, so the winner is found from
the loop's result: a copy of the loop stores the index of a lane that wrote the final value of each element.
If no lane did, because the loop then adds to the element, it stores one of the lanes that overwrote it.
"""

from __future__ import annotations

from codegen.ir import loops, memory
from codegen.ir.dtypes import UINT32
from codegen.ir.loops import LOOP, RESULT, Loop
from codegen.ir.memory import SCATTER
from codegen.ir.node import SYMBOLIC, TRACKED, Node, constant, index
from codegen.ir.ops import DETACH, EQ, MAXIMUM, SELECT, both, detach
from codegen.transforms.edges import is_equal_or_nan
from codegen.transforms.loop_reversal import extend_loop

# Above the lane index, so that the maximum prefers a lane that wrote the final value.
_FINAL_VALUE_BIT = 1 << 31


def find_winner_masks(loop: Node) -> dict[Node, Node]:
    """For the overwriting scatters in an outermost `loop`, the masks of the lanes that get the derivative."""
    masks: dict[Node, Node] = {}
    if loop.flags & SYMBOLIC or loop.size == 1:
        return masks
    for state_index, state in enumerate(Loop.of(loop).states):
        if (
            state.attr == "array"
            and state.flags & TRACKED
            and (scatters := _find_overwrites(loop, state_index))
        ):
            lane, no_lane = index(loop.size), constant(UINT32, 0, state.size)
            winners = _record_winners(loop, state_index, no_lane, _get_result(loop, state_index), lane)
            for scatter in scatters:
                _, _, indices, mask = scatter.args
                winner = memory.gather(winners, indices, mask) & (_FINAL_VALUE_BIT - 1)
                masks[scatter] = both(mask, EQ(winner, lane))
    return masks


def _list_versions(loop: Node, state_index: int) -> list[Node]:
    """The versions of an array in one iteration of `loop`, from its state variable on."""
    versions = [Loop.of(loop).next_state[state_index]]
    while (version := versions[-1]).op in (SCATTER, RESULT, DETACH):
        source = version.args[0]
        is_loop_result = version.op is RESULT and source.op is LOOP
        versions.append(Loop.of(source).initial[version.attr[0]] if is_loop_result else source)
    return versions[::-1]


def _find_overwrites(loop: Node, state_index: int) -> list[Node]:
    """The overwriting scatters to an array of the state, if they may collide."""
    versions, waiting = set(), [(loop, state_index)]
    for owner, owner_index in waiting:
        for version in _list_versions(owner, owner_index):
            versions.add(version)
            if version.op is RESULT and version.args[0].op is LOOP:
                waiting.append((version.args[0], version.attr[0]))
            elif version.op is not loops.STATE and version.op is not SCATTER:
                return []
    scatters = [version for version in versions if version.op is SCATTER and not version.attr.operator]
    return [] if all(scatter.attr.unique for scatter in scatters) else scatters


def _get_result(loop: Node, state_index: int) -> Node:
    """The value of an array after `loop`: if possible, the very one that the user sees."""
    alive = (reference() for reference in getattr(loop, "results", ()))
    result = next((node for node in alive if node and node.attr[0] == state_index), None)
    return detach(result or loops.make_loop_result(loop, state_index))


def _record_winners(loop: Node, state_index: int, initial: Node, final_values: Node, lane: Node) -> Node:
    """`initial`, with the highest `lane` that overwrites each element, preferring those of `final_values`."""
    winners = state = loops.make_state(Loop.of(loop).bit, UINT32, initial.size, "array")
    for version in _list_versions(loop, state_index)[1:]:
        if version.op is RESULT:
            winners = _record_winners(version.args[0], version.attr[0], winners, final_values, lane)
        elif not version.attr.operator:
            _, value, indices, mask = version.args
            is_final = is_equal_or_nan(value, memory.gather(final_values, indices, mask))
            winners = memory.scatter(
                winners, SELECT(is_final, lane | _FINAL_VALUE_BIT, lane), indices, mask, MAXIMUM
            )
    return extend_loop(loop, Loop((state,), (initial,), (winners,)))[0]
