"""The logarithm of the gamma function, and its derivatives."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import reduce

from codegen.ir.dtypes import FLOAT64
from codegen.ir.elementary import LOG, SIN
from codegen.ir.node import Node, get_literal_value
from codegen.ir.ops import ABS, COPYSIGN, EQ, FMA, ROUND, SELECT
from codegen.lowering.functions import coefficients
from codegen.lowering.functions.arithmetic import evaluate_horner, evaluate_polynomial
from codegen.lowering.functions.logarithms import log_pair
from codegen.lowering.primitives import Features, Subroutine, call_slow_path, convert

_STIRLING_FROM = 6.25
# B2, B4, B6, ...
_BERNOULLI = [Fraction(b) for b in ("1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510")]


def _direct_lgamma(features: Features, x: Node) -> Node:
    """From -3/4 on: Stirling's series, or the recurrence that leads to `lgamma(2 + t)` with a small `t`."""
    steps = ROUND(x + 0.25) - 2
    t = x - (steps + 2)
    product = SELECT(steps < -1, ABS(FMA(x, x, x)), SELECT(steps < 0, x, 1))
    for k in range(1, int(_STIRLING_FROM) - 1):
        product = SELECT(steps >= k, product * (x - k), product)
    small = x < _STIRLING_FROM
    high, low = log_pair(features, SELECT(small, product, x))

    sign = COPYSIGN(1, steps)
    zeros = FMA(t, t, t)  # those of lgamma, at 1 and 2
    near = FMA(low, sign, FMA(zeros, evaluate_polynomial(t, coefficients.LGAMMA), high * sign))

    inverse = 1 / x
    series = FMA(
        inverse,
        evaluate_polynomial(inverse * inverse, coefficients.STIRLING),
        math.log(2 * math.pi) / 2 - 0.5,
    )
    far = FMA(x - 0.5, high - 1, FMA(x - 0.5, low, series))
    return SELECT(ABS(high) < math.inf, SELECT(small, near, far), ABS(high))


def _reflected_lgamma(x: Node) -> Node:
    """Euler's reflection, in float64 because its terms cancel near the zeros."""
    wide = convert(x, FLOAT64)
    sine = SIN(math.pi * (wide - ROUND(wide)))
    value = LOG(math.pi / ABS(wide * sine)) - _direct_lgamma(Features(), -wide)
    return SELECT(EQ(x, ROUND(x)), math.inf, convert(value, x.dtype))


_REFLECTED_LGAMMA = Subroutine("reflected_lgamma", _reflected_lgamma)


def lgamma(features: Features, x: Node) -> Node:
    """`log(abs(gamma(x)))`."""
    return call_slow_path(x <= -0.75, _REFLECTED_LGAMMA, (x,), _direct_lgamma(features, x))


def _integer_power(x: Node, n: int) -> Node:
    return reduce(lambda total, bit: total * total * x if bit == "1" else total * total, bin(n)[3:], x)


def _zeta(n: int, x: Node) -> Node:
    """The sum of `(x + k)**-(n + 1)` over all k, by Euler and Maclaurin. For n = 0, `-digamma(x)`."""
    count = 10 + n
    far = x + count
    inverse = 1 / far
    factors = [float(b * math.comb(2 * k + n, n) / (2 * k + n)) for k, b in enumerate(_BERNOULLI, start=1)]
    total = inverse * FMA(inverse, evaluate_horner(inverse * inverse, factors), 0.5)
    total = (total + 1 / n) * _integer_power(inverse, n) if n else total - LOG(far)
    for k in reversed(range(count)):
        total = total + _integer_power(1 / (x + k if k else x), n + 1)
    return total


def _two_sided_zeta(n: int, x: Node) -> Node:
    """The same sum over all integers k: a derivative of `pi * cot(pi * x)`, so a polynomial in that."""
    powers = [0.0, 1.0]
    for order in range(1, n + 1):
        slope = [k * c / order for k, c in enumerate(powers)][1:]
        powers = [math.pi**2 * a + b for a, b in zip([*slope, 0, 0], [0, 0, *slope], strict=True)]
    offset = x - ROUND(x)
    cotangent = math.pi * SIN(math.pi * (0.5 - ABS(offset))) / SIN(math.pi * offset)
    return SELECT(EQ(offset, 0), math.inf if n % 2 else math.nan, evaluate_horner(cotangent, powers))


def polygamma(features: Features, order: Node, x: Node) -> Node:
    """The derivative of `lgamma` of order `order + 1`, computed in float64."""
    n, wide = int(get_literal_value(order)), convert(x, FLOAT64)
    negative = wide < 0
    total = _zeta(n, SELECT(negative, 1 - wide, wide))
    total = SELECT(negative, FMA(total, (-1) ** n, _two_sided_zeta(n, wide)), total)
    return convert(total * ((-1) ** (n + 1) * math.prod(range(1, n + 1), start=1.0)), x.dtype)
