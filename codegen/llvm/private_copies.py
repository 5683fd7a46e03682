"""Each thread's own copy of a scatter-reduction's target, which spares it atomic operations."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import DType
from codegen.ir.node import Op, ceil_div
from codegen.ir.ops import ADD
from codegen.llvm import access, copying, jit
from codegen.llvm.builder import Builder, literal, word
from codegen.llvm.instruction_selection import combine
from codegen.llvm.memory import PADDING, HostBuffer, view_elements
from codegen.llvm.target import Target, get_host_target

_Merge = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class PrivateCopies:
    """`count` arrays like `target` that hold the identity of `operator`, in separate cache lines."""

    def __init__(self, target: Any, operator: Op, count: int) -> None:
        dtype, length = target.dtype, ceil_div(target.size, PADDING) * PADDING
        self._buffer = HostBuffer(dtype, count * length)
        self.address, self.spacing = self._buffer.address, length * dtype.itemsize
        if identity := memory.identity(operator, dtype):
            view_elements(self._buffer).fill(identity)
        else:
            copying.copy(self.address, 0, count * self.spacing)
        merge = _load_merge(operator, dtype, get_host_target())[0]
        # Native calls, so that running one takes no bytecode, where Ctrl-C could arrive.
        self.merges = [
            partial(merge, target.address, self.address + i * self.spacing, target.size) for i in range(count)
        ]


@jit.cache_permanently
def _load_merge(operator: Op, dtype: DType, target: Target) -> tuple[Callable[..., None], jit.Library]:
    """A function that combines one padded array into another."""
    b = Builder(target.vector_bytes // 4, 1)
    with b.counting(word(0), b.parameter("size"), b.lanes) as first:
        addresses = [b.offset(array, dtype, first) for array in ("%target", "%copy")]
        total, term = (access.load_packet(b, address, dtype) for address in addresses)
        if operator is ADD and dtype.is_float:  # adding an untouched 0.0 would turn -0.0 into 0.0
            total = b.binary("fsub", total, b.binary("fsub", literal(dtype, 0), term))
        else:
            total = combine(b, target, operator, total, term)
        access.store_packet(b, addresses[0], total)
    library = jit.load(b.module("merge", "ptr %target, ptr %copy, i64 %size"), ["merge"], {})
    return _Merge(library.symbols["merge"]), library
