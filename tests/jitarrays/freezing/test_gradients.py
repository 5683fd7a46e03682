"""Gradients through a frozen call, and within one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.llvm.ad import Float, TensorXf, UInt32

POINTS = [np.linspace(0.5, 2, size) for size in (3, 5, 4)]


def tracked(values, cls=Float):
    x = cls(values)
    dr.enable_grad(x)
    return x


def test_both_modes_and_second_order(on):
    frozen = dr.freeze(lambda x, k: dr.mean(k * x * x * dr.sin(x)))
    for k, v in zip((1.0, 2.0, 3.0), POINTS, strict=True):
        first = k * (2 * v * np.sin(v) + v * v * np.cos(v)) / len(v)
        second = k * ((2 - v * v) * np.sin(v) + 4 * v * np.cos(v)) / len(v)
        x = tracked(v, on.ad.Float)
        y = frozen(x, k)
        dr.forward(x)
        assert_allclose(y.grad, [first.sum()], rtol=1e-5)
        x = tracked(v, on.ad.Float)
        dr.backward(frozen(x, k), create_graph=True)
        slope = x.grad
        assert_allclose(slope, first, rtol=1e-5)
        dr.clear_grad(x)
        dr.backward(slope)
        assert_allclose(x.grad, second, rtol=1e-5)
    assert frozen.n_recordings == 1


def test_chained_calls_and_captured_parameters():
    weight = tracked([2.0, 3.0])
    frozen = dr.freeze(lambda x: x * weight)
    y = x = tracked([1.0, 5.0])
    for _ in range(4):
        y = frozen(y)
    dr.backward(y)
    assert (x.grad.tolist(), weight.grad.tolist()) == ([16, 81], [32, 540])
    assert frozen.n_recordings == 2  # for a variable and for a computed input


def test_through_memory_loops_and_inner_evaluations():
    @dr.freeze
    def power(table, positions):
        positions = positions + 1
        x = dr.gather(Float, table, positions) * 1
        dr.eval(positions, x)
        return dr.while_loop((positions, Float(1)), lambda n, y: n > 0, lambda n, y: (n - 1, y * x))[1]

    for values in ([9, 2, 3], [9, 4, 5, 6], [1, 3, 2]):
        table = tracked(values)
        dr.backward(power(table, UInt32(0, 1)))
        assert table.grad.tolist()[:3] == [0, 1, 2 * values[2]]
    assert power.n_recordings == 1


def test_tracking_and_suspension_are_part_of_the_recording():
    frozen = dr.freeze(lambda x: x * x)
    for _ in range(2):
        assert not dr.grad_enabled(frozen(Float(1, 2))) and dr.grad_enabled(frozen(tracked([1, 2])))
        x, other = tracked([1, 2]), tracked([1, 2])
        with dr.suspend_grad():
            suspended = frozen(x)
        with dr.suspend_grad(x):
            chosen = frozen(x), frozen(other)
        assert list(map(dr.grad_enabled, (suspended, *chosen))) == [False, False, True]
    assert frozen.n_cached_recordings == 3


def test_backward_inside_accumulates(on):
    x = tracked([1.0, 2.0], on.ad.Float)
    frozen = dr.freeze(lambda scale: dr.backward(dr.sum(x * x * scale)))
    for step in range(1, 5):
        frozen(float(step))
        assert x.grad.tolist() == [step * (step + 1), 2 * step * (step + 1)]
    dr.clear_grad(x)
    frozen(1.0)
    assert x.grad.tolist() == [2, 4] and frozen.n_recordings == 2


def test_variables_made_inside():
    @dr.freeze
    def slopes(x, seed):
        dr.enable_grad(x)
        y = x * x * x
        dr.set_grad(x, seed)
        return y, dr.forward_to(y)

    for v in POINTS:
        x = Float(v)
        y, slope = slopes(x, 2.0)
        assert_allclose(slope, 6 * v * v, rtol=1e-5)
        assert_allclose(y.grad, 6 * v * v, rtol=1e-5)
        dr.backward(y)
        assert_allclose(x.grad, 3 * v * v, rtol=1e-5)
    assert slopes.n_recordings == 1


def test_traversals_that_leave_the_call_are_traced_each_time():
    backward, forward = dr.freeze(lambda y: dr.backward(y * y)), dr.freeze(lambda x: dr.forward(x))
    for _ in range(2):
        x = tracked([1, 2])
        backward(x)
    with pytest.warns(RuntimeWarning, match="moves gradients") as caught:
        for factor in (2, 3):
            x = tracked([1, 2])
            backward(x * factor)
            assert x.grad.tolist() == [2 * factor**2, 4 * factor**2]
            y = x * factor
            forward(x)
            assert y.grad.tolist() == [factor] * 2
    assert len(caught) == 2


class Triple(dr.CustomOp):
    def eval(self, x):
        return x * 3

    def backward(self):
        self.set_grad_in("x", self.grad_out() * 5)


def test_custom_operations():
    inside = dr.freeze(lambda x: dr.backward(dr.custom(Triple, x) * x))
    outside = dr.freeze(lambda x: dr.custom(Triple, x) * x)
    with pytest.warns(RuntimeWarning, match="CustomOp"):
        for v in POINTS:
            x = tracked(v)
            inside(x)
            dr.backward(outside(x))
            assert_allclose(x.grad, 16 * v, rtol=1e-5)
    assert inside.n_recordings == 1


@pytest.mark.parametrize("method", ["SGD", "Adam"])
def test_a_whole_optimiser_step(on, launches, method):
    def step(opt, x, y):
        loss = dr.mean(dr.square(opt["slope"] * x + opt["offset"] - y))
        dr.backward(loss)
        opt.step()
        return loss

    def train(step):
        opt = getattr(dr.opt, method)(0.1, {"slope": on.ad.Float(0), "offset": on.ad.Float(1)})
        losses = []
        for i, v in enumerate(POINTS * 2):
            opt.set_learning_rate(0.1 / (i + 1))
            losses.append(step(opt, on.Float(v), on.Float(3 * v))[0])
        return [*losses, opt["slope"][0], opt["offset"][0]]

    frozen = dr.freeze(step)
    assert_allclose(train(frozen), train(step), rtol=1e-6)
    assert frozen.n_recordings == 1


def test_a_captured_optimiser_with_tensors_descends_as_numpy_does():
    data = np.arange(6, dtype=np.float32).reshape(3, 2) / 4
    opt, weights = dr.opt.SGD(0.05, {"w": TensorXf(np.ones((2, 2)))}), np.ones((2, 2))

    @dr.freeze
    def step(batch):
        dr.backward(dr.sum(dr.square(batch @ opt["w"]), axis=None))
        opt.step()

    for _ in range(4):
        step(TensorXf(data))
        weights -= 0.1 * data.T @ data @ weights
    assert_allclose(opt["w"], weights, rtol=1e-5)
    assert step.n_recordings == 1
