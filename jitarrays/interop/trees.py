"""Nests of containers whose leaves are whole arrays, ours or another library's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import get_children, map_children

Test = Callable[[Any], bool]


def is_ours(value: Any) -> bool:
    """Whether `value` is one of our arrays or tensors."""
    return isinstance(value, ArrayBase)


def list_arrays(tree: Any, is_array: Test = is_ours) -> list[Any]:
    """The arrays in `tree`."""
    if is_array(tree):
        return [tree]
    return [array for child in get_children(tree) for array in list_arrays(child, is_array)]


def map_whole_arrays(tree: Any, function: Callable[[Any], Any], is_array: Test = is_ours) -> Any:
    """A tree with `function(array)` for each array."""
    if is_array(tree):
        return function(tree)
    return map_children(lambda child: map_whole_arrays(child, function, is_array), tree)


def replace_arrays(tree: Any, values: Iterable[Any], is_array: Test = is_ours) -> Any:
    """A tree with `values` instead of `list_arrays(tree)`."""
    remaining = iter(values)
    return map_whole_arrays(tree, lambda _: next(remaining), is_array)
