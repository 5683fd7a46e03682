"""Gradients whose partials leave the range of floats, and scatters whose lanes collide in a loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.llvm.ad import Float, Float64, UInt32
from jitarrays.testing import check_grads


@pytest.mark.parametrize(
    ("base", "exponent", "scale"), [(1e25, -1, 1e30), (1e-25, -1, 1e-30), (-1e15, -2, 1e20)]
)
def test_power_with_a_negative_exponent_has_no_intermediate_underflow(base, exponent, scale):
    slope = dr.grad(lambda x: x ** Float(exponent, exponent) * scale)(Float(base, base))
    assert_allclose(slope, scale * exponent * base ** (exponent - 1), rtol=1e-5)


def test_power_has_higher_derivatives_for_either_sign_of_the_exponent():
    check_grads(lambda x, y: dr.sum(x**y), (Float64(0.7, 1.5, 2), Float64(-1.5, 0, 2.5)))
    assert list(dr.grad(lambda x: x ** Float(-1, 0, 1, 2))(Float(0, 0, 0, 0))) == [-np.inf, 0, 1, 0]


@pytest.mark.parametrize("lane_count", [3, 100])
def test_one_lane_gets_the_gradient_in_a_loop_that_also_reads_and_adds(lane_count):
    x, initial = dr.arange(Float, lane_count) + 1, Float(2, 0, 0)
    dr.enable_grad(x, initial)
    target = initial * 1

    def body(i):
        dr.scatter(target, x * dr.gather(Float, target, 0), 1)
        dr.scatter_add(target, x, 2)
        return (i + 1,)

    dr.while_loop((dr.zeros(UInt32, lane_count),), lambda i: i < 2, body)
    dr.backward(target)
    winner_value = target[1] / 2
    assert list(x.grad) == [4 if value == winner_value else 2 for value in x]
    assert list(initial.grad) == [1 + winner_value, 0, 1]
