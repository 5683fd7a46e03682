"""Tensors from numbers, sequences, NumPy arrays and other arrays, and their way back to Python."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import broadcast, cast
from codegen.library.join import join_nodes
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, extends
from jitarrays.arrays.construction import (
    adopt_array,
    convert_number,
    is_foreign_array,
    make_flat_node,
    make_literal,
    to_host_array,
    to_ndarray,
    to_plain_data,
)
from jitarrays.arrays.containers import MAX_DEPTH, list_flat_arrays
from jitarrays.arrays.descriptor import COMPLEX, DYNAMIC, TENSOR, choose_axis
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.arrays.lost_writes import iterate_rows
from jitarrays.arrays.promotion import SEQUENCES, category, from_numpy_dtype, make_unsupported_error, promote
from jitarrays.operations.creation import arange, full, linspace
from jitarrays.tensors.shapes import (
    Shape,
    can_broadcast,
    common_shape,
    count_elements,
    infer_shape,
    parse_integers,
    resolve_axis,
)
from jitarrays.tensors.tensor import Tensor, get_array_class, get_tensor_class, upload_node
from jitarrays.tensors.views import broadcast_node, broadcast_to_shape
from jitarrays.tracing.objects import MAX_CLASSES
from jitarrays.tracing.variables import has_tracked_elements

Parts = tuple[list[Node], Shape]


def contains_arrays(value: Any, base: type = ArrayBase) -> bool:
    """Whether `value` is a nested sequence with an instance of `base` in it."""
    waiting = [(value, 1)] if isinstance(value, (list, tuple)) else []
    while waiting:
        items, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise OperandError(f"This sequence contains itself, or is over {MAX_DEPTH} levels deep.")
        classes = set(map(type, items))
        if any(issubclass(cls, base) for cls in classes):
            return True
        if list in classes or tuple in classes:
            waiting += [(item, depth + 1) for item in items if isinstance(item, (list, tuple))]
    return False


def _from_host(cls: Any, value: Any) -> Parts:
    backend, dtype = cls.descriptor.backend, get_real_dtype(cls.dtype)
    try:
        data = to_plain_data(value) if contains_arrays(value, np.ndarray) else to_ndarray(value)
    except OperandError:
        raise
    except ValueError:
        raise OperandError("This sequence is ragged: all its rows must have the same shape.") from None
    count_elements(data.shape)
    if isinstance(value, SEQUENCES) and dtype.bits == 64 and dtype.is_integer and data.dtype.kind == "f":
        data = np.array(value, object)  # NumPy would round large integers
    if data.dtype == object:
        data = to_host_array(data.ravel().tolist(), dtype).reshape(data.shape)
    elif isinstance(value, SEQUENCES) and data.dtype.kind in "iu" and data.size:
        convert_number(dtype, data.min()), convert_number(dtype, data.max())  # Python's ints must fit
    parts = (data.real, data.imag) if from_numpy_dtype(data.dtype).kind == "c" else (data,)
    return [upload_node(to_host_array(part, dtype), dtype, backend) for part in parts], data.shape


def _is_tracked_element(item: Any) -> bool:
    return isinstance(item, Flat) and item.node.size == 1 and has_tracked_elements(item.node)


def _stack_items(cls: Any, items: Sequence[Any], broadcasting: bool) -> Parts:
    rows = [_make_parts(cls, item) for item in items]
    if not broadcasting:  # within a transform, an element of a tracked flat array stands for a number
        rows = [
            (row[0], ()) if _is_tracked_element(item) else row for item, row in zip(items, rows, strict=True)
        ]
    shapes = [shape for _, shape in rows]
    if not broadcasting and len(set(shapes)) > 1:
        raise OperandError(f"This sequence is ragged: it has rows of the shapes {sorted(set(shapes))}.")
    shape = common_shape(shapes)
    size = count_elements((len(rows), *shape)) // len(rows)
    pieces = [
        [broadcast(broadcast_to_shape(part, own, shape), size) for part in parts] for parts, own in rows
    ]
    return [join_nodes(column) for column in zip(*pieces, strict=True)], (len(rows), *shape)


def _from_array(cls: Any, value: Any) -> Parts:
    descriptor = cls.descriptor
    own = value.descriptor
    if not own.is_jit or not descriptor.is_jit:
        is_pairs = own.kind is COMPLEX and cls.dtype.kind != "c"
        return _from_host(cls, (value.array if is_pairs else value).numpy())
    flat = get_array_class(descriptor.with_dtype(get_real_dtype(cls.dtype)))
    if isinstance(value, Tensor):
        source = get_array_class(own.with_dtype(get_real_dtype(own.dtype)))
        return [make_flat_node(flat, source.of(part)) for part in value.parts()], value.shape
    if isinstance(value, Flat) or (own.kind is COMPLEX and cls.dtype.kind == "c"):
        return [make_flat_node(flat, part) for part in list_flat_arrays(value)], value.shape[-1:]
    return (
        _stack_items(cls, value.components, broadcasting=True)
        if value.components
        else _from_host(cls, value.numpy())
    )


def _make_parts(cls: Any, value: Any) -> Parts:
    """The parts and the shape of `cls(value)`."""
    dtype = get_real_dtype(cls.dtype)
    shape: Shape
    if number := category(type(value)):
        values = (value.real, value.imag) if number is complex else (value,)
        parts, shape = [make_literal(dtype, x) for x in values], ()
    elif isinstance(value := adopt_array(value), ArrayBase):
        parts, shape = _from_array(cls, value)
    elif contains_arrays(value):
        parts, shape = _stack_items(cls, value, broadcasting=False)
    elif isinstance(value, SEQUENCES) or is_foreign_array(value):
        parts, shape = _from_host(cls, value)
    else:
        raise make_unsupported_error(value)
    if cls.dtype.kind == "c":
        return [*parts, constant(dtype, 0)][:2], shape
    if len(parts) == 2:
        raise OperandError(
            "A real tensor cannot hold complex numbers. Use TensorXc64, or take the real part."
        )
    return parts, shape


@lru_cache(MAX_CLASSES)
def _is_real_cast(cls: Any, source: Any) -> bool:
    """Whether `source` is a class of real JIT tensors on the backend of the real class `cls`."""
    if not issubclass(source, Tensor) or "c" in (cls.dtype.kind, source.dtype.kind):
        return False
    return cls.descriptor.is_jit and cls.descriptor.backend == source.descriptor.backend


def convert_tensor(cls: Any, value: Any) -> Any:
    """`value` as a tensor of class `cls`: itself if it is one, so do not change the result."""
    if type(value) is cls:
        return value
    if _is_real_cast(cls, value.__class__):
        return cls.of([cast(value.parts()[0], cls.dtype)], value.shape)
    if type(value) is get_array_class(cls.descriptor) and isinstance(value, Flat):
        return cls.holding(value.of(value.node), value.shape)
    return cls.of(*_make_parts(cls, value))


def as_tensors(operands: Sequence[Any]) -> list[Any]:
    """The operands as tensors of the one class that they promote to. An array keeps its whole shape."""
    if isinstance(operands[0], Tensor) and len(set(map(type, operands))) == 1:
        return list(operands)
    operands = [type(as_tensors(x)[0])(x) if contains_arrays(x) else x for x in operands]
    described = [
        get_tensor_class(x.descriptor).holding(None, ()) if isinstance(x, ArrayBase) else x for x in operands
    ]
    cls = get_tensor_class(promote([np.asarray(x) if is_foreign_array(x) else x for x in described]))
    return [convert_tensor(cls, operand) for operand in operands]


def as_tensor(value: Any) -> Any:
    """A tensor as it is, and an array, a sequence or a number as a tensor."""
    return value if isinstance(value, Tensor) else as_tensors([value])[0]


def to_tensor_and_axis(value: Any, axis: Any) -> tuple[Any, int]:
    """`value` as a tensor, and the number of one of its axes. For None, it is flattened."""
    tensor = as_tensor(value)
    if axis is None or (not tensor.ndim and axis in (0, -1)):  # NumPy reads one element as a vector too
        return tensor.reshaped((tensor.size,)), 0
    return tensor, resolve_axis(axis, tensor.ndim)


def cast_to(tensor: Any, dtype: DType) -> Any:
    """A tensor with other numbers."""
    return convert_tensor(class_of(tensor.descriptor.with_dtype(dtype)), tensor)


def convert_like(model: Any, tensor: Any) -> Any:
    """A result in the form of the operand `model`: a tensor, unless that was a flat or a nested array."""
    if not isinstance(model, (Flat, Nested)):
        return tensor
    own = tensor.descriptor
    axes = tensor.shape[: tensor.ndim - own.is_jit]
    if not axes:
        return tensor.array if own.is_jit else tensor.item()
    is_dynamic = DYNAMIC in model.descriptor.shape
    return class_of(own.with_shape(tuple(DYNAMIC if is_dynamic else choose_axis(n) for n in axes)))(tensor)


@full.override(TENSOR)
def _full(dtype: Any, value: Any, shape: Any = 1) -> Any:
    if not issubclass(dtype, Tensor):
        return full.general(dtype, value.array, shape)
    tensor, lengths = dtype(value), parse_integers(shape, "the shape")
    if not can_broadcast(tensor.shape, lengths):
        raise OperandError(f"A value of shape {tensor.shape} does not broadcast to the shape {lengths}.")
    return tensor.of([broadcast_node(x, tensor.shape, lengths) for x in tensor.parts(whole=True)], lengths)


def _convert_bound(value: Any) -> Any:
    """A tensor of one element as a number, or as a flat array if a number would lose its gradient."""
    if not isinstance(value, Tensor):
        return value
    is_tracked = value.size == 1 and any(part.flags & TRACKED for part in value.parts())
    return value.array if is_tracked else value.item()


def _make_line(function: Any, dtype: Any, *args: Any, **options: Any) -> Any:
    """A tensor with one axis, from the function that makes such a flat array."""
    if not (isinstance(dtype, type) and issubclass(dtype, Tensor)):
        options = {name: _convert_bound(value) for name, value in options.items()}
        return function.general(dtype, *map(_convert_bound, args), **options)
    return dtype(
        function(get_array_class(dtype.descriptor.with_dtype(get_real_dtype(dtype.dtype))), *args, **options)
    )


arange.override(TENSOR)(partial(_make_line, arange))
linspace.override(TENSOR)(partial(_make_line, linspace))


@extends(Tensor)
class _TensorConstruction:
    def __init__(self: Any, array: Any = (), shape: Any = None, flip_axes: bool = False) -> None:
        """From a number, a nested sequence, a NumPy array (which is copied) or another array (which is cast).

        `shape` arranges the elements anew, and `flip_axes` reverses the order of the axes.
        """
        cls, self.base_reference = class_of(self.descriptor), None
        if cls.descriptor.is_jit:
            get_backend(cls.descriptor.backend)
        if type(array) is cls and shape is None and not flip_axes and array.selected_from is None:
            self._array, self._shape, self.selected_from = (+array).array, array.shape, None
            return
        try:
            parts, own = _make_parts(cls, array)
            if shape is not None and not isinstance(shape, (tuple, list)):
                raise OperandError("The shape must be a tuple. To give several elements, put them in a list.")
            tensor = cls.of(parts, own if shape is None else infer_shape(shape, own))
        except OperandError as error:
            error.operation = f"{get_type_name(cls)}.__init__"
            raise
        if flip_axes:
            tensor = tensor.viewed(lambda view: view.permuted(range(tensor.ndim)[::-1]))
        self._array, self._shape, self.selected_from = tensor.array, tensor.shape, None

    @classmethod
    def filled(cls: Any, shape: int | Sequence[int], leaf: Callable[[Any, int], Any]) -> Any:
        """A tensor whose real elements are `leaf(their class, their number)`."""
        lengths = parse_integers(shape, "the shape")
        real = cls.descriptor.with_dtype(get_real_dtype(cls.dtype))
        tensor = class_of(real).holding(get_array_class(real).filled(count_elements(lengths), leaf), lengths)
        return convert_tensor(cls, tensor)

    def numpy(self: Any) -> NDArray[Any]:
        """A copy of the elements."""
        return self.array.numpy().reshape(self.shape)

    def __len__(self: Any) -> int:
        if not self.ndim:
            raise OperandError("A tensor with no axes has no len(). Read its value with .item().")
        return self.shape[0]

    def __iter__(self: Any) -> Iterator[Any]:
        rows = range(len(self))
        return iterate_rows(self, rows) if self.ndim > 1 else (self[row] for row in rows)

    def __contains__(self: Any, value: Any) -> bool:
        return bool((self == value).any())

    def __index__(self: Any) -> int:
        if self.ndim or not self.dtype.is_integer:
            raise OperandError(f"Expected one integer, not a {self.dtype} tensor of shape {self.shape}.")
        return operator.index(self.item())
