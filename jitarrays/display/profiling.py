"""Which launches a block of code made, what they cost, and which lines they come from."""

from __future__ import annotations

import linecache
import os
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from typing import Any, Self

from codegen.kernel.kernel import Kernel
from codegen.runtime import history
from jitarrays.display.markup import Report, Table, escape_unprintable, format_bytes, format_count
from jitarrays.tracing.provenance import KernelLocations, SourceLocation, record_locations, thread_state
from jitarrays.tracing.recording import current
from jitarrays.tracing.sites import find_user_frame

_MAX_ROWS = 30
_HEADER = (
    *("Kernel", "Lanes", "Ops", "Launches", "Time", "Read", "Written"),
    *("Cache", "Compiling", "Traced at", "Line"),
)


@dataclass(frozen=True, slots=True)
class Record:
    """One launch. The bytes are the sizes of its buffers, so a gather may touch less, or more."""

    kernel: str  # the start of a fused kernel's hash, or the name of a library call
    backend: str
    lanes: int
    operations: int | None
    seconds: float
    bytes_read: int
    bytes_written: int
    cache: str | None  # where a fused kernel came from: "memory", "disk" or "compiled"
    compile_seconds: float
    file: str
    line: int
    code: str
    source_lines: tuple[SourceLocation, ...]  # the (file, line) pairs that it was traced from

    @property
    def cache_hit(self) -> bool:
        """Whether the kernel was found in memory or on disk."""
        return self.cache in ("memory", "disk")


class profile(Report):
    """`with profile() as p:` records this thread's launches, and waits for each so that it can be timed.

    `p` shows as a table, with one row for each kernel and line of yours that asked for its result.
    `p.launches` has a record for each launch, with `kernel`, `backend`, `lanes`, `operations`, `seconds`,
    `bytes_read`, `bytes_written`, `cache`, `cache_hit`, `compile_seconds`, `file`, `line` and `code`,
    and `source_lines`, the (file, line) pairs that it was traced from. The time in the block is the sum of
    `p.tracing_seconds`, `p.compile_seconds` and `p.run_seconds`.
    """

    def __init__(self) -> None:
        self.launches: list[Record] = []
        self._threads: list[int] = []
        self._kernel_locations = KernelLocations(accumulates=False)
        self._scopes: dict[int, ExitStack] = {}  # by thread
        self._start = self._elapsed_seconds = 0.0

    @property
    def run_seconds(self) -> float:
        """The time in kernels and library calls."""
        return sum(record.seconds for record in self.launches)

    @property
    def compile_seconds(self) -> float:
        """The time spent compiling kernels and loading them from disk."""
        return sum(record.compile_seconds for record in self.launches)

    @property
    def tracing_seconds(self) -> float:
        """The rest of the time in the block: tracing, planning and all other Python code."""
        elapsed = self._elapsed_seconds + (time.perf_counter() - self._start if self._threads else 0)
        return max(elapsed - self.run_seconds - self.compile_seconds, 0.0)

    def __enter__(self) -> Self:
        if not self._threads:
            history.listeners.append(self._record)
            self._start = time.perf_counter()
        if (thread := threading.get_ident()) not in self._threads:
            self._scopes[thread] = ExitStack()
            self._scopes[thread].enter_context(record_locations(self._kernel_locations))
        self._threads.append(thread)
        return self

    def __exit__(self, *exception: Any) -> None:
        self._threads.remove(thread := threading.get_ident())
        if thread not in self._threads:
            self._scopes.pop(thread).close()
        if not self._threads:
            self._elapsed_seconds += time.perf_counter() - self._start
            history.listeners.remove(self._record)

    def __len__(self) -> int:
        return len(self.launches)

    def __iter__(self) -> Iterator[Record]:
        return iter(self.launches)

    def _record(self, launch: history.Launch) -> None:
        if threading.get_ident() not in self._threads:
            return
        name, operations, cache = type(launch.work).__name__.lower(), None, None
        if isinstance(launch.work, Kernel) and (executable := launch.executable):
            name, operations = executable.digest[:8], launch.work.operation_count
            cache = (
                "memory" if launch.compile_seconds is None else "disk" if executable.from_disk else "compiled"
            )
        frame = find_user_frame()
        file, line = frame.f_code.co_filename, frame.f_lineno
        costs = launch.seconds, launch.bytes_read, launch.bytes_written, cache, launch.compile_seconds or 0.0
        code = linecache.getline(file, line).strip()
        table = (current.is_replaying and thread_state.replayed) or self._kernel_locations
        source_lines = table.get_locations(launch.work)
        self.launches.append(
            Record(
                name, launch.backend.name, launch.lanes, operations, *costs, file, line, code, source_lines
            )
        )

    def table(self) -> Table:
        """The rows in the order of their first launch. Of very many, only the slowest are shown."""
        groups: dict[tuple[Any, ...], list[Record]] = defaultdict(list)
        for record in self.launches:
            groups[record.kernel, record.lanes, record.file, record.line, record.source_lines].append(record)
        slowest = set(sorted(groups, key=lambda key: -sum(x.seconds for x in groups[key]))[:_MAX_ROWS])
        launches, seconds, read, written, cache, compiling = _format_totals(self.launches)
        summary = (
            f"{launches} launch{'es' * (len(self) != 1)} ran for {seconds}, read {read} and wrote {written}."
            + f" Kernels: {cache}." * bool(cache)
            + f" Compiling and loading took {compiling}." * bool(compiling)
            + f" Tracing and other Python code took {_format_time(self.tracing_seconds)}."
            + f" Left out: {format_count(len(groups) - _MAX_ROWS, 'quicker row')}."
            * (len(groups) > _MAX_ROWS)
        )
        rows = [_format_row(records) for key, records in groups.items() if key in slowest]
        return Table(_HEADER, rows, summary if rows else "No launches.", {*_HEADER[1:7], "Compiling"})


def _format_row(records: Sequence[Record]) -> tuple[str, ...]:
    first = records[0]
    operations = "" if first.operations is None else f"{first.operations:,}"
    line = f"{_format_locations([(first.file, first.line)])}  {escape_unprintable(first.code, 60)}"
    return (
        first.kernel,
        f"{first.lanes:,}",
        operations,
        *_format_totals(records),
        _format_locations(first.source_lines),
        line,
    )


def _format_locations(locations: Sequence[SourceLocation]) -> str:
    """Sorted `locations` as in "model.py:3-5,9 loss.py:12"."""
    texts = []
    for file, group in groupby(locations, key=itemgetter(0)):
        lines = [line for _, line in group]
        ranges = [[line for _, line in run] for _, run in groupby(enumerate(lines), lambda x: x[1] - x[0])]
        numbers = ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in ranges)
        is_cell = file.startswith("<ipython") or "ipykernel" in os.path.dirname(file)
        texts.append(f"{'cell' if is_cell else os.path.basename(file)}:{numbers}")
    return escape_unprintable(" ".join(texts))


def _format_totals(records: Sequence[Record]) -> tuple[str, ...]:
    origins = Counter(record.cache for record in records)
    cache = [
        f"{origins['compiled']:,} compiled" * bool(origins["compiled"]),
        f"{origins['disk']:,} from disk" * bool(origins["disk"]),
        format_count(origins["memory"], "hit") * bool(origins["memory"]),
    ]
    compiling = sum(record.compile_seconds for record in records)
    return (
        f"{len(records):,}",
        _format_time(sum(record.seconds for record in records)),
        format_bytes(sum(record.bytes_read for record in records)),
        format_bytes(sum(record.bytes_written for record in records)),
        ", ".join(filter(None, cache)),
        _format_time(compiling) if compiling else "",
    )


def _format_time(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{1e3 * seconds:.3g} ms"
