"""Marks in a backend's stream of work, for timing."""

from __future__ import annotations

import time

from jitarrays.arrays.variants import add_to_variants
from jitarrays.runtime.devices import sync_thread


class Event:
    """A moment at which all work launched so far has finished. `record` waits for that moment."""

    def __init__(self, enable_timing: bool = True) -> None:
        self._seconds: float | None = None

    def record(self) -> None:
        """Set the mark. Arrays that are still lazy do not count: evaluate them first."""
        sync_thread()
        self._seconds = time.perf_counter()

    def query(self) -> bool:
        """Whether the work before the mark has finished, as it always has."""
        return True

    def wait(self) -> None:
        """Return at once, as `record` has waited."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this mark to a later one."""
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("Event.elapsed_time(): call record() on both events first.")
        return 1e3 * (end_event._seconds - self._seconds)


add_to_variants("Event", lambda _: Event)
