"""Differentiating a graph once for each structure.

A training loop traces the same graph in each step. Its derivatives are then one call of a cached subgraph,
so a warm step neither makes nor walks their nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import NamedTuple

from codegen.ir.components import is_strided_view
from codegen.ir.functions import has_custom_rule
from codegen.ir.loops import LOOP, RESULT
from codegen.ir.matching import Pattern, Walker
from codegen.ir.memoization import Recent
from codegen.ir.memory import LAYOUT, LIBRARY_CALL
from codegen.ir.native import Native
from codegen.ir.node import CONSTANT, EXTENT, SCALAR, TRACKED, Node, make
from codegen.ir.ops import CUSTOM, DETACH, VARIABLE
from codegen.ir.subgraphs import CALL, Subgraph
from codegen.ir.traversal import get_unevaluated_operands, postorder

# A call is planned as a whole. For a larger graph that pays only if it repeats, and beyond the limit never.
_MAX_EAGER_NODE_COUNT, MAX_NODE_COUNT = 50_000, 300_000
_MAX_VARIANT_COUNT = 4  # of one structure: each has a plan of its own, so sizes that keep changing get none

caches_derivatives = ContextVar("caches_derivatives", default=True)  # a cached one has no source locations


class Outcome(NamedTuple):
    """The derivatives of some nodes of a graph, and the nodes whose seeds they have consumed."""

    derivatives: Mapping[Node, Node]
    consumed: Sequence[Node] = ()


class _Derivatives(NamedTuple):
    """A subgraph, and the numbers of the nodes that are its arguments and that its outcome names."""

    subgraph: Subgraph
    arguments: list[int]
    owners: list[int]
    consumed: list[int]


_cache: Recent[dict[Hashable, _Derivatives | None]] = Recent(limit=500_000)  # weighed in nodes


def hide_operands(seed: Node) -> Node:
    """An opaque alias of the untracked `seed`, as rules specialize on operands that the cache key omits."""
    return make(DETACH, seed.dtype, seed.size, (seed,)) if seed.args else seed


# The columns of a walk. Derivative rules may read sizes, and the numbers in layouts.
_COLUMNS = _SIZES, _NUMBERS, _CALLS = range(3)

_TYPE_FIELDS = "op", "dtype", "flags"
_ELEMENTWISE = Pattern(("op", "flags"), {}, {}, None, is_elementwise=True)
_INTEGER = Pattern(_TYPE_FIELDS, {}, {_SIZES: "size", _NUMBERS: "attr"}, 0)
_INTERIOR = Pattern((*_TYPE_FIELDS, "attr"), {}, {_SIZES: "size"}, None)
_TRACKED_CALL = Pattern((*_TYPE_FIELDS, "attr"), {}, {_SIZES: "size", _CALLS: ""}, None)
_UNTRACKED_CALL = Pattern(_TYPE_FIELDS, {}, {_SIZES: "size", _CALLS: ""}, 0)
_UNTRACKED_RESULT = Pattern((*_TYPE_FIELDS, "attr"), {}, {_SIZES: "size"}, 0)
_OPAQUE = Pattern(_TYPE_FIELDS, {}, {_SIZES: "size"}, 0)


def _classify_node(node: Node) -> Pattern:
    op = node.op
    if op.arity:
        return _ELEMENTWISE if node.flags else _OPAQUE
    if op is SCALAR or op is EXTENT:
        return _OPAQUE if node.dtype.is_float else _INTEGER
    if op is CUSTOM or op is LIBRARY_CALL:
        return _TRACKED_CALL if node.flags else _UNTRACKED_CALL
    if node.flags or op is LOOP or op is CONSTANT or op in LAYOUT or is_strided_view(node):
        return _INTERIOR
    return _UNTRACKED_RESULT if op is RESULT else _OPAQUE


_walker = Walker(_classify_node, len(_COLUMNS))


class TrackedGraph:
    """The tracked nodes at and below `roots`, the bodies of their loops, and their other operands."""

    def __init__(self, roots: Sequence[Node]) -> None:
        self.nodes: list[Node] = []
        self.is_cacheable = caches_derivatives.get()
        self._structure: tuple[Hashable, ...] = ()
        self._values: tuple[Hashable, ...] = ()
        self.add(roots)
        # A loss is usually read later, and costs little more in the kernel that computes its gradient.
        self._losses = [
            root for root in roots if root.size == 1 and root.flags == TRACKED and root.op is not VARIABLE
        ]

    def add(self, roots: Sequence[Node]) -> None:
        """Include more roots."""
        structure, self.nodes, (sizes, numbers, calls) = _walker.walk(roots, self.nodes)
        self._structure += (structure,)
        self._values += (*sizes, *numbers)
        # A custom rule is the user's code, which must run each time.
        has_rules = any(node.op is CUSTOM or has_custom_rule(node) for node in calls)
        self.is_cacheable &= not has_rules and len(self.nodes) <= MAX_NODE_COUNT

    def differentiate(self, key: Hashable, compute: Callable[[], Outcome], is_eager: bool = True) -> Outcome:
        """The values of `compute()`, which may be untracked. `key` and this graph must determine them.

        Unless `is_eager`, they are cached only when the graph occurs a second time.
        """
        if not self.is_cacheable:
            return compute()
        key, nodes = (key, self._structure), self.nodes
        variants = _cache.get(key)
        if variants is None:
            variants = _cache.put(key, {}, len(nodes) + 100)
            if not is_eager or len(nodes) > _MAX_EAGER_NODE_COUNT:
                return compute()
        if (derivatives := variants.get(self._values)) is None:
            outcome = compute()
            if self._values in variants or len(variants) >= _MAX_VARIANT_COUNT:
                return outcome
            derivatives = variants[self._values] = self._extract(*outcome)
            if derivatives is None:
                return outcome
        subgraph, *numbers = derivatives
        arguments, owners, consumed = ([nodes[i] for i in part] for part in numbers)
        return Outcome(dict(zip(owners, subgraph.call(arguments, self._losses), strict=True)), consumed)

    def _extract(self, results: Mapping[Node, Node], consumed: Sequence[Node]) -> _Derivatives | None:
        """None unless the derivatives depend on the traced graph through this graph's nodes alone."""
        numbers, roots = {node: i for i, node in enumerate(self.nodes)}, list(results.values())
        if any(isinstance(node.op, Native) and node.flags & TRACKED for node in numbers):
            return None  # its partials are the user's code
        older = set(postorder(numbers, get_unevaluated_operands))
        for node in postorder(roots, lambda node: () if node in numbers else get_unevaluated_operands(node)):
            is_data = (
                node.buffer is not None or node.op is CALL or (node.op is SCALAR and node.dtype.is_float)
            )
            if node not in numbers and (is_data or (node in older and node.op is not CONSTANT)):
                return None
        subgraph = Subgraph(roots, numbers)
        arguments = [numbers[node] for node in subgraph.arguments]
        subgraph.arguments.clear()
        return _Derivatives(
            subgraph, arguments, *([numbers[node] for node in part] for part in (results, consumed))
        )
