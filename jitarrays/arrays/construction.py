"""Constructors: arrays from numbers, sequences, NumPy arrays and other arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir import semantics
from codegen.ir.dtypes import FLOAT64, DType
from codegen.ir.node import (
    TRACKED,
    Node,
    constant,
    index,
    is_literal,
    make_buffer_node,
    scalar,
    validate_size,
)
from codegen.ir.ops import EQ, SELECT, cast
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import Algebra, ArrayBase, Flat, Nested, class_of, extends
from jitarrays.arrays.constructor_paths import get_constructor_table
from jitarrays.arrays.containers import flatten
from jitarrays.arrays.descriptor import DYNAMIC
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import read
from jitarrays.arrays.promotion import SEQUENCES, category, from_numpy_dtype, make_unsupported_error
from jitarrays.arrays.retention import collect_if_memory_grew
from jitarrays.arrays.selection import Selection, select_lanes
from jitarrays.tracing.objects import cache_by_class
from jitarrays.tracing.recording import SymbolicScalar
from jitarrays.tracing.tape import record
from jitarrays.tracing.variables import has_tracked_elements

MAX_COMPONENTS = 1 << 24

_COMPLEX_HINT = "A real array cannot hold complex numbers. Use Complex2f, or take the real part."


def validate_component_count(components: int) -> None:
    """Refuse more components than a vector can keep as Python objects."""
    if components > MAX_COMPONENTS:
        raise OperandError(
            f"A vector cannot have {components} components: the limit is {MAX_COMPONENTS}. "
            "Use a flat JIT array or a tensor."
        )


def _make_range_error(value: Any, dtype: DType) -> OperandError:
    return OperandError(f"The integer {value} does not fit {dtype}. Use a wider or a signed type.")


def convert_number(dtype: DType, value: Any) -> Any:
    """A number as the Python number that an element of `dtype` is made from. Floats are not yet rounded."""
    kind = category(type(value))
    if kind is None or kind is complex:
        raise OperandError(_COMPLEX_HINT) if kind else make_unsupported_error(value)
    if dtype.is_float:
        try:
            return float(value)
        except OverflowError:
            raise OperandError(f"An integer of {value.bit_length()} bits does not fit a float.") from None
    if dtype.kind == "b":
        return bool(value)
    if kind is float:
        return semantics.cast(np.array(float(value)), dtype).item()
    if not dtype.limits[0] <= int(value) <= dtype.limits[1]:
        raise _make_range_error(value, dtype)
    return int(value)


def make_literal(dtype: DType, value: Any, size: int = 1) -> Node:
    """The node of a user's number. Masks are compiled in, as they decide what is computed at all."""
    if dtype.is_float and (type(value) is float or (type(value) is int and -(2**29) < value < 2**29)):
        return scalar(dtype, float(value), size)
    if isinstance(value, SymbolicScalar) and dtype.kind != "b":
        is_exact = dtype.is_float and value.number_type is float
        return scalar(dtype, value.apply(float if is_exact else partial(convert_number, dtype)), size)
    return (constant if dtype.kind == "b" else scalar)(dtype, convert_number(dtype, value), size)


def to_host_array(value: Any, dtype: DType) -> NDArray[Any]:
    """A number, a sequence of numbers or another library's array, as a NumPy array of `dtype`."""
    if category(type(value)):
        value = np.array(convert_number(dtype, value), FLOAT64.numpy if dtype.is_float else dtype.numpy)
    elif isinstance(value, SEQUENCES):
        classes = set(map(type, value))
        if classes <= {float, bool}:
            value = np.array(value, np.float64)
        elif classes == {int} and dtype.is_integer:
            for extreme in (min(value), max(value)):
                convert_number(dtype, extreme)
            value = np.array(value, dtype.numpy)
        else:
            numbers = [convert_number(dtype, _unwrap_item(item)) for item in value]
            value = np.array(numbers, np.float64 if dtype.is_float else dtype.numpy)
    elif not is_foreign_array(value):
        raise make_unsupported_error(value)
    data = to_ndarray(value)
    if data.dtype == object and data.ndim == 1:
        return to_host_array(data.tolist(), dtype)
    if from_numpy_dtype(data.dtype).kind == "c":
        raise OperandError(_COMPLEX_HINT)
    if data.dtype == dtype.numpy:
        return data
    with np.errstate(all="ignore"):
        return semantics.cast(data, dtype)


def _unwrap_item(item: Any) -> Any:
    """The number that an item of a sequence of numbers stands for."""
    if isinstance(item, (ArrayBase, list, tuple)):
        raise OperandError(
            f"Expected numbers, but the sequence holds a {get_type_name(type(item))}. "
            "Use concat() to join arrays, or a nested class such as Array3f to hold them."
        )
    return item[()] if isinstance(item, np.ndarray) and item.ndim == 0 else item


def to_ndarray(value: Any) -> NDArray[Any]:
    """`np.asarray(value)` for another library's array. Raises if an element is masked or missing."""
    if type(value) is np.ndarray:
        return value
    data = np.asarray(value)
    is_masked = isinstance(value, np.ndarray) and np.ma.is_masked(value)
    # pandas converts nullable integers to floats if one is missing.
    if is_masked or (
        data.dtype.kind == "f" and getattr(getattr(value, "dtype", None), "kind", "") in ("i", "u")
    ):
        raise OperandError(
            f"This {get_type_name(type(value))} has masked or missing elements, which an array cannot "
            "represent. Replace them with filled() or fillna(), or remove them with compressed() or dropna()."
        )
    return data


def to_plain_data(value: Any) -> NDArray[Any]:
    """`np.asarray(value)`, unless that would drop a mask, or the gradient of an array in a sequence."""
    leaves = flatten(value)[0]
    for leaf in leaves:
        if isinstance(leaf, np.ndarray):
            to_ndarray(leaf)
    if any(isinstance(leaf, Flat) and leaf.node.flags & TRACKED for leaf in leaves):
        raise OperandError(
            f"Reading this {get_type_name(type(value))} as plain numbers would drop the gradients of its "
            "arrays. Make one array or tensor of it first, or call detach()."
        )
    return to_ndarray(value)


def is_ordered_iterable(value: Any) -> bool:
    """Whether iterating over `value` gives its elements in order, rather than keys or characters."""
    return isinstance(value, Iterable) and not isinstance(value, (str, bytes, Mapping, set, frozenset))


def is_foreign_array(value: Any) -> bool:
    """Whether NumPy can read `value` as an array of numbers."""
    if isinstance(value, (ArrayBase, type, np.generic, SymbolicScalar)):
        return False
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__") or type(value) is memoryview


@singledispatch
def adopt_array(value: Any) -> Any:
    """Another library's array as a NumPy array, or as a tensor if it is on the GPU; see `interop.dlpack`."""
    return value


for _known in (ArrayBase, np.ndarray):
    adopt_array.register(_known, lambda value: value)


def make_flat_node(cls: Any, value: Any) -> Node:
    """The node that `cls(value)` holds, for a flat class."""
    backend, _, _, _, dtype = cls.descriptor
    if isinstance(value, Flat):
        node = value.node
        if value.descriptor.backend == backend or is_literal(node):
            return cast(node, dtype)
        if node.flags & TRACKED and cls.descriptor.ad:
            raise OperandError("Gradients cannot flow between backends. Call detach() on the array first.")
        value = read(value)
    elif category(type(value)):
        return make_literal(dtype, value)
    elif isinstance(value := adopt_array(value), Nested):
        value = value.components
    elif isinstance(value, ArrayBase):
        if value.ndim > 1:
            raise OperandError(f"Expected one axis, not the shape {value.shape}. Use the tensor's .array.")
        return make_flat_node(cls, value.array)
    elif is_ordered_iterable(value):
        value = value if isinstance(value, SEQUENCES) or is_foreign_array(value) else list(value)
    if isinstance(value, (list, tuple)) and _holds_tracked_elements(value):
        return _join_elements(cls, value)
    data = to_host_array(value, dtype)
    if data.ndim > 1:
        raise OperandError(f"Expected one axis, not the shape {data.shape}. Flatten it, or use a tensor.")
    if validate_size(data.size) == 0:
        return constant(dtype, 0, 0)
    collect_if_memory_grew()
    return make_buffer_node(get_backend(backend).upload(data.reshape(-1), dtype))


def _holds_tracked_elements(items: Sequence[Any]) -> bool:
    """Whether `items` holds elements of an array that a transform tracks, which are arrays of width 1."""
    if not any(issubclass(cls, Flat) for cls in set(map(type, items))):
        return False
    nodes = [item.node for item in items if isinstance(item, Flat)]
    return all(node.size == 1 for node in nodes) and any(map(has_tracked_elements, nodes))


def _join_elements(cls: Any, items: Sequence[Any]) -> Node:
    """The node whose elements are `items`, each a number or an array of width 1."""
    numbers = [0 if isinstance(item, Flat) else item for item in items]
    node, lane = make_flat_node(cls, numbers), index(len(items))
    for item_index, item in enumerate(items):
        if isinstance(item, Flat):
            node = SELECT(EQ(lane, item_index), make_flat_node(cls, item), node)
    return node


def make_component(cls: Any, value: Any) -> Any:
    """A new element for an array of the nested class `cls`."""
    if issubclass(cls.value_type, ArrayBase):
        return cls.value_type(value)
    if isinstance(value, ArrayBase):
        value = value.item()
    return to_host_array(_unwrap_item(value), cls.descriptor.dtype).item()


def _make_components(cls: Any, value: Any) -> list[Any]:
    descriptor = cls.descriptor
    length = descriptor.shape[0]
    is_known = isinstance(value, ArrayBase) or type(value) in SEQUENCES or category(type(value))
    if not is_known and is_foreign_array(value := adopt_array(value)):
        value = to_ndarray(value)
        value = value if value.ndim else value[()]
    if isinstance(value, Flat) and not descriptor.is_jit:
        value = read(value)
    if isinstance(value, Flat) or category(type(value)):
        if issubclass(cls, Algebra):
            return [make_component(cls, item) for item in cls.unit(value)]
        items: Any = [value]
    elif isinstance(value, Nested):
        items = [value] if _has_axes(value, descriptor.shape[1:]) else value.components
    elif is_ordered_iterable(value):
        items = value if isinstance(value, np.ndarray) else list(value)
    else:
        raise make_unsupported_error(value)

    if length not in (DYNAMIC, len(items)):
        if len(items) != 1 or not (isinstance(value, ArrayBase) or category(type(value))):
            hint = ""
            if not isinstance(value, Nested) and getattr(value, "shape", ())[-1:] == (length,):
                hint = f" Components come first: transpose this array of shape {value.shape} with .T."
            raise OperandError(
                f"Input has the wrong size: expected {length} elements, got {len(items)}.{hint}"
            )
        if descriptor.is_jit and category(type(value)):
            items = [cls.value_type(value)]  # one kernel argument for all components
        items = items * length
    if issubclass(cls.value_type, ArrayBase):
        return list(map(cls.value_type, items))
    if isinstance(items, np.ndarray) and items.ndim == 1:
        return to_host_array(items, descriptor.dtype).tolist()
    numbers = [item.item() if isinstance(item, ArrayBase) else item for item in items]
    return to_host_array(numbers, descriptor.dtype).tolist()


def _flip_axes(value: Any) -> Any:
    """A tensor or another library's data with its axes reversed. Flat and nested arrays stay as they are."""
    value = adopt_array(value)
    if isinstance(value, (Flat, Nested)) or category(type(value)):
        return value
    return value.T if isinstance(value, ArrayBase) else to_plain_data(value).T


def _has_axes(value: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(value, Nested) and value.descriptor.shape == shape


@cache_by_class
def _find_converter(cls: Any, source_class: type) -> Callable[[Any], Node] | None:
    """`make_flat_node` for `cls`, specialized to Python numbers or arrays on the same backend."""
    get_backend(cls.descriptor.backend)
    dtype = cls.dtype
    if source_class in (bool, int, float):
        return partial(scalar if dtype.is_float and source_class is float else make_literal, dtype)
    if issubclass(source_class, Flat) and not issubclass(source_class, Selection):
        is_on_backend = source_class.descriptor.backend == cls.descriptor.backend
        return (lambda array: cast(array.node, dtype)) if is_on_backend else None
    return None


@extends(Flat)
class _FlatConstruction:
    def __init__(self: Any, *values: Any, flip_axes: bool = False) -> None:
        """From numbers, a sequence, a NumPy array (which is copied) or another array (which is cast)."""
        value: Any = values[0] if len(values) == 1 else values
        cls, source_class = type(self), type(value)
        if source_class is cls:
            node = value.node
            self.node = record(node, self) if node.flags & TRACKED else node
            return
        try:
            if convert := _find_converter(cls, source_class):
                node = convert(value)
                if node.flags:
                    self.rebind(node)
                else:
                    self.node = node
            elif isinstance(value, Selection) and value.descriptor.backend == self.descriptor.backend:
                select_lanes(class_of(self.descriptor)(value.lanes.whole), value.lanes.mask, self)
            else:
                self.rebind(make_flat_node(self, value))
        except OperandError as error:
            error.operation = f"{get_type_name(type(self))}.__init__"
            raise

    @classmethod
    def filled(cls: Any, shape: int | Sequence[int], leaf: Callable[[Any, int], Any]) -> Any:
        """An array of a shape or a width, whose flat arrays are `leaf(their class, their size)`."""
        if not isinstance(shape, int):
            if len(shape) != 1:
                raise OperandError(f"A flat array has one axis, so it cannot have the shape {tuple(shape)}.")
            shape = shape[0]
        get_backend(cls.descriptor.backend)
        return leaf(cls, validate_size(shape))


@extends(Nested)
class _NestedConstruction:
    def __init__(self: Any, *values: Any, flip_axes: bool = False) -> None:
        """From its elements, one value for all of them, a sequence, a NumPy array or another array.

        `flip_axes` reverses the axes of a tensor or a NumPy array first, so that (N, 3) fits `Array3f`.
        """
        cls = type(self)
        try:
            if flip_axes:
                values = tuple(map(_flip_axes, values))
            if cls.jit_length > 1 and len(values) <= cls.jit_length:
                operands = values
                if len(values) == 1 and type(values[0]) in (list, tuple) and len(values[0]) == cls.jit_length:
                    operands = values[0]
                array = get_constructor_table(cls)[tuple(map(type, operands))](*operands)
                if array is not None:
                    self.components = array.components
                    return
            descriptor = cls.descriptor
            if descriptor.shape == (len(values),) and len(values) > 1 and descriptor.is_jit:
                self.components = list(map(cls.value_type, values))
            elif len(values) == 1 and _has_axes(values[0], descriptor.shape) and descriptor.is_jit:
                self.components = list(map(cls.value_type, values[0].components))
            elif values:
                self.components = _make_components(cls, values[0] if len(values) == 1 else values)
            else:
                self.components = [cls.value_type() for _ in range(descriptor.shape[0])]
        except OperandError as error:
            error.operation = f"{get_type_name(cls)}.__init__"
            raise

    @classmethod
    def filled(cls: Any, shape: int | Sequence[int], leaf: Callable[[Any, int], Any]) -> Any:
        """An array of a shape or a width, whose flat arrays or numbers are `leaf(class, size)`."""
        axes, is_jit = cls.descriptor.shape, cls.descriptor.is_jit
        if isinstance(shape, int) and is_jit and axes[0] > 0 and not issubclass(cls, Algebra):
            return cls.of([cls.value_type.filled(shape, leaf) for _ in range(axes[0])])
        if isinstance(
            shape, int
        ):  # the width is that of the last axis, and other dynamic axes get one element
            full = (*axes, DYNAMIC) if is_jit else axes
            shape = [
                *(1 if n == DYNAMIC else n for n in full[:-1]),
                shape if full[-1] == DYNAMIC else full[-1],
            ]
        if len(shape) != len(axes) + is_jit or axes[0] not in (DYNAMIC, shape[0]):
            raise OperandError(f"{get_type_name(cls)} cannot have the shape {tuple(shape)}.")
        count = validate_size(shape[0])
        validate_component_count(math.prod(shape[: len(axes)]))
        if issubclass(cls, Algebra) and len(axes) == 1:  # the value is the real part
            real = cls.value_type.filled(shape[1:], leaf) if is_jit else leaf(cls.value_type, 1)
            zero = real.of(constant(real.dtype, 0, real.node.size)) if is_jit else 0
            return cls([real if part else zero for part in cls.unit(1)])
        if len(shape) == 1:
            return cls([leaf(cls.value_type, 1)] * count)
        return cls.of([cls.value_type.filled(shape[1:], leaf) for _ in range(count)])
