"""Queries on dtypes, and the inspection API of the standard."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.ir.dtypes import COMPLEX128, DTYPES, FLOAT64, INT64, DType
from jitarrays.arrays.backends import BACKENDS, get_auto_variant, is_available
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.arrays.promotion import category
from jitarrays.numpy.conversion import asarray, parse_device
from jitarrays.tensors.numpy_types import get_result_dtype, parse_dtype

__all__ = [
    *("__array_namespace_info__", "can_cast", "dtype", "finfo", "iinfo", "iscomplexobj", "isdtype"),
    *("isrealobj", "issubdtype", "promote_types", "result_type"),
]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_STANDARD_DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"
)
_MAX_DIMENSIONS = 64  # NumPy's limit, which applies to transfers from and to the host

dtype = parse_dtype
issubdtype = np.issubdtype


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating-point dtype, as Python numbers."""

    dtype: DType
    bits: int
    nmant: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float
    resolution: float


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    dtype: DType
    bits: int
    min: int
    max: int


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype or array. For a complex one, those of its components."""
    real = get_real_dtype(parse_dtype(type))
    if not real.is_float:
        raise OperandError(f"finfo() needs a floating-point dtype, not {real}.")
    if hasattr(np, real.name):
        info = np.finfo(real.numpy)
    else:
        import ml_dtypes

        info = ml_dtypes.finfo(real.numpy)
    limits = info.eps, info.max, info.min, info.smallest_normal, info.smallest_subnormal, info.tiny
    return FloatInfo(real, real.bits, info.nmant, *map(float, (*limits, info.resolution)))


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype or array."""
    integer = parse_dtype(type)
    if not integer.is_integer:
        raise OperandError(f"iinfo() needs an integer dtype, not {integer}.")
    return IntegerInfo(integer, integer.bits, *integer.limits)


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether NumPy casts the dtype or array `from_` to the dtype `to` under the rule `casting`."""
    return np.can_cast(parse_dtype(from_).numpy, parse_dtype(to).numpy, casting)


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` matches `kind`: a dtype, a name such as "real floating", or a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, item) for item in kind)
    if not isinstance(kind, str):
        return parse_dtype(dtype) is parse_dtype(kind)
    if kind not in _KINDS:
        raise OperandError(f"kind must be a dtype or one of {', '.join(map(repr, _KINDS))}, not {kind!r}.")
    return parse_dtype(dtype).kind in _KINDS[kind]


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype to which the functions of this namespace promote arrays, dtypes and Python numbers."""
    return get_result_dtype(
        [x if category(type(x)) and not hasattr(x, "dtype") else parse_dtype(x) for x in arrays_and_dtypes]
    )


def promote_types(type1: Any, type2: Any, /) -> DType:
    """The dtype to which the functions of this namespace promote two dtypes."""
    return result_type(type1, type2)


def iscomplexobj(x: Any) -> bool:
    """Whether `x` has a complex dtype."""
    return asarray(x).dtype.kind == "c"


def isrealobj(x: Any) -> bool:
    """Whether `x` has no complex dtype."""
    return not iscomplexobj(x)


class NamespaceInfo:
    """The capabilities, devices and dtypes of this namespace."""

    def capabilities(self) -> dict[str, Any]:
        """Which optional features of the standard are supported."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": _MAX_DIMENSIONS}

    def default_device(self) -> str:
        """The backend of `jitarrays.auto`."""
        return get_auto_variant()

    def devices(self) -> tuple[str, ...]:
        """The backends that work on this machine."""
        return (*filter(is_available, BACKENDS), "scalar")

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        """The dtypes that Python numbers and indices get, which are the same on every device."""
        parse_device(device)
        return {
            "real floating": FLOAT64,
            "complex floating": COMPLEX128,
            "integral": INT64,
            "indexing": INT64,
        }

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The dtypes of the standard by name, optionally only those of `kind`."""
        parse_device(device)
        names = _STANDARD_DTYPES.split()
        return {name: DTYPES[name] for name in names if kind is None or isdtype(DTYPES[name], kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The inspection API of the standard."""
    return NamespaceInfo()
