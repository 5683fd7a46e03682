"""Tracing a NaN back through the nodes of one operation, on values from the reference interpreter."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from codegen import reference
from codegen.ir import loops, memory, ops
from codegen.ir.errors import CheckFailure
from codegen.ir.functions import copy_placeholder
from codegen.ir.macros import MACRO
from codegen.ir.node import CONSTANT, SYMBOLIC, Node
from codegen.ir.subgraphs import CALL, inline_calls
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.transforms.array_loops import ArrayLoop
from jitarrays.arrays.backends import list_used_backends

Mask = NDArray[np.bool_]


def _get_operands(node: Node) -> Sequence[Node]:
    is_loop = node.op is loops.LOOP and node.buffer is None
    return loops.get_inputs(node) if is_loop else get_unevaluated_operands(node)


class HostValues:
    """The values of nodes as NumPy arrays. Each is computed once, and no node gets a buffer."""

    def __init__(self) -> None:
        self._cache: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()

    def compute(self, root: Node) -> Any:
        """The value of `root`. None if it depends on a placeholder, on loop state or on a failed check."""
        if root.buffer is not None:
            backend = next(x for x in list_used_backends() if isinstance(root.buffer, x.buffer_types))
            return np.array(backend.download(root.buffer))  # a copy, as a later scatter may reuse the buffer
        if root not in self._cache:
            order = postorder([root], lambda x: () if x in self._cache else _get_operands(x))
            if any(x.op in (MACRO, CALL) and x.buffer is None and x not in self._cache for x in order):
                inline_calls([root])
                order = postorder([root], lambda x: () if x in self._cache else _get_operands(x))
            for node in order:
                if node.buffer is None and node not in self._cache:
                    self._cache[node] = self._interpret(node)
        return self._cache[root]

    def make_leaf(self, like: Node, value: Any) -> Node:
        """A placeholder of the type and size of `like`, for which `compute` gives `value`."""
        self._cache[leaf := copy_placeholder(like)] = np.broadcast_to(value, like.size)
        return leaf

    def _interpret(self, node: Node) -> Any:
        if node.flags & SYMBOLIC or not reference.has_meaning(node.op):
            return None
        values = {x: self.compute(x) for x in _get_operands(node)}
        if any(value is None for value in values.values()):
            return None
        try:
            with np.errstate(all="ignore"):
                reference.compute_values([node], values)
        except CheckFailure:  # evaluation reports it
            return None
        return values[node]

    def find_nans(self, node: Node) -> Mask:
        """Where `node` is NaN. A node that is no flat array has one element, for all its values."""
        value = self.compute(node)
        parts = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
        masks = [np.not_equal(part, part) for part in parts]
        is_flat = isinstance(value, np.ndarray) and value.shape == (node.size,)
        return masks[0] if is_flat else np.array([any(mask.any() for mask in masks)])


class NanSource(NamedTuple):
    """A node that is NaN in `lanes` although its operands are not."""

    node: Node
    lanes: NDArray[np.intp]
    iteration: int | None = None  # the index of the slice, in a loop over whole arrays


def is_elementwise(node: Node) -> bool:
    """Whether each lane of `node` depends on the same lane of its operands alone."""
    return bool(node.op.arity) or node.op is ops.CAST or node.op in ops.SAME_VALUE


def find_nan_source(
    results: Sequence[Node], new_nodes: Collection[Node], active: Mask, values: HostValues
) -> NanSource | None:
    """The first of `new_nodes` that makes a NaN which reaches an `active` lane of `results`.

    A formula may compute a NaN and discard it, so the search goes backwards from the results.
    """
    reaching: dict[Node, Mask] = {}  # the NaN lanes of each node that reach a result
    for node in results:
        nans = values.find_nans(node)
        is_masked = active.size in (1, nans.size) and node.op is not memory.SCATTER
        if (nans := nans & (active if is_masked else active.any())).any():
            reaching[node] = nans
    source = None
    for node in reversed(postorder(list(reaching), lambda x: _get_operands(x) if x in new_nodes else ())):
        operands = _get_operands(node)
        if node not in reaching or node not in new_nodes or not operands or node.op is ops.BITCAST:
            continue
        lanes = unexplained = reaching[node]
        for operand_index, operand in enumerate(operands):
            if operand.op is CONSTANT and node.op is ops.SELECT:  # how a formula reports a domain error
                continue
            inherited = nans = values.find_nans(operand)
            if is_elementwise(node):
                inherited = lanes & nans
                if node.op is ops.SELECT and operand_index:
                    inherited &= values.compute(operands[0]) == (operand_index == 1)
                nans = inherited if nans.size == lanes.size else inherited.any(keepdims=True)
            elif node.op is memory.REDUCE and not operand_index:
                inherited = nans.reshape(memory.get_reduction_shape(node)).any(axis=1).reshape(-1)
            else:
                inherited = nans.any(keepdims=True)
            unexplained = unexplained & ~inherited
            if nans.any():
                reaching[operand] = reaching.get(operand, False) | nans
        if unexplained.any():
            source = NanSource(node, np.flatnonzero(unexplained))
    if source and isinstance(source.node.attr, ArrayLoop):
        return _search_iterations(source.node, values) or source
    return source


def _search_iterations(node: Node, values: HostValues) -> NanSource | None:
    """Repeat the `ArrayLoop` of `node` one iteration at a time, up to the first that makes a NaN."""
    loop: ArrayLoop = node.attr
    count, start = loop.carry_count, loop.capture_start
    operands = [values.compute(arg) for arg in node.args]
    carries = operands[:count]
    for iteration in loop.list_iterations():
        if loop.length is None and not carries[0][0]:
            break
        rows = [array.reshape(loop.length, -1)[iteration] for array in operands[count:start]]
        arguments = list(map(values.make_leaf, loop.body.parameters, [*carries, *rows, *operands[start:]]))
        results = loop.body(arguments)
        if source := find_nan_source(results, set(postorder(results)), np.array([True]), values):
            return source._replace(iteration=iteration)
        carries = [values.compute(result) for result in results[:count]]
    return None
