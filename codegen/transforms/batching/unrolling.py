"""Batching small examples: each element becomes a node of its own, a *component*, whose lanes are the batch.

Views, reductions, products and loops over whole arrays then turn into per-lane code, which is one kernel.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.functions import (
    copy_node,
    copy_placeholder,
    find_dependents,
    get_traced_operands,
    is_per_lane,
    is_static,
)
from codegen.ir.loops import LOOP, RESULT, STATE, Loop
from codegen.ir.macros import MACRO
from codegen.ir.memory import CHECK, GATHER, LIBRARY_CALL, REDUCE, SCATTER
from codegen.ir.node import (
    EXTENT,
    SYMBOLIC,
    TRACKED,
    Node,
    common_size,
    constant,
    extent,
    index,
    is_literal,
    make,
    validate_size,
)
from codegen.ir.ops import BROADCAST, CAST, CUSTOM, EQ, REROUTE, SELECT, TRUE, both, broadcast, detach
from codegen.ir.subgraphs import CALL, inline_calls
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.reference import interpret
from codegen.transforms.array_loops import ArrayLoop, assemble

MAX_ARRAY_SIZE = 64  # elements of one value of an example
_MAX_SIMPLE_ARRAY_SIZE = 16  # in a graph whose dense form is fast too
MAX_OPERATION_COUNT = 4000
_MAX_RECOMPUTED_NODES = 40

Components = list[Node]


class NotUnrollable(Exception):
    """The graph is too large to unroll, or has an op that needs whole arrays."""


class InMemory(NamedTuple):
    """An array whose elements are loaded on demand: a dense one, or one that all examples share."""

    array: Node
    is_batched: bool


def find_expanded_dependents(roots: Sequence[Node], sources: Container[Node]) -> dict[Node, None]:
    """`find_dependents`, after the macros and subgraph calls among those have been expanded in place."""
    dependents = find_dependents(roots, sources)
    below = postorder(dependents, lambda node: node.args if node in dependents or is_per_lane(node) else ())
    if calls := [x for x in below if x.op is MACRO or (x.op is RESULT and x.args[0].op is CALL)]:
        inline_calls(calls)
        return find_dependents(roots, sources)
    return dependents


def unroll_graph(roots: Sequence[Node], arguments: Mapping[Node, Node], batch_size: int) -> list[Node] | None:
    """The dense value of each of `roots`; or None if the examples are too large, or need no unrolling."""
    nodes = find_expanded_dependents(roots, arguments)
    if any(map(_is_slow_when_dense, nodes)):
        return unroll(roots, arguments, batch_size)
    if not any(node.op in (GATHER, SCATTER, REDUCE) for node in nodes):
        return None
    return unroll(roots, arguments, batch_size, _MAX_SIMPLE_ARRAY_SIZE)


def _is_slow_when_dense(node: Node) -> bool:
    """Whether `node` is a loop, a library call, or works on rows too short to fill a packet."""
    if node.op is REDUCE:
        _, length, inner = memory.get_reduction_shape(node)
        return (length if inner == 1 else inner) < memory.LONG_ROW
    return node.op in (LOOP, LIBRARY_CALL) or (
        node.op is GATHER and node.args[1].op is memory.STRIDED and not node.args[1].attr
    )


def unroll(
    roots: Sequence[Node],
    arguments: Mapping[Node, Node],
    batch_size: int,
    max_size: int = MAX_ARRAY_SIZE,
) -> list[Node] | None:
    """The dense value of each of `roots`, or None unless all that they compute can be unrolled."""
    unroller = _Unroller(batch_size, max_size, any(root.flags & TRACKED for root in roots))
    unroller.values |= {node: InMemory(value, True) for node, value in arguments.items()}
    try:
        unroller.visit(roots)
        return [unroller.get_dense(root) for root in roots]
    except NotUnrollable:
        return None


class _Unroller:
    def __init__(self, lane_count: int, max_size: int, is_tracked: bool) -> None:
        self.values: dict[Node, Any] = {}  # `Components` or `InMemory`
        self._lane_count, self._max_size = lane_count, max_size
        self._get_operands = get_traced_operands if is_tracked else get_unevaluated_operands
        self._lane = index(lane_count)
        self._active = TRUE  # the execution mask of the innermost loop that has been unrolled
        self._operation_count = 0
        self._loaded: dict[Node, Components] = {}
        self._static: dict[Node, bool] = {}

    def visit(self, roots: Sequence[Node]) -> None:
        """Unroll the nodes at or below `roots` that depend on those in `values`."""
        find_expanded_dependents(roots, self.values)
        dependents = find_dependents(roots, self.values, self._get_operands)

        def is_unrolled(node: Node) -> bool:
            return node in dependents or (node not in self.values and is_per_lane(node))

        order = postorder(roots, lambda node: self._get_operands(node) if is_unrolled(node) else ())
        for node in list(filter(is_unrolled, order)):
            if node.op is LIBRARY_CALL and isinstance(node.attr, ArrayLoop):
                self._unroll_array_loop(node, [x for x in order if x.op is RESULT and x.args[0] is node])
            elif node not in self.values:
                self._count_operations(node.size)
                if node.op is CUSTOM or node.op is memory.ATOMIC or (is_per_lane(node) and node.size != 1):
                    raise NotUnrollable
                self.values[node] = _RULES.get(node.op, _Unroller._unroll_elementwise)(self, node)

    def get_dense(self, node: Node) -> Node:
        """The dense value of `node`."""
        value, size = self.values.get(node), node.size
        if isinstance(value, InMemory) and value.is_batched:
            return value.array
        if value is None:
            return memory.view(node, (self._lane_count, size), (0, 1))
        components = self._get_components(node)
        if size == 1:
            return broadcast(components[0], self._lane_count)
        start = self._lane * size
        return assemble(components, [start + i for i in range(size)], self._lane_count * size)

    def _count_operations(self, size: int, factor: int = 1) -> None:
        self._operation_count += size * factor
        if not 0 < size <= self._max_size or self._operation_count > MAX_OPERATION_COUNT:
            raise NotUnrollable

    def _get_static_value(self, node: Node) -> list[Any] | None:
        """The elements of indices or of a mask, if they depend on no data."""
        return interpret([node], lambda buffer: buffer)[0].tolist() if is_static(node, self._static) else None

    def _get_components(self, node: Node, size: int | None = None) -> Components:
        """The components of `node`, broadcast to `size`."""
        value = self.values.get(node) or self._loaded.get(node)
        if not isinstance(value, list):
            value = self._loaded[node] = self._loaded.get(node) or self._load_components(node)
        return value * int(size) if size and len(value) == 1 else value

    def _load_components(self, node: Node) -> Components:
        self._count_operations(node.size)
        if node not in self.values:
            if node.size == 1:
                return [node]
            if is_literal(node):
                return [make(node.op, node.dtype, 1, (), node.attr)] * int(node.size)
            if (elements := self._get_static_value(node)) is not None:
                return [constant(node.dtype, element) for element in elements]
            if self._is_recomputed(node):
                with suppress(NotUnrollable):
                    return _RULES.get(node.op, _Unroller._unroll_elementwise)(self, node)
        return [self._load_element(node, i) for i in range(node.size)]

    def _is_recomputed(self, node: Node) -> bool:
        """Whether a shared array is lazy, and so cheap that it needs no kernel of its own."""
        if node in self.values or node.buffer is not None or not 1 < node.size <= self._max_size:
            return False
        visits = itertools.count()
        postorder(
            [node], lambda x: get_unevaluated_operands(x) if next(visits) < _MAX_RECOMPUTED_NODES else ()
        )
        is_supported = (
            node.op.arity or node.op in (CAST, BROADCAST, GATHER, REDUCE, LIBRARY_CALL) or is_literal(node)
        )
        return bool(is_supported) and next(visits) <= _MAX_RECOMPUTED_NODES

    def _get_element(self, node: Node, element_index: int) -> Node:
        if isinstance(self.values.get(node), list) or node in self._loaded or self._is_recomputed(node):
            return self._get_components(node)[element_index]
        return self._load_element(node, element_index)

    def _load_element(self, node: Node, element_index: int) -> Node:
        value = self.values.get(node)
        array, is_batched = value or (node, False)
        if node.size == 1:
            return array
        offset = constant(UINT32, element_index)
        return memory.gather(array, self._lane * node.size + offset if is_batched else offset)

    def _load_dynamic(self, node: Node, element_index: Node, mask: Node) -> Node:
        value = self.values.get(node, InMemory(node, False))
        if isinstance(value, InMemory):
            offset = self._lane * extent(node.size) + element_index if value.is_batched else element_index
            return memory.gather(value.array, offset, both(mask, self._active))
        self._count_operations(len(value))
        result = constant(node.dtype, 0)
        for i, component in enumerate(value):
            result = SELECT(EQ(element_index, i), component, result)
        return SELECT(mask, result, 0)

    def _list_accesses(self, indices: Node, mask: Node, size: int) -> list[tuple[int | Node, Node | None]]:
        """The index and mask of each of `size` lanes. Static indices are ints, and a false mask is None."""
        self._count_operations(size, 0)
        static_indices, static_mask = self._get_static_value(indices), self._get_static_value(mask)
        lanes: list[Any] = static_indices or self._get_components(indices)
        masks = [TRUE if x else None for x in static_mask] if static_mask else self._get_components(mask)
        return [(lanes[i % len(lanes)], masks[i % len(masks)]) for i in range(size)]

    def _unroll_elementwise(self, node: Node) -> Components:
        if node.op is SELECT and (mask := self._get_static_value(node.args[0])):
            arms = [self._get_components(arg, node.size) for arg in node.args[1:]]
            return [arms[not mask[i % len(mask)]][i] for i in range(node.size)]
        if node.op is BROADCAST or (node.op is REROUTE and len(self._get_operands(node)) == 1):
            return self._get_components(node.args[0], node.size)
        columns = [self._get_components(arg, node.size) for arg in node.args]
        if node.op is REROUTE:
            return list(map(ops.reroute, *columns))
        if node.op is CHECK:
            columns[1:] = (
                [both(x, self._active) for x in columns[1]],
                *([x] * len(columns[1]) for x in node.args[2:]),
            )
        rows = zip(*columns, strict=True) if columns else [()]
        return [copy_node(node, args, common_size(args, node.op.name)) for args in rows]

    def _unroll_gather(self, node: Node) -> Components:
        source, zero, components = node.args[0], constant(node.dtype, 0), []
        for i, mask in self._list_accesses(node.args[1], node.args[2], node.size):
            if isinstance(i, Node) and mask:
                components.append(self._load_dynamic(source, i, mask))
            elif isinstance(i, int) and mask and i < source.size:
                element = self._get_element(source, i)
                components.append(element if mask is TRUE else SELECT(mask, element, zero))
            else:  # a static index is out of range only where its mask is false; but its check must run
                components.append(SELECT(mask, zero, constant(node.dtype, 0)) if mask else zero)
        return components

    def _unroll_scatter(self, node: Node) -> Components:
        target, value, indices, mask = node.args
        if node.flags & SYMBOLIC:
            raise NotUnrollable
        size, operator = memory.get_lane_count(node), node.attr.operator
        components, accesses = list(self._get_components(target)), self._list_accesses(indices, mask, size)
        for (i, lane_mask), element in zip(accesses, self._get_components(value, size), strict=True):
            if lane_mask is None:
                continue
            if isinstance(i, Node):
                self._count_operations(len(components))
                writes = [(k, both(lane_mask, EQ(i, k))) for k in range(len(components))]
            elif i < len(components):
                writes = [(i, lane_mask)]
            else:
                raise NotUnrollable
            for k, is_written in writes:
                new = operator(components[k], element) if operator else element
                components[k] = new if is_written is TRUE else SELECT(is_written, new, components[k])
        return components

    def _unroll_reduce(self, node: Node) -> Components:
        operator, elements = node.attr[0], self._get_components(node.args[0])
        outer, length, inner = map(int, memory.get_reduction_shape(node))
        starts = [i * length * inner + k for i in range(outer) for k in range(inner)]
        lines = [elements[start : start + length * inner : inner] for start in starts]
        if operator is ops.MINIMUM or operator is ops.MAXIMUM:
            return [ops.reduce_extremum(operator, *line) for line in lines]
        return [reduce(operator, line) for line in lines]

    def _unroll_library_call(self, node: Node) -> Components:
        operands = [int(arg.attr) if arg.op is EXTENT else self._get_components(arg) for arg in node.args]
        components = None if node.attr.has_several_results else node.attr.unroll(*operands)
        if components is None:
            raise NotUnrollable
        known = {x for operand in operands if isinstance(operand, list) for x in operand}
        self._count_operations(1, len(postorder(components, lambda x: () if x in known else x.args)))
        return components

    def _unroll_state(self, node: Node) -> Components:
        """A state variable of a per-lane loop, which is now nested in the loops that have been unrolled."""
        if node.attr == "array":
            raise NotUnrollable
        bit = (node.flags & SYMBOLIC) << max(self._active.flags.bit_length() - 1, 0)
        return [loops.make_state(bit, node.dtype, self._lane_count, node.attr, bool(node.flags & TRACKED))]

    def _unroll_lane_loop(self, node: Node) -> Components:
        states, initial, next_values = ([self._get_components(x)[0] for x in part] for part in Loop.of(node))
        initial[0] = both(initial[0], self._active)
        return [loops.make_loop(Loop(tuple(states), tuple(initial), tuple(next_values)), self._lane_count)]

    def _unroll_array_loop(self, node: Node, results: Sequence[Node]) -> None:
        """Make a per-lane loop with a state variable for each component of a carry, and for each output."""
        loop, outer_active = node.attr, self._active
        count, length = loop.carry_count, loop.length
        stacked = [result for result in results if result.attr[0] >= count]
        if stacked and outer_active is not TRUE:
            raise NotUnrollable
        parameters = list(map(copy_placeholder, loop.body.parameters))
        body_results = loop.body(parameters) + parameters[:count]
        outputs = [body_results[result.attr[0]] for result in stacked]
        carries = [self._get_components(operand) for operand in node.args[:count]]
        for parameter, operand in list(zip(parameters, node.args, strict=True))[loop.capture_start :]:
            is_small = (
                operand.size <= self._max_size and operand not in self.values and operand.buffer is None
            )
            value = self._get_components(operand) if is_small else self.values.get(operand)
            self.values[parameter] = value or InMemory(operand, False)

        def get_row_indices(iteration: Node, size: int, is_batched: bool) -> list[Node]:
            self._count_operations(size)
            start = (self._lane * extent(length) + iteration if is_batched else iteration) * size
            return [start + i for i in range(size)]

        def iterate(states: Sequence[Node]) -> list[Node]:
            self._active, counter, *rest = states
            iteration = extent(length) - 1 - counter if loop.reverse else counter
            remaining = iter(rest)
            for parameter, components in zip(parameters, carries, strict=False):
                self.values[parameter] = [next(remaining) for _ in components]
            for parameter, array in list(zip(parameters, node.args, strict=True))[count : loop.capture_start]:
                value = self.values.get(array, InMemory(array, False))
                if isinstance(value, InMemory):
                    indices = get_row_indices(iteration, parameter.size, value.is_batched)
                    row = [memory.gather(value.array, i, self._active) for i in indices]
                else:
                    indices = get_row_indices(iteration, parameter.size, False)
                    row = [self._load_dynamic(array, i, TRUE) for i in indices]
                self.values[parameter] = row
            self.visit(body_results[:count] + outputs)
            next_values = [x for result in body_results[:count] for x in self._get_components(result)]
            for output, version in zip(outputs, remaining, strict=True):
                indices = get_row_indices(iteration, output.size, True)
                for component, i in zip(self._get_components(output), indices, strict=True):
                    version = memory.scatter(version, component, i, self._active, unique=True)
                next_values.append(version)
            continues = next_values[0] if length is None else counter + 1 < extent(length)
            return [continues, counter + 1, *next_values]

        initial = [both(carries[0][0] if length is None else TRUE, outer_active), constant(UINT32, 0)]
        initial += [component for components in carries for component in components]
        arrays = [constant(x.dtype, 0, validate_size(self._lane_count * x.size)) for x in stacked]
        storages: list[Any] = ["lanes"] * len(initial) + ["array"] * len(arrays)
        final = iter(loops.build_loop(initial + arrays, storages, self._lane_count, iterate)[2:])
        self._active = outer_active
        last_carries = [[next(final) for _ in components] for components in carries]
        for result in results:
            keep = (lambda x: x) if result.flags & TRACKED else detach
            if result.attr[0] < count:
                self.values[result] = list(map(keep, last_carries[result.attr[0]]))
            else:
                self.values[result] = InMemory(keep(next(final)), True)


_RULES: dict[object, Callable[[_Unroller, Node], Components]] = {
    GATHER: _Unroller._unroll_gather,
    SCATTER: _Unroller._unroll_scatter,
    REDUCE: _Unroller._unroll_reduce,
    LIBRARY_CALL: _Unroller._unroll_library_call,
    STATE: _Unroller._unroll_state,
    LOOP: _Unroller._unroll_lane_loop,
}
