"""Computing a few elements of an unevaluated node, which stays unevaluated."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.loops import LOOP, RESULT, STATE, Loop
from codegen.ir.memory import GATHER, STRIDED, get_lane_count
from codegen.ir.node import (
    CONSTANT,
    INDEX,
    SCALAR,
    SYMBOLIC,
    Node,
    get_literal_value,
    is_literal,
    make_buffer_node,
)
from codegen.ir.ops import SELECT, TRUNC_DIV
from codegen.ir.subgraphs import inline_calls
from codegen.ir.traversal import get_unevaluated_operands, postorder, rewrite
from codegen.lowering.views import compute_strided_index
from codegen.runtime.backend import Backend
from codegen.runtime.evaluate import evaluate
from jitarrays.tracing.recording import current

# Displaying a longer array than this must not run a kernel over all of it.
MAX_LANES = 1 << 24
# How many views of views of such an array are followed. Each can multiply the work, as a stencil does.
_VIEW_DEPTH = 3

_ELEMENTWISE_OPS = {
    *(CONSTANT, SCALAR, ops.CAST, ops.BITCAST, ops.BROADCAST, ops.DETACH, ops.VARIABLE, ops.REROUTE),
    *(memory.CHECK, GATHER, memory.LOCAL, memory.READ, memory.WRITE),
}


class CostLimitExceeded(Exception):
    """The elements of a huge array depend on a pass over all of it."""


def sample_elements(nodes: Sequence[Node], indices: NDArray[Any], backend: Backend) -> list[Any]:
    """The elements of each node at `indices`. Nodes have one size, or else one element that stands for all.

    Work that stays within its lane is done for these lanes alone. What reaches across lanes (a reduction,
    a scatter, the source of a gather) is evaluated and stored as usual.
    """
    if current.recorder:
        current.recorder.abort_recording("reads the elements of an array")
    inline_calls(nodes)
    size = max(node.size for node in nodes)
    is_on_host = backend.name == "llvm" or size <= len(indices)  # or else reading means copying it all
    unevaluated = [
        node for node in nodes if not is_literal(node) and not (is_on_host and node.buffer is not None)
    ]
    samples: dict[Node, Node] = {}
    if unevaluated:
        lanes = make_buffer_node(backend.upload(indices.astype(UINT32.numpy), UINT32))
        samples = dict(
            zip(unevaluated, _restrict_to_lanes(unevaluated, size, lanes, _VIEW_DEPTH), strict=True)
        )
        work = postorder(samples.values(), get_unevaluated_operands)
        if size > MAX_LANES and any(
            node.buffer is None and get_lane_count(node) > MAX_LANES for node in work
        ):
            raise CostLimitExceeded
        evaluate(samples.values(), backend)

    def read_elements(node: Node) -> Any:
        if node in samples:
            return backend.download(samples[node].buffer)
        if is_literal(node):
            return get_literal_value(node)
        return backend.download(node.buffer)[indices if node.size > 1 else 0]

    return list(map(read_elements, nodes))


def _is_elementwise(node: Node) -> bool:
    source = node.args[0] if node.op is RESULT else node
    if source.op is LOOP:
        return all(state.attr != "array" for state in Loop.of(source).states)
    return bool(node.op.arity or node.op in _ELEMENTWISE_OPS or node.flags & SYMBOLIC)


def _restrict_to_lanes(roots: Sequence[Node], size: int, lanes: Node, depth: int) -> list[Node]:
    """Nodes for the elements of `roots`, which have `size` elements or one, at the indices in `lanes`."""

    def is_copied(node: Node) -> bool:
        is_wide = node.size == size or bool(node.flags & SYMBOLIC)
        return is_wide and node.buffer is None and _is_elementwise(node)

    def get_operands(node: Node) -> Sequence[Node]:
        if not is_copied(node):
            return ()
        return node.args[1:] if node.op is GATHER else get_unevaluated_operands(node)

    def restrict_node(node: Node, args: tuple[Node, ...]) -> Node:
        if not is_copied(node):
            return _gather_lanes(node, lanes) if node.size == size > 1 else node
        if node.op is ops.REROUTE:
            return args[0]
        if node.op is GATHER:
            source, (index, mask) = node.args[0], args
            if depth and source.size > MAX_LANES and not (index.flags | mask.flags) & SYMBOLIC:
                inner = ops.broadcast(SELECT(mask, index, 0), lanes.size)
                return SELECT(mask, _restrict_to_lanes([source], source.size, inner, depth - 1)[0], 0)
            args = (source, *args)
        copy = loops.copy_state(node) if node.op is STATE else loops.with_operands(node, args)
        copy.size = lanes.size if node.size == size > 1 else node.size
        return copy

    new = rewrite(roots, restrict_node, get_operands)
    return [new[root] for root in roots]


def _gather_lanes(node: Node, lanes: Node) -> Node:
    if node.buffer is None and node.op is INDEX:
        return lanes
    if node.buffer is None and node.op is STRIDED:
        return compute_strided_index(node, lanes, TRUNC_DIV)
    return memory.gather(node, lanes)
