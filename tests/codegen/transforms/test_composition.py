"""Composite ops have the values and the derivatives of their formulas."""

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.elementary import SIN
from codegen.ir.ops import FLOATS, SELECT, SQRT, clip_below
from codegen.reference import interpret
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.elementwise import Elementwise

FORMULAS = {
    "smooth": lambda x, y: SIN(x * y) / (1 + y * y),
    "masked infinite slope": lambda x, y: SELECT(x > 0, SQRT(x) * y, y * y),
    "rerouted": lambda x, y: clip_below(x, y) * x,
    "unused operand": lambda x, y: x * x * x,
}


def compute_derivatives(on, function):
    """The value, the gradient, and a Hessian-vector product in each combination of modes."""
    point = on.ad.Float64(0, 0.5, -1, 2), on.ad.Float64(0.5)
    direction = on.ad.Float64(1, 2, 3, 4), on.ad.Float64(-1)
    gradient = dr.transforms.grad(lambda pair: dr.sum(function(*pair)))

    def compute_slope(pair):
        return sum(dr.sum(a * b) for a, b in zip(gradient(pair), direction, strict=True))

    results = dr.transforms.jvp(function, point, direction)
    results += (*gradient(point), *dr.transforms.grad(compute_slope)(point))
    results += tuple(dr.transforms.jvp(gradient, (point,), (direction,))[1])
    return [result.numpy() for result in results]


@pytest.mark.parametrize("name", FORMULAS)
def test_derivatives_equal_those_of_the_formula(on, name):
    actual, expected = (
        compute_derivatives(on, Elementwise("f", "", FORMULAS[name], FLOATS, composite=composite))
        for composite in (True, False)
    )
    for a, b in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, b, 1e-14)


def test_the_interpreter_and_sympy_see_the_formula():
    u = dr.llvm.Array2f([3, 5], [4, 12])
    dr.set_label(u.x, "a")
    dr.set_label(u.y, "b")
    length = dr.norm(u)
    assert interpret([length.node], get_backend("llvm").download)[0].tolist() == [5, 13]
    assert str(dr.to_sympy(length)) == "sqrt(a**2 + b**2)"


def test_a_result_without_derivatives_is_not_tracked(on):
    x = on.ad.Float(-2, 3)
    dr.enable_grad(x)
    assert not dr.grad_enabled(dr.sign(x)) and dr.sign(x).tolist() == [-1, 1]
