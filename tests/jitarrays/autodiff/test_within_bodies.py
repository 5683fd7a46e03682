"""Traversals that start within a loop, a branch or a custom rule."""

import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.llvm.ad import PCG32, Bool, Float, Float16, UInt32

MODES = pytest.mark.parametrize("mode", ["symbolic", "evaluated"])


def tracked(*values):
    x = Float(*values)
    dr.enable_grad(x)
    return x


def total(term, mode, *constants):
    """The sum of `term(step, *constants)` over one, two and three steps."""
    return dr.while_loop(
        (UInt32(0), Float(0), *constants),
        lambda i, *_: i < UInt32(1, 2, 3),
        lambda i, y, *rest: (i + 1, y + term(i, *rest), *rest),
        mode=mode,
    )[1]


@MODES
def test_each_step_finds_the_tangents_that_were_set_outside(mode):
    x = tracked(1, 2, 3)
    x.grad = Float(1, 10, 100)
    assert list(total(lambda i: dr.forward_to(2 * dr.gather(Float, x, i)), mode)) == [2, 22, 222]
    assert list(x.grad) == [1, 10, 100]


def test_isolation_keeps_the_tangents_that_were_set_before():
    x = tracked(1)
    x.grad = 1
    with dr.isolate_grad():
        assert [dr.forward_to(k * x)[0] for k in (2, 3)] == [2, 3]


@MODES
@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_a_variable_of_the_body_may_have_the_same_value_in_each_step(mode, direction):
    def slope(_):
        x = tracked(1, 2, 3)
        y = x * x
        dr.forward(x) if direction == "forward" else dr.backward(y)
        return y.grad if direction == "forward" else x.grad

    assert list(total(slope, mode)) == [2, 8, 18]
    assert list(total(lambda _: dr.transforms.grad(dr.square)(Float(1, 2, 3)), mode)) == [2, 8, 18]


@MODES
def test_forward_from_an_outside_variable(mode):
    x = tracked(1, 2, 3)

    def slope(_):
        y = x * x
        dr.forward(x)
        return y.grad

    assert list(total(slope, mode)) == [2, 8, 18]


@MODES
def test_state_that_never_changes_can_be_differentiated_by(mode):
    x = tracked(1, 2, 3)
    total(lambda _, p: dr.backward(p * p) or 0, mode, x)
    assert list(x.grad) == [2, 8, 18]
    x.grad = 1
    assert list(total(lambda _, p: dr.forward_to(p * p), mode, x)) == [2, 8, 18]


@MODES
def test_a_gradient_for_each_step_on_a_value_that_is_the_same_in_all(mode):
    x = tracked(1, 2, 3)

    def term(i):
        y = 2 * x
        y.grad = Float(i)
        dr.backward_from(y)
        return 0

    total(term, mode)
    assert list(x.grad) == [0, 2, 6]


@pytest.mark.parametrize("mask", [[False], [False, False]])
@pytest.mark.parametrize("size", [1, 3])
def test_a_branch_that_no_lane_takes_leaves_no_gradient(mask, size):
    x = tracked([1] * size)
    dr.if_stmt((), Bool(mask), lambda: dr.backward(x * x), lambda: None)
    assert list(x.grad) == [0] * size


@MODES
@pytest.mark.parametrize("direction", ["forward", "backward", "transform"])
def test_path_replay_in_a_custom_rule_agrees_with_plain_derivatives(mode, direction):
    @dr.syntax
    def render(albedo, remaining=None, weight=None):
        rng, depth, active = PCG32(3), UInt32(0), Bool(True)
        throughput, light, tangent = Float(1), Float(0), Float(0)
        while dr.hint(active, mode=mode):
            light += throughput
            with dr.resume_grad(when=remaining is not None):
                bounce = dr.gather(Float, albedo, rng.next_uint32() % 3)
                if remaining is not None:
                    indirect = (remaining - light) * dr.relative_grad(bounce)
                    if weight is None:
                        tangent += dr.forward_to(indirect)
                    else:
                        dr.backward_from(weight * indirect)
            throughput *= bounce
            depth += 1
            active &= depth < UInt32(2, 3, 4)
        return light if remaining is None else tangent

    def replayed(albedo):
        class Replay(dr.CustomOp):
            def eval(self, _):
                with dr.suspend_grad():
                    self.light = render(albedo)
                return self.light

            def forward(self):
                with dr.suspend_grad():
                    self.set_grad_out(render(albedo, self.light))

            def backward(self):
                with dr.suspend_grad():
                    render(albedo, self.light, self.grad_out())

        return dr.custom(Replay, albedo)

    def derivative(function):
        x = tracked(0.5, 0.7, 0.9)
        if direction == "transform":
            return dr.transforms.grad(lambda x: function(x * x) ** 2)(x)
        y = function(x * x) ** 2
        dr.forward(x) if direction == "forward" else dr.backward(y)
        return y.grad if direction == "forward" else x.grad

    assert_allclose(derivative(replayed), derivative(render), rtol=1e-5)


@MODES
def test_clearing_edges_in_one_step_leaves_them_for_the_next(mode):
    x = tracked(1, 2, 3)
    square = x * x
    total(lambda i: dr.backward(dr.gather(Float, square, i), dr.ADFlag.Default) or 0, mode)
    assert list(x.grad) == [6, 8, 6]


@MODES
def test_half_precision_gradients_add_up(mode):
    x = Float16(1, 2, 3)
    dr.enable_grad(x)
    total(lambda i: dr.backward(dr.gather(Float16, x, i) + 10 * x) or 0, mode)
    assert list(x.grad) == [13, 22, 31]


def test_what_a_symbolic_loop_cannot_know_is_refused():
    x = tracked(1, 2, 3)

    def nested(i):
        own = tracked(1)
        return total(lambda _: dr.backward(own * own) or 0, "symbolic")

    for term, words in [
        (lambda _: dr.backward(2 * x) or x.grad, "only when the symbolic loop ends"),
        (lambda _: dr.accum_grad(x, 1) or 0, "cannot add to an outside array"),
        (nested, "inner symbolic loop"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            total(term, "symbolic")
    assert list(x.grad) == [0, 0, 0]


@MODES
def test_an_optimiser_may_be_part_of_the_state(mode):
    opt = dr.opt.SGD(1, {"x": Float(1, 2, 3)})
    total(lambda _, own: dr.backward(2 * own["x"]) or 0, mode, opt)
    assert list(opt["x"].grad) == [2, 4, 6]
