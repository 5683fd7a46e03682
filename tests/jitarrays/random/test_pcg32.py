"""PCG32, against its definition in Python integers."""

import pickle

import numpy as np
import pytest
from scipy.special import ndtri

import jitarrays as dr
from jitarrays.random.pcg32 import DEFAULT_STATE, DEFAULT_STREAM


def words(state, stream):
    increment = (2 * stream + 1) % 2**64
    state += increment
    while True:
        state = (state * 6364136223846793005 + increment) % 2**64
        word, turn = ((state >> 18 ^ state) >> 27) % 2**32, state >> 59
        yield (word >> turn | word << 32 - turn) % 2**32


def streams(lanes):
    return [words(DEFAULT_STATE + i, DEFAULT_STREAM + i) for i in range(lanes)]


def draws(lanes, count):
    each = streams(lanes)
    return np.array([[next(stream) for stream in each] for _ in range(count)], np.uint64)


def test_the_published_sequence(on):
    expected = [0xA15C02B7, 0x7B47F409, 0xBA1D3330, 0x83D2F293]
    eager, traced = dr.scalar.PCG32(1, 42, 54), on.PCG32(initstate=42, initseq=54)
    assert [eager.next_uint32() for _ in expected] == expected
    assert list(on.ArrayXu([traced.next_uint32() for _ in expected]).numpy()[:, 0]) == expected


def test_seeds_may_be_arrays(on):
    rng = on.PCG32(7)
    rng.seed(on.UInt32(5, 6), -1)
    assert list(rng.next_uint32()) == [next(words(seed, 2**64 - 1)) for seed in (5, 6)]


def test_each_kind_of_number(on):
    rng, w = on.ad.PCG32(50), draws(50, 7)
    found = [rng.next_uint64(), rng.next_float32(), rng.next_float(on.Float64), rng.next_float16()]
    found += [rng.next_float32_normal(), rng.next_float_normal(on.Array3f64)]
    dr.eval(found)
    assert type(found[1]) is on.ad.Float
    singles = (w >> 9) * 2.0**-23
    for array, expected in zip(found, [w[0] | w[1] << 32, singles[2], w[3] * 2.0**-32], strict=False):
        np.testing.assert_array_equal(array, expected)
    np.testing.assert_allclose(found[3], singles[4], rtol=1e-3)
    np.testing.assert_allclose(found[4], ndtri(singles[5]), rtol=1e-5)
    np.testing.assert_allclose(found[5], ndtri(w[6] * 2.0**-32), rtol=1e-12)


def test_extreme_words_stay_in_range():
    def at(state):
        rng = dr.scalar.PCG32()
        rng.state = state
        return rng

    highest = 0x07FFFFFFF8000000
    highest ^= highest >> 18 ^ highest >> 36 ^ highest >> 54
    assert (at(0).next_uint32(), at(highest).next_uint32()) == (0, 2**32 - 1)
    assert at(highest).next_float16() < 1
    assert -7 < at(0).next_float64_normal() < at(0).next_float32_normal() < -5


@pytest.mark.parametrize("kind", ["uint32", "uint64", "float16", "float32", "float64_normal"])
def test_stepping_back_undoes_a_draw(kind):
    rng = dr.scalar.PCG32()
    assert getattr(rng, f"next_{kind}")() == getattr(rng, f"prev_{kind}")()
    assert rng.state == dr.scalar.PCG32().state


def test_masked_lanes_stand_still(on):
    rng, w = on.PCG32(3), draws(3, 2)
    rng.next_float32(on.Bool(True, False, True))
    assert list(rng.next_uint32()) == [w[1, 0], w[0, 1], w[1, 2]]


def test_bounded_draws_reject_the_words_that_would_bias_them(on):
    bound, each = 3_000_000_000, streams(9)
    expected = [next(word % bound for word in stream if word >= 2**32 % bound) for stream in each[:8]]
    rng = on.PCG32(9)
    assert list(rng.next_uint32_bounded(bound, dr.arange(on.Int, 9) < 8)) == [*expected, 0]
    assert list(rng.next_uint32()) == [next(stream) for stream in each]
    assert dr.scalar.PCG32().next_uint32_bounded(bound) == expected[0]
    assert list(on.PCG32(4).next_uint64_bounded(1000)) == [x % 1000 for x in on.PCG32(4).next_uint64()]


def test_skipping_and_distance(on):
    start, steps = on.PCG32(3), on.Int64(5, -3, 2**40)
    assert list((start + steps) - start) == list(steps)
    assert (dr.scalar.PCG32() + 9 - 4).next_uint32() == draws(1, 6)[5, 0]


def test_as_loop_state_in_one_kernel(on, launches):
    def step(rng, total, i):
        return rng, total ^ rng.next_uint32(), i + 1

    _, total, _ = dr.while_loop((on.PCG32(5), on.UInt32(0), on.UInt32(0)), lambda r, t, i: i < 4, step)
    assert list(total) == list(np.bitwise_xor.reduce(draws(5, 4)))
    assert launches.kernels == 1


def test_other_seeds_need_no_other_kernel(on, launches):
    for seed in range(5):
        dr.eval(on.PCG32(4, seed, 2 * seed).next_float32())
    assert launches.distinct == 1


def test_copies_pickles_and_gathers(on):
    rng, expected = on.PCG32(3), list(draws(3, 1)[0])
    copies = [on.PCG32(rng), pickle.loads(pickle.dumps(rng)), rng]
    assert [list(each.next_uint32()) for each in copies] == [expected] * 3
    assert list(dr.gather(on.PCG32, on.PCG32(3), on.UInt32(2, 0)).next_uint32()) == expected[::-2]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda cls: cls(2, 0.5),
        lambda cls: cls(-1),
        lambda cls: cls().next_uint32_bounded(0),
        lambda cls: cls().next_float(dr.llvm.Int),
    ],
)
def test_bad_arguments(misuse):
    with pytest.raises(ValueError):
        misuse(dr.llvm.PCG32)
