"""What the calls to cuBLAS, cuSOLVER and cuFFT share. They go through NVIDIA's optional `nvmath` bindings.

Before the first call of each kind, a small sample checks the library against the host. So a wrong version
or convention costs a warning and speed, but no wrong result.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.cuda import memory
from codegen.cuda.capture import launch_mode
from codegen.cuda.device import Device, with_device
from codegen.cuda.memory import DeviceBuffer, ExternalBuffer
from codegen.ir.dtypes import DType
from codegen.ir.memory import LibraryCall
from codegen.ir.node import Node
from codegen.runtime.backend import Backend
from codegen.runtime.evaluate import evaluate

_SAMPLE_TOLERANCE = 2e-3  # relative to the largest element; a wrong layout gives errors near 1


class Library(NamedTuple):
    """A module of `nvmath.bindings`, and its handle on our stream. cuFFT has plans instead."""

    module: Any
    handle: int

    def call(self, name: str, *arguments: Any) -> Any:
        """Queue a function that takes the handle first."""
        return call_library(getattr(self.module, name), self.handle, *arguments)


@cache
@with_device
def open_library(device: Device, name: str) -> Library | None:
    """The library, or None if it or its bindings are not installed."""
    try:
        module = importlib.import_module(f"nvmath.bindings.{name}")
        device.wait_for_loops()
        handle = module.get_version() if name == "cufft" else module.create()
    except (ImportError, RuntimeError):
        return None
    if name != "cufft":
        module.set_stream(handle, int(device.stream))
    return Library(module, handle)


@with_device
def call_library(device: Device, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` with the address of each buffer and NumPy array among `arguments`."""
    if launch_mode.capture:
        launch_mode.capture.is_complete = False
    device.wait_for_loops()  # loading one of the library's kernels may block
    device.begin_launch([])
    return function(*map(_get_address, arguments))


def _get_address(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data
    return argument.address if isinstance(argument, (DeviceBuffer, ExternalBuffer)) else argument


def store_node(node: Node, backend: Backend) -> Any:
    """Evaluate `node`, and return its buffer."""
    evaluate([node], backend)
    return node.buffer


def create_sample(size: int, dtype: DType, seed: int) -> NDArray[Any]:
    """Irregular values between -1 and 1."""
    return np.sin(np.arange(seed + 1.0, seed + 1 + size) ** 2).astype(dtype.numpy)


def matches_host(
    library_name: str,
    library_call: LibraryCall,
    run: Callable[..., Any],
    samples: Sequence[NDArray[Any]],
    dtype: DType,
    extents: Sequence[int],
    normalize: Callable[[NDArray[Any]], Any] = np.asarray,
) -> bool:
    """Whether the library is installed and `run(*buffers, *extents)` agrees with the call's reference.

    `normalize` removes what the two may choose differently, such as the signs of eigenvectors.
    """
    expected = normalize(library_call.reference(*samples, *extents))
    try:
        if open_library(library_name) is None:
            return False
        result = run(*(memory.upload(sample, dtype) for sample in samples), *extents)
        np.testing.assert_allclose(
            normalize(memory.download(result)), expected, atol=_SAMPLE_TOLERANCE * abs(expected).max()
        )
    except MemoryError:
        raise
    except Exception as error:  # each binding has an error class of its own
        message = (
            f"{library_name} failed its check for {library_call} on {dtype}, and is not used for it: {error}"
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return False
    return True
