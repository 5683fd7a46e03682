"""Which variables a block of code creates, and which ones the running transforms differentiate by."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from codegen.ir import ops
from codegen.ir.functions import PLACEHOLDER
from codegen.ir.node import Node
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.transforms.edges import NotDifferentiable, get_tracked_operands
from jitarrays.tracing import tape
from jitarrays.tracing.recording import current
from jitarrays.tracing.regions import open_regions

_collectors: ContextVar[tuple[weakref.WeakSet[Node], ...]] = ContextVar("variable_collectors", default=())
_is_in_transform = ContextVar("is_in_transform", default=False)
# Global, so that a worker thread of a transformed function cannot drop a gradient either.
_transform_variables: set[Node] = set()


def create_variable(value: Node) -> Node:
    """A new node to differentiate by, with the value of `value`."""
    variable = ops.variable(value)
    for collector in _collectors.get():
        collector.add(variable)
    return variable


@contextmanager
def collect_variables() -> Iterator[weakref.WeakSet[Node]]:
    """Yield a set that receives each variable created in the block."""
    collector: weakref.WeakSet[Node] = weakref.WeakSet()
    token = _collectors.set((*_collectors.get(), collector))
    try:
        yield collector
    finally:
        _collectors.reset(token)


@contextmanager
def enter_transform(variables: Collection[Node]) -> Iterator[None]:
    """Run the function that a transform differentiates by `variables`."""
    token = _is_in_transform.set(True)
    try:
        _transform_variables.update(variables)
        yield
    finally:
        _is_in_transform.reset(token)
        _transform_variables.difference_update(variables)


def get_transform_state() -> tuple[bool, bool]:
    """Return whether a transform is running in this context, and whether one is in any thread."""
    return _is_in_transform.get(), bool(_transform_variables)


def has_tracked_elements(node: Node) -> bool:
    """Whether indexing or iterating over `node` must give arrays, as Python numbers carry no gradient."""
    is_in_function = (regions := open_regions()) and regions[0].is_function
    if is_in_function and any(x.op is PLACEHOLDER for x in postorder([node], get_unevaluated_operands)):
        return True  # a placeholder has no value to read
    return _is_in_transform.get() and tape.is_enabled(node)


def drop_gradient(node: Node) -> Node:
    """`node` for an array of a class that tracks no gradients."""
    require_exportable(node)
    return ops.detach(node)


def require_exportable(node: Node) -> None:
    """Raise if passing the value of `node` to Python would drop a gradient of a running transform."""
    if not _transform_variables or not tape.is_enabled(node):
        return
    if current.recorder:  # a replay's inputs may depend on other variables
        current.recorder.abort_recording("converts a tracked array within a transform")
    stack, visited = [node], {node}
    while stack:
        if (node := stack.pop()) in _transform_variables:
            raise NotDifferentiable(
                "Converting this array to a number, an ndarray or a non-AD class would drop its gradient, "
                "as it depends on an argument of a transform such as grad(). Use the functions of jitarrays "
                "and not those of math or SciPy, define a CustomOp, or call detach() first."
            )
        operands = set(get_tracked_operands(node)) - visited
        visited |= operands
        stack += operands
