import numpy as np
import pytest

import jitarrays as dr

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

REDUCTIONS = {
    **{name: getattr(np, name) for name in ("sum", "prod", "min", "max", "mean", "var", "std")},
    "squared_norm": lambda x, **options: np.sum(abs(x) ** 2, **options),
    "norm": lambda x, **options: np.sqrt(np.sum(abs(x) ** 2, **options)),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_over_any_axes(cases, name):
    for _ in cases:
        t, data = cases.pair(
            cases.shape(), "f4" if name in ("min", "max") else cases.choice("f4", "f8", "c8")
        )
        axes = cases.axes(data.ndim)
        options = {"axis": cases.choice(None, axes, *axes[:1]), "keepdims": cases.choice(True, False)}
        try:
            expected = REDUCTIONS[name](data, **options)
        except ValueError:
            with pytest.raises(ValueError, match="no element"):
                getattr(dr, name)(t, **options)
        else:
            cases.check(getattr(dr, name)(t, **options), expected, 1e-4)


def test_all_axes_are_the_default_and_methods_follow_numpy(cases):
    t, data = cases.pair((3, 4))
    for name in ("sum", "max", "mean", "std"):
        cases.check(getattr(dr, name)(t), getattr(data, name)())
    for name in ("prod", "min", "all", "any", "cumsum", "cumprod"):
        cases.check(getattr(t, name)(), getattr(data, name)())
    cases.check(t.var(1, ddof=1, keepdims=True), data.var(1, ddof=1, keepdims=True))
    cases.check(t.sum(0, dtype="float64"), data.sum(0, dtype="float64"))
    cases.check(t.argmax(), data.argmax())


def test_masks_and_integers(cases):
    (m, mask), (t, data) = cases.pair((3, 2, 4), bool), cases.pair((3, 4), "i4")
    cases.check(dr.all(m, axis=1), mask.all(1))
    cases.check(dr.none(m, axis=(0, 1)), ~mask.any((0, 1)))
    cases.check(dr.count(m, axis=-1), mask.sum(-1), dtype="u4")
    cases.check(dr.sum(t, axis=0), data.sum(0), dtype="i4")
    cases.check(dr.mean(t, axis=0) + dr.std(t, axis=0), data.mean(0) + data.std(0), dtype="f4")


def test_nan_wins_in_min_and_max(cases):
    data = np.float32([[1, np.nan, 3], [4, 5, -6]])
    for axis in (0, 1, None):
        cases.check(dr.min(cases.tensor(data), axis), data.min(axis))
        cases.check(dr.max(cases.tensor(data), axis), data.max(axis))


def test_half_precision_accumulates_in_float32(cases):
    ones = dr.ones(cases.on.TensorXf16, (3, 2, 1025))
    cases.check(dr.sum(ones, axis=(0, 2)), np.float16([3075, 3075]), 0)
    cases.check(dr.mean(ones * 300) + dr.std(ones * 300), np.float16(300), 0)
    cases.check(dr.norm(ones[0, 0, :4] * 300), np.float16(600), 0)


def test_a_large_mean_costs_the_variance_no_accuracy(on):
    data = np.float32([1, 2, 3, 4]) + 1e6
    assert dr.var(on.TensorXf(data)).item() == dr.var(on.Float(data)).item() == 1.25


def test_variance_of_other_arrays(on):
    points = on.Array3f([1, 2], 3, [8, 4])
    np.testing.assert_allclose(dr.var(points), np.var(points.numpy(), 0), 1e-6)
    np.testing.assert_allclose(
        dr.std(points, axis=1, ddof=1), np.std(points.numpy(), 1, ddof=1, keepdims=True), 1e-6
    )
    assert dr.var([on.TensorXf([1, 2]), on.TensorXf([3, 6])], axis=0).tolist() == [1, 4]
    assert dr.var([1.0, 3.0]) == dr.std(dr.scalar.Array2f(1, 3)) == 1


def test_running_reductions(cases):
    for _ in cases:
        t, data = cases.pair(cases.shape(1, 3), cases.choice("f4", "c8"))
        axis = cases.axis(data.ndim)
        cases.check(dr.cumsum(t, axis), data.cumsum(axis))
        cases.check(
            dr.prefix_sum(t, axis, reverse=True), data.sum(axis, keepdims=True) - data.cumsum(axis), 1e-4
        )
        cases.check(dr.prefix_reduce(dr.ReduceOp.Mul, t, axis) * t, data.cumprod(axis), 1e-4)


def test_blocks_and_dot(cases):
    t, data = cases.pair((2, 3))
    cases.check(dr.block_sum(t, 2), data.reshape(3, 2).sum(1))
    cases.check(dr.dot(t, t[0]), (data * data[0]).sum(0))


def test_a_reduction_fuses_with_its_producer(on, launches):
    t = on.TensorXf(np.ones((20, 30)))
    for axis in (0, 1, None):
        dr.eval(dr.sum(dr.exp(t[1:] - t[0]), axis))
    assert launches.kernels == 3


def test_short_rows_are_reduced_in_the_kernel_that_reads_them(on, launches):
    data = np.random.default_rng(0).integers(0, 9, (40, 3)).astype("f4")
    points = on.ad.TensorXf(data)
    dr.enable_grad(points)
    offsets, expected = points[:, None] - points, data[:, None] - data
    result = dr.sum(offsets * offsets, axis=-1) + dr.all(offsets > 0, axis=-1)
    np.testing.assert_array_equal(result, (expected**2).sum(-1) + (expected > 0).all(-1))
    assert launches.kernels == 1
    dr.backward(dr.max(dr.broadcast_to(points, (50, 40, 3)), axis=-1))
    wins = data == data.max(1, keepdims=True)
    np.testing.assert_allclose(points.grad, 50 * wins / wins.sum(1, keepdims=True), 1e-5)


def test_a_bad_axis(on):
    with pytest.raises(IndexError, match=r"jitarrays.sum\(\): The axis -3 is out of range"):
        dr.sum(dr.zeros(on.TensorXf, (2, 3)), axis=-3)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_statistics_with_a_mask(cases, dtype):
    data = np.array([[4, 9, 1, 7], [3, 8, 5, 2], [6, 0, 9, 1]], dtype)
    mask = np.array([[1, 0, 1, 1], [1, 1, 1, 1], [0, 1, 1, 0]], bool)
    t, where = cases.tensor(data), cases.tensor(mask)
    np.testing.assert_allclose(dr.var(t, 1, ddof=1, where=where), data.var(1, ddof=1, where=mask), 1e-6)
    np.testing.assert_allclose(dr.std(t, where=where), data.std(where=mask), 1e-6)
    median, index = dr.median(t, return_index=True, where=where)
    assert (median.tolist(), index.tolist()) == ([4, 3, 0], [0, 0, 1])
    assert dr.median(t, where=where, average=True).tolist() == [4, 4, 4.5]
    np.testing.assert_array_equal(dr.median(t, None, where=t < 0), np.nan if dtype == "float64" else 0)
