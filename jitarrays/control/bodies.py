"""What loops and branches share: conditions, modes, and running a body whose effects may be undone."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL
from codegen.ir.loops import body_depth
from codegen.ir.memory import SymbolicError
from codegen.ir.node import Node
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import scheduled
from jitarrays.runtime.flags import adopt_flags
from jitarrays.tracing import isolation, regions
from jitarrays.tracing.regions import Handle, Region, Written
from jitarrays.tracing.tracebacks import filter_traceback

MODES = (None, "scalar", "symbolic", "evaluated")
# Libraries keep objects of their own classes in context variables, and may create them on first use.
_PLAIN_DATA = (int, float, complex, str, list, dict, ArrayBase, np.ndarray, np.generic)


def control_flow[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Name `function` in its own errors, but not in those that come from the user's bodies."""

    @wraps(function)
    def named(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            if isinstance(error, OperandError):
                error.operation = error.operation or f"jitarrays.{function.__name__}"
            filter_traceback(error)
            raise

    return named


def get_mask(value: Any, mode: str | None) -> Flat | bool:
    """A condition as a flat mask, or as a bool if it is the same for all lanes and known."""
    if mode not in MODES:
        raise OperandError(f"The mode must be 'scalar', 'symbolic', 'evaluated' or None, not {mode!r}.")
    if mode == "scalar" or isinstance(value, (bool, np.bool_)):
        return bool(value)
    if isinstance(value, ArrayBase) and value.descriptor.kind is TENSOR:
        value = value.array if value.descriptor.is_jit else bool(value)
    if isinstance(value, bool) or (isinstance(value, Flat) and value.descriptor.dtype is BOOL):
        return value
    raise OperandError(
        f"The condition must be a bool or a flat mask, not {get_type_name(type(value))}. "
        "Compare numbers, as in x != 0, and reduce a nested mask with any() or all()."
    )


def assign_node(array: Handle, node: Node) -> None:
    """Change `array` in place, so that an enclosing body can mask or undo it."""
    if node is not array.node:
        if regions.open_regions():
            regions.record_assignment(array)
        array.rebind(node)


class Body:
    """One run of a body in `region`."""

    def __init__(self, region: Region) -> None:
        self.region = region
        self._actions = scheduled.actions
        self._action_count = len(self._actions)
        # The records of the enclosing regions, innermost first, each with its length before the run.
        self._enclosing: list[tuple[dict[Any, Any], int]] = []
        for outer in reversed(regions.open_regions()):
            records: list[dict[Any, Any]] = [outer.written]
            if outer.bit:
                records += outer.accessed, outer.read_whole
            self._enclosing += [(record, len(record)) for record in records]

    def run[Result](self, function: Callable[[], Result]) -> Result:
        """Call `function` within the region. The caller must `abandon` the run after an exception."""
        context = copy_context()  # so that no Ctrl-C can leave a scope open
        result = context.run(self._run, function)
        for variable, value in context.items():
            is_data = isinstance(value, _PLAIN_DATA) and variable is not body_depth
            if is_data and value is not _get_outer_value(variable):
                raise SymbolicError(
                    f"A body sets the context variable {variable.name!r} for some lanes only, but all lanes "
                    "share it. Keep the value in an ordinary variable, or reset it before the body ends."
                )
        adopt_flags(context)
        return result

    def _run[Result](self, function: Callable[[], Result]) -> Result:
        with regions.inside(self.region), isolation.isolated():
            return function()

    def get_assignments(self) -> list[tuple[Handle, Node]]:
        """The surviving arrays that the body changed in place, each with the node that it held before."""
        elements = self.region.assigned.values()
        return [(handle, node) for reference, node in elements if (handle := reference()) is not None]

    def abandon(self) -> None:
        """Undo the writes and prints of the run, and what the enclosing regions have recorded of them."""
        for write in self.region.written.values():
            write.handle.node = write.previous
        for handle, node in self.get_assignments():
            handle.node = node
        for record, length in self._enclosing:
            while len(record) > length:
                if isinstance(element := record.popitem()[1], Written):
                    element.handle.node = element.previous
        del scheduled.actions[self._action_count if scheduled.actions is self._actions else 0 :]


def _get_outer_value(variable: ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return None
