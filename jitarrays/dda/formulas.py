"""The geometry of a ray in a grid of unit cells, as composite ops.

Each takes a few scalars and then vectors of any one dimension, component by component.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from codegen.ir.dtypes import INT32
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, AND, EQ, FMA, MAXIMUM, MINIMUM, SELECT, cast, detach, reroute
from codegen.transforms.composition import composite

Nodes = Sequence[Node]

_GAUSS_NODES = 0.5 - math.sqrt(1 / 12), 0.5 + math.sqrt(1 / 12)  # on [0, 1]; exact for cubics


def _split_axes(components: Nodes, vector_count: int) -> list[Nodes]:
    """For each axis, the component of each of `vector_count` concatenated vectors."""
    dimension = len(components) // vector_count
    return [components[axis::dimension] for axis in range(dimension)]


def _is_parallel(direction: Node) -> Node:
    return EQ(ABS(1 / direction), math.inf)


def _compute_crossing(distance: Node, direction: Node, if_parallel: float) -> Node:
    """`distance / direction`, with a finite derivative, and a division that a loop can hoist."""
    is_parallel = _is_parallel(direction)
    return SELECT(is_parallel, if_parallel, distance * (1 / SELECT(is_parallel, 1, direction)))


def _remove_overshoot(position: Node, upper: Node | float) -> Node:
    """Clip the rounding errors that leave [0, upper], and keep the derivative."""
    return reroute(MINIMUM(MAXIMUM(position, 0), upper), position)


@composite("grid_ray")
def transform_ray(ray_o: Node, ray_d: Node, lower: Node, upper: Node, resolution: Node) -> Nodes:
    """One component of the origin and of the direction, in units of cells."""
    scale = resolution / (upper - lower)
    return (ray_o - lower) * scale, ray_d * scale


@composite("grid_interval")
def clip_ray(ray_max: Node, *vectors: Node) -> Nodes:
    """The start and the length of the interval inside the grid, from the origin, direction and resolution.

    Both are 0 for a ray that misses or is not finite.
    """
    entries, exits, conditions = [], [ray_max], []
    for origin, direction, resolution in _split_axes(vectors, 3):
        entries.append(_compute_crossing(SELECT(direction < 0, resolution, 0) - origin, direction, -math.inf))
        exits.append(_compute_crossing(SELECT(direction < 0, 0, resolution) - origin, direction, math.inf))
        is_between_faces = ~_is_parallel(direction) | ((origin >= 0) & (origin <= resolution))
        conditions.append(is_between_faces & (ABS(origin + direction) < math.inf) & (resolution > 0))
    start = reduce(MAXIMUM, entries)
    start = SELECT(start < 0, 0, start)
    length = reduce(MINIMUM, exits) - start
    is_hit = reduce(AND, conditions, (length > 0) & (length < math.inf))
    return SELECT(is_hit, start, 0), SELECT(is_hit, length, 0)


@composite("grid_point")
def locate_point(t: Node, origin: Node, direction: Node, resolution: Node) -> Nodes:
    """One component of a point inside the grid, and of its cell's index."""
    position = _remove_overshoot(FMA(direction, t, origin), resolution)
    return position, cast(MINIMUM(detach(position), resolution - 1), INT32)


@composite("cell_point")
def locate_in_cell(t: Node, cell: Node, origin: Node, direction: Node) -> Node:
    """One component of a point, relative to its cell."""
    return _remove_overshoot(FMA(direction, t, origin - cast(cell, t.dtype)), 1)


@composite("grid_step")
def leave_cell(t_end: Node, *vectors: Node) -> Nodes:
    """Whether the ray goes on, where it leaves the cell, and the next cell. It crosses corners in one step.

    The vectors are the cell, origin, direction and resolution.
    """
    axes = _split_axes(vectors, 4)
    crossings = [
        _compute_crossing(cast(cell + cast(direction > 0, INT32), origin.dtype) - origin, direction, math.inf)
        for cell, origin, direction, _ in axes
    ]
    t_out = reduce(lambda a, b: SELECT(b < a, b, a), crossings, t_end)  # MINIMUM would also test for NaN
    proceeds, next_cell = t_out < t_end, []
    for (cell, _, direction, resolution), crossing in zip(axes, crossings, strict=True):
        cell = SELECT(crossing <= t_out, cell + SELECT(direction > 0, constant(INT32, 1), -1), cell)
        proceeds &= (cell >= 0) & (cell < cast(resolution, INT32))
        next_cell.append(cell)
    return proceeds, t_out, *next_cell


def interpolate_corners(corners: Nodes, position: Nodes) -> Node:
    """The multilinear interpolant of `corners`, in which x varies fastest."""
    for fraction in position:
        corners = [FMA(b - a, fraction, a) for a, b in zip(corners[::2], corners[1::2], strict=True)]
    return corners[0]


@composite("cell_integral")
def integrate_cell(t_in: Node, t_out: Node, *operands: Node) -> Node:
    """The integral over `t` of the interpolant in up to 3D, from the cell, origin, direction and corners."""
    dimension = next(n for n in (1, 2, 3) if 3 * n + 2**n == len(operands))
    axes, corners, length = _split_axes(operands[: 3 * dimension], 3), operands[3 * dimension :], t_out - t_in
    values = []
    for node in _GAUSS_NODES:
        t = FMA(length, node, t_in)
        position = [FMA(direction, t, origin - cast(cell, t.dtype)) for cell, origin, direction in axes]
        values.append(interpolate_corners(corners, position))
    return (values[0] + values[1]) * (0.5 * length)
