"""Two small programs that use the library as its users do, and check their own answers."""

from __future__ import annotations

from jitarrays.demo import interference, scene


def run() -> bool:
    """Time a fused kernel beside NumPy, then recover a scene from its picture."""
    agrees = interference.run()
    print()
    return scene.run() and agrees
