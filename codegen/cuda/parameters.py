"""The one packed block in which a kernel gets all its arguments."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from codegen.cuda.builder import Builder, Register
from codegen.cuda.types import Type, get_memory_dtype, get_ptx_type
from codegen.ir.dtypes import DType
from ptx_templates import macros

LAUNCH_LIMIT = 4096  # bytes; a larger block is passed through device memory


@lru_cache(maxsize=1024)
def _create_structure(dtypes: tuple[DType, ...]) -> Any:
    fields = [(str(i), np.ctypeslib.as_ctypes_type(dtype.numpy)) for i, dtype in enumerate(dtypes)]
    return type("Block", (ctypes.Structure,), {"_fields_": fields})


class Parameters:
    """The layout of a block. The templates declare a register for each field whose key is a string."""

    def __init__(self, fields: Mapping[Any, DType]) -> None:
        self._fields = fields
        self.pack = _create_structure(tuple(fields.values()))  # takes the values, and gives the block
        self.size = ctypes.sizeof(self.pack)
        self.in_memory = self.size > LAUNCH_LIMIT
        self._offsets = {key: getattr(self.pack, str(i)).offset for i, key in enumerate(fields)}

    @property
    def named(self) -> list[tuple[str, Type, int]]:
        """The name, type and offset of each field whose key is a string."""
        return [
            (key, get_ptx_type(x), self._offsets[key])
            for key, x in self._fields.items()
            if isinstance(key, str)
        ]

    def select(self, aliases: Mapping[Any, Hashable]) -> Parameters:
        """Some fields of the same block under other keys. `aliases` maps each new key to the old one."""
        view = copy.copy(self)
        view._fields = {new: self._fields[old] for new, old in aliases.items()}
        view._offsets = {new: self._offsets[old] for new, old in aliases.items()}
        return view

    def load(self, b: Builder, *key: Hashable) -> Register:
        """The value of a field whose key is a tuple."""
        dtype = self._fields[key]
        value = b.register(get_memory_dtype(dtype))
        b.emit(macros("module").parameter(get_ptx_type(dtype), value, self._offsets[key], self.in_memory))
        return b.from_memory(dtype, value)
