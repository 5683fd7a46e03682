"""Dense factorizations and solves by SciPy's LAPACK, on batches of matrices.

LAPACK is column-major, so it sees each of our matrices transposed. Where that only swaps the roles of rows
and columns, the drivers pass `a.T` and avoid a transposing copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from codegen.ir.errors import LinAlgError
from codegen.ir.memory import LibraryCall, view
from codegen.ir.node import Node

MatrixShape = tuple[int, int]
Results = Sequence[Any]

SINGULAR = "the matrix is singular"
INDEFINITE = "the matrix is not positive definite"

_MAX_BLOCK_LENGTH = 64


@dataclass(frozen=True)
class LapackCall(LibraryCall):
    """`driver(*matrices, *options)` for each matrix of a batch.

    The operands are the batches, in C order, and then the batch size. An operand with fewer matrices
    repeats. The result has one record for each matrix: the driver's results, end to end. Complex elements are
    interleaved. `codegen.linalg` attaches the derivatives.
    """

    driver: Callable[..., Results]
    options: tuple[Any, ...]
    operand_shapes: tuple[MatrixShape, ...]
    result_shapes: tuple[MatrixShape, ...]
    is_complex: bool
    origin: str  # the user's call, for errors

    def __repr__(self) -> str:
        return self.driver.__name__

    @property
    def record_size(self) -> int:
        """The number of floats in the results for one matrix."""
        return sum(rows * columns for rows, columns in self.result_shapes) * (1 + self.is_complex)

    def reference(self, *operands: Any, out: Any = None) -> Any:
        """The records."""
        *arrays, batch_size = operands
        out = np.empty(batch_size * self.record_size, arrays[0].dtype) if out is None else out
        dtype = np.result_type(out.dtype, 1j) if self.is_complex else out.dtype
        batches = [
            np.ascontiguousarray(array).view(dtype).reshape(-1, *shape)
            for array, shape in zip(arrays, self.operand_shapes, strict=True)
        ]
        records, outputs = out.view(dtype).reshape(batch_size, -1), []
        for rows, columns in self.result_shapes:
            outputs.append(records[:, : rows * columns].reshape(batch_size, rows, columns))
            records = records[:, rows * columns :]
        has_out = self.driver in (factor_cholesky, pull_back_cholesky)
        try:
            with np.errstate(all="ignore"):
                for i in range(batch_size):
                    matrices = [batch[i % len(batch)] for batch in batches]
                    results = self.driver(
                        *matrices, *self.options, **({"out": outputs[0][i]} if has_out else {})
                    )
                    for output, result in zip(outputs, results, strict=False):
                        output[i] = result
        except np.linalg.LinAlgError as error:
            raise LinAlgError(f"{self.origin}: {error}.") from None
        return out

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node:
        """The same call on `batch_size` times as many matrices."""
        count, arrays = node.args[-1].attr, []
        for own, batched, (rows, columns) in zip(node.args, operands, self.operand_shapes, strict=False):
            repeat_count = count * rows * columns * (1 + self.is_complex) // own.size  # within one example
            arrays.append(
                view(batched, (batch_size, repeat_count, own.size), (own.size, 0, 1)) if batched else own
            )
        return self(node.dtype, batch_size * node.size, arrays, [batch_size * count])


@cache
def _load_function(name: str, dtype: Any) -> Any:
    from scipy import linalg

    return (linalg.get_blas_funcs if name in ("trsm", "gemm") else linalg.get_lapack_funcs)(name, dtype=dtype)


def _require_success(info: int, message: str) -> None:
    if info:
        raise np.linalg.LinAlgError(message)


def factor_lu(a: Any) -> Results:
    """The LU factors of `a.T`, transposed, and the pivots. A zero pivot is no error here."""
    factors, pivots, _ = _load_function("getrf", a.dtype)(a.T)
    return factors.T, pivots


def solve_lu(factors: Any, pivots: Any, b: Any, is_adjoint: bool) -> Results:
    """The solution for the matrix that `factor_lu` was given, or for its conjugate transpose."""
    _require_success(not factors.diagonal().all(), SINGULAR)
    solve, pivots = _load_function("getrs", b.dtype), pivots[0].real.astype(np.int32)
    if is_adjoint:
        return (solve(factors.T, pivots, b.conj())[0].conj(),)
    return (solve(factors.T, pivots, b, trans=1)[0],)


def solve_triangular(
    a: Any,
    b: Any,
    is_lower: bool,
    is_adjoint: bool = False,
    has_unit_diagonal: bool = False,
    is_right: bool = False,
) -> Results:
    """The solution of `a @ x = b`, or of `x @ a = b`, for one triangle of `a` or its conjugate transpose."""
    _require_success(not (has_unit_diagonal or a.diagonal().all()), SINGULAR)
    options = {"side": not is_right, "lower": not is_lower, "trans_a": 2 * is_adjoint}
    return (_load_function("trsm", a.dtype)(1, a.T, b.T, diag=has_unit_diagonal, **options).T,)


def invert(a: Any, raises: bool = True) -> Results:
    """The inverse. Without `raises`, that of a singular matrix is NaN."""
    factors, pivots, info = _load_function("getrf", a.dtype)(a.T)
    if info:
        _require_success(raises, SINGULAR)
        return (np.nan,)
    return (_load_function("getri", a.dtype)(factors, pivots, lwork=64 * len(a), overwrite_lu=True)[0].T,)


def _get_signed_pivots(a: Any) -> Any:
    """Numbers whose product is the determinant, in double precision."""
    factors, pivots = factor_lu(a)
    return factors.diagonal() * np.where(pivots == np.arange(len(a)), 1.0, -1.0)


def compute_determinant(a: Any) -> Results:
    """The determinant."""
    sign, logarithm = compute_log_determinant(a, pivots := _get_signed_pivots(a))
    product = pivots.prod()
    return (product if 0 < abs(product) < np.inf else sign * np.exp(logarithm),)


def compute_log_determinant(a: Any, pivots: Any = None) -> Results:
    """The sign of the determinant, and the logarithm of its magnitude."""
    pivots = _get_signed_pivots(a) if pivots is None else pivots
    return np.sign(pivots).prod(), np.log(abs(pivots)).sum()


def compute_adjugate(a: Any) -> Results:
    """`det(a) * inv(a)`, which a singular matrix has too."""
    adjugate = compute_determinant(a)[0] * invert(a, False)[0]
    if np.isfinite(adjugate).all() or not np.isfinite(a).all():
        return (adjugate,)
    u, s, vh = factor_svd(a, False)
    before, after = (np.cumprod(np.r_[1.0, values[:-1]]) for values in (s, s[::-1]))
    return (compute_determinant(u @ vh)[0] * (vh.conj().T * (before * after[::-1])) @ u.conj().T,)


def factor_cholesky(a: Any, out: Any) -> Results:
    """The lower factor, from the lower triangle."""
    out[:] = a
    factor, info = _load_function("potrf", a.dtype)(out.T, lower=False, overwrite_a=True)
    _require_success(info, INDEFINITE)
    return (factor.T,)


def pull_back_cholesky(factor: Any, cotangent: Any, out: Any) -> Results:
    """Twice the Hermitian cotangent of a matrix, from that of its lower `factor`.

    Reversing the factorization by blocks takes a fifth of the operations of the closed formula.
    """
    multiply = _load_function("gemm", factor.dtype)
    if len(factor) <= _MAX_BLOCK_LENGTH:
        inner = np.tril(multiply(1, np.tril(cotangent).T, factor.T, trans_b=2).T)
        inner += np.tril(inner, -1).conj().T
        np.fill_diagonal(inner, inner.diagonal().real)
        (inner,) = solve_triangular(factor, inner, True, is_adjoint=True)
        (out[:],) = solve_triangular(factor, inner, True, is_right=True)
        return (out,)
    head, tail = slice(len(factor) // 2), slice(len(factor) // 2, None)
    pull_back_cholesky(factor[tail, tail], cotangent[tail, tail], out[tail, tail])
    panel = np.ascontiguousarray(factor[tail, head])
    term = multiply(-1, panel.T, out[tail, tail].T, 1, cotangent[tail, head].T).T
    (term,) = solve_triangular(factor[head, head], term, True, is_right=True)
    out[tail, head], out[head, tail] = term, term.conj().T
    remainder = multiply(-1, panel.T, term.T, 1, cotangent[head, head].T, trans_b=2).T
    pull_back_cholesky(factor[head, head], remainder, out[head, head])
    return (out,)


def factor_qr(a: Any, mode: str) -> Results:
    """Q and R, or for the mode "r" only R."""
    from scipy import linalg

    results = linalg.qr(a, mode=mode, check_finite=False)
    return (results[0][: min(a.shape)],) if mode == "r" else results


def factor_svd(a: Any, full_matrices: bool) -> Results:
    """U, the singular values and the conjugate transpose of V."""
    from scipy import linalg

    if not np.isfinite(a).all():
        return (np.nan,) * 3
    u, s, vh = linalg.svd(a.T, full_matrices, check_finite=False)
    return vh.T, s, u.T


def compute_singular_values(a: Any) -> Results:
    """The singular values."""
    from scipy import linalg

    return (linalg.svdvals(a.T, check_finite=False) if np.isfinite(a).all() else np.nan,)


def factor_eigh(a: Any, needs_vectors: bool) -> Results:
    """The eigenvalues and eigenvectors of a Hermitian matrix, from its lower triangle."""
    if not (np.isfinite(a).all() or np.isfinite(np.tril(a)).all()):
        return np.nan, np.nan
    decompose = _load_function("heevd" if a.dtype.kind == "c" else "syevd", a.dtype)
    workspace = {} if needs_vectors else {"lwork": 66 * len(a)}  # the default is too small for blocking
    values, vectors, info = decompose(a, compute_v=needs_vectors, lower=True, **workspace)
    _require_success(info, "the eigenvalues did not converge")
    return values, vectors


def factor_eig(a: Any, needs_vectors: bool) -> Results:
    """The eigenvalues and right eigenvectors. Those of real values have exact conjugate pairs."""
    from scipy import linalg

    if not np.isfinite(a).all():
        return np.nan, np.nan
    results = linalg.eig(a if a.imag.any() else a.real, right=needs_vectors, check_finite=False)
    return results if needs_vectors else (results,)


def solve_least_squares(a: Any, b: Any, cutoff: float) -> Results:
    """The minimum-norm solution, and the singular values of `a`."""
    from scipy import linalg

    if not np.isfinite(a).all():
        return np.nan, np.nan
    solution, _, _, singular_values = linalg.lstsq(a, b, cutoff, check_finite=False)
    return solution, singular_values
