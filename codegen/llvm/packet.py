"""The lanes of one packet: combining them, and their accesses to the arrays that all lanes share."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from codegen.ir import memory, ops
from codegen.ir.dtypes import UINT32, DType
from codegen.ir.node import CONSTANT, Node, Op, constant
from codegen.ir.records import MAX_RECORD_LENGTH
from codegen.llvm import access, interleaved_load, pairs, permute_gather, scatter_reduce
from codegen.llvm.access import FALSE, TRUE, Memory, Spilled
from codegen.llvm.builder import Builder, Value, literal, word
from codegen.llvm.instruction_selection import combine, reduce_lanes
from codegen.llvm.interleaved_load import MAX_FIELD_COUNT
from codegen.llvm.memory import PADDING
from codegen.llvm.target import Target


class Packet:
    """Picks for each access the quickest form that its index allows."""

    def __init__(self, b: Builder, target: Target, patterns: dict[Node, permute_gather.Pattern]) -> None:
        self.b, self.target, self._patterns = b, target, patterns
        self.combine = partial(combine, b, target)
        self.values: ChainMap[Any, Any] = ChainMap()  # of nodes, and of work that accesses share; by scope
        self._pending_updates = scatter_reduce.PendingUpdates(b, target)
        self.valid = TRUE  # the lanes that exist
        self.is_full = FALSE  # a scalar: whether all lanes exist
        self.shared = TRUE  # whether other threads may combine into the same memory

    def restrict_to_valid(self, mask: Value) -> Value:
        """`mask`, less the lanes past the end of the array."""
        return mask if mask.is_within_valid else self.b.both(mask, self.valid)

    def flush_updates(self) -> None:
        """Apply the scatter-reductions that have been deferred."""
        self._pending_updates.flush()

    def combine_vectors(self, operator: Op, value: Value, mask: Value = TRUE) -> Value:
        """Combine the vectors of a packet, leaving out the lanes where `mask` is false."""
        kept = self.b.wide(self.b.select(mask, value, self.identity(operator, value.dtype)))
        return reduce(partial(self.combine, operator), self.b.split(kept))

    def reduce_packet(self, operator: Op, value: Value, mask: Value) -> Value:
        """Combine the lanes where `mask` holds into a scalar."""
        return reduce_lanes(self.b, operator, self.combine_vectors(operator, value, mask))

    def identity(self, operator: Op, dtype: DType) -> Value:
        return literal(dtype, constant(dtype, memory.identity(operator, dtype)).attr)

    def gather(self, node: Node, source: Memory, index: Value, mask: Value) -> Value:
        source.uses.add(None)
        b, dtype = self.b, node.dtype
        if index.relative and source.padded and mask.text == "true":
            base, offsets = index.relative
            if isinstance(offsets, int) and b.width * offsets * dtype.itemsize <= PADDING:
                return interleaved_load.load_progression(b, source.pointer, dtype, base, offsets)
            if isinstance(offsets, Value) and permute_gather.applies(b, self.target, dtype):
                return permute_gather.gather_relative(b, source.pointer, dtype, index, self.valid)
        is_scattered = index.vector and not index.first
        key = index, mask
        if (index.vector or mask.vector) and not (index.first and source.padded and mask.text == "true"):
            mask = self.restrict_to_valid(mask)
        if index.first and source.padded and not mask.vector:
            return access.load_if(self.b, source.pointer, node.dtype, index.first, mask)
        if is_scattered and source.padded and permute_gather.applies(self.b, self.target, node.dtype):
            if key not in self.values:
                self.values[key] = permute_gather.locate(self.b, index, mask, self._patterns[node.args[1]])
            return permute_gather.gather(self.b, source.pointer, node.dtype, index, mask, self.values[key])
        return access.gather(self.b, source.pointer, node.dtype, index, mask)

    def pair(
        self, node: Node, source: Memory, first: Value, mask: Value, second: Value, _: Value
    ) -> list[Value]:
        source.uses.add(None)
        mask = self.restrict_to_valid(mask)
        return pairs.gather(self.b, source.pointer, node.args[0].dtype, first, second, mask)

    def record(self, node: Node, source: Memory, index: Value, mask: Value) -> list[Value]:
        b, dtype = self.b, node.args[0].dtype
        source.uses.add(None)
        first, length, field = self._find_first_record(node.args[1], node.attr)
        fits_padding = (b.width * length + 3 * (length > MAX_FIELD_COUNT)) * dtype.itemsize <= PADDING
        if mask.vector or not first or not (fits_padding or mask.text == "true"):
            return self._load_each_record(source, dtype, index, mask, node.attr)
        results = [b.packet_variable(literal(dtype, 0)) for _ in range(node.attr)]
        for is_full in b.either(TRUE if fits_padding and mask.text == "true" else self.is_full):
            if is_full:
                fields = interleaved_load.load_consecutive_records(
                    b, source.pointer, dtype, first, length, range(field, field + node.attr), mask
                )
            else:
                fields = self._load_each_record(source, dtype, index, mask, node.attr)
            for result, value in zip(results, fields, strict=True):
                result.set(value)
        return [result.get() for result in results]

    def _load_each_record(
        self, source: Memory, dtype: DType, index: Value, mask: Value, field_count: int
    ) -> list[Value]:
        b, mask = self.b, self.restrict_to_valid(mask)
        index = b.select(mask, index, literal(UINT32, 0))
        if dtype.bits == 32 and self.target.has("avx2") and b.lanes >= 8:
            fields = interleaved_load.load_records_inline(b, source.pointer, dtype, index, field_count)
        else:
            rows = b.allocate(f"[{MAX_FIELD_COUNT * b.width * dtype.itemsize} x i8]")
            count = 2 if field_count == 2 else MAX_FIELD_COUNT
            interleaved_load.fetch(b, rows, b.width, source.pointer, dtype, index, count)
            addresses = (b.offset(rows, dtype, word(i * b.width)) for i in range(field_count))
            fields = [access.load_packet(b, address, dtype) for address in addresses]
        return [b.select(mask, field, literal(dtype, 0)) for field in fields]

    def _find_first_record(self, index: Node, field_count: int) -> tuple[Value | None, int, int]:
        """If the lanes access consecutive records: the number of the first, their length, and the field."""
        start, field = memory.record_field(index)
        length = start.args[1].attr if start.op is ops.MUL and start.args[1].op is CONSTANT else 0
        is_within_record = field + field_count <= length <= MAX_RECORD_LENGTH
        return self.values[start.args[0]].first if is_within_record else None, length, field

    def scatter(self, node: Node, target: Memory, value: Any, index: Any, mask: Any) -> Memory:
        """A record has a tuple of values. A pair has tuples of indices and masks too."""
        b, dtype = self.b, node.dtype
        operator, unique = node.attr
        unique = unique and not node.flags
        target.uses.add(None if unique else operator)
        target.contended |= bool(operator and not unique)
        shared = FALSE if unique else self.shared
        key_mask = mask[0] if isinstance(mask, tuple) else mask
        mask = self.restrict_to_valid(key_mask)

        def update(values: Sequence[Value], start: Value) -> None:
            kind = scatter_reduce.Update(operator, dtype, len(values), b.lanes, self.target)
            kind.emit(b, [target.pointer], values, b.wide(start), mask, shared)

        if isinstance(index, tuple):
            some_apart, low, is_in_order = pairs.compare_indices(b, index[0], index[1], mask)
            for is_apart in b.either(some_apart):
                if is_apart:
                    update(value[:1], index[0])
                    update(value[1:], index[1])
                else:
                    update([b.select(is_in_order, *value), b.select(is_in_order, *value[::-1])], low)
        elif isinstance(value, tuple):
            is_plain = operator is None and key_mask.text == "true"
            first, length, field = self._find_first_record(node.args[2], len(value))
            for is_full in b.either(self.is_full if first and is_plain else FALSE):
                if first and is_full:
                    interleaved_load.store_consecutive_records(b, target.pointer, first, length, field, value)
                else:
                    update(value, index)
        elif operator is None:
            access.scatter(b, target.pointer, value, index, mask)
        elif index.first:
            for is_shared in b.either(shared):
                if is_shared:
                    update([value], index)
                else:
                    old = access.gather(b, target.pointer, dtype, index, mask)
                    access.scatter(b, target.pointer, self.combine(operator, old, value), index, mask)
        elif index.vector:
            self._pending_updates.add(target, operator, value, index, key_mask, mask, shared)
        else:
            with b.when(b.any(mask)):
                element = access.get_element_address(b, target.pointer, dtype, index)
                total = self.reduce_packet(operator, value, mask)
                for is_shared in b.either(shared):
                    access.update_element(
                        b, element, dtype, partial(self.combine, operator, y=total), is_shared
                    )
        return target

    def atomic(self, node: Node, target: Memory, index: Value, mask: Value, *values: Value) -> list[Any]:
        b, dtype = self.b, values[0].dtype
        mask = self.restrict_to_valid(mask)
        target.uses.add(None)
        found = Spilled(b, literal(dtype, 0))
        spilled = [Spilled(b, value) for value in values]
        if node.attr == "add" and not index.vector and dtype.is_integer:  # one atomic for the whole packet
            total = self.reduce_packet(ops.ADD, values[0], mask)
            with b.when(b.any(mask)):
                element = access.get_element_address(b, target.pointer, dtype, index)
                counter = b.variable(
                    b.value(f"atomicrmw add ptr {element}, {b.typed(total)} monotonic", dtype)
                )
                with access.iterate_lanes(b, mask) as lane:
                    found[lane] = current = counter.get()
                    counter.set(b.binary("add", current, spilled[0][lane]))
            return [target, found.packet()]

        def change(lane: Value, old: Value) -> Value:
            new = spilled[-1][lane]
            if node.attr == "compare_exchange":
                return b.select(self.combine(ops.EQ, old, spilled[0][lane]), new, old)
            return self.combine(ops.ADD, old, new) if node.attr == "add" else new

        target.contended = True
        indices = Spilled(b, index)
        for atomic in b.either(self.shared):
            with access.iterate_lanes(b, mask) as lane:
                element = access.get_element_address(b, target.pointer, dtype, indices[lane])
                found[lane] = access.update_element(b, element, dtype, partial(change, lane), atomic)
        return [target, found.packet()]
