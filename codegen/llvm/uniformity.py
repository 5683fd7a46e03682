"""How often each value of a kernel changes, and how wide its packets should be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Sequence
from enum import IntEnum

from codegen.ir import loops
from codegen.ir.loops import COMMON_BOUND, LOOP, RESULT, STATE, Loop
from codegen.ir.memory import ATOMIC, GATHER, LOCAL, READ, SCATTER, WRITE
from codegen.ir.node import INDEX, Node
from codegen.ir.ops import FMA
from codegen.kernel.instruction_scheduling import Block
from codegen.llvm.latency import estimate_slots_per_instruction
from codegen.llvm.target import Target
from codegen.lowering.primitives import ARGUMENT, STRIP_START, VECTOR_OFFSET, VECTOR_START

MAX_WIDTH = 64  # a mask fits a word, and a packet the padding of a buffer
MIN_LANES = 4  # a vector holds a whole record
_LOOK_AHEAD = 50  # operations: with more, the processor hardly sees past them to the next packet
_LIVE, _LIVE_IN_LOOPS = 80, 48  # vectors. Up to so many, spilling costs less than waiting does
# Longer code, or code that spills, is doubled only if it takes this many issue slots for each instruction.
_MAX_SHORT_NODES, _MIN_STALL = 600, 1.5
_MAX_DOUBLED_NODES = 4000  # beyond that, compile time and instruction fetch outweigh the gain


class Varies(IntEnum):
    """A value is computed as a scalar, and as seldom as possible, unless it varies by lane."""

    NEVER = 0
    BY_STRIP = 1
    BY_PACKET = 2
    BY_LANE = 3


_BY_LANE = {INDEX, VECTOR_OFFSET, ARGUMENT, SCATTER, ATOMIC, LOCAL, READ, WRITE}


def analyze_uniformity(order: Sequence[Node], varying_states: Container[Node] = ()) -> dict[Node, Varies]:
    """A state variable is uniform if all lanes that are still in its loop agree on it."""
    varies = {
        node: Varies.BY_LANE if node in varying_states else Varies.BY_PACKET
        for node in order
        if node.op is STATE
    }
    changed = True
    while changed:
        changed = False
        for node in order:
            op = node.op
            if op is LOOP:
                for state, initial, next_state in zip(*Loop.of(node), strict=True):
                    differs = state.attr != "lanes" or Varies.BY_LANE in (varies[initial], varies[next_state])
                    if differs and varies[state] is not Varies.BY_LANE:
                        varies[state], changed = Varies.BY_LANE, True
                varies[node] = varies[node.args[0]]
            elif op is RESULT and node.args[0].op is LOOP:
                varies[node] = max(varies[node.args[0]], varies[node.args[0].args[node.attr[0]]])
            elif op in _BY_LANE:
                varies[node] = Varies.BY_LANE
            elif op is COMMON_BOUND or op is VECTOR_START:
                varies[node] = Varies.BY_PACKET
            elif op is STRIP_START:
                varies[node] = Varies.BY_STRIP
            elif op is not STATE:
                varies[node] = max([varies[arg] for arg in node.args], default=Varies.NEVER)
    return varies


def choose_packet_shape(
    block: Block, varies: dict[Node, Varies], target: Target, widest: int = MAX_WIDTH
) -> tuple[int, int]:
    """The lanes of one vector, and how many vectors go through the code side by side.

    Several hide the latency of long chains of dependent operations, unless too many would be live at once.
    """
    wide = [node for node, how in varies.items() if how is Varies.BY_LANE and node.dtype.kind != "b"]
    mostly_doubles = 2 * sum(node.dtype.bits == 64 for node in wide) > len(wide)
    lanes = min(max(target.vector_bytes // (8 if mostly_doubles else 4), MIN_LANES), widest)
    if not wide or len(wide) > _MAX_DOUBLED_NODES:
        return lanes, 1
    # Short straight-line code overlaps with the next packet's anyway. Wider code takes longer to compile.
    repeated = [body for node, body in block.bodies.items() if not Loop.of(node).is_branch]
    pressure = max(
        _estimate_register_pressure(part, varies, max(target.vector_bytes // lanes, 1))
        for part in repeated or [block]
    )
    scatters = any(node.op is SCATTER and node.attr.operator for node in wide)  # each has a loop to start
    is_waiting = repeated or mostly_doubles or scatters or len(wide) > _LOOK_AHEAD
    gathers = sum(node.op is GATHER and node.args[1].op is not INDEX for node in wide)  # each is much code
    most = 4 if is_waiting and len(wide) + 30 * gathers < 300 else 2
    while most > 1 and most * pressure > (_LIVE_IN_LOOPS if repeated else _LIVE):
        most //= 2
    if most == 1 or len(wide) > _MAX_SHORT_NODES:
        vector_nodes = {node for node, how in varies.items() if how is Varies.BY_LANE}
        most = 2 if estimate_slots_per_instruction(repeated or [block], vector_nodes) >= _MIN_STALL else 1
    accumulator_count = _count_accumulators(varies)
    while most > 1 and most * (accumulator_count + 1) >= target.register_count:
        most //= 2
    return lanes, min(most, widest // lanes)


def _count_accumulators(varies: dict[Node, Varies]) -> int:
    """The most sums of products in one uniform loop. Spilling one adds a load and a store to each FMA."""
    uniform_loops = [Loop.of(x) for x, how in varies.items() if x.op is LOOP and how is not Varies.BY_LANE]
    counts = [
        sum(x.op is FMA and x.args[2] is state for state, x in zip(states, next_state, strict=True))
        for states, _, next_state in uniform_loops
    ]
    return max(counts, default=0)


def _estimate_register_pressure(block: Block, varies: dict[Node, Varies], itemsize: int) -> int:
    """The most vector registers that are live at once."""
    index = {node: i for i, node in enumerate(block.nodes)}
    end = len(index)
    last_use = {arg: i for node, i in index.items() for arg in loops.get_inputs(node)}
    change: dict[int, int] = defaultdict(int)
    for node in index.keys() | last_use.keys():
        if varies[node] is Varies.BY_LANE and node.dtype.kind != "b":
            registers = max(node.dtype.itemsize // itemsize, 1)
            captured = node not in index and node.op is not STATE
            change[index.get(node, -1)] += registers
            change[end if captured else last_use.get(node, end)] -= registers
    live = peak = 0
    for i in sorted(change):
        live += change[i]
        peak = max(peak, live)
    return max(
        [peak, *(_estimate_register_pressure(body, varies, itemsize) for body in block.bodies.values())]
    )
