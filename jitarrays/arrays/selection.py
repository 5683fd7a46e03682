"""`x[mask]`: all lanes and a mask for as long as the work is elementwise, and then the selected elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.node import Node, common_size, index, is_literal
from codegen.ir.ops import ADD, broadcast, cast
from codegen.library.scan import Compress
from jitarrays.arrays.base import Flat, class_of, get_retyped_class
from jitarrays.arrays.evaluation import evaluate_arrays, read_element
from jitarrays.tracing import tape

_SLOT: Any = vars(Flat)["node"]
_COMPARISONS = 200  # how many pairs of nodes to look at before two masks count as different


def find_true_indices(mask: Flat) -> Node:
    """The indices at which a mask holds. This evaluates it, to learn how many they are."""
    node = memory.require_concrete(mask.node, "count the selected elements of")
    total = get_retyped_class(mask, UINT32).of(memory.reduce(ADD, cast(node, UINT32)))
    evaluate_arrays((mask, total))
    count = read_element(total, 0)
    return index(count) if count in (0, node.size) else Compress()(UINT32, count, (node,))


@dataclass
class Lanes:
    """What a selection holds."""

    whole: Flat
    mask: Node
    selected: Flat | None = None

    @property
    def size(self) -> int:
        """The number of lanes, selected or not."""
        return common_size((self.whole.node, self.mask), "x[mask]")


class Selection(Flat):
    """A flat array whose node is made only when something asks for it. Rebinding makes it an ordinary one."""

    __slots__ = ()

    @property
    def lanes(self) -> Lanes:
        """The whole array and the mask."""
        return _SLOT.__get__(self)

    @property
    def node(self) -> Node:
        """The selected elements."""
        lanes = self.lanes
        if lanes.selected is None:
            whole = memory.require_concrete(lanes.whole.node, "take only the selected elements of")
            indices = find_true_indices(get_retyped_class(self, BOOL).of(broadcast(lanes.mask, lanes.size)))
            node = broadcast(whole, indices.size) if whole.size == 1 else memory.gather(whole, indices)
            with tape.set_tracking(True, None):  # whether it is tracked was settled when it was selected
                lanes.selected = lanes.whole.of(node)
        return lanes.selected.node

    @node.setter
    def node(self, node: Node) -> None:
        self.__class__ = class_of(self.descriptor)
        _SLOT.__set__(self, node)

    def assign(self, other: Flat) -> None:
        """Take the value of `other` without reading `self.node`, which would evaluate the mask."""
        self.rebind(other.node)


@cache
def _get_selection_class(cls: Any) -> Any:
    return type(cls.__name__, (Selection, cls), {"__slots__": (), "__module__": cls.__module__})


def select_lanes(whole: Flat, mask: Node, into: Flat | None = None) -> Flat:
    """The selection from `whole`, a handle that it takes over; as a new handle, or in the one given."""
    cls = _get_selection_class(class_of(whole.descriptor))
    handle = object.__new__(cls) if into is None else into
    handle.__class__ = cls
    _SLOT.__set__(handle, Lanes(whole, mask))
    return handle


def list_held_nodes(leaves: Sequence[Flat]) -> list[Node]:
    """The nodes that arrays hold, without making a selection count its elements."""
    held = ((x.lanes.whole.node, x.lanes.mask) if isinstance(x, Selection) else (x.node,) for x in leaves)
    return [node for nodes in held for node in nodes]


def is_same_mask(a: Node, b: Node) -> bool:
    """Whether two masks are plainly equal, as when `x > 0` is written twice."""
    pairs = [(a, b)]
    for _ in range(_COMPARISONS):
        if not pairs:
            return True
        a, b = pairs.pop()
        if a is b:
            continue
        if (a.op, a.dtype, a.size, len(a.args)) != (b.op, b.dtype, b.size, len(b.args)):
            return False
        if not (a.args or is_literal(a)) or a.op.cost >= memory.ATOMIC.cost or repr(a.attr) != repr(b.attr):
            return False
        pairs += zip(a.args, b.args, strict=True)
    return False


def unwrap_selections(operands: Sequence[Any]) -> tuple[list[Any], Node] | None:
    """The operands at full width and their one mask, if there are selections and all else fits them."""
    selections = [operand.lanes for operand in operands if isinstance(operand, Selection)]
    if not selections or not all(is_same_mask(selections[0].mask, other.mask) for other in selections[1:]):
        return None
    whole = [operand.lanes.whole if isinstance(operand, Selection) else operand for operand in operands]
    size = max(lanes.size for lanes in selections)
    sizes = {
        len(x) if isinstance(x, (list, tuple)) else getattr(x, "size", 1)
        for x in whole
        if not isinstance(x, Flat)
    }
    sizes |= {x.node.size for x in whole if isinstance(x, Flat)}
    return (whole, selections[0].mask) if size == 1 or sizes <= {1, size} else None
