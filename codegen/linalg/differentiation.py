"""Attaching a derivative rule to matrices that were computed without derivatives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from codegen.ir import ops
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.traversal import postorder
from codegen.linalg.matrices import Matrices
from codegen.transforms.edges import Derivatives, get_tracked_operands, with_rule
from codegen.transforms.vjp import Sweep

# Called with the operands, the results and the derivatives of one of the two. Gives those of the other.
Formula = Callable[[Any, Any, Any], Sequence[Matrices]]


class Guard(Protocol):
    """Adds checks to the derivatives of results, for operands at which a formula does not hold."""

    def check_tangents(self, results: Any, operand_tangents: Any, tangents: Any) -> Sequence[Matrices]:
        """`tangents`, which belong to `results`, with checks."""

    def check_cotangents(self, results: Any, cotangents: Any) -> Sequence[Matrices]:
        """`cotangents`, which belong to `results`, with checks."""


def detach[M: Matrices](matrices: M) -> M:
    """`matrices` without derivatives."""
    return matrices.map(lambda number: number.map(ops.detach))


def attach_rule(
    operands: Sequence[Matrices],
    results: Sequence[Matrices],
    push_forward: Formula,
    pull_back: Formula | None = None,
    guard: Guard | None = None,
    checks_first_tangents: bool = True,
) -> list[Any]:
    """`results`, with the derivatives that `push_forward` gives. By default `pull_back` is its transpose.

    The formulas get results that have this rule again, so they are differentiable to any order. Without
    `checks_first_tangents`, `guard` exempts the first derivatives of forward mode.
    """
    if not any(node.flags & TRACKED for node in _list_nodes(operands)):
        return list(results)
    return _Rule(operands, results, push_forward, pull_back, guard, checks_first_tangents).make_results()


def _list_nodes(values: Iterable[Matrices]) -> list[Node]:
    return [part for matrices in values for number in matrices.numbers for part in number.parts]


def _replace_nodes(models: Iterable[Matrices], nodes: Iterable[Node | None]) -> list[Matrices]:
    """The inverse of `_list_nodes`."""
    remaining: Any = iter(nodes)
    return [model.map(lambda number: number.map(lambda _: next(remaining))) for model in models]


def _match_nodes(models: Sequence[Any], values: Sequence[Any]) -> list[Node | None]:
    """The part of `values` that corresponds to each node of `models`."""
    nodes = []
    for model, value in zip(models, values, strict=True):
        if getattr(model, "is_transposed", False):
            model, value = model.T, value.T
        aligned = model.combine(lambda _, number: number, value)
        for own, number in zip(model.numbers, aligned.numbers, strict=True):
            nodes += [part for node, part in ((own.re, number.re), (own.im, number.im)) if node]
    return nodes


@dataclass(frozen=True)
class _Rule:
    """A `CustomRule`. It holds the untracked results, since the tracked ones hold it."""

    operands: Sequence[Matrices]
    values: Sequence[Matrices]
    push_forward: Formula
    pull_back: Formula | None
    guard: Guard | None
    checks_tangents: bool

    def make_results(self) -> list[Matrices]:
        return _replace_nodes(
            self.values, with_rule(_list_nodes(self.values), _list_nodes(self.operands), self)
        )

    def _make_inner_results(self) -> list[Matrices]:
        """The results for a formula, whose derivatives are of a higher order."""
        return replace(self, checks_tangents=True).make_results()

    def forward(self, tangents: Derivatives, may_check: bool = True) -> Derivatives:
        given = _replace_nodes(self.operands, tangents)
        derivatives = self.push_forward(self.operands, self._make_inner_results(), given)
        if self.guard and self.checks_tangents and may_check:
            derivatives = self.guard.check_tangents(self.values, given, derivatives)
        return _match_nodes(self.values, derivatives)

    def backward(self, cotangents: Mapping[int, Node]) -> Derivatives:
        given = _replace_nodes(self.values, map(cotangents.get, range(len(_list_nodes(self.values)))))
        if self.guard and (checked := self.guard.check_cotangents(self.values, given)) is not given:
            cotangents = {i: x for i, x in enumerate(_match_nodes(self.values, checked)) if x}
        if self.pull_back:
            derivatives = self.pull_back(self.operands, self._make_inner_results(), given)
            return _match_nodes(self.operands, derivatives)
        # The tangents are linear in these variables, so their values do not matter.
        inputs = _list_nodes(self.operands)
        variables = [
            ops.variable(constant(x.dtype, 0, x.size)) if x.flags & TRACKED else None for x in inputs
        ]
        tangents, sweep = self.forward(variables, may_check=False), Sweep()
        seeds = [(tangent, cotangent) for i, cotangent in cotangents.items() if (tangent := tangents[i])]
        for tangent, cotangent in seeds:
            sweep.add(tangent, cotangent)
        sweep.run(_find_linear_nodes([tangent for tangent, _ in seeds], variables, {*inputs}))
        return [variable and sweep.take(variable) for variable in variables]


def _find_linear_nodes(roots: Sequence[Node], variables: Derivatives, inputs: set[Node]) -> list[Node]:
    """The nodes between `variables` and `roots`, in topological order. None of them lies below `inputs`."""
    reached, order = set(variables), []
    for node in postorder(roots, lambda node: () if node in inputs else get_tracked_operands(node)):
        if node not in inputs and not reached.isdisjoint(get_tracked_operands(node)):
            reached.add(node)
            order.append(node)
    return order
