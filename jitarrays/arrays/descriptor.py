"""An array class as a point in five dimensions, and the name that spells it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from codegen.ir import dtypes as t
from codegen.ir.dtypes import DType
from jitarrays.arrays.lattice import FLOAT8

DYNAMIC = -1


@dataclass(eq=False, repr=False)
class Kind:
    """What the axes of an array mean. `class Matrix(Algebra, kind=MATRIX)` gives a kind its base class."""

    prefix: str
    base: Any = None

    def __repr__(self) -> str:
        return self.prefix


VECTOR, COMPLEX, QUATERNION = Kind("Array"), Kind("Complex"), Kind("Quaternion")
MATRIX, TENSOR = Kind("Matrix"), Kind("Tensor")
KINDS = {kind.prefix: kind for kind in (VECTOR, COMPLEX, QUATERNION, MATRIX, TENSOR)}


class Descriptor(NamedTuple):
    """All that tells one array class from another.

    The shape leaves out a JIT class's lanes, so a vector of shape () is a flat array, or in `scalar` a
    Python number. A tensor's shape belongs to the instance, and is () here. Only a tensor has a complex
    dtype: the complex kind has that of its parts.
    """

    backend: str
    ad: bool
    kind: Kind
    shape: tuple[int, ...]
    dtype: DType

    @property
    def is_jit(self) -> bool:
        """Whether operations are traced."""
        return self.backend != "scalar"

    @property
    def is_leaf(self) -> bool:
        """Whether this is a flat array or a Python number."""
        return self.kind is VECTOR and not self.shape

    @property
    def module(self) -> str:
        """The public module of the class."""
        return f"jitarrays.{self.backend}" + ".ad" * self.ad

    @property
    def name(self) -> str:
        """The name of the class."""
        if self.is_leaf:
            return FLAT_NAMES[self.dtype]
        shape = (DYNAMIC,) if self.kind is TENSOR else self.shape[self.kind is MATRIX :]
        axes = "".join("X" if length == DYNAMIC else str(length) for length in shape)
        return self.kind.prefix + axes + SUFFIXES[self.dtype]

    def with_shape(self, shape: tuple[int, ...]) -> Descriptor:
        """The plain vector of this variant and dtype that has `shape`."""
        return Descriptor(self.backend, self.ad, VECTOR, shape, self.dtype)

    @cache  # noqa: B019, as each descriptor lives as long as its class
    def with_dtype(self, dtype: DType) -> Descriptor:
        """This with other elements. Kinds that need floats become plain vectors without them."""
        kind = self.kind if dtype.is_float or self.kind is TENSOR else VECTOR
        return Descriptor(self.backend, self.ad, kind, self.shape, dtype)


def choose_axis(length: int) -> int:
    """The axis that a class needs to hold `length` elements."""
    return length if length <= 4 else DYNAMIC


_TYPE_NAMES = (
    (t.BOOL, "Bool", "b"),
    (t.INT8, "Int8", "i8"),
    (t.UINT8, "UInt8", "u8"),
    (t.INT16, "Int16", "i16"),
    (t.UINT16, "UInt16", "u16"),
    (t.INT32, "Int", "i"),
    (t.UINT32, "UInt", "u"),
    (t.INT64, "Int64", "i64"),
    (t.UINT64, "UInt64", "u64"),
    (t.FLOAT16, "Float16", "f16"),
    (t.BFLOAT16, "BFloat16", "bf16"),
    (t.FLOAT32, "Float", "f"),
    (t.FLOAT64, "Float64", "f64"),
    *((dtype, "Float8" + dtype.name[7:].upper(), "f8" + dtype.name[7:]) for dtype in FLOAT8),
)
FLAT_NAMES = {dtype: name for dtype, name, _ in _TYPE_NAMES}
SUFFIXES = {dtype: suffix for dtype, _, suffix in _TYPE_NAMES}
SUFFIXES |= {t.COMPLEX32: "c32", t.COMPLEX64: "c64", t.COMPLEX128: "c128"}
_BY_FLAT_NAME = {name: dtype for dtype, name in FLAT_NAMES.items()}
_BY_FLAT_NAME |= {"Int32": t.INT32, "UInt32": t.UINT32, "Float32": t.FLOAT32}
_BY_SUFFIX = {suffix: dtype for dtype, suffix in SUFFIXES.items()}


def parse(name: str, backend: str, ad: bool) -> Descriptor | None:
    """The class that `name` spells in a variant, if any."""
    if name in _BY_FLAT_NAME:
        return Descriptor(backend, ad, VECTOR, (), _BY_FLAT_NAME[name])
    match = re.fullmatch(r"(Array|Complex(?=2[a-z])|Quaternion(?=4[a-z])|Matrix|Tensor)([0-4X]+)(\w+)", name)
    if not match or match[3] not in _BY_SUFFIX:
        return None
    kind, dtype = KINDS[match[1]], _BY_SUFFIX[match[3]]
    shape = tuple(DYNAMIC if axis == "X" else int(axis) for axis in match[2])
    if kind is TENSOR:
        return Descriptor(backend, ad, kind, (), dtype) if shape == (DYNAMIC,) else None
    if kind.base is None or dtype.kind == "c" or (kind is not VECTOR and not dtype.is_float):
        return None
    return Descriptor(backend, ad, kind, shape[:1] * (kind is MATRIX) + shape, dtype)


def list_standard_names() -> list[str]:
    """The classes that a variant lists. `parse` knows the rarer shapes too."""
    every = [SUFFIXES[dtype] for dtype in FLAT_NAMES]
    floats = ["f16", "f", "f64"]
    nested = ["22", "33", "44", "34", "41", "43", "334", "441", "443", "444"]
    families = (
        (VECTOR, list("01234X"), every),
        (VECTOR, nested, ["b", *floats]),
        (COMPLEX, ["2"], floats),
        (QUATERNION, ["4"], floats),
        (MATRIX, ["2", "3", "4", "34", "41", "43", "44"], floats),
        (TENSOR, ["X"], list(_BY_SUFFIX)),
    )
    return [*_BY_FLAT_NAME] + [
        kind.prefix + shape + suffix
        for kind, shapes, suffixes in families
        if kind.base
        for shape in shapes
        for suffix in suffixes
    ]
