"""Elementwise functions of NumPy and SymPy that the public API lacks, or defines differently."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir import elementary as functions
from codegen.ir import ops
from codegen.ir.dtypes import BOOL, FLOAT32, to_signed
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import EQ, FLOATS, NUMBERS, SELECT
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.operations import arithmetic, elementary


def _sign(x: Node) -> Node:
    return SELECT(x > 0, 1, SELECT(x < 0, constant(x.dtype, -1), ops.ABS(ops.detach(x))))


def _compute_log_of_sum(a: Node, b: Node, exp: Any, scale: float) -> Node:
    """Smooth where the operands are equal, and free of NaNs where they are equal infinities."""
    high, low = SELECT(a > b, a, b), SELECT(a > b, b, a)
    gap = SELECT(EQ(a, b) & EQ(ops.ABS(a), math.inf), 0, low - high)
    return high + functions.LOG1P(exp(gap)) * scale


_real_sign = Elementwise("sign", "-1, 0, 1 or NaN.", _sign, NUMBERS)
heaviside = Elementwise(
    "heaviside",
    "0 below zero, `y` at zero, and 1 above.",
    lambda x, y: SELECT(EQ(x, 0), y, SELECT(x < 0, 0, _sign(x))),
    FLOATS,
)
signbit = Elementwise(
    "signbit", "", lambda x: ops.COPYSIGN(1, ops.cast(x, FLOAT32)) < 0, FLOATS, gives=lambda _: BOOL
)
logaddexp = Elementwise("logaddexp", "", lambda a, b: _compute_log_of_sum(a, b, functions.EXP, 1), FLOATS)
logaddexp2 = Elementwise(
    "logaddexp2", "", lambda a, b: _compute_log_of_sum(a, b, functions.EXP2, math.log2(math.e)), FLOATS
)


def sign(x: Any) -> Any:
    """`x / abs(x)`, and 0 at 0."""
    return x / arithmetic.select(x == 0, 1, abs(x)) if x.dtype.kind == "c" else _real_sign(x)


def _step_towards(x: Node, target: Node) -> Node:
    """The neighbour of `x` in the direction of `target`, with the derivative of `x`."""
    value, word = ops.detach(x), to_signed(x.dtype)
    is_outward = EQ(value < target, value > 0)
    stepped = ops.bitcast(value, word) + SELECT(is_outward, constant(word, 1), -1)
    smallest = ops.COPYSIGN(ops.bitcast(constant(word, 1), x.dtype), target)
    result = SELECT(EQ(value, 0), smallest, ops.bitcast(stepped, x.dtype))
    result = ops.detach(SELECT((value < target) | (value > target), result, SELECT(EQ(x, x), target, x)))
    return ops.reroute(result, x) if x.flags & TRACKED else result


nextafter = Elementwise("nextafter", "", _step_towards, FLOATS)


def modf(x: Any) -> tuple[Any, Any]:
    """The fractional and the integral part, both with the sign of `x`."""
    integer_part = arithmetic.trunc(x)
    return arithmetic.copysign(arithmetic.select(arithmetic.isinf(x), 0, x - integer_part), x), integer_part


def divide_sine(x: Any) -> Any:
    """`sin(x) / x`. Near 0 the derivatives of that quotient cancel, so its series takes over."""
    square, is_small, series = x * x, abs(x) < 0.25, 1
    for n in range(12, 0, -2):
        series = 1 - square / (n * (n + 1)) * series
    return arithmetic.select(is_small, series, elementary.sin(x) / arithmetic.select(is_small, 1, x))
