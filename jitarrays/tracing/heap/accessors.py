"""Reading, comparing and restoring the parts of Python objects."""

from __future__ import annotations

import gc
import types
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ClassVar

from jitarrays.tracing.heap.kinds import FROZEN_DICT, PRIMITIVE_TYPES
from jitarrays.tracing.objects import UNDEFINED, read_cell, read_slots

# Python fills these class attributes on demand; they are no state of the program.
CLASS_CACHES = frozenset(
    {"__slotnames__", "__annotations__", "__annotations_cache__", "__annotate_func__", "_abc_impl"}
)


def is_same_value(a: Any, b: Any) -> bool:
    """Return whether `a` and `b` are one object, or primitives that cannot be told apart."""
    if a is b or type(a) is not type(b) or type(a) not in PRIMITIVE_TYPES:
        return a is b
    return repr(a) == repr(b) if type(a) in (float, complex) else a == b  # `==` fails at -0.0 and NaN


class Accessor:
    """One part of `owner`, as values by key. `before` is its snapshot, and UNDEFINED an absent value.

    `path` is the user's expression for `owner`; `followed` has the keys whose values the walker visited.
    """

    is_variable: ClassVar[bool] = False  # the keys are variables, which may be unbound
    is_writable: ClassVar[bool] = True  # `write` works
    is_leaf: ClassVar[bool] = False  # the values belong to the library, so the walker does not follow them

    def __init__(self, owner: Any, path: str) -> None:
        self.owner, self.path = owner, path
        self.followed: dict[Any, None] = {}
        self.before = self.read()

    def read(self) -> dict[Any, Any]:
        """Return the current values."""
        raise NotImplementedError

    def write(self, key: Any, value: Any) -> None:
        """Set the value of `key`, or remove it if `value` is UNDEFINED."""
        raise NotImplementedError

    def format_path(self, key: Any) -> str:
        """Return the user's expression for the value of `key`."""
        return self.path

    def find_changes(self) -> list[Any]:
        """Return the keys that were assigned, added or removed since the snapshot."""
        now, before = self.read(), self.before
        changed = [
            key
            for key, value in now.items()
            if value is not (old := before.get(key, UNDEFINED)) and not is_same_value(value, old)
        ]
        return changed + [key for key in before if key not in now]

    def restore(self) -> None:
        """Undo the changes since the snapshot, as far as the object permits."""
        for key in self.find_changes() if self.is_writable else ():
            self.write(key, self.before.get(key, UNDEFINED))


class Cell(Accessor):
    """A closure variable, under the key None."""

    is_variable = True

    def read(self) -> dict[Any, Any]:
        return {None: read_cell(self.owner)}

    def write(self, key: None, value: Any) -> None:
        self.owner.cell_contents = value
        if value is UNDEFINED:
            del self.owner.cell_contents


class Items(Accessor):
    """The items of a dict, bypassing the methods of subclasses. A new order changes all keys."""

    def __init__(self, owner: Any, path: str) -> None:
        self._base: Any = OrderedDict if isinstance(owner, OrderedDict) else dict
        super().__init__(owner, path)

    def read(self) -> dict[Any, Any]:
        return self.owner.copy() if type(self.owner) is dict else dict(self._base.items(self.owner))

    def write(self, key: Any, value: Any) -> None:
        if value is not UNDEFINED:
            self._base.__setitem__(self.owner, key, value)
        elif dict.__contains__(self.owner, key):
            self._base.__delitem__(self.owner, key)

    def format_path(self, key: Any) -> str:
        return f"{self.path}[{key!r}]" if type(key) in PRIMITIVE_TYPES else f"{self.path}[...]"

    def is_reordered(self) -> bool:
        """Return whether assigning and deleting the changed keys would not give the current order."""
        keys = list(self._base.keys(self.owner))
        kept = [key for key in self.before if dict.__contains__(self.owner, key)]
        return kept != keys[: len(kept)]

    def find_changes(self) -> list[Any]:
        return list(self.before | self.read()) if self.is_reordered() else super().find_changes()

    def restore(self) -> None:
        if self.find_changes():
            self._base.clear(self.owner)
            for key, value in self.before.items():
                self.write(key, value)


class Attributes(Accessor):
    """The `__dict__` of an object."""

    def __init__(self, owner: Any, path: str) -> None:
        self.namespace: dict[str, Any] = object.__getattribute__(owner, "__dict__")
        super().__init__(owner, path)

    def read(self) -> dict[Any, Any]:
        self.namespace = object.__getattribute__(self.owner, "__dict__")
        return dict(self.namespace)

    def write(self, key: str, value: Any) -> None:
        _assign(self.namespace, key, value)

    def format_path(self, key: str) -> str:
        return f"{self.path}.{key}"


class PublicAttributes(Attributes):
    """The attributes of an opaque object, without the private ones, in which libraries keep caches."""

    def read(self) -> dict[Any, Any]:
        return {key: value for key, value in super().read().items() if not key.startswith("_")}


class Globals(Accessor):
    """Variables in the namespace `owner` of a module: those passed to `add`, or all after `add_all`."""

    is_variable = True

    def __init__(self, owner: dict[str, Any], path: str) -> None:
        self.before, self.is_complete = {}, False
        super().__init__(owner, path)

    def add(self, key: str) -> None:
        """Include `key` in the snapshot. A lazy import is resolved, since its target may be state."""
        value = self.owner.get(key, UNDEFINED)
        if type(value) is getattr(types, "LazyImportType", None):
            with suppress(ImportError):
                self.before[key] = self.owner[key] = value.resolve()
        self.before.setdefault(key, value)

    def add_all(self) -> None:
        """Include all variables in the snapshot, and detect new ones."""
        self.is_complete = True
        self.before = self.read() | self.before

    def read(self) -> dict[Any, Any]:
        namespace = self.owner
        values = {key: namespace.get(key, UNDEFINED) for key in self.before}
        if self.is_complete:
            values |= {key: value for key, value in namespace.items() if not key.startswith("__")}
        return values

    def write(self, key: str, value: Any) -> None:
        _assign(self.owner, key, value)

    def format_path(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


def _assign(namespace: dict[str, Any], key: str, value: Any) -> None:
    if value is UNDEFINED:
        namespace.pop(key, None)
    else:
        namespace[key] = value


class ClassAttributes(Accessor):
    """The attributes that a class itself defines."""

    def read(self) -> dict[Any, Any]:
        return {key: value for key, value in vars(self.owner).items() if key not in CLASS_CACHES}

    def write(self, key: str, value: Any) -> None:
        if value is UNDEFINED:
            type.__delattr__(self.owner, key)
        else:
            type.__setattr__(self.owner, key, value)

    def format_path(self, key: str) -> str:
        return f"{self.path}.{key}"


class Slots(Accessor):
    """The `__slots__` of an object, keyed by their descriptors."""

    def read(self) -> dict[Any, Any]:
        return read_slots(self.owner)

    def write(self, key: Any, value: Any) -> None:
        if value is UNDEFINED:
            key.__delete__(self.owner)
        else:
            key.__set__(self.owner, value)

    def format_path(self, key: Any) -> str:
        return f"{self.path}.{key.__name__.lstrip('_')}"


class Elements(Accessor):
    """The elements of a list or a deque, by index. `write` cannot change the length, but `restore` can."""

    def _get_base(self) -> Any:
        return deque if isinstance(self.owner, deque) else list

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(self._get_base().__iter__(self.owner)))

    def write(self, key: int, value: Any) -> None:
        self._get_base().__setitem__(self.owner, key, value)

    def format_path(self, key: int) -> str:
        return f"{self.path}[{key}]"

    def restore(self) -> None:
        if self.find_changes():
            self._get_base().clear(self.owner)
            self._get_base().extend(self.owner, self.before.values())


class Members(Accessor):
    """The members of a set, by iteration index."""

    is_writable = False

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(set.__iter__(self.owner)))

    def format_path(self, key: int) -> str:
        return f"a member of {self.path}"

    def restore(self) -> None:
        if self.find_changes():
            set.clear(self.owner)
            set.update(self.owner, self.before.values())


class Fields(Accessor):
    """The attributes `names` of a wrapper or a function."""

    is_writable = False

    def __init__(self, owner: Any, path: str, names: tuple[str, ...]) -> None:
        self._names = names
        super().__init__(owner, path)

    def read(self) -> dict[Any, Any]:
        return {name: getattr(self.owner, name) for name in self._names}

    def format_path(self, key: str) -> str:
        return f"a default of {self.path}" if key.endswith("defaults__") else self.path


class Referents(Accessor):
    """The objects that `list_referents(owner)` returns, by index."""

    is_writable = False

    def __init__(self, owner: Any, path: str, list_referents: Callable[[Any], Any]) -> None:
        self.list_referents = list_referents
        super().__init__(owner, path)

    def read(self) -> dict[Any, Any]:
        return dict(enumerate(self.list_referents(self.owner)))

    def format_path(self, key: int) -> str:
        return f"{self.path}[{key}]" if isinstance(self.owner, tuple) else f"an item of {self.path}"


def list_components(composite: Any) -> list[Any]:
    """Return the objects in a value of `Kind.COMPOSITE`."""
    if isinstance(composite, (tuple, frozenset)):
        return list((tuple if isinstance(composite, tuple) else frozenset).__iter__(composite))  # type: ignore[arg-type]
    if isinstance(composite, weakref.ref):
        return [weakref.ref.__call__(composite)]
    if isinstance(composite, FROZEN_DICT) and not isinstance(composite, types.MappingProxyType):
        return [item for pair in FROZEN_DICT.items(composite) for item in pair]
    return [item for item in gc.get_referents(composite) if item is not type(composite)]


def list_cache_entries(function: Any) -> list[Any]:
    """Return the keys and results that an `lru_cache` holds, in an order that cache hits do not change."""
    referents = [item for item in gc.get_referents(function) if item is not vars(function)]
    table = next(item for item in reversed(referents) if type(item) is dict)
    if function.cache_parameters()["maxsize"] is None:
        return [item for pair in table.items() for item in pair]
    stride = 3 if len(table) and isinstance(referents[3], type) else 2  # a link may also report its class
    results = {id(referents[1 + stride * i]): referents[2 + stride * i] for i in range(len(table))}
    return [item for key in table for item in (key, results[id(key)])]
