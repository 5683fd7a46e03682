"""Direct methods for small matrices, unrolled into per-lane arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, reduce
from typing import NamedTuple

from codegen.ir.dtypes import DType
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, ADD, COPYSIGN, EQ, FALSE, OR, SELECT, SQRT
from codegen.linalg.matrices import Unrolled
from codegen.linalg.numbers import (
    ZERO,
    Number,
    get_binary_scale,
    make_real,
    select,
    sum_products,
    sum_squares,
)

Rows = list[list[Number]]


def make_identity(size: int, dtype: DType) -> Unrolled:
    """The identity matrix."""
    rows = [[make_real(dtype, 1) if i == j else ZERO for j in range(size)] for i in range(size)]
    return Unrolled.from_rows(rows, size, dtype)


def swap_rows(rows: Rows, i: int, j: int, mask: Node) -> None:
    """Exchange the rows `i` and `j` where `mask` holds."""
    pairs = list(zip(rows[i], rows[j], strict=True))
    rows[i], rows[j] = [select(mask, b, a) for a, b in pairs], [select(mask, a, b) for a, b in pairs]


class Elimination(NamedTuple):
    """An upper triangular system with the solution of the original one."""

    upper: Unrolled
    right_side: Unrolled
    is_odd: Node  # the parity of the row permutation


def eliminate(a: Unrolled, b: Unrolled) -> Elimination:
    """Gaussian elimination with partial pivoting. A zero pivot leaves all values finite."""
    size, dtype, is_odd = a.shape[0], a.dtype, FALSE
    rows = [left + right for left, right in zip(a.get_rows(), b.get_rows(), strict=True)]

    def measure(number: Number) -> Node:
        return reduce(ADD, map(ABS, number.parts or [constant(dtype, 0)]))

    for k in range(size - 1):
        for i in range(k + 1, size):
            swap_rows(rows, k, i, is_larger := measure(rows[i][k]) > measure(rows[k][k]))
            is_odd ^= is_larger
        pivot = select(rows[k][k].is_zero(), make_real(dtype, 1), rows[k][k])
        for i in range(k + 1, size):
            factor = -(rows[i][k] / pivot)  # a division, so that equal rows cancel exactly
            tails = zip(rows[i][k + 1 :], rows[k][k + 1 :], strict=True)
            rows[i] = [ZERO] * (k + 1) + [x + factor * y for x, y in tails]
    system = Unrolled.from_rows(rows, size + b.shape[1], dtype)
    return Elimination(system.get_columns(0, size), system.get_columns(size, system.shape[1]), is_odd)


def has_zero_diagonal(a: Unrolled) -> Node:
    """Where some element of the diagonal is 0."""
    return reduce(OR, [number.is_zero() for number in a.get_diagonal().numbers], FALSE)


def substitute(a: Unrolled, b: Unrolled, is_lower: bool, has_unit_diagonal: bool = False) -> Unrolled:
    """The solution for one triangle of `a`."""
    size, rows = a.shape[0], b.get_rows()
    order = range(size) if is_lower else range(size)[::-1]
    for count, i in enumerate(order):
        factors = [-a[i, j] for j in order[:count]]
        sums = [sum_products(factors, [rows[j][k] for j in order[:count]], x) for k, x in enumerate(rows[i])]
        rows[i] = sums if has_unit_diagonal else [x / a[i, i] for x in sums]
    return Unrolled.from_rows(rows, b.shape[1], b.dtype)


def expand_minors(a: Unrolled) -> Number:
    """The determinant as a polynomial, whose derivatives are exact at singular matrices too."""
    size = a.shape[0]

    @cache
    def get_minor(columns: tuple[int, ...]) -> Number:
        row = [a[size - len(columns), j] for j in columns]
        if len(row) == 1:
            return row[0]
        minors = [get_minor(columns[:i] + columns[i + 1 :]) for i in range(len(columns))]
        return sum_products([-x if i % 2 else x for i, x in enumerate(row)], minors)

    determinant = get_minor(tuple(range(size)))
    get_minor.cache_clear()  # the recursive closure is a reference cycle
    return determinant


def factor_cholesky(a: Unrolled) -> tuple[Unrolled, Node]:
    """The lower factor from the lower triangle, and where `a` is not positive definite."""
    size, dtype, is_indefinite = a.shape[0], a.dtype, FALSE
    rows: Rows = [[ZERO] * size for _ in range(size)]
    for j in range(size):
        factors = [-x.conjugate() for x in rows[j][:j]]
        column = [sum_products(factors, rows[i][:j], a[i, j]) for i in range(j, size)]
        square = column[0].get_real_node(dtype)
        is_indefinite |= square <= 0
        rows[j][j] = Number(root := SQRT(square))
        reciprocal = 1 / root
        for i in range(j + 1, size):
            rows[i][j] = column[i - j] * reciprocal
    return Unrolled.from_rows(rows, size, dtype), is_indefinite


def factor_qr(a: Unrolled, column_count: int) -> tuple[Unrolled, Unrolled]:
    """The first `column_count` columns of Q and rows of R, by Householder reflections with LAPACK's signs."""
    (m, n), dtype, one = a.shape, a.dtype, make_real(a.dtype, 1)
    columns, reflectors = a.T.get_rows(), []
    for k in range(min(m, n)):
        if k == m - 1 and not a.is_complex:
            break
        parts = [part for x in columns[k][k:] for part in x.parts]
        scale = get_binary_scale(parts or [constant(dtype, 0)])
        head, *tail = [x * (1 / scale) for x in columns[k][k:]]
        first, rest = head.get_real_node(dtype), sum_squares([Number(head.im), *tail], dtype)
        is_reduced = EQ(rest, 0)
        beta = SELECT(is_reduced, first, -COPYSIGN(SQRT(first * first + rest), first))
        gap = head - Number(beta)
        tau = select(is_reduced, ZERO, -gap / Number(beta))
        reciprocal = one / select(is_reduced, one, gap)
        reflectors.append((tau, vector := [one, *[x * reciprocal for x in tail]]))
        columns[k][k:] = [Number(beta * scale)] + [ZERO] * len(tail)
        for column in columns[k + 1 :]:
            _reflect(column, tau.conjugate(), vector)
    basis = make_identity(m, dtype).get_rows()[:column_count]
    for tau, vector in reversed(reflectors):
        for column in basis:
            _reflect(column, tau, vector)
    upper = Unrolled.from_rows(columns, m, dtype).get_columns(0, column_count)
    return Unrolled.from_rows(basis, m, dtype).T, upper.T


def _reflect(column: list[Number], tau: Number, vector: Sequence[Number]) -> None:
    """Apply `I - tau * vector * vector^H` to the end of `column`."""
    tail = column[-len(vector) :]
    factor = -(tau * sum_products([x.conjugate() for x in vector], tail))
    column[-len(vector) :] = [x.add_product(factor, y) for x, y in zip(tail, vector, strict=True)]
