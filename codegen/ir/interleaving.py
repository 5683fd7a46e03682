"""Interleaving nodes of one dtype: the first element or row of each, then the second of each, and so on."""

from __future__ import annotations

from collections.abc import Sequence

from codegen.ir import memory
from codegen.ir.node import INDEX, Node, constant, index, is_constant, validate_size
from codegen.ir.ops import BROADCAST, EQ, SELECT


def interleave_by_scatters(parts: Sequence[Node], part_size: int, size: int | None = None) -> Node:
    """Interleave elements in one kernel that has a lane for each element of a part. A plan passes `size`."""
    count = len(parts)
    result = constant(parts[0].dtype, 0, size or validate_size(count * part_size))
    starts = index(part_size) * count
    for i, part in enumerate(parts):
        result = memory.scatter(result, part, starts + i if i else starts, unique=True)
    return result


def find_interleaved_count(node: Node) -> int:
    """The number of parts, if `node` in a plan is the result of `interleave_by_scatters`; or else 0.

    Nothing else overwrites each field of consecutive records with no bounds check.
    """
    if not _is_plain_write(node):
        return 0
    starts, last_field = memory.record_field(node.args[2])
    if not last_field or starts.args[0].op is not INDEX or not is_constant(starts.args[1], last_field + 1):
        return 0
    for field in reversed(range(last_field)):
        node = node.args[0]
        if not _is_plain_write(node) or memory.record_field(node.args[2]) != (starts, field):
            return 0
    return last_field + 1 if node.args[0].op is BROADCAST else 0


def _is_plain_write(node: Node) -> bool:
    return node.op is memory.SCATTER and node.attr == (None, True) and is_constant(node.args[3], True)


def interleave_by_selects(parts: Sequence[Node], row_count: int, row_length: int = 1) -> Node:
    """Interleave rows elementwise, so that the result fuses with its users."""
    shape = row_count, len(parts), row_length
    part_index = memory.shared_strided(shape, (0, 1, 0), 0)
    result, *others = (memory.view(part, shape, (row_length, 0, 1)) for part in parts)
    for i, other in enumerate(others, 1):
        result = SELECT(EQ(part_index, i), other, result)
    return result
