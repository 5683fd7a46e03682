"""Reductions over or beside a short last axis."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import transforms
from jitarrays.llvm.ad import TensorXf64

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("length", [2, 3, 4, 7, 12, 16])
@pytest.mark.parametrize("function", [np.sum, np.max])
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 1)])
def test_broadcast_and_reversed_operands(length, function, axis):
    def compute(a, b, c):
        return function(a[:, None] * b[None, ::-1, ::-1] + c, axis=axis)

    data = [RANDOM.normal(size=shape) for shape in [(70, length), (60, length), (70, 60, length)]]
    np.testing.assert_allclose(compute(*map(TensorXf64, data)), compute(*data), atol=1e-11)


def compute_energy(points, others):
    offsets = points[:, None] - others[None]
    return np.sum(np.exp(-np.sum(offsets * offsets, axis=-1)))


def compute_expected_gradient(points, others):
    offsets = points[:, None] - others[None]
    return np.sum(-2 * offsets * np.exp(-np.sum(offsets**2, axis=-1, keepdims=True)), axis=1)


def test_a_pairwise_gradient_launches_no_kernel_over_all_components(launches):
    points, others = RANDOM.normal(size=(2, 50, 3))
    gradient = transforms.grad(compute_energy)(TensorXf64(points), TensorXf64(others))
    np.testing.assert_allclose(gradient, compute_expected_gradient(points, others), atol=1e-12)
    assert max(launch.lanes for launch in launches) == 50 * 50


def test_second_derivatives_match_finite_differences():
    points, others, direction = RANDOM.normal(size=(3, 50, 3))

    def compute_slope(x):
        return np.sum(transforms.grad(compute_energy)(x, TensorXf64(others)) * TensorXf64(direction))

    after, before = (compute_expected_gradient(points + h * direction, others) for h in (1e-6, -1e-6))
    curvature = transforms.grad(compute_slope)(TensorXf64(points))
    np.testing.assert_allclose(curvature, (after - before) / 2e-6, atol=1e-6)


def test_a_cached_sweep_follows_its_untracked_operands():
    data = RANDOM.normal(size=(4000, 3))
    operands = [lambda x: x[::-1], lambda x: x[:, ::-1], lambda x: x * np.sin(x), lambda x: x * np.cos(x)]
    for make_operand in operands * 3:
        scale = TensorXf64(np.ones((4000, 1)))
        dr.enable_grad(scale)
        dr.backward(dr.sum(scale * make_operand(TensorXf64(data))))
        np.testing.assert_allclose(scale.grad, make_operand(data).sum(axis=1, keepdims=True), atol=1e-12)
