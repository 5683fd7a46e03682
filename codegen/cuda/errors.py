"""Raising deferred errors. Call these outside the device's context, as they may take the graph's lock."""

from __future__ import annotations

import gc
from typing import Any

from codegen.cuda import memory
from codegen.cuda.device import Device, get_device, with_device
from codegen.cuda.tracker import Fault
from codegen.ir.memory import Write, list_overwritten_operands
from codegen.ir.node import Node, make
from codegen.runtime import faults
from codegen.runtime.locks import graph_lock


def raise_if_poisoned(buffer: Any) -> None:
    """Raise if `buffer` depends on a failed bounds check. Every way of reading a buffer calls this."""
    if buffer.error and (fault := _resolve_error(buffer)):
        if fault.is_recoverable:
            _poison_dependents()
        get_device().tracker.mark_raised(fault)
        raise faults.make_index_error(*fault.report)


def raise_unraised_faults() -> None:
    """Raise the first known fault that no read has raised, with the others as notes."""
    tracker = get_device().tracker
    if tracker.has_unraised_faults:
        _poison_dependents()
        errors = [faults.make_index_error(*report) for report in tracker.pop_unraised_reports()]
        for other in errors[1:]:
            errors[0].add_note(f"Another check failed too: {other}")
        if errors:
            raise errors[0]


@with_device
def _resolve_error(device: Device, buffer: Any) -> Fault | None:
    error = buffer.error
    if error and error.is_pending:
        device.wait()
    fault = error and device.tracker.get_fault(error)
    if not fault:
        buffer.error = None
    return fault


def _poison_dependents() -> None:
    """Scatter targets are about to become readable. Make what has been traced from them keep raising.

    Nodes do not know their users, as that would slow down tracing, so this scans the heap.
    """
    tracker = get_device().tracker
    with graph_lock:
        nodes = [x for x in gc.get_objects() if type(x) is Node and hasattr(x, "buffer")]
        targets = {}
        for node in nodes:
            error = getattr(node.buffer, "error", None)
            if error and (fault := tracker.get_fault(error)) and fault.is_recoverable:
                if _is_gradient(node):
                    node.buffer.error = tracker.create_failed_error(fault)
                else:
                    targets[node] = fault
        poisoned: dict[Node, Node] = {}
        for node in (x for x in nodes if x.buffer is None):
            for i, operand in enumerate(node.args):
                if operand in targets and i not in list_overwritten_operands(node):
                    if operand not in poisoned:
                        poisoned[operand] = _create_poisoned_copy(operand, targets[operand])
                    node.args = (*node.args[:i], poisoned[operand], *node.args[i + 1 :])


def _is_gradient(target: Node) -> bool:
    """Whether an evaluated scatter target is a gather's gradient: a plain write or a subgraph's result."""
    return type(target.attr) is Write or (type(target.attr) is tuple and target.attr[1] == "lanes")


def _create_poisoned_copy(node: Node, fault: Fault) -> Node:
    copy = make(node.op, node.dtype, node.size, node.args, node.attr)
    copy.flags, copy.buffer = node.flags, memory.copy(node.buffer)
    copy.buffer.error = get_device().tracker.create_failed_error(fault)
    return copy
