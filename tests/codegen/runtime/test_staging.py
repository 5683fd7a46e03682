"""Kernels that share an outer axis run as the stages of one launch."""

import numpy as np
import pytest
from scipy import special

import jitarrays as dr
from jitarrays import transforms
from jitarrays.llvm.ad import TensorXf


@pytest.fixture(params=[(2, 3), (7, 20), (1031, 37), (3, 5, 700), (5, 40_000), (70_001, 17)], ids=str)
def shape(request, on):
    """Short, long and ragged rows; a short last block; several blocks in each chunk."""
    if on is dr.cuda and np.prod(request.param) > 100_000:
        pytest.skip("these shapes test the CPU's partition")
    return request.param


def softmax(x, axis=-1):
    powers = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return powers / np.sum(powers, axis=axis, keepdims=True)


def log_sum_exp(x):
    top = np.max(x, axis=-1, keepdims=True)
    return np.log(np.sum(np.exp(x - top), axis=-1)) + top[..., 0]


def layer_norm(x, scale, shift):
    centered = x - np.mean(x, axis=-1, keepdims=True)
    return centered / np.sqrt(np.mean(centered**2, axis=-1, keepdims=True) + 1e-5) * scale + shift


def make_inputs(on, *shapes):
    random = np.random.default_rng(0)
    data = [random.normal(size=shape) for shape in shapes]
    return data, [on.ad.TensorXf64(x) for x in data]


def evaluate_in_one_kernel(launches, results):
    launches.clear()
    dr.eval(results)
    assert len(launches) == launches.kernels == 1
    return results


def test_softmax_and_its_gradient_are_one_kernel_each(on, launches, shape):
    (x, weights), tensors = make_inputs(on, shape, shape)
    expected = special.softmax(x, axis=-1)
    np.testing.assert_allclose(evaluate_in_one_kernel(launches, softmax(tensors[0])), expected)
    gradient = transforms.grad(lambda x, weights: np.sum(softmax(x) * weights))(*tensors)
    np.testing.assert_allclose(
        evaluate_in_one_kernel(launches, gradient),
        expected * (weights - np.sum(expected * weights, axis=-1, keepdims=True)),
        atol=1e-14,
    )


def test_log_sum_exp_its_total_and_its_gradient_are_one_kernel(on, launches, shape):
    (x,), (tensor,) = make_inputs(on, shape)
    expected = special.logsumexp(x, axis=-1)
    np.testing.assert_allclose(evaluate_in_one_kernel(launches, log_sum_exp(tensor)), expected)
    results = transforms.value_and_grad(lambda x: np.sum(log_sum_exp(x)))(tensor)
    total, gradient = evaluate_in_one_kernel(launches, results)
    np.testing.assert_allclose(total, expected.sum())
    np.testing.assert_allclose(gradient, special.softmax(x, axis=-1), atol=1e-14)


def test_layer_norm_and_all_its_gradients_are_one_kernel_each(on, launches, shape):
    (x, scale, shift, weights), tensors = make_inputs(on, shape, shape[-1], shape[-1], shape)
    result = evaluate_in_one_kernel(launches, layer_norm(*tensors[:3]))
    np.testing.assert_allclose(result, layer_norm(x, scale, shift), atol=1e-12)
    gradients = transforms.grad(lambda *args: np.sum(layer_norm(*args) * tensors[3]), (0, 1, 2))(*tensors[:3])
    normalized, scaled, rows = layer_norm(x, 1, 0), weights * scale, tuple(range(x.ndim - 1))
    projected = scaled - scaled.mean(-1, keepdims=True)
    projected -= normalized * np.mean(scaled * normalized, axis=-1, keepdims=True)
    by_x = projected / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    expected = by_x, np.sum(weights * normalized, axis=rows), weights.sum(rows)
    for actual, reference in zip(evaluate_in_one_kernel(launches, gradients), expected, strict=True):
        np.testing.assert_allclose(actual, reference, atol=1e-9)


def test_softmax_along_a_middle_axis_is_one_kernel(on, launches):
    (x,), (tensor,) = make_inputs(on, (50, 21, 19))
    result = evaluate_in_one_kernel(launches, softmax(tensor, axis=1))
    np.testing.assert_allclose(result, special.softmax(x, axis=1))


@pytest.mark.parametrize(
    "read_other_rows",
    [
        lambda x, sums: x + sums[None, :],
        lambda x, sums: x + sums[::-1, None],
        lambda x, sums: x[1:] + sums[:-1, None],
        lambda x, sums: x[:-1] + sums[1:, None],
        lambda x, sums: x + np.roll(sums, 1)[:, None],
        lambda x, sums: x + sums[3],
        lambda x, sums: x + np.sum(sums),
        lambda x, sums: x + np.sum(x * sums[:, None], axis=0),
        lambda x, sums: (x * sums[:, None]).T + sums[:, None],
        lambda x, sums: x.reshape(100, 900) + sums.reshape(100, 3).sum(1)[:, None],
    ],
)
def test_a_kernel_that_reads_other_rows_waits_for_them(on, read_other_rows):
    (x,), (tensor,) = make_inputs(on, (300, 300))
    results = [read_other_rows(array, np.sum(np.exp(array), axis=1)) for array in (tensor, x)]
    np.testing.assert_allclose(*results)


def test_an_intermediate_value_that_got_no_buffer_can_still_be_read(on):
    (x,), (tensor,) = make_inputs(on, (200, 50))

    def normalize(x):
        costly = np.tanh(np.exp(np.sin(x)) + np.log(x * x + 1))
        return costly, costly / np.sum(costly, axis=1, keepdims=True)

    def read_late(x):
        costly, result = normalize(x)
        dr.eval(result)
        return costly, result

    frozen = dr.freeze(read_late)
    for function in read_late, frozen, frozen:
        np.testing.assert_allclose(np.stack(function(tensor)), normalize(x))


def test_other_sizes_compile_nothing(on, launches):
    for shape in (100, 50), (37, 61), (5000, 300):
        (x,), (tensor,) = make_inputs(on, shape)
        launches.clear()
        np.testing.assert_allclose(softmax(tensor), special.softmax(x, axis=-1))
    assert launches.compilations == 0


def test_sums_across_rows_are_accurate_and_do_not_depend_on_the_thread_count():
    x = np.random.default_rng(0).random((200_000, 20), np.float32)
    results, thread_count = [], dr.thread_count()
    try:
        for count in 1, 3:
            dr.set_thread_count(count)
            results.append(np.asarray(np.sum(softmax(TensorXf(x)), axis=0)))
    finally:
        dr.set_thread_count(thread_count)
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], softmax(x.astype(np.float64)).sum(0), rtol=1e-6)


def test_frozen_stages_follow_their_arguments_and_scalars(on):
    def normalize(x, scale):
        for _ in range(3):
            x = softmax(x * scale) + np.sum(softmax(x), axis=0)
        return x

    frozen = dr.freeze(normalize)
    for i, shape in enumerate([(40, 30)] * 4 + [(30, 40)]):
        (x,), (tensor,) = make_inputs(on, shape)
        np.testing.assert_allclose(frozen(tensor, 1.5 + i), normalize(x, 1.5 + i))


def test_a_failed_check_before_the_stages_raises(on):
    table = on.TensorXf(np.ones((4, 20), np.float32))
    with pytest.raises(IndexError):
        softmax(table[on.TensorXi([0, 1, 7])]).numpy()
