"""The gamma and beta functions, and the incomplete gamma function. The formulas need float64."""

from __future__ import annotations

import math
from collections.abc import Sequence

from codegen.ir import loops
from codegen.ir.elementary import CBRT, EXP, LGAMMA, LOG, LOG1P, POLYGAMMA
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import (
    CEIL,
    COPYSIGN,
    EQ,
    FLOOR,
    MAXIMUM,
    NE,
    ROUND,
    SELECT,
    SQRT,
    detach,
    reroute,
    variable,
)
from codegen.ir.traversal import postorder
from codegen.special.normal import compute_cdf
from codegen.transforms.edges import get_tracked_operands
from codegen.transforms.jvp import push_forward

_STIRLING_THRESHOLD = 1000
_NORMAL_THRESHOLD = 1e7  # above this shape, the cube root of a gamma variate is normal to within 1e-9


def compute_gamma_sign(x: Node) -> Node:
    """The sign of the gamma function, or NaN at the negative integers."""
    x = detach(x)
    floor = FLOOR(x)
    sign = COPYSIGN(1, SELECT(x < 0, 0.25 - (floor * 0.5 - FLOOR(floor * 0.5)), x))
    return SELECT(NE(x, x) | ((x < 0) & EQ(x, floor)), math.nan, sign)


def compute_gamma(x: Node) -> Node:
    """The gamma function. Small factorials are exact."""
    value = compute_gamma_sign(x) * EXP(LGAMMA(x))
    exact = SELECT(EQ(x, FLOOR(x)), ROUND(value), value)
    return reroute(exact, value) if value.flags & TRACKED else exact


def compute_log_beta(a: Node, b: Node) -> Node:
    """The logarithm of the magnitude of the beta function."""
    small, large = SELECT(a < b, a, b), SELECT(a < b, b, a)
    uses_stirling = (large > _STIRLING_THRESHOLD) & (small > 0)  # where two of the logarithms would cancel
    x, y = SELECT(uses_stirling, small, 1), SELECT(uses_stirling, large, 1)
    asymptotic = x - x * LOG(x + y) - (y - 0.5) * LOG1P(x / y) + x / (x + y) / (12 * y)
    value = LGAMMA(small) + SELECT(uses_stirling, asymptotic, LGAMMA(large) - LGAMMA(a + b))
    return SELECT(EQ(large, math.inf) & (small > 0), -math.inf, value)


def compute_beta(a: Node, b: Node) -> Node:
    """The beta function."""
    signs = [compute_gamma_sign(x) for x in (a, b, a + b)]
    first, second, third = (SELECT(EQ(sign, sign), sign, 1) for sign in signs)
    return first * second * third * EXP(compute_log_beta(a, b))


def _expand_tail(a: Node, x: Node) -> tuple[Node, Node]:
    """Whether `x` is in the lower tail, and the mass of its tail divided by `x**a * exp(-x) / gamma(a)`.

    That is a series or a continued fraction. Both are summed from a last term that does not depend on their
    values, since a fraction can end before its derivative by `a` has converged.
    """
    is_lower = x < a + 1

    def add_term(state: Sequence[Node]) -> list[Node]:
        _, k, rest = state
        rest = SELECT(is_lower, x * (1 + rest), k * (a - k)) / SELECT(
            is_lower, a + k, x + 2 * k + 1 - a + rest
        )
        return [k > 1, k - 1, rest]

    term_count = detach(CEIL(9 * SQRT(a) + 30 + 70 / MAXIMUM(x, 1)))
    initial = [term_count > 0, term_count, constant(x.dtype, 0)]
    rest = loops.build_loop(initial, ["lanes"] * 3, term_count.size, add_term)[2]
    rest = rest if (a.flags | x.flags) & TRACKED else detach(rest)
    return is_lower, SELECT(is_lower, 1 + rest, 1) / SELECT(is_lower, a, x + 1 - a + rest)


def compute_incomplete_gamma(a: Node, x: Node, is_upper: bool) -> Node:
    """The regularized incomplete gamma function."""
    is_regular = (a > 0) & (x > 0) & (a < math.inf) & (x < math.inf)
    is_normal = is_regular & (a > _NORMAL_THRESHOLD)
    shape, point = (SELECT(is_regular & ~is_normal, value, 1) for value in (a, x))
    is_lower, ratio = _expand_tail(shape, point)
    tail = ratio * EXP(shape * LOG(point) - point - LGAMMA(shape))
    value = SELECT(~is_lower if is_upper else is_lower, tail, 1 - tail)
    shape, point = (SELECT(is_normal, value, 1) for value in (a, x))
    score = (CBRT(point / shape) - 1 + 1 / (9 * shape)) * 3 * SQRT(shape)
    value = SELECT(is_normal, compute_cdf(-score if is_upper else score), value)
    limit = SELECT(x < a, constant(x.dtype, is_upper), not is_upper)
    return SELECT(is_regular, value, SELECT((a >= 0) & (x >= 0) & NE(a, x), limit, math.nan))


def compute_quantile_slope(a: Node, x: Node) -> Node:
    """The derivative by `a` of the quantile `x` of the gamma distribution, at a fixed probability."""
    is_normal = a > _NORMAL_THRESHOLD
    shape, point = variable(SELECT(is_normal, 1, a)), SELECT(is_normal, 1, x)
    is_lower, ratio = _expand_tail(shape, point)
    order = postorder(
        [ratio], lambda node: () if node is shape or node is point else get_tracked_operands(node)
    )
    change = push_forward(order, {shape: constant(a.dtype, 1)})[ratio]
    slope = point * (ratio * (LOG(point) - POLYGAMMA(0, shape)) + change)
    slope = SELECT(is_normal, 0.5 + 0.5 * x / a, SELECT(is_lower, -slope, slope))
    return slope if (a.flags | x.flags) & TRACKED else detach(slope)
