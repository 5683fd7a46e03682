"""Delivering a Ctrl-C again that has landed in a finalizer, where Python can only report and discard it.

Finalizers run at any point of a trace: those of buffers and kernels, of weak containers and of generators.
"""

from __future__ import annotations

import _thread
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any


class _DeferredInterrupt:
    """Raises SIGINT when it is freed. That runs no bytecode, so the signal waits until the hook is left."""

    __del__ = staticmethod(_thread.interrupt_main)


def _handle_unraisable(previous_hook: Callable[[Any], Any], unraisable: Any) -> Any:
    if unraisable.exc_type is KeyboardInterrupt and threading.current_thread() is threading.main_thread():
        return _DeferredInterrupt()
    return previous_hook(unraisable)


def install_unraisable_hook() -> None:
    """Wrap `sys.unraisablehook`. All exceptions but KeyboardInterrupt go to the previous hook."""
    sys.unraisablehook = partial(_handle_unraisable, sys.unraisablehook)
