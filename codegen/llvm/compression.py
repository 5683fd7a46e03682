"""The indices at which a mask holds, eight lanes at a time and with no branch on the mask."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, UINT32
from codegen.library.scan import Compress
from codegen.llvm import access, jit
from codegen.llvm.builder import Builder, word

_LANES = 8
_SHORTEST = 1 << 12  # NumPy does shorter masks, which spares the compilation
_Element = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64, ctypes.c_int64)


def compress(library_call: Compress, result: Any, mask: Any) -> None:
    """Write the indices. `result` must be padded."""
    if len(mask) < _SHORTEST:
        result[:] = library_call.reference(mask)
        return
    function, table, _ = _load_kernel()
    function(result.ctypes.data, mask.ctypes.data, table.ctypes.data, len(mask), len(result))


@jit.cache_permanently
def _load_kernel() -> tuple[Any, Any, jit.Library]:
    """The function, and its table: for each pattern of lanes, the numbers of the active ones first."""
    is_idle = np.arange(1 << _LANES)[:, None] >> np.arange(_LANES) & 1 == 0
    library = jit.load(_emit_source(), ["compress"], {})
    return (
        _Element(library.symbols["compress"]),
        np.argsort(is_idle, kind="stable").astype(np.uint32),
        library,
    )


def _emit_source() -> str:
    b = Builder(_LANES, 1)
    size, capacity = b.parameter("size"), b.parameter("capacity")
    found = b.variable(word(0))
    for first, valid in access.iterate_vectors(b, word(0), size):
        pattern = access.pack_mask(b, access.load_packet(b, b.offset("%mask", BOOL, first), BOOL, valid))
        row = b.offset("%table", UINT32, b.binary("mul", pattern, word(_LANES)))
        indices = b.binary("add", access.load_packet(b, row, UINT32), b.convert("trunc", first, UINT32))
        # Another library may have changed the mask since it was counted.
        access.store_packet(
            b, b.offset("%result", UINT32, b.intrinsic("umin", found.get(), capacity)), indices
        )
        found.set(b.binary("add", found.get(), b.intrinsic("ctpop", pattern)))
    return b.module("compress", "ptr %result, ptr %mask, ptr %table, i64 %size, i64 %capacity")
