"""The meaning of the special functions, which NumPy lacks, on Python floats."""

from __future__ import annotations

import math
from statistics import NormalDist

ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def erfinv(x: float) -> float:
    """The inverse of `erf`."""
    a = abs(x)
    if not a < 1:
        return math.copysign(math.inf, x) if a == 1 else math.nan
    y = -NormalDist().inv_cdf((1 - a) / 2) / math.sqrt(2)
    residual = math.erf(y) - a if a < 0.5 else (1 - a) - math.erfc(y)
    return math.copysign(y - residual * math.exp(y * y) / ERF_SLOPE, x)


def lgamma(x: float) -> float:
    """`log(abs(gamma(x)))`. Unlike `math.lgamma`, it is accurate near the zeros and takes the poles."""
    import mpmath

    if math.isinf(x) or (x <= 0 and x.is_integer()):
        return math.inf
    return float(mpmath.loggamma(x).real)


def polygamma(order: float, x: float) -> float:
    """The derivative of `lgamma` of order `order + 1`."""
    import mpmath

    n = int(order)
    if x == 0:
        return math.inf if n % 2 else -math.copysign(math.inf, x)
    if x < 0 and x.is_integer():
        return math.inf if n % 2 else math.nan
    if not x > -math.inf:
        return math.nan
    with mpmath.workprec(120):
        if x > 0:
            return float(mpmath.psi(n, x))
        # mpmath would walk up from x in steps of 1. Less its reflection, the function is periodic.
        part = mpmath.mpf(x - round(x))
        mirrored = mpmath.psi(n, 1 - mpmath.mpf(x)) - mpmath.psi(n, 1 - part)
        return float(mpmath.psi(n, part) + (-1) ** n * mirrored)
