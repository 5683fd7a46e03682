"""The elementary functions in terms of simpler ops: `rule(features, *operands)`, on float32 or float64."""

from __future__ import annotations

from collections.abc import Callable

from codegen.ir import elementary, ops
from codegen.ir.node import Node, Op
from codegen.lowering.functions import (
    exponentials,
    gamma,
    logarithms,
    powers,
    remainders,
    special,
    trigonometry,
)

RULES: dict[Op, Callable[..., Node]] = {
    elementary.RSQRT: powers.rsqrt,
    elementary.CBRT: powers.cbrt,
    elementary.HYPOT: powers.hypot,
    elementary.POW: powers.power,
    elementary.EXP: exponentials.exp,
    elementary.EXP2: exponentials.exp2,
    elementary.EXPM1: exponentials.expm1,
    elementary.SINH: exponentials.sinh,
    elementary.COSH: exponentials.cosh,
    elementary.TANH: exponentials.tanh,
    elementary.SECH_SQUARED: exponentials.sech_squared,
    elementary.LOG: logarithms.log,
    elementary.LOG2: logarithms.log2,
    elementary.LOG10: logarithms.log10,
    elementary.LOG1P: logarithms.log1p,
    elementary.ASINH: logarithms.asinh,
    elementary.ACOSH: logarithms.acosh,
    elementary.ATANH: logarithms.atanh,
    elementary.SIN: trigonometry.sin,
    elementary.COS: trigonometry.cos,
    elementary.TAN: trigonometry.tan,
    elementary.ASIN: trigonometry.asin,
    elementary.ACOS: trigonometry.acos,
    elementary.ATAN: trigonometry.atan,
    elementary.ATAN2: trigonometry.atan2,
    elementary.ERF: special.erf,
    elementary.ERFC: special.erfc,
    elementary.ERFINV: special.erfinv,
    elementary.LGAMMA: gamma.lgamma,
    elementary.POLYGAMMA: gamma.polygamma,
}

# These ops also take integers, which have rules of their own.
FLOAT_DIVISIONS: dict[Op, Callable[..., Node]] = {
    ops.FMOD: remainders.fmod,
    ops.MOD: remainders.mod,
    ops.FLOOR_DIV: remainders.floor_div,
    ops.TRUNC_DIV: remainders.trunc_div,
}
