"""The gradient checker: it passes every differentiable operation, and catches rules that are slightly off."""

import operator

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.node import OPS
from jitarrays.testing import check_grads

X, Y = [0.3, 0.55, 0.8, 0.15, 0.7, 0.42], [0.9, 0.2, 0.63, 0.4, 0.33, 0.52]
Float64 = dr.llvm.ad.Float64

UNARY = """sqrt rsqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh
atanh erf erfc erfinv lgamma safe_sqrt safe_asin safe_acos rcp square deg2rad rad2deg"""
BINARY = "atan2 hypot power minimum maximum fmin fmax fmod"
ELEMENTWISE = {
    **{name: lambda x, y, name=name: getattr(dr, name)(x) for name in UNARY.split()},
    **{name: getattr(dr, name) for name in BINARY.split()},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "mod")},
    "div": operator.truediv,
    "neg": lambda x, y: -x,
    "abs": lambda x, y: abs(x - y),
    "acosh": lambda x, y: dr.acosh(x + 1),
    "pow": lambda x, y: [x**y, x**3, x**-2, x**0.5, 2**x],
    "fma": lambda x, y: dr.fma(x, y, x),
    "select": lambda x, y: dr.select(x < y, x * x, y),
    "copysign": lambda x, y: [dr.copysign(x, x - y), dr.mulsign(x, x - y)],
    "clip": lambda x, y: dr.clip(x, y - 0.05, 0.6),
    "lerp": lambda x, y: dr.lerp(x, y, x),
    "steps": lambda x, y: [y * f(x * 3) for f in (dr.floor, dr.ceil, dr.round, dr.trunc, dr.sign)],
    "vectors": lambda x, y: dr.normalize(dr.cross(dr.llvm.ad.Array3f64(x, y, 1), (1, 2, 3))),
    "complex": lambda x, y: dr.sqrt(dr.exp(z := dr.llvm.ad.Complex2f64(x, y)) / z),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_operations(name):
    check_grads(ELEMENTWISE[name], (Float64(X), Float64(Y)))


def test_no_rule_of_the_op_table_is_left_out():
    only_in_derivatives = {"chain", "sech_squared", "polygamma"}  # the second order covers them
    assert {op.name for op in OPS.values() if op.partials} - only_in_derivatives <= set(ELEMENTWISE)


def integers(x, *values):
    return dr.uint32_array_t(x)(*values)


def gather(x, y):
    return dr.gather(type(x), x * y, integers(x, 5, 0, 0, 2, 9, 2), integers(x, 1, 1, 1, 1, 0, 1) > 0) * y


def scatter(x, y):
    target = x * x
    dr.scatter(target, x * y, integers(x, 5, 0, 1, 3, 9, 2), y > 0.35)
    return target * y


def scatter_reduce(op):
    def function(x, y):
        target = x * x
        dr.scatter_reduce(op, target, x * y, integers(x, 5, 0, 0, 2, 2, 2))
        return target * y

    return function


def tensors(x, y):
    a, b = dr.tensor_t(x)(x, (2, 3)), dr.tensor_t(y)(y, (3, 2))
    return dr.sum(a * b.T, axis=0) * dr.max(a, axis=1)[:, None], dr.prod(b, axis=1), (a @ b)[::-1]


@dr.syntax
def loop(x, y):
    for _ in range(integers(x, 0, 1, 2, 3, 4, 5)):
        x, y = dr.sin(x) * y, y + x * x
    return x, y


@dr.syntax
def nested_loops_with_jumps(x, y):
    total = x * y
    for i in range(integers(x, 3, 1, 2, 3, 0, 2)):
        for j in range(i + 1):
            if j == 1:
                continue
            total = total * x + y
        if total > 1:
            return -total * x
    return total


@dr.syntax
def loop_with_memory(x, y):
    bins, total = x * y, x * 0
    for i in range(integers(x, 2, 1, 2, 3, 0, 4)):
        total = total * y + dr.gather(type(x), x, i)
        dr.scatter_add(bins, total * total, i)
    return bins * bins, total


@dr.syntax
def loop_with_a_local_array(x, y):
    stack = dr.alloc_local(type(x), 4, value=y * y)
    for i in range(integers(x, 2, 1, 2, 3, 0, 3)):
        stack[i + 1] = stack[i] * x
    return stack[integers(x, 2, 1, 3, 3, 0, 1)]


@dr.syntax
def branch(x, y):
    if x > y:
        return dr.sqrt(x - y)
    return dr.log(y - x) * x


def switch(x, y):
    return dr.switch(integers(x, 0, 1, 2, 2, 1, 0), [operator.mul, dr.atan2, lambda x, y: x], x, y)


ACROSS_LANES = {
    **{f.__name__: f for f in (gather, scatter, tensors, branch, switch)},
    **{f.__name__: f for f in (loop, nested_loops_with_jumps, loop_with_memory, loop_with_a_local_array)},
    **{f"scatter_{op}": scatter_reduce(dr.ReduceOp[op]) for op in ("Add", "Mul", "Min", "Max")},
    **{
        name: lambda x, y, name=name: getattr(dr, name)(x * y) * y
        for name in ("sum", "prod", "min", "max", "mean", "norm", "cumsum", "prefix_sum", "sort", "reverse")
    },
    **{
        f"prefix_{op}": lambda x, y, op=op: dr.square(dr.prefix_reduce(dr.ReduceOp[op], x * y)[1:])
        for op in ("Mul", "Min", "Max")
    },
    "blocks": lambda x, y: [dr.square(f(x * y, 4)) for f in (dr.block_sum, dr.block_prefix_sum)],
    "layout": lambda x, y: dr.concat([x * y, x]) * dr.tile(y, 2) * dr.repeat(x, 2),
    "selection": lambda x, y: dr.square((x * y)[y > 0.35]),
}


@pytest.mark.parametrize("name", ACROSS_LANES)
def test_operations_across_lanes_and_control_flow(name):
    check_grads(ACROSS_LANES[name], (Float64(X), Float64(Y)))


@pytest.mark.parametrize("function", [gather, loop_with_memory])
def test_on_each_backend_in_single_precision(on, function):
    check_grads(function, (on.Float(X), on.Float(Y)), order=1)


def test_arguments_may_be_containers_with_other_things_in_them():
    args = {"v": dr.llvm.Array2f64(X, Y), "k": dr.llvm.Int(2), "name": "text"}, 3
    check_grads(lambda d, power: (dr.norm(d["v"]) ** power * d["k"], d["k"]), args, order=3, modes="rev")


def sine(forward_error=0.0, reverse_error=0.0):
    class Sine(dr.CustomOp):
        def eval(self, x):
            self.slope = dr.cos(x)
            return dr.sin(x)

        def forward(self):
            self.set_grad_out(self.grad_in("x") * self.slope * (1 + forward_error))

        def backward(self):
            self.set_grad_in("x", self.grad_out() * self.slope * (1 + reverse_error))

    return lambda x: dr.custom(Sine, x)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_rule_that_is_off_by_a_thousandth_is_caught(mode, seed):
    check_grads(sine(), (Float64(X),), order=1, seed=seed)
    with pytest.raises(AssertionError, match=rf"order 1 \({mode} mode\)"):
        check_grads(sine(**{f"{mode}_error": 1e-3}), (Float64(X),), order=1, seed=seed)


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_an_error_in_the_second_derivative_alone_is_caught(mode):
    def function(x):
        return dr.exp(x) * (1 + 0.0005 * dr.square(x - dr.detach(x)))

    check_grads(function, (Float64(X),), order=1)
    with pytest.raises(AssertionError, match="order 2"):
        check_grads(function, (Float64(X),), modes=[mode])


def test_nan_and_nothing_to_check_do_not_pass():
    with pytest.raises(AssertionError):
        check_grads(lambda x: x * np.nan, (Float64(X),))
    with pytest.raises(ValueError, match="no float array"):
        check_grads(lambda x: x > 0, (Float64(X),))
    with pytest.raises(ValueError, match="nothing to differentiate"):
        check_grads(dr.sin, (1.0,))
