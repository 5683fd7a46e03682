"""The entry point of a hot plan accepts only the graphs for which that plan is valid."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jitarrays as dr
from codegen.runtime import evaluate, specialization
from codegen.runtime.signature import Signature
from jitarrays.llvm import Float, Float64, UInt32

STEP_COUNT = 6  # after which a plan is hot


@pytest.fixture(autouse=True)
def signatures(monkeypatch, no_graph_collection):
    """Gets an item for each evaluation that takes the general path."""
    calls = []
    monkeypatch.setattr(specialization, "MIN_RUN_COUNT", 3)
    monkeypatch.setattr(evaluate, "Signature", lambda *args: calls.append(None) or Signature(*args))
    evaluate._plans.clear()
    return calls


def make_data(size):
    return np.arange(size, dtype=np.float32) % 100 + 1


def test_alternating_plans_skip_the_general_path(on, signatures):
    x, expected = on.Float(make_data(5)), make_data(5)
    for step in range(2 * STEP_COUNT):
        signatures.clear()
        x, expected = x * 0.5 + step, expected * np.float32(0.5) + step
        dr.eval(x)
        assert dr.max(x)[0] == expected.max()
    assert not signatures
    assert_array_equal(x.numpy(), expected)


def test_results_that_are_kept_are_not_overwritten():
    x = Float(make_data(7))
    results = []
    for step in range(4 * STEP_COUNT):
        dr.eval(y := x + step)
        results += [(step, y if step % 2 else y.numpy())] * (step % 3 == 0)
    for step, y in results:
        assert_array_equal(np.asarray(y), make_data(7) + step)


@pytest.mark.parametrize("sizes", [(5, 5), (9, 9), (20_000, 20_000), (1, 5), (5, 1), (1, 1), (0, 0), (0, 1)])
@pytest.mark.parametrize("cls", [Float, Float64])
@pytest.mark.parametrize(
    "formula",
    [lambda x, y: x * 2 + y, lambda x, y: x * 2 - y, lambda x, y: x * 2 + x, lambda x, y: x * y + 2],
)
def test_another_graph_gets_its_own_result(formula, cls, sizes):
    for _ in range(STEP_COUNT):
        dr.eval(Float(make_data(5)) * 3 + Float(make_data(5)))
    x, y = make_data(sizes[0]), -make_data(sizes[1])
    assert_array_equal(formula(cls(x), cls(y)).numpy(), formula(x, y))


EXPRESSIONS = [
    lambda x, y: np.sum(x, axis=1),
    lambda x, y: np.where(x > 3, x, y),
    lambda x, y: np.concatenate([x, y]),
    lambda x, y: x[1:].T,
    lambda x, y: x @ y.T,
    lambda x, y: np.cumsum(x, axis=0),
    lambda x, y: np.clip(x, y, y),
]


@pytest.mark.parametrize("hot_expression", EXPRESSIONS)
def test_a_graph_with_other_kinds_of_node_is_rejected(hot_expression):
    data = make_data(35).reshape(5, 7), -make_data(35).reshape(5, 7)
    x, y = map(dr.llvm.TensorXf, data)
    mask = dr.llvm.TensorXb(data[0] > 3)
    for expression in EXPRESSIONS:
        for _ in range(STEP_COUNT):
            hot_expression(x, y).numpy()
        assert_array_equal(np.where(mask, x, y).numpy(), EXPRESSIONS[1](*data))
        hot_expression(x, y).numpy()
        assert_array_equal(expression(x, y).numpy(), expression(*data))


def test_numbers_that_were_equal_may_differ():
    data = np.arange(50, dtype=np.uint32)
    i = UInt32(data)
    for first, second in [(7, 7)] * STEP_COUNT + [(7, 9), (8, 8)]:
        actual = (i * 3 % first + i // first) * (i * 3 % second + i // second)
        assert_array_equal(
            actual.numpy(), (data * 3 % first + data // first) * (data * 3 % second + data // second)
        )


def test_a_failed_check_raises_and_the_next_step_works(on):
    x, i = on.Float(make_data(4)), on.UInt32(0, 1, 2)
    for offset in [0] * STEP_COUNT + [2, 1]:
        y = dr.gather(on.Float, x, i + offset)
        if offset == 2:
            with pytest.raises(IndexError, match="index 4"):
                y.numpy()
        else:
            assert_array_equal(y.numpy(), make_data(4)[offset : offset + 3])


@pytest.mark.parametrize("keeps_counter", [False, True])
def test_a_loop_stores_the_results_that_are_alive(keeps_counter, launches):
    limits = UInt32(1, 2, 3)
    for step in range(STEP_COUNT + 1):
        launches.clear()
        counter, total = dr.while_loop(
            (UInt32(0), Float(1)), lambda i, _: i < limits, lambda i, x: (i + 1, x * 2)
        )
        if (step < STEP_COUNT) == keeps_counter:
            counter = limits
        assert list(total) == [2, 4, 8]
        assert list(counter) == [1, 2, 3]
        assert launches.kernels == 1


def test_a_scatter_stays_in_place(signatures):
    x, addresses = Float(np.zeros(1 << 16, np.float32)), set()
    for step in range(2 * STEP_COUNT):
        signatures.clear()
        dr.scatter_add(x, 1, dr.arange(UInt32, 3) + step)
        dr.eval(x)
        addresses.add(x.node.buffer.address)
    assert not signatures
    assert len(addresses) == 1
    assert_array_equal(x.numpy()[: 2 * STEP_COUNT + 2], np.convolve(np.ones(2 * STEP_COUNT), np.ones(3)))


def test_work_that_two_evaluations_share_is_still_stored():
    x = Float(make_data(5))
    for _ in range(2 * STEP_COUNT):
        shared = dr.exp(dr.sin(x))
        dr.eval(shared + 1)
        assert shared.node.buffer is None
        dr.eval(shared + 2)
        assert shared.node.buffer is not None
