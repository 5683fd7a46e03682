"""Working on the bits of integers and floats."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.ir import ops
from codegen.ir.dtypes import DTYPES, FLOAT32, INT32, UINT32, DType, to_signed
from codegen.ir.node import Node, Op
from codegen.ir.ops import EQ, FLOATS, INTEGERS, SELECT, bitcast, cast
from jitarrays.arrays.base import ArrayBase, get_retyped_class, is_array_class
from jitarrays.arrays.containers import map_arrays
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.eager import compute
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import find_holding_dtype


def _define_for_ints(op: Op) -> Callable[..., int]:
    """`op` for Python ints, as words of 32 bits if they fit."""

    def apply(*numbers: int) -> int:
        dtype = find_holding_dtype(INT32 if min(numbers) < 0 else UINT32, min(numbers), max(numbers))
        if dtype is None:
            raise OperandError("The integer does not fit 64 bits.")
        return compute(op, [np.array(n, dtype.numpy) for n in numbers], [dtype] * len(numbers)).item()

    return apply


def _define_bit_function(op: Op, doc: str) -> Elementwise:
    return Elementwise(
        op.name, doc, op, exact=_define_for_ints(op), hint="Use reinterpret_array() for their bits."
    )


popcnt = _define_bit_function(ops.POPCNT, "The number of set bits.")
lzcnt = _define_bit_function(ops.LZCNT, "The number of leading zero bits.")
tzcnt = _define_bit_function(ops.TZCNT, "The number of trailing zero bits.")
brev = _define_bit_function(ops.BREV, "The bits in reverse order.")
mul_hi = _define_bit_function(ops.MUL_HI, "The upper half of the full product.")
log2i = Elementwise(
    "log2i",
    "The index of the highest set bit.",
    lambda x: x.dtype.bits - 1 - ops.LZCNT(x),
    INTEGERS,
    exact=lambda x: x.bit_length() - 1,
)


def _get_double_width(dtype: DType) -> DType:
    if dtype.bits == 64:
        raise OperandError("No integer is twice as wide as 64 bits. Use * and mul_hi() for the two halves.")
    return DTYPES[dtype.name.replace(str(dtype.bits), str(2 * dtype.bits))]


mul_wide = Elementwise(
    "mul_wide",
    "The full product, in the integer type of twice the width.",
    lambda a, b: cast(a, _get_double_width(a.dtype)) * cast(b, _get_double_width(b.dtype)),
    INTEGERS,
    gives=_get_double_width,
    exact=lambda a, b: a * b,
)


@operation
def reinterpret_array(dtype: Any, value: Any, /) -> Any:
    """The bits of `value` as an array of class `dtype`, whose scalar type has the same width."""
    if not (is_array_class(dtype) and isinstance(value, ArrayBase)):
        raise OperandError("Expected an array class and an array, as in reinterpret_array(UInt32, x).")
    source, target = value.descriptor.dtype, dtype.descriptor.dtype
    if source.bits != target.bits or (source is not target and "b" in (source.kind, target.kind)):
        raise OperandError(
            f"The bits of {source} cannot be read as {target}. Choose a type of the same width."
        )
    if not value.descriptor.is_jit:
        return dtype(np.array(value.array, source.numpy).view(target.numpy).reshape(value.shape))
    return dtype(
        map_arrays(lambda leaf: get_retyped_class(leaf, target).of(bitcast(leaf.node, target)), value)
    )


def _widen_float(x: Node) -> Node:
    return cast(x, FLOAT32) if x.dtype.is_low_precision else x


def _extract_exponent(x: Node) -> Node:
    x = _widen_float(ops.detach(x))
    info = np.finfo(x.dtype.numpy)
    is_tiny = ops.ABS(x) < float(info.smallest_normal)
    field = bitcast(ops.ABS(SELECT(is_tiny, x * 2.0**64, x)), to_signed(x.dtype)) >> info.nmant
    exponent = cast(field - (info.maxexp - 2), INT32)
    return SELECT(EQ(x, 0) | EQ(field, 2 * info.maxexp - 1), 0, SELECT(is_tiny, exponent - 64, exponent))


def _scale_by_power(x: Node, exponent: Node) -> Node:
    """`x * 2**exponent` in three steps, none of which leaves the normal range before the last must."""
    wide = _widen_float(x)
    info, word = np.finfo(wide.dtype.numpy), to_signed(wide.dtype)
    high, low = info.maxexp - 1, info.minexp
    remaining = cast(exponent, word)
    for is_last in (False, False, True):
        beyond = low if is_last else low + info.nmant + 1  # keeps all bits until the one rounding
        step = SELECT(remaining < low, beyond, ops.MINIMUM(remaining, high))
        wide, remaining = wide * bitcast((step + high) << info.nmant, wide.dtype), remaining - step
    return cast(wide, x.dtype)


_mantissa = Elementwise("frexp", "", lambda x: _scale_by_power(x, -_extract_exponent(x)), FLOATS)
_power_of_two = Elementwise("frexp", "", _extract_exponent, FLOATS, gives=lambda _: INT32)
ldexp = Elementwise("ldexp", "`x * 2**n` for an integer `n`, rounded once.", _scale_by_power, FLOATS)


@operation
def frexp(x: Any, /) -> tuple[Any, Any]:
    """The mantissa, of magnitude from 0.5 up to 1, and the integer exponent that `ldexp` turns into `x`."""
    return _mantissa(x), _power_of_two(x)
