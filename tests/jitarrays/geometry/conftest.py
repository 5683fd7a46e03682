"""Lanes of random values, and the comparison with NumPy's lanes-first results."""

import numpy as np
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def lanes():
    """`lanes(cls, data)` is the array whose lanes are the first axis of `data`."""
    return lambda cls, data: cls(np.moveaxis(data, 0, -1))


@pytest.fixture
def check():
    def compare(array, expected, tolerance=1e-5):
        np.testing.assert_allclose(np.moveaxis(array.numpy(), -1, 0), expected, tolerance, tolerance)

    return compare
