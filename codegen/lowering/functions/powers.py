"""Roots and powers."""

from __future__ import annotations

import math

from codegen.ir.dtypes import FLOAT32
from codegen.ir.node import CONSTANT, Node, constant, get_literal_value
from codegen.ir.ops import ABS, COPYSIGN, EQ, FMA, NE, ROUND, SELECT, SQRT, bitcast
from codegen.lowering.functions import coefficients
from codegen.lowering.functions.arithmetic import (
    RoundedInteger,
    count_fraction_bits,
    evaluate_horner,
    evaluate_polynomial,
    get_binade,
    get_exponent_bias,
    limit_above,
    limit_below,
    replace_nan,
    to_integer_bits,
)
from codegen.lowering.functions.exponentials import exp2, get_saturation_exponent
from codegen.lowering.functions.logarithms import decompose, log2_pair
from codegen.lowering.primitives import RSQRT_ESTIMATE, RSQRT_GUESS, Features

_MAX_MULTIPLIED_EXPONENT = 33


def _refine_estimate(x: Node, estimate: Node, terms: int) -> Node:
    """An estimate of `1 / sqrt(x)` times the series of `(1 - residual)**-0.5`."""
    residual = replace_nan(FMA(-(x * estimate), estimate, 1))
    factor = evaluate_horner(residual, (1 / 2, 3 / 8, 5 / 16)[:terms]) if terms > 1 else 1 / 2
    return FMA(estimate * factor, residual, estimate)


def rsqrt(features: Features, x: Node) -> Node:
    """`1 / sqrt(x)`."""
    if RSQRT_ESTIMATE in features.native:
        return _refine_estimate(x, RSQRT_ESTIMATE(x), 1 if x.dtype is FLOAT32 else 3)
    if RSQRT_GUESS in features.native and x.dtype is FLOAT32:
        scale = SELECT(ABS(x) < 2.0**-100, constant(x.dtype, 2.0**24), 1)  # lifts subnormals
        return _refine_estimate(x, RSQRT_GUESS(x * scale * scale) * scale, 2)
    return 1 / SQRT(x)


def cbrt(features: Features, x: Node) -> Node:
    """The cube root, by Newton's method for its reciprocal, which needs no division."""
    mantissa, exponent = decompose(features, ABS(x))
    third = RoundedInteger.nearest(exponent, 1 / 3)
    a = mantissa * RoundedInteger.nearest(FMA(third.value, -3, exponent)).power_of_two()
    inverse = evaluate_polynomial(a, coefficients.RECIPROCAL_CBRT)
    for _ in range(1 if x.dtype is FLOAT32 else 3):
        inverse = FMA(inverse * (1 / 3), FMA(-(a * inverse), inverse * inverse, 1), inverse)
    square = inverse * inverse
    root = a * square
    root = FMA(FMA(-(root * root), root, a), square * (1 / 3), root)
    return SELECT(ABS(exponent) < math.inf, COPYSIGN(root * third.power_of_two(), x), x)


def hypot(features: Features, x: Node, y: Node) -> Node:
    """`sqrt(x * x + y * y)`, in units that keep the squares in range."""
    a, b, bias = ABS(x), ABS(y), get_exponent_bias(x.dtype)
    unit = limit_below(limit_above(get_binade(limit_below(a, b)), 2.0 ** (bias - 1)), 2.0 ** (1 - bias))
    inverse = bitcast((2 * bias << count_fraction_bits(x.dtype)) - to_integer_bits(unit), x.dtype)
    u, v = a * inverse, b * inverse
    return SELECT(EQ(a, math.inf) | EQ(b, math.inf), math.inf, SQRT(FMA(u, u, v * v)) * unit)


def _multiply_out(x: Node, exponent: int) -> Node:
    """`x**exponent` by squaring. Each product carries its rounding error, so only the last one rounds."""
    base = x if exponent > 0 else 1 / x
    high, low = base, None if exponent > 0 else FMA(-base, x, 1) * base
    base_low = low
    for bit in bin(abs(exponent))[3:]:
        for other, other_low in [(high, low), (base, base_low)][: 1 + int(bit)]:
            product = high * other
            error = FMA(high, other, -product)
            for a, b in (low, other), (other_low, high):
                error = FMA(a, b, error) if a else error
            high, low = product, error
    assert low
    return SELECT(ABS(low) < ABS(high), high + low, high)  # not for zeros, infinities and NaN


def power(features: Features, x: Node, y: Node) -> Node:
    """`2**(y * log2(x))`. The exponent needs extra digits, as its whole part uses some up."""
    exponent = float(get_literal_value(y)) if y.op is CONSTANT else 0.0
    if exponent.is_integer() and 2 <= abs(exponent) <= _MAX_MULTIPLIED_EXPONENT:
        return _multiply_out(x, int(exponent))
    a = ABS(x)
    high, low = log2_pair(features, a)
    product = y * high
    correction = SELECT(ABS(product) < get_saturation_exponent(x), FMA(y, low, FMA(y, high, -product)), 0)
    value = SELECT(EQ(a, 1) | EQ(y, 0), 1, exp2(features, product, correction))

    fractional, half = NE(ROUND(y), y), 0.5 * y
    odd = NE(ROUND(half), half) & ~fractional
    value = SELECT(odd, COPYSIGN(value, x), value)
    return SELECT(fractional & (x < 0) & (x > -math.inf), math.nan, value)
