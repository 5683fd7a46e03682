"""Lowering for the GPU: the shared rules, and then those that make each node one PTX instruction."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from codegen.cuda.types import get_register_dtype
from codegen.ir import ops
from codegen.ir.dtypes import FLOAT64, UINT32, UINT64, to_unsigned
from codegen.ir.elementary import RSQRT
from codegen.ir.loops import STATE
from codegen.ir.memory import ATOMIC, LOCAL, SCATTER
from codegen.ir.node import CONSTANT, INDEX, Node, constant
from codegen.ir.ops import BREV, LZCNT, MUL_HI, POPCNT, SELECT, SQRT
from codegen.ir.traversal import postorder
from codegen.lowering import expand
from codegen.lowering.primitives import ARGUMENT, QUOTIENT, SHIFT_RIGHT, Features, convert
from codegen.passes.simplify import Rewriter

# The float32 estimate of RSQRT is within 2 ULP. Most GPUs have little float64 hardware.
FEATURES = Features(frozenset({RSQRT}), half_conversions=True, fast_float64=False)

_VARYING = {INDEX, ARGUMENT, STATE, LOCAL, SCATTER, ATOMIC}
# On extended operands, these give results that are extended already.
_STAY_IN_RANGE = {ops.MINIMUM, ops.MAXIMUM, SELECT, ops.AND, ops.OR, ops.XOR, SHIFT_RIGHT}


def lower(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map each root to a node that uses only the templates' instructions."""
    shared = expand.lower(roots, FEATURES)
    lowered = [shared[root] for root in roots]
    final = Rewriter(partial(_adapt, set())).graph(lowered)
    return {root: final[node] for root, node in zip(roots, lowered, strict=True)}


def find_invariants(roots: Sequence[Node]) -> set[Node]:
    """The nodes that have one value throughout a launch."""
    found: set[Node] = set()
    for node in postorder(roots):
        _note_if_invariant(found, node)
    return found


def _note_if_invariant(found: set[Node], node: Node) -> None:
    if node.op not in _VARYING and found.issuperset(node.args):
        found.add(node)


def _adapt(invariant: set[Node], node: Node) -> Node | None:
    _note_if_invariant(invariant, node)
    op, dtype = node.op, node.dtype
    if op is RSQRT and dtype is FLOAT64:
        return 1 / SQRT(node.args[0])
    if op is ops.ABS and dtype is FLOAT64:  # abs.f64 keeps the sign of a NaN
        return ops.bitcast(ops.bitcast(node.args[0], UINT64) & 2**63 - 1, dtype)
    if op.arity and dtype.is_integer and dtype.bits < 32 and op not in _STAY_IN_RANGE:
        return convert(_widen_operation(node), dtype)
    if op is QUOTIENT and node not in invariant and node.args[1] in invariant:
        return _divide_by_reciprocal(*node.args)
    return None


def _widen_operation(node: Node) -> Node:
    """An operation on 8 or 16 bits, in 32. Only the low bits of the result count."""
    op, bits = node.op, node.dtype.bits
    if op is POPCNT or op is LZCNT or op is BREV:
        result = op(convert(convert(node.args[0], to_unsigned(node.dtype)), UINT32))
        if op is LZCNT:
            return result - (32 - bits)
        return SHIFT_RIGHT(result, 32 - bits) if op is BREV else result
    operands = [convert(arg, get_register_dtype(node.dtype)) for arg in node.args]
    return SHIFT_RIGHT(ops.MUL(*operands), bits) if op is MUL_HI else op(*operands)


def _divide_by_reciprocal(a: Node, b: Node) -> Node:
    """`a // b` in four instructions instead of 16 or 69. The estimate is right, or too low by one."""
    highest = a.dtype.limits[1]
    reciprocal = constant(a.dtype, highest // b.attr) if b.op is CONSTANT else QUOTIENT(highest, b)
    estimate = MUL_HI(a, reciprocal)
    return SELECT(a - estimate * b < b, estimate, estimate + 1)
