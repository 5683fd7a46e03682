"""Reading and writing parts of arrays."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar

KEYS = [
    2,
    -1,
    slice(1, 4),
    slice(None, None, -2),
    slice(3, 1),
    ...,
    [4, 0, -1],
    np.array([1, 3]),
    np.arange(6) % 2 == 0,
]


@pytest.mark.parametrize("key", KEYS, ids=str)
def test_one_axis_behaves_like_numpy(on, key):
    for cls in (on.Float, scalar.ArrayXf):
        data = np.arange(6, dtype=np.float32)
        x = cls(data)
        np.testing.assert_array_equal(x[key], data[key])
        x[key] = data[key] + 10
        data[key] += 10
        assert x.tolist() == data.tolist()
        x[key] = data[key] = -1
        assert x.tolist() == data.tolist()


def test_index_out_of_range(on):
    x = on.Float(1, 2, 3)
    for key in (3, -4, on.Int(0, -4), (0, 0)):
        with pytest.raises(IndexError):
            np.asarray(x[key])
    with pytest.raises(ValueError, match="2 values for 3"):
        x[:] = [1, 2]
    with pytest.raises(TypeError, match="must be an integer"):
        x[1.0]


def test_a_numpy_array_without_axes_is_a_number(on):
    assert on.Float(1, 2)[np.array(1)] == 2


def test_overlapping_slice_assignment(on):
    x = dr.arange(on.Int, 5)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]


def test_nested_indexing(on):
    data = np.arange(12, dtype=np.float32).reshape(3, 4)
    v = on.Array3f(data)
    for key in (1, slice(1, None), (1, 2), (slice(None), 2), (..., slice(1, 3)), [2, 0]):
        np.testing.assert_array_equal(v[key], data[key])
    for key in ((0, 1), (slice(None), 2), (slice(1, None), slice(2)), slice(1), ...):
        v[key] = data[key] = data.min() - 1
        assert v.shape == data.shape
        np.testing.assert_array_equal(v, data)


def test_swizzles(on):
    for variant in (on, scalar):
        v = variant.Array3f(1, 2, 3)
        assert type(v.zx) is variant.Array2f and v.zzxy.numpy().ravel().tolist() == [3, 3, 1, 2]
        v.xy = v.yx
        v.x, v.z = v.z, v.x
        assert v.numpy().ravel().tolist() == [3, 1, 2]
        assert not hasattr(v, "w")


def test_work_on_a_selection_stays_in_one_kernel(on, launches):
    x, y = on.Float(1, -2, 3), on.Float(10, 20, 30)
    v = on.Array2f(x, y)
    v[x > 0] *= 2
    x[x > 0] += dr.square(y[x > 0]) + y
    assert not launches
    dr.eval(x, v)
    assert launches.kernels == 1
    assert x.tolist() == [111, -2, 933] and v.tolist() == [[2, -2, 6], [20, 20, 60]]


def test_other_uses_see_only_the_selected_elements(on):
    x = on.Float(1, -2, 3, -4)
    chosen = x[x > 0] * 2
    assert (len(chosen), chosen.tolist(), dr.sum(chosen)[0]) == (2, [2, 6], 8)
    assert (chosen + x[x < 0]).tolist() == [0, 2]
    assert dr.max(x[x < 0])[0] == -2 and len(x[x > 9]) == 0
    assert dr.norm(on.Array2f(x, 0)[x < 0]).tolist() == [2, 4]
    x[x < 0] = chosen
    assert x.tolist() == [1, 2, 3, 6]


def test_a_selection_does_not_follow_later_writes(on):
    x = on.Float(1, 2, 3)
    mask = x > 1
    chosen = x[mask]
    x[mask] = 0
    mask[0] = True
    assert chosen.tolist() == [2, 3]
