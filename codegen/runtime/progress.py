"""A progress line for slow compilations, in a terminal or a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

DELAY_SECONDS = 2.0
_REFRESH_SECONDS = 0.5
_MAX_GAP_SECONDS = 0.1  # compilations that follow each other within this time count as one

_series_start = _series_end = float("-inf")


@contextmanager
def show_progress(description: str) -> Iterator[None]:
    """Show `description` and the elapsed time on an interactive stderr, once `DELAY_SECONDS` have passed."""
    global _series_start, _series_end
    if not _is_interactive():
        yield
        return
    if time.monotonic() - _series_end > _MAX_GAP_SECONDS:
        _series_start = time.monotonic()
    finished = threading.Event()
    # LLVM and the CUDA driver release the interpreter lock, but report nothing until they return.
    thread = threading.Thread(
        target=_write_progress, args=(description, _series_start, finished), daemon=True
    )
    try:
        thread.start()
        yield
    finally:
        finished.set()
        if thread.is_alive():
            thread.join()
        _series_end = time.monotonic()


def _is_interactive() -> bool:
    stream = sys.stderr
    is_notebook = type(stream).__module__.startswith("ipykernel")
    return is_notebook or (hasattr(stream, "isatty") and not stream.closed and stream.isatty())


def _write_progress(description: str, start: float, finished: threading.Event) -> None:
    line, timeout = "", start + DELAY_SECONDS - time.monotonic()
    while not finished.wait(max(timeout, 0)):
        line, timeout = f"jitarrays: {description}, {time.monotonic() - start:.0f} s", _REFRESH_SECONDS
        print("\r" + line, end="", file=sys.stderr, flush=True)
    if line:
        print("\r" + " " * len(line), end="\r", file=sys.stderr, flush=True)
