import numpy as np
import pytest

import jitarrays as dr


@pytest.mark.parametrize("advanced", [False, True])
def test_reading(cases, advanced):
    for _ in cases:
        t, data = cases.pair(cases.shape(), cases.choice("f4", "f4", "c8"))
        for _ in range(2):  # the second key looks into a pending view
            key = cases.key(data.shape, advanced)
            try:
                data = np.asarray(data[key])
            except IndexError:
                with pytest.raises(IndexError):
                    t[cases.disguised(key)]
                break
            t = t[cases.disguised(key)]
        cases.check(t, data, 0)


@pytest.mark.parametrize("advanced", [False, True])
def test_writing(cases, advanced):
    for _ in cases:
        t, data = cases.pair(cases.shape(), cases.choice("f4", "f4", "c8"))
        key = cases.key(data.shape, advanced)
        try:
            places = np.arange(data.size).reshape(data.shape)[key]
        except IndexError:
            continue
        is_unique = len(np.unique(places)) == places.size
        tensor, value = cases.pair(
            cases.narrowed(places.shape) if is_unique else (), cases.choice("f4", "i4")
        )
        t[cases.disguised(key)], data[key] = cases.choice(tensor, value), value
        cases.check(t, data, 0)


def test_overlapping_and_augmented_assignment(cases):
    t, data = cases.pair((5, 14))
    for x in (t, data):
        x[1:] = x[:-1]
        x[:, ::2] += x[:, 1::2]
        x[::-1] = x
        x[[0, 3], 1] *= 2
        x[x > 1] -= 3
        x[x[:, 0] > 0, 2:4] = [7, 8]
    cases.check(t, data)


def test_flat_arrays_as_keys_and_values(on):
    t = dr.zeros(on.TensorXf, (3, 2))
    t[:2] = on.Float(1, 2, 3, 4)
    t[2] = on.Float(5, 6)
    t[on.UInt32(0, 2), on.Int32(-1, 0)] = on.Float(7, 8)
    assert t.tolist() == [[1, 7], [3, 4], [8, 6]]
    assert t[on.Bool(True, False, True), on.UInt32(1)].tolist() == [7, 6]


def test_masks_of_the_whole_shape(cases):
    for _ in cases:
        (t, data), (m, mask) = cases.pair(shape := cases.shape()), cases.pair(shape, bool)
        cases.check(t[m] * 2 + t[m], data[mask] * 3)
        cases.check(dr.sum(t[m]), data[mask].sum())
        assert dr.compress(m).tolist() == np.flatnonzero(mask).tolist()
        values = cases.data(data[mask].shape)
        t[m], data[mask] = values, values
        cases.check(t, data)


def test_masked_work_stays_lane_wise(on, launches):
    data = np.float32([[1, -2, 3], [-4, 5, -6]])
    t, other = on.TensorXf(data), on.TensorXf(10 * data)
    t[t < 0] *= other
    t[t > 100] = dr.sqrt(other[t > 100] * -10)
    t[t == 1] = other
    assert not launches
    np.testing.assert_allclose(t, [[10, 40, 3], [20, 5, 600**0.5]], 1e-6)
    assert launches.kernels == 1


def test_an_index_out_of_range_names_its_axis(cases):
    t, data = cases.pair((2, 3, 4))
    for bad in (3, -4, [0, 3], np.array([-4]), cases.on.TensorXi([0, -4]), cases.on.TensorXu64([2**32])):
        for source in (t, dr.zeros_like(t)):
            with pytest.raises(IndexError, match="axis 1"):
                source[:, bad].numpy()
        with pytest.raises(IndexError, match="axis 1"):
            written = t.copy()
            written[1, bad, None] = 0
            written.numpy()
    with pytest.raises(IndexError, match="axis 0"):
        t[:0][cases.on.TensorXu([0])]
    cases.check(t, data)


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((0, 0, 0), "Too many indices"),
        ((..., ...), "one ellipsis"),
        (1.0, "indexed by a 'float'"),
        (dr.llvm.Array2u(0, 1), "indexed by a .*Array2u"),
        ([0.5], "must be an integer"),
        (slice(0, 1, 0), "step not 0"),
        (slice(0.5), "must be integers"),
        ([True] * 3, r"mask of shape \(3,\)"),
        (([0, 1], [0, 1, 2]), r"\(2,\) and \(3,\)"),
    ],
)
def test_bad_keys(on, key, message):
    with pytest.raises(IndexError, match=message):
        dr.zeros(on.TensorXf, (2, 3))[key]


def test_a_value_that_does_not_fit_names_both_shapes(on):
    t = dr.zeros(on.TensorXf, (2, 3))
    with pytest.raises(ValueError, match=r"__setitem__.*\(2,\).*\(2, 3\)"):
        t[:] = [1, 2]
    with pytest.raises(TypeError, match="complex"):
        t[0] = 1j


def test_take(cases):
    for _ in cases:
        t, data = cases.pair(cases.shape(1, 3, empty=False))
        axis = cases.choice(None, cases.axis(data.ndim))
        length = data.size if axis is None else data.shape[axis]
        indices = np.asarray(cases.rng.integers(-length, length, cases.shape(0, 2)))
        cases.check(dr.take(t, *cases.disguised((indices,)), axis), np.take(data, indices, axis))
        order = np.argsort(data, axis)
        cases.check(dr.take_along_axis(t, cases.tensor(order), axis), np.sort(data, axis))


def test_take_interp(cases):
    t, data = cases.pair((2, 4, 3))
    cases.check(dr.take_interp(t, 1.25, axis=1), 0.75 * data[:, 1] + 0.25 * data[:, 2])
    ends = [2 * data[:, 0] - data[:, 1], data[:, 3], 1.5 * data[:, 3] - 0.5 * data[:, 2]]
    cases.check(dr.take_interp(t, [-1, 3, 3.5], axis=1), np.stack(ends, 1))


def test_a_loop_counter_picks_and_writes_rows(on):
    data = np.arange(12, dtype="f4").reshape(4, 3)
    t, rows = on.TensorXf(data), dr.zeros(on.TensorXf, (4, 3))

    def step(i, total):
        total = total + dr.take(t, i)
        rows[i] = total
        return i + 1, total

    _, total = dr.while_loop((on.UInt32(0), dr.zeros(on.TensorXf, 3)), lambda i, _: i < 4, step)
    np.testing.assert_array_equal(total, data.sum(0))
    np.testing.assert_array_equal(rows, data.cumsum(0))


@pytest.mark.parametrize(
    "key",
    [
        np.s_[1:-1, 2:-3],
        np.s_[:, 1:],
        np.s_[3:],
        np.s_[::-1, -2:0:-1],
        np.s_[:, :, 1:],
        np.s_[1:, ::2],
        np.s_[5],
    ],
    ids=str,
)
def test_assigning_to_most_of_a_large_shared_tensor_keeps_the_rest(key):
    for shape in (60, 400, 3), (20, 50, 70):
        data = np.random.default_rng(0).random(shape, np.float32)
        original = dr.llvm.TensorXf(data)
        changed = dr.llvm.TensorXf(original)
        changed[key] = 2 * original[key]
        expected = data.copy()
        expected[key] *= 2
        np.testing.assert_array_equal(changed.numpy(), expected)
        np.testing.assert_array_equal(original.numpy(), data)


def test_a_remembered_key_is_not_taken_for_one_that_only_compares_equal():
    data = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    tensor = dr.llvm.TensorXf(data)
    for key in 1, True, np.s_[1:], np.s_[1, None, None], np.s_[None, 1:], np.s_[:1, 1], np.s_[None, 1, None]:
        assert tensor[key].shape == data[key].shape
        np.testing.assert_array_equal(tensor[key].numpy(), data[key])
    for key in 1.0, np.s_[1.0:]:
        with pytest.raises(IndexError):
            tensor[key]


def test_picks_that_happen_to_agree_need_no_other_kernel(launches):
    data = np.random.default_rng(0).random((30, 40), np.float32)
    tensor = dr.llvm.TensorXf(data)
    for pick in (lambda t, i: t[i]), (lambda t, i: t[i : i + 5, 2:7]), (lambda t, i: t[1:][i]):
        launches.clear()
        for places in (1, 2, 3), (1, 1, 3), (1, 3, 3), (2, 2, 2):
            total = sum(pick(tensor, i) for i in places)
            np.testing.assert_allclose(total.numpy(), sum(pick(data, i) for i in places), rtol=1e-6)
        assert launches.distinct == 1
