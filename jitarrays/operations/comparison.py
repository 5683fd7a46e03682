"""Comparing whole arrays within a tolerance."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from codegen.ir.node import Node
from codegen.ir.ops import ABS, EQ, FLOATS, NE
from jitarrays.arrays.base import Algebra, ArrayBase, class_of, get_retyped_class
from jitarrays.arrays.containers import is_container, zip_children
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.promotion import is_numbers, promote
from jitarrays.operations import reductions

_TOLERANCES = {8: (1e-5, 1e-8), 4: (1e-3, 1e-5), 2: (1e-2, 1e-2)}  # (rtol, atol) by the bytes of a float


def _compare_elements(a: Node, b: Node, rtol: Node, atol: Node, equal_nan: Node) -> Node:
    near = (ABS(a - b) <= ops.FMA(ABS(b), rtol, atol)) & (ABS(b) < math.inf)
    return near | EQ(a, b) | (NE(a, a) & NE(b, b) & NE(equal_nan, 0))


_is_close = Elementwise("allclose", "", _compare_elements, FLOATS, gives=lambda _: BOOL)


@operation
def allclose(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False
) -> bool:
    """Whether `abs(a - b) <= rtol * abs(b) + atol` in all elements of two arrays or containers.

    The default tolerances are 1e-3 and 1e-5 for float32, 1e-2 for 16-bit floats, and else 1e-5 and 1e-8.
    """
    if is_numbers(a) and is_numbers(b):
        return bool(np.allclose(a, b, *_get_tolerances(promote([a, b]).dtype, rtol, atol), equal_nan))
    if is_container(a) and is_container(b):
        return all(allclose(x, y, rtol, atol, equal_nan) for x, y in zip_children(a, b)[0])
    descriptor = promote([a, b])
    rtol, atol = _get_tolerances(descriptor.dtype, rtol, atol)
    if not descriptor.dtype.is_float or descriptor.dtype.is_low_precision:
        descriptor = descriptor.with_dtype(FLOAT32 if descriptor.dtype.is_float else FLOAT64)
    cls = class_of(descriptor)
    a, b = _convert_elements(cls, a), _convert_elements(cls, b)
    return bool(reductions.all(_is_close(a, b, rtol, atol, float(equal_nan)), axis=None))


@operation
def assert_allclose(
    actual: Any,
    desired: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    err_msg: str = "",
) -> None:
    """Raise an AssertionError that shows both values, unless `allclose` holds."""
    if not allclose(actual, desired, rtol, atol, equal_nan):
        raise AssertionError(f"The values are not close. {err_msg}\n actual: {actual}\ndesired: {desired}")


def _convert_elements(cls: Any, value: Any) -> Any:
    """`value` as a plain array with the scalar type of `cls`."""
    if issubclass(cls, Algebra):
        return cls(value).array
    return get_retyped_class(value, cls.dtype)(value) if isinstance(value, ArrayBase) else cls(value)


def _get_tolerances(dtype: DType, rtol: float | None, atol: float | None) -> tuple[float, float]:
    relative, absolute = _TOLERANCES[max(dtype.itemsize, 2) if dtype.is_float else 8]
    return relative if rtol is None else rtol, absolute if atol is None else atol
