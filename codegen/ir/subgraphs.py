"""Subgraph calls: one node that stands for a graph, which is inlined only when a plan is made."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter

from codegen.ir.dtypes import BOOL
from codegen.ir.loops import RESULT
from codegen.ir.macros import MACRO, expand_macro
from codegen.ir.node import EXTENT, SCALAR, Node, Op, extent, make
from codegen.ir.ops import DETACH
from codegen.ir.traversal import get_unevaluated_operands, postorder

CALL = Op("call", cost=1000)  # (*arguments, *the subgraph's constants); attr: a Subgraph


class Subgraph:
    """A copy of the nodes between `arguments` and `results`. It refers to no traced node and no buffer."""

    def __init__(self, results: Sequence[Node], arguments: Collection[Node]) -> None:
        order = postorder(results, lambda node: () if node in arguments else get_unevaluated_operands(node))
        self.arguments = [node for node in order if node in arguments]  # the caller takes them
        inner = [node for node in order if node not in arguments]
        # As operands of each call, the numbers and sizes of the subgraph get slots in the plan.
        literals = [node for node in inner if node.op is SCALAR or node.op is EXTENT]
        nodes = [node for node in inner if node.op is not SCALAR and node.op is not EXTENT]
        self._constants = (
            *(make(node.op, node.dtype, node.size, (), node.attr) for node in literals),
            *map(extent, dict.fromkeys(node.size for node in inner)),
        )
        self._parameter_count = len(self.arguments) + len(literals)
        numbers = {node: i for i, node in enumerate([*self.arguments, *literals, *nodes])}
        # A list for each field, as that many nodes would slow down each of Python's full collections.
        self._fields = [
            list(map(attrgetter(name), nodes)) for name in ("op", "dtype", "size", "attr", "flags")
        ]
        self._operands = [tuple([numbers[arg] for arg in get_unevaluated_operands(node)]) for node in nodes]
        self._results = [numbers[result] for result in results]
        self._result_types = [(result.dtype, result.size) for result in results]

    def __len__(self) -> int:
        return len(self._operands)

    def __repr__(self) -> str:
        return f"subgraph of {len(self)} nodes"

    def call(self, arguments: Sequence[Node], companions: Sequence[Node] = ()) -> list[Node]:
        """The results for other `arguments`, untracked. These may include nodes of a loop's body.

        Evaluating one result also stores the others, and the `companions`, as far as they are still alive.
        """
        node = make(CALL, BOOL, 1, (), self)
        node.args = (*arguments, *self._constants)
        results = [make(RESULT, *types, (node,), (i, "lanes")) for i, types in enumerate(self._result_types)]
        node.results = [weakref.ref(output) for output in (*results, *companions)]
        return results

    def instantiate(
        self, operands: Sequence[Node], copy: Callable[[Node, tuple[Node, ...]], Node]
    ) -> list[Node]:
        """The results for the `operands` of a call. `copy(node, args)` makes each node."""
        copies = list(operands[: self._parameter_count])
        for op, dtype, size, attr, flags, numbers in zip(*self._fields, self._operands, strict=True):
            node = make(op, dtype, size, (), attr)
            node.flags = flags
            copies.append(copy(node, tuple([copies[number] for number in numbers])))
        return [copies[number] for number in self._results]


def rewrite_inlining_calls(
    roots: Sequence[Node], copy: Callable[[Node, tuple[Node, ...]], Node]
) -> dict[Node, Node]:
    """As `rewrite` over the unevaluated nodes, with each call replaced by the nodes of its subgraph."""
    copies: dict[Node, Node] = {}
    results: dict[Node, list[Node]] = {}
    for node in postorder(roots, get_unevaluated_operands):
        operands = get_unevaluated_operands(node)
        if node.op is CALL:
            results[node] = node.attr.instantiate([copies[arg] for arg in operands], copy)
        elif operands and operands[0] in results:
            copies[node] = results[operands[0]][node.attr[0]]
        else:
            copies[node] = copy(node, tuple([copies[arg] for arg in operands]))
    return copies


def inline_calls(roots: Collection[Node]) -> None:
    """Expand the calls and macros below `roots` in place, for code that inspects a graph."""

    def copy(node: Node, args: tuple[Node, ...]) -> Node:
        new = make(node.op, node.dtype, node.size, args, node.attr)
        new.flags = node.flags
        return new

    results: dict[Node, list[Node]] = {}
    has_expanded = False
    for node in postorder(roots, get_unevaluated_operands):
        if node.op is CALL:
            results[node] = node.attr.instantiate(node.args, copy)
        elif node.op is RESULT and node.args[0] in results:
            node.op, node.args, node.attr = DETACH, (results[node.args[0]][node.attr[0]],), None
        elif node.op is MACRO and node.buffer is None:
            result = expand_macro(node, *node.args)
            node.op, node.args, node.attr = result.op, result.args, result.attr
            has_expanded = True
    if has_expanded:  # a formula may use other macros
        inline_calls(roots)
