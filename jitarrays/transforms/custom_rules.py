"""`custom_jvp` and `custom_vjp`. Their rules are traced like any code, so they have derivatives too."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import update_wrapper
from types import MethodType
from typing import Any

from codegen.ir.functions import Derivatives, find_dependents
from codegen.ir.node import SYMBOLIC, Node, constant
from codegen.ir.ops import variable
from codegen.transforms.edges import NotDifferentiable, get_tracked_operands, with_rule
from codegen.transforms.vjp import Sweep
from jitarrays.arrays.base import Flat, class_of
from jitarrays.arrays.containers import flatten, is_container, list_flat_arrays, map_arrays, zip_children
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.autodiff.custom import find_captured_variables, forbid_derivatives
from jitarrays.autodiff.gradients import can_track, detach, fit_gradient, pair_arrays, zero_host_leaf
from jitarrays.tracing import isolation, tape
from jitarrays.tracing.variables import collect_variables
from jitarrays.transforms.trees import LeafConverter, flatten_leaves

LinearMap = Callable[[Derivatives], Derivatives]


class _TreeSpec:
    """A tree of arrays as classes and nodes. Unlike arrays, these do not keep gradients alive."""

    def __init__(self, tree: Any) -> None:
        leaves, self._structure = flatten(tree)
        self._leaves = [(type(x), None) if isinstance(x, Flat) else (None, x) for x in leaves]
        self.nodes = [x.of(x.node).node for x in leaves if isinstance(x, Flat)]

    def rebuild(self) -> Any:
        """The tree."""
        nodes = iter(self.nodes)
        return self._structure.rebuild(cls.of(next(nodes)) if cls else x for cls, x in self._leaves)

    def rebuild_derivatives(self, derivatives: Derivatives) -> Any:
        """A tree of `derivatives`, with zeros for None and for numbers."""
        pairs = zip(derivatives, self.nodes, strict=True)
        nodes = iter([x or constant(node.dtype, 0, node.size) for x, node in pairs])
        return self._structure.rebuild(
            class_of(cls.descriptor._replace(ad=True)).of(next(nodes)) if cls else zero_host_leaf(x)
            for cls, x in self._leaves
        )

    def match_derivatives(self, derivatives: Any, role: str) -> Derivatives:
        """The node of each array in `derivatives`, a tree like this one in which None stands for zeros."""
        try:
            return _match_derivatives(self.rebuild_derivatives([None] * len(self.nodes)), derivatives)
        except OperandError as error:
            raise OperandError(f"{role} do not match: {error.args[0]}") from None


def _match_derivatives(tree: Any, derivatives: Any) -> list[Node | None]:
    if derivatives is None or not list_flat_arrays(tree):
        return [None] * len(list_flat_arrays(tree))
    if is_container(tree) and is_container(derivatives):
        return [node for pair in zip_children(tree, derivatives)[0] for node in _match_derivatives(*pair)]
    return [
        (node if node.flags & SYMBOLIC else fit_gradient(node, array.node)) if node.dtype.is_float else None
        for array, node in pair_arrays(tree, derivatives)
    ]


class _LinearRule:
    """The rule of a CUSTOM node, from the linear map of one mode. The other mode is its transpose."""

    def __init__(
        self, apply: LinearMap, is_forward: bool, inputs: Sequence[Node], outputs: Sequence[Node]
    ) -> None:
        self._apply, self._is_forward = apply, is_forward
        self._domain = [(x.dtype, x.size) for x in (inputs if is_forward else outputs)]
        self._output_count = len(outputs)

    def forward(self, tangents: Derivatives) -> Derivatives:
        return self._run(tangents, self._is_forward)

    def backward(self, cotangents: Mapping[int, Node]) -> Derivatives:
        return self._run(list(map(cotangents.get, range(self._output_count))), not self._is_forward)

    def _run(self, derivatives: Derivatives, is_direct: bool) -> Derivatives:
        with tape.set_tracking(True, None), isolation.isolated():
            if is_direct:
                return self._apply(derivatives)
            zeros = [
                variable(constant(dtype, 0, size)) if dtype.is_float else None for dtype, size in self._domain
            ]
            images = self._apply(zeros)
        sweep, roots = Sweep(), [image for image in images if image]
        for image, derivative in zip(images, derivatives, strict=True):
            if image:
                sweep.add(image, derivative)
        sweep.run(list(find_dependents(roots, set(zeros), get_tracked_operands)))  # type: ignore[arg-type]
        return [zero and sweep.take(zero) for zero in zeros]


class _CustomFunction:
    __name__: str

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        update_wrapper(self, function)
        self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._function, self._nondiff_argnums = function, tuple(nondiff_argnums)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs or getattr(self._function, "__defaults__", None):
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise OperandError(
                    f"{self.__name__}() has a custom derivative, so it takes no keyword-only arguments."
                )
            args = bound.args
        if not any(can_track(x) and tape.is_enabled(x.node) for x in list_flat_arrays(args)):
            return self._function(*args)
        if not all(0 <= i < len(args) for i in self._nondiff_argnums):
            raise OperandError(
                f"nondiff_argnums is {self._nondiff_argnums}, but the call has {len(args)} argument(s)."
            )
        static = {i: args[i] for i in sorted(self._nondiff_argnums)}
        inputs = _TreeSpec(tuple(arg for i, arg in enumerate(args) if i not in static))
        return self._call_with_rule(inputs, static)

    def _call_with_rule(self, inputs: _TreeSpec, static: dict[int, Any]) -> Any:
        raise NotImplementedError

    def _attach_rule(self, result: Any, inputs: _TreeSpec, captured: Sequence[Node], rule: Any) -> Any:
        """`result` in classes that track gradients, which come from `rule`."""
        result = map_arrays(lambda x: class_of(x.descriptor._replace(ad=True)).of(x.node), result)
        arrays = list_flat_arrays(result)
        nodes = with_rule([array.node for array in arrays], inputs.nodes, rule)
        message = (
            f"{self.__name__}() has a custom derivative, but it uses an array that tracks gradients and is "
            "not one of its differentiable arguments. Pass it as such an argument, or detach() it."
        )
        for array, node in zip(arrays, forbid_derivatives(nodes, captured, message), strict=True):
            if node.dtype.is_float:
                array.rebind(node)
        return result


def _merge_arguments(arguments: Sequence[Any], static: Mapping[int, Any]) -> list[Any]:
    remaining = iter(arguments)
    return [static[i] if i in static else next(remaining) for i in range(len(arguments) + len(static))]


def _convert_result(result: Any, inputs: _TreeSpec) -> Any:
    """A function that computes with NumPy may return ndarrays and numbers."""
    leaves, structure = flatten_leaves(result)
    return structure.rebuild(map(LeafConverter(inputs.rebuild()).convert, leaves))


def _require_pair(result: Any, message: str) -> Any:
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise OperandError(f"{message}, not {get_type_name(type(result))}.")
    return result


class custom_jvp(_CustomFunction):
    """Decorates a function whose derivative is the rule that `defjvp` sets. Reverse mode transposes it."""

    _rule: Callable[..., Any] | None = None

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """Set `rule(*nondiff_args, primals, tangents)`, which returns the result and its tangent."""
        self._rule = rule
        return rule

    def defjvps(self, *rules: Callable[..., Any] | None) -> None:
        """Set one `rule(tangent, result, *primals)` for each argument, or None. Their results add up."""

        def add_terms(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
            result = self(*primals)
            terms = [rule(x, result, *primals) for rule, x in zip(rules, tangents, strict=True) if rule]
            return result, sum(terms[1:], terms[0]) if terms else None

        self._rule = add_terms

    def _call_with_rule(self, inputs: _TreeSpec, static: dict[int, Any]) -> Any:
        if (rule := self._rule) is None:
            raise NotDifferentiable(f"{self.__name__}() has no derivative rule. Set one with defjvp().")
        with collect_variables() as local_variables:
            result = self._function(*_merge_arguments(detach(inputs.rebuild()), static))
        result = _convert_result(result, inputs)
        outputs, name = _TreeSpec(detach(result)), self.__name__

        def push_forward(tangents: Derivatives) -> Derivatives:
            pair = rule(*static.values(), inputs.rebuild(), inputs.rebuild_derivatives(tangents))
            _require_pair(pair, f"The rule of {name}() must return a pair (result, tangent)")
            return outputs.match_derivatives(pair[1], f"The result of {name}() and the tangent from its rule")

        captured = find_captured_variables(result, (), local_variables)
        return self._attach_rule(
            result, inputs, captured, _LinearRule(push_forward, True, inputs.nodes, outputs.nodes)
        )


class custom_vjp(_CustomFunction):
    """Decorates a function whose derivative is the rules that `defvjp` sets. Forward mode transposes them."""

    _rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """Set `fwd(*args)`, which returns the result and residuals, and `bwd(*nondiff_args, residuals,
        cotangent)`, which returns a tuple with the cotangent of each argument, or None for zero."""
        self._rules = fwd, bwd

    def _call_with_rule(self, inputs: _TreeSpec, static: dict[int, Any]) -> Any:
        name = self.__name__
        if self._rules is None:
            raise NotDifferentiable(f"{name}() has no derivative rule. Set one with defvjp().")
        (forward, backward), arguments = self._rules, inputs.rebuild()
        with collect_variables() as local_variables:
            pair = forward(*_merge_arguments(arguments, static))
        result, saved = _require_pair(
            pair, f"The forward rule of {name}() must return a pair (result, residuals)"
        )
        result, argument_count = _convert_result(result, inputs), len(arguments)
        outputs, residuals = _TreeSpec(detach(result)), _TreeSpec(saved)

        def pull_back(cotangents: Derivatives) -> Derivatives:
            terms = backward(*static.values(), residuals.rebuild(), outputs.rebuild_derivatives(cotangents))
            if not isinstance(terms, (tuple, list)) or len(terms) != argument_count:
                raise OperandError(
                    f"The backward rule of {name}() must return a tuple of {argument_count} cotangent(s), "
                    f"one for each differentiable argument, not {get_type_name(type(terms))}."
                )
            return inputs.match_derivatives(tuple(terms), f"The arguments of {name}() and their cotangents")

        captured = find_captured_variables(result, inputs.nodes, local_variables)
        return self._attach_rule(
            result, inputs, captured, _LinearRule(pull_back, False, inputs.nodes, outputs.nodes)
        )
