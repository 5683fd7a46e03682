"""Matrix-free iterations, each a loop over whole arrays. `implicit` adds their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.functions import make_placeholder
from codegen.ir.node import Node, constant, extent, index, scalar
from codegen.ir.ops import ABS, ADD, EQ, FALSE, FMA, MAXIMUM, SELECT, SQRT, TRUE, detach
from codegen.linalg.numbers import get_binary_scale
from codegen.transforms.array_loops import Carry, make_array_loop

Vector = Sequence[Node]  # the parts of one vector, all of one float dtype
Map = Callable[[Vector], Vector]

_MIN_BASIS_LENGTH, _MAX_BASIS_LENGTH = 30, 200
_BASIS_BUDGET = 1 << 20  # elements; GMRES restarts sooner for a longer vector
_MAX_GMRES_ITERATIONS = 10_000
_MIN_STEP_FRACTION = 2.0**-30


class Solution(NamedTuple):
    """The last iterate, and whether it meets the tolerance."""

    vector: Vector
    has_converged: Node


def _run_while(initial: Sequence[Vector], advance: Callable[..., Sequence[Vector]]) -> list[Vector]:
    """Repeat `state = advance(*state)` while the mask that is the first node of the state holds."""
    state = [[make_placeholder(x.dtype, x.size) for x in group] for group in initial]
    groups = zip(state, initial, advance(*state), strict=True)
    carries = [Carry(x, detach(a), detach(b)) for group in groups for x, a, b in zip(*group, strict=True)]
    results = map(detach, make_array_loop(carries, [], [], None))
    return [[next(results) for _ in group] for group in initial]


def _dot(a: Vector, b: Vector) -> Node:
    return reduce(ADD, [memory.reduce(ADD, x * y) for x, y in zip(a, b, strict=True)])


def add_scaled(a: Vector, factor: Node | float, b: Vector) -> Vector:
    return [FMA(factor, y, x) for x, y in zip(a, b, strict=True)]


def _get_largest(a: Vector) -> Node:
    return reduce(MAXIMUM, [memory.reduce(MAXIMUM, ABS(x)) for x in a])


def _normalize(a: Vector) -> tuple[Vector, Node]:
    """`a` divided by a power of two that keeps its squares within range, and that power."""
    scale = get_binary_scale([_get_largest(a)])
    return [x * (1 / scale) for x in a], scale


def get_norm(a: Vector) -> Node:
    scaled, scale = _normalize(a)
    return SQRT(_dot(scaled, scaled)) * scale


def make_zeros(like: Vector) -> Vector:
    """The zero vector with the parts of `like`."""
    return [constant(x.dtype, 0, x.size) for x in like]


def _count_from(limit: int) -> Node:
    return scalar(UINT32, min(limit, 2**32 - 1))


def run_cg(multiply: Map, b: Vector, bound: Node, iteration_limit: int, precondition: Map | None) -> Solution:
    """Conjugate gradients from 0, until the norm of the residual is at most `bound`."""
    b, scale = _normalize(b)
    threshold = (bound / scale) * (bound / scale)

    def measure(residual: Vector, remaining: Node) -> tuple[Vector, Vector]:
        direction, square = precondition(residual) if precondition else residual, _dot(residual, residual)
        product = _dot(residual, direction) if precondition else square
        return [(square > threshold) & (remaining > 0), remaining, square, product], direction

    def advance(scalars: Vector, x: Vector, residual: Vector, direction: Vector) -> list[Vector]:
        _, remaining, _, product = scalars
        image = multiply(direction)
        length = product / _dot(direction, image)
        residual = add_scaled(residual, -length, image)
        scalars, descent = measure(residual, remaining - 1)
        return [
            scalars,
            add_scaled(x, length, direction),
            residual,
            add_scaled(descent, scalars[3] / product, direction),
        ]

    scalars, direction = measure(b, _count_from(iteration_limit))
    scalars, x, *_ = _run_while([scalars, make_zeros(b), b, direction], advance)
    return Solution([part * scale for part in x], scalars[2] <= threshold)


def run_gmres(multiply: Map, b: Vector, tolerance: Node) -> Solution:
    """Restarted GMRES from 0, in the adaptive "simpler" form that needs no least-squares problem.

    It keeps search directions whose images are orthonormal, so each iteration can update the solution.
    """
    b, scale = _normalize(b)
    size, square = sum(int(x.size) for x in b), _dot(b, b)
    length = min(size, max(_MIN_BASIS_LENGTH, min(_MAX_BASIS_LENGTH, _BASIS_BUDGET // size)))
    threshold = square * tolerance * tolerance

    def project(basis: Vector, vector: Vector, row_count: Node) -> Node:
        products = [
            rows * memory.view(x, (length, x.size), (0, 1)) for rows, x in zip(basis, vector, strict=True)
        ]
        sums = [memory.reduce(ADD, x, (length, x.size // length, 1)) for x in products]
        return SELECT(index(length) < row_count, reduce(ADD, sums), 0)

    def subtract(vector: Vector, basis: Vector, weights: Node) -> Vector:
        products = [rows * memory.view(weights, (length, rows.size // length), (1, 0)) for rows in basis]
        return [x - memory.reduce(ADD, y, (1, length, x.size)) for x, y in zip(vector, products, strict=True)]

    def store(basis: Vector, vector: Vector, row: Node) -> Vector:
        pairs = zip(basis, vector, strict=True)
        return [
            memory.scatter(rows, x, row * extent(x.size) + index(x.size), unique=True) for rows, x in pairs
        ]

    def advance(
        scalars: Vector, x: Vector, residual: Vector, direction: Vector, directions: Vector, images: Vector
    ) -> list[Vector]:
        _, remaining, old_square, row = scalars
        image = multiply(direction)
        image = subtract(image, images, first := project(images, image, row))
        image = subtract(image, images, second := project(images, image, row))  # restores orthogonality
        factor = 1 / get_norm(image)
        image = [part * factor for part in image]
        direction = [part * factor for part in subtract(direction, directions, first + second)]
        step = _dot(residual, image)
        residual = add_scaled(residual, -step, image)
        square, restarts = _dot(residual, residual), EQ(row + 1, length)
        # A residual that has barely changed would give almost the same direction again.
        uses_residual = restarts | (square < 0.8 * old_square)
        return [
            [(square > threshold) & (remaining > 1), remaining - 1, square, SELECT(restarts, 0, row + 1)],
            add_scaled(x, step, direction),
            residual,
            [SELECT(uses_residual, r, q) for r, q in zip(residual, image, strict=True)],
            store(directions, direction, row),
            store(images, image, row),
        ]

    scalars = [
        square > threshold,
        _count_from(min(10 * size, _MAX_GMRES_ITERATIONS)),
        square,
        constant(UINT32, 0),
    ]
    basis = [constant(x.dtype, 0, length * x.size) for x in b]
    (_, _, square, _), x, *_ = _run_while([scalars, make_zeros(b), b, b, basis, basis], advance)
    return Solution([part * scale for part in x], square <= threshold)


def _make_step_test(guess: Vector, rtol: Node, atol: Node) -> Callable[[Vector, Vector], Node]:
    """Whether a step to `x` is negligible. The share of `guess` lets a solution at 0 be reached."""
    floor = atol + rtol * SQRT(rtol) * _get_largest(guess)
    return lambda step, x: _get_largest(step) - rtol * _get_largest(x) <= floor


def run_iteration(function: Map, guess: Vector, rtol: Node, atol: Node, iteration_limit: int) -> Solution:
    """Repeat `x = function(x)` until that changes little."""
    is_negligible = _make_step_test(guess, rtol, atol)

    def advance(scalars: Vector, x: Vector) -> list[Vector]:
        remaining, next_state = scalars[1] - 1, function(x)
        has_converged = is_negligible(add_scaled(next_state, -1, x), next_state)
        return [[~has_converged & (remaining > 0), remaining, has_converged], next_state]

    scalars, x = _run_while([[TRUE, _count_from(iteration_limit), FALSE], guess], advance)
    return Solution(x, scalars[2])


def run_newton(
    function: Map,
    linearize: Callable[[Vector], Map],
    guess: Vector,
    rtol: Node,
    atol: Node,
    iteration_limit: int,
) -> Solution:
    """Newton's method with GMRES, and steps that are halved until the residual decreases."""
    is_negligible = _make_step_test(guess, rtol, atol)

    def advance(scalars: Vector, x: Vector) -> list[Vector]:
        residual = function(x)
        step, is_exact = run_gmres(linearize(x), residual, rtol)
        has_converged, norm = is_exact & is_negligible(step, x), get_norm(residual)

        def halve(search: Vector) -> list[Vector]:
            fraction = search[1] * 0.5
            decreases = get_norm(function(add_scaled(x, -fraction, step))) < norm
            return [[~decreases & (fraction > _MIN_STEP_FRACTION), fraction]]

        ((_, fraction),) = _run_while([[~has_converged, constant(norm.dtype, 2)]], halve)
        can_continue, remaining = fraction > _MIN_STEP_FRACTION, scalars[1] - 1
        moved = add_scaled(x, SELECT(has_converged, -1, -fraction), step)
        return [
            [~has_converged & can_continue & (remaining > 0), remaining, has_converged],
            [SELECT(can_continue, new, old) for new, old in zip(moved, x, strict=True)],
        ]

    scalars, x = _run_while([[TRUE, _count_from(iteration_limit), FALSE], guess], advance)
    return Solution(x, scalars[2])
