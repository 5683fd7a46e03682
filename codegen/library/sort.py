"""Sorting along the middle axis of an array of shape (outer, length, inner). NaN counts as the largest."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32, UINT64, to_signed, to_unsigned
from codegen.ir.memory import LibraryCall
from codegen.ir.node import TRACKED, Node, constant, extent
from codegen.ir.ops import NE, SELECT, bitcast, cast, detach, reroute
from codegen.ir.records import is_record_shape
from codegen.library.join import interleave_nodes, join_nodes

Shape = tuple[int, int, int]

_MAX_NETWORK_LENGTH = 27  # a 3 x 3 x 3 window


@dataclass(frozen=True)
class Sort(LibraryCall):
    """The elements in order. The operands are the array and the three extents of its shape."""

    descending: bool = False

    def reference(self, *operands: Any, out: Any = None) -> Any:
        """The sorted elements."""
        values, *shape = operands
        result = np.empty_like(values) if out is None else out
        result[:] = values
        rows = result.reshape(shape)
        rows.sort(axis=1)
        if self.descending:
            rows[:] = rows[:, ::-1]
        return result

    def make_node(self, x: Node, shape: Shape) -> Node:
        """The node of the sorted elements of `x`."""
        if x.size == 0 or shape[1] == 1:
            return x
        if x.dtype.is_low_precision:
            return cast(self.make_node(cast(x, FLOAT32), shape), x.dtype)
        call = self(x.dtype, x.size, (x,), shape)
        outer, length, inner = shape
        if length > _MAX_NETWORK_LENGTH or not is_record_shape(outer * inner) or x.dtype is BOOL:
            return call
        value = self._sort_by_network(detach(x), shape)
        return reroute(value, call) if call.flags & TRACKED else value

    def _sort_by_network(self, x: Node, shape: Shape) -> Node:
        """Sort a short line in each lane."""
        outer, length, inner = shape
        values = memory.unstack_axis(x, shape)
        for i, j in _list_comparators(length):
            a, b = values[i], values[j]
            swaps = (b < a) | NE(a, a) if x.dtype.is_float else b < a
            values[i], values[j] = SELECT(swaps, b, a), SELECT(swaps, a, b)
        values = values[::-1] if self.descending else values
        return interleave_nodes(values) if inner == 1 else join_nodes(values, outer)

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The tangent, moved as the elements are."""
        return tangents[0] and memory.gather(tangents[0], self._find_source_indices(node))

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The cotangent, moved back."""
        zeros = constant(node.dtype, 0, node.size)
        return [memory.scatter(zeros, cotangent, self._find_source_indices(node), unique=True)]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node:
        """The sorted elements of all examples."""
        outer, length, inner = (x.attr for x in node.args[1:])
        assert operands[0]
        return self.make_node(operands[0], (batch_size * outer, length, inner))

    def _find_source_indices(self, node: Node) -> Node:
        x, outer, length, inner = node.args
        shape = outer.attr, length.attr, inner.attr
        return to_flat_indices(argsort(x, shape, self.descending), shape)


def _list_comparators(length: int) -> Iterator[tuple[int, int]]:
    """The pairs of indices in Batcher's odd-even merge sort."""
    for level in range((length - 1).bit_length()):
        run_length = 1 << level
        for distance in (run_length >> i for i in range(level + 1)):
            for start in range(distance % run_length, length - distance, 2 * distance):
                for i in range(start, min(start + distance, length - distance)):
                    if i // (2 * run_length) == (i + distance) // (2 * run_length):
                        yield i, i + distance


def get_axis_coordinates(shape: Shape) -> Node:
    """Where each element lies along the middle axis."""
    return memory.strided(shape, (0, 1, 0))


def to_flat_indices(coordinates: Node, shape: Shape) -> Node:
    """The flat indices of `coordinates` along the middle axis. They have the same `outer` and `inner`."""
    outer, length, inner = shape
    origins = memory.strided((outer, coordinates.size // (outer * inner), inner), (length * inner, 0, 1))
    return origins + coordinates * extent(inner)


def argsort(x: Node, shape: Shape, descending: bool = False) -> Node:
    """The coordinate along the middle axis that each sorted element had. Equal elements keep their order.

    A word with 32 bits of the key above the coordinate sorts stably by any method, and several times
    faster than pairs do. Wider keys take two such passes, the low half first.
    """
    if x.size == 0:
        return constant(UINT32, 0, 0)
    key = ~_to_ordered_bits(x) if descending else _to_ordered_bits(x)

    def by(digit: Node) -> Node:
        return cast(
            Sort().make_node(cast(digit, UINT64) << 32 | cast(get_axis_coordinates(shape), UINT64), shape),
            UINT32,
        )

    coordinates = by(key)
    if key.dtype is UINT64:
        high = memory.gather(key, to_flat_indices(coordinates, shape)) >> 32
        coordinates = memory.gather(coordinates, to_flat_indices(by(high), shape))
    return coordinates


def _to_ordered_bits(x: Node) -> Node:
    """Unsigned integers that compare as the elements do."""
    if x.dtype.kind in "bu":
        return x
    if x.dtype.is_low_precision:
        x = cast(x, FLOAT32)
    word, top = to_unsigned(x.dtype), 1 << x.dtype.bits - 1
    if not x.dtype.is_float:
        return bitcast(x, word) ^ top
    bits = bitcast(x + 0.0, to_signed(x.dtype))  # the sum makes both zeros one
    return SELECT(NE(x, x), -1, bitcast(bits ^ (bits >> x.dtype.bits - 1 | top), word))
