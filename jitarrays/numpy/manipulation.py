"""Reshaping, reordering, joining and splitting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import make_range
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.output import get_numpy_shape
from jitarrays.operations import layout
from jitarrays.tensors import arranging, borders, joining
from jitarrays.tensors.numpy_types import get_result_dtype, promote_operands, to_tensors
from jitarrays.tensors.shapes import Shape, common_shape, count_elements, parse_integers, resolve_axes

__all__ = [
    *("append", "array_split", "atleast_1d", "atleast_2d", "atleast_3d", "block", "broadcast_arrays"),
    *("broadcast_shapes", "broadcast_to", "column_stack", "concat", "concatenate", "dsplit", "dstack"),
    *("expand_dims", "flip", "fliplr", "flipud", "hsplit", "hstack", "matrix_transpose", "moveaxis", "ndim"),
    *("pad", "permute_dims", "ravel", "repeat", "reshape", "roll", "rot90", "shape", "size", "split"),
    *("squeeze", "stack", "swapaxes", "tile", "transpose", "unstack", "vsplit", "vstack"),
    *("c_", "r_", "resize"),
]


def shape(a: Any) -> Shape:
    """The length of each axis."""
    return get_numpy_shape(a) if isinstance(a, ArrayBase) else asarray(a).shape


def ndim(a: Any) -> int:
    """The number of axes."""
    return asarray(a).ndim if not isinstance(a, ArrayBase) else a.ndim - (a.dtype is not a.descriptor.dtype)


def size(a: Any, axis: int | None = None) -> int:
    """The number of elements, or the length of `axis`."""
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    """The elements of `a` in `shape`, of which one length may be -1. No memory is ever copied."""
    result = arranging.reshape_in_order(asarray(a), shape, order)
    return +result if copy else result


def ravel(a: Any, order: str = "C") -> Any:
    """The elements of `a` along one axis."""
    return asarray(a).ravel(order)


def transpose(a: Any, axes: Any = None) -> Any:
    """`a` with its axes in the order `axes`, by default reversed."""
    return arranging.transpose.general(asarray(a), axes)


permute_dims = transpose


def matrix_transpose(x: Any, /) -> Any:
    """`x` with its last two axes swapped."""
    return asarray(x).mT


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """`a` with the axes `source` moved to `destination`."""
    return arranging.moveaxis(asarray(a), source, destination)


def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """`a` with two axes swapped."""
    return arranging.swapaxes(asarray(a), axis1, axis2)


def squeeze(a: Any, axis: Any = None) -> Any:
    """`a` without the given axes of length 1, by default without all such."""
    return arranging.squeeze(asarray(a), axis)


def expand_dims(a: Any, axis: Any = 0) -> Any:
    """`a` with new axes of length 1, at the indices `axis` of the result."""
    return arranging.expand_dims(asarray(a), axis)


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape to which all of `shapes` broadcast."""
    return common_shape([(), *(parse_integers(each, "a shape") for each in shapes)])


def broadcast_to(array: Any, shape: Any) -> Any:
    """`array`, broadcast to `shape`."""
    return arranging.broadcast_to(asarray(array), shape)


def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """The arguments, broadcast to one shape."""
    tensors = to_tensors(*arrays)
    common = broadcast_shapes(*(x.shape for x in tensors))
    return tuple(arranging.broadcast_to(x, common) for x in tensors)


def _reshape_each(arrays: Any, get_shape: Callable[[Shape], Shape]) -> Any:
    tensors = tuple(x.reshape(get_shape(x.shape)) for x in to_tensors(*arrays))
    return tensors[0] if len(tensors) == 1 else tensors


def _prepend_axes(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def atleast_1d(*arys: Any) -> Any:
    """Each argument with at least one axis."""
    return _reshape_each(arys, lambda shape: _prepend_axes(shape, 1))


def atleast_2d(*arys: Any) -> Any:
    """Each argument with at least two axes. A vector becomes a row."""
    return _reshape_each(arys, lambda shape: _prepend_axes(shape, 2))


def atleast_3d(*arys: Any) -> Any:
    """Each argument with at least three axes. A matrix gets a last axis."""
    return _reshape_each(arys, lambda shape: shape if len(shape) > 2 else (*_prepend_axes(shape, 2), 1))


def flip(m: Any, axis: Any = None) -> Any:
    """`m` reversed along `axis`, by default along all axes."""
    return arranging.flip(asarray(m), axis)


def flipud(m: Any) -> Any:
    """`m` reversed along axis 0."""
    return flip(m, 0)


def fliplr(m: Any) -> Any:
    """`m` reversed along axis 1."""
    return flip(m, 1)


def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    """`m` rotated by `k` right angles from the first of `axes` towards the second."""
    m = asarray(m)
    first, second = resolve_axes(axes, m.ndim)
    m = flip(m, [(), second, (first, second), first][k % 4])
    return swapaxes(m, first, second) if k % 2 else m


def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """`a` shifted cyclically along `axis`, or in C order for None."""
    return borders.roll(asarray(a), shift, axis)


def pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """`array` with `pad_width` more elements at the ends of its axes. See `jitarrays.pad`."""
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        raise UnsupportedError(f"pad() with mode={mode!r}")
    return borders.pad(asarray(array), pad_width, mode, constant_values)


def tile(A: Any, reps: Any) -> Any:
    """`A` repeated `reps` times along each axis."""
    return layout.tile(asarray(A), reps)


def resize(a: Any, new_shape: Any) -> Any:
    """The elements of `a`, repeated as often as needed to fill `new_shape`. An empty `a` gives zeros."""
    a, new_shape = ravel(a), parse_integers(new_shape, "new_shape")
    count = count_elements(new_shape)
    return (tile(a, -(-count // a.size))[:count] if a.size else pad(a, (0, count))).reshape(new_shape)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each slice of `a` along `axis` repeated `repeats` times: one count, or one for each slice."""
    if category(type(repeats)):
        return asarray(a).repeat(repeats, axis)
    a, repeats = to_tensors(a, repeats)
    return a.repeat(repeats, axis)


def _promote_sequence(arrays: Any, dtype: Any = None) -> list[Any]:
    tensors = promote_operands(list(arrays))
    return tensors if dtype is None else [asarray(x, dtype) for x in tensors]


def concatenate(arrays: Any, /, axis: int | None = 0, *, dtype: Any = None) -> Any:
    """`arrays` joined along `axis`, or flattened and joined for None."""
    tensors = _promote_sequence(arrays, dtype)
    if not tensors:
        raise OperandError("Expected a sequence of one or more tensors.")
    return layout.concat([x.ravel() for x in tensors]) if axis is None else layout.concat(tensors, axis)


concat = concatenate


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    """`arr` and `values` joined along `axis`, or flattened and joined for None."""
    return concatenate([arr, values], axis)


def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    """`arrays`, which have one shape, joined along a new `axis`."""
    return joining.stack(_promote_sequence(arrays, dtype), axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The slices of `x` along `axis`."""
    return tuple(moveaxis(x, axis, 0))


def vstack(tup: Any, *, dtype: Any = None) -> Any:
    """Tensors joined along axis 0. A vector is a row."""
    return joining.vstack(_promote_sequence(tup, dtype))


def hstack(tup: Any, *, dtype: Any = None) -> Any:
    """Tensors joined along axis 1, or vectors along their only axis."""
    return joining.hstack(_promote_sequence(tup, dtype))


def dstack(tup: Any) -> Any:
    """Tensors joined along axis 2."""
    return joining.dstack(_promote_sequence(tup))


def column_stack(tup: Any) -> Any:
    """Tensors joined along axis 1. A vector is a column."""
    return joining.column_stack(_promote_sequence(tup))


class _Concatenator:
    """`numpy.r_` or `numpy.c_`: indexing joins the items, of which a slice stands for a range."""

    def __init__(self, join: Callable[[Any], Any]) -> None:
        self._join = join

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in keys):
            raise UnsupportedError("A string directive in r_ or c_")
        items = [make_range(item) if isinstance(item, slice) else item for item in keys]
        tensors = to_tensors(*items)
        dtype = get_result_dtype([x if category(type(x)) else t for x, t in zip(items, tensors, strict=True)])
        vectors = [x if x.ndim else x.ravel() for x in tensors]
        return self._join([asarray(x, dtype) for x in vectors])


r_, c_ = _Concatenator(concatenate), _Concatenator(column_stack)


def block(arrays: Any) -> Any:
    """A tensor from nested lists of blocks. The innermost lists are joined along the last axis."""

    def join_blocks(item: Any) -> tuple[Any, int]:
        if not isinstance(item, list):
            return item, 0
        blocks, depths = zip(*map(join_blocks, item), strict=True) if item else ((), ())
        if len(set(depths)) != 1:
            raise OperandError("The lists of block() must be non-empty and nested to equal depths.")
        tensors = to_tensors(*blocks)
        ndim = max(depths[0] + 1, *(x.ndim for x in tensors))
        return concatenate(
            [x.reshape(_prepend_axes(x.shape, ndim)) for x in tensors], -depths[0] - 1
        ), depths[0] + 1

    return +asarray(join_blocks(arrays)[0])


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """`ary` split along `axis` into a number of equal sections, or before each of the given indices."""
    return joining.split(asarray(ary), indices_or_sections, axis)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    """As `split`, but the sections may differ in length by one."""
    return joining.array_split(asarray(ary), indices_or_sections, axis)


def vsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along axis 0."""
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along axis 1, or along the only axis."""
    return joining.hsplit(asarray(ary), indices_or_sections)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Any]:
    """`split` along axis 2."""
    return split(ary, indices_or_sections, 2)
