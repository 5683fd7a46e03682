"""Sorting, and choosing elements by their rank. NaN ranks last, and wins wherever one element is chosen."""

from __future__ import annotations

import math
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import UINT8, UINT32
from codegen.ir.node import Node, Op
from codegen.ir.ops import EQ, MAXIMUM, MINIMUM, NE, SELECT, cast, detach
from codegen.library import sort as sorting
from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import require_computable
from jitarrays.operations.arithmetic import isnan, maximum, select
from jitarrays.operations.masking import broadcast_mask
from jitarrays.operations.reductions import Axis
from jitarrays.tensors.construction import as_tensor, convert_like, to_tensor_and_axis
from jitarrays.tensors.indexing import take, take_along_axis
from jitarrays.tensors.reductions import get_reduced_axes, get_reduced_shape, merge_axes, require_elements
from jitarrays.tensors.shapes import around
from jitarrays.tensors.tensor import Tensor
from jitarrays.tensors.views import broadcast_to_shape, get_coordinates


def _get_sort_keys(tensor: Tensor) -> Node:
    require_computable(tensor.dtype)
    return tensor.get_real_node()


@operation
def sort(value: Any, /, axis: int | None = -1, descending: bool = False) -> Any:
    """The elements in order along `axis`, or all in one line for None."""
    tensor, axis = to_tensor_and_axis(value, axis)
    node = sorting.Sort(bool(descending)).make_node(_get_sort_keys(tensor), around(tensor.shape, axis))
    return convert_like(value, tensor.of([node], tensor.shape))


@operation
def argsort(value: Any, /, axis: int | None = -1, descending: bool = False) -> Any:
    """The indices along `axis` from which `sort` takes its elements. Equal elements keep their order."""
    tensor, axis = to_tensor_and_axis(value, axis)
    node = sorting.argsort(detach(_get_sort_keys(tensor)), around(tensor.shape, axis), bool(descending))
    return convert_like(value, tensor.of([node], tensor.shape))


def find_first_extremum(operator: Op, tensor: Tensor, axis: Axis, keepdims: bool) -> Any:
    """The first index of the least or greatest element, counted in C order through the reduced axes."""
    axes = get_reduced_axes(tensor, axis)
    require_elements(tensor.shape, axes)
    merged, first = merge_axes(tensor, axes)
    x, shape = detach(_get_sort_keys(merged)), around(merged.shape, first)
    x = cast(x, UINT8) if x.dtype.kind == "b" else x
    extreme = broadcast_to_shape(memory.reduce(operator, x, shape), (shape[0], 1, shape[2]), shape)
    coordinates = SELECT(
        EQ(x, extreme) | NE(x, x), get_coordinates(shape, 1), memory.identity(MINIMUM, UINT32)
    )
    return tensor.of(
        [memory.reduce(MINIMUM, coordinates, shape)], get_reduced_shape(tensor.shape, axes, keepdims)
    )


def _find_extremum_index(operator: Op, value: Any, axis: Axis, keepdims: bool) -> Any:
    coordinates = find_first_extremum(operator, as_tensor(value), axis, keepdims)
    is_flat_index = axis is None and not keepdims and isinstance(value, Tensor)
    return coordinates.array if is_flat_index else convert_like(value, coordinates)


@operation
def argmin(value: Any, /, axis: Axis = None, keepdims: bool = False) -> Any:
    """The index of the first least element along `axis`; for None, its flat index as a flat `UInt32`."""
    return _find_extremum_index(MINIMUM, value, axis, keepdims)


@operation
def argmax(value: Any, /, axis: Axis = None, keepdims: bool = False) -> Any:
    """The index of the first greatest element along `axis`; for None, its flat index as a flat `UInt32`."""
    return _find_extremum_index(MAXIMUM, value, axis, keepdims)


@operation
def median(
    value: Any,
    /,
    axis: Axis = -1,
    keepdims: bool = False,
    return_index: bool = False,
    where: Any = True,
    *,
    average: bool = False,
) -> Any:
    """The middle element in order along `axis`, and with `return_index` also its index.

    Of two in the middle it is the lower one, or with `average` their mean, as in NumPy. Only the elements
    for which the mask `where` holds count; if there are none, the result is NaN, or 0 for integers.
    """
    if average and return_index:
        raise OperandError("The mean of two elements has no index. Ask for either average or return_index.")
    tensor = as_tensor(value)
    axes = get_reduced_axes(tensor, axis)
    require_elements(tensor.shape, axes)
    merged, first = merge_axes(tensor, axes)
    if where is True:
        length, in_order = merged.shape[first], sort(merged, first)
    else:
        mask, _ = merge_axes(broadcast_mask(where, tensor), axes)
        order = argsort(merged, first)
        order = take_along_axis(order, argsort(~take_along_axis(mask, order, first), first), first)
        count, in_order = mask.sum(first, keepdims=True), take_along_axis(merged, order, first)
        length = maximum(count, 1)
        in_order = select(count == 0, math.nan if tensor.dtype.is_float else tensor.dtype.type(0), in_order)

    def take_rank(table: Any, rank: Any) -> Any:
        chosen = take(table, rank, first) if where is True else take_along_axis(table, rank, first)
        return chosen.reshaped(get_reduced_shape(tensor.shape, axes, keepdims))

    has_nan = isnan(take_rank(in_order, length - 1))

    def select_rank(table: Any, rank: Any) -> Any:
        return select(has_nan, take_rank(table, length - 1), take_rank(table, rank))

    middle = select_rank(in_order, (length - 1) // 2)
    if return_index:
        order = argsort(merged, first) if where is True else order
        return convert_like(value, middle), convert_like(value, select_rank(order, (length - 1) // 2))
    result = 0.5 * middle + 0.5 * select_rank(in_order, length // 2) if average else middle
    return convert_like(value, result) if isinstance(value, ArrayBase) or result.ndim else result.item()
