"""Reconstruction filters, as functions of the offset from the output sample to the input sample."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jitarrays.arrays.errors import OperandError

Values = NDArray[np.float64]


class Filter(NamedTuple):
    """A function that is zero outside the interval (-radius, radius]."""

    evaluate: Callable[[Values], Values]
    radius: float


def _evaluate_sinc(x: Values) -> Values:
    """`np.sinc`, with exact zeros at the integers."""
    return np.where(x == np.round(x), x == 0, np.sinc(x))


def _evaluate_catmull_rom(x: Values) -> Values:
    x = np.abs(x)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((-0.5 * x + 2.5) * x - 4) * x + 2)


PRESETS = {
    "box": Filter(np.ones_like, 0.5),
    "linear": Filter(lambda x: 1 - np.abs(x), 1),
    "hamming": Filter(lambda x: _evaluate_sinc(x) * (0.54 + 0.46 * np.cos(np.pi * x)), 1),
    "cubic": Filter(_evaluate_catmull_rom, 2),
    "lanczos": Filter(lambda x: _evaluate_sinc(x) * _evaluate_sinc(x / 3), 3),
    "gaussian": Filter(lambda x: np.exp(-2 * x * x) - np.exp(-8.0), 2),
}


def get_preset(name: Any) -> Filter:
    """The filter called `name`."""
    if not isinstance(name, str) or name not in PRESETS:
        raise OperandError(
            f"filter must be a function or one of {', '.join(map(repr, PRESETS))}, not {name!r}."
        )
    return PRESETS[name]


def check_radius(radius: Any) -> float:
    """`radius` as a positive finite float."""
    if not isinstance(radius, numbers.Real) or not 0 < float(radius) < math.inf:
        raise OperandError(f"filter_radius must be a positive finite number, not {radius!r}.")
    return float(radius)
