"""Cooperative vectors, matrix views and their products."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from jitarrays import nn
from jitarrays.llvm import ad
from tests.jitarrays.nn.reference import make_random


def make_vector(module, data, tracked=False):
    array = module.ArrayXf(data)
    dr.set_grad_enabled(array, tracked)
    return nn.CoopVec(array)


def read_vector(vector):
    return np.array([component.numpy() for component in vector])


def test_arguments_are_flattened_and_broadcast():
    vector = nn.CoopVec(ad.Float(1, 2), 3, [ad.Array2f(4, 5)])
    assert (len(vector), vector.type) == (4, ad.Float)
    assert_array_equal(ad.Array4f(vector).numpy(), [[1, 2], [3, 3], [4, 4], [5, 5]])
    assert_array_equal(ad.ArrayXf(pickle.loads(pickle.dumps(vector * 2))).numpy()[:, 1], [4, 6, 8, 10])


@pytest.mark.parametrize("tracked", [False, True])
def test_elementwise_functions(on, tracked):
    a, b, c = make_random(5, 19), make_random(5, 1), make_random(19)
    x, y = make_vector(on.ad, a, tracked), make_vector(on.ad, b, tracked)
    result = dr.fma(dr.maximum(x, y), on.ad.Float(c), np.float32(1) - abs(x) / 2) + dr.tanh(-y)
    assert_allclose(read_vector(result), np.maximum(a, b) * c + 1 - abs(a) / 2 - np.tanh(b), atol=1e-6)
    assert_allclose(read_vector(dr.select(on.ad.Float(c) > 0, x, y)), np.where(c > 0, a, b), atol=1e-6)


@pytest.mark.parametrize("tracked", [False, True])
@pytest.mark.parametrize(("rows", "columns", "lanes"), [(1, 1, 1), (3, 70, 5), (19, 4, 37), (2, 3, 0)])
def test_matvec(on, rows, columns, lanes, tracked):
    matrix, bias, x = make_random(rows, columns), make_random(rows), make_random(columns, lanes)
    views = nn.pack(on.ad.TensorXf(matrix), on.ad.Float(bias))
    result = nn.matvec(views[0], make_vector(on.ad, x, tracked), views[1])
    assert_allclose(read_vector(result), matrix @ x + bias[:, None], atol=1e-5)


@pytest.mark.parametrize("tracked", [False, True])
def test_sliced_and_transposed_views(tracked):
    matrix, x = make_random(7, 6), make_random(3, 20)
    view, vector = nn.view(ad.TensorXf(matrix)), make_vector(ad, x, tracked)
    result = nn.matvec(view[1::2, 2:], vector, view[:4, -1], transpose=True)
    assert_allclose(read_vector(result), matrix[1::2, 2:].T @ x + matrix[:4, -1:], atol=1e-6)
    assert_allclose(read_vector(view.T[1:3, :3] @ vector), matrix.T[1:3, :3] @ x, atol=1e-6)
    assert_allclose(ad.TensorXf(nn.unpack(nn.pack(view[1:, :2].T))).numpy(), matrix[1:, :2].T, atol=1e-7)


@pytest.mark.parametrize("tracked", [False, True])
def test_half_precision_is_summed_in_single_precision(tracked):
    ones = nn.cast(make_vector(ad, np.ones((3, 2)), tracked), ad.Float16)
    result = nn.view(ad.TensorXf16([[2048, 1, 1]])) @ ones
    assert result.type is ad.Float16
    assert_array_equal(read_vector(result), [[2050, 2050]])


def test_an_intermediate_vector_can_be_read_repeatedly():
    matrix, x = make_random(9, 9), make_random(9, 30)
    view = nn.view(ad.TensorXf(matrix))
    hidden = view @ make_vector(ad, x)
    for factor in 1, 2, 3:
        assert_allclose(read_vector(view @ (hidden * factor)), matrix @ matrix @ x * factor, atol=1e-5)


def test_suspended_gradients_do_not_flow():
    view, x = nn.view(ad.TensorXf([[1, 2]])), make_vector(ad, [[1], [2]], tracked=True)
    dr.enable_grad(view.buffer)
    with dr.suspend_grad():
        result = view @ x
    assert not dr.grad_enabled(result)
    dr.backward(next(iter(view @ x)))
    assert_array_equal(ad.TensorXf(view.grad).numpy(), [[1, 2]])


def test_gradient_functions_take_vectors():
    view, x = nn.view(ad.TensorXf([[1, 2], [3, 4]])), make_vector(ad, [[5], [6]]) * 2
    dr.enable_grad(x)
    dr.backward(view @ x)
    assert_array_equal(read_vector(dr.grad(x)), [[4], [6]])
    dr.set_grad(x, nn.CoopVec(ad.Float(1), 0))
    assert_array_equal(read_vector(dr.forward_to(view @ x)), [[1], [3]])


def test_lanes_that_skip_a_branch_add_no_weight_gradient():
    view, x = nn.view(ad.TensorXf([[1, 2]])), ad.Array2f([3, np.nan, 1], [4, 1, np.inf])
    dr.enable_grad(view.buffer)
    dr.backward(dr.if_stmt((x,), x.x > 2, lambda x: next(iter(view @ nn.CoopVec(x))), lambda x: x.x))
    assert_array_equal(view.buffer.grad.numpy(), [3, 4])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda view, x: view.T @ x, r"shape \(2, 3\) by a vector of shape \(2,\)"),
        (lambda view, x: nn.matvec(view, x, view[:2, 0]), r"\(2, 1\) to a product of shape \(3, 1\)"),
        (lambda view, x: nn.MatrixView(view.buffer, (3, 2), 1, 2) @ x, "does not fit its buffer of 6"),
        (lambda view, x: x + view @ x, r"different widths, \(2, 3\)"),
        (lambda view, x: x + ad.Float16(1), "one scalar type"),
        (lambda view, x: x + ad.Array2f(1), "Cannot combine"),
        (lambda view, x: dr.isnan(x), "does not take a CoopVec"),
        (lambda view, x: nn.CoopVec(1, 2), "must be a JIT array"),
        (lambda view, x: nn.view(dr.zeros(ad.TensorXf, (1, 2, 3))), r"1 or 2 axes, not \(1, 2, 3\)"),
        (lambda view, x: nn.pack(view, layout="fast"), "'inference' or 'training'"),
    ],
)
def test_invalid_operands(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(nn.view(ad.TensorXf(make_random(3, 2))), nn.CoopVec(ad.Float(1), 2))
