"""Quadrature rules on the interval [-1, 1]. They are computed on the host in float64."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.descriptor import DYNAMIC, VECTOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError

__all__ = ["chebyshev", "composite_simpson", "composite_simpson_38", "gauss_legendre", "gauss_lobatto"]

_MAX_GAUSS_NODES = 10_000  # the time to find them is quadratic


def _check_arguments(dtype: Any, n: Any, minimum: int, step: int = 1, maximum: int = 2**28) -> int:
    own = dtype.descriptor if isinstance(dtype, type) and issubclass(dtype, ArrayBase) else None
    if not (
        own and own.kind is VECTOR and own.dtype.is_float and own.shape == (() if own.is_jit else (DYNAMIC,))
    ):
        raise OperandError(
            f"dtype must be a dynamic 1D floating-point array class, such as Float, not {dtype!r}."
        )
    allowed = range(minimum, maximum + 1, step)
    if not hasattr(n, "__index__") or operator.index(n) not in allowed:
        raise OperandError(
            f"n must be one of {', '.join(map(str, allowed[:3]))}, ... up to {maximum}, not {n!r}."
        )
    return operator.index(n)


def _evaluate_legendre(degree: int, x: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The Legendre polynomial at `x`, and its derivative times `1 - x**2`."""
    previous, current = np.ones_like(x), x
    for k in range(2, degree + 1):
        previous, current = current, ((2 * k - 1) * x * current - (k - 1) * previous) / k
    return current, degree * (previous - x * current)


def _symmetrize(nodes: NDArray[Any]) -> NDArray[Any]:
    return (nodes - nodes[::-1]) / 2


@operation
def gauss_legendre(dtype: Any, n: int) -> tuple[Any, Any]:
    """The `n` nodes and weights that integrate polynomials up to degree `2n - 1` exactly."""
    n = _check_arguments(dtype, n, 1, maximum=_MAX_GAUSS_NODES)
    x = -np.cos(np.pi * (np.arange(n) + 0.75) / (n + 0.5))
    for _ in range(5):  # Newton's method
        value, slope = _evaluate_legendre(n, x)
        x = _symmetrize(x - value * (1 - x * x) / slope)
    return dtype(x), dtype(2 * (1 - x * x) / _evaluate_legendre(n, x)[1] ** 2)


@operation
def gauss_lobatto(dtype: Any, n: int) -> tuple[Any, Any]:
    """The `n` nodes, with both endpoints, and weights that are exact up to degree `2n - 3`."""
    n = _check_arguments(dtype, n, 2, maximum=_MAX_GAUSS_NODES)
    x = -np.cos(np.pi * np.arange(n) / (n - 1))
    for _ in range(7):  # Newton's method on `slope`, whose derivative Legendre's equation gives
        value, slope = _evaluate_legendre(n - 1, x)
        x = _symmetrize(x + slope / (n * (n - 1) * value))
    return dtype(x), dtype(2 / (n * (n - 1) * _evaluate_legendre(n - 1, x)[0] ** 2))


def _repeat_rule(dtype: Any, n: int, pattern: Sequence[int]) -> tuple[Any, Any]:
    """A closed Newton-Cotes rule, repeated. `pattern` starts at a node that two panels share."""
    n = _check_arguments(dtype, n, len(pattern) + 1, len(pattern))
    weights = np.resize(np.array(pattern, float), n)
    weights[[0, -1]] /= 2
    return dtype(_symmetrize(np.linspace(-1, 1, n))), dtype(2 * weights / weights.sum())


@operation
def composite_simpson(dtype: Any, n: int) -> tuple[Any, Any]:
    """The nodes and weights of Simpson's rule on `(n - 1) / 2` panels."""
    return _repeat_rule(dtype, n, (2, 4))


@operation
def composite_simpson_38(dtype: Any, n: int) -> tuple[Any, Any]:
    """The nodes and weights of Simpson's 3/8 rule on `(n - 1) / 3` panels."""
    return _repeat_rule(dtype, n, (2, 3, 3))


@operation
def chebyshev(dtype: Any, n: int) -> Any:
    """The roots of the Chebyshev polynomial of the first kind of degree `n`, in increasing order."""
    n = _check_arguments(dtype, n, 1)
    return dtype(np.sin(np.pi * np.arange(1 - n, n, 2) / (2 * n)))
