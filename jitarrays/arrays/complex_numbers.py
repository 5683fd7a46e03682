"""Complex arrays and their arithmetic."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from codegen.ir import elementary
from codegen.ir.node import Node, Op, constant
from codegen.ir.ops import ABS, ADD, DIV, EQ, MUL, SELECT
from codegen.transforms.composition import composite
from jitarrays.arrays.base import Algebra, ArrayBase, Flat, Nested, class_of
from jitarrays.arrays.construction import adopt_array, is_foreign_array, to_ndarray
from jitarrays.arrays.descriptor import COMPLEX, QUATERNION
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.operators import absolute, add, divide, fma, multiply
from jitarrays.arrays.parts import apply_polynomial, apply_to_parts, get_components_as, multiply_add
from jitarrays.arrays.promotion import SEQUENCES, category

hypot = Elementwise("hypot", "`sqrt(a*a + b*b)`, without overflow or underflow on the way.", elementary.HYPOT)


def _is_complex_data(value: Any) -> bool:
    if isinstance(value, SEQUENCES):
        return any(category(type(item)) is complex for item in value)
    if isinstance(value, ArrayBase):
        return value.descriptor.dtype.kind == "c"  # which only that of a tensor can be
    return np.iscomplexobj(value) if is_foreign_array(value) else category(type(value)) is complex


class Complex(Algebra, kind=COMPLEX):
    """A complex number in each lane, as a real and an imaginary part."""

    __slots__ = ()

    def __init__(self, *values: Any, **options: bool) -> None:
        """From the two parts, a real value, or complex Python numbers or NumPy arrays."""
        if (
            len(values) == 1
            and not isinstance(values[0], ArrayBase)
            and _is_complex_data(data := adopt_array(values[0]))
        ):
            data = data if isinstance(data, ArrayBase) else to_ndarray(data)
            values = (data.real[()], data.imag[()])
        super().__init__(*values, **options)

    @classmethod
    def unit(cls, value: Any) -> list[Any]:
        """The parts of a real value."""
        return [value, 0]

    @property
    def real(self) -> Any:
        """The real part."""
        return self.components[0]

    @real.setter
    def real(self, value: Any) -> None:
        self[0] = value

    @property
    def imag(self) -> Any:
        """The imaginary part."""
        return self.components[1]

    @imag.setter
    def imag(self, value: Any) -> None:
        self[1] = value


def is_real(value: Any) -> bool:
    """Whether `value` is a real number, a real ndarray without axes, or a flat array."""
    if type(value) is np.ndarray:
        return not value.ndim and value.dtype.kind != "c"
    return isinstance(value, Flat) or category(type(value)) in (bool, int, float)


def apply_scaling(cls: Any, function: Elementwise, array: Nested, factor: Any) -> Any:
    """`function(element, factor)` for each element of `array`, as a `cls`. No zero part meets an infinity."""
    plain = class_of(cls.descriptor.with_shape(cls.descriptor.shape))
    return cls.of(function(plain.of(get_components_as(cls, array)), factor).components)


def specialize_scaling(form: str) -> None:
    """Add the fast paths for `apply_scaling` to the multiplication and the division of a kind of array."""
    multiply.specialize(f"{form} real -> {form}", partial(_scale_nodes, MUL))
    multiply.specialize(f"real {form} -> {form}", lambda factor, nodes: _scale_nodes(MUL, nodes, factor))
    divide.specialize(f"{form} real -> {form}", partial(_scale_nodes, DIV))


def _scale_nodes(op: Op, nodes: Any, factor: Node) -> Any:
    return op(nodes, factor) if type(nodes) is Node else [_scale_nodes(op, x, factor) for x in nodes]


@composite("mul")
def _multiply_parts(a: Any, b: Any, c: Any, d: Any) -> tuple[Any, Any]:
    """No product is fused, so that `z * conj(z)` is real."""
    return a * c - b * d, a * d + b * c


@multiply.override(COMPLEX)
def _multiply(cls: Any, x: Any, y: Any) -> Any:
    if is_real(x) or is_real(y):
        return apply_scaling(cls, multiply, *((y, x) if is_real(x) else (x, y)))
    return apply_polynomial(_multiply_parts, cls, get_components_as(cls, x) + get_components_as(cls, y))


@composite("div")
def _divide_parts(a: Node, b: Node, c: Node, d: Node) -> tuple[Node, Node]:
    """(a + bi) / (c + di) by Smith's method, which squares neither c nor d.

    Formulas with fewer divisions need so many range checks or corrections that they are hardly faster.
    """
    wide, minus_a = ABS(d) <= ABS(c), -a
    large, small = SELECT(wide, c, d), SELECT(wide, d, c)
    ratio = small / SELECT(EQ(large, 0), 1, large)
    divisor = multiply_add(small, ratio, large)
    real = multiply_add(SELECT(wide, b, a), ratio, SELECT(wide, a, b))
    imag = multiply_add(SELECT(wide, minus_a, b), ratio, SELECT(wide, b, minus_a))
    return real / divisor, imag / divisor


@divide.override(COMPLEX)
def _divide(cls: Any, x: Any, y: Any) -> Any:
    return apply_scaling(cls, divide, x, y) if is_real(y) else apply_to_parts(_divide_parts, cls, x, y)


@fma.override(COMPLEX, QUATERNION)
def _fma(cls: Any, x: Any, y: Any, z: Any) -> Any:
    return add(multiply(x if is_real(x) else cls(x), y if is_real(y) else cls(y)), cls(z))


@absolute.override(COMPLEX)
def _absolute(cls: Any, z: Any) -> Any:
    return hypot(*get_components_as(cls, z))


specialize_scaling("complex")
multiply.specialize("complex complex -> complex", lambda x, y: _multiply_parts(*x, *y))
divide.specialize("complex complex -> complex", lambda x, y: _divide_parts(*x, *y))
divide.specialize("real complex -> complex", lambda x, y: _divide_parts(x, constant(x.dtype, 0), *y))
fma.specialize(
    "complex complex complex -> complex", lambda x, y, z: list(map(ADD, _multiply_parts(*x, *y), z))
)
absolute.specialize("complex -> real", lambda z: elementary.HYPOT(*z))
