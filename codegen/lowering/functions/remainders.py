"""Remainders and whole quotients of floats, with NumPy's results at any magnitude."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.ir.loops import build_loop
from codegen.ir.node import Node, common_size
from codegen.ir.ops import ABS, COPYSIGN, EQ, FLOOR, FMA, NE, SELECT, TRUNC
from codegen.lowering.functions.arithmetic import count_fraction_bits, get_binade, limit_below
from codegen.lowering.functions.logarithms import decompose
from codegen.lowering.primitives import Features, Subroutine, call_slow_path


def _short_remainder(a: Node, b: Node) -> Node:
    """`a % b` without signs. It is exact while the quotient's last place is at most 1."""
    rest = FMA(-TRUNC(a / b), b, a)
    return SELECT(a < b, a, SELECT(rest < 0, rest + b, rest))


def _long_remainder(a: Node, b: Node) -> Node:
    """Long division: each step divides by `b` times a power of two that keeps the quotient short."""
    divisor = decompose(Features(), b)[0] * 2.0 ** (2 - count_fraction_bits(a.dtype))

    def step(state: Sequence[Node]) -> Sequence[Node]:
        rest = _short_remainder(state[1], limit_below(divisor * get_binade(state[1]), b))
        return rest >= b, rest

    _, rest = build_loop(((a >= b) & (b > 0), a), ("lanes", "lanes"), common_size((a, b), "fmod"), step)
    return _short_remainder(rest, b)


_LONG_REMAINDER = Subroutine("long_remainder", _long_remainder)


def fmod(features: Features, x: Node, y: Node) -> Node:
    """The remainder with the sign of `x`."""
    a, b = ABS(x), ABS(y)
    long = a > b * 2.0 ** count_fraction_bits(x.dtype)
    return COPYSIGN(call_slow_path(long, _LONG_REMAINDER, (a, b), _short_remainder(a, b)), x)


def _needs_floor_correction(rest: Node, y: Node) -> Node:
    """Where rounding the quotient down differs from rounding it towards zero."""
    return NE(rest, 0) & ((rest < 0) ^ (y < 0))


def mod(features: Features, x: Node, y: Node) -> Node:
    """The remainder with the sign of `y`."""
    rest = fmod(features, x, y)
    return COPYSIGN(SELECT(_needs_floor_correction(rest, y), rest + y, rest), y)


def floor_div(features: Features, x: Node, y: Node) -> Node:
    """The quotient that goes with `mod`."""
    rest, ratio = fmod(features, x, y), x / y
    quotient = (x - rest) / y
    quotient = SELECT(_needs_floor_correction(rest, y), quotient - 1, quotient)
    whole = FLOOR(quotient)
    whole = SELECT(quotient - whole > 0.5, whole + 1, whole)
    return SELECT(EQ(y, 0), ratio, COPYSIGN(whole, ratio))


def trunc_div(features: Features, x: Node, y: Node) -> Node:
    """The rounded quotient without its fraction."""
    return TRUNC(x / y)
