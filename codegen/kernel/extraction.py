"""Turning one group of a schedule into a kernel."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from codegen.ir.dtypes import FLOAT32, UINT32, to_unsigned
from codegen.ir.loops import LOOP, RESULT, STATE
from codegen.ir.memory import GATHER, REDUCE, get_storage
from codegen.ir.node import (
    BUFFER,
    EXTENT,
    EXTERNAL,
    SCALAR,
    SYMBOLIC,
    Node,
    constant,
    index,
    make,
)
from codegen.ir.ops import BROADCAST, TRUE, bitcast
from codegen.ir.traversal import postorder, rewrite
from codegen.ir.verifier import verify_pass
from codegen.kernel.kernel import Kernel
from codegen.passes.dead_code import prune_loops
from codegen.passes.simplify import MATERIALIZE
from codegen.scheduling.fusion import FusionGroup, Schedule


@dataclass(frozen=True)
class Binding:
    """A kernel, and the nodes of the schedule that its arguments and outputs stand for."""

    kernel: Kernel
    structure: Hashable  # equal for kernels that compile to the same code
    buffers: list[Node]
    scalars: list[Node]
    outputs: list[Node]  # the stores, then the reductions
    versions: list[Node | None]  # what each target becomes, if that is requested


def extract(schedule: Schedule, group: FusionGroup) -> Binding:
    """The kernel that runs a fusion group."""
    originals: dict[Node, Node] = {}  # of each argument
    readable: dict[Node, Node] = {}
    writable: dict[tuple[Node, int], Node] = {}
    lane, first = index(1), constant(UINT32, 0)

    def argument(node: Node, leaf: Node) -> Node:
        originals[leaf] = node
        return leaf

    def source(node: Node) -> Node:
        if node not in readable:
            readable[node] = argument(node, make(EXTERNAL if node.op is EXTERNAL else BUFFER, node.dtype, 1))
        return readable[node]

    def operands(node: Node) -> Sequence[Node]:
        return () if node.op is MATERIALIZE or schedule.is_loaded(node, group) else node.args

    def rewrite_for_lane(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op is SCALAR or node.op is EXTENT:
            passed = to_unsigned(node.dtype) if node.dtype.is_low_precision else node.dtype
            return bitcast(argument(node, make(SCALAR, passed, 1)), node.dtype)
        if schedule.is_loaded(node, group):
            return make(GATHER, node.dtype, 1, (source(node), first if node.size == 1 else lane, TRUE))
        if node.op is MATERIALIZE:
            return source(node.args[0])
        if node.op is BROADCAST or node.op is REDUCE:
            return args[0]
        if not node.flags & SYMBOLIC:
            for i in schedule.targets(node):
                writable[node, i] = argument(node.args[i], make(BUFFER, node.args[i].dtype, 1))
                args = (*args[:i], writable[node, i], *args[i + 1 :])
        copy = make(node.op, node.dtype, 1, args, node.attr)
        if node.op is STATE:
            copy.flags = node.flags & SYMBOLIC
        elif node.op is LOOP:
            copy.flags &= args[0].flags - 1
        return copy

    def find_target(version: Node) -> Node:
        if version.op is RESULT:
            writer = version.args[0]
            return writable[writer, len(writer.args) // 3 + version.attr[0] if writer.op is LOOP else 0]
        while (version, 0) not in writable:
            version = version.args[0]
        return writable[version, 0]

    reduced = [node for node in group.outputs if node.op is REDUCE]
    effects = [node for node in group.outputs if get_storage(node) == "array"]
    stores = [node for node in group.outputs if node.op is not REDUCE and get_storage(node) != "array"]
    rewritten = rewrite(group.outputs, rewrite_for_lane, operands)
    pruned = prune_loops([rewritten[node] for node in group.outputs])
    parts = [tuple(pruned[rewritten[node]] for node in part) for part in (stores, reduced, effects)]

    order = postorder(root for part in parts for root in part)
    buffers = [node for node in order if node.op is BUFFER or node.op is EXTERNAL]
    scalars = [node for node in order if node.op is SCALAR]
    scalars.sort(key=lambda node: node.dtype is not FLOAT32)  # so that one loop can round them all
    for arguments in buffers, scalars:
        for number, leaf in enumerate(arguments):
            leaf.attr = number
    written = set(writable.values())
    targets = [leaf for leaf in buffers if leaf in written]
    versions = {find_target(node): node for node in effects}
    kernel = Kernel(
        buffers=tuple(leaf.dtype for leaf in buffers),
        scalars=tuple(leaf.dtype for leaf in scalars),
        targets=tuple(leaf.attr for leaf in targets),
        stores=parts[0],
        reduced=parts[1],
        reductions=tuple(node.attr for node in reduced),
        effects=parts[2],
        has_one_lane=group.lanes == 1,
    )
    verify_pass("extract", kernel.roots)
    numbers = {node: i for i, node in enumerate(order)}
    structure = (
        tuple((node.op, node.dtype, node.attr, *[numbers[arg] for arg in node.args]) for node in order),
        tuple(tuple(numbers[root] for root in part) for part in parts),
        kernel.reductions,
        kernel.has_one_lane,
    )
    return Binding(
        kernel,
        structure,
        buffers=[originals[leaf] for leaf in buffers],
        scalars=[originals[leaf] for leaf in scalars],
        outputs=stores + reduced,
        versions=[versions.get(leaf) for leaf in targets],
    )
