"""Bounded caches in memory, for work that a program repeats in each of its steps."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import lru_cache, wraps
from types import EllipsisType, NoneType
from typing import Any, cast

# Other values may compare equal to these and mean something else, or stand in for a number that varies.
PLAIN = frozenset({int, NoneType, EllipsisType})


def memoize[Function: Callable[..., Any]](function: Function) -> Function:
    """`function`, which keeps its latest results for arguments that are `PLAIN`, or tuples of such."""
    cached = lru_cache(1024)(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        for arg in args:
            if not (PLAIN.issuperset(map(type, arg)) if type(arg) is tuple else type(arg) in PLAIN):
                return function(*args)
        return cached(*args)

    return cast(Function, call)


class Recent[Value]:
    """A mapping that forgets its least recently used entries once their weights pass a limit."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._weight = 0
        self._entries: OrderedDict[int, tuple[Hashable, Value, int]] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        number = hash(key)  # keys are long, so hash each just once
        entry = self._entries.get(number)
        if entry is None or entry[0] != key:
            return None
        try:
            self._entries.move_to_end(number)
        except KeyError:  # another thread has just evicted it
            return None
        return entry[1]

    def put(self, key: Hashable, value: Value, weight: int) -> Value:
        replaced = self._entries.pop(hash(key), None)
        self._entries[hash(key)] = key, value, weight
        self._weight += weight - (replaced[2] if replaced else 0)
        while self._weight > self._limit and len(self._entries) > 1:
            self._weight -= self._entries.popitem(last=False)[1][2]
        return value

    def pop(self, key: Hashable) -> Value | None:
        """Remove an entry, and return its value to just one caller."""
        entry = self._entries.pop(hash(key), None)
        self._weight -= entry[2] if entry else 0
        return entry[1] if entry and entry[0] == key else None

    def clear(self) -> None:
        self._entries.clear()
        self._weight = 0
