"""Weighted means, quantiles, covariances and histograms."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, FLOAT64, INT64
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.autodiff.gradients import detach
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import linspace, zeros_like
from jitarrays.numpy.data_types import result_type
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.indexing import diagonal, take_along_axis
from jitarrays.numpy.manipulation import atleast_2d, broadcast_to, concatenate, moveaxis
from jitarrays.numpy.sorting import searchsorted, sort
from jitarrays.numpy.ufuncs import make_complex
from jitarrays.operations import arithmetic
from jitarrays.operations.arithmetic import clip, floor, isnan, select
from jitarrays.operations.elementary import sqrt
from jitarrays.operations.memory import scatter_add
from jitarrays.tensors import ordering
from jitarrays.tensors.numpy_types import cast_to_inexact, promote_operands, read_operand, to_tensors
from jitarrays.tensors.reductions import get_reduced_axes, get_reduced_shape, merge_axes
from jitarrays.tensors.shapes import resolve_axes

__all__ = [
    *("average", "bincount", "corrcoef", "cov", "histogram", "histogram2d", "histogramdd", "median"),
    *("nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"),
]

# From the fractional rank of a quantile to the one at which the sorted elements are interpolated.
_RANK_METHODS: dict[str, Any] = {
    "linear": operator.pos,
    "lower": floor,
    "higher": arithmetic.ceil,
    "nearest": arithmetic.round,
    "midpoint": lambda rank: (floor(rank) + arithmetic.ceil(rank)) / 2,
}


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The mean along `axis` with `weights`; if `returned` is true, also the sum of the weights."""
    if weights is None:
        a = cast_to_inexact(a)
        mean = a.mean(axis, keepdims=keepdims)
        return (mean, zeros_like(mean) + a.size // max(mean.size, 1)) if returned else mean
    a, weights = to_tensors(a, weights)
    dtype = result_type(a, weights, *[FLOAT64] * (a.dtype.kind in "biu"))
    a, weights = asarray(a, dtype), asarray(weights, dtype)
    if weights.shape != a.shape:
        axes = () if axis is None else resolve_axes(axis, a.ndim)
        if not axes or weights.shape != tuple(a.shape[i] for i in axes):
            raise OperandError(
                f"Weights of shape {weights.shape} do not fit axis={axis} of the shape {a.shape}."
            )
        weights = moveaxis(
            weights.reshape(weights.shape + (1,) * (a.ndim - len(axes))), range(len(axes)), axes
        )
    total = broadcast_to(weights, a.shape).sum(axis, keepdims=keepdims)
    mean = (a * weights).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The median along `axis`."""
    a = cast_to_inexact(a)
    return ordering.median(a, axis, keepdims, average=True) if a.size else a.mean(axis, keepdims=keepdims)


def _compute_quantiles(
    a: Any, q: Any, axis: Any, method: str, keepdims: bool, scale: int, ignores_nan: bool
) -> Any:
    if method not in _RANK_METHODS:
        raise UnsupportedError(f"A quantile with method={method!r}")
    q = read_operand(q)
    is_valid = (q >= 0) & (q <= scale)
    if not (is_valid if category(type(q)) else is_valid.all()):
        raise OperandError(f"q must be in the range from 0 to {scale}.")
    a, fractions = to_tensors(a, q)
    axes = get_reduced_axes(a, axis)
    rows = sort(moveaxis(*merge_axes(a, axes), -1))
    if not rows.shape[-1]:
        raise UnsupportedError("A quantile of no elements")
    count = (~isnan(rows)).sum(-1, keepdims=True) if ignores_nan else rows.shape[-1]
    fractions = asarray(fractions, FLOAT64).reshape((1,) * (rows.ndim - 1) + (fractions.size,)) / scale
    rank = _RANK_METHODS[method](fractions * arithmetic.maximum(count - 1, 0))
    values = take_along_axis(rows, asarray(rank, INT64), -1)
    if method in ("linear", "midpoint"):
        values = asarray(values, result_type(cast_to_inexact(values), q))
        upper = take_along_axis(rows, arithmetic.minimum(asarray(rank, INT64) + 1, count - 1), -1)
        weight = asarray(rank - floor(rank), values.dtype)
        interpolated = arithmetic.lerp(values, upper, weight)
        values = select((weight == 0) & ~arithmetic.isfinite(upper), values, interpolated)
    if a.dtype.is_float and not ignores_nan:
        values = select(isnan(rows[..., -1:]), math.nan, values)
    return moveaxis(values, -1, 0).reshape(
        getattr(q, "shape", ()) + get_reduced_shape(a.shape, axes, keepdims)
    )


def _make_quantile(name: str, scale: int) -> Any:
    def compute(a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
        return _compute_quantiles(a, q, axis, method, keepdims, scale, ignores_nan)

    ignores_nan = name.startswith("nan")
    compute.__name__ = compute.__qualname__ = name
    compute.__doc__ = f"The quantiles `q`, from 0 to {scale}, along `axis`{', ignoring NaN' * ignores_nan}."
    return compute


quantile, nanquantile = _make_quantile("quantile", 1), _make_quantile("nanquantile", 1)
percentile, nanpercentile = _make_quantile("percentile", 100), _make_quantile("nanpercentile", 100)


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The median along `axis`, ignoring NaN."""
    return nanquantile(a, 0.5, axis, keepdims=keepdims)


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    """The covariance matrix of the variables in the rows of `m` and `y`, or in their columns."""
    samples = to_tensors(m) if y is None else to_tensors(m, y)
    if any(x.ndim > 2 for x in samples):
        raise OperandError(f"cov() takes at most two axes, not the shape {max(x.shape for x in samples)}.")
    rows = concatenate([x.T if x.ndim == 2 and not rowvar else atleast_2d(x) for x in samples])
    rows = asarray(rows, result_type(rows, FLOAT64) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    factors = [
        asarray(to_tensors(rows, x)[1], rows.real.dtype) for x in (fweights, aweights) if x is not None
    ]
    if not factors:
        centered = weighted = rows - rows.mean(1, keepdims=True)
        divisor = float(max(rows.shape[1] - ddof, 0))
    else:
        if any(x.shape != rows.shape[1:] or (x < 0).any() for x in factors):
            raise OperandError(
                f"Weights must be {rows.shape[1]} non-negative numbers, one for each observation."
            )
        weights = reduce(operator.mul, factors)
        centered, total = rows - average(rows, 1, weights, keepdims=True), weights.sum()
        correction = ddof if aweights is None else ddof * (weights * factors[-1]).sum() / total
        weighted, divisor = centered * weights, arithmetic.maximum(total - correction, 0)
    return (centered @ weighted.conj().T / divisor).squeeze()


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    """The matrix of Pearson correlation coefficients, for variables given as to `cov`."""
    covariance = cov(x, y, rowvar, dtype=dtype)
    if not covariance.ndim:
        return covariance / covariance
    deviations = sqrt(diagonal(covariance).real)
    result = covariance / deviations[:, None] / deviations
    if result.dtype.kind == "c":
        return make_complex(clip(result.real, -1, 1), clip(result.imag, -1, 1))
    return clip(result, -1, 1)


def _add_to_bins(indices: Any, weights: Any, is_counted: Any, bin_count: int) -> Any:
    """For each bin, the sum of the `weights` at its `indices`, or their count if `weights` is None."""
    if weights is not None and weights.dtype.kind == "c":
        return make_complex(
            *(_add_to_bins(indices, x, is_counted, bin_count) for x in (weights.real, weights.imag))
        )
    totals = zeros_like(indices, INT64 if weights is None else weights.dtype, shape=bin_count)
    if indices.size:
        scatter_add(totals.array, 1 if weights is None else weights.array, indices.array, is_counted)
    return totals


def _convert_samples(samples: Any, weights: Any) -> tuple[Any, Any]:
    if weights is None:
        return asarray(samples), None
    samples, weights = to_tensors(samples, weights)
    return samples, asarray(weights, INT64) if weights.dtype is BOOL else weights


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """The count, or sum of `weights`, of each non-negative integer. This evaluates `x`, for its range."""
    x, weights = _convert_samples(x, weights)
    if x.ndim != 1 or (x.dtype.kind not in "biu" and x.size):
        raise OperandError(f"bincount() needs a vector of integers, not {x.dtype} of shape {x.shape}.")
    if weights is not None and weights.shape != x.shape:
        raise OperandError(f"Weights of shape {weights.shape} do not fit x, which has the shape {x.shape}.")
    x = asarray(x, INT64)
    if minlength < 0 or (x < 0).any():
        raise OperandError("x and minlength must be non-negative.")
    bin_count = minlength if not (x >= minlength).any() else x.max().item() + 1
    return _add_to_bins(x, None if weights is None else asarray(weights, FLOAT64), True, bin_count)


def _compute_bin_edges(samples: Any, bins: Any, bounds: Any) -> Any:
    if isinstance(bins, str):
        return to_tensors(samples, np.histogram_bin_edges(detach(samples).numpy(), bins, bounds))[1]
    if not category(type(bins)) and (edges := to_tensors(samples, bins)[1]).ndim:
        if edges.ndim != 1 or len(edges) < 2 or (edges[1:] < edges[:-1]).any():
            raise OperandError("The bin edges must be a vector of two or more increasing values.")
        return +edges
    if operator.index(bins) < 1:
        raise OperandError(f"The number of bins must be positive, not {bins}.")
    dtype = cast_to_inexact(samples).dtype
    if bounds is None:
        bounds = detach((samples.min(), samples.max())) if samples.size else (0, 1)
    low, high = (cast_to_inexact(x) for x in to_tensors(samples, *bounds)[1:])
    if not (arithmetic.isfinite(low) & arithmetic.isfinite(high) & (low <= high)):
        raise OperandError(f"The range from {low.item()} to {high.item()} must be finite and increasing.")
    margin = asarray(low == high, low.dtype) / 2
    return linspace(low - margin, high + margin, operator.index(bins) + 1, dtype=dtype)


def _compute_histogram(columns: list[Any], edges: list[Any], weights: Any, density: bool) -> Any:
    """The histogram over the grid of `edges`, for points with one coordinate in each of `columns`."""
    indices: Any = 0
    is_inside: Any = True
    volumes: Any = 1.0
    for samples, own in zip(columns, edges, strict=True):
        samples, own = promote_operands([samples, own])
        indices = indices * (len(own) - 1) + searchsorted(own[1:-1], samples, "right")
        is_inside = (samples >= own[0]) & (samples <= own[-1]) & is_inside
        volumes = asarray(volumes, device=own.device)[..., None] * asarray(own[1:] - own[:-1], FLOAT64)
    totals = _add_to_bins(indices, weights, is_inside.array, volumes.size).reshape(volumes.shape)
    return totals / volumes / totals.sum() if density else totals


def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:
    """The counts, or sums of `weights`, in `bins`, and the bin edges. Gradients flow to `weights`."""
    a, weights = _convert_samples(to_tensors(a, 0 if isinstance(bins, str) else bins)[0], weights)
    if weights is not None and weights.shape != a.shape:
        raise OperandError(f"Weights of shape {weights.shape} do not fit a, which has the shape {a.shape}.")
    a = asarray(a, INT64).ravel() if a.dtype is BOOL else a.ravel()
    edges = _compute_bin_edges(a, bins, range)
    return _compute_histogram([a], [edges], None if weights is None else weights.ravel(), density), edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Any, list[Any]]:
    """As `histogram`, for the points in the rows of `sample`, or for a sequence of coordinate vectors."""
    is_transposed = isinstance(sample, (list, tuple))
    sample, weights = _convert_samples(sample, weights)
    columns = list(atleast_2d(sample if is_transposed else sample.T))
    bins = [bins] * len(columns) if category(type(bins)) else list(bins)
    bounds = [None] * len(columns) if range is None else list(range)
    if not len(bins) == len(bounds) == len(columns):
        raise OperandError(f"bins and range must have one item for each of the {len(columns)} dimensions.")
    if weights is not None and weights.shape != columns[0].shape:
        raise OperandError(f"Weights of shape {weights.shape} do not fit {len(columns[0])} points.")
    edges = list(map(_compute_bin_edges, columns, bins, bounds))
    weights = None if weights is None else asarray(weights, FLOAT64)
    return asarray(_compute_histogram(columns, edges, weights, density), FLOAT64), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Any, ...]:
    """As `histogram`, for the points `(x, y)`. The result also has the edges along each axis."""
    bins = bins if category(type(bins)) or len(bins) == 2 else [bins, bins]
    totals, edges = histogramdd(to_tensors(x, y), bins, range, density, weights)
    return totals, *edges
