"""Ops that exist only after lowering, and the set of ops that every backend must implement."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from codegen.ir import ops, semantics
from codegen.ir.dtypes import DType
from codegen.ir.node import Node, Op, common_size, make

# These are undefined, though harmless, where the ops that they implement need a special case.
CONVERT = Op("convert")  # a cast among integers, float32 and float64, of a value that is in range
SHIFT_LEFT = Op("shift_left", 2, ops.INTEGERS, np.left_shift)  # by less than the width
SHIFT_RIGHT = Op("shift_right", 2, ops.INTEGERS, np.right_shift)
# Unsigned. The divisor must not be 0 in any lane, active or not.
QUOTIENT = Op("quotient", 2, "u", semantics.trunc_div, cost=20)

# Optional: a lowering uses these only where `Features.native` has them.
RSQRT_ESTIMATE = Op("rsqrt_estimate", 1, ops.FLOATS, lambda x: 1 / np.sqrt(x))  # 14 bits; takes subnormals
RSQRT_GUESS = Op("rsqrt_guess", 1, ops.FLOATS, RSQRT_ESTIMATE.reference)  # 11 bits; normal float32 only
# Logical shifts of 32 or 64 bits by any count.
FULL_SHIFT_LEFT = Op("full_shift_left", 2, ops.INTEGERS, np.left_shift)
FULL_SHIFT_RIGHT = Op("full_shift_right", 2, "u", np.right_shift)
SCALE = Op("scale", 2, ops.FLOATS, lambda x, n: np.ldexp(x, np.clip(n, -9999, 9999).astype(np.int32)))
# floor(log2(|x|)); and x scaled by a power of two into [0.75, 1.5): 1 for 0 and infinity, NaN below 0.
EXPONENT = Op("exponent", 1, ops.FLOATS)
MANTISSA = Op("mantissa", 1, ops.FLOATS)
LOOKUP = Op("lookup")  # attr: 32 float32 values, of which the low five bits of the operand pick one

# Optional too: lanes come in strips, and work that depends only on the strip's first lane is done once.
STRIP_START = Op("strip_start", cost=0)
# (value, count): the value, which holds for `count` lanes from the strip's start.
STRIP_LIMIT = Op("strip_limit")

# With strips, also: each vector holds consecutive lanes, and scalar code can work on the first of them.
VECTOR_START = Op("vector_start", cost=0)  # the number of an existing lane: that one, if it exists
VECTOR_OFFSET = Op("vector_offset", cost=0)  # of each lane from the first in its vector
MAX_VECTOR_LANES = 16
RELATIVE = Op("relative")  # (base, offsets): their sum, where the base is a valid index and no vector

# (general, specialized, max_offset): the second equals the first in a strip's lanes up to that offset.
AFFINE = Op("affine", cost=0)
SLOW_PATH_CALL = Op("slow_path_call")  # (mask, usual value, *operands); attr: a Subroutine
ARGUMENT = Op("argument", cost=0)  # attr: which operand of a subroutine

# Floats here are float32 and float64. MINIMUM and MAXIMUM stay for integers only, ABS and FMA for
# floats only, and comparisons for everything but masks. Narrow floats are only moved and bit-cast.
REQUIRED = frozenset({
    ops.NEG, ops.ADD, ops.SUB, ops.MUL, ops.DIV, ops.FMA, ops.SQRT, ops.ABS, ops.COPYSIGN,
    ops.MINIMUM, ops.MAXIMUM, ops.FLOOR, ops.CEIL, ops.TRUNC, ops.ROUND,
    ops.EQ, ops.NE, ops.LT, ops.LE, ops.SELECT, ops.NOT, ops.AND, ops.OR, ops.XOR,
    ops.MUL_HI, ops.POPCNT, ops.LZCNT, ops.BREV, ops.BITCAST,
    CONVERT, SHIFT_LEFT, SHIFT_RIGHT, QUOTIENT, SLOW_PATH_CALL,
})  # fmt: skip


@dataclass(frozen=True)
class Features:
    """What a target offers beyond the required ops."""

    native: frozenset[Op] = frozenset()
    half_conversions: bool = False  # CONVERT also goes between float16 and float32
    fast_float64: bool = True  # float64 arithmetic is a good way to divide 32-bit integers


@dataclass(frozen=True)
class Subroutine:
    """A slow path, compiled once and out of line. `build` maps operand nodes to the result."""

    name: str
    build: Callable[..., Node]

    def __repr__(self) -> str:
        return self.name


def convert(x: Node, dtype: DType) -> Node:
    """A cast with no special cases."""
    return x if x.dtype is dtype else make(CONVERT, dtype, x.size, (x,))


def call_slow_path(mask: Node, slow: Subroutine, operands: tuple[Node, ...], usual: Node) -> Node:
    """`select(mask, slow.build(*operands), usual)`, skipping the slow path if no lane needs it."""
    args = (mask, usual, *operands)
    return make(SLOW_PATH_CALL, usual.dtype, common_size(args, slow.name), args, slow)
