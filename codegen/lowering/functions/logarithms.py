"""Logarithms and inverse hyperbolic functions: `log(x) = e * log(2) + log(m)`, with `m` near 1."""

from __future__ import annotations

import math
from fractions import Fraction

from codegen.ir.dtypes import FLOAT32
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, COPYSIGN, FMA, SELECT, SQRT, bitcast
from codegen.lowering.functions import coefficients
from codegen.lowering.functions.arithmetic import (
    LN2,
    RoundedInteger,
    count_fraction_bits,
    evaluate_horner,
    evaluate_polynomial,
    find_nearest_element,
    get_exponent_bias,
    replace_nan,
    split_constant,
    to_integer_bits,
)
from codegen.lowering.primitives import EXPONENT, LOOKUP, MANTISSA, Features, convert

_LN10 = Fraction("2.30258509299404568401799145468436420760110148862877")
_LARGE = 2.0**60  # from here on, 1 is negligible beside x; and x * x is still finite


def decompose(features: Features, x: Node) -> tuple[Node, Node]:
    """`m` from 0.75 to 1.5 and `e` such that `x = m * 2**e`.

    For 0, infinity, NaN and negative numbers, `e + log2(m)` is still `log2(x)`.
    """
    if MANTISSA in features.native:
        mantissa = MANTISSA(x)
        return mantissa, EXPONENT(x) - EXPONENT(mantissa)
    dtype, width = x.dtype, count_fraction_bits(x.dtype)
    subnormal = x < 2.0 ** (1 - get_exponent_bias(dtype))
    lowest = to_integer_bits(constant(dtype, 0.75))
    bits = to_integer_bits(SELECT(subnormal, x * 2.0**width, x)) - lowest
    mantissa = bitcast((bits & (1 << width) - 1) + lowest, dtype)
    if dtype is FLOAT32:
        exponent = convert(bits >> width, dtype)
    else:  # few targets convert 64-bit integers
        shifted = (bits >> width) + to_integer_bits(constant(dtype, RoundedInteger.shift(dtype)))
        exponent = RoundedInteger(bitcast(shifted, dtype)).value
    # Choosing between 0 and a constant takes just a bitwise and.
    lost = SELECT(subnormal, constant(dtype, width), 0) + SELECT(x <= 0, constant(dtype, math.inf), 0)
    return mantissa, SELECT(x < math.inf, exponent, x) - (lost + SELECT(x < 0, constant(dtype, math.nan), 0))


def _log_mantissa(mantissa: Node) -> Node:
    f = mantissa - 1
    if f.dtype is FLOAT32:
        return FMA(f * f, evaluate_polynomial(f, coefficients.LOG), f)
    # log(1 + f) = 2 * atanh(u / 2), and u = f - u * f / 2 keeps the leading term exact.
    half = 0.5 * f
    u = f / (1 + half)
    square = u * u
    return FMA(u, FMA(square, evaluate_polynomial(square, coefficients.LOG), -half), f)


def log_pair(features: Features, x: Node, log_base: Fraction = Fraction(1)) -> tuple[Node, Node]:
    """`log(x) / log_base` as a sum of two floats, with about 10 more bits than one holds.

    Where the first is not finite, the second is NaN.
    """
    mantissa, exponent = decompose(features, x)
    precision = count_fraction_bits(x.dtype) + 1
    f = mantissa - 1
    half = 0.5 * f
    inverse = 1 / (1 + half)
    u = f * inverse
    u_low = FMA(-u, half, f - u) * inverse

    # 2 * atanh(u / 2) = u + u**3 * factor, where each `_low` is the rounding error of its namesake.
    square = u * u
    cube = square * u
    cube_low = FMA(FMA(u, u, -square), u, FMA(square, u, -cube))
    twelfth, twelfth_low = split_constant(Fraction(1, 12), 2, precision)
    rest = evaluate_polynomial(square, coefficients.LOG_PAIR)
    factor = FMA(square, rest, twelfth)
    factor_low = FMA(square, rest, twelfth - factor) + twelfth_low
    high = FMA(cube, factor, u)
    low = FMA(cube, factor_low, FMA(cube_low, factor, FMA(cube, factor, u - high)))
    slope = FMA(square, 1 / 4, 1) if x.dtype is FLOAT32 else FMA(square, FMA(square, 1 / 16, 1 / 4), 1)
    low = FMA(u_low, slope, low)

    if log_base != 1:
        unit, unit_low = split_constant(1 / log_base, 2, precision)
        scaled = high * unit
        high, low = scaled, FMA(low, unit, FMA(high, unit_low, FMA(high, unit, -scaled)))
    if log_base != LN2:
        # `octave` has few bits, so that its multiples are exact.
        octave = split_constant(LN2 / log_base, 1, precision - 11)[0]
        low = FMA(exponent, float(LN2 / log_base - Fraction(octave)), low)
        exponent = exponent * octave
    total = exponent + high
    return total, (exponent - total) + high + low


def log2_pair(features: Features, x: Node) -> tuple[Node, Node]:
    """`log_pair` in base 2. Where tables are cheap, one brings the mantissa close to 1 without a division."""
    if LOOKUP not in features.native or x.dtype is not FLOAT32:
        return log_pair(features, x, LN2)
    mantissa, exponent = decompose(features, x)
    _, (reciprocal, coarse, fine) = find_nearest_element(mantissa, 1 / 32, coefficients.LOG2_PIECES)
    r, base = FMA(mantissa, reciprocal, -1), exponent + coarse  # both are exact
    unit, unit_low = split_constant(1 / LN2, 2, 24)
    rest = evaluate_horner(r, (fine, unit_low, *coefficients.LOG2_PIECE[32]))
    high = FMA(r, unit, base)
    total = high + rest
    return total, FMA(r, unit, base - high) + ((high - total) + rest)


def log(features: Features, x: Node) -> Node:
    """The natural logarithm."""
    mantissa, exponent = decompose(features, x)
    return FMA(exponent, math.log(2), _log_mantissa(mantissa))


def log2(features: Features, x: Node) -> Node:
    """The binary logarithm, exact for powers of two."""
    mantissa, exponent = decompose(features, x)
    return FMA(_log_mantissa(mantissa), math.log2(math.e), exponent)


def log10(features: Features, x: Node) -> Node:
    """The decimal logarithm, exact for powers of ten."""
    high, low = log_pair(features, x, _LN10)
    return high + replace_nan(low)


def _log1p(features: Features, x: Node, doubled: Node | None = None) -> Node:
    """`log(1 + x)`, or `log(2 * (1 + x))` in the lanes that are `doubled`."""
    total = 1 + x
    mantissa, exponent = decompose(features, total)
    lost = replace_nan((x - (total - 1)) / total)
    exponent = SELECT(doubled, exponent + 1, exponent) if doubled else exponent
    return FMA(exponent, math.log(2), _log_mantissa(mantissa) + lost)


def log1p(features: Features, x: Node) -> Node:
    """`log(1 + x)`."""
    return COPYSIGN(_log1p(features, x), x)


def asinh(features: Features, x: Node) -> Node:
    """`log(x + sqrt(x * x + 1))`."""
    a = ABS(x)
    large = a > _LARGE
    excess = FMA(a, a / (1 + SQRT(FMA(a, a, 1))), a)
    return COPYSIGN(_log1p(features, SELECT(large, a, excess), large), x)


def acosh(features: Features, x: Node) -> Node:
    """`log(x + sqrt(x * x - 1))`."""
    large = x > _LARGE
    excess = (x - 1) + SQRT(FMA(x, x, -1))
    return _log1p(features, SELECT(large, x, SELECT(x < 1, math.nan, excess)), large)


def atanh(features: Features, x: Node) -> Node:
    """`log((1 + x) / (1 - x)) / 2`."""
    a = ABS(x)
    return COPYSIGN(0.5 * _log1p(features, (a + a) / (1 - a)), x)
