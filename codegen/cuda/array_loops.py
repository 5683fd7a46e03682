"""Running a loop over whole arrays as CUDA graphs, each for a segment of consecutive iterations."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from codegen.cuda import memory
from codegen.cuda.capture import capture_launches
from codegen.cuda.graph_steps import is_capturable
from codegen.cuda.graphs import create_graph
from codegen.ir.memory import LibraryCall
from codegen.ir.node import ceil_div
from codegen.iteration.program import Program
from codegen.iteration.runner import repeat_in_python
from codegen.runtime import history
from codegen.runtime.backend import Backend
from codegen.transforms.array_loops import ArrayLoop

MAX_SEGMENT_STEPS = 256  # instantiating a graph takes time in proportion to its nodes
_MAX_SEGMENT_BYTES = 64 << 20  # of the copies of a segment's slices and outputs


class GraphRepeater:
    """The `Repeater` of one loop. A segment is captured when it runs for the second time."""

    def __init__(self, library_calls: Collection[type[LibraryCall]]) -> None:
        self._library_calls = library_calls
        self._can_capture: bool | None = None
        # By iteration count: None after the first run, False if capture failed, else the graph and the index
        # of each result among its inputs and outputs.
        self._graphs: dict[int, Any] = {}

    def __call__(self, loop: ArrayLoop, body: Program, operands: list[Any], backend: Backend) -> list[Any]:
        if self._can_capture is None:
            self._can_capture = all(
                is_capturable(step, self._library_calls) for step, _, _ in body.plan.steps
            )
        if loop.length is None or history.listeners or not self._can_capture:
            return repeat_in_python(loop, body, operands, backend)
        length, segment_length = loop.length, _choose_segment_length(loop, loop.length, body)
        if segment_length == length:
            return self._run_segment(loop, body, operands, backend)
        count, start = loop.carry_count, loop.capture_start
        carries, arrays, captures = operands[:count], operands[count:start], operands[start:]
        outputs = [memory.DeviceBuffer(x.dtype, x.size * length) for x in loop.body.results[count:]]
        for first in range(0, length, segment_length)[:: -1 if loop.reverse else 1]:
            size = min(segment_length, length - first)
            slices = [memory.copy(x, x.size // length * first, x.size // length * size) for x in arrays]
            carries = self._run_segment(
                replace(loop, length=size), body, carries + slices + captures, backend
            )
            for output, part in zip(outputs, carries[count:], strict=True):
                memory.copy_into(output, output.size // length * first, part, 0, part.size)
            del carries[count:]
        return carries + outputs

    def _run_segment(self, loop: ArrayLoop, body: Program, inputs: list[Any], backend: Backend) -> list[Any]:
        assert loop.length
        if captured := self._graphs.get(loop.length):
            graph, result_indices = captured
            buffers = inputs + graph.launch(inputs, ())
            return [buffers[i] for i in result_indices]
        if captured is False or loop.length not in self._graphs:
            self._graphs.setdefault(loop.length, None)
            return repeat_in_python(loop, body, inputs, backend)
        # A capture tells its inputs apart by identity. Holding them prevents their donation.
        inputs = [backend.copy(x) if x in inputs[:i] else x for i, x in enumerate(inputs)]
        with capture_launches(inputs) as capture:
            results = repeat_in_python(loop, body, list(inputs), backend)
        buffers = list(dict.fromkeys(inputs + results))
        graph = create_graph(capture, inputs, buffers[len(inputs) :])
        self._graphs[loop.length] = (graph, list(map(buffers.index, results))) if graph else False
        return results


def _choose_segment_length(loop: ArrayLoop, length: int, body: Program) -> int:
    """The iteration count of all segments but the last, which is about as long."""
    count = loop.carry_count
    rows: Sequence[Any] = [*loop.body.parameters[count : loop.capture_start], *loop.body.results[count:]]
    row_bytes = sum(row.size * row.dtype.itemsize for row in rows)
    step_count = len(body.plan.steps) + len(rows)
    max_length = min(MAX_SEGMENT_STEPS // max(step_count, 1), _MAX_SEGMENT_BYTES // max(row_bytes, 1))
    return ceil_div(length, ceil_div(length, max(max_length, 1)))
