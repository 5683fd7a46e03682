"""Elementwise functions on tensors: broadcast the operands, and leave the rest to their flat arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial, reduce
from typing import Any

from codegen.ir.dtypes import BOOL, FLOAT64, DType
from codegen.ir.memoization import memoize
from codegen.ir.ops import AND, OR
from jitarrays.arrays.base import ArrayBase, Flat, class_of, extends, get_retyped_class
from jitarrays.arrays.containers import is_container, list_flat_arrays
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.fast_paths import compile_function
from jitarrays.arrays.lattice import get_real_dtype, join
from jitarrays.arrays.operators import divide, equal, less, less_equal, not_equal, where
from jitarrays.arrays.promotion import category, promote
from jitarrays.arrays.selection import Selection
from jitarrays.geometry.analytic import arg, conj, imag, real
from jitarrays.geometry.matrices import inverse
from jitarrays.operations.arithmetic import lerp, lerp_by_products, rcp
from jitarrays.operations.comparison import allclose
from jitarrays.tensors.construction import as_tensors, convert_tensor
from jitarrays.tensors.shapes import Shape, common_shape, get_broadcast_size
from jitarrays.tensors.tensor import HOST, Tensor, get_array_class, get_tensor_class
from jitarrays.tensors.views import broadcast_to_shape

# A test holds for a complex number if it does for either part, except these, which need both.
_FOR_BOTH_PARTS = {"equal", "isfinite"}
_COMPARISONS = {equal, not_equal, less, less_equal}


def _convert_operand(cls: Any, value: Any, is_mask: bool) -> Any:
    """A number as it is, and anything else as a tensor on the backend of `cls`. Arrays keep their dtype."""
    if category(type(value)):
        return value
    if isinstance(value, Tensor) and value.descriptor.backend == cls.descriptor.backend:
        return value
    dtype = value.dtype if isinstance(value, ArrayBase) else BOOL if is_mask else cls.dtype
    return convert_tensor(class_of(cls.descriptor.with_dtype(dtype)), value)


def _broadcast_array(tensor: Tensor, shape: Shape) -> Any:
    """The JIT array with the elements of `tensor` broadcast to `shape`."""
    own, descriptor = tensor.shape, tensor.descriptor
    if own == shape and descriptor.is_jit:
        return tensor.array
    traced = descriptor if descriptor.is_jit else descriptor._replace(backend=HOST)
    flat = get_array_class(traced.with_dtype(get_real_dtype(tensor.dtype)))
    parts = tensor.parts(whole=tensor.size not in (1, get_broadcast_size(shape)))
    arrays = [flat.of(broadcast_to_shape(part, own, shape)) for part in parts]
    return arrays[0] if len(arrays) == 1 else get_array_class(traced).of(arrays)


def _apply_to_selections(function: Elementwise, operands: list[Any]) -> Any:
    """The result, still a selection, if there are selections and the other tensors fit their lanes."""
    tensors = [x for x in operands if isinstance(x, Tensor) and x.ndim]
    origins = {x.selected_from for x in tensors} - {None}
    if len(origins) != 1 or any(x.selected_from is None and x.shape not in origins for x in tensors):
        return None
    result = function.general(*(x.array if isinstance(x, Tensor) else x for x in operands))
    if not all(isinstance(part, Selection) for part in list_flat_arrays(result)):
        return None
    return get_tensor_class(result.descriptor).holding(result, (0,), origins.pop())


def _have_mixed_signs(operands: Sequence[Any]) -> bool:
    """Whether two operands are arrays that promote to an unsigned type although one is signed."""
    dtypes = [getattr(x, "dtype", None) for x in operands]
    return {x.kind for x in dtypes if isinstance(x, DType)} == {"i", "u"} and join(*dtypes).kind == "u"


def compare_by_value(comparison: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """`comparison(a, b)` on arrays, such that a negative integer is less than every unsigned one."""
    if not _have_mixed_signs([a, b]):
        return comparison(a, b)
    is_a_signed, dtype = a.dtype.kind == "i", join(a.dtype, b.dtype)
    is_negative = (a if is_a_signed else b) < 0
    if_negative = comparison(-1, 0) if is_a_signed else comparison(0, -1)
    return where(
        is_negative, if_negative, comparison(get_retyped_class(a, dtype)(a), get_retyped_class(b, dtype)(b))
    )


def _is_real_and_traced(cls: type) -> bool:
    return issubclass(cls, Tensor) and cls.descriptor.is_jit and cls.dtype.kind != "c"


@cache
def _wrap_array(array: Any) -> Any:
    return get_tensor_class(array.descriptor)


@memoize
def _get_result_shape(*shapes: Shape) -> Shape:
    get_broadcast_size(shape := common_shape(shapes))
    return shape


def _add_fast_path(function: Elementwise, classes: tuple[Any, ...]) -> None:
    """Let later calls with real JIT tensors and Python numbers go straight to the arrays."""
    tensors = [cls for cls in classes if cls not in (bool, int, float)]
    if not all(map(_is_real_and_traced, tensors)):
        return
    flat = function.table[
        tuple(get_array_class(cls.descriptor) if cls in tensors else cls for cls in classes)
    ]

    indices = [i for i, cls in enumerate(classes) if cls in tensors]

    def call_broadcasting(*operands: Any) -> Any:
        for i in indices:
            if operands[i].selected_from is not None:
                return function.general(*operands)
        shape, arrays = _get_result_shape(*[operands[i]._shape for i in indices]), list(operands)
        size = math.prod(shape)
        for i in indices:
            tensor = operands[i]
            arrays[i] = array = tensor._array
            if tensor._shape != shape and math.prod(tensor._shape) not in (1, size):
                arrays[i] = array.of(broadcast_to_shape(tensor.parts(whole=True)[0], tensor._shape, shape))
        result = flat(*arrays)
        return _wrap_array(result.__class__).holding(result, shape)

    parameters = ", ".join(f"x{i}" for i in range(len(classes)))
    arrays = ", ".join(f"x{i}._array" if i in indices else f"x{i}" for i in range(len(classes)))
    conditions = [f"x{i}.selected_from is not None" for i in indices]
    conditions += [f"x{i}._shape != x{indices[0]}._shape" for i in indices[1:]]
    function.table[classes] = compile_function(
        [
            f"def call({parameters}):",
            f"if {' or '.join(conditions)}: return call_broadcasting({parameters})",
            f"result = flat({arrays})",
            f"return tensor_of(result.__class__).holding(result, x{indices[0]}._shape)",
        ],
        {"flat": flat, "call_broadcasting": call_broadcasting, "tensor_of": _wrap_array},
    )


@extends(Tensor)
class _TensorMapping:
    @classmethod
    def map(cls: Any, function: Elementwise, operands: Sequence[Any]) -> Any:
        """Apply `function` to operands that promote to this class."""
        if function in _COMPARISONS and _have_mixed_signs(operands):
            return compare_by_value(function, *operands)
        if (
            function is divide and cls.dtype.kind in "biu"
        ):  # no type of the lattice is implied, so as in NumPy
            return divide(*(convert_tensor(get_retyped_class(cls, FLOAT64), x) for x in operands))
        if function.table[classes := tuple(map(type, operands))] == function.general:
            _add_fast_path(function, classes)
        operands = [_convert_operand(cls, x, i < function.masks) for i, x in enumerate(operands)]
        gives_mask = cls.dtype.kind == "c" and function.gives(get_real_dtype(cls.dtype)) is BOOL
        if not gives_mask and (selection := _apply_to_selections(function, operands)) is not None:
            return selection
        shape = common_shape([x.shape for x in operands if isinstance(x, Tensor)])
        get_broadcast_size(shape)
        arrays = [_broadcast_array(x, shape) if isinstance(x, Tensor) else x for x in operands]
        result = function.table[tuple(map(type, arrays))](*arrays)
        parts = [result.node] if isinstance(result, Flat) else [part.node for part in result.components]
        if gives_mask:
            parts = [reduce(AND if function.__name__ in _FOR_BOTH_PARTS else OR, parts)]
        return cls.of(parts, shape)


def _extract_part(tensor: Tensor, part: Callable[[Any], Any]) -> Any:
    """The tensor whose array is `part(the array of tensor)`."""
    array = part(_broadcast_array(tensor, tensor.shape))
    result = tensor.of([leaf.node for leaf in list_flat_arrays(array)], tensor.shape)
    return tensor.mark_view(result) if part in (real, imag) else result


for _function in (real, imag, conj, arg):
    _function.override(TENSOR)(partial(_extract_part, part=_function))


@lerp.override(TENSOR)
def _lerp(a: Any, b: Any, t: Any) -> Any:
    if promote([a, b, t]).dtype.kind == "c":
        return lerp_by_products(a, b, t)
    return lerp.general(a, b, t)


@inverse.override(TENSOR)
def _inverse(value: Any, /) -> Any:
    if value.ndim > 1:
        raise OperandError("A tensor is not inverted as a matrix. Use rcp() on its elements, or a Matrix3f.")
    return rcp(value)


@allclose.override(TENSOR)
def _allclose(a: Any, b: Any, *tolerances: Any, **options: Any) -> bool:
    if is_container(a) and is_container(b):
        return allclose.general(a, b, *tolerances, **options)
    a, b = as_tensors([a, b])
    parts = (real, imag) if a.dtype.kind == "c" else (real,)
    return all(allclose.general(part(a), part(b), *tolerances, **options) for part in parts)
