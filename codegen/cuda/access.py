"""Reading, writing and updating elements of arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from codegen.cuda.builder import Builder, Combiner, Register
from codegen.cuda.types import get_memory_dtype, get_ptx_type
from codegen.ir import ops
from codegen.ir.dtypes import BOOL, UINT64, DType
from codegen.ir.node import Op
from ptx_templates import ALWAYS, macros


@dataclass(eq=False)
class Memory:
    """An array that a kernel reads or writes. All its versions share this."""

    dtype: DType
    base: Register
    space: str = "global"  # or "global.nc" if the kernel never writes to it, or "shared", or "local"
    stride: Register | None = None  # bytes between elements, if they are not next to each other
    length: Register | None = None  # of a local array
    grows: bool = False
    guard: Register = ALWAYS  # false once the thread's values for this target are poisoned
    # The operators that threads share it for; None for all other uses.
    uses: set[Op | None] = field(default_factory=set)


def has_atomic(operation: str, dtype: DType) -> bool:
    """Whether one instruction does this update, which is named like an op or like a kind of ATOMIC."""
    if dtype.bits < 32:
        return False
    return operation in ("add", "exchange") if dtype.is_float else operation != ops.MUL.name


def get_element_address(b: Builder, array: Memory, index: Register) -> Register:
    """Where an element is."""
    at = b.register(UINT64)
    b.emit(macros("memory").address(at, array.base, index, array.stride or array.dtype.itemsize))
    return at


def load(b: Builder, array: Memory, index: Register, mask: Register = ALWAYS) -> Register:
    """An element, or 0 where `mask` is false."""
    stored = get_memory_dtype(array.dtype)
    value = b.register(stored)
    b.emit(
        macros("memory").load(
            get_ptx_type(stored), value, array.space, get_element_address(b, array, index), mask
        )
    )
    return b.from_memory(array.dtype, value)


def store(b: Builder, array: Memory, index: Register, value: Register, mask: Register = ALWAYS) -> None:
    """Overwrite an element."""
    at, value = get_element_address(b, array, index), b.to_memory(array.dtype, value)
    b.emit(macros("memory").store(get_ptx_type(array.dtype), array.space, at, value, mask))


def load_packet(b: Builder, array: Memory, first: Register, width: int) -> list[Register]:
    """Consecutive elements, from an index that is a multiple of `width`, in one access."""
    stored = get_memory_dtype(array.dtype)
    values = [b.register(stored) for _ in range(width)]
    b.emit(
        macros("memory").load_packet(
            get_ptx_type(stored), values, array.space, get_element_address(b, array, first)
        )
    )
    return [b.from_memory(array.dtype, value) for value in values]


def store_packet(b: Builder, array: Memory, first: Register, values: Sequence[Register]) -> None:
    """Overwrite consecutive elements in one access."""
    values = [b.to_memory(array.dtype, value) for value in values]
    b.emit(
        macros("memory").store_packet(get_ptx_type(array.dtype), get_element_address(b, array, first), values)
    )


def combine_alone(
    b: Builder, operator: Op, array: Memory, index: Register, value: Register, mask: Register
) -> None:
    """Combine a value into an element that no other thread touches."""
    store(b, array, index, b.compute(operator, array.dtype, load(b, array, index, mask), value), mask)


def combine_atomically(
    b: Builder, operator: Op, array: Memory, index: Register, value: Register, mask: Register
) -> None:
    """Combine a value into an element that other threads may be updating too."""
    stored, value = get_memory_dtype(array.dtype), b.to_memory(array.dtype, value)
    if has_atomic(operator.name, stored):
        at = get_element_address(b, array, index)
        b.emit(macros("atomics").reduce(operator.name, get_ptx_type(stored), array.space, at, value, mask))
    else:
        _update(b, array, index, mask, lambda old: b.compute(operator, stored, old, value))


def aggregate_in_warp(
    b: Builder, operator: Op, dtype: DType, index: Register, value: Register, mask: Register
) -> tuple[Register, Register]:
    """A value and a mask with the same effect, in which a warp that agrees on the index acts once."""
    total, kept, value = b.register(get_memory_dtype(dtype)), b.register(BOOL), b.to_memory(dtype, value)
    b.emit(macros("atomics").aggregate(Combiner(b, operator, dtype), total, kept, value, index, mask))
    return b.from_memory(dtype, total), kept


def emit_atomic(
    b: Builder, kind: str, array: Memory, index: Register, mask: Register, *values: Register
) -> Register:
    """Run an ATOMIC node for one lane, and give the element that it found."""
    stored = get_memory_dtype(array.dtype)
    operands = [b.to_memory(array.dtype, value) for value in values]

    def change(old: Register) -> Register:
        if kind == "compare_exchange":
            return b.apply(ops.SELECT, stored, b.compute(ops.EQ, stored, old, operands[0]), operands[1], old)
        return b.compute(ops.ADD, stored, old, operands[0]) if kind == "add" else operands[0]

    if has_atomic(kind, stored):
        found = b.register(stored)
        b.emit(
            macros("atomics").fetch(
                kind, get_ptx_type(stored), found, get_element_address(b, array, index), operands, mask
            )
        )
    else:
        found = _update(b, array, index, mask, change)
    return b.from_memory(array.dtype, found)


def _update(
    b: Builder, array: Memory, index: Register, mask: Register, change: Callable[[Register], Register]
) -> Register:
    stored = get_memory_dtype(array.dtype)
    at, old = get_element_address(b, array, index), b.register(stored)
    with b.redirect_output([]) as lines:
        new = change(old)
    b.emit(macros("atomics").update(get_ptx_type(stored), old, new, "\n".join(lines), array.space, at, mask))
    return old
