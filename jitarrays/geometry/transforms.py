"""Taking linear and affine maps apart into a rotation and the rest."""

from __future__ import annotations

from typing import Any

from jitarrays.arrays.base import class_of
from jitarrays.arrays.descriptor import MATRIX
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.promotion import promote
from jitarrays.geometry.matrices import as_matrix, det, frob, inverse
from jitarrays.geometry.rotations import matrix_to_quat, quat_to_matrix, to_vector3
from jitarrays.operations.arithmetic import isfinite, mulsign, rcp, select
from jitarrays.operations.elementary import sqrt
from jitarrays.operations.vectors import cross, dot, norm


@operation
def polar_decomp(arg: Any, it: int = 10) -> tuple[Any, Any]:
    """`(Q, P)` with `Q @ P == arg`, `Q` orthogonal and `P` symmetric positive definite.

    It takes `it` scaled Newton steps, and needs an invertible matrix.
    """
    matrix = q = as_matrix(arg)
    for _ in range(it):
        dual = inverse(q).T
        balance = sqrt(frob(dual) * rcp(frob(q)))
        q = q * (0.5 * balance) + dual * (0.5 * rcp(balance))
    return +q, q.T @ matrix


@operation
def transform_decompose(a: Any, it: int = 10) -> tuple[Any, Any, Any]:
    """The scale and shear (a 3 x 3 matrix), rotation (a quaternion) and translation of a 4 x 4 matrix.

    A mirror image goes into the scale, as does all of a singular linear part.
    """
    own = as_matrix(a, 4).descriptor
    linear = class_of(own._replace(kind=MATRIX, shape=(3, 3)))(as_matrix(a))
    q, _ = polar_decomp(linear, it)
    handedness = det(q)
    rotation = select(isfinite(handedness), q * mulsign(1.0, handedness), 1.0)
    return rotation.T @ linear, matrix_to_quat(rotation), linear.value_type([a[i][3] for i in range(3)])


@operation
def transform_decompose_qr(a: Any) -> tuple[Any, Any, Any, Any]:
    """The scale, shear (xy, xz, yz), rotation and translation of an invertible affine 4 x 4 matrix.

    Scale and shear form the triangular factor of a QR decomposition. A reflection makes `scale.z` negative.
    """
    matrix = as_matrix(a, 4)
    matrix_type = class_of(matrix.descriptor._replace(kind=MATRIX, shape=(3, 3)))
    vector = matrix_type.value_type
    x, y, z, translation = (vector([matrix[row][column] for row in range(3)]) for column in range(4))
    scale_x = norm(x)
    axis_x = x / scale_x
    shear_xy = dot(axis_x, y)
    y = y - shear_xy * axis_x
    scale_y = norm(y)
    axis_y = y / scale_y
    axis_z = cross(axis_x, axis_y)
    scale, shear = vector(scale_x, scale_y, dot(axis_z, z)), vector(shear_xy, dot(axis_x, z), dot(axis_y, z))
    return scale, shear, matrix_to_quat(matrix_type(axis_x, axis_y, axis_z).T), translation


@operation
def transform_compose(s: Any, q: Any, t: Any, /) -> Any:
    """The 4 x 4 matrix that applies the 3 x 3 matrix `s`, then turns by `q`, then moves by `t`."""
    s, shift = as_matrix(s, 3), to_vector3(t)
    typed = [x for x in (s, q, t) if hasattr(x, "descriptor")]
    own = promote([class_of(x.descriptor.with_shape((1,)))() for x in typed])._replace(kind=MATRIX)
    linear = quat_to_matrix(class_of(own._replace(shape=(3, 3))), q) @ s
    rows = [[*row, offset] for row, offset in zip(linear, shift, strict=True)]
    return class_of(own._replace(shape=(4, 4)))(*rows, (0, 0, 0, 1))
