"""Integer division, for which vector units have no instruction. Dividing by 0 gives 0.

Each method first derives something from the divisor alone, and then multiplies by that. So a divisor
that all lanes share is divided only once, and a constant one not at all.
"""

from __future__ import annotations

from codegen.ir.dtypes import FLOAT32, FLOAT64, INT32, UINT32, UINT64, to_unsigned
from codegen.ir.node import CONSTANT, Node, constant, get_literal_value
from codegen.ir.ops import ABS, EQ, FMA, MAXIMUM, MUL_HI, SELECT, bitcast
from codegen.lowering.primitives import QUOTIENT, Features, convert


def get_magnitude(x: Node) -> Node:
    """The absolute value in the unsigned type, which also holds that of the lowest integer."""
    if x.op is CONSTANT:
        return constant(to_unsigned(x.dtype), abs(int(get_literal_value(x))))
    return x if x.dtype.kind == "u" else bitcast(MAXIMUM(x, -x), to_unsigned(x.dtype))


def _get_positive_constant(x: Node) -> int:
    """The value of a constant above 0, or else 0."""
    return max(int(get_literal_value(x)), 0) if x.op is CONSTANT else 0


def _divide_by_constant(a: Node, divisor: int) -> Node:
    """Multiply by a reciprocal that is rounded up too little to matter, after Granlund and Montgomery."""
    shift = divisor.bit_length() - 1
    if divisor.bit_count() == 1:
        return a >> shift
    scale = 1 << a.dtype.bits + shift
    if -scale % divisor <= 1 << shift:
        return MUL_HI(a, scale // divisor + 1) >> shift
    part = MUL_HI(a, 2 * scale // divisor + 1)  # one bit more, of which the constant drops the highest
    return (a - part >> 1) + part >> shift


def _divide_unsigned(features: Features, a: Node, b: Node) -> Node:
    if value := _get_positive_constant(b):
        return _divide_by_constant(a, value)
    divisor = MAXIMUM(b, 1)
    if not features.fast_float64:
        return SELECT(EQ(b, 0), 0, QUOTIENT(a, divisor))
    if a.dtype.bits == 64:
        estimate = MUL_HI(a, QUOTIENT(a.dtype.limits[1], divisor))  # at most 1 short
        return SELECT(EQ(b, 0), 0, SELECT(a - estimate * b < b, estimate, estimate + 1))
    if a.dtype.bits == 32:
        return _divide_in_float64(a, b)
    # (a + 1/2) / b is further from an integer than rounding can move it.
    inverse = SELECT(EQ(b, 0), 0, 1 / convert(divisor, FLOAT32))
    return convert(FMA(convert(a, FLOAT32), inverse, inverse * 0.5), a.dtype)


def _divide_in_float64(a: Node, b: Node) -> Node:
    """The floor of a quotient of 32-bit integers: the integer nearest to `a / b + 0.5 / |b| - 0.5`."""
    inverse = SELECT(EQ(b, 0), 0, 1 / convert(b, FLOAT64))
    offset = FMA(ABS(inverse), 0.5, -0.5)
    if a.dtype.kind == "u":  # AVX2 converts only signed integers
        dividend, offset = bitcast(a ^ 1 << 31, INT32), FMA(inverse, 2.0**31, offset)
    else:
        dividend = a
    shifted = FMA(convert(dividend, FLOAT64), inverse, offset) + 1.5 * 2.0**52  # its low bits are the integer
    return bitcast(convert(bitcast(shifted, UINT64), UINT32), a.dtype)


def trunc_div(features: Features, a: Node, b: Node) -> Node:
    """The quotient, rounded towards zero."""
    quotient = bitcast(_divide_unsigned(features, get_magnitude(a), get_magnitude(b)), a.dtype)
    return quotient if a.dtype.kind == "u" else SELECT((a ^ b) < 0, -quotient, quotient)


def floor_div(features: Features, a: Node, b: Node) -> Node:
    """The quotient, rounded down. A negative one is `~((|a| - 1) // |b|)`."""
    if _get_positive_constant(b).bit_count() == 1:
        return a >> b.attr.bit_length() - 1
    if a.dtype.kind == "u":
        return _divide_unsigned(features, a, b)
    if _get_positive_constant(b):
        sign = a >> a.dtype.bits - 1
        dividend = bitcast(a ^ sign, to_unsigned(a.dtype))
    elif a.dtype is INT32 and features.fast_float64:
        return _divide_in_float64(a, b)
    else:
        sign = SELECT((a < 0) & (b > 0) | (a > 0) & (b < 0), constant(a.dtype, -1), 0)
        dividend = get_magnitude(a) + bitcast(sign, to_unsigned(a.dtype))
    return bitcast(_divide_unsigned(features, dividend, get_magnitude(b)), a.dtype) ^ sign


def _remainder(a: Node, b: Node, quotient: Node) -> Node:
    rest = a - quotient * b
    return rest if _get_positive_constant(b) else SELECT(EQ(b, 0), 0, rest)


def fmod(features: Features, a: Node, b: Node) -> Node:
    """The remainder with the sign of `a`."""
    return _remainder(a, b, trunc_div(features, a, b))


def mod(features: Features, a: Node, b: Node) -> Node:
    """The remainder with the sign of `b`."""
    if _get_positive_constant(b).bit_count() == 1:
        return a & b.attr - 1
    return _remainder(a, b, floor_div(features, a, b))
