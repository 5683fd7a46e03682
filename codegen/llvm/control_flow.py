"""Emitting loops and branches, and suspending lanes in them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, UINT64
from codegen.ir.loops import RESULT, Loop
from codegen.ir.node import Node
from codegen.kernel.bufferization import Bufferization
from codegen.kernel.instruction_scheduling import Block
from codegen.llvm import access, status
from codegen.llvm.access import FALSE, TRUE
from codegen.llvm.builder import Builder, Lines, Value, Variable, literal, word
from codegen.llvm.packet import Packet
from codegen.llvm.suspension import Suspension
from codegen.llvm.uniformity import Varies
from codegen.passes.branch_conversion import UNMASKED

_POLL_INTERVAL = 1 << 24  # operations between two checks for a signal: some milliseconds
_SHARE_BITS = 6  # of a fixed-point fraction

# A suspension point, its paused lanes, and those with the new ones.
Resumption = tuple[Suspension, Value, Value]


class ControlFlow(Packet, Bufferization):
    """The part of the emitter that handles LOOP nodes. A subclass emits the other nodes."""

    varies: dict[Node, Varies]
    suspensions: Mapping[Node | None, Suspension]
    order: Sequence[Node]
    sections: dict[Varies, Lines]  # for what is computed less often than once per packet

    active = TRUE  # the execution mask of the innermost loop
    _poll_countdown: Variable | None = None

    def emit(self, block: Block) -> None:
        raise NotImplementedError

    def copy_local(self, target: Any, source: Any, dtype: Any, mask: Value | None = None) -> None:
        raise NotImplementedError

    @contextmanager
    def redirect_output(self, lines: Lines) -> Iterator[None]:
        outer, self.b.lines = self.b.lines, lines
        yield
        self.b.lines = outer

    @cached_property
    def _used_results(self) -> set[tuple[Node, int]]:
        return {(node.args[0], node.attr[0]) for node in self.order if node.op is RESULT}

    @cached_property
    def paused_masks(self) -> dict[Node, Variable]:
        """The lanes that have paused at each suspension point."""
        return {point.node: self._create_persistent(FALSE) for point in self.suspensions.values()}

    def _create_persistent(self, initial: Value) -> Variable:
        """A variable that lasts for a whole call of the kernel, as a paused lane outlasts enclosing loops."""
        with self.redirect_output(self.sections[Varies.NEVER]):
            return self.b.packet_variable(initial)

    def emit_loop(self, node: Node, block: Block) -> list[Any]:
        """The results of a LOOP node."""
        emit = self._emit_branch if node.attr == UNMASKED else self._emit_iterations
        if node not in self.paused_masks:
            return emit(node, block, None)
        b, paused = self.b, self.paused_masks[node].get()
        owner, point = next(item for item in self.suspensions.items() if item[1].node is node)
        for live in point.live:
            self.values[live] = self._restore(self.values[live], paused)
        occupied = b.binary("or", self.valid, paused)
        results = emit(node, block, (point, paused, occupied))
        self.valid = exclude_lanes(b, occupied, self.paused_masks[node].get())
        if owner:
            self.active = self.values[owner.args[0]] = self.valid
        return results

    def _restore(self, value: Any, paused: Value) -> Any:
        """`value`, but in the `paused` lanes what it was when they paused."""
        if isinstance(value, (list, tuple)):
            return type(value)(self._restore(item, paused) for item in value)
        value = value.get() if isinstance(value, Variable) else value
        if not isinstance(value, Value) or not value.vector:
            return value
        saved = self._create_persistent(literal(value.dtype, 0))
        saved.set(restored := self.b.select(paused, saved.get(), value))
        return restored

    def _emit_branch(self, node: Node, block: Block, resumption: Resumption | None) -> list[Any]:
        """Run the body if any lane needs it. It only computes values, which other lanes then ignore."""
        b, parts, outer = self.b, Loop.of(node), (self.values, self.valid, self.active)
        inputs = [self.values[initial] for initial in parts.initial]
        results = {}
        for i, state in enumerate(parts.states):
            if (node, i) in self._used_results:
                by_lane = Varies.BY_LANE in (self.varies[node], self.varies[state])
                results[i] = (b.packet_variable if by_lane else b.variable)(inputs[i])
        needed = inputs[0]
        if resumption:
            self.valid = self.active = occupied = resumption[2]
            needed = b.both(needed, occupied)
            doubled = b.binary("shl", count_lanes(b, needed), word(1))
            is_taken = b.binary("icmp uge", doubled, count_lanes(b, occupied))
            self.paused_masks[node].set(b.both(needed, b.binary("xor", is_taken, TRUE)))
        elif needed.vector:
            is_taken = b.any(b.both(needed, self.valid if self.active is TRUE else self.active))
        else:
            is_taken = needed
        self.values = self.values.new_child(dict(zip(parts.states, inputs, strict=True)))
        with b.when(is_taken):
            self.emit(block.bodies[node])
            for i, result in results.items():
                result.set(self.values[parts.next_state[i]])
        self.values, self.valid, self.active = outer
        return [results.get(i) for i in range(len(inputs))]

    def _emit_iterations(self, node: Node, block: Block, resumption: Resumption | None) -> list[Any]:
        """Lanes that have left keep computing. Only results and memory accesses need their mask."""
        b, parts, outer = self.b, Loop.of(node), (self.values, self.valid, self.active)
        diverges = self.varies[node] is Varies.BY_LANE
        states, results = self._initialize_states(node, block, resumption)
        again = states[0]
        if resumption:
            point, _, self.valid = resumption
            kept_share = word(round((1 - point.finished_share) * (1 << _SHARE_BITS)))
            kept = b.binary("mul", count_lanes(b, states[0].get()), kept_share)
            # At least one lane must finish before the others pause.
            limit = b.binary("lshr", b.intrinsic("usub.sat", kept, word(1)), word(_SHARE_BITS))
            again = b.variable(TRUE)
        inner = self.suspensions.get(node)
        self.values = self.values.new_child()
        with b.when(b.any(states[0].get())), b.repeat(again):
            if not parts.is_branch:
                self.poll(word((len(block.bodies[node].nodes) + 4) * b.parts))
            for i, state in enumerate(parts.states):
                self.values[state] = states[i].get() if i in states else results[i]
            if diverges:
                self.active = self.values[parts.states[0]]
                self.active.is_within_valid = True
            if inner:
                self.valid = self.active = exclude_lanes(b, self.active, self.paused_masks[inner.node].get())
            self.values[parts.states[0]] = self.active if diverges else TRUE
            self.emit(block.bodies[node])
            active = self.values[parts.states[0]]
            for move in self.list_back_copies(parts, results):
                self.copy_local(*move, active)
            for i, variable in states.items():
                value = self.values[parts.next_state[i]]
                if i == 0:
                    value = value if parts.is_branch else b.both(value, active)
                    variable.set(
                        b.binary("or", value, self.paused_masks[inner.node].get()) if inner else value
                    )
                    continue
                is_masked = inner or (node, i) in self._used_results
                if results[i] is not variable or not is_masked:
                    variable.set(value)
                if is_masked:
                    results[i].set(b.select(active, value, results[i].get()))
            if resumption:
                again.set(b.binary("icmp ugt", count_lanes(b, states[0].get()), limit))
        if resumption:
            self.paused_masks[node].set(states[0].get())
        self.values, self.valid, self.active = outer
        return results

    def _initialize_states(
        self, node: Node, block: Block, resumption: Resumption | None
    ) -> tuple[dict[int, Variable], list[Any]]:
        """The variables of the states that have a value for each lane, and the storage of each result."""
        b, parts = self.b, Loop.of(node)
        diverges = self.varies[node] is Varies.BY_LANE
        states: dict[int, Variable] = {}
        results: list[Any] = []
        for i, (state, initial) in enumerate(zip(parts.states, parts.initial, strict=True)):
            if state.attr != "lanes":
                results.append(self.writable(node, len(parts.states) + i, block))
                continue
            value = self.values[initial]
            if i == 0 and diverges:
                value = b.both(value, self.valid if self.active is TRUE else self.active)
            by_lane = self.varies[state] is Varies.BY_LANE
            if resumption:
                states[i] = self._create_persistent(literal(state.dtype, 0))
                states[i].set(b.select(resumption[1], states[i].get(), value))
            else:
                states[i] = b.packet_variable(value) if by_lane else b.variable(value)
            needs_own = diverges and not by_lane and (node, i) in self._used_results
            results.append(b.packet_variable(value) if needs_own else states[i])
        return states, results

    def get_result(self, node: Node, results: list[Any]) -> Any:
        """The value of a RESULT node."""
        result = results[node.attr[0]]
        return result.get() if isinstance(result, Variable) else result

    def get_common_bound(self, node: Node, count: Value) -> Value:
        """The value of a COMMON_BOUND node."""
        live = self.b.both(self.valid, self.active)
        return self.reduce_packet(ops.MAXIMUM, count, live) if count.vector else count

    def poll(self, instructions: Value) -> None:
        """Count work, and after some milliseconds of it return if the launch has been interrupted."""
        b = self.b
        if self._poll_countdown is None:
            return
        left = b.binary("sub", self._poll_countdown.get(), instructions)
        self._poll_countdown.set(left)
        with b.when(b.binary("icmp slt", left, word(0)), unlikely=True):
            self._poll_countdown.set(word(_POLL_INTERVAL))
            poll = b.name(f"load ptr, ptr {b.offset('%status', UINT64, word(status.POLL))}")
            can_poll = b.value(f"icmp ne ptr {poll}, null", BOOL)  # a short launch bypasses the pool
            with b.when(can_poll), b.when(b.value(f"call i1 {poll}(ptr %status, i64 %thread)", BOOL)):
                b.leave()

    def enable_polling(self) -> None:
        """Make the loops that follow check for interrupts."""
        self._poll_countdown = self.b.variable(word(_POLL_INTERVAL))


def exclude_lanes(b: Builder, mask: Value, excluded: Value) -> Value:
    """The lanes of `mask` that are not `excluded`, as the valid lanes of the code that follows."""
    result = b.binary("and", mask, b.binary("xor", excluded, TRUE))
    result.is_within_valid = True
    return result


def count_lanes(b: Builder, mask: Value) -> Value:
    """The number of lanes where `mask` holds."""
    return b.intrinsic("ctpop", access.pack_mask(b, mask))
