"""Solves, inverses and determinants. Unrolled ones are differentiated as any other arithmetic is."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

from codegen.ir import ops
from codegen.ir.elementary import EXP, LOG
from codegen.ir.node import TRACKED, Node
from codegen.library import lapack
from codegen.linalg import elimination
from codegen.linalg.calls import Origin, call_lapack, guard_results
from codegen.linalg.differentiation import attach_rule
from codegen.linalg.matrices import Dense, Matrices, Unrolled
from codegen.linalg.numbers import ZERO, Number, select


def _apply_inverse(
    a: Dense,
    b: Dense,
    solve_values: Callable[[Dense, bool], Dense],
    mask: Callable[[Dense], Dense],
    is_adjoint: bool,
) -> Dense:
    """`solve_values(b, is_adjoint)` with its derivatives. `mask` keeps the part of `a` that is read."""

    def push_forward(_: Any, results: Any, tangents: Any) -> list[Dense]:
        change = mask(tangents[0]).H if is_adjoint else mask(tangents[0])
        return [_apply_inverse(a, tangents[1] - change @ results[0], solve_values, mask, is_adjoint)]

    def pull_back(_: Any, results: Any, cotangents: Any) -> list[Dense]:
        of_b = _apply_inverse(a, cotangents[0], solve_values, mask, not is_adjoint)
        return [mask(results[0] @ -of_b.H if is_adjoint else -of_b @ results[0].H), of_b]

    if not b.numbers[0].parts:
        return b
    return attach_rule([a, b], [solve_values(b, is_adjoint)], push_forward, pull_back)[0]


def solve(a: Any, b: Any, origin: Origin) -> Any:
    """The solution of `a @ x = b`."""
    if isinstance(a, Unrolled):
        upper, right_side, _ = elimination.eliminate(a, b)
        return solve_triangular(upper, right_side, origin, is_lower=False)
    factors = call_lapack(lapack.factor_lu, [a], [a.shape, (1, a.shape[0])])

    def solve_values(b: Dense, is_adjoint: bool) -> Dense:
        return call_lapack(lapack.solve_lu, [*factors, b], [b.shape], is_adjoint, origin=origin)[0]

    return _apply_inverse(a, b, solve_values, lambda x: x, False)


def solve_triangular(a: Any, b: Any, origin: Origin, is_lower: bool, has_unit_diagonal: bool = False) -> Any:
    """The solution of `a @ x = b` for one triangle of `a`."""
    if isinstance(a, Unrolled):
        solution = elimination.substitute(a, b, is_lower, has_unit_diagonal)
        is_singular = ops.FALSE if has_unit_diagonal else elimination.has_zero_diagonal(a)
        return guard_results(solution, origin, is_singular, lapack.SINGULAR)
    is_adjoint = a.is_transposed  # which saves a copy
    a, is_lower = (a.H, not is_lower) if is_adjoint else (a, is_lower)

    def solve_values(b: Dense, is_adjoint: bool) -> Dense:
        is_right = b.is_transposed and b.shape[1] > 1  # solve `x^H @ a^H = b^H` instead, which saves a copy
        b = b.H if is_right else b
        options = is_lower, is_adjoint != is_right, has_unit_diagonal, is_right
        (x,) = call_lapack(lapack.solve_triangular, [a, b], [b.shape], *options, origin=origin)
        return x.H if is_right else x

    def mask(x: Dense) -> Dense:
        return x.keep_lower(-has_unit_diagonal) if is_lower else x.keep_upper(+has_unit_diagonal)

    return _apply_inverse(a, b, solve_values, mask, is_adjoint)


def invert(a: Any, origin: Origin | None) -> Any:
    """The inverse. Without an `origin`, that of a large singular matrix is NaN."""
    if isinstance(a, Unrolled) and origin:
        return solve(a, elimination.make_identity(a.shape[0], a.dtype), origin)
    values = call_lapack(lapack.invert, [a], [a.shape], bool(origin), origin=origin)
    return attach_rule([a], values, lambda _, results, tangents: [-(results[0] @ tangents[0] @ results[0])])[
        0
    ]


def _trace_product(a: Dense, b: Dense) -> Dense:
    return (a.T * b).sum_elements()


def _wrap_number(number: Number, model: Matrices) -> Unrolled:
    return Unrolled([number], (1, 1), model.dtype)


def _get_signed_pivots(a: Unrolled) -> tuple[Unrolled, list[Number]]:
    """The upper LU factor, and numbers whose product is the determinant."""
    upper, _, is_odd = elimination.eliminate(a, a.get_columns(0, 0))
    first, *others = upper.get_diagonal().numbers
    return upper, [select(is_odd, -first, first), *others]


def compute_determinant(a: Any) -> Any:
    """The determinants, as 1 x 1 matrices."""
    if isinstance(a, Dense):
        values = call_lapack(lapack.compute_determinant, [a], [(1, 1)])
        return attach_rule([a], values, lambda _, __, x: [_trace_product(_compute_adjugate(a), x[0])])[0]
    upper, pivots = _get_signed_pivots(a)
    value = reduce(Number.__mul__, pivots)
    if len(pivots) > 2:  # a partial product may leave the range of the dtype although the whole does not
        sign, logarithm = _split_product([x.map(ops.detach) for x in pivots], a)
        magnitude = value.get_magnitude(a.dtype)
        safe = select((magnitude > 0) & (magnitude < math.inf), value, sign * EXP(logarithm))
        value = Number(*map(ops.reroute, safe.parts, value.parts))
    if any(part.flags & TRACKED for part in value.parts):  # elimination skips the rows below a zero pivot
        exact = select(elimination.has_zero_diagonal(upper), elimination.expand_minors(a), value)
        value = Number(*map(ops.reroute, value.parts, exact.parts))
    return _wrap_number(value, a)


def _compute_adjugate(a: Dense) -> Dense:
    def push_forward(_: Any, results: Any, tangents: Any) -> list[Dense]:
        inverse = invert(a, None)
        return [results[0] * _trace_product(inverse, tangents[0]) - inverse @ tangents[0] @ results[0]]

    return attach_rule([a], call_lapack(lapack.compute_adjugate, [a], [a.shape]), push_forward)[0]


def _push_log_determinant(operands: Any, results: Any, tangents: Any) -> list[Dense]:
    change = _trace_product(invert(operands[0], None), tangents[0])
    return [results[0] * change.map(lambda x: Number(None, x.im)), change.get_real()]


def compute_log_determinant(a: Any) -> list[Any]:
    """The signs of the determinants and the logarithms of their magnitudes, as 1 x 1 matrices."""
    if isinstance(a, Dense):
        sign, logarithm = call_lapack(lapack.compute_log_determinant, [a], [(1, 1)] * 2)
        return attach_rule([a], [sign, logarithm.get_real()], _push_log_determinant)
    direction, total = _split_product(_get_signed_pivots(a)[1], a)
    return [_wrap_number(x, a) for x in (direction, Number(total))]


def _split_product(factors: list[Number], a: Matrices) -> tuple[Number, Node]:
    """The sign of the product of the pivots of `a`, and the logarithm of its magnitude."""

    def get_sign(x: Number) -> Number:
        direction = x if a.is_complex else x.map(ops.detach)
        return select(x.is_zero(), ZERO, direction / Number(direction.get_magnitude(a.dtype)))

    logarithm = reduce(ops.ADD, [LOG(x.get_magnitude(a.dtype)) for x in factors])
    return reduce(Number.__mul__, map(get_sign, factors)), logarithm
