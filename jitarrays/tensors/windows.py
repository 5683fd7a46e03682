"""Sliding windows over the axes of a tensor, and their weighted sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from functools import reduce
from typing import Any

from codegen.ir import memory
from jitarrays.arrays.errors import OperandError
from jitarrays.tensors.shapes import (
    count_elements,
    get_dense_strides,
    parse_integers,
    resolve_axis,
    with_axis,
)
from jitarrays.tensors.views import View

_MAX_UNROLLED_TAPS = 32
_MAX_PRODUCT_COUNT = 2**30  # of one reduction in a convolution, which has 32-bit indices


def slice_axis(tensor: Any, axis: int, start: int | None, stop: int | None) -> Any:
    """`tensor[start:stop]` along `axis`."""
    return tensor[(*[slice(None)] * resolve_axis(axis, tensor.ndim), slice(start, stop))]


def make_windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    """All windows of `window_shape` along `axis`, as new last axes. They are read lazily, not stored."""
    widths = parse_integers(window_shape, "window_shape")
    axes = range(x.ndim) if axis is None else [resolve_axis(i, x.ndim) for i in parse_integers(axis, "axis")]
    if len(axes) != len(widths):
        raise OperandError(f"window_shape {widths} must have one length for each of {len(axes)} axes.")
    counts, strides = list(x.shape), get_dense_strides(x.shape)
    for i, width in zip(axes, widths, strict=True):
        if not 0 <= width <= counts[i]:
            raise OperandError(f"A window of length {width} does not fit axis {i} of the shape {x.shape}.")
        counts[i] -= width - 1
    shape = (*counts, *widths)
    if not count_elements(shape):
        return x.ravel()[:0].reshaped(shape)
    # One strided view may not overlap itself, so the indices are the sum of several.
    indices = View(shape, strides + [0] * len(widths)).indices()
    for window_axis, i in enumerate(axes, x.ndim):
        indices += View(shape, [strides[i] if j == window_axis else 0 for j in range(len(shape))]).indices()
    return x.of([memory.gather(part, indices) for part in x.parts(whole=True)], shape)


def _add_all(terms: Iterable[Any]) -> Any:
    return reduce(operator.add, terms)


def correlate_axis(signal: Any, taps: Any, axis: int) -> Any:
    """`result[i] = sum(signal[i + j] * taps[j])` along `axis`, for each `i` at which all taps are inside."""
    length = signal.shape[axis] - len(taps) + 1
    if len(taps) <= _MAX_UNROLLED_TAPS:
        return _add_all(slice_axis(signal, axis, j, j + length) * taps[j] for j in range(len(taps)))

    def correlate_block(start: int) -> Any:
        block = taps[start : start + block_size]
        section = slice_axis(signal, axis, start, start + length + len(block) - 1)
        return (make_windows(section, len(block), axis) * block).sum(-1, signal.dtype)

    block_size = max(_MAX_PRODUCT_COUNT // math.prod(with_axis(signal.shape, axis, length)), 1)
    return _add_all(map(correlate_block, range(0, len(taps), block_size)))
