"""Textures: filtered lookups in regular grids. Each variant has `Texture1f` to `Texture3f8u`."""

from functools import partial

from jitarrays.arrays.variants import add_to_variants
from jitarrays.textures.base import SUFFIXES
from jitarrays.textures.texture import Texture

for _dimension in (1, 2, 3):
    for _dtype, _suffix in SUFFIXES.items():
        add_to_variants(f"Texture{_dimension}{_suffix}", partial(Texture.specialize, _dimension, _dtype))
