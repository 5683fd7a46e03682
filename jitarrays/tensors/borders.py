"""`pad` and `roll`: reading a tensor beyond its borders. Both fuse into the kernel that uses them."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import INT64, UINT32
from codegen.ir.node import TRACKED, Node, constant, extent, scalar
from codegen.ir.ops import ADD, MAXIMUM, MINIMUM, MOD, SELECT, TRUE, both, cast, reroute
from codegen.library.roll import Roll
from jitarrays.arrays.base import class_of, is_number_list
from jitarrays.arrays.construction import is_foreign_array
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import SEQUENCES
from jitarrays.tensors.arranging import reshape_in_order
from jitarrays.tensors.construction import as_tensor, convert_like, convert_tensor
from jitarrays.tensors.shapes import (
    Axes,
    Shape,
    count_elements,
    get_dense_strides,
    parse_integers,
    resolve_axis,
)
from jitarrays.tensors.views import View, get_coordinates


def _compute_indices(source: Shape, shape: Shape, coordinates: dict[int, Node]) -> Node:
    """For each element of `shape`, the index in `source` with these coordinates along some axes."""
    strides = get_dense_strides(source)
    others = [0 if axis in coordinates else stride for axis, stride in enumerate(strides)]
    terms = [
        coordinate if strides[axis] == 1 else coordinate * extent(strides[axis])
        for axis, coordinate in coordinates.items()
    ]
    if any(others):
        terms.append(View(shape, others).indices())
    return sum(terms[1:], terms[0])


@operation
def roll(value: Any, shift: Axes, axis: Axes = None) -> Any:
    """A tensor moved on by `shift` along `axis`, or in C order for None. What leaves comes round again."""
    tensor, shifts = as_tensor(value), parse_integers(shift, "the shift")
    shape = (tensor.size,) if axis is None else tensor.shape
    axes = [resolve_axis(i, len(shape)) for i in parse_integers(0 if axis is None else axis, "the axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise OperandError(f"Got {len(shifts)} shifts for {len(axes)} axes.")
    totals = dict.fromkeys(axes, 0)
    for i in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        totals[axes[i % len(axes)]] += shifts[i % len(shifts)]
    if not tensor.size or not totals:
        return convert_like(value, +tensor)
    library_call = Roll(tuple(sorted(totals)))
    distances = [totals[i] % shape[i] for i in library_call.axes]
    parts = [library_call.make_node(x, shape, distances) for x in tensor.parts(whole=True)]
    return convert_like(value, tensor.of(parts, tensor.shape))


def _clamp_coordinate(coordinate: Node, before: int, length: int) -> Node:
    start = scalar(UINT32, before)
    return MINIMUM(MAXIMUM(coordinate, start) - start, extent(length) - 1)


def _wrap_coordinate(coordinate: Node, before: int, period: int) -> Node:
    """`(coordinate - before) % period`."""
    dtype = UINT32 if coordinate.size + period < 2**32 else INT64
    return MOD(cast(coordinate, dtype) + scalar(dtype, -before % period), scalar(dtype, period))


def _mirror_coordinate(coordinate: Node, before: int, period: int, turn: int) -> Node:
    phase = _wrap_coordinate(coordinate, before, period)
    return cast(MINIMUM(phase, scalar(phase.dtype, turn) - phase), UINT32)


# From a coordinate in the result, the leading padding and the length, to the coordinate in the tensor.
_MODES: dict[str, Callable[[Node, int, int], Node]] = {
    "constant": lambda coordinate, before, n: coordinate - scalar(UINT32, before),
    "edge": _clamp_coordinate,
    "wrap": lambda coordinate, before, n: cast(_wrap_coordinate(coordinate, before, n), UINT32),
    "reflect": lambda coordinate, before, n: _mirror_coordinate(
        coordinate, before, max(2 * n - 2, 1), 2 * n - 2
    ),
    "symmetric": lambda coordinate, before, n: _mirror_coordinate(coordinate, before, 2 * n, 2 * n - 1),
}


def _is_sequence(value: Any) -> bool:
    return (
        isinstance(value, SEQUENCES)
        or is_number_list(value)
        or (is_foreign_array(value) and np.ndim(value) > 0)
    )


def _parse_pairs(value: Any, ndim: int, role: str) -> list[list[Any]]:
    """A value for each end of each axis."""

    def spread(given: Any, count: int) -> list[Any]:
        items = list(given) if _is_sequence(given) else [given]
        if len(items) not in (1, count):
            raise OperandError(
                f"As {role}, give one number, one pair (before, after), or {ndim} pairs, not {value!r}."
            )
        return items * count if len(items) == 1 else items

    has_rows = _is_sequence(value) and all(map(_is_sequence, value))
    return [spread(row, 2) for row in spread(value if has_rows else [value], ndim)]


@operation
def pad(value: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    """A tensor with `pad_width` more elements before and after it: one number, one pair, or a pair per axis.

    `mode` is "constant", "edge", "wrap", "reflect" (without repeating the border) or "symmetric" (with).
    `constant_values` is given like the widths, or as a tensor with one element.
    """
    tensor = as_tensor(value)
    if mode not in _MODES:
        raise OperandError(f"The mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}.")
    source, cls = tensor.shape, class_of(tensor.descriptor)
    widths = [
        parse_integers(pair, "the widths") for pair in _parse_pairs(pad_width, len(source), "the widths")
    ]
    if any(min(pair) < 0 for pair in widths):
        raise OperandError(f"A width cannot be negative, but got {pad_width}. Slice the tensor to crop it.")
    shape = tuple(length + sum(pair) for length, pair in zip(source, widths, strict=True))
    axes = [axis for axis, pair in enumerate(widths) if any(pair)]
    if mode != "constant" and any(source[axis] == 0 for axis in axes):
        raise OperandError(f"The mode {mode!r} cannot extend an empty axis of the shape {source}.")
    if not count_elements(shape) or not axes:
        return convert_like(value, tensor.reshaped(shape))

    coordinates = {i: _MODES[mode](get_coordinates(shape, i), widths[i][0], source[i]) for i in axes}
    inside = {i: coordinates[i] < extent(source[i]) for i in axes} if mode == "constant" else {}
    indices, mask = _compute_indices(source, shape, coordinates), reduce(both, inside.values(), TRUE)
    parts = [memory.gather(part, indices, mask) for part in tensor.parts(whole=True)]
    if mode == "constant" and tensor.size:  # the transpose of a write to a slice is a view, which fuses
        strides = get_dense_strides(shape)
        interior = memory.strided(
            source, strides, sum(w[0] * s for w, s in zip(widths, strides, strict=True))
        )
        for i, part in enumerate(tensor.parts(whole=True)):
            if part.flags == TRACKED:
                zeros = constant(part.dtype, 0, count_elements(shape))
                parts[i] = reroute(parts[i], memory.scatter(zeros, part, interior, TRUE, ADD, unique=True))
    fills = _parse_pairs(constant_values, len(source), "values")
    for axis, is_inside in inside.items():  # later axes take the corners
        is_before = get_coordinates(shape, axis) < scalar(UINT32, widths[axis][0])
        ends = [reshape_in_order(convert_tensor(cls, fill), ()).parts() for fill in fills[axis]]
        parts = [SELECT(is_inside, x, SELECT(is_before, a, b)) for x, a, b in zip(parts, *ends, strict=True)]
    return convert_like(value, tensor.of(parts, shape))
