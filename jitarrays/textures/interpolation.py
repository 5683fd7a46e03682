"""Nearest, linear and cubic lookups in one grid. Each gives a node for each channel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from codegen.ir.node import Node
from codegen.ir.ops import FMA, cast
from jitarrays.arrays.parts import sum_of_products
from jitarrays.textures.addressing import combine_indices, find_nearest, find_taps, get_constant
from jitarrays.textures.options import WrapMode

Nodes = Sequence[Node]

# For each derivative order and each tap, the coefficients of the cubic B-spline's weight, times 6.
_SPLINE = (
    ((-1, 3, -3, 1), (3, -6, 0, 4), (-3, 3, 3, 1), (1, 0, 0, 0)),
    ((-3, 6, -3), (9, -12, 0), (-9, 6, 3), (3, 0, 0)),
    ((-6, 6), (18, -12), (-18, 6), (6, 0)),
)


class Grid(NamedTuple):
    """One MIP level, which may differ by lane."""

    read: Callable[[Node, Node], list[Node]]  # (linear texel index, mask) -> the decoded channels
    resolution: Nodes  # uint32, in the order x, y, z
    wrap_mode: WrapMode


def fetch_taps(grid: Grid, position: Nodes, mask: Node, tap_count: int = 2) -> tuple[list[Nodes], Nodes]:
    """The channels of each texel around `position`, with x varying fastest, and each axis's fraction."""
    read, resolution, mode = grid
    axes = [find_taps(x, n, mode, tap_count) for x, n in zip(position, resolution, strict=True)]
    taps, fractions = zip(*axes, strict=True)
    return [read(index, mask) for index in combine_indices(taps, resolution)], fractions


def lerp(a: Node, b: Node, fraction: Node) -> Node:
    """Linear interpolation that is exact where `a` equals `b`."""
    return FMA(b - a, fraction, a)


def sample_nearest(grid: Grid, position: Nodes, mask: Node) -> Nodes:
    """The texel that contains `position`."""
    read, resolution, mode = grid
    taps = [[find_nearest(x, n, mode)] for x, n in zip(position, resolution, strict=True)]
    return read(combine_indices(taps, resolution)[0], mask)


def sample_linear(grid: Grid, position: Nodes, mask: Node) -> Nodes:
    """The multilinear interpolant."""
    texels, fractions = fetch_taps(grid, position, mask)
    for fraction in fractions:
        pairs = zip(texels[::2], texels[1::2], strict=True)
        texels = [[lerp(a, b, fraction) for a, b in zip(*pair, strict=True)] for pair in pairs]
    return texels[0]


def sample_cubic(grid: Grid, position: Nodes, mask: Node, max_order: int) -> dict[tuple[int, ...], Nodes]:
    """The cubic B-spline and its derivatives up to `max_order`, keyed by the order along each axis."""
    texels, fractions = fetch_taps(grid, position, mask, 4)
    partials: dict[tuple[int, ...], list[Nodes]] = {(): texels}
    for fraction, resolution in zip(fractions, grid.resolution, strict=True):
        weights = [_compute_spline_weights(fraction, resolution, order) for order in range(max_order + 1)]
        partials = {
            (*orders, order): _contract(values, weights[order])
            for orders, values in partials.items()
            for order in range(max_order + 1 - sum(orders))
        }
    return {orders: values[0] for orders, values in partials.items()}


def _compute_spline_weights(fraction: Node, resolution: Node, order: int) -> Nodes:
    weights = []
    for coefficients in _SPLINE[order]:
        weight = get_constant(fraction.dtype, coefficients[0] / 6)
        for coefficient in coefficients[1:]:
            weight = FMA(weight, fraction, get_constant(fraction.dtype, coefficient / 6))
        weights.append(weight)
    for _ in range(order):  # the chain rule, from texels to the unit cube
        scale = cast(resolution, fraction.dtype)
        weights = [weight * scale for weight in weights]
    return weights


def _contract(texels: Sequence[Nodes], weights: Nodes) -> list[Nodes]:
    """Sum out the fastest axis."""
    rows = [texels[start : start + 4] for start in range(0, len(texels), 4)]
    return [[sum_of_products(channel, weights) for channel in zip(*row, strict=True)] for row in rows]
