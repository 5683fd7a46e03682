"""Derivatives of the tables that symbolic loops read, and of the arrays that they overwrite."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.testing import check_grads
from jitarrays.transforms import grad, jvp, vjp


@pytest.mark.parametrize("name", ["Float", "Float16"])
@pytest.mark.parametrize("is_in_state", [False, True])
def test_table_lookups(on, name, is_in_state):
    table_type = getattr(on.ad, name)

    def sum_squares(table):
        def body(index, total, *state):
            element = on.ad.Float(dr.gather(table_type, state[0] if state else table, index))
            return index + 1, total + element * element, *state

        state = on.ad.UInt32(1, 3), on.ad.Float(0), *[table] * is_in_state
        return dr.while_loop(state, lambda index, *_: index < 4, body)[1]

    table = table_type(1, 2, 3, 4, 5)
    assert grad(sum_squares)(table).tolist() == [0, 4, 6, 16, 0]
    assert jvp(sum_squares, (table,), (1,))[1].tolist() == [18, 8]
    assert grad(lambda x: grad(sum_squares)(x))(table).tolist() == [0, 2, 2, 4, 0]


def test_half_precision_gradients_accumulate_in_float32():
    ad = dr.llvm.ad

    def add_repeatedly(x):
        body = lambda i, total: (i + 1, total + ad.Float(x))  # noqa: E731
        return dr.while_loop((ad.UInt32(0), ad.Float(0)), lambda i, _: i < 4096, body)[1]

    assert grad(add_repeatedly)(ad.Float16(1)).tolist() == [4096]


@pytest.mark.parametrize("is_nested", [False, True])
def test_only_the_lane_whose_value_stays_gets_the_derivative(on, is_nested):
    ad = on.ad
    lane = dr.arange(ad.UInt32, 70)

    def scatter_squares(x):
        target = dr.zeros(ad.Float, 6)

        def write(i):
            dr.scatter(target, x * x, (lane + i) % 5)
            return (i + 1,)

        def repeat(body):
            return dr.while_loop((0 * lane,), lambda i: i <= lane % 3, body)

        repeat((lambda i: (repeat(write), (i + 1,))[1]) if is_nested else write)
        return target

    x = ad.Float(lane + 1)
    squares, pull_back = vjp(scatter_squares, x)
    winners = np.sqrt(squares.numpy()[:5]).astype(int)
    assert pull_back(1)[0].tolist() == np.bincount(winners - 1, 2 * winners, 70).tolist()
    squares, tangents = jvp(scatter_squares, (x,), (1,))
    assert tangents.tolist() == (2 * np.sqrt(squares.numpy())).tolist()
    assert dr.sum(grad(lambda x: grad(scatter_squares)(x))(x))[0] == 10


def test_second_derivative_of_a_local_array_that_a_later_loop_overwrites():
    ad = dr.llvm.ad

    def iterate(step, value):
        state = dr.zeros(ad.UInt32, 2), value
        return dr.while_loop(state, lambda i, _: i < 2, lambda i, y: (i + 1, step(i, y)))[1]

    def compute(x):
        local = dr.alloc_local(ad.Float64, 2, value=x)

        def overwrite(i, y):
            local[i] = y
            return dr.sin(y) * local[0]

        return iterate(overwrite, iterate(lambda i, y: y * local[i], x))

    check_grads(compute, (ad.Float64(0.7, 1.1),), modes=("rev",))


def test_reverse_mode_over_the_tangent_of_nested_loops_that_scatter():
    ad = dr.llvm.ad
    lane = dr.arange(ad.UInt32, 3)

    def accumulate_cubes(x):
        target = x * x

        def add_cubes(i):
            dr.scatter_add(target, x * x * x, lane)
            return (i + 1,)

        def repeat(body):
            return dr.while_loop((0 * lane,), lambda i: i < 2, body)

        repeat(lambda i: (repeat(add_cubes), (i + 1,))[1])
        return target

    def add_tangent(x):
        value, tangent = jvp(accumulate_cubes, (x,), (1,))
        return value + tangent

    x = np.array([1, 2, 3])
    assert grad(add_tangent)(ad.Float(x)).tolist() == ((2 * x + 12 * x**2) + (2 + 24 * x)).tolist()
