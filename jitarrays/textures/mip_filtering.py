"""Lookups across MIP levels: at a level of detail, and over an anisotropic footprint."""

from __future__ import annotations

from typing import NamedTuple

from codegen.ir import loops, memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.elementary import LOG2
from codegen.ir.node import TRACKED, Node, common_size
from codegen.ir.ops import (
    ABS,
    CEIL,
    FLOOR,
    FMA,
    FMAX,
    FMIN,
    MAXIMUM,
    MINIMUM,
    NE,
    SELECT,
    SQRT,
    both,
    cast,
    detach,
)
from jitarrays.arrays.parts import sum_of_products
from jitarrays.textures.addressing import get_constant, saturate
from jitarrays.textures.interpolation import Nodes, lerp
from jitarrays.textures.level import Level
from jitarrays.textures.options import MipFilter, Options


class MipSampler(NamedTuple):
    """All levels of a texture."""

    base: Level  # level 0, within the concatenated levels
    offsets: Node  # the index of the first texel of each level
    last_level: Node
    options: Options

    def sample_lod(self, position: Nodes, lod: Node, mask: Node) -> Nodes:
        """The lookup at a fractional level, which is clamped to those that exist."""
        return self._blend_levels(*self._select_levels(detach(lod)), position, mask)

    def _select_levels(self, lod: Node) -> tuple[list[Level], Node]:
        """The one or two levels around `lod`, and the weight of the second."""
        last = self.last_level
        lod = MINIMUM(MAXIMUM(lod, get_constant(lod.dtype, 0)), cast(last, lod.dtype))
        if self.options.mip_filter is MipFilter.Nearest:
            return [self._get_level(cast(lod + 0.5, UINT32))], lod
        level = cast(lod, UINT32)  # 0 for NaN
        return [self._get_level(level), self._get_level(MINIMUM(level + 1, last))], lod - FLOOR(lod)

    def _get_level(self, index: Node) -> Level:
        resolution = [MAXIMUM(n >> index, get_constant(UINT32, 1)) for n in self.base.resolution]
        return self.base._replace(offset=memory.gather(self.offsets, index), resolution=resolution)

    def _blend_levels(self, levels: list[Level], fraction: Node, position: Nodes, mask: Node) -> Nodes:
        filter_mode = self.options.filter_mode
        fine = levels[0].sample(filter_mode, position, mask)
        if len(levels) == 1:
            return fine
        is_between = NE(fraction, 0)  # lets a magnified region skip the second level
        coarse = levels[1].sample(filter_mode, position, both(mask, is_between))
        return [SELECT(is_between, lerp(a, b, fraction), a) for a, b in zip(fine, coarse, strict=True)]

    def sample_footprint(self, position: Nodes, ddx: Nodes, ddy: Nodes, mask: Node) -> Nodes:
        """The mean of up to `max_aniso` lookups along the major axis of the ellipse of `ddx` and `ddy`."""
        dtype, max_aniso = position[0].dtype, int(self.options.max_aniso)
        major, minor, axis = _find_ellipse(ddx, ddy, [cast(n, dtype) for n in self.base.resolution])
        if max_aniso == 1:
            return self.sample_lod(position, LOG2(major), mask)
        tap_count = FMAX(FMIN(CEIL(major / minor), max_aniso), 1)
        step = 1 / tap_count
        levels, fraction = self._select_levels(LOG2(MAXIMUM(major * step, minor)))

        lane_count = common_size((*position, tap_count, mask), "eval_filtered")
        with loops.open_body() as bit:
            active, tap = loops.make_state(bit, BOOL, lane_count), loops.make_state(bit, UINT32, lane_count)
            shift = FMA(cast(tap, dtype) + 0.5, step, -0.5)
            tap_position = [FMA(direction, shift, x) for direction, x in zip(axis, position, strict=True)]
            values = self._blend_levels(levels, fraction, tap_position, active)
            sums = [loops.make_state(bit, dtype, lane_count, tracked=bool(x.flags & TRACKED)) for x in values]
            next_tap = tap + 1
            rows = [
                (active, mask, next_tap < cast(tap_count, UINT32)),
                (tap, get_constant(UINT32, 0), next_tap),
            ]
            rows += [
                (total, get_constant(dtype, 0), total + x) for total, x in zip(sums, values, strict=True)
            ]
            loop = loops.make_loop(loops.Loop.from_rows(rows), lane_count)
        return [loops.make_loop_result(loop, index) * step for index in range(2, len(rows))]


def _find_ellipse(ddx: Nodes, ddy: Nodes, resolution: Nodes) -> tuple[Node, Node, Nodes]:
    """The singular values of the matrix (ddx, ddy) in texels, and its major axis in the unit cube.

    The minor singular value is at least 1.
    """
    x, y = ([saturate(detach(d) * n) for d, n in zip(v, resolution, strict=True)] for v in (ddx, ddy))
    xx, xy, yy = sum_of_products(x, x), sum_of_products(x, y), sum_of_products(y, y)
    mean, difference = (xx + yy) * 0.5, (xx - yy) * 0.5
    radius = SQRT(FMA(difference, difference, xy * xy))
    # The major eigenvector of the Gram matrix, in the form that does not cancel. It is 0 for a circle.
    dominant, is_x_dominant = ABS(difference) + radius, xx >= yy
    scale = 1 / SQRT(FMAX(FMA(dominant, dominant, xy * xy), 1e-30))
    weights = SELECT(is_x_dominant, dominant, xy) * scale, SELECT(is_x_dominant, xy, dominant) * scale
    axis = [sum_of_products(weights, (a, b)) / n for a, b, n in zip(x, y, resolution, strict=True)]
    return SQRT(mean + radius), SQRT(FMAX(mean - radius, 1)), axis
