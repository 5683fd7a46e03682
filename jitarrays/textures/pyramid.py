"""Computing MIP levels. A shape is a tensor's here: z, y, x, and then the channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.node import Node, constant, scalar, validate_size
from codegen.ir.ops import ADD, TRUE, cast
from jitarrays.tensors.shapes import Shape
from jitarrays.textures.interpolation import Grid, sample_linear
from jitarrays.textures.options import WrapMode


def list_level_shapes(shape: Shape) -> list[Shape]:
    """The shape of each level. Each axis is halved, rounding down, until all have one texel."""
    *resolution, channel_count = map(int, shape)
    level_count = max(resolution).bit_length()
    return [(*(max(n >> level, 1) for n in resolution), channel_count) for level in range(level_count)]


def list_offsets(shapes: Sequence[Shape]) -> list[int]:
    """The index of the first texel of each level, in their concatenation."""
    return list(itertools.accumulate((math.prod(shape[:-1]) for shape in shapes[:-1]), initial=0))


def build_levels(base: Node, shapes: Sequence[Shape]) -> list[Node]:
    """All levels, each the box-filtered previous one."""
    levels = [base]
    for shape, coarse_shape in itertools.pairwise(shapes):
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape) - 1)]
        box_strides = [stride for n, stride in zip(shape, strides, strict=False) if n > 1]
        box_shape, coarse_strides = (2,) * len(box_strides), [2 * stride for stride in strides]
        boxes = memory.view(levels[-1], box_shape + coarse_shape, [*box_strides, *coarse_strides, 1])
        box_size = math.prod(box_shape)
        levels.append(memory.reduce(ADD, boxes, (1, box_size, math.prod(coarse_shape))) * (1 / box_size))
    return levels


def _upsample(coarse: Node, coarse_shape: Shape, shape: Shape) -> Node:
    """The clamped linear interpolant of `coarse` at the texel centres of the finer `shape`."""
    axes = range(len(shape))
    *indices, channel = [memory.strided(shape, [int(other == axis) for other in axes]) for axis in axes]

    def read(index: Node, mask: Node) -> list[Node]:
        return [memory.gather(coarse, index * shape[-1] + channel, mask)]

    dtype = coarse.dtype
    centres = [(cast(i, dtype) + 0.5) / scalar(dtype, float(n)) for i, n in zip(indices, shape, strict=False)]
    grid = Grid(read, [scalar(UINT32, n) for n in coarse_shape[-2::-1]], WrapMode.Clamp)
    return sample_linear(grid, centres[::-1], TRUE)[0]


def decompose(base: Node, shapes: Sequence[Shape]) -> list[Node]:
    """The Laplacian coefficients of an image: each level minus the upsampled next one."""
    levels = build_levels(base, shapes)
    details = [levels[i] - _upsample(levels[i + 1], shapes[i + 1], shapes[i]) for i in range(len(levels) - 1)]
    return [*details, levels[-1]]


def reconstruct(coefficients: Sequence[Node], shapes: Sequence[Shape]) -> list[Node]:
    """The levels that Laplacian `coefficients` represent."""
    levels = list(coefficients)
    for i in reversed(range(len(levels) - 1)):
        levels[i] += _upsample(levels[i + 1], shapes[i + 1], shapes[i])
    return levels


def concatenate(levels: Sequence[Node], shapes: Sequence[Shape]) -> Node:
    """The levels end to end. They are added to zeros, so that the gradient of each is a plain slice."""
    sizes = [math.prod(shape) for shape in shapes]
    result = constant(levels[0].dtype, 0, validate_size(sum(sizes)))
    for level, size, start in zip(levels, sizes, itertools.accumulate(sizes, initial=0), strict=False):
        result = memory.scatter(result, level, memory.shared_strided((size,), (1,), start), TRUE, ADD, True)
    return result
