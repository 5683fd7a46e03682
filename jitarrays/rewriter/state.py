"""Running bodies that work on Python's heap as branches and loops, which take explicit state.

The state is whatever a body is seen to change.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from codegen.ir.memory import SymbolicError
from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.evaluation import schedule
from jitarrays.control import branches, snapshots
from jitarrays.control.bodies import get_mask
from jitarrays.control.loops import has_active_lane, run_in_mode
from jitarrays.control.matching import Matcher
from jitarrays.control.numbers import are_doubles
from jitarrays.control.profiles import ProfileCache
from jitarrays.control.purity import run_without_entropy
from jitarrays.control.snapshots import get_value, has_changed
from jitarrays.control.symbolic import run_symbolic
from jitarrays.rewriter.aliases import (
    Rebinding,
    find_copied_objects,
    is_mutable,
    take_snapshot,
)
from jitarrays.rewriter.assigned_arrays import EXPRESSION_NAME
from jitarrays.rewriter.body_aliases import NewAlias, defer_aliases, find_new_aliases, make_rebindings
from jitarrays.rewriter.jumps import ALIVE, RESULT
from jitarrays.rewriter.locations import (
    Body,
    Location,
    ReachableState,
    StatementOptions,
    read_raw,
    read_values,
    require_same_keys,
    write_raw,
)
from jitarrays.runtime.flags import JitFlag
from jitarrays.tracing.heap.kinds import PRIMITIVE_TYPES
from jitarrays.tracing.objects import UNDEFINED
from jitarrays.tracing.regions import open_regions

# The locations that each loop changed in its last call: an index among the accessors, and a key.
_changed_locations: ProfileCache[list[tuple[int, Any]]] = ProfileCache()


def _get_original(location: Location) -> Any:
    return location.accessor.before.get(location.key, UNDEFINED)


def _make_matcher(condition: Any, options: StatementOptions) -> Matcher:
    return Matcher(condition, options.strict, keeps_numbers=True, is_double=options.is_double)


def run_branch(condition: Any, on_true: Body, on_false: Body, options: StatementOptions) -> Any:
    """Run each body on its lanes, and give their merged result."""
    with ReachableState([on_true, on_false], options) as state:
        result, rebindings = _run_branch(state, condition, (on_true, on_false), options)
    del state  # its snapshot would count as a reference to each replaced object
    options.aliases.record(rebindings, options.live)
    return result


def _run_branch(
    state: ReachableState, condition: Any, bodies: Sequence[Body], options: StatementOptions
) -> tuple[Any, list[Rebinding]]:
    matcher, mask = _make_matcher(condition, options), get_mask(condition, options.mode)
    assert not isinstance(mask, bool)
    branches.prepare_selector(mask, options.mode, JitFlag.SymbolicConditionals)
    outcomes: list[dict[Location, Any]] = []  # what each body wrote, which for a flat array is a node
    results: list[Any] = []
    staying: list[dict[Location, Any]] = []  # the outcomes of the lanes that go on, and see later changes

    def run_arm(body: Body) -> Any:
        results.append(options.aliases.run_body(body))
        result = state.copy_value(results[-1])
        changes = state.find_changes()
        outcomes.append(read_raw([*changes, *state.find_changed_arrays()]))
        if (flag := state.find_cleared_flag()) is None:
            staying.append(outcomes[-1])
        elif flag != ALIVE:
            defer_aliases(flag, {x: outcomes[-1][x] for x in changes}, state, options.aliases)
        state.restore(changes)
        return result

    # `Branch` merges what happens to the arrays themselves. The other locations are known only afterwards.
    masks = mask.node, ~mask.node
    arms = [(arm_mask, partial(run_arm, body)) for arm_mask, body in zip(masks, bodies, strict=True)]
    result = branches.run_branch(branches.Branch(arms, matcher, (), state.excluded_ids), options.label)
    is_shared = state.is_shared
    rebindings = [
        x for value in results for x in find_copied_objects(EXPRESSION_NAME, value, result, is_shared)
    ]
    changed = list(outcomes[0] | outcomes[1])
    locations = [location for location in changed if type(location.accessor) is not Handle]
    values: Sequence[Any] = ()
    if locations:
        # Where both arms leave one object, it holds the merged changes already.
        common = {
            x: value
            for x, value in outcomes[0].items()
            if outcomes[1].get(x, x) is value and type(x.accessor) is not Handle
        }
        locations = [location for location in locations if location not in common]
        for outcome in outcomes:
            state.refuse_lost_writes({x: outcome[x] for x in locations if x in outcome})
        merged = read_raw(changed) | common
        columns = []
        for outcome in outcomes:  # a value that one arm rebinds may be one that the other changed inside
            write_raw({x: x.accessor.before.get(x.key, UNDEFINED) for x in changed} | outcome)
            columns.append(snapshots.take(state.copy_value(read_values(locations))))
        write_raw(merged)
        require_same_keys(locations, *(column.value for column in columns))
        values = branches.merge_values(masks, columns, matcher, options.label, _get_names(locations))
    state.fill(locations, values)
    matcher.fit_tensors(state.get_tensors())
    for location, copy in zip(locations, values, strict=True):
        name, original = location.get_name(), _get_original(location)
        if is_mutable(original) and not all(location in outcome for outcome in outcomes):
            rebindings.append(Rebinding(name, original, copy))
        for outcome in staying:
            if location in outcome:
                rebindings += find_copied_objects(name, outcome[location], copy, is_shared)
    for outcome in staying:
        pairs = find_new_aliases(locations, list(map(outcome.get, locations)), state, options)
        rebindings += make_rebindings(pairs, locations, values, options.aliases)
    return result, rebindings


def select_values(condition: Any, first: Any, second: Any, options: StatementOptions) -> Any:
    """`first` where `condition` holds and `second` elsewhere, for numbers and containers too."""
    matcher = _make_matcher(condition, options)
    trees = snapshots.take(first), snapshots.take(second)
    result = branches.merge_values((matcher.mask, ~matcher.mask), trees, matcher, None, ())
    return record_choice(result, (first, second), options)


def record_choice(result: Any, operands: Sequence[Any], options: StatementOptions) -> Any:
    """Return `result`, which merges the `operands` of a conditional expression, as their alias."""
    for value in operands:
        options.aliases.record(
            find_copied_objects(EXPRESSION_NAME, value, result, lambda _: True), options.live
        )
    return result


def _get_names(locations: Sequence[Location]) -> Iterator[str]:
    """Lazy, since only an error needs them."""
    return map(Location.get_name, locations)


class _Retrace(BaseException):
    """A symbolic body changes other locations than were expected."""


def run_loop(
    condition: Any, counter: Any, step: Body, bodies: Sequence[Body], options: StatementOptions
) -> None:
    """Repeat `condition, counter = step(counter)` where `condition` holds. `step` runs the `bodies`."""
    get_mask(condition, options.mode)  # checks both
    locations: list[Location] = []
    rebindings = run_in_mode(
        options.mode,
        partial(_run_symbolic, condition, counter, step, bodies, options, locations),
        partial(_run_evaluated, condition, counter, step, bodies, options),
        chain(["the range"], _get_names(locations)),
        options.label,
    )
    locations.clear()
    options.aliases.record(rebindings or (), options.live)


def _run_evaluated(
    condition: Any, counter: Any, step: Body, bodies: Sequence[Body], options: StatementOptions
) -> None:
    """Each iteration is a branch that only the remaining lanes take."""
    # No iteration can be repeated in another precision, so all that the bodies reach decides it.
    is_double = are_doubles(*(handle.owner for handle in ReachableState(bodies, options).handles))
    if is_double is None:
        is_double = _make_matcher(condition, options).prefers_double()
    options = replace(options, mode="symbolic", is_double=is_double)
    while isinstance(mask := get_mask(condition, None), Flat) and has_active_lane(mask, counter):
        with ReachableState(bodies, options) as state:
            arms = partial(step, counter), partial(tuple, (type(condition)(False), counter))
            (condition, counter), rebindings = _run_branch(state, condition, arms, options)
        changes = [*state.find_changed_arrays(), *state.find_changes()]
        schedule(read_values(changes))
        del state, changes
        options.aliases.release_deferred()
        rebindings = [x for x in rebindings if x.name != EXPRESSION_NAME]  # only the loop reads its condition
        options.aliases.record(rebindings, options.live)


def _run_symbolic(
    condition: Any,
    counter: Any,
    step: Body,
    bodies: Sequence[Body],
    options: StatementOptions,
    locations: list[Location],
) -> list[Rebinding]:
    """Fill `locations` with what the body changes, which are the loop's state."""
    state = ReachableState(bodies, options)
    accessors, site_key = [*state.handles, *state.others], id(bodies[0].__code__)
    key = site_key, hash(tuple([(type(accessor), accessor.path) for accessor in accessors]))
    locations += [Location(accessors[index], item) for index, item in _changed_locations.get(key, ())]
    is_predicted = bool(locations)
    chosen: dict[Location, list[Any]] = {}  # the existing objects that the body assigns
    modified: set[Location] = set()  # the body changes the object that it finds there in place
    new_aliases: list[NewAlias] = []

    def run_iteration(values: Sequence[Any]) -> tuple[tuple[Any, ...], Any]:
        counter, *before = values
        state.fill(locations, before)
        given = read_raw(locations) if is_predicted else {}
        objects = {
            x: take_snapshot(value) for x, value in zip(locations, before, strict=True) if is_mutable(value)
        }
        try:
            condition, counter = run_without_entropy(state.heap, options.aliases.run_body, step, counter)
        except SymbolicError:
            state.heap.restore()  # the body may be traced again, on whole arrays
            raise
        finally:
            options.aliases.release_deferred(options.exit_flags, state.is_existing)
        modified.update(location for location, tree in objects.items() if has_changed(tree))
        scattered = open_regions()[-1].written  # these are state already, as whole arrays
        arrays = [
            location
            for location in state.find_changed_arrays()
            if id(location.accessor.owner) not in scattered
        ]
        known = set(locations)
        if new := [location for location in arrays + state.find_changes() if location not in known]:
            locations.extend(new)
            raise _Retrace
        for location, value in read_raw(list(given)).items():
            if value is given[location] and type(value) not in PRIMITIVE_TYPES:
                raise _Retrace
        assigned = read_values(locations)
        condition, counter, *after = state.copy_value([condition, counter, *assigned])
        for location, value, copy in zip(locations, assigned, after, strict=True):
            if isinstance(value, ArrayBase):
                sources = value, *options.aliases.arrays.list_sources(value)
                chosen[location] = [x for x in sources if state.is_existing(x) and is_mutable(x)]
                continue
            found = find_copied_objects("", value, copy, state.is_existing)
            chosen[location] = [x.original for x in found if not x.is_assigned_array]
            if value is copy and is_mutable(value):  # a plain object, of which the result may be a copy
                chosen[location].append(value)
        new_aliases[:] = find_new_aliases(locations, assigned, state, options)
        require_same_keys(locations, before, after)
        state.restore(locations)
        return (counter, *after), condition

    def run() -> list[Rebinding]:
        with state:
            values = state.copy_value((counter, *read_values(locations)))
            matcher = _make_matcher(condition, options)
            _, *values = run_symbolic(values, run_iteration, matcher, site_key)
            state.fill(locations, values)
            if matcher.has_tensors:
                matcher.fit_tensors([*state.get_tensors(), *map(get_value, snapshots.take(values).walk())])
        rebindings, changed_ids = [], {id(location.accessor.owner) for location in locations}
        for location, copy in zip(locations, values, strict=True):
            name, original = location.get_name(), _get_original(location)
            is_returned = location.accessor.path == RESULT  # those lanes skip all later changes
            for value in () if is_returned or type(location.accessor) is Handle else chosen[location]:
                is_array = isinstance(value, ArrayBase)
                is_modified = is_array and (
                    location in modified or not changed_ids.isdisjoint(map(id, list_flat_arrays(value)))
                )
                rebindings.append(Rebinding(name, value, copy, is_modified, is_array))
            if is_mutable(original):
                # An array that changes under another name is like a number: this name keeps its value.
                has_changed_item = id(original) in changed_ids
                is_modified = location in modified or (
                    has_changed_item and not isinstance(original, ArrayBase)
                )
                rebindings.append(Rebinding(name, original, copy, is_modified))
        return [*rebindings, *make_rebindings(new_aliases, locations, values, options.aliases)]

    def run_atomically() -> list[Rebinding]:
        try:
            return run()
        except KeyboardInterrupt:  # it may have stopped `state` from undoing an abandoned trace
            state.heap.restore()
            raise

    condition = state.copy_value(condition)  # it may be a variable that the body changes
    if is_predicted:
        with suppress(_Retrace, Exception):  # an error that is not due to the prediction occurs again below
            return run_atomically()
        _changed_locations.pop(key, None)
        locations.clear()
        is_predicted = False
    while True:
        with suppress(_Retrace):
            rebindings = run_atomically()
            break
    indices = {accessor: index for index, accessor in enumerate(accessors)}
    _changed_locations.store(key, [(indices[accessor], item) for accessor, item in locations])
    return rebindings
