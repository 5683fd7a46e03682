"""Which tracked nodes the user's arrays hold, their gradients, and where tracking is suspended.

Edges point only at operands. So that forward mode can find what depends on a node, all handles of
tracked nodes are listed here, weakly. A gradient usually refers to the node that it belongs to; to avoid
a reference cycle it lives in a gradient slot, which only the handles keep alive.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Protocol
from weakref import WeakSet, ref

from codegen.ir.loops import with_operands
from codegen.ir.node import SYMBOLIC, TRACKED, Node
from codegen.ir.ops import detach
from codegen.ir.traversal import rewrite
from codegen.runtime.locks import make_fork_safe_lock
from jitarrays.tracing.regions import open_regions


class GradientSlot:
    """The gradient that traversals have left for a node."""

    __slots__ = ("__weakref__", "collects", "gradient")

    def __init__(self, node: Node) -> None:
        self.gradient: Node | None = None
        self.collects = False  # also where the node is an intermediate one
        _gradient_slots[node] = ref(self, partial(_gradient_slots.pop, node))


class TrackedArray(Protocol):
    """A flat array of an AD class."""

    node: Node
    gradient_slot: GradientSlot | None


class PackedArray(Protocol):
    """Tracked values that get their handles only on demand, such as a cooperative vector."""

    def unpack(self) -> object:
        """Make and keep a handle for each value."""


@dataclass
class Scope:
    """Tracking is on for `members` alone if `only` is set, and otherwise for all but them."""

    only: bool
    members: WeakSet[Node]
    held: WeakSet[Node]  # the nodes that an operation can start from

    def allows(self, node: Node) -> bool:
        return (node in self.members) == self.only


_scope: ContextVar[Scope | None] = ContextVar("tracking_scope", default=None)
_get_scope = _scope.get
_gradient_slots: dict[Node, ref[GradientSlot]] = {}
_references: list[ref[TrackedArray]] = []
packed_arrays: WeakSet[PackedArray] = WeakSet()
_pruning_threshold = 1024
_pruning_lock = make_fork_safe_lock()


def record(node: Node, handle: TrackedArray) -> Node:
    """Admit a tracked node that `handle` is about to hold, and give the node to hold."""
    if _get_scope() is not None:
        node = _detach_suspended(node, _get_scope())  # type: ignore[arg-type]
    handle.gradient_slot = _gradient_slots[node]() if node in _gradient_slots else None
    if node.flags > TRACKED and open_regions():  # symbolic; a comparison is faster than a bit test
        open_regions()[0].tracked_arrays.append(ref(handle))
    else:
        _references.append(ref(handle))
        if len(_references) > _pruning_threshold:
            _prune_references()
    return node


def get_gradient_slot(node: Node) -> GradientSlot | None:
    """The gradient slot of `node`, if a handle has one."""
    reference = _gradient_slots.get(node)
    return reference() if reference else None


def find_gradient_slot_indices(nodes: Iterable[Node]) -> Iterator[int]:
    """The indices of those of `nodes` that have a gradient slot."""
    return itertools.compress(itertools.count(), map(_gradient_slots.__contains__, nodes))


def list_tracked_arrays() -> list[TrackedArray]:
    """The handles of tracked nodes, but of symbolic ones only those in this thread's open bodies."""
    concrete = [handle for handle in _dereference_arrays(_references) if not handle.node.flags & SYMBOLIC]
    return concrete + (_dereference_arrays(open_regions()[0].tracked_arrays) if open_regions() else [])


def unpack_packed_arrays() -> None:
    """Give handles to all packed values, so that forward mode can leave gradients for them."""
    with set_tracking(True, None):
        for handle in list(packed_arrays):
            handle.unpack()
            packed_arrays.discard(handle)


def _dereference_arrays(references: Iterable[ref[TrackedArray]]) -> list[TrackedArray]:
    found = {id(handle): handle for reference in list(references) if (handle := reference()) is not None}
    # A handle that another thread is just making has no node yet.
    return [handle for handle in found.values() if hasattr(handle, "node") and handle.node.flags & TRACKED]


def _prune_references() -> None:
    global _pruning_threshold
    with _pruning_lock:
        count = len(_references)
        _references[:count] = {id(x): x for x in _references[:count] if x() is not None}.values()
        _pruning_threshold = 2 * len(_references) + 1024


def is_enabled(node: Node) -> bool:
    """Whether operations on `node` track gradients just now."""
    return bool(node.flags & TRACKED) and ((scope := _get_scope()) is None or scope.allows(node))


def is_suspended() -> bool:
    """Whether tracking is off by default just now."""
    return (scope := _get_scope()) is not None and scope.only


def is_unrestricted() -> bool:
    """Whether tracking is on for everything just now."""
    return _get_scope() is None


def is_selective() -> bool:
    """Whether tracking is on or off for chosen nodes just now."""
    return (scope := _get_scope()) is not None and (not scope.only or bool(scope.members))


@contextmanager
def set_tracking(enabled: bool, nodes: Sequence[Node] | None) -> Iterator[None]:
    """Switch tracking on or off for `nodes`, or for everything."""
    outer = _get_scope()
    if nodes is None and enabled:
        scope = None
    elif nodes is None:
        scope = Scope(True, WeakSet(), WeakSet())
    else:
        only, members = (outer.only, outer.members.copy()) if outer else (False, WeakSet())
        (members.update if enabled == only else members.difference_update)(nodes)
        scope = Scope(only, members, WeakSet(handle.node for handle in list_tracked_arrays()))
    try:
        _scope.set(scope)
        yield
    finally:
        _scope.set(outer)
        if outer and (outer.members or not outer.only):
            outer.held.update(handle.node for handle in list_tracked_arrays())


def _detach_suspended(node: Node, scope: Scope) -> Node:
    """`node`, with the operands that are switched off detached."""
    if scope.only and not scope.members:
        return detach(node)

    def operands(inner: Node) -> Sequence[Node]:
        return inner.args if inner.flags & TRACKED and inner not in scope.held else ()

    def admit(inner: Node, args: tuple[Node, ...]) -> Node:
        if inner in scope.held:
            return inner if scope.allows(inner) else detach(inner)
        return with_operands(inner, args) if args and args != inner.args else inner

    admitted = rewrite([node], admit, operands)[node]
    if admitted.flags & TRACKED:
        scope.held.add(admitted)
        if scope.only:
            scope.members.add(admitted)
    return admitted
