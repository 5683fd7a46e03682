"""What a training loop keeps holds its values, and not the batches that they came from."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from codegen.ir.node import Node
from jitarrays.arrays import retention
from jitarrays.llvm.ad import Array2f, Float, TensorXf, UInt32
from jitarrays.transforms import grad

BATCH_SIZE = 300_007
STEP_COUNT = 60
MAX_BUFFER_COUNT = 20


@pytest.fixture(autouse=True)
def _reset_collector(monkeypatch):
    """Forget the memory peak of earlier tests."""
    monkeypatch.setattr(retention, "_collector", retention._Collector())
    monkeypatch.setattr(retention, "_GROWTH_DIVISOR", 1 << 30)


def count_buffers(size=BATCH_SIZE):
    return len({id(x.buffer) for x in gc.get_objects() if type(x) is Node and x.size == size and x.buffer})


def create_batch(step):
    return Float(np.full(BATCH_SIZE, step, np.float32))


def generate_losses():
    """Each step moves the parameters onto the batch, so every loss is 1."""
    optimizer = dr.opt.SGD(BATCH_SIZE / 2, {"x": create_batch(-1)})
    for step in range(STEP_COUNT):
        loss = dr.mean(dr.square(optimizer["x"] - create_batch(step)))
        dr.backward(loss)
        optimizer.step()
        yield loss


@pytest.mark.parametrize("convert", [dr.detach, Float], ids=["detached", "tracked"])
def test_loss_history(convert):
    history = list(map(convert, generate_losses()))
    assert count_buffers() < MAX_BUFFER_COUNT
    assert_allclose([loss[0] for loss in history], 1, rtol=1e-3)
    assert dr.grad_enabled(history[0]) == (convert is Float)


@pytest.mark.parametrize("convert", [dr.detach, Float], ids=["detached", "tracked"])
def test_running_total(convert):
    total = sum(map(convert, generate_losses()))
    assert count_buffers() < MAX_BUFFER_COUNT
    assert_allclose(total[0], STEP_COUNT, rtol=1e-3)


@pytest.mark.parametrize("kind", ["flat", "vector", "tensor", "mask only", "empty"])
def test_selection_history(kind):
    table, history = dr.arange(Float, BATCH_SIZE), []
    for step in range(STEP_COUNT):
        batch = Float(np.arange(BATCH_SIZE, dtype=np.float32) - step)
        mask = abs(batch - 1) < (0 if kind == "empty" else 1.5)
        sources = {"vector": Array2f(batch, batch * 2), "tensor": TensorXf(batch), "mask only": table}
        history.append(sources.get(kind, batch)[mask])
    assert count_buffers() < MAX_BUFFER_COUNT
    expected = {"vector": [[0, 1, 2], [0, 2, 4]], "mask only": [5, 6, 7], "empty": []}.get(kind, [0, 1, 2])
    assert history[5].numpy().tolist() == expected
    if kind == "flat":  # it still combines with an array of the full width
        assert list(history[6] + table) == [6, 8, 10]


def test_selection_history_keeps_gradients():
    weight, history = Float(2), []
    dr.enable_grad(weight)
    for step in range(12):
        batch = create_batch(step)
        history.append((batch * weight)[dr.arange(UInt32, BATCH_SIZE) < 2])
    dr.backward(dr.sum(history[3]))
    assert weight.grad[0] == 6


def test_selection_history_of_a_training_loop():
    optimizer, history = dr.opt.SGD(BATCH_SIZE / 2, {"x": create_batch(-1)}), []
    for step in range(STEP_COUNT):
        error = optimizer["x"] - create_batch(step)
        history.append(error[dr.arange(UInt32, BATCH_SIZE) < 2])
        dr.backward(dr.mean(dr.square(error)))
        optimizer.step()
    assert count_buffers() < MAX_BUFFER_COUNT
    assert_allclose(history[3].numpy(), [-1, -1], rtol=1e-3)


def test_accumulated_gradient():
    weights = create_batch(1)
    dr.enable_grad(weights)
    for step in range(STEP_COUNT):
        dr.backward(weights * create_batch(step))
    assert count_buffers() < MAX_BUFFER_COUNT
    assert weights.grad[0] == sum(range(STEP_COUNT))


def test_descent_with_nested_transforms():
    parameter = Float(0)
    for step in range(STEP_COUNT):
        batch = create_batch(step)
        parameter -= grad(lambda p, x: dr.mean(grad(lambda x: p * x * x)(x)))(parameter, batch)
    assert count_buffers() < MAX_BUFFER_COUNT
    assert_allclose(parameter[0], -2 * sum(range(STEP_COUNT)), rtol=1e-4)


def test_a_gradient_that_can_still_be_read_survives():
    weight, total = Float(1), 0
    dr.enable_grad(weight)
    for step in range(20):
        total += dr.mean(weight * create_batch(step))
        dr.eval(total)
    dr.backward(total)
    assert_allclose(weight.grad[0], sum(range(20)), rtol=1e-4)


def test_an_index_error_waits_for_the_read():
    target = Float(0, 0)
    dr.scatter_add(target, create_batch(1), UInt32(2))
    history = [dr.detach(loss) for loss in generate_losses()]
    with pytest.raises(IndexError):
        target.numpy()
    assert len(history) == STEP_COUNT


@pytest.mark.parametrize("evaluates_each_row", [False, True])
def test_row_recurrence_keeps_no_past_versions(evaluates_each_row):
    rate = TensorXf(0.99)
    dr.enable_grad(rate)
    rows = dr.ones(TensorXf, (STEP_COUNT, 5003))
    for index in range(1, STEP_COUNT):
        rows[index] = rows[index - 1] * rate
        if evaluates_each_row:
            dr.eval(rows)
    assert_allclose(rows[-1, 0].item(), 0.99 ** (STEP_COUNT - 1), rtol=1e-4)
    dr.backward(rows[:, 0])
    assert_allclose(rate.grad.item(), sum(n * 0.99 ** (n - 1) for n in range(STEP_COUNT)), rtol=1e-4)
    assert count_buffers(rows.size) < MAX_BUFFER_COUNT


def test_column_recurrence_keeps_no_past_versions():
    rate = TensorXf(0.99)
    dr.enable_grad(rate)
    columns = dr.ones(TensorXf, (5009, STEP_COUNT))
    for index in range(1, STEP_COUNT):
        columns[:, index] = columns[:, index - 1] * rate
    assert_allclose(columns[0, -1].item(), 0.99 ** (STEP_COUNT - 1), rtol=1e-4)
    dr.backward(columns[0])
    assert_allclose(rate.grad.item(), sum(i * 0.99 ** (i - 1) for i in range(STEP_COUNT)), rtol=1e-4)
    assert count_buffers(columns.size) < MAX_BUFFER_COUNT


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("part", [slice(None), slice(1, -1), slice(None, None, -1), slice(None, None, 2)])
def test_recurrence_along_any_axis_has_exact_values_and_gradients(axis, part):
    def get_key(step, other):
        return tuple(np.roll(np.array([step, other, slice(None)]), axis))

    def simulate(states):
        for step in range(2, 16):
            states[get_key(step, part)] = (
                states[get_key(step - 1, part)] ** 2 * 0.5 + states[get_key(0, part)]
            )
            if step % 5 == 0:
                states[get_key(slice(step - 1, step + 1), 0)] *= states[get_key(slice(0, 2), 1)]
        return states

    initial, direction = np.random.default_rng(axis).uniform(0.1, 0.4, (2, *np.roll([16, 4, 8], axis)))
    x = dr.llvm.ad.TensorXf64(initial)
    dr.enable_grad(x)
    states = simulate(x * 1)
    dr.backward(states)
    expected = simulate(initial + 1e-30j * direction)
    assert_allclose(states.numpy(), expected.real, rtol=1e-12)
    assert_allclose(np.vdot(x.grad.numpy(), direction), expected.imag.sum() * 1e30, rtol=1e-12)


def test_partitions_of_a_long_row_recurrence_free_their_versions(monkeypatch):
    monkeypatch.setattr(retention, "_MIN_GROWTH_BYTES", 1 << 60)
    increment, rows = TensorXf(1), dr.zeros(TensorXf, (2003, 3))
    dr.enable_grad(increment)
    for index in range(1, len(rows)):
        rows[index] = rows[index - 1] + increment
    dr.eval(rows)
    assert count_buffers(rows.size) < MAX_BUFFER_COUNT
    assert rows.numpy()[:, 0].tolist() == list(range(len(rows)))
