"""Moving stored gradients through a part of the graph."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from enum import Enum, IntFlag
from functools import cache, partial
from itertools import chain

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.loops import STATE
from codegen.ir.node import SYMBOLIC, TRACKED, Node, constant, index
from codegen.ir.ops import ADD, CEIL, FLOOR, OR, ROUND, SELECT, TRUE, TRUNC, VARIABLE, cast, detach
from codegen.ir.traversal import postorder
from codegen.runtime.background import finish_launches
from codegen.transforms.caching import Outcome, TrackedGraph, hide_operands
from codegen.transforms.edges import (
    NotDifferentiable,
    forbid_higher_orders,
    get_tracked_operands,
    is_in_place,
)
from codegen.transforms.jvp import push_forward
from codegen.transforms.vjp import Sweep, get_sum_dtype
from jitarrays.autodiff.gradients import (
    clear_gradient,
    find_seeded_indices,
    get_gradient,
    get_seed,
    is_collecting,
    store_gradients,
)
from jitarrays.tracing import isolation, regions, tape
from jitarrays.tracing.recording import current
from jitarrays.tracing.regions import Region, Slot


class ADMode(Enum):
    """The direction of a traversal."""

    Primal = 0
    Forward = 1
    Backward = 2


class ADFlag(IntFlag):
    """What a traversal clears behind it. Without flags, it is `ClearVertices`."""

    ClearNone = 0
    ClearEdges = 1
    ClearInput = 2
    ClearInterior = 4
    ClearVertices = 6
    Default = 7
    AllowNoGrad = 8


Flags = ADFlag | int | None


# These ops pass no derivative on, so their operand may still be an output.
_ROUNDING_OPS = (FLOOR, CEIL, TRUNC, ROUND)

_cut: weakref.WeakSet[Node] = weakref.WeakSet()  # the nodes whose edges were cleared


class Subgraph:
    """What some nodes depend on, and what depends on some others, in topological order."""

    def __init__(self, upstream_of: Sequence[Node], downstream_of: Sequence[Node]) -> None:
        cut = isolation.get_boundary().union(_cut or ())
        self.operands: dict[Node, Sequence[Node]] = {}

        def get_operands(node: Node) -> Sequence[Node]:
            is_end = node in cut or (node.op is VARIABLE and node.flags & SYMBOLIC)
            found = self.operands[node] = () if is_end else get_tracked_operands(node)
            return found

        self.order = postorder(upstream_of, get_operands)
        if downstream_of:
            tape.unpack_packed_arrays()
            members, reached = set(self.order), set(downstream_of)
            everything = postorder(
                [*upstream_of, *reached, *(h.node for h in tape.list_tracked_arrays())], get_operands
            )
            for node in everything:
                if not reached.isdisjoint(self.operands[node]):
                    reached.add(node)
            members |= reached
            self.order = [node for node in everything if node in members]
            self.operands = {node: [x for x in self.operands[node] if x in members] for node in self.order}
        if current.recorder:
            current.recorder.record_traversal(self.order, downstream_of)

    def find_users(self) -> dict[Node, list[Node]]:
        """The edges, the other way round."""
        users: dict[Node, list[Node]] = {node: [] for node in self.order}
        for node, operands in self.operands.items():
            for operand in () if node.op in _ROUNDING_OPS else operands:
                users[operand].append(node)
        return users


def propagate(
    mode: ADMode,
    upstream_of: Sequence[Node],
    downstream_of: Sequence[Node],
    flags: Flags,
    create_graph: bool,
    start: Mapping[Node, Node] | None = None,
    targets: Sequence[Node] = (),
) -> None:
    """Move gradients through a `Subgraph`: those of `start` if it is given, or else those that are there."""
    flags = int(ADFlag.ClearVertices if flags is None else flags)  # a cache must not keep a symbolic number
    clears_edges, _, clears_interior = _decode_flags(flags)
    is_cached = clears_interior and not (clears_edges or create_graph) and may_cache_derivatives()

    def compute() -> Outcome:
        graph = Subgraph(upstream_of, downstream_of)
        return _compute_gradients(mode, graph, flags, create_graph, start, set(targets), is_cached)

    if is_cached:
        root_lists = upstream_of, downstream_of, targets, [*(start or ()), *(start or {}).values()]
        gradients, consumed = _look_up_gradients(mode, root_lists, (flags, start is None), compute)
    else:
        gradients, consumed = compute()
    for node in consumed:
        clear_gradient(node)
    store_gradients({node: gradient for node, gradient in gradients.items() if not is_in_place(node)})


def _look_up_gradients(
    mode: ADMode, root_lists: Sequence[Sequence[Node]], options: Hashable, compute: Callable[[], Outcome]
) -> Outcome:
    """`compute()`, cached by the structure of the graph and by which of its nodes hold gradients."""
    graph, searches_downstream = walk_tracked_graph([*chain.from_iterable(root_lists)]), bool(root_lists[1])
    if searches_downstream:  # unrelated arrays are then part of the key, which may never repeat
        tape.unpack_packed_arrays()
        graph.add([handle.node for handle in tape.list_tracked_arrays()])
    nodes = graph.nodes
    if _cut and not set(_cut).isdisjoint(nodes):
        return compute()
    states: list[tuple[int, ...]] = []
    stored: list[Node] = []
    for number in sorted({*find_seeded_indices(nodes), *tape.find_gradient_slot_indices(nodes)}):
        node = nodes[number]
        if mode is ADMode.Forward or not _is_input(node):
            slot = tape.get_gradient_slot(node)
            parts = get_seed(node), None if slot is None else slot.gradient
            states.append((number, is_collecting(node), *map(bool, parts)))
            stored += filter(None, parts)
    if stored:
        graph.add(stored)
    key = mode, options, *map(len, root_lists), *states
    return graph.differentiate(key, compute, is_eager=not searches_downstream)


def _compute_gradients(
    mode: ADMode,
    graph: Subgraph,
    flags: int,
    create_graph: bool,
    start: Mapping[Node, Node] | None,
    targets: Container[Node],
    is_cached: bool,
) -> Outcome:
    """The gradients to add to nodes, once those that are consumed have been cleared."""
    clears_edges, clears_input, clears_interior = _decode_flags(flags)
    loop, users = regions.get_outermost_loop(), graph.find_users()
    for node in graph.order if loop else ():
        if node.op is STATE:
            regions.differentiate_by(node)
    sources, sinks = (graph.operands, users) if mode is ADMode.Forward else (users, graph.operands)
    seeds = _collect_seeds(
        graph.order if mode is ADMode.Forward else graph.order[::-1], sources, sinks, start
    )
    if is_cached:
        seeds = {node: hide_operands(seed) for node, seed in seeds.items()}
    if mode is ADMode.Forward:
        arrived = push_forward(graph.order, seeds)
    else:
        arrived = _backward(graph, seeds, loop, create_graph)

    kept, consumed = {}, []
    for node, gradient in arrived.items():
        is_borrowed = node in seeds and node not in (start or ()) and isolation.is_from_outside(node)
        if loop and not node.flags & SYMBOLIC:  # the body may be traced again, and must then find the same
            is_end = node in targets or not sinks[node]
            if is_end or (node in seeds and not isolation.is_from_outside(node)):
                consumed.append(node)
            if not is_end:
                continue
        if not sinks[node] or node in targets or (mode is ADMode.Backward and is_collecting(node)):
            if node in seeds and start is None:  # what was there is part of what has arrived
                consumed.append(node)
        elif is_borrowed and mode is ADMode.Forward:
            continue
        elif clears_interior if sources[node] else clears_input:
            if node in seeds:
                consumed.append(node)
            continue
        else:
            consumed.append(node)
        kept[node] = gradient if create_graph else detach(gradient)
    if clears_edges and not isolation.is_isolated():  # the next step needs them
        _cut.update(node for node, operands in graph.operands.items() if operands)
    return Outcome(kept, consumed)


def may_cache_derivatives() -> bool:
    """Whether no body, custom rule or recording is open, any of which must see the derivatives' nodes."""
    return not (current.recorder or regions.open_regions() or isolation.is_isolated())


def walk_tracked_graph(roots: Sequence[Node]) -> TrackedGraph:
    """The graph of `roots`, with the same cache key whether or not a launch ran in the background."""
    finish_launches()
    return TrackedGraph(roots)


def _is_input(node: Node) -> bool:
    return node.op is VARIABLE and not node.args[0].flags & TRACKED


@cache
def _decode_flags(flags: int) -> list[bool]:
    return [bool(flags & flag) for flag in (ADFlag.ClearEdges, ADFlag.ClearInput, ADFlag.ClearInterior)]


def _collect_seeds(
    order: Sequence[Node],
    sources: Mapping[Node, Sequence[Node]],
    sinks: Mapping[Node, Sequence[Node]],
    start: Mapping[Node, Node] | None,
) -> dict[Node, Node]:
    """What an earlier traversal left at a node counts only if nothing new arrives there."""
    seeds = dict(start or {})
    reached: set[Node] = set()
    for node in order:
        is_reached = not reached.isdisjoint(sources[node])
        if sinks[node] and node not in seeds and node.dtype.is_float:
            seed = get_seed(node) if is_reached or start is not None else get_gradient(node)
            if seed:
                seeds[node] = seed
        if is_reached or node in seeds:
            reached.add(node)
    return seeds


def _backward(
    graph: Subgraph, seeds: Mapping[Node, Node], loop: Region | None, create_graph: bool
) -> dict[Node, Node]:
    """The cotangents. In a symbolic loop, those of outside nodes are summed up, and go on after the loop."""
    sweep, active = _InLoop(loop, create_graph) if loop else Sweep(), regions.get_active_mask()
    for node, seed in seeds.items():
        mask = active if loop or active.size in (1, node.size) else memory.reduce(OR, active)
        sweep.add(node, seed if mask is TRUE else SELECT(mask, seed, 0))
    order = [node for node in graph.order if node.flags & SYMBOLIC] if loop else graph.order
    arrived = sweep.run([node for node in order if graph.operands[node]])
    arrived |= {node: found for node in order if not graph.operands[node] and (found := sweep.take(node))}
    if isinstance(sweep, _InLoop):
        if any(node.op is VARIABLE and regions.is_same_in_each_step(node) for node in arrived):
            raise NotDifferentiable(
                "Within an inner symbolic loop, gradients cannot be summed for a variable of the outer one's "
                "body. Add up the values in the inner loop, and call backward() after it."
            )
        sweep.finish(graph.order)
    return arrived


class _InLoop(Sweep):
    """A sweep that starts within the body of a symbolic loop."""

    def __init__(self, loop: Region, create_graph: bool) -> None:
        super().__init__()
        self._loop_region, self._create_graph = loop, create_graph

    def _get_total(self, node: Node) -> Slot:
        totals = self._loop_region.gradients
        if not totals:
            self._loop_region.on_exit.append(partial(_resume, totals, self._create_graph))
        return totals.setdefault(node, Slot(constant(get_sum_dtype(node), 0, node.size)))

    def get_version(self, node: Node, lanes: int) -> Node:
        if node in self.written or node.flags & SYMBOLIC or is_in_place(node):
            return super().get_version(node, lanes)
        return regions.get_writable_node(self._get_total(node))

    def finish(self, nodes: Iterable[Node]) -> None:
        """Add what has reached the outside ones of `nodes` to their totals."""
        self._loop_region.awaited.update(node for node in nodes if not node.flags & SYMBOLIC)
        for node, terms in self.terms.items():
            indices = constant(UINT32, 0) if node.size == 1 else index(node.size)
            for term in terms.values():
                version = self.get_version(node, node.size)
                amount = cast(term, version.dtype)
                self.written[node] = memory.scatter(version, amount, indices, regions.get_active_mask(), ADD)
        for node, version in self.written.items():
            if node in self._loop_region.gradients:
                self._get_total(node).node = version


def _resume(totals: Mapping[Node, Slot], create_graph: bool) -> None:
    start = {node: cast(detach(slot.node), node.dtype) for node, slot in totals.items()}
    if create_graph:  # the totals' own derivatives are not kept, so asking for them must fail
        start = {node: forbid_higher_orders(total, [node]) for node, total in start.items()}
    with regions.inside(Region(0, TRUE)):
        propagate(ADMode.Backward, list(start), [], None, create_graph, start)
