"""Matrices, quaternions, transforms, spherical harmonics, and the elementary functions of complex numbers."""

from jitarrays.geometry import analytic, matrices, quaternions

__all__ = ["analytic", "matrices", "quaternions"]
