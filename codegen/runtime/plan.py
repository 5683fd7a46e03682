"""Plans: what it takes to evaluate all graphs with one signature."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from codegen.ir.dtypes import BOOL
from codegen.ir.forwarding import is_row_version
from codegen.ir.functions import PLACEHOLDER, PlaceholderError
from codegen.ir.interleaving import find_interleaved_count
from codegen.ir.loops import LOOP, STATE
from codegen.ir.masks import COMPARES_DOUBLES, compares_doubles
from codegen.ir.memory import LAYOUT, REDUCE, SCATTER, STRIDED, get_library_call
from codegen.ir.node import (
    BUFFER,
    CONSTANT,
    EXTENT,
    EXTERNAL,
    SYMBOLIC,
    TRACKED,
    Node,
    get_literal_value,
    is_constant,
    make,
    validate_size,
)
from codegen.ir.subgraphs import rewrite_inlining_calls
from codegen.ir.verifier import verify_pass
from codegen.kernel.extraction import Binding, extract
from codegen.kernel.kernel import Kernel
from codegen.passes.dead_code import prune_loops
from codegen.passes.loop_merging import merge_loops
from codegen.passes.record_splitting import split_records
from codegen.passes.simplify import Rewriter, Rule, simplify
from codegen.runtime import background, history
from codegen.runtime.backend import Backend
from codegen.runtime.donation import can_run_in_place, extract_validation
from codegen.runtime.locks import graph_lock
from codegen.runtime.signature import Signature
from codegen.runtime.speculation import EqualScalars
from codegen.runtime.staging import ScheduledStep, Stager
from codegen.runtime.steps import (
    Call,
    Fill,
    KernelLaunch,
    MultiCall,
    Slots,
    Step,
    Target,
    get_reads_and_writes,
)
from codegen.scheduling.fusion import FusionGroup, Schedule, fill_value, is_stored_input
from codegen.scheduling.view_sinking import sink_views

# A smaller graph is traced too quickly to gain from overlapping with a kernel.
_MIN_OVERLAPPED_NODES = 64


class Plan:
    """Steps over a list of slots: the signature's buffers, scalars and sizes, then all the rest.

    Each value that a step stores goes to its traced node at once. That frees the node's operands, so
    a long program holds few buffers at a time, and an interrupted one keeps the work that it has done.
    """

    def __init__(
        self,
        roots: Sequence[Node],
        signature: Signature,
        equalities: EqualScalars | None = None,
        rule: Rule = simplify,
    ) -> None:
        self.equalities = equalities  # the plan is valid only for scalars that satisfy them
        # External memory may change once `eval` has returned.
        has_external = any(buffer.is_external for buffer in signature.buffers)
        self._may_overlap = len(signature.nodes) >= _MIN_OVERLAPPED_NODES and not has_external
        self._sizes = len(signature.buffers) + len(signature.scalars)  # the slot of size class 0
        self._count = self._sizes + len(signature.sizes)
        self.rest: list[Any] = []  # the initial contents of the slots after the arguments
        self._slots: dict[Node, int] = {}
        self._kernels: dict[Hashable, tuple[Kernel, Hashable]] = {}
        final = self._copy_abstractly(roots, signature, rule)
        verify_pass("simplify", (final[root] for root in roots))
        split = partial(split_records, lambda extent: extent.attr - self._sizes)
        for improve in merge_loops, prune_loops, split, sink_views:
            new = improve([final[root] for root in roots])
            final = {node: new[value] for node, value in final.items() if value in new}
            verify_pass(repr(improve), (final[root] for root in roots))
        schedule = Schedule(list(dict.fromkeys(final[root] for root in roots)), signature.is_wide)
        self.is_long, self.is_wide = schedule.is_long, signature.is_wide  # only a long plan depends on width
        steps = [self._make_step(schedule, group) for group in schedule.groups if group.outputs]

        self.output_slots: list[tuple[int, int]] = []  # (slot, number) of each traced node that gets a value
        self.version_slots: list[int] = []  # the slots of the scatters among them that are no roots
        receivers: dict[int, list[int]] = defaultdict(list)
        requested, node_numbers = set(roots), signature.number_nodes()
        for node, value in final.items():
            is_kept = (value in schedule.producers or is_stored_input(value)) and not node.flags & SYMBOLIC
            is_work = node.args and node.op not in LAYOUT and not fill_value(value)
            if is_kept and node.buffer is None and (is_work or node in requested):
                receivers[self._get_slot(value)].append(output_slot := self._allocate_slot())
                self.output_slots.append((output_slot, node_numbers[node]))
                if node.op is SCATTER and node not in requested:
                    self.version_slots.append(output_slot)
        self.aliases = [
            (h, slot) for slot, output_slots in receivers.items() if slot < self._sizes for h in output_slots
        ]
        self.steps = add_bookkeeping(steps, receivers, len(signature.buffers))
        numbers = {node_numbers[root] for root in roots}
        self._root_output_slots = {
            output_slot for output_slot, number in self.output_slots if number in numbers
        }
        self._stager: Stager | None = None
        del self._slots, self._kernels

    def slots(self, signature: Signature) -> Slots:
        """The slots for one run. They take over the signature's references."""
        validate_size(signature.max_size)
        for listener in history.plan_listeners:
            listener(self, signature)
        slots: Slots = [*signature.buffers, *signature.scalars, *signature.sizes, *self.rest]
        nodes = signature.nodes
        for slot, number in self.output_slots:
            slots[slot] = nodes[number]
        detach_row_versions(slots, self.version_slots)
        nodes.clear()
        signature.recomputed.clear()
        signature.buffers.clear()
        return slots

    def run(self, backend: Backend, slots: Slots, may_overlap: bool = False) -> None:
        """Run the steps, and give the traced nodes their values.

        With `may_overlap`, a kernel may still be running on return, and the steps after it waiting.
        """
        if self.aliases:
            deliver(self.aliases, (), slots)
        steps: Sequence[ScheduledStep] = self.steps
        if len(steps) > 1:
            self._stager = self._stager or Stager(steps, backend, self._root_output_slots)
            steps = self._stager.get_steps(slots)
        if may_overlap and self._may_overlap and (index := _choose_overlapped_step(steps, slots)) is not None:
            _run_steps(steps[:index], backend, slots)
            steps = steps[index:]
            if finish := steps[0][0].start(backend, slots):
                background.unfinished.append(partial(_resume_steps, finish, steps, backend, slots))
                return
        _run_steps(steps, backend, slots)

    def _copy_abstractly(self, roots: Sequence[Node], signature: Signature, rule: Rule) -> dict[Node, Node]:
        """Simplified copies of the nodes, with size classes for sizes and slots for arguments."""
        buffers = [node for node in signature.nodes if node.buffer is not None]
        scalars = signature.list_scalar_nodes()
        slot = {node: i for i, node in enumerate(buffers + scalars)}
        for index, first in self.equalities.representatives.items() if self.equalities else ():
            slot[scalars[index]] = len(buffers) + first
        rewriter = Rewriter(rule)

        def copy(node: Node, args: tuple[Node, ...]) -> Node:
            op, attr = node.op, slot.get(node, node.attr)
            if node.buffer is not None:
                op = EXTERNAL if node.buffer.is_external else BUFFER
            elif op is PLACEHOLDER:
                raise PlaceholderError
            elif op is EXTENT:
                attr = self._sizes + signature.sizes[attr]
            new = make(op, node.dtype, signature.sizes[node.size], args, attr)
            if op is STATE:
                new.flags = node.flags & SYMBOLIC
            elif op is LOOP:
                new.flags &= args[0].flags - 1
            return rewriter.node(new)

        return rewrite_inlining_calls(roots, copy)

    def _allocate_slot(self, content: Any = None) -> int:
        self.rest.append(content)
        return self._count + len(self.rest) - 1

    def _get_slot(self, node: Node) -> int:
        """The slot of a node's buffer."""
        if is_stored_input(node):
            return node.attr
        if node not in self._slots:
            self._slots[node] = self._allocate_slot()
        return self._slots[node]

    def _make_fill(self, node: Node, output: int = -1) -> Fill | None:
        value = fill_value(node)
        if value is None:
            return None
        slot = self._allocate_slot(get_literal_value(value)) if value.op is CONSTANT else value.attr
        return Fill(node.dtype, self._sizes + node.size, slot, output)

    def _make_step(self, schedule: Schedule, this: FusionGroup) -> Step:
        node = this.outputs[0]
        if call := get_library_call(node):
            operands = [arg.attr if arg.op is EXTENT else self._get_slot(arg) for arg in call.args]
            if call is not node:
                return MultiCall(call.attr, operands, {x.attr[0]: self._get_slot(x) for x in this.outputs})
            return Call(node.attr, node.dtype, self._sizes + node.size, operands, self._get_slot(node))
        return self._make_fill(node, self._get_slot(node)) or self._make_launch(
            extract(schedule, this), this.lanes
        )

    def _find_replaced_layout(self, version: Node) -> Sequence[int]:
        """The slots of the layout of a view, if `version` is its target with that view overwritten."""
        if version.op is not SCATTER or version.attr.operator:
            return ()
        _, _, indices, mask = version.args
        if indices.op is not STRIDED or not is_constant(mask, True):
            return ()
        return [self._allocate_slot(x.attr) if x.op is CONSTANT else x.attr for x in indices.args]

    def _make_launch(self, binding: Binding, lanes: int) -> KernelLaunch:
        # Repeated partitions share one copy of their graph.
        kernel, structure = self._kernels.setdefault(binding.structure, (binding.kernel, binding.structure))
        targets = []
        buffers = [self._get_slot(node) for node in binding.buffers]
        for argument, version in zip(kernel.targets, binding.versions, strict=True):
            source = self._make_fill(binding.buffers[argument]) or buffers[argument]
            if isinstance(source, Fill) and version and find_interleaved_count(version):
                source = replace(source, is_overwritten=True)
            output = self._get_slot(version) if version else None
            targets.append(
                Target(argument, source, output, self._find_replaced_layout(version) if version else ())
            )
            buffers[argument] = self._sizes  # any slot but the source's, which would count as a reference
        axes = [node.args[1:] for node in binding.outputs if node.op is REDUCE and node.args[1:]]
        return KernelLaunch(
            kernel,
            structure,
            lanes=self._sizes + lanes,
            axis=(axes[0][0].attr, axes[0][1].attr) if axes else None,
            buffers=buffers,
            scalars=[node.attr for node in binding.scalars],
            outputs=[self._get_slot(node) for node in binding.outputs],
            targets=targets,
            low_precision_scalars=[
                (i, node.dtype) for i, node in enumerate(binding.scalars) if node.dtype.is_low_precision
            ],
        )


def detach_row_versions(slots: Slots, version_slots: Sequence[int]) -> Slots:
    """Give no buffer to a tracked version that no derivative reads, as it would outlive the plan."""
    for slot in version_slots:
        if (node := slots[slot]).flags & TRACKED and is_row_version(node):
            slots[slot] = make(BUFFER, node.dtype, node.size)
    return slots


def _choose_overlapped_step(steps: Sequence[ScheduledStep], slots: Slots) -> int | None:
    """The index of the longest kernel that only kernels follow."""
    chosen, most_work = None, 0
    for index in reversed(range(len(steps))):
        step = steps[index][0]
        if not (isinstance(step, KernelLaunch) and step.is_deferrable):
            break
        if (work := step.estimate_work(slots)) > most_work:
            chosen, most_work = index, work
    return chosen


def _run_steps(steps: Sequence[ScheduledStep], backend: Backend, slots: Slots) -> None:
    for step, deliveries, finished in steps:
        step.run(backend, slots)
        deliver(deliveries, finished, slots)


def _resume_steps(
    finish_first: Callable[[], bool], steps: Sequence[ScheduledStep], backend: Backend, slots: Slots
) -> None:
    if finish_first():
        deliver(*steps[0][1:], slots)
        _run_steps(steps[1:], backend, slots)


def deliver(deliveries: Sequence[tuple[int, int]], finished: Sequence[int], slots: Slots) -> None:
    """Give each node of the (node's slot, buffer's slot) pairs its buffer, and clear the `finished` slots."""
    with graph_lock:
        for output_slot, slot in deliveries:
            node = slots[output_slot]
            if node.buffer is None:  # another thread may have been first
                node.buffer = slots[slot]
            if not node.flags & TRACKED:
                if node.dtype is BOOL and compares_doubles(node):
                    node.attr = COMPARES_DOUBLES
                node.op = BUFFER
                node.args = ()
            slots[output_slot] = None
    for slot in finished:
        slots[slot] = None


def add_bookkeeping(
    steps: Sequence[Step], receivers: dict[int, list[int]], inputs: int
) -> list[tuple[Step, list[tuple[int, int]], list[int]]]:
    """Each step, the (output_slot, slot) pairs that it completes, and the buffers that no later step uses."""
    accesses = [get_reads_and_writes(step) for step in steps]
    buffers = {*range(inputs), *(slot for _, writes in accesses for slot in writes)}
    last_use = {slot: i for i, (reads, writes) in enumerate(accesses) for slot in reads + writes}
    result = []
    for i, (step, (reads, writes)) in enumerate(zip(steps, accesses, strict=True)):
        if isinstance(step, KernelLaunch) and step.targets and can_run_in_place(step.kernel):
            step.validation = extract_validation(step.kernel)
            for target in step.targets:
                if isinstance(target.source, int) and target.output is not None:
                    target.is_donatable = last_use[target.source] == i and reads.count(target.source) == 1
                    target.output_slot = next(iter(receivers.get(target.output, ())), None)
        deliveries = [(output_slot, slot) for slot in writes for output_slot in receivers.get(slot, ())]
        finished = [slot for slot in {*reads, *writes} if last_use[slot] == i and slot in buffers]
        result.append((step, deliveries, finished if i + 1 < len(steps) else []))
    return result
