"""A launch that runs in the background while the user's program traces its next step.

Its outputs stay lazy until `finish_launches` stores them and runs the rest of its plan. If that fails or is
interrupted, they are evaluated again when they are read, so errors need no second mechanism.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, runtime_checkable

from codegen.ir.errors import CheckFailure

# Waits, and returns the outputs or None if they are incomplete. A failed check raises.
Join = Callable[[], list[Any] | None]

unfinished: list[Callable[[], None]] = []  # each waits for one launch, and stores its outputs


@runtime_checkable
class Startable(Protocol):
    """An executable that can run in the background."""

    def can_start(self, lanes: int, axis: tuple[int, int] | None) -> bool:
        """Whether a launch of this size has work for another thread."""

    def start(
        self, lanes: int, axis: tuple[int, int] | None, buffers: Sequence[Any], scalars: Sequence[Any]
    ) -> Join | None:
        """Begin a `launch`, or return None if no other thread can take it."""


def finish_launches() -> CheckFailure | None:
    """Wait for the background launches and store their outputs. Return the error of one that failed."""
    failure = None
    while unfinished:
        try:
            finish = unfinished.pop()
        except IndexError:  # another thread was first
            break
        try:
            finish()
        except CheckFailure as error:
            failure = error
        except MemoryError:  # it belongs to whoever reads the outputs
            continue
    return failure
