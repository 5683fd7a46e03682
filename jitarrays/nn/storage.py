"""The three forms in which the graph holds a cooperative vector, and the conversions between them.

`Components` has one node for each component. `LocalArray` is read and written by rolled loops, so that a
whole network fuses into one kernel. `Matrix` holds all lanes at once, so that the derivatives of a layer are
matrix products.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from codegen.ir import memory
from codegen.ir.dtypes import UINT32, DType
from codegen.ir.interleaving import interleave_by_selects
from codegen.ir.node import TRACKED, Node, common_size, constant, validate_size
from codegen.ir.ops import ADD, TRUE, broadcast, detach, reroute

# Selecting costs each element one load for each part, and scattering costs one kernel for each part.
_MAX_SELECTED_PARTS = 64


@lru_cache(4096)
def get_index(value: int) -> Node:
    """A shared uint32 constant."""
    return constant(UINT32, value)


def combine_flags(operands: Sequence[Node | Storage]) -> int:
    """The union of the flags of `operands`."""
    flags = 0
    for operand in operands:
        flags |= operand.flags
    return flags


def interleave_rows(parts: Sequence[Node], row_count: int, lane_count: int) -> Node:
    """The (row_count, len(parts), lane_count) array of `parts`, each of shape (row_count, lane_count)."""
    part_count, part_size = len(parts), row_count * lane_count
    if part_count == 1:
        return broadcast(parts[0], part_size)
    scattered = constant(parts[0].dtype, 0, validate_size(part_count * part_size))
    if part_count > _MAX_SELECTED_PARTS or combine_flags(parts) & TRACKED:
        for i, part in enumerate(parts):
            layout = (row_count, lane_count), (part_count * lane_count, 1), i * lane_count
            scattered = memory.scatter(scattered, part, memory.strided(*layout), TRUE, ADD, unique=True)
    if part_count > _MAX_SELECTED_PARTS:
        return scattered
    selected = interleave_by_selects(list(map(detach, parts)), row_count, lane_count)
    # The transpose of the scatters is one view for each part, which fuses with its users.
    return reroute(selected, scattered) if scattered.flags & TRACKED else selected


class Storage:
    """`width` values of `dtype` for each of `size` lanes."""

    dtype: DType
    width: int
    size: int
    flags: int

    @property
    def components(self) -> Sequence[Node]:
        """One node for each component."""
        raise NotImplementedError

    def detach(self) -> Storage:
        """The same values without derivatives."""
        raise NotImplementedError

    @cached_property
    def local_array(self) -> Node:
        """The local array of the components."""
        array = memory.make_local(self.dtype, self.width)
        for i, component in enumerate(self.components):
            array = memory.write(array, component, get_index(i), TRUE)
        return array

    @cached_property
    def matrix(self) -> Node:
        """The flat matrix of shape (width, size)."""
        return interleave_rows(self.components, 1, self.size)

    def repeat_rows(self, row_count: int, lane_count: int) -> Node:
        """The matrix in shape (row_count, lane_count), with each row repeated `row_count // width` times."""
        shape = self.width, row_count // self.width, lane_count
        return memory.view(self.matrix, shape, (self.size, 0, int(self.size > 1)))


@dataclass(eq=False)
class Components(Storage):
    """A node for each component."""

    nodes: Sequence[Node]

    def __post_init__(self) -> None:
        self.dtype, self.width = self.nodes[0].dtype, len(self.nodes)
        self.size, self.flags = common_size(self.nodes, "CoopVec"), combine_flags(self.nodes)

    @property
    def components(self) -> Sequence[Node]:
        return self.nodes

    def detach(self) -> Storage:
        return Components(list(map(detach, self.nodes))) if self.flags & TRACKED else self


class LocalArray(Storage):
    """A local array."""

    def __init__(self, array: Node, width: int) -> None:
        self.local_array, self.width = array, width
        self.dtype, self.size, self.flags = array.dtype, array.size, array.flags

    @property
    def components(self) -> Sequence[Node]:
        return [memory.read(self.local_array, get_index(i), TRUE) for i in range(self.width)]

    def detach(self) -> Storage:
        return Components(self.components).detach() if self.flags & TRACKED else self


class Matrix(Storage):
    """A flat matrix of shape (width, size).

    If `fused` is given, it supplies the values, and only derivatives evaluate the matrix.
    """

    def __init__(self, matrix: Node, width: int, fused: Storage | None = None) -> None:
        self.matrix, self.width, self.fused = matrix, width, fused
        self.dtype, self.size, self.flags = matrix.dtype, matrix.size // width, matrix.flags

    @property
    def components(self) -> Sequence[Node]:
        rows = [memory.view(self.matrix, (self.size,), (1,), i * self.size) for i in range(self.width)]
        return list(map(reroute, self.fused.components, rows)) if self.fused else rows

    def detach(self) -> Storage:
        return self.fused or Matrix(detach(self.matrix), self.width)
