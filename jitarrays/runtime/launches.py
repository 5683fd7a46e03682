"""The history of kernel launches."""

from __future__ import annotations

import io
import weakref
from collections import deque
from collections.abc import Sequence
from contextvars import ContextVar
from enum import Enum
from typing import Any, Self

from codegen.kernel.kernel import Kernel
from codegen.runtime import history
from jitarrays.runtime.devices import JitBackend, parse_backend
from jitarrays.tracing.recording import current


class KernelType(Enum):
    """What a launch ran. Fused kernels, with their reductions, are all `JIT`."""

    JIT = 0
    BlockReduce = 1
    BlockPrefixReduce = 2
    Dot = 3
    BatchedGemm = 4
    Compress = 5
    MkPerm = 6
    Memcpy = 7
    Memset = 8
    Poke = 9
    Aggregate = 10
    LLVMHostFunc = 11


class KernelRecordingMode(Enum):
    """The part that a launch played in a frozen function."""

    Inactive = 0
    Recorded = 1
    Replayed = 2


def _get_recording_mode() -> KernelRecordingMode:
    if current.recorder:
        return KernelRecordingMode.Recorded
    return KernelRecordingMode.Replayed if current.is_replaying else KernelRecordingMode.Inactive


_LIBRARY_CALL_TYPES = {"Scan": KernelType.BlockPrefixReduce, "Compress": KernelType.Compress}
_launches: deque[tuple[history.Launch, KernelRecordingMode]] = deque()


class _Subscription:
    """Adds the launches of the contexts that hold it to the history. It ends with the last of them."""

    def __init__(self) -> None:
        identity = id(self)

        def listener(launch: history.Launch) -> None:
            if id(_subscription.get()) == identity:
                _launches.append((launch, _get_recording_mode()))

        weakref.finalize(self, history.listeners.remove, listener)
        history.listeners.append(listener)


_subscription: ContextVar[_Subscription | None] = ContextVar("subscription", default=None)
_open_captures: ContextVar[frozenset[int]] = ContextVar("open_captures", default=frozenset())


def record_launches(enabled: bool) -> None:
    """Start or stop adding the launches of this thread or asyncio task to the history."""
    _subscription.set((_subscription.get() or _Subscription()) if enabled else None)


class KernelHistoryEntry(dict[str, Any]):
    """One launch. Its fields are attributes, and also keys. Times are in milliseconds."""

    backend: JitBackend
    type: KernelType
    recording_mode: KernelRecordingMode
    size: int
    execution_time: float
    bytes_read: int
    bytes_written: int
    # The rest describe a fused kernel, and have these values for other launches.
    hash: str | None = None
    source: str | None = None
    operation_count = input_count = output_count = 0
    codegen_time = backend_time = 0.0
    uses_optix = cache_hit = cache_disk = False

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        vars(self).update(fields, ir=fields.get("source"))

    def __repr__(self) -> str:
        return f"<KernelHistoryEntry: {self.type.name}, size={self.size}, hash={self.hash}>"


def _make_entry(launch: history.Launch, mode: KernelRecordingMode) -> KernelHistoryEntry:
    work, executable = launch.work, launch.executable
    entry = {
        "backend": parse_backend(launch.backend.name),
        "type": _LIBRARY_CALL_TYPES.get(type(work).__name__, KernelType.LLVMHostFunc),
        "recording_mode": mode,
        "size": launch.lanes,
        "execution_time": 1e3 * launch.seconds,
        "bytes_read": launch.bytes_read,
        "bytes_written": launch.bytes_written,
    }
    if isinstance(work, Kernel) and executable:
        compiled = launch.compile_seconds is not None
        entry |= {
            "type": KernelType.JIT,
            "hash": executable.digest,
            "source": executable.source,
            "ir": io.StringIO(executable.source),
            "operation_count": work.operation_count,
            "input_count": len(work.buffers),
            "output_count": len(work.roots),
            "uses_optix": False,
            "cache_hit": not compiled or executable.from_disk,
            "cache_disk": compiled and executable.from_disk,
            "codegen_time": 0.0,  # lowering and rendering count as the backend's time
            "backend_time": 1e3 * (launch.compile_seconds or 0.0),
        }
    return KernelHistoryEntry(entry)


class kernel_history(list[KernelHistoryEntry]):
    """A list of launches, optionally only those of some `types`. `print` shows it as a table.

    In a `with` statement it captures the launches of this thread or asyncio task until the block ends.
    Otherwise it takes those recorded under `JitFlag.KernelHistory`.
    """

    def __init__(self, types: Sequence[KernelType] = ()) -> None:
        self._types, self._taken = types, [_launches.popleft() for _ in range(len(_launches))]
        for launch, mode in self._taken:
            self._add_launch(launch, mode)

    def _add_launch(self, launch: history.Launch, mode: KernelRecordingMode) -> None:
        entry = _make_entry(launch, mode)
        if not self._types or entry.type in self._types:
            self.append(entry)

    def _capture_launch(self, launch: history.Launch) -> None:
        if id(self) in _open_captures.get():
            self._add_launch(launch, _get_recording_mode())

    def __enter__(self) -> Self:
        _launches.extendleft(reversed(self._taken))  # they belong to whoever set the flag
        self._taken = []
        self.clear()
        _open_captures.set(_open_captures.get() | {id(self)})
        history.listeners.append(self._capture_launch)
        return self

    def __exit__(self, *exception: Any) -> None:
        history.listeners.remove(self._capture_launch)
        _open_captures.set(_open_captures.get() - {id(self)})

    def __str__(self) -> str:
        rows = [("#", "Type", "Size", "In", "Out", "Ops", "Compile (ms)", "Execute (ms)", "Hash")]
        for number, x in enumerate(self):
            counts = map(str, (x.size, x.input_count, x.output_count, x.operation_count))
            times = f"{x.backend_time:.3f}", f"{x.execution_time:.3f}"
            rows.append((str(number), x.type.name, *counts, *times, (x.hash or "-")[:16]))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.rjust, row, widths)) for row in rows)


def kernel_history_clear() -> None:
    """Forget the recorded launches."""
    _launches.clear()
