"""Interpolation in the levels of a hash encoding, as a `Map` with one group of features for each level."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import combinations, pairwise
from typing import ClassVar, NamedTuple

from codegen.ir import memory
from codegen.ir.dtypes import INT32, UINT32, DType
from codegen.ir.elementary import COS
from codegen.ir.macros import MACRO, Macro
from codegen.ir.node import TRACKED, Node, Op, constant, make
from codegen.ir.ops import ADD, EQ, FALSE, FLOOR, FMA, MINIMUM, MOD, SELECT, TRUE, XOR, bitcast, cast, reroute
from jitarrays.arrays.parts import sum_of_products
from jitarrays.nn.operators import Map
from jitarrays.nn.storage import get_index


class Level(NamedTuple):
    """One resolution of an encoding. `offset` and `size` count vertices."""

    scale: float
    resolution: int
    offset: int
    size: int


@lru_cache(1024)
def _get_lookup_macro(dtype: DType, values: tuple[float, ...]) -> Macro:
    def expand(index: Node) -> Node:
        result = constant(dtype, values[-1])
        for i, value in enumerate(values[:-1]):
            result = SELECT(EQ(index, i), constant(dtype, value), result)
        return result

    return Macro("level parameter", expand)


def _look_up(dtype: DType, values: Sequence[float], index: Node) -> Node:
    """`values[index]`, compiled into the kernel."""
    if len(set(values)) == 1:
        return constant(dtype, values[0])
    return make(MACRO, dtype, index.size, (index,), _get_lookup_macro(dtype, tuple(values)))


@dataclass(frozen=True)
class Lattice(Map):
    """The operands are the coordinates, a mask and the table. A level that fits its size is not hashed."""

    levels: tuple[Level, ...]
    hashmap_size: int
    cell_offset: float
    smoothing: float

    combine_hashes: ClassVar[Op]

    @staticmethod
    def get_multipliers(dimension: int) -> Sequence[int]:
        """The factor of each coordinate of a vertex in its hash."""
        raise NotImplementedError

    def find_vertices(self, fractions: Sequence[Node]) -> Iterator[tuple[Sequence[Node], Node]]:
        """For each vertex around a point: whether it is one step along each axis, and its weight."""
        raise NotImplementedError

    def compute_group(self, group_index: Node, *operands: Node) -> Sequence[Node]:
        *position, active, table = operands
        dtype = position[0].dtype
        scale = _look_up(dtype, [level.scale for level in self.levels], group_index)
        scaled = [FMA(x, scale, self.cell_offset) for x in position]
        floors = list(map(FLOOR, scaled))
        cell = _Cell(self, group_index, [bitcast(cast(x, INT32), UINT32) for x in floors])
        weights, features = [], []
        for steps, weight in self.find_vertices([x - y for x, y in zip(scaled, floors, strict=True)]):
            if self.smoothing and weight.flags & TRACKED:
                weight = reroute(weight, weight - COS(weight * math.pi) * (0.5 * self.smoothing))
            # The CPU backend merges indices of the form `vertex * count + feature` into one access.
            start = cell.compute_index(steps) * get_index(self.group_size)
            indices = [start + get_index(i) if i else start for i in range(self.group_size)]
            features.append([cast(memory.gather(table, index, active), dtype) for index in indices])
            weights.append(weight)
        sums = [sum_of_products(values, weights) for values in zip(*features, strict=True)]
        return [cast(x if active is TRUE else SELECT(active, x, 0), self.dtype) for x in sums]


class _Cell:
    """The table indices of the vertices of the cell at `corner`. All are within the level, for any corner."""

    def __init__(self, lattice: Lattice, level_index: Node, corner: Sequence[Node]) -> None:
        def look_up(values: Sequence[int]) -> Node:
            return _look_up(UINT32, values, level_index)

        self._lattice, levels, dimension = lattice, lattice.levels, len(corner)
        self._offset, self._size = look_up([x.offset for x in levels]), look_up([x.size for x in levels])
        self._is_dense = [x.resolution**dimension <= x.size for x in levels]
        self._is_hashed = EQ(look_up(self._is_dense), 0)
        self._strides = [look_up([x.resolution**axis % 2**32 for x in levels]) for axis in range(dimension)]
        self._start = reduce(ADD, [x * stride for x, stride in zip(corner, self._strides, strict=True)])
        self._wrapped_start = MOD(self._start, self._size)
        self._hashes = []
        for x, multiplier in zip(corner, map(get_index, lattice.get_multipliers(dimension)), strict=True):
            self._hashes.append((low := x * multiplier, low + multiplier))

    def compute_index(self, steps: Sequence[Node]) -> Node:
        """The index of the vertex that is one step from the corner along the axes where `steps` holds."""
        if all(self._is_dense):
            return self._offset + self._compute_dense_index(steps)
        terms = [_choose(step, high, low) for step, (low, high) in zip(steps, self._hashes, strict=True)]
        index = MOD(reduce(self._lattice.combine_hashes, terms), get_index(self._lattice.hashmap_size))
        if any(self._is_dense):
            index = SELECT(self._is_hashed, index, self._compute_dense_index(steps))
        return self._offset + index

    def _compute_dense_index(self, steps: Sequence[Node]) -> Node:
        """`(start + distance) % 2**32 % size`, with no division for each vertex."""
        terms = [_choose(step, x, get_index(0)) for step, x in zip(steps, self._strides, strict=True)]
        distance = reduce(ADD, terms)
        unwrapped = self._start + distance
        index = SELECT(unwrapped < distance, unwrapped, self._wrapped_start + distance)
        return MINIMUM(MINIMUM(index, index - self._size), self._size - get_index(1))


def _choose(mask: Node, a: Node, b: Node) -> Node:
    return a if mask is TRUE else b if mask is FALSE else SELECT(mask, a, b)


@dataclass(frozen=True)
class CubicLattice(Lattice):
    """Multilinear interpolation between the 2**d corners of a cube."""

    combine_hashes = XOR
    PRIMES = 1, 2654435761, 805459861, 3674653429, 2097192037, 1434869437, 2165219737

    @staticmethod
    def get_multipliers(dimension: int) -> Sequence[int]:
        return CubicLattice.PRIMES[:dimension]

    def find_vertices(self, fractions: Sequence[Node]) -> Iterator[tuple[Sequence[Node], Node]]:
        first, *others = [((FALSE, 1 - x), (TRUE, x)) for x in fractions]
        vertices = [([step], weight) for step, weight in first]
        for axis in others:
            vertices = [
                ([*steps, step], product * weight) for step, weight in axis for steps, product in vertices
            ]
        return iter(vertices)


@dataclass(frozen=True)
class SimplexLattice(Lattice):
    """Barycentric interpolation between the d + 1 vertices of a simplex of the Kuhn triangulation."""

    combine_hashes = ADD

    @staticmethod
    def get_multipliers(dimension: int) -> Sequence[int]:
        return [pow(2531011, dimension - axis, 2**32) for axis in range(dimension)]

    def find_vertices(self, fractions: Sequence[Node]) -> Iterator[tuple[Sequence[Node], Node]]:
        ranks = [get_index(0)] * len(fractions)  # in descending order of the fractions
        for i, j in combinations(range(len(fractions)), 2):
            is_later = fractions[i] < fractions[j]
            ranks[i], ranks[j] = ranks[i] + cast(is_later, UINT32), ranks[j] + cast(~is_later, UINT32)
        ordered = [constant(fractions[0].dtype, 1)]
        for rank in map(get_index, range(len(fractions))):
            ordered.append(fractions[0])
            for own_rank, fraction in zip(ranks[1:], fractions[1:], strict=True):
                ordered[-1] = SELECT(EQ(own_rank, rank), fraction, ordered[-1])
        weights = [a - b for a, b in pairwise(ordered)] + ordered[-1:]
        return (([rank < get_index(i) for rank in ranks], weight) for i, weight in enumerate(weights))
