"""The standard normal distribution, with accurate tails."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir.elementary import ERFC, ERFINV, EXP, LOG, LOG1P
from codegen.ir.node import Node
from codegen.ir.ops import EQ, SELECT, SQRT
from codegen.special.series import interpolate

_ROOT_HALF = math.sqrt(0.5)


def _sample_erfcx(special: Any, t: Any) -> Any:
    x = 3 / t - 3
    return (x + 1) * special.erfcx(x)


def _compute_positive_erfcx(x: Node) -> Node:
    return interpolate(_sample_erfcx, 3 / (x + 3)) / (x + 1)


def compute_erfcx(x: Node) -> Node:
    """`exp(x**2) * erfc(x)`."""
    is_negative = x < 0
    value, negative = _compute_positive_erfcx(SELECT(is_negative, -x, x)), SELECT(is_negative, x, 0)
    return SELECT(is_negative, 2 * EXP(negative * negative) - value, value)


def compute_cdf(x: Node) -> Node:
    """The distribution function."""
    return 0.5 * ERFC(x * -_ROOT_HALF)


def compute_log_cdf(x: Node) -> Node:
    """The logarithm of the distribution function."""
    is_negative = x < 0
    depth = SELECT(is_negative, x, 0) * -_ROOT_HALF
    lower = LOG(0.5 * _compute_positive_erfcx(depth)) - depth * depth
    return SELECT(is_negative, lower, LOG1P(-compute_cdf(SELECT(is_negative, 0, -x))))


def compute_quantile(p: Node) -> Node:
    """The inverse of the distribution function. The tails take Newton steps on its logarithm."""
    tail = SELECT(p < 0.5, p, 1 - p)
    is_central = tail > 0.1
    target = LOG(SELECT(is_central | EQ(tail, 0), 0.1, tail))
    depth = SQRT(-target - 0.5 * LOG(target * (-4 * math.pi)))  # the quantile divided by -sqrt(2)
    for _ in range(3 if p.dtype.bits < 64 else 4):
        scaled = _compute_positive_erfcx(depth)
        depth += (LOG(0.5 * scaled) - depth * depth - target) * scaled * (math.sqrt(math.pi) / 2)
    depth = SELECT(EQ(tail, 0), math.inf, depth)
    central = ERFINV(SELECT(is_central, 2 * p - 1, 0))
    return SELECT(is_central, central, SELECT(p < 0.5, -depth, depth)) * math.sqrt(2)
