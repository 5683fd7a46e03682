"""Special functions against SciPy."""

import numpy as np
import pytest
from scipy import special

import jitarrays as dr
import jitarrays.numpy as xp
from tests.jitarrays.numpy.differences import check_derivatives, interpret_tensor, make_random, to_tensor

MAGNITUDES = np.array(
    [1e-30, 1e-8, 0.01, 0.11, 0.3, 0.5, 0.51, 0.97, 1, 2.5, 7.9, 8.1, 13, 30.5, 80.25, 1e4 + 0.5]
)
POINTS = np.array([0, *MAGNITUDES, *-MAGNITUDES, np.inf, np.nan])
UNARY = (
    "expit log_expit logit exprel entr erfcx erfcinv ndtr log_ndtr ndtri gamma gammasgn i0 i1 i0e i1e j0 j1"
)
BINARY = "xlogy xlog1py rel_entr kl_div gammainc gammaincc beta betaln"


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("name", [*UNARY.split(), "psi", "gammaln", "erf"])
def test_unary_values(name, dtype, tolerance):
    function, x = getattr(special, name), POINTS.astype(dtype)
    x = np.delete(x, -2) if name in ("i0", "i1") else x  # SciPy gives NaN for inf
    with np.errstate(over="ignore"):
        expected = function(x.astype(float)).astype(dtype)
    bound = tolerance / 10 if name[0] == "j" else np.finfo(dtype).tiny
    np.testing.assert_allclose(
        interpret_tensor(function(to_tensor(x))), expected, tolerance, bound, strict=True
    )


@pytest.mark.parametrize("name", BINARY.split())
def test_binary_values(name):
    x = np.array([1e-8, 0.5, 1, 3, 3.001, 70, 2000, np.nan, *([-1.25] if "beta" in name else [0, -1])])
    function = getattr(special, name)
    np.testing.assert_allclose(
        interpret_tensor(function(to_tensor(x)[:, None], x)), function(x[:, None], x), 1e-6
    )


def test_extreme_arguments():
    np.testing.assert_allclose(
        interpret_tensor(xp.special.ndtri(to_tensor(1e-300))), special.ndtri(1e-300), 1e-14
    )
    np.testing.assert_allclose(interpret_tensor(xp.special.betaln(to_tensor(1e15), 1)), -np.log(1e15), 1e-14)
    np.testing.assert_allclose(
        interpret_tensor(xp.special.gammainc(1e12, to_tensor(1e12 + 1e6))), special.ndtr(1)
    )
    assert interpret_tensor(xp.special.gamma(to_tensor([1, 5, 11]))).tolist() == [1, 24, 3628800]


@pytest.mark.parametrize("name", [*UNARY.split(), "softplus"])
def test_unary_derivatives(name):
    has_unit_domain = name in ("logit", "entr", "erfcinv", "ndtri")
    x = (
        [0.02, 0.5, 0.95]
        if has_unit_domain
        else [-2.5, 0.1, 8.5, *[0] * (name[:2] != "ga" and name[-1] != "e")]
    )
    check_derivatives(getattr(xp.special, name), getattr(special, name), np.array(x))


@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "rel_entr", "kl_div", "gammainc", "betaln"])
def test_binary_derivatives(name):
    def function(x):
        return getattr(special, name)(x[0], x[1])

    check_derivatives(function, function, np.array([[1, 2, 0.5], [3.5, 2, 0.1]]), order=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda module, x: module.logsumexp(x),
        lambda module, x: module.logsumexp(x * 500, 0, keepdims=True) / 500,
        lambda module, x: module.logsumexp(x[0], b=x[1], return_sign=True)[0],
        lambda module, x: module.logsumexp(x + np.array([0, 1e4, 0]), 1, np.array([1, 0, 2])),
        lambda module, x: module.softmax(x + np.array([0, -np.inf, 0]), -1),
        lambda module, x: module.log_softmax(x, (0, 1)),
        lambda module, x: module.polygamma(1, x * x + 1),
    ],
)
def test_functions_that_are_no_ufuncs(call):
    check_derivatives(lambda x: call(xp.special, x), lambda x: call(special, x), make_random((2, 3)))


def test_logsumexp_of_infinities():
    x = np.array([[-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]])
    np.testing.assert_array_equal(interpret_tensor(dr.logsumexp(to_tensor(x), 1)), [-np.inf, np.inf, np.nan])
    assert interpret_tensor(dr.logsumexp(to_tensor(np.zeros(0)))) == -np.inf


def test_arrays_keep_their_class_and_fuse(on, launches):
    data = np.array([[-200, 0], [0.5, 3], [1, 200]], "float32")
    x = on.Array3f(data)
    dr.eval(x)
    launches.clear()
    result = dr.sigmoid(x) + dr.softplus(x) + special.j1(x.y) + special.gammainc(2, x.y)
    expected = (
        special.expit(data) + special.softplus(data) + special.j1(data[1]) + special.gammainc(2, data[1])
    )
    assert type(result) is type(x)
    np.testing.assert_allclose(result.numpy(), expected, 1e-5)
    assert launches.kernels <= 2  # the second one joins the components
    np.testing.assert_allclose(dr.softmax(x, 0).numpy(), special.softmax(data, 0), 1e-5, 1e-30)
