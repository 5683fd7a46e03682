"""Batching by adding a leading axis to every array."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from codegen.ir import loops, memory
from codegen.ir.functions import (
    RewrittenRule,
    copy_node,
    find_dependents,
    is_per_lane,
    make_placeholder,
    substitute,
)
from codegen.ir.loops import LOOP, RESULT, Loop
from codegen.ir.memory import (
    ATOMIC,
    CHECK,
    GATHER,
    INSIDE,
    LIBRARY_CALL,
    REDUCE,
    SCATTER,
    STRIDED,
    get_storage,
)
from codegen.ir.node import INDEX, SYMBOLIC, TRACKED, Node, is_literal, make, validate_size
from codegen.ir.ops import BROADCAST, CUSTOM, OR, REROUTE, SELECT, TRUE, both, broadcast, reroute
from codegen.ir.traversal import postorder
from codegen.transforms.array_loops import ArrayLoop, Carry, Slices, make_array_loop, make_checkpointed_loop
from codegen.transforms.batching.contractions import find_batched_nodes
from codegen.transforms.batching.unrolling import unroll


class DenseBatcher:
    """Maps the nodes that differ between examples to dense values. `active` masks the examples that count.

    The `width` of a node is its number of lanes in one example. Sizes in the body of a per-lane loop are
    nominal, so per-lane nodes take the width of their user.
    """

    def __init__(self, batch_size: int, arguments: Mapping[Node, Node], active: Node = TRUE) -> None:
        self._batch_size, self._active = batch_size, active
        self._values = dict(arguments)
        self._lane_values: dict[tuple[Node, int], Node] = {}  # of per-lane nodes, for each width

    def run(self, roots: Sequence[Node]) -> list[Node]:
        """The dense value of each of `roots`."""
        self._visit(roots)
        return [self._get_array(root, root.size) for root in roots]

    def _visit(self, roots: Sequence[Node]) -> None:
        dependents = find_batched_nodes(roots, self._values)
        loop_results: dict[Node, list[Node]] = {}
        for node in dependents:
            if node.op is RESULT and node.args[0].op is LIBRARY_CALL:
                loop_results.setdefault(node.args[0], []).append(node)
        for node, contraction in dependents.items():
            if contraction:
                self._values[node] = contraction.multiply(self._values[contraction.source], self._batch_size)
            elif node in loop_results:
                results = loop_results[node]
                self._values |= zip(results, self._batch_results(node, results), strict=True)
            elif node not in self._values and not is_per_lane(node):
                self._values[node] = self._batch(
                    node, node.size if node.op is RESULT else memory.get_lane_count(node)
                )

    def _batch(self, node: Node, width: int) -> Node:
        return _RULES.get(node.op, DenseBatcher._batch_elementwise)(self, node, width)

    def _get_size(self, size: int) -> int:
        return validate_size(self._batch_size * size)

    def _repeat(self, value: Node, width: int) -> Node:
        """A dense value with one element for each example, repeated `width` times."""
        return memory.view(value, (self._batch_size, width), (1, 0))

    def _get_lanes(self, node: Node, width: int) -> Node:
        """The value of `node` on `width` lanes of each example, or one element if they are all equal."""
        if is_per_lane(node):
            known = self._lane_values
            for x in postorder(
                [node], lambda x: x.args if is_per_lane(x) and (x, width) not in known else ()
            ):
                if is_per_lane(x) and (x, width) not in known:
                    known[x, width] = self._batch(x, width)
            return known[node, width]
        if node in self._values:
            return self._values[node] if node.size == width else self._repeat(self._values[node], width)
        return node if node.size == 1 else self._tile(node)

    def _get_array(self, node: Node, width: int) -> Node:
        """The dense value of `node` as a whole array."""
        if node.flags & SYMBOLIC:
            return self._get_lanes(node, width)
        return broadcast(self._get_lanes(node, node.size), self._get_size(node.size))

    def _tile(self, node: Node) -> Node:
        """The dense value of a node that is the same in all examples."""
        if is_literal(node):
            return make(node.op, node.dtype, 1, (), node.attr)
        if node.buffer is None:
            if node.op is INDEX or node.op is STRIDED:
                return self._get_indices(node, 0, node.size)
            if node.op is BROADCAST:
                return node.args[0]
            if node.op is INSIDE:
                return self._batch_elementwise(node, node.size)
            if node.op is GATHER and node.args[1].op is STRIDED and node.size > node.args[0].size:
                return self._batch_gather(node, node.size)
        return memory.view(node, (self._batch_size, node.size), (0, 1))

    def _get_indices(self, indices: Node, stride: int, width: int) -> Node:
        """`indices` into an array whose examples are `stride` elements apart."""
        if indices.op in (INDEX, STRIDED) and indices.size == width:
            is_index = indices.op is INDEX
            shape, strides, offset = ([width], [1], 0) if is_index else memory.get_strided_layout(indices)
            return memory.strided((self._batch_size, *shape), (stride, *strides), offset)
        lanes = self._get_lanes(indices, width)
        return lanes + memory.strided((self._batch_size, width), (stride, 0)) if stride else lanes

    def _mask_inactive(self, mask: Node, width: int) -> Node:
        return mask if self._active is TRUE else both(mask, self._repeat(self._active, width))

    def _batch_elementwise(self, node: Node, width: int) -> Node:
        args = [self._get_lanes(arg, width) for arg in node.args]
        if node.op is CHECK:
            args[1] = self._mask_inactive(args[1], width)
        if node.op is REROUTE and not node.flags & SYMBOLIC:
            return reroute(*args)
        if node.op is BROADCAST and not node.flags & SYMBOLIC:
            return broadcast(args[0], self._get_size(width))
        return copy_node(node, args, self._get_size(node.size if get_storage(node) == "array" else width))

    def _batch_gather(self, node: Node, width: int) -> Node:
        source, indices, mask = node.args
        is_batched = source in self._values or source.flags & SYMBOLIC
        array = self._get_array(source, width) if is_batched else source
        indices = self._get_indices(indices, source.size if is_batched else 0, width)
        return copy_node(node, (array, indices, self._get_lanes(mask, width)), self._get_size(width))

    def _batch_write(self, node: Node, width: int) -> Node:
        target, index_operand = node.args[0], 2 if node.op is SCATTER else 1
        args = [
            self._get_indices(arg, target.size, width) if i == index_operand else self._get_lanes(arg, width)
            for i, arg in enumerate(node.args[1:], 1)
        ]
        size = self._get_size(target.size if node.op is SCATTER else width)
        return copy_node(node, (self._get_array(target, width), *args), size)

    def _batch_reduce(self, node: Node, width: int) -> Node:
        outer, length, inner = memory.get_reduction_shape(node)
        shape = self._batch_size * outer, length, inner
        return memory.reduce(node.attr[0], self._get_array(node.args[0], width), shape)

    def _batch_loop(self, node: Node, width: int) -> Node:
        loop = Loop.of(node)
        states, next_values = ([self._get_lanes(x, width) for x in xs] for xs in (loop[0], loop[2]))
        initial = [
            self._get_array(value, width) if state.attr == "array" else self._get_lanes(value, width)
            for state, value in zip(loop.states, loop.initial, strict=True)
        ]
        initial[0] = self._mask_inactive(initial[0], width)
        return loops.make_loop(Loop(tuple(states), tuple(initial), tuple(next_values)), self._get_size(width))

    def _batch_result(self, node: Node, width: int) -> Node:
        source = node.args[0]
        width = width if is_per_lane(node) or source.op is CUSTOM else source.size
        batched = self._get_lanes(source, width) if is_per_lane(source) else self._values.get(source)
        batched = batched or self._batch(source, width)
        return copy_node(node, (batched,), self._get_size(node.size if node.attr[1] == "array" else width))

    def _batch_custom(self, node: Node, width: int) -> Node:
        bits = node.flags & SYMBOLIC
        args = [self._get_lanes(arg, width) if bits else self._get_array(arg, width) for arg in node.args]
        copy = copy_node(node, args, 1)
        if hasattr(node, "custom_rule"):
            batch_size = self._batch_size

            def make_argument(derivative: Node) -> Node:
                size = width if bits else derivative.size // batch_size
                placeholder = make_placeholder(derivative.dtype, size, bool(derivative.flags & TRACKED))
                placeholder.flags |= bits
                return placeholder

            rewrite_results = partial(self._copy()._batch_derivatives, width if bits else None)
            copy.custom_rule = RewrittenRule(node.custom_rule, make_argument, rewrite_results)
        return copy

    def _copy(self) -> DenseBatcher:
        copy = DenseBatcher(self._batch_size, self._values, self._active)
        copy._lane_values = dict(self._lane_values)
        return copy

    def _batch_derivatives(
        self, width: int | None, roots: list[Node], arguments: dict[Node, Node]
    ) -> list[Node]:
        """What a custom rule returned. `width` is that of the enclosing per-lane loop, if there is one."""
        batcher = self._copy()
        if width is None:
            batcher._values |= arguments
            return batcher.run(roots)
        batcher._lane_values |= {(placeholder, width): value for placeholder, value in arguments.items()}
        batcher._visit(roots)
        return [batcher._get_lanes(root, width) for root in roots]

    def _batch_library_call(self, node: Node, width: int) -> Node:
        operands = [self._values.get(arg) for arg in node.args]
        return node.attr.batch(node, operands, self._batch_size) or self._map_examples(node, [node])[0]

    def _map_examples(self, node: Node, results: Sequence[Node]) -> list[Node]:
        """Run the library call `node` once for each example."""
        parameters = {x: make_placeholder(x.dtype, x.size, True) for x in node.args if x in self._values}
        slices = [Slices(parameter, self._values[x]) for x, parameter in parameters.items()]
        return make_array_loop([], slices, substitute(results, parameters), self._batch_size)

    def _batch_results(self, node: Node, results: Sequence[Node]) -> list[Node]:
        if not isinstance(node.attr, ArrayLoop):
            return self._map_examples(node, results)
        if self._active is TRUE and (fused := unroll(results, self._values, self._batch_size)):
            return fused
        return self._batch_array_loop(node, [result.attr[0] for result in results])

    def _batch_array_loop(self, node: Node, result_indices: Sequence[int]) -> list[Node]:
        loop, batch_size = node.attr, self._batch_size
        carries, slices, outputs = loop.instantiate(node)
        length, count = loop.length, loop.carry_count
        body = DenseBatcher(batch_size, self._values, self._active)

        def add_parameter(parameter: Node) -> Node:
            size = self._get_size(parameter.size)
            body._values[parameter] = make_placeholder(parameter.dtype, size, bool(parameter.flags))
            return body._values[parameter]

        for i, (parameter, array) in enumerate(slices):
            if array in self._values:
                transposed = _swap_axes(self._values[array], batch_size, length, parameter.size)
                slices[i] = Slices(add_parameter(parameter), transposed)
        batched = self._find_batched_carries(carries, body._values, length is None)
        for i in batched:
            add_parameter(carries[i].parameter)
        has_mask = length is None and 0 in batched  # the examples stop at different iterations
        if has_mask:
            body._active = body._values[carries[0].parameter]
        outputs = [outputs[i - count] for i in result_indices if i >= count]
        values = body.run([carries[i].next_value for i in batched] + outputs)
        for i, next_value in zip(batched, values, strict=False):
            parameter, initial, _ = carries[i]
            if has_mask:
                mask = self._repeat(body._active, parameter.size)
                next_value = SELECT(mask, next_value, body._values[parameter])
            carries[i] = Carry(body._values[parameter], self._get_array(initial, 1), next_value)
        if has_mask:
            carries[0] = mask_carry = carries[0]._replace(initial=both(carries[0].initial, self._active))
            any_active = [memory.reduce(OR, mask) for mask in mask_carry[1:]]
            carries.insert(0, Carry(make_placeholder(TRUE.dtype, 1), *any_active))
        results = make_checkpointed_loop(carries, slices, values[len(batched) :], length, loop.reverse)[
            has_mask:
        ]
        stacked = zip(results[count:], outputs, strict=True)
        transposed_outputs = (_swap_axes(x, length, batch_size, output.size) for x, output in stacked)
        return [
            next(transposed_outputs)
            if i >= count
            else results[i]
            if i in batched
            else self._get_array(results[i], 1)
            for i in result_indices
        ]

    def _find_batched_carries(
        self, carries: Sequence[Carry], known: Mapping[Node, Node], is_while: bool
    ) -> list[int]:
        sources = set(known)
        batched: list[int] = []
        while True:
            varying = sources | find_dependents([carry.next_value for carry in carries], sources).keys()
            found = [i for i, x in enumerate(carries) if x.initial in self._values or x.next_value in varying]
            if is_while and 0 in found:
                return list(range(len(carries)))
            if found == batched:
                return batched
            batched = found
            sources.update(carries[i].parameter for i in batched)


def _swap_axes(array: Node, first: int, second: int, size: int) -> Node:
    """An array of shape (first, second, size) in the shape (second, first, size)."""
    return memory.view(array, (second, first, size), (size, second * size, 1))


_RULES: dict[object, Callable[[DenseBatcher, Node, int], Node]] = {
    GATHER: DenseBatcher._batch_gather,
    SCATTER: DenseBatcher._batch_write,
    ATOMIC: DenseBatcher._batch_write,
    REDUCE: DenseBatcher._batch_reduce,
    LIBRARY_CALL: DenseBatcher._batch_library_call,
    LOOP: DenseBatcher._batch_loop,
    RESULT: DenseBatcher._batch_result,
    CUSTOM: DenseBatcher._batch_custom,
}
