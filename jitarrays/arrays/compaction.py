"""Releasing the full-width arrays that old selections `x[mask]` keep alive, for `retention`.

A compacted selection stays lazy: its whole array and its mask become pending scatters into zeros.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.node import Node, constant
from codegen.ir.ops import ADD, NE, TRUE, broadcast, cast
from codegen.ir.traversal import postorder
from codegen.library.scan import Compress
from codegen.runtime.backend import Backend
from codegen.runtime.evaluate import evaluate
from jitarrays.tracing import tape


def _retains_batch(root: Node, size: int, held: Container[Node]) -> bool:
    """Whether `root` keeps a buffer of at least `size` elements alive that no array holds."""
    nodes = postorder([root], lambda node: () if node in held else node.args)
    return any(node.buffer is not None and node.size >= size and node not in held for node in nodes)


def compact_selections(
    selections: Sequence[Any], backend: Backend, held: Container[Node], differentiable: Container[Node]
) -> list[Node]:
    """Compact the `Lanes` objects `selections`, which share one mask. Return their evaluated elements."""
    mask, size = selections[0].mask, max(lanes.size for lanes in selections)
    wasteful = [
        lanes
        for lanes in selections
        if lanes.whole.node not in differentiable and _retains_batch(lanes.whole.node, size, held)
    ]
    if not (is_mask_wasteful := mask.size == size and _retains_batch(mask, size, held)) and not wasteful:
        return []
    full_mask = NE(cast(broadcast(mask, size), UINT32), 0)  # a new node, so that `mask` stays lazy
    total = memory.reduce(ADD, cast(full_mask, UINT32))
    evaluate([full_mask, total], backend, recover=False)
    count = backend.read_element(total.buffer, 0)
    indices = Compress()(UINT32, count, (full_mask,)) if count else constant(UINT32, 0, 0)
    elements = [memory.gather(broadcast(lanes.whole.node, size), indices) for lanes in wasteful]
    evaluate([indices, *elements], backend, recover=False)

    def expand(node: Node) -> Node:
        zeros = constant(node.dtype, 0, size)
        return memory.scatter(zeros, node, indices, unique=True) if count else zeros

    with tape.set_tracking(True, None):  # whether they are tracked was settled when they were selected
        for lanes, node in zip(wasteful, elements, strict=True):
            lanes.selected, lanes.whole = lanes.whole.of(node), lanes.whole.of(expand(node))
    if is_mask_wasteful:
        sparse_mask = expand(TRUE)
        for lanes in selections:
            lanes.mask = sparse_mask
    return elements
