"""Derivatives of the root of a function by its captures, from the implicit function theorem."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from codegen.ir.functions import Function, extract_function, find_dependents, make_placeholder
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.ops import broadcast, detach, variable
from codegen.linalg.iterative import Map, Vector, add_scaled
from codegen.transforms.edges import Derivatives, get_tracked_operands, with_rule
from codegen.transforms.jvp import push_forward
from codegen.transforms.vjp import Sweep

LinearSolver = Callable[[Map, Vector], Vector]  # gives untracked values


def _fill_zeros(derivatives: Derivatives, like: Sequence[Node]) -> list[Node]:
    return [broadcast(d or constant(x.dtype, 0), x.size) for d, x in zip(derivatives, like, strict=True)]


@dataclass(frozen=True)
class TracedMap:
    """A map from vectors to vectors that has been traced once, and the nodes that it captured."""

    function: Function
    captures: Sequence[Node]

    @classmethod
    def trace(cls, function: Map, like: Vector) -> TracedMap:
        """Run `function` on placeholders for vectors like `like`."""
        parameters = [make_placeholder(x.dtype, x.size, True) for x in like]
        return cls(*extract_function(parameters, function(parameters)))

    def __call__(self, x: Vector) -> Vector:
        return self.function([*x, *self.captures])


class Linearization:
    """The derivatives of a map at one point: by its argument, and by its captures."""

    def __init__(self, traced: TracedMap, point: Vector) -> None:
        self.arguments = list(map(variable, point))
        self.captures = [variable(x) if x.flags & TRACKED else x for x in traced.captures]
        self._results = traced.function([*self.arguments, *self.captures])

    def _find_order(self, inputs: Sequence[Node]) -> list[Node]:
        sources = {*self.arguments, *self.captures}

        def get_operands(node: Node) -> Sequence[Node]:
            return () if node in sources else get_tracked_operands(node)

        return list(find_dependents(self._results, set(inputs), get_operands))

    def push_forward(self, inputs: Sequence[Node], tangents: Derivatives) -> Vector:
        """The tangent of the result, from those of the `arguments` or of the `captures`."""
        known = {x: tangent for x, tangent in zip(inputs, tangents, strict=True) if tangent}
        found = push_forward(self._find_order(list(known)), {}, known)
        return _fill_zeros(list(map(found.get, self._results)), self._results)

    def pull_back(self, inputs: Sequence[Node], cotangent: Vector) -> Derivatives:
        """The cotangents of the `arguments` or of the `captures`."""
        sweep = Sweep()
        for result, term in zip(self._results, cotangent, strict=True):
            sweep.add(result, term)
        sweep.run(self._find_order(inputs))
        return list(map(sweep.take, inputs))

    def multiply(self, vector: Vector) -> Vector:
        """The product of the Jacobian and `vector`."""
        return self.push_forward(self.arguments, vector)

    def multiply_transposed(self, vector: Vector) -> Vector:
        """The product of the transposed Jacobian and `vector`."""
        return _fill_zeros(self.pull_back(self.arguments, vector), self.arguments)


@dataclass(frozen=True)
class Root:
    """The untracked `values` at which `residual` is 0. It is their `CustomRule`."""

    residual: TracedMap
    values: Vector
    solve_linear: LinearSolver

    def make_results(self) -> Vector:
        """The values with their derivatives."""
        captures = self.residual.captures
        return (
            with_rule(self.values, captures, self)
            if any(x.flags & TRACKED for x in captures)
            else self.values
        )

    def _solve_negated(self, multiply: Map, b: Vector) -> Vector:
        """The root of `multiply(x) + b`, which is differentiable in turn."""
        residual = TracedMap.trace(lambda x: add_scaled(multiply(x), 1, b), b)
        values = self.solve_linear(multiply, [-detach(part) for part in b])
        return Root(residual, values, self.solve_linear).make_results()

    def forward(self, tangents: Derivatives) -> Derivatives:
        """The tangent of the root, from those of the captures."""
        local = Linearization(self.residual, self.make_results())
        return self._solve_negated(local.multiply, local.push_forward(local.captures, tangents))

    def backward(self, cotangents: Mapping[int, Node]) -> Derivatives:
        """The cotangents of the captures."""
        local = Linearization(self.residual, self.make_results())
        cotangent = _fill_zeros([cotangents.get(i) for i in range(len(self.values))], self.values)
        return local.pull_back(local.captures, self._solve_negated(local.multiply_transposed, cotangent))
