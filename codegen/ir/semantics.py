"""The NumPy meaning of the elementwise ops for which NumPy has no function, or a different one."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType

Array = NDArray[Any]


def _compute_exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if abs(exact) >= 2**1024 - 2**970:
        return math.inf if exact > 0 else -math.inf
    return float(exact) if exact else a * b + c


def fma(a: Array, b: Array, c: Array) -> Array:
    """`a * b + c` with one rounding."""
    if a.dtype.kind in "iu":
        return a * b + c
    if a.dtype == np.float64:
        return np.vectorize(_compute_exact_fma, otypes=[np.float64])(a, b, c)
    product, addend = a.astype(np.float64) * b.astype(np.float64), c.astype(np.float64)
    total = np.asarray(product + addend)
    part = total - product
    error = (product - (total - part)) + (addend - part)
    # Rounding to odd first makes the second rounding harmless.
    inexact = np.isfinite(total) & (error != 0) & (total.view(np.uint64) & 1 == 0)
    return np.where(inexact, np.nextafter(total, np.copysign(np.inf, error)), total).astype(a.dtype)


def trunc_div(a: Array, b: Array) -> Array:
    """Division that rounds towards zero."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else np.trunc(a / b)


def mul_hi(a: Array, b: Array) -> Array:
    """The upper half of the full product."""
    product = np.asarray(a).astype(object) * np.asarray(b).astype(object)
    return np.asarray(product >> 8 * a.itemsize).astype(a.dtype)


def _unpack_bits(x: Array) -> Array:
    """The bits of each element along a new last axis, the lowest first."""
    return (np.asarray(x)[..., None] >> np.arange(8 * x.itemsize, dtype=x.dtype)) & 1


def popcnt(x: Array) -> Array:
    """The number of set bits."""
    return _unpack_bits(x).sum(axis=-1, dtype=x.dtype)


def tzcnt(x: Array) -> Array:
    """The number of trailing zero bits."""
    return (_unpack_bits(x).cumsum(axis=-1) == 0).sum(axis=-1, dtype=x.dtype)


def brev(x: Array) -> Array:
    """The bits in reverse order."""
    return (_unpack_bits(x)[..., ::-1] << np.arange(8 * x.itemsize, dtype=x.dtype)).sum(
        axis=-1, dtype=x.dtype
    )


def cast(x: Array, dtype: DType) -> Array:
    """Convert a value. Floats truncate and saturate on the way to integers, and NaN gives 0."""
    if x.dtype.kind in "biu" or not dtype.is_integer:
        return x.astype(dtype.numpy)
    low, high = dtype.limits
    wide = np.nan_to_num(x.astype(np.float64))
    too_high = wide >= float(high + 1)
    inside = np.where(too_high, 0, np.maximum(wide, low)).astype(dtype.numpy)
    return np.where(too_high, dtype.numpy.type(high), inside)
