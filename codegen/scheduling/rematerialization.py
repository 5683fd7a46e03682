"""Deciding whether to store a value or to compute it again."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, INT32, UINT32
from codegen.ir.loops import LOOP, Local
from codegen.ir.macros import MACRO
from codegen.ir.memory import ATOMIC, STRIDED, ViewKind, get_storage, has_several_results
from codegen.ir.node import CONSTANT, INDEX, SCALAR, SYMBOLIC, Node
from codegen.ir.ops import BROADCAST
from codegen.ir.traversal import Operands

# A chain that has grown over several kernels is cut once it costs this much, so that kernels repeat.
MIN_GROWN_CHAIN_COST = 6
_UNIFORM = {BROADCAST, CONSTANT, SCALAR}
_MAX_COORDINATE_DEPTH = 12
_COORDINATE_OPS = {
    *(
        ops.ADD,
        ops.SUB,
        ops.MUL,
        ops.FMA,
        ops.FLOOR_DIV,
        ops.TRUNC_DIV,
        ops.MOD,
        ops.FMOD,
        ops.CAST,
        ops.BITCAST,
    ),
    *(ops.MINIMUM, ops.MAXIMUM, ops.SELECT, ops.LT, ops.LE, ops.EQ, ops.NE, ops.AND, ops.OR, ops.NOT),
}


def is_storable(node: Node) -> bool:
    """Whether a buffer can hold the value of `node`."""
    if node.flags & SYMBOLIC or node.op is LOOP or node.op is ATOMIC or has_several_results(node):
        return False
    if node.op is MACRO:
        return not node.attr.is_loop
    return not isinstance(get_storage(node), Local)


def _find_huge_broadcasts(order: Sequence[Node], operands: Operands) -> set[Node]:
    """The nodes that would take far more memory than the arrays that they are computed from."""
    found: set[Node] = set()
    for node in order:
        arrays = [x for x in operands(node) if x.size == node.size != 1 and x.op not in _UNIFORM]
        if (node.op is STRIDED and node.attr is ViewKind.HUGE_BROADCAST) or (
            arrays and found.issuperset(arrays)
        ):
            found.add(node)
    return found


def _find_coordinates(order: Iterable[Node], operands: Operands) -> set[Node]:
    """The integers and masks that follow from the lane number in a few steps, as on a grid.

    A kernel that computes them knows which of its accesses are consecutive; one that loads them does not.
    """
    depths: dict[Node, int] = {}
    for node in order:
        if node.op is INDEX or node.op in _UNIFORM or node.size == 1:
            depths[node] = 0
        elif node.op in _COORDINATE_OPS and node.dtype in (BOOL, INT32, UINT32) and operands(node):
            depths[node] = 1 + max(depths.get(x, _MAX_COORDINATE_DEPTH) for x in operands(node))
    return {node for node, depth in depths.items() if 0 < depth <= _MAX_COORDINATE_DEPTH}


def select_nodes_to_materialize(
    order: Sequence[Node], operands: Operands, computed_by: Callable[[Node], int], store_cost: int
) -> list[Node]:
    """Those nodes of `order` that an earlier kernel computed and that new work had better load.

    `computed_by` gives the number of that kernel, or 0. `store_cost` is what a store and a load cost.
    """
    old = {node: when for node in order if (when := computed_by(node))}
    uses = Counter(arg for node in old for arg in operands(node))
    cost: dict[Node, float] = {}
    oldest: dict[Node, float] = {}
    for node, when in old.items():
        args = [arg for arg in operands(node) if arg in old]
        deepest = max((cost[arg] for arg in args), default=0)
        cost[node] = node.op.cost + max(deepest, sum(cost[arg] / uses[arg] for arg in args))
        oldest[node] = min([when if node.op.cost else math.inf, *(oldest[arg] for arg in args)])

    used = (arg for node in order if node not in old for arg in operands(node))
    unstored = _find_huge_broadcasts(order, operands)
    frontier = [x for x in dict.fromkeys(used) if x in old and is_storable(x) and x not in unstored]
    grown = [node for node in frontier if oldest[node] < old[node] and cost[node] >= MIN_GROWN_CHAIN_COST]
    coordinates = _find_coordinates(order, operands)
    costly = [node for node in frontier if cost[node] >= store_cost and node not in coordinates]
    # A derivative reads nearly every step of its primal, which is cheaper to redo than to keep.
    if sum(node.op.cost for node in old) < store_cost * len(costly):
        costly = []
    return list(dict.fromkeys(grown + costly))
