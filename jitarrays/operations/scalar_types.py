"""Scalar types by name, how they promote, and the limits of the floats."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from codegen.ir import dtypes as t
from codegen.ir.dtypes import DTYPES, DType
from jitarrays.arrays import lattice
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category, from_numpy_dtype, promote
from jitarrays.operations.traits import VarType

_NAMES = DTYPES | {
    "half": t.FLOAT16,
    "float": t.FLOAT32,
    "double": t.FLOAT64,
    "short": t.INT16,
    "int": t.INT32,
    "long": t.INT64,
    "chalf": t.COMPLEX32,
    "cfloat": t.COMPLEX64,
    "cdouble": t.COMPLEX128,
    "complex": t.COMPLEX64,
}
_UNSUPPORTED = r"qu?int\d.*|u?int[1-7]|bits\d.*|float[46]_.*"


def _find_dtype(name: str) -> DType:
    if name in _NAMES:
        return _NAMES[name]
    if re.fullmatch(_UNSUPPORTED, name):
        raise OperandError(
            f"'{name}': quantised and sub-byte types are not supported. Unpack the data first."
        )
    if (vector := re.fullmatch(r"(\w+)x([1-9]\d*)", name)) and vector[1] in DTYPES:
        return DTYPES[vector[1]].with_lanes(int(vector[2]))
    raise OperandError(f"There is no scalar type {name!r}. The names are {', '.join(DTYPES)}.")


@operation
def dtype(value: Any, /) -> DType:
    """The scalar type that a name, a NumPy dtype, a `VarType`, an array or an array class stands for."""
    if isinstance(value, DType):
        return value
    if isinstance(value, (str, VarType)):
        return _find_dtype(value if isinstance(value, str) else value.name.lower())
    cls = value if isinstance(value, type) else type(value)
    if issubclass(cls, ArrayBase):
        return cls.dtype
    if issubclass(cls, (np.generic, np.ndarray, np.dtype)):
        own = value.dtype if isinstance(value, (np.ndarray, np.generic)) else np.dtype(value)
        return _find_dtype(own.name) if re.fullmatch(_UNSUPPORTED, own.name) else from_numpy_dtype(own)
    if value in (bool, int, float, complex):
        return _find_dtype(value.__name__)
    raise OperandError(f"Expected a name, a NumPy dtype or an array class, not {value!r}.")


@operation
def promote_types(a: Any, b: Any, /) -> DType:
    """The scalar type in which two others combine. Each may be anything that `dtype` takes."""
    return lattice.join(dtype(a), dtype(b))


def make_example(operand: Any) -> Any:
    """An operand that promotes as the instances of a class do."""
    if not isinstance(operand, type):
        return operand
    if issubclass(operand, ArrayBase):
        return object.__new__(operand)
    return operand() if category(operand) else operand


@operation
def result_type(*operands: Any) -> Any:
    """The class in which an elementwise operation on these operands, or their classes, takes place."""
    if not operands:
        raise OperandError("Expected at least one operand.")
    examples = list(map(make_example, operands))
    if all(category(type(example)) for example in examples):
        return (
            category(type(sum(examples[1:], examples[0]))) if promote(examples).dtype is not t.BOOL else bool
        )
    return class_of(promote(examples))


expr_t = result_type


def _get_float_info(value: Any) -> Any:
    import ml_dtypes

    own = t.FLOAT64 if value is float or value.__class__ is float else lattice.get_real_dtype(dtype(value))
    if not own.is_float:
        raise OperandError(f"Expected a float type, not {own}.")
    return ml_dtypes.finfo(own.numpy)


@operation
def epsilon(value: Any, /) -> float:
    """The largest relative error of rounding to the float type of an array or class."""
    return float(_get_float_info(value).eps) / 2


@operation
def one_minus_epsilon(value: Any, /) -> float:
    """The largest number below 1 in the float type of an array or class."""
    return 1 - epsilon(value)


@operation
def smallest(value: Any, /) -> float:
    """The least positive normal number in the float type of an array or class."""
    return float(_get_float_info(value).smallest_normal)


@operation
def largest(value: Any, /) -> float:
    """The greatest finite number in the float type of an array or class."""
    return float(_get_float_info(value).max)


@operation
def recip_overflow(value: Any, /) -> float:
    """The greatest number whose reciprocal overflows in the float type of an array or class."""
    return 2.0 ** -_get_float_info(value).maxexp
