"""The GPU: its context, the one stream that orders all our work on it, and waiting for that stream."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, wraps
from typing import Any, Concatenate, NamedTuple

from codegen.cuda import status
from codegen.cuda.driver import CudaError, Unavailable, call, load_bindings, make_error
from codegen.cuda.tracker import Batch, PendingLaunchTracker
from codegen.runtime.locks import make_fork_safe_lock

MIN_CAPABILITY = (7, 0)
READ_WINDOW_BYTES = 4096
_SPIN_SECONDS = 5e-3  # of polling the stream without sleeping
_SLEEP_SECONDS = 5e-5
_MAX_RETAINED = 32


class Grid(NamedTuple):
    """The size of a launch."""

    blocks: int
    threads: int  # per block
    shared_bytes: int = 0


class Device:
    """The first visible GPU, in the primary context that other libraries use too.

    Driver calls, and so all other methods, run within `run_in_context`. Finalizers make none.

    A kernel with loops may never end, so while one may be running, waits poll the stream and Ctrl-C can
    interrupt them. Loops poll the stop signal in turn.
    """

    def __init__(self) -> None:
        cu = self.cu = load_bindings()
        handle = call(cu.cuDeviceGet, 0)

        def get_attribute(name: str) -> int:
            attribute = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return call(cu.cuDeviceGetAttribute, attribute, handle)

        self.name = call(cu.cuDeviceGetName, 256, handle).split(b"\0")[0].decode(errors="replace")
        self.capability = get_attribute("COMPUTE_CAPABILITY_MAJOR"), get_attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability < MIN_CAPABILITY:
            raise Unavailable(f"the {self.name} is older than Volta (compute capability 7.0)")
        if not get_attribute("MEMORY_POOLS_SUPPORTED"):
            raise Unavailable(f"the driver of the {self.name} has no stream-ordered memory pools")
        self.multiprocessors = get_attribute("MULTIPROCESSOR_COUNT")
        self.memory_bytes = call(cu.cuDeviceTotalMem, handle)

        self.retained: list[Any] = []  # owners of external memory that queued kernels may still read
        self.launch_count = 0
        self._free_events: list[Any] = []
        self._interrupted_loop: Batch | None = None
        self._window: tuple[int, int] | None = None  # the address and size of what `read` last copied
        self._parameters = (ctypes.c_void_p * 1)()
        self._parameters_address = ctypes.addressof(self._parameters)
        self._lock = threading.RLock()
        self._is_forked = False
        self._context = call(cu.cuDevicePrimaryCtxRetain, handle)
        self.run_in_context(self._create_resources, int(handle))
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            os.register_at_fork(after_in_child=self._mark_forked)

    def _create_resources(self, ordinal: int) -> None:
        cu, ring_bytes = self.cu, status.SLOT_COUNT * status.SLOT_BYTES
        self.stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        self.pool = self._create_pool(ordinal)
        # The status block, the reports of the slots, and a table for parameters that a launch cannot carry.
        self.status_address = int(call(cu.cuMemAlloc, status.RING + ring_bytes + ring_bytes // 2))
        self._reports_address = self.status_address + status.RING
        self._table_address = self._reports_address + ring_bytes
        self._clear(self.status_address, status.RING + ring_bytes)
        # Mapped host memory: the signal, the alarm, the flags of the slots, and the target of small reads.
        size = status.RING + ring_bytes + READ_WINDOW_BYTES
        mapped = int(call(cu.cuMemHostAlloc, size, cu.CU_MEMHOSTALLOC_DEVICEMAP))
        self.signal_address = int(call(cu.cuMemHostGetDevicePointer, mapped, 0))
        self._signal, self._alarm = (ctypes.c_uint32.from_address(mapped + i) for i in (0, status.ALARM))
        self._signal.value = self._alarm.value = 0
        self._status_copy = mapped + status.RING // 2
        self._window_copy = mapped + status.RING + ring_bytes
        self.tracker = PendingLaunchTracker(mapped + status.RING)

    def _create_pool(self, ordinal: int) -> Any:
        """A pool of our own, which keeps its memory until it is trimmed."""
        cu = self.cu
        properties = cu.CUmemPoolProps()
        properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        properties.location.id = ordinal
        pool = call(cu.cuMemPoolCreate, properties)
        threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call(cu.cuMemPoolSetAttribute, pool, threshold, cu.cuuint64_t(2**64 - 1))
        return pool

    def _mark_forked(self) -> None:
        self._is_forked = True

    def run_in_context[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function` under the device's lock with our context current, then restore the thread's own."""
        if self._is_forked:
            raise RuntimeError(
                "CUDA cannot be used in a process that was forked from one that had used it. "
                "Start processes with multiprocessing's 'spawn' method, or use jitarrays.llvm."
            )
        with self._lock:
            code = 0
            try:  # Python delivers an interrupt only after a call, so the push always precedes the pop
                (code,) = self.cu.cuCtxPushCurrent(self._context)
                if code:
                    raise make_error("cuCtxPushCurrent", code)
                return function(*arguments)
            finally:
                if not code:
                    self.cu.cuCtxPopCurrent()

    # Queueing

    def begin_launch(self, outputs: Sequence[Any], has_loop: bool = False, slot_count: int = 0) -> int:
        """Announce a launch, copy or fill that writes `outputs`, and return the first of its status slots.

        Nothing may wait from here until it is queued, as the tracker would then take it for finished.
        """
        tracker, self._window = self.tracker, None
        if self._signal.value:  # a second Ctrl-C cut the handling of the first short
            self._resolve()
        if not (slot_count or has_loop or tracker.launches_behind_loop or tracker.needs_new_batch(False)):
            return 0
        if 2 * slot_count > status.SLOT_COUNT:
            raise MemoryError(
                f"A kernel needs {slot_count} status slots for its index checks and arrays, but the limit is "
                f"{status.SLOT_COUNT // 2}. Evaluate the work in several calls."
            )
        if tracker.needs_new_batch(has_loop) or not tracker.has_capacity(slot_count):
            self._close_batch()
            self._wait_until(lambda: not self._retire_finished() or tracker.has_capacity(slot_count))
        if self._alarm.value:
            self.wait()
        return tracker.add_launch(outputs, has_loop, slot_count)

    def stage_parameters(self, parameters: Any, slot: int) -> ctypes.c_uint64:
        """Queue a copy of a ctypes object to the device, through status slots, and return its address."""
        size, staged = ctypes.sizeof(parameters), self.tracker.get_slot_address(slot)
        ctypes.memmove(staged, ctypes.addressof(parameters), size)
        call(self.cu.cuMemcpyHtoDAsync, self._table_address, staged, size, self.stream)
        return ctypes.c_uint64(self._table_address)

    def launch(self, function: Any, grid: Grid, parameters: Any) -> None:
        """Queue a kernel after `begin_launch`. The driver copies `parameters`, a ctypes object, at once."""
        self._parameters[0] = ctypes.addressof(parameters)
        blocks, threads, shared_bytes = grid
        self.launch_count += 1  # no interrupt can come between this and the call
        (code,) = self.cu.cuLaunchKernel(
            function, blocks, 1, 1, threads, 1, 1, shared_bytes, self.stream, self._parameters_address, 0
        )
        if code:
            self.launch_count -= 1
            raise make_error("cuLaunchKernel", code)

    def launch_and_wait(self, enqueue: Callable[..., Any], *arguments: Any) -> int:
        """Run the loops that `enqueue(*arguments)` queues, and return why they stopped early, or 0.

        Ctrl-C cancels them. No other loop may be queued, as that would be cancelled too.
        """
        try:
            enqueue(*arguments)
            self._poll(self._is_idle)
            return self._resolve()
        except BaseException:
            self._stop_loops()
            raise

    # Waiting

    def wait(self) -> None:
        """Wait until all queued work has finished, which resolves all deferred errors."""
        if self.tracker.launches_behind_loop:
            self._wait_until(self._is_idle)
        self._resolve()

    def wait_for_loops(self) -> None:
        """Prepare for a driver call that may block until the stream is idle."""
        if self.tracker.launches_behind_loop:
            self.wait()

    def limit_retained(self) -> None:
        """Release external memory that is no longer in use, once there is much of it."""
        if len(self.retained) > _MAX_RETAINED:
            self.wait()

    def read(self, window_address: int, window_size: int, is_cacheable: bool) -> int:
        """Return the host address of a copy of device memory, made after all queued work.

        If only our stream writes to that memory, the copy is reused until more work is queued.
        """
        if self._window != (window_address, window_size) or not is_cacheable:
            self.wait_for_loops()
            self._window = None
            call(self.cu.cuMemcpyDtoHAsync, self._window_copy, window_address, window_size, self.stream)
            self._resolve()
            self._window = (window_address, window_size) if is_cacheable else None
        return self._window_copy

    def _is_idle(self) -> bool:
        return self._is_finished(self.cu.cuStreamQuery, self.stream)

    def _is_finished(self, query: Any, handle: Any) -> bool:
        (code,) = query(handle)
        if code and code != self.cu.CUresult.CUDA_ERROR_NOT_READY:
            raise make_error(query.__name__, code)
        return not code

    def _poll(self, condition: Callable[[], bool]) -> None:
        """Wait for `condition`, and meanwhile cancel the loops that depend on a failed check."""
        start = time.perf_counter()
        while not condition():
            if self._alarm.value:
                self.tracker.cancel_poisoned_loops()
            if time.perf_counter() - start > _SPIN_SECONDS:
                time.sleep(_SLEEP_SECONDS)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        """Poll behind queued loops. Arrays already hold their results, so one interrupt cancels nothing."""
        try:
            self._poll(condition)
        except BaseException as error:
            self._close_batch()
            self._retire_finished()
            loop = self.tracker.get_oldest_loop()
            if loop and loop is self._interrupted_loop:
                self._stop_loops()
            elif loop:
                self._interrupted_loop = loop
                error.add_note(
                    "A loop of a frozen call is still running on the GPU. Interrupting another wait for the "
                    "same loop cancels it, and invalidates the arrays that have been queued since."
                )
            raise

    def _stop_loops(self) -> None:
        self._signal.value = 1
        self._resolve()

    def _close_batch(self) -> None:
        cu, events = self.cu, self._free_events
        event = events.pop() if events else call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        call(cu.cuEventRecord, event, self.stream)
        self.tracker.close_batch(event)

    def _retire_finished(self) -> bool:
        """Retire the finished batches. Return False if a check has failed, which only a wait resolves."""
        closed = self.tracker.closed
        while closed and self._is_finished(self.cu.cuEventQuery, closed[0].event) and not self._alarm.value:
            self._retire_oldest()
        return not self._alarm.value

    def _retire_oldest(self) -> None:
        if (event := self.tracker.retire_oldest()) is not None:
            self._free_events.append(event)

    def _resolve(self) -> int:
        """Synchronize, resolve all errors and reset the status memory. Return why a kernel stopped, or 0."""
        tracker, retained_count, reason = self.tracker, len(self.retained), 0
        call(self.cu.cuStreamSynchronize, self.stream)
        if self._signal.value:
            reason = int.from_bytes(self._read_status(self.status_address + status.REASON, 4), "little")
            if reason == status.INTERRUPTED:
                for buffer in tracker.get_outputs_behind_loop():
                    buffer.invalidate()
        if self._alarm.value:
            tracker.record_faults(cache(self._read_report))
        if not tracker.is_empty:
            tracker.close_batch(None)
            while tracker.closed:
                self._retire_oldest()
        if self._alarm.value:
            self._clear(self._reports_address, status.SLOT_COUNT * status.SLOT_BYTES)
            self._alarm.value = 0
        if self._signal.value:
            self._clear(self.status_address, status.BLOCK_BYTES)
            self._signal.value = 0
        del self.retained[:retained_count]
        return reason

    def _read_report(self, slot: int) -> status.Report:
        address = self._reports_address + slot * status.SLOT_BYTES
        return status.parse_report(self._read_status(address, status.SLOT_BYTES))

    def _read_status(self, address: int, size: int) -> bytes:
        call(self.cu.cuMemcpyDtoHAsync, self._status_copy, address, size, self.stream)
        call(self.cu.cuStreamSynchronize, self.stream)
        return ctypes.string_at(self._status_copy, size)

    def _clear(self, address: int, size: int) -> None:
        call(self.cu.cuMemsetD8Async, address, 0, size, self.stream)


_open_lock = make_fork_safe_lock()
_device: Device | None = None


def get_device() -> Device:
    """The device, opened on first use. Raises `Unavailable` with the reason if there is none."""
    global _device
    if _device is None:
        with _open_lock:
            try:
                _device = _device or Device()
            except (CudaError, MemoryError) as error:  # another process may have it all to itself
                raise Unavailable(f"the GPU could not be opened ({error})") from None
    return _device


def with_device[**Parameters, Result](
    function: Callable[Concatenate[Device, Parameters], Result],
) -> Callable[Parameters, Result]:
    """Decorate a function that makes driver calls. It runs in the device's context, and gets the device."""

    @wraps(function)
    def wrapper(*arguments: Any) -> Result:
        device = _device or get_device()
        return device.run_in_context(function, device, *arguments)

    return wrapper  # type: ignore[return-value]
