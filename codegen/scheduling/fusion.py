"""Deciding which values are stored, and which of them share a kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from codegen.ir import loops
from codegen.ir.loops import RESULT
from codegen.ir.memory import (
    LAYOUT,
    LIBRARY_CALL,
    REDUCE,
    SCATTER,
    commute,
    get_lane_count,
    get_library_call,
    get_storage,
    has_several_results,
    list_overwritten_operands,
)
from codegen.ir.node import BUFFER, EXTENT, EXTERNAL, Node, is_literal
from codegen.ir.ops import BROADCAST
from codegen.ir.traversal import postorder
from codegen.passes.simplify import MATERIALIZE
from codegen.scheduling.partitioning import assign_partitions
from codegen.scheduling.rematerialization import is_storable, select_nodes_to_materialize

# A round trip through main memory, in instructions.
STORE_COST = 64


@dataclass(eq=False)
class FusionGroup:
    """Nodes that are stored together: by one kernel, or else one library call or literal on its own."""

    number: int
    lanes: int
    outputs: list[Node] = field(default_factory=list)


def is_stored_input(node: Node) -> bool:
    """Whether `node` was in memory before the evaluation began."""
    return node.op is BUFFER or node.op is EXTERNAL


def fill_value(node: Node) -> Node | None:
    """The literal in all elements of `node`, if there is one."""
    value = node.args[0] if node.op is BROADCAST else node
    return value if is_literal(value) else None


def _is_complete_after_kernel(node: Node) -> bool:
    return (
        node.op is REDUCE
        or (node.op is LIBRARY_CALL and not has_several_results(node))
        or get_storage(node) == "array"
    )


class Schedule:
    """The groups that store `outputs`, in the order in which to run them."""

    def __init__(self, outputs: Sequence[Node], is_wide: bool = False) -> None:
        self._inputs: dict[Node, Sequence[Node]] = {}
        self._order = postorder(outputs, lambda node: self._inputs.setdefault(node, loops.get_inputs(node)))
        partitions = assign_partitions(self._order, self._inputs, is_wide)
        self.is_long = partitions is not None
        self._partitions = partitions or dict.fromkeys(self._order, 0)
        self._uses = Counter([*outputs, *(arg for node in self._order for arg in self._inputs[node])])
        self._stored = dict.fromkeys(outputs)
        self._level: dict[Node, int] = {}
        self._assign_levels()

        self.groups: list[FusionGroup] = []
        self.producers: dict[Node, FusionGroup] = {}  # the group that stores a node
        self._group()
        self._computed: dict[Node, FusionGroup] = {}
        for group in self.groups:
            self._reuse_earlier_work(group)

    def is_loaded(self, node: Node, reader: FusionGroup) -> bool:
        """Whether `reader` finds `node` in memory."""
        producer = self.producers.get(node)
        return is_stored_input(node) or (producer is not None and producer.number < reader.number)

    def continues(self, scatter: Node) -> bool:
        """Whether a scatter shares a kernel with the one before it, because they commute."""
        target = scatter.args[0]
        return (
            commute(target, scatter)
            and self._uses[target] == 1
            and self._partitions[target] == self._partitions[scatter]
            and get_lane_count(target) == get_lane_count(scatter)
        )

    def targets(self, node: Node) -> list[int]:
        """The indices of the operands that `node` writes to, starting from their stored value."""
        if node.op is SCATTER and self.continues(node):
            return []
        return [i for i in list_overwritten_operands(node) if is_storable(node.args[i])]

    def _read_whole(self, node: Node) -> Sequence[Node]:
        if node.op is MATERIALIZE or node.op is LIBRARY_CALL:
            return [arg for arg in node.args if arg.op is not EXTENT or node.op is MATERIALIZE]
        return [node.args[i] for i in self.targets(node) if not fill_value(node.args[i])]

    def _assign_levels(self) -> None:
        """Give each node the earliest topological level that can compute it."""
        level, partitions = self._level, self._partitions
        first_level: dict[int, int] = {}
        highest = -1
        from_loop: set[Node] = set()  # single values that must not be computed again in a wider kernel
        for node in self._order:
            earliest = first_level.setdefault(partitions[node], highest + 1)
            whole = self._read_whole(node)
            lanes = get_lane_count(node)
            for arg in self._inputs[node]:
                if is_stored_input(arg) or not (arg.args or arg in whole):
                    continue
                if arg in whole:
                    in_memory = True
                elif _is_complete_after_kernel(arg):
                    in_memory = not (arg is node.args[0] and self.continues(node))
                elif arg.op is MATERIALIZE or arg.op in LAYOUT or fill_value(arg) or not is_storable(arg):
                    in_memory = False
                else:
                    in_memory = partitions[arg] != partitions[node] or (arg in from_loop and lanes != 1)
                if in_memory:
                    self._stored[arg] = None
                elif arg in from_loop and lanes == 1:
                    from_loop.add(node)
                earliest = max(earliest, level[arg] + in_memory)
            if node.op is RESULT and lanes == 1:
                from_loop.add(node)
            level[node] = earliest
            highest = max(highest, earliest)

    def _group(self) -> None:
        groups: dict[tuple[object, ...], list[Node]] = {}
        for node in self._stored:
            if is_stored_input(node):
                continue
            sole_output = get_library_call(node) or (fill_value(node) and node)
            axis = (node.attr[1], *node.args[1:]) if node.op is REDUCE and node.args[1:] else ()
            groups.setdefault((self._level[node], get_lane_count(node), axis, sole_output), []).append(node)
        # Within a level, groups with no axis come first: they hold the loops' writes, which must run once.
        for key in sorted(groups, key=lambda key: (key[0], bool(key[2]))):
            group = FusionGroup(len(self.groups) + 1, get_lane_count(groups[key][0]), groups[key])
            self.groups.append(group)
            self.producers |= dict.fromkeys(group.outputs, group)

    def _reuse_earlier_work(self, group: FusionGroup) -> None:
        """Have earlier groups store what `group` should not compute again."""

        def find_earlier_group(node: Node) -> FusionGroup | None:
            source = self._computed.get(node.args[0] if node.op is RESULT else node)
            return source if source and source.lanes == node.size and node.args else None

        def store(node: Node) -> None:
            source = find_earlier_group(node)
            assert source
            if node in self.producers:
                self.producers[node].outputs.remove(node)
            source.outputs.append(node)
            self.producers[node] = source

        def operands(node: Node) -> Sequence[Node]:
            if (
                node.op is RESULT
                and is_storable(node)
                and not self.is_loaded(node, group)
                and find_earlier_group(node)
            ):
                store(node)
            return () if node.op is MATERIALIZE or self.is_loaded(node, group) else self._inputs[node]

        def computed_by(node: Node) -> int:
            source = (
                None if self.is_loaded(node, group) or node.op is MATERIALIZE else find_earlier_group(node)
            )
            return source.number if source else 0

        order = postorder(list(group.outputs), operands)
        if costly := select_nodes_to_materialize(order, operands, computed_by, STORE_COST):
            for node in costly:
                store(node)
            order = postorder(list(group.outputs), operands)
        if group.outputs and not get_library_call(group.outputs[0]) and not fill_value(group.outputs[0]):
            for node in order:
                if not self.is_loaded(node, group):
                    self._computed.setdefault(node, group)
