"""Launches with all their arguments bound, which Python or a native command list can run."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from codegen.ir import ops
from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT64, DType
from codegen.ir.node import Op
from codegen.llvm import access, jit, pool
from codegen.llvm.builder import Builder, Value, word
from codegen.llvm.instruction_selection import combine, emit_conversion
from codegen.llvm.memory import HostBuffer
from codegen.llvm.status import Status
from codegen.llvm.target import Target, get_host_target

KERNEL_PARAMETERS = "ptr noalias %parameters, ptr %status, i64 %thread, i64 %chunk"

# From a key that is unique within the launch, a dtype and a size, to a buffer that outlives the commands.
Allocator = Callable[[Any, DType, int], Any]


class Command(NamedTuple):
    """Calls of the function at `address`, which takes `KERNEL_PARAMETERS`, one for each chunk."""

    address: int
    parameters: bytes
    chunk_count: int = 1
    thread_count: int = 1


def run_commands(prepare: Callable[[Allocator], Sequence[Command]]) -> bool:
    """Run the commands that `prepare` returns, which cannot fail. Return whether there were any."""
    buffers: list[HostBuffer] = []

    def allocate(_: Any, dtype: DType, size: int) -> HostBuffer:
        buffers.append(HostBuffer(dtype, size))
        return buffers[-1]

    commands = prepare(allocate)
    for address, parameters, chunk_count, thread_count in commands:
        pool.run(address, parameters, Status(), chunk_count, thread_count)
    return bool(commands)


def combine_partials(operator: Op, partials: Any, result: Any, shape: tuple[int, int, int]) -> Command:
    """The command that reduces `partials`, which has `shape`, along a middle axis of at least 2."""
    library = _load_combiner(operator, result.dtype, get_host_target())
    return Command(library.symbols["combine"], struct.pack("5Q", partials.address, result.address, *shape))


@jit.cache_permanently
def _load_combiner(operator: Op, dtype: DType, target: Target) -> jit.Library:
    """Vectors overhang the end of a row, which the next row or the padding absorbs."""
    lanes = target.vector_bytes // 4
    b = Builder(lanes, 1, target.get_mask_bits(lanes))
    words = [access.load_element(b, b.offset("%parameters", UINT64, word(i)), UINT64) for i in range(5)]
    source, result = (b.name(f"inttoptr {b.typed(address)} to ptr") for address in words[:2])
    outer, length, inner = words[2:]
    sum_dtype = FLOAT64 if dtype is FLOAT32 and operator in (ops.ADD, ops.MUL) else dtype

    def locate(pointer: str, row: Value, column: Value) -> str:
        return b.offset(pointer, dtype, b.binary("add", b.binary("mul", row, inner), column))

    with b.counting(word(0), outer) as segment, b.counting(word(0), inner, lanes) as column:
        first = b.binary("mul", segment, length)
        total = b.packet_variable(
            emit_conversion(b, access.load_packet(b, locate(source, first, column), dtype), sum_dtype)
        )
        with b.counting(b.binary("add", first, word(1)), b.binary("add", first, length)) as row:
            value = emit_conversion(b, access.load_packet(b, locate(source, row, column), dtype), sum_dtype)
            total.set(combine(b, target, operator, total.get(), value))
        access.store_packet(b, locate(result, segment, column), emit_conversion(b, total.get(), dtype))
    return jit.load(b.module("combine", KERNEL_PARAMETERS), ["combine"], {})
