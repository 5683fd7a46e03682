"""Polynomial approximations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from codegen.ir.node import Node, constant
from codegen.ir.ops import FMA

_SAMPLE_COUNT = 64


def evaluate_polynomial(coefficients: Sequence[float], x: Node) -> Node:
    """The polynomial with `coefficients` in ascending order."""
    result = constant(x.dtype, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = FMA(result, x, coefficient)
    return result


@cache
def _fit_chebyshev(function: Callable[..., Any], arguments: tuple[Any, ...], epsilon: float) -> list[float]:
    from scipy import fft, special

    points = np.cos(np.pi * (np.arange(_SAMPLE_COUNT) + 0.5) / _SAMPLE_COUNT)
    coefficients = fft.dct(function(special, (points + 1) / 2, *arguments)) / _SAMPLE_COUNT
    coefficients[0] /= 2
    is_significant = abs(coefficients) > max(epsilon / 8, 3e-16) * max(abs(coefficients).max(), 1)
    return coefficients[: np.flatnonzero(is_significant)[-1] + 2].tolist()


def interpolate(function: Callable[..., Any], t: Node, *arguments: Any) -> Node:
    """The Chebyshev series of the smooth `function(scipy.special, t, *arguments)` for `t` in [0, 1]."""
    first, *coefficients = _fit_chebyshev(function, arguments, float(np.finfo(t.dtype.numpy).eps))
    twice, current, previous = FMA(t, 4, -2), constant(t.dtype, coefficients.pop()), constant(t.dtype, 0)
    for coefficient in reversed(coefficients):  # Clenshaw's recurrence
        current, previous = FMA(twice, current, coefficient - previous), current
    return FMA(twice * 0.5, current, first - previous)
