"""The widths and shapes of arrays and containers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from codegen.ir.dtypes import UINT32
from codegen.ir.node import common_size, scalar
from codegen.ir.ops import broadcast
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, get_retyped_class, is_number_list
from jitarrays.arrays.construction import is_foreign_array
from jitarrays.arrays.containers import is_container, list_flat_arrays, map_arrays, map_children
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import observe_size
from jitarrays.arrays.promotion import SEQUENCES, category, promote
from jitarrays.tracing.regions import infer_lane_count


@operation
def width(*trees: Any) -> int:
    """The number of lanes that the JIT arrays in `trees` broadcast to; for a `scalar` vector, its length."""
    if len(trees) == 1 and is_number_list(trees[0]):
        return len(trees[0])
    arrays = list_flat_arrays(trees)
    for array in arrays:
        observe_size(array)
    size = common_size([array.node for array in arrays], "jitarrays.width")
    return infer_lane_count([array.node for array in arrays]) if size == 1 else size


@operation
def opaque_width(tree: Any, /) -> Any:
    """The width as a `UInt32` of one element."""
    arrays = list_flat_arrays(tree)
    if not arrays:
        raise OperandError("Expected a JIT array, or a container with one.")
    return get_retyped_class(arrays[0], UINT32).of(scalar(UINT32, width(tree)))


@operation
def shape(value: Any, /) -> tuple[int, ...]:
    """The length of each axis of an array or of nested sequences. A number has none."""
    if isinstance(value, SEQUENCES):
        return (len(value), *np.broadcast_shapes(*{shape(item) for item in value}))
    if isinstance(value, ArrayBase):
        return value.shape
    return tuple(np.shape(value)) if is_foreign_array(value) else ()


def broadcast_lanes(value: Any) -> Any:
    """A nested JIT array with all its parts broadcast to one width. Anything else stays as it is."""
    if not isinstance(value, Nested) or not value.descriptor.is_jit:
        return value
    size = value.shape[-1]
    return map_arrays(lambda part: part.of(broadcast(part.node, size)), value)


def map_lanes(function: Callable[[Any], Any], array: Any) -> Any:
    """Apply `function` along the last axis: to each flat array at full width, or each `scalar` vector."""
    if isinstance(array, Flat) or is_number_list(array):
        return function(array)
    if array.descriptor.is_jit:
        return map_arrays(function, broadcast_lanes(array))
    parts = [map_lanes(function, part) for part in array]
    return class_of(promote([parts]))(parts) if parts else +array


def map_child_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """`map_children` over the arrays and containers in `tree`, which must not be another library's array."""
    if is_foreign_array(tree) and not is_container(tree):
        raise OperandError(
            f"Expected an array, not a {get_type_name(type(tree))}. Convert it, as in Float(x)."
        )
    return map_children(lambda x: function(x) if isinstance(x, ArrayBase) or is_container(x) else x, tree)


def normalize_axis(axis: Any, ndim: int) -> int:
    """A user's axis, counted from the front."""
    if category(type(axis)) is not int:
        raise OperandError("An axis must be an integer. To compare two arrays, use minimum() or maximum().")
    index = int(axis)
    if not -ndim <= index < ndim:
        raise OperandError(f"Axis {index} is out of range for an array with {ndim} axes.")
    return index % ndim
