"""Scatters that also tell each lane what it found."""

from __future__ import annotations

from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, to_unsigned
from codegen.ir.node import Node, constant
from codegen.ir.ops import ABS, ADD, EQ, SELECT, bitcast, both
from jitarrays.arrays.access import Access, to_index_node, to_mask_node, to_operand_node
from jitarrays.arrays.base import Flat, get_retyped_class
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.locking import update_lock
from jitarrays.tracing import regions, tape


def _make_access(name: str, target: Any, index: Any, active: Any, kinds: str) -> Access:
    if not isinstance(target, Flat) or target.dtype.kind not in kinds or target.dtype.bits < 32:
        what = {"iu": "integers", "f": "floats"}.get(kinds, "numbers")
        raise OperandError(f"The target must be a flat array of 32-bit or 64-bit {what}.")
    return Access(name, to_index_node(target, index), to_mask_node(target, active))


def _exchange(kind: str, target: Flat, access: Access, *values: Node) -> Node:
    """Update `target`, and give the element that each lane found."""
    if any(map(tape.is_enabled, (target.node, *values))):
        raise OperandError("This operation has no derivative. Call detach() on the target and the values.")
    with update_lock:
        node = regions.get_writable_node(target)
        version, found = memory.make_atomic(kind, node, *access.within(node.size), *values)
        target.rebind(version)
    return found


@operation
def scatter_inc(target: Any, index: Any, active: Any = True) -> Any:
    """Add 1 to `target[index]` for each active lane, and give the count that the lane found there."""
    access = _make_access("scatter_inc", target, index, active, "iu")
    return target.of(_exchange("add", target, access, constant(target.dtype, 1)))


@operation
def scatter_exch(target: Any, value: Any, index: Any, active: Any = True) -> Any:
    """Write `value` to `target[index]` for each active lane, and give the element that it replaced."""
    access = _make_access("scatter_exch", target, index, active, "iuf")
    return target.of(_exchange("exchange", target, access, to_operand_node(target, value)))


@operation
def scatter_cas(target: Any, compare: Any, value: Any, index: Any, active: Any = True) -> tuple[Any, Any]:
    """Write `value` where `target[index]` has the bits of `compare`. Give what was there, and who wrote."""
    access = _make_access("scatter_cas", target, index, active, "iuf")
    expected, word = to_operand_node(target, compare), to_unsigned(target.dtype)
    found = _exchange("compare_exchange", target, access, expected, to_operand_node(target, value))
    wrote = both(access.mask, EQ(bitcast(found, word), bitcast(expected, word)))
    return target.of(found), get_retyped_class(target, BOOL).of(wrote)


@operation
def scatter_add_kahan(target: Any, errors: Any, value: Any, index: Any, active: Any = True) -> None:
    """As `scatter_add`, but the rounding errors go to `errors`, so that `target + errors` is accurate."""
    access = _make_access("scatter_add_kahan", target, index, active, "f")
    if not isinstance(errors, Flat) or errors.dtype is not target.dtype:
        raise OperandError("Both targets must be flat arrays of one type.")
    addend = to_operand_node(target, value)
    before = _exchange("add", target, access, addend)
    after = before + addend
    lost = SELECT(ABS(before) >= ABS(addend), (before - after) + addend, (addend - after) + before)
    with update_lock:
        access.store(errors, lost, ADD)
