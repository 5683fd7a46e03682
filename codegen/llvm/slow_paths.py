"""The functions that kernels call for rare cases, such as the sine of a huge argument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from codegen.ir.dtypes import DType
from codegen.ir.node import Node, make
from codegen.llvm import access
from codegen.llvm.body import Body
from codegen.llvm.builder import word
from codegen.llvm.target import Target
from codegen.lowering.expand import lower
from codegen.lowering.primitives import ARGUMENT, Subroutine


class SlowPath(Body):
    """A subroutine as LLVM text. It takes the addresses of its result and its operands, and their length."""

    def __init__(self, name: str, subroutine: Subroutine, dtypes: Sequence[DType], target: Target) -> None:
        root = subroutine.build(*(make(ARGUMENT, dtype, 1, (), i) for i, dtype in enumerate(dtypes)))
        root = lower([root], target.features)[root]
        super().__init__([root], target, widest=target.vector_bytes // 8)
        b = self.b
        with b.counting(word(0), b.parameter("count"), b.width) as self._first:
            self.emit(self.block)
            access.store_packet(b, b.offset("%result", root.dtype, self._first), self.values[root])
        operands = "".join(f"ptr %operand{i}, " for i in range(len(dtypes)))
        self.source = b.module(name, f"ptr %result, {operands}i64 %count")

    def emit_leaf(self, node: Node) -> Any:
        where = self.b.offset(f"%operand{node.attr}", node.dtype, self._first)
        return access.load_packet(self.b, where, node.dtype)
