"""Estimating how long a processor waits for the results of earlier instructions."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator

from codegen.ir import ops
from codegen.ir.memory import GATHER
from codegen.ir.node import Node
from codegen.kernel.instruction_scheduling import Block

# Times are in issue slots, of which a cycle has about two.
_WINDOW = 150  # the instructions among which an out-of-order core finds independent work
_FLOAT_LATENCY, _INTEGER_LATENCY = 8, 2
_LATENCIES = {ops.DIV: 36, ops.SQRT: 48, GATHER: 24, ops.BITCAST: 0, ops.ABS: 2, ops.NEG: 2, ops.SELECT: 2}


def estimate_slots_per_instruction(blocks: Iterable[Block], vector_nodes: Container[Node]) -> float:
    """The average time that `blocks` and their bodies take for an instruction: 1 if they never wait."""
    sequences = [[x for x in block.nodes if x in vector_nodes] for block in _list_nested(blocks)]
    return sum(map(_estimate_time, sequences)) / max(sum(map(len, sequences)), 1)


def _list_nested(blocks: Iterable[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        yield from _list_nested(block.bodies.values())


def _estimate_time(nodes: list[Node]) -> int:
    finish_times: dict[Node, int] = {}
    retire_times, issue_time = [0] * _WINDOW, 0
    for node in nodes:
        issue_time = max(issue_time + 1, retire_times[-_WINDOW])
        start_time = max([issue_time, *(finish_times.get(arg, 0) for arg in node.args)])
        default = _FLOAT_LATENCY if node.args and node.args[0].dtype.is_float else _INTEGER_LATENCY
        finish_times[node] = start_time + _LATENCIES.get(node.op, default)
        retire_times.append(max(finish_times[node], retire_times[-1]))
    return retire_times[-1]
