"""Questions about array classes, and the classes related to one. Each takes a class or an instance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

from codegen.ir import dtypes as t
from codegen.ir.dtypes import DTYPES, DType
from jitarrays.arrays.base import PYTHON_TYPES, ArrayBase, class_of, get_retyped_class
from jitarrays.arrays.containers import get_field_names
from jitarrays.arrays.descriptor import (
    COMPLEX,
    DYNAMIC,
    KINDS,
    MATRIX,
    QUATERNION,
    TENSOR,
    VECTOR,
    Descriptor,
)
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.arrays.promotion import category
from jitarrays.runtime.devices import JitBackend, parse_backend


class VarType(Enum):
    """The scalar type of an array. Each member but `Void` and `Pointer` is a `dtype` by another name."""

    Void = 0
    Bool = 1
    Int8 = 3
    UInt8 = 4
    Int16 = 5
    UInt16 = 6
    Int32 = 7
    UInt32 = 8
    Int64 = 9
    UInt64 = 10
    Pointer = 11
    Float16 = 13
    Float32 = 14
    Float64 = 15
    BFloat16 = 16
    Float8_E4M3FN = 17
    Float8_E5M2 = 18
    Float8_E4M3FNUZ = 19
    Float8_E5M2FNUZ = 20
    Complex32 = 21
    Complex64 = 22
    Complex128 = 23


_VAR_TYPES = {DTYPES.get(member.name.lower()): member for member in reversed(VarType)}
_OF_NUMBERS = {bool: t.BOOL, int: t.INT64, float: t.FLOAT64, complex: t.COMPLEX128}


def _get_class(value: Any) -> Any:
    cls = value if isinstance(value, type) else type(value)
    own = getattr(cls, "descriptor", None) if issubclass(cls, ArrayBase) else None
    is_generated = own and cls.__module__ == own.module  # a selection passes for the class it comes from
    return class_of(own) if own and is_generated else cls


def _get_descriptor(value: Any) -> Descriptor | None:
    cls = _get_class(value)
    return getattr(cls, "descriptor", None) if issubclass(cls, ArrayBase) else None


def _get_dtype(value: Any) -> DType | None:
    """The scalar type of an array or of a Python number."""
    own = _get_descriptor(value)
    return own.dtype if own else _OF_NUMBERS.get(category(_get_class(value)) or object)


def _require_descriptor(value: Any) -> Descriptor:
    own = _get_descriptor(value)
    if own is None:
        raise OperandError(f"Expected an array or an array class, not '{get_type_name(_get_class(value))}'.")
    return own


def _name_function(name: str, doc: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _define_array_test(name: str, what: str, test: Callable[[Descriptor], bool]) -> Callable[[Any], bool]:
    return _name_function(
        name, f"Whether this is {what}.", lambda x: bool((own := _get_descriptor(x)) and test(own))
    )


def _define_dtype_test(name: str, what: str, kinds: str) -> Callable[[Any], bool]:
    doc = f"Whether this array or number holds {what}."
    return _name_function(name, doc, lambda x: bool((dtype := _get_dtype(x)) and dtype.kind in kinds))


is_array_v = _define_array_test("is_array_v", "an array or a tensor", lambda own: True)
is_jit_v = _define_array_test("is_jit_v", "a traced array", lambda own: own.is_jit)
is_diff_v = _define_array_test("is_diff_v", "an array of an `ad` variant", lambda own: own.ad)
is_half_v = _define_array_test("is_half_v", "an array of float16", lambda own: own.dtype is t.FLOAT16)
is_vector_v = _define_array_test(
    "is_vector_v", "a plain vector", lambda own: own.kind is VECTOR and bool(own.shape)
)
is_complex_v = _define_array_test("is_complex_v", "of the complex kind", lambda own: own.kind is COMPLEX)
is_quaternion_v = _define_array_test("is_quaternion_v", "a quaternion", lambda own: own.kind is QUATERNION)
is_matrix_v = _define_array_test("is_matrix_v", "a matrix", lambda own: own.kind is MATRIX)
is_tensor_v = _define_array_test("is_tensor_v", "a tensor", lambda own: own.kind is TENSOR)
is_special_v = _define_array_test(
    "is_special_v", "complex, a quaternion or a matrix", lambda own: own.kind not in (VECTOR, TENSOR)
)
is_dynamic_v = _define_array_test(
    "is_dynamic_v",
    "an array with an axis of no fixed length",
    lambda own: own.is_jit or own.kind is TENSOR or DYNAMIC in own.shape,
)
is_mask_v = _define_dtype_test("is_mask_v", "bools", "b")
is_float_v = _define_dtype_test("is_float_v", "floats", "fc")
is_integral_v = _define_dtype_test("is_integral_v", "integers", "iu")
is_arithmetic_v = _define_dtype_test("is_arithmetic_v", "integers or floats", "iufc")
is_signed_v = _define_dtype_test("is_signed_v", "signed integers or floats", "ifc")
is_unsigned_v = _define_dtype_test("is_unsigned_v", "unsigned integers or bools", "ub")


def is_struct_v(value: Any, /) -> bool:
    """Whether this is a dataclass or has `DRJIT_STRUCT`."""
    return get_field_names(_get_class(value)) is not None


def size_v(value: Any, /) -> int:
    """The length of the outermost axis, which may be `Dynamic`; 1 for what is no array."""
    own = _get_descriptor(value)
    return (*own.shape, DYNAMIC)[0] if own else 1


def depth_v(value: Any, /) -> int:
    """The number of axes that the class fixes; 0 for a tensor or what is no array."""
    own = _get_descriptor(value)
    return len(own.shape) + own.is_jit if own and own.kind is not TENSOR else 0


def type_v(value: Any, /) -> VarType:
    """The scalar type; `Void` for what is no array."""
    own = _get_descriptor(value)
    return _VAR_TYPES[own.dtype if own else None]


def backend_v(value: Any, /) -> JitBackend:
    """The backend; `Invalid` for what is not traced."""
    own = _get_descriptor(value)
    return parse_backend(own.backend if own else "scalar")


def itemsize_v(value: Any, /) -> int:
    """The bytes of one element."""
    return _require_descriptor(value).dtype.itemsize


def value_t(value: Any, /) -> Any:
    """The class of `x[0]`, and for a tensor that of one number."""
    return _get_class(value).value_type if _get_descriptor(value) else _get_class(value)


def scalar_t(value: Any, /) -> Any:
    """The Python type of one number."""
    own = _get_descriptor(value)
    return PYTHON_TYPES[own.dtype.kind] if own else _get_class(value)


def leaf_t(value: Any, /) -> Any:
    """The innermost array class."""
    own = _get_descriptor(value)
    if own is None:
        return _get_class(value)
    real = own.with_dtype(get_real_dtype(own.dtype))
    return class_of(real.with_shape(() if own.is_jit else own.shape[-1:] or (DYNAMIC,)))


def array_t(value: Any, /) -> Any:
    """The plain vector with the same elements; for a tensor, the class of its `.array`."""
    own = _get_descriptor(value)
    if own and own.kind is TENSOR:
        return type(class_of(own)(0).array)
    return class_of(own.with_shape(own.shape)) if own and own.shape else leaf_t(value)


def mask_t(value: Any, /) -> Any:
    """The class that comparisons give."""
    return get_retyped_class(value, t.BOOL) if _get_descriptor(value) else bool


def detached_t(value: Any, /) -> Any:
    """The same class in the variant without gradients."""
    own = _get_descriptor(value)
    return class_of(own._replace(ad=False)) if own else _get_class(value)


def diff_array_t(value: Any, /) -> Any:
    """The same class in the variant with gradients, if there is one."""
    own = _get_descriptor(value)
    return class_of(own._replace(ad=own.is_jit)) if own else _get_class(value)


def tensor_t(value: Any, /) -> Any:
    """The tensor class of the same variant and scalar type; None for what is no array."""
    own = _get_descriptor(value)
    return own and class_of(own._replace(kind=TENSOR, shape=()))


def matrix_t(value: Any, /) -> Any:
    """The square matrix class that goes with a float vector or matrix of 2 to 4 rows; otherwise None."""
    own = _get_descriptor(value)
    if not own or own.kind not in (VECTOR, MATRIX) or not own.dtype.is_float or size_v(value) < 2:
        return None
    return class_of(own._replace(kind=MATRIX, shape=(own.shape[0], own.shape[0], *own.shape[2:])))


def _replace_dtype(value: Any, dtype: DType) -> Any:
    if _get_descriptor(value):
        return get_retyped_class(value, dtype)
    if not category(_get_class(value)):
        _require_descriptor(value)
    return PYTHON_TYPES[dtype.kind]


def _define_dtype_trait(dtype: DType) -> Callable[[Any], Any]:
    doc = f"The class of the same shape and variant that holds {dtype}."
    return _name_function(f"{dtype}_array_t", doc, lambda value: _replace_dtype(value, dtype))


def _define_same_width_trait(family: str, fallback: DType) -> Callable[[Any], Any]:
    def trait(value: Any, /) -> Any:
        own = _get_descriptor(value)
        is_sized = own and own.dtype is not t.BOOL
        return _replace_dtype(
            value, DTYPES.get(f"{family}{own.dtype.bits}", fallback) if own and is_sized else fallback
        )

    return _name_function(f"{family}_array_t", f"The class that holds {family}s of the same width.", trait)


int8_array_t, int16_array_t = map(_define_dtype_trait, (t.INT8, t.INT16))
int32_array_t, int64_array_t = map(_define_dtype_trait, (t.INT32, t.INT64))
uint8_array_t, uint16_array_t = map(_define_dtype_trait, (t.UINT8, t.UINT16))
uint32_array_t, uint64_array_t = map(_define_dtype_trait, (t.UINT32, t.UINT64))
float16_array_t, float32_array_t, float64_array_t = map(
    _define_dtype_trait, (t.FLOAT16, t.FLOAT32, t.FLOAT64)
)
int_array_t = _define_same_width_trait("int", t.INT32)
uint_array_t = _define_same_width_trait("uint", t.UINT32)
float_array_t = _define_same_width_trait("float", t.FLOAT32)


def replace_type_t(value: Any, scalar_type: VarType, /) -> Any:
    """The class of the same shape and variant with another scalar type."""
    if scalar_type.name.lower() not in DTYPES:
        raise OperandError(f"No array holds {scalar_type}.")
    return _replace_dtype(value, DTYPES[scalar_type.name.lower()])


reinterpret_array_t = replace_type_t


def replace_shape_t(value: Any, shape: Sequence[int], kind: str | None = None, /) -> Any:
    """The class of the same variant and scalar type with another shape, which includes a JIT class's lanes.

    `kind` is "array" (the default), "complex", "quaternion", "matrix" or "tensor".
    """
    own, form = _require_descriptor(value), KINDS.get((kind or "array").title())
    if form is None:
        raise OperandError(f"There is no kind of array called {kind!r}.")
    axes = () if form is TENSOR else tuple(shape[: len(shape) - own.is_jit])
    return class_of(own._replace(kind=form, shape=tuple(n if n <= 4 else DYNAMIC for n in axes)))
