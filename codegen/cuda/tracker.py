"""The host's record of queued launches whose outcome is not known yet.

A lane whose index is out of range is masked off, and its kernel runs on. The kernel's results are then wrong,
but safe to compute with, except that a loop might never end on them. A buffer that depends on a bounds check
carries a `DeferredError`, as does every buffer computed from it, and reading the buffer resolves that.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from codegen.cuda import status
from codegen.cuda.status import SLOT_BYTES, Report

_MAX_BATCH_ERRORS = 32
_MAX_BATCH_SLOTS = 1024
# Once the driver's own queue is full, a launch blocks where Ctrl-C cannot interrupt it.
_MAX_LAUNCHES_BEHIND_LOOP = 256


class Fault(NamedTuple):
    """A failed bounds check."""

    report: Report
    first_report: Report  # the earliest unraised one of its source location; they count as raised together
    is_recoverable: bool  # the buffer only lacks some writes, and is readable once the fault is raised


class DeferredError:
    """The outcome of the checks in `slots`, and of the `causes` inherited from a launch's inputs."""

    __slots__ = ("causes", "fault", "is_pending", "is_target", "slots")

    def __init__(self, causes: Sequence[DeferredError], slots: Sequence[int], is_target: bool) -> None:
        self.causes, self.slots = causes, slots
        self.is_target = is_target  # of scatters, which a lane skips after a fault in its own launch
        self.is_pending = True
        self.fault: Fault | None = None  # once it is no longer pending


class Batch:
    """Consecutive launches, which are retired together. Only the first may contain a loop."""

    def __init__(self, first_slot: int) -> None:
        self.first_slot = first_slot
        self.has_loop = False
        self.errors: list[DeferredError] = []  # each after its causes
        self.loops: list[tuple[int, DeferredError]] = []  # the slot of each loop that depends on an error
        self.outputs: list[list[weakref.ref[Any]]] = []  # of each launch from the oldest unretired loop on
        self.event: Any = None  # recorded after the last launch


class PendingLaunchTracker:
    """The batches that may be unfinished. `ring_address` is that of the status slots on the host."""

    def __init__(self, ring_address: int) -> None:
        self._ring_address = ring_address
        self._next_slot = 0  # which never wraps around
        self.closed: deque[Batch] = deque()
        self._open = Batch(0)
        self.launches_behind_loop = 0  # counted from the oldest unretired loop, which is included
        self._unraised: dict[int, Report] = {}  # by source location

    def needs_new_batch(self, has_loop: bool) -> bool:
        """Whether to close the open batch before the next launch."""
        batch = self._open
        return (
            (has_loop and bool(batch.outputs))
            or max(len(batch.errors), len(batch.outputs)) >= _MAX_BATCH_ERRORS
            or self._next_slot - batch.first_slot >= _MAX_BATCH_SLOTS
        )

    def has_capacity(self, slot_count: int) -> bool:
        """Whether a launch with `slot_count` status slots may be queued."""
        oldest = self.closed[0] if self.closed else self._open
        return (
            self.launches_behind_loop < _MAX_LAUNCHES_BEHIND_LOOP
            and self._next_slot + 2 * slot_count - oldest.first_slot <= status.SLOT_COUNT
        )

    def add_launch(self, outputs: Sequence[Any], has_loop: bool, slot_count: int) -> int:
        """Record a launch, and return the first of its consecutive status slots."""
        if has_loop or self.launches_behind_loop:
            self.launches_behind_loop += 1
            self._open.has_loop |= has_loop
            self._open.outputs.append([weakref.ref(buffer) for buffer in outputs])
        ring_size = status.SLOT_COUNT
        if self._next_slot % ring_size + slot_count > ring_size:
            self._next_slot += -self._next_slot % ring_size
        first_slot = self._next_slot % ring_size
        self._next_slot += slot_count
        if slot_count:
            ctypes.memset(self.get_slot_address(first_slot), 0, slot_count * SLOT_BYTES)
        return first_slot

    def get_slot_address(self, slot: int) -> int:
        """The host address of a status slot."""
        return self._ring_address + slot * SLOT_BYTES

    def _get_flag(self, slot: int) -> ctypes.c_uint32:
        return ctypes.c_uint32.from_address(self.get_slot_address(slot))

    def get_fault(self, error: DeferredError) -> Fault | None:
        """The fault that reading a buffer with this resolved `error` must raise."""
        fault = error.fault
        return None if fault and fault.is_recoverable and self._is_raised(fault) else fault

    def _is_raised(self, fault: Fault) -> bool:
        return self._unraised.get(fault.report[2]) is not fault.first_report

    def mark_raised(self, fault: Fault) -> None:
        """Record that the user has been told of `fault`."""
        if not self._is_raised(fault):
            del self._unraised[fault.report[2]]

    @property
    def has_unraised_faults(self) -> bool:
        """Whether some known fault has not been raised."""
        return bool(self._unraised)

    def pop_unraised_reports(self) -> list[Report]:
        """The first report of each source location with faults that no read has raised."""
        reports, self._unraised = list(self._unraised.values()), {}
        return reports

    @staticmethod
    def create_failed_error(fault: Fault) -> DeferredError:
        """A resolved error that raises `fault` at every read."""
        error = DeferredError((), (), is_target=False)
        error.is_pending, error.fault = False, fault._replace(is_recoverable=False)
        return error

    def combine_errors(
        self, inherited: Iterable[DeferredError | None], slots: Sequence[int] = (), is_target: bool = False
    ) -> DeferredError | None:
        """The error of a buffer that depends on `inherited` and on the last launch's check `slots`."""
        causes = [error for error in inherited if error and (error.is_pending or self.get_fault(error))]
        if len(causes) > 1:
            causes = list(dict.fromkeys(causes))
        if not slots and not causes:
            return None
        if not slots and len(causes) == 1 and (is_target or not causes[0].is_target):
            return causes[0]
        self._open.errors.append(error := DeferredError(causes, slots, is_target))
        return error

    def watch_loop(self, slot: int, error: DeferredError) -> bool:
        """Cancel a loop of the last launch if `error` fails. Return whether it is known to have failed."""
        has_failed = any(cause.fault for cause in (error, *error.causes))
        if has_failed:
            self._get_flag(slot).value = 1
        else:
            self._open.loops.append((slot, error))
        return has_failed

    def cancel_poisoned_loops(self) -> None:
        """Cancel the loops that depend on a check that has failed so far. This needs no report."""
        failed: set[DeferredError] = set()
        for batch in (*self.closed, self._open):
            for error in batch.errors:
                if any(cause.fault or cause in failed for cause in error.causes) or any(
                    self._get_flag(slot).value for slot in error.slots
                ):
                    failed.add(error)
            for slot, error in batch.loops:
                if error in failed:
                    self._get_flag(slot).value = 1

    def record_faults(self, read_report: Callable[[int], Report]) -> None:
        """With all launches finished, give each pending error the fault of its own checks, if any."""
        for batch in (*self.closed, self._open):
            for error in batch.errors:
                fault = _inherit_fault(error)
                slot = next((slot for slot in error.slots if self._get_flag(slot).value), None)
                # After a fault that corrupts values, further faults may be mere consequences.
                if slot is not None and (fault is None or fault.is_recoverable):
                    report = read_report(slot)
                    own = Fault(report, self._unraised.setdefault(report[2], report), error.is_target)
                    fault = fault if fault and own.is_recoverable and not self._is_raised(fault) else own
                error.fault = fault

    def get_oldest_loop(self) -> Batch | None:
        """The batch of the oldest loop that may be unfinished."""
        return next((batch for batch in (*self.closed, self._open) if batch.has_loop), None)

    def get_outputs_behind_loop(self) -> list[Any]:
        """The live buffers that have been written since the oldest unretired loop was launched."""
        launches = [outputs for batch in (*self.closed, self._open) for outputs in batch.outputs]
        launches = launches[len(launches) - self.launches_behind_loop :]
        return [buffer for outputs in launches for reference in outputs if (buffer := reference())]

    def close_batch(self, event: Any) -> None:
        """Start a new batch. `event` follows the launches of the one that was open."""
        self._open.event = event
        self.closed.append(self._open)
        self._open = Batch(self._next_slot)

    def retire_oldest(self) -> Any:
        """Resolve the errors of the oldest closed batch, which has finished, and return its event."""
        for error in self.closed[0].errors:
            if error.causes:
                error.fault = error.fault or _inherit_fault(error)
            error.is_pending, error.causes = False, ()
        batch = self.closed.popleft()
        if batch.has_loop:
            count = 0
            for later in (*self.closed, self._open):
                count += len(later.outputs) if count or later.has_loop else 0
            self.launches_behind_loop = count
        return batch.event

    @property
    def is_empty(self) -> bool:
        """Whether there is no batch to retire."""
        batch = self._open
        return not (self.closed or batch.outputs or batch.errors or self._next_slot > batch.first_slot)


def _inherit_fault(error: DeferredError) -> Fault | None:
    """The first unrecoverable fault among the causes of `error`, or else the first recoverable one."""
    faults = [cause.fault for cause in error.causes if cause.fault]
    fault = min(faults, key=lambda fault: fault.is_recoverable, default=None)
    return fault._replace(is_recoverable=False) if fault and not error.is_target else fault
