"""Batching: rewriting the graph of one example into that of a batch.

The value of a batch is *dense*: the elements of example 0, then those of example 1, and so on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from codegen.ir.node import Node, constant
from codegen.transforms.batching.dense import DenseBatcher
from codegen.transforms.batching.unrolling import unroll_graph


def batch_graph(roots: Sequence[Node], arguments: Mapping[Node, Node], batch_size: int) -> list[Node]:
    """The dense value of each of `roots`. `arguments` maps placeholders to their dense values."""
    if batch_size == 0:
        return [constant(root.dtype, 0, 0) for root in roots]
    return unroll_graph(roots, arguments, batch_size) or DenseBatcher(batch_size, arguments).run(roots)
