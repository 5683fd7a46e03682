"""Joining the replays of consecutive evaluations, so that a backend can launch their steps together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from codegen.runtime.plan import Plan, Step, add_bookkeeping
from codegen.runtime.steps import Call, Fill, KernelLaunch, MultiCall, Slots, Target


class Evaluation(NamedTuple):
    """One recorded run of a plan. Equal names stand for the same value."""

    plan: Plan
    rest: Slots  # as for a `Replay`
    buffers: Sequence[str]
    numbers: Sequence[str]  # its other arguments: scalars and sizes
    outputs: Mapping[int, str]  # by output slot


class ConcatenatedPlan:
    """The steps of `evaluations` over one list of slots: the values named in `arguments`, then `rest`.

    Of their results, only those named in `requested` are delivered, to the slots that are keys of `outputs`.
    """

    def __init__(self, evaluations: Sequence[Evaluation], requested: Collection[str]) -> None:
        results = {name: None for evaluation in evaluations for name in evaluation.outputs.values()}
        inputs = {name: None for x in evaluations for name in x.buffers if name not in results}
        self.arguments = [*inputs, *dict.fromkeys(name for x in evaluations for name in x.numbers)]
        self.rest: Slots = []
        slot_by_name = {name: slot for slot, name in enumerate(self.arguments)}
        steps: list[Step] = []
        for plan, rest, buffers, numbers, outputs in evaluations:
            new_slots = [slot_by_name[name] for name in (*buffers, *numbers)] + self._add_slots(rest)
            steps += [_renumber_step(step, new_slots) for step, _, _ in plan.steps]
            sources = dict([*plan.aliases, *(pair for _, deliveries, _ in plan.steps for pair in deliveries)])
            slot_by_name |= {name: new_slots[sources[slot]] for slot, name in outputs.items()}
        names = [name for name in results if name in requested]
        self.outputs = dict(zip(self._add_slots([None] * len(names)), names, strict=True))
        receivers = defaultdict(list)
        for slot, name in self.outputs.items():
            receivers[slot_by_name[name]].append(slot)
        self.aliases = [(output, slot) for slot in range(len(inputs)) for output in receivers.get(slot, ())]
        self.steps = add_bookkeeping(steps, receivers, len(inputs))

    def _add_slots(self, contents: Slots) -> list[int]:
        first = len(self.arguments) + len(self.rest)
        self.rest += contents
        return list(range(first, first + len(contents)))


def _renumber_fill(fill: Fill, new_slots: Sequence[int]) -> Fill:
    output = new_slots[fill.output] if fill.output >= 0 else fill.output
    return replace(fill, size=new_slots[fill.size], value=new_slots[fill.value], output=output)


def _renumber_step(step: Step, new_slots: Sequence[int]) -> Step:
    """A copy of `step` that uses `new_slots[slot]` for each slot. No target is donatable yet."""

    def renumber(slots: Sequence[int]) -> list[int]:
        return [new_slots[slot] for slot in slots]

    def renumber_target(target: Target) -> Target:
        source = target.source
        return Target(
            target.argument,
            _renumber_fill(source, new_slots) if isinstance(source, Fill) else new_slots[source],
            None if target.output is None else new_slots[target.output],
            renumber(target.replaced),
        )

    if isinstance(step, KernelLaunch):
        return replace(
            step,
            lanes=new_slots[step.lanes],
            axis=step.axis and (new_slots[step.axis[0]], new_slots[step.axis[1]]),
            buffers=renumber(step.buffers),
            scalars=renumber(step.scalars),
            outputs=renumber(step.outputs),
            targets=[renumber_target(target) for target in step.targets],
        )
    if isinstance(step, Call):
        return replace(
            step, size=new_slots[step.size], operands=renumber(step.operands), output=new_slots[step.output]
        )
    if isinstance(step, MultiCall):
        outputs = {result_index: new_slots[slot] for result_index, slot in step.outputs.items()}
        return replace(step, operands=renumber(step.operands), outputs=outputs)
    return _renumber_fill(step, new_slots)
