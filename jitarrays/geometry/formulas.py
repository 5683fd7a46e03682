"""The elementary functions of `x + iy`, as formulas on the nodes of its parts.

Signed zeros choose the side of a branch cut, as in NumPy. Each branch of a formula is an identity on an
open set, so derivatives of any order are right on its borders too: hence `COPYSIGN(x, 1)` for `abs(x)`.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from codegen.ir import elementary as real
from codegen.ir.node import Node, constant
from codegen.ir.ops import CHAIN, COPYSIGN, EQ, SELECT, SQRT

Pair = tuple[Node, Node]
Formula = Callable[[Node, Node], Pair]


def sqrt(x: Node, y: Node) -> Pair:
    """The root with a real part that is not negative."""
    is_large = COPYSIGN(x, 1) + COPYSIGN(y, 1) > 1
    root = SELECT(is_large, constant(x.dtype, 2), 0.5)  # keeps the sum in range
    half = SELECT(is_large, constant(x.dtype, 0.125), 2)  # 0.5 / root**2
    larger = root * SQRT(half * COPYSIGN(x, 1) + real.HYPOT(half * x, half * y))
    is_edge = EQ(larger, 0) | EQ(larger, math.inf)
    smaller = SELECT(is_edge, 0, COPYSIGN(y, 1) / (2 * SELECT(is_edge, 1, larger)))
    is_left, is_infinite = COPYSIGN(1, x) < 0, EQ(COPYSIGN(y, 1), math.inf)
    smaller = SELECT(is_infinite, math.inf, smaller)
    return SELECT(is_left, smaller, larger), COPYSIGN(SELECT(is_left, larger, smaller), y)


def rsqrt(x: Node, y: Node) -> Pair:
    """`1 / sqrt(z)`."""
    (u, v), radius = sqrt(x, y), real.HYPOT(x, y)
    return SELECT(EQ(radius, 0), math.inf, u / radius), CHAIN(-v, 1 / radius)


def exp(x: Node, y: Node) -> Pair:
    """`e ** z`. An overflow leaves a real value real."""
    radius = real.EXP(x)
    return radius * real.COS(y), CHAIN(real.SIN(y), radius)


def exp2(x: Node, y: Node) -> Pair:
    """`2 ** z`."""
    radius, angle = real.EXP2(x), y * math.log(2)
    return radius * real.COS(angle), CHAIN(real.SIN(angle), radius)


def expm1(x: Node, y: Node) -> Pair:
    """`exp(z) - 1`, accurate near 0."""
    half = real.SIN(0.5 * y)
    return real.EXPM1(x) * real.COS(y) - 2 * half * half, exp(x, y)[1]


def _log(x: Node, y: Node, x_minus_one: Node) -> Pair:
    radius = real.HYPOT(x, y)
    near_one = 0.5 * real.LOG1P(x_minus_one * (x + 1) + y * y)
    return SELECT((radius > 0.7) & (radius < 1.4), near_one, real.LOG(radius)), real.ATAN2(y, x)


def log(x: Node, y: Node) -> Pair:
    """The logarithm with an imaginary part from -pi to pi."""
    return _log(x, y, x - 1)


def log1p(x: Node, y: Node) -> Pair:
    """`log(1 + z)`, accurate near 0."""
    return _log(x + 1, y, x)


def log2(x: Node, y: Node) -> Pair:
    """The logarithm to base 2."""
    u, v = log(x, y)
    return u * math.log2(math.e), v * math.log2(math.e)


def log10(x: Node, y: Node) -> Pair:
    """The logarithm to base 10."""
    u, v = log(x, y)
    return u * math.log10(math.e), v * math.log10(math.e)


def power(x: Node, y: Node, a: Node, b: Node) -> Pair:
    """`(x + iy) ** (a + ib)`. Zero to a power with a positive real part is 0, and to the power 0 is 1."""
    is_zero = EQ(x, 0) & EQ(y, 0)
    u, v = log(SELECT(is_zero, 1, x), y)
    parts = exp(a * u - b * v, a * v + b * u)
    vanishes = is_zero & ~(EQ(a, 0) & EQ(b, 0))
    limit = SELECT(a > 0, CHAIN(x, x), math.nan)
    return SELECT(vanishes, limit, parts[0]), SELECT(vanishes, limit, parts[1])


def sinh(x: Node, y: Node) -> Pair:
    """The hyperbolic sine."""
    return real.SINH(x) * real.COS(y), CHAIN(real.SIN(y), real.COSH(x))


def cosh(x: Node, y: Node) -> Pair:
    """The hyperbolic cosine."""
    return real.COSH(x) * real.COS(y), CHAIN(real.SIN(y), real.SINH(x))


def tanh(x: Node, y: Node) -> Pair:
    """The hyperbolic tangent, by the addition theorem, in which nothing overflows or cancels."""
    s, t = real.TANH(x), real.TAN(y)
    divisor = 1 + s * t * (s * t)
    return s * (1 + t * t) / divisor, t * real.SECH_SQUARED(x) / divisor


def cos(x: Node, y: Node) -> Pair:
    """The cosine."""
    return cosh(-y, x)


def asin(x: Node, y: Node) -> Pair:
    """The inverse sine, from two square roots, which avoids cancellation (after Kahan)."""
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return real.ATAN2(x, a * c - b * d), real.ASINH(a * d - b * c)


def acos(x: Node, y: Node) -> Pair:
    """The inverse cosine."""
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * real.ATAN2(a, c), real.ASINH(c * b - d * a)


def acosh(x: Node, y: Node) -> Pair:
    """The inverse hyperbolic cosine."""
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return real.ASINH(a * c + b * d), 2 * real.ATAN2(b, c)


def atanh(x: Node, y: Node) -> Pair:
    """The inverse hyperbolic tangent."""
    size = COPYSIGN(x, 1)
    gap = real.HYPOT(1 - size, y)
    magnitude = 0.25 * real.LOG1P(4 * (size / gap) / gap)
    return COPYSIGN(magnitude, x), 0.5 * real.ATAN2(2 * y, (1 - size) * (1 + size) - y * y)


def _swap_parts(function: Formula) -> Formula:
    """`-i f(iz)`, which for an odd `f` is `f` with the two parts swapped before and after."""
    return lambda x, y: function(y, x)[::-1]


sin, tan, asinh, atan = map(_swap_parts, (sinh, tanh, asin, atanh))
