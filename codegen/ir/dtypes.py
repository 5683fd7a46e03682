"""Scalar types, and how NumPy, C, LLVM and PTX spell them."""

from __future__ import annotations

import importlib
import weakref
from dataclasses import dataclass
from functools import cache, cached_property
from operator import attrgetter
from typing import Any, Self

import numpy as np

# The attributes by which other libraries inspect a NumPy dtype.
_NUMPY_ATTRIBUTES = "type char str num byteorder isnative hasobject names fields shape subdtype base"


@dataclass(eq=False)
class _HashSource:
    key: Any

    def __hash__(self) -> int:
        return hash(self.key)


@dataclass(frozen=True, eq=False)
class DType(weakref.ref[Any]):
    """A scalar type, or a short vector of one. Each exists once, so `is` compares them.

    It equals what its NumPy dtype equals, and hashes as NumPy's built-in dtypes do. Every plan lookup hashes
    dtypes, so that must not run Python: `weakref.ref` is the built-in base that caches an arbitrary hash.
    """

    name: str
    kind: str  # NumPy's letter: b, i, u, f or c
    itemsize: int
    c: str
    llvm: str
    ptx: str
    lanes: int = 1

    def __new__(cls, name: str, *_fields: Any, **_named_fields: Any) -> Self:
        source = _HashSource(np.dtype(name) if hasattr(np, name) else name)
        self = super().__new__(cls, source)
        hash(self)  # cached while `source` is alive
        return self

    __hash__ = weakref.ref.__hash__

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return self is other
        if isinstance(other, str) and other == self.name:
            return True
        if not isinstance(other, (np.dtype, type, str)):
            return NotImplemented
        try:
            return self.numpy == np.dtype(other)
        except (TypeError, ValueError):  # NumPy has no vector types, and `other` may name no dtype
            return False

    __ne__ = object.__ne__  # the negation of `__eq__`, which the base class overrides

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """xarray fills in missing values only for dtypes that pass `isinstance(dtype, numpy.dtype)`."""
        return np.dtype if self.lanes == 1 else DType

    def __call__(self, value: Any, /) -> Any:  # type: ignore[override]
        """Cast a tensor or a number, as NumPy's scalar types do."""
        return value.astype(self) if hasattr(value, "astype") else self.numpy.type(value)

    @property
    def dtype(self) -> np.dtype[Any]:
        """What `numpy.dtype(self)` gives."""
        return self.numpy

    __numpy_dtype__ = dtype

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The NumPy dtype."""
        if not hasattr(np, self.name):
            importlib.import_module("ml_dtypes")  # registers its names with NumPy
        return np.dtype(self.name)

    @cached_property
    def bits(self) -> int:
        """The width in memory."""
        return 8 * self.itemsize

    @cached_property
    def is_float(self) -> bool:
        """Whether this is a real floating-point type."""
        return self.kind == "f"

    @cached_property
    def is_integer(self) -> bool:
        """Whether this is a signed or unsigned integer type."""
        return self.kind in "iu"

    @cached_property
    def is_low_precision(self) -> bool:
        """Whether this is a float that is stored as it is but computed in float32."""
        return self.is_float and self.itemsize < 4

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The lowest and the highest value."""
        if self.is_float:
            return -np.inf, np.inf
        if self.kind == "b":
            return False, True
        low = -(1 << self.bits - 1) if self.kind == "i" else 0
        return low, low + (1 << self.bits) - 1

    def with_lanes(self, lanes: int) -> DType:
        """The vector of `lanes` elements of this type's scalar."""
        if lanes < 1:
            raise ValueError(f"with_lanes(): a vector needs at least one lane, not {lanes}.")
        scalar = DTYPES[self.name.removesuffix(f"x{self.lanes}")]
        return scalar if lanes == 1 else _make_vector_dtype(scalar, lanes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.with_lanes(1).name, self.lanes)

    def __repr__(self) -> str:
        return self.name


for _name in _NUMPY_ATTRIBUTES.split():
    setattr(DType, _name, property(attrgetter(f"numpy.{_name}")))


@cache
def _make_vector_dtype(scalar: DType, lanes: int) -> DType:
    return DType(
        name=f"{scalar.name}x{lanes}",
        kind=scalar.kind,
        itemsize=scalar.itemsize * lanes,
        c=f"{scalar.c}[{lanes}]",
        llvm=f"<{lanes} x {scalar.llvm}>",
        ptx=f"v{lanes}.{scalar.ptx}",
        lanes=lanes,
    )


def _restore(name: str, lanes: int) -> DType:
    return DTYPES[name].with_lanes(lanes)


BOOL = DType("bool", "b", 1, "bool", "i1", "pred")
INT8 = DType("int8", "i", 1, "int8_t", "i8", "s8")
UINT8 = DType("uint8", "u", 1, "uint8_t", "i8", "u8")
INT16 = DType("int16", "i", 2, "int16_t", "i16", "s16")
UINT16 = DType("uint16", "u", 2, "uint16_t", "i16", "u16")
INT32 = DType("int32", "i", 4, "int32_t", "i32", "s32")
UINT32 = DType("uint32", "u", 4, "uint32_t", "i32", "u32")
INT64 = DType("int64", "i", 8, "int64_t", "i64", "s64")
UINT64 = DType("uint64", "u", 8, "uint64_t", "i64", "u64")
FLOAT8_E4M3FN = DType("float8_e4m3fn", "f", 1, "uint8_t", "i8", "b8")
FLOAT8_E5M2 = DType("float8_e5m2", "f", 1, "uint8_t", "i8", "b8")
FLOAT8_E4M3FNUZ = DType("float8_e4m3fnuz", "f", 1, "uint8_t", "i8", "b8")
FLOAT8_E5M2FNUZ = DType("float8_e5m2fnuz", "f", 1, "uint8_t", "i8", "b8")
FLOAT16 = DType("float16", "f", 2, "_Float16", "half", "f16")
BFLOAT16 = DType("bfloat16", "f", 2, "__bf16", "bfloat", "bf16")
FLOAT32 = DType("float32", "f", 4, "float", "float", "f32")
FLOAT64 = DType("float64", "f", 8, "double", "double", "f64")
# Complex arrays are pairs of real ones, so no node has one of these types.
COMPLEX32 = DType("complex32", "c", 4, "_Float16 _Complex", "{half, half}", "v2.f16")
COMPLEX64 = DType("complex64", "c", 8, "float _Complex", "{float, float}", "v2.f32")
COMPLEX128 = DType("complex128", "c", 16, "double _Complex", "{double, double}", "v2.f64")

DTYPES = {dtype.name: dtype for dtype in list(globals().values()) if isinstance(dtype, DType)}


def to_unsigned(dtype: DType) -> DType:
    """The unsigned integer type of the same width."""
    return DTYPES[f"uint{dtype.bits}"]


def to_signed(dtype: DType) -> DType:
    """The signed integer type of the same width."""
    return DTYPES[f"int{dtype.bits}"]
