"""Pickles that last: each object is one call of `jitarrays.unpickle(version, name, state)`.

The name is public, and the state is made of Python's own types and of other such objects. docs/interop.md
has the format. Whoever changes it must raise `VERSION`, and keep reading the earlier ones.
"""

from __future__ import annotations

import copy
import math
import pickle
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DType, to_unsigned
from codegen.ir.node import is_literal
from codegen.ir.ops import broadcast
from jitarrays.arrays.backends import is_available
from jitarrays.arrays.base import ArrayBase, Flat, class_of, extends, is_number_list
from jitarrays.arrays.construction import make_literal
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import DYNAMIC
from jitarrays.arrays.evaluation import observe_values, read
from jitarrays.tensors.tensor import Tensor, get_array_class
from jitarrays.tracing.sites import get_module_name

VERSION = 1


def get_public_name(cls: Any) -> Any:
    """Such as "llvm.ad.Float" or "opt.Adam". A class of the user's stands for itself."""
    package, _, module = get_module_name(cls).partition(".")
    if package != "jitarrays":
        return cls
    return f"{module if module.endswith('.ad') else module.partition('.')[0]}.{cls.__name__}"


def find_class(name: Any) -> Any:
    """The inverse of `get_public_name`. Without a GPU, a class of `llvm` stands for that of `cuda`."""
    if not isinstance(name, str):
        return name
    if name.startswith("cuda.") and not is_available("cuda"):
        name = name.replace("cuda", "llvm", 1)
    module, _, member = name.rpartition(".")
    return getattr(import_module(f"jitarrays.{module}"), member)


def _to_bytes(data: NDArray[Any], dtype: DType) -> bytes:
    return data.view(to_unsigned(dtype).numpy).astype(f"<u{dtype.itemsize}", copy=False).tobytes()


def _decode_elements(data: bytes, dtype: DType) -> NDArray[Any]:
    words = np.frombuffer(data, f"<u{dtype.itemsize}")
    return words.astype(to_unsigned(dtype).numpy, copy=False).view(dtype.numpy)


def _get_state(array: Any) -> Any:
    dtype = array.descriptor.dtype
    if isinstance(array, Tensor):
        return array.shape, _get_state(array.array)
    if isinstance(array, Flat):
        data = read(array)
        return len(data), _to_bytes(data[:1] if is_literal(array.node) else data, dtype)
    if is_number_list(array):
        return _to_bytes(np.array(array.components, dtype.numpy), dtype)
    return list(map(_get_state, array.components))


def _restore_array(cls: Any, state: Any) -> Any:
    dtype = cls.descriptor.dtype
    if issubclass(cls, Tensor):
        shape, array = tuple(state[0]), _restore_array(get_array_class(cls.descriptor), state[1])
        tensor = cls.holding(array, shape)
        if any(len(handle) not in (1, math.prod(shape)) for handle in tensor.handles):
            raise ValueError(f"its shape {shape} does not match its {len(tensor.handles[0])} elements")
        return tensor
    if issubclass(cls, Flat):
        size, data = state[0], _decode_elements(state[1], dtype)
        if len(data) == size:
            return cls.of(class_of(cls.descriptor)(data).node)
        if len(data) != 1:
            raise ValueError(f"it has data for {len(data)} elements of {dtype}, not for {size}")
        return cls.of(broadcast(make_literal(dtype, data.item()), size))
    if issubclass(cls.value_type, ArrayBase):
        components = [_restore_array(cls.value_type, component) for component in state]
    else:
        components = _decode_elements(state, dtype).tolist()
    if cls.descriptor.shape[0] not in (DYNAMIC, len(components)):
        raise ValueError(f"it has {len(components)} components, not {cls.descriptor.shape[0]}")
    return cls.of(components)


def _restore_object(cls: Any, state: dict[str, Any]) -> Any:
    """An instance of a `Picklable` class, with each attribute that the library's own methods assign."""
    result = object.__new__(cls)
    result.__setstate__(state)
    bases = [base for base in cls.__mro__ if isinstance(get_public_name(base), str)]
    required = {name for base in bases for name in vars(base).get("__static_attributes__", ())}
    if missing := sorted(name for name in required if not hasattr(result, name)):
        raise ValueError(f"it lacks the attributes {missing}")
    return result


@extends(ArrayBase)
class _Pickling:
    def __reduce__(self: Any) -> tuple[Any, ...]:
        observe_values(list_flat_arrays(self))
        attributes = getattr(self, "__dict__", None) or None  # of a user's subclass
        return unpickle, (VERSION, get_public_name(type(self)), _get_state(self)), attributes


class Picklable:
    """The base of our objects that are all in their attributes: generators and optimisers."""

    def __getstate__(self) -> dict[str, Any]:
        return dict(vars(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (VERSION, get_public_name(type(self)), self.__getstate__())

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # two that shared arrays would step each other


def unpickle(version: int, name: Any, state: Any) -> Any:
    """Rebuild an array, a generator or an optimiser. Pickles call this."""
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"This pickle is in version {version} of the format of jitarrays, but the installed release "
            f"reads only up to version {VERSION}. Upgrade jitarrays."
        )
    try:
        cls = find_class(name)
        return _restore_array(cls, state) if issubclass(cls, ArrayBase) else _restore_object(cls, state)
    except (AttributeError, ImportError, LookupError, TypeError, ValueError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise pickle.UnpicklingError(
            f"The pickled state does not fit the class {getattr(name, '__qualname__', name)}: {reason}. "
            "The file is damaged, or the class has changed since it was written."
        ) from error


unpickle.__module__ = "jitarrays"
