"""A kernel: the work of one launch, as a graph that describes a single lane.

Sizes mean nothing here. Lanes differ only through INDEX, and a stored operand is read by
`GATHER(buffer, INDEX, TRUE)`, or at constant 0 if it has one element. BUFFER, EXTERNAL and SCALAR leaves
hold the number of their argument in `attr`. Scalars of a narrow float type arrive as bit-cast integers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from codegen.ir.dtypes import DType
from codegen.ir.loops import LOOP, Loop
from codegen.ir.memory import GATHER
from codegen.ir.node import INDEX, Node, Op
from codegen.ir.traversal import postorder
from codegen.ir.verifier import verify_pass

# Of one reduction along an axis. Beyond it each partial result takes more terms, to save memory.
MAX_PARTIAL_COUNT = 1 << 21


@dataclass(frozen=True, eq=False)
class Kernel:
    """Arguments and outputs. `lower_kernel` and then `blocks.arrange` prepare it for rendering."""

    buffers: tuple[DType, ...]
    scalars: tuple[DType, ...]
    targets: tuple[int, ...]  # the buffers that it writes to; it reads them only through their versions
    stores: tuple[Node, ...]  # one value per lane, each into a new buffer
    reduced: tuple[Node, ...]  # one value per lane, each combined into a new buffer
    reductions: tuple[tuple[Op, str], ...]  # the operator and axis of each; at most one axis besides "all"
    effects: tuple[Node, ...]  # the last version of each target
    has_one_lane: bool = False  # in every launch, as for the arithmetic that follows a reduction
    is_stage: bool = False  # a launch covers one block of the lanes, while other threads cover the rest
    has_narrow_rows: bool = False  # a stage knows this from its sizes
    stages: tuple[Kernel, ...] = ()  # if it only describes a staged launch to listeners

    @property
    def roots(self) -> tuple[Node, ...]:
        return (*self.stores, *self.reduced, *self.effects)

    @cached_property
    def nodes(self) -> list[Node]:
        return postorder(self.roots)

    @cached_property
    def has_loops(self) -> bool:
        return any(node.op is LOOP and not Loop.of(node).is_branch for node in self.nodes)

    @cached_property
    def operation_count(self) -> int:
        return sum(1 for node in self.nodes if node.op.cost)

    @cached_property
    def bytes_per_lane(self) -> int:
        """What each lane loads from, and stores to, its own element of whole arrays."""
        loads = [node for node in self.nodes if node.op is GATHER and node.args[1].op is INDEX]
        return sum(node.dtype.itemsize for node in (*loads, *self.stores))

    @property
    def axis(self) -> str:
        """How reductions need the lanes arranged: "rows", "columns", or "all" for no constraint."""
        return next((axis for _, axis in self.reductions if axis != "all"), "all")

    def replace_nodes(self, new: dict[Node, Node]) -> Kernel:
        """The same kernel after a rewrite of its graph."""
        verify_pass("a rewrite of a kernel", (new[root] for root in self.roots))
        return replace(
            self,
            stores=tuple(new[node] for node in self.stores),
            reduced=tuple(new[node] for node in self.reduced),
            effects=tuple(new[node] for node in self.effects),
        )
