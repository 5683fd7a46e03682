"""Storing a value against computing it again."""

import numpy as np
import pytest

import jitarrays as dr
from codegen.cuda.partition import partition_lanes
from codegen.ir import elementary, memory, ops
from codegen.ir.dtypes import FLOAT32
from codegen.llvm.work_partition import partition_launch
from codegen.runtime.evaluate import list_kernels
from jitarrays.llvm.ad import TensorXf64
from tests.codegen.support import draw_integers, evaluate_node


def costly(x):
    return elementary.ERF(elementary.SIN(elementary.LOG(elementary.EXP(x))))


def computing(launches, op):
    return sum(any(node.op is op for node in launch.work.nodes) for launch in launches)


def test_a_live_node_is_not_stored_for_that_alone():
    middle = costly(draw_integers(99, 5, FLOAT32))
    evaluate_node(middle + 1)
    assert middle.buffer is None


def test_a_costly_value_is_stored_when_a_second_evaluation_needs_it(launches):
    middle = costly(draw_integers(99, 5, FLOAT32))
    for i in range(1, 6):
        evaluate_node(middle + i)
    assert computing(launches, elementary.ERF) == 2


def test_a_cheap_value_is_never_stored():
    middle = draw_integers(99) * 3
    for i in range(1, 6):
        evaluate_node(middle + i)
    assert middle.buffer is None


def test_within_one_evaluation_only_costly_values_pass_between_kernels(launches):
    for middle, op, kernels in (
        (costly(draw_integers(99, 5, FLOAT32)), elementary.ERF, 1),
        (-draw_integers(99), ops.NEG, 2),
    ):
        launches.clear()
        evaluate_node(middle - memory.reduce(ops.MAXIMUM, middle))
        assert (len(launches), computing(launches, op)) == (2, kernels)


def test_a_growing_chain_is_cut_so_that_kernels_repeat(cold):
    state = draw_integers(99)
    expected = evaluate_node(state)
    for _ in range(100):
        state, expected = state * 1664525 + 1013904223, expected * 1664525 + 1013904223
        np.testing.assert_array_equal(evaluate_node(state >> 8), expected >> 8)
    assert cold.kernels == 100
    assert cold.compilations <= 8


def compute_squared_distances(x, y):
    return np.sum((x[:, None] - y) ** 2, axis=-1)


@pytest.mark.parametrize(
    "compute_sums",
    [
        lambda x, y: np.sum(np.exp(-compute_squared_distances(x, y)), axis=1),
        lambda x, y: np.exp(-compute_squared_distances(x, y)) @ y,
        lambda x, y: np.mean(np.exp(-compute_squared_distances(x, y))),
    ],
)
def test_a_huge_broadcast_is_not_stored_for_its_gradient(launches, monkeypatch, compute_sums):
    monkeypatch.setattr(memory, "HUGE_BROADCAST_SIZE", 500_000)
    x, y, direction = np.random.default_rng(0).normal(size=(3, 751, 3))
    tensors = TensorXf64(x), TensorXf64(y)
    dr.enable_grad(tensors)
    loss = np.sum(compute_sums(*tensors) ** 2)
    np.testing.assert_allclose(loss.item(), np.sum(compute_sums(x, y) ** 2))
    dr.backward(loss)
    slope = np.sum(tensors[1].grad.numpy() * direction)
    assert max(launch.bytes_written for launch in launches) < 751**2
    np.testing.assert_allclose(slope, np.sum(compute_sums(x, y + 1e-20j * direction) ** 2).imag * 1e20)


def test_a_broadcast_may_pass_the_size_limit_until_its_short_axis_is_reduced():
    points = TensorXf64(np.zeros((50_000, 3)))
    copy, reduction = list_kernels([np.sum(compute_squared_distances(points, points), axis=1).array.node])
    assert [store.op.name for store in copy.stores] == ["gather"] * 3  # the points' columns, made dense
    assert [axis for _, axis in reduction.reductions] == ["rows"]
    with pytest.raises(ValueError, match="cannot have 7500000000 elements"):
        dr.eval(points[:, None] - points)


def test_partial_results_of_a_huge_reduction_take_little_memory():
    points = TensorXf64(np.zeros((50_000, 3)))
    _, kernel = list_kernels([np.sum(compute_squared_distances(points, points), axis=0).array.node])
    ((_, cpu_count),) = partition_launch(kernel, 20, 0, 50_000**2, (50_000, 50_000)).outputs
    gpu_shape = partition_lanes((1, 50_000, 50_000), kernel.axis, 4, 200_000, False).partials
    assert max(cpu_count, np.prod(gpu_shape)) < 3e6
