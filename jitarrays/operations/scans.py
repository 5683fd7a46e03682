"""Running reductions, reductions of blocks, and compression."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.components import reduce_axis
from codegen.ir.dtypes import BOOL, INT64, UINT32
from codegen.ir.node import Node, Op, constant, index, validate_size
from codegen.ir.ops import ADD, MAXIMUM, MINIMUM, cast
from codegen.library.join import join_nodes
from codegen.library.scan import Scan
from jitarrays.arrays.access import to_index_node
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, get_retyped_class, is_number_list
from jitarrays.arrays.descriptor import DYNAMIC, TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import observe_values
from jitarrays.arrays.promotion import make_unsupported_error
from jitarrays.arrays.selection import find_true_indices
from jitarrays.operations import reductions
from jitarrays.operations.reductions import (
    COMBINATIONS,
    ReduceOp,
    apply_mask,
    get_lane_operator,
    get_operator,
    normalize_axes,
)
from jitarrays.operations.sizes import broadcast_lanes, map_child_arrays, map_lanes, shape
from jitarrays.tracing import regions
from jitarrays.tracing.recording import apply_symbolically

_SIMD_WIDTH = 16  # fixed, so that shapes are the same on every machine


def _pad_to_blocks(line: Flat, op: ReduceOp, block_size: int) -> tuple[Op, Node, tuple[int, int, int]]:
    """The op, and the elements with their shape, once the last block is filled up with ignored values."""
    combine, node = get_operator(op, line.dtype), regions.get_readable_node(line)
    length = min(block_size, max(node.size, 1))
    count = -(-node.size // length)
    padding = constant(line.dtype, memory.identity(combine, line.dtype), count * length - node.size)
    return combine, join_nodes([node, padding]), (count, length, 1)


def _check_block_size(value: Any) -> int:
    size = apply_symbolically(operator.index, value)
    if size < 1:
        raise OperandError(f"The block size must be at least 1, not {value}.")
    return size


def _split_blocks(line: Nested, block_size: int) -> list[Any]:
    """The blocks of a `scalar` vector."""
    cls = class_of(line.descriptor.with_shape((DYNAMIC,)))
    return [cls(line.components[start : start + block_size]) for start in range(0, len(line), block_size)]


@operation
def block_reduce(
    op: ReduceOp, value: Any, block_size: int, mode: str | None = None, where: Any = True
) -> Any:
    """Combine each run of `block_size` lanes of an array or a container by `op`. The last may be shorter."""
    if not isinstance(value, ArrayBase):
        return map_child_arrays(lambda child: block_reduce(op, child, block_size, mode, where), value)
    if where is not True:
        return block_reduce(op, apply_mask(op, value, where), block_size)
    block_size = _check_block_size(block_size)

    def reduced(line: Any) -> Any:
        if isinstance(line, Flat):
            return line.of(reduce_axis(*_pad_to_blocks(line, op, block_size)))
        totals = [reductions.reduce(op, block) for block in _split_blocks(line, block_size)]
        return class_of(line.descriptor.with_shape((DYNAMIC,)))(totals)

    get_lane_operator(op, value)
    return map_lanes(reduced, value)


@operation
def block_sum(value: Any, block_size: int, mode: str | None = None, where: Any = True) -> Any:
    """The sum of each run of `block_size` lanes."""
    return block_reduce(ReduceOp.Add, value, block_size, mode, where)


@operation
def simd_reduce(
    op: ReduceOp, value: Any, block_size: int | None = None, where: Any = True
) -> tuple[Any, Any]:
    """Reduce groups of up to 16 lanes that divide `block_size`. Return them and the block size that remains.

    A tensor is reduced along its last axis, which is its default block. Symbolic code gets `value` unreduced.
    """
    is_tensor = isinstance(value, ArrayBase) and value.descriptor.kind is TENSOR
    if is_tensor and block_size is None and value.ndim:
        block_size = max(value.shape[-1], 1)
    block_size = None if block_size is None else _check_block_size(block_size)
    if is_tensor and (not value.ndim or value.shape[-1] % block_size):
        raise OperandError(
            f"The block size {block_size} must divide the last axis of the shape {value.shape}."
        )
    group_size = 1 if regions.is_symbolic() else math.gcd(block_size or 0, _SIMD_WIDTH)
    remainder = block_size and block_size // group_size
    if not is_tensor:
        return block_reduce(op, value, group_size, where=where), remainder
    grouped_shape = *value.shape[:-1], value.shape[-1] // group_size, group_size
    return reductions.reduce(op, apply_mask(op, value, where).reshaped(grouped_shape), -1), remainder


@operation
def block_prefix_reduce(
    op: ReduceOp,
    value: Any,
    block_size: int,
    exclusive: bool = True,
    reverse: bool = False,
    where: Any = True,
) -> Any:
    """As `prefix_reduce` along the lanes, starting anew every `block_size` lanes."""
    if not isinstance(value, ArrayBase):
        return map_child_arrays(
            lambda child: block_prefix_reduce(op, child, block_size, exclusive, reverse, where), value
        )
    if where is not True:
        return block_prefix_reduce(op, apply_mask(op, value, where), block_size, exclusive, reverse)
    block_size = _check_block_size(block_size)

    def scanned(line: Any) -> Any:
        if isinstance(line, Flat):
            combine, node, blocks = _pad_to_blocks(line, op, block_size)
            padded = Scan(combine, bool(exclusive), bool(reverse)).make_node(node, blocks)
            return line.of(memory.view(padded, line.shape, (1,)))
        parts = (_scan_components(op, block, exclusive, reverse) for block in _split_blocks(line, block_size))
        return type(line)([component for part in parts for component in part])

    get_lane_operator(op, value)
    return map_lanes(scanned, value)


@operation
def block_prefix_sum(
    value: Any, block_size: int, exclusive: bool = True, reverse: bool = False, where: Any = True
) -> Any:
    """The running sum within each run of `block_size` lanes."""
    return block_prefix_reduce(ReduceOp.Add, value, block_size, exclusive, reverse, where)


def _scan_components(op: ReduceOp, value: Any, exclusive: bool, reverse: bool) -> Any:
    """The running reduction over the elements of a vector or a sequence."""
    if not len(value):
        return type(value)(value)
    if is_number_list(value):
        scan = Scan(get_operator(op, value.descriptor.dtype), exclusive, reverse)
        return type(value)(scan.reference(value.array.numpy(), len(value), 1))
    order = slice(None, None, -1 if reverse else 1)
    components = list(value)[order]
    if exclusive:
        components = [reductions.get_identity(op, value), *components[:-1]]
    return type(value)(list(itertools.accumulate(components, COMBINATIONS[op][1]))[order])


def _scan_axis(op: ReduceOp, value: Any, axis: int, exclusive: bool, reverse: bool) -> Any:
    if isinstance(value, Flat):
        return block_prefix_reduce(op, value, max(value.shape[0], 1), exclusive, reverse)
    if axis == 0:
        return _scan_components(op, value, exclusive, reverse)
    return type(value)(
        [_scan_axis(op, component, axis - 1, exclusive, reverse) for component in broadcast_lanes(value)]
    )


@operation
def prefix_reduce(
    op: ReduceOp, value: Any, axis: Any = 0, exclusive: bool = True, reverse: bool = False, where: Any = True
) -> Any:
    """The running reduction by `op` along `axis`. `exclusive` leaves out each element itself."""
    if not isinstance(value, (ArrayBase, list, tuple)):
        raise make_unsupported_error(value)
    if where is not True:
        return prefix_reduce(op, apply_mask(op, value, where), axis, exclusive, reverse)
    if isinstance(value, ArrayBase):
        get_lane_operator(op, value)
    for axis_index in normalize_axes(axis, len(shape(value))):
        value = _scan_axis(op, value, axis_index, exclusive, reverse)
    return value


@operation
def prefix_sum(value: Any, axis: Any = 0, reverse: bool = False, where: Any = True) -> Any:
    """The sum of the elements before each one: 1, 2, 3 gives 0, 1, 3. Masks are counted."""
    return prefix_reduce(ReduceOp.Add, reductions.cast_masks(value), axis, True, reverse, where)


@operation
def cumsum(value: Any, axis: Any = 0, reverse: bool = False, where: Any = True) -> Any:
    """The sum of the elements up to each one: 1, 2, 3 gives 1, 3, 6. Masks are counted."""
    return prefix_reduce(ReduceOp.Add, reductions.cast_masks(value), axis, False, reverse, where)


@operation
def compress(mask: Any, /) -> Any:
    """The indices at which a flat mask holds. This evaluates the mask, to learn how many they are."""
    if not (isinstance(mask, Flat) or is_number_list(mask)) or mask.dtype is not BOOL:
        raise OperandError("Expected a mask with one axis, such as x > 0.")
    if isinstance(mask, Flat):
        return get_retyped_class(mask, UINT32).of(find_true_indices(mask))
    return class_of(mask.descriptor.with_shape((DYNAMIC,)).with_dtype(UINT32))(
        np.flatnonzero(mask.components)
    )


def repeat_indices(flat: Any, counts: Any) -> Node:
    """Each lane's number, as many times as its count says. `flat` is a flat class of the backend to use."""
    node, wide = cast(to_index_node(flat, counts), INT64), get_retyped_class(flat, INT64)
    least, most, total = (wide.of(memory.reduce(op, node)) for op in (MINIMUM, MAXIMUM, ADD))
    observe_values((least, most, total))
    if least[0] < 0:
        raise OperandError(f"A count cannot be negative, but one is {least[0]}.")
    size = validate_size(max(total[0], most[0]))
    if size == 0:
        return index(0)
    starts = Scan(ADD, True, False).make_node(cast(node, UINT32), (1, node.size, 1))
    firsts = memory.scatter(constant(UINT32, 0, size), index(node.size), starts, node > 0, unique=True)
    return Scan(MAXIMUM, False, False).make_node(firsts, (1, size, 1))
