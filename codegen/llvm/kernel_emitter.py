"""The function around a kernel's packets.

The lanes form rows (just one, unless the kernel reduces along an axis), and each call runs one chunk: some
rows by some columns. Each chunk leaves a partial result of each reduction, so the bits of a sum do not
depend on who ran which chunk. A row is walked in short strips, whose sums are added up separately to
keep rounding errors small, and a strip is walked in packets.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, UINT32, UINT64, DType
from codegen.ir.loops import Local
from codegen.ir.memory import INSIDE, NARROW_WIDTH, STRIDED, ViewKind
from codegen.ir.node import BUFFER, INDEX, SCALAR, Node, Op
from codegen.ir.ops import ADD
from codegen.ir.traversal import postorder
from codegen.kernel.instruction_scheduling import schedule_instructions
from codegen.kernel.kernel import Kernel
from codegen.llvm import access, status, transposed_tiles
from codegen.llvm.access import FALSE, TRUE, Memory, ReloadedMemory
from codegen.llvm.access_coalescing import group_accesses
from codegen.llvm.body import Body
from codegen.llvm.builder import Value, Variable, literal, word
from codegen.llvm.commands import KERNEL_PARAMETERS
from codegen.llvm.control_flow import exclude_lanes
from codegen.llvm.instruction_selection import emit_conversion, reduce_lanes
from codegen.llvm.target import Target
from codegen.llvm.uniform_table import UniformTable
from codegen.llvm.uniformity import MAX_WIDTH, MIN_LANES, Varies
from codegen.lowering.expand import lower_kernel
from codegen.lowering.primitives import AFFINE, STRIP_LIMIT, STRIP_START, VECTOR_OFFSET, VECTOR_START

_STRIP_PACKETS = 32
_MAX_POINTERS = 12  # in general-purpose registers
_MAX_LIGHT_OPERATIONS = 60  # operations
_MAX_STREAMS = 8  # more streaming stores at once than this overrun the write-combining buffers


class Header(NamedTuple):
    """The first words of the parameter block.

    Then come the addresses of the buffers and of the outputs; for each target, the address and the
    spacing of the other threads' own copies; and the scalars, a word each, floats as float64.
    """

    chunks: Any
    columns: Any
    rows: Any  # along the reduced axis; no chunk straddles a multiple of this
    chunk_columns: Any
    chunk_rows: Any
    chunks_across: Any
    chunks_down: Any
    segment: Any  # the lanes of `rows` rows, of which the last may be short
    streaming: Any
    stack: Any = 1  # how many rows a reduction down columns adds up in registers
    row_groups: Any = 1  # `chunks_down` in each segment
    chunk_groups: Any = 1  # how many of them one chunk has
    origin: Any = 0  # of a stage: the number of its first lane, which its outputs do not count
    continues: Any = 0  # of a stage: nonzero to add to the partial results of the columns
    shared: Any = 0
    scratch: Any = 0  # for local arrays
    scratch_spacing: Any = 0
    capacity: Any = 0  # of those that grow


def _find_row_extents(kernel: Kernel) -> list[int]:
    """If the kernel reads or writes a transposed view, the scalars whose product is the length of its rows.

    The next row then uses the same cache lines, so the lanes are best walked in tiles.
    """
    found = filter(None, map(transposed_tiles.find_row_lengths, kernel.nodes if kernel.axis == "all" else ()))
    return [length.attr for length in next(found, ())]


class KernelEmitter(Body):
    """A whole kernel as LLVM text, and what launching it needs to know."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self.tile_row = _find_row_extents(kernel)
        self._is_one_row = kernel.axis == "all" and not self.tile_row
        view_kinds = {node.attr for node in kernel.nodes if node.op is STRIDED}
        has_rows = kernel.axis != "all" or any(view_kinds)
        kernel, self.tile_columns = transposed_tiles.tile_gathers(kernel)
        is_plain = not (kernel.is_stage or kernel.has_one_lane or kernel.has_loops or self.tile_columns)
        has_slices = any(node.op is INSIDE for node in kernel.nodes)
        may_specialize = is_plain and self._is_one_row and not has_slices
        kernel = lower_kernel(kernel, target.features, may_specialize)
        self.kernel = kernel = kernel.replace_nodes(group_accesses(kernel.roots))
        self._max_affine_offset = next((node.args[2] for node in kernel.nodes if node.op is AFFINE), None)
        # The end of each row leaves part of a packet idle, which only a loop's latency outweighs.
        widest = MAX_WIDTH // 2 if has_rows and not kernel.has_loops else MAX_WIDTH
        if has_rows and (kernel.has_narrow_rows or ViewKind.NARROW_ROWS in view_kinds):
            widest = NARROW_WIDTH
        if self._max_affine_offset:  # a packet that touches the border of a grid runs the general code
            widest = max(target.vector_bytes // UINT32.itemsize, 2 * MIN_LANES)
        has_strip_limits = any(node.op is STRIP_LIMIT for node in kernel.nodes)
        self._has_strips = has_strip_limits or kernel.is_stage or not self._is_one_row
        needs_order = self._has_strips or self.tile_columns or self._max_affine_offset
        can_refill = not (
            needs_order or kernel.has_one_lane or any(x.op is VECTOR_START for x in kernel.nodes)
        )
        super().__init__(
            kernel.roots,
            target,
            widest,
            len(kernel.stores) if can_refill else None,
        )
        b = self.b
        self.targets: dict[int, Memory] = {}
        self.fixed_scratch = self.scratch_stride = 0  # bytes per thread
        # A strip's own values hold for one row only.
        self._stacks_rows = kernel.axis == "columns" and all(
            node.op is not STRIP_START for node in kernel.nodes
        )
        self._outputs = len(Header._fields) + len(kernel.buffers)
        self._copies = self._outputs + len(kernel.stores) + len(kernel.reduced)
        self._scalars = self._copies + 2 * len(kernel.targets)

        self.header = Header(*map(self._load_word, range(len(Header._fields))))
        self.shared = b.binary("icmp ne", self.header.shared, word(0))
        self._has_many_arrays = self._copies - len(Header._fields) > _MAX_POINTERS
        self._destinations = [self._get_memory(i) for i in range(self._outputs, self._copies)]
        if kernel.has_loops:
            self.enable_polling()
        self._uniforms = UniformTable(b, kernel, self.varies, self._scalars, target)
        b.lines.append(self.sections.setdefault(Varies.NEVER, []))
        self._emit_chunk(b.parameter("chunk"))
        self.source = b.module("kernel", KERNEL_PARAMETERS)

    def _load_word(self, number: int, dtype: DType = UINT64) -> Value:
        return access.load_element(self.b, self.b.offset("%parameters", UINT64, word(number)), dtype)

    def _load_pointer(self, number: int) -> str:
        return self.b.name(f"load ptr, ptr {self.b.offset('%parameters', UINT64, word(number))}")

    def _get_memory(self, number: int, padded: bool = True) -> Memory:
        if self._has_many_arrays:
            return ReloadedMemory(partial(self._load_pointer, number), padded)
        return Memory(self._load_pointer(number), padded)

    def _offset_bytes(self, pointer: str, count: Value) -> str:
        return self.b.offset(pointer, BOOL, count)

    def _get_lane_number(self, lane: Value) -> Value:
        number = self.b.binary("add", lane, self.header.origin) if self.kernel.is_stage else lane
        return self.b.convert("trunc", number, UINT32)

    def emit_leaf(self, node: Node) -> Any:
        b = self.b
        if node.op is INDEX:
            return self._lane_numbers
        if node.op is STRIP_START:
            return self._get_lane_number(self._strip_start)
        if node.op is VECTOR_OFFSET:
            return b.split(b.with_lanes(b.lanes).count_from(literal(UINT32, 0)))[0]
        if node.op is VECTOR_START:
            assert self._lane_numbers.first
            offset = b.value(f"mul i32 {b.lanes}, $", UINT32)
            offset = b.select(b.binary("icmp ult", offset, self._count), offset, literal(UINT32, 0))
            return b.binary("add", self._lane_numbers.first, offset)
        if node.op is SCALAR:
            if value := self._uniforms.load_parameter(node):
                return value
            passed = self._load_word(
                self._scalars + node.attr, FLOAT64 if node.dtype.is_float else node.dtype
            )
            return emit_conversion(b, passed, node.dtype)
        if node.attr not in self.kernel.targets:
            return self._get_memory(len(Header._fields) + node.attr, padded=node.op is BUFFER)
        pointer = self._load_pointer(len(Header._fields) + node.attr)
        at = self._copies + 2 * self.kernel.targets.index(node.attr)
        spacing = self._load_word(at + 1)
        before = b.binary("mul", spacing, b.value("sub i64 %thread, 1", UINT64))
        own = self._offset_bytes(self._load_pointer(at), before)
        has_own = b.binary("icmp ne", b.value(f"mul i64 {spacing.text}, %thread", UINT64), word(0))
        chosen = b.name(f"select i1 {has_own.text}, ptr {own}, ptr {pointer}")
        return self.targets.setdefault(node.attr, Memory(chosen))

    def store_uniform(self, node: Node, value: Any) -> Any:
        return self._uniforms.store(node, value)

    def allocate_local(self, dtype: DType, storage: Local) -> Memory:
        """Each thread's scratch has the fixed arrays upwards from its address, and the growing ones below."""
        b, header, row = self.b, self.header, self.b.width * dtype.itemsize
        with self.redirect_output(self.sections[Varies.NEVER]):
            before = b.value(f"mul i64 {header.scratch_spacing.text}, %thread", UINT64)
            start = b.binary("add", header.scratch, before)
            if storage.length is None:
                self.scratch_stride += row
                start = b.binary("sub", start, b.binary("mul", header.capacity, word(self.scratch_stride)))
                length = b.convert("trunc", header.capacity, UINT32)
            else:
                start = b.binary("add", start, word(self.fixed_scratch))
                length = literal(UINT32, storage.length)
                self.fixed_scratch += row * storage.length
            pointer = b.name(f"inttoptr i64 {start.text} to ptr")
        return Memory(pointer, length=length, grows=storage.length is None)

    def load_from_tile(self, node: Node, source: Memory, index: Value, stride: Value) -> Value:
        b = self.b
        with self.redirect_output(self.sections[Varies.NEVER]):
            tile = transposed_tiles.TileBuffer(b, node.dtype, self.tile_columns, self.allocate_local)
        return tile.load(self._packets.get(), source.pointer, index, stride, self._count, self.valid)

    def _emit_chunk(self, chunk: Value) -> None:
        b, header = self.b, self.header
        column_block = chunk if self._is_one_row else b.binary("urem", chunk, header.chunks_across)
        left = b.binary("mul", column_block, header.chunk_columns)
        right = b.intrinsic("umin", b.binary("add", left, header.chunk_columns), header.columns)
        totals = {
            i: self._create_total(i) for i, (_, axis) in enumerate(self.kernel.reductions) if axis == "all"
        }
        self._overwritten_end = right if self._is_one_row and self._has_strips else None
        if self._is_one_row:
            self._emit_strips(left, right, totals, None)
        else:
            first = b.binary("mul", b.binary("udiv", chunk, header.chunks_across), header.chunk_groups)
            end = b.intrinsic("umin", b.binary("add", first, header.chunk_groups), header.row_groups)
            with b.counting(first, end) as row_group:
                self._emit_row_group(row_group, column_block, left, right, totals)
        if totals:
            self._store_partials(totals, b.binary("add", chunk, b.binary("sub", header.chunks, word(1))))
            if not self.kernel.is_stage:
                self._finish_totals(totals)

    def _emit_row_group(
        self, row_group: Value, column_block: Value, left: Value, right: Value, totals: dict[int, Variable]
    ) -> None:
        """Up to `chunk_rows` rows of one segment, from the column `left` to `right`."""
        b, header = self.b, self.header
        segment = b.binary("mul", b.binary("udiv", row_group, header.chunks_down), header.segment)
        segment_end = b.binary("add", segment, header.segment)
        top = b.binary("mul", b.binary("urem", row_group, header.chunks_down), header.chunk_rows)
        bottom = b.intrinsic("umin", b.binary("add", top, header.chunk_rows), header.rows)
        first_row = b.select(b.binary("icmp eq", header.continues, word(0)), top, bottom)
        stack = header.stack if self._stacks_rows else word(1)
        if self.kernel.axis == "rows" and self.kernel.stores:
            rows_end = b.intrinsic(
                "umin", b.binary("add", segment, b.binary("mul", bottom, header.columns)), segment_end
            )
            self._overwritten_end = b.select(
                b.binary("icmp eq", header.chunks_across, word(1)), rows_end, word(0)
            )
        with b.counting(top, bottom, stack) as row:
            self._depth = b.intrinsic("umin", stack, b.binary("sub", bottom, row))
            origin = b.binary("add", segment, b.binary("mul", row, header.columns))
            shift = b.binary("sub", b.binary("mul", row_group, header.columns), origin)
            row_totals = self._create_accumulators("rows")
            start = b.binary("add", origin, left)
            end = b.intrinsic("umin", b.binary("add", origin, right), segment_end)
            self._emit_strips(start, end, totals | row_totals, (shift, b.binary("icmp eq", row, first_row)))
            index = b.binary("add", b.binary("mul", row, header.chunks_across), column_block)
            self._store_partials(row_totals, index)

    def _finish_totals(self, totals: dict[int, Variable]) -> None:
        """The partial results are the leaves of a heap. Whoever stores the last one sums up to its root."""
        b, last = self.b, self.b.binary("sub", self.header.chunks, word(1))
        counter = b.offset("%status", UINT64, word(status.CHUNKS_DONE))
        done = b.value(f"atomicrmw add ptr {counter}, i64 1 acq_rel", UINT64)
        is_due = b.both(b.binary("icmp eq", done, last), b.binary("icmp ne", last, word(0)))
        with b.when(is_due), b.counting(word(0), last) as step:
            parent = b.binary("sub", b.binary("sub", last, word(1)), step)
            children = [b.binary("add", b.binary("shl", parent, word(1)), word(k)) for k in (1, 2)]
            for i in totals:
                dtype = self.kernel.reduced[i].dtype
                pair = [access.load_element(b, self._locate_partial(i, child), dtype) for child in children]
                access.store_element(
                    b, self._locate_partial(i, parent), self.combine(self._get_operator(i), *pair)
                )

    def _get_operator(self, reduction: int) -> Op:
        return self.kernel.reductions[reduction][0]

    def _create_accumulator(self, reduction: int) -> Variable:
        identity = self.identity(self._get_operator(reduction), self.kernel.reduced[reduction].dtype)
        return self.b.variable(self.b.wide(identity))

    def _create_total(self, reduction: int) -> Variable:
        """The accumulator of a whole chunk. It takes hundreds of strips, too many for a float32 sum."""
        if self._get_operator(reduction) is ADD and self.kernel.reduced[reduction].dtype is FLOAT32:
            return self.b.variable(self.b.wide(self.identity(ADD, FLOAT64)))
        return self._create_accumulator(reduction)

    def _create_accumulators(self, axis: str) -> dict[int, Variable]:
        return {
            i: self._create_accumulator(i)
            for i, (_, along) in enumerate(self.kernel.reductions)
            if along == axis
        }

    def _locate_partial(self, reduction: int, index: Value) -> str:
        pointer = self._destinations[len(self.kernel.stores) + reduction].pointer
        return self.b.offset(pointer, self.kernel.reduced[reduction].dtype, index)

    def _store_partials(self, totals: dict[int, Variable], index: Value) -> None:
        for i, total in totals.items():
            where = self._locate_partial(i, index)
            result = reduce_lanes(self.b, self._get_operator(i), total.get())
            access.store_element(self.b, where, emit_conversion(self.b, result, self.kernel.reduced[i].dtype))

    def _emit_strips(
        self, start: Value, end: Value, totals: dict[int, Variable], columns: tuple[Value, Value] | None
    ) -> None:
        """`columns` says how far the partial results lie from the lanes, and whether this row starts them."""
        b = self.b
        index, again = b.variable(start), b.variable(TRUE)
        self._packets = b.variable(word(0))  # of this row, so far
        affine_end = b.variable(start)  # of the latest affine strip
        with b.repeat(again):
            self._strip_start = index.get()
            b.lines.append(self.sections.setdefault(Varies.BY_STRIP, []))
            longest = b.binary("add", self._strip_start, word(_STRIP_PACKETS * b.width))
            limit = b.variable(b.intrinsic("umin", longest, end) if totals else end)
            shortening: list[Any] = []
            b.lines.append(shortening)
            strip_end = limit.get()
            sums = {i: self._create_accumulator(i) for i in totals}
            if None in self.suspensions:
                self._refill_packets(self._strip_start, strip_end, sums)
            elif self._max_affine_offset:
                strip_end = self._emit_either_form(self._max_affine_offset, strip_end, affine_end, sums)
            else:
                with b.counting(self._strip_start, strip_end, b.width) as first:
                    self._emit_packet(first, strip_end, sums, columns)
                    if self.tile_columns:
                        self._packets.set(b.binary("add", self._packets.get(), word(1)))
            for i, total in totals.items():
                total.set(
                    self.combine(
                        self._get_operator(i), total.get(), emit_conversion(b, sums[i].get(), total.dtype)
                    )
                )
            index.set(strip_end)
            # A loop even where there is one strip: without it, long kernels compile five times as slowly.
            again.set(b.binary("icmp ult", strip_end, end))
        with self.redirect_output(shortening):
            for count in dict.fromkeys(self.strip_limits):
                row_end = b.binary("add", self._strip_start, b.convert("zext", count, UINT64))
                limit.set(b.intrinsic("umin", limit.get(), row_end))

    def _emit_either_form(
        self, max_offset: Node, end: Value, affine_end: Variable, sums: dict[int, Variable]
    ) -> Value:
        """Run the whole packets before `end` that are affine, or else some general ones. Return their end."""
        b, start, whole_packets = self.b, self._strip_start, word(2**64 - self.b.width)
        self.emit(schedule_instructions([max_offset]))
        count = b.binary("add", b.convert("zext", self.values[max_offset], UINT64), word(1))
        count = b.binary("and", b.intrinsic("umin", count, b.binary("sub", end, start)), whole_packets)
        # The longer no strip has been affine, the less often it is tested.
        backoff = b.binary("lshr", b.binary("sub", start, affine_end.get()), word(2))
        general_count = b.binary("add", b.binary("and", backoff, whole_packets), word(b.width))
        is_affine = b.binary("icmp ne", count, word(0))
        end = b.intrinsic("umin", b.binary("add", start, b.select(is_affine, count, general_count)), end)
        affine_end.set(b.select(is_affine, end, affine_end.get()))
        for self.is_affine in b.either(is_affine):
            needed = postorder(
                self.kernel.roots, lambda x: (x.args[self.is_affine],) if x.op is AFFINE else x.args
            )
            self.skipped = set(self.kernel.nodes).difference(needed)
            with b.counting(start, end, b.width) as first:
                self._emit_packet(first, end, sums, None)
        return end

    def _refill_packets(self, start: Value, end: Value, sums: dict[int, Variable]) -> None:
        """Run one packet repeatedly. Each time, the lanes that have not paused take the next elements."""
        b, kernel, paused = self.b, self.kernel, self.paused_masks[self.suspensions[None].node]
        indices, next_lane, again = access.Spilled(b, literal(UINT32, 0)), b.variable(start), b.variable(TRUE)
        with b.repeat(again):
            free = b.binary("xor", paused.get(), TRUE)
            with access.iterate_lanes(b, free) as lane:
                indices[lane] = b.convert("trunc", next_lane.get(), UINT32)
                next_lane.set(b.intrinsic("umin", b.binary("add", next_lane.get(), word(1)), end))
            self._lane_numbers = indices.packet()
            is_inside = b.binary("icmp ult", self._lane_numbers, b.convert("trunc", end, UINT32))
            self.valid = exclude_lanes(b, is_inside, paused.get())
            self.emit(self.block)
            for destination, node in zip(self._destinations, kernel.stores, strict=False):
                access.scatter(b, destination.pointer, self.values[node], self._lane_numbers, self.valid)
            self._accumulate(sums, self.valid)
            again.set(b.binary("or", b.binary("icmp ult", next_lane.get(), end), b.any(paused.get())))

    def _accumulate(self, sums: dict[int, Variable], mask: Value) -> None:
        for i, total in sums.items():
            operator, value = self._get_operator(i), self.values[self.kernel.reduced[i]]
            total.set(self.combine(operator, total.get(), self.combine_vectors(operator, value, mask)))

    def _emit_packet(
        self, first: Value, end: Value, sums: dict[int, Variable], columns: tuple[Value, Value] | None
    ) -> None:
        b = self.b
        left = b.binary("sub", end, first)
        is_full = TRUE if self.is_affine else b.binary("icmp uge", left, word(b.width))
        self._count = b.convert("trunc", b.intrinsic("umin", left, word(b.width)), UINT32)
        valid = b.binary("icmp slt", b.count_from(literal(UINT32, 0)), self._count)
        valid.is_within_valid = True
        stacked = {
            i: b.packet_variable(total.get()) for i, total in self._create_accumulators("columns").items()
        }
        with b.counting(word(0), self._depth) if self._stacks_rows else nullcontext(word(0)) as row:
            lane = b.binary("add", first, b.binary("mul", row, self.header.columns))
            self._lane_numbers = b.count_from(self._get_lane_number(lane))
            for is_interior in b.either(self._is_inside_all_slices(is_full)):
                self.is_interior, self.valid = is_interior, TRUE if is_interior or self.is_affine else valid
                self.is_full = TRUE if is_interior else is_full
                if self._stores_eagerly:
                    for destination, node in zip(self._destinations, self.kernel.stores, strict=False):
                        self.on_computed.setdefault(node, []).append(
                            partial(self._store_now, destination, lane)
                        )
                self.emit(self.block)
                self._store_results(lane, self.is_full, sums, stacked)
        if stacked and columns:
            self._add_to_columns(stacked, b.binary("add", first, columns[0]), columns[1], is_full)

    @property
    def _stores_eagerly(self) -> bool:
        """Whether results are stored as they are computed. Many would otherwise be spilled until the end."""
        return len(self.kernel.stores) > _MAX_STREAMS and not self._has_strips

    def _store_now(self, destination: Memory, first: Value, value: Value) -> None:
        access.store_packet(self.b, self.b.offset(destination.pointer, value.dtype, first), value)

    def _is_inside_all_slices(self, is_full: Value) -> Value:
        """Whether a packet can do without masks, where those are much of the work."""
        b, kernel = self.b, self.kernel
        bounds = [arg for node in kernel.nodes if node.op is INSIDE for arg in node.args]
        if not bounds or kernel.has_loops or kernel.operation_count > _MAX_LIGHT_OPERATIONS * len(bounds):
            return FALSE
        self.emit(schedule_instructions(bounds))
        for coordinate, extent in zip(*(map(self.values.get, bounds[i::2]) for i in (0, 1)), strict=True):
            if coordinate.first:
                coordinate, extent = (
                    coordinate.first,
                    b.intrinsic("usub.sat", extent, literal(UINT32, b.width - 1)),
                )
            is_outside = b.any(b.binary("icmp uge", coordinate, extent))
            is_full = b.both(is_full, b.binary("xor", is_outside, TRUE))
        return is_full

    def _store_results(
        self, first: Value, is_full: Value, sums: dict[int, Variable], stacked: dict[int, Variable]
    ) -> None:
        """Store a packet's results, and add them to the reductions."""
        b, kernel = self.b, self.kernel
        stores = [
            (b.offset(destination.pointer, node.dtype, first), self.values[node])
            for destination, node in zip(self._destinations, kernel.stores, strict=False)
            if not self._stores_eagerly
        ]
        # A mask would spread to the loads and slow them, which matters where little else is done.
        for full in b.either(is_full) if sums and kernel.operation_count < _MAX_LIGHT_OPERATIONS else [False]:
            self._accumulate(sums, TRUE if full else self.valid)
        for i, total in stacked.items():
            total.set(self.combine(self._get_operator(i), total.get(), self.values[kernel.reduced[i]]))
        if stores:
            self._store(stores, self._may_store_whole(first, is_full))

    def _may_store_whole(self, first: Value, is_full: Value) -> Value:
        """Masked stores are slow on AMD. A packet may overhang into lanes that this call stores later."""
        if self._overwritten_end is None or is_full is TRUE:
            return is_full
        packet_end = self.b.binary("add", first, word(self.b.width))
        return self.b.binary("or", is_full, self.b.binary("icmp ule", packet_end, self._overwritten_end))

    def _add_to_columns(
        self, stacked: dict[int, Variable], index: Value, is_first: Value, is_full: Value
    ) -> None:
        """Combine a packet with the partial results from `index` on, unless it is the first to reach them."""
        stores = []
        for i, total in stacked.items():
            operator, where = self._get_operator(i), self._locate_partial(i, index)
            stored = access.load_packet(self.b, where, total.dtype)
            so_far = self.b.select(is_first, self.identity(operator, total.dtype), stored)
            stores.append((where, self.combine(operator, so_far, total.get())))
        self._store(stores, is_full)

    def _store(self, stores: Sequence[tuple[str, Value]], is_full: Value) -> None:
        b = self.b
        has_strips = self._has_strips  # what overhangs a strip belongs to another
        may_stream = not has_strips and len(stores) <= _MAX_STREAMS and not self.kernel.has_loops
        is_streaming = b.binary("icmp ne", self.header.streaming, word(0)) if may_stream else FALSE
        for full in b.either(is_full if has_strips else TRUE):
            for streaming in b.either(is_streaming):
                for where, value in stores:
                    access.store_packet(b, where, value, TRUE if full else self.valid, streaming)
