"""The input arrays of a recording, and where each of its buffers comes from."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from codegen.ir.dtypes import BOOL
from codegen.ir.masks import compares_doubles
from codegen.ir.node import TRACKED, Node, is_literal, make, make_buffer_node
from codegen.ir.ops import VARIABLE
from codegen.ir.traversal import postorder
from codegen.runtime.evaluate import evaluate
from codegen.runtime.source import join_items
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import Flat
from jitarrays.autodiff.gradients import get_seed
from jitarrays.freezing.numbers import SymbolicEnvironment, get_concrete
from jitarrays.freezing.script import BUFFER_PREFIX, Miss, Unrecordable
from jitarrays.tracing import tape

Gradients = tuple[Node | None, Node | None]


def get_gradient_parts(node: Node) -> Gradients:
    """The part of a tracked node's gradient that the user has set, and the part that traversals have left."""
    slot = tape.get_gradient_slot(node)
    return get_seed(node), slot.gradient if slot else None


def with_gradients(node: Node) -> list[Node]:
    """`node`, and the parts of its gradient."""
    return [node, *filter(None, get_gradient_parts(node))] if node.flags & TRACKED else [node]


def is_leaf(node: Node) -> bool:
    """Whether gradients end at a tracked node."""
    return node.op is VARIABLE and not node.args[0].flags & TRACKED


def store(arrays: Iterable[Flat], defers_checks: bool = False) -> None:
    """Give the arrays and their gradients buffers: one recording then serves literals and pending values."""
    nodes: dict[str, list[Node]] = {}
    for array in arrays:
        node = array.node
        if is_literal(node):  # which others may share, and rely on
            array.node = make(node.op, node.dtype, node.size, (), node.attr)
        nodes.setdefault(array.descriptor.backend, []).extend(with_gradients(array.node))
    for name, roots in nodes.items():
        backend = get_backend(name)
        (backend.defer_checks(evaluate) if defers_checks else evaluate)(roots, backend)


class Inputs:
    """While a call is recorded, the nodes of its inputs have symbolic sizes."""

    def __init__(self, environment: SymbolicEnvironment) -> None:
        self._environment, self._script = environment, environment.script
        self.nodes: dict[Node, str] = {}
        self.buffers: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.gradients: dict[Node, Gradients] = {}  # of the tracked inputs, at the start
        self._slots: dict[Node, tape.GradientSlot | None] = {}  # keeps their gradients alive
        self._shared: dict[Node, Any] = {}  # the buffers for which copies stand meanwhile
        self.external_nodes: set[Node] = set()  # the tracked nodes from before the call

    def take(self, arrays: Sequence[Flat], names: Sequence[str]) -> None:
        """Guard all that the trace may learn about the arrays, other than through their symbolic sizes."""
        try:
            store(arrays)
        except (RuntimeError, MemoryError):  # the function may not even use it
            raise Unrecordable("can reach an array that cannot be evaluated") from None
        self._separate(arrays)
        script = self._script
        self.external_nodes = {handle.node for handle in tape.list_tracked_arrays()}
        loads = []
        waiting = [(array.node, f"{name}.node") for array, name in zip(arrays, names, strict=True)]
        for node, expression in waiting:
            name = script.let(script.guard, expression, "n")
            if node in self.nodes:
                script.require(script.guard, f"{name} is {self.nodes[node]}")
                continue
            self.nodes[node] = name
            script.require(
                script.guard, f"{name}.flags == {node.flags}" if node.flags else f"not {name}.flags"
            )
            if node.flags:
                waiting += self._take_tracked(node, name)
            if node.dtype is BOOL:  # it decides the dtype of Python floats that differ between lanes
                script.require(
                    script.guard, f"{script.call(compares_doubles, name)} is {compares_doubles(node)}"
                )
            loads.append((node, script.variable(BUFFER_PREFIX)))
        if len(self.gradients) > 1:
            tracked = join_items(map(self.nodes.__getitem__, self.gradients))
            script.require(script.guard, f"len({{{tracked}}}) == {len(self.gradients)}")
        if loads:
            self._take_buffers(loads, names)

    def _separate(self, arrays: Sequence[Flat]) -> None:
        """Arrays often start out sharing a value. With a copy each, the recording serves once they differ."""
        nodes, buffers = set(), set()
        for array in arrays:
            if array.node in nodes and not array.node.flags:
                copy = make_buffer_node(array.node.buffer)
                copy.attr, array.node = array.node.attr, copy
            for node in with_gradients(array.node):
                if node not in nodes and node.buffer in buffers and not node.buffer.is_external:
                    self._shared[node] = node.buffer
                    node.buffer = get_backend(array.descriptor.backend).copy(node.buffer)
                nodes.add(node)
                buffers.add(node.buffer)

    def _take_tracked(self, node: Node, name: str) -> list[tuple[Node, str]]:
        script, gradients = self._script, get_gradient_parts(node)
        self.gradients[node], self._slots[node] = gradients, tape.get_gradient_slot(node)
        if any(gradient.flags for gradient in filter(None, gradients)):
            raise Unrecordable("gets an array whose gradient tracks gradients itself")
        script.require(script.guard, f"({name}.op is {script.constant(VARIABLE)}) is {node.op is VARIABLE}")
        script.require(script.guard, f"{script.call(is_leaf, name)} is {is_leaf(node)}")
        parts = [script.variable("n") for _ in gradients]
        script.guard.append(f"{join_items(parts)} = {script.call(get_gradient_parts, name)}")
        for gradient, part in zip(gradients, parts, strict=True):
            if gradient is None:
                script.require(script.guard, f"{part} is None")
        return [(gradient, part) for gradient, part in zip(gradients, parts, strict=True) if gradient]

    def _take_buffers(self, loads: Sequence[tuple[Node, str]], arrays: Sequence[str]) -> None:
        script = self._script
        loading = "; ".join(f"{buffer} = {self.nodes[node]}.buffer" for node, buffer in loads)
        missing = " or ".join(f"{buffer} is None" for _, buffer in loads)
        storing = script.call(store, f"[{join_items(arrays)}]", "True")
        script.guard += loading, f"if {missing}: {storing}; return {Miss.STORED.name}"
        for node, buffer in loads:
            if node.buffer in self.buffers:
                script.require(script.numbers, f"{buffer} is {self.buffers[node.buffer]}")
            else:
                self.buffers[node.buffer] = buffer
                script.require(
                    script.numbers, f"{'' if node.buffer.is_external else 'not '}{buffer}.is_external"
                )
            node.size = self._environment.make_size(get_concrete(node.size), f"{buffer}.size")

    def buffer(self, buffer: Any) -> str:
        """An expression for a buffer. One that no input and no launch has given is a constant."""
        return self.buffers.get(buffer) or self._script.constant(buffer)

    def is_shared(self, buffer: Any) -> bool:
        """Whether a buffer is no input, but memory that another library may change."""
        return buffer.is_external and buffer not in self.buffers

    def check_traversal(self, nodes: Iterable[Node], downstream_of: Iterable[Node]) -> None:
        """Refuse a traversal that may reach more of the caller's graph than the inputs."""
        if any(node in self.nodes or node in self.external_nodes for node in downstream_of):
            raise Unrecordable(
                "moves gradients to all that depends on an array that was tracked before the call"
            )
        if any(not is_leaf(node) if node in self.nodes else node in self.external_nodes for node in nodes):
            raise Unrecordable("moves gradients through operations from before the call")

    def find_changed_gradients(self) -> list[Node]:
        """The inputs whose gradients are not what they were."""
        return [node for node, before in self.gradients.items() if get_gradient_parts(node) != before]

    def release(self, nodes: Iterable[Node]) -> None:
        """Make the sizes and literals concrete in the inputs, in `nodes` and in their gradients."""
        for node, buffer in self._shared.items():
            node.buffer = buffer
        roots = [part for node in (*self.nodes, *nodes) for part in with_gradients(node)]
        for node in postorder(roots, lambda node: () if node in self.nodes else node.args):
            node.size, node.attr = get_concrete(node.size), get_concrete(node.attr)
