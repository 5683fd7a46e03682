"""Dr.Jit's tuning and logging calls. They are accepted, so that its programs run, and change nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum
from typing import Any

from jitarrays.arrays.containers import map_arrays


class LogLevel(IntEnum):
    """The values of `set_log_level`. Nothing is logged at any of them."""

    Disable = 0
    Error = 1
    Warn = 2
    Info = 3
    InfoSym = 4
    Debug = 5
    Trace = 6


_settings: dict[str, Any] = {"log_level": LogLevel.Warn, "expand_threshold": 1 << 20}


def log_level() -> LogLevel:
    """What `set_log_level` was last given."""
    return _settings["log_level"]


def set_log_level(level: LogLevel | int, /) -> None:
    """Remember a level. Use `kernel_history` to see what runs."""
    _settings["log_level"] = LogLevel(level)


def expand_threshold() -> int:
    """What `set_expand_threshold` was last given."""
    return _settings["expand_threshold"]


def set_expand_threshold(size: int, /) -> None:
    """Remember a size. Each launch decides for itself whether threads get private copies of a target."""
    _settings["expand_threshold"] = size


def flush_thread() -> None:
    """Do nothing, as no launch is ever held back."""


def reorder_threads(key: Any, num_bits: int, value: Any) -> Any:
    """A copy of `value`. The lanes keep their order."""
    return map_arrays(operator.pos, value)


def func(f: Callable[..., Any] | None = None, *, backend: Any = None) -> Any:
    """A decorator that gives `f` itself: each call is traced into its caller's kernel."""
    return func if f is None else f


def profile_range(name: str) -> AbstractContextManager[None]:
    """A `with` block that marks nothing."""
    return nullcontext()


def profile_enable() -> AbstractContextManager[None]:
    """A `with` block that starts no external profiler."""
    return nullcontext()


def profile_mark(name: str, /) -> None:
    """Mark nothing."""
