"""Running consecutive launches of a replay in one native call.

Their parameter blocks are built once, on placeholder buffers. A run adds the real addresses to a copy of
them, and keeps the intermediate values in one workspace.
"""

from __future__ import annotations

import pickle
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from codegen.ir.dtypes import UINT8, DType
from codegen.ir.matching import make_item_getter
from codegen.ir.memoization import Recent
from codegen.ir.node import ceil_div
from codegen.llvm import interpreter, pool
from codegen.llvm.commands import Command
from codegen.llvm.library_calls import has_commands, prepare_call
from codegen.llvm.memory import ALIGNMENT, PADDING, HostBuffer
from codegen.runtime import history
from codegen.runtime.backend import Backend
from codegen.runtime.staging import ScheduledStep, StagedRun, iterate_steps
from codegen.runtime.steps import Call, KernelLaunch, Slots, get_reads_and_writes

_MIN_STEP_COUNT = 3
_MAX_KEY_COUNT = 4  # combinations of sizes and scalars for which a sequence keeps its list
_MAX_WORKSPACE_BYTES = 32 << 20  # launches that need more take much longer than Python does to start them
_NO_BASE, _OWN_BASE, _WORKSPACE_BASE, _FIRST_BUFFER_BASE = range(4)  # what a word is an offset from
_SEEN, _UNSUITABLE = "seen", "unsuitable"


def group_steps(steps: Sequence[ScheduledStep]) -> list[Any]:
    """Merge each sequence of steps that need no Python into a `ListStep`."""
    grouped: list[Any] = []
    for is_native, members in groupby(steps, lambda scheduled: _is_native(scheduled[0])):
        group = list(members)
        grouped += [(ListStep(group), (), ())] if is_native and len(group) >= _MIN_STEP_COUNT else group
    return grouped


def list_single_steps(steps: Sequence[Any]) -> list[Any]:
    """The steps that `group_steps` was given."""
    groups = (step.steps if isinstance(step, ListStep) else [(step,)] for step, _, _ in steps)
    return [scheduled[0] for group in groups for scheduled in group]


def _is_native(step: Any) -> bool:
    if isinstance(step, KernelLaunch):
        return not (step.updates_targets or step.kernel.has_loops) and step.is_deferrable
    return isinstance(step, StagedRun) or (isinstance(step, Call) and has_commands(step.library_call))


class ListStep:
    """Runs `steps` one by one, and from a command list once the same numbers occur again."""

    def __init__(self, steps: Sequence[ScheduledStep]) -> None:
        self.steps = steps
        self._lists: Recent[Any] = Recent(_MAX_KEY_COUNT)
        accesses = [get_reads_and_writes(step) for step, _, _ in steps]
        written = {slot for _, writes in accesses for slot in writes}
        numbers = [slot for step, _, _ in steps for slot in _list_number_slots(step)]
        self._read_slots = list({slot for reads, _ in accesses for slot in reads} - written)
        self._get_numbers = make_item_getter(list(set(numbers)))

    def run(self, backend: Backend, slots: Slots) -> None:
        numbers = pickle.dumps(self._get_numbers(slots))  # which tells 0.0 from -0.0
        sizes = [getattr(slots[slot], "size", slots[slot]) for slot in self._read_slots]  # or else an extent
        key = numbers, pool.thread_count(), *sizes
        found = _UNSUITABLE if history.listeners else self._lists.get(key)
        if found is None:
            self._lists.put(key, _SEEN, 1)
        elif found is _SEEN:
            input_slots = [slot for slot in self._read_slots if not isinstance(slots[slot], int)]
            found = self._lists.put(key, _build_list(self.steps, input_slots, backend, slots), 1)
        if isinstance(found, _RelocatableList):
            return found.run(slots)
        for step in iterate_steps(self.steps, slots):
            step.run(backend, slots)


def _list_number_slots(step: Any) -> list[int]:
    if isinstance(step, KernelLaunch):
        return [step.lanes, *(step.axis or ()), *step.scalars]
    return step.scalars if isinstance(step, StagedRun) else [step.size]


@dataclass(eq=False)
class _Placeholder:
    """Stands for a buffer while parameter blocks are built."""

    dtype: DType
    size: int
    address: int
    capacity: int  # the size at allocation, which may hold the partial results of a reduction
    is_external: bool = False


class _Trace:
    """The commands of `steps` on placeholders, whose addresses are their numbers times `spacing`."""

    def __init__(
        self,
        steps: Sequence[ScheduledStep],
        input_slots: list[int],
        backend: Backend,
        slots: Slots,
        spacing: int,
    ) -> None:
        self.placeholders: list[_Placeholder] = []
        self.commands: list[tuple[Command, Any]] = []  # each with the executable that raises its error
        self.last_uses: list[tuple[list[_Placeholder], list[_Placeholder]]] = []  # by step: made, and dropped
        self.is_complete, self._spacing, self.slots = True, spacing, list(slots)
        slots = self.slots
        for slot in input_slots:
            buffer, slots[slot] = slots[slot], self._allocate(None, slots[slot].dtype, slots[slot].size)
            slots[slot].is_external = buffer.is_external
        for step, (_, _, finished) in zip(iterate_steps(steps, slots), steps, strict=True):
            first_number = len(self.placeholders)
            executable, commands = self._prepare_step(step, backend)
            self.is_complete &= bool(commands)
            self.commands += [(command, executable) for command in commands]
            made, written = (
                self.placeholders[first_number:],
                [slots[x] for x in get_reads_and_writes(step)[1]],
            )
            self.last_uses.append(
                (made, [*(x for x in made if x not in written), *(slots[x] for x in finished)])
            )

    def _allocate(self, _: Any, dtype: DType, size: int) -> _Placeholder:
        self.placeholders.append(
            _Placeholder(dtype, size, (len(self.placeholders) + 1) * self._spacing, size)
        )
        return self.placeholders[-1]

    def _prepare_step(self, step: Any, backend: Backend) -> tuple[Any, list[Command]]:
        slots = self.slots
        if isinstance(step, Call):
            slots[step.output] = result = self._allocate(None, step.dtype, slots[step.size])
            return None, prepare_call(
                step.library_call, result, [slots[x] for x in step.operands], self._allocate
            )
        executable = step.get_executable(backend)
        if isinstance(step, StagedRun):
            return executable, executable.prepare_launch(slots, self._allocate)
        lanes, axis, scalars = step.get_launch_arguments(slots)
        buffers = [slots[x] for x in step.buffers]
        for target in step.targets:
            buffer = self._allocate(None, target.source.dtype, slots[target.source.size])
            buffers[target.argument] = slots[target.output] = buffer
        outputs, commands = executable.prepare_launch(lanes, axis, scalars, buffers, self._allocate)
        for slot, output in zip(step.outputs, outputs, strict=True):
            slots[slot] = output
        return executable, commands

    def join_parameters(self) -> Any:
        """All parameter blocks, as words."""
        return np.frombuffer(b"".join(command.parameters for command, _ in self.commands), np.uint64)


def _build_list(
    steps: Sequence[ScheduledStep], input_slots: list[int], backend: Backend, slots: Slots
) -> Any:
    trace = _Trace(steps, input_slots, backend, slots, 0)
    if not trace.is_complete:
        return _UNSUITABLE
    # The words that differ between the traces are addresses, and the difference numbers their buffers.
    numbers = _Trace(steps, input_slots, backend, slots, 1).join_parameters() - trace.join_parameters()
    commands = _RelocatableList(trace, numbers, input_slots, slots)
    return commands if commands.workspace_bytes <= _MAX_WORKSPACE_BYTES else _UNSUITABLE


class _RelocatableList:
    """The words of a command list and its parameter blocks, each as an offset from one of a few bases."""

    def __init__(self, trace: _Trace, numbers: Any, input_slots: list[int], slots: Slots) -> None:
        changes = [
            (slot, new)
            for slot, (old, new) in enumerate(zip(slots, trace.slots, strict=True))
            if new is not old
        ]
        inputs = trace.placeholders[: len(input_slots)]
        self._outputs = list(dict.fromkeys(x for _, x in changes if x and x not in inputs))
        external = {x: i for i, x in enumerate([*inputs, *self._outputs])}
        self._input_slots, self._changes = input_slots, [(slot, external.get(x, -1)) for slot, x in changes]
        self._executables = [executable for _, executable in trace.commands]
        self._thread_count = max(command.thread_count for command, _ in trace.commands)
        offsets = self._plan_workspace(trace, external)

        rows, word_offset = [], interpreter.COMMAND_WORDS * (len(trace.commands) + 1)
        for command, _ in trace.commands:
            rows.append(interpreter.encode_launch(command, 8 * word_offset))
            word_offset += len(command.parameters) // 8
        rows.append(interpreter.encode(interpreter.YIELD))
        row_bases = np.tile(interpreter.encode(_NO_BASE, _NO_BASE, _OWN_BASE), len(rows))
        bases = [
            _FIRST_BUFFER_BASE + external[x] if x in external else _WORKSPACE_BASE for x in trace.placeholders
        ]
        shifts = np.array([0, *(offsets.get(x, 0) for x in trace.placeholders)], np.uint64)
        self._words = np.concatenate(
            [np.array(rows, np.uint64).ravel(), trace.join_parameters() + shifts[numbers]]
        )
        self._bases = np.concatenate([row_bases, np.array([_NO_BASE, *bases])[numbers]])

    def _plan_workspace(self, trace: _Trace, external: dict[_Placeholder, int]) -> dict[_Placeholder, int]:
        """The offset of each intermediate value. It takes the memory of a dead one of its size."""
        offsets: dict[_Placeholder, int] = {}
        free_offsets: dict[int, list[int]] = defaultdict(list)
        self.workspace_bytes = 0

        def count_bytes(x: _Placeholder) -> int:
            return ceil_div(x.capacity * x.dtype.itemsize + PADDING, ALIGNMENT) * ALIGNMENT

        for made, dropped in trace.last_uses:
            for x in made:
                if x not in external:
                    if not (free := free_offsets[count_bytes(x)]):
                        free.append(self.workspace_bytes)
                        self.workspace_bytes += count_bytes(x)
                    offsets[x] = free.pop()
            for x in dict.fromkeys(dropped):
                if isinstance(x, _Placeholder) and x in offsets:
                    free_offsets[count_bytes(x)].append(offsets[x])
        return offsets

    def run(self, slots: Slots) -> None:
        """Run the launches, and update `slots` as their steps would."""
        buffers = [slots[slot] for slot in self._input_slots]
        for output in self._outputs:
            buffers.append(buffer := HostBuffer(output.dtype, output.capacity))
            buffer.size = output.size
        workspace, words = HostBuffer(UINT8, self.workspace_bytes), np.empty_like(self._words)
        address = words.ctypes.data
        bases = np.array([0, address, workspace.address, *[buffer.address for buffer in buffers]], np.uint64)
        np.add(self._words, bases[self._bases], out=words)
        index, status = interpreter.Interpreter(address, self._thread_count).resume()
        if index < len(self._executables):
            self._executables[index].raise_failure(status)
        buffers.append(None)
        for slot, number in self._changes:
            slots[slot] = buffers[number]
