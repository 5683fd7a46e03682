"""The `where` mask of reductions."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import llvm, scalar

DATA = np.float32([[3, -1, 4, 1], [5, 9, -2, 6], [5, 3, 5, -8]])
MASK = np.array([[1, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 1]], bool)


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "mean"])
def test_reduction_matches_numpy_ma(on, name, axis):
    expected = np.ravel(getattr(np.ma.array(DATA, mask=~MASK), name)(axis))
    for value, mask in [
        (on.Array3f(DATA), on.Array3b(MASK)),
        (on.TensorXf(DATA), on.TensorXb(MASK)),
        (on.TensorXf(DATA), MASK),
        (scalar.Array34f(DATA), scalar.Array34b(MASK)),
        (DATA.tolist(), MASK.tolist()),
    ]:
        actual = getattr(dr, name)(value, axis, where=mask)
        np.testing.assert_allclose(np.ravel(np.array(actual)), expected, rtol=1e-6)


@pytest.mark.parametrize("class_name", ["Float", "Float16", "Int", "TensorXf"])
def test_one_axis(class_name):
    value, mask = getattr(llvm, class_name)([1, 2, 3, 4]), llvm.Bool(False, False, True, True)
    for actual, expected in [
        (dr.dot(value, value, mask), 25),
        (dr.abs_dot(value, -value, where=mask), 25),
        (dr.squared_norm(value, where=mask), 25),
        (dr.norm(value * 1.0, where=mask), 5),
        (dr.mean(value, where=mask), 3.5),
        (dr.min(value, where=mask), 3),
        (dr.sum(value, mode="simd", where=True), 10),
        (dr.sum(value, where=False), 0),
        (dr.count(value > 1, where=mask), 2),
        (dr.all(value > 2, where=mask), True),
        (dr.any(value < 3, where=mask), False),
        (dr.none(value < 3, where=mask), True),
        (dr.cumsum(value, where=mask), [0, 0, 3, 7]),
        (dr.prefix_reduce(dr.ReduceOp.Mul, value, where=mask), [1, 1, 1, 3]),
        (dr.block_sum(value, 2, where=mask), [0, 7]),
        (dr.block_prefix_sum(value, 2, where=mask), [0, 0, 0, 3]),
    ]:
        assert np.array(actual).ravel().tolist() == np.ravel(expected).tolist()


def test_lane_mask_broadcasts_over_components():
    mask = llvm.Bool(True, False, True)
    average = dr.mean(llvm.Complex2f([1, 50, 3], 4), axis=1, where=mask)
    assert type(average) is llvm.Complex2f and complex(average) == 2 + 4j
    assert dr.mean(llvm.Array2f([1, 50, 3], 4), axis=None, where=mask)[0] == 3


def test_excluded_nan_does_not_reach_the_gradient():
    value = llvm.ad.Float(3, np.nan, 4)
    dr.enable_grad(value)
    dr.backward(dr.norm(value, where=~dr.isnan(value)))
    np.testing.assert_allclose(value.grad.numpy(), [0.6, 0, 0.8], rtol=1e-6)


def test_invalid_mask_is_refused():
    with pytest.raises(TypeError, match="must hold bools"):
        dr.sum(llvm.Float(1, 2), where=llvm.Float(1, 0))
    with pytest.raises(TypeError, match="has length 1, but the value has length 2"):
        dr.sum([1, 2], where=[True])
