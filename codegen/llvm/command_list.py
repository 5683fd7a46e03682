"""Repeating the plan of a loop's body natively, from a list of launches with prebuilt parameter blocks.

Each value of the body has a few buffers, and takes the first that holds no carry. Iterations are added to the
list until the carries are in the same buffers as before an earlier one, and the list then jumps back to that.
"""

from __future__ import annotations

import ctypes
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import count
from typing import Any

from codegen.ir.dtypes import DType
from codegen.iteration.program import Program
from codegen.iteration.runner import repeat_in_python
from codegen.llvm import interpreter, replay_lists
from codegen.llvm.commands import Allocator, Command
from codegen.llvm.library_calls import IMPLEMENTATIONS, get_epilogue, prepare_call
from codegen.llvm.memory import HostBuffer, view_elements
from codegen.runtime import history
from codegen.runtime.backend import Backend
from codegen.runtime.staging import StagedRun
from codegen.runtime.steps import Call, Fill, KernelLaunch, MultiCall, get_reads_and_writes
from codegen.transforms.array_loops import ArrayLoop

_ALWAYS = ctypes.c_bool(True)


def repeat_natively(loop: ArrayLoop, body: Program, operands: list[Any], backend: Backend) -> list[Any]:
    """Run all iterations from a command list, unless `body` has a loop or launches are being observed."""
    if history.listeners or any(isinstance(step, MultiCall) for step, _, _ in body.plan.steps):
        return repeat_in_python(loop, body, operands, backend)
    return _CommandList(loop, body, operands, backend).run()


class _CommandList:
    def __init__(self, loop: ArrayLoop, body: Program, operands: list[Any], backend: Backend) -> None:
        self._loop, self._body, self._operands, self._backend = loop, body, operands, backend
        self._commands: list[tuple[int, ...]] = []
        self._payloads: dict[int, Any] = {}  # by command: the carries of a test, a callback, or a launch
        self._buffers: dict[Hashable, list[HostBuffer]] = defaultdict(list)  # of each value of the body
        self._owned: set[HostBuffer] = set()
        self._fills: dict[Fill, Any] = {}
        self._thread_count = 1
        rows = loop.body.results[loop.carry_count :]
        self._outputs = [HostBuffer(row.dtype, row.size * (loop.length or 0)) for row in rows]

        self._carries = tuple(operands[: loop.carry_count])
        starts: dict[tuple[Any, ...], int] = {}
        for _ in count() if loop.length is None else range(loop.length + 1):
            starts[self._carries] = len(self._commands)
            self._append_iteration()
            self._append(interpreter.ADVANCE, starts.get(self._carries, len(self._commands) + 1))
            if self._carries in starts:
                break

    def run(self) -> list[Any]:
        """The last carries and the outputs."""
        words = [word for command in self._commands for word in command]
        commands = (ctypes.c_int64 * len(words))(*words)
        run = interpreter.Interpreter(
            ctypes.addressof(commands), self._thread_count, self._loop.list_iterations()
        )
        while True:
            index, status = run.resume()
            opcode, payload = self._commands[index][0], self._payloads[index]
            if opcode == interpreter.TEST:
                return [*payload, *self._outputs]
            payload() if opcode == interpreter.YIELD else payload[0].raise_failure(status)

    def _append(self, *words: int, payload: Any = None) -> None:
        self._payloads[len(self._commands)] = payload
        self._commands.append(interpreter.encode(*words))

    def _append_copy(self, target: Any, source: Any) -> None:
        """Copy a buffer, or the current row of the larger one."""
        size = min(target.size, source.size) * target.dtype.itemsize
        strides = size * (target.size > source.size), size * (source.size > target.size)
        self._append(interpreter.COPY, target.address, source.address, size, *strides)

    def _allocate(self, key: Hashable, dtype: DType, size: int) -> HostBuffer:
        """A buffer for the value `key` that holds no carry."""
        buffers = self._buffers[key]
        buffer = next((x for x in buffers if x not in self._carries), None)
        if buffer is None:
            buffers.append(buffer := HostBuffer(dtype, size))
            self._owned.add(buffer)
        return buffer

    def _make_allocator(self, step: Any) -> Allocator:
        return lambda key, dtype, size: self._allocate((id(step), key), dtype, size)

    def _append_commands(self, commands: Sequence[Command], executable: Any = None) -> None:
        """`executable` raises the error if they fail."""
        for command in commands:
            block = ctypes.create_string_buffer(command.parameters)
            self._append(
                *interpreter.encode_launch(command, ctypes.addressof(block)), payload=(executable, block)
            )
            self._thread_count = max(self._thread_count, command.thread_count)

    def _get_fill(self, fill: Fill, slots: list[Any]) -> Any:
        if fill not in self._fills:
            self._fills[fill] = fill.buffer(self._backend, slots)
        return self._fills[fill]

    def _append_iteration(self) -> None:
        loop, carries = self._loop, self._carries
        mask_address = carries[0].address if loop.length is None else ctypes.addressof(_ALWAYS)
        self._append(interpreter.TEST, mask_address, payload=carries)
        arguments = [*carries, *self._operands[loop.carry_count :]]
        for i in range(loop.carry_count, loop.capture_start):
            parameter = loop.body.parameters[i]
            arguments[i] = self._allocate(("row", i), parameter.dtype, parameter.size)
            self._append_copy(arguments[i], self._operands[i])
        slots = self._body.make_slots(arguments)
        for step in replay_lists.list_single_steps(self._body.replay.stager.get_steps(slots)):
            if isinstance(step, Fill):
                slots[step.output] = self._get_fill(step, slots)
            elif isinstance(step, KernelLaunch):
                self._append_launch(step, slots)
            elif isinstance(step, StagedRun):
                executable = step.get_executable(self._backend)
                self._append_commands(executable.prepare_launch(slots, self._make_allocator(step)))
            elif isinstance(step, Call):
                self._append_call(step, slots)
        results = [slots[slot] for slot in self._body.result_slots]
        for output, row in zip(self._outputs, results[loop.carry_count :], strict=True):
            self._append_copy(output, row)
        self._carries = tuple(results[: loop.carry_count])

    def _append_call(self, step: Call, slots: list[Any]) -> None:
        slots[step.output] = result = self._allocate(step.output, step.dtype, slots[step.size])
        operands = [slots[slot] for slot in step.operands]
        if commands := prepare_call(step.library_call, result, operands, self._make_allocator(step)):
            self._append_commands(commands)
            if epilogue := get_epilogue(step.library_call, result, operands):
                self._append(interpreter.YIELD, payload=epilogue)
        elif implementation := IMPLEMENTATIONS.get(type(step.library_call)):
            operands = [x if isinstance(x, int) else view_elements(x) for x in operands]
            self._append(
                interpreter.YIELD,
                payload=partial(implementation, step.library_call, view_elements(result), *operands),
            )
        else:
            self._append(interpreter.YIELD, payload=partial(_run_step, step, self._backend, slots.copy()))

    def _append_launch(self, step: KernelLaunch, slots: list[Any]) -> None:
        buffers, copies, donated_slots = [slots[slot] for slot in step.buffers], [], []
        for target in step.targets:
            slot = target.source
            if isinstance(slot, int) and target.is_donatable and self._can_overwrite(slot, slots):
                buffers[target.argument] = slots[slot]
                donated_slots.append(slot)
            else:
                source = slots[slot] if isinstance(slot, int) else self._get_fill(slot, slots)
                buffer = self._allocate((id(step), "target", target.argument), source.dtype, source.size)
                buffers[target.argument] = buffer
                if isinstance(slot, int) or not slot.is_overwritten:
                    copies.append((buffer, source))
            if target.output is not None:
                slots[target.output] = buffers[target.argument]
        executable: Any = step.get_executable(self._backend)
        arguments = step.get_launch_arguments(slots)
        outputs, commands = executable.prepare_launch(*arguments, buffers, self._make_allocator(step))
        for slot, output in zip(step.outputs, outputs, strict=True):
            slots[slot] = output
        if commands:
            for copy in copies:
                self._append_copy(*copy)
            self._append_commands(commands, executable)
        else:
            self._append(interpreter.YIELD, payload=partial(_run_step, step, self._backend, slots.copy()))
        for slot in donated_slots:
            slots[slot] = None

    def _can_overwrite(self, slot: int, slots: list[Any]) -> bool:
        """Whether the buffer in `slot` is this list's own, and no other value or result is in it."""
        is_unshared = sum(buffer is slots[slot] for buffer in slots) == 1
        return is_unshared and slots[slot] in self._owned and slot not in self._body.result_slots


def _run_step(step: KernelLaunch | Call, backend: Backend, slots: Sequence[Any]) -> None:
    """Run `step` as a plan would, and copy its results to the buffers that are in their slots."""
    new_slots = list(slots)
    step.run(backend, new_slots)
    for slot in get_reads_and_writes(step)[1]:
        ctypes.memmove(
            slots[slot].address, new_slots[slot].address, slots[slot].size * slots[slot].dtype.itemsize
        )
