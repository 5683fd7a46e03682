"""Choosing backends, waiting for them, and freeing what they hold."""

from __future__ import annotations

from enum import Enum

from codegen.runtime.background import finish_launches
from codegen.runtime.evaluate import clear_plans
from jitarrays.arrays import backends


class JitBackend(Enum):
    """Where kernels run. `Invalid` stands for `scalar`."""

    Invalid = 0
    CUDA = 1
    LLVM = 2
    Metal = 3


_VARIANTS = {backend: backend.name.lower() for backend in JitBackend} | {JitBackend.Invalid: "scalar"}


def parse_backend(variant: str) -> JitBackend:
    """The backend that a variant's name stands for."""
    for backend, name in _VARIANTS.items():
        if name == variant:
            return backend
    raise ValueError(f"There is no backend {variant!r}. Choose 'llvm', 'cuda' or 'scalar'.")


def has_backend(backend: JitBackend, /) -> bool:
    """Whether a backend can run on this machine."""
    return backends.is_available(_VARIANTS[parse_backend(backend) if isinstance(backend, str) else backend])


def set_backend(backend: JitBackend | str, /) -> None:
    """Make the classes of `jitarrays.auto` those of a backend, from now on."""
    backends.choose(_VARIANTS[parse_backend(backend) if isinstance(backend, str) else backend])


def sync_thread() -> None:
    """Wait until all launched kernels have finished, and raise any IndexError that they have deferred."""
    if failure := finish_launches():
        raise failure
    for backend in backends.list_used_backends():
        backend.synchronize()
    for backend in backends.list_used_backends():
        backend.raise_deferred_errors()


def flush_malloc_cache() -> None:
    """Give the memory that waits for reuse back to the system."""
    finish_launches()
    for backend in backends.list_used_backends():
        backend.flush_memory()


def flush_kernel_cache() -> None:
    """Forget the compiled kernels that are in memory. Those on disk stay."""
    clear_plans()
