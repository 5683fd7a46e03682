"""Making composite ops from formulas. Their derivatives are composite ops too, made on first use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from codegen.ir.composite import Composite, Expression, make_parameter
from codegen.ir.dtypes import DType
from codegen.ir.node import TRACKED, Node
from codegen.ir.ops import variable
from codegen.ir.traversal import postorder
from codegen.transforms.edges import get_tracked_operands
from codegen.transforms.jvp import push_forward
from codegen.transforms.vjp import Sweep

Builder = Callable[[Sequence[Node]], Any]  # makes one result from all operands of a formula


class CompositeFunction:
    """A formula on nodes that makes one node for each result, which is a node or a sequence of them.

    The formula runs on placeholders, so it may depend on dtypes and on TRACKED, but on nothing else.
    Low-precision floats, and values that are no nodes, go through the formula directly.
    """

    def __init__(self, name: str, formula: Callable[..., Any]) -> None:
        self.name, self.formula = name, formula
        self.specialize = cache(self._specialize)

    def __call__(self, *operands: Any) -> Any:
        for operand in operands:
            if type(operand) is not Node or operand.dtype.is_low_precision:
                return self.formula(*operands)
        builders = self.specialize(*[operand.dtype for operand in operands])
        return [build(operands) for build in builders] if type(builders) is list else builders(operands)

    def _specialize(self, *dtypes: DType) -> Any:
        """The builder of each result for operands of `dtypes`, or None where the formula gives None."""
        plain, tracked = ([make_parameter(dtype, flag) for dtype in dtypes] for flag in (False, True))
        values, results = self.formula(*plain), self.formula(*tracked)
        if not isinstance(values, Sequence):
            return _make_builder(self.name, self.formula, plain, values, tracked, results)
        formulas = [partial(_select_result, self.formula, index) for index in range(len(values))]
        return [
            _make_builder(self.name, formula, plain, value, tracked, result)
            for formula, value, result in zip(formulas, values, results, strict=True)
        ]


def composite(name: str) -> Callable[[Callable[..., Any]], CompositeFunction]:
    """The decorator of a `CompositeFunction`."""
    return partial(CompositeFunction, name)


def _select_result(formula: Callable[..., Any], index: int, *operands: Node) -> Any:
    return formula(*operands)[index]


def _make_builder(
    name: str, formula: Callable[..., Any], plain: list[Node], value: Node, tracked: list[Node], result: Node
) -> Builder | None:
    """The builder of what `formula` gives: `value` on `plain` parameters, and `result` on `tracked` ones."""
    if result is None:
        return None
    if result in tracked:
        return partial(_get_operand, tracked.index(result))
    if result.op.arity and all(arg in tracked for arg in result.args):
        return partial(_apply_op, result.op, [tracked.index(arg) for arg in result.args])
    reached = set(postorder([value, result]))
    indices = [i for i in range(len(plain)) if plain[i] in reached or tracked[i] in reached]

    def call_formula(*used_operands: Node) -> Node:
        operands = dict(zip(indices, used_operands, strict=True))
        return formula(*[operands.get(i, unused) for i, unused in enumerate(plain)])

    op = _make_op(name, call_formula, Expression([plain[i] for i in indices], value), bool(result.flags))
    return partial(_apply_op, op, indices)


def _get_operand(index: int, operands: Sequence[Node]) -> Node:
    return operands[index]


def _apply_op(op: Callable[..., Node], indices: list[int], operands: Sequence[Node]) -> Node:
    return op(*[operands[i] for i in indices])


def _make_op(name: str, formula: Callable[..., Node], body: Expression, is_differentiable: bool) -> Composite:
    dtypes = [parameter.dtype for parameter in body.parameters]
    reverse = CompositeFunction(f"{name}_vjp", partial(_pull_back, formula))

    def get_partials(out: Node, *operands: Node) -> list[Any]:
        builders = reverse.specialize(*dtypes, out.dtype)
        return [build and partial(_apply_to_cotangent, build, operands) for build in builders]

    @cache
    def get_forward_builder(*indices: int) -> Builder | None:
        forward = CompositeFunction(f"{name}_jvp", partial(_push_forward, formula, indices))
        return forward.specialize(*dtypes, *[dtypes[i] for i in indices])

    def get_tangent(operands: Sequence[Node], tangents: Sequence[Node | None]) -> Node | None:
        present = {i: tangent for i, tangent in enumerate(tangents) if tangent}
        build = get_forward_builder(*present)
        return build and build([*operands, *present.values()])

    partials = get_partials if is_differentiable else None
    cost = sum(node.op.cost for node in body.nodes)
    return Composite(
        name, len(dtypes), "", body.evaluate, partials, cost=cost, body=body, push_forward=get_tangent
    )


def _apply_to_cotangent(build: Builder, operands: Sequence[Node], cotangent: Node) -> Node:
    return build((*operands, cotangent))


def _trace_tracked(formula: Callable[..., Node], operands: Sequence[Node]) -> tuple[Any, Node, list[Node]]:
    """Variables for the float `operands`, the result of `formula` on them, and the tracked nodes between."""
    variables = [variable(x) if x.dtype.is_float else x for x in operands]
    result = formula(*variables)
    order = postorder([result], lambda node: () if node in variables else get_tracked_operands(node))
    return variables, result, [node for node in order if node.flags & TRACKED and node not in variables]


def _pull_back(formula: Callable[..., Node], *nodes: Node) -> list[Node | None]:
    """The cotangent of each operand of `formula`. `nodes` are the operands and the result's cotangent."""
    variables, result, order = _trace_tracked(formula, nodes[:-1])
    sweep = Sweep()
    sweep.add(result, nodes[-1])
    sweep.run(order)
    return [sweep.take(x) for x in variables]


def _push_forward(formula: Callable[..., Node], indices: Sequence[int], *nodes: Node) -> Node | None:
    """The tangent of the result. `nodes` are the operands, and then the tangents of those at `indices`."""
    operand_count = len(nodes) - len(indices)
    variables, result, order = _trace_tracked(formula, nodes[:operand_count])
    seeds = {variables[i]: tangent for i, tangent in zip(indices, nodes[operand_count:], strict=True)}
    return push_forward([*seeds, *order], seeds).get(result)
