"""One MIP level of a texture, whose lookups are traced as one macro node for each channel."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Literal, NamedTuple

from codegen.ir import memory
from codegen.ir.dtypes import UINT32, DType
from codegen.ir.macros import MACRO, Macro
from codegen.ir.node import SYMBOLIC, Node, common_size, make
from codegen.ir.ops import detach
from jitarrays.textures import interpolation
from jitarrays.textures.addressing import get_constant
from jitarrays.textures.encoding import decode
from jitarrays.textures.interpolation import Grid, Nodes
from jitarrays.textures.options import FilterMode, WrapMode

Filter = FilterMode | Literal["cubic"]


class Level(NamedTuple):
    """Where the texels of a level are. The offset and the resolution may differ by lane."""

    channel_count: int
    wrap_mode: WrapMode
    texels: Node
    offset: Node  # the index of the first texel
    resolution: Nodes  # uint32, in the order x, y, z
    srgb_table: Node | None = None

    def make_grid(self, dtype: DType, channels: Sequence[int]) -> Grid:
        """The grid that reads `channels`, decoded to `dtype`."""

        def read(index: Node, mask: Node) -> list[Node]:
            # The CPU backend merges indices of the form `texel * channel_count + channel` into one access.
            start = (index + self.offset) * get_constant(UINT32, self.channel_count)
            indices = [start + get_constant(UINT32, channel) if channel else start for channel in channels]
            stored = [memory.gather(self.texels, index, mask) for index in indices]
            return [decode(x, c, dtype, self.srgb_table, mask) for x, c in zip(stored, channels, strict=True)]

        return Grid(read, self.resolution, self.wrap_mode)

    def sample(self, filter_mode: Filter, position: Nodes, mask: Node) -> Nodes:
        """The filtered value of each channel at `position`."""
        channel_count, wrap_mode, texels, offset, resolution, srgb_table = self
        if filter_mode is FilterMode.Nearest:
            position = list(map(detach, position))
        if texels.flags & SYMBOLIC:  # a loop writes to it, and must see each read
            return self._expand(filter_mode, range(channel_count), position, mask)
        operands = (texels, mask, offset, *position, *resolution)
        dtype, lane_count = position[0].dtype, common_size(operands[1:], "texture lookup")
        operands += (srgb_table,) if srgb_table else ()
        macros = _get_macros(filter_mode, len(position), channel_count, wrap_mode)
        return [make(MACRO, dtype, lane_count, operands, macro) for macro in macros]

    def _expand(self, filter_mode: Filter, channels: Sequence[int], position: Nodes, mask: Node) -> Nodes:
        grid = self.make_grid(position[0].dtype, channels)
        if filter_mode == "cubic":
            return interpolation.sample_cubic(grid, position, mask, 0)[(0,) * len(position)]
        if filter_mode is FilterMode.Linear:
            return interpolation.sample_linear(grid, position, mask)
        return interpolation.sample_nearest(grid, position, mask)


@cache
def _get_macros(filter_mode: Filter, dimension: int, channel_count: int, wrap_mode: WrapMode) -> list[Macro]:
    def expand(channel: int, texels: Node, mask: Node, offset: Node, *rest: Node) -> Node:
        position, resolution = rest[:dimension], rest[dimension : 2 * dimension]
        level = Level(channel_count, wrap_mode, texels, offset, resolution, *rest[2 * dimension :])
        return level._expand(filter_mode, [channel], position, mask)[0]

    return [Macro(f"texture channel {channel}", partial(expand, channel)) for channel in range(channel_count)]
