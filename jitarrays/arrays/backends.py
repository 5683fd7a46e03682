"""The backends, by the name of their variant."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pkgutil import resolve_name

from codegen.runtime.backend import Backend

# Where each one lives, the preferred one first. None is imported before it is needed.
BACKENDS = {
    "cuda": "codegen.cuda.backend:GPU",
    "llvm": "codegen.llvm.backend:CPU",
}
# What opens a backend's device, or says why there is none. It imports none of the compiler.
_DEVICES = {"cuda": "codegen.cuda.device:get_device"}

_chosen: str | None = None


class _LoadedBackends(dict[str, Backend]):
    def __missing__(self, name: str) -> Backend:
        if name not in BACKENDS:
            raise RuntimeError(f"The {name} backend is not available. Use jitarrays.llvm or jitarrays.auto.")
        if name in _DEVICES:
            resolve_name(_DEVICES[name])()
        return self.setdefault(name, resolve_name(BACKENDS[name]))


_loaded = _LoadedBackends()

# The backend of a variant. Raises RuntimeError if it cannot run here.
get_backend: Callable[[str], Backend] = _loaded.__getitem__


def list_used_backends() -> list[Backend]:
    """The backends that have been asked for so far."""
    return list(_loaded.values())


@cache
def is_available(name: str) -> bool:
    """Whether arrays of a variant can be made here."""
    try:
        get_backend(name)
    except RuntimeError:
        return False
    return True


def get_auto_variant() -> str:
    """The variant that `auto` stands for."""
    return _chosen or next(filter(is_available, BACKENDS))


def choose(name: str) -> None:
    """Make `auto` stand for a variant."""
    global _chosen
    if name != "scalar":
        get_backend(name)
    _chosen = name
