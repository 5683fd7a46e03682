"""Recording the launches that a thread queues, so that `graphs` can repeat them on other buffers."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from codegen.cuda.device import Grid


class ErrorSources(NamedTuple):
    """What a deferred error comes from. The numbers count a capture's inputs, and then its `checks`."""

    direct: frozenset[int] = frozenset()  # reached only through versions of a scatter target
    derived: frozenset[int] = frozenset()  # through other values too, so that no fault is recoverable
    slots: tuple[int, ...] = ()  # of its own checks, from the capture's first slot
    is_target: bool = False


@dataclass(eq=False)
class CapturedBuffer:
    """What a capture knows of a buffer. It does not keep the buffer alive."""

    byte_count: int
    last_launch: int = 0
    error_sources: ErrorSources = field(default_factory=ErrorSources)


@dataclass
class CapturedLaunch:
    """One launch. The fields are indices into `values`, its parameters."""

    function: Any
    grid: Grid
    values: Sequence[Any]
    buffers: dict[int, CapturedBuffer]  # by the field that holds the address
    scalar_fields: range
    scalar_slots: dict[int, int] = field(default_factory=dict)  # the plan's slot for each variable field
    first_slot: int | None = None  # its first field, if it has status slots


class Capture:
    """The launches since it was created, which read `inputs` and the results of each other."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.launches: list[CapturedLaunch] = []
        self.is_complete = True  # False if some work was queued that a graph cannot repeat
        self.slot_count = 0
        self.checks: list[ErrorSources] = []  # of each result that has checks of its own
        self.loops: list[tuple[int, ErrorSources]] = []  # with their status slots
        self._input_count = len(inputs)
        self._buffers: weakref.WeakKeyDictionary[Any, CapturedBuffer] = weakref.WeakKeyDictionary()
        for number, buffer in enumerate(inputs):
            self.describe_buffer(buffer).error_sources = ErrorSources(frozenset([number]), is_target=True)

    def describe_buffer(self, buffer: Any) -> CapturedBuffer:
        """The one record of `buffer`."""
        if buffer not in self._buffers:
            self._buffers[buffer] = CapturedBuffer(buffer.size * buffer.dtype.itemsize)
        return self._buffers[buffer]

    def add_launch(
        self,
        function: Any,
        grid: Grid,
        buffers: Sequence[Any],
        numbers: Sequence[Any],
        header: Sequence[int] = (),
        scalars: Sequence[Any] = (),
    ) -> CapturedLaunch:
        """Record a launch. Its fields: `header`, `scalars`, the addresses of `buffers` and `numbers`."""
        scalar_fields = range(len(header), len(header) + len(scalars))
        values = [*header, *scalars, *(0 if x is None else x.address for x in buffers), *numbers]
        described = {
            i: self.describe_buffer(x) for i, x in enumerate(buffers, scalar_fields.stop) if x is not None
        }
        for buffer in described.values():
            buffer.last_launch = len(self.launches)
        self.launches.append(CapturedLaunch(function, grid, values, described, scalar_fields))
        self.is_complete &= not function.slot_count
        return self.launches[-1]

    def combine_sources(
        self, sources: Iterable[Any], slots: Iterable[int] = (), is_target: bool = False
    ) -> ErrorSources:
        """For a value that depends on the buffers `sources` and on the checks in `slots`."""
        inherited = [self.describe_buffer(source).error_sources for source in sources]
        direct = frozenset[int]().union(*(x.direct for x in inherited))
        derived = frozenset[int]().union(*(x.derived for x in inherited))
        if is_target:
            return ErrorSources(direct, derived, tuple(slots), True)
        return ErrorSources(frozenset(), direct | derived, tuple(slots))

    def set_error_sources(self, result: Any, sources: ErrorSources) -> None:
        """Record where the deferred error of the buffer `result` comes from."""
        if sources.slots:
            self.checks.append(sources)
            sources = ErrorSources(frozenset([self._input_count + len(self.checks) - 1]), is_target=True)
        self.describe_buffer(result).error_sources = sources


class _LaunchMode(threading.local):
    # A replay never waits. Other launches wait for loops, so that Ctrl-C leaves their outputs unevaluated.
    is_replay = False
    capture: Capture | None = None


launch_mode = _LaunchMode()


@contextmanager
def capture_launches(inputs: Sequence[Any]) -> Iterator[Capture]:
    """Record the launches that this thread queues within the block. They run too."""
    try:
        launch_mode.capture = Capture(inputs)
        yield launch_mode.capture
    finally:
        launch_mode.capture = None
