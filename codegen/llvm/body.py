"""The code for one packet: values, checks and loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, UINT32, UINT64, DType
from codegen.ir.loops import COMMON_BOUND, LOOP, RESULT
from codegen.ir.native import Native
from codegen.ir.node import CONSTANT, Node, Op
from codegen.ir.traversal import postorder
from codegen.kernel.instruction_scheduling import Block, schedule_instructions
from codegen.llvm import (
    access,
    access_coalescing,
    index_error,
    local_arrays,
    permute_gather,
    status,
    transposed_tiles,
    x86,
)
from codegen.llvm.access import TRUE, Memory
from codegen.llvm.builder import Builder, Value, literal
from codegen.llvm.control_flow import ControlFlow
from codegen.llvm.instruction_selection import emit_instruction
from codegen.llvm.interleaved_load import MAX_FIELD_COUNT
from codegen.llvm.native import Calls
from codegen.llvm.packet import Packet
from codegen.llvm.register_pressure import reduce_register_pressure
from codegen.llvm.suspension import choose_suspensions
from codegen.llvm.target import Target
from codegen.llvm.uniformity import Varies, analyze_uniformity, choose_packet_shape
from codegen.lowering.primitives import (
    AFFINE,
    CONVERT,
    LOOKUP,
    RELATIVE,
    SLOW_PATH_CALL,
    STRIP_LIMIT,
    Subroutine,
)


class Body(ControlFlow):
    """Emits the nodes of a lowered graph. A subclass supplies the frame around them, and the leaves."""

    def __init__(
        self, roots: Sequence[Node], target: Target, widest: int, store_count: int | None = None
    ) -> None:
        """`store_count` is given if the subclass can refill the lanes of the top level."""
        self.order = order = postorder(roots)
        varies = analyze_uniformity(order)
        self.block = schedule_instructions(roots, reorder=partial(reduce_register_pressure, varies))
        self.suspensions, self.varies = choose_suspensions(self.block, roots, order, varies, store_count)
        lanes, parts = choose_packet_shape(self.block, self.varies, target, widest)
        b = Builder(lanes, min(parts, 2) if self.suspensions else parts, target.get_mask_bits(lanes))
        super().__init__(
            b, target, permute_gather.classify_indices(order, self.varies, None in self.suspensions)
        )
        self.sections = {}
        self.is_interior = False  # whether all lanes are known to be inside all boxes
        self.is_affine = False  # whether AFFINE nodes take their specialized form
        self.skipped: set[Node] = set()  # what only their other form needs
        self.strip_limits: list[Value] = []
        self.subroutines: dict[str, tuple[Subroutine, tuple[DType, ...]]] = {}
        self.calls = Calls()
        self.on_computed: dict[Node, list[Callable[[Value], None]]] = {}
        self._argument_slots: list[str] = []

    def emit_leaf(self, node: Node) -> Any:
        raise NotImplementedError

    def load_from_tile(self, node: Node, source: Memory, index: Value, stride: Value) -> Value:
        raise NotImplementedError

    def emit(self, block: Block) -> None:
        for node in block.nodes:
            if node in self.skipped:
                continue
            if node.op in _ORDERED and self._may_observe_updates(node):
                self.flush_updates()
            section = self.sections.get(self.varies[node])
            if section is None:
                self.values[node] = self._emit_node(node, block)
            elif node not in self.values:
                with self.redirect_output(section):
                    self.values.maps[-1][node] = self.store_uniform(node, self._emit_node(node, block))
            for callback in self.on_computed.pop(node, ()):
                callback(self.values[node])
        self.flush_updates()

    @staticmethod
    def _may_observe_updates(node: Node) -> bool:
        """Whether deferred scatter-reductions must be applied first: a body has its own scope and mask."""
        if node.op is LOOP:
            return True
        source = node.args[0]
        return source.op is memory.SCATTER and not memory.commute(source, node)

    def store_uniform(self, node: Node, value: Any) -> Any:
        """`value`, which a subclass may keep in memory rather than in a register."""
        return value

    def _emit_node(self, node: Node, block: Block) -> Any:
        op = node.op
        if op is CONSTANT:
            return literal(node.dtype, node.attr)
        if op is LOOP:
            return self.emit_loop(node, block)
        if op is memory.LOCAL:
            return None  # each writer makes its own
        if op is AFFINE:
            value = self.values[node.args[self.is_affine]]
            return value if node.dtype is BOOL else self.b.wide(value)
        if not node.args:
            return self.emit_leaf(node)
        operands = self.operands(node, block)
        if op in _SPECIAL:
            return _SPECIAL[op](self, node, *operands)
        if isinstance(op, Native):
            return self._emit_native_call(node, op, *operands)
        result = emit_instruction(self.b, op, node.dtype, operands)
        if result.vector and node.dtype.bits == 32 and node.dtype.is_integer:
            result.first = self._find_first_lane(node, operands)
            result.relative = self._find_relative_form(node, operands)
        return result

    def _find_first_lane(self, node: Node, operands: list[Value]) -> Value | None:
        """Adding a uniform value, or changing signedness, leaves lanes that count up counting up."""
        counting = [i for i, x in enumerate(operands) if x.vector]
        keeps = node.op in (ops.ADD, ops.BITCAST, CONVERT) or (node.op is ops.SUB and counting == [0])
        if keeps and len(counting) == 1 and operands[counting[0]].first:
            return emit_instruction(self.b, node.op, node.dtype, [x.first or x for x in operands])
        return None

    def _find_relative_form(self, node: Node, operands: list[Value]) -> tuple[Value, int | Value] | None:
        """That of lanes that count up, times a small constant; or an operand's, shifted by a scalar."""
        if node.op is ops.MUL and node.args[1].op is CONSTANT and (first := operands[0].first):
            is_small = 1 < (step := node.args[1].attr) <= MAX_FIELD_COUNT
            return (self.b.binary("mul", first, operands[1]), step) if is_small else None
        varying = [x for x in operands if x.vector]
        is_shift = node.op is ops.ADD or (node.op is ops.SUB and operands[0].vector)
        if is_shift and len(varying) == 1 and varying[0].relative:
            first, offsets = varying[0].relative
            scalars = [first if x.vector else x for x in operands]
            return emit_instruction(self.b, node.op, node.dtype, scalars), offsets
        return None

    # Failures

    def _find_lanes_beyond(self, index: Value, mask: Value, size: Value) -> Value:
        """The active lanes whose index is not below `size`. Negative ones count as huge."""
        b = self.b
        if index.dtype.bits < 32:
            index = emit_instruction(b, CONVERT, UINT32, [index])
        limit = b.convert("zext", size, UINT64) if index.dtype.bits == 64 else size
        outside = b.both(b.binary("icmp uge", index, limit), mask)
        return self.restrict_to_valid(outside) if outside.vector else outside

    def _emit_check(self, node: Node, index: Value, mask: Value, size: Value, site: Value) -> Value:
        b, limit = self.b, size
        if index.dtype.kind == "i" and index.dtype.bits < 64:
            limit = b.intrinsic("umin", size, literal(UINT32, 1 << 31))  # so that negatives always fail
        outside = self._find_lanes_beyond(index, mask, limit)
        with b.when(b.any(outside), unlikely=True):
            index_error.report(b, index, outside, size, site)
        return mask

    # Local arrays

    @property
    def _storage_mask(self) -> Value:
        """The lanes whose local arrays may be overwritten: a paused lane still needs its own."""
        return self.valid if self.suspensions else TRUE

    def fill_local(self, array: Memory, dtype: DType, value: Value) -> None:
        local_arrays.fill(self.b, array, dtype, value, self._storage_mask)

    def copy_local(self, target: Memory, source: Memory, dtype: DType, mask: Value | None = None) -> None:
        local_arrays.copy(self.b, target, source, dtype, mask or self._storage_mask)

    def _read(self, node: Node, array: Memory | None, index: Value, mask: Value) -> Value:
        if array is None:
            return self.b.wide(literal(node.dtype, 0))
        mask = self.restrict_to_valid(mask) if index.vector else mask
        return local_arrays.read(self.b, array, node.dtype, index, mask)

    def _write(self, node: Node, array: Memory, value: Value, index: Value, mask: Value) -> Memory:
        b, operator = self.b, node.attr[1].operator
        if array.grows and array.length:
            overflows = b.any(self._find_lanes_beyond(index, mask, array.length))
            with b.when(overflows, unlikely=True), index_error.stop_launch(b, status.CAPACITY_EXCEEDED):
                pass
        if operator:
            value = self.combine(operator, self._read(node, array, index, mask), value)
        local_arrays.write(
            b,
            array,
            value,
            index,
            self.restrict_to_valid(mask) if index.vector or self.suspensions else mask,
        )
        return array

    # The rest

    def _emit_inside(self, node: Node, *bounds: Value) -> Value:
        if self.is_interior and self.varies[node] is Varies.BY_LANE:  # others serve the border's packets too
            return TRUE
        return reduce(self.b.both, map(partial(self.b.binary, "icmp ult"), bounds[::2], bounds[1::2]))

    def _emit_relative(self, node: Node, base: Value, offsets: Value) -> Value:
        index = self.b.binary("add", base, offsets)
        index.relative = base, offsets
        return index

    def _limit_strip(self, node: Node, value: Value, count: Value) -> Value:
        self.strip_limits.append(count)
        return value

    def _emit_native_call(self, node: Node, op: Native, mask: Value, *operands: Value) -> Value:
        if self.varies[node] is Varies.BY_LANE:
            mask = self.b.wide(self.b.both(mask, self.b.both(self.valid, self.active)))
        return self.calls.emit(self.b, op, mask, operands)

    def _get_argument_slot(self, number: int) -> str:
        """Stack memory for a packet, which all slow-path calls share."""
        if number == len(self._argument_slots):
            self._argument_slots.append(self.b.allocate(f"[{self.b.width} x i64]"))
        return self._argument_slots[number]

    def _emit_slow_path_call(self, node: Node, mask: Value, usual: Value, *operands: Value) -> Value:
        b, by_lane = self.b, self.varies[node] is Varies.BY_LANE
        dtypes = tuple(x.dtype for x in operands)
        name = ".".join(["slow", node.attr.name, *(dtype.name for dtype in dtypes)])
        self.subroutines[name] = node.attr, dtypes
        result = b.packet_variable(usual) if by_lane else b.variable(usual)
        needed = b.both(mask, b.both(self.valid, self.active)) if by_lane else mask
        with b.when(b.any(needed), unlikely=True):
            addresses = [self._get_argument_slot(i) for i in range(1 + len(operands))]
            for address, operand in zip(addresses[1:], operands, strict=True):
                access.store_packet(b, address, operand)
            b.emit("  " + b.call(name, "void", *(f"ptr {x}" for x in addresses), f"i64 {b.width}"))
            slow = (access.load_packet if by_lane else access.load_element)(b, addresses[0], usual.dtype)
            result.set(b.select(mask, slow, usual))
        return result.get()


_ORDERED = {
    LOOP,
    memory.GATHER,
    memory.SCATTER,
    memory.ATOMIC,
    access_coalescing.RECORD,
    access_coalescing.PAIR,
}
_SPECIAL: dict[Op, Callable[..., Any]] = {
    RESULT: Body.get_result,
    COMMON_BOUND: Body.get_common_bound,
    memory.CHECK: Body._emit_check,
    memory.INSIDE: Body._emit_inside,
    memory.GATHER: Packet.gather,
    transposed_tiles.TILED_GATHER: lambda body, *operands: body.load_from_tile(*operands),
    access_coalescing.RECORD: Packet.record,
    access_coalescing.PAIR: Packet.pair,
    access_coalescing.TUPLE: lambda body, node, *values: values,
    memory.SCATTER: Packet.scatter,
    memory.ATOMIC: Packet.atomic,
    memory.READ: Body._read,
    memory.WRITE: Body._write,
    RELATIVE: Body._emit_relative,
    STRIP_LIMIT: Body._limit_strip,
    SLOW_PATH_CALL: Body._emit_slow_path_call,
    LOOKUP: lambda body, node, index: x86.emit_lookup(body.b, node.attr, index),
}
