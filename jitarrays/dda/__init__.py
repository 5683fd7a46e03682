"""Traversal of regular grids along rays, with a digital differential analyzer.

Positions have the order x, y, z. Resolutions and cell indices have the order z, y, x, like a tensor's shape.
"""

from jitarrays.dda.integration import integrate, integrate_ref
from jitarrays.dda.traversal import dda

__all__ = ["dda", "integrate", "integrate_ref"]
