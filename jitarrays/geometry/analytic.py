"""The parts, the powers and the elementary functions of complex numbers and quaternions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from codegen.ir.dtypes import FLOAT64
from codegen.ir.node import Node
from codegen.ir.ops import EQ, SELECT, SQRT, raise_to_integer
from codegen.transforms.composition import CompositeFunction
from jitarrays.arrays.base import ArrayBase, class_of, extends
from jitarrays.arrays.complex_numbers import Complex
from jitarrays.arrays.descriptor import COMPLEX, MATRIX, QUATERNION
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.operators import any_power, divide, multiply
from jitarrays.arrays.parts import apply_to_parts
from jitarrays.arrays.promotion import category, promote
from jitarrays.geometry import formulas
from jitarrays.geometry.quaternions import Quaternion
from jitarrays.operations import elementary
from jitarrays.operations.arithmetic import select
from jitarrays.operations.creation import zeros_like

_MAX_UNROLLED_EXPONENT = 128  # the largest integer exponent that is worth multiplying out


def _convert_operand(value: Any) -> Any:
    """A number or an array as it is, and a sequence or a NumPy array as an array."""
    return (
        value if isinstance(value, ArrayBase) or category(type(value)) else class_of(promote([value]))(value)
    )


@operation
def real(value: Any, /) -> Any:
    """The real part of a complex number or a quaternion. Anything else is real already."""
    value = _convert_operand(value)
    return +(value.real if isinstance(value, (Complex, Quaternion)) or category(type(value)) else value)


@operation
def imag(value: Any, /) -> Any:
    """The imaginary part of a complex number, the vector part of a quaternion, and 0 for anything else."""
    value = _convert_operand(value)
    return (
        +value.imag
        if isinstance(value, (Complex, Quaternion)) or category(type(value))
        else zeros_like(value)
    )


@extends(ArrayBase)
class _Parts:
    real = property(real, doc="The real part.")
    imag = property(imag, doc="The imaginary part.")


@operation
def conj(value: Any, /) -> Any:
    """A complex number or a quaternion with its imaginary part negated. Anything else stays as it is."""
    value = _convert_operand(value)
    if isinstance(value, Complex):
        return type(value)(value.real, -value.imag)
    if isinstance(value, Quaternion):
        return type(value)(-value.imag, value.real)
    return +value if isinstance(value, ArrayBase) else value.conjugate()


@operation
def arg(value: Any, /) -> Any:
    """The angle from the positive real axis, from -pi to pi."""
    if isinstance(value, Quaternion):
        raise OperandError("A quaternion has no argument. Pass a complex or a real number.")
    if promote([value]).dtype.kind in "biu":
        return select(value < 0, math.pi, 0.0)
    return elementary.atan2(imag(value), real(value))


def _apply_to_quaternion(
    function: formulas.Formula, has_cut: bool, x: Node, y: Node, z: Node, w: Node
) -> list[Node]:
    """A function of a quaternion: its vector part, scaled to length 1, acts as the imaginary unit.

    A real quaternion moves a tiny step off the axis, where the quotient below has its limit.
    """
    step = 1e-100 if w.dtype is FLOAT64 else 1e-12
    squares = x * x + y * y + z * z
    is_real = EQ(squares, 0)
    length = SQRT(SELECT(is_real, squares + step * step, squares))
    u, v = function(w, length)
    if has_cut:  # along the negative axis, where any direction is as good as `i`
        x = SELECT(is_real & (w < 0), length, x)
    return [x * (v / length), y * (v / length), z * (v / length), u]


def _define_function(name: str, form: str, formula: Callable[..., Any]) -> None:
    """Let the elementary function `name` use `formula` for complex numbers or quaternions."""
    function, traced = getattr(elementary, name), CompositeFunction(name, formula)
    function.override(COMPLEX if form == "complex" else QUATERNION)(partial(apply_to_parts, traced))
    function.specialize(f"{form} -> {form}", lambda nodes: traced(*nodes))


_CIRCULAR = ("sin", "cos", "tan", "asin", "acos", "atan")
for _name in (*_CIRCULAR, *(f"{name}h" for name in _CIRCULAR), "expm1", "log1p"):
    _define_function(_name, "complex", getattr(formulas, _name))
for _name in ("exp", "exp2", "log", "log2", "log10", "sqrt", "rsqrt"):
    _define_function(_name, "complex", _formula := getattr(formulas, _name))
    _define_function(_name, "quaternion", partial(_apply_to_quaternion, _formula, "exp" not in _name))
conj.specialize("complex -> complex", lambda z: [z[0], -z[1]])
conj.specialize("quaternion -> quaternion", lambda q: [-q[0], -q[1], -q[2], q[3]])
real.specialize("complex -> real", lambda z: z[0])
imag.specialize("complex -> real", lambda z: z[1])
_complex_power = CompositeFunction("power", formulas.power)


@any_power.override(COMPLEX, QUATERNION, MATRIX)
def _power(cls: Any, base: Any, exponent: Any) -> Any:
    is_integer = category(type(exponent)) in (bool, int, float) and exponent % 1 == 0
    if is_integer and (abs(exponent) <= _MAX_UNROLLED_EXPONENT or cls.descriptor.kind is MATRIX):
        factor = cls(base) if exponent >= 0 else divide(1, cls(base))
        return raise_to_integer(factor, abs(int(exponent))) if exponent else zeros_like(factor) + 1
    if cls.descriptor.kind is MATRIX:
        raise OperandError("The exponent of a matrix must be a Python integer.")
    if cls.descriptor.kind is COMPLEX:
        return apply_to_parts(_complex_power, cls, base, exponent)
    return elementary.exp(multiply(elementary.log(cls(base)), exponent))
