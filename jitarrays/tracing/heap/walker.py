"""Finding the Python state that functions can reach, and taking a snapshot of it."""

from __future__ import annotations

import sys
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from types import BuiltinMethodType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from jitarrays.tracing.heap.accessors import (
    Accessor,
    Attributes,
    Cell,
    ClassAttributes,
    Elements,
    Fields,
    Globals,
    Items,
    Members,
    PublicAttributes,
    Referents,
    Slots,
    list_cache_entries,
    list_components,
)
from jitarrays.tracing.heap.fingerprints import (
    Contents,
    has_fingerprint,
    list_iterator_referents,
    make_fingerprint,
)
from jitarrays.tracing.heap.kinds import (
    PRIMITIVE_TYPES,
    Kind,
    classify_type,
    get_origin,
    get_wrapped_attributes,
    is_library_function,
    is_user_class,
)
from jitarrays.tracing.heap.names import (
    ANY_USE,
    REFLECTION,
    WITH_CONSTANT_NAME,
    AttributePath,
    Names,
    Uses,
    find_names,
)
from jitarrays.tracing.objects import UNDEFINED, cache_by_class, get_slots
from jitarrays.tracing.sites import get_module_name, is_ours, is_users

# The layers above register how to access their classes: the accessors of `(instance, path)`, by base class.
ACCESSOR_FACTORIES: dict[type, Callable[[Any, str], list[Accessor]]] = {}

_METADATA = frozenset({"shape", "ndim", "size", "dtype", "nbytes", "itemsize", "__len__"})
REFLECTIVE_MODULES = ("copy", "copyreg", "dataclasses", "string", "inspect", "pickle", "_pickle")
_INERT_MODULES = ("builtins", "abc", "typing", "enum")  # their classes read no attributes of subclasses


class Heap:
    """A snapshot of the mutable state that is reachable from `roots`, which are pairs of a value and a path.

    Everything is followed, except what bytecode must name in order to reach it: the variables of modules and
    the members of classes. Reflection, such as `getattr`, counts as naming everything. The walk is breadth
    first, so each object has its shortest path. It stops at the `excluded` objects.
    """

    def __init__(self, roots: Iterable[tuple[Any, str]], excluded: Iterable[Any] = ()) -> None:
        self.accessors: list[Accessor] = []
        self.objects: dict[int, Any] = {id(value): value for value in excluded}  # all visited, by id
        self.opaque: list[tuple[Any, str]] = []  # objects with state that no accessor covers, and their paths
        self.uses: dict[int, set[AttributePath]] = defaultdict(set)  # of buffers, lists and modules, by id
        self.names: dict[str, set[AttributePath]] = defaultdict(set)  # attributes and library functions
        self.is_reflective = False
        self._queue: deque[tuple[Any, str]] = deque()
        self._parts: dict[int, Any] = {}  # the accessors of cells and namespaces, by the id of the owner
        self._members: dict[str, list[tuple[Accessor, Any]]] = defaultdict(list)  # locations by name
        self._buffers: list[tuple[Any, str]] = []
        self._escaped_modules: set[int] = set()
        for value, path in roots:
            self._enqueue(value, path)
        self._drain_queue()
        for buffer, path in self._buffers:
            if not all(use and use[0] in _METADATA for use in self.uses[id(buffer)]):
                self._visit_contents(buffer, path)

    def find_changes(self) -> list[tuple[Accessor, Any]]:
        """Return the locations, each an accessor and a key, that changed since the snapshot."""
        return [(accessor, key) for accessor in self.accessors for key in accessor.find_changes()]

    def restore(self) -> None:
        """Undo all changes, except to iterators and hashed buffers."""
        for accessor in self.accessors:
            accessor.restore()

    def _drain_queue(self) -> None:
        while self._queue:
            self._visit(*self._queue.popleft())

    def _enqueue(self, value: Any, path: str, uses: Uses = ANY_USE) -> None:
        cls = type(value)
        if cls in PRIMITIVE_TYPES or value is UNDEFINED:
            return
        is_new = id(value) not in self.objects
        if is_new:
            self.objects[id(value)] = value
            self._queue.append((value, path))
        kind = classify_type(cls)
        if (cls is list or kind is Kind.BUFFER or kind is Kind.MODULE) and (is_new or id(value) in self.uses):
            new_uses = uses - self.uses[id(value)]
            self.uses[id(value)] |= new_uses
            if kind is Kind.MODULE and not is_users(value.__name__):
                self._use_library_module(value, path, new_uses)

    def _add(self, accessor: Accessor) -> Any:
        self.accessors.append(accessor)
        return accessor

    def _follow(self, accessor: Accessor, key: Any, uses: Uses = ANY_USE) -> None:
        if type(accessor) is Globals:
            accessor.add(key)
        accessor.followed[key] = None
        value = accessor.before[key]
        if type(value) not in PRIMITIVE_TYPES:
            self._enqueue(value, accessor.format_path(key), uses)

    def _follow_all(self, accessor: Accessor) -> None:
        for key in accessor.before:
            self._follow(accessor, key)

    def _follow_if_named(self, accessor: Accessor, key: Any, name: str) -> None:
        self._members[name].append((accessor, key))
        if self.is_reflective or name in self.names:
            self._follow(accessor, key, ANY_USE if self.is_reflective else self.names[name])

    def _add_name(self, name: str, uses: Uses = ANY_USE) -> None:
        if name in self.names and uses <= self.names[name]:
            return
        self.names[name] |= uses
        for accessor, key in tuple(self._members.get(name, ())):
            self._follow(accessor, key, uses)
        if name in REFLECTION and not self.is_reflective:
            self.is_reflective = True
            for accessor, key in [location for group in self._members.values() for location in group]:
                if type(accessor) is not Globals or is_users(accessor.owner.get("__name__")):
                    self._follow(accessor, key)

    def _visit(self, value: Any, path: str) -> None:
        cls = type(value)
        kind = classify_type(cls)
        if factory := _find_factory(cls):
            for accessor in map(self._add, factory(value, path)):
                if not accessor.is_leaf:
                    self._follow_all(accessor)
        elif is_library_function(value):
            self._visit_library_function(value, path)
        elif kind is Kind.FUNCTION:
            self._visit_function(value, path)
        elif kind is Kind.CELL:
            self._follow_all(self._get_cell(value, path))
        elif kind is Kind.CLASS:
            self._visit_class(value, is_callable=path != "__class__")  # the cell that `super()` uses
        elif kind is Kind.MODULE:
            self._visit_module(value, path)
        elif kind is Kind.OPAQUE:
            self._visit_opaque(value, path)
        elif kind is Kind.BUFFER:
            self._visit_buffer(value, path)
        else:
            self._visit_container(value, path, kind)
        if _has_attributes(cls):
            self._visit_attributes(value, path)

    def _visit_container(self, value: Any, path: str, kind: Kind) -> None:
        if kind is Kind.CACHE:
            self._visit_cache(value, path)
        elif kind is Kind.WRAPPER:
            self._follow_all(self._add(Fields(value, path, get_wrapped_attributes(type(value)) or ())))
            if isinstance(value, BuiltinMethodType):  # such as `template.format`
                self._add_name(value.__name__)
        elif kind is Kind.COMPOSITE:
            self._follow_all(self._add(Referents(value, path, list_components)))
            self._add_name(type(value).__name__)
        elif isinstance(value, (list, deque, set)):
            self._follow_all(self._add((Members if isinstance(value, set) else Elements)(value, path)))
        elif isinstance(value, dict):
            items = self._add(Items(value, path))
            self._follow_all(items)
            for key in items.before:
                self._enqueue(key, f"a key of {path}")
            if isinstance(value, defaultdict):
                self._follow_all(self._add(Fields(value, path, ("default_factory",))))

    def _visit_cache(self, function: Any, path: str) -> None:
        """A new entry is no change to the program's state, so the entries have no accessor."""
        for value in (function.__wrapped__, *list_cache_entries(function)):
            self._enqueue(value, f"{path}()")

    def _visit_buffer(self, buffer: Any, path: str) -> None:
        self._buffers.append((buffer, path))
        if isinstance(buffer, np.ndarray) and buffer.dtype == object:
            self._follow_all(self._add(Referents(buffer, path, np.ndarray.flatten)))

    def _visit_contents(self, buffer: Any, path: str) -> None:
        if not isinstance(buffer, np.ndarray) or buffer.flags.writeable:
            self._add(Contents(buffer, path))

    def _visit_attributes(self, value: Any, path: str) -> None:
        cls = type(value)
        self._visit_class(cls, is_callable=hasattr(cls, "DRJIT_STRUCT"))
        if cls.__dictoffset__:
            attributes = self._add(Attributes(value, path))
            for key in attributes.before:
                self._follow_attribute(attributes, key, key)
        if get_slots(cls) and not _find_factory(cls):
            slots = self._add(Slots(value, path))
            for key in slots.before:
                self._follow_attribute(slots, key, key.__name__)

    def _follow_attribute(self, accessor: Accessor, key: Any, name: str) -> None:
        """Buffers are costly to compare, so their contents count only if code can name them."""
        is_buffer = classify_type(type(accessor.before[key])) is Kind.BUFFER
        if is_buffer and not has_library_base(type(accessor.owner)):
            self._follow_if_named(accessor, key, name)
        elif not isinstance(accessor.owner, Enum) or name == "_value_" or not name.startswith("_"):
            self._follow(accessor, key)

    def _visit_opaque(self, value: Any, path: str) -> None:
        self.opaque.append((value, path))
        if has_fingerprint(value):
            self._add(make_fingerprint(value, path))
            if isinstance(value, Iterator):
                self._follow_all(self._add(Referents(value, path, list_iterator_referents)))
        if type(value).__dictoffset__ and not is_user_class(type(value)):
            attributes = self._add(PublicAttributes(value, path))
            self._enqueue(attributes.namespace.get("__wrapped__"), path)
            for key, item in attributes.before.items():
                if type(item) in (list, deque, dict, set) or _find_factory(type(item)):
                    self._follow(attributes, key)
                elif key in self.names or classify_type(type(item)) is not Kind.OPAQUE:
                    self._follow_if_named(attributes, key, key)

    def _visit_library_function(self, function: Any, path: str) -> None:
        module, name = get_origin(function)
        if not is_ours(module):
            self._add_name("getattr" if module in REFLECTIVE_MODULES else name)

    def _get_cell(self, cell: Any, path: str) -> Accessor:
        if id(cell) not in self._parts:
            self.objects[id(cell)] = cell
            self._parts[id(cell)] = self._add(Cell(cell, path))
        return self._parts[id(cell)]

    def _get_globals(self, namespace: dict[str, Any], path: str) -> Globals:
        if id(namespace) not in self._parts:
            self._parts[id(namespace)] = self._add(Globals(namespace, path))
        return self._parts[id(namespace)]

    def _find_names(self, code: CodeType) -> Names:
        return find_names(code)

    def _visit_function(self, function: FunctionType, path: str) -> None:
        """Of a library's function, only the closure is followed, which has the function that it wraps."""
        is_user_code = is_users(function.__globals__.get("__name__"))
        code = function.__code__
        names = self._find_names(code)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if id(cell) in self._parts or id(cell) not in self.objects:
                self._follow_variable(self._get_cell(cell, name), names.variables.get(name))
        if not is_user_code:
            return
        self._visit_function_attributes(function, path)
        for name, uses in names.attributes.items():
            self._add_name(name, uses)
        for name, uses in names.globals.items():
            self._follow_global(function, name, uses)
        for name in names.imports:
            for imported in (name, name.partition(".")[0]):
                self._visit_import(function, imported)

    def _follow_variable(self, cell: Accessor, uses: Uses | None) -> None:
        self._follow(cell, None, uses or ANY_USE)

    def _visit_function_attributes(self, function: FunctionType, path: str) -> None:
        self._enqueue(function.__defaults__, f"{path}.__defaults__")
        self._enqueue(function.__kwdefaults__, f"{path}.__kwdefaults__")
        if vars(function) or function.__name__ in function.__globals__:
            self._follow_all(self._add(Attributes(function, path)))

    def _follow_global(self, function: FunctionType, name: str, uses: Uses) -> None:
        namespace = function.__globals__
        self._follow(self._get_globals(namespace, ""), name, uses)
        if name not in namespace:
            self._add_builtin_name(name, uses)
            if name == "globals":
                self._visit_namespace(namespace, "")

    def _add_builtin_name(self, name: str, uses: Uses) -> None:
        if uses != {WITH_CONSTANT_NAME}:  # the constant is among the attributes already
            self._add_name("repr" if name == "format" else name)

    def _visit_import(self, function: FunctionType, name: str) -> None:
        for candidate in (name, f"{function.__globals__.get('__package__')}.{name}".rstrip(".")):
            self._enqueue(sys.modules.get(candidate), name)

    def _visit_module(self, module: ModuleType, path: str) -> None:
        if is_users(module.__name__):
            self._visit_namespace(vars(module), path)
            self._visit_class(type(module), is_callable=False)

    def _visit_namespace(self, namespace: dict[str, Any], path: str) -> None:
        variables = self._get_globals(namespace, path)
        if not variables.is_complete:
            variables.add_all()
            for key in list(variables.before):
                self._follow_if_named(variables, key, key)
            if "__getattr__" in namespace:
                self._follow(variables, "__getattr__")

    def _use_library_module(self, module: ModuleType, path: str, uses: Uses) -> None:
        """Follow the attributes that code takes of `module`; if the module escapes, all named ones."""
        if self._is_stateless_module(module):
            return
        variables = self._get_globals(vars(module), path)
        for use in uses:
            if use and use[0] != "__dict__":
                self._load_member(module, use[0])
                self._follow(variables, use[0], {use[1:]})
            elif id(module) not in self._escaped_modules:
                self._escaped_modules.add(id(module))
                for key, member in list(vars(module).items()):
                    if not key.startswith("__") and self._may_be_state(member):
                        self._members[key].append((variables, key))
                        if key in self.names:
                            self._follow(variables, key, self.names[key])

    def _may_be_state(self, member: Any) -> bool:
        """`random.random` is a method of a hidden generator."""
        return not callable(member) or get_origin(member)[0].lstrip("_").startswith(
            ("random", "numpy.random")
        )

    def _is_stateless_module(self, module: ModuleType) -> bool:
        return is_ours(module.__name__) or module.__name__ == "math"

    def _load_member(self, module: ModuleType, name: str) -> None:
        """Let a module that loads its members on first use, as NumPy does with `random`, load `name`."""
        if name not in vars(module):
            getattr(module, name, None)

    def _visit_class(self, cls: type, is_callable: bool) -> None:
        for base in list_user_bases(cls):
            if id(base) not in self._parts:
                members = self._parts[id(base)] = self._add(ClassAttributes(base, base.__name__))
                for key, member in members.before.items():
                    if not key.startswith("__") or callable(member) or hasattr(type(member), "__get__"):
                        self._follow_member(members, key, cls)
                    else:
                        self._follow_if_named(members, key, key)

    def _follow_member(self, members: ClassAttributes, key: str, cls: type) -> None:
        if key.startswith("__") or (has_library_base(cls) and not issubclass(cls, Enum)):
            self._follow(members, key)
        elif not issubclass(cls, Enum) or not key.endswith("_"):
            self._follow_if_named(members, key, key)


@cache_by_class
def _find_factory(cls: type) -> Callable[[Any, str], list[Accessor]] | None:
    return next((ACCESSOR_FACTORIES[base] for base in cls.__mro__ if base in ACCESSOR_FACTORIES), None)


@cache_by_class
def _has_attributes(cls: type) -> bool:
    """Return whether the attributes and the class of an instance of `cls` are state."""
    kind = classify_type(cls)
    if kind in (Kind.CLASS, Kind.MODULE) or not (cls.__dictoffset__ or get_slots(cls) or is_user_class(cls)):
        return False
    if kind is Kind.BUFFER:  # such as a masked array
        return True
    return is_user_class(cls) or (kind is Kind.INSTANCE and not _find_factory(cls))


@cache_by_class
def list_user_bases(cls: type) -> list[type]:
    """Return the user's classes among the bases of `cls` and of its metaclass."""
    return [base for base in (*cls.__mro__, *type(cls).__mro__) if is_user_class(base)]


@cache_by_class
def has_library_base(cls: type) -> bool:
    """Return whether `cls` has library code, which may use attributes that the user's code never names."""
    return issubclass(cls, SimpleNamespace) or any(
        not is_user_class(base) and get_module_name(base) not in _INERT_MODULES for base in cls.__mro__
    )
