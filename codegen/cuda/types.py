"""How a value of each dtype sits in a register, and in memory."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from codegen.ir.dtypes import BOOL, INT32, UINT8, UINT32, DType, to_unsigned


class Type(NamedTuple):
    """The suffixes that the templates need."""

    dtype: DType
    name: str  # for arithmetic
    bits: str  # for moves and logic; the kind of register
    memory: str  # for loads and stores
    size: int
    is_float: bool


def get_memory_dtype(dtype: DType) -> DType:
    """Masks are stored as bytes."""
    return UINT8 if dtype is BOOL else dtype


def get_register_dtype(dtype: DType) -> DType:
    """PTX has no 8-bit arithmetic, so short types are extended to 32 bits: narrow floats as their code."""
    if dtype is BOOL or dtype.bits >= 32:
        return dtype
    return INT32 if dtype.kind == "i" else UINT32


def register_bits(dtype: DType, bits: int) -> int:
    """What a register holds for the value with these bits."""
    is_negative = dtype.kind == "i" and bits >> dtype.bits - 1
    return (bits - (is_negative << dtype.bits)) % (1 << get_register_dtype(dtype).bits)


@cache
def get_ptx_type(dtype: DType) -> Type:
    """The PTX suffixes of a dtype."""
    held = get_register_dtype(dtype)
    bits = held.ptx if dtype is BOOL else f"b{held.bits}"
    stored = to_unsigned(dtype) if dtype.is_low_precision else get_memory_dtype(dtype)
    return Type(dtype, held.ptx, bits, stored.ptx, dtype.itemsize, held.is_float)
