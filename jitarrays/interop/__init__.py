"""Working with NumPy, DLPack, SymPy, Numba, PyTorch and JAX.

The modules imported here give arrays their methods for other libraries. The rest load on first use.
"""

import sys

from jitarrays.interop import dlpack, einops_backend, numpy_protocols

__all__ = ["dlpack", "numpy_protocols"]

if "einops" in sys.modules:  # otherwise, importing `jitarrays.numpy` defines it
    einops_backend.define_backend()
