"""Tracing a function once, on placeholders for whole arrays."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from codegen.ir.functions import depends_on
from codegen.ir.memory import SymbolicError
from codegen.ir.node import Node
from jitarrays.arrays.evaluation import scheduled
from jitarrays.control.bodies import Body
from jitarrays.tracing import regions


def trace_function[Result](
    function: Callable[[], Result], parameters: Sequence[Node], name: str, is_repeated: bool = False
) -> Result:
    """Return `function()`, or undo it and raise if it has an effect that its graph cannot repeat.

    An array that changed in place and outlives the call is such an effect, so the result must hold copies.
    """
    if regions.is_symbolic():
        raise SymbolicError(
            f"{name}() cannot run in the body of a per-lane loop. Use scan() for that loop, or pass "
            "mode='evaluated'."
        )
    region = regions.Region(0, regions.get_active_mask())
    region.is_function, region.temporaries = True, [] if is_repeated else None
    body, actions = Body(region), list(scheduled.actions)
    try:
        result = body.run(function)
        printed = [
            x.node
            for action in scheduled.actions
            if not any(action is old for old in actions)
            for x in action.arrays
        ]
        if printed and (is_repeated or depends_on(printed, parameters)):
            raise SymbolicError(
                f"{name}(): the function prints or asserts, but it is traced only once. Return those values."
            )
        references: list[weakref.ref[Any]] = list(region.temporaries or ())
        for reference, first in region.assigned.values():
            if (node := getattr(reference(), "node", first)) is not first:
                references += [reference] * (is_repeated or depends_on([node], parameters))
        _require_dead(references, name)
    except BaseException:
        body.abandon()
        raise
    for outer in regions.open_regions()[-1:]:
        outer.assigned = region.assigned | outer.assigned
    return result


def _require_dead(references: Sequence[weakref.ref[Any]], name: str) -> None:
    if any(reference() is not None for reference in references):
        gc.collect()  # they may be garbage in a reference cycle
    for reference in references:
        if (value := reference()) is not None:
            raise SymbolicError(
                f"{name}(): the function changes a {type(value).__name__} from outside, but it is traced "
                "only once. Pass it as an argument or in the carry, and return it."
            )
