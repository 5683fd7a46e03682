"""The state that a frozen call can read, and the part of it that the executed code did read."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Set
from enum import Enum
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import layout_of
from jitarrays.arrays.selection import Selection
from jitarrays.control.local import Local
from jitarrays.freezing.purity import is_pure
from jitarrays.tracing.heap.accessors import (
    Accessor,
    Attributes,
    ClassAttributes,
    Elements,
    Fields,
    Referents,
    list_cache_entries,
)
from jitarrays.tracing.heap.fingerprints import Contents
from jitarrays.tracing.heap.kinds import Kind, is_user_class
from jitarrays.tracing.heap.names import ANY_USE, Names, Uses, find_executed_names, find_names
from jitarrays.tracing.heap.walker import Heap, has_library_base, list_user_bases

MAX_COMPARED_BYTES = 256 << 20  # of a buffer whose contents a guard checks

# Special methods that run only on request. If one runs unpredicted, the next recording is exhaustive.
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_FORMATTERS = ("__repr__", "__str__", "__format__")
_ON_REQUEST = {*_CONSTRUCTORS, *_FORMATTERS, "__replace__", "__getstate__", "__setstate__"}
_IMPLIED_NAMES = dict.fromkeys(("type", "__class__"), _CONSTRUCTORS)
_IMPLIED_NAMES |= dict.fromkeys(("repr", "str", "print"), _FORMATTERS)
_DUCK_TYPED_NAMES = ("DRJIT_STRUCT", "shape", "ndim", "size", "dtype")  # libraries read these of any object
_ITEM_METHODS = ("__getitem__", "__setitem__", "__delitem__", "__iter__", "__len__", "keys", "clear")
_INTROSPECTION = {"__globals__", "__closure__", "__builtins__", "__subclasses__", "f_globals", "f_locals"}


class Call(NamedTuple):
    """A call of a frozen function. `extra` is the result of its `state_fn`."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    function: Any
    extra: Any

    def list_roots(self) -> list[tuple[Any, str]]:
        """Return each field with its path."""
        return list(
            zip(self, ("args", "kwargs", getattr(self.function, "__name__", "f"), "state_fn()"), strict=True)
        )


class AppendedElements(Elements):
    """The new elements of a list that code only appends to, so that its old ones do not matter."""

    def __init__(self, owner: list[Any], path: str) -> None:
        self._start = len(owner)
        super().__init__(owner, path)

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(self.owner[self._start :], self._start))


class ReadableState(Heap):
    """What a guard must check. `opaque` lists what it cannot check, which matters only if code reads it.

    An attribute is left out if no reachable code can name it, unless `is_exhaustive`. That prediction holds
    if the call executes only `code_objects`, which the monitor verifies.
    """

    def __init__(self, call: Call, is_exhaustive: bool) -> None:
        self.code_objects: dict[int, CodeType] = {}  # by id
        self.cached_code: set[int] = set()  # the ids of the code of functions under `lru_cache`
        self._call, self._is_exhaustive = call, is_exhaustive
        self._append_only: dict[int, tuple[list[Any], str]] = {}
        self._argument_uses = _find_buffer_uses(call.function, call.args)
        super().__init__(call.list_roots())

    @property
    def has_escaped_modules(self) -> bool:
        """Whether code imports a library's module locally, or passes one on."""
        return bool(self._escaped_modules)

    def find_unchecked_reads(self, executed: Mapping[int, Set[int]] | None) -> list[tuple[Any, str]]:
        """Return the opaque objects, with paths, that the `executed` instructions (None: any) could read."""
        return _ExecutedState(self, executed).opaque if self.opaque else []

    def _follow(self, accessor: Accessor, key: Any, uses: Uses = ANY_USE) -> None:
        is_argument = accessor.owner is self._call.args
        super()._follow(accessor, key, self._argument_uses.get(key, uses) if is_argument else uses)

    def _drain_queue(self) -> None:
        for name in (*_DUCK_TYPED_NAMES, *(["getattr"] if self._is_exhaustive else [])):
            self._add_name(name)
        while self._queue:
            super()._drain_queue()
            for key in [key for key in self._append_only if not self._is_append_only(key)]:
                super()._visit_container(*self._append_only.pop(key), Kind.INSTANCE)
        for log, path in self._append_only.values():
            self._add(AppendedElements(log, path))

    def _is_append_only(self, key: int) -> bool:
        return self.uses[key] == {("append",)}

    def _add_name(self, name: str, uses: Uses = ANY_USE) -> None:
        for added in (name, *_IMPLIED_NAMES.get(name, ())):
            super()._add_name(added, uses)

    def _visit(self, value: Any, path: str) -> None:
        cls = type(value)
        is_array = issubclass(cls, ArrayBase)
        if (
            cls is Local
            or overrides_items(cls)
            or (is_array and (issubclass(cls, Selection) or is_user_class(cls)))
        ):
            self.opaque.append((value, path))
        elif not issubclass(cls, logging.Logger):
            super()._visit(value, path)

    def _visit_container(self, value: Any, path: str, kind: Kind) -> None:
        if type(value) is list and self._is_append_only(id(value)):
            self._append_only[id(value)] = value, path
        else:
            super()._visit_container(value, path, kind)

    def _visit_opaque(self, value: Any, path: str) -> None:
        self.opaque.append((value, path))

    def _visit_contents(self, buffer: Any, path: str) -> None:
        if getattr(buffer, "nbytes", 0) > MAX_COMPARED_BYTES:
            self.opaque.append((buffer, path))
        else:
            self._add_contents(buffer, path)

    def _add_contents(self, buffer: Any, path: str) -> None:
        self._add(Contents(buffer, path))

    def _visit_cache(self, function: Any, path: str) -> None:
        self.cached_code.add(id(getattr(function.__wrapped__, "__code__", None)))
        self._follow_all(self._add(Fields(function, path, ("__wrapped__",))))
        self._follow_all(self._add(Referents(function, f"{path}()", list_cache_entries)))

    def _visit_library_function(self, function: Any, path: str) -> None:
        super()._visit_library_function(function, path)
        if not is_pure(function):
            self.opaque.append((function, path))

    def _visit_function(self, function: FunctionType, path: str) -> None:
        if is_pure(function):
            super()._visit_function(function, path)
        else:
            self.opaque.append((function, path))

    def _find_names(self, code: CodeType) -> Names:
        names = find_executed_names(code, None)
        self.code_objects |= {id(item): item for item in names.code_objects}
        return names

    def _visit_function_attributes(self, function: FunctionType, path: str) -> None:
        self._follow_all(self._add(Fields(function, path, ("__defaults__", "__kwdefaults__"))))
        attributes = self._add(Attributes(function, path))
        for key in attributes.before:
            self._follow_if_named(attributes, key, key)
        names = self._find_names(function.__code__)
        self.opaque += ((function, name) for name in _INTROSPECTION.intersection(names.attributes))

    def _follow_global(self, function: Any, name: str, uses: Uses) -> None:
        self._follow(self._get_globals(function.__globals__, ""), name, uses)
        if name not in function.__globals__:
            self._add_builtin_name(name, uses)
            builtin: Any = function.__builtins__.get(name)
            is_standard = type(builtin) in (type, BuiltinFunctionType) and builtin.__name__ == name
            if builtin is sum or not is_standard or not is_pure(builtin):
                self._follow(self._get_globals(function.__builtins__, ""), name, uses)

    def _may_be_state(self, member: Any) -> bool:
        return not callable(member)  # a name does not tell which function runs, but the monitor does

    def _is_stateless_module(self, module: ModuleType) -> bool:
        return False

    def _follow_attribute(self, accessor: Accessor, key: Any, name: str) -> None:
        owner = accessor.owner
        if isinstance(owner, Enum):
            super()._follow_attribute(accessor, key, name)
        elif name.startswith("__") or self._reads_all_attributes(type(owner)):
            self._follow(accessor, key)
        else:
            self._follow_if_named(accessor, key, name)

    def _reads_all_attributes(self, cls: type) -> bool:
        return has_library_base(cls) or bool(layout_of(cls))

    def _visit_class(self, cls: type, is_callable: bool) -> None:
        super()._visit_class(cls, is_callable)
        if (is_callable or has_library_base(cls)) and not issubclass(cls, Enum):
            for members in (self._parts[id(base)] for base in list_user_bases(cls)):
                for key in members.before.keys() & _CONSTRUCTORS:
                    self._follow(members, key)

    def _follow_member(self, members: ClassAttributes, key: str, cls: type) -> None:
        member = members.before[key]
        is_frozen_setter = key in ("__setattr__", "__delattr__") and is_generated(
            getattr(member, "__code__", None)
        )
        if key in _ON_REQUEST or is_frozen_setter:
            self._follow_if_named(members, key, key)
        else:
            super()._follow_member(members, key, cls)


class _ExecutedState(ReadableState):
    """Walks the snapshot of `state` again, following only the names in the executed instructions."""

    def __init__(self, state: ReadableState, executed: Mapping[int, Set[int]] | None) -> None:
        self._executed = executed
        self._snapshots = {(type(part), id(part.owner)): part.before for part in state.accessors}
        super().__init__(state._call, is_exhaustive=False)

    def _add(self, accessor: Accessor) -> Any:
        if not isinstance(accessor, Handle):
            accessor.before = dict(self._snapshots.get((type(accessor), id(accessor.owner)), accessor.before))
        return super()._add(accessor)

    def _add_contents(self, buffer: Any, path: str) -> None:
        return

    def _find_names(self, code: CodeType) -> Names:
        is_unlikely = self._executed is None and is_generated(code)  # `__eq__` and `__hash__` name all fields
        return find_executed_names(code, {} if is_unlikely else self._executed)

    def _follow_variable(self, cell: Accessor, uses: Uses | None) -> None:
        if uses:
            self._follow(cell, None, uses)

    def _visit_function_attributes(self, function: FunctionType, path: str) -> None:
        if self._executed is None or id(function.__code__) in self._executed:
            super()._visit_function_attributes(function, path)

    def _reads_all_attributes(self, cls: type) -> bool:
        return has_library_base(cls) and cls.__name__ not in ("Namespace", "SimpleNamespace")


def overrides_items(cls: type) -> bool:
    """Return whether `cls` is a dict or a list whose items a replay cannot access without the user's code."""
    methods = (getattr(cls, name, None) for name in _ITEM_METHODS)
    return issubclass(cls, (dict, list)) and is_user_class(cls) and FunctionType in map(type, methods)


def is_generated(code: CodeType | None) -> bool:
    """Return whether `code` is what `dataclass` generates: a special method, or its definition."""
    return code is not None and code.co_filename == "<string>" and code.co_name.startswith(("__", "<module>"))


def _find_buffer_uses(function: Any, args: tuple[Any, ...]) -> dict[int, Uses]:
    """Return how `function` uses its positional arguments that are ndarrays, by index."""
    if type(function) is not FunctionType:
        return {}
    code, names = function.__code__, find_names(function.__code__)
    parameters = () if "vars" in names.globals else code.co_varnames[: code.co_argcount]
    return {
        index: names.variables.get(name, frozenset())
        for index, (name, value) in enumerate(zip(parameters, args, strict=False))
        if type(value) is np.ndarray
    }
