"""Running reductions and recurrences along the middle axis of an array of shape (outer, length, inner).

A chunk takes some segments of the outer axis, or some columns of one. Float totals are float64.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from codegen.ir import ops
from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT64, DType
from codegen.ir.memory import identity
from codegen.ir.node import ceil_div, constant
from codegen.library.scan import Recurrence, Scan
from codegen.llvm import access, jit
from codegen.llvm.access import TRUE
from codegen.llvm.builder import Builder, Value, literal, word
from codegen.llvm.commands import KERNEL_PARAMETERS, Allocator, Command
from codegen.llvm.instruction_selection import combine, emit_conversion, emit_instruction
from codegen.llvm.target import Target, get_host_target

_CHUNK_COLUMNS = 512  # whose totals stay on the stack
_CHUNK_ELEMENTS = 1 << 14


class _Parameters(NamedTuple):
    result: Any
    first_operand: Any
    last_operand: Any
    outer: Any
    length: Any
    inner: Any
    chunk_segments: Any
    chunks_across: Any


_pack_parameters = struct.Struct(f"{len(_Parameters._fields)}Q").pack


def prepare_scan(
    library_call: Scan | Recurrence, result: Any, operands: Sequence[Any], allocate: Allocator
) -> list[Command]:
    """The command that writes the result of `library_call` on the buffers and extents in `operands`."""
    *arrays, length, inner = operands
    outer, across = result.size // (length * inner), ceil_div(inner, _CHUNK_COLUMNS)
    chunk_segments = max(_CHUNK_ELEMENTS // (length * inner), 1)
    chunk_count = ceil_div(outer, chunk_segments) * across
    addresses = result.address, arrays[0].address, arrays[-1].address
    parameters = _pack_parameters(*addresses, outer, length, inner, chunk_segments, across)
    kernel = _load_kernel(library_call, result.dtype, inner == 1, get_host_target()).symbols["scan"]
    return [
        Command(kernel, parameters, chunk_count, min(chunk_count, ceil_div(result.size, _CHUNK_ELEMENTS)))
    ]


@jit.cache_permanently
def _load_kernel(
    library_call: Scan | Recurrence, dtype: DType, has_rows: bool, target: Target
) -> jit.Library:
    return jit.load(_ScanEmitter(library_call, dtype, has_rows, target).source, ["scan"], {})


class _ScanEmitter:
    """The function that scans one chunk. With `has_rows`, the scanned axis is the last."""

    def __init__(self, library_call: Scan | Recurrence, dtype: DType, has_rows: bool, target: Target) -> None:
        self._library_call, self._dtype, self._target = library_call, dtype, target
        self._wide = FLOAT64 if dtype.is_float else dtype
        lanes = target.vector_bytes // max(self._wide.itemsize, 4)
        self._b = b = Builder(lanes, 1, target.get_mask_bits(lanes))
        addresses = (b.offset("%parameters", UINT64, word(i)) for i in range(len(_Parameters._fields)))
        self._p = p = _Parameters(*(access.load_element(b, address, UINT64) for address in addresses))
        operator = library_call.operator if isinstance(library_call, Scan) else ops.ADD
        self._identity = literal(self._wide, constant(self._wide, identity(operator, dtype)).attr)
        is_float_sum = operator is ops.ADD and dtype.is_float  # whose first term may be -0.0
        self._start = literal(FLOAT64, constant(FLOAT64, -0.0).attr) if is_float_sum else self._identity
        self._is_exclusive = isinstance(library_call, Scan) and library_call.exclusive
        # Float64 sums stay in order, since they have no wider type that would keep them monotonic.
        may_reorder = (
            isinstance(library_call, Scan) and operator is ops.ADD and (dtype is FLOAT32 or dtype.is_integer)
        )

        chunk = b.parameter("chunk")
        first = b.binary("mul", b.binary("udiv", chunk, p.chunks_across), p.chunk_segments)
        left = b.binary("mul", b.binary("urem", chunk, p.chunks_across), word(_CHUNK_COLUMNS))
        with b.counting(
            first, b.intrinsic("umin", b.binary("add", first, p.chunk_segments), p.outer)
        ) as segment:
            origin = b.binary("add", b.binary("mul", segment, b.binary("mul", p.length, p.inner)), left)
            if has_rows and may_reorder:
                self._sum_row(origin)
            elif has_rows:
                self._scan_line(origin)
            else:
                self._scan_columns(
                    origin, b.intrinsic("umin", b.binary("sub", p.inner, left), word(_CHUNK_COLUMNS))
                )
        self.source = b.module("scan", KERNEL_PARAMETERS)

    def _locate(self, address: Value, index: Value) -> str:
        return self._b.offset(self._b.name(f"inttoptr {self._b.typed(address)} to ptr"), self._dtype, index)

    def _load(self, address: Value, index: Value, mask: Value | None) -> Value:
        """One element, or with a `mask` a vector."""
        b, pointer = self._b, self._locate(address, index)
        loaded = (
            access.load_packet(b, pointer, self._dtype, mask)
            if mask
            else access.load_element(b, pointer, self._dtype)
        )
        return emit_conversion(b, loaded, self._wide)

    def _advance(self, total: Value, origin: Value, step: Value, mask: Value | None = None) -> Value:
        """Write the result for element `step` of the lines from `origin` on, and return their new total."""
        b, p = self._b, self._p
        row = (
            b.binary("sub", b.binary("sub", p.length, word(1)), step) if self._library_call.reverse else step
        )
        index = b.binary("add", origin, b.binary("mul", row, p.inner))
        value = self._load(p.first_operand, index, mask)
        if isinstance(self._library_call, Scan):
            new_total = combine(b, self._target, self._library_call.operator, total, value)
        else:  # a total of zero cancels an infinite factor
            zero = literal(FLOAT64, 0)
            product = b.select(b.binary("fcmp oeq", total, zero), zero, b.binary("fmul", value, total))
            new_total = b.binary("fadd", self._load(p.last_operand, index, mask), product)
        result = (
            b.select(b.binary("icmp eq", step, word(0)), self._identity, total)
            if self._is_exclusive
            else new_total
        )
        pointer, result = self._locate(p.result, index), emit_conversion(b, result, self._dtype)
        access.store_packet(b, pointer, result, mask) if mask else access.store_element(b, pointer, result)
        return new_total

    def _scan_line(self, origin: Value) -> None:
        total = self._b.variable(self._start)
        with self._b.counting(word(0), self._p.length) as step:
            total.set(self._advance(total.get(), origin, step))

    def _scan_columns(self, origin: Value, column_count: Value) -> None:
        """Whole vectors go row by row, and the remaining columns one after the other."""
        b, wide = self._b, self._wide
        totals, vector_end = (
            b.allocate(f"[{_CHUNK_COLUMNS} x i64]"),
            b.binary("and", column_count, word(2**64 - b.lanes)),
        )
        with b.when(b.binary("icmp ne", vector_end, word(0))):
            with b.counting(word(0), vector_end, b.lanes) as column:
                access.store_packet(b, b.offset(totals, wide, column), self._start)
            with (
                b.counting(word(0), self._p.length) as step,
                b.counting(word(0), vector_end, b.lanes) as column,
            ):
                total = access.load_packet(b, pointer := b.offset(totals, wide, column), wide)
                access.store_packet(
                    b, pointer, self._advance(total, b.binary("add", origin, column), step, TRUE)
                )
        with (
            b.when(b.binary("icmp ne", vector_end, column_count)),
            b.counting(vector_end, column_count) as column,
        ):
            self._scan_line(b.binary("add", origin, column))

    def _sum_row(self, origin: Value) -> None:
        """Running sums within each vector by doubling, and a carry from one vector to the next."""
        b, p, start, is_reversed = self._b, self._p, self._b.wide(self._start), self._library_call.reverse

        def add(x: Value, y: Value) -> Value:
            return emit_instruction(b, ops.ADD, self._wide, [x, y])

        def shift(x: Value, count: int) -> Value:
            return b.shuffle(start, x, range(b.lanes - count, 2 * b.lanes - count))

        def orient(x: Value) -> Value:
            return b.shuffle(x, x, reversed(range(b.lanes))) if is_reversed and x.vector else x

        carry = b.packet_variable(self._identity if self._is_exclusive else start)
        for distance, is_inside in access.iterate_vectors(b, word(0), p.length):
            first, valid = b.binary("add", origin, distance), orient(is_inside)
            if is_reversed:
                first = b.binary(
                    "sub", b.binary("add", origin, p.length), b.binary("add", distance, word(b.lanes))
                )
            sums = orient(self._load(p.first_operand, first, valid))
            for step in range(b.lanes.bit_length() - 1):
                sums = add(sums, shift(sums, 1 << step))
            before = carry.get()
            carry.set(add(before, b.shuffle(sums, sums, [b.lanes - 1] * b.lanes)))
            sums = add(before, shift(sums, 1) if self._is_exclusive else sums)
            access.store_packet(
                b, self._locate(p.result, first), orient(emit_conversion(b, sums, self._dtype)), valid
            )
