"""Rearranging elements: repeating, joining, reversing and reshaping."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.ops import broadcast
from codegen.library.join import interleave_nodes, join_nodes
from jitarrays.arrays import lattice
from jitarrays.arrays.base import (
    ArrayBase,
    Flat,
    Nested,
    class_of,
    get_leaf_class,
    is_number_list,
)
from jitarrays.arrays.construction import validate_component_count
from jitarrays.arrays.containers import is_container, map_children
from jitarrays.arrays.descriptor import DYNAMIC, choose_axis
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category, promote
from jitarrays.operations import sizes
from jitarrays.operations.creation import as_shape, require_array_class, zeros
from jitarrays.operations.scans import repeat_indices
from jitarrays.operations.sizes import broadcast_lanes, map_child_arrays, map_lanes, normalize_axis
from jitarrays.operations.traits import tensor_t
from jitarrays.tracing import regions


def _make_view(line: Any, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Any:
    """A strided view of a flat array or a `scalar` vector."""
    if isinstance(line, Flat):
        return line.of(memory.view(regions.get_readable_node(line), shape, strides, offset))
    validate_component_count(math.prod(shape))
    indices = offset + np.tensordot(strides, np.indices(shape), 1)
    return class_of(line.descriptor.with_shape((DYNAMIC,)))(line.numpy()[indices.reshape(-1)])


def _parse_count(value: Any) -> int:
    count = as_shape(value)
    if not isinstance(count, int) and len(count) == 1:
        count = count[0]
    if not isinstance(count, int) or count < 0:
        raise OperandError(f"The count must be one integer, at least 0, not {value!r}.")
    return count


@operation
def tile(value: Any, reps: int | Sequence[int]) -> Any:
    """All lanes of an array or a container, `reps` times over: 1, 2 becomes 1, 2, 1, 2.

    With a count for each of several axes, the result is a tensor, as from `np.tile`.
    """
    if not isinstance(value, ArrayBase):
        return map_child_arrays(lambda child: tile(child, reps), value)
    if isinstance(reps, (tuple, list)) and len(reps) > 1:
        return tile(tensor_t(value)(value), reps)
    return map_lanes(lambda line: _make_view(line, (_parse_count(reps), len(line)), (0, 1)), value)


@operation
def repeat(value: Any, repeats: Any, axis: int | None = None) -> Any:
    """Each lane of an array or a container, several times: 1, 2 becomes 1, 1, 2, 2.

    `repeats` is one count, or one for each lane. `axis` matters only for tensors.
    """
    if not isinstance(value, ArrayBase):
        return map_child_arrays(lambda child: repeat(child, repeats, axis), value)
    if category(type(repeats)) or len(repeats) == 1:
        count = _parse_count(repeats)
        return map_lanes(lambda line: _make_view(line, (len(line), count), (1, 0)), value)
    if value.shape[-1] != len(repeats):
        raise OperandError(f"Got {len(repeats)} counts for {value.shape[-1]} lanes.")
    if not value.descriptor.is_jit:
        vector = class_of(value.descriptor.with_shape((DYNAMIC,)))
        return map_lanes(lambda line: vector(np.repeat(line.numpy(), np.array(repeats))), value)
    indices = repeat_indices(get_leaf_class(value), repeats)
    return map_lanes(lambda line: line.of(memory.gather(regions.get_readable_node(line), indices)), value)


@operation
def meshgrid(*lines: Any, indexing: str = "xy") -> Any:
    """The flattened coordinates of the grid that flat arrays span, as NumPy's `meshgrid` orders them."""
    if indexing not in ("xy", "ij"):
        raise OperandError(f"The indexing must be 'xy' or 'ij', not {indexing!r}.")
    if not all(isinstance(line, Flat) or is_number_list(line) for line in lines):
        raise OperandError("Each argument must be an array with one axis, such as Float.")
    if len(lines) == 1:
        return +lines[0]
    order = list(range(len(lines)))
    if indexing == "xy":
        order[:2] = order[1::-1]
    shape = [len(lines[i]) for i in order]
    return tuple(_make_view(line, shape, [int(i == own) for i in order]) for own, line in enumerate(lines))


@operation
def reverse(value: Any, axis: int = 0) -> Any:
    """An array or a sequence in the opposite order along `axis`."""
    if not isinstance(value, ArrayBase):
        return (
            value[::-1] if axis == 0 else map_children(lambda child: reverse(child, axis - (axis > 0)), value)
        )
    return type(value)(value[(slice(None),) * normalize_axis(axis, value.ndim) + (slice(None, None, -1),)])


def _concat(arrays: Sequence[Any], axis: int) -> Any:
    first = arrays[0]
    if isinstance(first, Flat):
        return first.of(
            join_nodes(
                [regions.get_readable_node(array) for array in arrays if array.shape[0]] or [first.node]
            )
        )
    if axis == 0:
        components = [component for array in arrays for component in array]
    else:
        components = [_concat(parts, axis - 1) for parts in zip(*arrays, strict=True)]
    outer = DYNAMIC if first.descriptor.shape[0] == DYNAMIC else choose_axis(len(components))
    inner = components[0].descriptor.shape if axis and components else first.descriptor.shape[1:]
    return class_of(first.descriptor.with_shape((outer, *inner)))(components)


@operation
def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Any:
    """Arrays joined along `axis`, or after `ravel` for None. Axis -1 of a nested array is its lanes."""
    arrays = list(arrays) if is_container(arrays) or isinstance(arrays, (Nested, Iterator)) else []
    if not arrays or not all(isinstance(array, ArrayBase) for array in arrays):
        raise OperandError("Expected a sequence of one or more arrays.")
    if axis is None:
        return concat([ravel(array) for array in arrays])
    axis = normalize_axis(axis, arrays[0].ndim)
    shapes = [array.shape for array in arrays]
    if len({(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}) > 1:
        raise OperandError(f"The shapes {', '.join(map(str, shapes))} may differ only along axis {axis}.")
    common = promote([class_of(array.descriptor.with_shape(()))() for array in arrays])
    if not common.is_jit:
        common = common.with_dtype(reduce(lattice.join, (array.descriptor.dtype for array in arrays)))
    shapes = [array.descriptor.shape[: array.ndim - common.is_jit] for array in arrays]
    classes = [class_of(common.with_shape(shape)) for shape in shapes]
    result = _concat([broadcast_lanes(cls(array)) for cls, array in zip(classes, arrays, strict=True)], axis)
    if result.descriptor.shape != arrays[0].descriptor.shape:
        return result
    return class_of(result.descriptor._replace(kind=arrays[0].descriptor.kind))(result)


def is_row_major(order: str) -> bool:
    """Whether a user's order is "C". It must be that, "F" or "A"."""
    if order not in ("A", "C", "F"):
        raise OperandError(f"The order must be 'A', 'C' or 'F', not {order!r}.")
    return order == "C"


def _list_components(array: Any, shape: Sequence[int], row_major: bool) -> list[Flat]:
    """The flat arrays of a nested one, with the last or the first of the axes in `shape` varying fastest."""
    paths = np.ndindex(*shape) if row_major else (path[::-1] for path in np.ndindex(*shape[::-1]))
    return [reduce(lambda part, i: part.components[i % len(part.components)], path, array) for path in paths]


@operation
def ravel(array: Any, order: str = "A") -> Any:
    """All elements as one flat array: lane by lane (x, y, z, x, ...), or in order "C" by component."""
    row_major = is_row_major(order)
    if category(type(array)):
        return array
    if not isinstance(array, ArrayBase):
        own = promote([array])
        array = class_of(own.with_shape((DYNAMIC,) * (len(sizes.shape(array)) - own.is_jit)))(array)
    if isinstance(array, Flat):
        return +array
    if not array.descriptor.is_jit:
        data = array.array.numpy().ravel("C" if row_major else "F")
        return class_of(array.descriptor.with_shape((DYNAMIC,)))(data)
    *shape, lanes = array.shape
    parts = [
        broadcast(regions.get_readable_node(part), lanes)
        for part in _list_components(array, shape, row_major)
    ]
    if not parts:
        return get_leaf_class(array)()
    return get_leaf_class(array).of(join_nodes(parts) if row_major else interleave_nodes(parts))


def _infer_shape(shape: Sequence[int], size: int) -> list[int]:
    """`shape` with its -1 worked out, if it holds `size` elements."""
    known = math.prod(n for n in shape if n != -1)
    fitted = [size // max(known, 1) if n == -1 else n for n in shape]
    if list(shape).count(-1) > 1 or min(fitted, default=0) < 0 or math.prod(fitted) != size:
        raise OperandError(f"Cannot arrange {size} elements in the shape {tuple(shape)}.")
    return fitted


def _unravel(cls: Any, line: Any, shape: Sequence[int], row_major: bool) -> Any:
    shape = _infer_shape(shape, len(line))
    result = zeros(cls, shape)
    if not cls.descriptor.is_jit:
        return cls(line.numpy().reshape(shape, order="C" if row_major else "F"))
    line, lanes = get_leaf_class(cls)(line), shape[-1]
    parts = _list_components(result, shape[:-1], row_major)
    for i, part in enumerate(parts):
        part.assign(
            _make_view(line, (lanes,), (1,), i * lanes)
            if row_major
            else _make_view(line, (lanes,), (len(parts),), i)
        )
    return result


@operation
def unravel(dtype: Any, array: Any, order: str = "A") -> Any:
    """The array of class `dtype` whose `ravel` is the flat `array`."""
    own = require_array_class(dtype).descriptor
    if not isinstance(array, Flat) and not is_number_list(array):
        raise OperandError(f"Expected an array with one axis, not a {get_type_name(type(array))}.")
    return _unravel(dtype, array, own.shape + (-1,) * own.is_jit, is_row_major(order))


@operation
def reshape(*args: Any, **options: Any) -> Any:
    """`reshape(dtype, value, shape, order="A", shrink=False)`: `ravel`, then arrange as a `dtype` of `shape`.

    `dtype` may be left out. One length may be -1, and an integer `shape` is the width. With `shrink`,
    only the first `shape` lanes of an array or a container are kept.
    """
    return _reshape(*with_class(args, options), **options)


def with_class(args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...]:
    """The positional arguments of `reshape`, with None for an omitted class."""
    return args if "dtype" in options or (args and isinstance(args[0], type)) else (None, *args)


def _reshape(dtype: Any, value: Any, shape: Any, order: str = "A", shrink: bool = False) -> Any:
    if not isinstance(value, ArrayBase):
        return map_child_arrays(lambda child: reshape(child, shape, order, shrink), value)
    cls, shape = require_array_class(dtype or class_of(value.descriptor)), as_shape(shape)
    if shrink:
        lanes = _parse_count(shape if isinstance(shape, int) else shape[-1])
        if lanes > value.shape[-1]:
            raise OperandError(f"Cannot shrink {value.shape[-1]} lanes to {lanes}.")
        return cls(map_lanes(lambda line: _make_view(line, (lanes,), (1,)), value))
    if isinstance(shape, int):
        shape = (*cls.descriptor.shape[: None if cls.descriptor.is_jit else -1], shape)
    return _unravel(cls, ravel(value, order), shape, is_row_major(order))
