"""Matrix factorizations."""

from __future__ import annotations

from typing import Any, NamedTuple

from codegen.linalg import factorizations
from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.creation import eye
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.linalg.layouts import TensorLayout, make_layout
from jitarrays.numpy.ufuncs import make_complex

__all__ = ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"]


class EigResult(NamedTuple):
    """The result of `eig`."""

    eigenvalues: Any
    eigenvectors: Any


class EighResult(NamedTuple):
    """The result of `eigh`."""

    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    """The result of `qr`."""

    Q: Any
    R: Any


class SVDResult(NamedTuple):
    """The result of `svd`."""

    U: Any
    S: Any
    Vh: Any


def _fill_identity(layout: TensorLayout, rows: int, columns: int) -> Any:
    model = layout.model
    return layout.fill((rows, columns)) + type(model)(eye(rows, columns, 0, model.dtype, device=model.device))


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    """The factor `L` with `a = L @ L^H` from the lower triangle; with `upper`, `L^H` from the upper one."""
    layout = make_layout("cholesky", a, is_square=True)
    if layout.is_empty:
        return +layout.model
    (matrices,) = layout.matrices
    factor = factorizations.factor_cholesky(matrices.H if upper else matrices, layout.origin)
    return layout.store_matrix(factor.H if upper else factor)


def qr(a: Any, mode: str = "reduced") -> Any:
    """`(Q, R)`, where `Q` is square if `mode` is "complete"; or only `R` if it is "r"."""
    if mode == "raw":
        raise UnsupportedError("qr() with mode='raw'")
    if mode not in ("reduced", "complete", "r"):
        raise OperandError(f"linalg.qr(): mode must be 'reduced', 'complete' or 'r', not {mode!r}.")
    layout = make_layout("qr", a)
    if layout.is_empty:
        m, n = layout.model.shape[-2:]
        width = m if mode == "complete" else min(m, n)
        q, r = _fill_identity(layout, m, width), layout.fill((width, n))
    else:
        q, r = map(
            layout.store_matrix,
            factorizations.factor_qr(layout.matrices[0], layout.origin, mode == "complete"),
        )
    return r if mode == "r" else QRResult(q, r)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    """`(U, S, Vh)` with `a = U @ diag(S) @ Vh` and `S` descending. `hermitian` has no effect."""
    if not compute_uv:
        return svdvals(a)
    layout = make_layout("svd", a)
    if layout.is_empty:
        m, n = layout.model.shape[-2:]
        rank = min(m, n)
        u, vh = ((m, m), (n, n)) if full_matrices else ((m, rank), (rank, n))
        return SVDResult(_fill_identity(layout, *u), svdvals(a), _fill_identity(layout, *vh))
    left, values, right = factorizations.factor_svd(layout.matrices[0], layout.origin, bool(full_matrices))
    return SVDResult(layout.store_matrix(left), layout.store_vector(values), layout.store_matrix(right))


def svdvals(x: Any, /) -> Any:
    """The singular values, in descending order."""
    layout = make_layout("svdvals", x)
    if layout.is_empty:
        return layout.fill((min(layout.model.shape[-2:]),), is_real=True)
    return layout.store_vector(factorizations.compute_singular_values(layout.matrices[0], layout.origin))


def _load_triangle(name: str, a: Any, triangle: str) -> tuple[Any, Any]:
    """The layout, and matrices whose lower triangle holds the data; None for those if they are empty."""
    if triangle not in ("L", "U", "l", "u"):
        raise OperandError(f"linalg.{name}(): UPLO must be 'L' or 'U', not {triangle!r}.")
    layout = make_layout(name, a, is_square=True)
    return layout, next((x if triangle in "Ll" else x.H for x in layout.matrices), None)


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues and the eigenvectors (columns) of a Hermitian matrix, from one triangle."""
    layout, matrices = _load_triangle("eigh", a, UPLO)
    if layout.is_empty:
        return EighResult(eigvalsh(a), +layout.model)
    values, vectors = factorizations.factor_eigh(matrices, layout.origin)
    return EighResult(layout.store_vector(values), layout.store_matrix(vectors))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """The ascending eigenvalues of a Hermitian matrix, from one triangle."""
    layout, matrices = _load_triangle("eigvalsh", a, UPLO)
    if layout.is_empty:
        return layout.fill(layout.model.shape[-1:], is_real=True)
    return layout.store_vector(factorizations.compute_eigenvalues(matrices, layout.origin, is_hermitian=True))


def eig(a: Any) -> EigResult:
    """The eigenvalues and the unit right eigenvectors (columns), both complex."""
    layout = TensorLayout("eig", a, is_square=True, may_unroll=False)
    if layout.is_empty:
        return EigResult(eigvals(a), make_complex(layout.model.real, layout.model.real))
    values, vectors = factorizations.factor_eig(layout.matrices[0], layout.origin)
    return EigResult(layout.store_vector(values), layout.store_matrix(vectors))


def eigvals(a: Any) -> Any:
    """The complex eigenvalues."""
    layout = TensorLayout("eigvals", a, is_square=True, may_unroll=False)
    if layout.is_empty:
        return make_complex(*[layout.fill(layout.model.shape[-1:], is_real=True)] * 2)
    return layout.store_vector(factorizations.compute_eigenvalues(layout.matrices[0], layout.origin, False))
