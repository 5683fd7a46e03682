"""The one walk that each evaluation makes: it separates a graph's structure from its arguments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any

from codegen.ir.loops import RESULT
from codegen.ir.matching import Pattern, Walker
from codegen.ir.memory import LAYOUT, require_concrete
from codegen.ir.node import EXTENT, SCALAR, SYMBOLIC, Node
from codegen.ir.ops import REROUTE
from codegen.ir.subgraphs import CALL
from codegen.scheduling.partitioning import MIN_WIDE_SIZE
from codegen.scheduling.rematerialization import is_storable

# The columns of a walk. `WORK` holds the nodes that may be worth storing.
_COLUMNS = BUFFERS, SCALARS, SIZES, SOURCES, WORK = range(5)

_LAZY, _ALL_FIELDS = {"buffer": None}, ("op", "dtype", "attr")
_STORED = Pattern(("dtype", "buffer.__class__"), {}, {BUFFERS: "buffer", SIZES: "size"}, 0)
_ELEMENTWISE = Pattern(("op",), _LAZY, {WORK: ""}, None, is_elementwise=True)
_NUMBER = Pattern(("dtype",), {**_LAZY, "op": SCALAR, "size": 1}, {SCALARS: "attr"}, 0)
_FILLED = Pattern(("dtype",), {**_LAZY, "op": SCALAR}, {SCALARS: "attr", SIZES: "size"}, 0)
_EXTENT = Pattern((), {**_LAZY, "op": EXTENT}, {SIZES: "attr"}, 0)
_REROUTE = Pattern(("op",), _LAZY, {WORK: ""}, 1)
_RESULT = Pattern(_ALL_FIELDS, _LAZY, {SIZES: "size", SOURCES: "args", WORK: ""}, None)
_FREE = Pattern(_ALL_FIELDS, _LAZY, {SIZES: "size"}, None)
_OTHER = Pattern(_ALL_FIELDS, _LAZY, {SIZES: "size", WORK: ""}, None)
_PATTERNS = {EXTENT: _EXTENT, REROUTE: _REROUTE, RESULT: _RESULT, **dict.fromkeys(LAYOUT, _FREE)}


def classify_node(node: Node) -> Pattern:
    """What a plan depends on in `node`, and what it takes as an argument."""
    if node.buffer is not None:
        return _STORED
    if (op := node.op).arity:
        return _ELEMENTWISE
    if op is SCALAR:
        return _NUMBER if node.size == 1 else _FILLED
    return _PATTERNS.get(op, _OTHER if node.args else _FREE)


_walker = Walker(classify_node, len(_COLUMNS))


class Signature:
    """Graphs with equal keys run the same plan. Sizes enter only as far as they are 0, 1 or equal."""

    __slots__ = ("buffers", "key", "nodes", "recomputed", "scalars", "sizes", "sources")

    def __init__(self, roots: Sequence[Node], evaluation: int = 0) -> None:
        self.key: tuple[Any, ...] = ()
        self.nodes: list[Node] = []  # in the order met, as are the next three
        self.buffers: list[Any] = []
        self.scalars: list[Any] = []
        self.sizes = {0: 0, 1: 1}  # with the number of each
        self.sources: list[Node] = []  # the nodes with several outputs
        self.recomputed: list[Node] = []  # those that an earlier evaluation computed too
        self.add(roots, evaluation)

    @property
    def max_size(self) -> int:
        """The largest size. Under `freeze`, comparing sizes would add a guard; `hash` does not."""
        return max(map(hash, self.sizes))

    @property
    def is_wide(self) -> bool:
        """Whether some array is large enough for memory traffic to matter."""
        return self.max_size >= MIN_WIDE_SIZE  # either plan suits any size

    def number_nodes(self) -> dict[Node, int]:
        """The index of each node in `nodes`."""
        return dict(zip(self.nodes, count()))

    def list_scalar_nodes(self) -> list[Node]:
        """The nodes of `scalars`, in the same order."""
        return [node for node in self.nodes if node.buffer is None and node.op is SCALAR]

    def add(self, roots: Sequence[Node], evaluation: int) -> None:
        """Include more roots. Nodes that no evaluation has seen yet get the number `evaluation`."""
        for root in roots:
            if root.flags & SYMBOLIC:
                require_concrete(root, "evaluate")
        structure, self.nodes, (buffers, scalars, sizes, sources, work) = _walker.walk(roots, self.nodes)
        numbers = self.sizes
        self.key += structure, *[numbers.setdefault(size, len(numbers)) for size in sizes]
        self.buffers += buffers
        self.scalars += scalars
        for operands in sources:
            self.sources += operands
        for node in work:
            if not node.first_evaluation:
                node.first_evaluation = evaluation
            elif node.first_evaluation != evaluation:
                self.recomputed.append(node)


def find_sibling_results(sources: Iterable[Node], roots: Sequence[Node], nodes: Sequence[Node]) -> list[Node]:
    """A loop or a call runs once, so it stores all its results that are still alive.

    The results of a call that are among the `nodes` of this evaluation are left to fuse with their users.
    """
    requested, used = set(roots), set(nodes)
    return [
        node
        for source in dict.fromkeys(sources)
        for reference in getattr(source, "results", ())
        if (node := reference()) and node.buffer is None
        if node not in (used if source.op is CALL else requested) and is_storable(node)
    ]
