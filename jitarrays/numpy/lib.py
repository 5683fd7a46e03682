"""What `numpy.lib` has of use for tensors."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from jitarrays.numpy.conversion import asarray
from jitarrays.tensors.windows import make_windows


def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    """All windows of `window_shape` along `axis`, as new last axes. They are read lazily, not stored."""
    return make_windows(asarray(x), window_shape, axis)


stride_tricks = SimpleNamespace(sliding_window_view=sliding_window_view)
