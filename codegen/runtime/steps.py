"""The steps of a plan. They find their operands, and leave their results, in a list of slots."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from codegen.ir.dtypes import DType, to_unsigned
from codegen.ir.matching import make_item_getter
from codegen.ir.memoization import Recent
from codegen.ir.memory import LibraryCall
from codegen.ir.native import Native
from codegen.ir.node import Node
from codegen.kernel.kernel import Kernel
from codegen.runtime import history
from codegen.runtime.backend import Backend, Executable
from codegen.runtime.background import Startable
from codegen.runtime.donation import count_references, find_owner, is_copy_negligible, is_copy_preferable
from codegen.runtime.faults import CapacityExceeded
from codegen.runtime.locks import graph_lock
from codegen.runtime.progress import show_progress

Slots = list[Any]

# Copying a smaller target costs less than finding out whether it may be overwritten.
MIN_DONATED_SIZE = 1 << 13
_ASSUMED_ITERATIONS = 10  # of a loop

executables: Recent[Executable] = Recent(limit=200_000)  # weighed in operations
# The compilations that have begun: the function that finishes each, and the seconds spent so far.
_compilations: Recent[tuple[Callable[[], Executable], float]] = Recent(limit=200_000)


def _round_to_dtype(value: Any, dtype: DType) -> Any:
    if type(value) is dtype.numpy.type:
        return value
    with np.errstate(over="ignore"):
        return np.array(value, dtype.numpy)


@dataclass(frozen=True)
class Fill:
    """Makes a buffer of one literal."""

    dtype: DType
    size: int
    value: int
    output: int = -1
    is_overwritten: bool = False  # in each element, before anything reads it

    def buffer(self, backend: Backend, slots: Slots) -> Any:
        if self.is_overwritten:
            return backend.allocate(self.dtype, slots[self.size])
        return backend.full(self.dtype, slots[self.size], _round_to_dtype(slots[self.value], self.dtype))

    def run(self, backend: Backend, slots: Slots) -> None:
        slots[self.output] = self.buffer(backend, slots)


@dataclass(frozen=True)
class Call:
    """Runs a library call."""

    library_call: LibraryCall
    dtype: DType
    size: int
    operands: list[int]
    output: int

    def run(self, backend: Backend, slots: Slots) -> None:
        operands, start = [slots[i] for i in self.operands], time.perf_counter()
        result = backend.run_library_call(self.library_call, self.dtype, slots[self.size], operands)
        slots[self.output] = result
        if history.listeners:
            arrays = [x for x in operands if not isinstance(x, int)]
            notify_listeners(backend, self.library_call, None, result.size, arrays, [result], start, None)


@dataclass
class MultiCall:
    """Runs a library call that has several results."""

    library_call: LibraryCall
    operands: list[int]
    outputs: dict[int, int]  # the slot of each requested result, by its index
    _runner: Callable[[Sequence[Any]], list[Any]] | None = None

    def run(self, backend: Backend, slots: Slots) -> None:
        self._runner = self._runner or backend.prepare_library_call(self.library_call, list(self.outputs))
        results = self._runner([slots[i] for i in self.operands])
        for slot, result in zip(self.outputs.values(), results, strict=True):
            slots[slot] = result


@dataclass
class Target:
    """A buffer that a kernel writes to."""

    argument: int
    source: int | Fill
    output: int | None
    replaced: Sequence[int] = ()  # the operands of a STRIDED node, if the kernel overwrites its indices
    is_donatable: bool = False  # no later step reads the source, and `can_run_in_place` holds
    output_slot: int | None = None  # the slot of the traced node that is the new version


@dataclass
class KernelLaunch:
    """Launches a kernel."""

    kernel: Kernel
    structure: Hashable
    lanes: int
    axis: tuple[int, int] | None
    buffers: list[int]
    scalars: list[int]
    outputs: list[int]
    targets: list[Target]
    low_precision_scalars: list[tuple[int, DType]]
    validation: Kernel | None = None  # the checks that must pass before a donated buffer changes

    def __post_init__(self) -> None:
        self._buffers, self._scalars = make_item_getter(self.buffers), make_item_getter(self.scalars)
        self._executable: Executable | None = None
        self._validator: Executable | None = None
        self._direct: Callable[..., list[Any]] | None = None  # its launch, where that is all there is to do
        self._startable: Startable | None = None

    @property
    def plain_executable(self) -> Executable | None:
        """The compiled kernel, if launching it is all that this step does."""
        return self._executable if self._direct else None

    def run(self, backend: Backend, slots: Slots) -> None:
        if self._direct is None or history.listeners:
            return self.run_general(backend, slots)
        axis = self.axis and (slots[self.axis[0]], slots[self.axis[1]])
        results = self._direct(slots[self.lanes], axis, self._buffers(slots), self._scalars(slots))
        for i, slot in enumerate(self.outputs):
            slots[slot] = results[i]

    @cached_property
    def is_deferrable(self) -> bool:
        """Whether it may run after `eval` has returned. A native function may read the user's state."""
        return not any(isinstance(node.op, Native) for node in self.kernel.nodes)

    @cached_property
    def updates_targets(self) -> bool:
        """Whether some target has contents before the launch."""
        return not all(isinstance(x.source, Fill) and x.source.is_overwritten for x in self.targets)

    def estimate_work(self, slots: Slots) -> int:
        """Operations times lanes."""
        iteration_count = _ASSUMED_ITERATIONS if self.kernel.has_loops else 1
        return slots[self.lanes] * self.kernel.operation_count * iteration_count

    def start(self, backend: Backend, slots: Slots) -> Callable[[], bool] | None:
        """Begin the launch in the background, if it has run before and is long enough.

        The function that is returned waits for it, and returns whether its outputs are in `slots`.
        """
        lanes, axis, scalars = self.get_launch_arguments(slots)
        if not (self._startable and self._startable.can_start(lanes, axis)) or history.listeners:
            return None
        buffers = list(self._buffers(slots))
        if self.targets:  # they are copied, as a launch that fails must leave the graph valid
            sizes = [slots[x.source].size for x in self.targets if isinstance(x.source, int)]
            if not is_copy_negligible(sum(sizes), self.estimate_work(slots)):
                return None
            for target in self.targets:
                buffers[target.argument] = None
            self._copy_targets(backend, slots, buffers)
        if not (join := self._startable.start(lanes, axis, buffers, scalars)):
            return None

        def finish() -> bool:
            if (results := join()) is not None:
                self._store_results(slots, results, buffers)
            return results is not None

        return finish

    def _store_results(self, slots: Slots, results: Sequence[Any], buffers: Sequence[Any]) -> None:
        for slot, result in zip(self.outputs, results, strict=True):
            slots[slot] = result
        for target in self.targets:
            if target.output is not None:
                slots[target.output] = buffers[target.argument]

    def run_general(self, backend: Backend, slots: Slots, donors: Sequence[Node | None] = ()) -> None:
        """`run` without its fast path. The kernel may overwrite the buffers of `donors`."""
        compile_seconds = None if self._executable else self._load(backend)
        executable = self._executable
        assert executable
        if not (self._direct or self.targets or self.low_precision_scalars or self.kernel.has_loops):
            self._direct = executable.launch
        lanes, axis, scalars = self.get_launch_arguments(slots)
        buffers = list(self._buffers(slots))
        start = history.listeners and time.perf_counter()
        while True:
            try:
                if self.targets:
                    results = self._launch_with_targets(backend, slots, donors, lanes, axis, buffers, scalars)
                else:
                    results = executable.launch(lanes, axis, buffers, scalars)
                break
            except CapacityExceeded:
                continue
        self._store_results(slots, results, buffers)
        if start:
            written = [*results, *(buffers[target.argument] for target in self.targets)]
            notify_listeners(
                backend, self.kernel, executable, lanes, buffers, written, start, compile_seconds
            )

    def get_launch_arguments(self, slots: Slots) -> tuple[int, tuple[int, int] | None, list[Any]]:
        """The lane count, the axis and the scalars."""
        scalars = list(self._scalars(slots))
        for i, dtype in self.low_precision_scalars:
            scalars[i] = _round_to_dtype(scalars[i], dtype).view(to_unsigned(dtype).numpy).item()
        return slots[self.lanes], self.axis and (slots[self.axis[0]], slots[self.axis[1]]), scalars

    def get_executable(self, backend: Backend) -> Executable | None:
        """The kernel, which is compiled on first use."""
        if self._executable is None:
            self._load(backend)
        return self._executable

    def _load(self, backend: Backend) -> float | None:
        self._executable, compile_seconds = load_executable(backend, self.kernel, self.structure)
        self._startable = self._executable if isinstance(self._executable, Startable) else None
        return compile_seconds

    def _launch_with_targets(
        self,
        backend: Backend,
        slots: Slots,
        donors: Sequence[Node | None],
        lanes: int,
        axis: tuple[int, int] | None,
        buffers: list[Any],
        scalars: list[Any],
    ) -> list[Any]:
        """Put a donated buffer or a copy into `buffers` for each target, and launch."""
        executable = self._executable
        assert executable
        donated: list[tuple[Node | None, Any]] = []  # the new version's traced node, and the buffer

        def commit() -> None:
            for version, buffer in donated:
                if version:
                    version.buffer = buffer

        with graph_lock:  # until `commit`, no other thread may find a donated buffer through the graph
            for target in self.targets:
                if target.is_donatable and self._can_donate(backend, target, slots, donors):
                    assert isinstance(target.source, int)
                    buffers[target.argument] = slots[target.source]
                    version = None if target.output_slot is None else slots[target.output_slot]
                    donated.append(
                        (version if version and version.buffer is None else None, slots[target.source])
                    )
                else:
                    buffers[target.argument] = None
            if donated:
                self._copy_targets(backend, slots, buffers)
                if self.validation and backend.aborts_on_fault:
                    self._validator = self._validator or backend.compile(self.validation)
                    self._validator.launch(lanes, None, buffers, scalars)
                return backend.launch_in_place(executable, commit, lanes, axis, buffers, scalars)
        self._copy_targets(backend, slots, buffers)
        return executable.launch(lanes, axis, buffers, scalars)

    def _can_donate(
        self, backend: Backend, target: Target, slots: Slots, donors: Sequence[Node | None]
    ) -> bool:
        """Whether overwriting the source of `target` is both unobservable and worthwhile."""
        source = target.source
        assert isinstance(source, int)
        size, work = slots[source].size, slots[self.lanes] * self.kernel.operation_count
        if size < MIN_DONATED_SIZE or slots[source].is_external:
            return False
        if is_copy_preferable(size, work, backend.aborts_on_fault and self.validation is not None):
            return False
        version = None if target.output_slot is None else slots[target.output_slot]
        owner_count = 0
        for node in (find_owner(version),) if version else donors:
            owner_count += node is not None and node.buffer is slots[source]
        return count_references(slots, source) == 1 + owner_count

    def _copy_targets(self, backend: Backend, slots: Slots, buffers: list[Any]) -> None:
        """Give a new buffer to each target that has None in `buffers`."""
        for target in self.targets:
            if buffers[target.argument] is not None:
                continue
            if isinstance(target.source, Fill):
                buffer = target.source.buffer(backend, slots)
            elif target.replaced:
                buffer = backend.copy_around(slots[target.source], *[slots[i] for i in target.replaced])
            else:
                buffer = backend.copy(slots[target.source])
            buffers[target.argument] = buffer


Step = Fill | Call | MultiCall | KernelLaunch


def get_reads_and_writes(step: Any) -> tuple[list[int], list[int]]:
    """The slots that `step` reads as operands, and those that it writes."""
    if isinstance(step, KernelLaunch):
        sources = [target.source for target in step.targets if isinstance(target.source, int)]
        return step.buffers + sources, step.outputs + [t.output for t in step.targets if t.output is not None]
    if isinstance(step, MultiCall):
        return step.operands, list(step.outputs.values())
    if isinstance(step, (Call, Fill)):
        return step.operands if isinstance(step, Call) else [], [step.output]
    return step.buffers, step.outputs


def start_compilations(backend: Backend, kernels: Iterable[tuple[Kernel, Hashable]]) -> None:
    """Let the backend compile `kernels` side by side, before `load_executable` asks for the first."""
    for kernel, structure in sorted(kernels, key=lambda pair: -pair[0].operation_count):
        key, start = (backend, structure), time.perf_counter()
        if not (executables.get(key) or _compilations.get(key)):
            with _show_compilation(kernel):
                finish = backend.start_compilation(kernel)
            _compilations.put(key, (finish, time.perf_counter() - start), kernel.operation_count + 100)


def load_executable(backend: Backend, kernel: Kernel, structure: Hashable) -> tuple[Executable, float | None]:
    """The compiled `kernel`, and the seconds that compiling took; None if it was in memory."""
    key, start = (backend, structure), time.perf_counter()
    if executable := executables.get(key):
        return executable, None
    with _show_compilation(kernel):
        finish, seconds = _compilations.pop(key) or (backend.start_compilation(kernel), 0)
        executable = executables.put(key, finish(), kernel.operation_count + 100)
    return executable, seconds + time.perf_counter() - start


def _show_compilation(kernel: Kernel) -> AbstractContextManager[None]:
    return show_progress(f"compiling a kernel of {kernel.operation_count:,} operations")


def notify_listeners(
    backend: Backend,
    work: Kernel | LibraryCall,
    executable: Executable | None,
    lanes: int,
    read: Sequence[Any],
    written: Sequence[Any],
    start: float,
    compile_seconds: float | None,
) -> None:
    """Report a launch that began at the time `start`."""
    backend.synchronize()
    seconds = time.perf_counter() - start
    bytes_read, bytes_written = (sum(b.size * b.dtype.itemsize for b in side) for side in (read, written))
    launch = history.Launch(
        backend, work, executable, lanes, bytes_read, bytes_written, seconds, compile_seconds
    )
    for listener in list(history.listeners):
        listener(launch)
