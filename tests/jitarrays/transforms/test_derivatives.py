import numpy as np
import pytest
import sympy
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.transforms import grad, hessian, jacobian, jacobians, jvp, value_and_grad, vjp


def test_grad_composes_to_any_order(on):
    t = sympy.Symbol("t")
    function = lambda x: dr.exp(dr.sin(x)) / x  # noqa: E731
    for order in range(1, 5):
        function = grad(function)
        expected = sympy.diff(sympy.exp(sympy.sin(t)) / t, t, order).subs(t, 0.7)
        assert_allclose(function(on.ad.Float64(0.7))[0], float(expected), rtol=1e-10)


def test_nested_derivatives_keep_their_variables_apart(on):
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(on.ad.Float(3))[0] == 1


def test_containers_argnums_and_aux(on):
    def function(scale, parameters):
        return dr.dot(parameters["v"], parameters["v"]) * scale, "aux"

    both = value_and_grad(function, (0, 1), has_aux=True)
    (value, aux), (by_scale, by_parameters) = both(on.Float(2), {"v": on.Array2f(1, 3)})
    assert (value[0], aux, by_scale[0], by_parameters["v"].numpy().tolist()) == (20, "aux", 10, [[4], [12]])
    assert not dr.grad_enabled(value, by_scale)


def test_transforms_pass_gradients_on_but_store_none(on):
    x = on.ad.Float(3)
    dr.enable_grad(x)
    slope = grad(lambda y: y * y * y)(x)
    assert x.grad[0] == 0
    dr.backward(slope)
    assert x.grad[0] == 18


def test_jvp_and_vjp(on):
    x = on.ad.Float(1, 2)
    assert list(jvp(lambda x: x * dr.sum(x), (x,), (on.ad.Float(1, 0),))[1]) == [4, 2]
    _, pull = vjp(lambda x: x * dr.sum(x), x)
    assert [list(pull(on.ad.Float(seed))[0]) for seed in ([1, 0], [0, 1])] == [[4, 1], [2, 5]]


def test_jacobian_and_hessian(on):
    x = on.ad.Float(1, 2, 3)
    tall = jacobian(lambda x: on.ad.Array2f(x * x, dr.sum(x)))(x)
    assert_allclose(tall.numpy(), [np.diag([2, 4, 6]), np.ones((3, 3))])
    assert_allclose(jacobian(dr.prod)(x).numpy(), [[6, 3, 2]])
    assert_allclose(hessian(dr.prod)(x).numpy(), [[0, 3, 2], [3, 0, 1], [2, 1, 0]])


def test_mistakes_are_explained(on):
    with pytest.raises(TypeError, match="nothing to differentiate"):
        grad(dr.sin)(1)
    with pytest.raises(TypeError, match="twice"):
        grad(dr.sin, (0, -1))(1.5)
    with pytest.raises(TypeError, match="jacobian"):
        grad(lambda v: v)(on.Array2f(1, 2))
    with pytest.raises(TypeError, match="too large"):
        jacobian(dr.sin)(dr.zeros(on.Float, 100_000))


def test_a_hessian_takes_few_kernels_and_passes_aux(launches):
    x = np.linspace(-1, 1, 200)
    matrix, aux = hessian(lambda x: (dr.sum(x[1:] * x[:-1] ** 2), 2 * x), has_aux=True)(dr.llvm.TensorXf64(x))
    expected = np.diag(np.append(2 * x[1:], 0)) + np.diag(2 * x[:-1], 1) + np.diag(2 * x[:-1], -1)
    assert_allclose(matrix.numpy(), expected)
    assert launches.kernels < 10
    assert_allclose(aux.numpy(), 2 * x)


def test_a_large_jacobian_runs_in_batches(monkeypatch):
    monkeypatch.setattr(jacobians, "_MAX_BATCH_ELEMENTS", 3000)
    x = np.linspace(1, 2, 100)
    expected = np.diag(np.cos(x) * x[0]) + np.outer(np.sin(x), np.eye(100)[0])
    assert_allclose(jacobian(lambda x: dr.sin(x) * x[0])(dr.llvm.TensorXf64(x)).numpy(), expected)


def test_elements_of_a_flat_argument_make_a_tensor_with_one_axis():
    matrix = jacobian(lambda p: dr.llvm.ad.TensorXf([p[0] * p[1], p[1], 1.0]))(dr.llvm.ad.Float(2, 3))
    assert matrix.numpy().tolist() == [[3, 2], [0, 1], [0, 0]]
