"""Speculating that equal scalar arguments stay equal, so that common subexpressions can be merged.

Each Python number is an argument of its own, which hides that two calls of `index % width` are one value.
A plan merges numbers only where that removes much work, and a guard checks them before each run.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from codegen.ir.loops import STATE
from codegen.ir.node import EXTENT, SCALAR, Node
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.runtime.signature import Signature

MIN_SAVED_COST = 24
MIN_SAVED_FRACTION = 0.05
_PLAIN_TYPES = frozenset({bool, int, float})


class EqualScalars:
    """Groups of indices into `Signature.scalars`. A plan reads only the first of each group."""

    def __init__(self, groups: Iterable[list[int]], float_indices: set[int], may_refine: bool = True) -> None:
        self._groups = [group for group in groups if len(group) > 1]
        self.representatives = {index: group[0] for group in self._groups for index in group}
        self.float_indices = float_indices.intersection(self.representatives)
        self._may_refine = may_refine

    def holds_for(self, scalars: Sequence[Any]) -> bool:
        get_scalar = scalars.__getitem__
        values = list(map(get_scalar, self.representatives))
        if _PLAIN_TYPES.issuperset(map(type, values)):
            are_equal = values == list(map(get_scalar, self.representatives.values()))
            return are_equal and all(map(get_scalar, self.float_indices))
        keys = {i: _identify_value(scalars[i], i in self.float_indices) for i in self.representatives}
        return all(
            keys[i] is not None and keys[i] == keys[first] for i, first in self.representatives.items()
        )

    def refine(self, scalars: Sequence[Any]) -> EqualScalars | None:
        """Return the equalities that `scalars` satisfy too. After a second failure, speculation ends."""
        if not self._may_refine:
            return None
        groups = defaultdict(list)
        for index, first in self.representatives.items():
            if (key := _identify_value(scalars[index], index in self.float_indices)) is not None:
                groups[first, key].append(index)
        return EqualScalars(groups.values(), self.float_indices, may_refine=False)


def find_equal_scalars(roots: Sequence[Node], signature: Signature) -> EqualScalars | None:
    """Return the equalities under which array operations coincide, or None if they would save little."""
    if len(signature.scalars) < 2:
        return None
    order = postorder(roots, get_unevaluated_operands)
    exact, speculative = (_number_values(order, signature, by_value) for by_value in (False, True))
    variants: dict[int, dict[int, Node]] = defaultdict(dict)
    for node in order:
        if node.buffer is None and node.args and signature.sizes[node.size] != 1:
            variants[speculative[node]][exact[node]] = node
    duplicates = [list(nodes.values()) for nodes in variants.values() if len(nodes) > 1]
    saved_cost = sum(node.op.cost for nodes in duplicates for node in nodes[1:])
    total_cost = sum(node.op.cost for nodes in variants.values() for node in nodes.values())
    if saved_cost < max(MIN_SAVED_COST, MIN_SAVED_FRACTION * total_cost):
        return None

    def get_uniform_operands(node: Node) -> list[Node]:
        return [x for x in get_unevaluated_operands(node) if x.op is SCALAR or signature.sizes[x.size] == 1]

    relevant = set(postorder((node for nodes in duplicates for node in nodes), get_uniform_operands))
    groups = defaultdict(list)
    for index, node in enumerate(scalar_nodes := signature.list_scalar_nodes()):
        if node in relevant:
            groups[speculative[node]].append(index)
    return EqualScalars(groups.values(), {i for i, node in enumerate(scalar_nodes) if node.dtype.is_float})


def _identify_value(value: Any, is_float: bool) -> Hashable:
    """A key that equal scalars share, or None for a float zero, as 0.0 and -0.0 compare equal.

    Under `freeze`, equal expressions give the same symbolic number, which may have another value in a replay.
    """
    if type(value) not in _PLAIN_TYPES:
        return (id(value),)
    return value if value or not is_float else None


def _number_values(order: Sequence[Node], signature: Signature, by_value: bool) -> dict[Node, int]:
    """Value numbering. With `by_value`, scalars that hold equal numbers get the same number."""
    numbers: dict[Node, int] = {}
    table: dict[Hashable, int] = {}
    for node in order:
        key: Hashable = node
        if node.buffer is not None or node.op is STATE:
            pass
        elif node.op is EXTENT:
            key = signature.sizes[node.attr]
        elif node.op is not SCALAR:
            operands = map(numbers.__getitem__, get_unevaluated_operands(node))
            key = node.op, node.dtype, signature.sizes[node.size], node.attr, *operands
        elif by_value and (value := _identify_value(node.attr, node.dtype.is_float)) is not None:
            key = node.dtype, signature.sizes[node.size], value
        numbers[node] = table.setdefault(key, len(table))
    return numbers
