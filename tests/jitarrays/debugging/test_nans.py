"""`debug_nans`."""

import inspect
import threading

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir import node
from jitarrays.llvm.ad import Array3f, Float, TensorXf, UInt


def get_message(function, *arguments):
    with pytest.raises(FloatingPointError) as caught, dr.debug_nans():
        function(*arguments)
    return str(caught.value)


def get_marked_location(function):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if '# source' in line)} "


def test_message_has_the_line_the_lane_and_the_operands(on):
    def compute(x):
        y = x - 2
        z = y / (y * 3)  # source
        return z + 1

    message = get_message(compute, on.Float(1, 5, 2))
    assert get_marked_location(compute) in message and "lane 2: div(0.0, 0.0)" in message


def test_inlined_fast_paths_are_checked():
    x = Float(1, np.inf)
    for _ in range(500):
        x - x
    assert "sub(inf, inf)" in get_message(lambda: x - x)


def scatter_infinities():
    dr.scatter_add(Float(np.inf, 0), -np.inf, UInt(0))


@pytest.mark.parametrize(
    "operation",
    [
        lambda: dr.log(Float(1, -1)),
        lambda: dr.acos(Float(2)),
        lambda: Float(-1, 2) ** 0.3,
        lambda: dr.normalize(Array3f(0, 0, 0)),
        lambda: dr.sum(Float(np.inf, -np.inf)),
        lambda: TensorXf([[np.inf, 1]]) @ TensorXf([[0], [1]]),
        lambda: dr.sqrt(TensorXf([[1, -1]])),
        lambda: dr.sqrt(Float(np.nan, -1)),
        lambda: dr.transforms.vmap(lambda row: dr.sqrt(row))(TensorXf([[1, -1], [1, 1]])),
        scatter_infinities,
    ],
)
def test_operations_that_make_a_nan(operation):
    assert __file__ in get_message(operation)


def test_existing_nans_and_discarded_intermediates_pass():
    x, earlier = Float(np.nan, 1, 4), dr.sqrt(Float(-1, 1, 1))
    with dr.debug_nans():
        y = dr.sqrt(x) + earlier + dr.sum(x)
        dr.eval(
            dr.select(x > 2, dr.nan, x),
            dr.gather(Float, x, UInt(0)),
            dr.safe_sqrt(-x),
            dr.full(Float, dr.nan, 3),
        )
    assert np.isnan(y.numpy()).all()


@pytest.mark.parametrize("traverse", [lambda x, y: dr.backward(y), lambda x, y: dr.forward(x)])
def test_derivative_names_the_primal_line(traverse):
    def differentiate():
        x = Float(1, 0)
        dr.enable_grad(x)
        y = dr.sqrt(x)
        zero = Float(1, 0) * y  # source
        traverse(x, dr.sqrt(zero))

    for _ in range(3):  # fills the cache of derivatives
        differentiate()
    message = get_message(differentiate)
    assert "the derivative of mul" in message and get_marked_location(differentiate) in message


@dr.syntax
def count_down(x, iteration_count):
    i, total = UInt(0), Float(0)
    while dr.hint(i < iteration_count, mode="symbolic"):
        if x != 1:
            total += dr.sqrt(x) + dr.log(abs(x - 1)) * 0  # source
        x = x - 1
        i += 1
    return total


def test_loops_check_only_active_lanes():
    expected = count_down(Float(3, 0), UInt(4, 1)).numpy()
    with dr.debug_nans():
        total = count_down(Float(3, 0), UInt(4, 1))
    np.testing.assert_allclose(total.numpy(), expected, rtol=1e-6)
    message = get_message(count_down, Float(3, 0), UInt(4, 2))
    assert get_marked_location(count_down) in message and "lane 1: sqrt(-1.0)" in message


def take_root(x):
    y = dr.sqrt(x * x)  # source
    return y + 1


def subtract_and_take_root(carry, x):
    difference = carry - x
    return dr.sqrt(difference), carry  # source


@pytest.mark.parametrize("row_length", [2, 300])
def test_vmap_names_the_line_in_the_function(row_length):
    def reduce_row(row):
        logarithms = dr.log(row)  # source
        return dr.sum(logarithms)

    message = get_message(dr.transforms.vmap(reduce_row), TensorXf(-np.ones((3, row_length))))
    assert get_marked_location(reduce_row) in message and "log(-1.0)" in message


def test_scan_names_the_line_and_the_iteration():
    message = get_message(dr.transforms.scan, subtract_and_take_root, TensorXf(5.0), TensorXf([1, 3, 1]))
    assert get_marked_location(subtract_and_take_root) in message
    assert "iteration 1" in message and "sqrt(-1.0)" in message


def test_derivative_of_scan_names_the_line_in_the_body():
    def compute_loss(xs):
        return dr.transforms.scan(lambda carry, x: (carry + take_root(x), None), TensorXf(0.0), xs)[0]

    message = get_message(dr.grad(compute_loss), TensorXf([1, 2, 0, 3]))
    assert get_marked_location(take_root) in message and "a derivative in iteration 2" in message


def test_frozen_function_is_checked_and_replays_afterwards():
    @dr.freeze
    def compute(x):
        return dr.log(x)  # source

    compute(Float(1, 2))
    assert get_marked_location(compute.f) in get_message(compute, Float(1, -2))
    assert np.isnan(compute(Float(1, -2))[1]) and compute.n_recordings == 1


def test_other_threads_and_later_code_are_not_checked():
    results = []
    thread = threading.Thread(target=lambda: results.append(dr.sqrt(Float(-1, -1))[0]))
    with dr.debug_nans(), dr.debug_nans():
        thread.start()
        thread.join()
    assert np.isnan(results).tolist() == [True]
    assert node.allocate_node is node.Node and not hasattr((Float(1, 2) + 1).node, "source_location")


def test_index_errors_are_left_to_evaluation():
    with dr.debug_nans():
        y = dr.gather(Float, Float(1, 2), UInt(0, 5)) + 1
        with pytest.raises(IndexError):
            dr.eval(y)
