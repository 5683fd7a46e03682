"""The code for one packet: the few lanes that a thread computes side by side."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from codegen.cuda import access, status
from codegen.cuda.access import Memory
from codegen.cuda.builder import Builder, Register
from codegen.cuda.dependence import Dependence
from codegen.cuda.layers import emit_layer
from codegen.cuda.lowering import find_invariants, lower
from codegen.cuda.types import get_ptx_type
from codegen.cuda.unrolling import choose_unrolling
from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, UINT32, DType
from codegen.ir.loops import COMMON_BOUND, LOOP, RESULT, Local, Loop
from codegen.ir.macros import MACRO
from codegen.ir.node import CONSTANT, Node, Op, make
from codegen.kernel.bufferization import Bufferization
from codegen.kernel.instruction_scheduling import Block, schedule_instructions
from codegen.lowering.primitives import ARGUMENT, SLOW_PATH_CALL, Subroutine
from ptx_templates import ALWAYS, macros

Packet = Sequence[Register]  # a register for each lane

_MAX_HOISTED = 160  # instructions; their results occupy registers throughout


class _OneLane(dict[Node, Any]):
    """The values within a loop, and behind them, one lane's share of those outside."""

    def __init__(self, outside: Mapping[Node, Any], lane: int) -> None:
        self._outside, self._lane = outside, lane

    def __missing__(self, node: Node) -> Any:
        value = self._outside[node]
        return value if value is None or isinstance(value, Memory) else [value[self._lane]]


class Body(Bufferization):
    """Emits the nodes of a lowered graph. A subclass supplies the function around them, and the leaves."""

    # Operations between two polls, which cross the bus: some tens of milliseconds on a busy GPU.
    poll_interval = 1 << 22

    def __init__(self, roots: Sequence[Node], valid: Packet = (ALWAYS,)) -> None:
        self.b = Builder()
        self.block = schedule_instructions(roots)
        self.valid = valid  # which lanes of the packet exist, or take a step that overlaps
        self.values = {}
        self.prologue: list[str] = []  # computes the invariants, once per thread
        self.subroutines: dict[str, str] = {}  # their text, each after those that it calls
        self.polls = self.overlaps = False
        self._invariant = find_invariants(roots)
        loops = [
            node for node in self.block.bodies if self.poll_interval and _has_iterations(node, self.block)
        ]
        self.dependence = Dependence(roots, loops)
        # The number of the predicate that holds until a fault poisons each of these loops or scatter targets.
        self.guards = {loop: number for number, loop in enumerate(loops)}
        self._outermost: Node | None = None  # that of these loops which is being written
        # While steps overlap: whether each check failed, and the text that reports it.
        self._postponed: list[tuple[Register, str]] | None = None

    def emit_leaf(self, node: Node) -> Any:
        """The value of a node with no operands."""
        raise NotImplementedError

    def load_lanes(self, node: Node, source: Memory) -> Packet | None:
        """The value of a gather, if the subclass has a better way than one load per lane."""
        return None

    def emit(self, block: Block) -> None:
        """Write the code of a block."""
        for node in block.nodes:
            if node not in self._invariant:
                self.values[node] = self._emit_node(node, block)
            elif node not in self.values:
                self._hoist(node, block)

    def _hoist(self, node: Node, block: Block) -> None:
        """Compute an invariant once for all lanes of the packet, and if there is room, for all packets."""
        valid, self.valid = self.valid, (ALWAYS,)
        with self.b.redirect_output(self.prologue if len(self.prologue) < _MAX_HOISTED else self.b.lines):
            value = self._emit_node(node, block)
        self.valid = valid
        self.values[node] = value if isinstance(value, Memory) else [value[0]] * len(valid)

    def _emit_node(self, node: Node, block: Block) -> Any:
        op = node.op
        if op is CONSTANT:
            return [self.b.constant(node.dtype, node.attr)]
        if op is LOOP:
            return self._emit_loops(node, block)
        if op is memory.LOCAL:
            return None  # each writer makes its own
        if not node.args:
            return self.emit_leaf(node)
        operands = self.operands(node, block)
        if op in _SPECIAL:
            return _SPECIAL[op](self, node, *operands)
        return [self.b.emit_instruction(node, [x[k] for x in operands]) for k in range(len(self.valid))]

    def _get_active_lanes(self, mask: Packet, *others: Packet) -> list[tuple[Register, ...]]:
        """For each lane, whether it exists and its mask holds, and then its other registers."""
        return [(self.b.both(mask[k], valid), *(x[k] for x in others)) for k, valid in enumerate(self.valid)]

    # Loops

    def _emit_loops(self, node: Node, block: Block) -> list[Any]:
        """The results of a loop, which the lanes of the packet run one after another."""
        values, valid, runs = self.values, self.valid, []
        outermost = self._outermost
        self._outermost = node if node in self.dependence.slots else outermost
        for lane, exists in enumerate(valid):
            self.values, self.valid = _OneLane(values, lane), (ALWAYS,)
            runs.append(self._emit_loop(node, block, exists))
        self.values, self.valid, self._outermost = values, valid, outermost
        return [xs[0] if isinstance(xs[0], Memory) else [x[0] for x in xs] for xs in zip(*runs, strict=True)]

    def _emit_loop(self, node: Node, block: Block, exists: Register) -> list[Any]:
        b, control, parts, body = self.b, macros("control"), Loop.of(node), block.bodies[node]
        states = [
            [b.copy(state.dtype, self.values[initial][0])]
            if state.attr == "lanes"
            else self.writable(node, len(parts.states) + i, block)
            for i, (state, initial) in enumerate(zip(parts.states, parts.initial, strict=True))
        ]
        (active,), again, done = states[0], b.name("step"), b.name("stepped")
        is_valid = ALWAYS if parts.is_branch else self._get_loop_guard()
        b.emit(control.jump_unless(b.both(b.both(active, exists), is_valid), done))
        b.emit(control.label(again))
        steps, overlaps, operations = choose_unrolling(parts, body)
        self.overlaps |= overlaps
        self._postponed = [] if overlaps else None
        for step in range(steps):
            if step and not overlaps:
                b.emit(control.jump_unless(active, done))
            mask = b.copy(BOOL, active) if step and overlaps else ALWAYS
            self.valid = (mask,)
            self.values.update(zip(parts.states, [[mask], *states[1:]], strict=True))
            self.emit(body)
            self._advance(parts, states, mask)
        if self._postponed:  # behind one branch: the assembler would move several back between the steps
            with b.if_any([failed for failed, _ in self._postponed]):
                b.lines += [report for _, report in self._postponed]
        self._postponed = None
        if not parts.is_branch:
            if loop := self._outermost:
                self.polls = True
                slot, guards = self.dependence.slots[loop], self._get_dependent_guards(loop)
                b.emit(control.poll(status, operations, self.poll_interval, slot, guards))
            b.emit(control.jump_if(b.both(active, is_valid), again))
        b.emit(control.label(done))
        return states

    def _get_loop_guard(self) -> Register:
        """Whether the thread knows of no fault that poisons the current loop, which might then never end."""
        return macros("control").is_valid(self.guards[self._outermost]) if self._outermost else ALWAYS

    def _get_dependent_guards(self, source: Node) -> list[int]:
        """The guards to clear when the check `source` fails, or the loop `source` is cancelled."""
        dependence = self.dependence
        return [
            guard
            for node, guard in self.guards.items()
            if dependence.depends_on(node, source) and (node.op is LOOP or source in dependence.value_sources)
        ]

    def _advance(self, parts: Loop, states: list[Any], mask: Register) -> None:
        """Give all state variables their next values at once, if `mask` holds."""
        b, moves = self.b, []
        changing = {state[0] for state in states if not isinstance(state, Memory)}
        for copy in self.list_back_copies(parts, states):
            self.copy_local(*copy)
        for state, next_state in zip(states, parts.next_state, strict=True):
            value, dtype = self.values[next_state], next_state.dtype
            if not isinstance(state, Memory) and value[0] != state[0]:
                moves.append((dtype, state[0], b.copy(dtype, value[0]) if value[0] in changing else value[0]))
        for move in moves:
            b.move(*move, mask)

    # Shared arrays

    def _check(self, node: Node, index: Packet, mask: Packet, size: Packet, site: Packet) -> Packet:
        """A lane that fails is switched off, and reports: at once, or after the steps that overlap."""
        b, control, dtype, lanes = self.b, macros("control"), node.args[0].dtype, []
        postponed = None if node in self._invariant else self._postponed
        for active, at in self._get_active_lanes(mask, index):
            lanes.append((at if postponed is None else b.copy(dtype, at), b.register(BOOL)))
            b.emit(control.beyond(get_ptx_type(dtype), lanes[-1][1], at, size[0], active))
        failed = b.any([outside for _, outside in lanes])
        slot, loops = self.dependence.slots[node], self.dependence.get_dependent_loops(node)
        fault = get_ptx_type(dtype), lanes, size[0], site[0]
        report = control.report_if(
            status, failed, self._get_loop_guard(), slot, loops, self._get_dependent_guards(node), *fault
        )
        if postponed is None:
            b.emit(report)
        else:
            postponed.append((failed, report))
        return [b.apply(ops.XOR, BOOL, mask[k], outside) for k, (_, outside) in enumerate(lanes)]

    def _gather(self, node: Node, source: Memory, index: Packet, mask: Packet) -> Packet:
        source.uses.add(None)
        if packet := self.load_lanes(node, source):
            return packet
        return [access.load(self.b, source, at, active) for active, at in self._get_active_lanes(mask, index)]

    def _scatter(self, node: Node, target: Memory, value: Packet, index: Packet, mask: Packet) -> Memory:
        b, (operator, unique) = self.b, node.attr
        unique = unique and not node.flags
        target.uses.add(None if unique else operator)
        for active, at, x in self._get_active_lanes([b.both(x, target.guard) for x in mask], index, value):
            if operator is None:
                access.store(b, target, at, x, active)
            elif unique:
                access.combine_alone(b, operator, target, at, x, active)
            else:
                x, active = access.aggregate_in_warp(b, operator, node.dtype, at, x, active)
                access.combine_atomically(b, operator, target, at, x, active)
        return target

    def _emit_atomic(
        self, node: Node, target: Memory, index: Packet, mask: Packet, *values: Packet
    ) -> list[Any]:
        target.uses.add(None)
        lanes = self._get_active_lanes([self.b.both(x, target.guard) for x in mask], index, *values)
        found = [access.emit_atomic(self.b, node.attr, target, at, active, *xs) for active, at, *xs in lanes]
        return [target, found]

    # Local arrays. Their graphs have packets of one lane.

    def fill_local(self, array: Memory, dtype: DType, value: Packet) -> None:
        self._set_elements(array, lambda k: value[0])

    def copy_local(self, target: Memory, source: Memory, dtype: DType) -> None:
        self._set_elements(target, lambda k: access.load(self.b, source, k))

    def _set_elements(self, array: Memory, get_element: Callable[[Register], Register]) -> None:
        b = self.b
        assert array.length
        with b.counting(b.constant(UINT32, 0), array.length, b.constant(UINT32, 1)) as k:
            access.store(b, array, k, get_element(k))

    def _read(self, node: Node, array: Memory | None, index: Packet, mask: Packet) -> Packet:
        b, ((active,),) = self.b, self._get_active_lanes(mask)
        if array is None:
            return [b.constant(node.dtype, 0)]
        if array.grows and array.length:  # what was never written was never made room for
            active = b.both(active, b.apply(ops.LT, UINT32, index[0], array.length))
        return [access.load(b, array, index[0], active)]

    def _write(self, node: Node, array: Memory, value: Packet, index: Packet, mask: Packet) -> Memory:
        b, operator = self.b, node.attr[1].operator
        if array.grows and array.length:
            overflows = b.both(mask[0], b.apply(ops.LE, UINT32, array.length, index[0]))
            b.emit(macros("control").stop_if(status, overflows, status.CAPACITY_EXCEEDED))
        if operator:
            access.combine_alone(b, operator, array, index[0], value[0], mask[0])
        else:
            access.store(b, array, index[0], value[0], mask[0])
        return array

    def _emit_layer(self, node: Node, *operands: Memory) -> list[Memory]:
        layer = node.attr.operator
        emit_layer(self.b, node, result := self.allocate_local(layer.dtype, Local(layer.width)), *operands)
        return [result]

    # Slow paths

    def _emit_slow_path_call(self, node: Node, mask: Packet, usual: Packet, *operands: Packet) -> Packet:
        name, texts = _emit_slow_path(node.attr, tuple(arg.dtype for arg in node.args[2:]))
        self.subroutines |= texts
        b, control, lanes = self.b, macros("control"), self._get_active_lanes(mask, *operands)
        results = [b.copy(node.dtype, usual[k]) for k in range(len(lanes))]
        with b.if_any([active for active, *_ in lanes]):
            for result, (active, *arguments) in zip(results, lanes, strict=True):
                b.emit(control.call(result, name, arguments, active))
        return results


def _has_iterations(node: Node, block: Block) -> bool:
    """Whether a LOOP node is more than a branch, or contains one that is."""
    waiting = [(node, block.bodies[node])]
    for _, body in waiting:
        waiting += body.bodies.items()
    return not all(Loop.of(loop).is_branch for loop, _ in waiting)


_SPECIAL: dict[Op, Callable[..., Any]] = {
    RESULT: lambda body, node, results: results[node.attr[0]],
    COMMON_BOUND: lambda body, node, count: count,
    memory.CHECK: Body._check,
    memory.GATHER: Body._gather,
    memory.SCATTER: Body._scatter,
    memory.ATOMIC: Body._emit_atomic,
    memory.READ: Body._read,
    memory.WRITE: Body._write,
    MACRO: Body._emit_layer,
    SLOW_PATH_CALL: Body._emit_slow_path_call,
}


class _SlowPath(Body):
    poll_interval = 0  # its loops always end

    def emit_leaf(self, node: Node) -> Any:
        return [f"%operand{node.attr}"]


@cache
def _emit_slow_path(subroutine: Subroutine, dtypes: tuple[DType, ...]) -> tuple[str, dict[str, str]]:
    """The name of a subroutine's function, and the text of that function and of those that it calls."""
    root = subroutine.build(*(make(ARGUMENT, dtype, 1, (), i) for i, dtype in enumerate(dtypes)))
    root = lower([root])[root]
    body = _SlowPath([root])
    body.emit(body.block)
    body.b.lines[:0] = body.prologue
    name = "_".join(["slow", subroutine.name, *(dtype.name for dtype in dtypes)])
    (result,) = body.values[root]
    text = macros("module").subroutine(
        body.b, name, get_ptx_type(root.dtype), map(get_ptx_type, dtypes), result
    )
    return name, body.subroutines | {name: text}
