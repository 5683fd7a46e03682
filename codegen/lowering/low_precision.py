"""Conversions to and from the floats that are narrower than float32, by integer operations."""

from __future__ import annotations

import math
from typing import NamedTuple

from codegen.ir import dtypes
from codegen.ir.dtypes import FLOAT16, FLOAT32, INT32, UINT16, DType, to_signed, to_unsigned
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, EQ, FMA, MINIMUM, NE, SELECT, bitcast
from codegen.lowering.functions.arithmetic import count_fraction_bits, get_exponent_bias, to_integer_bits
from codegen.lowering.primitives import Features, convert


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    overflow: int  # the code after the largest finite value: infinity if there is one, else NaN
    nan: int


_FORMATS = {
    dtypes.FLOAT16: _Format(10, 15, 0x7C00, 0x7E00),
    dtypes.BFLOAT16: _Format(7, 127, 0x7F80, 0x7FC0),
    dtypes.FLOAT8_E5M2: _Format(2, 15, 0x7C, 0x7E),
    dtypes.FLOAT8_E4M3FN: _Format(3, 7, 0x7F, 0x7F),
    # In these two, NaN takes the place of negative zero.
    dtypes.FLOAT8_E5M2FNUZ: _Format(2, 16, 0x80, 0x80),
    dtypes.FLOAT8_E4M3FNUZ: _Format(3, 8, 0x80, 0x80),
}


def widen(features: Features, x: Node) -> Node:
    """The value of a narrow float as float32, which holds it exactly."""
    if x.dtype is FLOAT16 and features.half_conversions:
        return convert(x, FLOAT32)
    form, sign_bit = _FORMATS[x.dtype], 1 << x.dtype.bits - 1
    code = convert(bitcast(x, to_unsigned(x.dtype)), INT32)
    shift, rebias = count_fraction_bits(FLOAT32) - form.fraction_bits, get_exponent_bias(FLOAT32) - form.bias
    if not rebias:
        return bitcast(code << shift, FLOAT32)

    magnitude = code & sign_bit - 1
    normal = bitcast((magnitude << shift) + (rebias << count_fraction_bits(FLOAT32)), FLOAT32)
    subnormal = convert(magnitude, FLOAT32) * 2.0 ** (1 - form.bias - form.fraction_bits)
    value = SELECT(magnitude < 1 << form.fraction_bits, subnormal, normal)
    if form.overflow != form.nan:
        value = SELECT(magnitude < form.overflow, value, bitcast(magnitude << shift | 0x7F800000, FLOAT32))
    else:
        value = SELECT(EQ(code if form.nan == sign_bit else magnitude, form.nan), math.nan, value)
    return bitcast(to_integer_bits(value) | (code & sign_bit) << 32 - x.dtype.bits, FLOAT32)


def round_to_low_precision(features: Features, x: Node, dtype: DType) -> Node:
    """A float32 or float64 value, rounded to the nearest narrow float with ties to even."""
    if dtype is FLOAT16 and x.dtype is FLOAT32 and features.half_conversions:
        return convert(x, dtype)
    form, sign_bit = _FORMATS[dtype], 1 << dtype.bits - 1
    shift, rebias = count_fraction_bits(x.dtype) - form.fraction_bits, get_exponent_bias(x.dtype) - form.bias
    magnitude = ABS(x)
    bits = to_integer_bits(magnitude)

    almost_half = (1 << shift - 1) - 1
    code = bits + (almost_half - (rebias << count_fraction_bits(x.dtype))) + (bits >> shift & 1) >> shift
    if rebias:
        # Adding a float whose last place is the smallest subnormal leaves the code in the low bits.
        smallest_normal = 2.0 ** (1 - form.bias)
        anchor = constant(x.dtype, smallest_normal * 2.0**shift)
        subnormal = to_integer_bits(magnitude + anchor) - to_integer_bits(anchor)
        code = SELECT(magnitude < smallest_normal, subnormal, MINIMUM(code, form.overflow))
    if form.nan != form.overflow:
        code = SELECT(NE(x, x), form.nan, code)

    sign = bitcast(x, to_signed(x.dtype)) >> x.dtype.bits - dtype.bits & sign_bit
    code = SELECT(EQ(code, 0), 0, code | sign) if form.nan == sign_bit else code | sign
    return bitcast(convert(code, to_unsigned(dtype)), dtype)


def copy_half_sign(magnitude: Node, sign: Node) -> Node:
    """`copysign` of float16 operands, without widening them: on a GPU, that drops the sign of a NaN."""
    return bitcast(bitcast(magnitude, UINT16) & 0x7FFF | bitcast(sign, UINT16) & 0x8000, FLOAT16)


def fma_to_odd(a: Node, b: Node, c: Node) -> Node:
    """`a * b + c` of widened operands, rounded to odd so that narrowing it rounds the exact value."""
    product, total = a * b, FMA(a, b, c)  # the product is exact wherever the total can be a tie
    part = total - product
    error = (product - (total - part)) + (c - part)
    bits = to_integer_bits(total)
    truncated = bits + ((bits ^ to_integer_bits(error)) >> 31)
    return SELECT(ABS(error) > 0, bitcast(truncated | 1, FLOAT32), total)
