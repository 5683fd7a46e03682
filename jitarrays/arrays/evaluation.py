"""Evaluating arrays, and the two doors through which their values and sizes reach the user."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.ir.memory import require_concrete
from codegen.ir.node import CONSTANT, SCALAR, SYMBOLIC, Node, get_literal_value, is_literal
from codegen.runtime import background
from codegen.runtime.evaluate import evaluate
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import Flat, Nested
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.retention import collect_if_memory_grew
from jitarrays.tracing.recording import current
from jitarrays.tracing.tracebacks import filter_traceback
from jitarrays.tracing.variables import require_exportable


class Action(NamedTuple):
    """Something with no consumer, such as a print: `run` is called once `arrays` are evaluated."""

    arrays: Sequence[Flat]
    run: Callable[[], None]


class _Scheduled(threading.local):
    def __init__(self) -> None:
        self.nodes: dict[str, list[Node]] = {}  # by backend
        self.actions: list[Action] = []


scheduled = _Scheduled()


def defer(arrays: Sequence[Flat], run: Callable[[], None]) -> None:
    """Let this thread's next evaluation include `arrays`, and then call `run`."""
    scheduled.actions.append(Action(arrays, run))


def _collect(arrays: Iterable[Flat], nodes: dict[str, list[Node]]) -> bool:
    """Add the nodes that need a kernel to `nodes`, and tell whether there were any."""
    found = False
    for array in arrays:
        node = array.node
        if node.buffer is None and node.op is not SCALAR and node.op is not CONSTANT:
            if node.flags & SYMBOLIC:
                require_concrete(node, "evaluate")
            if background.unfinished and (
                node.first_evaluation or not node.op.arity
            ):  # a kernel may be computing it
                background.finish_launches()
                if node.buffer is not None:
                    continue
            nodes.setdefault(array.descriptor.backend, []).append(node)
            found = True
    return found


def evaluate_arrays(arrays: Iterable[Flat], may_overlap: bool = False) -> bool:
    """Evaluate `arrays` along with all that is pending, which is then gone even if this fails.

    With `may_overlap`, some may get their buffers only at the next evaluation.
    """
    nodes, actions = scheduled.nodes, scheduled.actions
    scheduled.nodes, scheduled.actions = {}, []
    found = _collect(arrays, nodes)
    for action in actions:
        _collect(action.arrays, nodes)
    run = current.recorder.run if current.recorder else None
    try:
        for backend, roots in nodes.items():
            evaluate(roots, get_backend(backend), run, True, may_overlap and not actions)
        for action in actions:
            current.recorder.act(*action) if current.recorder else action.run()
    except Exception as error:
        filter_traceback(error)
        raise
    collect_if_memory_grew()
    return found


def schedule(*trees: Any) -> bool:
    """Include the arrays in `trees` in the next evaluation. Tells whether any of them needs one."""
    return _collect(list_flat_arrays(trees), scheduled.nodes)


def eval(*trees: Any) -> bool:
    """Evaluate the arrays in `trees`, and all that is scheduled. Tells whether the former needed it."""
    for tree in trees:  # the results of a frozen call are stored already, which is quick to see
        for array in tree.components if isinstance(tree, Nested) else (tree,):
            if not isinstance(array, Flat) or array.node.buffer is None:
                return evaluate_arrays(list_flat_arrays(trees), True)
    return evaluate_arrays((), True) if scheduled.nodes or scheduled.actions else False


def observe_values(arrays: Sequence[Flat]) -> None:
    """Leave each array a literal or stored. Every read of many values starts here."""
    if current.recorder:
        current.recorder.abort_recording("reads the elements of an array")
    _make_readable(arrays)


def _make_readable(arrays: Sequence[Flat]) -> None:
    needed = bool(scheduled.actions)
    for array in arrays:
        node = require_concrete(array.node, "read")
        require_exportable(node)
        needed = needed or (node.buffer is None and not is_literal(node))
    if needed:
        evaluate_arrays(arrays)


def observe_size(array: Flat) -> int:
    """The number of elements. Every size that the user gets to see comes from here."""
    return array.node.size


def read(array: Flat) -> NDArray[Any]:
    """All elements, read-only."""
    observe_values((array,))
    node = array.node
    if is_literal(node):
        return np.broadcast_to(get_literal_value(node), node.size)
    return get_backend(array.descriptor.backend).download(node.buffer)


def read_element(array: Flat, index: int) -> Any:
    """One element, which exists, as a Python number."""
    _make_readable((array,))
    node = array.node
    if is_literal(node):
        return get_literal_value(node).item()
    backend = get_backend(array.descriptor.backend)
    if current.recorder:
        return current.recorder.read_element(node, index, backend)
    return backend.read_element(node.buffer, index)
