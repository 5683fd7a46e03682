"""From coordinates to texel indices.

Each index is clamped as an integer, after the last floating-point operation. It is therefore in range for any
coordinate, NaN included, and the gathers need no bounds checks.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from codegen.ir.dtypes import INT32, UINT32
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import FLOOR, FMA, MAXIMUM, MINIMUM, MOD, SELECT, cast, detach, reroute
from jitarrays.textures.options import WrapMode

MAX_RESOLUTION = 2**30  # of one axis
_MAX_COORDINATE = 1.5 * MAX_RESOLUTION  # in texels; tap offsets cannot overflow int32 from here

get_constant = cache(constant)
_ZERO, _ONE = constant(UINT32, 0), constant(UINT32, 1)


def find_nearest(coordinate: Node, resolution: Node, mode: WrapMode) -> Node:
    """The index of the texel that contains `coordinate`, on an axis of `resolution` texels."""
    coordinate = detach(coordinate)
    if mode is WrapMode.Mirror:
        period = resolution + resolution
        return _reflect(find_nearest(coordinate * 0.5, period, WrapMode.Repeat), period - _ONE)
    if mode is WrapMode.Repeat:
        coordinate -= FLOOR(coordinate)
    return MINIMUM(cast(coordinate * cast(resolution, coordinate.dtype), UINT32), resolution - _ONE)


def find_taps(coordinate: Node, resolution: Node, mode: WrapMode, tap_count: int) -> tuple[list[Node], Node]:
    """The indices of the 2 or 4 texels around `coordinate`, and its fraction between the two middle ones."""
    dtype = coordinate.dtype
    if mode is WrapMode.Mirror:
        period = resolution + resolution
        taps, fraction = find_taps(coordinate * 0.5, period, WrapMode.Repeat, tap_count)
        last = period - _ONE
        return [_reflect(tap, last) for tap in taps], fraction
    if mode is WrapMode.Repeat:
        coordinate -= FLOOR(coordinate)
    scaled = FMA(coordinate, cast(resolution, dtype), get_constant(dtype, -0.5))
    if mode is WrapMode.Clamp:
        scaled = saturate(scaled)
    start = FLOOR(detach(scaled))
    find_indices = _find_clamped_indices if mode is WrapMode.Clamp else _find_periodic_indices
    return find_indices(cast(start, INT32), resolution - _ONE, tap_count), scaled - start


def saturate(scaled: Node) -> Node:
    """Limit a length in texels. Clamped taps coincide beyond the limit, so the derivative needs no mask."""
    low, high = get_constant(scaled.dtype, -_MAX_COORDINATE), get_constant(scaled.dtype, _MAX_COORDINATE)
    value = MINIMUM(MAXIMUM(detach(scaled), low), high)
    return reroute(value, scaled) if scaled.flags & TRACKED else value


def _find_clamped_indices(start: Node, last: Node, tap_count: int) -> list[Node]:
    offsets = range(1 - tap_count // 2, 1 + tap_count // 2)
    indices = [start + get_constant(INT32, offset) if offset else start for offset in offsets]
    return [MINIMUM(cast(MAXIMUM(index, get_constant(INT32, 0)), UINT32), last) for index in indices]


def _find_periodic_indices(start: Node, last: Node, tap_count: int) -> list[Node]:
    """`start` is at least -1, which the unsigned minimum maps to `last`."""
    indices = [MINIMUM(cast(start, UINT32), last)]
    for _ in range(tap_count // 2):
        indices.append(SELECT(indices[-1] < last, indices[-1] + _ONE, _ZERO))
    return indices if tap_count == 2 else [MINIMUM(indices[0] - _ONE, last), *indices]


def _reflect(index: Node, last: Node) -> Node:
    return MINIMUM(index, last - index)


def wrap_index(index: Node, resolution: Node, mode: WrapMode) -> Node:
    """The texel that an arbitrary signed `index` refers to. `resolution` has the same dtype."""
    if mode is WrapMode.Clamp:
        return MINIMUM(MAXIMUM(index, 0), resolution - 1)
    if mode is WrapMode.Repeat:
        return MOD(index, resolution)
    return _reflect(MOD(index, resolution * 2), resolution * 2 - 1)


def combine_indices(taps: Sequence[Sequence[Node]], resolution: Sequence[Node]) -> list[Node]:
    """The linear index of each combination of `taps`. The axes are x, y, z, and x varies fastest."""
    indices = list(taps[-1])
    for axis in reversed(range(len(taps) - 1)):
        starts = [index * resolution[axis] for index in indices]
        indices = [start + tap for start in starts for tap in taps[axis]]
    return indices
