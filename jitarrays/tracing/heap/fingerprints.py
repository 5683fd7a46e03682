"""Detecting changes to state that is not made of Python objects: raw memory, iterators and generators."""

from __future__ import annotations

import ctypes
import gc
import hashlib
import io
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import GeneratorType
from typing import Any

import numpy as np

from jitarrays.tracing.heap.accessors import Accessor
from jitarrays.tracing.heap.kinds import is_native
from jitarrays.tracing.sites import get_module_name

MAX_COPIED_BYTES = 16 << 20  # a larger buffer is hashed, so changes are detected but cannot be undone


class Fingerprint(Accessor):
    """Hidden state, summarized under the key None by a value that is compared with `==`."""

    is_writable = False

    def read(self) -> dict[Any, Any]:
        return {None: compute_fingerprint(self.owner)}

    def find_changes(self) -> list[Any]:
        return [] if self.read() == self.before else [None]

    def restore(self) -> None:
        owner, state = self.owner, self.before[None]
        if isinstance(owner, random.Random) and self.find_changes():
            super(random.Random, owner).setstate(state)


class Contents(Fingerprint):
    """The dtype, shape and bytes of an ndarray or of another buffer."""

    def read(self) -> dict[Any, Any]:
        return {None: read_buffer(self.owner)}

    def restore(self) -> None:
        dtype, shape, data = self.before[None]
        array = _view_memory(self.owner)
        is_restorable = (dtype, shape) == (array.dtype, array.shape) and len(data) == array.nbytes
        if is_restorable and not dtype.hasobject and self.find_changes():
            array[...] = np.frombuffer(data, dtype).reshape(shape)


class NumPyGeneratorState(Fingerprint):
    """A generator of `numpy.random`, which can be rewound."""

    def __init__(self, owner: Any, path: str) -> None:
        super().__init__(owner, path)
        self._state = _get_bit_generator(owner).state

    def restore(self) -> None:
        if self.find_changes():
            _get_bit_generator(self.owner).state = self._state


def make_fingerprint(value: Any, path: str) -> Fingerprint:
    """Return the accessor of a `value` for which `has_fingerprint` holds."""
    is_rewindable = _is_numpy_generator(value) and isinstance(
        _get_bit_generator(value), np.random.BitGenerator
    )
    return (NumPyGeneratorState if is_rewindable else Fingerprint)(value, path)


def _view_memory(buffer: Any) -> Any:
    return np.asarray(buffer if isinstance(buffer, (np.ndarray, np.void)) else memoryview(buffer))


def read_buffer(buffer: Any) -> tuple[Any, ...]:
    """Return the dtype, the shape and the bytes of `buffer`, or a digest for more than MAX_COPIED_BYTES."""
    array = _view_memory(buffer)
    if array.dtype.kind == "T":  # variable-width strings are stored outside the array
        return array.dtype, array.shape, array.tolist()
    if array.nbytes <= MAX_COPIED_BYTES or array.dtype.hasobject:
        return array.dtype, array.shape, array.tobytes()
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    data = np.ascontiguousarray(distinct).reshape(-1).view(np.uint8)
    return array.dtype, array.shape, hashlib.sha1(data.data, usedforsecurity=False).digest()


def has_fingerprint(value: Any) -> bool:
    """Return whether `value` is an iterator, an input stream or a random number generator."""
    if isinstance(value, io.IOBase):  # output is an effect of tracing, like `print`
        with suppress(ValueError):
            return value is not sys.stdout and value is not sys.stderr and value.readable()
        return False
    return isinstance(value, (Iterator, random.Random)) or _is_numpy_generator(value)


def _is_numpy_generator(value: Any) -> bool:
    return get_module_name(type(value)).startswith("numpy.random")


def _get_bit_generator(generator: Any) -> Any:
    return getattr(generator, "bit_generator", None) or getattr(generator, "_bit_generator", generator)


def compute_fingerprint(value: Any) -> Any:
    """Return a value that changes when the iterator or random number generator `value` advances."""
    if isinstance(value, random.Random):
        return super(random.Random, value).getstate()
    if isinstance(value, GeneratorType):  # its variables are referents, which the walker follows
        return value.gi_frame and value.gi_frame.f_lasti
    if _is_numpy_generator(value):
        value = _get_bit_generator(value)
    # Native iterators have no common interface to their position, but it is a field of their C struct.
    getattr(value, "__dict__", None)  # another field, which is allocated on first use
    size = next(base for base in type(value).__mro__ if is_native(base)).__basicsize__
    return ctypes.string_at(id(value) + object.__basicsize__, size - object.__basicsize__)


def list_iterator_referents(iterator: Any) -> list[Any]:
    """Return the objects that a native iterator draws from, or the variables of a generator."""
    return [] if isinstance(iterator, io.IOBase) else gc.get_referents(iterator)
