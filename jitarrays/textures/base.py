"""What does not depend on the texels: the class of each variant, its errors, and the options."""

from __future__ import annotations

from enum import Enum
from typing import Any, ClassVar, NoReturn

import numpy as np

from codegen.ir.dtypes import FLOAT16, FLOAT32, FLOAT64, UINT8, DType
from jitarrays.arrays.descriptor import Descriptor
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.pickling import Picklable
from jitarrays.textures.options import BlockFormat, FilterMode, MipBasis, MipFilter, Options, WrapMode

SUFFIXES = {FLOAT32: "f", FLOAT16: "f16", FLOAT64: "f64", UINT8: "f8u"}
MAX_ANISO = 16
_NO_NATIVE_HANDLES = "Native texture handles (OpenGL, Metal) are not supported. Exchange tensor() by DLPack."


class TextureBase(Picklable):
    """The type and the options of a texture."""

    IsTexture: ClassVar[bool] = True
    _dimension: ClassVar[int]
    _variant: ClassVar[Descriptor]  # of a flat array of stored texels

    _options: Options

    @classmethod
    def specialize(cls, dimension: int, dtype: DType, variant: Descriptor) -> type:
        """The subclass for a dimension, a storage type and a variant."""
        namespace: dict[str, Any] = {"__module__": variant.module, "__doc__": cls.__doc__}
        namespace |= {"_dimension": dimension, "_variant": variant.with_dtype(dtype)}
        return type(f"Texture{dimension}{SUFFIXES[dtype]}", (cls,), namespace)

    @classmethod
    def _fail(cls, method: str, message: str) -> NoReturn:
        error = OperandError(message)
        error.operation = f"{get_type_name(cls)}.{method}"
        raise error

    def _parse_options(self, values: dict[str, Any]) -> Options:
        for name, value in values.items():
            if name not in Options._fields:
                self._fail(
                    "__init__", f"Unknown option '{name}'. The options are {', '.join(Options._fields)}."
                )
            cls = type(Options._field_defaults[name])
            if not isinstance(value, cls if issubclass(cls, Enum) else int | np.integer | np.bool_):
                self._fail("__init__", f"{name} must be of type {cls.__name__}, not {value!r}.")
        options = Options(**{name: type(Options._field_defaults[name])(x) for name, x in values.items()})
        has_levels, is_8_bit = options.mip_filter is not MipFilter.Disabled, self._variant.dtype is UINT8
        if options.srgb and not is_8_bit:
            self._fail("__init__", "srgb=True needs an 8-bit texture. Apply srgb_to_linear() to float data.")
        if has_levels and options.writable:
            self._fail("__init__", "A texture with a mip_filter cannot be writable.")
        if has_levels and not 1 <= options.max_aniso <= MAX_ANISO:
            self._fail("__init__", f"max_aniso must be from 1 to {MAX_ANISO}, not {options.max_aniso}.")
        if options.mip_basis is MipBasis.Laplacian and (is_8_bit or not has_levels):
            self._fail("__init__", "MipBasis.Laplacian needs a floating-point texture with a mip_filter.")
        return options

    def use_accel(self) -> bool:
        """The constructor's `use_accel`, which has no effect: lookups never use texture hardware."""
        return self._options.use_accel

    def filter_mode(self) -> FilterMode:
        """How texels are interpolated within a level."""
        return self._options.filter_mode

    def wrap_mode(self) -> WrapMode:
        """How the texture is extended beyond the unit cube."""
        return self._options.wrap_mode

    def writable(self) -> bool:
        """Whether `write` is allowed."""
        return self._options.writable

    def srgb(self) -> bool:
        """Whether 8-bit texels are decoded from sRGB."""
        return self._options.srgb

    def mip_filter(self) -> MipFilter:
        """How MIP levels are interpolated."""
        return self._options.mip_filter

    def max_aniso(self) -> int:
        """The maximum tap count of `eval_filtered`."""
        return self._options.max_aniso

    def mip_basis(self) -> MipBasis:
        """What the MIP levels derive from."""
        return self._options.mip_basis

    def block_format(self) -> BlockFormat:
        """Always `BlockFormat.Disabled`."""
        return BlockFormat.Disabled

    @classmethod
    def from_native_handle(cls, handle: int, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported."""
        cls._fail("from_native_handle", _NO_NATIVE_HANDLES)

    def native_handle(self, sub_index: int = 0) -> NoReturn:
        """Not supported."""
        self._fail("native_handle", _NO_NATIVE_HANDLES)

    def map(self) -> None:
        """Does nothing, as there is no native handle."""

    def unmap(self) -> None:
        """Does nothing, as there is no native handle."""
