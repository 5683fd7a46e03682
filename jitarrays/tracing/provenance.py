"""Recording the source line of each new node, while a profile, a recording or a NaN check asks for it.

This replaces the function that allocates nodes, so tracing pays nothing at other times.
"""

from __future__ import annotations

import builtins
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

from codegen.ir import node as node_module
from codegen.ir.memoization import Recent
from codegen.ir.node import Node
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.runtime import history
from codegen.runtime.plan import Plan
from codegen.runtime.signature import Signature
from codegen.runtime.steps import Call, KernelLaunch
from jitarrays.tracing.sites import is_users

SourceLocation = tuple[str, int]
# Gets the uninitialised node, the node whose derivative it is part of, and the frame that the user called.
AllocationObserver = Callable[[Node, Node | None, FrameType], None]

# The `__builtins__` of all fast paths. Their globals are copies, which could not be changed at once.
FAST_PATH_BUILTINS: dict[str, Any] = vars(builtins) | {"allocate_node": Node}
# The functions that differentiate or copy their local variable `node`. What they make inherits its location.
_DIFFERENTIATING = {"Sweep.run", "_extend"}
_INHERITING = {*_DIFFERENTIATING, "_copy_nodes", "DenseBatcher._visit", "_Unroller.visit"}


class _ThreadState(threading.local):
    observer: AllocationObserver | None = None
    tables: tuple[KernelLocations, ...] = ()
    replayed: KernelLocations | None = None  # that of the frozen function which is being called


thread_state = _ThreadState()
_scopes: list[object] = []  # the open `record_locations` blocks of all threads


def _allocate_with_location() -> Node:
    node, primal, location = Node(), None, None
    callee = frame = sys._getframe(1)
    while not is_users(frame.f_globals.get("__name__")) and frame.f_back:
        name = frame.f_code.co_qualname
        if name in _INHERITING and isinstance(original := frame.f_locals.get("node"), Node):
            location = location or getattr(original, "source_location", None)
            primal = original if name in _DIFFERENTIATING else primal
        callee, frame = frame, frame.f_back
    node.source_location = location or _get_location(frame)
    if thread_state.observer:
        thread_state.observer(node, primal, callee)
    return node


_last_location: tuple[Any, int, SourceLocation] = None, 0, ("", 0)


def _get_location(frame: FrameType) -> SourceLocation:
    """`f_lineno` takes time in proportion to the code's length, and one operation may make many nodes."""
    global _last_location
    code, offset, location = _last_location
    if code is not frame.f_code or offset != frame.f_lasti:
        location = frame.f_code.co_filename, frame.f_lineno
        _last_location = frame.f_code, frame.f_lasti, location
    return location


def _update_allocator() -> None:
    allocate = _allocate_with_location if _scopes else Node
    node_module.allocate_node = FAST_PATH_BUILTINS["allocate_node"] = allocate
    history.plan_listeners[:] = [_attribute_plan] if _scopes else []


@contextmanager
def record_locations(table: KernelLocations | None = None) -> Iterator[None]:
    """Give each new node a `source_location`, and add the kernels that this thread plans to `table`."""
    scope, outer_tables = object(), thread_state.tables
    try:
        _scopes.append(scope)
        _update_allocator()
        if table:
            thread_state.tables = (*outer_tables, table)
        yield
    finally:
        thread_state.tables = tuple(x for x in thread_state.tables if x is not table)
        if scope in _scopes:
            _scopes.remove(scope)
        _update_allocator()


class KernelLocations:
    """The lines that kernels and library calls were traced from.

    Graphs of one structure share their kernels. With `accumulates`, a kernel has the lines of all of
    them, and otherwise those of the last.
    """

    def __init__(self, accumulates: bool) -> None:
        self._accumulates = accumulates
        # Keyed by the id of the work.
        self._entries: Recent[tuple[Any, set[SourceLocation]]] = Recent(limit=200_000)

    def add(self, work: Any, locations: set[SourceLocation]) -> None:
        """Attribute the kernel or library call `work` to `locations`."""
        previous = self.get_locations(work) if self._accumulates else ()
        weight = getattr(work, "operation_count", 0) + 100
        self._entries.put(id(work), (work, locations.union(previous)), weight)

    def get_locations(self, work: Any) -> tuple[SourceLocation, ...]:
        """The sorted locations of `work`, as far as they are known."""
        entries = (self._entries.get(id(part)) for part in getattr(work, "stages", ()) or [work])
        return tuple(sorted({location for entry in entries if entry for location in entry[1]}))


def _attribute_plan(plan: Plan, signature: Signature) -> None:
    """A step computes the nodes between its outputs and those of the steps before it."""
    if not thread_state.tables:
        return
    nodes, numbers = signature.nodes, dict(plan.output_slots)
    stored: set[Node] = set()
    for step, deliveries, _ in plan.steps:
        outputs = [nodes[numbers[slot]] for slot, _ in deliveries]
        if isinstance(step, (KernelLaunch, Call)):
            reached = postorder(outputs, lambda x: () if x in stored else get_unevaluated_operands(x))
            computed = [x for x in reached if x.buffer is None and x not in stored and x.args] or outputs
            locations = {x.source_location for x in computed if hasattr(x, "source_location")}
            for table in thread_state.tables:
                table.add(step.kernel if isinstance(step, KernelLaunch) else step.library_call, locations)
        stored.update(outputs)
