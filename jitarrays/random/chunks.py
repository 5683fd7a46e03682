"""Random draws within one chunk of a larger array, which continue those of the preceding chunks."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field

from codegen.ir.dtypes import UINT32, UINT64
from codegen.ir.node import Node, constant, index, scalar
from codegen.ir.ops import cast
from jitarrays.random import variates


@dataclass
class Chunk:
    """The rows that a function is being traced on.

    A draw is per row if its size is proportional to `row_count`, judged against the same draw in `reference`,
    a trace with another row count. Any other draw, such as random weights, is the same in all chunks.
    """

    first_row: int
    row_count: int
    reference: Chunk | None = None
    draw_sizes: list[int] = field(default_factory=list)

    def register_draw(self, size: int) -> int:
        """Record a draw of `size` elements, and return the index of its first element in the whole draw."""
        draw_index, reference = len(self.draw_sizes), self.reference
        self.draw_sizes.append(size)
        if reference is None or not self.row_count or size % self.row_count:
            return 0
        row_size = size // self.row_count
        is_per_row = reference.draw_sizes[draw_index : draw_index + 1] in (
            [],
            [row_size * reference.row_count],
        )
        return self.first_row * row_size if is_per_row else 0


current_chunk: ContextVar[Chunk | None] = ContextVar("current_chunk", default=None)


def make_element_indices(size: int) -> tuple[Node, Node]:
    """The low and the high 32 bits of the index of each element of a draw."""
    if (chunk := current_chunk.get()) is None:
        return index(size), constant(UINT32, 0)
    low, high = variates.split_word(cast(index(size), UINT64) + scalar(UINT64, chunk.register_draw(size)))
    return low, high
