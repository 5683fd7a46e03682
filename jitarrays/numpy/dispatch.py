"""NumPy's calls on our arrays go to the function of the same name in `jitarrays.numpy`, or else to NumPy."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from types import NoneType
from typing import Any

import numpy as np

from codegen.transforms.edges import NotDifferentiable
from jitarrays import numpy as namespace
from jitarrays.arrays.base import ArrayBase, Nested, class_of
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import DYNAMIC
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.autodiff.gradients import grad_enabled
from jitarrays.interop.trees import list_arrays, map_whole_arrays
from jitarrays.numpy import ufuncs
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.output import write_output
from jitarrays.numpy.ufunc_functions import METHODS
from jitarrays.tensors.construction import as_tensor
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing.recording import SymbolicScalar

# These give Python values or NumPy's dtypes, or write to an argument, so tracing gains nothing.
_HOST_FUNCTIONS = {np.allclose, np.array_equal, np.result_type, np.can_cast}
# No derivative is lost in these: they store or print values, or give masks and indices.
_WITHOUT_GRADIENT = {
    *(np.save, np.savez, np.savez_compressed, np.savetxt, np.array2string, np.array_repr, np.array_str),
    *(np.isclose, np.array_equiv, np.nonzero, np.flatnonzero, np.argwhere, np.searchsorted, np.argpartition),
    *(np.shares_memory, np.may_share_memory, np.empty_like, *_HOST_FUNCTIONS),
}
_OPTION_TYPES = {int, float, bool, str, NoneType}
# Libraries call these to get NumPy arrays, and go on to use their methods.
_CONVERSIONS = {np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_arrays}
# Programs inspect data with these, and flat arrays as results would lack the methods of an ndarray.
_INSPECTIONS = {np.isclose, np.nonzero, np.flatnonzero, np.argwhere, np.unique, np.histogram, np.bincount}


@cache
def _find_implementation(function: Any) -> Callable[..., Any] | None:
    """Our function for one of NumPy's: `numpy.linalg.norm` is `jitarrays.numpy.linalg.norm`."""
    package, *path = f"{function.__module__}.{function.__name__}".split(".")
    found: Any = namespace if package == "numpy" and function not in _HOST_FUNCTIONS else None
    for name in path:
        found = getattr(found, name, None)
    return None if found is function else found


@cache
def _find_method(ufunc: Any, method: str) -> Callable[..., Any] | None:
    if ufunc in ufuncs.RULES:
        return partial(METHODS[method], ufunc) if method in METHODS else None
    name = ufunc.__name__
    if method == "__call__" and getattr(sys.modules.get("scipy.special"), name, None) is ufunc:
        return getattr(namespace.special, name, None)
    return _find_implementation(ufunc) if method == "__call__" and hasattr(ufunc, "__module__") else None


@cache
def _accepts_arguments(function: Callable[..., Any], positional_count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(positional_count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _restore_class(result: Any, operands: Sequence[Any]) -> Any:
    """A tensor result as a flat, complex or nested array like the `operands`, if its shape fits."""
    if isinstance(result, (list, tuple)):
        items = [_restore_class(item, operands) for item in result]
        return getattr(result, "_make", type(result))(items)
    if not isinstance(result, Tensor):
        return result
    own = result.descriptor
    if not result.ndim:
        return result if own.is_jit else result.item()
    if result.ndim == 1 and own.is_jit:
        return result.array
    axes = result.shape[: result.ndim - own.is_jit]
    for shape in (operand.descriptor.shape for operand in operands if operand.dtype.kind != "c"):
        fits = len(shape) == len(axes) and all(n in (DYNAMIC, m) for n, m in zip(shape, axes, strict=True))
        if fits and own.dtype.kind != "c":
            return class_of(own.with_shape(shape))(result)
    return result


def _is_plain_data(value: Any) -> bool:
    """Whether NumPy sees no more in `value` than we do. Masked arrays and the like have their own meaning."""
    if isinstance(value, np.ndarray):
        return type(value) is np.ndarray and value.dtype.kind in "biufcV" and not value.dtype.names
    return isinstance(value, (ArrayBase, SymbolicScalar)) or not hasattr(value, "__array_function__")


def _trace_call(function: Callable[..., Any] | None, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """The result of `function`, or NotImplemented if it does not support these arguments."""
    if not (function and _accepts_arguments(function, len(args), tuple(options))):
        return NotImplemented
    operands = []
    for value in (*args, *options.values()):
        for item in value if isinstance(value, (list, tuple)) else (value,):
            if isinstance(item, ArrayBase):
                operands.append(item)
            elif type(item) not in _OPTION_TYPES and not category(type(item)):
                if not _is_plain_data(item):
                    return NotImplemented
                operands += list_arrays(item)
    if not operands:
        return NotImplemented
    try:
        result = function(*args, **options)
    except UnsupportedError:
        return NotImplemented
    has_tensor = isinstance(operands[0], Tensor) or any(isinstance(x, Tensor) for x in operands)
    return result if has_tensor else _restore_class(result, operands)


def _to_read_only(array: Any) -> Any:
    """So that a function that would change its argument fails, and does not silently change a copy."""
    data = array.numpy()
    data.flags.writeable = False
    return data


def _call_numpy(function: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    if function not in _WITHOUT_GRADIENT and grad_enabled(list_arrays((args, options))):
        owner = getattr(function, "__self__", None)
        name = f"{owner.__name__}.{function.__name__}" if isinstance(owner, np.ufunc) else function.__name__
        module = getattr(owner or function, "__module__", None)
        raise NotDifferentiable(
            f"{f'{module}.' if module else ''}{name}() is unsupported for tracing with these arguments, so "
            "it would drop the gradient of a tracked array. Write it with other operations, or pass "
            "detach(x) if the gradient is not needed."
        )
    return function(*map_whole_arrays(args, _to_read_only), **map_whole_arrays(options, _to_read_only))


def _call(function: Any, traced: Callable[..., Any] | None, args: Sequence[Any], options: Any) -> Any:
    out = options.pop("out", None)
    if out is None:
        result = _trace_call(traced, args, options)
        return _call_numpy(function, args, options) if result is NotImplemented else result
    targets = out if isinstance(out, tuple) else (out,)
    if not all(isinstance(target, ArrayBase) for target in targets):
        return _call_numpy(function, args, options | {"out": out})
    mask = options.pop("where", True) if isinstance(function, np.ufunc) else True
    if (result := _trace_call(traced, args, options)) is NotImplemented:
        result = _call_numpy(function, args, options)
    outputs = [
        write_output(target, value if mask is True else np.where(mask, value, target))
        for target, value in zip(targets, result if len(targets) > 1 else (result,), strict=False)
    ]
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _apply_operator(ufunc: Any, left: Any, right: Any) -> Any:
    """Our operator for a ufunc on a NumPy operand and one of our arrays, or NotImplemented.

    NumPy turns `ndarray * array` into `multiply(ndarray, array)`, so that call must mean our operator.
    Beside a nested array, an operator aligns other axes than NumPy does, so the swapped call means it too.
    """
    array, other = (left, right) if isinstance(left, ArrayBase) else (right, left)
    if not isinstance(other, (np.generic, np.ndarray)) or not _is_plain_data(other):
        return NotImplemented
    if isinstance(array, Nested):
        is_operator = array is right or ufunc is not np.matmul
    else:
        is_operator = array is right and ufunc is not np.matmul and ufunc not in ufuncs.COMPARISONS
    if not is_operator:
        return NotImplemented
    method, reflected_method = ufuncs.OPERATOR_METHODS[ufunc]
    return getattr(array, method if array is left else reflected_method)(other)


def _has_unknown_override(operand: Any) -> bool:
    """Whether another library's class implements ufuncs itself, and so should get the call.

    pandas declines calls with classes that it does not know, so its objects are read as plain data.
    """
    if isinstance(operand, (ArrayBase, SymbolicScalar)) or hasattr(operand, "__pandas_priority__"):
        return False
    override = getattr(type(operand), "__array_ufunc__", np.ndarray.__array_ufunc__)
    return override is not np.ndarray.__array_ufunc__


def dispatch_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    """The implementation of `__array_ufunc__`."""
    is_plain_call = method == "__call__" and not options
    dispatchers = ufuncs.DISPATCHERS.get(ufunc) if is_plain_call else None
    if dispatchers is not None and (rule := dispatchers[tuple(map(type, inputs))]) is not dispatchers.general:
        return rule(*inputs)
    if any(map(_has_unknown_override, (*inputs, *options.get("out", ())))):
        return NotImplemented
    if method == "at":
        if isinstance(inputs[0], ArrayBase):
            return METHODS[method](ufunc, *inputs)
        return _call_numpy(ufunc.at, inputs, options)
    if method != "__call__":
        options = {name: value for name, value in options.items() if value is not None or name == "axis"}
        return _call(getattr(ufunc, method), _find_method(ufunc, method), inputs, options)
    if is_plain_call and ufunc in ufuncs.OPERATOR_METHODS:
        with suppress(OperandError):  # what our operators refuse is NumPy's
            if (result := _apply_operator(ufunc, *inputs)) is not NotImplemented:
                return result
    return _call(ufunc, _find_method(ufunc, method), inputs, options)


def dispatch_function(function: Any, types: Any, args: Sequence[Any], options: dict[str, Any]) -> Any:
    """The implementation of `__array_function__`."""
    for cls in types:
        if not issubclass(cls, (ArrayBase, np.ndarray, SymbolicScalar)):
            return NotImplemented
    if function in (np.savez, np.savez_compressed):  # their keywords, such as `out`, name arrays
        return _call_numpy(function, args, options)
    is_conversion = function in _CONVERSIONS
    if is_conversion or (function in _INSPECTIONS and not any(issubclass(cls, Tensor) for cls in types)):
        if not any(x.node.flags for x in list_flat_arrays((args, options))):  # neither tracked nor symbolic
            return _call_numpy(function, args, options)
        args = map_whole_arrays(args, as_tensor) if is_conversion else args
    return _call(function, _find_implementation(function), args, dict(options))
