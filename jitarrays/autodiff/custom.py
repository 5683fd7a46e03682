"""Operations whose derivatives the user writes."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import repeat, zip_longest
from typing import Any, NoReturn

from codegen.ir import ops
from codegen.ir.functions import PLACEHOLDER
from codegen.ir.loops import STATE
from codegen.ir.node import TRACKED, Node, constant
from codegen.ir.traversal import postorder
from codegen.transforms.edges import (
    Derivatives,
    MissingRule,
    NotDifferentiable,
    forbid_higher_orders,
    get_tracked_operands,
    with_rule,
)
from jitarrays.arrays.base import Flat
from jitarrays.arrays.containers import Structure, flatten, list_flat_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.autodiff.gradients import (
    can_track,
    clear_gradient,
    detach,
    fit_gradient,
    get_gradient,
    get_seed,
    list_tracked_nodes,
    pair_arrays,
    zero_host_leaf,
)
from jitarrays.tracing import isolation, tape
from jitarrays.tracing.variables import collect_variables


class _Port:
    """The form of an argument or of the result, and the derivatives that are passing through it."""

    def __init__(self, tree: Any) -> None:
        leaves, structure = flatten(tree)
        self._structure: Structure = structure
        self._zeros = [_make_zero(leaf) for leaf in leaves]
        self.derivatives: list[Node | None] = [None] * sum(isinstance(leaf, Flat) for leaf in leaves)

    def get(self) -> Any:
        found = iter(self.derivatives)
        return self._structure.rebuild(
            zero.of(ops.detach(next(found) or zero.node)) if isinstance(zero, Flat) else zero
            for zero in self._zeros
        )

    def add(self, value: Any) -> None:
        zeros = [zero.of(zero.node) if isinstance(zero, Flat) else zero for zero in self._zeros]
        tree = self._structure.rebuild(zeros)
        for i, (zero, node) in enumerate(pair_arrays(tree, value)):
            term = node if node.flags & ~TRACKED else fit_gradient(node, zero.node)
            earlier = self.derivatives[i]
            self.derivatives[i] = earlier + term if earlier else term

    def load(self, derivatives: Iterator[Node | None]) -> None:
        self.derivatives = [next(derivatives) for _ in self.derivatives]


def _make_zero(leaf: Any) -> Any:
    if isinstance(leaf, Flat):
        return leaf.of(constant(leaf.node.dtype, 0, leaf.node.size))
    return zero_host_leaf(leaf)


class CustomOp:
    """Subclass this with `eval`, and with `forward` or `backward` or both; call it through `custom`."""

    _ports: dict[str, _Port]
    _result: _Port
    _implicit_inputs: list[Flat]
    _implicit_outputs: list[Flat]

    def eval(self, *args: Any, **kwargs: Any) -> Any:
        """The result, from detached arguments."""
        raise NotImplementedError(f"{self.name()} has no eval().")

    def forward(self) -> None:
        """Read `grad_in`, and call `set_grad_out`."""
        raise MissingRule(f"{self.name()} has no forward(), so it works in reverse mode only.")

    def backward(self) -> None:
        """Read `grad_out`, and call `set_grad_in`."""
        raise MissingRule(f"{self.name()} has no backward(), so it works in forward mode only.")

    def name(self) -> str:
        """The name for messages."""
        return type(self).__name__

    def grad_in(self, name: str, /) -> Any:
        """The derivative of an argument of `eval`."""
        return self._get_port(name).get()

    def set_grad_in(self, name: str, value: Any, /) -> None:
        """Add to the derivative of an argument of `eval`."""
        self._get_port(name).add(value)

    def grad_out(self) -> Any:
        """The derivative of the result."""
        return self._result.get()

    def set_grad_out(self, value: Any, /) -> None:
        """Add to the derivative of the result."""
        self._result.add(value)

    def add_input(self, tree: Any, /) -> None:
        """In `eval`: declare arrays that are no arguments. Use `grad` and `accum_grad` on them."""
        self._implicit_inputs += [x.of(x.node) for x in list_flat_arrays(tree) if x.node.flags & TRACKED]

    def add_output(self, tree: Any, /) -> None:
        """In `eval`: declare arrays that it sets but does not return."""
        self._implicit_outputs += filter(can_track, list_flat_arrays(tree))

    def _get_port(self, name: str) -> _Port:
        if name not in self._ports:
            raise OperandError(f"{self.name()}.eval() has no argument {name!r}, only {list(self._ports)}.")
        return self._ports[name]


class _Rule:
    """A CustomOp as the graph sees it. Operands and results are the explicit ones, then the implicit."""

    def __init__(self, op: CustomOp, inputs: Sequence[Node]) -> None:
        self._op, self._inputs = op, inputs

    def forward(self, tangents: Derivatives) -> Derivatives:
        op, remaining = self._op, iter(tangents)
        for port in op._ports.values():
            port.load(remaining)
        op._result.load(repeat(None))
        outputs = [array.node for array in op._implicit_outputs]
        with _substitute_gradients(self._inputs, tangents), _substitute_gradients(outputs, []) as implicit:
            op.forward()
        return self._complete_derivatives([*op._result.derivatives, *implicit], tangents)

    def backward(self, cotangents: Mapping[int, Node]) -> Derivatives:
        op = self._op
        count = len(op._result.derivatives) + len(op._implicit_outputs)
        remaining = map(cotangents.get, range(count))
        op._result.load(remaining)
        for port in op._ports.values():
            port.load(repeat(None))
        outputs = [array.node for array in op._implicit_outputs]
        with (
            _substitute_gradients(outputs, list(remaining)),
            _substitute_gradients(self._inputs, []) as arrived,
        ):
            op.backward()
        explicit = [derivative for port in op._ports.values() for derivative in port.derivatives]
        totals = [a + b if a and b else a or b for a, b in zip_longest(explicit, arrived)]
        return self._complete_derivatives(totals, list(cotangents.values()))

    def _complete_derivatives(self, derivatives: Derivatives, given: Derivatives) -> Derivatives:
        for port in (*self._op._ports.values(), self._op._result):
            port.load(repeat(None))
        sources = [node for node in (*self._inputs, *given) if node]
        return [derivative and forbid_higher_orders(derivative, sources) for derivative in derivatives]


@contextmanager
def _substitute_gradients(nodes: Sequence[Node], derivatives: Derivatives) -> Iterator[list[Node | None]]:
    """Let nodes be inputs with other gradients for a while, so that a rule can start traversals of its own.

    The list receives the gradients that they have at the end, each once.
    """
    slots = {
        node: tape.get_gradient_slot(node) or tape.GradientSlot(node)
        for node in nodes
        if node.flags & TRACKED
    }
    own = {node: (get_seed(node), slot.gradient) for node, slot in slots.items()}
    found: list[Node | None] = []

    def replace(gradients: Mapping[Node, tuple[Node | None, Node | None]]) -> None:
        for node, slot in slots.items():
            clear_gradient(node)
            seed, slot.gradient = gradients.get(node, (None, None))
            if seed:
                node.gradient_seed = seed

    replace({node: (derivative, None) for node, derivative in zip(nodes, derivatives, strict=False)})
    try:
        with tape.set_tracking(True, None), isolation.isolated(slots):
            yield found
        final = {node: get_gradient(node) for node in slots}
        found += (final.pop(node, None) for node in nodes)
    finally:
        replace(own)


class _CapturedVariableRule:
    """Stands for the derivatives by arrays that a function captured, which its rules omit."""

    def __init__(self, message: str) -> None:
        self._message = message

    def forward(self, _: object) -> NoReturn:
        raise NotDifferentiable(self._message)

    backward = forward


def find_captured_variables(
    tree: Any, inputs: Collection[Node], local_variables: Container[Node]
) -> list[Node]:
    """The variables outside `local_variables` that `tree` depends on, other than through `inputs`."""
    nodes = postorder(
        list_tracked_nodes(tree), lambda node: () if node in inputs else get_tracked_operands(node)
    )
    variables = [node for node in nodes if node.op in (ops.VARIABLE, STATE, PLACEHOLDER)]
    return [node for node in variables if node not in inputs and node not in local_variables]


def forbid_derivatives(nodes: Sequence[Node], variables: Sequence[Node], message: str) -> Sequence[Node]:
    """`nodes`, whose derivatives by `variables` raise `NotDifferentiable(message)`."""
    if not variables:
        return nodes
    errors = with_rule(nodes, variables, _CapturedVariableRule(message))
    return [ops.reroute(node, node + error) for node, error in zip(nodes, errors, strict=True)]


def custom(op_class: type[CustomOp], /, *args: Any, **kwargs: Any) -> Any:
    """The result of `op_class().eval(*args, **kwargs)`, with the derivatives that the class defines."""
    if not (isinstance(op_class, type) and issubclass(op_class, CustomOp)):
        raise OperandError(f"jitarrays.custom(): expected a subclass of CustomOp, not {op_class!r}.")
    op = op_class()
    op._implicit_inputs, op._implicit_outputs = [], []
    bound = inspect.signature(op.eval).bind(*args, **kwargs)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    with collect_variables() as local_variables:
        result = op.eval(*detach(args), **detach(kwargs))
    declared = {array.node for array in op._implicit_inputs}
    undeclared = find_captured_variables((result, op._implicit_outputs), declared, local_variables)

    inputs = [array.of(array.node).node for array in list_flat_arrays((arguments, op._implicit_inputs))]
    op._ports, op._result = {name: _Port(value) for name, value in arguments.items()}, _Port(result)
    result = detach(result)
    outputs = list_flat_arrays((result, op._implicit_outputs))
    nodes = values = [array.node for array in outputs]
    if any(node.flags & TRACKED for node in inputs):
        nodes = with_rule(values, inputs, _Rule(op, inputs))
    message = (
        f"{op.name()}.eval() uses an array that tracks gradients but is not an argument, so its gradient "
        "would be dropped. Pass it as an argument, declare it with add_input(), or detach() it."
    )
    for array, node in zip(outputs, forbid_derivatives(nodes, undeclared, message), strict=True):
        if can_track(array) and node is not array.node:
            array.rebind(node)
    return result
