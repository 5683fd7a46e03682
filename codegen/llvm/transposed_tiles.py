"""Reading a transposed view, in which a packet's elements lie far apart but the next row's lie beside them.

A packet that misses the tile buffer fetches as many rows as a vector has lanes, with whole loads and a
transposition in registers. The packets below it then just load theirs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from codegen.ir.dtypes import UINT32, UINT64, DType
from codegen.ir.loops import Local, rebuild_node
from codegen.ir.memory import GATHER, STRIDED
from codegen.ir.node import BUFFER, SCALAR, Node, Op, is_constant, make
from codegen.ir.traversal import rewrite
from codegen.kernel.kernel import Kernel
from codegen.llvm import access
from codegen.llvm.access import Memory
from codegen.llvm.builder import Builder, Value, literal, word
from codegen.llvm.interleaved_load import fetch

TILED_GATHER = Op("tiled_gather", cost=4)  # (source, index, the stride between lanes)

ROWS = 16  # a multiple of the rows of any tile buffer
_CHANNELS = 4  # a stride up to this leaves room for no more rows
_COLUMNS = 256, 2048  # the fewest of one tile, and the most of all together, which fit the second cache


def find_row_lengths(node: Node) -> Sequence[Node]:
    """For the indices of a transposed view: the extents of the axes after the one with stride 1."""
    if node.op is STRIDED and node.attr and node.args[-1].op is node.args[-2].op is SCALAR:
        for axis, stride in enumerate(node.args[2::2]):
            if is_constant(stride, 1):
                return node.args[1::2][axis + 1 :]
    return ()


def _is_tileable(node: Node) -> bool:
    """Tile buffers read past the view, so the source must be padded."""
    if node.op is not GATHER or node.flags or node.args[0].op is not BUFFER:
        return False
    return bool(find_row_lengths(node.args[1])) and is_constant(node.args[2], True)


def tile_gathers(kernel: Kernel) -> tuple[Kernel, int]:
    """The kernel with its transposed views read through tile buffers, and the columns of each, or 0."""

    def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
        if _is_tileable(node):
            return make(TILED_GATHER, node.dtype, 1, (*args[:2], args[1].args[-1]))
        return rebuild_node(node, args)

    count = sum(map(_is_tileable, kernel.nodes))
    if not count:
        return kernel, 0
    columns = max(_COLUMNS[0], _COLUMNS[1] >> count.bit_length() - 1)
    return kernel.replace_nodes(rewrite(kernel.roots, rebuild)), columns


class TileBuffer:
    """Rows of packets in scratch memory. Each column of packets has a tag that says what it holds.

    A kernel's rows need not be the view's, and then no packet finds anything. So a chunk may fill the
    tile buffer once, and earns each further column by a find. Other packets fetch only their own elements.
    """

    def __init__(
        self, b: Builder, dtype: DType, columns: int, scratch: Callable[[DType, Local], Memory]
    ) -> None:
        self._b, self._dtype, self._slots = b, dtype, columns // b.width
        self._pitch = columns + b.width  # the spare packet keeps the rows in different sets of the cache
        self._rows = scratch(dtype, Local((self._slots + 1) * b.lanes)).pointer
        self._tags = b.allocate(tags := f"<{self._slots} x i64>")
        b.emit(f"  store {tags} zeroinitializer, ptr {self._tags}, align 8")
        self._credit = b.variable(word(self._slots))

    def load(
        self, number: Value, source: str, indices: Value, stride: Value, count: Value, valid: Value
    ) -> Value:
        """The packet that has this `number` in its row, and `count` lanes that are `valid`."""
        b, dtype, credit = self._b, self._dtype, self._credit.get()
        slot = b.binary("urem", number, word(self._slots))
        top, tag_at = b.binary("mul", slot, word(b.width)), b.offset(self._tags, UINT64, slot)
        first = b.lane(b.split(indices)[0], 0)
        start, lanes = (b.convert("zext", x, UINT64) for x in (first, count))
        tag = b.binary("or", b.binary("shl", lanes, word(32)), start)
        row = b.binary("sub", tag, access.load_element(b, tag_at, UINT64))
        tile_offset = b.variable(b.binary("add", top, b.binary("mul", row, word(self._pitch))))
        is_shallow = b.binary("icmp ule", stride, literal(UINT32, _CHANNELS))
        self._credit.set(b.binary("add", credit, word(1)))

        def fetch_to(column: Value, rows: int) -> None:
            fetch(b, b.offset(self._rows, dtype, column), self._pitch, source, dtype, inside, rows)
            tile_offset.set(column)

        with b.when(b.binary("icmp uge", row, b.select(is_shallow, word(_CHANNELS), word(b.lanes)))):
            inside = b.select(valid, indices, first)
            may_fill = b.both(b.binary("icmp ne", credit, word(0)), b.binary("icmp eq", slot, number))
            for fills in b.either(may_fill):
                self._credit.set(b.binary("sub", credit, word(int(fills))))
                if fills:
                    for shallow in b.either(is_shallow):
                        fetch_to(top, _CHANNELS if shallow else b.lanes)
                    access.store_element(b, tag_at, tag)
                else:
                    fetch_to(word(self._pitch - b.width), 1)
        return access.load_packet(b, b.offset(self._rows, dtype, tile_offset.get()), dtype)
