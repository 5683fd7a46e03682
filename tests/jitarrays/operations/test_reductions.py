"""Reductions, running reductions and compression."""

import math
import tracemalloc

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import llvm, scalar

NAN = float("nan")
DATA = np.array([[3, -1, 4, 1], [5, 9, -2, 6], [5, 3, 5, -8]])
UFUNCS = {
    "Add": np.add,
    "Mul": np.multiply,
    "Min": np.minimum,
    "Max": np.maximum,
    "And": np.bitwise_and,
    "Or": np.bitwise_or,
}


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max", "mean", "all", "any"])
def test_each_axis(on, name):
    data = DATA > 0 if name in ("all", "any") else DATA.astype(np.float32)
    suffix = "b" if data.dtype == bool else "f"
    for array in (
        getattr(on, f"Array3{suffix}")(data),
        getattr(scalar, f"Array34{suffix}")(data),
        data.tolist(),
    ):
        for axis in (..., 0, -1, (0, 1), None):
            expected = getattr(np, name)(data, axis=0 if axis is ... else axis, keepdims=True)
            np.testing.assert_allclose(
                np.ravel(np.array(getattr(dr, name)(array, axis))), expected.ravel(), rtol=1e-6
            )
            assert dr.shape(getattr(dr, name)(array, axis, keepdims=True)) == expected.shape


def test_masks_are_counted(on):
    mask = on.Bool(True, False, True)
    assert type(dr.count(mask)) is on.UInt32 and dr.count(mask)[0] == dr.sum(mask)[0] == 2
    assert not dr.none(mask) and dr.none_nested(on.Array2b(False)) and dr.count([True, False]) == 1
    assert dr.cumsum(mask).tolist() == [1, 1, 2] and dr.mean(on.Int(1, 2))[0] == 1.5


def test_narrow_components_count_in_every_lane(on):
    assert dr.sum(on.Array2f([1, 2, 3], 1), axis=1).tolist() == [[6], [3]]


def test_nan_wins_among_lanes_only(on):
    for function in (dr.min, dr.max):
        assert math.isnan(function(on.Float(1, NAN, 2))[0])
        assert function(on.Array2f(NAN, 1))[0] == function(scalar.Array2f(1, NAN)) == 1


def test_nothing_reduces_to_the_identity(on):
    assert [f(on.Float())[0] for f in (dr.sum, dr.prod)] == [0, 1] and math.isnan(dr.mean(on.Float())[0])
    assert dr.all(on.Bool()) and not dr.any(on.Bool()) and dr.sum([]) == dr.sum(scalar.ArrayXf()) == 0
    assert len(dr.cumsum(on.Float())) == len(dr.block_sum(on.Float(), 3)) == len(dr.compress(on.Bool())) == 0


def test_the_result_is_never_the_operand(on):
    v = on.Array1f(on.Float(1, 2))
    for result in (dr.sum(v), dr.max(v.x, axis=()), dr.cumsum(v).x, dr.sum([v.x])):
        result += 1
    assert v.tolist() == [[1, 2]]


def test_bad_requests(on):
    x = on.Float(1, 2)
    for attempt, words in [
        (lambda: dr.sum(x, axis=1), r"sum\(\): Axis 1"),
        (lambda: dr.all(x), "Expected a mask"),
        (lambda: dr.reduce(dr.ReduceOp.And, x), "does not take"),
        (lambda: dr.sum("text"), "'str'"),
        (lambda: dr.block_sum(x, 0), "at least 1"),
        (lambda: dr.compress(x), "Expected a mask"),
    ]:
        with pytest.raises(TypeError, match=words):
            attempt()


def test_reductions_fuse(on, launches):
    x = dr.linspace(on.Float, 0, 1, 101)
    results = dr.mean(x * x), dr.max(x), dr.count(x > 0.255)
    dr.eval(results)
    assert launches.kernels == 2  # all three sums, then the division of the mean
    np.testing.assert_allclose([r[0] for r in results], [0.335, 1, 75], rtol=1e-6)


def test_a_long_sum_is_accurate_and_stores_nothing():
    def total(size):
        return dr.sum(llvm.Float(dr.arange(llvm.UInt32, size) & 3) * 0.1)[0]

    total(2**20)
    tracemalloc.start()
    result, peak = total(2**28), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result == pytest.approx(2**28 * 0.15, rel=1e-6) and peak < 5e6


def test_half_precision_means_do_not_overflow(on):
    assert dr.mean(on.Float16([6e4] * 4))[0] == 6e4


def running(ufunc, values, exclusive, reverse):
    first = {
        np.add: 0,
        np.multiply: 1,
        np.minimum: 2**31 - 1,
        np.maximum: -(2**31),
        np.bitwise_and: -1,
        np.bitwise_or: 0,
    }[ufunc]
    order = slice(None, None, -1 if reverse else 1)
    totals = ufunc.accumulate([first, *values[order]]).tolist()
    return (totals[:-1] if exclusive else totals[1:])[order]


@pytest.mark.parametrize("name", UFUNCS)
def test_blocks_and_prefixes(on, name):
    op, ufunc, data = dr.ReduceOp[name], UFUNCS[name], DATA.ravel()
    for x in (on.Int(data), scalar.ArrayXi(data)):
        for size in (1, 4, 5, 20):
            blocks = [data[i : i + size] for i in range(0, len(data), size)]
            assert dr.block_reduce(op, x, size).tolist() == [ufunc.reduce(block) for block in blocks]
            for how in ((True, False), (False, True)):
                expected = [total for block in blocks for total in running(ufunc, block, *how)]
                assert dr.block_prefix_reduce(op, x, size, *how).tolist() == expected
        assert dr.prefix_reduce(op, x, reverse=True).tolist() == running(ufunc, data, True, True)


def test_running_sums_of_vectors(on):
    v = on.Array3i(DATA)
    for axis in (0, 1):
        assert dr.cumsum(v, axis).tolist() == DATA.cumsum(axis).tolist()
        assert dr.prefix_sum(v, axis).tolist() == (DATA.cumsum(axis) - DATA).tolist()
    assert dr.block_sum({"v": v}, 2)["v"].tolist() == DATA.reshape(3, 2, 2).sum(2).tolist()
    assert dr.block_prefix_sum(v.x, 2).tolist() == [0, 3, 0, 4] and dr.cumsum([1, 2, 3]) == [1, 3, 6]


def test_compress(on):
    for mask in ([True, False, True, True], [False, False], [True, True]):
        for cls in (on.Bool, scalar.ArrayXb):
            assert dr.compress(cls(mask)).tolist() == np.flatnonzero(mask).tolist()


def test_complex_lanes_add_but_do_not_multiply(on):
    z = on.Complex2f([1, 2], [3, 4])
    assert dr.sum(z, axis=1).tolist() == [3 + 7j]
    for attempt in (
        lambda: dr.prod(z, axis=1),
        lambda: dr.block_reduce(dr.ReduceOp.Mul, z, 2),
        lambda: dr.prefix_reduce(dr.ReduceOp.Mul, z, 1),
        lambda: dr.scatter_reduce(dr.ReduceOp.Mul, z, 1j, 0),
    ):
        with pytest.raises(TypeError, match="cannot be multiplied together"):
            attempt()


def test_simd_reduce(on):
    values = np.arange(48, dtype=np.float32)
    x = on.Float(values)
    partial, remainder = dr.simd_reduce(dr.ReduceOp.Add, x, 24, where=x > 2)
    assert remainder == 3
    np.testing.assert_array_equal(partial, (values * (values > 2)).reshape(6, 8).sum(1))
    partial, remainder = dr.simd_reduce(dr.ReduceOp.Max, on.Float(values[:40]))
    assert (list(partial), remainder) == ([15, 31, 39], None)
    partial, remainder = dr.simd_reduce(dr.ReduceOp.Add, on.TensorXf(x, (2, 24)))
    assert remainder == 3
    np.testing.assert_array_equal(partial, values.reshape(2, 3, 8).sum(2))
    with pytest.raises(RuntimeError, match=r"5 must divide.*\(2, 24\)"):
        dr.simd_reduce(dr.ReduceOp.Add, on.TensorXf(x, (2, 24)), 5)


def test_simd_reduce_leaves_symbolic_values_unreduced():
    def double(x):
        partial, remainder = dr.simd_reduce(dr.ReduceOp.Add, 2 * x, 2)
        assert remainder == 2
        return (partial,)

    assert list(dr.while_loop((dr.llvm.Float(1, 3),), lambda x: x < 5, double)[0]) == [8, 6]


def test_short_blocks_are_summed_with_a_lane_for_each_block(launches):
    data = np.random.default_rng(0).random(40_000, np.float32)
    sums = dr.block_sum(dr.sin(dr.llvm.Float(data)), 4).numpy()
    np.testing.assert_allclose(sums, np.sin(data).reshape(-1, 4).sum(1), rtol=1e-5)
    assert [launch.lanes for launch in launches] == [10_000]


def test_the_gradient_of_ravel_copies_nothing(launches):
    data, weights = np.random.default_rng(0).random((2, 3, 50), np.float32)
    x = dr.llvm.ad.Array3f(data)
    dr.enable_grad(x)
    dr.backward_from(dr.ravel(x * x) * dr.llvm.Float(weights.T.ravel()))
    np.testing.assert_allclose(x.grad.numpy(), 2 * data * weights, rtol=1e-6)
    assert not any(launch.work.targets for launch in launches)
