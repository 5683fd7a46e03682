"""Which elements a NumPy-style key picks."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.memoization import PLAIN
from codegen.ir.node import Node, extent, scalar
from codegen.ir.ops import ADD, OR, TRUE, both, broadcast
from codegen.ir.records import is_record_shape
from jitarrays.arrays.access import wrap_negative_index
from jitarrays.arrays.base import Flat, is_number_list
from jitarrays.arrays.construction import is_foreign_array, to_ndarray
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import SEQUENCES, category
from jitarrays.arrays.selection import find_true_indices
from jitarrays.tensors.construction import as_tensor
from jitarrays.tensors.shapes import Shape, common_shape, count_elements
from jitarrays.tensors.tensor import Tensor, upload_node
from jitarrays.tensors.views import Layout, View, broadcast_to_shape, resolve_layout
from jitarrays.tracing import regions, sites

_BASIC = frozenset((int, slice, NoneType, EllipsisType))


class BadKey(OperandError, IndexError):
    """A key that does not fit the tensor."""


class Choice(NamedTuple):
    """The coordinates that an index array or a mask picks along one axis, or along several merged ones."""

    coordinates: Node
    valid: Node
    shape: Shape
    step: int  # the stride of that axis


class Picked(NamedTuple):
    """The elements that a key picks: those of a view, each shifted by `offsets` if there are index arrays."""

    view: View
    offsets: Node | None = None
    valid: Node = TRUE

    def indices(self) -> Node:
        """The index of each element."""
        if self.offsets is None:
            return self.view.indices()
        if any(self.view.strides):
            return self.view.indices() + self.offsets
        return broadcast(self.offsets + scalar(UINT32, self.view.offset), count_elements(self.view.shape))

    def read(self, source: Node) -> Node:
        """The elements."""
        if self.offsets is None:
            return self.view.read(source)
        return memory.gather(source, self.indices(), self.valid)


def _normalize_item(key: Any, backend: str) -> Any:
    """An item of a key that is not basic, as an int, a NumPy array or a tensor on `backend`."""
    if category(type(key)) is int:
        return operator.index(key)
    is_array = isinstance(key, (Tensor, Flat)) or is_number_list(key)
    if is_array and key.descriptor.backend == backend != "scalar":
        item = as_tensor(key)
    elif is_array or isinstance(key, SEQUENCES) or is_foreign_array(key) or category(type(key)) is bool:
        item = to_ndarray(key)
        item = item.astype(int) if isinstance(key, SEQUENCES) and not item.size else item
    else:
        raise BadKey(
            f"A tensor cannot be indexed by a '{get_type_name(type(key))}'. "
            "Use integers, slices, None, ..., integer arrays and masks."
        )
    if item.dtype.kind not in "biu":
        raise BadKey(
            f"An index must be an integer or a mask, not {item.dtype}. Cast it, as in UInt32(index)."
        )
    return item


def _count_indexed_axes(item: Any) -> int:
    if type(item) in _BASIC:
        return item is not None and item is not Ellipsis
    return item.ndim if item.dtype.kind == "b" else 1


def _make_index_error(coordinate: Any, axis: int, length: int) -> IndexError:
    return IndexError(
        f"The index {coordinate} is out of range for axis {axis}, which has the length {length}."
    )


def _get_span(key: slice, length: int) -> range:
    try:
        return range(length)[key]
    except (TypeError, ValueError):
        raise BadKey(f"The bounds of a slice must be integers, and its step not 0, but got {key}.") from None


class Key:
    """A key, checked against the shape of a tensor. Picking evaluates masks, to count their elements."""

    def __init__(self, shape: Shape, backend: str, key: Any, operation: str = "t[index]") -> None:
        self._backend, self._operation, self._shape = backend, operation, shape
        given = key if isinstance(key, tuple) else (key,)
        items = [item if type(item) in _BASIC else _normalize_item(item, self._backend) for item in given]
        classes = list(map(type, items))
        if classes.count(EllipsisType) > 1:
            raise BadKey("A key can have only one ellipsis (...).")
        self._items = items if EllipsisType in classes else [*items, ...]
        self._left_over = len(self._shape) - sum(map(_count_indexed_axes, items))  # the axes of the ellipsis
        if self._left_over < 0:
            taken = len(self._shape) - self._left_over
            raise BadKey(f"Too many indices for a tensor of shape {self._shape}: got {taken}.")
        self.is_basic = _BASIC.issuperset(classes)  # so that the picked elements are a strided view

    def pick(self, view: View) -> Picked:
        """The elements that this key picks from `view`, which must be in C order unless the key is basic."""
        shape, strides, offset = view
        lengths: list[int] = []  # of the axes that stay
        steps: list[int] = []
        choices: list[Choice] = []
        advanced = []  # for each int and array: its number in the key, and in front of which axis it is
        axis = 0
        for number, item in enumerate(self._items):
            if type(item) is slice:
                span = _get_span(item, shape[axis])
                lengths.append(len(span))
                steps.append(strides[axis] * span.step)
                offset += strides[axis] * span.start
                axis += 1
            elif item is Ellipsis:
                lengths += shape[axis : axis + self._left_over]
                steps += strides[axis : axis + self._left_over]
                axis += self._left_over
            elif item is None:
                lengths.append(1)
                steps.append(0)
            else:
                advanced.append((number, len(lengths)))
                if type(item) is not int:
                    choices.append(self._make_choice(item, axis, strides))
                elif -shape[axis] <= item < shape[axis]:
                    offset += item % shape[axis] * strides[axis]
                else:
                    raise _make_index_error(item, axis, shape[axis])
                axis += _count_indexed_axes(item)
        kept = View(tuple(lengths), steps, offset)
        if not choices:
            return Picked(kept)
        are_adjacent = advanced[-1][0] - advanced[0][0] < len(advanced)
        return _with_choices(kept, choices, advanced[0][1] if are_adjacent else 0)

    def _make_choice(self, item: Any, axis: int, strides: Sequence[int]) -> Choice:
        if item.dtype.kind == "b":
            coordinates = self._compress_mask(item, axis)
            return Choice(
                coordinates, TRUE, (coordinates.size,), strides[axis + item.ndim - 1] if item.ndim else 0
            )
        length = self._shape[axis]
        if isinstance(item, Tensor) and (length or not item.size):
            return Choice(*self._check_indices(item.get_real_node(), axis), item.shape, strides[axis])
        data = np.asarray(item)
        for extreme in (int(data.min()), int(data.max())) if data.size else ():
            if not -length <= extreme < length:
                raise _make_index_error(extreme, axis, length)
        wrapped = (data.astype(np.int64) % max(length, 1)).astype(np.uint32)
        return Choice(upload_node(wrapped, UINT32, self._backend), TRUE, data.shape, strides[axis])

    def _check_indices(self, coordinates: Node, axis: int) -> tuple[Node, Node]:
        """Indices that only a kernel gets to see. Negative ones count from the end."""
        length, active = self._shape[axis], regions.get_active_mask()
        coordinates = wrap_negative_index(coordinates, length)
        if active.size not in (1, coordinates.size) and not (coordinates.size == 1 and active.flags):
            active = TRUE if active.flags else memory.reduce(OR, active)  # the indices are not its lanes
        source_location = sites.get_call_site(f"{self._operation} on axis {axis}", library_depth=5)
        return memory.check_index(coordinates, active, length, source_location)

    def _compress_mask(self, mask: Any, axis: int) -> Node:
        lengths = zip(mask.shape, self._shape[axis:], strict=False)
        if any(own not in (length, 0) for own, length in lengths):  # the standard allows an empty axis
            raise BadKey(
                f"A mask of shape {mask.shape} does not fit the shape {self._shape} from axis {axis} on."
            )
        if isinstance(mask, Tensor):
            return find_true_indices(type(mask.array).of(mask.get_real_node()))
        return upload_node(np.flatnonzero(mask).astype(np.uint32), UINT32, self._backend)


def find_window(shape: Shape, key: Any, layout: Layout = ()) -> tuple[View, Node] | None:
    """The view that `key` picks from `layout` and its shared indices, if it has only ints and slices."""
    words = [*shape, *layout]
    for item in key if type(key) is tuple else (key,):
        words += (item.start, item.stop, item.step) if type(item) is slice else (item,)
    return _derive_window(shape, key, layout) if PLAIN.issuperset(map(type, words)) else None


@lru_cache(1024)  # a loop takes the same slices in each iteration
def _derive_window(shape: Shape, key: Any, layout: Layout) -> tuple[View, Node] | None:
    if (view := resolve_layout(layout, shape)) is None:
        return None
    view = Key(shape, "scalar", key).pick(view).view
    return view, view.get_shared_indices()


def _scale_coordinates(choice: Choice) -> Node:
    """The length of short records is compiled in, so that kernels access their fields together."""
    coordinates, step = choice.coordinates, choice.step
    if step == 1:
        return coordinates
    return coordinates * (step if is_record_shape(coordinates.size, step) else extent(step))


def _with_choices(kept: View, choices: list[Choice], at: int) -> Picked:
    """The axes of the index arrays go in among those that are kept, in front of the axis `at`."""
    try:
        common = common_shape([choice.shape for choice in choices])
    except OperandError:
        shapes = " and ".join(str(choice.shape) for choice in choices)
        raise BadKey(f"The index arrays have the shapes {shapes}, which do not broadcast.") from None
    steps = kept.broadcast_to(kept.shape).strides
    shape = (*kept.shape[:at], *common, *kept.shape[at:])
    view = View(shape, [*steps[:at], *[0] * len(common), *steps[at:]], kept.offset)
    if count_elements(shape) == 0:
        return Picked(view)
    moves = [broadcast_to_shape(_scale_coordinates(x), x.shape, common) for x in choices]
    valid = reduce(both, (broadcast_to_shape(x.valid, x.shape, common) for x in choices))
    aligned = (*common, *[1] * (len(kept.shape) - at))
    return Picked(
        view,
        broadcast_to_shape(reduce(ADD, moves), aligned, shape),
        broadcast_to_shape(valid, aligned, shape),
    )
