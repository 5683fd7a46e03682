"""No gradient is dropped or invented at the boundary of a transform."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.llvm.ad import Array2f, Float, Float64, TensorXf, TensorXf64
from jitarrays.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp


def multiply_unpacked(p):
    a, b, c = p
    return a * b**2 * c


@pytest.mark.parametrize(
    "array_type", [Float64, TensorXf64, dr.scalar.Array3f64, dr.scalar.TensorXf64, np.array]
)
@pytest.mark.parametrize("function", [multiply_unpacked, lambda p: p[0] * p[1] ** 2 * p[-1]])
def test_elements_stay_tracked(array_type, function):
    assert_allclose(np.ravel(grad(function)(array_type([2.0, 3.0, 5.0]))), [45, 60, 18])


def test_elements_have_second_derivatives():
    assert hessian(multiply_unpacked)(Float(2, 3, 5)).tolist() == [[0, 30, 9], [30, 20, 12], [9, 12, 0]]


def test_host_leaves_have_derivatives():
    @dataclasses.dataclass
    class Model:
        weight: Float
        scale: float
        offset: np.float32
        degree: int
        name: str

    compute_loss = lambda m: dr.sum(m.scale * m.weight**m.degree + 3 * m.offset)  # noqa: E731
    gradient = grad(compute_loss)(Model(Float(1, 2), 0.5, np.float32(7), 2, "quadratic"))
    assert [x.tolist() for x in (gradient.weight, gradient.scale, gradient.offset)] == [[1, 2], [5], [6]]
    assert (type(gradient.scale), gradient.degree) == (Float, 0)
    assert_allclose(grad(grad(dr.sin))(0.3).item(), -math.sin(0.3), rtol=1e-14)
    assert_allclose(grad(lambda z: dr.abs(z) ** 2)(1 + 2j).item(), 2 + 4j)


def test_constant_results_have_zero_tangents():
    _, tangents = jvp(lambda x: (x, 2.5, np.ones(2), 7), (Float(1),), (Float(3),))
    assert [np.ravel(tangent).tolist() for tangent in tangents] == [[3], [0], [0, 0], [0]]
    assert dr.grad({"table": np.ones(2)})["table"].tolist() == [0, 0]


def test_unknown_leaves_raise():
    class Layer:
        weight = Float(1)

    with pytest.raises(TypeError, match=r"Layer' in the arguments"):
        grad(lambda p: p[0] * p[1].weight)((Float(1), Layer()))
    with pytest.raises(TypeError, match=r"Layer' in the result"):
        jvp(lambda x: Layer(), (Float(1),), (Float(1),))
    with pytest.raises(TypeError, match=r"Layer' is neither"):
        dr.grad(Layer())


def convert_in_thread(x):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(lambda: x[0]).result()


@pytest.mark.parametrize(
    "convert",
    [
        float,
        math.exp,
        np.asarray,
        dr.llvm.Float,
        np.from_dlpack,
        Float.item,
        Float.tolist,
        scipy.special.softmax,
        convert_in_thread,
    ],
)
def test_conversions_that_drop_a_gradient_raise(convert):
    with pytest.raises(RuntimeError, match="drop its gradient"):
        grad(lambda x: x * convert(x + 1))(Float(2))
    assert Float(4, 5)[1] == 5


def test_reads_that_drop_no_gradient_work():
    outside = Float(4)
    dr.enable_grad(outside)
    messages = []

    def compute_loss(x):
        messages.extend([str(x), f"{x:.1f}"])
        return x * float(dr.detach(x)) * math.sqrt(outside) if x > 0 else x

    assert grad(compute_loss)(Float(3)).tolist() == [6] and messages == ["[3]", "3.0"]


def test_broadcast_components_count_for_each_lane():
    assert grad(lambda v: v.x * v.y)(Array2f([1, 2], 3)).tolist() == [[3, 3], [1, 2]]
    _, pull_back = vjp(lambda x: Array2f([1, 2], x), Float(5))
    assert pull_back(Array2f(1, 1))[0].tolist() == [2]
    assert grad(lambda t: t * TensorXf([1, 2]))(dr.ones(TensorXf, 2)).tolist() == [1, 2]
    assert [x.tolist() for x in jacobian(lambda x: (2 * x,) * 2)(Float(1))] == [[[2]], [[2]]]


def test_results_are_tracked_only_if_an_input_is():
    scale = Float(2)
    differentiate = grad(lambda p: grad(lambda x: scale * p * x * x)(Float(3)))
    assert not dr.grad_enabled(differentiate(Float(1)))
    dr.enable_grad(scale)
    dr.backward(differentiate(Float(1)))
    assert scale.grad.tolist() == [6]


def test_grad_takes_a_function():
    assert dr.grad(lambda a, b: a * b * b, argnums=1)(Float(2), Float(3)).tolist() == [12]


def test_scipy_minimizes_with_our_gradients():
    objective = value_and_grad(lambda p: 100 * (p[1] - p[0] ** 2) ** 2 + (1 - p[0]) ** 2)
    for method in ("BFGS", "L-BFGS-B"):
        assert_allclose(
            scipy.optimize.minimize(objective, [0.0, 0.0], jac=True, method=method).x, 1, rtol=1e-4
        )


class Scale(dr.CustomOp):
    def eval(self, x, get_factor, declares=False):
        self.x, self.factor, self.declares = x, get_factor(), declares
        if declares:
            self.add_input(self.factor)
        return x * self.factor

    def backward(self):
        self.set_grad_in("x", self.factor * self.grad_out())
        if self.declares:
            dr.accum_grad(self.factor, self.x * self.grad_out())


def test_custom_op_must_declare_captured_arrays():
    with pytest.raises(RuntimeError, match="add_input"):
        grad(lambda w: w + dr.custom(Scale, Float(3), lambda: w))(Float(2))
    assert grad(lambda w: dr.custom(Scale, Float(3), lambda: w, True))(Float(2)).tolist() == [3]
    unrelated = Float(5)
    dr.enable_grad(unrelated)
    assert grad(lambda x: dr.custom(Scale, x, lambda: unrelated))(Float(2)).tolist() == [5]


def test_jacobian_uses_the_mode_that_a_custom_op_has():
    assert jacobian(lambda x: dr.custom(Scale, x, lambda: Float(2, 3)))(Float(1, 1)).tolist() == [
        [2, 0],
        [0, 3],
    ]
