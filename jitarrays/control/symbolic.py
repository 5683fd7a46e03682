"""Tracing a loop into one node."""

from __future__ import annotations

import gc
import itertools
import weakref
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from codegen.ir import loops
from codegen.ir.dtypes import BOOL
from codegen.ir.loops import STATE, Storage
from codegen.ir.memory import SymbolicError
from codegen.ir.node import TRACKED, Node, constant, is_literal
from codegen.ir.ops import both
from codegen.transforms.edges import NotDifferentiable
from jitarrays.arrays.base import Flat
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.control import snapshots
from jitarrays.control.array_loops import trace_array_loop
from jitarrays.control.bodies import Body, assign_node, get_mask
from jitarrays.control.effects import EffectMonitor, are_same_computation
from jitarrays.control.matching import Matcher, are_equal
from jitarrays.control.profiles import (
    LoopProfile,
    NotPredictable,
    ProfileCache,
    apply_template,
    make_template,
)
from jitarrays.control.snapshots import Column, Snapshot, get_children
from jitarrays.control.validation import BodyGraph, RequiresEvaluation, Row
from jitarrays.tracing import regions, tape
from jitarrays.tracing.regions import Handle, Region

# From one state to the next, and to the condition for that.
Step = Callable[[Sequence[Any]], tuple[tuple[Any, ...], Any]]

# The last state, and what to do once nothing refers to the trace.
Outcome = tuple[tuple[Any, ...], list[Callable[[], None]]]

# For each state variable that the body changes: the array of the state, or the scatter target.
Changed = dict[Node, Snapshot | Handle]

MAX_TRACES = 100

_profiles: ProfileCache[LoopProfile] = ProfileCache()


class Misprediction(Exception):
    """A trace has shown that the profile it started from is wrong."""


def run_symbolic(
    state: tuple[Any, ...],
    step: Step,
    matcher: Matcher,
    site_key: Hashable,
    monitor: EffectMonitor | None = None,
) -> tuple[Any, ...]:
    """The state after the loop on `matcher.condition`. `site_key` identifies the body from call to call."""
    original, is_double = snapshots.take(state), matcher.is_double
    try:
        result, actions = _trace_loop(original, step, matcher, site_key, monitor)
    except SymbolicError as error:
        if matcher.mask.size != 1 or regions.is_symbolic() or (monitor and monitor.check(is_loop=True)):
            raise
        matcher.is_double = is_double
        try:
            if (last_state := trace_array_loop(original, step, matcher, monitor)) is not None:
                return last_state
        except RequiresEvaluation:
            raise
        except SymbolicError as second_error:
            error.add_note(f"Tracing the body on whole arrays failed too. {second_error}")
        raise
    for action in actions:  # the body's temporaries are gone by now
        action()
    return result


def _trace_loop(
    original: Snapshot, step: Step, matcher: Matcher, site_key: Hashable, monitor: EffectMonitor | None
) -> Outcome:
    is_double = matcher.prefers_double()
    signature = [(record.value.__class__, record.node and record.node.flags) for record in original.walk()]
    key = site_key, type(matcher.condition), is_double, *signature
    if profile := _profiles.get(key):
        with suppress(Exception):  # an error that is not due to the profile occurs again below
            return SymbolicLoop(original, step, matcher).run_predicted(profile, monitor)
        _profiles.pop(key, None)
        matcher.is_double = is_double
    try:
        return SymbolicLoop(original, step, matcher).run(key, monitor)
    except OperandError:
        if not matcher.is_double:
            raise
    matcher.is_double = False  # a Python float may have widened float32 state
    return SymbolicLoop(original, step, matcher, is_single=True).run(key, monitor)


class SymbolicLoop:
    """The body is traced until it shows nothing new about the state, or once if a profile predicts that.

    What it can show: which numbers become arrays, which variables gain gradients, which must be constants,
    and which arrays are scattered to. Those stay the caller's own handles; the rest of the state is copied.
    """

    # Of the latest trace: the state that the body got and returned, then the start and the latter, matched.
    _given: Snapshot
    _returned: Snapshot
    _matched: Snapshot
    _final: Snapshot
    _next_mask: Node
    _region: Region

    def __init__(self, original: Snapshot, step: Step, matcher: Matcher, is_single: bool = False) -> None:
        self._original = self._start = original
        self._step, self._matcher = step, matcher
        self._is_single = is_single  # Python floats must stay float32, in the inner statements too
        self._mask = both(matcher.mask, regions.get_active_mask())
        self._body: Body | None = None
        self._targets: dict[int, tuple[Handle, Storage]] = {}  # by id
        self._tracked_targets: set[int] = set()  # the ids of those that gain gradients
        self._tracked: set[int] = set()  # the indices of the state's arrays that gain gradients
        self._constants: set[int] = set()  # the indices of those that the body must see as they are

    def run(self, key: Hashable, monitor: EffectMonitor | None) -> Outcome:
        """Trace the body, store the profile under `key`, and make the node."""
        is_repetition = False  # whether this trace differs from the last one in its targets alone
        try:
            for trace_index in range(MAX_TRACES):
                self._trace({})
                new_targets, has_changed_target = self._learn_targets()
                has_changed_state = self._learn_state()
                if has_changed_state or has_changed_target or (new_targets and not is_repetition):
                    is_repetition = not has_changed_state
                    continue
                self._refuse_temporary_targets(new_targets)
                graph, changed = self._build_graph()
                if self._learn_precision(graph):
                    is_repetition = False
                    continue
                effects = monitor.check(is_loop=True) if monitor else []
                if (
                    monitor and effects
                ):  # such as a counter, which is harmless if the body does not depend on it
                    first_roots = graph.roots
                    self._trace({})
                    graph, changed = self._build_graph()
                    if not are_same_computation(first_roots, graph.roots):
                        raise monitor.refuse(effects[0])
                if trace_index or effects or self._is_single:
                    with suppress(NotPredictable):
                        _profiles.store(key, self._make_profile(graph, effects))
                return self._commit(graph, changed)
            raise OperandError("The types of the state do not settle. Start with arrays instead of numbers.")
        except BaseException:
            snapshots.restore(self._original)
            self._abandon()
            raise

    def run_predicted(self, profile: LoopProfile, monitor: EffectMonitor | None) -> Outcome:
        """As `run`, with one trace. Raises `Misprediction` if that does not confirm `profile`."""
        self._matcher.is_double, self._is_single = profile.is_double, profile.is_single
        self._start = apply_template(self._original, profile.template, self._matcher)
        self._tracked, self._constants = set(profile.tracked), set(profile.constants)
        for index, (storage, gains_gradient) in profile.state_targets.items():
            array = self._start.arrays()[index].value
            self._targets[id(array)] = array, storage
            if gains_gradient:
                self._tracked_targets.add(id(array))
        try:
            self._trace(profile.accessed_targets)
            if self._learn_targets()[1] or self._learn_state() or self._keeps_a_converted_number():
                raise Misprediction
            graph, changed = self._build_graph()
            found = self._get_accessed_targets(), self._get_fingerprint(graph)
            if found != (profile.accessed_targets, profile.fingerprint):
                raise Misprediction
            if monitor and monitor.check(is_loop=True) not in ([], profile.harmless_changes):
                raise Misprediction
            return self._commit(graph, changed)
        except BaseException:
            snapshots.restore(self._original)
            self._abandon()
            raise

    def _keeps_a_converted_number(self) -> bool:
        """Whether the body assigns a number its initial value, so that without the profile it stays one."""
        if self._start is self._original:
            return False
        rows = zip(
            *(get_children(x) or () for x in (self._original, self._start, self._returned)), strict=False
        )
        pairs = [(old, new) for old, start, new in rows if start.node and category(type(new.value))]
        return any(category(type(old.value)) and are_equal((old, new)) for old, new in pairs)

    def _abandon(self) -> None:
        if self._body:
            self._body.abandon()
            self._body = None

    def _trace(self, predicted: dict[int, tuple[Storage, bool]]) -> None:
        self._abandon()
        bit, backend = loops.get_next_bit(), self._matcher.condition.descriptor.backend
        self._region = region = Region(bit, loops.make_state(bit, BOOL, self._mask.size), backend)
        region.is_double = False if self._is_single else self._matcher.is_double or None
        region.predicted, region.tracked = predicted, self._tracked_targets
        self._body = Body(region)
        self._body.run(self._run_body)

    def _run_body(self) -> None:
        region, indices = self._region, itertools.count()
        loops.enter_body(bit := region.bit)

        def make_variable(record: Snapshot) -> Flat:
            array, initial, index = record.value, record.node, next(indices)
            assert initial
            if id(array) in self._targets:
                return array
            if index in self._constants:
                return array.of(initial)
            tracked = index in self._tracked or tape.is_enabled(initial)
            variable = loops.make_state(bit, initial.dtype, initial.size, "lanes", tracked)
            region.initial[variable] = initial
            return array.of(variable)

        for handle, storage in self._targets.values():
            regions.carry_target(handle, storage, regions.open_regions())
        self._given = snapshots.map_arrays(self._start, make_variable)
        next_state, condition = self._step(self._given.value)
        if not self._original.is_current():
            self._refuse_captured_changes()
        self._returned = snapshots.take(next_state)
        self._matched, self._final = self._matcher.match((self._start, self._returned))
        mask = get_mask(condition, None)
        self._next_mask = mask.node if isinstance(mask, Flat) else constant(BOOL, mask)

    def _refuse_captured_changes(self) -> None:
        """The body works on copies of the state. What it does to the caller's objects would be lost."""
        now = snapshots.take(self._original.value).arrays()
        for before, after in zip(self._original.arrays(), now, strict=False):
            assert before.node and after.node
            was_made_opaque = is_literal(before.node) and after.node.buffer is not None
            has_changed = after.node is not before.node and not was_made_opaque
            if has_changed and id(after.value) not in self._region.written:
                raise OperandError(
                    "The body changes a part of the state through an outer variable. Change the body's own "
                    "argument instead, and return it."
                )

    def _refuse_temporary_targets(self, targets: Sequence[Handle]) -> None:
        """The body made these, as the last trace did not know them. A kernel would make each only once."""
        if any(
            isinstance(target, Flat) and id(target) not in self._region.accumulators for target in targets
        ):
            raise RequiresEvaluation(
                "A symbolic loop scatters to an array that its body makes, which cannot be new in each "
                "iteration. Make it before the loop, use alloc_local(), or pass mode='evaluated'."
            )

    def _get_columns(self) -> Iterator[tuple[int, Column]]:
        """Each array of the state with its index: before the loop, and before and after the body."""
        return enumerate(zip(self._start.arrays(), self._given.arrays(), self._final.arrays(), strict=True))

    def _learn_targets(self) -> tuple[list[Handle], bool]:
        """The new targets, and whether the state's own copy or the gradient flag of any was wrong."""
        if not self._region.written:
            return [], False
        pairs = zip(self._given.arrays(), self._start.arrays(), strict=True)
        originals = {id(copy.value): old.value for copy, old in pairs if copy.value is not old.value}
        new_targets, has_changed = [], False
        for key, write in self._region.written.items():
            handle, is_new = originals.get(key, write.handle), key not in self._targets
            if is_new:
                new_targets.append(handle)
                self._targets[id(handle)] = handle, write.storage
            if gains_gradient := bool(write.handle.node.flags & ~write.variable.flags & TRACKED):
                self._tracked_targets.add(id(handle))
            has_changed = has_changed or key in originals or (gains_gradient and not is_new)
        return new_targets, has_changed

    def _learn_state(self) -> bool:
        """Whether the classes, constants or gradient flags of the state differ in the next trace."""
        if self._matched is not self._start and snapshots.get_classes(self._matched) != snapshots.get_classes(
            self._start
        ):
            self._restart_from(self._matched)
            return True
        region, known_count = self._region, len(self._constants) + len(self._tracked)
        for index, (_, given, final) in self._get_columns():
            assert given.node and final.node
            if id(given.value) in region.written:
                continue
            if given.node in region.differentiated or index in self._constants:
                if final.node is not given.node:
                    raise NotDifferentiable(regions.THROUGH_STATE)
                self._constants.add(index)
            elif final.node is given.node and given.node in region.measured:
                self._constants.add(index)
            elif final.node.flags & ~given.node.flags & TRACKED:
                self._tracked.add(index)
        return len(self._constants) + len(self._tracked) > known_count

    def _learn_precision(self, graph: BodyGraph) -> bool:
        """Whether Python floats become float64 from now on, because the body widens float32 values."""
        if self._matcher.is_double or self._is_single or not graph.widens_floats():
            return False
        self._matcher.is_double = True
        self._restart_from(self._original)
        return True

    def _restart_from(self, start: Snapshot) -> None:
        self._start, self._tracked, self._constants = start, set(), set()

    def _get_accessed_targets(self) -> dict[int, tuple[Storage, bool]]:
        written = {key: write for key, write in self._region.written.items() if write.has_changed()}
        keys = enumerate(self._region.accessed if written else ())
        return {i: (written[key].storage, key in self._tracked_targets) for i, key in keys if key in written}

    def _get_fingerprint(self, graph: BodyGraph) -> Hashable:
        classes = [record.value.__class__ for record in self._returned.walk()]
        return graph.get_fingerprint(), *classes, *self._region.number_operands

    def _make_profile(self, graph: BodyGraph, harmless_changes: list[str]) -> LoopProfile:
        keys = enumerate(id(record.value) for record in self._start.arrays())
        return LoopProfile(
            make_template(self._original, self._start),
            bool(self._matcher.is_double),
            self._is_single,
            frozenset(self._tracked),
            frozenset(self._constants),
            {
                i: (self._targets[key][1], key in self._tracked_targets)
                for i, key in keys
                if key in self._targets
            },
            self._get_accessed_targets(),
            self._get_fingerprint(graph),
            harmless_changes,
        )

    def _build_graph(self) -> tuple[BodyGraph, Changed]:
        """The body of the latest trace, and what it changes."""
        region = self._region
        rows: list[Row] = [(region.active, self._mask, self._next_mask)]
        changed: Changed = {}
        for index, (start, given, final) in self._get_columns():
            assert given.node and final.node
            if id(given.value) in region.written:
                if final.value is not given.value:
                    raise OperandError("The body scatters to an array of the state, so it must return it.")
            elif index not in self._constants:
                variable = given.node if given.node.op is STATE else given.node.args[0]  # it may be detached
                if final.node is not given.node:
                    if variable in region.read_whole:
                        raise SymbolicError(
                            "A symbolic loop gathers from an array that it also changes. Each lane sees only "
                            "its own element of such an array: pass mode='evaluated'."
                        )
                    changed[variable] = start
                initial = start.value.of(start.node).node  # detached, if its gradient is suspended
                rows.append((variable, initial, final.node if variable in changed else variable))
        for write in region.written.values():
            rows.append((write.variable, write.initial, write.handle.node))
            if write.has_changed():
                changed[write.variable] = write.handle
        return BodyGraph(rows), changed

    def _commit(self, graph: BodyGraph, changed: Changed) -> Outcome:
        """Make the node, and rebind the targets. An object that the body handed back changes in place."""
        assert self._body
        size, parts = graph.validate(), graph.get_operands()
        node = loops.make_loop(parts, size)
        results = {
            id(changed[x]): loops.make_loop_result(node, i)
            for i, x in enumerate(parts.states)
            if x in changed
        }
        loops.run_once(node, list(results.values()))
        for write in self._region.written.values():
            write.handle.rebind(results.get(id(write.handle), write.previous))

        def is_same_object(column: Column) -> bool:
            start, given, final = column
            if final.value is not given.value:
                return False
            if not use_counts:
                use_counts.update(id(record.value) for record in self._start.walk())
            return use_counts[id(start.value)] == 1 or given.value is start.value

        def get_array(column: Column) -> Flat:
            start = column[0]
            if not is_same_object(column):
                return start.value.of(results.get(id(start), start.node))
            if id(start) in results:
                assign_node(start.value, results[id(start)])
            return start.value

        use_counts: Counter[int] = Counter()
        actions = self._region.on_exit
        for array, first in self._body.get_assignments() if self._region.assigned else ():
            if array.node is not first and not first.flags & parts.bit:
                actions.insert(0, partial(_refuse_survivor, weakref.ref(array), first))
        return snapshots.build([self._start, self._given, self._final], get_array, is_same_object), actions


def _refuse_survivor(reference: weakref.ref[Handle], first: Node) -> None:
    """An array that the body changed in place, but that is no state, must have been made by the body."""
    if reference() is not None:
        gc.collect()  # it may be garbage in a reference cycle
    if (array := reference()) is not None:
        array.node = first
        name = type(array).__name__
        raise SymbolicError(f"while_loop(): the body changes a {name} that is not in the state. Add it.")
