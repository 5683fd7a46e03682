"""Colour spaces, against the standard library's `colorsys`."""

import colorsys

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import llvm, scalar
from jitarrays.llvm import ad

COLOURS = np.array(
    [*np.random.default_rng(2).uniform(0, 1, (20, 3)), *np.indices((2, 2, 2)).reshape(3, -1).T]
)
HSV = np.array([colorsys.rgb_to_hsv(*rgb) for rgb in COLOURS])
HSL = np.array([colorsys.rgb_to_hls(*rgb) for rgb in COLOURS])[:, [0, 2, 1]]
SPACES = [(dr.rgb_to_hsv, dr.hsv_to_rgb, HSV), (dr.rgb_to_hsl, dr.hsl_to_rgb, HSL)]


@pytest.mark.parametrize(("encode", "decode", "expected"), SPACES)
def test_vectors(on, encode, decode, expected):
    encoded, decoded = encode(on.Array3f(COLOURS.T)), decode(on.Array3f((expected - [2, 0, 0]).T))
    dr.eval(encoded, decoded)
    np.testing.assert_allclose(encoded, expected.T, atol=1e-5)
    np.testing.assert_allclose(decoded, COLOURS.T, atol=1e-5)


@pytest.mark.parametrize(("encode", "decode", "expected"), SPACES)
def test_tensors_and_scalar_vectors_keep_alpha(encode, decode, expected):
    rgba, encoded = (np.insert(values, 3, 0.25, axis=1) for values in (COLOURS, expected))
    np.testing.assert_allclose(encode(llvm.TensorXf64(rgba)), encoded, atol=1e-12)
    np.testing.assert_allclose(decode(scalar.Array4f(encoded[0])), rgba[0], atol=1e-6)
    with pytest.raises(RuntimeError, match=r"\(\.\.\., 3\).*\(4, 28\)"):
        encode(llvm.TensorXf(rgba.T))


def test_round_trip_has_unit_gradient_and_grey_a_finite_one():
    colour = ad.Array3f64(COLOURS[:20].T)
    dr.enable_grad(colour)
    dr.backward(dr.sum(dr.hsl_to_rgb(dr.rgb_to_hsl(colour))))
    np.testing.assert_allclose(colour.grad, np.ones((3, 20)))
    grey = ad.Array3f(*[[0, 0.5, 1]] * 3)
    dr.enable_grad(grey)
    dr.backward(dr.sum(dr.rgb_to_hsv(grey) + dr.rgb_to_hsl(grey)))
    assert np.isfinite(grey.grad.numpy()).all()
