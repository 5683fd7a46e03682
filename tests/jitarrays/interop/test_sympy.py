"""SymPy in both directions. Expected values come from SymPy's own evaluation."""

import pickle

import numpy as np
import pytest
import sympy as sp

import jitarrays as dr
from jitarrays.interop import sympy_import

ad = dr.llvm.ad
x, y, z = sp.symbols("x y z")
X, Y = np.array([0.3, 0.6, 0.9]), np.array([1.5, -2.25, 0.9])


def values_of(expression):
    return [complex(sp.sympify(expression).subs({x: a, y: b}).evalf()) for a, b in zip(X, Y, strict=True)]


def labelled(**values):
    arrays = {name: ad.Float64(value) for name, value in values.items()}
    dr.enable_grad(arrays)
    dr.set_label(**arrays)
    return arrays.values()


UNARY = (
    "exp log sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc erfinv sec csc cot sech csch coth"
)
UNARY += " acot asech acsch loggamma gamma factorial sinc floor ceiling frac digamma trigamma sqrt cbrt"
EXPRESSIONS = [
    *(getattr(sp, name)(x) for name in UNARY.split()),
    *(function(1 / x) for function in (sp.acosh, sp.asec, sp.acsc, sp.acoth)),
    sp.gamma(y),
    sp.atan2(y, x),
    sp.Abs(y),
    sp.sign(x - y),
    sp.Heaviside(x - y),
    sp.Mod(y, x + 1),
    sp.Min(x, y, sp.Rational(1, 3)),
    sp.Max(x, y),
    x / 3 - y**7 / x**2,
    x ** sp.Rational(-5, 2),
    x**y,
    2**x,
    y**100,
    sp.Piecewise((sp.Rational(1, 3), (x < y) & ~(y > 2)), (sp.pi, x > 0.7), (y, True)),
    sp.Piecewise((0.1, sp.Eq(x, y) | (y < 0)), (0.7, True)),
    sp.KroneckerDelta(x, y),
    sp.pi * sp.E,
    sp.S(2),
    sp.exp(sp.I * x) / (y + 2 * sp.I),
    sp.Abs(sp.sqrt(y + sp.I)),
    sp.conjugate(x + sp.I * y),
    sp.arg(x + sp.I * y),
    sp.Piecewise((sp.I * x, y > 0), (1, True)),
    sp.I,
]


def test_functions():
    results = dr.from_sympy([x, y], EXPRESSIONS)(ad.Float64(X), ad.Float64(Y))
    dr.eval(results)
    for expression, result in zip(EXPRESSIONS, results, strict=True):
        assert result.numpy().shape == (3,), expression
        np.testing.assert_allclose(result.numpy(), values_of(expression), 1e-12, err_msg=str(expression))


def test_it_fuses_and_differentiates(on, launches):
    expression = sp.Piecewise((sp.sqrt(y) * sp.sin(x), y > 0), (x**3 / y, True))
    a, b = on.ad.Float(X), on.ad.Float(Y)
    dr.enable_grad(a, b)
    result = dr.from_sympy((x, y), expression)(a, b)
    dr.backward(result)
    found = result, a.grad, b.grad
    dr.eval(found)
    assert launches.kernels == 1 and type(result) is on.ad.Float
    for got, expected in zip(found, (expression, expression.diff(x), expression.diff(y)), strict=True):
        np.testing.assert_allclose(got, np.real(values_of(expected)), 1e-5)


def test_sinc_is_smooth_at_zero():
    curvature = dr.transforms.grad(dr.transforms.grad(dr.from_sympy(x, sp.sinc(x))))
    expected = [-1 / 3, *(float(sp.sinc(x).diff(x, 2).subs(x, a)) for a in (0.2, 2))]
    np.testing.assert_allclose(curvature(ad.Float64(0, 0.2, 2)), expected, 1e-11)


@pytest.mark.filterwarnings("error")
def test_it_pickles_and_freezes():
    frozen = dr.freeze(lambda f, a: f(a, 2))
    for expression in sp.sec(x) * y, x + y:
        f = pickle.loads(pickle.dumps(dr.from_sympy([x, y], expression)))
        for a in X, Y:
            np.testing.assert_allclose(frozen(f, ad.Float64(a)), sp.lambdify([x, y], expression)(a, 2))


def test_matrices():
    v, m = sp.Matrix([x * y, sp.sin(x), 1]), sp.MatrixSymbol("m", 2, 2)
    forms = dr.from_sympy(
        [[x, y]], {"v": v, "j": v.jacobian([x, y]), "h": sp.hessian(v[0], [x, y]), "big": sp.eye(5) * x}
    )
    found = forms(ad.Array2f64(X, Y))
    assert [type(a).__name__ for a in found.values()] == [
        "Array3f64",
        "Array32f64",
        "Matrix2f64",
        "ArrayXXf64",
    ]
    np.testing.assert_allclose(found["j"], [[Y, X], [np.cos(X), 0 * X], [0 * X, 0 * X]])
    product = dr.from_sympy([m, sp.Matrix([x, y])], m * sp.Matrix([x, y]))
    assert product(ad.Matrix2f(1, 2, 3, 4), ad.Array2f(1, 10)).tolist() == [[21], [43]]
    np.testing.assert_allclose(
        dr.from_sympy(x, sp.Matrix([[x, sp.I], [0, 1]]))(ad.Float(X))[0], [X, 0 * X + 1j], 1e-6
    )


def test_kinds_of_argument():
    f = dr.from_sympy([x, y], x / 2 + y)
    assert f(1, 2) == 2.5
    assert dr.from_sympy(x, sp.Piecewise((1 / x, x > 0), (3, True)))(0) == 3
    assert f(ad.Int(1, 3), 1).tolist() == [1.5, 2.5]
    assert type(f(ad.Array3f(1), ad.Float64(1, 2))) is ad.Array3f64
    assert f(dr.scalar.Array2f(1, 2), 1).tolist() == [1.5, 2]
    assert f(ad.Complex2f(2, 2), 1).tolist() == [2 + 1j]
    np.testing.assert_allclose(f(X, Y), X / 2 + Y)
    np.testing.assert_allclose(f(ad.TensorXf64(X[:, None]), Y), X[:, None] / 2 + Y)
    assert dr.from_sympy([x, y], [y, x > 0])(ad.Float(1, -1), 3)[0].tolist() == [3, 3]
    assert np.isnan(dr.from_sympy(x, sp.Piecewise((1, x > 0)))(ad.Float(1, -1))).tolist() == [False, True]
    assert dr.from_sympy(x, sp.Piecewise((1, x > 0), (2, True)))(ad.TensorXf([[1], [-1]])).tolist() == [
        [1],
        [2],
    ]


@pytest.mark.parametrize(
    ("symbols", "expression", "words"),
    [
        (x, 1 + sp.besselj(0, x), "besselj"),
        (x, sp.Function("sin")(x), "function sin"),
        (x, x + z, "symbol z"),
        ([x, x], x, "twice"),
        ({x, y}, x, "order"),
        (x, sp.Integral(x**x, x), "Integral"),
    ],
)
def test_errors_name_the_culprit(symbols, expression, words):
    with pytest.raises(TypeError, match=words):
        dr.from_sympy(symbols, expression)


def test_the_number_of_arguments_is_checked():
    with pytest.raises(TypeError, match=r"Expected 2 value\(s\), for \[x, y\]"):
        dr.from_sympy([x, y], x)(1)


def test_each_rule_names_a_class_of_sympy():
    from sympy.codegen import cfunctions

    assert all(hasattr(sp, name) or hasattr(cfunctions, name) for name in sympy_import._RULES)


def test_to_sympy_with_gradients():
    a, b = labelled(x=X, y=Y)
    result = dr.sin(a * b) + 0.1 * a**2 / dr.exp(b)
    expected = sp.sin(x * y) + 0.1 * x**2 / sp.exp(y)
    assert dr.to_sympy(result) == expected
    dr.backward(result)
    assert sp.simplify(dr.to_sympy(a.grad) - expected.diff(x)) == 0
    assert sp.simplify(dr.to_sympy(b.grad) - expected.diff(y)) == 0


def test_to_sympy_agrees_with_the_values():
    a, b = labelled(x=X, y=Y)
    unary = dr.abs, dr.round, dr.trunc, dr.ceil, dr.cbrt, dr.exp2, dr.expm1, dr.sign, dr.erf, ad.Int
    results = [f(b) for f in unary] + [f(a) for f in (dr.rsqrt, dr.log2, dr.log1p, dr.lgamma, dr.tanh)]
    results += [f(b, a + 1) for f in (dr.fmod, dr.hypot, dr.atan2, dr.minimum, dr.copysign, dr.trunc_div)]
    results += [b % 2, b // 2, dr.select((a < b) ^ ~(b > 0), a, 2), ad.Float64(a < b), dr.round(b + 1)]
    expressions = dr.to_sympy(results)
    dr.eval(results)
    for expression, result in zip(expressions, results, strict=True):
        np.testing.assert_allclose(result, np.real(values_of(expression)), 1e-12, err_msg=str(expression))


def test_to_sympy_forms_and_symbols():
    a, b = labelled(x=X, y=Y)
    assert dr.to_sympy(a) == x
    assert dr.to_sympy(ad.Array2f64(a, 2 * b)) == sp.Matrix([x, 2 * y])
    assert dr.to_sympy(ad.Matrix2f64(a, 1, 0, b)) == sp.Matrix([[x, 1], [0, y]])
    assert dr.to_sympy(ad.Complex2f64(a, b)) == x + sp.I * y
    assert dr.to_sympy(dr.sum(a * a)) == sp.Function("sum")(x**2)
    assert dr.to_sympy(a * dr.detach(a)) == x**2
    assert dr.to_sympy(ad.Float(1, 2) * 0.1) == 0.1 * sp.Symbol("x0")
    inner = a + b
    inner.label = "z"
    assert (dr.to_sympy(inner), dr.to_sympy(inner * 2)) == (x + y, 2 * z)
    inner.label = "a <b> + 1"
    assert dr.to_sympy(-inner) == -sp.Symbol("a <b> + 1")


def test_a_list_of_tracked_arrays_is_no_value_for_one_symbol():
    x, a = dr.llvm.ad.Float(1, 2), sp.Symbol("a")
    dr.enable_grad(x)
    with pytest.raises(TypeError, match="would drop the gradients"):
        dr.from_sympy([a], a**2)([x, x])


def test_numbers_outside_the_range_of_float32():
    s, t = sp.symbols("s t")
    for expression, arguments in (
        (s**60 / sp.factorial(60), (30, 1)),
        (s**30 / sp.factorial(30), (25, 1)),
        (sp.exp(100) * sp.exp(-s), (95, 1)),
        (sp.I * s**9 * t, (1e6, 1e-50)),
    ):
        result = dr.from_sympy([s, t], expression)(dr.llvm.Float(arguments[0]), arguments[1])
        assert result.dtype in (np.float32, np.complex64)
        expected = complex(expression.subs(dict(zip((s, t), arguments, strict=True))))
        np.testing.assert_allclose(result, [expected], 1e-6)
    with pytest.raises(TypeError, match="outside the range of float64"):
        dr.from_sympy([s], s / sp.factorial(200))


def test_integer_valued_formulas_are_exact():
    s = sp.Symbol("s")
    assert dr.from_sympy([s], sp.floor(s / 41))(dr.llvm.Float(41, 82)).tolist() == [1, 2]
    assert dr.from_sympy([s], sp.Mod(s, 2))(dr.llvm.Int(2**24 + 1)).tolist() == [1]
