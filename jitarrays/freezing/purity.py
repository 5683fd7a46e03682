"""Which functions of libraries depend only on their arguments, and change nothing else."""

from __future__ import annotations

from typing import Any

from jitarrays.tracing.heap.kinds import get_origin
from jitarrays.tracing.sites import is_users

# These treat a symbolic number like the number itself.
DUCK_TYPED_PACKAGES = frozenset(
    {"jitarrays", "codegen", "numpy", "ml_dtypes", "builtins", "math", "cmath", "operator", "itertools"}
    | {"functools", "collections", "dataclasses", "typing", "types", "abc", "copy", "enum", "contextlib"}
    | {"numbers", "bisect", "heapq", "colorsys", "reprlib", "annotationlib", "argparse"}
    | {"pytest"}  # which rewrites `assert` into calls that explain a failure
)
_PURE_PACKAGES = DUCK_TYPED_PACKAGES | {"fractions", "string", "textwrap", "warnings", "re", "statistics"}
_IMPURE_FUNCTIONS = {
    "builtins": {"input", "open", "eval", "exec", "globals", "locals", "__import__", "breakpoint", "id"},
    "numpy": {"load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open_memmap", "datetime64"}
    | {"save", "savez", "savez_compressed", "savetxt", "tofile", "dump", "seterr", "set_printoptions"},
    "jitarrays": {"set_flag", "set_backend", "kernel_history", "kernel_history_clear", "whos"},
    "argparse": {"ArgumentParser"},
    "statistics": {"samples", "kde_random"},
}
_PURE_FUNCTIONS = {
    # The monitor reports a message that is emitted, and guards the level of one that is not.
    "logging": {"getLogger", "isEnabledFor", "log", "debug", "info", "warning", "error", "critical"},
    "weakref": {""},  # calling a reference
    "json": {"dumps", "loads"},
    "posixpath": {"join", "basename", "dirname", "splitext"},
    "pathlib": {"Path", "PurePath", "joinpath", "with_name", "with_suffix", "as_posix"},
}


def get_package(module: str) -> str:
    """Return the top-level package of `module`; an accelerator such as `_operator` counts as `operator`."""
    return module.partition(".")[0].lstrip("_")


def is_pure(function: Any) -> bool:
    """Return whether a replay may skip a call of `function`. The user's code is judged by what it runs."""
    module, name = get_origin(function)
    package = get_package(module)
    if package in _PURE_PACKAGES and not module.startswith("numpy.random"):
        return name not in _IMPURE_FUNCTIONS.get(package, ()) or is_users(module)
    return name in _PURE_FUNCTIONS.get(package, ()) or is_users(module)
