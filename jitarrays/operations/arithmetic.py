"""Elementwise arithmetic beyond the operators: choosing, rounding, signs and interpolation."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, FLOAT32
from codegen.ir.node import Node, constant
from codegen.ir.ops import ANY, EQ, FMA, NE, NUMBERS, SELECT
from jitarrays.arrays.base import Algebra, ArrayBase
from jitarrays.arrays.containers import is_container, zip_children
from jitarrays.arrays.descriptor import COMPLEX, QUATERNION
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.fast_paths import Specialization
from jitarrays.arrays.inline_caches import Classes
from jitarrays.arrays.operators import add, divide, multiply, subtract, where
from jitarrays.arrays.parts import get_components_as
from jitarrays.arrays.promotion import category, is_numbers

minimum = Elementwise("minimum", "The smaller operand; NaN if either is.", ops.MINIMUM, exact=min)
maximum = Elementwise("maximum", "The larger operand; NaN if either is.", ops.MAXIMUM, exact=max)
_clip_below = Elementwise("clip", "", ops.clip_below, NUMBERS, composite=True, exact=max)
_clip_above = Elementwise("clip", "", ops.clip_above, NUMBERS, composite=True, exact=min)
_clip = Elementwise(
    "clip", "", lambda x, a, b: ops.clip_above(ops.clip_below(x, a), b), NUMBERS, composite=True
)
fmin = Elementwise("fmin", "The smaller operand, ignoring a NaN.", ops.FMIN, exact=min)
fmax = Elementwise("fmax", "The larger operand, ignoring a NaN.", ops.FMAX, exact=max)
fmod = Elementwise("fmod", "The remainder of `trunc_div`, which has the sign of the dividend.", ops.FMOD)
trunc_div = Elementwise("trunc_div", "The quotient, rounded towards zero.", ops.TRUNC_DIV)


def _define_rounding(name: str, doc: str, op: Any) -> Elementwise:
    return Elementwise(
        name, doc, lambda x: op(x) if x.dtype.is_float else x, NUMBERS, composite=True, exact=int
    )


floor = _define_rounding("floor", "Round down.", ops.FLOOR)
ceil = _define_rounding("ceil", "Round up.", ops.CEIL)
trunc = _define_rounding("trunc", "Round towards zero.", ops.TRUNC)
round = _define_rounding("round", "Round to the nearest integer, and halves to the even one.", ops.ROUND)


def _sign(x: Node) -> Node:
    unit = SELECT(x < 0, constant(x.dtype, -1), 1)
    return SELECT(EQ(x, x), unit, ops.detach(x)) if x.dtype.is_float else unit


def _copysign(x: Node, y: Node) -> Node:
    return ops.COPYSIGN(x, y) if x.dtype.is_float else _mulsign(ops.ABS(x), y)


def _mulsign(x: Node, y: Node) -> Node:
    return SELECT(y < 0, -x, x)


sign = Elementwise("sign", "-1 below zero, NaN for NaN, and otherwise 1.", _sign, NUMBERS, composite=True)
copysign = Elementwise(
    "copysign", "The magnitude of `x` with the sign of `y`.", _copysign, NUMBERS, composite=True
)
mulsign = Elementwise("mulsign", "`x`, negated where `y` is negative.", _mulsign, NUMBERS, composite=True)
step = Elementwise(
    "step",
    "`step(x, edge)` is 0 where `x < edge`, and 1 elsewhere.",
    lambda x, edge: SELECT(x < edge, constant(x.dtype, 0), 1),
    NUMBERS,
    composite=True,
)


def _get_magnitude(x: Node) -> Node:
    return ops.ABS(x if x.dtype.is_float else ops.cast(x, FLOAT32))


def _test(name: str, doc: str, formula: Any) -> Elementwise:
    return Elementwise(name, doc, formula, ANY, composite=True, gives=lambda _: BOOL, componentwise=True)


isnan = _test("isnan", "Where the elements are NaN.", lambda x: NE(x, x))
isinf = _test("isinf", "Where the elements are infinite.", lambda x: EQ(_get_magnitude(x), math.inf))
isfinite = _test(
    "isfinite", "Where they are neither infinite nor NaN.", lambda x: _get_magnitude(x) < math.inf
)


@isinf.override(COMPLEX, QUATERNION)
def _is_any_part_infinite(cls: Any, value: Any) -> Any:
    return reduce(operator.or_, map(isinf, get_components_as(cls, value)))


@isfinite.override(COMPLEX, QUATERNION)
def _are_all_parts_finite(cls: Any, value: Any) -> Any:
    return reduce(operator.and_, map(isfinite, get_components_as(cls, value)))


@operation
def select(mask: Any, a: Any, b: Any, /) -> Any:
    """`a` where `mask` holds, else `b`. These may be matching containers."""
    if isinstance(a, ArrayBase) or isinstance(b, ArrayBase):
        return where(mask, a, b)
    if isinstance(mask, ArrayBase) and is_numbers(a) and is_numbers(b):
        return where(mask, a, b)
    return _select_parts(mask, a, b)


def _select_parts(mask: Any, a: Any, b: Any) -> Any:
    if is_container(a) and is_container(b):
        pairs, rebuild = zip_children(a, b)
        return rebuild([_select_parts(mask, x, y) for x, y in pairs])
    if isinstance(a, ArrayBase) or isinstance(b, ArrayBase):
        return where(mask, a, b)
    if category(type(mask)) is bool:
        return a if mask else b
    return a if type(a) is type(b) and np.array_equal(a, b) else where(mask, a, b)


@operation
def clip(value: Any, min: Any, max: Any) -> Any:
    """`value`, kept from falling below `min` or rising above `max`. None sets no bound.

    Its derivative with respect to `value` is 1 at the bounds.
    """
    value = value if min is None else _clip_below(value, min)
    return +value if max is None else _clip_above(value, max)


@operation
def lerp(a: Any, b: Any, t: Any) -> Any:
    """`a * (1 - t) + b * t`, exact at both ends."""
    if isinstance(a, Algebra) or isinstance(b, Algebra) or isinstance(t, Algebra):
        return lerp_by_products(a, b, t)
    return _lerp(a, b, t)


def lerp_by_products(a: Any, b: Any, t: Any) -> Any:
    """`lerp` for complex numbers and the like, which do not multiply element by element."""
    return add(multiply(b, t), subtract(a, multiply(a, t)))


_lerp = Elementwise("lerp", "", lambda a, b, t: FMA(b, t, FMA(-a, t, a)), NUMBERS, composite=True)


@operation
def square(x: Any, /) -> Any:
    """`x * x`."""
    return multiply(x, x)


@operation
def rcp(x: Any, /) -> Any:
    """`1 / x`."""
    return divide(1, x)


def _find_clip(classes: Classes) -> Specialization | None:
    """Only if the value has the promoted dtype, since `clip` promotes with one bound at a time."""
    found = _clip.table.find_specialization(classes)
    return found if found and getattr(classes[0], "dtype", None) is found.dtype else None


def _find_square(classes: Classes) -> Specialization | None:
    found = multiply.table.find_specialization(classes * 2)
    return found and found._replace(formula=lambda x: found.formula(x, x), classes=classes)


def _find_reciprocal(classes: Classes) -> Specialization | None:
    found = divide.table.find_specialization((int, *classes))
    return found and found._replace(
        formula=lambda x: found.formula(constant(found.dtype, 1), x), classes=classes
    )


select.add_rule(3, where.table.find_specialization)
lerp.add_rule(3, _lerp.table.find_specialization)
clip.add_rule(3, _find_clip)
square.add_rule(1, _find_square)
rcp.add_rule(1, _find_reciprocal)
