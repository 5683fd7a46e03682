"""Elementwise functions that are not ufuncs. Like those, they keep the class of flat and nested arrays."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from codegen.ir.dtypes import DType
from jitarrays.arrays import operators
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError
from jitarrays.geometry import analytic
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import zeros_like
from jitarrays.numpy.data_types import finfo
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.indexing import nonzero
from jitarrays.numpy.ufuncs import (
    align_operands,
    apply_ufunc,
    cast_operand,
    get_ufunc,
    make_complex,
    to_mask,
    unwrap_algebra,
)
from jitarrays.operations import arithmetic
from jitarrays.operations.numpy_formulas import divide_sine
from jitarrays.tensors.numpy_types import (
    cast_to_inexact,
    get_result_dtype,
    read_operand,
    to_tensors,
)
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing.objects import MAX_CLASSES

__all__ = [
    *("allclose", "angle", "around", "array_equal", "clip", "fix", "imag", "isclose", "iscomplex"),
    *(
        "isneginf",
        "isposinf",
        "isreal",
        "nan_to_num",
        "piecewise",
        "real",
        "round",
        "select",
        "sinc",
        "where",
    ),
]

_subtract, _equal = map(get_ufunc, ("subtract", "equal"))
_maximum, _minimum, _arctan2 = map(get_ufunc, ("maximum", "minimum", "arctan2"))


def _to_array(value: Any) -> Any:
    return unwrap_algebra(value) if isinstance(value, ArrayBase) else asarray(value)


@lru_cache(MAX_CLASSES)
def _need_no_cast(classes: tuple[Any, ...]) -> bool:
    """Whether these are real numbers and one class of float tensors, which both lattices promote alike."""
    arrays = {cls for cls in classes if cls not in (int, float)}
    return len(arrays) == 1 and issubclass(cls := arrays.pop(), Tensor) and cls.dtype.is_float


def _choose(condition: Any, x: Any, y: Any, dtype: DType) -> Any:
    condition, *choices = align_operands([condition, x, y])
    model = next(value for value in (*choices, condition) if isinstance(value, ArrayBase))
    if not any(isinstance(value, ArrayBase) for value in choices):  # `select` would make numbers 32 bits wide
        own = model.descriptor
        own = own if own.kind is TENSOR or not own.is_jit else own.with_shape(())
        choices = list(map(class_of(own.with_dtype(dtype)), choices))
    return arithmetic.select(to_mask(condition), *(cast_operand(value, dtype) for value in choices))


def where(condition: Any, x: Any = None, y: Any = None, /) -> Any:
    """`x` where `condition` holds and `y` elsewhere; with neither, `nonzero(condition)`."""
    if x is None or y is None:
        if x is not y:
            raise UnsupportedError("where() with only one of x and y")
        return nonzero(condition)
    try:
        if isinstance(condition, Tensor) and _need_no_cast((x.__class__, y.__class__)):
            return operators.where(to_mask(condition), x, y)
        condition, x, y = map(read_operand, (condition, x, y))
        if any(isinstance(value, np.ndarray) and value.dtype.kind in "OSUMm" for value in (x, y)):
            raise UnsupportedError("where() with non-numeric values")
        return _choose(condition, x, y, get_result_dtype([x, y]))
    except OperandError as error:
        error.operation = "jitarrays.numpy.where"
        raise


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    """For each element, the choice whose condition is the first to hold, or else `default`."""
    *choices, result = map(read_operand, [*choicelist, default])
    if len(condlist) != len(choices) or not choices:
        raise OperandError(f"select() got {len(condlist)} conditions for {len(choices)} choices.")
    dtype = get_result_dtype([*choices, result])
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = _choose(condition, choice, result, dtype)
    return result


def clip(a: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Any:
    """`a`, limited to the range from `min` to `max`. None sets no bound."""
    bounds = [a_min if min is None else min, a_max if max is None else max]
    if isinstance(a, Tensor) and _need_no_cast(tuple([x.__class__ for x in (a, *bounds) if x is not None])):
        return arithmetic.clip(a, *bounds)
    a, *given = align_operands([a, *(bound for bound in bounds if bound is not None)])
    dtype = get_result_dtype([a, *given])
    if dtype.kind == "c":
        raise UnsupportedError("clip() of complex numbers")
    a, remaining = cast_operand(a, dtype), (cast_operand(bound, dtype) for bound in given)
    low, high = (None if bound is None else next(remaining) for bound in bounds)
    if dtype.is_float:
        return arithmetic.clip(a, low, high)
    # A Python integer beyond the limits of `dtype` sets no bound.
    if low is not None and not (type(low) is int and low < dtype.limits[0]):
        a = _maximum(a, low)
    if high is not None and not (type(high) is int and high > dtype.limits[1]):
        a = _minimum(a, high)
    return +a


def round(a: Any, decimals: int = 0) -> Any:
    """`a` rounded to `decimals` digits after the point, with ties to even."""
    a = _to_array(a)
    if a.dtype.kind == "c":
        return make_complex(round(a.real, decimals), round(a.imag, decimals))
    if a.dtype.is_integer and decimals >= 0:
        return +a
    if not a.dtype.is_float:
        raise UnsupportedError(f"round() of {a.dtype} to {decimals} decimals")
    if decimals == 0:
        return arithmetic.round(a)
    scale = 10.0 ** abs(decimals)
    return arithmetic.round(a * scale) / scale if decimals >= 0 else arithmetic.round(a / scale) * scale


around = round


def fix(x: Any) -> Any:
    """`x` rounded towards zero."""
    return apply_ufunc(np.trunc, x)


def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    """`x` with NaN replaced by `nan`, and infinities by default by the largest finite values."""
    x = _to_array(x)
    if x.dtype.kind == "c":
        return make_complex(*(nan_to_num(y, nan=nan, posinf=posinf, neginf=neginf) for y in (x.real, x.imag)))
    if not x.dtype.is_float:
        return +x
    largest = finfo(x.dtype).max
    finite = arithmetic.select(x == -math.inf, -largest if neginf is None else neginf, x)
    finite = arithmetic.select(x == math.inf, largest if posinf is None else posinf, finite)
    return cast_operand(arithmetic.select(arithmetic.isnan(x), nan, finite), x.dtype)


def real(val: Any) -> Any:
    """The real part."""
    return analytic.real(_to_array(val))


def imag(val: Any) -> Any:
    """The imaginary part, which is zero for a real dtype."""
    return analytic.imag(_to_array(val))


def isreal(x: Any) -> Any:
    """Where the imaginary part is zero."""
    return imag(x) == 0


def iscomplex(x: Any) -> Any:
    """Where the imaginary part is not zero."""
    return imag(x) != 0


def isposinf(x: Any) -> Any:
    """Where `x` is positive infinity."""
    return _equal(x, math.inf)


def isneginf(x: Any) -> Any:
    """Where `x` is negative infinity."""
    return _equal(x, -math.inf)


def angle(z: Any, deg: bool = False) -> Any:
    """The argument of `z`, in radians unless `deg` is true."""
    z = asarray(z)
    radians = analytic.arg(z) if z.dtype.kind == "c" else _arctan2(0, z)
    return radians * (180 / math.pi) if deg else radians


def sinc(x: Any) -> Any:
    """`sin(pi * x) / (pi * x)`."""
    return divide_sine(math.pi * cast_to_inexact(x))


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """For each element, the function or value of the last condition that holds; an extra one is the default.

    Each function sees all of `x`, so that nothing is evaluated, and must be elementwise.
    """
    x, conditions = asarray(x), condlist if isinstance(condlist, (list, tuple)) else [condlist]
    conditions = [asarray(condition, device=x.device) for condition in conditions]
    if any(condition.shape != x.shape for condition in conditions):
        raise UnsupportedError("piecewise() without a list of conditions in the shape of x")
    if len(funclist) - len(conditions) not in (0, 1):
        raise OperandError(f"piecewise() got {len(funclist)} functions for {len(conditions)} conditions.")
    values = [asarray(f(x, *args, **kw) if callable(f) else f, x.dtype, device=x.device) for f in funclist]
    default = values.pop() if len(values) > len(conditions) else zeros_like(x)
    return select(conditions[::-1], values[::-1], default)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = align_operands([a, b])
    b = cast_operand(b, get_result_dtype([b, 1.0])) if isinstance(b, ArrayBase) else b + 0.0
    is_finite = arithmetic.isfinite(b) if isinstance(b, ArrayBase) else abs(b) < math.inf
    is_close = (abs(_subtract(a, b)) <= atol + rtol * abs(b)) & is_finite | _equal(a, b)
    return is_close | ((a != a) & (b != b)) if equal_nan else is_close


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds for all elements."""
    return bool(asarray(isclose(a, b, rtol, atol, equal_nan)).all())


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal."""
    a1, a2 = to_tensors(a1, a2)
    return a1.shape == a2.shape and bool((_equal(a1, a2) | (equal_nan & (a1 != a1) & (a2 != a2))).all())
