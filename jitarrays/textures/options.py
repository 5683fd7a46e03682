"""The options of a texture, which are fixed at construction."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class FilterMode(Enum):
    """How a texture is interpolated within one MIP level."""

    Nearest = 0
    Linear = 1


class WrapMode(Enum):
    """How a texture is extended beyond the unit cube."""

    Repeat = 0
    Clamp = 1
    Mirror = 2


class MipFilter(Enum):
    """Whether a texture has MIP levels, and how a fractional level of detail is interpolated."""

    Disabled = 0
    Nearest = 1
    Linear = 2


class MipBasis(Enum):
    """Whether the MIP levels derive from the base level, or from one coefficient tensor for each level."""

    Standard = 0
    Laplacian = 1


class BlockFormat(Enum):
    """The block compression of a texture. Only `Disabled` is supported."""

    Disabled = 0
    BC4 = 4
    BC5 = 5
    BC7 = 7


class Options(NamedTuple):
    """The parameters of the constructor that follow the shape and the channel count, in their order."""

    use_accel: bool = True
    filter_mode: FilterMode = FilterMode.Linear
    wrap_mode: WrapMode = WrapMode.Clamp
    writable: bool = False
    srgb: bool = False
    mip_filter: MipFilter = MipFilter.Disabled
    max_aniso: int = 8
    mip_basis: MipBasis = MipBasis.Standard
