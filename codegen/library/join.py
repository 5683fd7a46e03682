"""Joining nodes: end to end, side by side, or element by element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, batched

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.interleaving import interleave_by_scatters
from codegen.ir.memory import LibraryCall
from codegen.ir.node import TRACKED, Node, constant, is_literal, make, scalar
from codegen.ir.ops import SELECT, broadcast, detach, reroute
from codegen.ir.records import is_record_shape

_PARTS_PER_PASS = 8  # each lane looks at every part, so more than these are joined in groups
_MAX_INTERLEAVED_PARTS = 16  # more are joined and then transposed, which takes less code
_MIN_RULE_SIZE = 1024  # a smaller result may be unrolled, and the scatters in its gradient cost little


def join_nodes(parts: Sequence[Node], rows: int = 1) -> Node:
    """Nodes of one type side by side, each seen as a matrix of `rows` rows: by default, end to end."""
    parts = [part for part in parts if part.size] or parts[:1]
    size = sum(part.size for part in parts)
    if len(parts) == 1 or max(part.flags for part in parts) != TRACKED or size < _MIN_RULE_SIZE:
        return _gather_parts(parts, rows)
    return reroute(_gather_parts(list(map(detach, parts)), rows), Join()(parts[0].dtype, size, parts, [rows]))


def _gather_parts(parts: Sequence[Node], rows: int) -> Node:
    while len(parts) > _PARTS_PER_PASS:
        parts = [_gather_parts(group, rows) for group in batched(parts, _PARTS_PER_PASS)]
    if len(parts) == 1:
        return parts[0]
    dtype, shape = parts[0].dtype, (rows, sum(part.size for part in parts) // rows)
    row, column = memory.strided(shape, (1, 0)), memory.strided(shape, (0, 1))
    result, start = constant(dtype, 0), 0
    # Comparing the length of a single row would make `freeze` record again when it crosses the limit.
    make_number = constant if rows > 1 and is_record_shape(*shape) else scalar
    for part in parts:
        width = make_number(UINT32, part.size // rows)
        offset = column - make_number(UINT32, start)
        inside = offset < width
        offset = offset if rows == 1 else offset + row * width
        start += width.attr
        if is_literal(part):
            part = make(part.op, dtype, 1, (), part.attr)
        result = SELECT(inside, part if part.size == 1 else memory.gather(part, offset, inside), result)
    return result


@dataclass(frozen=True)
class Join(LibraryCall):
    """The operands are the parts and the number of rows.

    Its node never runs. It only supplies the derivative rules, as the transpose of a gather is a scatter.
    """

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The joined tangents."""
        *parts, rows = node.args
        pairs = zip(parts, tangents, strict=False)
        return join_nodes(
            [broadcast(x or constant(node.dtype, 0), part.size) for part, x in pairs], rows.attr
        )

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The columns of the cotangent that each part fills."""
        rows = node.args[-1].attr
        widths = [part.size // rows for part in node.args[:-1]]
        return [
            memory.view(cotangent, (rows, width), (node.size // rows, 1), start) if is_needed else None
            for width, start, is_needed in zip(
                widths, accumulate(widths, initial=0), needs_gradient, strict=False
            )
        ]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node | None:
        """The same parts with `batch_size` times as many rows."""
        *parts, rows = node.args
        batches = [x or memory.tile(part, batch_size) for part, x in zip(parts, operands, strict=False)]
        return join_nodes(batches, batch_size * rows.attr)


def interleave_nodes(parts: Sequence[Node]) -> Node:
    """The first element of each of some nodes of one type and size, then the second of each, and so on."""
    count, lanes = len(parts), parts[0].size
    if not 1 < count <= _MAX_INTERLEAVED_PARTS or lanes <= 1:
        return memory.view(join_nodes(parts), (lanes, count), (1, lanes))
    return interleave_by_scatters([memory.require_concrete(part, "ravel") for part in parts], lanes)
