"""Reporting a failed bounds check. The code is shared, as a kernel may have hundreds of checks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from codegen.ir.dtypes import BOOL, INT64, UINT32, UINT64, DType
from codegen.llvm import access, status
from codegen.llvm.builder import Builder, Value, word
from codegen.llvm.instruction_selection import emit_instruction
from codegen.lowering.primitives import CONVERT


@contextmanager
def stop_launch(b: Builder, reason: int) -> Iterator[None]:
    """Set the stop flag and return. The body runs in the first thread to set it."""
    stop = b.offset("%status", UINT64, word(status.STOP))
    pair = b.name(f"cmpxchg ptr {stop}, i64 0, i64 {reason} monotonic monotonic")
    with b.when(b.value(f"extractvalue {{i64, i1}} {pair}, 1", BOOL)):
        yield
    b.leave()


def report(b: Builder, index: Value, failed: Value, size: Value, site: Value) -> None:
    """Stop the launch, with the `index` of the first lane that has `failed`."""
    indices = access.Spilled(b, index).address
    numbers = map(b.typed, (access.pack_mask(b, failed), size, site))
    b.call_helper(_Reporter(index.dtype), "ptr %status", f"ptr {indices}", *numbers)
    b.leave()


class _Reporter(NamedTuple):
    dtype: DType

    @property
    def name(self) -> str:
        return f"report.{self.dtype}"

    def source(self) -> str:
        b = Builder(1, 1)
        with stop_launch(b, status.OUT_OF_RANGE):
            lane = b.intrinsic("cttz", b.parameter("failed"), extra=["i1 true"])
            fields = {
                status.FAULT_INDEX: access.load_element(
                    b, b.offset("%indices", self.dtype, lane), self.dtype
                ),
                status.FAULT_SIZE: Value("%size", UINT32),
                status.FAULT_SITE: Value("%site", UINT32),
            }
            for number, value in fields.items():
                where = b.offset("%status", UINT64, word(number))
                access.store_element(b, where, emit_instruction(b, CONVERT, INT64, [value]))
        return b.module(self.name, "ptr %status, ptr %indices, i64 %failed, i32 %size, i32 %site")
