"""The time of one large factorization or FFT, including tracing, relative to SciPy's."""

import time
from functools import partial

import numpy as np
import scipy.fft
import scipy.linalg

import jitarrays as dr
import jitarrays.numpy as xp


def measure_times(*calls, repeat_count=11):
    """The least wall time of each call, in interleaved rounds."""
    times = np.zeros((repeat_count, len(calls)))
    for row, column in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[column]()
        dr.sync_thread()
        times[row, column] = time.perf_counter() - start
    return times.min(axis=0)


def compare(label, ours, theirs, *operands):
    tensors = [xp.asarray(x, device="llvm") for x in operands]
    dr.eval(tensors)
    own, expected = measure_times(lambda: dr.eval(ours(*tensors)), lambda: theirs(*operands))
    print(f"{label:24}{own * 1e3:8.1f} ms{expected * 1e3:8.1f} ms{own / expected:8.2f}")


def main():
    random = np.random.default_rng(0)
    a, signal = random.normal(size=(1000, 1000)), random.normal(size=(1024, 1024))
    definite = a @ a.T + np.eye(len(a))
    print(f"{'':24}{'jitarrays':>11}{'SciPy':>11}{'ratio':>8}")
    compare("solve 1000", xp.linalg.solve, scipy.linalg.solve, a, a[0])
    compare("cholesky 1000", xp.linalg.cholesky, partial(scipy.linalg.cholesky, lower=True), definite)
    for name, matrix in [("inv", a), ("det", a / 19), ("qr", a)]:
        compare(f"{name} 1000", getattr(xp.linalg, name), getattr(scipy.linalg, name), matrix)
    for name in ("eigh", "svd"):
        compare(f"{name} 500", getattr(xp.linalg, name), getattr(scipy.linalg, name), definite[:500, :500])
    compare("fft 2**20", xp.fft.fft, scipy.fft.fft, signal.ravel() * (1 + 1j))
    for name, data in [("fft2", signal * (1 + 1j)), ("rfft2", signal), ("irfft2", scipy.fft.rfft2(signal))]:
        compare(f"{name} 1024 x 1024", getattr(xp.fft, name), getattr(scipy.fft, name), data)


if __name__ == "__main__":
    main()
