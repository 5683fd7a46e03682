"""The comparators accept what they should, and say what differs."""

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan

from jitarrays.testing import (
    assert_exact,
    assert_same_records,
    assert_unordered,
    assert_within_ulp,
    ulp_distance,
)

each_format = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])


def stepped(x, steps):
    for _ in range(steps):
        x = np.nextafter(x, np.array(inf, x.dtype))
    return x


def test_arrays_of_any_kind_and_layout_compare(on):
    data = np.arange(6, dtype=np.float32)
    assert_exact(on.Float(data), data.astype(">f4"))
    assert_exact(on.Array2f(data.reshape(2, 3)), np.asfortranarray(data.reshape(2, 3)))
    assert_exact(on.Float(0.1, 2), [0.1, 2])
    assert_unordered(on.Bool(True, False), [False, True])
    assert_exact(on.Float(), [])
    assert_unordered(on.Float(), [])


def test_exact_means_bit_for_bit():
    assert_exact(np.float32([nan, -0.0]), np.float32([nan, -0.0]))
    with pytest.raises(
        AssertionError, match=r"index 1: actual -0.0, expected 0.0 \(0 ULP apart\).*sign of a zero"
    ):
        assert_exact(np.float32([1, -0.0]), np.float32([1, 0]))
    with pytest.raises(
        AssertionError, match=r"2 of 4 int64 .* index \(1, 0\): actual 3, expected 7 \(4 apart\)"
    ):
        assert_exact(np.array([[1, 2], [3, 4]]), np.array([[1, 2], [7, 5]]))
    with pytest.raises(AssertionError, match="use assert_unordered"):
        assert_exact(np.array([1, 2]), [2, 1])


def test_python_numbers_are_not_truncated_to_fit():
    for expected in [1.5], [257]:
        with pytest.raises(AssertionError, match="dtypes differ"):
            assert_exact(np.uint8([1]), expected)


@each_format
def test_steps_are_those_of_the_format(dtype):
    x = np.array([1, -3, 0, 1000], dtype)
    assert ulp_distance(x, stepped(x, 3)).tolist() == [3] * 4
    assert_within_ulp(stepped(x, 3), x, 3)
    with pytest.raises(AssertionError, match=r"4 of 4 .* index 0: .* \(3 ULP apart, 2 allowed\).*rounding"):
        assert_within_ulp(stepped(x, 3), x, 2)


@each_format
def test_zeros_nans_and_infinities(dtype):
    assert_within_ulp(np.array([0.0, nan, inf], dtype), np.array([-0.0, -nan, inf], dtype), 0)
    tiny, largest = stepped(np.zeros(1, dtype), 1), np.array([ml_dtypes.finfo(dtype).max], dtype)
    assert ulp_distance(tiny, -tiny) == 2
    assert np.isfinite(ulp_distance(largest, -largest))
    for other in inf, nan:
        with pytest.raises(AssertionError, match="not finite"):
            assert_within_ulp(largest, np.array([other], dtype), 1e30)


def test_order_is_free_but_counts_are_not():
    assert_unordered(np.float32([nan, 1, 1, 2]), np.float32([2, 1, nan, 1]))
    with pytest.raises(
        AssertionError, match=r"1 of 3 elements .* index 1: actual 1, .* is 2, at index 2 \(1 apart\)"
    ):
        assert_unordered(np.array([1, 1, 2]), [1, 2, 2])


def test_records_move_as_wholes():
    assert_same_records(np.array([1, 2, 3, 4, 1, 2]), [3, 4, 1, 2, 1, 2], 2)
    with pytest.raises(AssertionError, match=r"index 0: actual \(1, 2\), .* \(1, 4\).*grouped wrongly"):
        assert_same_records(np.array([1, 2, 3, 4]), [1, 4, 3, 2], 2)
    with pytest.raises(AssertionError, match="expected length, 3, is not a whole number of records of 2"):
        assert_same_records(np.array([1, 2]), [1, 2, 3], 2)


@pytest.mark.parametrize("compare", [assert_exact, assert_within_ulp, assert_unordered])
def test_different_lengths_and_types_are_named(compare):
    with pytest.raises(AssertionError, match="lengths differ: actual 2, expected 1"):
        compare(np.zeros(2), np.zeros(1))
    with pytest.raises(AssertionError, match="dtypes differ: actual float32, expected float64"):
        compare(np.zeros(2, np.float32), np.zeros(2))


def test_misuse_is_no_assertion_error():
    with pytest.raises(TypeError, match="Use assert_exact"):
        assert_within_ulp(np.arange(2), np.arange(2))
    with pytest.raises(ValueError, match="tolerance"):
        assert_within_ulp(np.zeros(2), np.ones(2), nan)
    with pytest.raises(ValueError, match="at least one element"):
        assert_same_records([1], [1], 0)
    with pytest.raises(TypeError, match="numbers"):
        assert_exact([None], [None])
