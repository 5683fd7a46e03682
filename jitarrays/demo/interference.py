"""The waves of point sources on a screen: one formula, run by jitarrays and by NumPy."""

from __future__ import annotations

import timeit
from typing import Any

import numpy as np

import jitarrays as dr

SIDE = 2048
SOURCES = [(-0.4, -0.1), (0.0, 0.3), (0.4, -0.1)]
WAVE_NUMBER = 40.0


def compute_intensity(library: Any, axis: Any) -> Any:
    """The brightness of each pixel."""
    x, y = library.meshgrid(axis, axis)
    real = imaginary = 0.0
    for left, up in SOURCES:
        distance = library.sqrt((x - left) ** 2 + (y - up) ** 2 + 0.25)
        real += library.cos(WAVE_NUMBER * distance) / distance
        imaginary += library.sin(WAVE_NUMBER * distance) / distance
    return real * real + imaginary * imaginary


def run() -> bool:
    """Print both times, and tell whether the answers agree."""
    samples = np.linspace(-1, 1, SIDE, dtype=np.float32)
    axis = dr.auto.Float(samples)

    def ours() -> tuple[Any, float]:
        image = compute_intensity(dr, axis)
        mean = dr.mean(image)
        dr.eval(image, mean)
        return image, mean[0]

    def numpys() -> tuple[Any, float]:
        image = compute_intensity(np, samples)
        return image, image.mean()

    with dr.scoped_set_flag(dr.JitFlag.KernelHistory, True):
        image, mean = ours()
    kernels = sum(launch["type"] == dr.KernelType.JIT for launch in dr.kernel_history())
    expected, expected_mean = numpys()
    error = max(np.abs(image.numpy() - expected.ravel()).max(), abs(mean - expected_mean)) / expected.max()
    fast, slow = (min(timeit.repeat(job, number=1, repeat=3)) for job in (ours, numpys))

    print(f"Interference of {len(SOURCES)} waves on {SIDE * SIDE:,} pixels ({type(axis).__module__})")
    print(f"  jitarrays {fast * 1e3:7.1f} ms in {kernels} kernel{'s' * (kernels != 1)}")
    print(f"  NumPy     {slow * 1e3:7.1f} ms, {slow / fast:.0f} times as long")
    print(f"  largest difference: {error:.1e} of the peak")
    return bool(error < 1e-4)
