"""Linear systems, inverses and determinants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from codegen.library import lapack
from codegen.linalg import factorizations, solves
from codegen.linalg.calls import call_lapack
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.geometry.matrices import Matrix
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import eye
from jitarrays.numpy.linalg.factorizations import eigvalsh, svdvals
from jitarrays.numpy.linalg.layouts import (
    ShapeError,
    TensorLayout,
    make_layout,
    reject_lanes,
    require_matrices,
)
from jitarrays.numpy.manipulation import broadcast_to
from jitarrays.tensors.arranging import moveaxis
from jitarrays.tensors.numpy_types import cast_to_inexact, promote_operands

__all__ = [
    *("cho_solve", "det", "inv", "lstsq", "matrix_power", "matrix_rank", "pinv", "slogdet", "solve"),
    *("solve_triangular", "tensorinv", "tensorsolve"),
]


class SlogdetResult(NamedTuple):
    """The result of `slogdet`."""

    sign: Any
    logabsdet: Any


def _solve_system(name: str, method: Callable[..., Any], a: Any, b: Any) -> Any:
    """`method(a, b, origin)` on matrices, where `b` may also be a single vector."""
    if isinstance(a, Matrix):
        layout = make_layout(name, a, b)
        return layout.store_matrix(method(*layout.matrices, layout.origin))
    a, b = promote_operands([a, b])
    size = require_matrices(name, a, is_square=True).shape[-1]
    if b.shape[-2:][:1] != (size,):
        raise ShapeError(
            f"linalg.{name}(): a has the shape {a.shape}, so b must have the shape ({size},) or "
            f"(..., {size}, k), not {b.shape}. For a batch of vectors, pass b[..., None]."
        )
    columns = b.reshaped((size, 1)) if b.ndim == 1 else b
    layout = TensorLayout(name, a, columns)
    if layout.is_empty:
        result = layout.fill(columns.shape[-2:])
    elif a.size == size**2 and math.prod(layout.batch_shape) > 1 and not layout.is_unrolled:
        # One factorization serves all right-hand sides.
        side_by_side = moveaxis(columns, -2, 0).reshaped((size, columns.size // size))
        result = _solve_system(name, method, a.reshaped((size, size)), side_by_side)
        result = moveaxis(result.reshaped((size, *layout.batch_shape, columns.shape[-1])), 0, -2)
    else:
        result = layout.store_matrix(method(*layout.matrices, layout.origin))
    return result.reshaped(result.shape[:-1]) if b.ndim == 1 else result


def solve(a: Any, b: Any) -> Any:
    """The `x` with `a @ x = b`. `b` is one vector, or matrices; beside a `Matrix`, one in each lane."""
    return _solve_system("solve", solves.solve, a, b)


def solve_triangular(
    a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Any:
    """As `solve` for the upper or `lower` triangle of `a`. `trans` is "N", "T" or "C", as in SciPy."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise OperandError(
            f"linalg.solve_triangular(): trans must be 'N', 'T', 'C', 0, 1 or 2, not {trans!r}."
        )

    def method(a: Any, b: Any, origin: Any) -> Any:
        a = a.T if trans in (1, "T") else a.H if trans in (2, "C") else a
        return solves.solve_triangular(a, b, origin, bool(lower) == (trans in (0, "N")), bool(unit_diagonal))

    return _solve_system("solve_triangular", method, a, b)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Any:
    """As `solve`, from the pair of a Cholesky factor and whether it is the lower one, as in SciPy."""
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2:
        raise OperandError("linalg.cho_solve() takes a pair first, as in cho_solve((cholesky(a), True), b).")

    def method(factor: Any, b: Any, origin: Any) -> Any:
        lower = factor if c_and_lower[1] else factor.H
        return solves.solve_triangular(
            lower.H, solves.solve_triangular(lower, b, origin, True), origin, False
        )

    return _solve_system("cho_solve", method, c_and_lower[0], b)


def inv(a: Any) -> Any:
    """The inverse."""
    layout = make_layout("inv", a, is_square=True)
    return (
        +layout.model
        if layout.is_empty
        else layout.store_matrix(solves.invert(layout.matrices[0], layout.origin))
    )


def det(a: Any) -> Any:
    """The determinant."""
    layout = make_layout("det", a, is_square=True)
    return (
        layout.fill((), 1)
        if layout.is_empty
        else layout.store_number(solves.compute_determinant(*layout.matrices))
    )


def slogdet(a: Any) -> SlogdetResult:
    """The sign of the determinant and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    layout = make_layout("slogdet", a, is_square=True)
    if layout.is_empty:
        return SlogdetResult(layout.fill((), 1), layout.fill((), is_real=True))
    sign, logarithm = solves.compute_log_determinant(*layout.matrices)
    return SlogdetResult(layout.store_number(sign), layout.store_number(logarithm, is_real=True))


def _get_default_tolerance(a: Any) -> float:
    """The relative size of the singular values that are rounding errors."""
    dtype = get_real_dtype(a.dtype)
    return max(a.shape[-2:]) * float(np.finfo("float32" if dtype.is_low_precision else dtype.numpy).eps)


def _load_tolerance(tolerance: Any, a: Any) -> Any:
    """A real tensor beside `a`."""
    return asarray(tolerance, get_real_dtype(a.dtype), device=a.device)


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """The pseudoinverse, without the singular values up to `rtol` (or `rcond`) times the largest.

    The default is `max(m, n)` machine epsilons. `hermitian` has no effect.
    """
    if rcond is not None and rtol is not None:
        raise OperandError("linalg.pinv() takes rcond or rtol, not both.")
    a = require_matrices("pinv", cast_to_inexact(reject_lanes("pinv", a)))
    cutoff = _load_tolerance(next(x for x in (rcond, rtol, _get_default_tolerance(a)) if x is not None), a)
    layout = TensorLayout("pinv", a, type(a)(cutoff.reshaped((*cutoff.shape, 1, 1))))
    if layout.is_empty:
        return layout.fill(a.shape[-2:][::-1])
    matrices, cutoffs = layout.matrices
    return layout.store_matrix(factorizations.compute_pseudoinverse(matrices, layout.origin, cutoffs))


def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    """The number of singular values above `tol`, or above `rtol` times the largest, as for `pinv`."""
    if tol is not None and rtol is not None:
        raise OperandError("linalg.matrix_rank() takes tol or rtol, not both.")
    a = cast_to_inexact(reject_lanes("matrix_rank", A))
    if a.ndim < 2:
        return (a != 0).any().astype("int64")
    values = abs(eigvalsh(a)) if hermitian else svdvals(a)
    bound = _load_tolerance(next(x for x in (tol, rtol, _get_default_tolerance(a)) if x is not None), a)[
        ..., None
    ]
    if tol is None and values.shape[-1]:
        bound = bound * values.max(-1, keepdims=True)
    return (values > bound).sum(-1)


def lstsq(a: Any, b: Any, rcond: float | None = None) -> tuple[Any, Any, Any, Any]:
    """The least-squares solution of smallest norm, the squared residuals, the rank and the singular values.

    The residuals are empty unless `a` has more rows than columns. Unlike NumPy's, `a` may be a batch.
    """
    a, b = map(cast_to_inexact, promote_operands([reject_lanes("lstsq", a), b]))
    m, n = require_matrices("lstsq", a).shape[-2:]
    if b.shape[-2:][:1] != (m,):
        raise ShapeError(
            f"linalg.lstsq(): a has the shape {a.shape}, so b must have the shape ({m},) or (..., {m}, k), "
            f"not {b.shape}."
        )
    columns, default = b.reshaped((m, 1)) if b.ndim == 1 else b, _get_default_tolerance(a)
    cutoff = default if rcond is None else default / max(m, n) if rcond < 0 else float(rcond)
    layout = TensorLayout("lstsq", a, columns)
    solution, values = pinv(a, cutoff) @ columns, svdvals(a)
    if not (layout.is_empty or layout.is_unrolled) and layout.batch_shape == a.shape[:-2]:
        # The direct driver is faster. The pseudoinverse is computed only for derivatives.
        shapes = [solution.shape[-2:], (1, min(m, n))]
        direct, spectrum = call_lapack(
            lapack.solve_least_squares, layout.matrices, shapes, cutoff, origin=layout.origin
        )
        solution = layout.store_matrix(factorizations.reroute_derivatives(direct, layout.load(solution)))
        values = layout.store_vector(
            factorizations.reroute_derivatives(spectrum.get_real(), layout.load(values[..., None, :]))
        )
    errors = a @ solution - columns
    residuals = (errors * errors.conj()).real.sum(-2)
    rank = (values > cutoff * values[..., :1]).sum(-1).astype("int32")
    solution = solution.reshaped(solution.shape[:-1]) if b.ndim == 1 else solution
    return solution, residuals if m > n else residuals[..., :0], rank, values


def matrix_power(a: Any, n: int) -> Any:
    """The product of `n` copies of `a`, or of `-n` copies of its inverse."""
    a, n = (
        require_matrices("matrix_power", asarray(reject_lanes("matrix_power", a)), is_square=True),
        operator.index(n),
    )
    if n == 0:
        return broadcast_to(type(a)(eye(a.shape[-1], dtype=a.dtype, device=a.device)), a.shape)
    base = result = inv(a) if n < 0 else +a
    for bit in bin(abs(n))[3:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def tensorinv(a: Any, ind: int = 2) -> Any:
    """The inverse of `a` as a matrix whose rows are its first `ind` axes."""
    if ind <= 0:
        raise OperandError(f"linalg.tensorinv(): ind must be positive, not {ind}.")
    a = asarray(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return inv(a.reshaped((math.prod(rows), math.prod(columns)))).reshaped(columns + rows)


def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    """The `x` with `tensordot(a, x, x.ndim) = b`, after `axes` of `a` have been moved to the end."""
    a, b = promote_operands([a, b])
    a = a if axes is None else moveaxis(a, axes, range(-len(axes), 0))
    rows, columns = a.shape[: b.ndim], a.shape[b.ndim :]
    return solve(a.reshaped((math.prod(rows), math.prod(columns))), b.ravel()).reshaped(columns)
