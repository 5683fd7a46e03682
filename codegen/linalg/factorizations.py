"""Matrix factorizations, each with a tangent formula that serves both representations and both AD modes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from codegen.ir import ops
from codegen.library import lapack
from codegen.linalg import elimination, jacobi
from codegen.linalg.calls import Origin, call_lapack, guard_results
from codegen.linalg.differentiation import attach_rule, detach
from codegen.linalg.matrices import Unrolled
from codegen.linalg.numbers import ZERO, Number, make_real, select
from codegen.linalg.repeated_values import RepeatedValueGuard, invert_significant
from codegen.linalg.solves import solve, solve_triangular


def factor_cholesky(a: Any, origin: Origin) -> Any:
    """The lower factor, from the lower triangle."""
    if isinstance(a, Unrolled):
        lower, is_indefinite = elimination.factor_cholesky(a)
        return guard_results(lower, origin, is_indefinite, lapack.INDEFINITE)

    def push_forward(_: Any, results: Any, tangents: Any) -> list[Any]:
        divide = partial(solve_triangular, results[0], origin=origin, is_lower=True)
        return [results[0] @ divide(divide(tangents[0].mirror_lower()).H).halve_triangle()]

    def pull_back(_: Any, results: Any, cotangents: Any) -> list[Any]:
        (factor,), (cotangent,) = results, cotangents
        divide = partial(solve_triangular, factor.H, origin=origin, is_lower=False)
        formula = divide(divide((factor.H @ cotangent.keep_lower()).mirror_lower()).H)
        (values,) = call_lapack(lapack.pull_back_cholesky, [factor, cotangent], [a.shape], origin=origin)
        return [reroute_derivatives(values, formula).halve_triangle()]

    values = call_lapack(lapack.factor_cholesky, [a], [a.shape], origin=origin)
    return attach_rule([a], values, push_forward, pull_back)[0]


def _extend_tangent(basis: Any, tangent: Any) -> Any:
    """The tangent of a unitary `basis` from that of its first columns. The others rotate minimally."""
    count, size = tangent.shape[1], basis.shape[1]
    if count == size:
        return tangent
    rest = basis.get_columns(0, count) @ (tangent.H @ basis.get_columns(count, size))
    return tangent.pad_columns(0, size) - rest.pad_columns(count, size)


def factor_qr(a: Any, origin: Origin, is_complete: bool) -> list[Any]:
    """Q and R. Q is square if `is_complete`."""
    m, n = a.shape
    rank, width = min(m, n), m if is_complete else min(m, n)
    if isinstance(a, Unrolled):
        values: Any = elimination.factor_qr(detach(a), width)
    else:
        values = call_lapack(
            lapack.factor_qr, [a], [(m, width), (width, n)], "full" if is_complete else "economic"
        )

    def push_forward(_: Any, results: Any, tangents: Any) -> list[Any]:
        q, r = results[0].get_columns(0, rank), results[1].T.get_columns(0, rank).T
        leading = tangents[0].get_columns(0, rank)
        scaled = solve_triangular(r.get_columns(0, rank).H, leading.H, origin, is_lower=True).H
        projected = q.H @ scaled
        below = projected.keep_lower(-1)
        rotation = below - below.H + projected.keep_band(0, 0).map(lambda x: Number(None, x.im))
        of_r = (q.H @ tangents[0] - rotation @ r).keep_upper()
        return [
            _extend_tangent(results[0], q @ (rotation - projected) + scaled),
            of_r.T.pad_columns(0, width).T,
        ]

    return attach_rule([a], values, push_forward)


def _push_eigh(_: Any, results: Any, tangents: Any) -> list[Any]:
    values, vectors = results
    projected = vectors.H @ tangents[0].mirror_lower() @ vectors
    inverse_gaps = invert_significant(values - values.T, values)
    return [projected.get_diagonal().get_real(), vectors @ (projected * inverse_gaps)]


def factor_eigh(a: Any, origin: Origin, uses_vectors: bool = True) -> list[Any]:
    """The ascending eigenvalues as a row, and the eigenvectors, from the lower triangle."""
    if isinstance(a, Unrolled):
        results: Sequence[Any] = jacobi.factor_eigh(detach(a))
    else:
        shapes = [(1, a.shape[0]), a.shape]
        results = call_lapack(lapack.factor_eigh, [a], shapes, True, origin=origin)
    values, vectors = results
    guard = RepeatedValueGuard(origin, "eigvalsh", lambda change, v, _: v.H @ change.mirror_lower() @ v)
    return attach_rule([a], [values.get_real(), vectors], _push_eigh, None, guard, uses_vectors)


def factor_eig(a: Any, origin: Origin, uses_vectors: bool = True) -> list[Any]:
    """The complex eigenvalues as a row, and the unit right eigenvectors, of `Dense` matrices."""

    def push_forward(_: Any, results: Any, tangents: Any) -> list[Any]:
        values, vectors = results
        projected = solve(vectors, tangents[0] @ vectors, origin)
        change = vectors @ (projected * invert_significant(values - values.T, values))
        return [projected.get_diagonal(), change - vectors * (vectors.H @ change).get_diagonal().get_real()]

    shapes = [(1, a.shape[0]), a.shape]
    values = call_lapack(lapack.factor_eig, [a], shapes, True, origin=origin, is_complex=True)
    guard = RepeatedValueGuard(origin, "eigvals", lambda change, v, _: solve(v, change @ v, origin))
    return attach_rule([a], values, push_forward, None, guard, uses_vectors)


def _push_svd(_: Any, results: Any, tangents: Any) -> list[Any]:
    (full_u, values, full_vh), (change,) = results, tangents
    rank = values.shape[1]
    u, v = full_u.get_columns(0, rank), full_vh.H.get_columns(0, rank)
    projected = u.H @ (moved := change @ v)
    # Only the common rotation divides by gaps, so `u @ v.H` has its derivative at repeated values too.
    common = (projected + projected.H) * invert_significant(values - values.T, values) * 0.5
    relative = (projected - projected.H) * invert_significant(values + values.T, values) * 0.5
    of_u, of_v = u @ (common + relative), v @ (common - relative)
    if change.shape[0] > rank:
        of_u += (moved - u @ projected) * invert_significant(values, values)
    if change.shape[1] > rank:
        of_v += (change.H @ u - v @ projected.H) * invert_significant(values, values)
    of_values = projected.get_diagonal().get_real()
    return [_extend_tangent(full_u, of_u), of_values, _extend_tangent(full_vh.H, of_v).H]


def factor_svd(a: Any, origin: Origin, full_matrices: bool = False, uses_vectors: bool = True) -> list[Any]:
    """U, the descending singular values as a row, and the conjugate transpose of V."""
    if isinstance(a, Unrolled):
        results: Sequence[Any] = jacobi.factor_svd(detach(a), full_matrices)
    else:
        (m, n), rank = a.shape, min(a.shape)
        shapes = [(m, m), (1, rank), (n, n)] if full_matrices else [(m, rank), (1, rank), (rank, n)]
        results = call_lapack(lapack.factor_svd, [a], shapes, full_matrices, origin=origin)
    u, values, vh = results

    def project(change: Any, left: Any, right: Any) -> Any:
        projected = left.H @ change @ right
        return projected + projected.H

    guard = RepeatedValueGuard(origin, "svdvals", project)
    return attach_rule([a], [u, values.get_real(), vh], _push_svd, None, guard, uses_vectors)


def reroute_derivatives(values: Any, source: Any) -> Any:
    """`values` with the derivatives of `source`, which is equal but computed only when those are needed."""

    def reroute(value: Number, other: Number) -> Number:
        pairs = (value.re, other.re), (value.im, other.im)
        return Number(*[ops.reroute(x, y) if x and y and y.flags else x for x, y in pairs])

    return values.combine(reroute, source)


def compute_eigenvalues(a: Any, origin: Origin, is_hermitian: bool) -> Any:
    """The first result of `factor_eigh` or `factor_eig`, without the cost of the vectors."""
    source = (factor_eigh if is_hermitian else factor_eig)(a, origin, uses_vectors=False)[0]
    if isinstance(a, Unrolled):
        return source
    driver = lapack.factor_eigh if is_hermitian else lapack.factor_eig
    (values,) = call_lapack(driver, [a], [source.shape], False, origin=origin, is_complex=not is_hermitian)
    if is_hermitian:
        return reroute_derivatives(values.get_real(), source)
    is_tracked = any(part.flags for part in source.numbers[0].parts)
    return source if is_tracked else values  # the two drivers need not give the same order


def compute_singular_values(a: Any, origin: Origin) -> Any:
    """The second result of `factor_svd`, without the cost of the vectors."""
    source = factor_svd(a, origin, uses_vectors=False)[1]
    if isinstance(a, Unrolled):
        return source
    (values,) = call_lapack(lapack.compute_singular_values, [a], [source.shape], origin=origin)
    return reroute_derivatives(values.get_real(), source)


def _push_pseudoinverse(operands: Any, results: Any, tangents: Any) -> list[Any]:
    """Golub and Pereyra's formula for a constant rank, with no m x m intermediate for a tall matrix."""
    (a,), (x,), (change,) = operands, results, tangents
    row_term = x @ x.H @ (change.H - change.H @ a @ x)
    projected = change.H @ x.H
    return [row_term + (projected - x @ a @ projected - x @ change) @ x]


def compute_pseudoinverse(a: Any, origin: Origin, cutoff: Any) -> Any:
    """The pseudoinverse, without the singular values up to `cutoff` times the largest. `cutoff` is 1 x 1."""
    if a.shape[0] < a.shape[1]:
        return compute_pseudoinverse(a.H, origin, cutoff).H
    u, values, vh = factor_svd(detach(a), origin)
    one, bounds = make_real(a.dtype, 1), values.get_columns(0, 1) * detach(cutoff)

    def invert(value: Number, bound: Number) -> Number:
        return select(value.get_real_node(a.dtype) <= bound.get_real_node(a.dtype), ZERO, one / value)

    return attach_rule([a], [(vh.H * values.combine(invert, bounds)) @ u.H], _push_pseudoinverse)[0]
