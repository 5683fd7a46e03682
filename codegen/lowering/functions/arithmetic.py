"""What the families of functions share: bits of floats, polynomials, rounding and scaling."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from codegen.ir.dtypes import FLOAT32, DType, to_signed
from codegen.ir.node import Node, make
from codegen.ir.ops import FMA, SELECT, bitcast
from codegen.lowering.primitives import LOOKUP, SCALE, Features

Coefficients = Mapping[int, Sequence[float]]  # by the width of the float

LN2 = Fraction("0.69314718055994530941723212145817656807550013436025")


def count_fraction_bits(dtype: DType) -> int:
    """The stored bits of the significand of float32 or float64."""
    return 23 if dtype is FLOAT32 else 52


def get_exponent_bias(dtype: DType) -> int:
    """What the exponent field holds for 1.0."""
    return 127 if dtype is FLOAT32 else 1023


def select_by_width(x: Node, single: float, double: float) -> float:
    """The number that suits the type of `x`."""
    return single if x.dtype is FLOAT32 else double


def to_integer_bits(x: Node) -> Node:
    """The bits of a float as a signed integer."""
    return bitcast(x, to_signed(x.dtype))


def get_binade(x: Node) -> Node:
    """The largest power of two up to `abs(x)`; 0 for subnormals."""
    return bitcast(
        to_integer_bits(x) & 2 * get_exponent_bias(x.dtype) + 1 << count_fraction_bits(x.dtype), x.dtype
    )


def flip_sign(x: Node, count: Node) -> Node:
    """`x * (-1)**count`, for an integer `count` of the same width."""
    return bitcast(bitcast(x, count.dtype) ^ count << x.dtype.bits - 1, x.dtype)


def limit_above(x: Node, limit: Node | float) -> Node:
    """The minimum in one instruction. A NaN in `x` stays."""
    return SELECT(x > limit, limit, x)


def limit_below(x: Node, limit: Node | float) -> Node:
    """The maximum in one instruction. A NaN in `x` stays."""
    return SELECT(x < limit, limit, x)


def replace_nan(x: Node) -> Node:
    """A correction that is well below 1, with 1 for NaN so that it leaves an infinite result alone."""
    return SELECT(x < 1, x, 1)


def split_constant(value: Fraction, count: int, bits: int) -> list[float]:
    """Floats of `bits` significant bits that add up to `value`. All have its sign, which preserves -0."""
    found = []
    for _ in range(count):
        unit = Fraction(2) ** (math.frexp(value)[1] - bits)
        found.append(float(math.trunc(value / unit) * unit))
        value -= Fraction(found[-1])
    return found


def subtract_multiple(x: Node, n: Node, step: Fraction, count: int) -> Node:
    """`x - n * step`, with `step` to `count` times the precision of the type."""
    for piece in split_constant(step, count, count_fraction_bits(x.dtype) + 1):
        x = FMA(n, -piece, x)
    return x


def evaluate_horner(x: Node, coefficients: Sequence[Node | float]) -> Node:
    """A polynomial of degree 1 or more, lowest power first."""
    total = FMA(coefficients[-1], x, coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = FMA(total, x, coefficient)
    return total


def evaluate_polynomial(x: Node, coefficients: Coefficients) -> Node:
    """The polynomial that was fitted for the type of `x`."""
    terms = coefficients[x.dtype.bits]
    if len(terms) < 10:
        return evaluate_horner(x, terms)
    # Two chains of half the length run side by side. The terms that decide the rounding still come last.
    square = x * x
    return evaluate_horner(
        x, (*terms[:3], FMA(evaluate_horner(square, terms[4::2]), x, evaluate_horner(square, terms[3::2])))
    )


def evaluate_odd_series(x: Node, coefficients: Coefficients, square: Node | None = None) -> Node:
    """`x + x**3 * polynomial(x**2)`."""
    square = square or x * x
    # The product must be -0 for x = -0. Adding 0 makes the cube +0, at no cost.
    cube = FMA(x, square, 0) if coefficients[x.dtype.bits][0] < 0 else x * square
    return FMA(cube, evaluate_polynomial(square, coefficients), x)


def find_nearest_element(
    x: Node, step: float, tables: Sequence[tuple[float, ...]]
) -> tuple[Node, list[Node]]:
    """The multiple of `step` nearest to a float32, and what each table holds for it, counting modulo 32."""
    shift = 2.0 ** count_fraction_bits(x.dtype) * step
    shifted = x + shift
    return shifted - shift, [make(LOOKUP, x.dtype, x.size, (to_integer_bits(shifted),), t) for t in tables]


class RoundedInteger(NamedTuple):
    """A small integer, held in the low bits of a float whose last place is 1."""

    shifted: Node

    @staticmethod
    def shift(dtype: DType) -> float:
        """What is added to the integer. It includes the exponent bias, for `power_of_two`."""
        return 1.5 * 2.0 ** count_fraction_bits(dtype) + get_exponent_bias(dtype)

    @classmethod
    def nearest(cls, x: Node, factor: float = 1) -> RoundedInteger:
        """The integer nearest to `x * factor`."""
        shift = cls.shift(x.dtype)
        return cls(x + shift if factor == 1 else FMA(x, factor, shift))

    @property
    def value(self) -> Node:
        """The integer as a float."""
        return self.shifted - self.shift(self.shifted.dtype)

    def power_of_two(self) -> Node:
        """`2**self`, which must be a normal number."""
        dtype = self.shifted.dtype
        return bitcast(to_integer_bits(self.shifted) << count_fraction_bits(dtype), dtype)

    def scale(self, features: Features, x: Node) -> Node:
        """`x * 2**self`, with overflow and gradual underflow, for up to twice the range of exponents."""
        if SCALE in features.native:
            return SCALE(x, self.value)
        both = to_integer_bits(self.shifted) + get_exponent_bias(x.dtype)
        first = both >> 1
        for half in (first, both - first):
            x = x * bitcast(half << count_fraction_bits(x.dtype), x.dtype)
        return x
