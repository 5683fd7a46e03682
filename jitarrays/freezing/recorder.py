"""Recording one call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from types import FrameType, GeneratorType
from typing import Any

from codegen.ir.node import Node
from codegen.runtime.backend import Backend
from codegen.runtime.plan import Plan
from codegen.runtime.signature import Signature
from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.base import Flat
from jitarrays.arrays.errors import get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays, scheduled
from jitarrays.arrays.selection import Selection
from jitarrays.freezing.effects import SideEffects
from jitarrays.freezing.exactness import find_exactness
from jitarrays.freezing.guards import GuardBuilder
from jitarrays.freezing.inputs import Inputs, with_gradients
from jitarrays.freezing.launches import Launch, concatenate_launches
from jitarrays.freezing.messages import Message, record_prints
from jitarrays.freezing.monitor import ExecutionMonitor
from jitarrays.freezing.numbers import SymbolicEnvironment, get_concrete, is_real, specialize
from jitarrays.freezing.reachability import Call, ReadableState
from jitarrays.freezing.script import Script, Unrecordable
from jitarrays.freezing.substitution import ObjectGraph, remove_symbolic, replace_symbolic
from jitarrays.runtime.flags import JitFlag, flag
from jitarrays.tracing import tape
from jitarrays.tracing.heap.kinds import Kind, classify_type
from jitarrays.tracing.heap.walker import REFLECTIVE_MODULES
from jitarrays.tracing.recording import current
from jitarrays.tracing.sites import is_ours
from jitarrays.tracing.variables import get_transform_state


class Recorder:
    """Runs a function once, with all its effects. Afterwards there is a `replay`, or else a `problem`."""

    def __init__(self, has_varied: Callable[[str, Any], bool], is_exhaustive: bool) -> None:
        self.replay: Callable[..., Any] | None = None
        self.problem: str | None = None
        self.is_mispredicted = False  # the call ran code that an exhaustive walk may cover
        self.has_filled_cache = False  # the next call will find a result in an `lru_cache`
        self._has_varied, self._is_exhaustive = has_varied, is_exhaustive
        self._script = Script()
        self._environment = SymbolicEnvironment(self._script)
        self._inputs = Inputs(self._environment)
        self._last_launch: Launch | None = None

    def record(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], extra: Any) -> Any:
        """Return `function(*args, **kwargs)`."""
        evaluate_arrays([])  # what is scheduled is no part of the call
        call = self._call = Call(args, kwargs, function, extra)
        state = self._state = ReadableState(call, self._is_exhaustive)
        self._environment.exactness = find_exactness(state)
        guards = self._guards = GuardBuilder(state, self._environment, self._has_varied)
        monitor = ExecutionMonitor(state, _specialize_frame)
        nodes, result, effects, flags = None, None, None, _read_flags()
        try:
            with ExitStack() as stack:
                with self._catch_unrecordable():
                    symbolic_args = guards.build(call)
                    self._guard_inputs()
                    stack.enter_context(monitor.observe())
                if not self.problem:
                    nodes = [handle.owner.node for handle in guards.handles]
                    if "print" in state.names:
                        stack.enter_context(record_prints(self._environment))
                    current.recorder = self
                    guards.substitutions.apply()
                    result = function(*symbolic_args, **kwargs)
            if nodes is not None:
                effects = SideEffects(state, guards, nodes, result)
                with self._catch_unrecordable():
                    self._verify_execution(monitor, effects, flags)
                    self._finish(effects)
        except BaseException as error:
            error.args = replace_symbolic(error.args)
            self.abort_recording("raises an exception")
            raise
        finally:
            current.recorder = None
            self._environment.close()
            self._release(effects, result)
        return function(*args, **kwargs) if nodes is None else replace_symbolic(result)

    def _guard_inputs(self) -> None:
        script, guards = self._script, self._guards
        self._environment.grant_operations(len(guards.handles))
        tracking = _is_all_suspended if tape.is_suspended() else tape.is_unrestricted
        script.require(script.guard, script.call(tracking))
        arrays = [handle.owner for handle in guards.handles]
        self._inputs.take(arrays, [guards.names[id(array)] for array in arrays])
        if self._inputs.gradients:  # within a transform, the elements of tracked arrays are arrays
            expected = script.constant(get_transform_state())
            script.require(script.guard, f"{script.call(get_transform_state)} == {expected}")

    def _verify_execution(self, monitor: ExecutionMonitor, effects: SideEffects, flags: list[bool]) -> None:
        """Raise `Unrecordable` unless the guard covers all that the call depended on."""
        script, state = self._script, self._state
        for value, path in state.find_unchecked_reads(monitor.executed):
            if callable(value):
                raise Unrecordable(f"uses {path}, which may do something else on each call")
            kind = "selection x[mask]" if isinstance(value, Selection) else get_type_name(type(value))
            raise Unrecordable(f"uses {path}, a {kind} whose state cannot be checked")
        if monitor.impure_call:
            raise Unrecordable(f"calls {monitor.impure_call}, which may do something else on each call")
        reflects = not state.is_reflective and any(name in REFLECTIVE_MODULES for name, _ in monitor.called)
        if monitor.unpredicted_code or reflects:
            self.is_mispredicted = True
            raise Unrecordable(f"runs {monitor.unpredicted_code}, whose state cannot be checked")
        self.has_filled_cache = any(classify_type(type(x.owner)) is Kind.CACHE for x in effects.changes)
        called = {name for module, name in monitor.called if is_ours(module)}
        if "enqueue" in called and "traverse" not in called:
            raise Unrecordable("enqueues arrays for a later traversal")
        if "flag" in called:
            script.require(script.guard, f"{script.call(_read_flags)} == {script.constant(flags)}")
        for logger, level in monitor.level_tests:
            test = script.call(logger.isEnabledFor, script.constant(level))
            script.require(script.guard, f"{test} == {logger.isEnabledFor(level)}")
        self._guards.guard_class_keys()

    def _finish(self, effects: SideEffects) -> None:
        if self.problem:
            return
        effects.check()
        if tape.is_suspended() and any(array.node.flags for array in effects.arrays):
            raise Unrecordable("gives a tracked array while gradients are suspended")
        changed = set(self._inputs.find_changed_gradients())
        inputs = [handle.owner for handle in self._guards.handles if handle.owner.node in changed]
        for array in (*effects.arrays, *inputs):
            scheduled.nodes.setdefault(array.descriptor.backend, []).extend(with_gradients(array.node)[1:])
        evaluate_arrays(effects.arrays)
        result = effects.emit(self._environment, self._inputs)
        if self._last_launch:
            self._last_launch.donate_inputs(effects.rebound, self._guards.names)
        if self._environment.problem:
            raise Unrecordable(self._environment.problem)
        if not self.problem:
            concatenate_launches(self._script)
            self.replay = self._script.compile_replay(result)

    def _release(self, effects: SideEffects | None, result: Any) -> None:
        """Leave no symbolic number in any object or array that outlives the call."""
        self._guards.substitutions.restore()
        if effects and not self.problem:
            accessors, arrays = [*effects.changes, *effects.graph.accessors], effects.arrays
        else:  # the call may have changed more than the snapshot covers
            graph = ObjectGraph([*self._call.list_roots(), (result, "")])
            accessors = [*self._state.accessors, *graph.accessors]
            for value, _ in graph.opaque:
                if type(value) is GeneratorType and value.gi_frame:
                    _specialize_frame(value.gi_frame)
            arrays = [part.owner for part in accessors if isinstance(part, Handle)]
        remove_symbolic(accessors)
        arrays = [*arrays, *(array for action in scheduled.actions for array in action.arrays)]
        scheduled_nodes = [node for roots in scheduled.nodes.values() for node in roots]
        self._inputs.release([*scheduled_nodes, *(x.node for x in arrays if not isinstance(x, Selection))])

    @contextmanager
    def _catch_unrecordable(self) -> Iterator[None]:
        try:
            yield
        except Unrecordable as error:
            self.abort_recording(str(error))

    @contextmanager
    def _abort_on_error(self) -> Iterator[None]:
        """The function may catch the exception, and continue as no replay would."""
        try:
            yield
        except BaseException as error:
            self.abort_recording(f"has met an {type(error).__name__}")
            raise

    def abort_recording(self, reason: str) -> None:
        self.problem = self.problem or reason
        self._environment.thread = None

    def run(self, plan: Plan, backend: Backend, signature: Signature) -> None:
        if any(map(self._inputs.is_shared, signature.buffers)):
            self.abort_recording("shares memory with another library")
        with self._abort_on_error():
            self._last_launch = Launch(plan, backend, signature, self._environment, self._inputs)
            self._last_launch.run()

    def read_element(self, node: Node, index: int, backend: Backend) -> Any:
        script, environment = self._script, self._environment
        value = backend.read_element(node.buffer, get_concrete(index))
        if self._inputs.is_shared(node.buffer):
            self.abort_recording("shares memory with another library")
        reading = script.call(
            backend.read_element, self._inputs.buffer(node.buffer), environment.format_value(index)
        )
        name = script.let(script.work, reading)
        number = environment.make_number(value, name, node.dtype.is_integer, is_data_dependent=True)
        may_vary = is_real(value) and not self.problem and not environment.exactness
        return number if may_vary else specialize(number)

    def act(self, arrays: Sequence[Flat], run: Callable[[], None]) -> None:
        with self._catch_unrecordable():
            Message(arrays, run).write(self._environment, self._inputs, self._guards.names)
        with self._abort_on_error(), self._environment.suspend_for_output():
            current.recorder = None
            try:
                run()
            finally:
                current.recorder = self

    def record_traversal(self, nodes: Iterable[Node], downstream_of: Iterable[Node]) -> None:
        with self._catch_unrecordable():
            self._inputs.check_traversal(nodes, downstream_of)


def _specialize_frame(frame: FrameType) -> None:
    """Replace the symbolic numbers in the arguments of a function that is about to run, at any depth."""
    arguments = dict(frame.f_locals)
    remove_symbolic(ObjectGraph([(value, "") for value in arguments.values()]).accessors, specialize)
    for name, value in arguments.items():
        if (concrete := replace_symbolic(value, specialize)) is not value:
            frame.f_locals[name] = concrete


def _is_all_suspended() -> bool:
    return tape.is_suspended() and not tape.is_selective()


def _read_flags() -> list[bool]:
    return [flag(which) for which in JitFlag if which is not JitFlag.FreezingScope]
