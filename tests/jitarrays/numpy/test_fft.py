"""Fourier transforms against NumPy."""

import numpy as np
import pytest

import jitarrays as dr
import jitarrays.numpy as xp
from tests.jitarrays.numpy.differences import check_derivatives, interpret_tensor, make_random, to_tensor

ONE_AXIS = [{}, {"n": 7, "axis": 0, "norm": "ortho"}, {"n": 2, "axis": 1, "norm": "forward"}]
MANY_AXES = [{}, {"s": (5, 2), "axes": (2, 0), "norm": "forward"}, {"s": (4, 3), "axes": (1, 1)}]
CASES = [(name, x) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for x in ONE_AXIS]
CASES += [(name + "n", x) for name in ("fft", "ifft", "rfft", "irfft") for x in MANY_AXES]
CASES += [(name, {}) for name in ("fft2", "ifft2", "rfft2", "irfft2", "fftshift", "ifftshift")]


@pytest.mark.parametrize(("name", "options"), CASES)
def test_values_and_derivatives(name, options):
    def transform(x):
        return getattr(np.fft, name)(x * x, **options)

    check_derivatives(transform, transform, make_random((3, 5, 4), not name.startswith(("rfft", "ihfft"))))


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64", "int32"])
def test_result_dtypes(dtype):
    x = np.arange(6).astype(dtype)
    np.testing.assert_allclose(interpret_tensor(np.fft.fft(to_tensor(x))), np.fft.fft(x), 1e-3, strict=True)


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies(n):
    for name in ("fftfreq", "rfftfreq"):
        actual = interpret_tensor(getattr(xp.fft, name)(n, d=0.3, device="llvm"))
        np.testing.assert_array_equal(actual, getattr(np.fft, name)(n, 0.3), strict=True)


def test_frozen_filter_follows_its_input(on):
    def smooth(x):
        return np.fft.irfft(np.fft.rfft(x) * 0.5j, x.shape[-1]) + np.fft.ifft(np.fft.fft(x)).real

    frozen = dr.freeze(smooth)
    for seed, shape in enumerate([(2, 8), (2, 8), (3, 5), (0, 4)]):
        x = make_random(shape, seed=seed)
        np.testing.assert_allclose(frozen(on.ad.TensorXf64(x)).numpy(), smooth(x), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xp.fft.fft(xp.ones(0)), "at least 1 point"),
        (lambda: xp.fft.fft(xp.ones(3), norm="unit"), "norm must be"),
        (lambda: xp.fft.rfft(xp.ones(3) * 1j), "needs a real tensor"),
        (lambda: xp.fft.fftn(xp.ones((2, 2)), (2,), (0, 1)), "1 lengths"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
