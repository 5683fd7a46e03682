"""Combining the elements along axes."""

from __future__ import annotations

import builtins
import copy
import functools
import math
from enum import Enum
from types import EllipsisType
from typing import Any

import numpy as np

from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32, DType
from codegen.ir.node import TRACKED, Op
from jitarrays.arrays import operators
from jitarrays.arrays.base import (
    PYTHON_TYPES,
    Algebra,
    ArrayBase,
    Flat,
    Nested,
    class_of,
    get_retyped_class,
    is_number_list,
)
from jitarrays.arrays.construction import adopt_array, is_foreign_array, is_ordered_iterable, to_ndarray
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import observe_size
from jitarrays.arrays.lattice import get_real_dtype, require_computable
from jitarrays.arrays.precision import call_in_float32, is_low_precision
from jitarrays.arrays.promotion import category, make_unsupported_error
from jitarrays.arrays.selection import list_held_nodes
from jitarrays.operations import arithmetic
from jitarrays.operations.masking import as_vector, broadcast_mask, pair_with_masks, restore_kind
from jitarrays.operations.sizes import broadcast_lanes, normalize_axis, shape
from jitarrays.tracing.recording import apply_symbolically

Axis = int | tuple[int, ...] | EllipsisType | None


class ReduceOp(Enum):
    """How a reduction or a scatter combines two values."""

    Identity = 0
    Add = 1
    Mul = 2
    Min = 3
    Max = 4
    And = 5
    Or = 6

    __hash__ = object.__hash__  # Enum's own is written in Python


# The op for lanes, and the function for the components of a vector.
COMBINATIONS: dict[ReduceOp, tuple[Op, Elementwise]] = {
    ReduceOp.Add: (ops.ADD, operators.add),
    ReduceOp.Mul: (ops.MUL, operators.multiply),
    ReduceOp.Min: (ops.MINIMUM, arithmetic.fmin),
    ReduceOp.Max: (ops.MAXIMUM, arithmetic.fmax),
    ReduceOp.And: (ops.AND, operators.bitwise_and),
    ReduceOp.Or: (ops.OR, operators.bitwise_or),
}


_EXTREMA = ReduceOp.Min, ReduceOp.Max
_reroute = Elementwise("replace_grad", "", ops.reroute, ops.FLOATS)


@functools.cache
def get_operator(op: ReduceOp, dtype: DType) -> Op:
    """The op that combines elements of `dtype`, if there is one."""
    if op not in COMBINATIONS:
        raise OperandError(f"Expected a ReduceOp that combines values, such as ReduceOp.Add, not {op!r}.")
    operator = COMBINATIONS[op][0]
    if require_computable(dtype).kind not in operator.accepts:
        hint = "Use all(), any() or count() on masks." if dtype is BOOL else "Compare it first, as in x != 0."
        raise OperandError(f"ReduceOp.{op.name} does not take {dtype}. {hint}")
    return operator


def get_lane_operator(op: ReduceOp, array: Any) -> Op:
    """The op that combines the lanes of `array`, component by component."""
    if op is ReduceOp.Mul and isinstance(array, Algebra):
        raise OperandError(
            f"The lanes of a {array.descriptor.name} cannot be multiplied together. "
            "Its .array multiplies component by component."
        )
    return get_operator(op, array.descriptor.dtype)


def normalize_axes(axis: Axis, ndim: int) -> list[int]:
    """A user's axes, in rising order. None is all of them, and `...` the outermost."""
    if axis is None or axis is ...:
        return list(range(ndim))[: None if axis is None else 1]
    axes = [normalize_axis(item, ndim) for item in (axis if isinstance(axis, (tuple, list)) else (axis,))]
    return sorted(set(axes))


def _convert_operand(value: Any) -> Any:
    """An array or a number as it is, and any other iterable as a list."""
    if isinstance(value, (ArrayBase, list)) or category(type(value)):
        return value
    if is_foreign_array(value):
        value = adopt_array(value)
        return value if isinstance(value, ArrayBase) else to_ndarray(value).tolist()
    if not is_ordered_iterable(value) and not isinstance(value, (set, frozenset)):
        raise make_unsupported_error(value)
    return list(value)


def _count_axes(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + builtins.max(map(_count_axes, value), default=0)
    return getattr(value, "ndim", 0)


def get_identity(op: ReduceOp, value: Any) -> Any:
    """The reduction of a vector or a list without elements."""
    if not isinstance(value, Nested):
        return {"Add": 0, "Mul": 1, "Min": math.inf, "Max": -math.inf, "And": True, "Or": False}[op.name]
    dtype = value.descriptor.dtype
    return value.value_type(memory.identity(get_operator(op, dtype), dtype))


def apply_mask(op: ReduceOp, value: Any, mask: Any) -> Any:
    """`value` with the identity element of `op` where `mask` is false."""
    if mask is True:
        return value
    value = _convert_operand(value)
    if isinstance(value, list):
        return [apply_mask(op, item, part) for item, part in pair_with_masks(value, mask)]
    if not isinstance(value, ArrayBase):
        return operators.where(mask, value, get_identity(op, value))
    dtype = get_real_dtype(value.descriptor.dtype)
    identity = memory.identity(get_operator(op, dtype), dtype)
    return restore_kind(operators.where(mask, as_vector(value), PYTHON_TYPES[dtype.kind](identity)), value)


def _fold(op: ReduceOp, value: Any) -> Any:
    components = value.components if isinstance(value, Nested) else value
    if not components:
        return get_identity(op, value)
    if len(components) == 1:
        return copy.copy(components[0])
    if is_number_list(value):
        combine: Any = COMBINATIONS[op][1].formula
        dtype = value.descriptor.dtype
        with np.errstate(all="ignore"):
            return combine.reference.reduce(np.array(components, dtype.numpy), dtype=dtype.numpy).item()
    result = functools.reduce(COMBINATIONS[op][1], components)
    if op in _EXTREMA and len(components) > 2 and _is_tracked(result):
        return _make_extremum(op, len(components))(*components)
    return result


def _is_tracked(value: Any) -> bool:
    return builtins.any(node.flags & TRACKED for node in list_held_nodes(list_flat_arrays(value)))


@functools.lru_cache
def _make_extremum(op: ReduceOp, arity: int) -> Elementwise:
    """The minimum or maximum of `arity` operands, among which ties share the derivative equally."""
    formula = functools.partial(ops.reduce_extremum, ops.FMIN if op is ReduceOp.Min else ops.FMAX)
    return Elementwise(op.name.lower(), "", formula, ops.NUMBERS, arity=arity)


def _split_ties(extremum: Any, vector: Any) -> Any:
    """`extremum`, with its derivative divided equally among all elements of `vector` that attain it."""
    return _reroute(extremum, mean(vector, None, where=operators.equal(vector, extremum)))


def _make_vector(model: Any, components: list[Any]) -> Any:
    """The list or the plain vector, in the variant of `model`, that holds `components`."""
    if not isinstance(model, Nested):
        return components
    outer = model.descriptor.shape[0] if len(components) == len(model.components) else 1
    inner = components[0].descriptor.shape if components and isinstance(components[0], ArrayBase) else ()
    own, axes = model.descriptor, (outer, *inner)
    return class_of(own if axes == own.shape else own.with_shape(axes))(components)


def _reduce_lanes(op: ReduceOp, value: Flat) -> Flat:
    node = memory.reduce(get_operator(op, value.dtype), value.node)
    return value.of(ops.make_distinct(node) if node is value.node else node)


def _reduce_axis(op: ReduceOp, value: Any, axis: int, keepdims: bool) -> Any:
    if isinstance(value, Flat):
        return _reduce_lanes(op, value)
    if isinstance(value, ArrayBase) and not isinstance(value, Nested):
        return reduce(op, value, axis, keepdims=keepdims)
    if category(type(value)):
        return value
    if axis == 0:
        total = _fold(op, value)
        return _make_vector(value, [total]) if keepdims else total
    if isinstance(value, Algebra) and axis == len(value.descriptor.shape):
        get_lane_operator(op, value)
    return _make_vector(
        value, [_reduce_axis(op, component, axis - 1, keepdims) for component in broadcast_lanes(value)]
    )


@operation
def reduce(
    op: ReduceOp,
    value: Any,
    axis: Axis = ...,
    mode: str | None = None,
    keepdims: bool = False,
    where: Any = True,
) -> Any:
    """Combine the elements along `axis` by `op`: the outermost axis by default, and all of them for None.

    Reducing the lanes leaves one lane. Elements where the mask `where` is false are left out.
    `mode` is accepted and ignored, as every reduction fuses.
    """
    if mode not in (None, "symbolic", "evaluated", "simd"):
        raise OperandError(f"The mode must be 'symbolic', 'evaluated', 'simd' or None, not {mode!r}.")
    if where is not True:
        return reduce(op, apply_mask(op, value, where), axis, mode, keepdims)
    if axis is ... and isinstance(value, Flat):
        return _reduce_lanes(op, value)
    value = _convert_operand(value)
    get_operator(op, value.descriptor.dtype if isinstance(value, ArrayBase) else UINT32)
    if category(type(value)):
        return value
    axes = normalize_axes(axis, _count_axes(value))
    result = value
    for reduced_count, axis_index in enumerate(axes):
        result = _reduce_axis(op, result, axis_index - (0 if keepdims else reduced_count), keepdims)
    if op in _EXTREMA and isinstance(value, Nested) and len(axes) == value.ndim and _is_tracked(result):
        return _split_ties(result, as_vector(value))
    return result if axes or not isinstance(result, ArrayBase) else +result


def _cast(value: Any, kinds: str, dtype: DType) -> Any:
    """`value` with `dtype` in place of a scalar type of one of these kinds."""
    if isinstance(value, ArrayBase):
        return get_retyped_class(value, dtype)(value) if value.descriptor.dtype.kind in kinds else value
    value = _convert_operand(value)
    if isinstance(value, list):
        return [_cast(item, kinds, dtype) for item in value]
    return int(value) if category(type(value)) is bool else value


def cast_masks(value: Any) -> Any:
    """`value` with integers in place of masks."""
    return _cast(value, "b", UINT32)


@operation
def sum(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The sum along `axis`; see `reduce`. Masks are counted."""
    return reduce(ReduceOp.Add, cast_masks(value), axis, mode, keepdims, where)


@operation
def prod(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The product along `axis`; see `reduce`."""
    return reduce(ReduceOp.Mul, value, axis, mode, keepdims, where)


@operation
def min(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The least element along `axis`; see `reduce`. A NaN wins among lanes, but not among components."""
    return reduce(ReduceOp.Min, value, axis, mode, keepdims, where)


@operation
def max(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The greatest element along `axis`; see `reduce`. A NaN wins among lanes, but not among components."""
    return reduce(ReduceOp.Max, value, axis, mode, keepdims, where)


@operation
def mean(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The average along `axis`; see `reduce`. Integers and masks give floats."""
    value = _cast(value, "biu", FLOAT32)
    if is_low_precision(value):
        return call_in_float32(lambda x: mean(x, axis, mode, keepdims, where), value)
    if where is not True:
        total = reduce(ReduceOp.Add, value, axis, mode, keepdims, where)
        return _divide_total(total, count(broadcast_mask(where, value), axis, keepdims))
    term_count = apply_symbolically(float, _count_terms(value, axis))
    return _divide_total(reduce(ReduceOp.Add, value, axis, mode, keepdims), term_count)


def _count_terms(value: Any, axis: Axis) -> int:
    """How many elements go into each element of a reduction."""
    if axis is ... and isinstance(value, Flat):
        return observe_size(value)
    axes = normalize_axes(axis, _count_axes(value)) if _count_axes(value) else []
    is_outer = axes == [0] and not isinstance(value, Flat)  # the components may differ in width
    return len(value) if is_outer else math.prod(shape(value)[i] for i in axes)


def _divide_total(total: Any, term_count: Any) -> Any:
    if isinstance(total, list):
        counts = term_count if isinstance(term_count, list) else [term_count] * len(total)
        return list(map(_divide_total, total, counts))
    return restore_kind(operators.divide(as_vector(total), term_count), total)


def _convert_masks(value: Any) -> Any:
    value = _convert_operand(value)
    if isinstance(value, list):
        return list(map(_convert_masks, value))
    if isinstance(value, ArrayBase) and not operators.is_mask(value):
        raise OperandError("Expected a mask. Compare the values first, as in x != 0.")
    return value if isinstance(value, ArrayBase) else bool(value)


@operation
def all(value: Any, axis: Axis = ..., keepdims: bool = False, where: Any = True) -> Any:
    """Whether every element of a mask along `axis` holds; see `reduce`."""
    return reduce(ReduceOp.And, _convert_masks(value), axis, None, keepdims, where)


@operation
def any(value: Any, axis: Axis = ..., keepdims: bool = False, where: Any = True) -> Any:
    """Whether some element of a mask along `axis` holds; see `reduce`."""
    return reduce(ReduceOp.Or, _convert_masks(value), axis, None, keepdims, where)


@operation
def none(value: Any, axis: Axis = ..., keepdims: bool = False, where: Any = True) -> Any:
    """Whether no element of a mask along `axis` holds; see `reduce`."""
    return operators.invert(any(value, axis, keepdims, where))


@operation
def count(value: Any, axis: Axis = ..., keepdims: bool = False, where: Any = True) -> Any:
    """How many elements of a mask along `axis` hold; see `reduce`."""
    return sum(_convert_masks(value), axis, None, keepdims, where)


def _define_nested(function: Any) -> Any:
    def nested(value: Any, /) -> Any:
        return function(value, axis=None)

    nested.__name__ = nested.__qualname__ = f"{function.__name__}_nested"
    nested.__doc__ = f"`{function.__name__}(value, axis=None)`."
    return nested


sum_nested, prod_nested, min_nested, max_nested = map(_define_nested, (sum, prod, min, max))
all_nested, any_nested, none_nested = map(_define_nested, (all, any, none))
