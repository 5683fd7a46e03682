"""Derivatives at ties, and where an intermediate value would leave the range of float32."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.transforms import grad, jvp


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: dr.maximum(x, 1), [0, 0.5, 1]),
        (lambda x: dr.minimum(1, x), [1, 0.5, 0]),
        (lambda x: dr.fmax(1, x), [0, 0.5, 1]),
        (lambda x: dr.fmin(x, np.nan), [1, 1, 1]),
        (lambda x: dr.maximum(x, x), [1, 1, 1]),
        (lambda x: dr.clip(x, 0, 1), [1, 1, 0]),
        (lambda x: dr.max(0 * x + (x, 0 * x + 1, 0 * x + 1)), [0, 1 / 3, 1]),
        (lambda x: dr.sqrt(dr.maximum(x - 1.75, 0)), [0, 0, 1]),
    ],
)
def test_ties_are_split_evenly(on, function, expected):
    x = on.ad.Float(0, 1, 2)
    assert_allclose(grad(function)(x).numpy(), expected, rtol=1e-6)
    assert_allclose(jvp(function, (x,), (1,))[1].numpy(), expected, rtol=1e-6)


@pytest.mark.parametrize(("function", "power"), [(lambda x: 3 / x, -1), (dr.rcp, -1), (dr.rsqrt, -0.5)])
def test_reciprocals_neither_underflow_nor_overflow(on, function, power):
    values = np.array([1e-32, 1e-22, 1e22, 1e32])
    assert_allclose(
        grad(lambda x: dr.log(function(x)))(on.ad.Float(values)).numpy(), power / values, rtol=1e-5
    )
