"""Exponentials and hyperbolic functions: `exp(x) = 2**n * exp(r)`, with a small `r`."""

from __future__ import annotations

import math

from codegen.ir.dtypes import FLOAT32
from codegen.ir.node import Node
from codegen.ir.ops import ABS, COPYSIGN, FMA
from codegen.lowering.functions import coefficients
from codegen.lowering.functions.arithmetic import (
    LN2,
    RoundedInteger,
    evaluate_odd_series,
    evaluate_polynomial,
    limit_above,
    limit_below,
    select_by_width,
    subtract_multiple,
)
from codegen.lowering.primitives import Features

_LOG2E = math.log2(math.e)


def get_saturation_exponent(x: Node) -> float:
    """A power of two beyond which results have surely overflowed or vanished."""
    return select_by_width(x, 160, 1100)


def _clamp_argument(x: Node) -> Node:
    return limit_below(limit_above(x, get_saturation_exponent(x)), -get_saturation_exponent(x))


def reduce_argument(x: Node) -> tuple[RoundedInteger, Node]:
    """`n` and `r` such that `x = n * log(2) + r`."""
    n = RoundedInteger.nearest(x, _LOG2E)
    return n, subtract_multiple(x, n.value, LN2, 2)


def small_expm1(r: Node) -> Node:
    """`exp(r) - 1` for a reduced argument."""
    return FMA(r * r, evaluate_polynomial(r, coefficients.EXPM1), r)


def small_exp2(r: Node) -> Node:
    """`2**r` from -1/2 to 1/2."""
    return FMA(evaluate_polynomial(r, coefficients.EXP2), r, 1)


def exp(features: Features, x: Node) -> Node:
    """`e**x`."""
    n, r = reduce_argument(_clamp_argument(x))
    return n.scale(features, FMA(evaluate_polynomial(r, coefficients.EXP), r, 1))


def exp2(features: Features, x: Node, correction: Node | None = None) -> Node:
    """`2**x`, or `2**(x + correction)` where the sum would lose digits."""
    x = _clamp_argument(x)
    n = RoundedInteger.nearest(x)
    r = x - n.value
    return n.scale(features, small_exp2(r + correction if correction else r))


def expm1(features: Features, x: Node) -> Node:
    """`2**n * (expm1(r) + 1 - 2**-n)`."""
    n, r = reduce_argument(limit_below(limit_above(x, get_saturation_exponent(x)), -40))
    inverse = RoundedInteger.nearest(limit_above(n.value, 64), -1).power_of_two()
    return COPYSIGN(n.scale(features, small_expm1(r) + (1 - inverse)), x)


def _hyperbolic(features: Features, x: Node, sign: int) -> Node:
    """`(exp(|x|) + sign * exp(-|x|)) / 2`, by the addition theorem, which needs no division."""
    n, r = reduce_argument(limit_above(ABS(x), get_saturation_exponent(x)))
    ratio = RoundedInteger.nearest(limit_above(n.value, 32), -2).power_of_two()
    even, odd = FMA(ratio, sign, 1), FMA(ratio, -sign, 1)
    square = r * r
    total = FMA(even, square * evaluate_polynomial(square, coefficients.COSH), even)
    total = FMA(odd, evaluate_odd_series(r, coefficients.SINH, square), total)
    return n.scale(features, total * 0.5)


def sinh(features: Features, x: Node) -> Node:
    """The hyperbolic sine."""
    return COPYSIGN(_hyperbolic(features, x, -1), x)


def cosh(features: Features, x: Node) -> Node:
    """The hyperbolic cosine."""
    return _hyperbolic(features, x, 1)


def tanh(features: Features, x: Node) -> Node:
    """`expm1(2 * x) / (expm1(2 * x) + 2)`."""
    magnitude = limit_above(ABS(x), 20)
    double = magnitude + magnitude
    n = RoundedInteger.nearest(double, _LOG2E)
    # Where n is large the result hardly depends on r, and float32 holds log(2) unusually well.
    r = FMA(n.value, -math.log(2), double) if x.dtype is FLOAT32 else reduce_argument(double)[1]
    power = n.power_of_two()
    growth = FMA(small_expm1(r), power, power - 1)
    return COPYSIGN(growth / (growth + 2), x)


def sech_squared(features: Features, x: Node) -> Node:
    """`4 * e / (1 + e)**2`, with `e = exp(-2 * |x|)`."""
    n, r = reduce_argument(limit_below(-2 * ABS(x), -get_saturation_exponent(x)))
    growth = small_expm1(r)
    e = n.scale(features, 1 + growth)
    inverse = 4 / FMA(e, e, FMA(e, 2, 1))
    return n.scale(features, FMA(growth, inverse, inverse))
