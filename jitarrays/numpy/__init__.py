"""The array API standard and NumPy's common functions, on tensors: traced, fused and differentiable.

A call of `numpy.NAME` on our arrays runs `NAME` of this package.
"""

# ruff: noqa: F403

import math as _math
from contextlib import suppress as _suppress
from typing import Any as _Any

import numpy as _np

from codegen.ir.dtypes import DTYPES as _DTYPES
from jitarrays.interop.einops_backend import define_backend as _define_einops_backend
from jitarrays.interop.numpy_protocols import API_VERSIONS as _API_VERSIONS
from jitarrays.numpy import fft as fft
from jitarrays.numpy import lib as lib
from jitarrays.numpy import linalg as linalg
from jitarrays.numpy import special as special
from jitarrays.numpy.assignment import *
from jitarrays.numpy.calculus import *
from jitarrays.numpy.contraction import *
from jitarrays.numpy.conversion import *
from jitarrays.numpy.creation import *
from jitarrays.numpy.data_types import *
from jitarrays.numpy.elementwise import *
from jitarrays.numpy.errors import UnsupportedError as UnsupportedError
from jitarrays.numpy.indexing import *
from jitarrays.numpy.manipulation import *
from jitarrays.numpy.polynomials import *
from jitarrays.numpy.products import *
from jitarrays.numpy.reductions import *
from jitarrays.numpy.sorting import *
from jitarrays.numpy.special.elementwise import i0 as i0
from jitarrays.numpy.statistics import *
from jitarrays.numpy.ufunc_functions import FUNCTIONS as _UFUNCS
from jitarrays.tensors.tensor import Tensor as ndarray  # noqa: F401

__array_api_version__ = _API_VERSIONS[-1]

e, inf, nan, pi, euler_gamma, newaxis = _math.e, _math.inf, _math.nan, _math.pi, _np.euler_gamma, None

_ALIASES = ("bool_", "int_", "intc", "intp", "uint", "half", "single", "double", "csingle", "cdouble")
globals().update(
    _UFUNCS, **_DTYPES, **{name: _DTYPES[_np.dtype(getattr(_np, name)).name] for name in _ALIASES}
)

# NumPy's own objects, so that a script can import this package instead of NumPy. `random` is left out:
# loop bodies take this library's modules to be stateless, so its draws would repeat unnoticed.
_SHARED = """
complexfloating errstate floating frombuffer fromfile generic genfromtxt index_exp inexact integer isscalar
load loadtxt ndenumerate ndindex number printoptions s_ save savetxt savez savez_compressed
set_printoptions seterr signedinteger testing unsignedinteger
"""

with _suppress(ImportError):  # einops is optional
    _define_einops_backend()


def __getattr__(name: str) -> _Any:
    if name in _SHARED.split():  # on first use, since NumPy imports `testing` lazily too
        return getattr(_np, name)
    if name == "random":
        raise AttributeError("jitarrays.numpy has no 'random'. Use jitarrays.rng(seed), or numpy.random.")
    if name.startswith("_") or name not in _np.__all__:
        raise AttributeError(f"module 'jitarrays.numpy' has no attribute '{name}'")
    raise AttributeError(str(UnsupportedError(f"numpy.{name}")))
