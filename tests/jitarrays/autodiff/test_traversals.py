import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr


@pytest.fixture
def tracked(on):
    def make(*values):
        x = on.ad.Float(*values)
        dr.enable_grad(x)
        return x

    return make


def test_a_broadcast_input_gets_the_sum(tracked):
    a, x = tracked(2), tracked(1, 2, 3)
    dr.backward(dr.sum(a * x * x))
    assert (list(a.grad), list(x.grad)) == ([14], [4, 8, 12])


def test_a_second_backward_adds_unless_edges_are_cleared(tracked):
    x = tracked(1, 2)
    shared = x * x
    dr.backward(shared * 2)
    dr.backward(shared * 3, flags=dr.ADFlag.Default)
    assert list(x.grad) == [10, 20]
    dr.backward(shared * 4)
    assert list(x.grad) == [10, 20]


def test_forward_leaves_tangents_at_the_outputs(tracked):
    x, other = tracked(1, 2), tracked(5)
    inner = x * x
    y, z = inner * other, dr.sum(inner)
    dr.forward(x)
    assert [list(v.grad) for v in (y, z, inner, x)] == [[10, 20], [6], [0, 0], [0, 0]]
    dr.backward(y)  # the tangent at y is no cotangent
    assert list(x.grad) == [10, 20]


def test_seeds_that_the_user_sets(tracked):
    x, w = tracked(1, 2), tracked(3)
    y = x * w
    y.grad = [1, 10]
    assert list(dr.backward_to(x)) == [3, 30]
    assert list(w.grad) == [0]
    dr.set_grad(x, 1)
    dr.accum_grad(x, 1)
    dr.set_grad(w, 1)
    assert list(dr.forward_to(y)) == [7, 8]


def test_traverse_can_keep_interior_gradients(tracked):
    x = tracked(1, 2)
    inner = x * 3
    y = inner * inner
    dr.set_grad(y, 1)
    dr.enqueue(dr.ADMode.Backward, y)
    dr.traverse(dr.ADMode.Backward, dr.ADFlag.ClearNone)
    assert [list(v.grad) for v in (y, inner, x)] == [[1, 1], [6, 12], [18, 36]]


def test_an_untracked_argument_is_refused(on):
    with pytest.raises(RuntimeError, match="enable_grad"):
        dr.backward(on.ad.Float(1))
    dr.backward(on.ad.Float(1), flags=dr.ADFlag.AllowNoGrad)


def test_suspending_and_resuming(tracked):
    a, b = tracked(2), tracked(3)
    with dr.suspend_grad():
        assert not dr.grad_enabled(a, a * b)
        with dr.resume_grad(a):
            only_a = dr.lerp(a, b, a) + dr.square(b)
    with dr.suspend_grad(a):
        only_b = a * b * b
    with dr.suspend_grad(when=False):
        assert dr.grad_enabled(a * 2)
    dr.backward(only_a + only_b)
    assert (a.grad[0], b.grad[0]) == (0, 12)


def test_detach_and_replace_grad(on, tracked):
    x = tracked(1.4, 2.6)
    y = dr.replace_grad(dr.round(x), x * 2) * dr.detach(x)
    assert type(dr.detach(x, preserve_type=False)) is on.Float
    dr.backward(y)
    assert_allclose([y.numpy(), x.grad.numpy()], [[1.4, 7.8], [2.8, 5.2]], rtol=1e-6)


def test_an_untaken_infinite_slope_is_harmless(tracked):
    x = tracked(0, 4)
    dr.backward(dr.select(x > 0, dr.sqrt(x), 0), create_graph=True)
    first = x.grad
    assert list(first) == [0, 0.25]
    dr.set_grad(x, 1)
    assert list(dr.forward_to(first)) == [0, -1 / 32]


def test_ties_share_the_gradient(tracked):
    x = tracked(3, 1, 3)
    dr.backward(dr.max(x))
    assert list(x.grad) == [0.5, 0, 0.5]


def test_only_the_value_that_stays_gets_a_gradient(on, tracked):
    target, values = tracked(1, 1), tracked(5, 6, 7)
    result = target * 1
    dr.scatter(result, values, on.UInt32(0, 0, 0))
    dr.backward(result)
    assert list(target.grad) == [0, 1]
    assert list(values.grad) == [value == result[0] for value in (5, 6, 7)]


def test_a_loss_and_all_its_gradients_take_one_pass(tracked, on, launches):
    a, b, x = tracked(2), tracked(3), dr.linspace(on.ad.Float, 0, 1, 100)
    loss = dr.sum(dr.square(a * x + b))
    dr.backward(loss)
    dr.eval(loss, gradients := (a.grad, b.grad))
    line = 2 * np.linspace(0, 1, 100) + 3
    assert_allclose([g[0] for g in gradients], [(line * (line - 3)).sum(), 2 * line.sum()], rtol=1e-5)
    assert launches.kernels == 1


@pytest.mark.parametrize(
    "traverse", [lambda x, y: dr.backward(y, create_graph=True), lambda x, y: dr.forward(x)]
)
def test_gradients_make_no_reference_cycles(tracked, traverse):
    gc.disable()
    try:
        x = tracked(1, 2, 3)
        y = dr.select(x > 1, dr.exp(x), x)
        traverse(x, y)
        buffer = weakref.ref(x.node.buffer)
        del x, y
        assert buffer() is None
    finally:
        gc.enable()


class Scaled(dr.CustomOp):
    def eval(self, x, factor, implicit):
        self.x, self.factor, self.implicit = x, factor, implicit[0]
        return x * factor

    def forward(self):
        self.set_grad_out(self.grad_in("x") * 10 + self.grad_in("factor"))

    def backward(self):
        self.set_grad_in("x", self.grad_out() * 10)
        self.set_grad_in("factor", self.grad_out() * self.x)


def test_a_custom_op_in_both_modes(tracked, launches):
    for _ in range(2):
        launches.clear()
        x, factor = tracked(1, 2), tracked(3)
        y = dr.custom(Scaled, x, factor=factor, implicit=[None])
        dr.backward(y * 2)
        assert (list(y), list(x.grad), list(factor.grad)) == ([3, 6], [20, 20], [6])
    assert launches.compilations == 0
    dr.forward(x)
    assert list(y.grad) == [10, 10]
    dr.clear_grad((x, factor))
    dr.backward(y, create_graph=True)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        dr.backward(factor.grad)


def test_a_custom_op_with_an_implicit_input(tracked):
    base = tracked(2)
    weight = base * 3

    class Weighted(dr.CustomOp):
        def eval(self, x):
            self.add_input(weight)
            self.x = x
            return x * dr.detach(weight)

        def backward(self):
            dr.accum_grad(weight, self.grad_out() * self.x)

    dr.backward(dr.custom(Weighted, type(base)(1, 4)))
    assert list(base.grad) == [15]


def test_a_long_chain_and_its_gradient_compile_few_kernels(launches):
    x = dr.llvm.ad.Float64(0.5, 2)
    dr.enable_grad(x)
    y, value, slope = x, x.numpy(), 1
    for _ in range(5000):
        y = y + 0.001 * dr.sin(y)
        value, slope = value + 0.001 * np.sin(value), slope * (1 + 0.001 * np.cos(value))
    dr.backward(y)
    assert_allclose([x.grad.numpy(), y.numpy()], [slope, value], rtol=1e-9)
    assert launches.distinct < 15 < launches.kernels / 5


def test_the_from_functions_start_with_the_gradient_that_is_there(tracked):
    x = tracked(1, 2)
    y = x * x
    y.grad = [10, 100]
    dr.backward_from(y)
    assert list(x.grad) == [20, 400]
    x.grad = 3
    dr.forward_from(x)
    assert list(y.grad) == [6, 12]
    y.grad = 0
    dr.backward_from(y)
    assert list(x.grad) == [2, 4]


def test_backward_takes_the_queue_along(tracked):
    x = tracked(1)
    y = 3 * x
    y.grad = 2
    dr.enqueue(dr.ADMode.Backward, y)
    dr.backward(4 * x)
    assert list(x.grad) == [10]


def test_components_that_are_one_array_get_the_sum(tracked, on):
    x = tracked(1)
    dr.set_grad(on.ad.Array3f(x), on.ad.Array3f(1, 2, 3))
    assert list(x.grad) == [6]


def test_a_number_is_a_real_gradient_for_a_complex_array(tracked, on):
    z = on.ad.Complex2f(tracked(1), tracked(2))
    z.grad = 1
    assert (z.grad.real[0], z.grad.imag[0]) == (1, 0)


@pytest.mark.parametrize("same", [dr.sum, dr.max, lambda x: x**1, lambda x: dr.gather(type(x), x, 0)])
def test_forward_reaches_a_result_that_equals_its_input(tracked, same):
    x = tracked(2)
    y, square = same(x), x * x
    rounded = dr.floor(square)
    dr.forward(x)
    assert (y.grad[0], square.grad[0], rounded.grad[0]) == (1, 4, 0)


def test_relative_grad(tracked):
    x = tracked(1, 2, 4)
    y = dr.relative_grad(x - 2)
    dr.backward(y)
    assert (list(y), list(x.grad)) == ([1, 1, 1], [-1, 0, 0.5])


def test_a_selection_stays_tracked_if_it_is_read_while_suspended(tracked):
    x = tracked(1, 2, 3)
    selected = x[x > 1]
    with dr.suspend_grad():
        assert len(selected) == 2
    dr.backward(dr.sum(selected))
    assert list(x.grad) == [0, 1, 1]


def test_enable_grad_on_an_intermediate_array_keeps_its_place_in_the_graph(tracked):
    x = tracked(1, 2)
    inner = x * 2
    y = inner * 3
    dr.enable_grad(inner)
    dr.backward(y)
    assert (list(inner.grad), list(x.grad)) == ([3, 3], [6, 6])
    dr.forward(inner)
    assert list(y.grad) == [3, 3]
