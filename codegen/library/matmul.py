"""The batched matrix product."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import FLOAT32
from codegen.ir.memory import LibraryCall
from codegen.ir.node import MAX_SIZE, TRACKED, Node
from codegen.ir.ops import ADD, FMA, broadcast, cast, detach, reroute
from codegen.ir.records import is_record_shape

# Many short rows times tiny matrices are elementwise work.
_MIN_FUSED_ROWS = 64
_MAX_FUSED_LENGTH = 5


class MatmulShape(NamedTuple):
    """`batch` products of a (rows, K) and a (K, columns) matrix. None of the four is zero."""

    batch: int
    rows: int
    k_size: int
    columns: int


@dataclass(frozen=True)
class Matmul(LibraryCall):
    """`a[i] @ b[i]` for each matrix of a batch, all in C order and of one integer or float type.

    The operands are `a`, `b` and the four extents of a `MatmulShape`. The matrices of a transposed
    operand are stored as (k_size, rows) for `a`, and as (columns, k_size) for `b`.
    """

    transpose_a: bool = False
    transpose_b: bool = False
    has_lanes: bool = False  # each column of `b` is a lane, which if discarded adds no gradient to `a`
    skips_zero_lanes: bool = False  # it is that gradient: see `recompute_without_zero_lanes`

    def reference(self, *operands: Any, out: Any = None) -> Any:
        """The products, by NumPy's BLAS, which reads transposed operands where they are."""
        a, b, batch, rows, k_size, columns = operands
        a = a.reshape(batch, k_size, rows).mT if self.transpose_a else a.reshape(batch, rows, k_size)
        b = b.reshape(batch, columns, k_size).mT if self.transpose_b else b.reshape(batch, k_size, columns)
        with np.errstate(all="ignore"):
            result = np.matmul(a, b, out=out if out is None else out.reshape(batch, rows, columns)).reshape(
                -1
            )
        if self.skips_zero_lanes:
            self.recompute_without_zero_lanes(result, *operands)
        return result

    def recompute_without_zero_lanes(self, result: Any, a: Any, b: Any, *shape: int) -> None:
        """If `result` is not finite, compute it again without the lanes (columns) in which `a` is 0.

        Masking `b` beforehand would cost each training step two more passes over the activations.
        """
        if not np.isfinite(result).all():
            a, b = (x.reshape(shape[0], -1, shape[2]) for x in (a, b))
            with np.errstate(all="ignore"):
                result[:] = (a @ np.where(a.any(axis=1, keepdims=True), b, 0).mT).reshape(-1)

    def make_node(self, a: Node, b: Node, shape: MatmulShape) -> Node:
        """The node of the products. Narrow floats are multiplied and summed in float32."""
        if a.dtype.is_low_precision:
            return cast(self.make_node(cast(a, FLOAT32), cast(b, FLOAT32), shape), a.dtype)
        batch, rows, k_size, columns = shape
        operands = broadcast(a, batch * rows * k_size), broadcast(b, batch * k_size * columns)
        call = self(a.dtype, batch * rows * columns, operands, shape)
        if self.skips_zero_lanes:
            return call
        if batch * rows >= _MIN_FUSED_ROWS and max(k_size, columns) <= _MAX_FUSED_LENGTH:
            multiply = self._multiply_elementwise
        elif self == Matmul(transpose_a=True) and _has_small_outer_products(shape):
            multiply = _sum_outer_products
        else:
            return call
        value = multiply(detach(operands[0]), detach(operands[1]), shape)
        return reroute(value, call) if call.flags & TRACKED else value

    def _multiply_elementwise(self, a: Node, b: Node, shape: MatmulShape) -> Node:
        """The products with a lane for each element, which fills the vectors and fuses with its users."""
        batch, rows, k_size, columns = shape
        a_row, a_k_stride = (1, rows) if self.transpose_a else (k_size, 1)
        b_k_stride, b_column = (1, k_size) if self.transpose_b else (columns, 1)
        axes = batch, rows, columns
        lefts = [memory.view(a, axes, (rows * k_size, a_row, 0), k * a_k_stride) for k in range(k_size)]
        rights = [
            memory.view(b, axes, (k_size * columns, 0, b_column), k * b_k_stride) for k in range(k_size)
        ]
        total = lefts[0] * rights[0]
        for left, right in zip(lefts[1:], rights[1:], strict=True):
            total = FMA(left, right, total)
        return total

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The tangent of the products."""
        (a, b), (of_a, of_b), shape = node.args[:2], tangents[:2], _get_shape(node)
        left = None if of_a is None else self.make_node(of_a, b, shape)
        right = None if of_b is None else self.make_node(a, of_b, shape)
        return left + right if left and right else left or right

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The cotangents of `a` and `b`, each stored as its operand is."""
        (a, b), (batch, rows, k_size, columns) = node.args[:2], _get_shape(node)
        flip_a, flip_b = self.transpose_a, self.transpose_b
        if flip_a:
            of_a = Matmul(flip_b, True).make_node(b, cotangent, MatmulShape(batch, k_size, columns, rows))
        else:
            library_call = Matmul(False, not flip_b, skips_zero_lanes=self.has_lanes)
            of_a = library_call.make_node(cotangent, b, MatmulShape(batch, rows, columns, k_size))
        if flip_b:
            of_b = Matmul(True, flip_a).make_node(cotangent, a, MatmulShape(batch, columns, rows, k_size))
        else:
            of_b = Matmul(not flip_a, False).make_node(
                a, cotangent, MatmulShape(batch, k_size, rows, columns)
            )
        return [of_a if needs_gradient[0] else None, of_b if needs_gradient[1] else None]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node:
        """The products of all examples. A matrix that they share is multiplied by all others at once."""
        (a, b), (batch, rows, k_size, columns) = operands[:2], _get_shape(node)
        flip_a, flip_b = self.transpose_a and rows > 1, self.transpose_b and columns > 1
        if batch == 1 and a and not b:
            a = _transpose(a, batch_size, k_size, rows) if flip_a else a
            return Matmul(False, flip_b).make_node(
                a, node.args[1], MatmulShape(1, batch_size * rows, k_size, columns)
            )
        if batch == 1 and b and not a:
            b = b if flip_b else _transpose(b, batch_size, k_size, columns)
            shape = MatmulShape(1, batch_size * columns, k_size, rows)
            return _transpose(
                Matmul(False, not flip_a).make_node(b, node.args[0], shape), batch_size, columns, rows
            )
        a, b = (x or memory.tile(own, batch_size) for x, own in zip((a, b), node.args, strict=False))
        if k_size == 1:  # outer products, which can fuse
            lengths = batch_size * batch, rows, columns
            return memory.view(a, lengths, (rows, 1, 0)) * memory.view(b, lengths, (columns, 0, 1))
        return self.make_node(a, b, MatmulShape(batch_size * batch, rows, k_size, columns))

    def unroll(self, *operands: Any) -> list[Node]:
        """The elements of the products, as chains of multiply-adds."""
        a, b, batch, rows, k_size, columns = operands
        left = _index_matrices(batch, rows, k_size, self.transpose_a)
        right = _index_matrices(batch, k_size, columns, self.transpose_b).mT
        elements = []
        for k, i, j in np.ndindex(batch, rows, columns):
            total = a[left[k, i, 0]] * b[right[k, j, 0]]
            for m, n in zip(left[k, i, 1:], right[k, j, 1:], strict=True):
                total = FMA(a[m], b[n], total)
            elements.append(total)
        return elements


def _has_small_outer_products(shape: MatmulShape) -> bool:
    batch, rows, k_size, columns = shape
    return batch == 1 and is_record_shape(k_size, rows * columns) and k_size * rows * columns <= MAX_SIZE


def _sum_outer_products(a: Node, b: Node, shape: MatmulShape) -> Node:
    """`a.T @ b` for two long arrays of short records, as a reduction that fuses with what computes them."""
    _, rows, k_size, columns = shape
    axes = k_size, rows, columns
    products = memory.view(a, axes, (rows, 1, 0)) * memory.view(b, axes, (columns, 0, 1))
    return memory.reduce(ADD, products, (1, k_size, rows * columns))


def _index_matrices(batch: int, rows: int, columns: int, is_transposed: bool) -> Any:
    """Where each element of a batch of matrices is stored."""
    indices = np.arange(batch * rows * columns)
    return (
        indices.reshape(batch, columns, rows).mT if is_transposed else indices.reshape(batch, rows, columns)
    )


def _transpose(matrices: Node, batch: int, rows: int, columns: int) -> Node:
    return memory.view(matrices, (batch, columns, rows), (rows * columns, 1, columns))


def _get_shape(node: Node) -> MatmulShape:
    return MatmulShape(*(length.attr for length in node.args[2:]))
