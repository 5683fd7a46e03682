"""The error for the parts of NumPy that this namespace lacks."""

from __future__ import annotations


class UnsupportedError(NotImplementedError):
    """An option or a dtype that cannot be traced. A call through `numpy` itself then runs in NumPy."""

    def __init__(self, feature: str) -> None:
        super().__init__(feature)

    def __str__(self) -> str:
        return f"{self.args[0]} is unsupported in jitarrays.numpy. Call NumPy on x.numpy() instead."
