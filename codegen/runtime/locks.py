"""Locks that a forked child can rely on."""

from __future__ import annotations

import os
import threading
from queue import SimpleQueue
from typing import Any

_MAX_COMPILER_THREADS = 8  # one Python thread cannot emit code for more


def make_fork_safe_lock() -> threading.RLock:
    """A lock that `fork` waits for, so that the child never finds what it guards half-changed."""
    lock: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):  # Windows has no fork
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
        )
    return lock


class ForkSafeSemaphore:
    """Admits `count` threads at a time. `fork` waits until there are none."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self.acquire_all, after_in_parent=self.release_all, after_in_child=self._reset
            )

    def _reset(self) -> None:
        self._permits: SimpleQueue[None] = SimpleQueue()
        self.release_all()

    def __enter__(self) -> None:
        self._permits.get()

    def __exit__(self, *_: object) -> None:
        self._permits.put(None)

    def acquire_all(self) -> None:
        """Wait for all admitted threads, and admit no others."""
        for _ in range(self._count):
            self._permits.get()

    def release_all(self) -> None:
        """Undo `acquire_all`."""
        for _ in range(self._count):
            self._permits.put(None)


# `fork` takes the youngest first, as must any thread that takes several.
linker_lock = make_fork_safe_lock()  # LLVM's linker serves one thread at a time
compiler_semaphore = ForkSafeSemaphore(min(os.cpu_count() or 1, _MAX_COMPILER_THREADS))
# Threads may share unevaluated nodes. No thread gives nodes their values while another one plans.
graph_lock = make_fork_safe_lock()
