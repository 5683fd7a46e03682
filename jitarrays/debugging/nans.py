"""`debug_nans`: checking the nodes of each operation when it returns to the user's code."""

from __future__ import annotations

import linecache
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

import numpy as np

from codegen.ir import loops, memory
from codegen.ir.node import Node
from codegen.transforms.caching import caches_derivatives
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.selection import list_held_nodes
from jitarrays.control.loops import forces_evaluated_loops
from jitarrays.debugging.nan_sources import HostValues, NanSource, find_nan_source, is_elementwise
from jitarrays.runtime.flags import JitFlag, scoped_set_flag
from jitarrays.tracing import regions
from jitarrays.tracing.provenance import record_locations, thread_state
from jitarrays.tracing.sites import format_user_line, is_users
from jitarrays.tracing.tracebacks import filter_traceback

_TOOL_ID = 3  # of `sys.monitoring`; `freeze` prefers 4
_REDUCTION_NAMES = {"add": "sum", "mul": "prod"}
_LIBRARY_CALL_NAMES = {"scan": "prefix_reduce", "arrayloop": "scan"}

_checkers: dict[int, _Checker] = {}  # by thread
_instrumented: dict[int, CodeType] = {}
_monitoring_lock = threading.Lock()


@contextmanager
def debug_nans() -> Iterator[None]:
    """In this block, raise FloatingPointError at the first operation that makes a NaN from other values.

    The message has the line, the lane and the operands; for a derivative, the line of the primal operation.
    Each operation of this thread is computed at once in NumPy, loops are evaluated, and `freeze` is off.
    """
    if threading.get_ident() in _checkers:
        yield
        return
    checker = _Checker()
    loop_token, cache_token = forces_evaluated_loops.set(True), caches_derivatives.set(False)
    try:
        with record_locations(), scoped_set_flag(JitFlag.KernelFreezing, False), _monitor_returns(checker):
            yield
    except Exception as error:
        filter_traceback(error)
        raise
    finally:
        forces_evaluated_loops.reset(loop_token)
        caches_derivatives.reset(cache_token)


@contextmanager
def _monitor_returns(checker: _Checker) -> Iterator[None]:
    monitoring = sys.monitoring
    with _monitoring_lock:
        if not _checkers:
            if owner := monitoring.get_tool(_TOOL_ID):
                raise RuntimeError(
                    f"debug_nans() needs sys.monitoring tool {_TOOL_ID}, which {owner!r} uses."
                )
            monitoring.use_tool_id(_TOOL_ID, __name__)
            monitoring.register_callback(_TOOL_ID, monitoring.events.PY_RETURN, _on_return)
        _checkers[threading.get_ident()] = checker
    try:
        thread_state.observer = checker.add_node
        yield
    finally:
        thread_state.observer = None
        with _monitoring_lock:
            del _checkers[threading.get_ident()]
            if not _checkers:
                while _instrumented:
                    monitoring.set_local_events(_TOOL_ID, _instrumented.popitem()[1], 0)
                monitoring.register_callback(_TOOL_ID, monitoring.events.PY_RETURN, None)
                monitoring.free_tool_id(_TOOL_ID)


def _on_return(code: CodeType, offset: int, result: Any) -> None:
    checker, caller = _checkers.get(threading.get_ident()), sys._getframe(1).f_back
    if checker and caller and is_users(caller.f_globals.get("__name__")):
        checker.check_operation(result)


class _Checker:
    """The nodes that one thread has made since its last check, each with its primal if it has one."""

    def __init__(self) -> None:
        self._values = HostValues()
        self._new_nodes: weakref.WeakKeyDictionary[Node, Node | None] = weakref.WeakKeyDictionary()

    def add_node(self, node: Node, primal: Node | None, element_point: FrameType) -> None:
        """Have `node` checked when `element_point` returns."""
        self._new_nodes[node] = primal
        if id(code := element_point.f_code) not in _instrumented:
            _instrumented[id(code)] = code
            sys.monitoring.set_local_events(_TOOL_ID, code, sys.monitoring.events.PY_RETURN)

    def check_operation(self, result: Any) -> None:
        """Raise if the operation that returns `result` has made a NaN."""
        # A node without that attribute was abandoned.
        nodes = [node for node in self._new_nodes if hasattr(node, "first_evaluation")]
        if not nodes:
            return
        try:
            # What it stored elsewhere, such as a gradient or a scatter's target, is no operand of a new node.
            operands = {arg for node in nodes for arg in node.args}
            returned = (
                set(list_held_nodes(list_flat_arrays(result))) if isinstance(result, ArrayBase) else set()
            )
            results = [x for x in nodes if x.dtype.is_float and (x in returned or x not in operands)]
            active = self._values.compute(regions.get_active_mask())
            if active is not None and (
                source := find_nan_source(results, self._new_nodes, active, self._values)
            ):
                raise FloatingPointError(self._format_message(source))
        finally:
            self._new_nodes.clear()

    def _format_message(self, source: NanSource) -> str:
        node, lane, other_count = source.node, int(source.lanes[0]), len(source.lanes) - 1
        primal, (file, line) = self._new_nodes[node], node.source_location
        subject = f"the derivative of {_get_operation_name(primal)}" if primal else _get_operation_name(node)
        if source.iteration is not None:
            is_derivative = any(self._new_nodes.values())
            subject = f"{'a derivative' if is_derivative else subject} in iteration {source.iteration}"
        lines = [
            f"debug_nans(): {subject} at {file}:{line} made a NaN in lane {lane}"
            + f" and {other_count:,} more" * bool(other_count)
            + f": {self._format_call(node, lane)}."
        ]
        if code := linecache.getline(file, line).strip():
            lines.append(f"    {code}")
        if primal and is_elementwise(primal) and primal.size in (1, node.size):
            lines.append(f"The primal operation is {self._format_call(primal, lane)}.")
        if primal and not hasattr(primal, "source_location"):
            lines.append(
                f"It was traced outside the block, so {format_user_line()} is where it was differentiated."
            )
        return "\n".join(lines)

    def _format_call(self, node: Node, lane: int) -> str:
        """The operation of `node` with its operands in `lane`, or with excerpts of whole arrays."""
        texts = []
        for operand in node.args if is_elementwise(node) else [x for x in node.args if x.dtype.is_float]:
            value = self._values.compute(operand)
            if not isinstance(value, np.ndarray):
                texts.append("...")
            elif is_elementwise(node):
                texts.append(str(value[lane % value.size]))
            else:
                texts.append(np.array2string(value, threshold=8, separator=", ", max_line_width=200))
        return f"{_get_operation_name(node)}({', '.join(texts)})"


def _get_operation_name(node: Node) -> str:
    if node.op is loops.RESULT:
        return _get_operation_name(node.args[0])
    if node.op is memory.REDUCE:
        return _REDUCTION_NAMES.get(node.attr[0].name, node.attr[0].name)
    if node.op is memory.LIBRARY_CALL:
        name = type(node.attr).__name__.lower()
        return _LIBRARY_CALL_NAMES.get(name, name)
    return "mul" if node.op.name == "chain" else node.op.name
