"""Values and derivatives that tools of this kind are known to get wrong."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.transforms import grad, hessian, jvp


def tracked(on, *values):
    x = on.ad.Float(*values)
    dr.enable_grad(x)
    return x


@pytest.mark.parametrize("index", [2**32, 2**63 + 5, 2**64 - 1, -(2**63)])
def test_a_wide_index_is_reported_as_it_is(on, index):
    indices = (on.Int64 if index < 0 else on.UInt64)(1, index)
    with pytest.raises(IndexError, match=rf"test_edges.py:\d+: index {index} is out of range for size 2"):
        dr.gather(on.Float, on.Float(1, 2), indices).numpy()


def test_a_loss_at_its_minimum_has_no_slope_but_a_curvature(on):
    def loss(x):
        return dr.sum(dr.square(x - 4))

    x = tracked(on, 4, 4)
    dr.backward(loss(x))
    assert x.grad.tolist() == [0, 0] and hessian(loss)(x).numpy().tolist() == [[2, 0], [0, 2]]


@pytest.mark.parametrize(
    ("function", "point", "slopes"),
    [
        (dr.prod, [2, 0, -7], [0, -14, 0]),
        (dr.prod, [0, 0, 5], [0, 0, 0]),
        (dr.min, [1, 4, 1], [0.5, 0, 0.5]),
        (dr.norm, [0, 0, 0], [0, 0, 0]),
        (lambda x: dr.sum(dr.abs(x)), [0, -0.0, -2], [0, 0, -1]),
    ],
)
def test_special_points_in_both_modes(on, function, point, slopes):
    x, direction = on.Float(point), [1, 10, 100]
    assert grad(function)(x).tolist() == slopes
    assert jvp(function, (x,), (on.Float(direction),))[1][0] == np.dot(slopes, direction)


FAR_OUT = {
    "asinh": (mpmath.asinh, [-2e30, 7e19, 1e-30]),
    "acosh": (mpmath.acosh, [4e30, 1.0000001]),
    "atan": (mpmath.atan, [1e18, -3e10]),
    "tanh": (mpmath.tanh, [12, -40]),
    "asin": (mpmath.asin, [0.9999999, -0.99999]),
    "expm1": (mpmath.expm1, [-60, 80]),
    "cbrt": (mpmath.cbrt, [1e-37, 3e38]),
    "rsqrt": (lambda x: x**-0.5, [1e-24, 1e24]),
    "rcp": (lambda x: 1 / x, [1e-19, -1e18]),
}


@pytest.mark.parametrize("name", FAR_OUT)
def test_a_slope_that_fits_float32_survives_extreme_arguments(name):
    reference, points = FAR_OUT[name]
    x = dr.llvm.ad.Float(points)
    with mpmath.workdps(120):
        expected = [float(mpmath.diff(reference, point)) for point in x]
    assert_allclose(grad(getattr(dr, name))(x).numpy(), expected, rtol=1e-5)


def test_a_stored_gradient_is_differentiated_by_another_variable(on):
    a, b = tracked(on, 2, -1), tracked(on, 1, 3)
    dr.backward(a * a * a * b * b, create_graph=True)
    slope = a.grad
    dr.clear_grad(b)
    dr.backward(slope)
    assert slope.tolist() == [12, 27] and b.grad.tolist() == [24, 18]


@pytest.mark.parametrize("hint", [None, -1, 1, 500])
def test_neither_a_hint_nor_idle_state_changes_a_loops_gradient(on, hint):
    x = tracked(on, 3, 2, 1)
    _, y, _ = dr.while_loop(
        (on.ad.UInt32(2, 6, 200), on.ad.Float(5), on.ad.Float(9)),
        lambda left, y, idle: left > 0,
        lambda left, y, idle: (left - 1, y * x, idle),
        max_iterations=hint,
    )
    dr.backward(y)
    assert x.grad.tolist() == [30, 960, 1000]


@pytest.mark.parametrize("construct", ["branch", "loop"])
def test_a_body_finds_a_tangent_that_was_set_outside(on, construct):
    x = tracked(on, 2, -5, 4)
    dr.set_grad(x, 1)
    y, zero = x * x, on.ad.Float(0)
    if construct == "branch":
        slope = dr.if_stmt((), x > 0, lambda: dr.forward_to(y), lambda: zero)
    else:
        _, slope = dr.while_loop((x > 0, zero), lambda go, _: go, lambda go, _: (~go, dr.forward_to(y)))
    assert slope.tolist() == [4, 0, 8]


def test_a_stack_pointer_that_starts_as_one_value_parts_by_lane(on):
    def call(top, leaves):
        n = stack[top - 1]
        stack.write(n - 1, top - 1, n > 1)
        stack.write(n - 2, top, n > 1)
        return dr.select(n > 1, top + 1, top - 1), leaves + dr.select(n > 1, 0, n)

    stack = dr.alloc_local(on.Int, 10, value=on.Int(0))
    stack[0] = on.Int(0, 1, 8, 3, 6)
    _, fibonacci = dr.while_loop((on.UInt32(1), on.Int(0)), lambda top, _: top > 0, call)
    assert fibonacci.tolist() == [0, 1, 21, 2, 8]


def test_a_frozen_result_that_needs_no_kernel_has_each_calls_width(on):
    frozen = dr.freeze(lambda i: (i * 0, i - i, i & 0, dr.zeros_like(i)))
    for size in 5, 9, 1, 0, 2:
        assert [result.tolist() for result in frozen(on.Int(np.arange(size)))] == [[0] * size] * 4
