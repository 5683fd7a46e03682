"""Joining tensors, and splitting them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from codegen.library.join import interleave_nodes, join_nodes
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.operations import layout
from jitarrays.tensors.construction import as_tensors, convert_like, to_tensor_and_axis
from jitarrays.tensors.shapes import Shape, count_elements, parse_integers, resolve_axis, with_axis

_MIN_INTERLEAVED_ROWS = 4096  # a smaller result gains more from fusing with its users


def _tensors(arrays: Any) -> list[Any]:
    items = list(arrays) if isinstance(arrays, Iterable) else []
    if not items:
        raise OperandError("Expected a sequence of one or more tensors.")
    return as_tensors(items)


def _format_shapes(tensors: Sequence[Any]) -> str:
    return " and ".join(map(str, dict.fromkeys(tensor.shape for tensor in tensors)))


def _join_tensors(tensors: Sequence[Any], axis: int) -> Any:
    first = tensors[0].shape
    axis = resolve_axis(axis, len(first))
    if any(t.ndim != len(first) or with_axis(t.shape, axis) != with_axis(first, axis) for t in tensors):
        raise OperandError(f"The shapes {_format_shapes(tensors)} may differ only along axis {axis}.")
    shape = with_axis(first, axis, sum(tensor.shape[axis] for tensor in tensors))
    count_elements(shape)
    columns = zip(*(tensor.parts(whole=True) for tensor in tensors), strict=True)
    row_count = math.prod(first[:axis])
    if row_count >= _MIN_INTERLEAVED_ROWS and all(tensor.size == row_count for tensor in tensors):
        # The kernel that computes the parts interleaves them.
        return tensors[0].of(list(map(interleave_nodes, columns)), shape)
    return tensors[0].of([join_nodes(parts, row_count) for parts in columns], shape)


@layout.concat.override(TENSOR)
def _concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Any:
    tensors = _tensors(arrays)
    if axis is None:
        return _join_tensors([tensor.reshaped((tensor.size,)) for tensor in tensors], 0).array
    return _join_tensors(tensors, axis)


@operation
def stack(arrays: Sequence[Any], /, axis: int = 0) -> Any:
    """Tensors or arrays of one shape, joined along a new axis of a tensor."""
    tensors = _tensors(arrays)
    shape = tensors[0].shape
    if any(tensor.shape != shape for tensor in tensors):
        raise OperandError(f"All shapes must be the same, but got {_format_shapes(tensors)}.")
    axis = resolve_axis(axis, len(shape) + 1)
    return _join_tensors([tensor.reshaped((*shape[:axis], 1, *shape[axis:])) for tensor in tensors], axis)


def _add_axes(arrays: Any, shape_for: Callable[[Shape], Shape]) -> list[Any]:
    return [tensor.reshaped(shape_for(tensor.shape)) for tensor in _tensors(arrays)]


def _as_rows(shape: Shape) -> Shape:
    return (1,) * (2 - len(shape)) + shape


@operation
def vstack(arrays: Sequence[Any], /) -> Any:
    """Tensors joined along their first axis. One with a single axis is a row."""
    return _join_tensors(_add_axes(arrays, _as_rows), 0)


@operation
def hstack(arrays: Sequence[Any], /) -> Any:
    """Tensors joined along their second axis, or along their only one."""
    tensors = _add_axes(arrays, lambda shape: shape or (1,))
    return _join_tensors(tensors, min(tensors[0].ndim - 1, 1))


@operation
def dstack(arrays: Sequence[Any], /) -> Any:
    """Tensors joined along their third axis. One with fewer axes is a layer."""
    return _join_tensors(
        _add_axes(arrays, lambda shape: shape if len(shape) > 2 else (*_as_rows(shape), 1)), 2
    )


@operation
def column_stack(arrays: Sequence[Any], /) -> Any:
    """Tensors joined along their second axis. One with a single axis is a column."""
    return _join_tensors(_add_axes(arrays, lambda shape: shape + (1,) * (2 - len(shape))), 1)


row_stack = vstack


def _split_tensor(value: Any, sections: Any, axis: int, evenly: bool) -> list[Any]:
    tensor, axis = to_tensor_and_axis(value, axis)
    length, numbers = tensor.shape[axis], parse_integers(sections, "the sections")
    if category(type(sections)):
        (count,) = numbers
        if count < 1 or (evenly and length % count):
            hint = " Use array_split() for unequal ones." * (count > 0)
            raise OperandError(
                f"Axis {axis} of {tensor.shape} does not split into {count} equal parts.{hint}"
            )
        numbers = tuple(accumulate(length // count + (i < length % count) for i in range(count - 1)))
    cuts = pairwise((0, *numbers, length))
    return [convert_like(value, tensor[(*[slice(None)] * axis, slice(*cut))]) for cut in cuts]


@operation
def split(value: Any, indices_or_sections: int | Sequence[int], /, axis: int = 0) -> list[Any]:
    """A tensor cut along `axis`: into a number of equal parts, or before each of the given indices."""
    return _split_tensor(value, indices_or_sections, axis, evenly=True)


@operation
def array_split(value: Any, sections: int | Sequence[int], /, axis: int = 0) -> list[Any]:
    """As `split`, but where the parts cannot be equal, the first ones are longer by one."""
    return _split_tensor(value, sections, axis, evenly=False)


@operation
def vsplit(value: Any, indices_or_sections: int | Sequence[int], /) -> list[Any]:
    """`split` along the first axis."""
    return split(value, indices_or_sections, 0)


@operation
def hsplit(value: Any, indices_or_sections: int | Sequence[int], /) -> list[Any]:
    """`split` along the second axis, or along the only one."""
    return split(value, indices_or_sections, int(as_tensors([value])[0].ndim > 1))


@operation
def dsplit(value: Any, indices_or_sections: int | Sequence[int], /) -> list[Any]:
    """`split` along the third axis."""
    return split(value, indices_or_sections, 2)
