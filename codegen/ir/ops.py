"""The op table, first part: arithmetic, comparisons, bits and casts. `elementary` has the rest."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from codegen.ir import semantics
from codegen.ir.dtypes import BOOL, DType
from codegen.ir.node import (
    CONSTANT,
    SYMBOLIC,
    TRACKED,
    Node,
    Op,
    binary,
    common_size,
    constant,
    get_literal_value,
    is_literal,
    make,
)

ANY, NUMBERS, FLOATS, INTEGERS, BITS = "biuf", "iuf", "f", "iu", "biu"

NEG = Op("neg", 1, NUMBERS, np.negative, lambda out, x: (-1,))
ADD = Op("add", 2, NUMBERS, np.add, lambda out, a, b: (1, 1))
SUB = Op("sub", 2, NUMBERS, np.subtract, lambda out, a, b: (1, -1))
MUL = Op("mul", 2, NUMBERS, np.multiply, lambda out, a, b: (b, a))
DIV = Op("div", 2, FLOATS, np.divide, lambda out, a, b: (inverse := 1 / b, (inverse, -out)), cost=4)
FMA = Op("fma", 3, NUMBERS, semantics.fma, lambda out, a, b, c: (b, a, 1))
SQRT = Op("sqrt", 1, FLOATS, np.sqrt, lambda out, x: (0.5 / out,), cost=4)
ABS = Op("abs", 1, NUMBERS, np.abs, lambda out, x: (SELECT(EQ(x, 0), 0, COPYSIGN(1, x)),))
COPYSIGN: Op = Op(
    "copysign", 2, FLOATS, np.copysign, lambda out, a, b: (COPYSIGN(1, a) * COPYSIGN(1, b), None)
)
# A derivative times a partial: a zero derivative stays zero, whatever the partial.
CHAIN = Op(
    "chain",
    2,
    FLOATS,
    lambda d, p: np.where(d == 0, np.zeros_like(d), d * p),
    lambda out, d, p: (p, d),
    cost=3,
)

FLOOR_DIV = Op("floor_div", 2, NUMBERS, np.floor_divide, cost=12)
TRUNC_DIV = Op("trunc_div", 2, NUMBERS, semantics.trunc_div, cost=12)
MOD = Op("mod", 2, NUMBERS, np.mod, lambda out, a, b: (1, -FLOOR_DIV(a, b)), cost=12)
FMOD = Op("fmod", 2, NUMBERS, np.fmod, lambda out, a, b: (1, -ROUND((a - out) / b)), cost=12)


def _split_ties(a: Node, b: Node, selects_a: Node, selects_b: Node) -> tuple[Any, Any]:
    """Partials of a minimum or maximum. The masks come last, so that an infinite derivative times 0 is 0."""
    share = SELECT(EQ(a, b), constant(a.dtype, 0.5), 1)
    return (share, selects_a), (share, selects_b)


MINIMUM = Op("minimum", 2, NUMBERS, np.minimum, lambda out, a, b: _split_ties(a, b, ~(b < a), ~(a < b)))
MAXIMUM = Op("maximum", 2, NUMBERS, np.maximum, lambda out, a, b: _split_ties(a, b, ~(a < b), ~(b < a)))
FMIN = Op("fmin", 2, NUMBERS, np.fmin, lambda out, a, b: _split_ties(a, b, EQ(out, a), EQ(out, b)))
FMAX = Op("fmax", 2, NUMBERS, np.fmax, FMIN.partials)

FLOOR = Op("floor", 1, FLOATS, np.floor)
CEIL = Op("ceil", 1, FLOATS, np.ceil)
TRUNC = Op("trunc", 1, FLOATS, np.trunc)
ROUND: Op = Op("round", 1, FLOATS, np.rint)

EQ: Op = Op("eq", 2, ANY, np.equal, predicate=True)
NE: Op = Op("ne", 2, ANY, np.not_equal, predicate=True)
LT = Op("lt", 2, ANY, np.less, predicate=True)
LE = Op("le", 2, ANY, np.less_equal, predicate=True)
# The first operand is a mask. At least one of the other two must be a node.
SELECT: Op = Op("select", 3, ANY, np.where, lambda out, mask, a, b: (None, mask, ~mask))

NOT = Op("not", 1, BITS, np.invert)
AND = Op("and", 2, BITS, np.bitwise_and)
OR = Op("or", 2, BITS, np.bitwise_or)
XOR = Op("xor", 2, BITS, np.bitwise_xor)
SHL = Op("shl", 2, INTEGERS, np.left_shift)
SHR = Op("shr", 2, INTEGERS, np.right_shift)
MUL_HI = Op("mul_hi", 2, INTEGERS, semantics.mul_hi, cost=4)
POPCNT = Op("popcnt", 1, INTEGERS, semantics.popcnt)
LZCNT = Op("lzcnt", 1, INTEGERS, lambda x: semantics.tzcnt(semantics.brev(x)))
TZCNT = Op("tzcnt", 1, INTEGERS, semantics.tzcnt)
BREV = Op("brev", 1, INTEGERS, semantics.brev)

CAST = Op("cast")
BITCAST = Op("bitcast", cost=0)
BROADCAST = Op("broadcast", cost=0)

# These have the value of their first operand, and differ in where gradients go.
DETACH = Op("detach", cost=0)  # nowhere
VARIABLE = Op("variable", cost=0)  # to the node itself, and on to the operand if that is tracked
REROUTE = Op("reroute", cost=0)  # to the second operand
# (*inputs). Its results serve only as the second operand of REROUTE. Its `custom_rule` is a CustomRule.
CUSTOM = Op("custom", cost=0)
SAME_VALUE = frozenset({DETACH, VARIABLE, REROUTE, BROADCAST})  # in each lane, that of the first operand


def cast(x: Node, dtype: DType) -> Node:
    """Convert the value, as `semantics.cast` does."""
    return x if x.dtype is dtype else make(CAST, dtype, x.size, (x,))


def bitcast(x: Node, dtype: DType) -> Node:
    """Read the same bits as another type of the same width."""
    if x.dtype is dtype:
        return x
    node = make(BITCAST, dtype, x.size, (x,))
    node.flags &= SYMBOLIC
    return node


def broadcast(x: Node, size: int) -> Node:
    """Repeat the one element of `x`, unless it has the size already."""
    if x.size == size:
        return x
    if is_literal(x):
        return make(x.op, x.dtype, size, (), x.attr)
    return make(BROADCAST, x.dtype, size, (x,))


def detach(x: Node) -> Node:
    """The value of `x` without its gradient."""
    if not x.flags & TRACKED:
        return x
    node = make(DETACH, x.dtype, x.size, (x,))
    node.flags &= SYMBOLIC
    if x.buffer is not None:
        node.args, node.buffer = (), x.buffer
    return node


def variable(x: Node) -> Node:
    """A new node to differentiate by, with the value of `x`."""
    node = make(VARIABLE, x.dtype, x.size, (x,))
    node.flags |= TRACKED
    return node


def reroute(value: Node, gradient: Node) -> Node:
    """The value of one node with the derivatives of another."""
    size = common_size((value, gradient), "replace_grad")
    return make(REROUTE, value.dtype, size, (broadcast(detach(value), size), broadcast(gradient, size)))


def make_distinct(x: Node) -> Node:
    """`x` as the result of an operation. A tracked one needs a node, and so a gradient, of its own."""
    return reroute(x, x) if x.flags & TRACKED else x


def clip_below(x: Node, bound: Node) -> Node:
    """`MAXIMUM(x, bound)`, with the whole derivative going to `x` at a tie."""
    value = MAXIMUM(x, bound)
    return reroute(value, SELECT(x < bound, bound, x)) if value.flags & TRACKED else value


def clip_above(x: Node, bound: Node) -> Node:
    """`MINIMUM(x, bound)`, with the whole derivative going to `x` at a tie."""
    value = MINIMUM(x, bound)
    return reroute(value, SELECT(bound < x, bound, x)) if value.flags & TRACKED else value


def reduce_extremum(op: Op, *operands: Node) -> Node:
    """Fold `operands` with a minimum or maximum `op`. Tied operands share the derivative equally."""
    value = reduce(op, operands)
    if len(operands) < 3 or not value.flags & TRACKED:
        return value
    masks = [EQ(x, value) for x in operands]
    total = reduce(ADD, [SELECT(mask, x, 0) for mask, x in zip(masks, operands, strict=True)])
    tie_count = reduce(ADD, [cast(mask, value.dtype) for mask in masks])
    return reroute(value, total * (1 / tie_count))


TRUE, FALSE = constant(BOOL, True), constant(BOOL, False)


def is_finite_constant(x: Node) -> bool:
    """Whether `x` is a compiled-in finite number, or selects one of two."""
    values = x.args[1:] if x.op is SELECT else (x,)
    return all(value.op is CONSTANT and np.isfinite(get_literal_value(value)) for value in values)


def raise_to_integer(x: Any, exponent: int) -> Any:
    """`x ** exponent` by squaring, for an exponent of at least 1 and anything that multiplies."""
    result = x
    for bit in bin(exponent)[3:]:
        result = result * result * x if bit == "1" else result * result
    return result


def both(a: Node, b: Node) -> Node:
    """`a & b` for masks, which are often just TRUE."""
    return b if a is TRUE else a if b is TRUE else binary(AND, a, b)
