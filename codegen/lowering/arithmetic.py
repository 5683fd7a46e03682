"""The special cases of casts, shifts and extrema, spelled out once for all backends."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, DType, to_unsigned
from codegen.ir.node import CONSTANT, Node, Op, constant, get_literal_value
from codegen.ir.ops import EQ, FMA, MINIMUM, NE, SELECT, bitcast, cast
from codegen.lowering import division
from codegen.lowering.low_precision import round_to_low_precision, widen
from codegen.lowering.primitives import (
    FULL_SHIFT_LEFT,
    FULL_SHIFT_RIGHT,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    Features,
    convert,
)


def lower_cast(features: Features, x: Node, dtype: DType) -> Node:
    """A cast between any two types."""
    if x.dtype is BOOL:
        return SELECT(x, constant(dtype, 1), 0)
    if x.dtype.is_low_precision:
        return cast(widen(features, x), dtype)
    if dtype is BOOL:
        return NE(x, 0)
    if dtype.is_low_precision:
        return round_to_low_precision(
            features, x if x.dtype.is_float else cast(x, FLOAT32 if x.dtype.bits < 32 else FLOAT64), dtype
        )
    return _saturate(x, dtype) if x.dtype.is_float and dtype.is_integer else convert(x, dtype)


def _saturate(x: Node, dtype: DType) -> Node:
    low, high = dtype.limits
    raised = SELECT(x > low, x, low)
    if low:
        raised = SELECT(EQ(x, x), raised, 0)
    if high < 2 ** np.finfo(x.dtype.numpy).nmant:
        return convert(
            convert(SELECT(raised < high, raised, high), INT32 if dtype.bits < 32 else dtype), dtype
        )
    return SELECT(raised < high + 1.0, convert(raised, dtype), high)


def _shift_left(features: Features, x: Node, count: Node) -> Node:
    if count.op is CONSTANT and count.attr < x.dtype.bits:
        return SHIFT_LEFT(x, count)
    if FULL_SHIFT_LEFT in features.native and x.dtype.bits >= 32:
        return FULL_SHIFT_LEFT(x, count)
    return SELECT(bitcast(count, to_unsigned(x.dtype)) < x.dtype.bits, SHIFT_LEFT(x, count), 0)


def _shift_right(features: Features, x: Node, count: Node) -> Node:
    if count.op is CONSTANT and count.attr < x.dtype.bits:
        return SHIFT_RIGHT(x, count)
    if FULL_SHIFT_RIGHT in features.native and x.dtype.bits >= 32 and x.dtype.kind == "u":
        return FULL_SHIFT_RIGHT(x, count)
    if x.dtype.kind == "u":
        return SELECT(count < x.dtype.bits, SHIFT_RIGHT(x, count), 0)
    return SHIFT_RIGHT(x, bitcast(MINIMUM(bitcast(count, to_unsigned(x.dtype)), x.dtype.bits - 1), x.dtype))


INTEGER_RULES: dict[Op, Callable[..., Node]] = {
    ops.SHL: _shift_left,
    ops.SHR: _shift_right,
    ops.TRUNC_DIV: division.trunc_div,
    ops.FLOOR_DIV: division.floor_div,
    ops.FMOD: division.fmod,
    ops.MOD: division.mod,
    ops.ABS: lambda features, x: bitcast(division.get_magnitude(x), x.dtype),
    FMA: lambda features, a, b, c: a * b + c,
    ops.FMIN: lambda features, a, b: MINIMUM(a, b),
    ops.FMAX: lambda features, a, b: ops.MAXIMUM(a, b),
    ops.TZCNT: lambda features, x: ops.POPCNT(~x & (x - 1)),
}

MASK_RULES: dict[Op, Callable[..., Node]] = {
    EQ: lambda features, a, b: ~(a ^ b),
    NE: lambda features, a, b: a ^ b,
    ops.LT: lambda features, a, b: ~a & b,
    ops.LE: lambda features, a, b: ~a | b,
    SELECT: lambda features, mask, a, b: (mask & a) | (~mask & b),
    MINIMUM: lambda features, a, b: a & b,
    ops.MAXIMUM: lambda features, a, b: a | b,
}


def _minimum(features: Features, a: Node, b: Node) -> Node:
    if _is_ordered_constant(b):  # only zeros can tie with different bits
        return SELECT(b < a if get_literal_value(b) else b <= a, b, a)
    return SELECT(EQ(a, a), SELECT(a < b, a, b), a)


def _maximum(features: Features, a: Node, b: Node) -> Node:
    if _is_ordered_constant(b):
        return SELECT(a < b if get_literal_value(b) else a <= b, b, a)
    return SELECT(EQ(a, a), SELECT(b < a, a, b), a)


def _is_ordered_constant(x: Node) -> bool:
    return x.op is CONSTANT and not np.isnan(get_literal_value(x))


# `select(a < b, a, b)` is one instruction, which gives `b` if either is NaN.
FLOAT_RULES: dict[Op, Callable[..., Node]] = {
    MINIMUM: _minimum,
    ops.MAXIMUM: _maximum,
    ops.FMIN: lambda features, a, b: SELECT(EQ(b, b), SELECT(a < b, a, b), a),
    ops.FMAX: lambda features, a, b: SELECT(EQ(b, b), SELECT(b < a, a, b), a),
    ops.CHAIN: lambda features, derivative, partial: SELECT(NE(derivative, 0), derivative * partial, 0),
}
