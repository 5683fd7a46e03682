"""Selecting elements by index, by mask or by diagonal."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, INT64, UINT32
from codegen.ir.ops import cast
from jitarrays.arrays.base import get_retyped_class
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.arrays.selection import find_true_indices
from jitarrays.numpy.conversion import array, asarray
from jitarrays.numpy.creation import arange, make_diagonal_offsets, meshgrid, tri, zeros_like
from jitarrays.operations import layout
from jitarrays.operations.arithmetic import clip, select
from jitarrays.tensors import arranging, borders, indexing, joining
from jitarrays.tensors.construction import to_tensor_and_axis
from jitarrays.tensors.numpy_types import convert_operands, promote_operands, to_tensors
from jitarrays.tensors.shapes import get_dense_strides, parse_integers, with_axis
from jitarrays.tensors.tensor import HOST, get_array_class

__all__ = [
    *("argwhere", "choose", "compress", "delete", "diag", "diag_indices", "diag_indices_from", "diagflat"),
    *("diagonal", "extract", "flatnonzero", "insert", "ix_", "nonzero"),
    *("ravel_multi_index", "take", "take_along_axis", "trace", "tril", "tril_indices", "tril_indices_from"),
    *("triu", "triu_indices", "triu_indices_from", "unravel_index"),
]


def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    """The slices of `a` at `indices` along `axis`. `mode` is "raise", "wrap" or "clip"."""
    if mode not in ("raise", "wrap", "clip"):
        raise OperandError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}.")
    a, converted = convert_operands([asarray(a) if category(type(a)) else a, indices])
    if mode != "raise":
        a, axis = to_tensor_and_axis(a, axis)
        length, converted = (
            a.shape[axis],
            asarray(converted, INT64, device=a.device),
        )
        return a.take(converted % length if mode == "wrap" else clip(converted, 0, length - 1), axis)
    return a.take(indices if isinstance(indices, (list, tuple, range)) else converted, axis)


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    """For each line of `arr` along `axis`, its elements at the matching line of `indices`."""
    arr, indices = to_tensors(arr, indices)
    return indexing.take_along_axis(arr, indices, axis)


def flatnonzero(a: Any) -> Any:
    """The flat indices of the nonzero elements. This evaluates `a`, to count them."""
    mask = asarray(asarray(a), BOOL)
    descriptor = mask.descriptor if mask.descriptor.is_jit else mask.descriptor._replace(backend=HOST)
    offsets = find_true_indices(get_array_class(descriptor).of(mask.get_real_node()))
    return get_retyped_class(mask, UINT32).of([cast(offsets, INT64)], (offsets.size,))


def _split_offsets(offsets: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    return tuple(
        offsets // stride % length for stride, length in zip(get_dense_strides(shape), shape, strict=True)
    )


def nonzero(a: Any) -> tuple[Any, ...]:
    """The indices of the nonzero elements, as one tensor for each axis."""
    a = asarray(a)
    if not a.ndim:
        raise OperandError("nonzero() needs a tensor with at least one axis.")
    return (flatnonzero(a),) if a.ndim == 1 else _split_offsets(flatnonzero(a), a.shape)


def argwhere(a: Any) -> Any:
    """The indices of the nonzero elements, with one row for each element."""
    a = asarray(a)
    return joining.stack(nonzero(a), 1) if a.ndim else flatnonzero(a)[:, None][:, :0]


def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    """The index along each axis of `shape` for the flat `indices`."""
    indices, shape = asarray(indices), parse_integers(shape, "the shape")
    offsets = arange(math.prod(shape), device=indices.device)
    return _split_offsets(_look_up(offsets, indices), shape)


def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    """The flat index in the shape `dims` for the indices along each of its axes."""
    indices, dims = to_tensors(*multi_index), parse_integers(dims, "dims")
    if len(indices) != len(dims):
        raise OperandError(f"multi_index has {len(indices)} items, but dims has {len(dims)}.")
    axes = zip(indices, dims, get_dense_strides(dims), strict=True)
    return sum(_look_up(arange(length, device=x.device), x) * stride for x, length, stride in axes)


def _look_up(table: Any, indices: Any) -> Any:
    """`table[indices]`, where a negative index is out of range too."""
    if not indices.dtype.is_integer:
        raise OperandError(f"Indices must be integers, not {indices.dtype}.")
    return table[select(indices < 0, len(table), asarray(indices, INT64))]


def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    """The slices of `a` along `axis` for which the vector `condition` holds."""
    condition, a = to_tensors(condition, a)
    if condition.ndim != 1:
        raise OperandError(f"condition must have one axis, not the shape {condition.shape}.")
    return a.take(flatnonzero(condition), axis)


def extract(condition: Any, arr: Any) -> Any:
    """The elements of `arr` for which `condition` holds."""
    condition, arr = to_tensors(condition, arr)
    return compress(condition.ravel(), arr)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    """`arr` without the slices along `axis` that `obj` indexes."""
    arr, axis = to_tensor_and_axis(asarray(arr) if isinstance(obj, slice) else to_tensors(arr, obj)[0], axis)
    is_deleted = zeros_like(arr, BOOL, shape=arr.shape[axis])
    is_deleted[list(obj) if isinstance(obj, tuple) else obj] = True
    return compress(~is_deleted, arr, axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    """`arr` with `values` inserted before the indices `obj` along `axis`. `obj` is read on the host."""
    arr, values = to_tensors(arr, values)
    arr, axis = to_tensor_and_axis(arr, axis)
    length, values = arr.shape[axis], array(values, arr.dtype, ndmin=arr.ndim)
    indices = np.asarray(range(length)[obj] if isinstance(obj, slice) else obj)
    indices = np.flatnonzero(indices) if indices.dtype == bool else indices
    values = values if indices.ndim else arranging.moveaxis(values, 0, axis)
    count = values.shape[axis] if indices.size == 1 else indices.size
    values = arranging.broadcast_to(values, with_axis(arr.shape, axis, count))
    order = np.insert(np.arange(length), indices.ravel().tolist(), length + np.arange(count))
    return layout.concat([arr, values], axis).take(order, axis)


def ix_(*args: Any) -> tuple[Any, ...]:
    """Index tensors that select the cross product of the index or mask vectors `args`."""
    vectors = [
        flatnonzero(x) if x.dtype is BOOL else x if x.size else asarray(x, INT64) for x in to_tensors(*args)
    ]
    if any(x.ndim != 1 for x in to_tensors(*args)):
        raise OperandError("Each argument of ix_() must have one axis.")
    return meshgrid(*vectors, sparse=True, indexing="ij")


def choose(a: Any, choices: Any) -> Any:
    """For each element of `a`, that of the choice which it indexes."""
    a, *choices = to_tensors(a, *choices)
    choices = promote_operands(choices)
    selector = _look_up(arange(len(choices), device=a.device), asarray(a, INT64) if a.dtype is BOOL else a)
    result = select(selector == 0, choices[0], choices[0])
    for index, choice in enumerate(choices[1:], 1):
        result = select(selector == index, choice, result)
    return result


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """The diagonals of the matrices that span `axis1` and `axis2`, along a new last axis."""
    a = arranging.moveaxis(asarray(a), (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
    rows, columns = a.shape[-2:]
    return a.reshape((*a.shape[:-2], rows * columns))[..., : min(rows, columns) * columns : columns + 1]


def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    """The sum of `diagonal`."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


def diag(v: Any, k: int = 0) -> Any:
    """Diagonal `k` of a matrix, or the matrix with the vector `v` on that diagonal."""
    v = asarray(v)
    if v.ndim not in (1, 2):
        raise OperandError(f"Expected one or two axes, not the shape {v.shape}.")
    if v.ndim == 2:
        return diagonal(v, k)
    row = borders.pad(v, (max(k, 0), max(-k, 0))) if k else v
    return select(make_diagonal_offsets(v, len(row), None, k) == 0, row, False)


def diagflat(v: Any, k: int = 0) -> Any:
    """The matrix with all elements of `v` on diagonal `k`."""
    return diag(asarray(v).ravel(), k)


def _get_diagonal_offsets(m: Any, k: int) -> Any:
    if not m.ndim:
        raise OperandError("A triangle needs a tensor with at least one axis.")
    return make_diagonal_offsets(m, m.shape[-2:][0], m.shape[-1], k)


def tril(m: Any, k: int = 0) -> Any:
    """The matrices `m` with zeros above diagonal `k`."""
    m = asarray(m)
    return select(_get_diagonal_offsets(m, k) <= 0, m, False)


def triu(m: Any, k: int = 0) -> Any:
    """The matrices `m` with zeros below diagonal `k`."""
    m = asarray(m)
    return select(_get_diagonal_offsets(m, k) >= 0, m, False)


def tril_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Any, ...]:
    """The indices on and below diagonal `k` of a matrix of `n` rows and `m` columns."""
    return nonzero(tri(n, m, k, BOOL))


def triu_indices(n: int, k: int = 0, m: int | None = None) -> tuple[Any, ...]:
    """The indices on and above diagonal `k` of a matrix of `n` rows and `m` columns."""
    return nonzero(~tri(n, m, k - 1, BOOL))


def diag_indices(n: int, ndim: int = 2) -> tuple[Any, ...]:
    """The indices of the main diagonal of a tensor with `ndim` axes of length `n`."""
    return tuple(arange(n) for _ in range(ndim))


def _get_matrix_shape(arr: Any) -> tuple[int, int]:
    if len(shape := asarray(arr).shape) != 2:
        raise OperandError(f"arr must have two axes, not the shape {shape}.")
    return shape


def tril_indices_from(arr: Any, k: int = 0) -> tuple[Any, ...]:
    """`tril_indices` for the shape of the matrix `arr`, on its device."""
    return nonzero(make_diagonal_offsets(asarray(arr), *_get_matrix_shape(arr), k) <= 0)


def triu_indices_from(arr: Any, k: int = 0) -> tuple[Any, ...]:
    """`triu_indices` for the shape of the matrix `arr`, on its device."""
    return nonzero(make_diagonal_offsets(asarray(arr), *_get_matrix_shape(arr), k) >= 0)


def diag_indices_from(arr: Any) -> tuple[Any, ...]:
    """`diag_indices` for the shape of `arr`, on its device."""
    arr = asarray(arr)
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise OperandError(f"arr must have two or more axes of equal length, not the shape {arr.shape}.")
    return tuple(arange(length, device=arr.device) for length in arr.shape)
