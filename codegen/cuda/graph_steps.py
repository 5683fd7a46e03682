"""Running consecutive steps of a replay as one CUDA graph."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby
from typing import Any

from codegen.cuda.capture import Capture, capture_launches, launch_mode
from codegen.cuda.graphs import create_graph
from codegen.ir.loops import Local
from codegen.ir.memory import CHECK, LibraryCall, get_storage
from codegen.runtime import history
from codegen.runtime.backend import Backend
from codegen.runtime.staging import ScheduledStep, StagedRun, iterate_steps
from codegen.runtime.steps import Call, Fill, KernelLaunch, Slots, get_reads_and_writes

# A step, the (output slot, slot) pairs that it completes, and the slots that no later step uses.

_MIN_STEPS = 3
_MAX_KEYS = 8  # combinations of sizes for which a step remembers a graph


def is_capturable(step: Any, library_calls: Collection[type[LibraryCall]]) -> bool:
    """Whether `step` only queues kernels that a graph can repeat. Calls of `library_calls` do."""
    if isinstance(step, KernelLaunch):
        nodes = step.kernel.nodes
        # A graph never overwrites its inputs, so a user's scatter would copy its whole target each time.
        may_donate = any(x.is_donatable for x in step.targets) and any(node.op is CHECK for node in nodes)
        return not may_donate and all(get_storage(node) != Local(None) for node in nodes)  # a tape relaunches
    return isinstance(step, (Fill, StagedRun)) or (
        isinstance(step, Call) and type(step.library_call) in library_calls
    )


def group_steps(
    steps: Sequence[ScheduledStep], library_calls: Collection[type[LibraryCall]]
) -> list[ScheduledStep]:
    """Merge consecutive steps that only queue kernels, among them `library_calls`, into a `GraphStep`."""
    if steps:  # plans leave the last step's slots to their caller, but they must not become outputs
        step, deliveries, _ = steps[-1]
        steps = [
            *steps[:-1],
            (step, deliveries, [slot for slots in get_reads_and_writes(step) for slot in slots]),
        ]
    grouped: list[ScheduledStep] = []
    for can_capture, members in groupby(steps, lambda scheduled: is_capturable(scheduled[0], library_calls)):
        group = list(members)
        grouped += [(GraphStep(group), (), ())] if can_capture and len(group) >= _MIN_STEPS else group
    return grouped


class GraphStep:
    """Runs `steps` one by one, captures them at the second run with equal sizes, and then uses a graph."""

    def __init__(self, steps: Sequence[ScheduledStep]) -> None:
        self._steps = steps
        read_slots: dict[int, None] = {}
        written_slots: dict[int, None] = {}
        size_slots: set[int] = set()
        literal_slots: set[int] = set()  # scalars that are rounded on the host, and so are no variables
        for step, deliveries, _ in steps:
            reads, writes = get_reads_and_writes(step)
            read_slots |= dict.fromkeys(slot for slot in reads if slot not in written_slots)
            written_slots |= dict.fromkeys([*writes, *(output_slot for output_slot, _ in deliveries)])
            if isinstance(step, StagedRun):  # its sizes are fixed
                literal_slots.update(step.scalars[i] for i, _ in step.low_precision_scalars)
                continue
            if isinstance(step, KernelLaunch):
                size_slots.update([step.lanes, *(step.axis or ())])
                literal_slots.update(step.scalars[i] for i, _ in step.low_precision_scalars)
                fills = [target.source for target in step.targets if isinstance(target.source, Fill)]
            else:
                size_slots.add(step.size)
                fills = [step] if isinstance(step, Fill) else []
            size_slots.update(fill.size for fill in fills)
            literal_slots.update(fill.value for fill in fills)
        self._read_slots, self._written_slots = list(read_slots), list(written_slots)
        self._size_slots, self._literal_slots = list(size_slots), list(literal_slots)
        self._finished_slots = [slot for *_, finished in steps for slot in finished if slot in read_slots]
        self._input_slots: list[int] | None = None
        # By key: None after the first run, False if capture failed, else the graph and its output slots.
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def run(self, backend: Backend, slots: Slots) -> None:
        if self._input_slots is None:  # the operands of a library call include extents
            self._size_slots += [slot for slot in self._read_slots if isinstance(slots[slot], int)]
            self._input_slots = [slot for slot in self._read_slots if not isinstance(slots[slot], int)]
        inputs = [slots[slot] for slot in self._input_slots]
        sizes = [buffer.size for buffer in inputs if not buffer.is_external]
        # The alignment of external memory selects kernels.
        if history.listeners or launch_mode.capture or len(sizes) < len(inputs):
            return self._run_steps(backend, slots)
        key = (
            *sizes,
            *[slots[slot] for slot in self._size_slots],
            *[repr(slots[slot]) for slot in self._literal_slots],
        )
        if captured := self._graphs.get(key):
            graph, output_slots = captured
            outputs = graph.launch(inputs, [slots[slot] for slot in graph.scalar_slots])
            for slot, number in output_slots:
                slots[slot] = outputs[number]
            for slot in self._finished_slots:
                slots[slot] = None
        elif captured is None and key in self._graphs and len(set(inputs)) == len(inputs):
            self._graphs[key] = self._capture(backend, slots, inputs)
        else:
            if len(self._graphs) >= _MAX_KEYS and key not in self._graphs:
                self._graphs.clear()
            self._graphs.setdefault(key, None)
            inputs.clear()
            self._run_steps(backend, slots)

    def _run_steps(self, backend: Backend, slots: Slots, capture: Capture | None = None) -> None:
        for step in iterate_steps(self._steps, slots):
            first_launch = len(capture.launches) if capture else 0
            step.run(backend, slots)
            if capture and isinstance(step, (KernelLaunch, StagedRun)) and step.scalars:
                # Fills of targets come before the step's own kernel, and what follows it has no scalars.
                launch = [launch for launch in capture.launches[first_launch:] if launch.scalar_fields][-1]
                launch.scalar_slots = dict(zip(launch.scalar_fields, step.scalars, strict=True))
                for i, _ in step.low_precision_scalars:
                    del launch.scalar_slots[launch.scalar_fields[i]]

    def _capture(self, backend: Backend, slots: Slots, inputs: Sequence[Any]) -> Any:
        """Run the steps, and return their graph and its output slots. Holding `inputs` prevents donation."""
        with capture_launches(inputs) as capture:
            self._run_steps(backend, slots, capture)
        live_slots = [slot for slot in self._written_slots if slots[slot] is not None]
        outputs = list(dict.fromkeys(slots[slot] for slot in live_slots))
        numbers = {buffer: number for number, buffer in enumerate(outputs)}
        graph = create_graph(capture, inputs, outputs)
        return (graph, [(slot, numbers[slots[slot]]) for slot in live_slots]) if graph else False
