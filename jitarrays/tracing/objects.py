"""Reading the places in which Python keeps values: the cells of closures, and slots."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import lru_cache
from types import CellType, MemberDescriptorType
from typing import Any, cast

MAX_CLASSES = 2048  # that a cache keeps alive, since a function may define a new one on each call


class _Undefined(Enum):
    UNDEFINED = "undefined"


# The value of a place that has none. As loop state or as the result of one arm, it takes the structure of
# the other side, filled with zeros.
UNDEFINED = _Undefined.UNDEFINED


def read_cell(cell: CellType) -> Any:
    """The value of a variable, or UNDEFINED."""
    try:
        return cell.cell_contents
    except ValueError:
        return UNDEFINED


def get_cells(function: Any) -> dict[str, CellType]:
    """The variables that a function shares with those around it."""
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))


def cache_by_class[Function: Callable[..., Any]](function: Function) -> Function:
    """`function`, which keeps its latest results. Its arguments are classes or other hashable values."""
    return cast(Function, lru_cache(MAX_CLASSES)(function))


@cache_by_class
def get_slots(cls: type) -> list[MemberDescriptorType]:
    """The descriptors of the slots of a class, inherited ones included."""
    members = [member for base in cls.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    return [member for member in members if isinstance(member, MemberDescriptorType)]


def read_slots(owner: Any) -> dict[Any, Any]:
    """The values in an object's slots, by their descriptors."""
    found = {}
    for slot in get_slots(owner.__class__):
        with suppress(AttributeError):
            found[slot] = slot.__get__(owner)
    return found
