"""From any data to a tensor with NumPy's dtype, on a device."""

from __future__ import annotations

from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, DType
from jitarrays.arrays.backends import BACKENDS, get_auto_variant, get_backend
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import TENSOR, Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import SEQUENCES, category
from jitarrays.interop import dlpack
from jitarrays.tensors.construction import as_tensor, contains_arrays, convert_tensor
from jitarrays.tensors.numpy_types import get_result_dtype, parse_dtype, read_operand
from jitarrays.tensors.tensor import Tensor

__all__ = ["array", "asanyarray", "asarray", "ascontiguousarray", "astype", "copy", "from_dlpack"]

_DEVICES = {"cpu": "llvm", "scalar": "scalar"} | {name: name for name in BACKENDS}


def parse_device(device: Any) -> str:
    """The backend that `device` names, by default that of `jitarrays.auto`."""
    if device is None:
        return get_auto_variant()
    if not isinstance(device, str) or device not in _DEVICES:
        raise OperandError(f"device must be one of {', '.join(map(repr, _DEVICES))}, not {device!r}.")
    if device != "scalar":
        get_backend(_DEVICES[device])
    return _DEVICES[device]


def get_tensor_class(dtype: DType, device: Any = None, model: Any = None) -> Any:
    """The tensor class for `dtype` on `device`. It is an AD class, unless `model` is a non-AD array there."""
    own = model.descriptor if isinstance(model, ArrayBase) else None
    backend = own.backend if own and device is None else parse_device(device)
    is_ad = own.ad if own and own.backend == backend else backend != "scalar"
    return class_of(Descriptor(backend, is_ad, TENSOR, (), dtype))


def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    """`a` as a tensor. Host data gets NumPy's dtype and becomes an AD tensor on `jitarrays.auto`.

    A tensor that needs no conversion is returned as it is, unless `copy` is true. `order` has no effect.
    """
    if dtype is None and device is None and not copy and isinstance(a, Tensor):
        return a
    if copy is False and not isinstance(a, ArrayBase):
        if not hasattr(a, "__dlpack__"):
            raise OperandError(f"copy=False, but a {type(a).__name__} cannot become a tensor without a copy.")
        a = dlpack.from_dlpack(a, copy=False)
    if dtype is None or contains_arrays(a) or not isinstance(a, SEQUENCES):
        a = read_operand(np.asarray(a) if type(a) is int and dtype is None and a >= 2**63 else a)
    dtype = get_result_dtype([a], weak_numbers=False) if dtype is None else parse_dtype(dtype)
    if dtype is BOOL and (category(type(a)) is complex or (isinstance(a, ArrayBase) and a.dtype.kind == "c")):
        a = (as_tensor(a) if isinstance(a, ArrayBase) else a) != 0
    cls = get_tensor_class(dtype, device, a)
    if copy is False and (cls.dtype is not a.dtype or cls.descriptor.backend != a.descriptor.backend):
        raise OperandError(f"copy=False, but the conversion to {dtype} on {cls.descriptor.backend} copies.")
    return cls(a) if copy else convert_tensor(cls, a)


def array(object: Any, dtype: Any = None, *, copy: bool | None = True, ndmin: int = 0) -> Any:
    """As `asarray`, but by default a copy, with at least `ndmin` axes."""
    tensor = asarray(object, dtype, copy=copy)
    return tensor if tensor.ndim >= ndmin else tensor.reshaped((1,) * (ndmin - tensor.ndim) + tensor.shape)


def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    """As `asarray`, with at least one axis."""
    return array(a, dtype, copy=None, ndmin=1)


asanyarray = asarray


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """`x` cast to `dtype`. Floats saturate as they become integers."""
    return asarray(asarray(x), dtype, device=device, copy=True if copy else None)


def copy(a: Any) -> Any:
    """A copy of `a`, which shares memory with it until either is written."""
    return +(a if isinstance(a, ArrayBase) else asarray(a))


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """Another library's array as a tensor, by default on the same device. Only `copy=False` shares memory."""
    if isinstance(x, ArrayBase):
        return asarray(x, device=device, copy=copy is not False)
    return asarray(dlpack.from_dlpack(x, copy=copy), device=device, copy=False if copy is False else None)
