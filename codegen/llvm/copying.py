"""Copying and clearing memory, on all threads if it is much: that is quicker, and warms each one's caches."""

from __future__ import annotations

import ctypes
import struct

from codegen.llvm import jit, pool
from codegen.llvm.status import Status

_CHUNK = 1 << 17  # bytes
WORTH_SHARING = 1 << 20

_SOURCE = """
declare ptr @copy_bytes(ptr, ptr, i64)
declare ptr @fill_bytes(ptr, i32, i64)

define void @copy(ptr %parameters, ptr %status, i64 %thread, i64 %chunk) nounwind {
  %words = load {ptr, ptr, i64, i64}, ptr %parameters
  %target = extractvalue {ptr, ptr, i64, i64} %words, 0
  %source = extractvalue {ptr, ptr, i64, i64} %words, 1
  %size = extractvalue {ptr, ptr, i64, i64} %words, 2
  %chunk.size = extractvalue {ptr, ptr, i64, i64} %words, 3
  %start = mul i64 %chunk, %chunk.size
  %left = sub i64 %size, %start
  %last = icmp ult i64 %left, %chunk.size
  %count = select i1 %last, i64 %left, i64 %chunk.size
  %to = getelementptr i8, ptr %target, i64 %start
  %clears = icmp eq ptr %source, null
  br i1 %clears, label %clear, label %move
clear:
  call ptr @fill_bytes(ptr %to, i32 0, i64 %count)
  ret void
move:
  %from = getelementptr i8, ptr %source, i64 %start
  call ptr @copy_bytes(ptr %to, ptr %from, i64 %count)
  ret void
}
"""


@jit.cache_permanently
def load_copy_kernel() -> jit.Library:
    """The function "copy". Its parameters are the target, the source, the bytes and the bytes of a chunk."""
    functions = {"copy_bytes": ctypes.memmove, "fill_bytes": ctypes.memset}
    imports = {
        name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()
    }
    return jit.load(_SOURCE, ["copy"], imports, optimised=False)


def copy(target: int, source: int, size: int) -> None:
    """Copy `size` bytes between addresses. From the address 0 come zeros."""
    if size >= WORTH_SHARING:
        chunks, parameters = -(-size // _CHUNK), struct.pack("4Q", target, source, size, _CHUNK)
        pool.run(load_copy_kernel().symbols["copy"], parameters, Status(), chunks, chunks // 4)
    elif source:
        ctypes.memmove(target, source, size)
    else:
        ctypes.memset(target, 0, size)
