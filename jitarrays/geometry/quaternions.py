"""Quaternions and their arithmetic."""

from __future__ import annotations

from typing import Any

from codegen.transforms.composition import composite
from jitarrays.arrays.base import Algebra, Nested, class_of
from jitarrays.arrays.complex_numbers import apply_scaling, is_real, specialize_scaling
from jitarrays.arrays.descriptor import QUATERNION
from jitarrays.arrays.operators import absolute, divide, multiply
from jitarrays.arrays.parts import apply_polynomial, get_components_as, multiply_add, sum_of_products
from jitarrays.arrays.precision import call_in_float32, is_low_precision
from jitarrays.operations.vectors import norm, squared_norm


class Quaternion(Algebra, kind=QUATERNION):
    """A quaternion `xi + yj + zk + w` in each lane, with its elements in that order."""

    __slots__ = ()

    def __init__(self, *values: Any, flip_axes: bool = False) -> None:
        """From the four elements, a vector part and a real part, or a real value."""
        if len(values) == 2 and isinstance(values[0], Nested) and len(values[0]) == 3:
            values = (*values[0], values[1])
        super().__init__(*values, flip_axes=flip_axes)

    @classmethod
    def unit(cls, value: Any) -> list[Any]:
        """The elements of a real value."""
        return [0, 0, 0, value]

    @property
    def real(self) -> Any:
        """The real part, `w`."""
        return self.components[3]

    @real.setter
    def real(self, value: Any) -> None:
        self[3] = value

    @property
    def imag(self) -> Any:
        """The vector part, `xyz`."""
        return class_of(self.descriptor.with_shape((3,)))(self.components[:3])

    @imag.setter
    def imag(self, value: Any) -> None:
        self[:3] = value


@composite("mul")
def _compute_product(*parts: Any) -> list[Any]:
    x, y, z, w, a, b, c, d = parts
    return [
        multiply_add(x, d, multiply_add(w, a, y * c - z * b)),
        multiply_add(y, d, multiply_add(w, b, z * a - x * c)),
        multiply_add(z, d, multiply_add(w, c, x * b - y * a)),
        w * d - sum_of_products((x, y, z), (a, b, c)),
    ]


@multiply.override(QUATERNION)
def _multiply(cls: Any, p: Any, q: Any) -> Any:
    if is_real(p) or is_real(q):
        return apply_scaling(cls, multiply, *((q, p) if is_real(p) else (p, q)))
    return apply_polynomial(_compute_product, cls, get_components_as(cls, p) + get_components_as(cls, q))


@divide.override(QUATERNION)
def _divide(cls: Any, p: Any, q: Any) -> Any:
    """`p` times the inverse of `q`, in that order."""
    if is_real(q):
        return apply_scaling(cls, divide, p, q)
    q = cls(q)
    if is_low_precision(q):
        return call_in_float32(divide, p, q)
    return multiply(p, apply_scaling(cls, divide, cls(-q.imag, q.real), squared_norm(q)))


@absolute.override(QUATERNION)
def _absolute(cls: Any, q: Any) -> Any:
    return norm(q)


specialize_scaling("quaternion")
multiply.specialize("quaternion quaternion -> quaternion", lambda p, q: _compute_product(*p, *q))
