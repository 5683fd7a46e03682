"""The partial derivatives in the op tables, to the third order, against SymPy's."""

import numpy as np
import pytest
import sympy as sp

from codegen.ir import elementary, ops
from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.node import OPS, constant, get_literal_value, scalar
from codegen.ir.traversal import postorder
from codegen.transforms.edges import apply_partial

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

a, b, c = SYMBOLS = sp.symbols("a b c", real=True)
SMALLER, LARGER = sp.Piecewise((a, a < b), (b, True)), sp.Piecewise((b, a < b), (a, True))
SAME_NAME = [
    "sqrt",
    "exp",
    "log",
    "sin",
    "cos",
    "tan",
    "asin",
    "acos",
    "atan",
    "sinh",
    "cosh",
    "tanh",
    "asinh",
    "acosh",
    "atanh",
    "erf",
    "erfc",
    "erfinv",
]
FORMULAS = {OPS[name]: getattr(sp, name)(a) for name in SAME_NAME} | {
    ops.NEG: -a,
    ops.ADD: a + b,
    ops.SUB: a - b,
    ops.MUL: a * b,
    ops.CHAIN: a * b,
    ops.DIV: a / b,
    ops.FMA: a * b + c,
    ops.ABS: sp.Piecewise((a, a > 0), (-a, True)),
    ops.COPYSIGN: sp.Piecewise((a, a * b > 0), (-a, True)),
    ops.MOD: a - sp.Symbol("floor") * b,
    ops.FMOD: a - sp.Symbol("trunc") * b,
    ops.MINIMUM: SMALLER,
    ops.FMIN: SMALLER,
    ops.MAXIMUM: LARGER,
    ops.FMAX: LARGER,
    ops.SELECT: sp.Piecewise((b, a > 0), (c, True)),
    elementary.RSQRT: 1 / sp.sqrt(a),
    elementary.CBRT: sp.Piecewise((sp.cbrt(a), a > 0), (-sp.cbrt(-a), True)),
    elementary.HYPOT: sp.sqrt(a * a + b * b),
    elementary.POW: a**b,
    elementary.EXP2: 2**a,
    elementary.EXPM1: sp.exp(a) - 1,
    elementary.LOG2: sp.log(a, 2),
    elementary.LOG10: sp.log(a, 10),
    elementary.LOG1P: sp.log(1 + a),
    elementary.ATAN2: sp.atan2(a, b),
    elementary.SECH_SQUARED: sp.cosh(a) ** -2,
    elementary.LGAMMA: sp.loggamma(a),
    elementary.POLYGAMMA: sp.polygamma(2, a),
}
SPECIAL_CALLS = {
    ops.SELECT: lambda x, y, z: ops.SELECT(x > 0, y, z),
    elementary.POLYGAMMA: lambda x, _: elementary.POLYGAMMA(2, x),
}


def value_of(root):
    values = {}
    for node in postorder([root]):
        operands = [values[arg] for arg in node.args]
        values[node] = np.asarray(node.op.reference(*operands) if operands else get_literal_value(node))
    return values[root][()]


def derivative(root, variable):
    """Forward mode, straight from the table."""
    tangents = {variable: constant(variable.dtype, 1)}
    for node in postorder([root]):
        if node.op.partials and any(arg in tangents for arg in node.args):
            for arg, partial in zip(node.args, node.op.partials(node, *node.args), strict=True):
                if arg in tangents and partial is not None:
                    term = apply_partial(tangents[arg], partial)
                    tangents[node] = tangents[node] + term if node in tangents else term
    return tangents.get(root, constant(root.dtype, 0))


def applied(op, point, dtype=FLOAT64):
    variables = [scalar(dtype, value) for value in point[: op.arity]]
    return SPECIAL_CALLS.get(op, op)(*variables), variables


def derivatives(op, point, path, dtype=FLOAT64):
    """Ours and SymPy's, by the operands in `path` in turn."""
    (node, variables), formula = applied(op, point, dtype), FORMULAS[op]
    for i in path:
        node, formula = derivative(node, variables[i]), formula.diff(SYMBOLS[i])
    if op in (ops.MOD, ops.FMOD):
        formula = formula.subs({"floor": point[0] // point[1], "trunc": int(point[0] / point[1])})
    exact = {symbol: sp.Float(float(value_of(x)), 80) for symbol, x in zip(SYMBOLS, variables, strict=False)}
    return value_of(node), float(sp.re(formula.xreplace(exact).evalf(30)))


def test_every_differentiable_op_has_a_formula():
    tables = [*vars(ops).values(), *vars(elementary).values()]
    assert {op for op in OPS.values() if op.partials and op in tables} == set(FORMULAS)


@pytest.mark.parametrize("op", FORMULAS, ids=str)
def test_partials_match_sympy(op):
    points = [(0.3, 1.7, -2.0), (-0.6, 0.25, 3.0), (2.6, -0.7, 0.5)]
    inside = [point for point in points if np.isfinite(value_of(applied(op, point)[0]))]
    assert inside
    last = op.arity - 1
    for point in inside:
        for path in {*((i,) for i in range(op.arity)), (0, 0), (0, last), (last, last), (last, 0, 0)}:
            found, expected = derivatives(op, point, path)
            assert found == pytest.approx(expected, rel=1e-12, abs=1e-300), (point, path)


@pytest.mark.parametrize(
    ("name", "point", "path"),
    [
        ("tanh", (30.0,), (0,)),
        ("tanh", (-30.0,), (0, 0)),
        ("tanh", (1e4,), (0, 0, 0)),
        ("tanh", (0.0,), (0, 0, 0)),
        ("expm1", (-60.0,), (0,)),
        ("asin", (0.999999,), (0,)),
        ("asin", (1e-10,), (0, 0)),
        ("atanh", (1e-10,), (0, 0)),
        ("asinh", (1e30,), (0,)),
        ("acosh", (1e30,), (0,)),
        ("acosh", (1.000001,), (0,)),
        ("atan2", (1e-30, 2e-30), (0,)),
        ("atan2", (1e30, 2e30), (1,)),
        ("hypot", (1e30, 2e30), (0,)),
        ("pow", (3.0, 0.0), (0, 1)),
        ("pow", (-3.0, 2.0), (0, 0)),
    ],
)
def test_float32_partials_neither_cancel_nor_overflow(name, point, path):
    found, expected = derivatives(OPS[name], point, path, FLOAT32)
    assert found == pytest.approx(expected, rel=1e-6, abs=1e-45)


def test_powers_of_zero_have_the_derivatives_of_a_polynomial():
    x, y = scalar(FLOAT64, 0.0), scalar(FLOAT64, 2.0)
    node = elementary.POW(x, y)
    assert value_of(derivative(node, y)) == 0
    for expected in (0, 2, 0):
        node = derivative(node, x)
        assert value_of(node) == expected
