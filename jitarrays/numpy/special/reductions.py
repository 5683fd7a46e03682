"""Sums of exponentials along axes, without overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from jitarrays.arrays.base import ArrayBase, Nested
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.autodiff.gradients import detach
from jitarrays.numpy import reductions
from jitarrays.numpy.elementwise import where
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.manipulation import broadcast_arrays
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.operations.arithmetic import isfinite
from jitarrays.operations.elementary import exp, log
from jitarrays.tensors.numpy_types import cast_to_inexact, promote_operands
from jitarrays.tensors.reductions import get_reduced_axes, get_reduced_shape
from jitarrays.tensors.tensor import Tensor

__all__ = ["log_softmax", "logsumexp", "softmax"]


def _widen(x: Any) -> Any:
    if x.dtype.kind == "c":
        raise UnsupportedError("A sum of exponentials of complex numbers")
    return x.astype("float32") if x.dtype.is_low_precision else x


def _find_shift(x: Any, axis: Any) -> Any:
    """The maximum, or 0 if that is not finite. The results do not depend on it, so it needs no derivative."""
    maximum = reductions.max(detach(x), axis, keepdims=True, initial=None if x.size else 0)
    return where(isfinite(maximum), maximum, 0)


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a), axis))` as a tensor. With `return_sign`, the log of the magnitude and the sign."""
    a, *weights = map(cast_to_inexact, promote_operands([a] if b is None else broadcast_arrays(a, b)))
    x = _widen(a)
    if weights:  # a term with the weight 0 neither sets the shift nor overflows
        is_absent = weights[0] == 0
        shift = _find_shift(where(is_absent, -float("inf"), x), axis)
        terms = exp(where(is_absent & ~isfinite(exp(x - shift)), 0, x - shift)) * weights[0]
    else:
        terms = exp(x - (shift := _find_shift(x, axis)))
    total = terms.sum(axis, keepdims=True)
    results = (log(abs(total)) + shift, get_ufunc("sign")(total)) if return_sign else (log(total) + shift,)
    shape = get_reduced_shape(x.shape, get_reduced_axes(x, axis), keepdims)
    value, *signs = [result.reshaped(shape).astype(a.dtype) for result in results]
    return (value, *signs) if return_sign else value


def _normalize(x: Any, axis: Any, formula: Callable[[Any, Any], Any]) -> Any:
    """`formula(shifted x, the sum of its exponentials)`, in the class of `x` if that is one of our arrays."""
    if isinstance(x, Nested) and x.descriptor.is_jit and axis is None:
        raise OperandError(
            f"A {get_type_name(type(x))} needs an axis: 0 for its components, or -1 for its lanes."
        )
    tensor = cast_to_inexact(x)
    wide = _widen(tensor)
    shifted = wide - _find_shift(wide, axis)
    result = formula(shifted, exp(shifted).sum(axis, keepdims=True)).astype(tensor.dtype)
    return (
        type(x)(result)
        if isinstance(x, ArrayBase) and not isinstance(x, Tensor) and x.dtype.is_float
        else result
    )


def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x)` divided by its sum along `axis`, by default over all elements."""
    return _normalize(x, axis, lambda shifted, total: exp(shifted) / total)


def log_softmax(x: Any, axis: Any = None) -> Any:
    """`log(softmax(x, axis))`, without underflow."""
    return _normalize(x, axis, lambda shifted, total: shifted - log(total))
