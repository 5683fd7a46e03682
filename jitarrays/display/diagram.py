"""Laying out a graph for drawing: which nodes to show, and in which kernel or loop each one lies."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from codegen.ir import memory, ops
from codegen.ir.functions import PLACEHOLDER, find_dependents
from codegen.ir.loops import LOOP, RESULT, STATE, Loop
from codegen.ir.memory import get_lane_count
from codegen.ir.node import EXTENT, SYMBOLIC, TRACKED, Node, is_literal
from codegen.ir.ops import CUSTOM
from codegen.ir.subgraphs import inline_calls
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.runtime.background import finish_launches
from codegen.runtime.evaluate import MAX_UNPARTITIONED_NODES, get_plan
from codegen.runtime.steps import Fill, KernelLaunch
from jitarrays.display.markup import format_count

MAX_VERTICES = 250


@dataclass(eq=False)
class Cluster:
    """A kernel, a loop within one, or without a parent the whole graph."""

    title: str = ""
    parent: Cluster | None = None
    loop: Loop | None = None
    number: int = 0  # a kernel's index in the order of launches
    loops: dict[Node, Cluster] = field(default_factory=dict)


class Vertex(NamedTuple):
    """A node in a cluster. A value that two kernels compute has a vertex in each."""

    cluster: Cluster
    node: Node


class Edge(NamedTuple):
    """From an operand to its user. `start` is None if the operand is beyond `MAX_VERTICES`."""

    start: Vertex | None
    end: Vertex
    is_back_edge: bool  # leads to the next iteration of a loop


def is_inlined(node: Node) -> bool:
    """Whether a node is written into the vertices that use it."""
    return (is_literal(node) or node.op is EXTENT) and not hasattr(node, "label")


class Diagram:
    """The nodes nearest to some roots, by backend. With `derivatives`, those that gradients flow through."""

    def __init__(self, roots: Mapping[str, Sequence[Node]], derivatives: bool) -> None:
        finish_launches()
        self.derivatives = derivatives
        self.root_cluster = Cluster()
        self.notes: list[str] = []
        self.roots = dict.fromkeys(node for nodes in roots.values() for node in nodes)
        inline_calls(self.roots)
        self.stored_by: dict[Node, Cluster] = {}
        self._first_cluster: dict[Node, Cluster] = {}
        self._kernel_count = 0
        for nodes in roots.values():
            self._find_kernels(
                [x for x in nodes if x.buffer is None and not x.flags & SYMBOLIC and not is_literal(x)]
            )

        # Half the vertices are reserved for operands, in case there are very many roots.
        shown = list(self.roots)[-MAX_VERTICES // 2 :]
        self.vertices = dict.fromkeys(self._make_vertex(self.root_cluster, node) for node in shown)
        self.edges: list[Edge] = []
        queue = deque(self.vertices)
        while queue:
            end = queue.popleft()
            for start, is_back_edge in dict.fromkeys(self._iterate_operands(end)):
                if start not in self.vertices and len(self.vertices) < MAX_VERTICES:
                    self.vertices[start] = None
                    queue.append(start)
                self.edges.append(Edge(start if start in self.vertices else None, end, is_back_edge))
        self.edges = list(dict.fromkeys(self.edges))
        if len(shown) < len(self.roots) or any(edge.start is None for edge in self.edges):
            self.notes.append(f"Only the {len(self.vertices)} nodes nearest to the results are shown.")

    def _find_kernels(self, roots: list[Node]) -> None:
        unevaluated = postorder(roots, get_unevaluated_operands)
        # No kernel can compute the arrays of a mapped or scanned function.
        placeholders = {node for node in unevaluated if node.op is PLACEHOLDER}
        dependents = find_dependents(roots, placeholders, get_unevaluated_operands)
        roots = [root for root in roots if root not in placeholders and root not in dependents]
        if len(unevaluated) > MAX_UNPARTITIONED_NODES:
            self.notes.append(f"Kernels are not shown for a graph of {len(unevaluated):,} nodes.")
        elif roots:
            plan, signature = get_plan(roots)
            nodes, numbers = list(signature.nodes), dict(plan.output_slots)
            for step, deliveries, _ in plan.steps:
                outputs = [nodes[numbers[slot]] for slot, _ in deliveries]
                if outputs and not isinstance(step, Fill):
                    self._kernel_count += isinstance(step, KernelLaunch)
                    title = "library call"
                    if isinstance(step, KernelLaunch):
                        lanes = max(get_lane_count(_skip_aliases(node)) for node in outputs)
                        title = f"kernel {self._kernel_count}: {format_count(lanes, 'lane')}"
                    cluster = Cluster(title, self.root_cluster, number=len(self.stored_by) + 1)
                    self.stored_by |= dict.fromkeys(outputs, cluster)

    def _make_vertex(self, cluster: Cluster, node: Node) -> Vertex:
        """The vertex of a node that is used in `cluster`."""
        while self._is_skipped(node):
            node = node.args[self.derivatives and node.op is ops.REROUTE]
        while cluster.parent and cluster.loop and not node.flags & cluster.loop.bit:
            cluster = cluster.parent
        producer = self.stored_by.get(node)
        if node.buffer is not None:
            cluster = self.root_cluster
        elif producer and (cluster is self.root_cluster or producer.number < cluster.number):
            cluster = producer
        if self.derivatives and not cluster.loop:
            cluster = self._first_cluster.setdefault(node, cluster)
        return Vertex(cluster, node)

    def _is_skipped(self, node: Node) -> bool:
        """Whether a node computes nothing, and means nothing to the user."""
        is_known = node.buffer is not None or node in self.roots or hasattr(node, "label")
        if is_known or node.op not in ops.SAME_VALUE:
            return False
        return node.op is ops.BROADCAST if self.derivatives else not is_inlined(node.args[0])

    def _iterate_operands(self, vertex: Vertex) -> Iterator[tuple[Vertex, bool]]:
        cluster, node = vertex
        if node.buffer is not None and not self.derivatives:
            return
        if node.op is RESULT and node.args[0].op is LOOP:
            body = self._get_body_cluster(self._make_vertex(cluster, node.args[0]))
            assert body.loop
            operands = [(body, body.loop.states[state_index], False) for state_index in (node.attr[0], 0)]
        elif node.op is STATE and cluster.loop and cluster.parent:
            state_index = cluster.loop.states.index(node)
            operands = [
                (cluster.parent, cluster.loop.initial[state_index], False),
                (cluster, cluster.loop.next_state[state_index], True),
            ]
        elif node.op is ops.REROUTE:
            operands = [(cluster, node.args[self.derivatives], False)]
        else:
            operands = [(cluster, arg, False) for arg in get_shown_operands(node)]
        yield from (
            (self._make_vertex(owner, x), is_back_edge)
            for owner, x, is_back_edge in operands
            if self._is_shown(x)
        )

    def _is_shown(self, node: Node) -> bool:
        if self.derivatives:
            return bool(node.flags & TRACKED) or node.op is CUSTOM
        return not is_inlined(node)

    def _get_body_cluster(self, loop: Vertex) -> Cluster:
        cluster, node = loop
        parts = Loop.of(node)
        if node not in cluster.loops:
            cluster.loops[node] = Cluster(
                "branch" if parts.is_branch else "loop", cluster, parts, cluster.number
            )
        return cluster.loops[node]


def get_shown_operands(node: Node) -> Sequence[Node]:
    """The operands, less those that only the compiler cares about."""
    if node.op is memory.STRIDED:
        return ()
    if node.op is memory.CHECK:
        return node.args[:3]
    return node.args[:1] if node.op is memory.REDUCE else node.args


def _skip_aliases(node: Node) -> Node:
    while node.op in ops.SAME_VALUE and node.op is not ops.BROADCAST and node.args:
        node = node.args[0]
    return node
