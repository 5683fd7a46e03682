"""Formulas that turn random bits into numbers of some distribution."""

from __future__ import annotations

import math

from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType, to_unsigned
from codegen.ir.elementary import COS, ERFINV, LOG, SIN
from codegen.ir.node import Node
from codegen.ir.ops import MAXIMUM, MINIMUM, MUL_HI, SQRT, bitcast, cast
from jitarrays.operations.scalar_types import one_minus_epsilon


def join_words(low: Node, high: Node) -> Node:
    """One 64-bit word from two of 32 bits."""
    return cast(low, UINT64) | cast(high, UINT64) << 32


def split_word(word: Node) -> tuple[Node, Node]:
    """The low and the high half of a 64-bit word."""
    return cast(word, UINT32), cast(word >> 32, UINT32)


def to_uniform(bits: Node, dtype: DType) -> Node:
    """A number in [0, 1), whose leading digits are those of `bits`."""
    if dtype.is_low_precision:  # rounding must not reach 1
        return cast(MINIMUM(to_uniform(bits, FLOAT32), one_minus_epsilon(dtype)), dtype)
    digits, one = (23, 0x3F8 << 20) if dtype is FLOAT32 else (52, 0x3FF << 52)
    spare = bits.dtype.bits - digits
    fraction = cast(bits >> spare, to_unsigned(dtype)) if spare > 0 else cast(bits, UINT64) << -spare
    return bitcast(fraction | one, dtype) - 1


def to_normal(bits: Node, dtype: DType) -> Node:
    """A standard normal number from 32 bits, by inverting the distribution function."""
    wide, step = (FLOAT64, 2.0**-32) if dtype is FLOAT64 else (FLOAT32, 2.0**-23)
    centred = MAXIMUM(2 * to_uniform(bits, wide) - 1, step - 1)  # -1 would give an infinity
    return cast(ERFINV(centred) * math.sqrt(2), dtype)


def to_normal_pair(angle_bits: Node, radius_bits: Node, dtype: DType) -> list[Node]:
    """Two independent standard normal numbers, by the Box-Muller transform."""
    wide = FLOAT64 if dtype is FLOAT64 else FLOAT32
    angle = to_uniform(angle_bits, wide) * math.tau
    radius = SQRT(-2 * LOG(1 - to_uniform(radius_bits, wide)))
    return [cast(radius * COS(angle), dtype), cast(radius * SIN(angle), dtype)]


def to_bounded_integer(count: Node, high: Node, low: Node) -> Node:
    """An integer under `count`: the whole part of `count` times the fraction with the digits `high`, `low`.

    With twice the digits of `count`, no result is likelier than another by more than one part in 2**32.
    """
    middle = high * count
    carry = middle + MUL_HI(low, count) < middle
    return MUL_HI(high, count) + cast(carry, count.dtype)
