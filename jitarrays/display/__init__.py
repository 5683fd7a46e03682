"""Showing arrays, graphs, kernels and launches, as text and in notebooks."""

from jitarrays.display import views

__all__ = ["views"]  # which gives arrays their `repr`
