"""The loop bodies and branches that are being traced, and what they mean for memory accesses."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from codegen.ir import loops
from codegen.ir.loops import Storage
from codegen.ir.memory import SymbolicError, get_storage
from codegen.ir.node import SYMBOLIC, TRACKED, Node
from codegen.ir.ops import TRUE
from codegen.transforms.edges import NotDifferentiable

THROUGH_STATE = (
    "Within a symbolic loop, gradients cannot be moved through state that the loop changes. Call detach() "
    "or enable_grad() on it in the body, or differentiate after the loop."
)


class Handle(Protocol):
    """Something that can be rebound to another node: a flat array, or a `Slot`."""

    node: Node

    def rebind(self, node: Node) -> None: ...


@dataclass(eq=False)
class Slot:
    """The library's own handle to memory. It was made within `depth` regions, which need not carry it."""

    node: Node
    depth: int = 0

    def rebind(self, node: Node) -> None:
        self.node = node


@dataclass(eq=False, slots=True)
class Written:
    """Memory that a body writes to, which makes it part of the state."""

    handle: Handle
    storage: Storage
    previous: Node  # what `handle` held before, which may be a state variable that stands for `initial`
    initial: Node
    variable: Node

    def has_changed(self) -> bool:
        """Whether the body has written to it, rather than only being predicted to."""
        return self.handle.node is not self.variable


class Region:
    """One body. `bit` is its flag if it is that of a symbolic loop, and 0 if it just runs under a mask."""

    # The body of a function that is traced on placeholders. It hides the regions around it.
    is_function = False
    temporaries: list[weakref.ref[Any]] | None = None  # of one that is repeated: see `require_temporary`

    def __init__(self, bit: int, active: Node, backend: str = "") -> None:
        self.bit, self.active, self.backend = bit, active, backend
        self.written: dict[int, Written] = {}  # scatter targets, by id
        self.assigned: dict[int, tuple[weakref.ref[Handle], Node]] = {}  # changed in place, with the old node
        self.initial: dict[Node, Node] = {}  # of each per-lane state variable
        self.measured: set[Node] = set()  # the state variables of size 1 whose width was asked for
        self.tracked_arrays: list[Any] = []  # the tape's weak references to symbolic arrays
        if not bit:
            return
        self.is_double: bool | None = None  # whether Python floats that differ between lanes become float64
        self.accessed: dict[int, Handle] = {}  # gather sources and scatter targets, in order of first access
        # By index in `accessed`: the storage of each predicted target, and whether it gains gradients.
        self.predicted: dict[int, tuple[Storage, bool]] = {}
        self.number_operands: list[type] = []  # the classes that met a number which differs between lanes
        self.tracked: set[int] = set()  # the ids of the targets that gain gradients in the body
        self.accumulators: set[int] = set()  # the ids of targets made in the body that all iterations share
        self.read_whole: dict[Node, None] = {}  # the state variables that must not change, in order
        self.differentiated: set[Node] = set()  # those that a traversal has reached
        self.gradients: dict[Node, Slot] = {}  # what `backward` has summed for outside nodes
        self.awaited: set[Node] = set()  # the outside nodes that those sums will reach
        self.on_exit: list[Callable[[], None]] = []


# Each body has a list of its own and empties it on exit, so a task that it started inherits no region.
_open: ContextVar[Sequence[Region]] = ContextVar("open_regions", default=())

# The bodies that enclose the running code, outermost first.
open_regions: Callable[[], Sequence[Region]] = _open.get


def get_outermost_loop() -> Region | None:
    """The outermost symbolic loop that is being traced."""
    for region in open_regions():
        if region.bit:
            return region
    return None


def get_innermost_loop() -> Region | None:
    """The innermost symbolic loop that is being traced."""
    for region in reversed(open_regions()):
        if region.bit:
            return region
    return None


def is_same_in_each_step(node: Node) -> bool:
    """Whether a symbolic loop is being traced, and `node` does not depend on the innermost one."""
    loop = get_innermost_loop()
    return loop is not None and not node.flags & loop.bit


def varies_in_loop(node: Node) -> bool:
    """Whether `node` depends on the innermost symbolic loop that is being traced."""
    loop = get_innermost_loop()
    return loop is not None and bool(node.flags & loop.bit)


def is_symbolic() -> bool:
    """Whether the body of a symbolic loop is being traced."""
    return get_outermost_loop() is not None


class inside:
    """A `with` block that traces within `region`."""

    def __init__(self, region: Region) -> None:
        self._regions = [region] if region.is_function else [*open_regions(), region]

    def __enter__(self) -> None:
        self._token = _open.set(self._regions)

    def __exit__(self, *exception: object) -> None:
        _open.reset(self._token)
        self._regions.clear()


def require_temporary(value: Any) -> None:
    """`value` has changed in place but is no loop state, which is right only if it goes with the body."""
    loop = get_innermost_loop()
    if loop is None:
        if open_regions() and (temporaries := open_regions()[0].temporaries) is not None:
            temporaries.append(weakref.ref(value))
        return
    reference, name = weakref.ref(value), type(value).__name__

    def check() -> None:
        if reference() is not None:
            raise SymbolicError(f"while_loop(): the body changes a {name} that is not in the state. Add it.")

    loop.on_exit.append(check)


def record_assignment(handle: Handle, region: Region | None = None) -> None:
    """Call this in an open region before `handle` changes in place, so the change can be masked or undone."""
    region, key = region or open_regions()[-1], id(handle)
    element = region.assigned.get(key)
    if element is None or element[0]() is not handle:
        write = region.written.get(key)
        region.assigned[key] = weakref.ref(handle), write.previous if write else handle.node


def get_active_mask() -> Node:
    """The mask that every gather, scatter and check by the user must include."""
    regions = open_regions()
    return regions[-1].active if regions else TRUE


def resolve_invariant(node: Node) -> Node:
    """What `node` was before the open loops, if it is a state variable. They must then leave it unchanged."""
    for region in reversed(open_regions()):
        if node in region.initial:
            region.read_whole[node] = None
            node = region.initial[node]
    return node


def differentiate_by(state: Node) -> None:
    """A traversal ends at a state variable. Its loop must trace again, with the initial value there."""
    owner = next((region for region in open_regions() if state in region.initial), None)
    if owner is None:
        raise NotDifferentiable(THROUGH_STATE)
    owner.differentiated.add(state)


def infer_lane_count(nodes: Sequence[Node]) -> int:
    """The width of nodes of size 1. State that a loop changes has an element for each of its lanes."""
    for region in open_regions():
        region.measured.update(region.initial.keys() & nodes)
    varies = any(node.flags & SYMBOLIC and get_storage(node) == "lanes" for node in nodes)
    return get_active_mask().size if varies else 1


def _record_access(handle: Handle, regions: Sequence[Region]) -> None:
    """Carry a predicted target from its first access on, so that a read before the write sees the state."""
    key = id(handle)
    for depth, region in enumerate(regions, 1):
        if region.bit and key not in region.accessed:
            if prediction := region.predicted.get(len(region.accessed)):
                storage, gains_gradient = prediction
                if gains_gradient:
                    region.tracked.add(key)
                carry_target(handle, storage, regions[:depth])
            region.accessed[key] = handle


def carry_target(handle: Handle, storage: Storage, regions: Sequence[Region]) -> None:
    """Note that the bodies of `regions` write to `handle`. In each loop, that makes it a state variable."""
    key, depth = id(handle), handle.depth if isinstance(handle, Slot) else 0
    for region in regions[depth:]:
        if region.is_function:
            record_assignment(handle, region)
        elif key not in region.written:
            previous = handle.node
            variable = initial = resolve_invariant(previous)
            if region.bit:
                tracked = bool(initial.flags & TRACKED) or key in region.tracked
                variable = loops.make_state(region.bit, initial.dtype, initial.size, storage, tracked)
            region.written[key] = Written(handle, storage, previous, initial, variable)
            handle.node = variable


def get_readable_node(handle: Handle) -> Node:
    """The node to gather from."""
    if regions := open_regions():
        _record_access(handle, regions)
    node = handle.node
    return resolve_invariant(node) if node.flags & SYMBOLIC else node


def get_writable_node(handle: Handle, storage: Storage = "array") -> Node:
    """The node to scatter to. The caller rebinds `handle` to the next version."""
    if regions := open_regions():
        _record_access(handle, regions)
        carry_target(handle, storage, regions)
    return handle.node
