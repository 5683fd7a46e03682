"""The text of an array. Lanes come first, so that each line shows one vector."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.node import SYMBOLIC, SizeError
from jitarrays.arrays.base import ArrayBase, Flat, Nested, extends
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import QUATERNION
from jitarrays.arrays.selection import list_held_nodes
from jitarrays.tracing import tape

Shape = tuple[int, ...]

EDGE = 3  # how many elements to show at each end of a long axis


def _number(value: Any) -> str:
    if isinstance(value, complex):
        return _with_units((value.real, value.imag), ("", "j"))
    return f"{value:g}" if isinstance(value, float) else str(value)


def _with_units(parts: Any, units: tuple[str, ...]) -> str:
    terms = "".join(f"{part:+g}{unit}" for part, unit in zip(parts, units, strict=True) if part != 0)
    return terms.removeprefix("+") or "0"


def list_shown_indices(length: int, limit: int, edge: int = EDGE) -> NDArray[Any]:
    """The indices to show of an axis: all of them up to `limit`, and otherwise `edge` at each end."""
    return np.r_[:edge, length - edge : length] if length > max(limit, 2 * edge) else np.arange(length)


def _truncate_axes(data: NDArray[Any], limit: int) -> NDArray[Any]:
    return data[np.ix_(*(list_shown_indices(length, limit) for length in data.shape))] if data.ndim else data


def _format_nested(data: NDArray[Any], shape: Shape, text: Callable[[Any], str], indent: int) -> str:
    if not shape:
        return text(data.tolist())
    items = [_format_nested(data[i, ...], shape[1:], text, indent + 1) for i in range(len(data))]
    if len(data) < shape[0]:
        items.insert((len(data) + 1) // 2, f".. {shape[0] - len(data)} skipped ..")
    is_row = data.ndim == 1 and data.dtype.kind != "c"
    return "[" + (", " if is_row else ",\n" + " " * (indent + 1)).join(items) + "]"


def format_data(data: NDArray[Any], limit: int = 20, indent: int = 0) -> str:
    """NumPy data in the style of arrays. Axes longer than `limit` are shortened."""
    return _format_nested(_truncate_axes(data, limit), data.shape, _number, indent)


def format_excerpt(array: ArrayBase, excerpt: NDArray[Any], shape: Shape, indent: int = 0) -> str:
    """The text of an array, from the shown indices of each axis of its `numpy()`, which has `shape`."""
    if isinstance(array, Nested) and array.descriptor.is_jit:
        excerpt, shape = np.moveaxis(excerpt, -1, 0), (shape[-1], *shape[:-1])
    if array.descriptor.kind is QUATERNION:
        return _format_nested(excerpt, shape[:-1], lambda q: _with_units(q, ("i", "j", "k", "")), indent)
    return _format_nested(excerpt, shape, _number, indent)


def format_array(array: ArrayBase, limit: int = 20, indent: int = 0) -> str:
    """The elements of `array`, which this evaluates. Lines after the first are indented by `indent`."""
    if any(node.flags & SYMBOLIC for node in list_held_nodes(list_flat_arrays(array))):
        return f"<symbolic {type(array).__name__}>"
    try:
        with tape.set_tracking(False, None):  # text has no derivative to lose
            data = np.asarray(array) if isinstance(array, Flat) else array.numpy()
    except SizeError:
        return "[ragged array]"
    return format_excerpt(array, _truncate_axes(data, limit), data.shape, indent)


@extends(ArrayBase)
class _Printing:
    def __str__(self: Any) -> str:
        return format_array(self)
