"""Keeping a kernel's uniform values in memory, where there are too many for the registers.

Broadcast once, they would be spilled as whole vectors, which in a long loop body overflow the L1 cache.
A broadcast from memory costs no more than a reload.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from codegen.ir.node import SCALAR, Node
from codegen.kernel.kernel import Kernel
from codegen.llvm import access
from codegen.llvm.builder import Builder, Value, get_scalar_type, word
from codegen.llvm.target import Target
from codegen.llvm.uniformity import Varies

_WORD_BYTES = 8


class UniformTable:
    """A stack array of the float32 parameters, rounded, and then a word for each derived uniform value."""

    def __init__(
        self,
        b: Builder,
        kernel: Kernel,
        varies: Mapping[Node, Varies],
        first_scalar_word: int,
        target: Target,
    ) -> None:
        self._b, self._first_scalar_word = b, first_scalar_word
        operands = (arg for node in kernel.nodes if varies[node] is Varies.BY_LANE for arg in node.args)
        broadcast = [
            node
            for node in dict.fromkeys(operands)
            if varies[node] is Varies.NEVER and (node.args or node.op is SCALAR) and node.dtype is not BOOL
        ]
        self._is_used = len(broadcast) > target.register_count // 2
        if not self._is_used:
            self._offsets = {}
            return
        float_count = kernel.scalars.count(FLOAT32)
        derived = [node for node in broadcast if node.args]
        self._offsets = {node: (float_count // 2 + 1 + i) * _WORD_BYTES for i, node in enumerate(derived)}
        self._address = b.allocate(f"[{float_count // 2 + 1 + len(derived)} x i64]")
        # The address escapes, or else LLVM would turn the table back into registers.
        b.emit(f'  call void asm sideeffect "", "r"(ptr {self._address})')
        if float_count:
            with b.counting(word(0), word(float_count)) as i:
                source = b.offset("%parameters", FLOAT64, b.binary("add", i, word(first_scalar_word)))
                rounded = b.convert("fptrunc", access.load_element(b, source, FLOAT64), FLOAT32)
                access.store_element(b, b.offset(self._address, FLOAT32, i), rounded)

    def load_parameter(self, node: Node) -> Value | None:
        """The value of a SCALAR node, unless it should stay in a register."""
        if not self._is_used or node.dtype is BOOL:
            return None
        if node.dtype is FLOAT32:
            return self._load(self._address, node.attr * FLOAT32.itemsize, FLOAT32)
        return self._load("%parameters", (self._first_scalar_word + node.attr) * _WORD_BYTES, node.dtype)

    def store(self, node: Node, value: Any) -> Any:
        """The `value` of `node`, which vector code then loads from the table if it has a word there."""
        if node not in self._offsets or isinstance(value, tuple) or value.vector or value.location:
            return value
        b, offset = self._b, self._offsets[node]
        access.store_element(b, b.offset(self._address, BOOL, word(offset)), value)
        return Value(value.text, value.dtype, location=(self._address, offset))

    def _load(self, base: str, offset: int, dtype: DType) -> Value:
        return _Parameter(self._b, dtype, (base, offset))


class _Parameter(Value):
    """A scalar in memory, which the prologue loads only if scalar code uses it."""

    def __init__(self, b: Builder, dtype: DType, location: tuple[str, int]) -> None:
        self.dtype, self.location, self.after, self._b = dtype, location, [], b
        b.lines.append(self.after)

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        assert self.location
        address = self._b.name("getelementptr i8, ptr {}, i64 {}".format(*self.location), self.after)
        return self._b.name(f"load {get_scalar_type(self.dtype)}, ptr {address}, align 1", self.after)
