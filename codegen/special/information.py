"""The logistic function and the terms of entropies."""

from __future__ import annotations

import math

from codegen.ir.elementary import EXP, EXPM1, LOG, LOG1P
from codegen.ir.node import Node, Op
from codegen.ir.ops import ABS, EQ, NE, SELECT, detach
from codegen.special.series import evaluate_polynomial


def _compute_decay(x: Node) -> Node:
    """`exp(-abs(x))`, with the derivatives of the negative side at 0."""
    return EXP(SELECT(x > 0, -x, x))


def compute_sigmoid(x: Node) -> Node:
    """`1 / (1 + exp(-x))`."""
    decay = _compute_decay(x)
    return SELECT(x > 0, 1, decay) / (1 + decay)


def compute_softplus(x: Node) -> Node:
    """`log(1 + exp(x))`."""
    return SELECT(x > 0, x, 0) + LOG1P(_compute_decay(x))


def compute_logit(p: Node) -> Node:
    """`log(p / (1 - p))`."""
    is_central = ABS(p - 0.5) < 0.25
    return SELECT(is_central, LOG1P((2 * p - 1) / (1 - p)), LOG(p / (1 - p)))


def compute_exprel(x: Node) -> Node:
    """`(exp(x) - 1) / x`."""
    is_small = ABS(x) < 0.25
    series = evaluate_polynomial([1 / math.factorial(n) for n in range(1, 15)], SELECT(is_small, x, 0))
    large = SELECT(is_small, 1, x)
    return SELECT(is_small, series, SELECT(EQ(x, math.inf), math.inf, EXPM1(large) / large))


def _multiply_logarithm(x: Node, y: Node, logarithm: Op) -> Node:
    """Only a logarithm that is not finite is replaced, so the derivative by `x` is right at `x` = 0."""
    is_replaced = EQ(x, 0) & ~(ABS(logarithm(detach(y))) < math.inf) & EQ(y, y)
    return x * logarithm(SELECT(is_replaced, 1, y))


def compute_xlogy(x: Node, y: Node) -> Node:
    """`x * log(y)`."""
    return _multiply_logarithm(x, y, LOG)


def compute_xlog1py(x: Node, y: Node) -> Node:
    """`x * log1p(y)`."""
    return _multiply_logarithm(x, y, LOG1P)


def compute_entropy(x: Node) -> Node:
    """`-x * log(x)`."""
    return SELECT(x < 0, -math.inf, -x * LOG(SELECT(x <= 0, 1, x)))


def _extend_divergence(x: Node, y: Node, value: Node) -> Node:
    is_outside = (x < 0) | (y < 0) | ((x > 0) & EQ(y, 0))
    return SELECT(NE(x, x) | NE(y, y), math.nan, SELECT(is_outside, math.inf, value))


def compute_relative_entropy(x: Node, y: Node) -> Node:
    """`x * log(x / y)`."""
    is_inside = (x > 0) & (y > 0)
    a, b = SELECT(is_inside, x, 1), SELECT(is_inside, y, 1)
    ratio = a / b
    is_close, is_moderate = ABS(ratio - 1) < 0.5, (ratio > 1e-30) & (ratio < 1e30)
    distant = SELECT(is_moderate, LOG(SELECT(is_moderate, ratio, 1)), LOG(a) - LOG(b))
    return _extend_divergence(x, y, a * SELECT(is_close, LOG1P(SELECT(is_close, (a - b) / b, 0)), distant))


def compute_divergence(x: Node, y: Node) -> Node:
    """`x * log(x / y) - x + y`."""
    return _extend_divergence(x, y, compute_relative_entropy(x, y) + (y - x))
