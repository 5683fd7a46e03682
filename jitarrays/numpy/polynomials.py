"""Polynomials as vectors of coefficients, highest degree first."""

from __future__ import annotations

from functools import reduce
from typing import Any

from codegen.ir.dtypes import FLOAT64, INT64
from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import arange, ones_like, zeros_like
from jitarrays.numpy.data_types import finfo, result_type
from jitarrays.numpy.linalg.solves import lstsq
from jitarrays.numpy.manipulation import atleast_1d, pad, stack
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.operations.arithmetic import select
from jitarrays.operations.vectors import norm
from jitarrays.tensors.numpy_types import promote_operands, to_tensors

__all__ = ["polyadd", "polyder", "polyfit", "polyint", "polysub", "polyval", "vander"]

_add, _subtract, _multiply, _divide = map(get_ufunc, ("add", "subtract", "multiply", "divide"))


def polyval(p: Any, x: Any) -> Any:
    """The polynomial `p` at `x`."""
    p, x = promote_operands([p, x])
    return reduce(lambda total, coefficient: _add(_multiply(total, x), coefficient), p, zeros_like(x))


def polyder(p: Any, m: int = 1) -> Any:
    """The `m`-th derivative of the polynomial `p`."""
    p = +asarray(p)
    if m < 0 or p.ndim != 1:
        raise OperandError(f"polyder() needs a vector and a non-negative m, not the shape {p.shape} and {m}.")
    for _ in range(min(m, len(p))):
        p = _multiply(p[:-1], arange(len(p) - 1, 0, -1, device=p.device))
    return p


def polyint(p: Any, m: int = 1) -> Any:
    """The `m`-th antiderivative of the polynomial `p`, with constants of integration of 0."""
    p = +asarray(p)
    if m < 0 or p.ndim != 1:
        raise OperandError(f"polyint() needs a vector and a non-negative m, not the shape {p.shape} and {m}.")
    for _ in range(m):
        p = pad(_divide(p, arange(len(p), 0, -1, FLOAT64, device=p.device)), (0, 1))
    return p


def _pad_to_common_degree(a1: Any, a2: Any) -> list[Any]:
    polynomials = atleast_1d(a1, a2)
    if any(p.ndim != 1 for p in polynomials):
        raise OperandError(
            f"Polynomials must be vectors, not of the shapes {[p.shape for p in polynomials]}."
        )
    return [pad(p, (max(map(len, polynomials)) - len(p), 0)) for p in polynomials]


def polyadd(a1: Any, a2: Any) -> Any:
    """The sum of two polynomials."""
    return _add(*_pad_to_common_degree(a1, a2))


def polysub(a1: Any, a2: Any) -> Any:
    """The difference of two polynomials."""
    return _subtract(*_pad_to_common_degree(a1, a2))


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    """The Vandermonde matrix: the powers of the vector `x` below `N`, as columns."""
    x = asarray(x)
    if x.ndim != 1 or (N or 0) < 0:
        raise OperandError(f"vander() needs a vector and a non-negative N, not the shape {x.shape} and {N}.")
    x, column_count = asarray(x, result_type(x, INT64)), len(x) if N is None else N
    powers = [ones_like(x)]
    for _ in range(column_count - 1):
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1)[:, :column_count]


def polyfit(x: Any, y: Any, deg: int, rcond: float | None = None, *, w: Any = None) -> Any:
    """The polynomial of degree `deg` that fits each column of `y` best, with residuals scaled by `w`."""
    x, y, weights = to_tensors(x, y, 1.0 if w is None else w)
    if deg < 0 or x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise OperandError(f"Cannot fit the degree {deg} to x of shape {x.shape} and y of shape {y.shape}.")
    weights = asarray(weights, FLOAT64).reshape(-1, 1)
    basis = vander(asarray(x, result_type(x, FLOAT64)), deg + 1) * weights
    scales = norm(basis, 0)  # equal column norms improve the condition number
    scales = select(scales == 0, 1, scales)
    rcond = len(x) * finfo(result_type(x, 1.0)).eps if rcond is None else rcond
    solution = lstsq(basis / scales, y.reshape(len(x), -1) * weights, rcond)[0] / scales[:, None]
    return solution.reshape(deg + 1, *y.shape[1:])
