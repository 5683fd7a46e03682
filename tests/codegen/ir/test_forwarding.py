"""Reads that are assembled from earlier writes, against NumPy and finite differences."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm.ad import TensorXf64
from jitarrays.testing import check_grads

ROW_COUNT = 13


def diffuse(u, index):
    u[index, 1:-1] = 0.3 * (u[index - 1, 2:] + u[index - 1, :-2]) * u[index - 1, 1:-1]


def accumulate(u, index):
    u[index] += u[index - 1] * u[index - 2]
    u[index, ::2] *= 0.5
    u[index - 1, 0] = 0.25


def fill_backwards(u, index):
    u[-index - 1] = u[-index, ::-1] * u[0] + u[-1]


@pytest.mark.parametrize("update", [diffuse, accumulate, fill_backwards])
def test_recurrences(update):
    def run(initial):
        u = initial * 1
        for index in range(1, ROW_COUNT):
            update(u, index)
        return u

    initial = np.random.default_rng(0).uniform(0.1, 0.9, (ROW_COUNT, 5))
    tracked = TensorXf64(initial)
    dr.enable_grad(tracked)
    np.testing.assert_allclose(run(tracked).numpy(), run(initial), rtol=1e-12)
    check_grads(run, (TensorXf64(initial),), order=2 if update is fill_backwards else 1)


def test_the_gradient_passes_through_the_version_that_was_read():
    x, u = TensorXf64([1, 2]), dr.zeros(TensorXf64, (ROW_COUNT, 2))
    dr.enable_grad(x)
    for index in range(ROW_COUNT):
        u[index] = x
    dr.enable_grad(u)
    dr.backward(u[-1] * 3)
    assert u.grad.tolist() == [[0, 0]] * (ROW_COUNT - 1) + [[3, 3]]
