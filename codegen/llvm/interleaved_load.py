"""Accessing several consecutive elements for each lane: whole loads, and a transposition in registers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.ir.dtypes import BOOL, FLOAT32, UINT8, UINT32, UINT64, DType, to_unsigned
from codegen.llvm import access
from codegen.llvm.access import Spilled
from codegen.llvm.builder import Builder, Value, get_memory_dtype, literal, word

MAX_FIELD_COUNT = 4  # of one access


def fetch(b: Builder, rows: str, pitch: int, source: str, dtype: DType, indices: Value, count: int) -> None:
    """Write the packets of the elements at `indices + 0` to `indices + count - 1`, `pitch` apart.

    `count` is a power of two, up to the lanes of a vector. `source` must be padded, and hold each index.
    """
    helper = Fetch(UINT8 if dtype is BOOL else to_unsigned(dtype), count, b.lanes)
    sizes = b.typed(word(pitch)), b.typed(word(b.width))
    b.call_helper(helper, f"ptr {rows}", f"ptr {source}", f"ptr {Spilled(b, indices).address}", *sizes)


def load_records_inline(
    b: Builder, source: str, dtype: DType, lane_indices: Value, field_count: int
) -> list[Value]:
    """As `fetch`, for up to four 32-bit fields on x86, but with no call, which would spill every register.

    Register `k` gets the records of lanes `k`, `k + 4`, ..., so that no shuffle crosses a 128-bit block.
    As LLVM IR, the loads would take five lines for each lane, and several times as long to compile.
    """
    insert, instructions = "vinsertf128" if b.lanes == 8 else "vinsertf32x4", []
    for lane in range(b.lanes):
        block, register = divmod(lane, 4)
        instructions.append(f"movl {4 * lane}(?5), ?{{4:k}}")
        load = f"{insert} ??{block}, (?6,?4,4), ?{register}, ?{register}"
        instructions.append(load if block else f"vmovups (?6,?4,4), ?{{{register}:x}}")
    # `\24` is an escaped dollar, which `Builder.emit` leaves alone.
    code = "; ".join(instructions).replace("?", "\\24")
    results = f"{{{', '.join([b.type(FLOAT32, True)] * 4)}, i64}}"
    constraints = "=&x,=&x,=&x,=&x,=&r,r,r,~{memory}"  # LLVM misprints the low half of registers 16 to 31
    indices = b.name(f"getelementptr {b.type(UINT32, True)}, ptr {Spilled(b, lane_indices).address}, i64 $")
    loaded = b.name(f'call {results} asm "{code}", "{constraints}"(ptr {indices}, ptr {source})')
    rows = [b.value(f"extractvalue {results} {loaded}, {i}", FLOAT32, True) for i in range(4)]
    fields = _transpose_blocks(b, rows, field_count)
    return fields if dtype is FLOAT32 else [b.convert("bitcast", field, dtype) for field in fields]


def _transpose_blocks(b: Builder, rows: Sequence[Value], count: int = 4) -> list[Value]:
    """The first `count` of four vectors, after a transposition of each block of four lanes."""

    def shuffle_blocks(pair: Sequence[Value], pattern: Sequence[int]) -> Value:
        picks = [block + pick % 4 + pick // 4 * b.lanes for block in range(0, b.lanes, 4) for pick in pattern]
        return b.shuffle(pair[0], pair[1], picks)

    columns = []
    for first in range(0, count, 2):
        halves = [shuffle_blocks(rows[i : i + 2], (first, first + 4, first + 1, first + 5)) for i in (0, 2)]
        columns += [shuffle_blocks(halves, (i, i + 1, i + 4, i + 5)) for i in (0, 2)[: count - first]]
    return columns


class Fetch(NamedTuple):
    """The function behind `fetch`."""

    dtype: DType
    fields: int
    lanes: int

    @property
    def name(self) -> str:
        return f"fetch.{self.fields}.{self.dtype}.{self.lanes}"

    def source(self) -> str:
        b, dtype = Builder(self.lanes, 1), self.dtype
        pitch, width = b.parameter("pitch"), b.parameter("width")
        with b.counting(word(0), width, b.lanes) as first:
            indices, records = b.offset("%indices", UINT32, first), []
            for lane in range(b.lanes):
                index = access.load_element(b, b.offset(indices, UINT32, word(lane)), UINT32)
                address = access.get_element_address(b, "%source", dtype, index)
                records.append(access.load_packet(b.with_lanes(self.fields), address, dtype))
            for field, vector in enumerate(deinterleave_fields(b, b.joined(records, self.fields))):
                offset = b.binary("add", first, b.binary("mul", pitch, word(field)))
                access.store_packet(b, b.offset("%rows", dtype, offset), vector)
        return b.module(self.name, "ptr %rows, ptr %source, ptr %indices, i64 %pitch, i64 %width")


def deinterleave_fields(b: Builder, vectors: Sequence[Value]) -> Sequence[Value]:
    """From vectors of whole records to one for each field. Each round splits even from odd elements."""
    for _ in range(len(vectors).bit_length() - 1):
        pairs = list(zip(vectors[::2], vectors[1::2], strict=True))
        vectors = [b.shuffle(*pair, range(odd, 2 * b.lanes, 2)) for odd in (0, 1) for pair in pairs]
    return vectors


def _locate_records(b: Builder, pointer: str, dtype: DType, first: Value, field_count: int) -> str:
    """The address of the records of each vector. A vector type of three fields would include padding."""
    start = b.offset(pointer, dtype, b.binary("mul", b.convert("zext", first, UINT64), word(field_count)))
    element = b.type(get_memory_dtype(dtype), False)
    return b.name(f"getelementptr [{b.lanes * field_count} x {element}], ptr {start}, i64 $")


def load_consecutive_records(
    b: Builder, pointer: str, dtype: DType, first: Value, length: int, fields: range, condition: Value
) -> list[Value]:
    """Up to four `fields` of the records of `length` from number `first` on, in a padded array.

    Unless `condition` holds, it reads the first records, and gives zeros.
    """
    stored = get_memory_dtype(dtype)
    address = _locate_records(b, pointer, dtype, b.select(condition, first, literal(UINT32, 0)), length)
    if length <= MAX_FIELD_COUNT:
        wide = b.with_lanes(b.lanes * length, b.parts)
        records = _load_vector(wide, address, stored)
        values = [wide.shuffle(records, records, range(i, wide.lanes, length)) for i in fields]
    else:
        short = b.with_lanes(4, b.parts)
        blocks = [
            _load_vector(short, b.offset(address, dtype, word(lane * length + fields.start)), stored)
            for lane in range(b.lanes)
        ]
        values = _transpose_blocks(b, [b.joined(blocks[i::4], 4)[0] for i in range(4)], len(fields))
    return [b.select(condition, access.from_memory(b, x, dtype), literal(dtype, 0)) for x in values]


def _load_vector(b: Builder, address: str, dtype: DType) -> Value:
    return b.value(f"load {b.type(dtype, True)}, ptr {address}, align 1", dtype, True)


def load_progression(b: Builder, pointer: str, dtype: DType, first: Value, step: int) -> Value:
    """The elements at `first`, `first + step`, and so on, of a padded array."""
    start = access.get_element_address(b, pointer, dtype, first)
    return load_consecutive_records(b, start, dtype, literal(UINT32, 0), step, range(1), access.TRUE)[0]


def store_consecutive_records(
    b: Builder, pointer: str, first: Value, length: int, first_field: int, values: Sequence[Value]
) -> None:
    """Write up to four consecutive fields of the records of `length` from number `first` on."""
    count, dtype, vectors = len(values), values[0].dtype, [access.to_memory(b, b.wide(x)) for x in values]
    address, padded = _locate_records(b, pointer, dtype, first, length), (vectors * 4)[:4]
    if count == length:
        pairs = b.with_lanes(2 * b.lanes, b.parts)
        low, high = (b.shuffle(padded[i], padded[i + 1], range(pairs.lanes)) for i in (0, 2))
        records = pairs.shuffle(low, high, (i % count * b.lanes + i // count for i in range(count * b.lanes)))
        b.emit(f"  store {b.with_lanes(count * b.lanes).typed(records)}, ptr {address}, align 1")
        return
    rows = _transpose_blocks(b, padded) if count > 1 else padded
    for lane in range(b.lanes):
        start, row = lane - lane % 4 * (count > 1), rows[lane % 4]
        record = b.with_lanes(count).typed(b.shuffle(row, row, range(start, start + count)))
        b.emit(
            f"  store {record}, ptr {b.offset(address, dtype, word(lane * length + first_field))}, align 1"
        )
