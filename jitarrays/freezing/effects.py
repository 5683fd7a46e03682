"""The result and the side effects of a call, and the code that repeats them."""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from typing import Any

from codegen.ir.node import Node
from codegen.runtime.source import join_items
from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.containers import MAX_DEPTH
from jitarrays.arrays.errors import get_type_name
from jitarrays.arrays.selection import Selection
from jitarrays.freezing.guards import GuardBuilder
from jitarrays.freezing.inputs import Inputs
from jitarrays.freezing.locations import make_emitter
from jitarrays.freezing.numbers import SymbolicEnvironment, is_symbolic
from jitarrays.freezing.reachability import ReadableState, overrides_items
from jitarrays.freezing.results import Results
from jitarrays.freezing.script import Script, Unrecordable
from jitarrays.freezing.substitution import ObjectGraph, replace_symbolic
from jitarrays.tracing.heap.accessors import Accessor, Fields, Items
from jitarrays.tracing.heap.kinds import (
    CONTAINER_TYPES,
    Kind,
    classify_type,
    is_library_function,
    is_user_class,
)
from jitarrays.tracing.objects import UNDEFINED


class SideEffects:
    """What a call returned and changed. `graph` has the objects that it created and that outlive it."""

    def __init__(self, state: ReadableState, guards: GuardBuilder, nodes: list[Node], result: Any) -> None:
        """`nodes` are those that the arrays of `guards.handles` had at the start of the call."""
        self._state, self._guards, self._result = state, guards, result
        self.changes: dict[Accessor, dict[Any, Any]] = {}
        for accessor in state.accessors:
            if not isinstance(accessor, Handle) and (keys := accessor.find_changes()):
                values = accessor.read()
                self.changes[accessor] = {key: values.get(key, UNDEFINED) for key in keys}
        inputs = zip((handle.owner for handle in guards.handles), nodes, strict=True)
        # The old node of each input array that the call has bound to another node.
        self.rebound = {x: old for x, old in inputs if isinstance(x, Selection) or x.node is not old}
        self._roots = [result, *(value for values in self.changes.values() for value in values.values())]
        self.graph = ObjectGraph([(root, "") for root in self._roots], excluded=state.objects.values())
        created = [accessor.owner for accessor in self.graph.accessors if isinstance(accessor, Handle)]
        self.arrays: list[Flat] = [x for x in (*self.rebound, *created) if not isinstance(x, Selection)]

    def check(self) -> None:
        """Raise `Unrecordable` unless a replay can repeat the effects."""
        self._created = self._find_created_objects()
        if any(isinstance(array, Selection) for array in self.rebound):
            raise Unrecordable("gives a new selection x[mask], which a replay cannot make")
        if any(type(value) is not cls for value, cls in self._guards.classes):
            raise Unrecordable("changes the class of an object, which a replay cannot do")
        for accessor, values in self.changes.items():
            if not accessor.is_writable or (accessor.before and accessor not in self._guards.emitters):
                raise Unrecordable(f"changes {accessor.path}, which a replay cannot do")
            if isinstance(accessor, Items) and not all(
                _is_key(k) for k in values if k not in accessor.before
            ):
                raise Unrecordable("adds a key to a dict that is not a number or a string")

    def _find_created_objects(self) -> dict[int, Any]:
        """Return the new objects by id, and add their contents to `changes`."""
        accessors = defaultdict(list)
        for accessor in self.graph.accessors:
            accessors[id(accessor.owner)].append(accessor)
        created: dict[int, Any] = {}
        pending = list(self._roots)
        while pending:
            value = pending.pop()
            if id(value) in self._guards.names or id(value) in created or self._is_constant(value):
                continue
            if isinstance(value, tuple) and not getattr(value, "__dict__", None):
                pending += value
                continue
            if type(value) is weakref.ref and value.__callback__ is None:  # such as a view's to its base
                pending.append(value())
                continue
            _check_constructible(value)
            created[id(value)] = value
            for accessor in accessors[id(value)]:
                if not isinstance(accessor, (Handle, Fields)):
                    self.changes[accessor], accessor.before = accessor.before, {}
                    pending += self.changes[accessor].values()
        return created

    def _is_constant(self, value: Any) -> bool:
        """Return whether all replays can share `value`, or compute it."""
        if isinstance(value, type) and is_user_class(value):
            return id(value) in self._state.objects or "<locals>" not in value.__qualname__
        return _is_immutable(value) or is_symbolic(replace_symbolic(value, lambda number: number))

    def emit(self, environment: SymbolicEnvironment, inputs: Inputs) -> str:
        """Let the replay create the new objects and make the changes. Return the result's expression."""
        script = environment.script
        names = self._guards.names | {key: script.variable() for key in self._created}

        def format_value(value: Any, depth: int = 0) -> str:
            if id(value) in names:
                return names[id(value)]
            if type(value) is weakref.ref and (referent := value()) is not None:
                return script.call(weakref.ref, format_value(referent, depth + 1))
            if not isinstance(value, tuple) or _is_immutable(value):
                return environment.format_value(value if is_symbolic(value) else replace_symbolic(value))
            if depth > MAX_DEPTH // 2:
                raise Unrecordable("gives tuples that are nested too deeply")
            items = f"({join_items(format_value(item, depth + 1) for item in value)})"
            return (
                items
                if type(value) is tuple
                else script.call(tuple.__new__, script.constant(type(value)), items)
            )

        results = Results([array.node for array in self.arrays], environment, inputs)
        script.commit += [f"{names[key]} = {_format_empty(script, x)}" for key, x in self._created.items()]
        for array in self.arrays:
            handle, node = names[id(array)], results.name(array.node)
            script.commit.append(
                f"{handle}.rebind({node})" if array.node.flags else f"{handle}.node = {node}"
            )
        for accessor, values in self.changes.items():
            if values:
                emitter = self._guards.emitters.get(accessor)
                updates = {
                    replace_symbolic(key): None if value is UNDEFINED else format_value(value)
                    for key, value in values.items()
                }
                (emitter or make_emitter(script, accessor, names[id(accessor.owner)])).emit_updates(updates)
        return format_value(self._result)


def _is_immutable(value: Any) -> bool:
    cls = type(value)
    if cls is frozenset:
        return all(map(_is_immutable, value))
    if classify_type(cls) is Kind.VALUE:
        return not getattr(value, "__dict__", None)
    return classify_type(cls) in (Kind.SINGLETON, Kind.CLASS, Kind.MODULE) or is_library_function(value)


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if isinstance(key, tuple) else _is_immutable(key)


def _check_constructible(value: Any) -> None:
    """Raise `Unrecordable` unless `_format_empty` and writes to its accessors can create `value` again."""
    cls = type(value)
    is_array = issubclass(cls, ArrayBase)
    has_hidden_state = issubclass(cls, set) or (
        issubclass(cls, (defaultdict, deque)) and cls not in CONTAINER_TYPES
    )
    has_custom_code = is_user_class(cls) if is_array else hasattr(cls, "__del__")
    if isinstance(value, Selection):
        raise Unrecordable("gives a new selection x[mask], which a replay cannot make")
    if classify_type(cls) is not Kind.INSTANCE or has_hidden_state or has_custom_code or overrides_items(cls):
        raise Unrecordable(f"gives a new {get_type_name(cls)}, which a replay cannot make")
    if cls is defaultdict and not _is_immutable(value.default_factory):
        raise Unrecordable("gives a new defaultdict whose factory a replay cannot make")


def _format_empty(script: Script, value: Any) -> str:
    """Return an expression for an object like `value` whose accessors are all empty."""
    cls = type(value)
    if cls is defaultdict:
        return script.call(cls, script.constant(value.default_factory))
    if cls is deque:
        return script.call(cls, "()", script.constant(value.maxlen))
    if issubclass(cls, ArrayBase):
        return script.allocate(cls)
    base = next(base for base in cls.__mro__ if base in CONTAINER_TYPES)
    return script.call(base.__new__, script.constant(cls))
