"""Partitioning a long graph into several kernels.

Compile time grows faster than kernel size, and repeated steps give equal partitions, which compile once.
But each value that is live at a boundary takes a round trip through memory.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate

from codegen.ir import loops
from codegen.ir.elementary import COS, SIN, TAN
from codegen.ir.loops import LOOP, RESULT, Loop
from codegen.ir.memory import CHECK, LAYOUT
from codegen.ir.node import SCALAR, Node
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.scheduling.rematerialization import is_storable

MIN_PARTITION_COST = 2000  # a graph that costs no more is one partition
MAX_FUSED_COST = 60_000  # in a costlier graph, compile time outweighs memory traffic
MIN_WIDE_SIZE = 2048  # with no array this large, memory traffic does not matter
_COST_PER_LIVE_VALUE = 400  # the work that makes one round trip negligible
_MAX_BRANCHES = 150  # register allocation takes time quadratic in the basic blocks
_BRANCHING = {CHECK, SIN, COS, TAN}
_LOOP_COST = 50  # of its blocks, masks and checks for Ctrl-C


def _compile_cost(node: Node) -> int:
    if node.op is SCALAR:  # it is live throughout the kernel, which slows register allocation
        return 2
    if node.op is not LOOP:
        return min(node.op.cost, 60)
    bit = Loop.of(node).bit
    body = postorder(node.args, lambda inner: inner.args if inner.flags & bit else ())
    return _LOOP_COST + sum(min(inner.op.cost, 60) for inner in body if inner.flags & bit)


def assign_partitions(
    order: Sequence[Node], inputs: Mapping[Node, Sequence[Node]], is_wide: bool
) -> dict[Node, int] | None:
    """The partition of each node of a topological order, or None if the graph is short.

    `is_wide` says that some array has `MIN_WIDE_SIZE` elements.
    Boundaries fall where few values are live, and ties go by the neighbouring ops.
    """
    totals = list(accumulate(map(_compile_cost, order)))
    if not totals or totals[-1] <= MIN_PARTITION_COST:
        return None
    last_use = {arg: i for i, node in enumerate(order) for arg in inputs[node]}
    changes = [0] * (len(order) + 1)
    for i, node in enumerate(order):
        if node.args and node in last_use:
            changes[i] += 1
            changes[last_use[node]] -= 1
    live_counts = list(accumulate(changes))
    branch_totals = list(accumulate(node.op in _BRANCHING and node.size != 1 for node in order))
    avoids_traffic = is_wide and totals[-1] <= MAX_FUSED_COST

    def get_context(i: int) -> tuple[list[str], int]:
        return [node.op.name for node in order[max(i - 7, 0) : i + 1]], -i

    def find_end(start: int) -> int:
        cost, spent = MIN_PARTITION_COST, totals[start - 1] if start else 0
        while (end := max(bisect_right(totals, spent + cost) - 1, start)) + 1 < len(order):
            candidates = range((start + end) // 2, end + 1)
            fewest = min(live_counts[i] for i in candidates)
            # Each live value adds a store and a load, which take as long to compile as some branches.
            is_too_branchy = branch_totals[end] - branch_totals[start] > _MAX_BRANCHES + 3 * fewest
            if not avoids_traffic or is_too_branchy or fewest * _COST_PER_LIVE_VALUE <= cost:
                return min((i for i in candidates if live_counts[i] == fewest), key=get_context)
            cost *= 2
        return end

    partitions: dict[Node, int] = {}
    start = number = 0
    while start < len(order):
        end = find_end(start)
        for node in order[start : end + 1]:
            is_lazy_result = node.op is RESULT and inputs[node]  # a materialized one may keep its operand
            partitions[node] = partitions[node.args[0]] if is_lazy_result else number
        start, number = end + 1, number + 1
    return partitions


def get_partition_outputs(roots: Sequence[Node], is_wide: bool) -> list[list[Node]]:
    """What to materialize in each partition of a traced graph, so that the last one completes `roots`."""
    inputs: dict[Node, Sequence[Node]] = {}

    def get_operands(node: Node) -> Sequence[Node]:
        found = inputs[node] = loops.get_inputs(node) if node.op is LOOP else get_unevaluated_operands(node)
        return found

    order = postorder(roots, get_operands)
    partitions = assign_partitions(order, inputs, is_wide) or dict.fromkeys(order, 0)
    outputs: list[list[Node]] = [[] for _ in range(max(partitions.values()) + 1)]
    needed_until = dict.fromkeys(roots, len(outputs))
    for node in reversed(order):
        until = needed_until[node]
        is_worth_storing = inputs[node] and is_storable(node) and node.op not in LAYOUT
        is_worth_storing = is_worth_storing and (node.op.cost > 0 or node.op is RESULT)
        if until == len(outputs) or (until > partitions[node] and is_worth_storing):
            outputs[partitions[node]].append(node)
            until = partitions[node]
        for arg in inputs[node]:
            needed_until[arg] = max(until, needed_until.get(arg, 0))
    return outputs
