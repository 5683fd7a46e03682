"""Arrays that each lane has to itself."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator
from typing import Any

from codegen.ir import loops, memory
from codegen.ir.dtypes import UINT32
from codegen.ir.node import TRACKED, Node
from codegen.ir.ops import SELECT
from jitarrays.arrays.access import Access, to_index_node, to_mask_node, to_operand_node
from jitarrays.arrays.base import ArrayBase, Flat, get_retyped_class
from jitarrays.arrays.containers import flatten
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.operators import is_mask
from jitarrays.operations.creation import zeros
from jitarrays.tracing import regions
from jitarrays.tracing.heap.accessors import Accessor
from jitarrays.tracing.heap.walker import ACCESSOR_FACTORIES
from jitarrays.tracing.regions import Slot

MAX_LENGTH = 1 << 16


class Local[Element]:
    """A fixed number of elements for each lane, indexed by arrays. `alloc_local` makes one."""

    def __init__(
        self, dtype: type[Element] | Local[Element], size: int = 1, value: Element | None = None
    ) -> None:
        if isinstance(dtype, Local):
            vars(self).update(vars(copy.copy(dtype)))
            return
        self._dtype, self._size = dtype, size
        fill = zeros(dtype) if value is None else self._convert_value(value)
        leaves, self._structure = flatten(fill)
        if not leaves or not all(isinstance(leaf, Flat) for leaf in leaves):
            raise OperandError(
                f"The elements must be made of JIT arrays, which {get_type_name(dtype)} is not."
            )
        self._classes = [type(leaf) for leaf in leaves]
        depth, active = len(regions.open_regions()), regions.get_active_mask()
        # In a loop each step has its own, which the mask brings about.
        fills = [SELECT(active, leaf.node, 0) if regions.is_symbolic() else leaf.node for leaf in leaves]
        self._slots = [Slot(memory.make_local(node.dtype, size, node), depth) for node in fills]

    def read(self, index: Any, active: Any = True) -> Element:
        """Each lane's element at `index`, and 0 where `active` is false."""
        where = self._where("Local.read", index, active)
        if len(self._structure) == 1:
            return self._classes[0].of(memory.read(regions.get_readable_node(self._slots[0]), *where))
        pairs = zip(self._classes, self._slots, strict=True)
        return self._structure.rebuild(
            cls.of(memory.read(regions.get_readable_node(slot), *where)) for cls, slot in pairs
        )

    def write(self, value: Element, index: Any, active: Any = True) -> None:
        """Set each lane's element at `index`, where `active` holds."""
        if type(value) is self._dtype and isinstance(value, Flat):
            leaves, structure = [value], self._structure
        else:
            leaves, structure = flatten(self._convert_value(value))
        if len(structure) != len(self._structure):
            raise OperandError(
                f"Local.write(): expected a {get_type_name(self._dtype)} like the other elements."
            )
        where = self._where("Local.write", index, active)
        for cls, slot, leaf in zip(self._classes, self._slots, leaves, strict=True):
            node = to_operand_node(cls, leaf)
            node = cls.of(node).node if node.flags & TRACKED else node
            slot.node = memory.write(regions.get_writable_node(slot, loops.Local(self._size)), node, *where)

    def _convert_value(self, value: Any) -> Any:
        return self._dtype(value) if issubclass(self._dtype, ArrayBase) else value

    def _where(self, name: str, index: Any, active: Any) -> tuple[Node, Node]:
        like = self._classes[0]
        if is_mask(index):  # False is element 0 and True is element 1, as in a Python list
            index = get_retyped_class(like, UINT32)(index)
        return Access(name, to_index_node(like, index), to_mask_node(like, active), library_depth=2).within(
            self._size
        )

    def __getitem__(self, index: Any) -> Element:
        return self.read(index)

    def __setitem__(self, index: Any, value: Element) -> None:
        self.write(value, index)

    def __copy__(self) -> Local[Element]:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        twin._slots = [
            Slot(regions.get_readable_node(slot), len(regions.open_regions())) for slot in self._slots
        ]
        return twin

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Iterator[Element]:
        return map(self.read, range(self._size))

    def __repr__(self) -> str:
        return f"Local[{get_type_name(self._dtype)}, {self._size}]"


class SlotAccessor(Accessor):
    """The node of a `Slot`, for the heap walker. Regions carry it, so it is no state for `@syntax`."""

    is_leaf, is_writable = True, False

    def read(self) -> dict[Any, Any]:
        return {None: self.owner.node}


ACCESSOR_FACTORIES[Local] = lambda local, path: [SlotAccessor(slot, path) for slot in local._slots]


@operation
def alloc_local[Element](dtype: type[Element], size: int, value: Element | None = None) -> Local[Element]:
    """An array of `size` elements of `dtype` for each lane, filled with `value` or with zeros."""
    if not 1 <= operator.index(size) <= MAX_LENGTH:
        raise OperandError(f"The size must be from 1 to {MAX_LENGTH}, not {size}. Use scatter() for more.")
    return Local(dtype, operator.index(size), value)
