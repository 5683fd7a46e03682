"""The CPU's own Fourier transforms."""

import numpy as np
import pytest

from codegen.library.fft import FourierTransform
from jitarrays.llvm import TensorXf, TensorXf64

CASES = [
    ((37, 4), (-1,), "backward"),
    ((9, 270), (-1,), "ortho"),
    ((3, 45, 18), (-2, -1), "forward"),
    ((50, 96), (-2, -1), "backward"),
    ((24, 2, 18), (-3, -1), "ortho"),
    ((20, 4096), (-1,), "backward"),
]


@pytest.mark.parametrize(("tensor_class", "tolerance"), [(TensorXf, 1e-6), (TensorXf64, 2e-15)])
def test_transforms_of_every_layout_match_numpy(processor, monkeypatch, tensor_class, tolerance):
    monkeypatch.delattr(FourierTransform, "reference")
    random = np.random.default_rng(0)
    for shape, axes, norm in CASES:
        parts = random.normal(size=(2, *shape)).astype(tensor_class.dtype.numpy).astype(np.float64)
        lengths = [shape[axis] for axis in axes]
        for function in np.fft.fftn, np.fft.ifftn, np.fft.rfftn, np.fft.irfftn:
            actual, expected = (
                function(x if function is np.fft.rfftn else x + 1j * y, lengths, axes, norm)
                for x, y in (map(tensor_class, parts), parts)
            )
            np.testing.assert_allclose(actual.numpy(), expected, 0, tolerance * np.abs(expected).max())


def test_a_nan_stays_in_its_own_line():
    data = np.ones((20, 16), np.float32)
    data[7, 3] = np.nan
    assert np.isnan(np.fft.rfft(TensorXf(data)).numpy()).any(axis=1).nonzero()[0].tolist() == [7]
