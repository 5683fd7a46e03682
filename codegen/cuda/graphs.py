"""CUDA graphs: a captured sequence of launches, queued again with one call.

The addresses of inputs and outputs, the scalars and the first status slot are its *variables*. A launch
updates only the kernel nodes whose variables have changed. Intermediate buffers have fixed offsets in one
workspace, which comes from the free lists like any buffer, and so usually has the same address each time.
"""

from __future__ import annotations

import ctypes
import weakref
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from codegen.cuda import status
from codegen.cuda.capture import Capture, CapturedBuffer, CapturedLaunch, ErrorSources, launch_mode
from codegen.cuda.device import Device, get_device
from codegen.cuda.driver import call
from codegen.cuda.memory import DeviceBuffer, get_buffer_capacity
from codegen.cuda.tracker import DeferredError, PendingLaunchTracker
from codegen.ir.dtypes import UINT8
from codegen.ir.node import ceil_div

_WORKSPACE_ALIGNMENT = 256
_WORKSPACE_DIVISOR = 8  # work whose workspace exceeds this fraction of the GPU's memory gains nothing

# Finalizers make no driver calls. A graph's nodes keep their modules loaded until it is destroyed.
_unused_graphs: list[tuple[Any, Any, list[_KernelNode]]] = []


class _KernelNode:
    """One launch of a graph, with the parameter block from which the driver updates it."""

    def __init__(self, cu: Any, graph: Any, previous: list[Any], launch: CapturedLaunch) -> None:
        self.function = launch.function  # keeps its module loaded
        self.block = launch.function.pack(*launch.values)
        self._pointer = ctypes.c_void_p(ctypes.addressof(self.block))
        parameters = self.parameters = cu.CUDA_KERNEL_NODE_PARAMS()
        parameters.func = launch.function.handle
        parameters.gridDimX, parameters.blockDimX, parameters.sharedMemBytes = launch.grid
        parameters.gridDimY = parameters.gridDimZ = parameters.blockDimY = parameters.blockDimZ = 1
        parameters.kernelParams = ctypes.addressof(self._pointer)
        self.handle = call(cu.cuGraphAddKernelNode, graph, previous, len(previous), parameters)


def create_graph(capture: Capture, inputs: Sequence[Any], outputs: Sequence[Any]) -> Graph | None:
    """The graph of a finished capture, or None if it should not have one."""
    if not (capture.is_complete and capture.launches) or 4 * capture.slot_count > status.SLOT_COUNT:
        return None
    external = [capture.describe_buffer(buffer) for buffer in (*inputs, *outputs)]
    offsets, workspace_bytes = _plan_workspace(capture.launches, set(external))
    if workspace_bytes > get_device().memory_bytes // _WORKSPACE_DIVISOR:
        return None
    return Graph(capture, external, outputs, offsets, workspace_bytes)


class Graph:
    """The launches of `capture`. `external` has its inputs and `outputs`; `scalar_slots` has its scalars."""

    def __init__(
        self,
        capture: Capture,
        external: Sequence[CapturedBuffer],
        outputs: Sequence[Any],
        offsets: dict[CapturedBuffer, int],
        workspace_bytes: int,
    ) -> None:
        self._device, self._workspace_bytes = get_device(), workspace_bytes
        self._slot_count, self._checks, self._loops = capture.slot_count, capture.checks, capture.loops
        self._outputs = [(x.dtype, x.size, get_buffer_capacity(x.dtype, x.size)) for x in outputs]
        self._output_sources = [x.error_sources for x in external[len(external) - len(outputs) :]]
        slots = (slot for launch in capture.launches for slot in launch.scalar_slots.values())
        self.scalar_slots = list(dict.fromkeys(slots))
        # The variables are the external addresses, that of the workspace, the scalars and the first slot.
        locations = {buffer: (len(external), offset) for buffer, offset in offsets.items()}
        locations |= {buffer: (number, 0) for number, buffer in enumerate(external)}
        scalar_variables = {slot: len(external) + 1 + i for i, slot in enumerate(self.scalar_slots)}
        self._values: list[Any] = [None] * (len(external) + len(self.scalar_slots) + 2)
        # For each variable: a node, the name of a field, and the offset to add.
        self._uses: list[list[tuple[_KernelNode, str, int]]] = [[] for _ in self._values]
        self._nodes = self._device.run_in_context(self._instantiate, self._device.cu, capture.launches)
        for node, launch in zip(self._nodes, capture.launches, strict=True):
            for field, buffer in launch.buffers.items():
                variable, offset = locations[buffer]
                self._uses[variable].append((node, str(field), offset))
            for field, slot in launch.scalar_slots.items():
                self._uses[scalar_variables[slot]].append((node, str(field), 0))
            if launch.first_slot is not None:
                self._uses[-1].append((node, "0", launch.first_slot))

    def _instantiate(self, cu: Any, launches: Sequence[CapturedLaunch]) -> list[_KernelNode]:
        self._device.wait_for_loops()
        while _unused_graphs:
            graph, executable, _ = _unused_graphs.pop()
            call(cu.cuGraphExecDestroy, executable)
            call(cu.cuGraphDestroy, graph)
        graph, nodes = call(cu.cuGraphCreate, 0), list[_KernelNode]()
        for launch in launches:  # in a chain, as they share the workspace and the ticket of reductions
            nodes.append(_KernelNode(cu, graph, [node.handle for node in nodes[-1:]], launch))
        self._executable = call(cu.cuGraphInstantiate, graph, 0)
        weakref.finalize(self, _unused_graphs.append, (graph, self._executable, nodes))
        return nodes

    def launch(self, inputs: Sequence[Any], scalars: Sequence[Any]) -> list[DeviceBuffer]:
        """Queue the launches, and return their outputs."""
        # No size class has this capacity, so no array takes the block between two launches.
        workspace = DeviceBuffer(UINT8, self._workspace_bytes, self._workspace_bytes + 48)
        outputs = [DeviceBuffer(*output) for output in self._outputs]
        values = [buffer.address for buffer in (*inputs, *outputs, workspace)]
        values += scalars
        self._device.run_in_context(self._enqueue, self._device, values, inputs, outputs)
        return outputs

    def _enqueue(self, device: Device, values: list[Any], inputs: Sequence[Any], outputs: list[Any]) -> None:
        must_wait = bool(self._loops) and not launch_mode.is_replay
        if must_wait:
            device.wait_for_loops()
        first_slot = device.begin_launch(outputs, bool(self._loops) and not must_wait, self._slot_count)
        values.append(first_slot)
        old_values, self._values = self._values, [None] * len(values)  # an interrupt leaves all to update
        changed: dict[_KernelNode, None] = {}
        for value, old_value, uses in zip(values, old_values, self._uses, strict=True):
            if value is not old_value and (value != old_value or not value):  # zeros may differ in sign
                for node, field, offset in uses:
                    setattr(node.block, field, value + offset if offset else value)
                    changed[node] = None
        for node in changed:
            call(device.cu.cuGraphExecKernelNodeSetParams, self._executable, node.handle, node.parameters)
        self._values = values
        errors = [buffer.error for buffer in inputs]
        if self._slot_count or any(errors):
            self._propagate_errors(device.tracker, errors, outputs, first_slot)
        launch = device.cu.cuGraphLaunch, self._executable, device.stream
        device.launch_and_wait(call, *launch) if must_wait else call(*launch)

    def _propagate_errors(
        self,
        tracker: PendingLaunchTracker,
        errors: list[DeferredError | None],
        outputs: list[Any],
        first_slot: int,
    ) -> None:
        """Attach the `errors` of the inputs, and those of this launch's checks, to `outputs` and loops."""

        def get_error(sources: ErrorSources) -> DeferredError | None:
            derived = tracker.combine_errors([errors[number] for number in sorted(sources.derived)])
            causes = [derived, *(errors[number] for number in sorted(sources.direct))]
            return tracker.combine_errors(causes, [first_slot + x for x in sources.slots], sources.is_target)

        for sources in self._checks:
            errors.append(get_error(sources))
        for output, sources in zip(outputs, self._output_sources, strict=True):
            output.error = get_error(sources)
        for slot, sources in self._loops:
            if error := get_error(sources):
                tracker.watch_loop(first_slot + slot, error)


def _plan_workspace(
    launches: Sequence[CapturedLaunch], external: set[CapturedBuffer]
) -> tuple[dict[CapturedBuffer, int], int]:
    """Return the offset of each intermediate buffer, and the total size. Equal sizes reuse their space."""
    offsets: dict[CapturedBuffer, int] = {}
    free_offsets: dict[int, list[int]] = defaultdict(list)
    total_bytes = 0
    for number, launch in enumerate(launches):
        sizes = {
            buffer: ceil_div(buffer.byte_count, _WORKSPACE_ALIGNMENT) * _WORKSPACE_ALIGNMENT
            for buffer in launch.buffers.values()
            if buffer not in external
        }
        for buffer, size in sizes.items():
            if buffer not in offsets and free_offsets[size]:
                offsets[buffer] = free_offsets[size].pop()
            elif buffer not in offsets:
                offsets[buffer], total_bytes = total_bytes, total_bytes + size
        for buffer, size in sizes.items():
            if buffer.last_launch == number:
                free_offsets[size].append(offsets[buffer])
    return offsets, total_bytes
