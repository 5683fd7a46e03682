"""Correctly rounded floating-point arithmetic in PTX's four modes: rn, rz, rm and rp.

Narrow formats are computed in float64 and rounded to odd, which makes the second rounding harmless.
"""

import operator
from fractions import Fraction
from functools import cache

import ml_dtypes
import numpy as np

TO_INTEGER = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}
F64 = np.dtype(np.float64)
OVERFLOW = 2**1024 - 2**970  # the least magnitude that rounds to infinity
limits = cache(ml_dtypes.finfo)


def flush_subnormals(x):
    """Replace subnormals with zeros of the same sign."""
    return np.where(np.abs(x) < limits(x.dtype).tiny, x * x.dtype.type(0), x)


def two_sum(a, b):
    """The rounded sum, and its exact error."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def two_product(a, b):
    """The rounded product, and its error, which is exact away from overflow and underflow."""
    a_scaled, b_scaled = a * (2.0**27 + 1), b * (2.0**27 + 1)
    a_high, b_high = a_scaled - (a_scaled - a), b_scaled - (b_scaled - b)
    a_low, b_low = a - a_high, b - b_high
    product = a * b
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def add_to_odd(a, b):
    """The sum rounded to odd: truncated, with the last bit set if anything was lost."""
    total, error = two_sum(a, b)
    inexact = np.abs(error) > 0
    too_large = inexact & ((error < 0) != (total < 0))
    return ((total.view(np.int64) - too_large) | inexact).view(F64)


def narrow(x, dtype, mode):
    """Round float64 values to `dtype`."""
    if dtype == F64 or (mode == "rn" and dtype.kind == "f"):
        return x.astype(dtype)
    info = limits(dtype)
    quantum = np.maximum(np.frexp(x)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(TO_INTEGER[mode](np.ldexp(x, -quantum)), quantum)
    low = -float(info.max) if mode in ("rz", "rp") else -np.inf
    high = float(info.max) if mode in ("rz", "rm") else np.inf
    return np.where(np.isinf(x), x, np.clip(rounded, low, high)).astype(dtype)


def apply_rounding_mode(nearest, error, mode):
    """Turn a result rounded to nearest into one rounded by `mode`, given the sign of exact - nearest."""
    up = (error > 0) & ((mode == "rp") | ((mode == "rz") & (nearest < 0)))
    down = (error < 0) & ((mode == "rm") | ((mode == "rz") & (nearest > 0)))
    return np.where(up | down, np.nextafter(nearest, np.where(up, np.inf, -np.inf)), nearest)


def from_integer(x, dtype, mode):
    """Round integers to a float type."""
    if x.itemsize < 8:
        return narrow(x.astype(F64), dtype, mode)
    high, low = (x >> 32).astype(F64) * 2.0**32, (x & 0xFFFFFFFF).astype(F64)
    return (
        apply_rounding_mode(*two_sum(high, low), mode)
        if dtype == F64
        else narrow(add_to_odd(high, low), dtype, mode)
    )


def to_integer(x, dtype, mode):
    """Round floats to an integer type, saturating. NaN gives 0, or the top bit if either type is 64-bit."""
    info = np.iinfo(dtype)
    whole = TO_INTEGER[mode](x.astype(F64))
    result = np.where(whole >= float(info.max), info.max, np.maximum(whole, float(info.min)).astype(dtype))
    for_nan = dtype.type(1) << (info.bits - 1) if 8 in (x.itemsize, dtype.itemsize) else 0
    return np.where(np.isnan(whole), for_nan, result)


def fma64(a, b, c):
    """float64 a * b + c with one rounding to nearest (Boldo and Melquiond's emulation)."""
    product, product_error = two_product(a, b)
    total, total_error = two_sum(c, product)
    result = total + add_to_odd(total_error, product_error)
    ordinary = (np.abs(product) > 2.0**-900) & np.isfinite(result) & np.isfinite(product_error)
    if ordinary.all():
        return result
    a, b, c = np.broadcast_arrays(a, b, c)
    real_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(ordinary, result, np.where(real_product & ~np.isfinite(c), c, total))
    for i in np.flatnonzero(~ordinary & real_product & np.isfinite(c)):  # at the ends of the range
        exact = Fraction(a[i]) * Fraction(b[i]) + Fraction(c[i])
        result[i] = float(exact) if abs(exact) < OVERFLOW else np.inf if exact > 0 else -np.inf
    return result


# Each operation: in float64 to nearest; in float64 fit for rounding again; a number with the error's sign.
OPERATIONS = {
    "add": (operator.add, add_to_odd, lambda r, a, b: a + b - r),
    "mul": (operator.mul, operator.mul, lambda r, a, b: a * b - r),
    "div": (operator.truediv, operator.truediv, lambda r, a, b: a / b - r if b else 0),
    "sqrt": (np.sqrt, np.sqrt, lambda r, a: a - r * r),
    "fma": (fma64, lambda a, b, c: add_to_odd(a * b, c), lambda r, a, b, c: a * b + c - r),
}


def make_rounded_operation(name, dtype, mode):
    """The function that computes the operation `name` in `dtype`, rounding once."""
    nearest, wide, residual = OPERATIONS[name]
    if mode == "rn" and (dtype == F64 or (dtype == np.float32 and name != "fma")):
        return nearest
    if mode == "rm" and name in ("add", "fma"):  # by symmetry, so that an exact zero sum is -0
        upward = make_rounded_operation(name, dtype, "rp")
        return lambda a, *rest: -upward(-a, *rest[:-1], -rest[-1])
    if dtype != F64:
        return lambda *operands: narrow(wide(*[x.astype(F64) for x in operands]), dtype, mode)

    def directed(*operands):  # rare enough to go element by element
        operands = np.broadcast_arrays(*operands)
        result = nearest(*operands)
        error = np.zeros(len(result))
        for i in np.flatnonzero(np.isfinite(operands).all(axis=0) & ~np.isnan(result)):
            near = Fraction(result[i]) if np.isfinite(result[i]) else int(np.sign(result[i])) * 2**4096
            excess = residual(near, *[Fraction(x[i]) for x in operands])
            error[i] = (excess > 0) - (excess < 0)
        return apply_rounding_mode(result, error, mode)

    return directed
