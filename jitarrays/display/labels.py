"""Naming arrays, for views, graphs and formulas."""

from __future__ import annotations

from typing import Any

from jitarrays.arrays.base import Flat
from jitarrays.arrays.containers import flatten


def set_label(tree: Any = None, label: str | None = None, /, **named: Any) -> None:
    """Name the arrays in `tree`, as in `set_label(x, "x")` or `set_label(x=x)`. Parts add their path."""
    if tree is not None and label is None:
        raise TypeError('set_label(): pass a label too, as in set_label(x, "x").')
    for name, value in named.items() if label is None else [(label, tree), *named.items()]:
        leaves, structure = flatten(value)
        for leaf, path in zip(leaves, structure.paths(str(name)), strict=True):
            if isinstance(leaf, Flat):
                leaf.label = path  # type: ignore[attr-defined]


def label(array: Any, /) -> str | None:
    """The name that `set_label` gave to a flat array, if any."""
    return getattr(array, "label", None)
