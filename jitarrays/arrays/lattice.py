"""The promotion lattice of scalar types."""

from __future__ import annotations

from functools import cache

from codegen.ir import dtypes as t
from codegen.ir.dtypes import DType
from jitarrays.arrays.errors import OperandError

# The types of one level are unordered, and join at the next.
LEVELS = (
    (t.BOOL,),
    (t.INT8, t.UINT8),
    *((dtype,) for dtype in (t.INT16, t.UINT16, t.INT32, t.UINT32, t.INT64, t.UINT64)),
    (t.FLOAT16, t.BFLOAT16),
    (t.FLOAT32,),
    (t.FLOAT64,),
)
_LEVEL = {dtype: level for level, dtypes in enumerate(LEVELS) for dtype in dtypes}
# An ordered set: membership in a tuple would call the slow `DType.__eq__`.
FLOAT8 = dict.fromkeys((t.FLOAT8_E4M3FN, t.FLOAT8_E5M2, t.FLOAT8_E4M3FNUZ, t.FLOAT8_E5M2FNUZ)).keys()
_REAL_PART = {t.COMPLEX32: t.FLOAT16, t.COMPLEX64: t.FLOAT32, t.COMPLEX128: t.FLOAT64}
_COMPLEX = {real: whole for whole, real in _REAL_PART.items()}


def get_real_dtype(dtype: DType) -> DType:
    """The type of the parts of a complex type; any other type itself."""
    return _REAL_PART.get(dtype, dtype)


def get_complex_dtype(dtype: DType) -> DType:
    """The complex type that holds the values of `dtype`."""
    return _COMPLEX.get(get_real_dtype(dtype), t.COMPLEX64)


def require_computable(dtype: DType) -> DType:
    """Refuse a float8 type."""
    if dtype in FLOAT8:
        raise OperandError(f"{dtype} is only for storage. Cast the array first, as in Float(x).")
    return dtype


@cache
def join(a: DType, b: DType) -> DType:
    """The lowest type that is at or above both."""
    if a is b:
        return a
    if a.lanes != 1 or b.lanes != 1:
        if 1 not in (a.lanes, b.lanes) and a.lanes != b.lanes:
            raise OperandError(f"Incompatible arguments. {a} and {b} differ in their number of lanes.")
        return join(a.with_lanes(1), b.with_lanes(1)).with_lanes(max(a.lanes, b.lanes))
    a, b = require_computable(a), require_computable(b)
    if "c" in (a.kind, b.kind):
        return get_complex_dtype(join(get_real_dtype(a), get_real_dtype(b)))
    if _LEVEL[a] == _LEVEL[b]:
        return LEVELS[_LEVEL[a] + 1][0]
    return max(a, b, key=_LEVEL.__getitem__)


def join_weak(dtype: DType, number: type) -> DType:
    """The type of an array of `dtype` once it has met a Python bool, int or float."""
    require_computable(dtype)
    if number is float and dtype.kind in "biu":
        return t.FLOAT32
    return t.INT32 if number is int and dtype is t.BOOL else dtype


def find_holding_dtype(dtype: DType, low: int, high: int) -> DType | None:
    """The first integer type at or above `dtype` that holds the whole range, if there is one."""
    for candidate in (dtype, *(level[0] for level in LEVELS[_LEVEL[dtype] + 1 :])):
        if candidate.is_integer and candidate.limits[0] <= low and high <= candidate.limits[1]:
            return candidate
    return None
