"""Detecting in-place changes that another name should see in some lanes only.

A variable that some lanes rebind holds a merged copy. In the other lanes Python would leave it the same
object as before, so an in-place change to that object or to the copy would reach both.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from types import FrameType, FunctionType, ModuleType
from typing import Any

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import is_container, list_flat_arrays
from jitarrays.arrays.selection import Selection
from jitarrays.control import snapshots
from jitarrays.control.instances import get_instance_layout
from jitarrays.control.numbers import LaneNumber
from jitarrays.control.snapshots import Snapshot, has_changed
from jitarrays.rewriter.assigned_arrays import AssignedArrays
from jitarrays.tracing.heap.accessors import Accessor
from jitarrays.tracing.heap.kinds import PRIMITIVE_TYPES
from jitarrays.tracing.heap.walker import ACCESSOR_FACTORIES, Heap
from jitarrays.tracing.sites import format_user_line
from jitarrays.tracing.tracebacks import filter_traceback

# A shortcut for `is_mutable`.
_IMMUTABLE_TYPES = frozenset({*PRIMITIVE_TYPES, FunctionType, ModuleType, type})


@dataclass(slots=True)
class Rebinding:
    """In some lanes, the location `name` should be `original`. It holds `copy` instead."""

    name: str
    original: Any
    copy: Any
    is_modified: bool = False  # a loop's body has changed one of the two in place
    is_assigned_array: bool = False  # `original` is an array that a body has assigned


@dataclass(slots=True, eq=False)
class DeferredAlias:
    """Lanes have assigned `original` and left a loop, so only changes after that loop reach both names."""

    name: str
    accessor: Accessor  # with `key`, the target of the assignment
    key: Any
    original: Any
    variables: list[str]  # the other names of `original`, which the loop replaces with copies


@dataclass(slots=True, eq=False)
class _Alias:
    name: str
    source_line: str
    original: Snapshot
    copy: Snapshot
    observers: list[Any]  # the values of the live variables that may lead to `original`

    def require_unobserved(self) -> None:
        """Raise if a live variable leads to `original`."""
        if id(self.original.value) in Heap((value, "") for value in self.observers).objects:
            raise RuntimeError(
                f"@syntax: the statement at {self.source_line} rebinds '{self.name}' in some lanes only. In "
                "others it is the same object as another variable, and one of the two is changed in place. "
                "Assign a copy, as in y = type(x)(x), or write y = y + 1 instead of y += 1."
            )

    def check(self) -> None:
        """Raise if an observable change has reached only one of the two objects."""
        if has_changed(self.copy) or has_changed(self.original):
            self.require_unobserved()


def is_mutable(value: Any) -> bool:
    """Whether control flow copies `value`, and an in-place change would tell the copy from it."""
    if isinstance(value, ArrayBase):
        return not isinstance(value, (LaneNumber, Selection))
    return is_container(value) or get_instance_layout(type(value)) is not None


def find_copied_objects(
    name: str, value: Any, copy: Any, is_existing: Callable[[Any], bool]
) -> list[Rebinding]:
    """The existing arrays, containers and plain objects in `value` that `copy` does not share."""
    if value is copy or not is_mutable(value):
        return []
    if isinstance(value, ArrayBase):
        is_copied = isinstance(copy, ArrayBase) and value.descriptor.is_jit and is_existing(value)
        return [Rebinding(name, value, copy, is_assigned_array=True)] if is_copied else []
    if type(value) is not type(copy):
        return []
    if not isinstance(value, tuple) and is_existing(value):
        return [Rebinding(name, value, copy)]
    split = snapshots.get_layout(type(value)).split
    pairs = zip(split(value)[0], split(copy)[0], strict=False)
    return [found for pair in pairs for found in find_copied_objects(name, *pair, is_existing)]


def take_snapshot(value: Any) -> Snapshot:
    """Record `value`, and its attributes if it is a plain object."""
    return snapshots.expand_instance(snapshots.take(value))


def _count_references(rebinding: Rebinding | DeferredAlias) -> int:
    return sys.getrefcount(rebinding.original)


_UNSHARED_REFERENCE_COUNT = _count_references(Rebinding("", [], None))


class AliasMonitor:
    """A `with` block around one call of a rewritten function. Each body has a scope of its own."""

    has_arrays = False

    def __init__(self) -> None:
        self._scopes: list[list[_Alias]] = [[]]
        self.deferred: dict[tuple[str, str, int], DeferredAlias] = {}  # by the loop's flag, name and original
        self._frame: FrameType | None = None
        self._returned: list[Any] = []  # by some lanes, from within a `with` or `try` statement
        self._before_cleanup: list[Snapshot] = []

    @cached_property
    def arrays(self) -> AssignedArrays:
        """Made on first use, so that a call without masks does not pay for it."""
        self.has_arrays = True
        return AssignedArrays(self._read_variables)

    def __enter__(self) -> AliasMonitor:
        self._frame = sys._getframe(1)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if isinstance(error, Exception):
                filter_traceback(error)
            for alias in self._scopes[0] if error is None else ():
                alias.check()
            if error is None and self.has_arrays:
                self.arrays.check_scope()
        finally:
            self._frame, self._scopes = None, [[]]  # the frame refers to this object, and so does `arrays`
            self.deferred.clear()
            if self.has_arrays:
                del self.arrays, self.has_arrays

    def run_body[Result](self, body: Callable[..., Result], *arguments: Any) -> Result:
        """Return `body(*arguments)`, after checking the aliases that arose in it."""
        depth = len(self._scopes)
        try:
            self._scopes.append([])
            self.arrays.depth = depth
            result = body(*arguments)
            self.arrays.check_scope()
            for alias in self._scopes[depth]:
                alias.check()
            return result
        finally:
            del self._scopes[depth:]
            self.arrays.leave_scope(depth)

    def record_returned[Value](self, value: Value) -> Value:
        """Monitor `value`, of which the lanes that return it get a copy."""
        self._returned.append(value)
        return value

    def begin_cleanup(self) -> None:
        """A `finally` block or an `__exit__` method is about to run."""
        self._before_cleanup = [take_snapshot(value) for value in self._returned if is_mutable(value)]

    def end_cleanup(self) -> None:
        """Raise if the cleanup has changed a returned object in place, which its copy would miss."""
        if any(map(has_changed, self._before_cleanup)):
            raise RuntimeError(
                f"@syntax: the cleanup of the statement at {format_user_line()} changes an object that is "
                "returned in some lanes only. Return it after the statement, or return a copy."
            )

    def defer(self, flag: str, alias: DeferredAlias) -> None:
        """Monitor `alias` from the end of the loop with `flag`."""
        self.deferred[flag, alias.name, id(alias.original)] = alias

    def release_deferred(
        self, flags: Collection[str] = (), is_existing: Callable[[Any], bool] = bool
    ) -> None:
        """Drop the objects that nothing else refers to, and those that the body of a symbolic loop has made.

        `flags` are the exit flags of that body, and `is_existing` says what is older than the loop.
        """
        aliases, self.deferred = self.deferred, {}
        for (flag, _, _), alias in aliases.items():
            is_unused = _count_references(alias) <= _UNSHARED_REFERENCE_COUNT
            if is_unused or (flag in flags and not is_existing(alias.original)):
                alias.original = None
            if flag not in flags or is_existing(alias.accessor.owner):
                self.defer(flag, alias)

    def finish_loop(self, flag: str, live_names: Collection[str]) -> None:
        """The lanes that have left the loop with `flag` run again."""
        self.release_deferred()
        rebindings = []
        for alias in [self.deferred.pop(key) for key in list(self.deferred) if key[0] == flag]:
            variables = self._read_variables([name for name in alias.variables if name in live_names])
            parts = take_snapshot(alias.accessor.read().get(alias.key)).walk()
            for original, part in product({id(x): x for x in (alias.original, *variables)}.values(), parts):
                if type(original) is type(part.value):
                    rebindings += find_copied_objects(alias.name, original, part.value, lambda _: True)
        self.record(rebindings, live_names)

    def record(self, rebindings: Iterable[Rebinding], live_names: Collection[str] | None) -> None:
        """Monitor `rebindings`. The variables `live_names` (None for all) may be read later."""
        scope = self._scopes[-1]
        for unused in [x for x in scope if sys.getrefcount(x.copy.value) <= _UNSHARED_REFERENCE_COUNT]:
            unused.check()  # for the last time, since nothing else refers to the copy
            scope.remove(unused)
        self.arrays.collect()
        for rebinding in rebindings:
            if rebinding.original is rebinding.copy:
                continue
            if isinstance(rebinding.copy, ArrayBase) and is_mutable(rebinding.copy):
                sources = [rebinding.original] * rebinding.is_assigned_array
                sources += self.arrays.list_sources(rebinding.original)
                self.arrays.add(rebinding.name, rebinding.copy, sources, live_names, rebinding.is_modified)
            if rebinding.is_assigned_array or _count_references(rebinding) <= _UNSHARED_REFERENCE_COUNT:
                continue
            original = rebinding.original
            inherited = [x for aliases in self._scopes for x in aliases if x.copy.value is original]
            for alias in inherited:
                alias.check()
                if rebinding.is_modified:
                    alias.require_unobserved()
                if alias in scope:  # the copy of a copy stands for the same original
                    alias.copy = take_snapshot(rebinding.copy)
            if observers := self._find_observers(original, live_names):
                trees = take_snapshot(original), take_snapshot(rebinding.copy)
                alias = _Alias(rebinding.name, format_user_line(), *trees, observers)
                if rebinding.is_modified:
                    alias.require_unobserved()
                if not inherited or any(value is original for value in observers):
                    scope.append(alias)

    def _read_variables(self, names: Collection[str] | None) -> list[Any]:
        """The mutable values of the variables `names`, or for None of all that the function mentions."""
        if self._frame is None:  # a lambda has outlived the call
            return []
        local_values, global_values = self._frame.f_locals, self._frame.f_globals
        names = [*local_values, *self._frame.f_code.co_names] if names is None else names
        values = [local_values[x] if x in local_values else global_values.get(x) for x in names]
        if type(local_values) is dict:  # before Python 3.13, a copy that would keep the values alive
            local_values.clear()
        return [value for value in values if type(value) not in _IMMUTABLE_TYPES and is_mutable(value)]

    def _find_observers(self, original: Any, live_names: Collection[str] | None) -> list[Any]:
        """The live arrays that are or hold `original`, and the other objects, which are walked on demand."""
        return [
            value
            for value in self._read_variables(live_names)
            if value is original
            or not isinstance(value, ArrayBase)
            or any(x is original for x in list_flat_arrays(value))
        ]


ACCESSOR_FACTORIES[AliasMonitor] = lambda monitor, path: []
