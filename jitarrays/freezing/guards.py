"""The guard of a replay, which finds the state of a call unchanged."""

from __future__ import annotations

import logging
import marshal
import sys
from collections import defaultdict, deque
from collections.abc import Callable
from enum import Enum, auto
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from codegen.runtime.source import join_items
from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.containers import MAX_DEPTH, layout_of
from jitarrays.freezing.locations import Emitter, make_emitter
from jitarrays.freezing.numbers import SymbolicEnvironment, format_equality, get_concrete, is_real
from jitarrays.freezing.reachability import AppendedElements, Call, ReadableState
from jitarrays.freezing.script import ARGS, EXTRA, KWARGS, Unrecordable
from jitarrays.freezing.substitution import SYMBOLIC_FUNCTIONS, Substitutions, rebuild_tuple
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing.heap.accessors import Accessor, ClassAttributes, Globals, Items
from jitarrays.tracing.heap.fingerprints import Contents, read_buffer
from jitarrays.tracing.heap.kinds import PRIMITIVE_TYPES, Kind, classify_type, is_library_function
from jitarrays.tracing.heap.walker import has_library_base
from jitarrays.tracing.objects import UNDEFINED
from jitarrays.tracing.sites import get_module_name, is_ours, is_users

MAX_GUARD_LINES = 1_000_000
_MAX_UNPACKED_LENGTH = 32  # a longer sequence of primitives is compared as a whole
_BY_IDENTITY = (Kind.SINGLETON, Kind.CLASS, Kind.MODULE, Kind.CACHE, Kind.OPAQUE)
_SHAPE_SLOT = vars(Tensor)["_shape"]


class Policy(Enum):
    """When a symbolic number is substituted for a number."""

    NEVER = auto()
    ONCE_VARIED = auto()  # most captured numbers never change
    ALWAYS = auto()
    LIBRARY_STATE = auto()  # always, as only the library's own code computes with it
    AS_SIZE = auto()


class Source(NamedTuple):
    """Where a value comes from: `expression` in the replay, and `path` in the user's terms."""

    expression: str
    path: str
    policy: Policy = Policy.NEVER


class GuardBuilder:
    """Emits the guard for `state`. Mutable objects are compared by their contents and by their aliasing."""

    def __init__(
        self, state: ReadableState, environment: SymbolicEnvironment, has_varied: Callable[[str, Any], bool]
    ) -> None:
        self._state, self._environment, self._has_varied = state, environment, has_varied
        self._script = environment.script
        self.names: dict[int, str] = {}  # the variable of each mutable object, by id
        self.classes: list[tuple[Any, type]] = []  # each of those objects with its class
        self.emitters: dict[Accessor, Emitter] = {}
        self.handles: list[Handle] = []
        self.substitutions = Substitutions()
        self._opaque = {id(value) for value, _ in state.opaque}
        self._accessors: dict[int, list[Accessor]] = defaultdict(list)  # by the id of the owner
        for accessor in state.accessors:
            self._accessors[id(accessor.owner)].append(accessor)
        self._distinct: dict[type, list[str]] = defaultdict(list)
        self._queue: deque[tuple[Accessor, str, Policy]] = deque()

    def build(self, call: Call) -> tuple[Any, ...]:
        """Guard all that `call` reaches. Return the positional arguments to call the function with."""
        expressions = ARGS, KWARGS, self._script.constant(call.function), EXTRA
        policies = Policy.ALWAYS, Policy.ALWAYS, Policy.NEVER, Policy.NEVER
        args, *_ = [
            self._guard_value(value, Source(expression, path, policy))
            for (value, path), expression, policy in zip(
                call.list_roots(), expressions, policies, strict=True
            )
        ]
        self._drain_queue()
        for accessor in self._state.accessors:  # what code reaches by name, not through another object
            if isinstance(accessor, (Globals, ClassAttributes)):
                self._guard_accessor(accessor, self._script.constant(accessor.owner), Policy.NEVER)
        self._drain_queue()
        for cls, names in self._distinct.items():
            if len(names) > 1 and not all(map(self._script.is_constant, names)):
                keys = names if issubclass(cls, Flat) else (f"id({name})" for name in names)
                self._require(f"len({{{join_items(keys)}}}) == {len(names)}")
        return args

    def guard_class_keys(self) -> None:
        """Require that no class gains an attribute. Call this after the call, which may fill caches."""
        for accessor in self._state.accessors:
            if isinstance(accessor, ClassAttributes):
                namespace = vars(accessor.owner)
                count = len(namespace) - len(accessor.read()) + len(accessor.before)
                self._require(f"len({self._script.constant(namespace)}) == {count}")

    def _require(self, condition: str) -> None:
        self._script.require(self._script.guard, condition)
        if len(self._script.guard) > MAX_GUARD_LINES:
            raise Unrecordable("can reach too many Python objects to check them on each call")

    def _drain_queue(self) -> None:
        while self._queue:
            self._guard_accessor(*self._queue.popleft())

    def _guard_value(self, value: Any, source: Source, depth: int = 0) -> Any:
        """Guard `value`, and return what to substitute for it."""
        script, cls = self._script, type(get_concrete(value))
        kind = classify_type(cls)
        if id(value) in self.names:
            self._require(f"{source.expression} is {self.names[id(value)]}")
            return value
        is_unchecked = (
            id(value) in self._opaque and kind is not Kind.BUFFER and not self._accessors[id(value)]
        )
        if kind in _BY_IDENTITY or is_unchecked or is_library_function(value):
            return self._guard_identity(value, source)
        name = script.let(script.guard, source.expression)
        if name not in (ARGS, KWARGS) and not script.is_constant(name):
            self._require(f"type({name}) is {script.constant(cls)}")
        if is_real(get_concrete(value)):
            return self._guard_number(get_concrete(value), source._replace(expression=name))
        if kind is Kind.VALUE:
            self._require(format_equality(script, name, value))
        elif isinstance(value, tuple) and not getattr(value, "__dict__", None):
            return self._guard_tuple(value, source._replace(expression=name), depth)
        elif isinstance(value, FunctionType):
            self._guard_function(value, name)
        elif isinstance(value, (np.ndarray, memoryview, np.void)):
            self._require(f"{script.call(_get_layout, name)} == {script.constant(_get_layout(value))}")
        elif kind is Kind.BUFFER:
            self._require(f"len({name}) == {len(value)}")
        if kind is not Kind.VALUE or self._accessors.get(id(value)):
            self._register(value, name, source.policy)
        return value

    def _guard_identity(self, value: Any, source: Source) -> Any:
        constant = self._script.constant(value)
        self._require(f"{source.expression} is {constant}")
        if isinstance(value, logging.Logger):
            self._require(f"{constant}.level == {self._script.constant(value.level)}")
        if not isinstance(value, type) and self._accessors.get(id(value)):
            self._register(value, constant, Policy.NEVER)
        return SYMBOLIC_FUNCTIONS.get(id(value), value)

    def _register(self, value: Any, name: str, policy: Policy) -> None:
        self.names[id(value)] = name
        self.classes.append((value, type(value)))
        has_flat_parts = (
            isinstance(value, ArrayBase) and not isinstance(value, Flat) and value.descriptor.is_jit
        )
        if name != KWARGS and not has_flat_parts:
            self._distinct[type(value)].append(name)
        accessors = self._accessors[id(value)]
        self._queue += ((part, name, policy) for part in accessors if not isinstance(part, Globals))

    def _guard_number(self, value: Any, source: Source) -> Any:
        if source.policy is Policy.AS_SIZE:
            return self._environment.make_size(value, source.expression)
        is_steady = source.policy is Policy.ONCE_VARIED and not self._has_varied(source.path, value)
        is_exact = self._environment.exactness and source.policy is not Policy.LIBRARY_STATE
        if is_steady or is_exact or source.policy is Policy.NEVER:
            self._require(format_equality(self._script, source.expression, value))
            return value
        return self._environment.make_number(value, source.expression)

    def _guard_tuple(self, value: tuple[Any, ...], source: Source, depth: int) -> tuple[Any, ...]:
        if depth > MAX_DEPTH // 2:
            raise Unrecordable(f"can reach {source.path}, whose tuples are nested too deeply")
        if hasattr(value, "__dict__"):
            self._require(f"not {source.expression}.__dict__")
        if self._guard_primitives(value, source.expression):
            return value
        names = [self._script.variable() for _ in value]
        self._script.guard.append(f"[{join_items(names)}] = {source.expression}")
        items = [
            self._guard_value(item, Source(name, f"{source.path}[{index}]", source.policy), depth + 1)
            for index, (name, item) in enumerate(zip(names, value, strict=True))
        ]
        return rebuild_tuple(value, items)

    def _guard_primitives(self, values: Any, name: str) -> bool:
        """Guard `values` with one comparison and return True, if it is a long sequence of primitives."""
        is_long = type(values) in (tuple, list, set, frozenset) and len(values) > _MAX_UNPACKED_LENGTH
        if not is_long or not PRIMITIVE_TYPES.issuperset(map(type, values)):
            return False
        self._require(f"{self._script.call(_serialize, name)} == {self._script.constant(_serialize(values))}")
        return True

    def _guard_function(self, function: FunctionType, name: str) -> None:
        script = self._script
        is_constant = script.is_constant(name)
        self._require(f"{name}.__code__ is {script.constant(function.__code__)}")
        if not is_constant:
            self._require(f"{name}.__globals__ is {script.constant(function.__globals__)}")
        for index, cell in enumerate(function.__closure__ or ()):
            expression = script.constant(cell) if is_constant else f"{name}.__closure__[{index}]"
            self._guard_value(cell, Source(expression, ""))

    def _guard_accessor(self, accessor: Accessor, name: str, policy: Policy) -> None:
        script, owner = self._script, accessor.owner
        if isinstance(accessor, Handle):
            self.handles.append(accessor)
            return
        if isinstance(accessor, Contents):
            self._require(f"{script.call(read_buffer, name)} == {script.constant(accessor.before[None])}")
            return
        emitter = self.emitters[accessor] = make_emitter(script, accessor, name)
        if not isinstance(accessor, AppendedElements) and self._guard_primitives(owner, name):
            return
        emitter.guard_keys()
        policy = _choose_policy(accessor, policy)
        for key in accessor.followed:
            value = accessor.before[key]
            if isinstance(accessor, Items) and type(key) not in PRIMITIVE_TYPES:
                self._guard_value(key, Source(script.constant(key), f"a key of {accessor.path}"))
            if value is UNDEFINED:
                self._guard_dynamic_member(accessor, key)
                continue
            key_policy = Policy.AS_SIZE if key is _SHAPE_SLOT else policy
            source = Source(emitter.format_value(key), accessor.format_path(key), key_policy)
            substitute = self._guard_value(value, source)
            if substitute is not value and accessor.is_writable:
                self.substitutions.add(accessor, key, substitute)

    def _guard_dynamic_member(self, accessor: Accessor, key: str) -> None:
        """Guard a member that the `__getattr__` of a library's module computes on each access."""
        namespace = accessor.owner if isinstance(accessor, Globals) else {}
        if not is_users(namespace.get("__name__")):
            module = sys.modules[namespace["__name__"]]
            arguments = map(self._script.constant, (module, key, None))
            value = getattr(module, key, None)
            self._require(f"{self._script.call(getattr, *arguments)} is {self._script.constant(value)}")


def _choose_policy(accessor: Accessor, inherited: Policy) -> Policy:
    """Return the policy for the numbers in `accessor`, whose owner has the `inherited` policy."""
    owner, cls = accessor.owner, type(accessor.owner)
    is_library_module = isinstance(accessor, Globals) and not is_users(owner.get("__name__"))
    is_enum = issubclass(owner if isinstance(owner, type) else cls, Enum)
    if not accessor.is_writable or is_library_module or is_enum or issubclass(cls, Tensor):
        return Policy.NEVER
    if is_ours(get_module_name(cls)) and not issubclass(cls, ArrayBase):
        return Policy.LIBRARY_STATE
    inherits = inherited in (Policy.ALWAYS, Policy.LIBRARY_STATE) and (
        layout_of(cls) or has_library_base(cls)
    )
    return inherited if inherits else Policy.ONCE_VARIED


def _serialize(values: Any) -> bytes:
    return marshal.dumps(list(values), 2)  # later versions also encode which items are one object


def _get_layout(buffer: Any) -> tuple[Any, ...]:
    return buffer.shape, buffer.strides, buffer.format if isinstance(buffer, memoryview) else buffer.dtype
