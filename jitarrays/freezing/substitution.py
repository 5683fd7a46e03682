"""Putting symbolic numbers into the state of a call while it is recorded, and removing all of them again."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from jitarrays.arrays.containers import MAX_DEPTH
from jitarrays.freezing.numbers import apply_to_sequences, get_concrete, is_symbolic
from jitarrays.tracing.heap.accessors import Accessor, Items, Members
from jitarrays.tracing.heap.walker import Heap

_SUM, _SUMPROD = sum, math.sumprod


def _sum(iterable: Iterable[Any], /, start: Any = 0) -> Any:
    numbers: list[Any] = []
    items = iter(iterable)
    for item in items:
        if not isinstance(item, (int, float, complex)):
            return _SUM(itertools.chain([item], items), _sum(numbers, start))
        numbers.append(item)
    return apply_to_sequences(_sum_from, [start], numbers)


def _sum_from(start: list[Any], numbers: list[Any]) -> Any:
    return _SUM(numbers, *start)


def _sumprod(p: Iterable[Any], q: Iterable[Any], /) -> Any:
    return apply_to_sequences(_SUMPROD, list(p), list(q))


# These built-in functions use extended precision only for exact floats. Their substitutes, by id:
SYMBOLIC_FUNCTIONS: dict[int, Callable[..., Any]] = {id(_SUM): _sum, id(_SUMPROD): _sumprod}
_ORIGINAL_FUNCTIONS: dict[int, Any] = {id(_sum): _SUM, id(_sumprod): _SUMPROD}


class Substitutions:
    """The locations that hold a substitute while the function runs."""

    def __init__(self) -> None:
        self._substitutes: list[tuple[Accessor, Any, Any, Any]] = []

    def add(self, accessor: Accessor, key: Any, substitute: Any) -> None:
        """Let `apply` write `substitute` to a location."""
        self._substitutes.append((accessor, key, accessor.before[key], substitute))

    def apply(self) -> None:
        """Write the substitutes. They become part of the snapshots, so they do not count as changes."""
        for accessor, key, _, substitute in self._substitutes:
            accessor.before[key] = substitute
            accessor.write(key, substitute)

    def restore(self) -> None:
        """Write the original values to the locations that still hold their substitutes."""
        current = {accessor: accessor.read() for accessor in {row[0] for row in self._substitutes}}
        for accessor, key, original, substitute in self._substitutes:
            if current[accessor].get(key) is substitute:
                accessor.write(key, original)


class ObjectGraph(Heap):
    """The Python objects that are reachable from some values, without their raw memory."""

    def _visit_contents(self, buffer: Any, path: str) -> None:
        return


def rebuild_tuple(original: tuple[Any, ...], items: list[Any]) -> tuple[Any, ...]:
    """Return a tuple of the class of `original` with `items`; `original` itself if they are its own."""
    is_same = all(old is new for old, new in zip(original, items, strict=True))
    return original if is_same else tuple.__new__(type(original), items)


def replace_symbolic(value: Any, convert: Callable[[Any], Any] = get_concrete, depth: int = 0) -> Any:
    """Return `value` with `convert` applied to it, or to the symbolic numbers in its immutable containers."""
    cls = type(value)
    if is_symbolic(value):
        return convert(value)
    if depth > MAX_DEPTH or not (issubclass(cls, tuple) or cls is slice or cls is frozenset):
        return _ORIGINAL_FUNCTIONS.get(id(value), value)
    old = (value.start, value.stop, value.step) if cls is slice else tuple(value)
    new = rebuild_tuple(old, [replace_symbolic(item, convert, depth + 1) for item in old])
    if new is old:
        return value
    return slice(*new) if cls is slice else frozenset(new) if cls is frozenset else tuple.__new__(cls, new)


def remove_symbolic(accessors: Iterable[Accessor], convert: Callable[[Any], Any] = get_concrete) -> None:
    """Apply `convert` in place to the symbolic numbers among the values and keys of `accessors`."""
    for accessor in accessors:
        if accessor.is_leaf or not (accessor.is_writable or isinstance(accessor, Members)):
            continue
        old = accessor.read()
        new = {replace_symbolic(key, convert): replace_symbolic(item, convert) for key, item in old.items()}
        if isinstance(accessor, Members):
            if any(new[index] is not member for index, member in old.items()):
                accessor.owner.clear()
                accessor.owner.update(new.values())
            continue
        has_new_keys = isinstance(accessor, Items) and any(a is not b for a, b in zip(old, new, strict=False))
        if has_new_keys:
            accessor.owner.clear()
        for (key, value), previous in zip(new.items(), old.values(), strict=True):
            if has_new_keys or value is not previous:
                accessor.write(key, value)
