"""The part of a replay that launches kernels."""

from __future__ import annotations

import re
import sys
import weakref
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from codegen.ir.node import Node
from codegen.runtime.backend import Backend
from codegen.runtime.concatenation import ConcatenatedPlan, Evaluation
from codegen.runtime.plan import Plan
from codegen.runtime.replay import UNSHARED_REFERENCE_COUNT, OutputBufferPool, Replay, get_single_launch
from codegen.runtime.signature import Signature
from codegen.runtime.source import join_items
from jitarrays.arrays.base import Flat
from jitarrays.freezing.inputs import Inputs
from jitarrays.freezing.numbers import SymbolicEnvironment, get_concrete
from jitarrays.freezing.script import BUFFER_PREFIX, Script


class Launch:
    """One run of a plan while a call is recorded."""

    def __init__(
        self,
        plan: Plan,
        backend: Backend,
        signature: Signature,
        environment: SymbolicEnvironment,
        inputs: Inputs,
    ) -> None:
        self._plan, self._backend, self._script, self._inputs = plan, backend, environment.script, inputs
        self._buffer_count = buffers = len(signature.buffers)
        count = buffers + len(signature.scalars) + len(signature.sizes)
        self._slots = slots = plan.slots(signature)
        self._arguments = [
            *map(inputs.buffer, slots[:buffers]),
            *map(environment.format_value, slots[buffers:count]),
        ]
        slots[buffers:count] = map(get_concrete, slots[buffers:count])
        self._receivers = {slot: weakref.ref(slots[slot]) for slot, _ in plan.output_slots}
        self._rest = [None if slot in self._receivers else slots[slot] for slot in range(count, len(slots))]
        self._general: tuple[Replay, str, str] | None = None
        self._versions: dict[str, str] = {}  # for each donatable buffer, that of its next version

    def run(self) -> None:
        """Run the plan, and let the replay do so too."""
        slots, self._slots = self._slots, []
        self._plan.run(self._backend, slots)
        nodes = {slot: node for slot, reference in self._receivers.items() if (node := reference())}
        alive = {slot: node.buffer for slot, node in nodes.items() if node.buffer is not None}
        step = get_single_launch(self._plan)
        if step and OutputBufferPool.suits(step):
            outputs = self._name_buffers([slots[slot] for slot in step.outputs])
            pool = OutputBufferPool(step, self._backend, self._rest)
            self._script.work.append("\n ".join(pool.format_launch(self._script, self._arguments, outputs)))
            return
        script, replay = self._script, Replay(self._plan, self._backend, self._rest, list(alive))
        names = self._name_buffers(alive.values())
        results = f"[{join_items(names)}]"
        given = _append_replay(script, self._backend, replay, self._arguments, results)
        self._general = replay, given, results
        if self._backend.concatenates_replays:
            buffers, numbers = self._arguments[: self._buffer_count], self._arguments[self._buffer_count :]
            evaluation = Evaluation(
                self._plan, self._rest, buffers, numbers, dict(zip(alive, names, strict=True))
            )
            script.evaluations[script.work[-1]] = self._backend, evaluation
        for target in step.targets if step else ():
            if target.is_donatable and isinstance(target.source, int) and target.output_slot in alive:
                self._versions[self._arguments[target.source]] = self._inputs.buffers[
                    alive[target.output_slot]
                ]

    def _name_buffers(self, buffers: Collection[Any]) -> list[str]:
        names = [self._script.variable(BUFFER_PREFIX) for _ in buffers]
        self._inputs.buffers.update(zip(buffers, names, strict=True))
        return names

    def donate_inputs(self, rebound: Mapping[Flat, Node], names: Mapping[int, str]) -> None:
        """If this launch is the last, let it scatter in place to inputs whose arrays get the new version.

        `rebound` has the old node of each array that gets a new one, and `names` the arrays' variables by id.
        """
        script, inputs = self._script, self._inputs
        if not self._versions or not self._general or not script.work[-1].startswith(self._general[2]):
            return
        replay, given, results = self._general
        committed, donors, buffers = script.find_committed_names(), [], set()
        for array, node in rebound.items():
            node_name, buffer = inputs.nodes[node], inputs.buffers[node.buffer]
            version = array.node.buffer is not None and inputs.buffers.get(array.node.buffer)
            if (
                not node.flags
                and self._versions.get(buffer, "") == version
                and not committed & {node_name, buffer}
            ):
                count = script.call(sys.getrefcount, f"{names[id(array)]}.node")
                donors.append(f"{node_name} if {count} == {UNSHARED_REFERENCE_COUNT} else None")
                buffers.add(buffer)
        if donors:
            call = script.call(self._backend.defer_checks(replay.run), given, f"[{join_items(donors)}]")
            script.work[-1:] = f"del {join_items(buffers)}", f"{results} = {call}"


def _append_replay(
    script: Script, backend: Backend, replay: Replay, arguments: Sequence[str], results: str
) -> str:
    """Add the two lines that run `replay`, and return the name of its list of arguments."""
    # The list has a line of its own, after which it may hold the last reference to a buffer.
    given = script.let(script.work, f"[{join_items(arguments)}]")
    script.work.append(f"{results} = {script.call(backend.defer_checks(replay.run), given)}")
    return given


def concatenate_launches(script: Script) -> None:
    """Rewrite each sequence of `script.evaluations` with no other work between them as one replay."""
    if len(script.evaluations) < 2:
        return
    lines, script.work = script.work, []
    last_use = {name: i for i, line in enumerate(lines) for name in re.findall(r"\w+", line)}
    last_use |= dict.fromkeys(script.find_committed_names(), len(lines))
    start = 0
    while start < len(lines):
        backend, end = None, start
        while end + 1 < len(lines) and (recorded := script.evaluations.get(lines[end + 1])):
            if backend and recorded[0] is not backend:
                break
            backend, end = recorded[0], end + 2
        if backend and end - start > 2:
            evaluations = [script.evaluations[line][1] for line in lines[start + 1 : end : 2]]
            requested = {name for x in evaluations for name in x.outputs.values() if last_use[name] >= end}
            plan = ConcatenatedPlan(evaluations, requested)
            replay = Replay(plan, backend, plan.rest, list(plan.outputs))
            _append_replay(script, backend, replay, plan.arguments, f"[{join_items(plan.outputs.values())}]")
        else:
            end = max(end, start + 1)
            script.work += lines[start:end]
        start = end
