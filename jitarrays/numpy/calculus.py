"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64
from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.data_types import can_cast, result_type
from jitarrays.numpy.manipulation import broadcast_to, concatenate, flip, moveaxis, pad
from jitarrays.numpy.sorting import argsort, searchsorted
from jitarrays.numpy.special.elementwise import i0
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.operations.arithmetic import clip, isfinite, isnan, select
from jitarrays.tensors.numpy_types import cast_to_inexact, convert_operands, promote_operands, to_tensors
from jitarrays.tensors.shapes import resolve_axes, resolve_axis, with_axis
from jitarrays.tensors.windows import correlate_axis, slice_axis

__all__ = [
    *("bartlett", "blackman", "convolve", "correlate", "diff", "gradient", "hamming", "hanning", "interp"),
    *("ediff1d", "kaiser", "trapezoid", "unwrap"),
]

_add, _multiply, _divide = map(get_ufunc, ("add", "multiply", "divide"))


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """The `n`-th forward difference along `axis`, after joining `prepend` and `append` to `a`."""
    if n < 0:
        raise OperandError(f"n must be non-negative, not {n}.")
    if n == 0:
        return +asarray(a)
    sections = to_tensors(*(x for x in (prepend, a, append) if x is not None))
    a = sections[prepend is not None]
    axis = resolve_axis(axis, a.ndim)
    if len(sections) > 1:
        a = concatenate(
            [x if x.ndim else broadcast_to(x, with_axis(a.shape, axis, 1)) for x in sections], axis
        )
    subtract = operator.ne if a.dtype is BOOL else operator.sub
    for _ in range(min(n, a.shape[axis] + 1)):
        a = subtract(slice_axis(a, axis, 1, None), slice_axis(a, axis, None, -1))
    return a


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences of consecutive elements of the flattened `ary`, between `to_begin` and `to_end`."""
    values = asarray(ary).ravel()
    sections = to_tensors(*(x for x in (to_begin, values[1:] - values[:-1], to_end) if x is not None))
    if not all(can_cast(x, values, "same_kind") for x in sections):
        raise OperandError(f"to_begin and to_end must be convertible to the dtype of ary, {values.dtype}.")
    return concatenate(sections, None, dtype=values.dtype)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral of `y` along `axis` by the trapezoidal rule, at the points `x` or `dx` apart."""
    y, spacing = convert_operands([y, dx if x is None else x])
    axis = resolve_axis(axis, y.ndim) - y.ndim
    if x is not None:
        spacing = diff(spacing if spacing.ndim > 1 else spacing.reshape(-1, *[1] * (-1 - axis)), 1, axis)
    heights = _add(slice_axis(y, axis, 1, None), slice_axis(y, axis, None, -1))
    return _divide(_multiply(spacing, heights), 2.0).sum(axis)


def _differentiate(f: Any, spacing: Any, edge_order: int) -> Any:
    """The derivative along axis 0, from the parabola through each three consecutive samples."""
    if len(f) <= edge_order:
        raise OperandError(f"gradient() needs {edge_order + 1} elements along each axis, not {len(f)}.")
    if not spacing.ndim:
        steps = broadcast_to(spacing, (len(f) - 1,) + (1,) * (f.ndim - 1))
    elif spacing.shape == (len(f),):
        steps = diff(spacing).reshape(-1, *[1] * (f.ndim - 1))
    else:
        raise OperandError(f"Coordinates of shape {spacing.shape} do not fit an axis of length {len(f)}.")
    slopes, before, after = diff(f, axis=0) / steps, steps[:-1], steps[1:]
    if spacing.ndim:
        interior = (after * slopes[:-1] + before * slopes[1:]) / (before + after)
    else:
        interior = (f[2:] - f[:-2]) / (2 * spacing)
    first, last = slopes[:1], slopes[-1:]
    if edge_order == 2:
        first, last = 2 * first - interior[:1], 2 * last - interior[-1:]
    return concatenate([first, interior, last])


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """Central differences along each of `axis`. `varargs` has a spacing or coordinates for each axis."""
    f, *spacings = map(cast_to_inexact, to_tensors(f, *(varargs or (1.0,))))
    axes = range(f.ndim) if axis is None else resolve_axes(axis, f.ndim)
    spacings = spacings * len(axes) if len(spacings) == 1 and not spacings[0].ndim else spacings
    if len(spacings) != len(axes):
        raise OperandError(f"gradient() got {len(spacings)} spacings for {len(axes)} axes.")
    if edge_order not in (1, 2):
        raise OperandError(f"edge_order must be 1 or 2, not {edge_order}.")
    derivatives = []
    for axis, spacing in zip(axes, spacings, strict=True):
        spacing = spacing if spacing.ndim else asarray(spacing, f.real.dtype)
        derivative = _differentiate(moveaxis(f, axis, 0), spacing, edge_order)
        derivatives.append(moveaxis(asarray(derivative, f.dtype), 0, axis))
    return derivatives[0] if len(derivatives) == 1 else tuple(derivatives)


def unwrap(p: Any, discont: float | None = None, axis: int = -1, *, period: float = math.tau) -> Any:
    """`p` shifted by multiples of `period`, so that no step exceeds `discont` or half a period."""
    p = asarray(p)
    dtype, p = result_type(p, period), cast_to_inexact(p)
    steps, half = diff(p, axis=axis), period / 2
    wrapped = (steps + half) % period - half
    wrapped = select((wrapped == -half) & (steps > 0), half, wrapped)
    shifts = select(abs(steps) < (half if discont is None else discont), 0, wrapped - steps).cumsum(axis)
    return asarray(
        concatenate([slice_axis(p, axis, 0, 1), slice_axis(p, axis, 1, None) + shifts], axis), dtype
    )


def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """The piecewise linear function through `(xp, fp)` at `x`, in double precision. `xp` must increase."""
    x, xp, fp = to_tensors(x, xp, fp)
    x, xp, fp = asarray(x, FLOAT64), asarray(xp, FLOAT64), asarray(fp, result_type(fp, FLOAT64))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise OperandError(
            f"xp and fp must be non-empty vectors of one length, not {xp.shape} and {fp.shape}."
        )
    if period is not None:
        if period == 0:
            raise OperandError("period must be nonzero.")
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = concatenate([xp[-1:] - period, xp, xp[:1] + period]), concatenate([fp[-1:], fp, fp[:1]])
    values = broadcast_to(fp[0], x.shape)
    if len(xp) > 1:
        lower = clip(searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
        x0, x1, y0, y1 = xp[lower], xp[lower + 1], fp[lower], fp[lower + 1]
        slope = (y1 - y0) / select(x1 == x0, 1, x1 - x0)
        inside = clip(x, x0, x1)  # keeps the derivatives of the unselected values finite
        values = slope * (inside - x0) + y0
        # An infinite sample makes the formula NaN, even at a finite neighbour.
        limits = select(x == x0, y0, select(x == x1, y1, y0 + y1 + (x - x)))
        values = select(
            isfinite(slope) & ((x1 != x0) | isnan(x)), values, select(x == xp[-1], fp[-1], limits)
        )
    values = select(x < xp[0], fp[0] if left is None else left, values)
    return select(x > xp[-1], fp[-1] if right is None else right, values)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """The linear convolution of two vectors. `mode` is "full", "same" or "valid"."""
    a, v = (x if x.ndim else x.ravel() for x in promote_operands([a, v]))
    if a.ndim != 1 or v.ndim != 1 or not a.size or not v.size:
        raise OperandError(
            f"Both operands must be non-empty vectors, not of the shapes {a.shape} and {v.shape}."
        )
    dtype = a.dtype
    a, v = (asarray(x, FLOAT32 if dtype is BOOL or dtype.is_low_precision else dtype) for x in (a, v))
    a, v = (v, a) if len(v) > len(a) else (a, v)
    margin = len(v) - 1
    widths = {"full": (margin, margin), "same": (len(v) // 2, margin // 2), "valid": (0, 0)}
    if mode not in widths:
        raise OperandError(f"mode must be 'full', 'same' or 'valid', not {mode!r}.")
    return asarray(correlate_axis(pad(a, widths[mode]), flip(v), 0), dtype)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """The cross-correlation of two vectors, of which `v` is conjugated. `mode` is as for `convolve`."""
    a, v = promote_operands([a, v])
    if v.size > a.size:  # "same" is then centred from the other end
        return flip(convolve(flip(a), v.conj(), mode))
    return convolve(a, flip(v.conj()), mode)


def _make_window(name: str) -> Any:
    def make(M: int) -> Any:
        return asarray(getattr(np, name)(M))

    make.__name__, make.__doc__ = name, f"`numpy.{name}` as a tensor."
    return make


bartlett, blackman, hamming, hanning = map(_make_window, ("bartlett", "blackman", "hamming", "hanning"))


def kaiser(M: int, beta: Any) -> Any:
    """The Kaiser window of `M` points, which is differentiable by its shape parameter `beta`."""
    offsets = np.linspace(-1, 1, M) if M > 1 else np.zeros(max(M, 0))
    heights, beta = promote_operands([np.sqrt(1 - offsets**2), beta])
    return i0(beta * heights) / i0(beta)
