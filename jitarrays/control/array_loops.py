"""Tracing a `while_loop` whose body needs whole arrays, and whose condition is one mask for all lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.functions import PlaceholderError, make_placeholder
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import both
from codegen.ir.traversal import postorder
from codegen.transforms.array_loops import ArrayLoop, Carry, make_array_loop, make_checkpointed_loop
from codegen.transforms.edges import get_tracked_operands
from jitarrays.arrays.base import Flat, get_retyped_class
from jitarrays.arrays.evaluation import read_element
from jitarrays.control import snapshots
from jitarrays.control.bodies import assign_node, get_mask
from jitarrays.control.effects import EffectMonitor
from jitarrays.control.functions import trace_function
from jitarrays.control.matching import Matcher
from jitarrays.control.snapshots import Column, Snapshot
from jitarrays.control.validation import RequiresEvaluation
from jitarrays.tracing import regions

Step = Callable[[Sequence[Any]], tuple[tuple[Any, ...], Any]]

_MAX_TRACES = 20


def trace_array_loop(
    start: Snapshot, step: Step, matcher: Matcher, monitor: EffectMonitor | None
) -> tuple[Any, ...] | None:
    """The state after the loop, or None if its lanes differ or it changes Python state."""
    if regions.get_active_mask().size != 1:
        return None
    sizes = _get_sizes(start)
    for _ in range(_MAX_TRACES):
        parameters = [
            make_placeholder(x.value.node.dtype, size, x.value.descriptor.ad)
            for x, size in zip(start.arrays(), sizes, strict=True)
        ]
        trees: list[Snapshot] = []  # the state that the body got, and that it returned
        run = partial(_run_body, start, step, parameters, trees)
        next_mask = trace_function(run, parameters, "while_loop", is_repeated=True)
        if next_mask.size != 1 or not start.is_current() or (monitor and monitor.check(is_loop=True)):
            return None
        matcher.placeholders = parameters
        matched, final = matcher.match((start, trees[1]))
        if snapshots.get_classes(matched) != snapshots.get_classes(start):
            start, sizes = matched, _get_sizes(matched)
            continue
        pairs = list(zip(sizes, _get_sizes(final), strict=True))
        if any(old != new and 1 not in (old, new) for old, new in pairs):
            return None
        if sizes == (sizes := [new if old == 1 else old for old, new in pairs]):
            mask = Carry(make_placeholder(BOOL, 1), both(matcher.mask, regions.get_active_mask()), next_mask)
            return _make_loop(
                [start, trees[0], final],
                parameters,
                mask,
                get_retyped_class(_get_mask_class(matcher), UINT32),
            )
    return None


def _get_mask_class(matcher: Matcher) -> Any:
    return type(get_mask(matcher.condition, None))


def _get_sizes(tree: Snapshot) -> list[int]:
    return [record.node.size for record in tree.arrays() if record.node]


def _run_body(start: Snapshot, step: Step, parameters: Sequence[Node], trees: list[Snapshot]) -> Node:
    remaining = iter(parameters)
    given = snapshots.map_arrays(start, lambda record: record.value.of(next(remaining)))
    next_state, condition = step(given.value)
    trees += given, snapshots.take(next_state)
    # The body may change its own copy of the state in place.
    region, outer = regions.open_regions()[0], {id(record.value) for record in start.walk()}
    own = {id(record.value) for record in (*given.walk(), *trees[1].arrays())} - outer
    region.assigned = {key: element for key, element in region.assigned.items() if key not in own}
    region.temporaries = []  # the caller watches Python state, such as the counter of a generator
    mask = get_mask(condition, None)
    return mask.node if isinstance(mask, Flat) else constant(BOOL, mask)


def _has_inner_while_loop(carries: Sequence[Carry]) -> bool:
    tracked = postorder([x.next_value for x in carries if x.next_value.flags & TRACKED], get_tracked_operands)
    return any(isinstance(node.attr, ArrayLoop) and node.attr.length is None for node in tracked)


def _make_loop(trees: list[Snapshot], parameters: Sequence[Node], mask: Carry, count_class: Any) -> Any:
    columns = list(zip(*(tree.arrays() for tree in trees), strict=True))
    carries = [
        Carry(parameter, start.value.of(start.node).node, final.node)
        for parameter, (start, _, final) in zip(parameters, columns, strict=True)
    ]
    counter = make_placeholder(UINT32, 1)
    _, count, *nodes = make_array_loop(
        [mask, Carry(counter, constant(UINT32, 0), counter + 1), *carries], [], [], None
    )
    if any(node.flags & TRACKED for node in nodes):  # reverse mode needs the length
        with suppress(PlaceholderError):
            length = read_element(count_class.of(count), 0)
            if _has_inner_while_loop(carries):
                raise RequiresEvaluation(
                    "Reverse mode needs the iteration count of the inner loop over whole tensors. "
                    "Pass mode='evaluated' to the outer loop."
                )
            nodes = make_checkpointed_loop(carries, [], [], length)
    results = {
        id(start): node
        for node, (start, given, final) in zip(nodes, columns, strict=True)
        if final.node is not given.node
    }
    handles = [id(record.value) for record in trees[0].walk()]

    def is_same_object(column: Column) -> bool:
        return column[2].value is column[1].value and handles.count(id(column[0].value)) == 1

    def get_array(column: Column) -> Flat:
        start = column[0]
        node = results.get(id(start), start.node)
        assert node
        if not is_same_object(column):
            return start.value.of(node)
        assign_node(start.value, node)
        return start.value

    return snapshots.build(trees, get_array, is_same_object)
