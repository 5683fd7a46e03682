"""Discrete Fourier transforms, whose reference is SciPy's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.components import is_strided_view
from codegen.ir.memory import LibraryCall
from codegen.ir.node import Node, constant, extent
from codegen.ir.ops import ADD, EQ, SELECT, broadcast
from codegen.ir.slices import find_spread_values

# The adjoint of a transform goes in the other direction, with the same scale.
ADJOINT_NORMS = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
_MIN_PARALLEL_SIZE = 1 << 17  # elements


@dataclass(frozen=True)
class FourierTransform(LibraryCall):
    """The transform along `axes`, which are negative. A complex result is interleaved.

    The operands are the real and imaginary parts, and the extents of the signal's shape. If the signal
    `is_real`, its spectrum has only the non-negative frequencies along the last of `axes`.
    """

    axes: tuple[int, ...]
    is_inverse: bool
    is_real: bool
    norm: str

    def get_spectrum_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the spectrum of a signal of `shape`."""
        lengths = list(shape)
        if self.is_real:
            lengths[self.axes[-1]] = lengths[self.axes[-1]] // 2 + 1
        return tuple(lengths)

    def reference(self, *operands: Any, out: Any = None, thread_count: int = 1) -> Any:
        """The transformed elements."""
        from scipy import fft

        parts, shape = operands[: self.part_count], operands[self.part_count :]
        dtype, axes = parts[0].dtype, self.axes
        options = {"norm": self.norm, "workers": thread_count if parts[0].size >= _MIN_PARALLEL_SIZE else 1}
        if len(parts) == 1:
            result = fft.rfftn(parts[0].reshape(shape), None, axes, **options)
        else:
            pairs = np.empty(2 * parts[0].size, dtype) if out is None or self.is_real else out
            pairs[::2], pairs[1::2] = parts
            result = pairs.view(np.result_type(dtype, 1j)).reshape(self.get_spectrum_shape(shape))
            if complex_axes := axes[: len(axes) - self.is_real]:
                transform = fft.ifftn if self.is_inverse else fft.fftn
                result = transform(result, None, complex_axes, overwrite_x=True, **options)
            if self.is_real:
                result = fft.irfft(result, shape[axes[-1]], axes[-1], **options)
        result = result.reshape(-1).view(dtype)
        if out is not None and not np.may_share_memory(result, out):
            out[:] = result
        return result

    @property
    def part_count(self) -> int:
        """How many operands are arrays."""
        return 1 if self.is_real and not self.is_inverse else 2

    def _get_shape(self, node: Node) -> list[int]:
        return [length.attr for length in node.args[self.part_count :]]

    def make_node(self, parts: Sequence[Node | None], shape: Sequence[int]) -> Node:
        """The node of the transform of the real and imaginary `parts`, for a signal of `shape`. None is 0."""
        signal_size, spectrum_size = math.prod(shape), math.prod(self.get_spectrum_shape(shape))
        zero = constant(next(filter(None, parts)).dtype, 0)
        size = spectrum_size if self.is_inverse else signal_size
        operands = [broadcast(part or zero, size) for part in (*parts, None)[: self.part_count]]
        return self(
            zero.dtype,
            signal_size if self.is_real and self.is_inverse else 2 * spectrum_size,
            operands,
            shape,
        )

    def split_result(self, result: Node) -> list[Node]:
        """The parts of `result`."""
        if self.is_real and self.is_inverse:
            return [result]
        return [memory.view(result, (result.size // 2,), (2,), offset) for offset in (0, 1)]

    def _split_cotangent(self, cotangent: Node) -> list[Node]:
        """As `split_result`, but cotangents that the sweep has just interleaved are taken as they were."""
        parts = self.split_result(cotangent)
        terms = cotangent.args if cotangent.op is ADD and cotangent.buffer is None else ()
        if len(parts) == 2 and terms and all(map(is_strided_view, parts)):
            for pair in terms, terms[::-1]:
                found = [find_spread_values(term, x.args[1]) for term, x in zip(pair, parts, strict=True)]
                if found[0] and found[1]:
                    return [found[0], found[1]]
        return parts

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The transform of the tangent."""
        return self.make_node(tangents, self._get_shape(node))

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The adjoint transform of the cotangent."""
        adjoint = replace(self, is_inverse=not self.is_inverse, norm=ADJOINT_NORMS[self.norm])
        shape, parts = self._get_shape(node), self._split_cotangent(broadcast(cotangent, node.size))
        if self.is_real and not self.is_inverse:
            parts = self._scale_paired_bins(parts, shape, 0.5)
        parts = adjoint.split_result(adjoint.make_node(parts, shape))
        return self._scale_paired_bins(parts, shape, 2) if self.is_real and self.is_inverse else parts

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node:
        """The same transform with one more leading axis."""
        pairs = zip(node.args[: self.part_count], operands, strict=False)
        parts = [batched or memory.view(own, (batch_size, own.size), (0, 1)) for own, batched in pairs]
        return self.make_node(parts, (batch_size, *self._get_shape(node)))

    def _scale_paired_bins(self, parts: Sequence[Node], shape: Sequence[int], factor: float) -> list[Node]:
        """Scale the bins of a half spectrum that stand for two: all but the frequency 0 and Nyquist's."""
        axis, lengths = self.axes[-1], self.get_spectrum_shape(shape)
        frequency = memory.strided(lengths, [int(i == axis) for i in range(-len(lengths), 0)])
        is_unpaired = EQ(frequency, 0) | EQ(frequency * 2, extent(shape[axis]))
        weight = SELECT(is_unpaired, constant(parts[0].dtype, 1), factor)
        return [part * weight for part in parts]
