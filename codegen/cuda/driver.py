"""Finding NVIDIA's driver, and turning its return codes into exceptions."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any

MIN_DRIVER_VERSION = 13000  # which cuda-python 13 needs
_LIBRARY_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_CRASHES = {700, 702, 710, *range(714, 720)}  # the codes that every later call returns too


class CudaError(RuntimeError):
    """A call to the CUDA driver failed."""


class Unavailable(RuntimeError):
    """This machine lacks something that the CUDA backend needs."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"The cuda backend is not available: {reason}. Use jitarrays.llvm or jitarrays.auto."
        )


@cache
def load_bindings() -> Any:
    """The initialised `cuda.bindings.driver`. Without a driver this fails before importing anything."""
    try:
        ctypes.CDLL(_LIBRARY_NAME)
    except OSError:
        raise Unavailable(f"no NVIDIA driver is installed ({_LIBRARY_NAME} was not found)") from None
    try:
        from cuda.bindings import driver as cu
    except ImportError:
        raise Unavailable("the 'cuda' extra is missing (in the clone: pip install '.[cuda]')") from None
    try:
        (code,), (_, version) = cu.cuInit(0), cu.cuDriverGetVersion()
    except RuntimeError as error:
        raise Unavailable(f"cuda-python cannot use this NVIDIA driver ({error})") from None
    if code == cu.CUresult.CUDA_ERROR_NO_DEVICE:
        raise Unavailable("the NVIDIA driver finds no GPU")
    if code:
        raise Unavailable(f"the NVIDIA driver does not start ({code.name})")
    if version < MIN_DRIVER_VERSION:
        raise Unavailable("the NVIDIA driver is older than version 580 (CUDA 13.0)")
    return cu


def call(function: Any, *arguments: Any) -> Any:
    """Call the driver, and give the value that it returns, if any."""
    result = function(*arguments)
    if result[0]:
        raise make_error(function.__name__, result[0])
    return result[-1]


def make_error(action: str, code: Any) -> Exception:
    """The exception for a return code."""
    if code.name == "CUDA_ERROR_OUT_OF_MEMORY":
        return MemoryError(
            f"The GPU is out of memory in {action}(). Free other arrays, or process the data in chunks."
        )
    hint = " A kernel crashed, and CUDA stays unusable until Python restarts." * (int(code) in _CRASHES)
    return CudaError(f"{action}() failed with {code.name}.{hint}")
