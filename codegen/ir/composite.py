"""Composite ops: one node while tracing, and the nodes of a formula once a plan is made."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from codegen.ir import semantics
from codegen.ir.dtypes import DType
from codegen.ir.node import SYMBOLIC, TRACKED, Node, Op, common_size, get_literal_value, is_literal, make
from codegen.ir.ops import BITCAST, CAST, FMA, SAME_VALUE
from codegen.ir.traversal import get_unevaluated_operands, postorder

PARAMETER = Op("parameter", cost=0)  # an operand of a formula that is traced once for many calls


def make_parameter(dtype: DType, tracked: bool = False) -> Node:
    """A placeholder for an operand of `dtype`."""
    node = make(PARAMETER, dtype, 1)
    node.flags = TRACKED if tracked and dtype.is_float else 0
    return node


def apply_reference(op: Op, dtype: DType, values: Sequence[Any]) -> Any:
    """The NumPy result of an elementwise op or a cast, whose result has `dtype`."""
    if op is CAST:
        return semantics.cast(np.asarray(values[0]), dtype)
    if op is BITCAST:
        return np.asarray(values[0]).view(dtype.numpy)
    assert op.reference
    # FMA rounds once, and a composite widens the operands of each op in its body.
    if dtype.is_low_precision and op is not FMA and not isinstance(op, Composite):
        values = [value if value.dtype == bool else value.astype(np.float32) for value in values]
    return np.asarray(op.reference(*values)).astype(dtype.numpy, copy=False)


class Expression:
    """The elementwise computation of the value of `result` from `parameters`."""

    def __init__(self, parameters: Sequence[Node], result: Node) -> None:
        self.parameters, self.result = parameters, result
        self.nodes = [x for x in postorder([result], get_unevaluated_operands) if x.op is not PARAMETER]

    def fold[Value](self, operands: Sequence[Value], visit: Callable[[Node, list[Value]], Value]) -> Value:
        """Map the parameters to `operands`, and each other node to `visit(node, its mapped operands)`."""
        values = dict(zip(self.parameters, operands, strict=True))
        for node in self.nodes:
            is_alias = node.op in SAME_VALUE
            values[node] = values[node.args[0]] if is_alias else visit(node, [values[x] for x in node.args])
        return values[self.result]

    def expand(self, operands: Sequence[Node]) -> Node:
        """A copy of the nodes on `operands`. It has the right value, but not the right derivatives."""
        return self.fold(
            operands, lambda x, args: make(x.op, x.dtype, common_size(args, x.op.name), tuple(args), x.attr)
        )

    def evaluate(self, *operands: Any) -> Any:
        """The NumPy result for NumPy operands."""

        def visit(node: Node, values: list[Any]) -> Any:
            if is_literal(node):
                return np.asarray(get_literal_value(node))
            return apply_reference(node.op, node.dtype, values)

        return self.fold(operands, visit)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Composite(Op):
    """An elementwise op for operands of fixed dtypes, which `simplify` replaces by `body`.

    `push_forward(operands, tangents)` gives its tangent. Its partials are functions of the cotangent; if it
    has none, its nodes are not tracked.
    """

    body: Expression
    push_forward: Callable[[Sequence[Node], Sequence[Node | None]], Node | None]

    def __post_init__(self) -> None:
        """Stay out of the op table."""

    def __call__(self, *operands: Any) -> Node:
        """The node for `operands`, which must be nodes."""
        node = make(self, self.body.result.dtype, common_size(operands, self.name), operands)
        if not self.partials:
            node.flags &= SYMBOLIC
        return node
