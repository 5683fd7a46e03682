"""Trigonometric functions and their inverses.

Sine and cosine each reduce to the nearest of their own zeros, and then need just one polynomial.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from codegen.ir.dtypes import FLOAT32, to_signed, to_unsigned
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, COPYSIGN, EQ, FMA, MUL_HI, NE, SELECT, SQRT, bitcast
from codegen.lowering.functions import coefficients
from codegen.lowering.functions.arithmetic import (
    count_fraction_bits,
    evaluate_odd_series,
    evaluate_polynomial,
    flip_sign,
    get_exponent_bias,
    limit_above,
    limit_below,
    select_by_width,
    split_constant,
    subtract_multiple,
    to_integer_bits,
)
from codegen.lowering.primitives import SHIFT_LEFT, SHIFT_RIGHT, Features, Subroutine, call_slow_path, convert


def _arccot(n: int, bits: int = 1400) -> Fraction:
    terms = range(int(bits / math.log2(n * n)))
    return Fraction(
        sum((-1) ** k * ((1 << bits) // (n ** (2 * k + 1) * (2 * k + 1))) for k in terms), 1 << bits
    )


_PI = 16 * _arccot(5) - 4 * _arccot(239)  # Machin's formula, to more bits than the largest float64 has


def _reduce(x: Node, period: Fraction) -> tuple[Node, Node]:
    """`r`, and an integer as odd or even as `n`, such that `x = n * period + r`."""
    shift = 1.5 * 2.0 ** count_fraction_bits(x.dtype)
    shifted = FMA(x, float(1 / period), shift)
    return subtract_multiple(x, shifted - shift, period, 3), to_integer_bits(shifted)


def _reduce_huge(x: Node, period: Fraction, halfway: bool = False) -> tuple[Node, Node]:
    """`_reduce` for any `abs(x)` above 1, plus half a period if `halfway`: Payne and Hanek's method.

    Of the digits of `1 / period`, the early ones only add even numbers to the quotient and the late
    ones do not matter. Three words in between, times the significand, give its fraction in fixed point.
    """
    dtype, word, width = x.dtype, x.dtype.bits, count_fraction_bits(x.dtype)
    bias, integer = get_exponent_bias(dtype), to_unsigned(dtype)
    bits = bitcast(ABS(x), integer)
    significand = bits & (1 << width) - 1 | 1 << width
    index = (bits >> width) - bias
    stages = (bias // word).bit_length()
    count = 2**stages + 3
    digits = int(2 ** (word * count - width - 1) / period)
    words = [constant(integer, digits >> word * i) for i in reversed(range(count))]
    for stage in reversed(range(stages)):
        skip = NE(index & word << stage, 0)
        words = [SELECT(skip, later, w) for w, later in zip(words, words[1 << stage :], strict=False)]
    offset = index & word - 1
    first, second, third = (
        SHIFT_LEFT(words[i], offset) | SHIFT_RIGHT(words[i + 1] >> 1, word - 1 - offset) for i in range(3)
    )
    carried = MUL_HI(significand, third)
    low = significand * second + carried
    high = significand * first + MUL_HI(significand, second)
    high = SELECT(low < carried, high + 1, high) + (halfway << word - 2)

    # Without its top bit, and read as signed, the quotient is the distance to the nearest integer.
    leading = bitcast(high << 1 | low >> word - 1, to_signed(dtype))
    upper, lower = convert(leading & -1 << word // 2, dtype), convert(leading & (1 << word // 2) - 1, dtype)
    head = upper + lower
    last = convert(bitcast(low << 1 >> 1, to_signed(dtype)), dtype)
    tail = FMA(last, 2.0 ** (1 - word), (upper - head) + lower)
    unit, unit_low = split_constant(period / 2**word, 2, width + 1)
    r = FMA(head, unit, FMA(tail, unit, head * unit_low))
    return r + (x - x), high + (1 << word - 2) >> word - 1  # x - x is NaN for infinity


def _sine(r: Node, count: Node) -> Node:
    value = evaluate_odd_series(flip_sign(r, count), coefficients.SIN)
    # Rounding must not take it past 1. The float32 polynomial sees to that itself.
    return value if r.dtype is FLOAT32 else limit_below(limit_above(value, 1), -1)


def _tangent(r: Node, count: Node) -> Node:
    square = r * r
    ratio = FMA(square, evaluate_polynomial(square, coefficients.COT), 1)  # r / tan(r)
    odd = NE(count & 1, 0)
    return SELECT(odd, -ratio, r) / SELECT(odd, r, ratio)


def _define_slow_path(
    name: str, finish: Callable[[Node, Node], Node], period: Fraction, even: bool
) -> Subroutine:
    def build(x: Node) -> Node:
        value = finish(*_reduce_huge(x, period, halfway=even))
        return value if even else SELECT(x < 0, -value, value)

    return Subroutine(name, build)


_HUGE_SIN = _define_slow_path("huge_sin", _sine, _PI, even=False)
_HUGE_COS = _define_slow_path("huge_cos", _sine, _PI, even=True)
_HUGE_TAN = _define_slow_path("huge_tan", _tangent, _PI / 2, even=False)


def _select_slow_path(x: Node, slow: Subroutine, usual: Node) -> Node:
    return call_slow_path(ABS(x) > select_by_width(x, 2.0**17, 2.0**40), slow, (x,), usual)


def sin(features: Features, x: Node) -> Node:
    """The sine."""
    return _select_slow_path(x, _HUGE_SIN, _sine(*_reduce(x, _PI)))


def cos(features: Features, x: Node) -> Node:
    """`(-1)**n * sin((n + 1/2) * pi - |x|)`."""
    magnitude, shift = ABS(x), 2.0 ** count_fraction_bits(x.dtype)
    # Just below `shift` floats have halves, so one constant both subtracts the half and rounds.
    shifted = limit_below(FMA(magnitude, 1 / math.pi, shift - 0.5), shift)
    r = subtract_multiple(-magnitude, shifted - (shift - 0.5), -_PI, 3)
    return _select_slow_path(x, _HUGE_COS, _sine(r, to_integer_bits(shifted)))


def tan(features: Features, x: Node) -> Node:
    """The tangent."""
    return _select_slow_path(x, _HUGE_TAN, _tangent(*_reduce(x, _PI / 2)))


def _arcsine(x: Node) -> tuple[Node, Node]:
    """A mask of the lanes where `|x| > 1/2`, and there `acos(|x|) / 2`, elsewhere `asin(|x|)`."""
    a = ABS(x)
    outer = a > 0.5
    square = SELECT(outer, FMA(a, -0.5, 0.5), a * a)
    return outer, evaluate_odd_series(SELECT(outer, SQRT(square), a), coefficients.ASIN, square)


def asin(features: Features, x: Node) -> Node:
    """The inverse sine."""
    outer, angle = _arcsine(x)
    return COPYSIGN(SELECT(outer, FMA(angle, -2, math.pi / 2), angle), x)


def acos(features: Features, x: Node) -> Node:
    """The inverse cosine."""
    outer, angle = _arcsine(x)
    far = SELECT(x < 0, FMA(angle, -2, math.pi), angle + angle)
    return SELECT(outer, far, math.pi / 2 - COPYSIGN(angle, x))


def _first_quadrant(steep: Node, ratio: Node) -> Node:
    """The angle whose tangent is `ratio`, from 0 to 1, or whose cotangent it is where `steep`."""
    angle = evaluate_odd_series(ratio, coefficients.ATAN)
    return SELECT(steep, math.pi / 2 - angle, angle)


def atan(features: Features, x: Node) -> Node:
    """The inverse tangent."""
    a = ABS(x)
    steep = a > 1
    return COPYSIGN(_first_quadrant(steep, SELECT(steep, 1 / a, a)), x)


def atan2(features: Features, y: Node, x: Node) -> Node:
    """The angle of the point (x, y)."""
    across, up = ABS(x), ABS(y)
    steep = across < up
    ratio = SELECT(steep, across, up) / SELECT(steep, up, across)
    diagonal = SELECT(up > 0, constant(x.dtype, 1), 0)  # for 0 / 0 and infinity / infinity
    angle = _first_quadrant(steep, SELECT(EQ(across, up), diagonal, ratio))
    return COPYSIGN(SELECT(to_integer_bits(x) < 0, math.pi - angle, angle), y)
