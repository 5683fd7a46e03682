"""Philox4x32, and the generator that is built on it."""

import pickle

import numpy as np
import pytest
from scipy import stats

import jitarrays as dr


def test_the_published_answers(on):
    assert list(dr.scalar.Philox4x32(0, 0, iterations=10).next_uint32x4()) == [
        *(0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    ]
    rng = on.Philox4x32(0xA4093822_299F31D0, 0x243F6A88, 0x85A308D3, 0x13198A2E, iterations=10)
    rng.counter.w = 0x03707344
    assert list(rng.next_uint32x4().numpy()[:, 0]) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_only_active_lanes_count_their_draws(on):
    rng = on.Philox4x32(5, dr.arange(on.UInt32, 2))
    rng.next_float32x4(on.Bool(True, False))
    copy = pickle.loads(pickle.dumps(on.Philox4x32(rng)))
    copy.next_float64x2_normal()
    assert (list(rng.counter.w), list(copy.counter.w)) == ([1, 0], [2, 1])


def philox(kind):
    return lambda lib, on: getattr(on.Philox4x32(2**32 + 5, lib.arange(on.UInt32, 9), 3, 4), f"next_{kind}")()


def second_draw(lib, on):
    rng = lib.rng(5)
    rng.random(on.Array3f64, (3, 2))
    return rng.uniform(on.TensorXf, (2, 3), -1, 4)


@pytest.mark.parametrize(
    "draw",
    [
        *map(philox, ["uint64x2", "float32x4", "float64x2", "float32x4_normal", "float64x2_normal"]),
        lambda lib, on: on.PCG32(9, 5, 7).next_uint32_bounded(3_000_000_000),
        lambda lib, on: lib.rng(5).random(on.ArrayXf, (6, 2)),
        lambda lib, on: lib.rng(5).normal(on.Float64, 9, 1, 2),
        lambda lib, on: lib.rng(5).integers(on.Int, 9, -5, 1000),
        lambda lib, on: lib.rng(5).permutation(on.UInt32, 9),
        lambda lib, on: lib.rng(5).random(lib.scalar.ArrayXf, 5),
        second_draw,
    ],
)
def test_the_streams_are_those_of_drjit(draw):
    peer = pytest.importorskip("drjit")
    if not peer.has_backend(peer.JitBackend.LLVM):
        pytest.skip("Dr.Jit has no LLVM here")
    found, expected = draw(dr, dr.llvm).numpy(), draw(peer, peer.llvm).numpy()
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6)


def test_distributions(on):
    rng = dr.rng(1)
    uniform, normal = rng.uniform(on.Float, 2000, 2, 5), rng.normal(on.TensorXf64, (40, 50), 1, 3)
    dice = rng.integers(on.Int8, 2000, -2, 3, endpoint=True)
    assert normal.shape == (40, 50)
    assert stats.kstest(uniform.numpy(), stats.uniform(2, 3).cdf).pvalue > 0.01
    assert stats.kstest(normal.numpy().ravel(), stats.norm(1, 3).cdf).pvalue > 0.01
    values, counts = np.unique(dice, return_counts=True)
    assert list(values) == [-2, -1, 0, 1, 2, 3]
    assert stats.chisquare(counts).pvalue > 0.01


def test_wide_integer_ranges_have_no_bias():
    rng = dr.rng(2)
    for cls, bits in ((dr.llvm.UInt32, 32), (dr.llvm.UInt64, 64)):
        values = rng.integers(cls, 6000, 3 << bits - 2).numpy()
        assert stats.chisquare(np.bincount((values % 3).astype(int))).pvalue > 0.01
    everything = rng.integers(dr.llvm.Int64, 100, -(2**63), 2**63).numpy()
    assert everything.min() < -(2**62) < 2**62 < everything.max()


def test_bounds_may_be_arrays(on):
    low = dr.arange(on.Int, 50) * 10
    assert set(dr.rng().integers(on.Int, 50, low, low + 2) - low) == {0, 1}


def test_every_class_gets_its_own_numbers_in_each_element():
    rng = dr.rng(3)
    matrix = rng.uniform(dr.llvm.Matrix2f, 3, 5, 6)
    assert type(matrix) is dr.llvm.Matrix2f
    assert len({value for value in matrix.numpy().ravel() if 5 <= value < 6}) == 12
    assert (type(rng.random(float, 1)), type(rng.integers(int, 1, 9))) == (float, int)
    assert rng.normal(dr.scalar.TensorXf, (2, 3)).shape == (2, 3)
    assert rng.random(dr.llvm.ad.Float16, 0).shape == (0,)


def test_permutations(on):
    rows = np.arange(12.0).reshape(6, 2)
    order = dr.rng(4).permutation(on.UInt32, 6).numpy()
    assert sorted(order) == list(range(6)) != list(order)
    np.testing.assert_array_equal(dr.rng(4).permutation(on.TensorXf(rows)), rows[order])
    np.testing.assert_array_equal(dr.rng(4).permutation(on.Float(rows[:, 0])), rows[order, 0])


def test_draws_share_a_kernel_and_clones_repeat_them(on, launches):
    rng = dr.rng(7)
    clones = rng.clone(), pickle.loads(pickle.dumps(rng))
    draws = [tuple(rng.random(on.Float, 4)) for _ in range(4)]
    assert len(set(draws)) == 4
    assert [tuple(clone.random(on.Float, 4)) for clone in clones] == [draws[0]] * 2
    assert launches.distinct == 1


def test_in_a_symbolic_loop_each_step_draws_anew(on):
    @dr.syntax
    def total(rng, n):
        result = 0
        for _ in range(n):
            result += rng.integers(on.Int, 3, 1000)
        return result

    assert list(total(dr.rng(1), on.UInt32(3))) == list(total(dr.rng(1), 3))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: dr.rng(0.5),
        lambda: dr.rng(method="other"),
        lambda: dr.rng().random(dr.llvm.Int, 3),
        lambda: dr.rng().random(dr.llvm.Float, -3),
        lambda: dr.rng().integers(dr.llvm.Int, 3, 5, 5),
        lambda: dr.rng().integers(dr.llvm.UInt32, 3, -1, 5),
        lambda: dr.rng().permutation(8),
    ],
)
def test_bad_arguments(misuse):
    with pytest.raises(ValueError):
        misuse()


@pytest.mark.parametrize("endpoint", [False, True])
def test_an_empty_range_in_one_lane_raises(on, endpoint):
    low, high = on.Int(-3, 5), on.Int(-2, 6) - endpoint
    assert list(dr.rng(0).integers(on.Int, 2, low, high, endpoint)) == [-3, 5]
    with pytest.raises(ValueError, match="empty in some lanes"):
        list(dr.rng(0).integers(on.Int, 2, low, high - on.Int(0, 1), endpoint))


def test_permutation_along_an_axis():
    values = np.arange(12.0).reshape(2, 6)
    order, tensor = dr.rng(4).permutation(dr.llvm.UInt32, 6).numpy(), dr.llvm.TensorXf(values)
    np.testing.assert_array_equal(dr.rng(4).permutation(tensor, axis=-1), values[:, order])
    np.testing.assert_array_equal(dr.rng(4).permutation(tensor, 1), values[:, order])
