"""Real spherical harmonics."""

from __future__ import annotations

import math
from typing import Any

from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.geometry.rotations import to_vector3
from jitarrays.operations.creation import ones_like


@operation
def sh_eval(d: Any, order: int) -> list[Any]:
    """The orthonormal real spherical harmonics at the unit vector `d`, up to the degree `order`.

    That of degree `l` and index `m` is at `l * (l + 1) + m`. They include the Condon-Shortley sign.
    """
    if category(type(order)) is not int or order < 0:
        raise OperandError(f"The order must be an integer from 0 up, not {order!r}.")
    x, y, z = to_vector3(d)
    values: list[Any] = [None] * (order + 1) ** 2
    cosine, sine = x, y  # the parts of (x + iy) ** m
    first = 0.5 / math.sqrt(math.pi)
    for m in range(order + 1):
        # The normalised Legendre functions without their factor sin(theta) ** m, by rising degree.
        before, current = 0.0, first * math.sqrt(2) if m else first
        for n in range(m, order + 1):
            centre = n * (n + 1)
            if m:
                values[centre + m], values[centre - m] = current * cosine, current * sine
            else:
                values[centre] = current if n else current * ones_like(z)
            before, current = (
                current,
                (z * current - _get_recurrence_coefficient(n, m) * before)
                * (1 / _get_recurrence_coefficient(n + 1, m)),
            )
        first *= -math.sqrt((2 * m + 3) / (2 * m + 2))
        if m:
            cosine, sine = x * cosine - y * sine, x * sine + y * cosine
    return values


def _get_recurrence_coefficient(degree: int, m: int) -> float:
    """How much of this degree there is in `z` times the degree below, and the other way round."""
    return math.sqrt((degree * degree - m * m) / (4 * degree * degree - 1))
