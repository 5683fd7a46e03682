"""Checked reads and writes at computed indices of flat arrays."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, INT32, INT64, UINT32, DType
from codegen.ir.node import (
    SYMBOLIC,
    TRACKED,
    Node,
    Op,
    binary,
    common_size,
    constant,
    extent,
    get_literal_value,
    is_literal,
    make,
)
from codegen.ir.ops import ADD, MUL, SELECT, TRUE, both, broadcast, cast, make_distinct
from jitarrays.arrays.base import ArrayBase, Flat, get_leaf_class, get_retyped_class
from jitarrays.arrays.construction import make_flat_node, make_literal
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category, from_numpy_dtype, promote, require_mask
from jitarrays.tracing import regions, sites
from jitarrays.tracing.objects import cache_by_class


def to_operand_node(array: Any, value: Any, role: str = "value", dtype: DType | None = None) -> Node:
    """The node of `value` on the backend of the flat array or class `array`, cast to its dtype or another."""
    own = array.descriptor
    if isinstance(value, Flat) and value.descriptor.backend == own.backend:
        return cast(value.node, dtype or own.dtype)
    if isinstance(value, ArrayBase) and value.descriptor.backend not in ("scalar", own.backend):
        raise OperandError(f"Incompatible arguments. The {role} is on another backend than the array.")
    if category(type(value)):
        return make_literal(dtype or own.dtype, value)
    return make_flat_node(get_retyped_class(get_leaf_class(array), dtype or own.dtype), value)


@cache_by_class
def is_flat_operand(cls: type, backend: str, kinds: str) -> bool:
    """Whether `cls` is a flat class on `backend` whose dtype is of one of `kinds`."""
    return issubclass(cls, Flat) and cls.descriptor.backend == backend and cls.dtype.kind in kinds


def to_index_node(array: Any, index: Any) -> Node:
    """The node of an integer array, number or sequence that indexes `array`. It keeps its sign and width."""
    if is_flat_operand(type(index), array.descriptor.backend, "iu"):
        return index.node
    if isinstance(index, ArrayBase):
        dtype = index.descriptor.dtype
    elif isinstance(index, np.ndarray):
        dtype = from_numpy_dtype(index.dtype)
    elif category(type(index)) is int:
        dtype = UINT32 if 0 <= index < 2**32 else INT64
    else:
        dtype = promote([index]).dtype if np.size(index) else INT32
    if not dtype.is_integer:
        raise OperandError(f"An index must be an integer, not {dtype}. Cast it, as in UInt32(index).")
    return to_operand_node(array, index, "index", dtype)


def wrap_negative_index(index: Node, length: int) -> Node:
    """Let negative elements of an index count from the end. Those out of range stay as they are."""
    if index.dtype.kind != "i":
        return index
    wide = cast(index, INT64)
    from_end = wide + cast(extent(length), INT64)
    return SELECT((wide < 0) & (from_end >= 0), from_end, wide)


def to_mask_node(array: Any, mask: Any) -> Node:
    """The node of a user's mask for `array`."""
    if mask is True:
        return TRUE
    if is_flat_operand(type(mask), array.descriptor.backend, "b"):
        return mask.node
    require_mask(mask)
    return to_operand_node(array, mask, "mask", BOOL)


@lru_cache(256)
def _get_index_constant(value: int) -> Node:
    return constant(UINT32, value)


class Access:
    """The indices and lanes of one gather or scatter. Arrays of one size share a bounds check."""

    __slots__ = ("_checked", "_operation", "_site", "index", "lanes", "mask")

    def __init__(self, operation: str, index: Node, mask: Node = TRUE, library_depth: int = 1) -> None:
        """The innermost `library_depth` calls, from the caller outwards, are known to be the library's."""
        if open_regions := regions.open_regions():
            mask = both(mask, open_regions[-1].active)
        self.index, self.mask = index, mask
        self.lanes = index.size if mask is TRUE else common_size((index, mask), operation)
        self._operation, self._site = operation, sites.get_call_site(operation, library_depth + 1)
        self._checked: dict[tuple[int, int], tuple[Node, Node]] = {}

    def within(self, size: int, field: int = 0, fields: int = 1) -> tuple[Node, Node]:
        """The index and the mask that are safe for `size` elements, or for one field of their records."""
        checked = self._checked.get(key := (size, fields))
        if checked is None:
            checked = memory.check_index(
                self.index, self.mask, size if fields == 1 else size // fields, self._site
            )
            if fields != 1:
                checked = binary(MUL, checked[0], _get_index_constant(fields)), checked[1]
            self._checked[key] = checked
        return (binary(ADD, checked[0], _get_index_constant(field)), checked[1]) if field else checked

    def load(self, source: Flat, field: int = 0, fields: int = 1) -> Node:
        """The elements of `source` at these indices, and 0 in inactive lanes. A single element broadcasts."""
        node = regions.get_readable_node(source)
        if node.size == 1:
            if node.flags & SYMBOLIC and memory.get_storage(node) == "array":  # the loop writes to it
                return broadcast(memory.gather(node, constant(UINT32, 0), self.mask), self.lanes)
            is_all = self.mask is TRUE or (is_literal(self.mask) and get_literal_value(self.mask))
            return broadcast(make_distinct(node) if is_all else SELECT(self.mask, node, 0), self.lanes)
        index, mask = self.within(node.size, field, fields)
        if node.flags > TRACKED:  # symbolic, which `gather` validates
            return memory.gather(node, index, mask)
        return make(memory.GATHER, node.dtype, self.lanes, (node, index, mask))

    def store(
        self,
        target: Flat,
        value: Node,
        operator: Op | None = None,
        unique: bool = False,
        field: int = 0,
        fields: int = 1,
    ) -> None:
        """Write `value` to these indices of `target`, or combine it with what is there."""
        if value.size != self.lanes:
            common_size((value, self.index, self.mask), self._operation)
        node = regions.get_writable_node(target)
        index, mask = self.within(node.size, field, fields)
        target.rebind(memory.scatter(node, value, index, mask, operator, unique, recoverable=True))
