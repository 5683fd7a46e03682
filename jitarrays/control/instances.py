"""Objects that are no containers, but that control flow takes apart where lanes hold different ones."""

from __future__ import annotations

from collections import deque
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.containers import Layout, layout_of
from jitarrays.tracing.heap.kinds import Kind, classify_type, is_user_class
from jitarrays.tracing.heap.walker import Heap, has_library_base
from jitarrays.tracing.objects import cache_by_class, read_slots


def _split_attributes(instance: Any) -> tuple[list[Any], tuple[str, ...]]:
    """The values and the sorted names of the attributes. A `cached_property` is left to be computed again."""
    attributes = {slot.__name__: value for slot, value in read_slots(instance).items()}
    attributes |= vars(instance) if type(instance).__dictoffset__ else {}
    names = sorted(x for x in attributes if not isinstance(getattr(type(instance), x, None), cached_property))
    return [attributes[name] for name in names], tuple(names)


def assign_attributes(instance: Any, names: tuple[str, ...], values: list[Any]) -> Any:
    """Set attributes of `instance`, bypassing the `__setattr__` of its class, and return it."""
    for name, value in zip(names, values, strict=True):
        object.__setattr__(instance, name, value)
    return instance


def _join_attributes(cls: Any, names: tuple[str, ...], values: list[Any]) -> Any:
    return assign_attributes(cls() if cls is SimpleNamespace else object.__new__(cls), names, values)


_ATTRIBUTES = Layout(_split_attributes, _join_attributes, lambda names, index: f".{names[index]}")
_DEQUE = Layout(
    lambda items: (list(items), items.maxlen),
    lambda cls, maxlen, items: cls(items, maxlen),
    lambda _, index: f"[{index}]",
)


@cache_by_class
def get_instance_layout(cls: type) -> Layout | None:
    """The layout of a class that is no container, if its attributes or items are all of its state."""
    if layout_of(cls):
        return None
    if cls is deque:
        return _DEQUE
    is_plain = is_user_class(cls) and classify_type(cls) is Kind.INSTANCE and not has_library_base(cls)
    return _ATTRIBUTES if cls is SimpleNamespace or (is_plain and not hasattr(cls, "__del__")) else None


def list_reachable_arrays(value: Any) -> list[Any]:
    """The flat arrays that `value` refers to, by any route."""
    return [accessor.owner for accessor in Heap([(value, "")]).accessors if type(accessor) is Handle]
