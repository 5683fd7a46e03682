"""Reductions and cumulative reductions, with and without NaNs."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir.dtypes import BOOL, FLOAT32, UINT8
from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.data_types import result_type
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.operations import scans
from jitarrays.operations.arithmetic import isnan, select
from jitarrays.operations.reductions import ReduceOp
from jitarrays.tensors import arranging, borders
from jitarrays.tensors.numpy_types import cast_to_inexact, to_tensors
from jitarrays.tensors.shapes import resolve_axis

__all__ = [
    *("all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum"),
    *("cumulative_prod", "cumulative_sum", "max", "mean", "min", "nanargmax", "nanargmin", "nancumprod"),
    *("nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "prod", "ptp"),
    *("std", "sum", "var"),
]

_add, _multiply, _minimum, _maximum = map(get_ufunc, ("add", "multiply", "minimum", "maximum"))


def _broadcast_mask(a: Any, mask: Any) -> tuple[Any, Any]:
    a, mask = to_tensors(a, mask)
    return a, arranging.broadcast_to(asarray(mask, BOOL), a.shape)


def _fill_excluded(a: Any, mask: Any, fill_value: Any) -> Any:
    """`a` as a tensor, with `fill_value` where `mask` is false."""
    if mask is True:
        return asarray(a)
    a, mask = _broadcast_mask(a, mask)
    return select(mask, a, type(a)(fill_value))


def _fill_nan(a: Any, fill_value: Any) -> Any:
    a = asarray(a)
    return select(isnan(a), fill_value, a) if a.dtype.kind in "fc" else a


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """The sum along `axis`. Integers are widened to 64 bits unless `dtype` is given."""
    total = _fill_excluded(a, where, 0).sum(axis, dtype, keepdims=keepdims)
    return total if initial is None else _add(total, type(total)(initial))


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """The product along `axis`. Integers are widened to 64 bits unless `dtype` is given."""
    product = _fill_excluded(a, where, 1).prod(axis, dtype, keepdims=keepdims)
    return product if initial is None else _multiply(product, type(product)(initial))


def _reduce_extreme(name: str, a: Any, axis: Any, keepdims: bool, initial: Any, where: Any) -> Any:
    if initial is None:
        if where is not True:
            raise OperandError(f"{name}() has no identity, so `where` needs `initial`.")
        return getattr(asarray(a), name)(axis, keepdims=keepdims)
    a = _fill_excluded(a, where, initial)
    extreme = getattr(a, name)(axis, keepdims=keepdims) if a.size else a.any(axis, keepdims=keepdims)
    initial = type(a)(initial)
    if not a.size:
        return +arranging.broadcast_to(initial, extreme.shape)
    return (_minimum if name == "min" else _maximum)(extreme, initial)


def min(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
    """The minimum along `axis`. NaN propagates."""
    return _reduce_extreme("min", a, axis, keepdims, initial, where)


def max(a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Any:
    """The maximum along `axis`. NaN propagates."""
    return _reduce_extreme("max", a, axis, keepdims, initial, where)


amin, amax = min, max


def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The maximum less the minimum along `axis`."""
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def all(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    """Whether all elements along `axis` are nonzero."""
    return _fill_excluded(a, where, 1).all(axis, keepdims=keepdims)


def any(a: Any, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    """Whether an element along `axis` is nonzero."""
    return _fill_excluded(a, where, 0).any(axis, keepdims=keepdims)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The number of nonzero elements along `axis`."""
    return asarray(asarray(a), BOOL).sum(axis, keepdims=keepdims)


def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The index of the first minimum along `axis`, or its flat index for None."""
    return asarray(a).argmin(axis, keepdims=keepdims)


def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """The index of the first maximum along `axis`, or its flat index for None."""
    return asarray(a).argmax(axis, keepdims=keepdims)


def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    """The mean along `axis`. That of integers is float64."""
    if where is True:
        return asarray(a).mean(axis, dtype, keepdims=keepdims)
    a, mask = _broadcast_mask(cast_to_inexact(to_tensors(a, where)[0], dtype), where)
    wide = asarray(a, result_type(a.dtype, FLOAT32))  # the count may overflow 16 bits
    total = sum(wide, axis, keepdims=keepdims, where=mask)
    return asarray(total / count_nonzero(mask, axis, keepdims=keepdims), dtype or a.dtype)


def _make_deviation(name: str, summary: str, ignores_nan: bool = False) -> Any:
    def compute(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        correction: float | None = None,
    ) -> Any:
        if ddof and correction is not None:
            raise OperandError("Pass either ddof or correction, not both.")
        a, mask = (asarray(a), True) if where is True else _broadcast_mask(a, where)
        if ignores_nan:
            a, mask = _fill_nan(a, 0), ~isnan(a) & mask
        options = {"ddof": ddof if correction is None else correction, "where": mask}
        result = getattr(a, name)(axis, dtype, keepdims=keepdims, **options)
        if ignores_nan:
            return select(count_nonzero(mask, axis, keepdims=keepdims) > options["ddof"], result, math.nan)
        return result

    compute.__name__ = compute.__qualname__ = "nan" * ignores_nan + name
    compute.__doc__ = f"{summary} The divisor is the element count less `ddof`, or `correction`."
    return compute


var = _make_deviation("var", "The variance along `axis`.")
std = _make_deviation("std", "The standard deviation along `axis`.")
nanvar = _make_deviation("var", "The variance along `axis`, ignoring NaN.", ignores_nan=True)
nanstd = _make_deviation("std", "The standard deviation along `axis`, ignoring NaN.", ignores_nan=True)


def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The sum along `axis`, ignoring NaN."""
    return sum(_fill_nan(a, 0), axis, dtype, keepdims=keepdims)


def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The product along `axis`, ignoring NaN."""
    return prod(_fill_nan(a, 1), axis, dtype, keepdims=keepdims)


def nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The mean along `axis`, ignoring NaN."""
    return mean(a, axis, dtype, keepdims=keepdims, where=~isnan(asarray(a)))


def _restore_nan(extreme: Any, a: Any, axis: Any, keepdims: bool) -> Any:
    if not extreme.dtype.is_float:
        return extreme
    return select(isnan(asarray(a)).all(axis, keepdims=keepdims), math.nan, extreme)


def nanmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The minimum along `axis`, which is NaN only if all elements are."""
    return _restore_nan(min(_fill_nan(a, math.inf), axis, keepdims=keepdims), a, axis, keepdims)


def nanmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The maximum along `axis`, which is NaN only if all elements are."""
    return _restore_nan(max(_fill_nan(a, -math.inf), axis, keepdims=keepdims), a, axis, keepdims)


def _fill_nan_for_search(a: Any, axis: Any, fill_value: float) -> Any:
    if isnan(asarray(a)).all(axis).any():
        raise OperandError(f"A slice along axis {axis} has only NaNs, so its extreme has no index.")
    return _fill_nan(a, fill_value)


def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """As `argmin`, ignoring NaN. This evaluates `a`, to raise if a slice has only NaNs."""
    return argmin(_fill_nan_for_search(a, axis, math.inf), axis, keepdims=keepdims)


def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """As `argmax`, ignoring NaN. This evaluates `a`, to raise if a slice has only NaNs."""
    return argmax(_fill_nan_for_search(a, axis, -math.inf), axis, keepdims=keepdims)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """The cumulative sum along `axis`, or of the flattened tensor for None."""
    return asarray(a).cumsum(axis, dtype)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """The cumulative product along `axis`, or of the flattened tensor for None."""
    return asarray(a).cumprod(axis, dtype)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """As `cumsum`, ignoring NaN."""
    return cumsum(_fill_nan(a, 0), axis, dtype)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
    """As `cumprod`, ignoring NaN."""
    return cumprod(_fill_nan(a, 1), axis, dtype)


def _accumulate(scan: Any, x: Any, axis: int | None, dtype: Any, initial: int | None) -> Any:
    x = asarray(x)
    if axis is None and x.ndim > 1:
        raise OperandError(f"`axis` is required for a tensor of shape {x.shape}.")
    result = scan(x if x.ndim else x.ravel(), axis, dtype)
    if initial is None:
        return result
    axis = resolve_axis(axis or 0, result.ndim)
    return borders.pad(result, [(int(i == axis), 0) for i in range(result.ndim)], constant_values=initial)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The cumulative sum along `axis`, which starts with 0 if `include_initial` is true."""
    return _accumulate(cumsum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    """The cumulative product along `axis`, which starts with 1 if `include_initial` is true."""
    return _accumulate(cumprod, x, axis, dtype, 1 if include_initial else None)


def accumulate_extremes(op: ReduceOp, tensor: Any, axis: int) -> Any:
    """The cumulative minimum or maximum along `axis`."""
    numbers = asarray(tensor, UINT8) if tensor.dtype is BOOL else tensor
    return asarray(scans.prefix_reduce(op, numbers, axis, exclusive=False), tensor.dtype)
