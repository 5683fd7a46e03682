"""Finding the products of a shared matrix and a vector of each example.

One such product is traced as a broadcast and a sum, which fuse. A batch of them is one matrix product.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from codegen.ir import memory
from codegen.ir.memory import GATHER, REDUCE, STRIDED
from codegen.ir.node import Node
from codegen.ir.ops import ADD, CHAIN, MUL, TRUE
from codegen.ir.traversal import postorder
from codegen.library.matmul import Matmul, MatmulShape
from codegen.transforms.batching.unrolling import find_expanded_dependents


class Contraction(NamedTuple):
    """`matrix` times the `length` elements of `source` from `offset` on, which are `stride` apart."""

    matrix: Node
    is_row_major: bool  # whether the summed axis of `matrix` is its last
    source: Node
    length: int
    stride: int
    offset: int

    def multiply(self, sources: Node, batch_size: int) -> Node:
        """The dense result, from the dense value of `source`."""
        vectors = memory.view(
            sources, (batch_size, self.length), (self.source.size, self.stride), self.offset
        )
        shape = MatmulShape(1, batch_size, self.length, self.matrix.size // self.length)
        return Matmul(False, self.is_row_major).make_node(vectors, self.matrix, shape)


def find_batched_nodes(roots: Sequence[Node], sources: Container[Node]) -> dict[Node, Contraction | None]:
    """The nodes that depend on `sources` outside contractions, in order, each with its match."""
    dependents = find_expanded_dependents(roots, sources)
    matches = {node: _match_contraction(node, dependents, sources) for node in dependents}

    def get_operands(node: Node) -> Sequence[Node]:
        return (match.source,) if (match := matches.get(node)) else node.args if node in matches else ()

    return {node: matches[node] for node in postorder(roots, get_operands) if node in matches}


def _match_contraction(
    node: Node, dependents: Container[Node], sources: Container[Node]
) -> Contraction | None:
    if node.op is not REDUCE or node.attr[0] is not ADD or not node.dtype.is_float:
        return None
    terms, (outer, length, inner) = node.args[0], memory.get_reduction_shape(node)
    if terms.op not in (MUL, CHAIN) or terms in sources or (outer > 1) == (inner > 1):
        return None
    for matrix, view in terms.args, terms.args[::-1]:
        is_shared = matrix not in dependents and matrix not in sources and matrix.size == terms.size
        if is_shared and view.op is GATHER and view not in sources:
            source, indices, mask = view.args
            if indices.op is not STRIDED or mask is not TRUE:
                return None
            shape, strides, offset = memory.get_strided_layout(indices)
            summed_axis = int(inner == 1)
            if len(shape) == 2 and shape[summed_axis] == length and strides[1 - summed_axis] == 0:
                return Contraction(matrix, inner == 1, source, length, strides[summed_axis], offset)
    return None
