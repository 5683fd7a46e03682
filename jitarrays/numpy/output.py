"""Writing a result to the `out` argument of a call."""

from __future__ import annotations

from typing import Any

import numpy as np

from codegen.transforms.edges import NotDifferentiable
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import COMPLEX
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.autodiff.gradients import grad_enabled
from jitarrays.numpy.conversion import asarray
from jitarrays.tensors.arranging import broadcast_to
from jitarrays.tensors.tensor import Tensor


def get_numpy_shape(array: Any) -> tuple[int, ...]:
    """The shape of `array.numpy()`."""
    return array.shape[array.descriptor.kind is COMPLEX :]


def require_writable(target: Any, value: Any, name: str = "`out`") -> None:
    """Raise unless writing `value` to `target` has the effect that it has in NumPy."""
    if not isinstance(target, ArrayBase):
        raise OperandError(f"`out` must be one of our arrays or tensors, not {get_type_name(type(target))}.")
    if isinstance(target, Tensor) and target.has_live_base():
        raise OperandError(
            f"{name} is a slice, transpose or reshape of another tensor. These are copies, so that tensor "
            "would not change. Write t[key] = result instead."
        )
    cls, dtype = class_of(target.descriptor), asarray(value).dtype
    if not np.can_cast(dtype.numpy, target.dtype.numpy, "same_kind"):
        raise OperandError(f"A result of {dtype} cannot go into a {get_type_name(cls)}.")
    if grad_enabled(value) and not cls.descriptor.ad:
        raise NotDifferentiable(
            f"A {get_type_name(cls)} as the target would drop the gradient of the result."
        )


def write_output(target: Any, result: Any) -> Any:
    """Assign `result` to `target` in place, and return `target`."""
    require_writable(target, result)
    cls, shape = class_of(target.descriptor), get_numpy_shape(target)
    result = result if np.shape(result) == shape else broadcast_to(asarray(result), shape)
    target.assign(cls(result.real, result.imag) if target.descriptor.kind is COMPLEX else cls(result))
    return target
