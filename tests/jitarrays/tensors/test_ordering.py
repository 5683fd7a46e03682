import numpy as np
import pytest

import jitarrays as dr

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1, 1 + 2**-40, -1, -1 - 2**-40]


def with_ties(cases, empty=True):
    dtype = np.dtype(cases.choice("f2", "f4", "f4", "f8", "i1", "i4", "i8", "u4", "u8", "?"))
    data = cases.data(cases.shape(1, 3, empty), dtype)
    if dtype.kind == "f":
        data = np.where(cases.rng.random(data.shape) < 0.3, cases.rng.choice(SPECIAL, data.shape), data)
    elif dtype.itemsize == 8:
        data += cases.data(data.shape, dtype) << 40
    return cases.tensor(data.astype(dtype)), data.astype(dtype)


def test_sorting_is_stable_in_both_directions(cases):
    for _ in cases:
        t, data = with_ties(cases)
        axis = cases.choice(None, cases.axis(data.ndim), -1)
        cases.check(dr.sort(t, axis), np.sort(data, axis), 0)
        cases.check(dr.sort(t, axis, descending=True), np.flip(np.sort(data, axis), axis), 0)
        cases.check(dr.argsort(t, axis), np.argsort(data, axis, stable=True), dtype="u4")
        ranks = np.unique(data, return_inverse=True)[1].reshape(data.shape)
        cases.check(dr.argsort(t, axis, descending=True), np.argsort(-ranks, axis, stable=True), dtype="u4")


@pytest.mark.parametrize("shape", [(2050, 2, 1), (2050, 7, 1), (1, 9, 2050), (50, 13, 41), (2050, 25, 1)])
def test_many_short_lines_are_sorted_by_kernels(shape, launches):
    generator = np.random.default_rng(0)
    data = np.where(generator.random(shape) < 0.2, generator.choice(SPECIAL, shape), generator.random(shape))
    t = dr.llvm.TensorXf64(data)
    np.testing.assert_array_equal(dr.sort(t, 1).numpy(), np.sort(data, 1))
    assert launches.kernels == len(launches)
    if shape[1] == 7:
        np.testing.assert_array_equal(dr.sort(t, 1, descending=True).numpy(), np.sort(data, 1)[:, ::-1])
        np.testing.assert_array_equal(dr.argsort(t, 1).numpy(), np.argsort(data, 1, stable=True))


def test_argmin_and_argmax_find_the_first(cases):
    for _ in cases:
        t, data = with_ties(cases, empty=False)
        name, keepdims = cases.choice("argmin", "argmax"), cases.choice(True, False)
        axis = cases.choice(cases.axis(data.ndim), *[None] * keepdims)
        cases.check(
            getattr(dr, name)(t, axis, keepdims), getattr(np, name)(data, axis, keepdims=keepdims), dtype="u4"
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_median(cases):
    for _ in cases:
        data = cases.data(cases.shape(1, 3, empty=False))
        data[cases.rng.random(data.shape) < 0.02] = np.nan
        t, keepdims = cases.tensor(data), cases.choice(True, False)
        axis = cases.choice(None, cases.axis(data.ndim), cases.axes(data.ndim) or 0)
        cases.check(dr.median(t, axis, keepdims, average=True), np.median(data, axis, keepdims=keepdims))
        lower = np.quantile(data, 0.5, axis, method="lower", keepdims=keepdims)
        cases.check(dr.median(t, axis, keepdims), lower, 0)
        values, places = dr.median(t, keepdims=True, return_index=True)
        cases.check(values, np.take_along_axis(data, places.numpy(), -1), 0)


def test_flat_and_nested_arrays_keep_their_class(on):
    x, points = on.Float(3, 1, 4, 2), on.Array3f([1, 9], 5, [7, 2])
    for result, cls, expected in (
        (dr.sort(x), on.Float, [1, 2, 3, 4]),
        (dr.argsort(x), on.UInt32, [1, 3, 0, 2]),
        (dr.median(x), on.Float, [2]),
        (dr.argmin(x), on.UInt32, [1]),
        (dr.argmax(on.TensorXf(points)), on.UInt32, [1]),
        (dr.argmax(points, axis=0), on.UInt32, [2, 0]),
        (dr.sort(points, axis=0), on.Array3f, [[1, 2], [5, 5], [7, 9]]),
        (dr.sort(dr.scalar.ArrayXf(2, 1)), dr.scalar.ArrayXf, [1, 2]),
    ):
        assert type(result) is cls and result.tolist() == expected


def test_nothing_to_choose_from(on):
    for function in (dr.argmin, dr.argmax, dr.median):
        with pytest.raises(ValueError, match=r"no element.*\(2, 0\)"):
            function(dr.zeros(on.TensorXf, (2, 0)))
