"""Bisection."""

import numpy as np
import pytest

import jitarrays as dr


@pytest.mark.parametrize("size", [1, 2, 7, 8])
def test_it_agrees_with_searchsorted_and_stays_within_the_data(on, size, launches):
    data, keys = np.arange(size) // 2 * 2.0, np.arange(-1, size + 1, 0.5)
    found = dr.binary_search(0, size, lambda i: dr.gather(on.Float, on.Float(data), i) < on.Float(keys))
    np.testing.assert_array_equal(found, np.searchsorted(data, keys))
    assert launches.kernels == 1


def test_each_lane_may_have_its_own_range(on):
    found = dr.binary_search(on.UInt32(0, 6, 0, 3), on.UInt32(9, 9, 2, 3), lambda i: i * i < 20)
    assert list(found) == [5, 6, 2, 3]


def test_python_numbers():
    assert [dr.binary_search(2, end, lambda i: i * i < 20) for end in (2, 4, 100)] == [2, 4, 5]


def test_the_bounds_may_span_the_whole_signed_range(on):
    limits = on.Int(-(2**31) + 1, -5, 2**31 - 2)
    assert list(dr.binary_search(on.Int(-(2**31)), on.Int(2**31 - 1), lambda i: i < limits)) == list(limits)
