"""Real and complex arithmetic on nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from codegen.ir import ops
from codegen.ir.dtypes import DType, to_unsigned
from codegen.ir.elementary import HYPOT
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, EQ, FMA, MAXIMUM, SELECT, TRUE, bitcast, both

Part = Node | None


def _add(a: Part, b: Part) -> Part:
    return a + b if a and b else a or b


def _subtract(a: Part, b: Part) -> Part:
    return a - b if a and b else a or (b and -b)


def _multiply_add(a: Part, b: Part, c: Part = None) -> Part:
    return (FMA(a, b, c) if c else a * b) if a and b else c


@dataclass(frozen=True, slots=True, eq=False)
class Number:
    """One number in each lane. A part that is None is known to be 0, and costs no operations."""

    re: Part = None
    im: Part = None

    def map(self, function: Callable[[Node], Node]) -> Number:
        """The number with the parts `function(part)`. `function` must map 0 to 0."""
        return Number(self.re and function(self.re), self.im and function(self.im))

    @property
    def parts(self) -> list[Node]:
        """The parts that are not None."""
        return [part for part in (self.re, self.im) if part]

    def __add__(self, other: Number) -> Number:
        return Number(_add(self.re, other.re), _add(self.im, other.im))

    def __sub__(self, other: Number) -> Number:
        return Number(_subtract(self.re, other.re), _subtract(self.im, other.im))

    def __neg__(self) -> Number:
        return self.map(ops.NEG)

    def __mul__(self, other: Number | Node | float) -> Number:
        if not isinstance(other, Number):
            return self.map(lambda part: part * other)
        # No FMA, so that a number times its conjugate is exactly real.
        re = _subtract(_multiply_add(self.re, other.re), _multiply_add(self.im, other.im))
        return Number(re, _add(_multiply_add(self.re, other.im), _multiply_add(self.im, other.re)))

    def __truediv__(self, other: Number) -> Number:
        """The quotient, which is exactly 1 for equal operands."""
        numerator = self
        if other.im:
            factor = other.conjugate() * (1 / get_binary_scale(other.parts))
            numerator, other = self * factor, other * factor
        return numerator.map(lambda part: part / (other.re or 0))

    def add_product(self, a: Number, b: Number) -> Number:
        """`self + a * b`, by FMAs."""
        re = _multiply_add(a.im and b.im and -a.im, b.im, _multiply_add(a.re, b.re, self.re))
        return Number(re, _multiply_add(a.im, b.re, _multiply_add(a.re, b.im, self.im)))

    def conjugate(self) -> Number:
        """The complex conjugate."""
        return Number(self.re, self.im and -self.im)

    def get_real(self) -> Number:
        """The real part."""
        return Number(self.re)

    def get_real_node(self, dtype: DType) -> Node:
        """The real part, as a node."""
        return self.re or constant(dtype, 0)

    def get_magnitude(self, dtype: DType) -> Node:
        """The absolute value."""
        return HYPOT(self.re, self.im) if self.re and self.im else ABS(self.im or self.get_real_node(dtype))

    def is_zero(self) -> Node:
        """Where this is 0."""
        return reduce(both, [EQ(part, 0) for part in self.parts], TRUE)


ZERO = Number()


def make_real(dtype: DType, value: float) -> Number:
    """A real constant."""
    return Number(constant(dtype, value))


def select(mask: Node, a: Number, b: Number) -> Number:
    """`a` where `mask` holds, else `b`."""
    pairs = (a.re, b.re), (a.im, b.im)
    return Number(*[x if x is y else SELECT(mask, x or 0, y or 0) for x, y in pairs])


def sum_products(a: Iterable[Number], b: Iterable[Number], start: Number = ZERO) -> Number:
    """`start` plus the sum of the products of pairs."""
    for x, y in zip(a, b, strict=True):
        start = start.add_product(x, y)
    return start


def sum_squares(numbers: Iterable[Number], dtype: DType) -> Node:
    """The sum of the squared magnitudes."""
    parts = [Number(part) for number in numbers for part in number.parts]
    return sum_products(parts, parts).get_real_node(dtype)


def get_epsilon(dtype: DType) -> float:
    """The distance from 1 to the next float."""
    return float(np.finfo(dtype.numpy).eps)


def get_binary_scale(parts: Iterable[Node]) -> Node:
    """A normal power of two near the largest magnitude, so scaling by it is exact. It has no derivative."""
    largest = reduce(MAXIMUM, map(ABS, parts))
    dtype, word = largest.dtype, to_unsigned(largest.dtype)
    exponent = bitcast(largest, word) & bitcast(constant(dtype, np.inf), word)
    return MAXIMUM(bitcast(exponent, dtype), float(np.finfo(dtype.numpy).tiny))
