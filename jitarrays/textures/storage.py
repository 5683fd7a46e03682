"""The data of a texture: construction, updates, and the MIP levels that derive from it."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT8, UINT32, DType
from codegen.ir.node import Node, constant, validate_size
from codegen.ir.ops import NE, SELECT, cast
from codegen.reference import interpret
from jitarrays.arrays import containers
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.construction import to_plain_data
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError
from jitarrays.display.views import render_texture
from jitarrays.tensors.shapes import Shape
from jitarrays.tensors.tensor import HOST, Tensor, upload_node
from jitarrays.textures import encoding, pyramid
from jitarrays.textures.addressing import MAX_RESOLUTION
from jitarrays.textures.base import SUFFIXES, TextureBase
from jitarrays.textures.options import BlockFormat, MipBasis, MipFilter, Options
from jitarrays.tracing import regions, tape
from jitarrays.tracing.recording import current

_TENSOR_OPTIONS = tuple(name for name in Options._fields if name != "writable")
_NOT_PER_LANE = "All lanes share a texture. Look up each texture, and select between the results."


class Derived(NamedTuple):
    """What lookups read, where that is not the tensor's own array."""

    sources: tuple[Any, ...]  # copies of the tensors that this was computed from
    base: Flat  # level 0
    levels: Flat  # all levels, concatenated
    offsets: Flat  # the index of each level's first texel in `levels`


class TextureStorage(TextureBase):
    """The texels and options of a texture. As a container, it holds only its tensors."""

    _tensors: tuple[Any, ...]  # the image, or the Laplacian coefficients of each level
    _srgb_table: Flat | None
    _derived: Derived | None
    # Whether `_tensors` can change without a call of a setter. Until then `_derived` needs no validation,
    # which fails in a frozen call, because that gives each input array a node of its own.
    _is_exposed: bool
    # Under the Laplacian basis: the image that `tensor()` has handed out, and a copy from before any write.
    _image: tuple[Any, Any] | None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`Texture2f(tensor, ...)` copies a tensor, and `Texture2f(shape, channels, ...)` starts as zeros.

        The options follow: `use_accel=True`, `filter_mode=FilterMode.Linear`, `wrap_mode=WrapMode.Clamp`,
        `writable=False` (positional only after a shape), `srgb=False`, `mip_filter=MipFilter.Disabled`,
        `max_aniso=8` and `mip_basis=MipBasis.Standard`.
        """
        if "block_format" in kwargs or any(isinstance(arg, BlockFormat) for arg in args):
            self._fail("__init__", "Block-compressed formats (BC4, BC5, BC7) are not supported.")
        has_shape = "shape" in kwargs or "channels" in kwargs or (bool(args) and _is_shape(args[0]))
        required = ("shape", "channels") if has_shape else ("tensor",)
        names = (*required, *(Options._fields if has_shape else _TENSOR_OPTIONS))
        values = dict(zip(names, args, strict=False))
        if len(args) > len(names) or values.keys() & kwargs or not {*values, *kwargs}.issuperset(required):
            self._fail("__init__", "Expected (tensor, ...) or (shape, channels, ...), each argument once.")
        values |= kwargs
        data = [values.pop(name) for name in required]
        self._initialize(self._parse_options(values), ())
        tensor = self._make_zeros(*data) if has_shape else self._convert_tensor("__init__", *data)
        self._tensors = self._decompose(tensor)
        self.update_inplace()

    def _initialize(self, options: Options, tensors: Sequence[Any], derived: Derived | None = None) -> None:
        self._options, self._tensors = options, tuple(tensors)
        self._derived, self._is_exposed, self._image = derived, False, None
        self._srgb_table = self._upload(encoding.get_srgb_table(), FLOAT32) if options.srgb else None

    def _check_shape(self, method: str, shape: Shape) -> None:
        if len(shape) != self._dimension + 1:
            expected = ", ".join(("depth", "height", "width")[-self._dimension :])
            hint = " For one channel, pass data[..., None]." if len(shape) == self._dimension else ""
            self._fail(method, f"Expected the shape ({expected}, channels), not {shape}.{hint}")
        if not all(0 < length <= MAX_RESOLUTION for length in shape):
            self._fail(method, f"Each axis must have a length from 1 to 2**30, but the shape is {shape}.")

    def _make_zeros(self, shape: Any, channels: Any) -> Any:
        if not _is_shape(shape) or not _is_shape([channels]) or len(shape) != self._dimension:
            expected = f"a shape of {self._dimension} integers and a channel count"
            self._fail("__init__", f"Expected {expected}, not shape={shape!r} and channels={channels!r}.")
        shape = tuple(map(operator.index, (*shape, channels)))
        self._check_shape("__init__", shape)
        return self._make_tensor(constant(self._variant.dtype, 0, validate_size(math.prod(shape))), shape)

    @classmethod
    def _get_tensor_class(cls) -> Any:
        return class_of(cls._variant._replace(kind=TENSOR))

    def _make_tensor(self, node: Node, shape: Shape) -> Any:
        return self._get_tensor_class().of([cast(node, self._variant.dtype)], shape)

    def _cast_data(self, method: str, data: Any) -> Any:
        """A new tensor of the storage type."""
        if self._variant.dtype is UINT8 and not str(getattr(data, "dtype", "")).endswith("uint8"):
            data = data if isinstance(data, ArrayBase) else to_plain_data(data)
            is_host_integer = isinstance(data, np.ndarray) and data.dtype.kind in "iu"
            if not is_host_integer or not np.array_equal(data, data.astype(np.uint8)):
                hint = "Scale it to the range 0 to 255, round it, and cast it to uint8."
                self._fail(method, f"An 8-bit texture cannot hold this {data.dtype} data. {hint}")
        return self._get_tensor_class()(data)

    def _convert_tensor(self, method: str, data: Any) -> Any:
        tensor = self._cast_data(method, data)
        self._check_shape(method, tensor.shape)
        return tensor

    def _widen(self, tensor: Any) -> Node:
        """The texels of `tensor` in the precision in which levels are computed."""
        return cast(tensor.parts(whole=True)[0], FLOAT64 if self._variant.dtype is FLOAT64 else FLOAT32)

    def _decompose(self, tensor: Any) -> tuple[Any, ...]:
        """The `_tensors` that represent an image."""
        if self._options.mip_basis is MipBasis.Standard:
            return (tensor,)
        shapes = pyramid.list_level_shapes(tensor.shape)
        return tuple(map(self._make_tensor, pyramid.decompose(self._widen(tensor), shapes), shapes))

    def _make_handle(self, node: Node) -> Flat:
        """A flat array for lookups to read. Those of the `scalar` variant are computed now, on the host."""
        variant = self._variant.with_dtype(node.dtype)
        if not variant.is_jit:
            variant = variant._replace(backend=HOST)
            node = upload_node(interpret([node], get_backend(HOST).download)[0], node.dtype, HOST)
        return class_of(variant).of(node)

    def _upload(self, data: Any, dtype: DType) -> Flat:
        return self._make_handle(upload_node(np.asarray(data, dtype.numpy), dtype, self._variant.backend))

    def _needs_derived(self) -> bool:
        return self._options.mip_filter is not MipFilter.Disabled or not self._variant.is_jit

    def _get_derived(self) -> Derived:
        """The derived data, which is computed again if a tensor has changed."""
        derived, tensors = self._derived, self._sync_tensors()
        if derived is None or (self._is_exposed and not _are_identical(tensors, derived.sources)):
            with tape.set_tracking(True, None):  # it outlives an enclosing `suspend_grad`
                derived = self._derive(tensors)
            if not regions.open_regions():
                self._derived = derived
        return derived

    def _sync_tensors(self) -> tuple[Any, ...]:
        """`_tensors` plus the writes to `_image`. Unless the call may be repeated, they take these over."""
        if self._image is None or _are_identical(self._image[:1], self._image[1:]):
            return self._tensors
        image, original = self._image
        if image.shape != self.shape:
            self._image = None
            self._fail("tensor", f"Call set_tensor() to change the shape {self.shape} to {image.shape}.")
        with tape.set_tracking(True, None):
            tensors = tuple(map(operator.add, self._tensors, self._decompose(image - original)))
            if regions.open_regions() or current.recorder:
                return tensors
            for target, value in zip((*self._tensors, original), (*tensors, +image), strict=True):
                target.assign(value)
        return self._tensors

    def _expose_image(self) -> Any:
        """The image that the Laplacian coefficients represent. Writes reach them until they are replaced."""
        image = self._make_tensor(self._get_base(), self.shape)
        if regions.open_regions() or current.recorder:
            return image
        if self._image is None:
            self._image, self._is_exposed = (image, +image), True
        for tensor in self._image:
            tensor.assign(+image)
        return self._image[0]

    def _derive(self, tensors: Sequence[Any]) -> Derived:
        dtype = self._variant.dtype
        self._check_shape("update_inplace", tensors[0].shape)
        shapes = pyramid.list_level_shapes(tensors[0].shape)[: self.mip_levels()]
        base = levels = tensors[0].parts(whole=True)[0]
        if self._options.mip_basis is MipBasis.Laplacian:
            if (actual := [tensor.shape for tensor in tensors]) != shapes:
                self._fail("update_inplace", f"The coefficients must have the shapes {shapes}, not {actual}.")
            nodes = pyramid.reconstruct(list(map(self._widen, tensors)), shapes)
            base, levels = cast(nodes[0], dtype), cast(pyramid.concatenate(nodes, shapes), dtype)
        elif self._srgb_table is not None and shapes[1:]:
            levels = _build_srgb_levels(base, shapes, self._srgb_table.node)
        elif shapes[1:]:
            levels = pyramid.concatenate(pyramid.build_levels(self._widen(tensors[0]), shapes), shapes)
            levels = encoding.round_to_byte(levels) if dtype is UINT8 else cast(levels, dtype)
        offsets = self._upload(pyramid.list_offsets(shapes), UINT32)
        sources = tuple([tensor.reshaped(tensor.shape) for tensor in tensors])
        return Derived(sources, self._make_handle(base), self._make_handle(levels), offsets)

    def _get_base(self) -> Node:
        """The texels of level 0."""
        if self._variant.is_jit and self._options.mip_basis is MipBasis.Standard:
            return self._tensors[0].parts(whole=True)[0]
        return self._get_derived().base.node

    def _expose(self) -> tuple[Any, ...]:
        """`_tensors`, for a caller that may change them."""
        self._sync_tensors()
        self._is_exposed = self._needs_derived()
        return self._tensors

    def _invalidate_derived(self) -> None:
        if regions.get_active_mask().size != 1:
            self._fail("set_tensor", _NOT_PER_LANE)
        if regions.open_regions():  # the change is merged into the tensors later, or undone
            self._expose()
        else:
            self._sync_tensors()
            self._derived = self._image = None

    def _get_coefficients(self, method: str, level: int) -> Any:
        if self._options.mip_basis is not MipBasis.Laplacian:
            self._fail(method, "Only a texture with MipBasis.Laplacian has a tensor for each level.")
        if not 0 <= level < len(self._tensors):
            self._fail(method, f"level must be from 0 to {len(self._tensors) - 1}, not {level}.")
        return self._tensors[level]

    def tensor(self, level: int | None = None) -> Any:
        """The texels, or the Laplacian coefficients of `level`. Changing the result changes the texture."""
        if level is not None:
            self._expose()
            return self._get_coefficients("tensor", level)
        if self._options.mip_basis is MipBasis.Laplacian:
            return self._expose_image()
        return self._expose()[0]

    def value(self) -> Any:
        """The flat array of `tensor()`."""
        return self.tensor().array

    def set_tensor(self, level: Any = None, tensor: Any = None, rebuild: bool = True) -> None:
        """`set_tensor(tensor)` replaces the texels, and may change the shape.

        `set_tensor(level, tensor, rebuild=True)` replaces the Laplacian coefficients of one level. With
        `rebuild=False`, the levels are not traced again until `update_inplace()` or the next lookup.
        """
        if tensor is None:
            level, tensor = None, level
        tensor = self._convert_tensor("set_tensor", tensor)
        if level is None:
            self._assign_image(tensor)
        else:
            target = self._get_coefficients("set_tensor", level)
            if tensor.shape != target.shape:
                self._fail("set_tensor", f"Level {level} has the shape {target.shape}, not {tensor.shape}.")
            self._invalidate_derived()
            target.assign(tensor)
        if rebuild:
            self.update_inplace()

    def _assign_image(self, tensor: Any) -> None:
        if regions.open_regions() and tensor.shape != self.shape:
            self._fail("set_tensor", f"A branch cannot change the shape {self.shape} to {tensor.shape}.")
        old, new = self._tensors, self._decompose(tensor)
        self._invalidate_derived()
        for target, value in zip(old, new, strict=False):
            target.assign(value)
        if len(old) != len(new):
            self._tensors = old[: len(new)] + new[len(old) :]

    def set_value(self, value: Any) -> None:
        """Replace the texels by a flat array of the same size, in C order."""
        tensor = self._cast_data("set_value", value)
        if tensor.shape != (size := math.prod(self.shape),):
            self._fail(
                "set_value", f"The shape {self.shape} needs a value of shape ({size},), not {tensor.shape}."
            )
        self._assign_image(tensor.reshaped(self.shape))
        self.update_inplace()

    def set_value_with_event(self, value: Any, event: Any) -> None:
        """Call `set_value(value)` and then `event.record()`."""
        self.set_value(value)
        event.record()

    def update_inplace(self) -> None:
        """Trace the MIP levels again after a change to `tensor()`. The next lookup would do so otherwise."""
        if self._needs_derived() and not regions.open_regions():
            self._get_derived()

    @property
    def shape(self) -> Shape:
        """The shape of `tensor()`: the resolution in the order z, y, x, and then the channel count."""
        return self._tensors[0].shape

    def channel_count(self) -> int:
        """The last element of `shape`."""
        return self.shape[-1]

    def mip_levels(self) -> int:
        """The number of MIP levels, including level 0."""
        return 1 if self._options.mip_filter is MipFilter.Disabled else int(max(self.shape[:-1])).bit_length()

    def __repr__(self) -> str:
        defaults = Options._field_defaults
        options = "".join(f", {k}={x}" for k, x in self._options._asdict().items() if x != defaults[k])
        return f"{type(self).__name__}[shape={self.shape}{options}]"

    def _repr_html_(self) -> str:
        return render_texture(repr(self), self._make_tensor(self._get_base(), self.shape))

    def __getstate__(self) -> dict[str, Any]:
        options = {name: x.name if isinstance(x, Enum) else x for name, x in self._options._asdict().items()}
        return {"tensors": list(self._sync_tensors()), "options": options}

    def __setstate__(self, state: dict[str, Any]) -> None:
        enums = {name: type(x) for name, x in Options._field_defaults.items() if isinstance(x, Enum)}
        options = {name: enums[name][x] if name in enums else x for name, x in state["options"].items()}
        tensors = [self._convert_tensor("__setstate__", tensor) for tensor in state["tensors"]]
        self._initialize(self._parse_options(options), tensors)
        self.update_inplace()


def _is_shape(value: Any) -> bool:
    is_sequence = isinstance(value, (list, tuple)) or (
        isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    )
    return is_sequence and all(isinstance(length, (int, np.integer)) for length in value)


def _are_identical(tensors: Sequence[Tensor], sources: Sequence[Tensor]) -> bool:
    def get_version(tensor: Tensor) -> tuple[Any, Shape]:
        array = tensor.array
        if not isinstance(array, Flat):
            return array.components, tensor.shape
        # A frozen call may leave an array another node of the same buffer.
        node = regions.get_readable_node(array)
        return node if node.flags or node.buffer is None else node.buffer, tensor.shape

    return list(map(get_version, tensors)) == list(map(get_version, sources))


def _build_srgb_levels(base: Node, shapes: Sequence[Shape], table: Node) -> Node:
    """All levels of an sRGB texture, averaged in linear space."""

    def is_colour(size: int) -> Node:
        channel_count = shapes[0][-1]
        return NE(memory.strided((size // channel_count, channel_count), (0, 1)) & 3, 3)

    linear = SELECT(is_colour(base.size), memory.gather(table, cast(base, UINT32)), cast(base, FLOAT32))
    levels = pyramid.concatenate(pyramid.build_levels(linear, shapes), shapes)
    return encoding.round_to_byte(SELECT(is_colour(levels.size), encoding.encode_srgb(levels) * 255, levels))


@dataclass(frozen=True)
class _Key:
    """The layout key of a texture. Copies inherit `derived`, and validate it before they use it."""

    options: Options
    derived: Derived | None = field(compare=False)
    node: Node | None = field(compare=False)  # of the first tensor


def _split(texture: TextureStorage) -> tuple[Sequence[Any], _Key]:
    tensors = texture._expose()
    return tensors, _Key(texture._options, texture._derived, getattr(tensors[0].array, "node", None))


def _join(cls: Any, key: _Key, tensors: list[Any]) -> Any:
    """The tensors may have changed variant, as after `detach(texture, preserve_type=False)`."""
    variant = tensors[0].descriptor
    if variant.dtype not in SUFFIXES:
        raise OperandError(f"A texture cannot hold texels of {variant.dtype}. Operate on its tensor().")
    node = getattr(tensors[0].array, "node", None)
    if node and node.op is SELECT and node.args[0].size > 1 and key.node in node.args:
        raise OperandError(_NOT_PER_LANE)  # the lane count happens to equal the texel count
    if type(tensors[0]) is not cls._get_tensor_class():
        cls = getattr(import_module(variant.module), f"Texture{cls._dimension}{SUFFIXES[variant.dtype]}")
    texture = object.__new__(cls)
    texture._initialize(key.options, tensors, key.derived)
    texture._expose()
    return texture


containers.register(
    TextureStorage, containers.Layout(_split, _join, lambda _, level: f".tensor({level or ''})")
)
