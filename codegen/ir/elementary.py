"""The op table, second part: the elementary functions. `codegen.lowering` expands them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from codegen.ir import special
from codegen.ir.node import CONSTANT, Node, Op, constant, get_literal_value
from codegen.ir.ops import CHAIN, EQ, FLOATS, FMA, NE, SELECT, SQRT
from codegen.ir.special import ERF_SLOPE


def _define_function(name: str, reference: Callable[..., Any], slope: Callable[[Node, Node], Node]) -> Op:
    return Op(name, 1, FLOATS, reference, lambda out, x: (slope(out, x),), cost=20)


def _vectorize_function(function: Callable[..., float]) -> Callable[..., Any]:
    vectorized = np.vectorize(function, otypes=[np.float64])
    return lambda *operands: vectorized(*(x.astype(np.float64) for x in operands)).astype(operands[-1].dtype)


def _sech_squared(x: Any) -> Any:
    return ((1 / np.cosh(x.astype(np.float64))) ** 2).astype(x.dtype)


def _pow_partials(out: Node, x: Node, y: Node) -> Sequence[Any]:
    # With a negative exponent, x ** (y - 1) leaves the range of floats before x ** y does.
    is_split = (y < 0) & NE(x, 0)
    exponent = SELECT(is_split, y, y - 1)
    if y.op is CONSTANT and get_literal_value(y) > 0:  # which stays constant, and may be multiplied out
        exponent = constant(y.dtype, get_literal_value(y) - 1)
    by_base = CHAIN(y, POW(x, exponent)), 1 / SELECT(is_split, x, 1)
    return by_base, CHAIN(out, LOG(SELECT(EQ(x, 0), 1, x)))


def _atan2_partials(out: Node, y: Node, x: Node) -> Sequence[Node]:
    radius = HYPOT(x, y)
    return x / radius / radius, -y / radius / radius


def _polygamma_partials(out: Node, order: Node, x: Node) -> Sequence[Node | None]:
    return None, POLYGAMMA(int(get_literal_value(order)) + 1, x)


RSQRT = Op("rsqrt", 1, FLOATS, lambda x: 1 / np.sqrt(x), lambda out, x: ((out, -0.5 * out * out),), cost=6)
CBRT = _define_function("cbrt", np.cbrt, lambda out, x: 1 / (3 * out * out))
HYPOT = Op(
    "hypot", 2, FLOATS, np.hypot, lambda out, *xy: [SELECT(EQ(out, 0), 0, v / out) for v in xy], cost=12
)
POW = Op("pow", 2, FLOATS, np.power, _pow_partials, cost=60)

EXP = _define_function("exp", np.exp, lambda out, x: out)
EXP2 = _define_function("exp2", np.exp2, lambda out, x: out * math.log(2))
EXPM1 = _define_function("expm1", np.expm1, lambda out, x: EXP(x))
LOG = _define_function("log", np.log, lambda out, x: 1 / x)
LOG2 = _define_function("log2", np.log2, lambda out, x: math.log2(math.e) / x)
LOG10 = _define_function("log10", np.log10, lambda out, x: math.log10(math.e) / x)
LOG1P = _define_function("log1p", np.log1p, lambda out, x: 1 / (1 + x))

SIN = _define_function("sin", np.sin, lambda out, x: COS(x))
COS: Op = _define_function("cos", np.cos, lambda out, x: -SIN(x))
TAN = _define_function("tan", np.tan, lambda out, x: 1 + out * out)
ASIN = _define_function("asin", np.arcsin, lambda out, x: RSQRT(FMA(-x, x, 1)))
ACOS = _define_function("acos", np.arccos, lambda out, x: -RSQRT(FMA(-x, x, 1)))
ATAN = _define_function("atan", np.arctan, lambda out, x: 1 / (1 + x * x))
ATAN2 = Op("atan2", 2, FLOATS, np.arctan2, _atan2_partials, cost=30)

SINH = _define_function("sinh", np.sinh, lambda out, x: COSH(x))
COSH: Op = _define_function("cosh", np.cosh, lambda out, x: SINH(x))
TANH = _define_function("tanh", np.tanh, lambda out, x: SECH_SQUARED(x))
# An op of its own, as 1 - tanh**2 cancels for large x and the derivatives of 1 / cosh**2 overflow.
SECH_SQUARED: Op = _define_function("sech_squared", _sech_squared, lambda out, x: -2 * out * TANH(x))
ASINH = _define_function("asinh", np.arcsinh, lambda out, x: 1 / HYPOT(x, 1))
ACOSH = _define_function("acosh", np.arccosh, lambda out, x: 1 / (SQRT(x - 1) * SQRT(x + 1)))
ATANH = _define_function("atanh", np.arctanh, lambda out, x: 1 / FMA(-x, x, 1))

ERF = _define_function("erf", _vectorize_function(math.erf), lambda out, x: ERF_SLOPE * EXP(-x * x))
ERFC = _define_function("erfc", _vectorize_function(math.erfc), lambda out, x: -ERF_SLOPE * EXP(-x * x))
ERFINV = _define_function(
    "erfinv", _vectorize_function(special.erfinv), lambda out, x: EXP(out * out) * (1 / ERF_SLOPE)
)
LGAMMA = _define_function("lgamma", _vectorize_function(special.lgamma), lambda out, x: POLYGAMMA(0, x))
# The first operand is the order, which must be a constant: POLYGAMMA(0, x) is the digamma function.
POLYGAMMA: Op = Op(
    "polygamma", 2, FLOATS, _vectorize_function(special.polygamma), _polygamma_partials, cost=200
)
