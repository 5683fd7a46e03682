"""Fusing kernels along a common outer axis.

A kernel ends at each reduction, but in a softmax, a normalization or their derivatives, a row of one kernel
reads only the same row of the last. Such kernels become the stages of one launch, which takes a block of rows
through all of them, so that it stays in cache and intermediate values need memory for one block only.

Whether rows line up depends on products of sizes, which a plan does not know. The analysis therefore runs on
the arguments of a run, and is memoized by them.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from codegen.ir.dtypes import DType
from codegen.ir.macros import MACRO
from codegen.ir.matching import make_item_getter
from codegen.ir.memoization import Recent
from codegen.ir.memory import CHECK, GATHER, LOCAL, STRIDED, get_own_record_length
from codegen.ir.native import Native
from codegen.ir.node import BUFFER, CONSTANT, INDEX, Node
from codegen.ir.traversal import postorder
from codegen.kernel.kernel import Kernel
from codegen.runtime import history
from codegen.runtime.backend import Backend
from codegen.runtime.steps import (
    KernelLaunch,
    Slots,
    get_reads_and_writes,
    notify_listeners,
    start_compilations,
)

# A step, the (output_slot, slot) pairs that it completes, and the slots that no later step uses.
ScheduledStep = tuple[Any, Sequence[tuple[int, int]], Sequence[int]]

_MAX_SEGMENT_LENGTH = 256  # of a reduction down columns within a row, which is summed sequentially
_MIN_SEGMENT_WIDTH = 16  # below which a long segment is better folded to fill the vectors
_MAX_GROUP_COUNT = 64  # that are open at once, which bounds the time of the analysis
_MAX_STAGE_COUNT = 64
_MAX_SCHEDULE_COUNT = 32


def iterate_steps(steps: Sequence[ScheduledStep], slots: Slots) -> Iterator[Any]:
    """Yield each step to be run. Then deliver its results, and drop the finished buffers."""
    for step, deliveries, finished in steps:
        yield step
        for output_slot, slot in deliveries:
            slots[output_slot] = slots[slot]
        for slot in finished:
            slots[slot] = None


class Stage(NamedTuple):
    """A launch with concrete sizes."""

    step: KernelLaunch
    lane_count: int
    axis: tuple[int, int] | None

    @property
    def reduces_across_rows(self) -> bool:
        """Whether its reductions are complete only after all rows."""
        return self.axis is None or self.axis[0] * self.axis[1] == self.lane_count

    def get_output_sizes(self) -> dict[int, int]:
        """The size of each output, by slot."""
        kernel, length = self.step.kernel, self.axis[0] if self.axis else self.lane_count
        sizes = [self.lane_count] * len(kernel.stores) + [self.lane_count // length] * len(kernel.reduced)
        return dict(zip(self.step.outputs, sizes, strict=True))

    def count_rows(self) -> int:
        """The most parts of equal size that its lanes split into. Any divisor will do too."""
        length, inner = self.axis or (self.lane_count, 1)
        if self.reduces_across_rows:
            return length
        is_folded = length > _MAX_SEGMENT_LENGTH or (inner < _MIN_SEGMENT_WIDTH and length >= 64)
        return 1 if inner > 1 and is_folded else self.lane_count // (length * inner)


@dataclass(eq=False)
class StagedRun:
    """Launches `stages` as one kernel. The slots in `temporaries` get no buffer."""

    stages: list[Stage]
    row_count: int
    temporaries: set[int]
    _executable: Any = None

    @cached_property
    def outputs(self) -> list[int]:
        return [slot for stage in self.stages for slot in stage.step.outputs if slot not in self.temporaries]

    @cached_property
    def buffers(self) -> list[int]:
        written = {slot for stage in self.stages for slot in stage.step.outputs}
        return list(dict.fromkeys(x for stage in self.stages for x in stage.step.buffers if x not in written))

    @cached_property
    def scalars(self) -> list[int]:
        return [slot for stage in self.stages for slot in stage.step.scalars]

    @cached_property
    def low_precision_scalars(self) -> list[tuple[int, DType]]:
        starts = accumulate((len(stage.step.scalars) for stage in self.stages), initial=0)
        pairs = zip(starts, self.stages, strict=False)
        return [(start + i, dtype) for start, stage in pairs for i, dtype in stage.step.low_precision_scalars]

    def get_scalars(self, slots: Slots) -> list[Any]:
        """The values of `scalars`, as kernels take them."""
        if self.low_precision_scalars:
            return [x for stage in self.stages for x in stage.step.get_launch_arguments(slots)[2]]
        return list(map(slots.__getitem__, self.scalars))

    def get_executable(self, backend: Backend) -> Any:
        """The stages, which are compiled on first use."""
        self._executable = self._executable or backend.compile_stages(self)
        return self._executable

    def run(self, backend: Backend, slots: Slots) -> None:
        is_first, executable = self._executable is None, self.get_executable(backend)
        start = time.perf_counter()
        executable.launch(slots)
        if history.listeners:
            read, written = ([slots[slot] for slot in side] for side in (self.buffers, self.outputs))
            kernels = tuple(stage.step.kernel for stage in self.stages)
            roots = tuple(root for kernel in kernels for root in kernel.roots)
            summary = Kernel(tuple(x.dtype for x in read), (), (), roots, (), (), (), stages=kernels)
            lane_count = max(stage.lane_count for stage in self.stages)
            compile_seconds = executable.compile_seconds if is_first else None
            notify_listeners(backend, summary, executable, lane_count, read, written, start, compile_seconds)


@dataclass(eq=False)
class _Group:
    """Steps that run as one. It takes more only if it has a `row_count`."""

    members: list[ScheduledStep] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    row_count: int = 0
    sizes: dict[int, int] = field(default_factory=dict)  # by slot, of the outputs that later stages can read
    dependencies: list[Any] = field(default_factory=list)


class Stager:
    """Regroups `steps`, and passes each new list through `finalize`.

    An output slot outside `required_output_slots` gets no value that can be a temporary.
    """

    def __init__(
        self,
        steps: Sequence[ScheduledStep],
        backend: Backend,
        required_output_slots: Collection[int],
        finalize: Callable[[list[Any]], list[Any]] = list,
    ) -> None:
        self._steps, self._required_output_slots = steps, required_output_slots
        self._backend, self._finalize = backend, finalize
        # By the arguments, and by the groups: a view that moves must not make new ones for each offset.
        self._schedules: Recent[Sequence[ScheduledStep]] = Recent(_MAX_SCHEDULE_COUNT)
        self._reads: dict[int, list[tuple[int, Node]]] = {}  # by the id of a step: (slot, index)
        written: set[int] = set()
        key_slots: list[int] = []
        has_rows = False
        for step, _, _ in steps:
            if isinstance(step, KernelLaunch) and _is_pure(step.kernel) and backend.can_stage(step.kernel):
                reads = self._reads[id(step)] = [x for x in _list_reads(step) if x[0] in written]
                views = [index for _, index in reads if index.op is STRIDED]
                key_slots += step.lanes, *(step.axis or ())
                key_slots += [
                    step.scalars[x.attr] for view in views for x in view.args if x.op is not CONSTANT
                ]
                has_rows |= bool(views or step.axis) or any(
                    get_own_record_length(index) for _, index in reads
                )
                written.update(step.outputs)
        self._may_fuse = has_rows and len(self._reads) > 1
        self._get_key = make_item_getter(list(dict.fromkeys(key_slots)))

    @cached_property
    def _unfused(self) -> Sequence[ScheduledStep]:
        return self._prepare_steps(list(self._steps))

    def _prepare_steps(self, steps: list[ScheduledStep]) -> Sequence[ScheduledStep]:
        kernels = [(x.kernel, x.structure) for x, _, _ in steps if isinstance(x, KernelLaunch)]
        for step, _, _ in steps:
            kernels += self._backend.list_stage_kernels(step) if isinstance(step, StagedRun) else ()
        start_compilations(self._backend, kernels)
        return self._finalize(steps)

    def get_steps(self, slots: Slots) -> Sequence[ScheduledStep]:
        """The steps to run on `slots`."""
        if not self._may_fuse:
            return self._unfused
        key = tuple(self._get_key(slots))
        return self._schedules.get(key) or self._schedules.put(key, self._schedule(slots), 1)

    def _schedule(self, slots: Slots) -> Sequence[ScheduledStep]:
        order: list[_Group] = []
        groups: list[_Group] = []
        producers: dict[int, _Group] = {}
        for scheduled in self._steps:
            step = scheduled[0]
            # A kernel with targets may overwrite what earlier steps read.
            is_barrier = isinstance(step, KernelLaunch) and step.updates_targets
            if is_barrier or len(groups) == _MAX_GROUP_COUNT:
                order += _sort_groups(groups)
                groups, producers = [], {}
            reads, writes = get_reads_and_writes(step)
            dependencies = list(dict.fromkeys(producers[slot] for slot in reads if slot in producers))
            group = self._add_stage(step, slots, groups, dependencies, producers) or _Group()
            group.members.append(scheduled)
            group.dependencies += [x for x in dependencies if x is not group]
            if is_barrier:
                order.append(group)
                continue
            if len(group.members) == 1:
                groups.append(group)
            producers |= dict.fromkeys(writes, group)
        order += _sort_groups(groups)
        if len(order) == len(self._steps):
            return self._unfused
        key = tuple((x.row_count, *[(id(step), *sizes) for step, *sizes in x.stages]) for x in order)
        return self._schedules.get(key) or self._schedules.put(
            key, self._prepare_steps(self._merge_steps(order)), 1
        )

    def _add_stage(
        self,
        step: Any,
        slots: Slots,
        groups: list[_Group],
        needed: list[_Group],
        producers: dict[int, _Group],
    ) -> _Group | None:
        """The group that `step` joins or begins, if it can be a stage. It reads from those in `needed`."""
        if id(step) not in self._reads:
            return None
        stage = Stage(step, *step.get_launch_arguments(slots)[:2])
        siblings = [x for x in groups if any(other.lane_count == stage.lane_count for other in x.stages)]
        for group in dict.fromkeys([*needed, *reversed(siblings)]):
            if not 0 < len(group.stages) < _MAX_STAGE_COUNT:
                continue
            row_count = math.gcd(group.row_count, stage.count_rows())
            for slot, index in self._reads[id(step)]:
                if producers.get(slot) is group:
                    row_count = math.gcd(
                        row_count, _count_aligned_rows(stage, index, group.sizes.get(slot), slots)
                    )
            row_lanes = max(x.lane_count for x in (stage, *group.stages)) // row_count
            is_cyclic = group in _sort_groups([x for x in needed if x is not group])
            if row_count > 1 and 1 < row_lanes <= self._backend.max_row_lanes and not is_cyclic:
                break
        else:
            group, row_count = _Group(), stage.count_rows()
        group.stages.append(stage)
        group.row_count = row_count
        sizes = list(stage.get_output_sizes().items())
        group.sizes.update(sizes[: len(step.kernel.stores)] if stage.reduces_across_rows else sizes)
        return group

    def _merge_steps(self, order: Sequence[_Group]) -> list[ScheduledStep]:
        last_users: dict[int, _Group] = {}
        for group in order:
            for step, _, _ in group.members:
                reads, writes = get_reads_and_writes(step)
                last_users |= dict.fromkeys([*reads, *writes], group)
        finished: dict[_Group, list[int]] = {group: [] for group in order}
        for _, _, slots in self._steps:
            for slot in slots:
                finished[last_users[slot]].append(slot)
        merged: list[ScheduledStep] = []
        for group in order:
            step, deliveries = group.members[0][0], [pair for _, pairs, _ in group.members for pair in pairs]
            if len(group.members) > 1:
                stores = {x for step, *_ in group.stages for x in step.outputs[: len(step.kernel.stores)]}
                kept = {
                    slot
                    for output_slot, slot in deliveries
                    if output_slot in self._required_output_slots or slot not in stores
                }
                temporaries = {slot for slot in group.sizes if last_users[slot] is group and slot not in kept}
                step = StagedRun(group.stages, group.row_count, temporaries)
                deliveries = [pair for pair in deliveries if pair[1] not in temporaries]
            merged.append((step, deliveries, finished[group]))
        return merged


def _sort_groups(groups: Sequence[_Group]) -> list[Any]:
    """`groups` and all that they depend on, in topological order."""
    return postorder(groups, lambda group: group.dependencies)  # type: ignore[arg-type, attr-defined]


def _is_pure(kernel: Kernel) -> bool:
    """Whether `kernel` can neither fail nor write to its operands, and needs no scratch memory."""
    return not (kernel.targets or kernel.has_loops) and not any(
        node.op in (CHECK, LOCAL, MACRO) or isinstance(node.op, Native) for node in kernel.nodes
    )


def _list_reads(step: KernelLaunch) -> list[tuple[int, Node]]:
    """The slot and the index of each gather."""
    gathers = [node for node in step.kernel.nodes if node.op is GATHER and node.args[0].op is BUFFER]
    return [(step.buffers[node.args[0].attr], node.args[1]) for node in gathers]


def _count_aligned_rows(stage: Stage, index: Node, source_size: int | None, slots: Slots) -> int:
    """The most rows into which lanes and source split, so that each row of `index` reads only its own."""
    if index.op is INDEX:
        return stage.lane_count if stage.lane_count == source_size else 1
    if length := get_own_record_length(index):
        return stage.lane_count if stage.lane_count * length == source_size else 1
    if index.op is not STRIDED:
        return 1
    offset, row_count, row_stride, *inner = (
        x.attr if x.op is CONSTANT else slots[stage.step.scalars[x.attr]] for x in index.args
    )
    last = offset + sum((length - 1) * stride for length, stride in zip(inner[::2], inner[1::2], strict=True))
    return row_count if row_count * row_stride == source_size and last < row_stride else 1
