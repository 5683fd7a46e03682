"""The lookups of a texture, and writing to it: from the user's operands to nodes, and back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT8, UINT32, DType
from codegen.ir.node import Node, common_size, constant, scalar
from codegen.ir.ops import SELECT, TRUE, both, broadcast, cast
from codegen.reference import interpret
from jitarrays.arrays.access import Access, to_index_node, to_mask_node, to_operand_node
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of
from jitarrays.arrays.construction import make_literal
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import MATRIX, VECTOR, Descriptor, choose_axis
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category, require_mask
from jitarrays.tensors.tensor import HOST
from jitarrays.textures import encoding, interpolation
from jitarrays.textures.addressing import combine_indices, wrap_index
from jitarrays.textures.interpolation import Grid, Nodes
from jitarrays.textures.level import Filter, Level
from jitarrays.textures.mip_filtering import MipSampler
from jitarrays.textures.options import MipFilter
from jitarrays.textures.storage import TextureStorage
from jitarrays.tracing import regions

_ZERO = constant(UINT32, 0)


class _Query(NamedTuple):
    """The operands of one lookup."""

    variant: Descriptor  # of a flat result
    position: Nodes
    active: Node  # the user's mask
    mask: Node  # that, within the enclosing loops and branches

    def make_leaves(self, nodes: Nodes) -> list[Any]:
        """Flat arrays, or numbers, that are 0 in inactive lanes even where the position is NaN."""
        if self.active is not TRUE:
            nodes = [SELECT(self.active, node, 0) for node in nodes]
        if self.variant.is_jit:
            return list(map(class_of(self.variant).of, nodes))
        return [value.item() for value in interpret(nodes, get_backend(HOST).download)]

    def make_vector(self, nodes: Nodes) -> Any:
        return _get_vector_class(self.variant, len(nodes)).of(self.make_leaves(nodes))


@cache
def _get_result_variant(texels: Descriptor, *position: Descriptor) -> Descriptor:
    ad = any(operand.ad for operand in (texels, *position))
    dtype = FLOAT64 if any(operand.dtype is FLOAT64 for operand in position or [texels]) else FLOAT32
    return Descriptor(texels.backend, ad, VECTOR, (), dtype)


@cache
def _get_vector_class(variant: Descriptor, length: int) -> Any:
    return class_of(variant.with_shape((choose_axis(length),)))


class Texture(TextureStorage):
    """A grid of texels with filtered lookups, differentiable by the texels and by the position.

    A position has the components x, y, z, each from 0 to 1 across the grid. A lookup gives a vector with one
    component for each channel, in float64 if the position is and otherwise in float32. It is 0 where `active`
    is false.
    """

    def _split_vector(self, method: str, name: str, value: Any, length: int) -> Sequence[Any]:
        """The `length` components of the operand `name`. A number or a flat array broadcasts."""
        components: Any
        if isinstance(value, Nested):
            components = value.components
        elif isinstance(value, Flat) or category(type(value)):
            components = [value] * length
        elif length == 1 and getattr(value, "ndim", None) == 1:
            components = [value]
        elif isinstance(value, (list, tuple)) or getattr(value, "ndim", None):
            components = value
        else:
            self._fail(
                method, f"{name} must be a vector or a sequence, not a '{get_type_name(type(value))}'."
            )
        if len(components) != length:
            shape = tuple(getattr(value, "shape", (len(components),)))
            expected = f"({length},) or ({length}, lanes) for a texture of shape {self.shape}"
            self._fail(method, f"{name} must have the shape {expected}, not {shape}.")
        return components

    def _convert_operand(self, method: str, name: str, value: Any, dtype: DType) -> Node:
        variant = self._variant
        if isinstance(value, Flat) and value.descriptor.backend == variant.backend:
            return cast(value.node, dtype)
        if category(type(value)):
            return make_literal(dtype, value)
        if not variant.is_jit:
            self._fail(
                method, f"A scalar texture takes numbers in {name}, not a '{get_type_name(type(value))}'."
            )
        try:
            return to_operand_node(class_of(variant._replace(ad=True)), value, name, dtype)
        except OperandError as error:
            self._fail(method, error.args[0])

    def _convert_vector(self, method: str, name: str, value: Any, dtype: DType) -> Nodes:
        components = self._split_vector(method, name, value, self._dimension)
        return [self._convert_operand(method, name, x, dtype) for x in components]

    def _make_query(self, method: str, pos: Any, active: Any) -> _Query:
        arrays = [pos] if isinstance(pos, ArrayBase) else list_flat_arrays(pos)
        variant = _get_result_variant(self._variant, *[array.descriptor for array in arrays])
        position = self._convert_vector(method, "pos", pos, variant.dtype)
        if active is True:
            return _Query(variant, position, TRUE, regions.get_active_mask() if variant.is_jit else TRUE)
        require_mask(active)
        mask = self._convert_operand(method, "active", active, BOOL)
        return _Query(
            variant, position, mask, both(mask, regions.get_active_mask()) if variant.is_jit else mask
        )

    def _make_level(self, texels: Node) -> Level:
        *shape, channel_count = self.shape
        resolution = [scalar(UINT32, n) for n in reversed(shape)]
        table = None if self._srgb_table is None else self._srgb_table.node
        return Level(int(channel_count), self._options.wrap_mode, texels, _ZERO, resolution, table)

    def _make_base_grid(self, query: _Query) -> Grid:
        level = self._make_level(self._get_base())
        return level.make_grid(query.variant.dtype, range(level.channel_count))

    def _make_mip_sampler(self) -> MipSampler:
        derived, last_level = self._get_derived(), scalar(UINT32, self.mip_levels() - 1)
        base = self._make_level(derived.levels.node)
        return MipSampler(base, derived.offsets.node, last_level, self._options)

    def _sample_base(self, query: _Query, filter_mode: Filter | None = None) -> Any:
        level, filter_mode = self._make_level(self._get_base()), filter_mode or self._options.filter_mode
        return query.make_vector(level.sample(filter_mode, query.position, query.mask))

    def eval(self, pos: Any, active: Any = True) -> Any:
        """The linear interpolant of level 0 at `pos`, or the nearest texel with `FilterMode.Nearest`."""
        return self._sample_base(self._make_query("eval", pos, active))

    def eval_fetch(self, pos: Any, active: Any = True) -> tuple[Any, ...]:
        """The 2, 4 or 8 texels that linear interpolation at `pos` combines, with x varying fastest."""
        query = self._make_query("eval_fetch", pos, active)
        texels, _ = interpolation.fetch_taps(self._make_base_grid(query), query.position, query.mask)
        return tuple(map(query.make_vector, texels))

    def eval_lod(self, pos: Any, lod: Any, active: Any = True) -> Any:
        """The lookup at the fractional MIP level `lod`, which is clamped and gets no gradient."""
        query = self._make_query("eval_lod", pos, active)
        lod = self._convert_operand("eval_lod", "lod", lod, query.variant.dtype)
        if self._options.mip_filter is MipFilter.Disabled:
            return self._sample_base(query)
        return query.make_vector(self._make_mip_sampler().sample_lod(query.position, lod, query.mask))

    def eval_filtered(self, pos: Any, ddx: Any, ddy: Any, active: Any = True) -> Any:
        """The anisotropic average over the footprint that `ddx` and `ddy` span. They get no gradient."""
        query = self._make_query("eval_filtered", pos, active)
        ddx = self._convert_vector("eval_filtered", "ddx", ddx, query.variant.dtype)
        ddy = self._convert_vector("eval_filtered", "ddy", ddy, query.variant.dtype)
        if self._options.mip_filter is MipFilter.Disabled:
            return self._sample_base(query)
        sampler = self._make_mip_sampler()
        return query.make_vector(sampler.sample_footprint(query.position, ddx, ddy, query.mask))

    def _differentiate_cubic(self, method: str, pos: Any, active: Any, max_order: int) -> tuple[Any, ...]:
        """The value, each channel's gradient and, if `max_order` is 2, each channel's Hessian."""
        query, axes = self._make_query(method, pos, active), range(self._dimension)
        grid = self._make_base_grid(query)
        partials = interpolation.sample_cubic(grid, query.position, query.mask, max_order)

        def get_partial(*by_axes: int) -> Nodes:
            return partials[tuple(map(by_axes.count, axes))]

        def make_gradients(*by_axes: int) -> list[Any]:
            columns = [get_partial(*by_axes, axis) for axis in axes]
            return list(map(query.make_vector, zip(*columns, strict=True)))

        results = [query.make_vector(get_partial()), make_gradients()]
        if max_order > 1:
            matrix = class_of(query.variant._replace(kind=MATRIX, shape=(len(axes),) * 2))
            results.append([matrix.of(list(rows)) for rows in zip(*map(make_gradients, axes), strict=True)])
        return tuple(results)

    def eval_cubic(self, pos: Any, active: Any = True, force_nonaccel: bool = False) -> Any:
        """The cubic B-spline whose control points are the texels. `force_nonaccel` has no effect."""
        return self._sample_base(self._make_query("eval_cubic", pos, active), "cubic")

    def eval_cubic_helper(self, pos: Any, active: Any = True) -> Any:
        """The same as `eval_cubic`."""
        return self.eval_cubic(pos, active)

    def eval_cubic_grad(self, pos: Any, active: Any = True) -> tuple[Any, ...]:
        """`eval_cubic`, and a list with each channel's gradient by `pos`."""
        return self._differentiate_cubic("eval_cubic_grad", pos, active, 1)

    def eval_cubic_hessian(self, pos: Any, active: Any = True) -> tuple[Any, ...]:
        """The results of `eval_cubic_grad`, and a list with each channel's Hessian by `pos`."""
        return self._differentiate_cubic("eval_cubic_hessian", pos, active, 2)

    def wrap(self, pos: Any) -> Any:
        """Apply the wrap mode to integer texel coordinates."""
        indices = self._convert_vector("wrap", "pos", pos, INT64)
        resolution = [make_literal(INT64, n) for n in self.shape[-2::-1]]
        wrapped = [wrap_index(i, n, self.wrap_mode()) for i, n in zip(indices, resolution, strict=True)]
        query = _Query(self._variant.with_dtype(INT32), (), TRUE, TRUE)
        return query.make_vector([cast(index, INT32) for index in wrapped])

    def write(self, pos: Any, value: Any, active: Any = True) -> None:
        """Store one value for each channel at the integer texel coordinates `pos`. Needs `writable=True`.

        Writes take effect in program order, and are differentiable. A `pos` out of range is an IndexError.
        """
        if not self._options.writable or not self._variant.is_jit:
            self._fail("write", "The texture must be of a JIT variant, and constructed with writable=True.")
        target, (*resolution, channel_count) = self.value(), self.shape
        if target.node.size != math.prod(self.shape):  # the scatters below rely on the shape
            target.assign(target.of(self._get_base()))
        components = self._split_vector("write", "value", value, int(channel_count))
        values = [self._encode_channel(x, channel) for channel, x in enumerate(components)]
        indices = [to_index_node(target, x) for x in self._split_vector("write", "pos", pos, self._dimension)]
        mask, taps = TRUE if active is None else to_mask_node(target, active), []
        lane_count = common_size((*values, *indices, mask), "write")
        for index, length in zip(indices, reversed(resolution), strict=True):
            index, mask = Access("write", broadcast(index, lane_count), mask).within(length)
            taps.append([index])
        (texel,) = combine_indices(taps, [make_literal(UINT32, n) for n in reversed(resolution)])
        start, node = texel * constant(UINT32, channel_count), regions.get_writable_node(target)
        for channel, encoded in enumerate(values):
            element = start + channel if channel else start
            node = memory.scatter(node, encoded, element, mask, recoverable=True)
        target.rebind(node)

    def _encode_channel(self, value: Any, channel: int) -> Node:
        if self._variant.dtype is not UINT8:
            return self._convert_operand("write", "value", value, self._variant.dtype)
        linear = self._convert_operand("write", "value", value, FLOAT32)
        is_encoded = self._options.srgb and not encoding.is_alpha(channel)
        return encoding.round_to_byte((encoding.encode_srgb(linear) if is_encoded else linear) * 255)
