"""Derivatives that are built once for each structure of graph."""

import gc

import numpy as np
import pytest

import jitarrays as dr
from codegen.transforms import vjp
from jitarrays import transforms
from jitarrays.autodiff import propagation
from jitarrays.llvm.ad import Float, TensorXf, UInt32


@pytest.fixture
def sweeps(monkeypatch):
    """The reverse sweeps that have run."""
    started, run = [], vjp.Sweep.run
    monkeypatch.setattr(vjp.Sweep, "run", lambda self, order: started.append(order) or run(self, order))
    return started


def compute_gradient(function, x):
    dr.enable_grad(x)
    dr.backward(function(x))
    return x.grad.numpy()


def test_other_numbers_and_data_reuse_the_derivative(sweeps):
    for step in range(5):
        data, scale = np.linspace(0, 1, 7, dtype=np.float32) + step, 0.5 + step
        gradient = compute_gradient(lambda x, k=scale: dr.sum(dr.sin(k * x) * x), Float(data))
        expected = np.sin(scale * data) + scale * data * np.cos(scale * data)
        np.testing.assert_allclose(gradient, expected, rtol=1e-4, atol=1e-5)
        if step == 0:
            sweeps.clear()
    assert not sweeps


def test_other_sizes_and_offsets_get_their_own_derivative():
    for size in range(6, 14):
        for start in range(3):
            data = np.arange(size, dtype=np.float32)
            gradient = compute_gradient(lambda t, i=start: dr.sum(t[i : i + 3] ** 2), TensorXf(data))
            np.testing.assert_array_equal(
                gradient, np.where((data >= start) & (data < start + 3), 2 * data, 0)
            )


def test_other_loop_bounds_give_their_own_derivative():
    for count in range(1, 8):

        def power(x, count=count):
            return dr.while_loop((UInt32(0), Float(1)), lambda i, _: i < count, lambda i, y: (i + 1, y * x))[
                1
            ]

        assert compute_gradient(power, Float(2, 3)).tolist() == [count * k ** (count - 1) for k in (2, 3)]


def test_a_loss_is_computed_by_the_kernel_of_its_gradient(launches):
    x = Float(1, 2, 3)
    dr.enable_grad(x)
    loss = dr.sum(x * x)
    dr.backward(loss)
    assert (x.grad.tolist(), loss[0], launches.kernels) == ([2, 4, 6], 14, 1)


def test_a_bad_index_in_the_loss_alone_leaves_the_gradient_readable():
    x = Float(1, 2)
    dr.enable_grad(x)
    loss = dr.sum(x * x + dr.gather(Float, Float(1, 2), UInt32(0, 5)))
    dr.backward(loss)
    assert x.grad.tolist() == [2, 4]
    with pytest.raises(IndexError):
        loss[0]


def test_a_cotangent_that_is_filled_row_by_row_is_not_specialized_on():
    def write_row(row):
        result = TensorXf(np.ones((40, 16)))
        result[3] = row * 2
        return result

    for first_row in 10, 0, 10:
        cotangent = dr.zeros(TensorXf, (40, 16))
        for i in range(first_row, first_row + 25):
            cotangent[i] = 1
        (gradient,) = transforms.vjp(write_row, TensorXf(np.ones(16)))[1](cotangent)
        np.testing.assert_array_equal(gradient, np.full(16, 2 * (first_row <= 3)))


def differentiate_forward(x, function):
    y = function(x)
    dr.forward(x)
    assert not x.grad.numpy().any()
    return y.grad


def differentiate_forward_to(x, function):
    dr.set_grad(x, 1)
    return dr.forward_to(function(x))


def differentiate_from_seed(x, function):
    dr.set_grad(y := function(x), dr.detach(x) * 0 + 1)
    dr.enqueue(dr.ADMode.Backward, y)
    dr.traverse(dr.ADMode.Backward)
    assert not y.grad.numpy().any()
    return x.grad


def differentiate_backward_to(x, function):
    dr.set_grad(y := function(x), 1)
    gradient = dr.backward_to(x)
    assert not y.grad.numpy().any()
    return gradient


@pytest.mark.parametrize(
    "differentiate",
    [differentiate_forward, differentiate_forward_to, differentiate_from_seed, differentiate_backward_to],
)
def test_every_traversal_reuses_its_derivative(differentiate, monkeypatch):
    computed, compute = [], propagation._compute_gradients
    monkeypatch.setattr(propagation, "_compute_gradients", lambda *x: computed.append(1) or compute(*x))
    gc.collect()  # tracked arrays of other tests are part of the key of a downstream search
    for step in range(6):
        computed.clear()
        x = Float(data := np.linspace(0, 1, 7, dtype=np.float32) + step)
        dr.enable_grad(x)
        gradient = differentiate(x, lambda x, k=step + 0.5: dr.sin(k * x) * x).numpy()
        angle = (step + 0.5) * data
        np.testing.assert_allclose(gradient, np.sin(angle) + angle * np.cos(angle), rtol=1e-4, atol=1e-4)
    assert not computed


def test_a_seed_within_the_graph_gives_another_derivative():
    for interior_seed in None, None, 10, 20, None:
        x = Float(1, 2)
        dr.enable_grad(x)
        y = x * 3
        if interior_seed:
            dr.set_grad(y, interior_seed)
        dr.backward(y * 2)
        assert x.grad.tolist() == [3 * (2 + (interior_seed or 0))] * 2 and y.grad.tolist() == [0, 0]
