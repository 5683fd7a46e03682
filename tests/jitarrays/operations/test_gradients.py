"""Composite operations are built from differentiable nodes, and work in symbolic loops."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Array2f64, Array3f, Array33f, Float, Float64, UInt32

POINT = np.array([0.3, -0.7, 0.5, 0.9, -0.2, 0.6])
FUNCTIONS = {
    "tile": lambda x: dr.tile(x, 2),
    "repeat": lambda x: dr.repeat(x, [1, 0, 2, 3, 0, 1]),
    "concat": lambda x: dr.concat([x, x[1:2], x[::2] * 2]),
    "meshgrid": lambda x: dr.dot(dr.meshgrid(x, x[:2]), dr.meshgrid(x, x[2:4])),
    "ravel": lambda x: dr.ravel(dr.normalize(dr.unravel(Array2f64, x)), "C"),
    "interleave": lambda x: dr.ravel(Array2f64(x, x * x)),
    "blocks": lambda x: dr.block_reduce(dr.ReduceOp.Mul, dr.block_prefix_sum(x, 4, False), 4),
    "linspace": lambda x: dr.linspace(Float64, x[:1], x[2:3], 4),
    "selection": lambda x: x[x > 0] * dr.mean(x),
    "signs": lambda x: dr.sign(x) * x + dr.mulsign(x, -x) * dr.copysign(x, -1) + dr.clip(x, -0.5, 0.55),
    "safe": lambda x: dr.safe_sqrt(x) + dr.safe_asin(1.5 * x) + 2 * dr.safe_acos(1.5 * x),
    "scaling": lambda x: dr.ldexp(x, 3) + dr.frexp(x * 1.1)[0] + dr.lerp(x, 2, x) + x**7 + x**-1,
    "colour": lambda x: dr.linear_to_srgb(x, False) + dr.srgb_to_linear(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_finite_differences(name):
    def loss(x):
        y = FUNCTIONS[name](x)
        return dr.sum(y * dr.arange(Float64, 1, len(y) + 1))

    x = Float64(POINT)
    dr.enable_grad(x)
    dr.backward(loss(x))
    steps = 1e-6 * np.eye(len(POINT))
    slopes = [(loss(Float64(POINT + step))[0] - loss(Float64(POINT - step))[0]) / 2e-6 for step in steps]
    np.testing.assert_allclose(dr.grad(x), slopes, rtol=1e-5, atol=1e-6)


def test_edges_have_finite_gradients():
    for function in (
        lambda x: dr.norm(Array3f(x, x, 0)),
        dr.norm,
        dr.safe_sqrt,
        lambda x: dr.safe_acos(x + 1),
    ):
        x = Float(0, 0)
        dr.enable_grad(x)
        dr.backward(function(x))
        assert dr.grad(x).tolist() == [0, 0]


def test_a_plain_class_never_tracks():
    x = Float(1, 2)
    dr.enable_grad(x)
    for result in (dr.llvm.Float(x), dr.gather(dr.llvm.Float, x, 0), dr.llvm.Array2f(x) * 2):
        assert not dr.grad_enabled(result)


def test_atomics_refuse_to_drop_a_gradient():
    x = Float(1, 2)
    dr.enable_grad(x)
    with pytest.raises(RuntimeError, match="no derivative"):
        dr.scatter_exch(dr.zeros(Float, 2), x, UInt32(0, 1))


def test_work_on_components_is_allowed_in_a_symbolic_loop():
    def step(i, v):
        v[v > 10] -= 10
        return i + 1, dr.sum(Array33f(v), axis=1) + dr.mean(dr.concat([v, dr.reverse(v)])) + dr.cumsum(v)

    expected = np.array([[1.0, 4], [2, 5], [3, 6]])
    _, v = dr.while_loop((UInt32(0, 0), Array3f(expected)), lambda i, v: i < 2, step)
    for _ in range(2):
        expected[expected > 10] -= 10
        expected = expected.sum(0) + expected.mean(0) + expected.cumsum(0)
    np.testing.assert_allclose(v, expected, rtol=1e-6)
