"""The scalar types in which NumPy computes. Tensor methods and NumPy's functions follow these."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from codegen.ir.dtypes import FLOAT64, INT64, UINT64, DType
from jitarrays.arrays.backends import get_auto_variant
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.construction import adopt_array, to_plain_data
from jitarrays.arrays.descriptor import TENSOR, Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category, from_numpy_dtype, join
from jitarrays.operations import scalar_types
from jitarrays.tensors.construction import cast_to, contains_arrays, convert_tensor
from jitarrays.tensors.tensor import Tensor, get_tensor_class
from jitarrays.tracing.objects import MAX_CLASSES


def parse_dtype(dtype: Any) -> DType:
    """`dtype` as NumPy reads it, so `float` is float64; or as `jitarrays.dtype` does, if NumPy cannot."""
    if type(dtype) is DType:
        return dtype
    return _parse_dtype_name(dtype) if isinstance(dtype, (str, type)) else scalar_types.dtype(dtype)


@lru_cache(MAX_CLASSES)
def _parse_dtype_name(name: Any) -> DType:
    if isinstance(name, str) or name in (int, float, complex):
        with suppress(TypeError):
            name = np.dtype(name)
    return scalar_types.dtype(name)


def cast_tensor(value: Any, dtype: Any) -> Any:
    """`value` as a tensor, of `dtype` unless that is None."""
    tensor = value if isinstance(value, Tensor) else to_tensors(value)[0]
    return tensor if dtype is None else cast_to(tensor, parse_dtype(dtype))


def cast_to_inexact(value: Any, dtype: Any = None) -> Any:
    """As `cast_tensor`, but by default integers become float64."""
    tensor = cast_tensor(value, dtype)
    return tensor if tensor.dtype.kind in "fc" else cast_to(tensor, FLOAT64)


def cast_for_sum(value: Any, dtype: Any = None) -> Any:
    """As `cast_tensor`, but by default integers become 64 bits wide."""
    tensor = cast_tensor(value, dtype)
    if dtype is not None or tensor.dtype.kind in "fc":
        return tensor
    return cast_to(tensor, UINT64 if tensor.dtype.kind == "u" else INT64)


def read_operand(value: Any) -> Any:
    """A number or one of our arrays as it is, and any other operand as a tensor or an ndarray."""
    if isinstance(value, ArrayBase) or category(type(value)):
        return value
    if contains_arrays(value):
        items = promote_operands(value)
        return type(items[0])(
            [x if isinstance(x, Flat) else item for x, item in zip(value, items, strict=True)]
        )
    return value if isinstance(value := adopt_array(value), ArrayBase) else to_plain_data(value)


def get_result_dtype(operands: Sequence[Any], weak_numbers: bool = True) -> DType:
    """NumPy's common type of arrays and numbers. Only its elementwise functions have `weak_numbers`."""

    def make_example(operand: Any) -> Any:
        number = category(type(operand))
        return number(0) if number and weak_numbers else np.dtype(getattr(operand, "dtype", number))

    try:
        dtype = np.result_type(*map(make_example, operands))
    except TypeError as error:
        raise OperandError(f"{error} Cast the operands to one dtype first.") from None
    return from_numpy_dtype(dtype)


def _join_variants(operands: Sequence[Any]) -> Descriptor:
    """The float64 tensor class on the backend of our arrays among `operands`, or else on `auto.ad`."""
    own = {x.descriptor for x in operands if isinstance(x, ArrayBase)}
    if not own:
        return Descriptor(get_auto_variant(), get_auto_variant() != "scalar", TENSOR, (), FLOAT64)
    return reduce(join, (get_tensor_class(each).descriptor.with_dtype(FLOAT64) for each in own))


def _are_uniform_tensors(operands: Sequence[Any]) -> bool:
    return len(set(map(type, operands))) == 1 and isinstance(operands[0], Tensor)


def convert_operands(operands: Sequence[Any], weak_numbers: bool = True) -> list[Any]:
    """The operands as tensors of one backend, each with its own dtype. Weak numbers stay as they are."""
    if _are_uniform_tensors(operands):
        return list(operands)
    operands = list(map(read_operand, operands))
    common = _join_variants(operands)

    def convert(x: Any) -> Any:
        dtype = x.dtype if isinstance(x, ArrayBase) else get_result_dtype([x], weak_numbers=False)
        return convert_tensor(class_of(common.with_dtype(dtype)), x)

    return [x if weak_numbers and category(type(x)) else convert(x) for x in operands]


def to_tensors(*operands: Any) -> list[Any]:
    """The operands, numbers included, as tensors of one backend, each with its own dtype."""
    return convert_operands(operands, weak_numbers=False)


def promote_operands(operands: Sequence[Any]) -> list[Any]:
    """The operands as tensors of one class, whose dtype is NumPy's common type."""
    if _are_uniform_tensors(operands) or not operands:
        return list(operands)
    operands = list(map(read_operand, operands))
    cls = class_of(_join_variants(operands).with_dtype(get_result_dtype(operands, weak_numbers=False)))
    return [convert_tensor(cls, x) for x in operands]
