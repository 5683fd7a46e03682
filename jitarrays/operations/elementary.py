"""Roots, exponentials, logarithms, trigonometry and special functions."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir import elementary, ops
from codegen.ir.node import TRACKED, Node, Op
from codegen.ir.ops import EQ, FLOATS, SELECT
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise

sqrt = Elementwise("sqrt", "The square root.", ops.SQRT)
rsqrt = Elementwise("rsqrt", "`1 / sqrt(x)`.", elementary.RSQRT)
cbrt = Elementwise("cbrt", "The cube root.", elementary.CBRT)

exp = Elementwise("exp", "`e ** x`.", elementary.EXP)
exp2 = Elementwise("exp2", "`2 ** x`.", elementary.EXP2)
expm1 = Elementwise("expm1", "`exp(x) - 1`, accurate near 0.", elementary.EXPM1)
log = Elementwise("log", "The natural logarithm.", elementary.LOG)
log2 = Elementwise("log2", "The logarithm to base 2.", elementary.LOG2)
log10 = Elementwise("log10", "The logarithm to base 10.", elementary.LOG10)
log1p = Elementwise("log1p", "`log(1 + x)`, accurate near 0.", elementary.LOG1P)

sin = Elementwise("sin", "The sine of an angle in radians.", elementary.SIN)
cos = Elementwise("cos", "The cosine of an angle in radians.", elementary.COS)
tan = Elementwise("tan", "The tangent of an angle in radians.", elementary.TAN)
asin = Elementwise("asin", "The inverse sine.", elementary.ASIN)
acos = Elementwise("acos", "The inverse cosine.", elementary.ACOS)
atan = Elementwise("atan", "The inverse tangent.", elementary.ATAN)
atan2 = Elementwise("atan2", "`atan2(y, x)` is the angle of the point (x, y).", elementary.ATAN2)

sinh = Elementwise("sinh", "The hyperbolic sine.", elementary.SINH)
cosh = Elementwise("cosh", "The hyperbolic cosine.", elementary.COSH)
tanh = Elementwise("tanh", "The hyperbolic tangent.", elementary.TANH)
asinh = Elementwise("asinh", "The inverse hyperbolic sine.", elementary.ASINH)
acosh = Elementwise("acosh", "The inverse hyperbolic cosine.", elementary.ACOSH)
atanh = Elementwise("atanh", "The inverse hyperbolic tangent.", elementary.ATANH)

erf = Elementwise("erf", "The error function.", elementary.ERF)
erfc = Elementwise("erfc", "`1 - erf(x)`, accurate for large x.", elementary.ERFC)
erfinv = Elementwise("erfinv", "The inverse of `erf`.", elementary.ERFINV)
lgamma = Elementwise("lgamma", "`log(abs(gamma(x)))`.", elementary.LGAMMA)

deg2rad = Elementwise("deg2rad", "Degrees as radians.", lambda x: x * (math.pi / 180), FLOATS, composite=True)
rad2deg = Elementwise("rad2deg", "Radians as degrees.", lambda x: x * (180 / math.pi), FLOATS, composite=True)


@operation
def sincos(x: Any, /) -> tuple[Any, Any]:
    """`(sin(x), cos(x))`."""
    return sin(x), cos(x)


@operation
def sincosh(x: Any, /) -> tuple[Any, Any]:
    """`(sinh(x), cosh(x))`."""
    return sinh(x), cosh(x)


def _zero_derivative_at(edge: Node, function: Op, x: Node) -> Node:
    """`function(x)` with derivatives of 0 where `edge` holds, in place of infinite ones."""
    if not x.flags & TRACKED:
        return function(x)
    return SELECT(edge, function(ops.detach(x)), function(SELECT(edge, 0.5, x)))


def _safe_sqrt(x: Node) -> Node:
    return _zero_derivative_at(x <= 0, ops.SQRT, ops.MAXIMUM(x, 0))


def _safe_inverse(function: Op, x: Node) -> Node:
    return _zero_derivative_at(ops.ABS(x) >= 1, function, ops.MINIMUM(ops.MAXIMUM(x, -1), 1))


safe_sqrt = Elementwise(
    "safe_sqrt", "`sqrt(maximum(x, 0))`, with a finite gradient.", _safe_sqrt, FLOATS, composite=True
)
safe_asin = Elementwise(
    "safe_asin",
    "`asin(clip(x, -1, 1))`, with a finite gradient.",
    lambda x: _safe_inverse(elementary.ASIN, x),
    FLOATS,
    composite=True,
)
safe_acos = Elementwise(
    "safe_acos",
    "`acos(clip(x, -1, 1))`, with a finite gradient.",
    lambda x: _safe_inverse(elementary.ACOS, x),
    FLOATS,
    composite=True,
)
root_of_squares = Elementwise(
    "norm",
    "The square root of a sum of squares, with a gradient of 0 at 0.",
    lambda x: _zero_derivative_at(EQ(x, 0), ops.SQRT, x) if x.flags & TRACKED else ops.SQRT(x),
    FLOATS,
    composite=True,
)
