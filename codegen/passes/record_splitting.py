"""Splitting arrays of short records, such as points or colours, into one value for each field.

With a lane for each element of an (n, 3) array, every view shuffles, and what it reads must be stored first.
With a lane for each record, a view of a field is just that field's value, so whole chains of slices,
broadcasts, joins and short sums fuse. Records are interleaved only where they are loaded and stored.

Sizes are classes here, so the pass relies on the constants that `ir/records` compiles into such views.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial, reduce
from typing import Any

from codegen.ir import memory, ops
from codegen.ir.interleaving import find_interleaved_count, interleave_by_scatters
from codegen.ir.loops import rebuild_node
from codegen.ir.memory import (
    CHECK,
    GATHER,
    INSIDE,
    LIBRARY_CALL,
    REDUCE,
    SCATTER,
    STRIDED,
)
from codegen.ir.node import BUFFER, CONSTANT, EXTERNAL, INDEX, Node, constant, index, make
from codegen.ir.ops import BITCAST, BROADCAST, CAST, EQ, LT, SELECT, TRUE, broadcast
from codegen.ir.records import MAX_RECORD_LENGTH
from codegen.ir.traversal import postorder
from codegen.passes.record_fields import Field, find_affine, find_record_shape, make_index, split_view
from codegen.passes.simplify import MATERIALIZE, Rewriter, simplify

_MAX_SPLIT_COST = 6000  # of the work of one size, over all fields. More would take too long to compile
_MAX_SHIFTED_STEP = 4  # of a view whose offset is a kernel argument; beyond it each lane would load its own
_MIN_VECTOR_LENGTH = 8  # a row this long makes a vector load or a broadcast
_LANEWISE = CAST, BITCAST, BROADCAST, CHECK, INSIDE, GATHER


class _Access(IntEnum):
    """The most demanding way in which the lanewise work up to a node reads memory."""

    ELEMENTWISE = 0
    COUNTING = 1  # it uses the lane number, but not as an index
    RECORDS = 2
    IRREGULAR = 3  # it is faster with a lane for each element


_STORED = "stored"
Task = tuple[Node, Any]  # a node and a `Field` of it; or None for all of it, or `_STORED` for it in memory
Recipe = tuple[Sequence[Task], Callable[..., Node]]  # from the results of the tasks to that of another


def split_records(get_size_class: Callable[[Node], int], roots: Sequence[Node]) -> dict[Node, Node]:
    """Map the nodes of a simplified graph to equal ones. `get_size_class` takes an EXTENT node."""
    order = postorder(roots)
    if not any(map(_may_access_records, order)):
        return {node: node for node in order}
    splitter = _Splitter(order, roots, get_size_class)
    recipes: dict[Task, Recipe] = {}
    results: dict[Task, Node] = {}

    def list_subtasks(task: Any) -> Any:
        return recipes.setdefault(task, splitter.plan_task(*task))[0]

    task: Any
    for task in postorder([(root, _STORED) for root in roots], list_subtasks):  # type: ignore[misc]
        subtasks, build = recipes[task]
        results[task] = build(*map(results.__getitem__, subtasks))
    simpler = Rewriter(simplify).graph(results[root, _STORED] for root in roots)
    live = set(postorder(simpler[results[root, _STORED]] for root in roots))
    computed = {task for task, value in results.items() if simpler.get(value) in live}
    for check in (node for node in order if node.op is CHECK):
        if (check, None) not in computed and not computed.issuperset(splitter.list_parts(check)):
            return {node: node for node in order}  # it must fail even in a field that nothing reads
    values = {node: results.get((node, _STORED)) or results.get((node, None)) for node in order}
    return {node: simpler[value] for node, value in values.items() if value in simpler}


def _may_access_records(node: Node) -> bool:
    if node.op is STRIDED:
        return any(x.op is CONSTANT for x in (node.args[0], *node.args[3::2]))
    return node.op is ops.MUL and node.args[0].op is INDEX and node.args[1].op is CONSTANT


def _get_first(value: Node) -> Node:
    return value


class _Splitter:
    """Says how to compute each task."""

    def __init__(
        self, order: Sequence[Node], roots: Sequence[Node], get_size_class: Callable[[Node], int]
    ) -> None:
        self._roots, self._get_size_class = set(roots), get_size_class
        self._costs = Counter[int]()  # by size
        for node in order:
            self._costs[node.size] += node.op.cost if node.op.arity else bool(node.args)
        shapes: dict[int, tuple[int, int]] = {}  # (lanes, record length), by the size that is their product
        for node in order:
            shape = None
            if node.op is STRIDED and (found := find_record_shape(node)):
                shape = get_size_class(found[0]), found[1]
            elif length := find_interleaved_count(node):
                shape = memory.get_lane_count(node), length
            if shape and shape[0] > 1 and shape[1] > shapes.get(node.size, (0, 0))[1]:
                shapes[node.size] = shape
        for size, (lanes, length) in shapes.items():
            while lanes in shapes and length * shapes[lanes][1] <= MAX_RECORD_LENGTH:
                lanes, length = shapes[lanes][0], length * shapes[lanes][1]
            shapes[size] = lanes, length
        self._shapes = {size: x for size, x in shapes.items() if self._is_affordable(size, x[1])}
        # A size with no known shape takes that of the first view of it. A second one would repeat the work.
        self._viewed_shapes = shapes
        self._accesses: dict[Node, _Access] = {}
        for node in order:
            self._accesses[node] = self._classify_access(node)

    def _is_affordable(self, size: int, length: int) -> bool:
        return length <= MAX_RECORD_LENGTH and length * self._costs[size] <= _MAX_SPLIT_COST

    def _list_fields(self, size: int) -> list[Field]:
        lanes, length = self._shapes.get(size, (size, 1))
        return [Field(lanes, length, number) for number in range(length)]

    def _classify_access(self, node: Node) -> _Access:
        if node.flags or (node.op is GATHER and self._is_stencil(node)):
            return _Access.IRREGULAR
        if node.op is INDEX:
            return _Access.COUNTING
        if node.op is STRIDED:
            found = split_view(node, self._list_fields(node.size)[-1])
            if not found or (found[2] and found[0] > _MAX_SHIFTED_STEP):
                return _Access.IRREGULAR
            has_long_rows = len(node.args) == 3 or node.args[-2].attr >= _MIN_VECTOR_LENGTH
            is_dense = node.args[-1].op is CONSTANT and node.args[-1].attr <= 1
            return _Access.ELEMENTWISE if has_long_rows and is_dense else _Access.RECORDS
        if node.op is INSIDE and all(x.op is CONSTANT for x in node.args[1::2]):  # it selects fields
            return max(_Access.RECORDS, *map(self._accesses.__getitem__, node.args))
        if node.op is SCATTER:
            is_split = node.size in self._shapes and self._find_writes(node, self._list_fields(node.size)[0])
            return _Access.RECORDS if is_split else _Access.ELEMENTWISE
        if node.op is GATHER and (self._find_read_field(node, None) or self._reads_split_work(node)):
            return _Access.RECORDS
        operands = [x for x in node.args if x.size > 1] if node.op.arity or node.op in _LANEWISE else ()
        return max(map(self._accesses.__getitem__, operands), default=_Access.ELEMENTWISE)

    def _is_stencil(self, gather: Node) -> bool:
        return self._accesses[gather.args[1]] is _Access.COUNTING and not self._find_read_field(gather, None)

    def _reads_split_work(self, gather: Node) -> bool:
        """Whether it is a view of a value that comes from fields, as when a row is divided by its sum."""
        is_view = gather.size in self._shapes and self._find_read_field(
            gather, self._list_fields(gather.size)[0]
        )
        return bool(is_view) and self._accesses[gather.args[0].args[0]] is _Access.RECORDS

    def _is_split(self, node: Node) -> bool:
        return node.size in self._shapes and self._accesses[node] is _Access.RECORDS

    def list_parts(self, node: Node) -> list[Task]:
        """The fields that make up `node`."""
        return [(node, field) for field in self._list_fields(node.size)]

    def plan_task(self, node: Node, part: Any) -> Recipe:
        """How to compute the task `(node, part)`."""
        if isinstance(part, Field):
            return self._plan_field(node, part)
        if part is None and node in self._roots:
            return [(node, _STORED)], _get_first
        if part is _STORED and self._is_split(node) and not _updates_input(node):
            lanes = self._shapes[node.size][0]
            return self.list_parts(node), lambda *parts: interleave_by_scatters(parts, lanes, node.size)
        if part is _STORED and node not in self._roots:
            return [(node, None)], _get_first
        return self._plan_whole(node)

    def _plan_whole(self, node: Node) -> Recipe:
        op, args = node.op, node.args
        if op is STRIDED:
            return [], lambda: rebuild_node(node, memory.get_layout_operands(node))
        if op is GATHER and (field := self._find_read_field(node, None)):
            return [(args[0].args[0], field)], partial(broadcast, size=node.size)
        if op is REDUCE and (combine := self._find_reduction(node)):
            return self.list_parts(args[0]), combine
        if op is SCATTER and not node.flags and node.attr.operator and not node.attr.unique:
            fields = self._list_fields(memory.get_lane_count(node))
            if fields[1:] and max(map(self._accesses.__getitem__, args[1:])) is _Access.RECORDS:
                parts = [(x, field) for field in fields for x in args[1:]]
                return [(args[0], _STORED), *parts], partial(_scatter_fields, node, fields[0].lanes)
        in_memory = range(len(args)) if op is MATERIALIZE or op is LIBRARY_CALL else range(op is SCATTER)
        tasks = [(x, _STORED if i in in_memory else None) for i, x in enumerate(args)]
        return tasks, lambda *operands: rebuild_node(node, operands)

    def _plan_field(self, node: Node, field: Field) -> Recipe:
        op, args, (lanes, length, number) = node.op, node.args, field
        if (node.size == lanes and (length, number) == (1, 0)) or node.size == 1:
            return [(node, None)], _get_first
        if not self._is_transparent(node, field):
            indices = make_index(*field)
            return [(node, _STORED)], lambda source: make(GATHER, node.dtype, lanes, (source, indices, TRUE))
        if found := find_affine(node, field):
            value = make_index(lanes, *found) if found[0] else constant(node.dtype, found[1], lanes)
            return [], lambda: value
        if op is STRIDED:
            parts = split_view(node, field)
            assert parts
            return [], lambda: sum(parts[2], make_index(lanes, *parts[:2]))
        if op is SCATTER:
            writer, combine = self._find_writes(node, field).get(number), node.attr.operator
            if writer and combine:
                return [(args[0], field), (args[1], writer)], combine
            return [(args[1], writer) if writer else (args[0], field)], _get_first
        if op is GATHER and find_affine(args[2], field) == (0, 0):
            return [], lambda: constant(node.dtype, 0, lanes)
        if op is GATHER and (source_field := self._find_read_field(node, field)):
            return [(args[0].args[0], source_field)], partial(broadcast, size=lanes)
        tasks = [(x, None if x.op is MATERIALIZE else field) for x in args]
        if op is INSIDE:
            return tasks, lambda *bounds: reduce(ops.AND, map(LT, bounds[::2], bounds[1::2]))
        return tasks, lambda *operands: make(op, node.dtype, lanes, operands, node.attr)

    def _is_transparent(self, node: Node, field: Field) -> bool:
        """Whether to compute a field of `node` from those of its operands, rather than load it."""
        lanes, length, number = field
        if not number < length > 1 or not self._is_affordable(node.size, length):
            return False
        if not self._claim_shape(node.size, lanes, length):
            return False
        if node.op is STRIDED and not split_view(node, field):
            return False
        if node.op is SCATTER:
            return bool(self._find_writes(node, field))
        if find_affine(node, field):
            return True
        is_lanewise = node.op.arity or node.op in _LANEWISE or node.op is STRIDED
        is_stored_whole = node in self._roots and not self._is_split(node)
        return bool(is_lanewise) and self._accesses[node] is not _Access.IRREGULAR and not is_stored_whole

    def _claim_shape(self, size: int, lanes: int, length: int) -> bool:
        """Whether `size` has this shape, or is made of records that do. The first claim decides."""
        own_lanes, own_length = self._viewed_shapes.setdefault(size, (lanes, length))
        if own_lanes == lanes:
            return own_length == length
        count, remainder = divmod(length, own_length)
        return count > 1 and not remainder and self._claim_shape(own_lanes, lanes, count)

    def _find_read_field(self, gather: Node, field: Field | None) -> Field | None:
        """The field of its source that a field of `gather` is. All of it must skip elements."""
        source, indices, mask = gather.args
        own = field or Field(gather.size, 1, 0)
        if gather.flags or source.op is not MATERIALIZE or find_affine(mask, own) != (0, 1):
            return None
        found = find_affine(indices, own)
        return Field(own.lanes, *found) if found and (field or 1 < found[0] <= MAX_RECORD_LENGTH) else None

    def _find_writes(self, scatter: Node, field: Field) -> dict[int, Field]:
        """By its number, the field of the value that goes to each field of the target. Empty if irregular."""
        if scatter.flags:
            return {}
        lane_count, writes = memory.get_lane_count(scatter), {}
        is_whole = lane_count == field.lanes
        for own in [Field(lane_count, 1, 0)] if is_whole else self._list_fields(lane_count):
            step, start = find_affine(scatter.args[2], own) or (0, 0)
            is_field = own.lanes == field.lanes and start < step == field.length and start not in writes
            if not is_field or find_affine(scatter.args[3], own) != (0, 1):
                return {}
            writes[start] = own
        return writes

    def _find_reduction(self, node: Node) -> Callable[..., Node] | None:
        """The function from the fields of its operand to the value of a REDUCE node, if there is one."""
        (combine, axis), operand = node.attr, node.args[0]
        lanes, access = self._list_fields(operand.size)[0].lanes, self._accesses[operand]
        has_short_rows = axis == "rows" and access < _Access.RECORDS
        if lanes == operand.size or not (has_short_rows or access is _Access.RECORDS):
            return None

        def reduce_lanes(value: Node) -> Node:
            return make(REDUCE, node.dtype, 1, (broadcast(value, lanes),), (combine, "all"))

        def reduce_each_field(*fields: Node) -> Node:
            result, *others = map(reduce_lanes, fields)
            for number, total in enumerate(others, 1):
                result = SELECT(EQ(index(node.size), number), total, result)
            return result

        if axis == "all":
            return lambda *fields: reduce_lanes(reduce(combine, fields))
        if axis == "rows":
            return (lambda *fields: broadcast(reduce(combine, fields), lanes)) if node.size == lanes else None
        sizes = list(map(self._get_size_class, node.args[1:]))
        return reduce_each_field if sizes == [lanes, node.size] else None


def _updates_input(node: Node) -> bool:
    """Whether `node` is a version of an array in memory, which scatters can update in place."""
    while node.op is SCATTER:
        node = node.args[0]
    return node.op is BUFFER or node.op is EXTERNAL


def _scatter_fields(scatter: Node, lanes: int, version: Node, *operands: Node) -> Node:
    for value, indices, mask in itertools.batched(operands, 3):
        args = version, value, broadcast(indices, lanes), mask
        version = make(SCATTER, scatter.dtype, scatter.size, args, scatter.attr)
    return version
