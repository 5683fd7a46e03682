"""The error functions and the inverse of `erf`."""

from __future__ import annotations

import math

from codegen.ir.dtypes import FLOAT32
from codegen.ir.elementary import LOG
from codegen.ir.node import Node
from codegen.ir.ops import ABS, COPYSIGN, EQ, FMA, SELECT, SQRT
from codegen.lowering.functions import coefficients
from codegen.lowering.functions.arithmetic import (
    RoundedInteger,
    evaluate_horner,
    evaluate_polynomial,
    find_nearest_element,
    limit_above,
    select_by_width,
)
from codegen.lowering.functions.exponentials import reduce_argument, small_exp2, small_expm1
from codegen.lowering.primitives import LOOKUP, Features


def _tabulated_erf(x: Node) -> Node:
    a = limit_above(ABS(x), 31 / 8)
    centre, piece = find_nearest_element(a, 1 / 8, coefficients.ERF_PIECES)
    return COPYSIGN(evaluate_horner(a - centre, piece), x)


def erf(features: Features, x: Node) -> Node:
    """An odd polynomial below 1, and `1 - 2**polynomial` from there until the result rounds to 1."""
    if LOOKUP in features.native and x.dtype is FLOAT32:
        return _tabulated_erf(x)
    a = limit_above(ABS(x), select_by_width(x, 4, 6))
    small = FMA(a, evaluate_polynomial(a * a, coefficients.ERF_SMALL), a)
    exponent = evaluate_polynomial(a - 1, coefficients.ERF_LARGE)
    n = RoundedInteger.nearest(exponent)
    large = FMA(-small_exp2(exponent - n.value), n.power_of_two(), 1)
    return COPYSIGN(SELECT(a < 1, small, large), x)


def erfc(features: Features, x: Node) -> Node:
    """`exp(-x * x) * (1 + excess) / (1 + 2 * x)`, where the excess is small and smooth in `x / (x + 3)`."""
    a = limit_above(ABS(x), select_by_width(x, 10.125, 27.5))
    q = a / (a + 3)
    excess = q * evaluate_polynomial(q - 0.375, coefficients.ERFC)
    square = a * a
    n, r = reduce_argument(-square)
    growth = small_expm1(r - FMA(a, a, -square))
    excess = FMA(growth, excess, excess) + growth
    divisor = FMA(a, 2, 1)
    inverse = 1 / divisor
    excess = FMA(FMA(a, -2, divisor - 1), inverse, excess)  # makes up for the rounding of the divisor
    value = n.scale(features, FMA(excess, inverse, inverse))
    return SELECT(x < 0, 2 - value, value)


def erfinv(features: Features, x: Node) -> Node:
    """`x` times a polynomial in `w = -log(1 - x * x)`, or in `sqrt(w)` in the tails, after Giles."""
    w = -LOG(FMA(-x, x, 1))
    root, middle = SQRT(w), select_by_width(x, 3, 3.5)
    offset = FMA(FMA(-root, root, w), 0.5 / middle, root - middle)  # less most of the root's rounding error
    tail = SELECT(EQ(w, math.inf), w, evaluate_polynomial(offset, coefficients.ERFINV_TAIL))
    return x * SELECT(w < 4, evaluate_polynomial(w - 1, coefficients.ERFINV_CENTRE), tail)
