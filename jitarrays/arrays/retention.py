"""Garbage collection for the graph: evaluating old lazy arrays that keep more memory alive than they need.

A lazy array refers to its inputs, so a list of unread losses or a sum of gradients would hold every batch.
Tracing keeps no list of arrays. Instead, when memory grows past its recent peak, a collection finds them
through Python's garbage collector. It evaluates those that were already lazy at the previous collection, so
the work of the current step still fuses. A program whose memory is flat never pays for one.
"""

from __future__ import annotations

import gc
import sys
import threading
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from codegen.ir.forwarding import is_row_version
from codegen.ir.node import SYMBOLIC, TRACKED, Node, constant, make_buffer_node
from codegen.ir.ops import REROUTE, VARIABLE, variable
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.runtime.background import finish_launches
from codegen.runtime.evaluate import evaluate
from codegen.runtime.locks import graph_lock
from codegen.runtime.usage import usage
from codegen.scheduling.rematerialization import is_storable
from codegen.transforms.edges import get_tracked_operands
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import Flat
from jitarrays.arrays.compaction import compact_selections
from jitarrays.tracing import isolation, regions, tape
from jitarrays.tracing.recording import active_recorder

_MIN_GROWTH_BYTES = 4 << 20  # a collection starts once memory has grown by this much,
_GROWTH_DIVISOR = 4  # and by its total divided by this. That includes Python's heap, which a collection scans
_NODE_BYTES = 256  # with its tuple of operands
_BLOCK_BYTES = 128  # the weight of one allocation on Python's heap
_HEAP_SAMPLE_INTERVAL = 128  # polls; counting Python's allocations takes up to a millisecond
_PEAK_WINDOW = 256  # polls after which a peak is forgotten
_SEGMENT_DEPTH = 12  # operations
_PRUNED = "pruned"  # the attr of a tracked node whose operands were dropped
_FULL_SCAN_INTERVAL = 32  # collections; the others scan only Python's young generations


class _Collector:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._handles: WeakValueDictionary[int, Flat] = WeakValueDictionary()  # by id
        self._selections: WeakValueDictionary[int, Any] = WeakValueDictionary()  # likewise
        self._old_masks: WeakSet[Node] = WeakSet()  # those of the selections at the previous collection
        self._old_roots: WeakKeyDictionary[Node, str] = WeakKeyDictionary()  # with their backends
        self._poll_count = self._scans_until_full = 0
        self._heap_bytes = self._peak_bytes = self._baseline_bytes = 0

    def poll(self) -> None:
        self._poll_count += 1
        if self._poll_count % _HEAP_SAMPLE_INTERVAL == 0:
            self._heap_bytes = sys.getallocatedblocks() * _BLOCK_BYTES
            if self._poll_count % _PEAK_WINDOW == 0:
                self._baseline_bytes, self._peak_bytes = min(self._baseline_bytes, self._peak_bytes), 0
        growth = usage.live_bytes + self._heap_bytes - self._baseline_bytes
        if self._baseline_bytes + growth > self._peak_bytes:
            self._peak_bytes = self._baseline_bytes + growth
        if growth < _MIN_GROWTH_BYTES or growth < (usage.live_bytes + self._heap_bytes) // _GROWTH_DIVISOR:
            return
        is_tracing_body = active_recorder or regions.open_regions() or isolation.is_isolated()
        if not is_tracing_body and not self._lock.locked():
            with self._lock:
                self._collect()
                gc.collect(1)  # large graphs make these rare, and a garbage cycle may hold buffers
                self._heap_bytes = sys.getallocatedblocks() * _BLOCK_BYTES
                self._baseline_bytes = usage.live_bytes + self._heap_bytes

    def _collect(self) -> None:
        finish_launches()
        self._find_arrays()
        # The tape is complete, unlike the result of a heap scan.
        tracked = {handle.node for handle in tape.list_tracked_arrays()}
        has_compacted = bool(self._selections) and self._compact_selections(tracked)
        held, old_roots = _list_held_nodes(self._handles.values()), dict(self._old_roots)
        differentiable = _find_differentiable_nodes(old_roots, tracked)
        self._old_roots = WeakKeyDictionary({x: backend for x, backend in held.items() if _is_collectable(x)})
        order = postorder([*old_roots, *held])
        _drop_past_versions(order, tracked)
        wasteful = _select_wasteful_nodes(order, old_roots.keys() - differentiable, held)
        self._scans_until_full -= 1 if wasteful or has_compacted else _FULL_SCAN_INTERVAL
        for node in wasteful:  # one at a time, so that they share a plan
            with suppress(Exception):  # the node stays lazy, and raises again when the user reads it
                for segment_end in _split_chain(node):
                    evaluate([segment_end], get_backend(old_roots[node]), recover=False)
                if node.flags & TRACKED and node not in differentiable:
                    _drop_operands(node)

    def _compact_selections(self, tracked: Container[Node]) -> bool:
        """Compact the selections that were there at the previous collection. Return whether any was."""
        groups: dict[Node, list[Any]] = {}
        for selection in self._selections.values():
            lanes = selection.lanes
            if not (lanes.mask.flags | lanes.whole.node.flags) & SYMBOLIC:
                groups.setdefault(lanes.mask, []).append(lanes)
        wholes = {id(lanes.whole): lanes.whole.node for group in groups.values() for lanes in group}
        held = _list_held_nodes(x for x in self._handles.values() if id(x) not in wholes)
        differentiable = _find_differentiable_nodes(wholes.values(), tracked)
        differentiable |= {x for x in wholes.values() if x in held or hasattr(x, "gradient_seed")}
        old_groups = [group for mask, group in groups.items() if mask in self._old_masks]
        self._old_masks, has_compacted = WeakSet(groups), False
        for group in old_groups:
            with suppress(Exception):  # the selections raise again when the user reads them
                backend = get_backend(group[0].whole.descriptor.backend)
                for node in compact_selections(group, backend, held, differentiable):
                    has_compacted = True
                    if node.flags & TRACKED and node.buffer is not None:
                        _drop_operands(node)
        return has_compacted

    def _find_arrays(self) -> None:
        """Add the new arrays to `_handles` and `_selections`."""
        if self._scans_until_full <= 0:
            self._scans_until_full, objects = _FULL_SCAN_INTERVAL, gc.get_objects()
        else:
            objects = gc.get_objects(0) + gc.get_objects(1)
        classes = {cls for cls in set(map(type, objects)) if issubclass(cls, Flat)}
        arrays = [*self._handles.values(), *self._selections.values()]
        arrays += [x for x in objects if type(x) in classes]
        selection_classes = set(filter(_is_selection_class, set(map(type, arrays))))
        handles = [x for x in arrays if type(x) not in selection_classes]
        self._handles = WeakValueDictionary({id(x): x for x in handles if not _is_settled(x)})
        selections = [x for x in arrays if type(x) in selection_classes and hasattr(x, "lanes")]
        self._selections = WeakValueDictionary({id(x): x for x in selections})


def _list_held_nodes(handles: Iterable[Flat]) -> dict[Node, str]:
    """The nodes of `handles` and of their gradients, with their backends."""
    held = {}
    for handle in handles:
        node, slot = handle.node, tape.get_gradient_slot(handle.node)
        for part in node, getattr(node, "gradient_seed", None), slot and slot.gradient:
            if part and not part.flags & SYMBOLIC:
                held[part] = handle.descriptor.backend
    return held


def _is_selection_class(cls: Any) -> bool:
    """Whether reading the `node` of an instance would launch kernels."""
    return isinstance(cls.node, property)


def _is_settled(handle: Flat) -> bool:
    """Whether `handle` is under construction, or one stored number, of which a history may have very many."""
    node = getattr(handle, "node", None)
    return node is None or (node.size == 1 and (not node.args or node.attr is _PRUNED))


def _is_collectable(node: Node) -> bool:
    """Whether `node` has operands to release. A variable keeps its own, as they define it."""
    return bool(node.args) and node.op is not VARIABLE and node.attr is not _PRUNED and is_storable(node)


def _get_byte_count(node: Node) -> int:
    return node.size * node.dtype.itemsize


def _find_differentiable_nodes(roots: Iterable[Node], held: Container[Node]) -> set[Node]:
    """The tracked nodes at or below `roots` that still need their operands for a derivative.

    Only arrays, seeds and custom rules can observe a gradient; an optimiser's past parameters cannot.
    """
    differentiable: set[Node] = set()
    for node in postorder([root for root in roots if root.flags & TRACKED], get_tracked_operands):
        if hasattr(node, "custom_rule") or any(
            x in differentiable or x in held or hasattr(x, "gradient_seed")
            for x in get_tracked_operands(node)
        ):
            differentiable.add(node)
    return differentiable


def _select_wasteful_nodes(
    order: list[Node], candidates: Container[Node], held: Container[Node]
) -> list[Node]:
    """The `candidates` that retain more memory than their values take, in topological order.

    Memory that no array holds is charged in equal parts to the nodes that refer to it.
    """
    user_counts = Counter(operand for node in order for operand in node.args)
    shares: dict[Node, float] = {}
    wasteful = []
    for node in order:
        retained = sum(shares[operand] for operand in node.args)
        if node in candidates and retained > _get_byte_count(node):
            wasteful.append(node)
        own = _NODE_BYTES + (0 if node.buffer is None else _get_byte_count(node))
        shares[node] = 0 if node in held else (own + retained) / max(user_counts[node], 1)
    return wasteful


def _split_chain(root: Node) -> list[Node]:
    """Nodes to evaluate in turn, ending with `root`. Chains of any length then share a few small kernels."""
    depths: dict[Node, int] = {}
    segment_ends = []
    for node in postorder([root], get_unevaluated_operands):
        depths[node] = max((depths[operand] + 1 for operand in get_unevaluated_operands(node)), default=0)
        if node is root or (depths[node] >= _SEGMENT_DEPTH and node.size == root.size and is_storable(node)):
            depths[node] = 0
            segment_ends.append(node)
    return segment_ends


def _drop_past_versions(order: list[Node], held: Container[Node]) -> None:
    """Free the earlier versions of tracked arrays that are filled row by row. They can be computed again."""
    with graph_lock:
        for node in order:
            if node.buffer is not None and node.flags & TRACKED and node not in held and is_row_version(node):
                node.buffer = None


def _drop_operands(node: Node) -> None:
    """Make an evaluated node depend on a new variable that no array holds, so that it stays tracked."""
    with graph_lock:
        source = variable(constant(node.dtype, 0, node.size))
        node.op, node.args, node.attr = REROUTE, (make_buffer_node(node.buffer), source), _PRUNED


_collector = _Collector()


def collect_if_memory_grew() -> None:
    """Run a collection if memory has grown enough since the last one."""
    _collector.poll()
