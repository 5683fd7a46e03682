import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.transforms import custom_jvp, custom_vjp, grad, hessian, jacobian, jvp, scan, vmap

Tensor = dr.llvm.ad.TensorXf64
POINTS = np.array([0.3, -1.2, 0.8])


# The values are detached, so that any derivative must come from the rules.
@custom_jvp
def forward_sine(x):
    return dr.sin(dr.detach(x))


@forward_sine.defjvp
def push_sine_forward(primals, tangents):
    return forward_sine(*primals), forward_sine(primals[0] + np.pi / 2) * tangents[0]


@custom_vjp
def reverse_sine(x):
    return dr.sin(dr.detach(x))


reverse_sine.defvjp(
    lambda x: (dr.sin(dr.detach(x)), x), lambda x, cotangent: (reverse_sine(x + np.pi / 2) * cotangent,)
)


class Sine(dr.CustomOp):
    def eval(self, x):
        self.slope = dr.cos(x)
        return dr.sin(x)

    def backward(self):
        self.set_grad_in("x", self.grad_out() * self.slope)


@pytest.mark.parametrize("sine", [forward_sine, reverse_sine])
def test_rules_have_derivatives_of_any_order_in_both_modes(on, sine):
    x = on.ad.TensorXf64(POINTS)
    assert_allclose(grad(grad(grad(sine)))(x).numpy(), -np.cos(POINTS))
    assert_allclose(jvp(grad(sine), (x,), (1,))[1].numpy(), -np.sin(POINTS))
    assert_allclose(hessian(lambda x: dr.sum(sine(x) ** 2))(x).numpy(), np.diag(2 * np.cos(2 * POINTS)))


@pytest.mark.parametrize("sine", [forward_sine, reverse_sine, lambda x: dr.custom(Sine, x)])
def test_rules_apply_within_vmap_scan_and_loops(sine):
    def scan_twice(x):
        return scan(lambda x, _: (sine(x), None), x, length=2)[0]

    expected = np.cos(np.sin(POINTS)) * np.cos(POINTS)
    assert_allclose(grad(vmap(sine))(Tensor(POINTS)).numpy(), np.cos(POINTS))
    assert_allclose(grad(scan_twice)(Tensor(POINTS)).numpy(), expected)
    assert_allclose(grad(vmap(scan_twice))(Tensor(POINTS)).numpy(), expected)
    assert_allclose(vmap(grad(scan_twice))(Tensor(POINTS)).numpy(), expected)

    def loop_twice(x):
        return dr.while_loop((x, dr.llvm.ad.UInt32(0)), lambda x, i: i < 2, lambda x, i: (sine(x), i + 1))[0]

    assert_allclose(grad(loop_twice)(dr.llvm.ad.Float64(POINTS)).numpy(), expected)
    assert_allclose(grad(vmap(loop_twice))(dr.llvm.ad.Float64(POINTS)).numpy(), expected)


def test_static_arguments_containers_and_missing_cotangents():
    def clip_gradient(limit, pair, weight=2):
        return pair["a"] * pair["b"] * weight

    clipped = custom_vjp(clip_gradient, nondiff_argnums=(0,))
    clipped.defvjp(
        lambda limit, pair, weight: (clip_gradient(limit, pair, weight), pair["b"] * weight),
        lambda limit, slope, g: ({"a": dr.clip(g * slope, -limit, limit), "b": None}, None),
    )
    gradients = grad(lambda pair: clipped(1, pair))({"a": Tensor(POINTS), "b": Tensor(POINTS)})
    assert_allclose(gradients["a"].numpy(), np.clip(2 * POINTS, -1, 1))
    assert_allclose(gradients["b"].numpy(), 0)


def test_defjvps_adds_the_terms():
    product = custom_jvp(lambda a, b: dr.detach(a * b))
    product.defjvps(lambda tangent, _, a, b: tangent * b, lambda tangent, _, a, b: a * tangent)
    assert_allclose(
        grad(lambda x: product(x, dr.exp(x)))(Tensor(POINTS)).numpy(), (1 + POINTS) * np.exp(POINTS)
    )


def test_a_jacobian_runs_a_rule_that_evaluates_once_for_each_row():
    double = custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x[:2], None), lambda _, g: (np.append(2 * g.numpy(), 0),))
    assert_allclose(jacobian(double)(Tensor(POINTS)).numpy(), 2 * np.eye(2, 3))


def test_errors():
    def differentiate_capture(scale):
        scaled = custom_jvp(lambda x: x * scale)
        scaled.defjvps(lambda tangent, *_: tangent * scale)
        return scaled(scale)

    with pytest.raises(RuntimeError, match="not one of its differentiable arguments"):
        grad(differentiate_capture)(Tensor(1))
    identity = custom_vjp(lambda x: x)
    with pytest.raises(RuntimeError, match="defvjp"):
        grad(identity)(Tensor(1))
    identity.defvjp(lambda x: (x, None), lambda _, g: g)
    with pytest.raises(TypeError, match="tuple of 1 cotangent"):
        grad(identity)(Tensor(1))
    identity.defvjp(lambda x: (x, None), lambda _, g: (g[1:],))
    with pytest.raises(TypeError, match=r"shape \(3,\), not \(2,\)"):
        grad(identity)(Tensor(POINTS))
