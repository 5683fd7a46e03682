"""Each program is differentiated to second order, and compared with finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.transforms import grad, jvp

STEPS = [0, 1, 4, 2, 3]


def repeat(on, body, *state, count=None):
    count = on.UInt32(STEPS) if count is None else count
    return dr.while_loop(
        (on.UInt32(0), *state), lambda i, *_: i < count, lambda i, *s: (i + 1, *body(i, *s))
    )[1:]


def recurrence(on, x):
    a, b = repeat(on, lambda i, a, b: (dr.sin(a) * x + b, a * 0.5), x * x, on.Float64(1))
    return a * b


def exit_by_value(on, x):
    return dr.while_loop((x + 0.1,), lambda y: y < 3, lambda y: (y * 1.3 + x * x,))[0]


def shared_parameter(on, x):
    p = dr.sum(x)
    return repeat(on, lambda i, y: (dr.cos(y * p),), on.Float64(1))[0]


def gathers(on, x):
    table = x * x
    return repeat(on, lambda i, y: (y * dr.gather(on.Float64, table, i) + table,), x)[0]


def splats(on, x):
    image = x * 2
    repeat(on, lambda i, y: dr.scatter_add(image, y * y, i) or (y * x,), x)
    return image * image


def own_cells(on, x):
    cells, own = dr.repeat(x, 2), dr.arange(on.UInt32, 5) * 2

    def body(i):
        dr.scatter(cells, dr.sin(dr.gather(on.Float64, cells, own + i % 2)) * x, own + (i + 1) % 2)
        return ()

    repeat(on, body)
    return cells


def nested(on, x):
    def outer(i, y):
        inner = repeat(on, lambda k, z: (dr.sin(z) + y * dr.gather(on.Float64, x, k),), y, count=i + 1)[0]
        return (dr.if_stmt((inner,), inner > 1, dr.sqrt, lambda z: z * x),)

    return repeat(on, outer, x)[0]


def nested_splats(on, x):
    image = dr.zeros(on.Float64, 4)

    def outer(i, y):
        return repeat(on, lambda k, z: dr.scatter_add(image, z * z, k) or (z * x,), y, count=i)

    repeat(on, outer, x)
    return image


def local_stack(on, x):
    stack = dr.alloc_local(on.Float64, 5, x * x)

    def body(i):
        stack[i + 1] = dr.sin(stack[i]) * stack[4]
        return ()

    repeat(on, body)
    return stack[on.UInt32(STEPS)] * stack[1]


def inner_local(on, x):
    def body(i, y):
        own = dr.alloc_local(on.Float64, 2, x)
        own[i % 2] = y * y
        return (dr.sin(own[0] * own[1]),)

    return repeat(on, body, x)[0]


PROGRAMS = [
    recurrence, exit_by_value, shared_parameter, gathers, splats, own_cells, nested, nested_splats,
    local_stack, inner_local,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_two_orders_in_both_modes(on, program):
    Float64 = on.ad.Float64
    point, direction = np.array([0.3, 0.9, 0.7, 1.1, 0.5]), np.array([1, -2, 0.5, 1.5, -1])

    def loss(x):
        return dr.sum(dr.sin(program(on.ad, x)))

    def slope(function):
        ahead, behind = (function(Float64(point + h * direction)).numpy() for h in (1e-6, -1e-6))
        return (ahead - behind) / 2e-6

    x, v = Float64(point), Float64(direction)
    first, second = slope(loss), slope(grad(loss))
    assert_allclose(grad(loss)(x).numpy() @ direction, first, rtol=1e-6)
    assert_allclose(jvp(loss, (x,), (v,))[1].numpy(), first, rtol=1e-6)
    assert_allclose(jvp(grad(loss), (x,), (v,))[1].numpy(), second, rtol=1e-5, atol=1e-7)
    assert_allclose(grad(lambda x: dr.dot(grad(loss)(x), v))(x).numpy(), second, rtol=1e-5, atol=1e-7)


def test_a_trajectory_may_be_long(on):
    x = on.ad.Float64(1.001, 0.999)
    slope = grad(lambda x: repeat(on.ad, lambda i, y: (y * x,), 1.0 + 0 * x, count=on.UInt32(3, 300))[0])(x)
    assert_allclose(slope.numpy(), [3 * 1.001**2, 300 * 0.999**299])


def test_only_results_that_depend_on_tracked_inputs_are_tracked(on):
    Float = on.ad.Float
    x = Float(2)
    dr.enable_grad(x)
    results = repeat(on.ad, lambda i, a, b, c: (b, b * x, c + 1), Float(0), Float(1), Float(0))
    assert [dr.grad_enabled(result) for result in results] == [True, True, False]


@pytest.mark.parametrize("mode", ["symbolic", "evaluated"])
def test_backward_within_the_body(on, mode):
    Float = on.ad.Float
    base, table = Float(2), Float(1, 2, 3)
    dr.enable_grad(base, table)
    weight = base * base

    def body(i):
        dr.backward(weight * dr.gather(Float, table, i))
        return (i + 1,)

    dr.while_loop((on.ad.UInt32(0, 1, 5),), lambda i: i < 3, body, mode=mode)
    assert (list(base.grad), list(table.grad)) == ([44], [4, 8, 8])


def test_gradients_of_a_field_within_the_body(on):
    def stateful(p):
        p = dr.detach(p)
        dr.enable_grad(p)
        dr.backward(p * p)
        return p.grad

    for slope in stateful, grad(lambda p: p * p):
        (x,) = repeat(on.ad, lambda i, x, slope=slope: (x - 0.25 * slope(x),), on.ad.Float(16))
        assert list(x) == [16 / 2**n for n in STEPS]


def test_a_derivative_that_hangs_on_an_atomic_is_refused(on):
    def compact(x):
        counter, out = on.ad.UInt32(0), dr.zeros(on.ad.Float, 10)
        repeat(on.ad, lambda i: dr.scatter(out, x, dr.scatter_inc(counter, 0)) or ())
        return out

    with pytest.raises(RuntimeError, match="mode='evaluated'"):
        grad(compact)(on.ad.Float(1, 2, 3, 4, 5))
