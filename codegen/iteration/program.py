"""The plan of a function, which runs on buffers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from codegen.ir.dtypes import DType
from codegen.ir.node import Node, make, make_buffer_node
from codegen.ir.ops import DETACH
from codegen.runtime.backend import Backend
from codegen.runtime.plan import Plan
from codegen.runtime.replay import Replay
from codegen.runtime.signature import Signature


@dataclass(frozen=True)
class _Argument:
    """Takes the place of a buffer while a plan is made."""

    dtype: DType
    size: int
    argument_index: int
    is_external = False


class Program:
    """Computes `build(arguments)` for buffers that are like `parameters` and not external."""

    def __init__(
        self, parameters: Sequence[Node], build: Callable[[list[Node]], Sequence[Node]], backend: Backend
    ) -> None:
        arguments = [make_buffer_node(_Argument(x.dtype, x.size, i)) for i, x in enumerate(parameters)]
        # A result may be an argument or another result, but the roots of a plan are distinct and unevaluated.
        roots = [make(DETACH, x.dtype, x.size, (x,)) for x in build(arguments)]
        signature = Signature(roots)
        self.plan = plan = Plan(roots, signature, rule=backend.rule)
        output_slots = {number: slot for slot, number in plan.output_slots}
        outputs = [output_slots[number] for number in range(len(roots))]  # roots are numbered first
        self._argument_indices = [argument.argument_index for argument in signature.buffers]
        slots = plan.slots(signature)
        for slot in output_slots.values():
            slots[slot] = None
        self._constants = slots[len(self._argument_indices) :]
        sources = dict([*plan.aliases, *(pair for _, deliveries, _ in plan.steps for pair in deliveries)])
        self.result_slots = [sources[output_slot] for output_slot in outputs]
        self.replay = Replay(plan, backend, [], outputs)

    def make_slots(self, arguments: Sequence[Any]) -> list[Any]:
        """The slots of the plan before its first step."""
        return [*map(arguments.__getitem__, self._argument_indices), *self._constants]

    def run(self, arguments: list[Any]) -> list[Any]:
        """The results. `arguments` is emptied, so a buffer that has no other owner may be overwritten."""
        slots = self.make_slots(arguments)
        arguments.clear()
        return self.replay.run(slots)
