"""The ufuncs as functions of the namespace, with their methods and the `out` and `where` options."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from jitarrays.arrays.errors import OperandError
from jitarrays.numpy import reductions
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import make_coordinates
from jitarrays.numpy.elementwise import where as select
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.output import require_writable, write_output
from jitarrays.numpy.ufuncs import DISPATCHERS, apply_ufunc
from jitarrays.operations.memory import scatter_reduce
from jitarrays.operations.reductions import ReduceOp
from jitarrays.tensors.arranging import broadcast_to
from jitarrays.tensors.numpy_types import to_tensors
from jitarrays.tensors.shapes import resolve_axis
from jitarrays.tensors.tensor import Tensor

_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    **{np.add: reductions.sum, np.multiply: reductions.prod},
    **{np.minimum: reductions.min, np.maximum: reductions.max},
    **{np.logical_and: reductions.all, np.logical_or: reductions.any},
}
_SCATTER_OPERATORS: dict[Any, ReduceOp] = {
    **{np.add: ReduceOp.Add, np.subtract: ReduceOp.Add},
    **{np.minimum: ReduceOp.Min, np.maximum: ReduceOp.Max},
}


def _call(ufunc: Any, *inputs: Any, out: Any = None, where: Any = True, dtype: Any = None) -> Any:
    inputs, out = inputs[: ufunc.nin], inputs[ufunc.nin :] or out
    result = apply_ufunc(ufunc, *inputs, dtype=dtype)
    targets = out if isinstance(out, tuple) else () if out is None else (out,)
    if not targets:  # without `out`, the elements that `where` excludes are unspecified
        return result
    values = result if ufunc.nout > 1 else (result,)
    outputs = [
        write_output(target, value if where is True else select(where, value, target))
        for target, value in zip(targets, values, strict=True)
    ]
    return tuple(outputs) if ufunc.nout > 1 else outputs[0]


def _reduce(ufunc: Any, array: Any, axis: Any = 0, dtype: Any = None, *, keepdims: bool = False) -> Any:
    if ufunc not in _REDUCTIONS:
        raise UnsupportedError(f"{ufunc.__name__}.reduce()")
    result = _REDUCTIONS[ufunc](asarray(array, dtype), axis, keepdims=keepdims)
    return asarray(result, dtype)


def _accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None) -> Any:
    if ufunc in (np.add, np.multiply):
        return (reductions.cumsum if ufunc is np.add else reductions.cumprod)(array, axis, dtype)
    if ufunc not in (np.minimum, np.maximum):
        raise UnsupportedError(f"{ufunc.__name__}.accumulate()")
    array = asarray(array, dtype)
    return reductions.accumulate_extremes(_SCATTER_OPERATORS[ufunc], array, resolve_axis(axis, array.ndim))


def _apply_outer(ufunc: Any, a: Any, b: Any) -> Any:
    a, b = to_tensors(a, b)
    return apply_ufunc(ufunc, a.reshaped(a.shape + (1,) * b.ndim), b)


def _apply_at(ufunc: Any, a: Any, indices: Any, b: Any = None) -> None:
    if ufunc not in _SCATTER_OPERATORS or not isinstance(a, Tensor) or a.dtype.kind not in "iuf":
        raise OperandError(
            f"{ufunc.__name__}.at() is unsupported for this array: only add, subtract, minimum and maximum "
            "update a real tensor. Use scatter_reduce()."
        )
    b = to_tensors(a, b)[1]
    require_writable(a, b)
    offsets = make_coordinates(a, (a.size,), 0).reshaped(a.shape)[indices]
    values = broadcast_to(b, offsets.shape).astype(a.dtype)
    values = -values if ufunc is np.subtract else values
    scatter_reduce(_SCATTER_OPERATORS[ufunc], a.array, values.array, offsets.array)
    a.is_modified = True


METHODS: dict[str, Callable[..., Any]] = {
    "__call__": _call,
    "reduce": _reduce,
    "accumulate": _accumulate,
    "outer": _apply_outer,
    "at": _apply_at,
}


def _make_function(name: str, ufunc: Any) -> Any:
    dispatchers = DISPATCHERS[ufunc]

    def call_unary(x: Any, /, *out: Any, **options: Any) -> Any:
        return _call(ufunc, x, *out, **options) if out or options else dispatchers[type(x),](x)

    def call_binary(x1: Any, x2: Any, /, *out: Any, **options: Any) -> Any:
        if out or options:
            return _call(ufunc, x1, x2, *out, **options)
        return dispatchers[type(x1), type(x2)](x1, x2)

    function = call_unary if ufunc.nin == 1 else call_binary
    function.__name__ = function.__qualname__ = name
    function.__module__, function.__doc__ = "jitarrays.numpy", f"As `numpy.{name}`, traced."
    if ufunc.nin == 2 and not ufunc.signature:
        vars(function).update({key: partial(rule, ufunc) for key, rule in METHODS.items() if key[0] != "_"})
    return function


# By each of NumPy's names for a ufunc, which include those of the standard.
FUNCTIONS = {
    name: _make_function(name, value)
    for name, value in vars(np).items()
    if isinstance(value, np.ufunc) and value in DISPATCHERS
}
