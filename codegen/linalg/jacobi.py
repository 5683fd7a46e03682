"""Eigenvalues and singular values of small matrices, by cyclic Jacobi rotations in a per-lane loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import combinations

from codegen.ir import loops
from codegen.ir.dtypes import UINT32, DType
from codegen.ir.node import Node, common_size, constant
from codegen.ir.ops import ABS, COPYSIGN, FALSE, OR, SELECT, SQRT, TRUE, detach
from codegen.linalg.elimination import Rows, factor_qr, make_identity, swap_rows
from codegen.linalg.matrices import Unrolled
from codegen.linalg.numbers import ZERO, Number, get_binary_scale, get_epsilon, sum_products, sum_squares

MAX_SWEEP_COUNT = 30  # convergence is quadratic, and takes under 10


def _normalize(a: Unrolled) -> tuple[Unrolled, Node]:
    """`a` divided by a scale that keeps squares within range, and that scale. Infinities give NaN."""
    scale = get_binary_scale([part for number in a.numbers for part in number.parts])
    reciprocal = 1 / scale
    return a.map(lambda number: number * reciprocal), scale


def _iterate(rows: Rows, is_complex: bool, dtype: DType, run_sweep: Callable[[Rows], Node]) -> Rows:
    """Repeat `run_sweep`, which updates the rows in place, in each lane until it returns false."""

    def flatten(values: Rows) -> list[Node]:
        parts = [part for row in values for x in row for part in (x.re, x.im)[: 1 + is_complex]]
        return [part or constant(dtype, 0) for part in parts]

    def unflatten(nodes: Sequence[Node]) -> Rows:
        parts = iter(nodes)
        return [[Number(next(parts), next(parts) if is_complex else None) for _ in row] for row in rows]

    def run_iteration(state: Sequence[Node]) -> list[Node]:
        _, count, *nodes = state
        needs_sweep = run_sweep(values := unflatten(nodes))
        return [needs_sweep & (count < MAX_SWEEP_COUNT), count + 1, *flatten(values)]

    initial = [TRUE, constant(UINT32, 1), *flatten(rows)]
    size = common_size(initial, "linalg")
    results = loops.build_loop(initial, ["lanes"] * len(initial), size, run_iteration)
    return unflatten([detach(node) for node in results[2:]])


def _find_rotation(first: Node, second: Node, coupling: Number) -> tuple[Node, Number, Node]:
    """The cosine and sine that diagonalize a Hermitian 2 x 2 matrix, and the increase of `second`."""
    half_gap, square = (second - first) * 0.5, sum_squares([coupling], first.dtype)
    denominator = half_gap + COPYSIGN(SQRT(half_gap * half_gap + square), half_gap)
    reciprocal = SELECT(ABS(denominator) < get_epsilon(first.dtype) ** 3, 0, 1 / denominator)
    tangent = coupling * reciprocal
    cosine = 1 / SQRT(1 + sum_squares([tangent], first.dtype))
    return cosine, tangent * cosine, square * reciprocal


def _rotate(x: Number, y: Number, cosine: Node, sine: Number) -> tuple[Number, Number]:
    return (x * cosine).add_product(-sine.conjugate(), y), (y * cosine).add_product(sine, x)


def _rotate_rows(rows: Rows, p: int, q: int, cosine: Node, sine: Number) -> None:
    pairs = [_rotate(x, y, cosine, sine) for x, y in zip(rows[p], rows[q], strict=True)]
    rows[p], rows[q] = [x for x, _ in pairs], [y for _, y in pairs]


def _is_coupled(first: Node, second: Node, coupling: Number, tolerance: float) -> Node:
    """Whether `coupling` is above `tolerance` machine epsilons, relative to the diagonal elements."""
    epsilon = get_epsilon(first.dtype)
    return (
        sum_squares([coupling], first.dtype) > ABS(first * second) * (tolerance * epsilon) ** 2 + epsilon**5
    )


def _list_pairs(size: int) -> list[tuple[int, int]]:
    """All pairs, ordered such that consecutive rotations are mostly disjoint and can overlap in the CPU."""
    return sorted(combinations(range(size), 2), key=lambda pair: sum(pair) % size)


def _sort_rows(rows: Rows, dtype: DType, is_descending: bool) -> None:
    """Sort by the first column, with an odd-even transposition network."""
    for step in range(len(rows)):
        for i in range(step % 2, len(rows) - 1, 2):
            a, b = (row[0].get_real_node(dtype) for row in rows[i : i + 2])
            swap_rows(rows, i, i + 1, a < b if is_descending else b < a)


def factor_eigh(a: Unrolled) -> tuple[Unrolled, Unrolled]:
    """The ascending eigenvalues as a row, and the eigenvectors, from the lower triangle of `a`."""
    size, dtype = a.shape[0], a.dtype
    a, scale = _normalize(a.mirror_lower())

    def run_sweep(rows: Rows) -> Node:
        lower, vectors = rows[:size], rows[size:]

        def get_element(i: int, j: int) -> Number:
            return lower[i][j] if j <= i else lower[j][i].conjugate()

        def get_block(p: int, q: int) -> tuple[Node, Node, Number]:
            return lower[p][p].get_real_node(dtype), lower[q][q].get_real_node(dtype), get_element(p, q)

        for p, q in _list_pairs(size):
            first, second, coupling = get_block(p, q)
            cosine, sine, shift = _find_rotation(first, second, coupling)
            lower[p][p], lower[q][q], lower[q][p] = Number(first - shift), Number(second + shift), ZERO
            for i in sorted(set(range(size)) - {p, q}):
                for j, x in zip(
                    (p, q), _rotate(get_element(i, p), get_element(i, q), cosine, sine), strict=True
                ):
                    lower[max(i, j)][min(i, j)] = x if j < i else x.conjugate()
            _rotate_rows(vectors, p, q, cosine, sine)
        rows[size:] = vectors
        return reduce(OR, [_is_coupled(*get_block(p, q), 1) for p, q in _list_pairs(size)], FALSE)

    rows = [row[: i + 1] for i, row in enumerate(a.get_rows())] + make_identity(size, dtype).get_rows()
    rows = _iterate(rows, a.is_complex, dtype, run_sweep)
    pairs = [[rows[i][i].get_real() * scale, *rows[size + i]] for i in range(size)]
    _sort_rows(pairs, dtype, is_descending=False)
    table = Unrolled.from_rows(pairs, size + 1, dtype)
    return table.get_columns(0, 1).T, table.get_columns(1, size + 1).T


def factor_svd(a: Unrolled, full_matrices: bool) -> tuple[Unrolled, Unrolled, Unrolled]:
    """U, the descending singular values as a row, and the conjugate transpose of V."""
    (m, n), dtype = a.shape, a.dtype
    if m < n:
        v, values, uh = factor_svd(a.H, full_matrices)
        return uh.H, values, v.H
    a, scale = _normalize(a)

    def get_gram_block(rows: Rows, p: int, q: int) -> tuple[Node, Node, Number]:
        x, y = rows[p][:m], rows[q][:m]
        return sum_squares(x, dtype), sum_squares(y, dtype), sum_products([z.conjugate() for z in x], y)

    def run_sweep(rows: Rows) -> Node:
        for p, q in _list_pairs(n):
            _rotate_rows(rows, p, q, *_find_rotation(*get_gram_block(rows, p, q))[:2])
        return reduce(OR, [_is_coupled(*get_gram_block(rows, p, q), 2) for p, q in _list_pairs(n)], FALSE)

    # Each row holds a column of `a @ v`, which become orthogonal, and the same column of `v`.
    rows = [x + y for x, y in zip(a.T.get_rows(), make_identity(n, dtype).get_rows(), strict=True)]
    rows = _iterate(rows, a.is_complex, dtype, run_sweep)
    rows = [[Number(SQRT(sum_squares(row[:m], dtype)) * scale), *row] for row in rows]
    _sort_rows(rows, dtype, is_descending=True)
    table = Unrolled.from_rows(rows, 1 + m + n, dtype)
    # Unlike a division by the singular values, this completes the basis if the rank is deficient.
    u, upper = factor_qr(table.get_columns(1, 1 + m).T, m if full_matrices else n)
    signs = [Number(COPYSIGN(1, upper[i, i].get_real_node(dtype))) for i in range(n)]
    v = table.get_columns(1 + m, 1 + m + n).T * Unrolled(signs, (1, n), dtype)
    return u, table.get_columns(0, 1).T, v.H
