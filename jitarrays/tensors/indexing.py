"""`t[key]`, `t[key] = value`, and the `take` family."""

from __future__ import annotations

import math
import sys
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32
from codegen.ir.node import INDEX, SYMBOLIC, Node, scalar
from codegen.ir.ops import TRUE, both, broadcast
from jitarrays.arrays.base import Flat, class_of, extends
from jitarrays.arrays.construction import is_foreign_array
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import get_real_dtype, join
from jitarrays.arrays.locking import update_lock
from jitarrays.arrays.lost_writes import reject_temporaries, reject_unread_view
from jitarrays.arrays.operators import where
from jitarrays.arrays.selection import Selection, is_same_mask
from jitarrays.operations import scans, slicing
from jitarrays.operations.arithmetic import minimum
from jitarrays.operations.creation import arange
from jitarrays.tensors.construction import (
    as_tensor,
    cast_to,
    convert_like,
    convert_tensor,
    to_tensor_and_axis,
)
from jitarrays.tensors.keys import Key, find_window
from jitarrays.tensors.shapes import Shape, can_broadcast, with_axis
from jitarrays.tensors.tensor import Tensor, get_tensor_class
from jitarrays.tensors.views import View, broadcast_to_shape, get_layout, read_indices, resolve_view
from jitarrays.tracing import regions
from jitarrays.tracing.tracebacks import filter_traceback


def _get_full_mask(tensor: Tensor, key: Any) -> Any:
    """`key` as a tensor, if it is a JIT mask or a scalar tensor with an element for each of `tensor`."""
    if not isinstance(key, (Tensor, Flat)) or key.dtype is not BOOL or not tensor.ndim:
        return None
    if key.descriptor.backend != tensor.descriptor.backend or key.shape != tensor.shape:
        return None
    return convert_tensor(get_tensor_class(key.descriptor), key)


def _slice_node(tensor: Tensor, key: Any) -> Any:
    """`tensor[key]` if that is a strided view of a real, non-symbolic JIT tensor, and otherwise None."""
    array = tensor._array
    if tensor.selected_from is not None or not isinstance(array, Flat):
        return None
    node, shape = array.node, tensor._shape
    source, layout = (node, ()) if node.flags else get_layout(node)
    if (
        node.flags & SYMBOLIC
        or not (found := find_window(shape, key, layout))
        or node.size != math.prod(shape)
    ):
        return None
    return tensor.holding(array.of(read_indices(source, *found)), found[0].shape)


def _read(tensor: Tensor, index: Any, operation: str = "t[index]") -> Any:
    """The elements that `index` picks."""
    shape, parts = tensor.shape, []
    key = Key(shape, tensor.descriptor.backend, index, operation)
    for part in tensor.parts(whole=True):
        source, view = resolve_view(part, shape) if key.is_basic else (part, View.dense(shape))
        picked = key.pick(view)
        parts.append(picked.read(source))
    result = tensor.of(parts, picked.view.shape)
    return tensor.mark_view(result) if key.is_basic else result


def _broadcast_value(tensor: Tensor, value: Any, shape: Shape) -> list[Node]:
    """The parts of `value`, cast for `tensor` and broadcast to `shape`. A flat array may fill any shape."""
    if type(value) is float and tensor.dtype.is_float:
        return [scalar(tensor.dtype, value)]
    given = convert_tensor(class_of(tensor.descriptor), value)
    if given.shape == shape:
        return given.parts()
    own = given.shape
    while len(own) > len(shape) and own[0] == 1:
        own = own[1:]
    if isinstance(value, Flat) and own == (math.prod(shape),):
        own = shape
    if not can_broadcast(own, shape):
        raise OperandError(
            f"A value of shape {given.shape} does not broadcast to the shape {shape} that it is for."
        )
    return [
        broadcast_to_shape(part, own, shape)
        for part in given.parts(whole=given.size not in (1, math.prod(shape)))
    ]


def _store(tensor: Tensor, values: list[Node], indices: Node, valid: Node, is_unique: bool) -> None:
    if not indices.size:
        return
    mask, size = both(valid, regions.get_active_mask()), tensor.size
    if not tensor.descriptor.is_jit:
        parts = [
            memory.scatter(x, value, indices, mask) for x, value in zip(tensor.parts(), values, strict=True)
        ]
        tensor.assign(tensor.of(parts, tensor.shape))
    elif indices.op is INDEX and indices.size == size and mask is TRUE:
        tensor.assign(tensor.of(values, tensor.shape))
    else:
        unique = is_unique and mask.size in (1, indices.size)
        for handle, value in zip(tensor.handles, values, strict=True):
            target = broadcast(regions.get_writable_node(handle), size)
            handle.rebind(memory.scatter(target, value, indices, mask, unique=unique, recoverable=True))


def _to_select_operand(tensor: Tensor, mask: Tensor, value: Any) -> Any:
    """`value` in a form that `select` can take, unless it has an element for each selected one."""
    cls = class_of(tensor.descriptor)
    if isinstance(value, Tensor) and value.selected_from == tensor.shape:
        parts = value.handles
        if not all(
            isinstance(x, Selection) and is_same_mask(x.lanes.mask, mask.get_real_node()) for x in parts
        ):
            return None
        return convert_tensor(cls, value.of([x.lanes.whole.node for x in parts], tensor.shape))
    given = convert_tensor(cls, value)
    if given.size == 1:
        return given.reshaped(())
    fits = given.size == tensor.size if isinstance(value, Flat) else given.shape == tensor.shape
    return given.reshaped(tensor.shape) if fits else None


def _write(tensor: Tensor, key: Any, value: Any) -> None:
    if found := find_window(tensor.shape, key):
        indices = memory.unshare_if_small(found[1], tensor.size)
        return _store(tensor, _broadcast_value(tensor, value, found[0].shape), indices, TRUE, True)
    mask = _get_full_mask(tensor, key)
    if mask is not None and (lanes := _to_select_operand(tensor, mask, value)) is not None:
        return tensor.assign(convert_tensor(class_of(tensor.descriptor), where(mask, lanes, tensor)))
    picked = Key(tensor.shape, tensor.descriptor.backend, key, "t[index] = value").pick(
        View.dense(tensor.shape)
    )
    values = _broadcast_value(tensor, value, picked.view.shape)
    _store(tensor, values, picked.indices(), picked.valid, picked.offsets is None)


@extends(Tensor)
class _TensorIndexing:
    def __getitem__(self: Any, key: Any) -> Any:
        """A new tensor with the elements that NumPy would pick."""
        try:
            if (result := _slice_node(self, key)) is not None:
                return self.mark_view(result)
            if self.descriptor.is_jit and (mask := _get_full_mask(self, key)) is not None:
                return self.holding(self.array[mask.array], (0,), selected_from=self.shape)
            return _read(self, key)
        except Exception as error:
            if isinstance(error, OperandError):
                error.operation = f"{get_type_name(type(self))}.__getitem__"
            filter_traceback(error)
            raise

    @reject_temporaries
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        try:
            self.is_modified = True
            if is_foreign_array(value):  # its library may wait for a thread that needs the lock
                value = convert_tensor(class_of(self.descriptor), value)
            with update_lock:
                _write(self, key, value)
            if self.base_reference is not None and self.has_live_base():
                reject_unread_view(self, sys._getframe(2))
        except Exception as error:
            if isinstance(error, OperandError):
                error.operation = f"{get_type_name(type(self))}.__setitem__"
            filter_traceback(error)
            raise


@scans.compress.override(TENSOR)
def _compress(mask: Any, /) -> Any:
    """The flat indices."""
    return scans.compress(as_tensor(mask).array)


@slicing.slice.override(TENSOR)
def _slice(value: Any, index: Any = None) -> Any:
    """A tensor has no lanes to pick."""
    return +value if isinstance(value, Tensor) else slicing.slice.general(value, index)


@operation
def take(value: Any, index: Any, axis: int | None = 0) -> Any:
    """The slices of a tensor at `index` along `axis`, or its elements at flat indices for None.

    The axes of `index` replace `axis`. A flat array with one element counts as one number.
    """
    tensor, axis = to_tensor_and_axis(value, axis)
    if isinstance(index, Flat) and len(index) == 1:
        index = as_tensor(index).reshaped(())
    if isinstance(index, tuple):
        index = list(index)
    return convert_like(value, _read(tensor, (*[slice(None)] * axis, index), "take()"))


@operation
def take_along_axis(value: Any, indices: Any, axis: int | None = -1) -> Any:
    """For each line along `axis`, its elements at the matching line of `indices`, as from `argsort`."""
    (tensor, axis), indices = to_tensor_and_axis(value, axis), as_tensor(indices)
    if indices.ndim != tensor.ndim:
        raise OperandError(f"The tensor {tensor.shape} and the indices {indices.shape} need as many axes.")
    lines = class_of(tensor.descriptor.with_dtype(UINT32))
    key = [arange(lines, n).reshaped(with_axis((1,) * tensor.ndim, i, n)) for i, n in enumerate(tensor.shape)]
    key[axis] = indices
    return convert_like(value, _read(tensor, tuple(key), "take_along_axis()"))


@operation
def take_interp(value: Any, pos: Any, axis: int = 0) -> Any:
    """As `take` at fractional indices, linearly between slices and beyond the first and the last."""
    tensor, axis = to_tensor_and_axis(value, axis)
    if tensor.shape[axis] < 2:
        raise OperandError(
            f"There must be two slices to interpolate, but axis {axis} of {tensor.shape} has fewer."
        )
    coordinate = convert_tensor(
        class_of(tensor.descriptor.with_dtype(join(get_real_dtype(tensor.dtype), FLOAT32))), pos
    )
    coordinate = coordinate.reshaped(()) if isinstance(pos, Flat) and coordinate.size == 1 else coordinate
    below = minimum(cast_to(coordinate, UINT32), tensor.shape[axis] - 2)
    weight = (coordinate - below).reshaped((*coordinate.shape, *[1] * (tensor.ndim - axis - 1)))
    weight = cast_to(weight, get_real_dtype(tensor.dtype)) if tensor.dtype.kind in "fc" else weight
    return convert_like(
        value, take(tensor, below, axis) * (1 - weight) + take(tensor, below + 1, axis) * weight
    )
