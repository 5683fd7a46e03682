import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.transforms import grad, jacobian, jvp, vmap


def make_system(size):
    factor = np.random.default_rng(0).normal(size=(size, size))
    return factor @ factor.T / size + np.eye(size), np.cos(np.arange(size))


@dr.syntax
def solve(matrix, b):
    x, residual, direction, squared = b * 0, b, b, dr.sum(b * b)
    while squared > 1e-24:
        product = matrix @ direction
        step = squared / dr.sum(direction * product)
        x, residual, previous = x + step * direction, residual - step * product, squared
        squared = dr.sum(residual * residual)
        direction = residual + squared / previous * direction
    return x


@pytest.mark.parametrize(("on", "size"), [("llvm", 4), ("llvm", 70), ("cuda", 4)], indirect=["on"])
def test_conjugate_gradients_and_their_derivatives(on, size):
    matrix, b = make_system(size)
    function = lambda b: solve(on.ad.TensorXf64(matrix), b)  # noqa: E731
    expected = np.linalg.solve(matrix, np.ones(size))
    assert_allclose(function(on.ad.TensorXf64(b)).numpy(), np.linalg.solve(matrix, b), atol=1e-10)
    assert_allclose(grad(function)(on.ad.TensorXf64(b)).numpy(), expected, atol=1e-6)
    assert_allclose(jvp(function, (on.ad.TensorXf64(b),), (1,))[1].numpy(), expected, atol=1e-6)


def test_a_frozen_loop_runs_until_its_condition_fails():
    @dr.freeze
    @dr.syntax
    def smooth(u):
        count = 0
        while dr.max(u) > 0.5:
            u[1:-1] = (u[2:] + u[1:-1] + u[:-2]) / 3
            count += 1
        return count

    for height in 1, 5, 3:
        expected, expected_count = np.zeros(101), 0
        expected[50] = height
        u = dr.llvm.TensorXf64(expected)
        while expected.max() > 0.5:
            expected[1:-1] = (expected[2:] + expected[1:-1] + expected[:-2]) / 3
            expected_count += 1
        assert smooth(u).item() == expected_count
        assert_allclose(u.numpy(), expected)
    assert smooth.n_recordings == 1


def test_flat_arrays_can_be_reduced():
    def step(x, i):
        return x / dr.sum(x) * x, i + 1

    x, i = dr.while_loop((dr.llvm.Float64(1, 2, 3), 0), lambda x, i: dr.max(x) < 0.99 * dr.sum(x), step)
    expected, count = np.array([1.0, 2, 3]), 0
    while expected.max() < 0.99 * expected.sum():
        expected, count = expected / expected.sum() * expected, count + 1
    assert_allclose(x.numpy(), expected)
    assert i == count


def test_reverse_mode_passes_through_nested_loops():
    def grow(x):
        while x.sum() < 50:
            y = x
            while y.sum() < 2 * x.sum():
                y = y[::-1] * 1.25 + 0.1 * x * x
            x = y
        return x.sum()

    start = np.array([1.0, 2, 3])
    expected = [grow(start + 1e-30j * step).imag * 1e30 for step in np.eye(3)]
    assert_allclose(grad(dr.syntax(grow))(dr.llvm.ad.TensorXf64(start)).numpy(), expected)


def test_a_plain_object_can_leave_the_body():
    class Result:
        def __init__(self, x):
            self.x = x

    def return_early(x):
        while x.sum() < 100:
            if x.sum() > 10:
                return Result(x)
            x = x[::-1] * 2
        return Result(-x)

    def assign_in_body(x):
        while x.sum() < 10:
            result = Result(x := x[::-1] * 2)
        return result

    for function in return_early, assign_in_body:
        start = np.array([1.0, 2])
        assert_allclose(dr.syntax(function)(dr.llvm.TensorXf64(start)).x.numpy(), function(start).x)


def test_a_body_may_differentiate_and_solve():
    @dr.syntax
    def find_roots(x):
        while dr.norm(x * x - 2) > 1e-9:
            x = x - np.linalg.solve(jacobian(lambda x: x * x - 2)(x), x * x - 2)
        return x

    assert_allclose(find_roots(dr.llvm.ad.TensorXf64([1, 3])).numpy(), np.sqrt(2))
    assert_allclose(vmap(find_roots)(dr.llvm.ad.TensorXf64([[1, 3], [2, 90]])).numpy(), np.sqrt(2))


def test_a_generator_advances_in_each_iteration():
    def accumulate(generator):
        x = dr.zeros(dr.llvm.TensorXf64, (4,))
        while dr.sum(x) < 5:
            x = x[::-1] + generator.random(dr.llvm.TensorXf64, (4,))
        return x + generator.random(dr.llvm.TensorXf64, (4,))

    assert_allclose(dr.syntax(accumulate)(dr.rng(2)).numpy(), accumulate(dr.rng(2)).numpy())
