"""Running the stages of a `StagedRun` as one kernel. A thread block takes some rows through all of them.

Each stage has the segments and threads of an ordinary kernel (see `emitter`), of which a block runs those of
its rows. A barrier separates the stages, whose values pass through global memory while it is in cache.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from codegen.cuda import status
from codegen.cuda.builder import Builder
from codegen.cuda.capture import launch_mode
from codegen.cuda.device import Grid, get_device
from codegen.cuda.emitter import MAX_BLOCK_THREADS, KernelEmitter, lower_kernel
from codegen.cuda.function import load_function
from codegen.cuda.launch import get_reduction_kernel
from codegen.cuda.layout import Layout, choose_preferred_layout
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.parameters import Parameters
from codegen.cuda.partition import WARP, get_subwarp_size
from codegen.ir.dtypes import UINT32, UINT64, DType
from codegen.ir.node import BUFFER, Node, ceil_div
from codegen.kernel.kernel import Kernel
from codegen.runtime import cache
from codegen.runtime.backend import Backend
from codegen.runtime.staging import Stage, StagedRun
from codegen.runtime.steps import Slots, executables
from ptx_templates import indented, macros

_MIN_BLOCK_LANES = 2048
_MAX_PARTIAL_ROWS = 1024  # of a reduction down all columns, which leaves one for each block


class StagePartition(NamedTuple):
    """The sizes of one stage, which are its last parameters."""

    lanes: int
    threads: int
    block_threads: int
    segment_size: int
    threads_per_segment: int
    subwarp_size: int


class StageEmitter(KernelEmitter):
    """One stage. Other stages write to the buffers `written`, so it must not take those for constant."""

    def __init__(self, kernel: Kernel, parameters: Parameters, written: Collection[int]) -> None:
        self._written = written
        super().__init__(kernel, Layout(choose_preferred_layout(kernel).width, packed=False), parameters)

    def emit_leaf(self, node: Node) -> Any:
        value = super().emit_leaf(node)
        if node.op is BUFFER and node.attr in self._written:
            value.space = "global"
        return value


class StagedFunction:
    """The code of `kernels`. `arguments` has for each the numbers of its buffers and then of its outputs."""

    from_disk = False

    def __init__(
        self, kernels: Sequence[Kernel], arguments: Sequence[Sequence[int]], input_count: int
    ) -> None:
        fields: dict[Hashable, DType] = {
            **{("scalar", k, i): x for k, kernel in enumerate(kernels) for i, x in enumerate(kernel.scalars)},
            **{("array", i): UINT64 for i in range(max(map(max, arguments)) + 1)},
            "status": UINT64,
            **{(name, k): UINT32 for k in range(len(kernels)) for name in StagePartition._fields},
        }
        parameters, emitters = Parameters(fields), []
        self.sources: dict[int, set[int]] = {i: {i} for i in range(input_count)}  # the inputs of each array
        for k, (kernel, numbers) in enumerate(zip(map(lower_kernel, kernels), arguments, strict=True)):
            buffers, outputs = numbers[: len(kernel.buffers)], numbers[len(kernel.buffers) :]
            aliases: Mapping[Any, Hashable] = {
                **{("scalar", i): ("scalar", k, i) for i in range(len(kernel.scalars))},
                **{("buffer", i): ("array", number) for i, number in enumerate(buffers)},
                **{("output", i): ("array", number) for i, number in enumerate(outputs)},
                **{name: (name, k) for name in StagePartition._fields},
            }
            written = [i for i, number in enumerate(buffers) if number >= input_count]
            emitters.append(emitter := StageEmitter(kernel, parameters.select(aliases), written))
            for number, root in zip(outputs, kernel.roots, strict=True):
                read = emitter.dependence.get_sources(root).buffers
                self.sources[number] = {x for i in read for x in self.sources[buffers[i]]}
        self.widths = [emitter.layout.width for emitter in emitters]
        subroutines = {name: text for emitter in emitters for name, text in emitter.subroutines.items()}
        render = macros("stages").kernel
        self.source = indented(
            render(emitters, subroutines.values(), Builder(), parameters, MAX_BLOCK_THREADS, status)
        )
        self.digest, self.function = cache.compute_digest(self.source), load_function(self.source, parameters)


def _choose_block_rows(staged: StagedRun, multiprocessors: int) -> int:
    """A row for each warp, unless that leaves multiprocessors idle or a block with little work."""
    row_count, row_lanes = staged.row_count, max(x.lane_count for x in staged.stages) // staged.row_count
    block_rows = max(min(MAX_BLOCK_THREADS // WARP, row_count // multiprocessors), 1)
    if any(stage.axis and stage.reduces_across_rows for stage in staged.stages):
        block_rows = max(block_rows, row_count // _MAX_PARTIAL_ROWS)
    return min(max(block_rows, _MIN_BLOCK_LANES // row_lanes), row_count)


def _partition_stage(stage: Stage, row_count: int, block_rows: int, width: int) -> StagePartition:
    """A reduction within rows has its own segments. Otherwise the lanes of a block are one segment."""
    block_lanes = stage.lane_count // row_count * block_rows
    length, inner = stage.axis or (block_lanes, 1)
    if not stage.reduces_across_rows:
        segment_size, subwarp_size = (
            length * inner,
            get_subwarp_size(ceil_div(length, width)) if inner == 1 else 1,
        )
        threads_per_segment = subwarp_size * inner
    elif stage.axis:
        segment_size, subwarp_size = block_lanes, 1
        threads_per_segment = max(min(MAX_BLOCK_THREADS, block_lanes) // inner, 1) * inner
    else:
        segment_size, subwarp_size = block_lanes, get_subwarp_size(block_lanes)
        threads_per_segment = min(MAX_BLOCK_THREADS, block_lanes // subwarp_size * subwarp_size)
    threads, block_threads = (
        ceil_div(x, segment_size) * threads_per_segment for x in (stage.lane_count, block_lanes)
    )
    return StagePartition(
        stage.lane_count, threads, block_threads, segment_size, threads_per_segment, subwarp_size
    )


class DeviceStages:
    """The kernel of `staged`, and its launch configuration."""

    from_disk = False

    def __init__(self, staged: StagedRun, backend: Backend) -> None:
        self._staged, self._device, steps = staged, get_device(), [stage.step for stage in staged.stages]
        self._output_slots = [slot for step in steps for slot in step.outputs]
        numbers = {slot: i for i, slot in enumerate(staged.buffers + self._output_slots)}
        arguments = tuple(tuple(numbers[slot] for slot in step.buffers + step.outputs) for step in steps)
        key, start = (backend, arguments, *(step.structure for step in steps)), time.perf_counter()
        code: Any = executables.get(key)
        self.compile_seconds: float | None = None
        if code is None:
            code = StagedFunction([step.kernel for step in steps], arguments, len(staged.buffers))
            executables.put(key, code, sum(step.kernel.operation_count + 100 for step in steps))
            self.compile_seconds = time.perf_counter() - start
        self._code, self.source, self.digest = code, code.source, code.digest

        block_rows = _choose_block_rows(staged, self._device.multiprocessors)
        self._grid = Grid(ceil_div(staged.row_count, block_rows), MAX_BLOCK_THREADS, 0)
        self._numbers = [self._device.status_address]
        self._outputs: list[tuple[DType, int]] = []
        self._unfinished: list[tuple[int, Any, tuple[int, int]]] = []  # (slot, the kernel, its axis)
        for stage, width in zip(staged.stages, code.widths, strict=True):
            partition, kernel = (
                _partition_stage(stage, staged.row_count, block_rows, width),
                stage.step.kernel,
            )
            self._numbers += partition
            self._outputs += [(node.dtype, stage.lane_count) for node in kernel.stores]
            size, inner = partition.threads // partition.subwarp_size, stage.axis[1] if stage.axis else 1
            slots = stage.step.outputs[len(kernel.stores) :]
            for slot, node, (operator, axis) in zip(slots, kernel.reduced, kernel.reductions, strict=True):
                self._outputs.append((node.dtype, size))
                if stage.reduces_across_rows and size > inner:
                    finisher = get_reduction_kernel(operator, node.dtype, axis)
                    self._unfinished.append((slot, finisher, (size // inner, inner)))

    def launch(self, slots: Slots) -> None:
        """Queue the kernel, and leave its outputs in `slots`."""
        staged, code = self._staged, self._code
        inputs, outputs = [slots[slot] for slot in staged.buffers], [DeviceBuffer(*x) for x in self._outputs]
        scalars = staged.get_scalars(slots)
        self._device.run_in_context(partial(self._enqueue, inputs, outputs, scalars))
        if capture := launch_mode.capture:
            capture.add_launch(code.function, self._grid, inputs + outputs, self._numbers, (), scalars)
            for number, output in enumerate(outputs, len(inputs)):
                capture.set_error_sources(
                    output, capture.combine_sources(inputs[i] for i in code.sources[number])
                )
        for slot, output in zip(self._output_slots, outputs, strict=True):
            if slot not in staged.temporaries:
                slots[slot] = output
        for slot, finisher, axis in self._unfinished:
            (slots[slot],) = finisher.launch(slots[slot].size, axis, [slots[slot]], ())

    def _enqueue(self, inputs: list[Any], outputs: list[Any], scalars: Sequence[Any]) -> None:
        device, function = self._device, self._code.function
        slot = device.begin_launch(outputs, False, function.slot_count)
        if any(buffer.error for buffer in inputs):
            for number, output in enumerate(outputs, len(inputs)):
                output.error = device.tracker.combine_errors(
                    inputs[i].error for i in self._code.sources[number]
                )
        block = function.pack(*scalars, *(buffer.address for buffer in inputs + outputs), *self._numbers)
        device.launch(
            function.handle,
            self._grid,
            device.stage_parameters(block, slot) if function.slot_count else block,
        )
