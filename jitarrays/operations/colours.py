"""Colour spaces."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitarrays.arrays.base import ArrayBase, Nested
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.operators import absolute, power, where
from jitarrays.operations import arithmetic
from jitarrays.operations.arithmetic import floor, maximum, minimum, mulsign
from jitarrays.operations.elementary import cbrt

Channels = Sequence[Any]
Formula = Callable[..., Channels]
FORMULAS: dict[Any, Formula] = {}  # of each conversion between colour spaces

# Oklab is a linear map to cone responses, their cube roots, and a second linear map.
_CONES = np.array(
    [
        [0.4122214708, 0.5363325363, 0.0514459929],
        [0.2119034982, 0.6806995451, 0.1073969566],
        [0.0883024619, 0.2817188376, 0.6299787005],
    ]
)
_OKLAB = np.array(
    [
        [0.2104542553, 0.7936177850, -0.0040720468],
        [1.9779984951, -2.4285922050, 0.4505937099],
        [0.0259040371, 0.7827717662, -0.8086757660],
    ]
)


@operation
def linear_to_srgb(x: Any, clip: bool = True) -> Any:
    """The sRGB encoding of linear intensities. Without `clip` to 0..1, it is mirrored for negative ones."""
    x = arithmetic.clip(x, 0.0, 1.0) if clip else x
    curved = 1.055 * power(maximum(absolute(x), 0.003), 1 / 2.4) - 0.055
    return where(absolute(x) < 0.0031308, x * 12.92, mulsign(curved, x))


@operation
def srgb_to_linear(x: Any, clip: bool = True) -> Any:
    """The inverse of `linear_to_srgb`."""
    x = arithmetic.clip(x, 0.0, 1.0) if clip else x
    curved = power((absolute(x) + 0.055) / 1.055, 2.4)
    return where(absolute(x) < 0.04045, x / 12.92, mulsign(curved, x))


def _define_conversion(formula: Formula) -> Any:
    """The public function that applies `formula` to the first three channels, and keeps a fourth."""

    def convert(value: Any) -> Any:
        if not isinstance(value, Nested) or len(value) not in (3, 4):
            found = f"the shape {value.shape}" if isinstance(value, ArrayBase) else get_type_name(type(value))
            raise OperandError(
                f"A colour must be a vector of three components, or of four with alpha, but got {found}."
            )
        return type(value)([*formula(*value.components[:3]), *value.components[3:]])

    convert.__name__ = convert.__qualname__ = formula.__name__
    convert.__doc__ = formula.__doc__
    conversion = operation(convert)
    FORMULAS[conversion] = formula
    return conversion


def _transform_channels(matrix: Any, channels: Channels) -> Channels:
    return [sum(map(operator.mul, row, channels)) for row in matrix.tolist()]


@_define_conversion
def linear_srgb_to_oklab(*rgb: Any) -> Channels:
    """The Oklab coordinates of a linear sRGB colour. A fourth channel stays as it is."""
    return _transform_channels(_OKLAB, [cbrt(x) for x in _transform_channels(_CONES, rgb)])


@_define_conversion
def oklab_to_linear_srgb(*lab: Any) -> Channels:
    """The inverse of `linear_srgb_to_oklab`."""
    cones = [x**3 for x in _transform_channels(np.linalg.inv(_OKLAB), lab)]
    return _transform_channels(np.linalg.inv(_CONES), cones)


def _divide_or_zero(numerator: Any, denominator: Any) -> Any:
    """The quotient, or 0 with a finite derivative where `denominator` is not positive."""
    is_degenerate = denominator <= 0
    return where(is_degenerate, 0.0, numerator / where(is_degenerate, 1.0, denominator))


def _analyze_rgb(red: Any, green: Any, blue: Any) -> Channels:
    """The hue, the largest channel, and the chroma."""
    largest = maximum(maximum(red, green), blue)
    chroma = largest - minimum(minimum(red, green), blue)
    is_red, is_green = largest == red, largest == green
    difference = where(is_red, green - blue, where(is_green, blue - red, red - green))
    sector = where(is_red, where(green < blue, 6.0, 0.0), where(is_green, 2.0, 4.0))
    return (_divide_or_zero(difference, chroma) + sector) / 6, largest, chroma


def _synthesize_rgb(hue: Any, largest: Any, chroma: Any) -> Channels:
    sectors = [6 * (turn - floor(turn)) for turn in (hue + 5 / 6, hue + 3 / 6, hue + 1 / 6)]
    return [largest - chroma * arithmetic.clip(minimum(x, 4 - x), 0.0, 1.0) for x in sectors]


@_define_conversion
def rgb_to_hsv(*rgb: Any) -> Channels:
    """The hue (in turns, and 0 for greys), saturation and value. A fourth channel stays as it is."""
    hue, largest, chroma = _analyze_rgb(*rgb)
    return hue, _divide_or_zero(chroma, largest), largest


@_define_conversion
def hsv_to_rgb(hue: Any, saturation: Any, value: Any) -> Channels:
    """The inverse of `rgb_to_hsv`. The hue has period 1."""
    return _synthesize_rgb(hue, value, value * saturation)


@_define_conversion
def rgb_to_hsl(*rgb: Any) -> Channels:
    """The hue (in turns, and 0 for greys), saturation and lightness. A fourth channel stays as it is."""
    hue, largest, chroma = _analyze_rgb(*rgb)
    lightness = largest - 0.5 * chroma
    return hue, _divide_or_zero(chroma, 2 * minimum(lightness, 1 - lightness)), lightness


@_define_conversion
def hsl_to_rgb(hue: Any, saturation: Any, lightness: Any) -> Channels:
    """The inverse of `rgb_to_hsl`. The hue has period 1."""
    half_chroma = saturation * minimum(lightness, 1 - lightness)
    return _synthesize_rgb(hue, lightness + half_chroma, 2 * half_chroma)
