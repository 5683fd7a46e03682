"""Detecting in-place changes to arrays that only some lanes have assigned to a second name.

After `best = x` under a mask, `best` is a merged *copy*, and `x` is one of its *sources*.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from codegen.ir.memory import get_storage
from codegen.ir.node import is_literal
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.selection import list_held_nodes
from jitarrays.control import snapshots
from jitarrays.control.local import Local
from jitarrays.control.snapshots import Snapshot, has_changed
from jitarrays.tracing.heap.walker import Heap
from jitarrays.tracing.sites import format_user_line

_MAX_SOURCES = 8  # that a copy passes on, or else an unrolled loop would take quadratic time

# Gives the values of the variables with these names, or of all for None.
type VariableReader = Callable[[Collection[str] | None], list[Any]]
type Reference = weakref.ref[ArrayBase]


class _Source:
    """An array, and its nodes at the time of the assignment."""

    __slots__ = ("get_array", "is_named", "nodes", "was_changed")

    def __init__(self, array: ArrayBase, live_ids: set[int]) -> None:
        # Whether a live variable referred to the array at that time.
        self.is_named = not live_ids.isdisjoint(map(id, list_flat_arrays(array)))
        self.get_array, self.nodes = weakref.ref(array), list_held_nodes(list_flat_arrays(array))
        self.was_changed = False  # it or its copy, before the array was released

    def has_changed(self) -> bool:
        """Whether the array has changed in place. Evaluating a literal is no change."""
        pairs = zip(self.nodes, list_held_nodes(list_flat_arrays(self.get_array())), strict=False)
        return any(new is not old and not (is_literal(old) and new.buffer is not None) for old, new in pairs)


@dataclass(slots=True, eq=False)
class _Copy:
    name: str
    source_line: str
    snapshot: Snapshot
    sources: list[_Source]
    live_names: Collection[str] | None
    depth: int  # the number of bodies around the statement that made it
    is_stored: bool  # in a variable, attribute or item, unlike an operand

    def is_referenced(self) -> bool:
        return sys.getrefcount(self.snapshot.value) > _UNSHARED_REFERENCE_COUNT

    def make_error(self) -> RuntimeError:
        return RuntimeError(
            f"@syntax: '{self.name}' at {self.source_line} is an existing array in some lanes only, and a "
            "scatter or another in-place change would reach just one of the two. Make the change within "
            "the branch, or assign a copy, as in y = type(x)(x)."
        )


_UNSHARED_REFERENCE_COUNT = sys.getrefcount((_probe := Snapshot([])).value)
EXPRESSION_NAME = "a if mask else b"


class AssignedArrays:
    """The copies of one call of a rewritten function. All tables are keyed by the id of an array."""

    def __init__(self, read_variables: VariableReader) -> None:
        self._read_variables, self.depth = read_variables, 0
        self._copies: dict[int, _Copy] = {}
        self._sources: dict[int, tuple[Reference, list[Reference]]] = {}  # these outlast a copy's scope
        self._retained: dict[int, Snapshot] = {}  # sources, until a last check of what only this table holds
        self._earlier: dict[int, tuple[_Source, _Copy]] = {}  # the sources that no copy has passed on
        self._values: dict[int, Reference] = {}  # the sources that are assigned as numbers are

    def list_sources(self, copy: Any) -> list[ArrayBase]:
        """The surviving arrays that `copy` should be in some lanes."""
        if (row := self._sources.get(id(copy))) is None or row[0]() is not copy:
            return []
        return [array for reference in row[1] if (array := reference()) is not None]

    def take_value[Value](self, value: Value, owner: Any = None) -> Value:
        """`value` is assigned as a number is: later changes leave its copies and its sources independent.

        `owner` holds the target. If it is an array, the assignment is a write that makes no second name.
        """
        if isinstance(value, ArrayBase) and not isinstance(owner, (ArrayBase, Local)):
            arrays: list[ArrayBase] = [value, *self.list_sources(value)]
            self._values |= {id(x): weakref.ref(x) for x in arrays}
        return value

    def finish_assignment(self, is_by_value: bool) -> None:
        """A statement has stored the results of its conditional expressions that still exist."""
        for copy in self._copies.values():
            if not copy.is_stored and copy.is_referenced():
                copy.is_stored = True
                if is_by_value:
                    self.take_value(copy.snapshot.value)

    def add(
        self,
        name: str,
        array: ArrayBase,
        sources: Sequence[ArrayBase],
        live_names: Collection[str] | None,
        is_modified: bool,
    ) -> None:
        """Monitor the copy `array`. If `is_modified`, a loop has changed it or `sources` in place already."""
        if not sources:
            return
        distinct = list({id(x): x for x in (*sources, *self.list_sources(array))}.values())
        self._sources[id(array)] = weakref.ref(array), list(map(weakref.ref, distinct[:_MAX_SOURCES]))
        variables = () if all(map(self.is_value, distinct)) else self._read_variables(live_names)
        live_ids = set(map(id, list_flat_arrays([x for x in variables if isinstance(x, ArrayBase)])))
        snapshot, is_stored = snapshots.take(array), name != EXPRESSION_NAME
        records = [_Source(x, live_ids) for x in distinct]
        copy = _Copy(name, format_user_line(), snapshot, records, live_names, self.depth, is_stored)
        self._copies[id(array)] = copy
        for source in records[_MAX_SOURCES:]:
            self._earlier[id(source.get_array())] = source, replace(copy, snapshot=Snapshot(None), sources=[])
        self._retained |= {id(x): Snapshot(x) for x in distinct if id(x) not in self._copies}
        if is_modified and not all(map(self.is_value, sources)):
            raise copy.make_error()

    def collect(self) -> None:
        """Check and release the copies of the current body that nothing else refers to."""
        if not self._sources and not self._values:
            return
        self._release_sources()
        for key, copy in list(self._copies.items()):
            if copy.depth != self.depth:
                continue
            if not copy.is_referenced():
                self._check(copy)
                del self._copies[key]
            elif not copy.is_stored:  # once it is freed, it is too late to tell whether it missed a change
                self._check(copy)
        self._sources = {key: row for key, row in self._sources.items() if row[0]() is not None}
        self._values = {key: value for key, value in self._values.items() if value() is not None}

    def check_scope(self) -> None:
        """Check all the copies of the current body."""
        self._release_sources()
        for copy in self._copies.values():
            if copy.depth == self.depth:
                self._check(copy)
        for source, copy in self._earlier.values() if self.depth == 0 else ():
            if (
                (array := source.get_array()) is not None
                and source.has_changed()
                and not self.is_value(array)
            ):
                raise copy.make_error()

    def leave_scope(self, depth: int) -> None:
        """The body at `depth` has ended. Its arrays must be freed, or they would count as loop state."""
        self.depth = depth - 1
        if self._copies or self._retained:
            self._copies = {key: copy for key, copy in self._copies.items() if copy.depth < depth}
            needed = {id(x.get_array()) for copy in self._copies.values() for x in copy.sources}
            self._retained = {key: source for key, source in self._retained.items() if key in needed}

    def is_value(self, array: Any) -> bool:
        """Whether `array` was assigned as a number is."""
        return id(array) in self._values and self._values[id(array)]() is array

    def _is_observed(self, array: ArrayBase, copy: _Copy) -> bool:
        return id(array) in Heap((x, "") for x in self._read_variables(copy.live_names)).objects

    def _release_sources(self) -> None:
        retained = self._retained.items()
        unused = {key for key, x in retained if sys.getrefcount(x.value) <= _UNSHARED_REFERENCE_COUNT}
        for copy in self._copies.values() if unused else ():
            for source in copy.sources:
                if (array := source.get_array()) is not None and id(array) in unused:
                    is_changed = source.has_changed() or (source.is_named and has_changed(copy.snapshot))
                    source.was_changed = is_changed and not self.is_value(array)
        for key in unused:
            del self._retained[key]

    def _check(self, copy: _Copy) -> None:
        """Raise if an in-place change has reached only one of `copy` and its sources."""
        nodes = [x.value.node for x in copy.snapshot.arrays() if x.value.node is not x.node]
        is_scattered = any(get_storage(node) == "array" for node in nodes)
        is_changed, may_be_read = has_changed(copy.snapshot), copy.is_stored or copy.is_referenced()
        for source in copy.sources:
            if (array := source.get_array()) is None:
                is_missed = may_be_read and source.was_changed
            elif is_scattered or self.is_value(array):
                is_missed = is_scattered
            else:
                is_missed = may_be_read and source.has_changed()
                is_missed = is_missed or (is_changed and (source.is_named or self._is_observed(array, copy)))
            if is_missed:
                raise copy.make_error()
