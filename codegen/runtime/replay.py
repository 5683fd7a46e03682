"""Running a plan again on other arguments, with no graph."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, Protocol, runtime_checkable

from codegen.ir.node import Node
from codegen.runtime import history
from codegen.runtime.backend import Backend
from codegen.runtime.concatenation import ConcatenatedPlan
from codegen.runtime.plan import Plan
from codegen.runtime.source import Namespace, join_items
from codegen.runtime.staging import Stager, iterate_steps
from codegen.runtime.steps import MIN_DONATED_SIZE, KernelLaunch, Slots

_MAX_FREE_OUTPUTS = 3
# `getrefcount` of a subscript or an attribute counts a new reference for its argument on all Python versions,
# whereas that of a local variable may borrow one. The others are the container's and the function's variable.
UNSHARED_REFERENCE_COUNT = 3


class Replay:
    """The steps of `plan`. `rest` is what follows its arguments in the slots, without the traced nodes.

    Buffers go to the slots of `requested_outputs`, where nodes used to be.
    """

    def __init__(
        self, plan: Plan | ConcatenatedPlan, backend: Backend, rest: Slots, requested_outputs: Collection[int]
    ) -> None:
        self._backend, self._rest, self._requested_outputs = backend, rest, requested_outputs
        self._aliases = [pair for pair in plan.aliases if pair[0] in requested_outputs]
        steps = [
            (step, [pair for pair in deliveries if pair[0] in requested_outputs], finished)
            for step, deliveries, finished in plan.steps
        ]
        self.stager = Stager(steps, backend, requested_outputs, backend.group_replay_steps)

    def run(self, slots: Slots, donors: Sequence[Node | None] = ()) -> list[Any]:
        """The requested buffers, from a list of buffers, scalars and sizes, which is consumed.

        The caller is about to replace each of `donors` by its new version, so a kernel may overwrite its
        buffer. If Ctrl-C comes first, a donor holds either its old elements or the new version's.
        """
        slots += self._rest
        for output_slot, slot in self._aliases:
            slots[output_slot] = slots[slot]
        for step in iterate_steps(self.stager.get_steps(slots), slots):
            if donors and isinstance(step, KernelLaunch):
                step.run_general(self._backend, slots, donors)
            else:
                step.run(self._backend, slots)
        results = [slots[output_slot] for output_slot in self._requested_outputs]
        slots.clear()
        return results


def get_single_launch(plan: Plan) -> KernelLaunch | None:
    """The step of a plan that is a single launch and nothing else."""
    step = plan.steps[0][0] if len(plan.steps) == 1 and not plan.aliases else None
    return step if isinstance(step, KernelLaunch) else None


@runtime_checkable
class Relaunchable(Protocol):
    """An executable with a shorter way to repeat a launch."""

    def make_relauncher(self, lanes: int, axis: tuple[int, int] | None) -> Callable[..., None] | None:
        """A function of one tuple: the addresses of the buffers and of earlier results, then the scalars."""


class OutputBufferPool:
    """Launches a small kernel. Making its output buffers takes longer than it runs, so they are used again.

    Each of the free outputs is `(lanes, relauncher, *outputs)`. A thread takes references to the outputs of
    one, and uses it if nothing else refers to them. A step that feeds on its own results needs two.
    """

    def __init__(self, step: KernelLaunch, backend: Backend, rest: Slots) -> None:
        self._step, self._backend, self._rest = step, backend, rest
        self._free_outputs: list[tuple[Any, ...]] = []

    @staticmethod
    def suits(step: KernelLaunch) -> bool:
        """Whether a step that has run can reuse its outputs."""
        return step.axis is None and isinstance(step.plain_executable, Relaunchable)

    def make_relauncher(self, lanes: int) -> Callable[..., None] | None:
        """See `Relaunchable`. None if a launch of this size is too large to gain from it."""
        executable: Any = self._step.plain_executable
        return executable.make_relauncher(lanes, None) if lanes < MIN_DONATED_SIZE else None

    def format_launch(
        self, namespace: Namespace, arguments: Sequence[str], outputs: Sequence[str]
    ) -> list[str]:
        """The lines that run the step on the expressions `arguments`, and assign to `outputs`."""
        step = self._step
        buffers = [*(arguments[slot] for slot in step.buffers), *outputs]
        words = [*(f"{buffer}.address" for buffer in buffers), *(arguments[slot] for slot in step.scalars)]
        conditions = [f"lanes == {arguments[step.lanes]}", f"not {namespace.constant(history.listeners)}"]
        for index in range(len(outputs)):
            count = namespace.call(sys.getrefcount, f"free_output[{2 + index}]")
            conditions.append(f"{count} == {UNSHARED_REFERENCE_COUNT}")
        return [
            f"for free_output in {namespace.constant(self._free_outputs)}:",
            f" lanes, relaunch, {join_items(outputs)} = free_output",
            f" if {' and '.join(conditions)}: relaunch(({join_items(words)})); break",
            f"else: {join_items(outputs)} = {namespace.call(self._run, f'[{join_items(arguments)}]')}",
        ]

    def _run(self, slots: Slots) -> list[Any]:
        """New outputs, from the plan's arguments."""
        step, slots = self._step, slots + self._rest
        step.run(self._backend, slots)
        lanes, outputs = slots[step.lanes], [slots[slot] for slot in step.outputs]
        if relaunch := self.make_relauncher(lanes):
            self._free_outputs[:] = *self._free_outputs[1 - _MAX_FREE_OUTPUTS :], (lanes, relaunch, *outputs)
        return outputs
