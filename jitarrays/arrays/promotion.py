"""The class in which an operation on mixed operands takes place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from functools import cache, reduce
from itertools import zip_longest
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, DTYPES, FLOAT64, INT64, UINT64, DType
from jitarrays.arrays import lattice
from jitarrays.arrays.base import PYTHON_TYPES, ArrayBase
from jitarrays.arrays.descriptor import (
    COMPLEX,
    DYNAMIC,
    MATRIX,
    TENSOR,
    VECTOR,
    Descriptor,
    Kind,
    choose_axis,
)
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.tracing.objects import cache_by_class
from jitarrays.tracing.recording import SymbolicScalar, apply_symbolically

SEQUENCES = (tuple, list, range)
_CATEGORIES = (bool, int, float, complex)
_NUMBER = Descriptor("scalar", False, VECTOR, (), BOOL)


def _find_category(cls: type) -> type | None:
    if issubclass(cls, SymbolicScalar):
        return cls.number_type
    if issubclass(cls, np.generic):
        dtype = DTYPES.get(np.dtype(cls).name)
        return PYTHON_TYPES.get(dtype.kind if dtype else np.dtype(cls).kind)
    if issubclass(cls, Enum) and hasattr(cls, "__index__"):
        return int
    return next((number for number in _CATEGORIES if issubclass(cls, number)), None)


# bool, int, float or complex for the class of a Python or NumPy number; otherwise None.
category: Callable[[type], Any] = cache_by_class(_find_category)


@cache
def from_numpy_dtype(dtype: np.dtype[Any]) -> DType:
    """The scalar type for NumPy's, of either byte order. Extended precision counts as double."""
    name = {"f": "float64", "c": "complex128"}.get(dtype.kind) if dtype.name not in DTYPES else dtype.name
    if name is None:
        raise OperandError(f"Encountered an unsupported argument: a NumPy array of dtype '{dtype}'.")
    return DTYPES[name]


def is_host_array(value: Any) -> bool:
    """Whether `value` is an ndarray or a pandas object, which are operands with a dtype of their own."""
    if isinstance(value, np.ndarray):
        return True
    return hasattr(type(value), "__pandas_priority__") and not isinstance(value, ArrayBase)


def make_unsupported_error(value: Any) -> OperandError:
    """The error for an operand that is no array, number or sequence."""
    return OperandError(
        f"Encountered an unsupported argument of type '{get_type_name(type(value))}'. "
        "Pass an array, a number, or a sequence of them."
    )


def _make_incompatible_error(a: Descriptor, b: Descriptor, reason: str) -> OperandError:
    return OperandError(f"Incompatible arguments. {a.module}.{a.name} and {b.module}.{b.name} {reason}.")


def _join_backends(a: Descriptor, b: Descriptor) -> str:
    if a.is_jit and b.is_jit and a.backend != b.backend:
        raise _make_incompatible_error(
            a, b, "are on different backends; convert one with the other's constructor"
        )
    return a.backend if a.is_jit else b.backend


def _join_shapes(a: Descriptor, b: Descriptor) -> tuple[int, ...]:
    shape = []
    for m, n in zip_longest(a.shape, b.shape, fillvalue=1):
        if m != n and not {m, n} & {1, DYNAMIC}:
            raise _make_incompatible_error(a, b, "have shapes that do not broadcast")
        shape.append(DYNAMIC if DYNAMIC in (m, n) else n if m == 1 else m)
    return tuple(shape)


def _join_forms(a: Descriptor, b: Descriptor, product: bool) -> tuple[Kind, tuple[int, ...]]:
    if a.kind is b.kind:
        return a.kind, _join_shapes(a, b)
    special, other = (b, a) if a.kind is VECTOR else (a, b)
    if other.kind is VECTOR:
        if special.kind is TENSOR:
            fits = other.shape == (DYNAMIC,) and not other.is_jit
        elif special.kind is MATRIX:
            fits = product and other.shape[:1] == special.shape[:1]
        else:
            fits = other.shape == special.shape
        if fits or not other.shape:
            return special.kind, special.shape
    raise _make_incompatible_error(a, b, "do not combine; convert one with the other's constructor")


@cache
def join(a: Descriptor, b: Descriptor, product: bool = False) -> Descriptor:
    """The join in each dimension. Only in a `product` does a matrix take a vector, and stay the result."""
    kind, shape = _join_forms(a, b, product)
    dtype = lattice.join(a.dtype, b.dtype)
    return Descriptor(_join_backends(a, b), a.ad or b.ad, kind, shape, dtype)


def _with_dtype(descriptor: Descriptor, dtype: DType) -> Descriptor:
    """The descriptor with a new dtype, which may make it complex."""
    if descriptor.kind is TENSOR or (dtype.kind != "c" and descriptor.kind is not COMPLEX):
        return descriptor._replace(dtype=dtype)
    parts = lattice.get_real_dtype(lattice.get_complex_dtype(dtype))
    return join(descriptor._replace(dtype=parts), Descriptor("scalar", False, COMPLEX, (2,), parts))


class _Survey:
    """What a group of operands holds."""

    def __init__(self) -> None:
        self.classes: list[Descriptor] = []
        self.dtypes: list[DType] = []  # of NumPy arrays
        self.numbers: set[type] = set()
        self.integers: list[int] = []
        self.has_sequence = False

    def add(self, value: Any) -> None:
        descriptor = self._describe(value)
        if descriptor:
            self.classes.append(descriptor)

    def _describe(self, value: Any) -> Descriptor | None:
        """Note the numbers in `value`, and describe it if it is or holds an array."""
        if isinstance(value, ArrayBase):
            return value.descriptor
        if number := category(type(value)):
            self.numbers.add(number)
            if number is int:
                self.integers.append(apply_symbolically(int, value))
        elif is_host_array(value):
            self.dtypes.append(from_numpy_dtype(np.asarray(value).dtype))
            self.has_sequence |= value.ndim > 0
        elif isinstance(value, SEQUENCES):
            self.has_sequence = True
            if held := [descriptor for descriptor in map(self._describe, value) if descriptor]:
                element = reduce(join, held)
                if element.kind is not VECTOR:
                    raise make_unsupported_error(value)
                return element.with_shape((choose_axis(len(value)), *element.shape))
        else:
            raise make_unsupported_error(value)
        return None


def is_numbers(value: Any) -> bool:
    """Whether `value` is a number, a plain sequence of numbers or a NumPy array."""
    items = value if type(value) in SEQUENCES else [value]
    return all(category(type(item)) or isinstance(item, np.ndarray) for item in items)


def holds_arrays(value: Any) -> Descriptor | None:
    """The descriptor of an array, or of a sequence with arrays in it; None for other operands."""
    return value.descriptor if isinstance(value, ArrayBase) else _Survey()._describe(value)


def promote(operands: Sequence[Any], masks: Sequence[Any] = (), product: bool = False) -> Descriptor:
    """The descriptor of the result. `masks` count in all dimensions but the kind and the dtype."""
    survey = _Survey()
    for operand in operands:
        survey.add(operand)
    guards = [descriptor for descriptor in map(holds_arrays, masks) if descriptor] if masks else []
    result = _promote(
        tuple(survey.classes),
        tuple(guards),
        tuple(survey.dtypes),
        max(survey.numbers, key=_CATEGORIES.index, default=None),
        survey.has_sequence,
        product,
    )
    if survey.integers and result.dtype.is_integer:
        dtype = lattice.find_holding_dtype(result.dtype, min(survey.integers), max(survey.integers))
        if dtype is None:
            widest = result.with_dtype(UINT64)
            raise OperandError(
                f"Could not promote type 'int' to '{widest.module}.{widest.name}'. "
                "No integer type holds all the operands; use a float, or cast the array."
            )
        if dtype is not result.dtype:
            return result.with_dtype(dtype)
    return result


def require_mask(value: Any) -> None:
    """Refuse what is not made of bools."""
    dtype = value.descriptor.dtype if isinstance(value, ArrayBase) else promote([value]).dtype
    if dtype is not BOOL:
        raise OperandError(f"A mask must hold bools, not {dtype}. Compare it, as in x != 0.")


@cache
def _promote(
    classes: tuple[Descriptor, ...],
    masks: tuple[Descriptor, ...],
    dtypes: tuple[DType, ...],
    number: type | None,
    has_sequence: bool,
    product: bool,
) -> Descriptor:
    if not classes and not masks:  # Python's own numbers are as wide as can be
        shape = (DYNAMIC,) if has_sequence and number is not complex else ()
        widest = {bool: BOOL, int: INT64}.get(number or float, FLOAT64)
        classes = (
            _NUMBER._replace(shape=shape, dtype=lattice.get_real_dtype(dtypes[0]) if dtypes else widest),
        )
    result = reduce(lambda a, b: join(a, b, product), classes or (_NUMBER,))
    for mask in masks:
        result = result._replace(backend=_join_backends(mask, result), ad=mask.ad or result.ad)
        if TENSOR in (mask.kind, result.kind):
            result = result._replace(kind=TENSOR, shape=())
        else:
            result = result._replace(shape=_join_shapes(mask, result))
    dtype = reduce(lattice.join, dtypes, result.dtype)
    if number:
        dtype = lattice.join_weak(dtype, float if number is complex else number)
    return _with_dtype(result, lattice.get_complex_dtype(dtype) if number is complex else dtype)
