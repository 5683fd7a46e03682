"""Giving the elements of a tensor another shape or order. All of these are views."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir.dtypes import UINT32
from jitarrays.arrays.base import Nested, class_of
from jitarrays.arrays.descriptor import COMPLEX, TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.geometry.matrices import Matrix, diag, trace
from jitarrays.operations import layout, reductions
from jitarrays.operations.creation import arange, zeros
from jitarrays.tensors.construction import as_tensor, convert_tensor, to_tensor_and_axis
from jitarrays.tensors.indexing import take
from jitarrays.tensors.shapes import (
    Axes,
    Shape,
    can_broadcast,
    infer_shape,
    parse_integers,
    resolve_axes,
    resolve_axis,
    with_axis,
)
from jitarrays.tensors.tensor import Tensor, get_array_class
from jitarrays.tensors.views import View, broadcast_node, permute_node


def permute_axes(tensor: Tensor, axes: Any) -> Any:
    """`tensor` with its axes in the given order."""
    if list(axes) == sorted(axes):
        return tensor.mark_view(+tensor)
    shape, axes = tensor.shape, tuple(axes)
    parts = [permute_node(part, shape, axes) for part in tensor.parts(whole=True)]
    return tensor.mark_view(tensor.of(parts, tuple([shape[axis] for axis in axes])))


@operation
def transpose(value: Any, /, axes: Axes = None) -> Any:
    """A tensor with its axes in the order `axes`, by default reversed; or the transpose of a matrix."""
    if isinstance(value, Matrix) and axes is None:
        return value.T
    tensor = as_tensor(value)
    order = range(tensor.ndim)[::-1] if axes is None else resolve_axes(axes, tensor.ndim)
    if len(order) != tensor.ndim:
        raise OperandError(f"The axes {axes} must name each axis of the shape {tensor.shape} once.")
    return permute_axes(tensor, order)


@operation
def moveaxis(arg: Any, /, source: Axes, destination: Axes) -> Any:
    """A tensor with the axes `source` moved to `destination`, and the others in their old order."""
    tensor = as_tensor(arg)
    sources, destinations = resolve_axes(source, tensor.ndim), resolve_axes(destination, tensor.ndim)
    if len(sources) != len(destinations):
        raise OperandError(f"The source {source} and the destination {destination} must name as many axes.")
    order = [axis for axis in range(tensor.ndim) if axis not in sources]
    for destination, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(destination, axis)
    return permute_axes(tensor, order)


@operation
def swapaxes(value: Any, /, axis1: int, axis2: int) -> Any:
    """A tensor with two axes exchanged."""
    tensor = as_tensor(value)
    order, i, j = list(range(tensor.ndim)), resolve_axis(axis1, tensor.ndim), resolve_axis(axis2, tensor.ndim)
    order[i], order[j] = j, i
    return permute_axes(tensor, order)


@operation
def squeeze(value: Any, /, axis: Axes = None) -> Any:
    """A tensor without the given axes of length 1, by default without all such."""
    tensor = as_tensor(value)
    shape = tensor.shape
    axes = (
        [i for i, length in enumerate(shape) if length == 1]
        if axis is None
        else resolve_axes(axis, len(shape))
    )
    if any(shape[i] != 1 for i in axes):
        raise OperandError(f"Only axes of length 1 can go, but got the axis {axis} of the shape {shape}.")
    return tensor.mark_view(tensor.reshaped(tuple(n for i, n in enumerate(shape) if i not in axes)))


@operation
def expand_dims(value: Any, /, axis: Axes) -> Any:
    """A tensor with new axes of length 1, at the indices `axis` of the result."""
    tensor = as_tensor(value)
    shape = list(tensor.shape)
    for new_axis in sorted(resolve_axes(axis, len(shape) + len(parse_integers(axis, "the axis")))):
        shape.insert(new_axis, 1)
    return tensor.mark_view(tensor.reshaped(tuple(shape)))


@operation
def broadcast_to(value: Any, /, shape: Axes) -> Any:
    """A tensor repeated along its new axes and those of length 1, so that it has `shape`."""
    tensor, lengths = as_tensor(value), parse_integers(shape, "the shape")
    if not can_broadcast(tensor.shape, lengths):
        raise OperandError(f"The shape {tensor.shape} does not broadcast to {lengths}.")
    parts = [broadcast_node(part, tensor.shape, lengths) for part in tensor.parts(whole=True)]
    return tensor.mark_view(tensor.of(parts, lengths))


@operation
def flip(value: Any, /, axis: Axes = None) -> Any:
    """A tensor in the opposite order along the given axes, by default along all."""
    tensor = as_tensor(value)
    axes = range(tensor.ndim) if axis is None else resolve_axes(axis, tensor.ndim)
    return tensor[tuple(slice(None, None, -1 if i in axes else 1) for i in range(tensor.ndim))]


@layout.reverse.override(TENSOR)
def _reverse(value: Any, axis: int = 0) -> Any:
    return flip(value, axis) if isinstance(value, Tensor) else layout.reverse.general(value, axis)


def reshape_in_order(tensor: Tensor, shape: Any, order: str = "C") -> Any:
    """The elements in another shape, read and written with the last or, for "F", the first axis fastest."""
    lengths = infer_shape(shape, tensor.shape)
    if order in ("A", "C") or layout.is_row_major(order):
        return tensor.mark_view(tensor.reshaped(lengths))
    return tensor.mark_view(transpose(transpose(tensor).reshaped(lengths[::-1])))


@layout.ravel.override(TENSOR)
def _ravel(array: Any, order: str = "A") -> Any:
    return reshape_in_order(as_tensor(array), -1, order).array


@layout.unravel.override(TENSOR)
def _unravel(dtype: Any, array: Any, order: str = "A") -> Any:
    line = _ravel(array)
    return dtype(line) if issubclass(dtype, Tensor) else layout.unravel(dtype, line, order)


@layout.reshape.override(TENSOR)
def _reshape(*args: Any, **options: Any) -> Any:
    return _reshape_as(*layout.with_class(args, options), **options)


def _reshape_as(dtype: Any, value: Any, shape: Any, order: str = "A", shrink: bool = False) -> Any:
    if shrink:
        raise OperandError("A tensor cannot shrink. Take a slice of it instead.")
    if isinstance(value, (list, tuple)) and dtype in (None, type(value)):
        return layout.reshape.general(value, shape, order)
    if dtype is not None and not issubclass(dtype, Tensor):
        return layout.reshape(dtype, _ravel(value), shape, order)
    if isinstance(value, Nested) and (value.descriptor.kind is not COMPLEX or dtype.dtype.kind != "c"):
        value, order = layout.ravel(value, order), "C"  # `order` says whether the components interleave
    return reshape_in_order(convert_tensor(dtype, value) if dtype else value, shape, order)


def _parse_counts(value: Any, role: str) -> Shape:
    counts = parse_integers(value, role)
    if min(counts, default=0) < 0:
        raise OperandError(f"A count cannot be negative, but got {value}.")
    return counts


def _repeat_by_broadcast(tensor: Tensor, shape: Shape, spread: Shape, result: Shape) -> Any:
    """`tensor` seen in `shape`, broadcast to `spread`, and then seen in the shape `result`."""
    return tensor.viewed(lambda view: view.broadcast_to(spread), shape).reshaped(result)


@layout.tile.override(TENSOR)
def _tile(value: Any, reps: Any) -> Any:
    counts = _parse_counts(reps, "the counts")
    if not isinstance(value, Tensor):
        return layout.tile.general(value, counts)
    ndim = max(len(counts), value.ndim)
    pairs = list(zip(*((1,) * (ndim - len(x)) + x for x in (counts, value.shape)), strict=True))
    shape = tuple(n for _, length in pairs for n in (1, length))
    return _repeat_by_broadcast(value, shape, sum(pairs, ()), tuple(map(math.prod, pairs)))


@layout.repeat.override(TENSOR)
def _repeat(value: Any, repeats: Any, axis: int | None = None) -> Any:
    repeats = _ravel(repeats) if isinstance(repeats, Tensor) else repeats
    if not isinstance(value, Tensor):
        return layout.repeat.general(value, repeats, axis)
    tensor, axis = to_tensor_and_axis(value, axis)
    shape, length = tensor.shape, tensor.shape[axis]
    if not category(type(repeats)) and len(repeats) != 1:
        indices = arange(get_array_class(tensor.descriptor.with_dtype(UINT32)), length)
        return take(tensor, as_tensor(layout.repeat(indices, repeats)), axis)
    (count,) = _parse_counts(repeats, "the count")
    lengths = (length, 1), (length, count), (length * count,)
    return _repeat_by_broadcast(tensor, *(with_axis(shape, axis, *each) for each in lengths))


@layout.meshgrid.override(TENSOR)
def _meshgrid(*lines: Any, indexing: str = "xy") -> Any:
    """As in NumPy, the grids of tensors keep their shape."""
    arrays = [_ravel(line) for line in lines]
    shape = [len(array) for array in arrays]
    if indexing == "xy":
        shape[:2] = shape[1::-1]
    grids = layout.meshgrid(*arrays, indexing=indexing)
    return (
        as_tensor(grids) if len(lines) == 1 else tuple(reshape_in_order(as_tensor(x), shape) for x in grids)
    )


def _diagonal(tensor: Tensor) -> Any:
    """The diagonal of the first two axes, as the first axis."""
    if tensor.ndim < 2:
        raise OperandError(f"Expected a tensor with at least two axes, not the shape {tensor.shape}.")
    shape = (min(tensor.shape[:2]), *tensor.shape[2:])
    return tensor.viewed(lambda view: View(shape, [sum(view.strides[:2]), *view.strides[2:]], view.offset))


@diag.override(TENSOR)
def _diag(value: Any, /) -> Any:
    if value.ndim not in (1, 2):
        raise OperandError(f"Expected a tensor with one or two axes, not the shape {value.shape}.")
    if value.ndim == 2:
        return _diagonal(value)
    n = len(value)
    square = zeros(class_of(value.descriptor), n * n)
    square[:: n + 1] = value
    return square.reshaped((n, n))


@trace.override(TENSOR)
def _trace(matrix: Any, /) -> Any:
    return reductions.sum(_diagonal(matrix), axis=0)
