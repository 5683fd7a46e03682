"""Constant sparse matrices that multiply one axis of an array.

A product is one node, whose taps are unrolled when a plan is made. Its derivative is the product with the
transposed matrix, so derivatives of every order gather and none scatters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import BOOL, UINT32, DType
from codegen.ir.macros import MACRO, Macro
from codegen.ir.node import TRACKED, Node, constant, extent, make, scalar
from jitarrays.tensors.tensor import upload_node

MAX_UNROLLED_TAPS = 64

# (tap number, source, base index, row coordinate, *the matrix's operands) -> (weight, source element)
TapReader = Callable[..., tuple[Node, Node]]


class Layout(NamedTuple):
    """An array of shape (outer, axis length, inner) on a backend, and how to generate its kernel."""

    outer: int
    inner: int
    backend: str
    is_symbolic: bool

    @property
    def folded(self) -> int:
        """How many inner elements count as rows of the matrix. A short inner axis would leave lanes idle."""
        return self.inner if self.inner < memory.LONG_ROW else 1

    def make_indices(self, length: int, outer_stride: int, row_stride: int, inner_stride: int) -> Node:
        """Strided indices over an axis of `length`, into which a short inner axis is folded."""
        shape = self.outer, length * self.folded, self.inner // self.folded
        return memory.shared_strided(shape, (outer_stride, row_stride, inner_stride), 0)


class SparseMatrix:
    """A matrix with at most `tap_count` nonzero elements in each row."""

    read_tap: TapReader

    def __init__(self, row_count: int, column_count: int, tap_count: int) -> None:
        self.row_count, self.column_count, self.tap_count = row_count, column_count, tap_count
        self._operands: dict[Any, Sequence[Node]] = {}

    @cached_property
    def transposed(self) -> SparseMatrix:
        """The transpose."""
        return self._transpose()

    def _transpose(self) -> SparseMatrix:
        raise NotImplementedError

    def _make_operands(self, layout: Layout, dtype: DType) -> Sequence[Node]:
        raise NotImplementedError

    def _get_operands(self, layout: Layout, dtype: DType) -> Sequence[Node]:
        if (key := (layout, dtype)) not in self._operands:
            if len(self._operands) >= 8:
                self._operands.clear()
            base = layout.make_indices(self.row_count, self.column_count * layout.inner, 0, 1)
            self._operands[key] = base, *self._make_operands(layout, dtype)
        return self._operands[key]

    def multiply(self, source: Node, layout: Layout) -> Node:
        """The product along the middle axis of `source`."""
        dtype, size = source.dtype, layout.outer * self.row_count * layout.inner
        values = ops.broadcast(ops.detach(source), layout.outer * self.column_count * layout.inner)
        operands = memory.require_concrete(values, "filter"), *self._get_operands(layout, dtype)
        if layout.is_symbolic or self.tap_count > MAX_UNROLLED_TAPS:

            def add_tap(state: Sequence[Node]) -> Sequence[Node]:
                _, tap, total = state
                return (
                    tap + 1 < extent(self.tap_count),
                    tap + 1,
                    ops.FMA(*self.read_tap(tap, *operands), total),
                )

            initial = constant(BOOL, True), constant(UINT32, 0), constant(dtype, 0)
            result = ops.detach(loops.build_loop(initial, ["lanes"] * 3, size, add_tap)[2])
        else:
            result = make(MACRO, dtype, size, operands, _get_macro(self.read_tap, self.tap_count))
        if not source.flags & TRACKED:
            return result
        return ops.reroute(result, _ProductRule(self, layout)(dtype, size, [source]))


@cache
def _get_macro(read_tap: TapReader, tap_count: int) -> Macro:
    def add_taps(*operands: Node) -> Node:
        total = ops.MUL(*read_tap(constant(UINT32, 0), *operands))
        for tap in range(1, tap_count):
            total = ops.FMA(*read_tap(constant(UINT32, tap), *operands), total)
        return total

    return Macro(f"filter{tap_count}", add_taps)


@dataclass(frozen=True)
class _ProductRule(memory.LibraryCall):
    """The derivatives of a product. Its node is the second operand of a `reroute`, and so never runs."""

    matrix: SparseMatrix
    layout: Layout

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        return tangents[0] and self.matrix.multiply(tangents[0], self.layout)

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        return [self.matrix.transposed.multiply(cotangent, self.layout)]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node | None:
        layout = self.layout._replace(outer=batch_size * self.layout.outer)
        return operands[0] and self.matrix.multiply(operands[0], layout)


def _upload(values: NDArray[Any], dtype: DType, layout: Layout) -> Node:
    return upload_node(np.ascontiguousarray(values, dtype.numpy).ravel(), dtype, layout.backend)


class ToeplitzMatrix(SparseMatrix):
    """Row `i` has `weights[k]` in column `i + first_column + k`, if that exists."""

    def __init__(self, row_count: int, column_count: int, weights: NDArray[Any], first_column: int) -> None:
        start = max(0, 1 - row_count - first_column)  # earlier and later taps are outside in every row
        self.weights, self.first_column = weights[start : column_count - first_column], first_column + start
        super().__init__(row_count, column_count, len(self.weights))

    def _transpose(self) -> SparseMatrix:
        first_column = 1 - self.tap_count - self.first_column
        return ToeplitzMatrix(self.column_count, self.row_count, self.weights[::-1], first_column)

    def _make_operands(self, layout: Layout, dtype: DType) -> Sequence[Node]:
        inner = layout.inner
        row = layout.make_indices(self.row_count, 0, inner // layout.folded, 0)
        numbers = self.first_column * inner % 2**32, inner, self.column_count * inner
        return row, _upload(self.weights, dtype, layout), *(scalar(UINT32, number) for number in numbers)

    @staticmethod
    def read_tap(tap: Node, source: Node, *operands: Node) -> tuple[Node, Node]:
        """A negative offset wraps around, and so fails the same test as one that is too large."""
        base, row, weights, first_offset, stride, limit = operands
        offset = row + (first_offset + tap * stride)
        return memory.gather(weights, tap), memory.gather(source, base + offset, offset < limit)


class EllpackMatrix(SparseMatrix):
    """Tables of shape (tap_count, row_count) hold the column and the weight of each element.

    Short rows are padded with zero weights. Elements in the same column add up.
    """

    def __init__(self, column_count: int, columns: NDArray[Any], weights: NDArray[Any]) -> None:
        super().__init__(weights.shape[1], column_count, len(weights))
        self.columns, self.weights = columns, weights

    def _transpose(self) -> SparseMatrix:
        keys = (self.columns.astype(np.int64) * self.row_count + np.arange(self.row_count))[self.weights != 0]
        order = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        rows, columns = np.divmod(keys[order[starts]], self.row_count)
        taps = np.arange(len(rows)) - np.searchsorted(rows, rows)
        shape = int(taps.max(initial=0)) + 1, self.column_count
        column_table, weight_table = np.zeros(shape, np.uint32), np.zeros(shape)
        column_table[taps, rows] = columns
        weight_table[taps, rows] = np.add.reduceat(self.weights[self.weights != 0][order], starts)
        # Padding repeats the last column of its row, so that the gathers of adjacent rows stay close.
        return EllpackMatrix(self.row_count, np.maximum.accumulate(column_table), weight_table)

    def _make_operands(self, layout: Layout, dtype: DType) -> Sequence[Node]:
        offsets = self.columns[..., None] * layout.inner + np.arange(layout.folded, dtype=np.uint32)
        return (
            layout.make_indices(self.row_count, 0, 1, 0),
            _upload(np.repeat(self.weights.astype(dtype.numpy), layout.folded), dtype, layout),
            _upload(offsets, UINT32, layout),
            scalar(UINT32, self.row_count * layout.folded),
        )

    @staticmethod
    def read_tap(tap: Node, source: Node, *operands: Node) -> tuple[Node, Node]:
        """Padding is masked, so that it does not multiply an infinity by zero."""
        base, row, weights, offsets, table_stride = operands
        index = row + tap * table_stride
        weight, value = (
            memory.gather(weights, index),
            memory.gather(source, base + memory.gather(offsets, index)),
        )
        return weight, ops.SELECT(ops.NE(weight, 0), value, 0)


class DiagonalMatrix(SparseMatrix):
    """Scales each row. Its product is elementwise, so it fuses with the filter before it."""

    def __init__(self, diagonal: NDArray[Any]) -> None:
        super().__init__(len(diagonal), len(diagonal), 1)
        self.diagonal = diagonal

    def _make_operands(self, layout: Layout, dtype: DType) -> Sequence[Node]:
        factors = _upload(np.repeat(self.diagonal, layout.folded), dtype, layout)
        return factors, layout.make_indices(self.row_count, 0, 1, 0)

    def multiply(self, source: Node, layout: Layout) -> Node:
        """The product along the middle axis of `source`."""
        return source * memory.gather(*self._get_operands(layout, source.dtype)[1:])
