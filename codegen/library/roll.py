"""Cyclic shifts. Their values are gathers, and so are their derivatives in both modes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.memory import LibraryCall
from codegen.ir.node import TRACKED, Node, extent, scalar
from codegen.ir.ops import SELECT, broadcast, detach, reroute

_MIN_RULE_SIZE = 256  # a smaller array may be unrolled, and the scatter in its gradient costs little


@dataclass(frozen=True)
class Roll(LibraryCall):
    """Shifts along `axes`, which rise. The operands are the array, its shape and a shift for each of `axes`.

    Its node never runs. It only supplies the derivative rules, as the transpose of a gather is a scatter.
    """

    axes: tuple[int, ...]

    def make_node(self, x: Node, shape: Sequence[int], shifts: Sequence[int]) -> Node:
        """The node of the shifted `x`. Each shift is from 0 to below the length of its axis."""
        x = broadcast(x, math.prod(shape))
        if x.flags != TRACKED or x.size < _MIN_RULE_SIZE:
            return self._gather(x, shape, shifts)
        return reroute(self._gather(detach(x), shape, shifts), self(x.dtype, x.size, [x], [*shape, *shifts]))

    def _gather(self, x: Node, shape: Sequence[int], shifts: Sequence[int]) -> Node:
        """Where an index wraps round within a vector, two masked unit-stride loads replace a gather."""
        last = self.axes[-1]
        inner = math.prod(shape[last + 1 :])
        is_within_vectors = inner < memory.LONG_ROW <= shape[last] * inner
        if is_within_vectors:
            shape, shifts = [*shape[:last], shape[last] * inner], [*shifts[:-1], shifts[-1] * inner]
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        indices = memory.strided(shape, [0 if axis in self.axes else x for axis, x in enumerate(strides)])
        for axis, shift in zip(self.axes, shifts, strict=True):
            coordinate = memory.strided(shape, [int(i == axis) for i in range(len(shape))])
            length, distance = extent(shape[axis]), scalar(UINT32, shift)
            wraps = coordinate < distance
            if is_within_vectors and axis == last:
                indices = indices + coordinate - distance
                return SELECT(
                    wraps, memory.gather(x, indices + length, wraps), memory.gather(x, indices, ~wraps)
                )
            coordinate = SELECT(wraps, coordinate + length, coordinate) - distance
            indices = indices + (coordinate if strides[axis] == 1 else coordinate * extent(strides[axis]))
        return memory.gather(x, indices)

    def _get_extents(self, node: Node) -> tuple[list[int], list[int]]:
        extents = [x.attr for x in node.args[1:]]
        return extents[: -len(self.axes)], extents[-len(self.axes) :]

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The shifted tangent."""
        return tangents[0] and self.make_node(tangents[0], *self._get_extents(node))

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The cotangent, shifted back."""
        shape, shifts = self._get_extents(node)
        return [
            self.make_node(cotangent, shape, [-x % shape[i] for i, x in zip(self.axes, shifts, strict=True)])
        ]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node | None:
        """The same shifts with one more leading axis."""
        shape, shifts = self._get_extents(node)
        return operands[0] and Roll(tuple(i + 1 for i in self.axes)).make_node(
            operands[0], [batch_size, *shape], shifts
        )
