"""Views of many short records, such as points or colours.

Their layout within a record is compiled in, so that `passes/record_splitting` can give each record a lane.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from codegen.ir.dtypes import UINT32
from codegen.ir.node import Node, constant, extent, scalar

MIN_RECORD_COUNT = 2048  # fewer are not worth a kernel for each layout
MAX_CHANNEL_COUNT = 4
MAX_RECORD_LENGTH = 48  # as for 16 colours
_MAX_AXIS_LENGTH = 16  # within a record
_MIN_ROW_LENGTH = 32  # in records; a packet that a row does not fill stores them lane by lane


def is_record_shape(count: int, *lengths: int) -> bool:
    """Whether views of `count` records with axes of `lengths` have their layout compiled in."""
    return _fits_record(lengths) and count >= MIN_RECORD_COUNT


def _fits_record(lengths: Sequence[int]) -> bool:
    size = math.prod(lengths)
    if size <= _MAX_AXIS_LENGTH:
        return True
    return size <= MAX_RECORD_LENGTH and max(lengths) <= _MAX_AXIS_LENGTH and lengths[-1] <= MAX_CHANNEL_COUNT


def make_record_operands(axes: Sequence[tuple[int, int]], offset: int) -> tuple[Node, ...] | None:
    """The operands of the STRIDED node with the (length, stride) `axes`, if it is a view of records.

    An offset or a stride that leaves the record stays an argument, as it tends to change. A plan needs the
    number of records as a size. Where several axes make that up, it is the stride of a leading axis of
    length 1, which changes no index.
    """
    lengths = [length for length, _ in axes]
    first_inner = next(i for i in range(1, len(axes) + 1) if _fits_record(lengths[i:]))
    (*leading, (row_length, step)), inner = axes[:first_inner], axes[first_inner:]
    if leading:
        has_channels = bool(inner) and lengths[-1] <= MAX_CHANNEL_COUNT
        is_regular = has_channels and 0 <= step <= MAX_CHANNEL_COUNT and row_length >= _MIN_ROW_LENGTH
    else:
        is_regular = 0 <= step <= MAX_RECORD_LENGTH if inner else 2 <= step <= _MAX_AXIS_LENGTH
    if not is_regular or (record_count := math.prod(lengths[:first_inner])) < MIN_RECORD_COUNT:
        return None
    reach = max(step, math.prod(lengths[first_inner:]))
    operands = [(constant if offset < reach or offset > 2**32 - reach else scalar)(UINT32, offset)]
    operands += (constant(UINT32, 1), extent(record_count)) if leading else ()
    for length, stride in leading:
        operands += extent(length), (constant if stride == 0 else scalar)(UINT32, stride % 2**32)
    operands += extent(row_length), constant(UINT32, step)
    for length, stride in inner:
        make_stride = constant if abs(stride) < _MAX_AXIS_LENGTH else scalar
        operands += constant(UINT32, length), make_stride(UINT32, stride % 2**32)
    return tuple(operands)
