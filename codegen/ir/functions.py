"""Functions: graphs that are traced once on placeholders, and then copied for other arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from codegen.ir import loops
from codegen.ir.dtypes import UINT32, DType
from codegen.ir.loops import LOOP, RESULT, STATE, Local
from codegen.ir.memory import ATOMIC, GATHER, LAYOUT, STRIDED, SymbolicError, get_storage, has_several_results
from codegen.ir.node import CONSTANT, EXTENT, INDEX, SCALAR, SYMBOLIC, TRACKED, Node, Op, is_literal, make
from codegen.ir.ops import BROADCAST, CAST, CUSTOM, DETACH, FALSE, REROUTE, TRUE, VARIABLE, broadcast, detach
from codegen.ir.subgraphs import CALL
from codegen.ir.traversal import Operands, get_unevaluated_operands, postorder, rewrite

PLACEHOLDER = Op("placeholder", cost=0)  # an argument of a function that is being traced; it has no value

_INDEX_OPS = frozenset({CONSTANT, EXTENT, INDEX, CAST, BROADCAST, *LAYOUT})

Derivatives = Sequence[Node | None]


class PlaceholderError(SymbolicError):
    """An attempt to evaluate a node that depends on a placeholder."""

    def __init__(self, *args: object) -> None:
        super().__init__(
            "Cannot evaluate this array: it depends on an argument of a function that vmap(), scan(), "
            "checkpoint() or a loop traces once for all values. Return it from that function. Use select() "
            "or if_stmt() for a condition, and where() for a mask index."
        )


def make_placeholder(dtype: DType, size: int, is_tracked: bool = False) -> Node:
    """A new argument. Only floats can be tracked."""
    node = make(PLACEHOLDER, dtype, size)
    node.flags = TRACKED if is_tracked and dtype.is_float else 0
    return node


def copy_placeholder(node: Node) -> Node:
    """A new argument with the dtype, size and tracking of `node`."""
    return make_placeholder(node.dtype, node.size, bool(node.flags & TRACKED))


def copy_node(node: Node, args: Sequence[Node], size: int) -> Node:
    """A new node like `node`, with other operands and another size."""
    copy = loops.copy_state(node) if node.op is STATE else loops.with_operands(node, tuple(args))
    copy.size = size
    return copy


def get_traced_operands(node: Node) -> Sequence[Node]:
    """The operands through which the value or the derivative of `node` may depend on a placeholder."""
    return node.args if node.buffer is None or node.op is REROUTE else ()


def find_dependents(
    roots: Iterable[Node], sources: Container[Node], get_operands: Operands = get_traced_operands
) -> dict[Node, None]:
    """The nodes at or below `roots` that depend on `sources`, without those, in topological order."""
    dependents: dict[Node, None] = {}
    for node in postorder(roots, lambda node: () if node in sources else get_operands(node)):
        if node not in sources and any(x in dependents or x in sources for x in get_operands(node)):
            dependents[node] = None
    return dependents


def depends_on(nodes: Sequence[Node], placeholders: Sequence[Node]) -> bool:
    """Whether any of `nodes` is one of `placeholders` or depends on one."""
    sources = set(placeholders)
    return bool(sources) and (not sources.isdisjoint(nodes) or bool(find_dependents(nodes, sources)))


def is_per_lane(node: Node) -> bool:
    """Whether `node` exists only while a kernel runs its lane: a loop, a node of its body, a local array."""
    return bool(node.flags & SYMBOLIC) or node.op is LOOP or isinstance(get_storage(node), Local)


class RewrittenRule:
    """The custom rule of a node, for a rewritten copy of that node.

    The user's callbacks refer to the original graph. So they run on placeholders, which
    `make_argument(derivative)` gives, and `rewrite_results(results, arguments)` rewrites what they return.
    """

    def __init__(
        self,
        rule: Any,
        make_argument: Callable[[Node], Node],
        rewrite_results: Callable[[list[Node], dict[Node, Node]], Sequence[Node]],
    ) -> None:
        self._rule, self._make_argument, self._rewrite_results = rule, make_argument, rewrite_results

    def forward(self, tangents: Derivatives) -> Derivatives:
        """The tangents of the results, from those of the operands."""
        placeholders = [tangent and self._make_argument(tangent) for tangent in tangents]
        return self._rewrite(self._rule.forward(placeholders), placeholders, tangents)

    def backward(self, cotangents: Mapping[int, Node]) -> Derivatives:
        """The cotangents of the operands, from those of the results by index."""
        placeholders = {i: self._make_argument(cotangent) for i, cotangent in cotangents.items()}
        return self._rewrite(self._rule.backward(placeholders), placeholders.values(), cotangents.values())

    def _rewrite(
        self, results: Derivatives, placeholders: Iterable[Any], values: Iterable[Any]
    ) -> Derivatives:
        arguments = {key: value for key, value in zip(placeholders, values, strict=True) if key}
        rewritten = iter(self._rewrite_results([result for result in results if result], arguments))
        return [result and next(rewritten) for result in results]


def _copy_nodes(nodes: Iterable[Node], copies: dict[Node, Node]) -> None:
    """Add a copy of each of `nodes` to `copies`. An operand that is not in `copies` is shared."""
    for node in nodes:
        if node is TRUE or node is FALSE:  # many rules test for these by identity
            copies[node] = node
            continue
        copy = copy_node(node, [copies.get(arg, arg) for arg in node.args], node.size)
        if hasattr(node, "custom_rule"):
            substitute = partial(_substitute, dict(copies))
            copy.custom_rule = RewrittenRule(node.custom_rule, copy_placeholder, substitute)
        copies[node] = copy


def _substitute(
    known: Mapping[Node, Node], roots: Sequence[Node], arguments: Mapping[Node, Node]
) -> list[Node]:
    copies = {**known, **arguments}
    _copy_nodes(find_dependents(roots, copies), copies)
    return [copies.get(root, root) for root in roots]


def substitute(roots: Sequence[Node], arguments: Mapping[Node, Node]) -> list[Node]:
    """`roots`, with each key of `arguments` replaced by its value."""
    return _substitute({}, roots, arguments)


class Function:
    """A copy of all nodes between `parameters` and `results`, with concrete sizes.

    Functions that compute the same values are equal, so they can be part of the key of a plan.
    """

    def __init__(self, parameters: Sequence[Node], results: Sequence[Node]) -> None:
        self.parameters = [copy_placeholder(_get_argument(parameter)) for parameter in parameters]
        copies = {old: broadcast(new, old.size) for old, new in zip(parameters, self.parameters, strict=True)}
        order = postorder(results, lambda node: () if node in copies else node.args)
        _copy_nodes([node for node in order if node not in copies], copies)
        self.results = [copies[result] for result in results]
        self.nodes = [node for node in postorder(self.results) if node.op is not PLACEHOLDER]
        self.has_custom_rules = any(map(has_custom_rule, self.nodes))

        numbers = {node: i for i, node in enumerate((*self.parameters, *self.nodes))}
        for node in numbers:  # under `freeze`, these may be symbolic numbers
            node.size = operator.index(node.size)
            if node.op is EXTENT or (node.op is SCALAR and node.dtype is UINT32):
                node.attr = operator.index(node.attr)
        self._key = (
            *[(x.op, x.dtype, x.size, x.attr, x.flags, *[numbers[arg] for arg in x.args]) for x in numbers],
            *[numbers[result] for result in self.results],
        )
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Function) and self._key == other._key

    def __repr__(self) -> str:
        return f"function of {len(self.nodes)} nodes"

    def __call__(self, arguments: Sequence[Node]) -> list[Node]:
        """New nodes for the results. No gradient reaches the argument of an untracked parameter."""
        pairs = zip(self.parameters, arguments, strict=True)
        copies = {parameter: x if parameter.flags else detach(x) for parameter, x in pairs}
        _copy_nodes(self.nodes, copies)
        return [copies[result] for result in self.results]


def has_custom_rule(node: Node) -> bool:
    """Whether differentiating `node` runs the user's code."""
    return hasattr(node, "custom_rule") or getattr(node.attr, "has_custom_rules", False)


def strip_derivatives(roots: Sequence[Node], arguments: Mapping[Node, Node]) -> list[Node]:
    """Untracked copies of `roots` on `arguments`, without the nodes that only route derivatives."""

    def copy(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op is PLACEHOLDER or node.buffer is not None or node is TRUE:
            return arguments.get(node, node)
        if node.op is DETACH or node.op is VARIABLE or node.op is REROUTE:
            return args[0]
        new = copy_node(node, args, node.size)
        new.flags &= SYMBOLIC
        return new

    copies = rewrite(roots, copy, get_unevaluated_operands)
    return [copies[root] for root in roots]


def extract_function(parameters: Sequence[Node], results: Sequence[Node]) -> tuple[Function, list[Node]]:
    """The function from `parameters` and then its captures to `results`, and the captures.

    Whatever does not depend on `parameters` is captured, and so computed once for all calls.
    """
    known = set(parameters)
    dependents = find_dependents(results, known)

    static: dict[Node, bool] = {}

    def is_captured(node: Node) -> bool:
        if node in known or node in dependents or _is_rematerialized(node) or is_static(node, static):
            return False
        is_cheap = node.op.arity and node.op.cost <= 1 and node.size > 1 and node.buffer is None
        return not (is_cheap and all(arg.size == 1 or is_static(arg, static) for arg in node.args))

    order = postorder(results, lambda node: () if is_captured(node) else node.args)
    captures = list(filter(is_captured, order))
    return Function([*parameters, *captures], results), list(map(_get_argument, captures))


def is_static(node: Node, cache: dict[Node, bool]) -> bool:
    """Whether `node` is index arithmetic that depends on no data, as that of a view or of padding."""

    def is_index_op(x: Node) -> bool:
        is_pure = (
            (type(x.op) is Op and x.op.arity) or x.op in _INDEX_OPS or (x.op is SCALAR and x.dtype is UINT32)
        )
        return bool(is_pure) and not x.flags and not x.dtype.is_float and x.buffer is None

    for x in postorder([node], lambda x: x.args if x not in cache and is_index_op(x) else ()):
        if x not in cache:
            cache[x] = is_index_op(x) and all(cache[arg] for arg in x.args)
    return cache[node]


def _get_argument(node: Node) -> Node:
    """A literal is passed as one element."""
    return make(node.op, node.dtype, 1, (), node.attr) if is_literal(node) and node.size > 1 else node


def _is_rematerialized(node: Node) -> bool:
    """Whether `node` cannot be stored, or costs less to compute than to load."""
    op = node.op
    if node.buffer is not None:
        return False
    if op is SCALAR:  # an offset, a stride or a call site; other numbers vary without a new function
        return node.dtype is UINT32
    if op is GATHER and node.args[1].op is STRIDED and node.size > node.args[0].size:
        return True
    if op is RESULT and node.args[0].op is CUSTOM:
        return True
    is_multi_result = op in (ATOMIC, CALL, CUSTOM) or has_several_results(node)
    return is_multi_result or op in (CONSTANT, EXTENT, INDEX, BROADCAST, *LAYOUT) or is_per_lane(node)
