"""Finding the strips of lanes in which a stencil's index arithmetic is affine.

Within a row of a grid, `i // width` is constant and `i % width` counts up, and away from the borders so do
clamped or wrapped coordinates. Scalar code evaluates them for the first lane of a strip, together with the
number of lanes for which that holds. In those lanes gathers are vector loads, and need no bounds checks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, INT32, UINT32
from codegen.ir.loops import LOOP, rebuild_node
from codegen.ir.memory import CHECK, GATHER, SCATTER, STRIDED, record_field
from codegen.ir.node import (
    BUFFER,
    CONSTANT,
    EXTERNAL,
    INDEX,
    SCALAR,
    Node,
    Op,
    constant,
    index,
    is_constant,
    make,
)
from codegen.ir.ops import EQ, MINIMUM, SELECT, bitcast
from codegen.ir.traversal import postorder, rewrite
from codegen.lowering.primitives import AFFINE, STRIP_START
from codegen.lowering.views import compute_strided_index

_MIN_SAVED_RATIO = 0.3  # to the cost of the rest of the kernel, which is compiled twice
_UNIFORM_OPS = frozenset({CONSTANT, SCALAR, BUFFER, EXTERNAL, GATHER, CHECK, ops.CAST, ops.BITCAST})
_ZERO, _ONE, _MAX = (constant(UINT32, value) for value in (0, 1, 2**32 - 1))


class _Affine(NamedTuple):
    """In lane `start + k` of a strip, a node has the value `base + k * stride`, modulo 2**32."""

    base: Node
    stride: Node = _ZERO
    max_offset: Node | None = None  # the last `k` for which this follows from the forms of its operands


def specialize_indices(roots: Sequence[Node]) -> dict[Node, Node] | None:
    """Map the nodes to equal ones with AFFINE nodes, or return None if that would save little."""
    if not any(node.op is CHECK for node in postorder(roots)):  # views have strips of their own
        return None
    expanded = rewrite(roots, _expand_view)
    specialized = _specialize([expanded[root] for root in roots])
    return specialized and {root: specialized[expanded[root]] for root in roots}


def _expand_view(node: Node, args: tuple[Node, ...]) -> Node:
    node = rebuild_node(node, args)
    return compute_strided_index(node, index(1), ops.TRUNC_DIV) if node.op is STRIDED else node


def _specialize(roots: Sequence[Node]) -> dict[Node, Node] | None:
    order, start = postorder(roots), make(STRIP_START, UINT32, 1)
    forms = _derive_forms(order, start)
    # A check under a mask that is not affine is left out where the index is in range in all lanes.
    range_checks = {
        x: _check(x, forms[x.args[0]], _Affine(ops.TRUE), forms[x.args[2]], forms[x.args[3]]).max_offset
        for x in order
        if x.op is CHECK
        and x not in forms
        and x.args[0].dtype.bits == 32
        and _has_unit_step(x.args[0], forms)
    }
    accesses = [x for x in order if x.op in (GATHER, SCATTER) and _has_unit_step(_get_record(x), forms)]
    checks = [x for x in order if x.op is CHECK and x in forms]

    def is_varying(node: Node) -> bool:
        return node in forms and node.op is not INDEX and forms[node].base is not node

    operands = [
        *checks,
        *(x.args[0] for x in range_checks),
        *(operand for access in accesses for operand in (_get_record(access), access.args[-1])),
    ]
    region = postorder(filter(is_varying, operands), lambda node: tuple(filter(is_varying, node.args)))
    saved_cost = sum(node.op.cost for node in (*region, *(x for x in accesses if x.args[-2].op is not INDEX)))
    other_cost = sum(x.op.cost for x in set(order).difference(forms, accesses) if x.op is not LOOP)
    if saved_cost < _MIN_SAVED_RATIO * other_cost or not any(
        node.op in _ROW_RULES and forms[node].max_offset for node in region
    ):
        return None
    max_offset = reduce(
        MINIMUM, filter(None, [*(forms[x].max_offset for x in region), *range_checks.values()])
    )
    members = set(region)
    used_outside = {*roots, *(arg for node in order if node not in members for arg in node.args)}

    def wrap(node: Node, args: tuple[Node, ...]) -> Node:
        if node in range_checks:
            return make(AFFINE, BOOL, 1, (rebuild_node(node, args), args[1], max_offset))
        if node not in members:
            return rebuild_node(node, args)
        if node not in used_outside:
            return node
        return make(AFFINE, node.dtype, 1, (node, _evaluate(forms[node], start), max_offset))

    return rewrite(roots, wrap)


def _get_record(access: Node) -> Node:
    """The index of a gather or scatter; or for a field of a record, the number of that record."""
    start = record_field(access.args[-2])[0]
    return start.args[0] if start.op is ops.MUL and start.args[1].op is CONSTANT else start


def _has_unit_step(node: Node, forms: dict[Node, _Affine]) -> bool:
    return node in forms and forms[node].stride is not _ZERO


def _evaluate(form: _Affine, start: Node) -> Node:
    if form.stride is _ZERO:
        return form.base
    base = bitcast(form.base, UINT32)
    value = index(1) + (base - start) if form.stride is _ONE else base + (index(1) - start) * form.stride
    return bitcast(value, form.base.dtype)


def _derive_forms(order: Sequence[Node], start: Node) -> dict[Node, _Affine]:
    """The form of each node that has one. A uniform node is its own base."""
    forms: dict[Node, _Affine] = {}
    indices = set(postorder(node.args[-2] for node in order if node.op in (GATHER, SCATTER)))
    for node in order:
        if node.op is INDEX:
            forms[node] = _Affine(start, _ONE)
        elif node not in indices and _is_parity(node, forms):
            continue
        elif not node.flags and all(arg in forms for arg in node.args):
            operands = [forms[arg] for arg in node.args]
            base = rebuild_node(node, tuple(operand.base for operand in operands))
            if base is node and (node.op.arity or node.op in _UNIFORM_OPS):
                forms[node] = _Affine(node)
            elif node.op in _RULES and all(x.dtype in (BOOL, INT32, UINT32) for x in (node, *node.args)):
                is_constant_in_strip = all(operand.stride is _ZERO for operand in operands)
                rule = _keep_constant if is_constant_in_strip and node.op is not CHECK else _RULES[node.op]
                if form := rule(base, *operands):
                    forms[node] = form
    return forms


def _is_parity(node: Node, forms: dict[Node, _Affine]) -> bool:
    """Whether `node` is a remainder of a coordinate, as on a chessboard. It would end strips early."""
    if node.op not in (ops.MOD, ops.FMOD, ops.AND) or not _has_unit_step(node.args[0], forms):
        return False
    return any(x.op in _ROW_RULES and _has_unit_step(x, forms) for x in postorder(node.args[:1]))


def _get_rank(x: Node) -> Node:
    """An unsigned number that is ordered as `x` is."""
    return x if x.dtype is UINT32 else bitcast(x, UINT32) ^ 1 << 31


def _count_steps(x: _Affine, increase: Node) -> Node:
    """For how many lanes `x` grows by at most `increase`. A negative stride counts as a huge one."""
    return increase if x.stride is _ONE else ops.TRUNC_DIV(increase, x.stride)


def _count_steps_to(x: _Affine, threshold: Node) -> Node:
    """For how many lanes `x` stays on its side of the rank `threshold`."""
    rank = _get_rank(x.base)
    return _count_steps(x, SELECT(rank < threshold, threshold, 0) + ~rank)


def _keep_constant(base: Node, *operands: _Affine) -> _Affine:
    return _Affine(base)


def _convert(base: Node, x: _Affine) -> _Affine | None:
    return None if base.dtype is BOOL else _Affine(base, x.stride)


def _add(base: Node, a: _Affine, b: _Affine) -> _Affine:
    if b.stride is _ZERO or (a.stride is _ZERO and base.op is ops.ADD):
        return _Affine(base, a.stride if b.stride is _ZERO else b.stride)
    return _Affine(
        base, _ZERO if base.op is ops.SUB and a.stride is b.stride else base.op(a.stride, b.stride)
    )


def _multiply(base: Node, a: _Affine, b: _Affine, addend: _Affine | None = None) -> _Affine | None:
    a, b = (b, a) if a.stride is _ZERO else (a, b)
    if a.stride is _ZERO:
        return _Affine(base, addend.stride if addend else _ZERO)
    if b.stride is not _ZERO or b.base.op is CONSTANT:  # the latter indexes records, which are read whole
        return None
    return _Affine(base, a.stride * bitcast(b.base, UINT32) + (addend.stride if addend else _ZERO))


def _compare(base: Node, a: _Affine, b: _Affine) -> _Affine | None:
    is_swapped = a.stride is _ZERO
    x, bound = (b, a) if is_swapped else (a, b)
    if bound.stride is not _ZERO:
        return None
    is_below, is_above = (base.op is not op for op in ((ops.LT, ops.LE) if is_swapped else (ops.LE, ops.LT)))
    rank = _get_rank(bound.base)
    thresholds = [rank] * is_below + [rank + 1] * is_above
    return _Affine(base, _ZERO, reduce(MINIMUM, [_count_steps_to(x, threshold) for threshold in thresholds]))


def _clamp(base: Node, a: _Affine, b: _Affine) -> _Affine | None:
    """The form is that of the lanes which are not clamped."""
    x, bound = (b, a) if a.stride is _ZERO else (a, b)
    if bound.stride is not _ZERO:
        return None
    rank, limit = _get_rank(x.base), _get_rank(bound.base)
    increase = SELECT(rank < limit, limit - rank, 0) if base.op is MINIMUM else SELECT(rank < limit, 0, ~rank)
    return _Affine(base, x.stride, _count_steps(x, increase))


def _select(base: Node, mask: _Affine, a: _Affine, b: _Affine) -> _Affine | None:
    if a.stride is b.stride:
        return _Affine(base, a.stride)
    if b.stride is _ZERO:
        return _Affine(base, a.stride, SELECT(mask.base, _MAX, 0))
    return _Affine(base, b.stride, SELECT(mask.base, 0, _MAX)) if a.stride is _ZERO else None


def _divide(base: Node, x: _Affine, divisor: _Affine) -> _Affine | None:
    if divisor.stride is not _ZERO:
        return None
    is_regular = divisor.base > 0
    if base.op in (ops.TRUNC_DIV, ops.FMOD):
        is_regular &= x.base >= 0
    left_in_row = bitcast(divisor.base - 1 - ops.MOD(x.base, divisor.base), UINT32)
    increase = SELECT(is_regular, MINIMUM(left_in_row, ~_get_rank(x.base)), 0)
    return _Affine(base, x.stride if base.op in (ops.MOD, ops.FMOD) else _ZERO, _count_steps(x, increase))


def _mask_low_bits(base: Node, a: _Affine, b: _Affine) -> _Affine | None:
    x, mask = (b, a) if a.stride is _ZERO else (a, b)
    if mask.stride is not _ZERO:
        return None
    bits = bitcast(mask.base, UINT32)
    increase = SELECT(EQ(bits & bits + 1, 0), bits - bitcast(base, UINT32), 0)
    return _Affine(base, x.stride, _count_steps(x, increase))


def _shift(base: Node, x: _Affine, count: _Affine) -> _Affine | None:
    if count.stride is not _ZERO:
        return None
    bit_count = bitcast(count.base, UINT32)
    if base.op is ops.SHL:
        return _Affine(base, x.stride << bit_count)
    increase = ~bitcast(x.base, UINT32) & (_ONE << bit_count) - 1
    return _Affine(base, _ZERO, _count_steps(x, SELECT(bit_count < 32, increase, 0)))


def _check(base: Node, x: _Affine, mask: _Affine, size: _Affine, site: _Affine) -> _Affine:
    """The strip ends before an index is out of range, and the general code reports that."""
    first, limit = (
        bitcast(x.base, UINT32),
        size.base if x.base.dtype is UINT32 else MINIMUM(size.base, 1 << 31),
    )
    steps = _MAX if x.stride is _ZERO else _count_steps(x, limit + ~first)
    steps = SELECT(first < limit, steps, 0)
    return _Affine(
        mask.base, _ZERO, steps if is_constant(mask.base, True) else SELECT(mask.base, steps, _MAX)
    )


type _Rule = Callable[..., _Affine | None]

# Without one of these, the general code knows which indices are consecutive too.
_ROW_RULES: dict[Op, _Rule] = {
    **dict.fromkeys((ops.FLOOR_DIV, ops.TRUNC_DIV, ops.MOD, ops.FMOD), _divide),
    **dict.fromkeys((MINIMUM, ops.MAXIMUM), _clamp),
    **dict.fromkeys((ops.SHL, ops.SHR), _shift),
    ops.AND: _mask_low_bits,
    SELECT: _select,
}
_RULES: dict[Op, _Rule] = {
    **_ROW_RULES,
    **dict.fromkeys((ops.CAST, ops.BITCAST), _convert),
    **dict.fromkeys((ops.ADD, ops.SUB), _add),
    **dict.fromkeys((ops.MUL, ops.FMA), _multiply),
    **dict.fromkeys((ops.LT, ops.LE, EQ, ops.NE), _compare),
    **dict.fromkeys((ops.NOT, ops.OR, ops.XOR, ops.NEG, ops.ABS), lambda *_: None),  # only of constants
    CHECK: _check,
}
