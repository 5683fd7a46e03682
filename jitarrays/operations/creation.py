"""New arrays: constants, ranges and copies."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ForwardRef

import numpy as np

from codegen.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, UINT32
from codegen.ir.node import (
    Node,
    constant,
    get_literal_value,
    index,
    is_literal,
    make_buffer_node,
    scalar,
    validate_size,
)
from codegen.ir.ops import EQ, FMA, SELECT, broadcast, cast
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import Algebra, ArrayBase, Flat, Nested, class_of, is_array_class
from jitarrays.arrays.construction import convert_number, make_literal, validate_component_count
from jitarrays.arrays.containers import (
    get_field_types,
    list_flat_arrays,
    make_struct,
    map_arrays,
    map_children,
)
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays
from jitarrays.arrays.promotion import category
from jitarrays.operations.arithmetic import lerp
from jitarrays.tracing.objects import cache_by_class
from jitarrays.tracing.recording import apply_symbolically, current

Shape = int | Sequence[int]


def as_shape(shape: Any) -> Shape:
    """A user's size as an int, or their shape as a tuple of ints."""
    try:
        if np.iterable(shape):
            return tuple(apply_symbolically(operator.index, length) for length in shape)
        return apply_symbolically(operator.index, shape)
    except TypeError:
        raise OperandError(
            f"A size must be an integer, and a shape a sequence of them, not {shape!r}."
        ) from None


@cache_by_class
def _is_filled_uniformly(cls: type, is_zero: bool) -> bool:
    """Whether `cls` is a JIT class of static shape, all of whose flat arrays get the fill value.

    Raises if its backend is unavailable.
    """
    if not issubclass(cls, (Flat, Nested)) or (issubclass(cls, Algebra) and not is_zero):
        return False
    if not cls.descriptor.is_jit:
        return False
    get_backend(cls.descriptor.backend)
    return min(cls.descriptor.shape, default=1) > 0


def _fill_static(cls: Any, make: Callable[..., Node], value: Any, size: int) -> Any:
    if issubclass(cls, Flat):
        return cls.of(make(cls.dtype, value, size))
    return cls.of([_fill_static(cls.value_type, make, value, size) for _ in range(cls.jit_length)])


def _make_filled(cls: Any, shape: Shape, value: Any, make: Callable[..., Node]) -> Any:
    """An array or a struct in which each flat array is `make(dtype, value, size)`."""
    if type(shape) is int and type(cls) is type and _is_filled_uniformly(cls, make is constant and not value):
        return _fill_static(cls, make, value, validate_size(shape))

    def leaf(flat: Any, size: int) -> Any:
        return flat.of(make(flat.dtype, value, size)) if issubclass(flat, Flat) else value

    if not isinstance(cls, type):
        raise OperandError(f"The first argument must be a class, as in zeros(Float, 3), not {cls!r:.40}.")
    if issubclass(cls, ArrayBase):
        return cls.filled(shape if type(shape) is int else as_shape(shape), leaf)  # type: ignore[attr-defined]
    if number := category(cls):
        return number(value)
    if (fields := get_field_types(cls)) is None:
        raise OperandError(
            f"Cannot fill a '{get_type_name(cls)}'. Pass an array class, a struct or a number type."
        )
    return make_struct(cls, {name: _make_field(kind, shape, value, make) for name, kind in fields.items()})


def _make_field(cls: Any, shape: Shape, value: Any, make: Callable[..., Node]) -> Any:
    if isinstance(cls, ForwardRef):
        raise OperandError(
            f"The field annotation {cls.__forward_arg__!r} is not defined at run time. "
            "Import it in the module of the struct, or list the field types in DRJIT_STRUCT."
        )
    if not isinstance(cls, type):
        return None
    can_fill = issubclass(cls, ArrayBase) or category(cls) or get_field_types(cls) is not None
    return _make_filled(cls, shape, value, make) if can_fill else cls()


@operation
def zeros(dtype: Any, shape: Shape = 1) -> Any:
    """An array or struct of zeros. `shape` is its width, or the length of each axis."""
    return _make_filled(dtype, shape, 0, constant)


@operation
def ones(dtype: Any, shape: Shape = 1) -> Any:
    """An array or struct of ones. `shape` is its width, or the length of each axis."""
    return _make_filled(dtype, shape, 1, constant)


@operation
def empty(dtype: Any, shape: Shape = 1) -> Any:
    """An array or struct to be overwritten. It never shows stale memory: its elements are 0."""
    return _make_filled(dtype, shape, 0, constant)


@operation
def full(dtype: Any, value: Any, shape: Shape = 1) -> Any:
    """An array or struct that holds `value` throughout. `shape` is its width, or the length of each axis."""
    if category(type(value)) in (bool, int, float):
        return _make_filled(dtype, shape, value, make_literal)
    values, blank = dtype(value), zeros(dtype, shape)
    if not blank.descriptor.is_jit:
        return values
    for leaf, model in zip(list_flat_arrays(values), list_flat_arrays(blank), strict=True):
        if leaf.node.size not in (1, model.node.size):
            raise OperandError(f"A value of width {leaf.node.size} cannot fill the shape {blank.shape}.")
        leaf.rebind(broadcast(leaf.node, model.node.size))
    return values


def _fill_like(tree: Any, value: int) -> Any:
    if isinstance(tree, ArrayBase):
        return _make_filled(class_of(tree.descriptor), tree.shape, value, constant)
    if category(type(tree)):
        return type(tree)(value)
    return map_children(lambda child: _fill_like(child, value), tree)


@operation
def zeros_like(value: Any, /) -> Any:
    """Zeros with the class and the shape of an array or a container of them."""
    return _fill_like(value, 0)


@operation
def ones_like(value: Any, /) -> Any:
    """Ones with the class and the shape of an array or a container of them."""
    return _fill_like(value, 1)


@operation
def empty_like(value: Any, /) -> Any:
    """As `empty`, with the class and the shape of an array or a container of them."""
    return _fill_like(value, 0)


@operation
def copy(value: Any, /) -> Any:
    """New handles for the arrays in `value`, so that writing to either side leaves the other alone."""
    return map_arrays(lambda leaf: class_of(leaf.descriptor)(leaf), value)


@operation
def make_opaque(*trees: Any) -> None:
    """Store the arrays in `trees` in memory, even those that are constants."""
    arrays = list_flat_arrays(trees)
    evaluate_arrays(arrays)
    for array in arrays:
        node = array.node
        if is_literal(node) and node.size and not current.recorder:  # which would keep the buffer for good
            backend = get_backend(array.descriptor.backend)
            array.rebind(make_buffer_node(backend.full(node.dtype, node.size, get_literal_value(node))))


@operation
def opaque(dtype: Any, value: Any = None, shape: Shape = 1) -> Any:
    """As `full`, but stored in memory. With one argument, a stored copy of it."""
    result = copy(dtype) if value is None and not isinstance(dtype, type) else full(dtype, value, shape)
    make_opaque(result)
    return result


def require_array_class(cls: Any) -> Any:
    """Return `cls`, the first argument of a function, if it is an array class."""
    if not is_array_class(cls):
        raise OperandError("The first argument must be an array class such as Float or Array3f.")
    return cls


def _make_sequence(cls: Any, size: int, traced: Callable[[], Node], eager: Callable[[], Any]) -> Any:
    """A flat array or a `scalar` vector, from the function that suits it."""
    require_array_class(cls)
    validate_size(size)
    if issubclass(cls, Flat):
        get_backend(cls.descriptor.backend)
        return cls.of(cast(traced(), cls.dtype))
    if cls.descriptor.is_jit or len(cls.descriptor.shape) != 1:
        raise OperandError(f"Expected a class with one axis, not {get_type_name(cls)}.")
    validate_component_count(size)
    return cls(eager())


@cache_by_class
def _get_max_count(cls: Any) -> float:
    """The largest `n` for which `arange(cls, n)` is a cast of the lane index. 0 unless `cls` is flat."""
    return cls.dtype.limits[1] if issubclass(cls, Flat) and _is_filled_uniformly(cls, True) else 0


@operation
def arange(dtype: Any, start: Any = None, stop: Any = None, step: Any = 1, *, size: Any = None) -> Any:
    """The numbers of `range(start, stop, step)`, or of `range(size)`. Float arrays take floats as well."""
    is_count = type(dtype) is type and stop is None and type(start) is int and type(step) is int and step == 1
    if is_count and 0 < start <= _get_max_count(dtype):
        return dtype.of(cast(index(start), dtype.dtype))
    require_array_class(dtype)
    from_zero = stop is None or start is None
    if from_zero:
        start, stop = 0, next((end for end in (stop, start) if end is not None), size)
    kinds = {category(type(number)) for number in (start, stop, step)}
    if not kinds <= {int, float} or step == 0 or not apply_symbolically(math.isfinite, stop - start):
        raise OperandError("The bounds and the step must be finite Python numbers, and the step not 0.")
    if float in kinds:
        return _make_progression(dtype, start, step, max(0, math.ceil((stop - start) / step)))
    start, stop, step = (apply_symbolically(operator.index, number) for number in (start, stop, step))
    count = validate_size(max(0, stop if from_zero and step == 1 else -((start - stop) // step)))

    def traced() -> Node:
        ends = [start, start + step * (count - 1)] if count else [0]
        for end in ends:
            apply_symbolically(partial(convert_number, dtype.dtype), end)
        if from_zero and step == 1:
            return index(count)
        exact = dtype.dtype if dtype.dtype.is_integer else INT32 if max(map(abs, ends)) < 2**31 else INT64
        stride = get_literal_value(constant(exact, step)).item()  # wraps round, as the sum will
        lanes = cast(index(count), exact)
        return (lanes if step == 1 else lanes * scalar(exact, stride)) + make_literal(exact, ends[0])

    return _make_sequence(dtype, count, traced, lambda: range(start, stop, step))


def _make_progression(cls: Any, start: float, step: float, count: int, last: float | None = None) -> Any:
    """`start + step * i` for `count` elements, of which the final one may be given exactly."""

    def traced() -> Node:
        wide = FLOAT32 if cls.dtype.is_float and cls.dtype is not FLOAT64 else FLOAT64
        lanes = index(count)
        values = FMA(cast(lanes, wide), make_literal(wide, step), make_literal(wide, start))
        if last is None:
            return values
        return SELECT(EQ(lanes, scalar(UINT32, count - 1)), make_literal(wide, last), values)

    def eager() -> list[float]:
        return [last if last is not None and i == count - 1 else start + step * i for i in range(count)]

    return _make_sequence(cls, count, traced, eager)


@operation
def linspace(dtype: Any, start: Any, stop: Any, num: int, endpoint: bool = True) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, which is the last one if `endpoint` holds."""
    if isinstance(start, ArrayBase) or isinstance(stop, ArrayBase):
        return dtype(lerp(start, stop, linspace(dtype, 0, 1, num, endpoint)))
    start, stop, num = (
        apply_symbolically(float, start),
        apply_symbolically(float, stop),
        validate_size(apply_symbolically(operator.index, num)),
    )
    step = (stop - start) / max(num - endpoint, 1)
    return _make_progression(dtype, start, step, num, stop if endpoint and num > 1 else None)
