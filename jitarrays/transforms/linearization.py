"""One traced call of a function, through which derivatives can be moved in both directions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from codegen.ir import ops
from codegen.ir.loops import STATE
from codegen.ir.node import SYMBOLIC, TRACKED, Node, constant
from codegen.ir.traversal import postorder
from codegen.transforms.caching import Outcome, hide_operands
from codegen.transforms.edges import get_tracked_operands
from codegen.transforms.jvp import push_forward
from codegen.transforms.vjp import Sweep
from jitarrays.arrays.base import Flat, class_of
from jitarrays.arrays.containers import flatten, list_flat_arrays, map_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.retention import collect_if_memory_grew
from jitarrays.autodiff.gradients import (
    can_track,
    fit_gradient,
    list_tracked_nodes,
    pair_arrays,
    zero_host_leaf,
)
from jitarrays.autodiff.propagation import may_cache_derivatives, walk_tracked_graph
from jitarrays.tracing import tape
from jitarrays.tracing.variables import collect_variables, create_variable, enter_transform
from jitarrays.transforms.leaves import convert_leaves

Seeds = Sequence[tuple[Node, Node]]


class Linearization:
    """One call of a function on new variables, and the part of the graph between those and its result."""

    def __init__(self, function: Callable[..., Any], primals: Sequence[Any], has_aux: bool = False) -> None:
        collect_if_memory_grew()
        is_suspended = tape.is_suspended()
        with tape.set_tracking(True, None), collect_variables() as local_variables:
            self.inputs = map_arrays(_create_input, convert_leaves(tuple(primals), "arguments", primals))
            variables = {array.node for array in list_flat_arrays(self.inputs) if can_track(array)}
            if not variables:
                raise OperandError(
                    "There is nothing to differentiate by. Pass floats, as in Float(1.5) or 1.0."
                )
            with enter_transform(variables):
                result = function(*map_arrays(lambda array: array.of(array.node), self.inputs))
            if has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise OperandError("With has_aux, the function must return a pair (result, aux).")
            self.aux: Any
            result, self.aux = result if has_aux else (result, None)
            self.result = convert_leaves(result, "result", self.inputs)

        def get_operands(node: Node) -> Sequence[Node]:
            return () if node in variables else get_tracked_operands(node)

        self._order: list[Node] = []
        reached = set(variables)
        has_tracked_input = any(variable.args[0].flags & TRACKED for variable in variables)
        for node in postorder(list_tracked_nodes((self.result, self.aux)), get_operands):
            if not reached.isdisjoint(get_operands(node)):
                reached.add(node)
                self._order.append(node)
            elif node.op is STATE or (node.op is ops.VARIABLE and node not in local_variables):
                has_tracked_input = True
        self._tracks_results = has_tracked_input and not is_suspended

    def _is_tracked(self, seeds: Seeds) -> bool:
        return self._tracks_results or any(seed.flags & TRACKED for _, seed in seeds)

    def export(self, tree: Any, seeds: Seeds = ()) -> Any:
        """`tree` for the caller: it tracks gradients only if an argument, a capture or a seed does."""
        is_tracked = self._is_tracked(seeds)
        return map_arrays(lambda array: array.of(array.node if is_tracked else ops.detach(array.node)), tree)

    def push_forward(self, seeds: Seeds) -> Any:
        """The tangent of the result."""
        tangents = push_forward([*(node for node, _ in seeds), *self._order], dict(seeds))
        return self.export(_get_derivatives(self.result, tangents.get), seeds)

    def pull_back(self, seeds: Seeds) -> Any:
        """The cotangents of the arguments."""
        variables = [array.node for array in list_flat_arrays(self.inputs) if can_track(array)]

        def compute_cotangents(seeds: Seeds) -> Mapping[Node, Node]:
            sweep = Sweep()
            for node, seed in seeds:
                sweep.add(node, seed)
            sweep.run(self._order)
            return {node: cotangent for node in variables if (cotangent := sweep.take(node))}

        if self._is_tracked(seeds) or not may_cache_derivatives():
            cotangents = compute_cotangents(seeds)
        else:
            graph = walk_tracked_graph([*variables, *(node for pair in seeds for node in pair)])
            cotangents = graph.differentiate(
                ("vjp", len(variables), len(seeds)),
                lambda: Outcome(compute_cotangents([(node, hide_operands(seed)) for node, seed in seeds])),
            ).derivatives
        return self.export(_get_derivatives(self.inputs, cotangents.get), seeds)


def pair_seeds(tree: Any, values: Any) -> Seeds:
    """Each tracked node of `tree` with its derivative in `values`."""
    pairs = [(array.node, value) for array, value in pair_arrays(tree, values) if array.node.flags & TRACKED]
    return [(node, value if value.flags & SYMBOLIC else fit_gradient(value, node)) for node, value in pairs]


def _create_input(array: Flat) -> Flat:
    if not array.descriptor.dtype.is_float:
        return array
    return class_of(array.descriptor._replace(ad=True)).of(create_variable(array.node))


def _get_derivatives(tree: Any, find: Callable[[Node], Node | None]) -> Any:
    leaves, structure = flatten(tree)
    return structure.rebuild(
        x.of(find(x.node) or constant(x.node.dtype, 0, x.node.size))
        if isinstance(x, Flat)
        else zero_host_leaf(x)
        for x in leaves
    )
