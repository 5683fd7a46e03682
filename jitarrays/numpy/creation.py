"""New tensors: constants, ranges and grids."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

from codegen.ir.dtypes import FLOAT64, INT64, UINT32, DType
from codegen.ir.node import MAX_SIZE
from jitarrays.arrays.base import get_retyped_class
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.numpy.conversion import asarray, get_tensor_class
from jitarrays.operations import creation
from jitarrays.operations.arithmetic import select
from jitarrays.tensors import arranging, joining
from jitarrays.tensors.construction import cast_to
from jitarrays.tensors.numpy_types import (
    cast_to_inexact,
    get_result_dtype,
    parse_dtype,
    promote_operands,
    to_tensors,
)
from jitarrays.tensors.shapes import Shape, count_elements, parse_integers, with_axis
from jitarrays.tensors.views import get_coordinates
from jitarrays.tracing.recording import apply_symbolically

__all__ = [
    *("arange", "empty", "empty_like", "eye", "fromfunction", "full", "full_like", "geomspace", "identity"),
    *("indices", "linspace", "logspace", "meshgrid", "mgrid", "ogrid", "ones", "ones_like", "tri", "zeros"),
    *("fromiter", "zeros_like"),
]


def _get_class(dtype: Any, device: Any) -> Any:
    return get_tensor_class(FLOAT64 if dtype is None else parse_dtype(dtype), device)


def _get_class_and_shape(a: Any, dtype: Any, shape: Any, device: Any) -> tuple[Any, Any]:
    a = asarray(a)
    cls = get_tensor_class(a.dtype if dtype is None else parse_dtype(dtype), device, a)
    return cls, a.shape if shape is None else shape


def make_coordinates(model: Any, shape: Shape, axis: int, dtype: DType = INT64) -> Any:
    """Each element's index along `axis` of `shape`, as a tensor on the backend of `model`."""
    count_elements(shape)
    return cast_to(get_retyped_class(model, UINT32).of([get_coordinates(shape, axis)], shape), dtype)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """A tensor of zeros, by default float64."""
    return creation.zeros(_get_class(dtype, device), shape)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """A tensor of ones, by default float64."""
    return creation.ones(_get_class(dtype, device), shape)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """`fill_value`, broadcast to `shape`."""
    return +arranging.broadcast_to(asarray(fill_value, dtype, device=device), shape)


def zeros_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Zeros, by default with the shape, dtype and device of `a`."""
    return creation.zeros(*_get_class_and_shape(a, dtype, shape, device))


def ones_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Ones, by default with the shape, dtype and device of `a`."""
    return creation.ones(*_get_class_and_shape(a, dtype, shape, device))


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """`fill_value`, by default with the shape, dtype and device of `a`."""
    cls, shape = _get_class_and_shape(a, dtype, shape, device)
    return creation.full(cls, fill_value, shape)


empty, empty_like = zeros, zeros_like  # a constant takes no memory until it is written


def arange(start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Any:
    """The values from `start` up to but excluding `stop`, `step` apart; or from 0, given one bound."""
    bounds = [*((0, start) if stop is None else (start, stop)), 1 if step is None else step]
    is_integral = all((category(type(x)) or asarray(x).dtype.kind) in (bool, int, "i", "u") for x in bounds)
    cls = _get_class((INT64 if is_integral else FLOAT64) if dtype is None else dtype, device)
    start, stop, step = (x if category(type(x)) else asarray(x).item() for x in bounds)
    if is_integral and cls.dtype.is_integer:
        return creation.arange(cls, start, stop, step)
    if step == 0 or not math.isfinite(stop - start):
        raise OperandError(
            f"arange() needs finite bounds and a nonzero step, not {start}, {stop} and {step}."
        )
    count = -((start - stop) // step) if is_integral else math.ceil((stop - start) / step)
    counter = creation.arange(get_retyped_class(cls, FLOAT64), max(count, 0))
    return cast_to(counter * bounds[2] + bounds[0], cls.dtype)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced values from `start` to `stop`, which may be tensors, along a new `axis`."""
    if operator.index(num) < 0:
        raise OperandError(f"num must be non-negative, not {num}.")
    common = get_result_dtype([x if category(type(x)) else asarray(x) for x in (start, stop, 0.0)])
    if device is not None:
        start, stop = (asarray(x, device=device) for x in (start, stop))
    start, stop = (cast_to(x, common) for x in to_tensors(start, stop))
    interval_count, span = num - bool(endpoint), stop - start
    counter = make_coordinates(span, (num,) + (1,) * span.ndim, 0, UINT32)
    step = span / interval_count if interval_count > 0 else span * math.nan
    values = counter * (step if interval_count > 0 else span) + start
    values = select(counter == 0, start, values)  # exact even if `span` overflows
    if endpoint and num > 1:
        values = select(counter == num - 1, stop, values)
    if dtype is not None:
        values = asarray(values // 1 if parse_dtype(dtype).is_integer else values, dtype)
    values = arranging.moveaxis(values, 0, axis)
    return (values, step) if retstep else values


def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    """`base ** linspace(start, stop, num, endpoint)`."""
    return asarray(base ** linspace(start, stop, num, endpoint), dtype)


def geomspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None) -> Any:
    """`num` values in geometric progression from `start` to `stop`, which must be nonzero."""
    start, stop = map(cast_to_inexact, to_tensors(start, stop))
    if ((start == 0) | (stop == 0)).any():
        raise OperandError("A geometric progression cannot include zero.")
    ratio = stop / start
    exponents = linspace(zeros_like(ratio.real, FLOAT64), 1, num, endpoint)
    return asarray(select(exponents == 1, stop, start * ratio**exponents), dtype)


def fromfunction(function: Any, shape: Any, *, dtype: Any = FLOAT64, **kwargs: Any) -> Any:
    """`function(*indices(shape, dtype), **kwargs)`."""
    return function(*indices(shape, dtype), **kwargs)


def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    """The first `count` items of an iterable, by default all, as a vector."""
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count:
        raise OperandError(f"fromiter() got {len(items)} items, fewer than count={count}.")
    return asarray(items, dtype)


def make_diagonal_offsets(model: Any, row_count: int, column_count: int | None, k: int) -> Any:
    """`column - row - k` for each element of a matrix, on the backend of `model`. A huge `k` saturates."""
    shape = parse_integers((row_count, row_count if column_count is None else column_count), "the shape")
    k = min(max(apply_symbolically(operator.index, k), -MAX_SIZE), MAX_SIZE)
    return make_coordinates(model, shape, 1) - make_coordinates(model, shape, 0) - k


def eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, *, device: Any = None) -> Any:
    """A matrix of `N` rows and `M` columns with ones on diagonal `k`."""
    cls = _get_class(dtype, device)
    return cast_to(make_diagonal_offsets(cls, N, M, k) == 0, cls.dtype)


def identity(n: int, dtype: Any = None) -> Any:
    """The identity matrix of size `n`."""
    return eye(n, dtype=dtype)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> Any:
    """A matrix of `N` rows and `M` columns with ones on and below diagonal `k`."""
    cls = _get_class(dtype, None)
    return cast_to(make_diagonal_offsets(cls, N, M, k) <= 0, cls.dtype)


def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    """The coordinate tensors of the grid over the vectors `xi`."""
    if indexing not in ("xy", "ij"):
        raise OperandError(f"indexing must be 'xy' or 'ij', not {indexing!r}.")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][::-1] if indexing == "xy" else axes[:2]
    vectors = zip(axes, to_tensors(*xi), strict=True)
    grids = [x.reshaped(with_axis((1,) * len(axes), axis, x.size)) for axis, x in vectors]
    shape = tuple(grids[axis].size for axis in axes)
    return tuple(grids if sparse else (+arranging.broadcast_to(x, shape) for x in grids))


def indices(dimensions: Any, dtype: Any = INT64, sparse: bool = False) -> Any:
    """The index of each element of a grid along each of its axes."""
    grids = meshgrid(*(arange(n, dtype=dtype) for n in dimensions), sparse=sparse, indexing="ij")
    return grids if sparse else joining.stack(grids)


def make_range(key: slice) -> Any:
    """The values of a slice in `mgrid` or `r_`. An imaginary step is their count, with `stop` included."""
    start = 0 if key.start is None else key.start
    if isinstance(key.step, complex):
        return linspace(start, key.stop, int(abs(key.step)))
    return arange(start, key.stop, key.step)


class _Grid:
    """`numpy.mgrid` or `numpy.ogrid`: indexing with slices gives the coordinates of a grid."""

    def __init__(self, is_sparse: bool) -> None:
        self._is_sparse = is_sparse

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice):
            return make_range(key)
        grids = meshgrid(*promote_operands(list(map(make_range, key))), sparse=self._is_sparse, indexing="ij")
        return grids if self._is_sparse else joining.stack(grids)


mgrid, ogrid = _Grid(is_sparse=False), _Grid(is_sparse=True)
