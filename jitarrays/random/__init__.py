"""Random numbers: `PCG32` and `Philox4x32`, which each variant has, and the `Generator` that `rng` gives."""

from jitarrays.arrays.variants import add_to_variants
from jitarrays.random.generator import Generator, Philox4x32Generator, rng
from jitarrays.random.pcg32 import PCG32
from jitarrays.random.philox import Philox4x32

__all__ = ["Generator", "Philox4x32Generator", "rng"]

add_to_variants("PCG32", PCG32.in_variant)
add_to_variants("Philox4x32", Philox4x32.in_variant)
