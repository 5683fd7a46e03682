"""Matrix-free solvers. The unknown is any container of float arrays, which counts as one vector.

The function is traced once. Derivatives by the arrays that it captures are implicit: they take one linear
solve and store no iterates.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.errors import LinAlgError
from codegen.ir.memory import require_concrete
from codegen.ir.node import scalar
from codegen.ir.ops import MAXIMUM, SELECT, both, cast, detach
from codegen.linalg import iterative
from codegen.linalg.implicit import Linearization, Root, TracedMap
from codegen.linalg.iterative import Map, Solution, Vector, add_scaled
from codegen.linalg.numbers import get_epsilon
from codegen.runtime.checks import make_check, merge_lanes
from jitarrays.arrays.base import class_of
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.control.functions import trace_function
from jitarrays.numpy.conversion import asarray
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing import regions, tape
from jitarrays.tracing.sites import format_user_line
from jitarrays.transforms.trees import LeafConverter, flatten_leaves, is_jit_array, list_nodes, rebuild_array

__all__ = ["cg", "fixed_point", "root"]


def _describe_layout(array: Any) -> tuple[int, list[int]]:
    """The number of flat parts of `array`, and its shape without the axes of length 1."""
    return len(list_flat_arrays(array)), [length for length in array.shape if length != 1]


class _Problem:
    """One call of a solver: converts between containers like `model` and vectors, and holds the options."""

    def __init__(self, name: str, model: Any, rtol: Any, atol: Any, maxiter: int | None, check: bool) -> None:
        self._name, self._checks, self._location = name, check, format_user_line()
        self._converter, self._active = LeafConverter(model), merge_lanes(regions.get_active_mask())
        leaves, self._structure = flatten_leaves(model)
        arrays = list(map(self._converter.convert, leaves))
        if not arrays or not all(
            is_jit_array(x) and x.dtype.kind in "fc" and 0 not in x.shape for x in arrays
        ):
            raise OperandError(f"{name}(): the unknown must consist of float arrays that are not empty.")
        self._arrays = arrays
        self._dtypes = [part.dtype for part in list_flat_arrays(arrays)]
        self._dtype = FLOAT64 if FLOAT64 in self._dtypes else FLOAT32
        self.model = [require_concrete(x, f"run {name}() on") for x in self.flatten(model, "the unknown")]
        least_precise = FLOAT64 if set(self._dtypes) == {FLOAT64} else FLOAT32
        rtol = get_epsilon(least_precise) ** (2 / 3) if rtol is None else rtol
        if not (rtol >= 0 and atol >= 0 and (maxiter is None or operator.index(maxiter) > 0)):
            raise OperandError(
                f"{name}(): rtol and atol must not be negative and maxiter must be positive, "
                f"but they are {rtol}, {atol} and {maxiter}."
            )
        self.rtol, self.atol = (scalar(self._dtype, float(x)) for x in (rtol, atol))
        # Derivatives have a scale of their own, so atol says nothing about them.
        self.derivative_rtol = scalar(self._dtype, max(float(rtol), 4 * get_epsilon(self._dtype)))

    def flatten(self, tree: Any, role: str) -> Vector:
        """The vector of a container that must match the unknown."""
        leaves, structure = flatten_leaves(tree)
        by_path = dict(zip(structure.paths("x"), map(self._converter.convert, leaves), strict=True))
        paths = self._structure.paths("x")
        if sorted(by_path) != sorted(paths):
            raise OperandError(
                f"{self._name}(): {role} has the leaves {list(by_path)}, but must have {paths}."
            )
        for path, expected in zip(paths, self._arrays, strict=True):
            actual = by_path[path]
            if not is_jit_array(actual) or _describe_layout(actual) != _describe_layout(expected):
                raise OperandError(
                    f"{self._name}(): {path} is a {get_type_name(type(expected))} of shape {expected.shape}, "
                    f"but {role} has a {get_type_name(type(actual))} of shape {getattr(actual, 'shape', ())}."
                )
        return [cast(node, self._dtype) for node in list_nodes([by_path[path] for path in paths])]

    def unflatten(self, vector: Vector) -> Any:
        """The container of a vector, in classes that can track gradients."""
        nodes = map(cast, vector, self._dtypes)
        models = [class_of(x.descriptor._replace(ad=True))(x) for x in self._arrays]
        return self._structure.rebuild(rebuild_array(x, nodes, x.shape) for x in models)

    def trace(self, function: Callable[[Any], Any], role: str) -> TracedMap:
        """The map of `function`. Its derivative by its argument exists even under suspend_grad()."""
        is_suspended = tape.is_suspended()

        def apply(parameters: Vector) -> Vector:
            with tape.set_tracking(True, None):
                result = trace_function(
                    lambda: function(self.unflatten(parameters)), parameters, self._name, is_repeated=True
                )
                return self.flatten(result, role)

        traced = TracedMap.trace(apply, self.model)
        return TracedMap(traced.function, list(map(detach, traced.captures))) if is_suspended else traced

    def guard(self, solution: Solution, subject: str = "the iteration") -> Vector:
        """The vector, whose evaluation raises LinAlgError unless it has converged or checks are off."""
        if not self._checks:
            return list(map(detach, solution.vector))
        message = (
            f"{self._name}() at {self._location}: {subject} did not converge. Raise rtol or maxiter, "
            "or pass check=False for the last iterate."
        )
        failed = make_check(both(self._active, ~solution.has_converged), message, LinAlgError)
        return [detach(SELECT(failed, 0, part)) for part in solution.vector]

    def solve_general(self, multiply: Map, b: Vector) -> Vector:
        """The `LinearSolver` for a Jacobian that need not be symmetric."""
        return self.guard(
            iterative.run_gmres(multiply, b, self.derivative_rtol), "the solve for its derivative"
        )


def _as_function(operand: Any) -> Callable[[Any], Any]:
    if callable(operand):
        return operand
    matrix = operand if isinstance(operand, Tensor) else asarray(operand)
    return lambda x: type(x)(matrix @ x)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    check: bool = True,
) -> Any:
    """The `x` with `A(x) = b`, by conjugate gradients. `A` is Hermitian and positive definite.

    `A` and the preconditioner `M` are linear functions or matrices. It stops once the norm of the residual is
    at most `max(rtol * norm(b), atol)`. `maxiter` defaults to 10 times the number of unknowns.
    """
    problem = _Problem("cg", b, rtol, atol, maxiter, check)
    multiply, target = problem.trace(_as_function(A), "the result of A"), problem.model
    precondition = None if M is None else problem.trace(_as_function(M), "the result of M")
    limit = maxiter or 10 * sum(int(part.size) for part in target)

    def solve_linear(multiply: Map, b: Vector) -> Vector:
        solution = iterative.run_cg(
            multiply, b, problem.derivative_rtol * iterative.get_norm(b), limit, precondition
        )
        return problem.guard(solution, "the solve for its derivative")

    bound = detach(MAXIMUM(problem.rtol * iterative.get_norm(target), problem.atol))
    start = None if x0 is None else problem.flatten(x0, "x0")
    remainder = add_scaled(target, -1, multiply(start)) if start else target
    values, has_converged = iterative.run_cg(
        multiply, list(map(detach, remainder)), bound, limit, precondition
    )
    values = problem.guard(Solution(add_scaled(values, 1, start) if start else values, has_converged))
    residual = TracedMap.trace(lambda x: add_scaled(multiply(x), -1, target), target)
    return problem.unflatten(Root(residual, values, solve_linear).make_results())


def root(
    function: Callable[[Any], Any],
    x0: Any,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int = 100,
    check: bool = True,
) -> Any:
    """An `x` near `x0` with `function(x) = 0`, by Newton's method with GMRES and a line search.

    It stops once no element of the step exceeds `atol` plus `rtol` times the largest element of `x`.
    """
    problem = _Problem("root", x0, rtol, atol, maxiter, check)
    residual, guess = problem.trace(function, "the result"), list(map(detach, problem.model))
    solution = iterative.run_newton(
        residual,
        lambda x: Linearization(residual, x).multiply,
        guess,
        problem.derivative_rtol,
        problem.atol,
        maxiter,
    )
    return problem.unflatten(Root(residual, problem.guard(solution), problem.solve_general).make_results())


def fixed_point(
    function: Callable[[Any], Any],
    x0: Any,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    maxiter: int = 10_000,
    check: bool = True,
) -> Any:
    """The limit of `x = function(x)` from `x0`, for a contraction. It stops as `root` does."""
    problem = _Problem("fixed_point", x0, rtol, atol, maxiter, check)
    update, guess = problem.trace(function, "the result"), list(map(detach, problem.model))
    values = problem.guard(iterative.run_iteration(update, guess, problem.rtol, problem.atol, maxiter))
    residual = TracedMap.trace(lambda x: add_scaled(x, -1, update(x)), guess)
    return problem.unflatten(Root(residual, values, problem.solve_general).make_results())
