"""Telling listeners about each launch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from codegen.ir.memory import LibraryCall
from codegen.kernel.kernel import Kernel
from codegen.runtime.backend import Backend, Executable


@dataclass(frozen=True)
class Launch:
    """One run of a kernel or of a library call."""

    backend: Backend
    work: Kernel | LibraryCall
    executable: Executable | None  # of a kernel
    lanes: int
    bytes_read: int  # the sizes of its buffers: a gather may touch less, or more
    bytes_written: int
    seconds: float
    compile_seconds: float | None  # None if the kernel was in memory already


# While there is a listener, each launch is timed and waited for. Listeners run on the launching thread.
listeners: list[Callable[[Launch], None]] = []
# Each gets a `Plan` that is about to run, and its `Signature`.
plan_listeners: list[Callable[..., None]] = []
