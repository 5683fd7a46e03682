"""Rotations as unit quaternions, matrices and Euler angles."""

from __future__ import annotations

from typing import Any

from codegen.transforms.composition import CompositeFunction
from jitarrays.arrays.base import ArrayBase, Nested, class_of, is_array_class
from jitarrays.arrays.complex_numbers import hypot
from jitarrays.arrays.descriptor import MATRIX, QUATERNION, VECTOR, Descriptor, Kind
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.parts import apply_polynomial
from jitarrays.arrays.promotion import promote
from jitarrays.geometry.matrices import as_matrix
from jitarrays.geometry.quaternions import Quaternion
from jitarrays.operations.arithmetic import mulsign, select
from jitarrays.operations.elementary import atan2, rsqrt, sin, sincos
from jitarrays.operations.vectors import cross, dot, squared_norm, unit_angle

# Below this squared distance two terms of a series are exact to double precision.
_NEARLY_EQUAL = 1e-7
# How near to straight up or down a pitch must be for the yaw to count as 0.
_GIMBAL_LOCK = {2: 1e-3, 4: 1e-6, 8: 1e-14}


def _get_class(own: Descriptor, kind: Kind, *shape: int) -> Any:
    return class_of(own._replace(kind=kind, shape=shape))


def _require_quaternion(value: Any) -> Any:
    if not isinstance(value, Quaternion):
        raise OperandError(f"Expected a quaternion such as Quaternion4f, not a {get_type_name(type(value))}.")
    return value


def to_vector3(value: Any) -> Any:
    """A vector or a sequence of three components as a vector of floats."""
    own = promote([value, 0.0])
    if len(own.shape) != 1 or len(value) != 3:
        raise OperandError(f"Expected a vector of three components, not a {get_type_name(type(value))}.")
    return class_of(own.with_shape((3,)))(value)


def _require_kind(cls: Any, kind: Kind, example: str) -> None:
    if not (is_array_class(cls) and cls.descriptor.kind is kind):
        raise OperandError(f"The first argument must be a class such as {example}.")


@operation
def rotate(dtype: Any, axis: Any, angle: Any) -> Any:
    """The quaternion, or the matrix, that turns by `angle` radians round the unit vector `axis`."""
    if isinstance(dtype, type) and issubclass(dtype, Nested) and dtype.descriptor.kind is MATRIX:
        return quat_to_matrix(dtype, rotate(_get_class(dtype.descriptor, QUATERNION, 4), axis, angle))
    _require_kind(dtype, QUATERNION, "Quaternion4f")
    sine, cosine = sincos(dtype.value_type(angle) * 0.5)
    return dtype(*(dtype.value_type(x) * sine for x in to_vector3(axis)), cosine)


@operation
def quat_apply(q: Any, vector: Any, /) -> Any:
    """`vector`, turned by the unit quaternion `q`."""
    u, w = _require_quaternion(q).imag, q.real
    v = to_vector3(vector) if isinstance(vector, ArrayBase) else type(u)(vector)
    return v * (w * w - dot(u, u)) + u * (2 * dot(u, v)) + cross(u, v) * (2 * w)


_ROTATION_ROWS = [
    CompositeFunction("quat_to_matrix", formula)
    for formula in (
        lambda x, y, z, w: (1 - 2 * (y * y + z * z), 2 * (x * y - z * w), 2 * (x * z + y * w)),
        lambda x, y, z, w: (2 * (x * y + z * w), 1 - 2 * (x * x + z * z), 2 * (y * z - x * w)),
        lambda x, y, z, w: (2 * (x * z - y * w), 2 * (y * z + x * w), 1 - 2 * (x * x + y * y)),
    )
]


@operation
def quat_to_matrix(dtype: Any, q: Any) -> Any:
    """The 3 x 3 or 4 x 4 matrix that turns vectors as the unit quaternion `q` does."""
    _require_kind(dtype, MATRIX, "Matrix3f")
    if dtype.descriptor.shape[0] < 3:
        raise OperandError(
            f"A rotation in space needs a 3 x 3 or 4 x 4 matrix, not a {get_type_name(dtype)}."
        )
    row_class = _get_class(_require_quaternion(q).descriptor, VECTOR, 3)
    rows = [apply_polynomial(formula, row_class, q.components) for formula in _ROTATION_ROWS]
    matrix = _get_class(q.descriptor, MATRIX, 3, 3).of(rows)
    return matrix if type(matrix) is dtype else dtype(matrix)


@operation
def matrix_to_quat(matrix: Any, /) -> Any:
    """The unit quaternion of a rotation matrix, or of the upper left part of a 4 x 4 one."""
    (a, b, c), (d, e, f), (g, h, i) = (row.components[:3] for row in as_matrix(matrix, 3, 4).components[:3])
    cls = _get_class(matrix.descriptor, QUATERNION, 4)
    # Each of these is the answer times four times one of its elements. Take one that is far from zero.
    by_x, by_y = cls(1 + a - e - i, b + d, c + g, h - f), cls(b + d, 1 - a + e - i, f + h, c - g)
    by_z, by_w = cls(c + g, f + h, 1 - a - e + i, d - b), cls(h - f, c - g, d - b, 1 + a + e + i)
    q = select(i < 0, select(a > e, by_x, by_y), select(a < -e, by_z, by_w))
    return q * rsqrt(squared_norm(q))


@operation
def euler_to_quat(angles: Any, /) -> Any:
    """The quaternion that turns round x, then y, then z, by the three angles (roll, pitch, yaw)."""
    angles = to_vector3(angles)
    (sx, sy, sz), (cx, cy, cz) = sincos(angles * 0.5)
    return _get_class(angles.descriptor, QUATERNION, 4)(
        sx * cy * cz - cx * sy * sz,
        cx * sy * cz + sx * cy * sz,
        cx * cy * sz - sx * sy * cz,
        cx * cy * cz + sx * sy * sz,
    )


@operation
def quat_to_euler(q: Any, /) -> Any:
    """The angles for `euler_to_quat`. Where the pitch is a right angle, the yaw is 0."""
    x, y, z, w = _require_quaternion(q)
    # Two points in the plane, at the angles (yaw + roll) / 2 and (yaw - roll) / 2.
    total, difference = (w - y, z + x), (w + y, z - x)
    radii, least = (hypot(*total), hypot(*difference)), _GIMBAL_LOCK[q.dtype.itemsize]
    a, b = select(radii[0] < least, (w + y, x - z), total)
    c, d = select(radii[1] < least, (w - y, -z - x), difference)
    roll, yaw = atan2(b * c - a * d, a * c + b * d), atan2(b * c + a * d, a * c - b * d)
    return type(q.imag)(roll, atan2(2 * (w * y - x * z), radii[0] * radii[1]), yaw)


@operation
def slerp(a: Any, b: Any, t: Any) -> Any:
    """The rotation a fraction `t` of the short way from the unit quaternion `a` to `b`, at constant speed."""
    b = _require_quaternion(b) * mulsign(1.0, dot(_require_quaternion(a), b))
    gap = squared_norm(a - b)
    is_near = gap < _NEARLY_EQUAL
    angle = select(is_near, 1.0, unit_angle(a, b))

    def weight(s: Any) -> Any:
        return select(is_near, s * (1 + (1 - s * s) * gap / 6), sin(s * angle) / sin(angle))

    return a * weight(1 - t) + b * weight(t)
