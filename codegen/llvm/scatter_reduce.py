"""Scatters that go lane by lane: those that combine, since lanes may meet, and those of whole records."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from codegen.ir.dtypes import BOOL, UINT32, DType
from codegen.ir.node import Op
from codegen.llvm import access
from codegen.llvm.access import FALSE, TRUE, Memory
from codegen.llvm.builder import Builder, Value, get_memory_dtype, literal, word
from codegen.llvm.instruction_selection import combine, reduce_lanes
from codegen.llvm.target import Target
from codegen.llvm.uniformity import MAX_WIDTH

MAX_ARRAYS = 12  # of one update


class Update(NamedTuple):
    """Overwrites `fields` elements for each lane, or combines into them by `operator`.

    They are the consecutive fields of a record in one array, or else one element of each of `fields` arrays.
    """

    operator: Op | None
    dtype: DType
    fields: int
    lanes: int
    target: Target
    is_record: bool = True
    owns_arrays: bool = False  # unless they are shared, no other thread writes to any of their elements

    def emit(
        self,
        b: Builder,
        arrays: Sequence[str],
        values: Sequence[Value],
        index: Value,
        mask: Value,
        shared: Value,
    ) -> None:
        """Update the elements at `index`. If `shared`, other threads may do so too."""
        active = access.pack_mask(b, mask)
        rows = b.allocate(f"[{self.fields * b.width * self.dtype.itemsize} x i8]")
        for field, value in enumerate(values):
            access.spill_packet(b, b.offset(rows, self.dtype, word(field * b.width)), value)
        indices, needs_helper = access.Spilled(b, index).address, TRUE
        if self.fields == 1:  # the usual case is too quick for a call
            one = b.with_lanes(b.lanes)
            needs_helper = b.binary(
                "or", shared, _are_many(one, _find_repeated_indices(one, b.split(index)[0], active))
            )
        for is_for_helper in b.either(needs_helper):
            if is_for_helper:
                numbers = map(b.typed, (active, word(b.width), shared))
                b.call_helper(self, *(f"ptr {x}" for x in (*arrays, rows, indices)), *numbers)
            else:
                self._update_each_lane(b, arrays, rows, indices, active, word(b.width), FALSE)

    @property
    def name(self) -> str:
        layout = "record" if self.is_record else "owned" if self.owns_arrays else "arrays"
        return f"update.{layout}.{self.operator}.{self.fields}.{self.dtype}.{self.lanes}"

    def source(self) -> str:
        b, dtype = Builder(self.lanes, 1), self.dtype
        mask, width = b.parameter("mask"), b.parameter("width")
        arrays = [f"%array{i}" for i in range(1 if self.is_record else self.fields)]
        records = (
            b.allocate(f"[{MAX_WIDTH * self.fields * dtype.itemsize} x i8]") if self.is_record else "%rows"
        )
        remaining = b.variable(word(0))
        with b.counting(word(0), width, b.lanes) as first:
            active = b.binary("and", b.binary("lshr", mask, first), word(2**b.lanes - 1))
            offsets = (b.binary("add", first, b.binary("mul", width, word(i))) for i in range(self.fields))
            rows = [b.offset("%rows", dtype, offset) for offset in offsets]
            index = _load_spilled(b, b.offset("%indices", UINT32, first), UINT32)
            if self.operator and not self.is_record and dtype.bits >= 32 and self.target.has("avx2"):
                active = self._update_ranges(b, arrays, rows, index, first, active)
            if self.operator:
                active = self._merge_runs(b, rows, index, active)
            if self.is_record:
                where = self._record(b, records, first)
                if not self.operator:
                    where, active = self._redirect_contiguous_records(b, where, index, active)
                _store_records(b, where, [_load_spilled(b, row, dtype) for row in rows])
            remaining.set(b.binary("or", remaining.get(), b.binary("shl", active, first)))
        self._update_each_lane(b, arrays, records, "%indices", remaining.get(), width, Value("%shared", BOOL))
        pointers = "".join(f"ptr {array}, " for array in arrays)
        return b.module(self.name, f"{pointers}ptr %rows, ptr %indices, i64 %mask, i64 %width, i1 %shared")

    def _update_ranges(
        self,
        b: Builder,
        arrays: Sequence[str],
        rows: Sequence[str],
        index: Value,
        first: Value,
        active: Value,
    ) -> Value:
        """If the indices form a few ranges, as in a splat, update each at once. Return the lanes left."""
        assert self.operator
        remaining = b.variable(active)
        bases = b.binary("sub", index, b.count_from(literal(UINT32, 0)))
        starts = b.binary("xor", active, _find_repeated_indices(b, bases, active))
        are_few = b.binary("icmp ule", b.intrinsic("ctpop", starts), word(b.lanes // 4))
        with b.when(b.both(are_few, b.binary("xor", Value("%shared", BOOL), TRUE))):
            values = [_load_spilled(b, row, self.dtype) for row in rows]
            with access.iterate_bits(b, starts) as lane:
                start = access.load_element(
                    b, b.offset("%indices", UINT32, b.binary("add", first, lane)), UINT32
                )
                base = b.binary("sub", start, b.convert("trunc", lane, UINT32))
                bits = b.binary("and", access.pack_mask(b, b.binary("icmp eq", bases, base)), remaining.get())
                remaining.set(b.binary("xor", remaining.get(), bits))
                mask = _to_mask(b, bits)
                # Masked stores are slow on AMD, so other lanes write back what they read, within the padding.
                may_overhang = self.owns_arrays and b.mask_bits > 1
                for is_whole in b.either(b.binary("icmp ule", base, start) if may_overhang else FALSE):
                    for array, value in zip(arrays, values, strict=True):
                        where = access.get_packet_address(b, array, self.dtype, base)
                        old = access.load_packet(b, where, self.dtype, TRUE if is_whole else mask)
                        new = b.select(mask, combine(b, self.target, self.operator, old, value), old)
                        access.store_packet(b, where, new, TRUE if is_whole else mask)
        return remaining.get()

    def _merge_runs(self, b: Builder, rows: Sequence[str], index: Value, active: Value) -> Value:
        """Neighbouring lanes with one index, such as the samples of a pixel, would wait for each other.

        Where there are many, the last lane of each run takes over their values. Return the lanes left.
        """
        assert self.operator
        merge, remaining = partial(combine, b, self.target, self.operator), b.variable(active)
        with b.when(_are_many(b, followers := _find_repeated_indices(b, index, active))):
            remaining.set(b.binary("xor", active, b.binary("lshr", followers, word(1))))
            for is_one_run in b.either(b.binary("icmp eq", followers, word(2**b.lanes - 2))):
                values, in_run = [_load_spilled(b, row, self.dtype) for row in rows], followers
                if is_one_run and self.dtype is not BOOL:
                    for row, value in zip(rows, values, strict=True):
                        last = b.offset(row, self.dtype, word(b.lanes - 1))
                        access.store_element(b, last, reduce_lanes(b, self.operator, value))
                    continue
                for distance in (1 << step for step in range(b.lanes.bit_length() - 1)):
                    mask = _to_mask(b, in_run)
                    values = [b.select(mask, merge(_shift_lanes(b, x, distance), x), x) for x in values]
                    in_run = b.binary("and", in_run, b.binary("shl", in_run, word(distance)))
                for row, value in zip(rows, values, strict=True):
                    access.spill_packet(b, row, value)
        return remaining.get()

    def _record(self, b: Builder, records: str, lane: Value) -> str:
        return b.offset(records, self.dtype, b.binary("mul", lane, word(self.fields)))

    def _redirect_contiguous_records(
        self, b: Builder, records: str, index: Value, active: Value
    ) -> tuple[str, Value]:
        """Records that lie end to end go straight to the array, which leaves no lane to do."""
        start = b.lane(index, 0)
        steps = b.binary("mul", b.count_from(literal(UINT32, 0)), literal(UINT32, self.fields))
        in_line = access.pack_mask(b, b.binary("icmp eq", b.binary("sub", index, start), steps))
        is_block = b.binary("icmp eq", b.binary("and", in_line, active), word(2**b.lanes - 1))
        block = access.get_element_address(b, "%array0", self.dtype, start)
        where = b.name(f"select i1 {is_block.text}, ptr {block}, ptr {records}")
        return where, b.select(is_block, word(0), active)

    def _update_each_lane(
        self,
        b: Builder,
        arrays: Sequence[str],
        values: str,
        indices: str,
        active: Value,
        width: Value,
        shared: Value,
    ) -> None:
        """`values` holds a record for each lane, or a row of `width` lanes for each array."""
        dtype, operator = self.dtype, self.operator
        for is_shared in b.either(shared if operator else FALSE):
            with access.iterate_bits(b, active) as lane:
                index = access.load_element(b, b.offset(indices, UINT32, lane), UINT32)
                for number, array in enumerate(arrays):
                    where = access.get_element_address(b, array, dtype, index)
                    if self.is_record:
                        self._update(b, where, self._record(b, values, lane), self.fields, is_shared)
                    else:
                        offset = b.binary("add", lane, b.binary("mul", width, word(number)))
                        self._update(b, where, b.offset(values, dtype, offset), 1, is_shared)

    def _update(self, b: Builder, where: str, source: str, count: int, is_shared: bool) -> None:
        dtype, operator = self.dtype, self.operator
        if is_shared and operator:
            with b.counting(word(0), word(count)) as field:
                value = access.load_element(b, b.offset(source, dtype, field), dtype)
                change = partial(combine, b, self.target, operator, y=value)
                access.update_element(b, b.offset(where, dtype, field), dtype, change, atomic=True)
            return
        # Three fields go as two and one: a load of four would overlap the next record's store, and stall.
        for first, length in ((0, 2), (2, 1)) if count == 3 else ((0, count),):
            short, offset = b.with_lanes(length), word(first)
            value = access.load_packet(short, b.offset(source, dtype, offset), dtype)
            if operator:
                old = access.load_packet(short, b.offset(where, dtype, offset), dtype)
                value = combine(short, self.target, operator, old, value)
            access.store_packet(short, b.offset(where, dtype, offset), value)


class PendingUpdates:
    """Scatter-reductions that wait for others with the same index, to share one pass over the lanes."""

    def __init__(self, b: Builder, target: Target) -> None:
        self._b, self._target = b, target
        self._groups: dict[tuple[Op, DType, Value, Value, Value], tuple[Value, list[str], list[Value]]] = {}

    def add(
        self,
        array: Memory,
        operator: Op,
        value: Value,
        index: Value,
        mask: Value,
        valid_mask: Value,
        shared: Value,
    ) -> None:
        """Defer one update. `valid_mask` is `mask`, less the lanes past the end."""
        key = operator, value.dtype, index, mask, shared
        _, arrays, values = self._groups.setdefault(key, (valid_mask, [], []))
        arrays.append(array.pointer)
        values.append(value)
        if len(arrays) == MAX_ARRAYS:
            self.flush()

    def flush(self) -> None:
        """Emit the deferred updates."""
        for (operator, dtype, index, _, shared), (mask, arrays, values) in self._groups.items():
            update = Update(
                operator, dtype, len(arrays), self._b.lanes, self._target, False, shared is not FALSE
            )
            update.emit(self._b, arrays, values, index, mask, shared)
        self._groups.clear()


def _load_spilled(b: Builder, address: str, dtype: DType) -> Value:
    """A vector that `access.spill_packet` stored. A load wider than the stores would stall."""
    lanes = min(b.lanes, access.FORWARDED_BYTES // dtype.itemsize)
    narrow, stored = b.with_lanes(lanes), get_memory_dtype(dtype)
    addresses = [b.offset(address, dtype, word(first)) for first in range(0, b.lanes, lanes)]
    loads = [
        narrow.value(f"load volatile {narrow.type(stored, True)}, ptr {x}, align 1", stored, True)
        for x in addresses
    ]
    return access.from_memory(b, b.joined(loads, lanes)[0], dtype)


def _to_mask(b: Builder, bits: Value) -> Value:
    if b.mask_bits > 1:  # LLVM would insert each lane on its own
        lane_bits = b.binary("shl", literal(UINT32, 1), b.count_from(literal(UINT32, 0)))
        return b.binary("icmp eq", b.binary("and", lane_bits, b.convert("trunc", bits, UINT32)), lane_bits)
    truncated = b.name(f"trunc {b.typed(bits)} to i{b.lanes}")
    return b.from_predicate(f"bitcast i{b.lanes} {truncated} to <{b.lanes} x i1>")


def _shift_lanes(b: Builder, x: Value, distance: int) -> Value:
    return b.shuffle(x, x, [max(lane - distance, 0) for lane in range(b.lanes)])


def _find_repeated_indices(b: Builder, index: Value, active: Value) -> Value:
    """A bit for each lane of a vector that updates the same element as the lane before."""
    same = access.pack_mask(b, b.binary("icmp eq", index, _shift_lanes(b, index, 1)))
    return b.binary("and", same, b.binary("and", active, b.binary("shl", active, word(1))))


def _are_many(b: Builder, lanes: Value) -> Value:
    return b.binary("icmp ugt", b.intrinsic("ctpop", lanes), word(b.lanes // 2))


def _store_records(b: Builder, where: str, values: Sequence[Value]) -> None:
    """Store the first lane of each vector, then the second of each, and so on."""
    count = len(values)
    rounded = 1 << (count - 1).bit_length()
    wide = b.with_lanes(rounded * b.lanes)
    (whole,) = wide.joined([access.to_memory(b, x) for x in (*values, *values)[:rounded]], b.lanes)
    order = [field * b.lanes + lane for lane in range(b.lanes) for field in range(count)]
    access.store_packet(b.with_lanes(len(order)), where, wide.shuffle(whole, whole, order))
