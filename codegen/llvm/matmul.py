"""Register-tiled matrix products of all but large shapes, on the kernels' own threads.

BLAS is slow on thin shapes, and its threads go on spinning after a call, which starves the next kernel.
Large products stay with it.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from codegen.ir.dtypes import UINT32, UINT64, DType
from codegen.ir.node import ceil_div
from codegen.ir.ops import ADD
from codegen.library.matmul import Matmul
from codegen.llvm import access, jit
from codegen.llvm.builder import Builder, Value, literal, word
from codegen.llvm.commands import KERNEL_PARAMETERS, Allocator, Command, combine_partials
from codegen.llvm.interleaved_load import deinterleave_fields
from codegen.llvm.target import Target, get_host_target

# Work is counted in multiply-adds.
_MAX_WORK = 1 << 27  # of one matrix, unless it is thin
_THIN_SIZE = 64
_WORK_PER_THREAD = 1 << 18
_BLOCK_K_SIZE = 128  # of a packed panel
_PACKED_ROWS = 512  # of all panels of a chunk, which stay in the caches
_MAX_PANEL_COUNT = 8  # of a chunk, so that it reads and writes several cache lines of each row
_PREFETCH_ROWS = 4  # the hardware does not follow a stride of more than a page
_CHUNK_ROWS = 192  # about: each chunk packs its panel, so none should be short
_ROW_MULTIPLE = 24  # of the rows of any tile
_MIN_CHUNK_COUNT = 16


class _Matrix(NamedTuple):
    """A batch of matrices. Strides are in elements."""

    address: Any
    batch_stride: Any
    row_stride: Any
    column_stride: Any

    def transpose(self) -> _Matrix:
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)


class _Grid(NamedTuple):
    """The sizes of a product. A chunk is some panels of columns, by some rows, by one split of K."""

    rows: Any
    k_size: Any
    columns: Any
    chunk_columns: Any
    chunk_rows: Any
    split_k_size: Any
    column_block_count: Any
    row_block_count: Any
    split_count: Any


_pack_parameters = struct.Struct(f"{3 * len(_Matrix._fields) + len(_Grid._fields)}Q").pack


def prepare_product(
    product: Matmul, result: Any, operands: Sequence[Any], allocate: Allocator
) -> list[Command]:
    """The commands that write the `product` of the buffers and extents in `operands` to `result`, or none."""
    a, b, batch, rows, k_size, columns = operands
    if not a.dtype.is_float or (
        rows * k_size * columns > _MAX_WORK and min(rows, k_size, columns) > _THIN_SIZE
    ):
        return []
    left = _Matrix(a.address, rows * k_size, *((1, rows) if product.transpose_a else (k_size, 1)))
    right = _Matrix(b.address, k_size * columns, *((1, k_size) if product.transpose_b else (columns, 1)))
    output = _Matrix(result.address, rows * columns, columns, 1)
    target = get_host_target()
    lanes = target.vector_bytes // a.dtype.itemsize
    # The transposed product is worth its scattered stores if it packs fewer elements, or fills more lanes.
    packs_less = product.transpose_b and 2 * rows < columns
    fills_more = product.transpose_a and columns < min(rows, lanes // 2)
    if k_size >= _THIN_SIZE and (packs_less or fills_more):
        left, right, output, rows, columns = (
            right.transpose(),
            left.transpose(),
            output.transpose(),
            columns,
            rows,
        )

    vector_count = min(1 << (ceil_div(columns, lanes) - 1).bit_length(), target.register_count // 8)
    chunk_rows = ceil_div(rows, _ROW_MULTIPLE * max(round(rows / _CHUNK_ROWS), 1)) * _ROW_MULTIPLE
    panel_count, row_block_count = ceil_div(columns, vector_count * lanes), ceil_div(rows, chunk_rows)
    chunk_panels = min(
        _PACKED_ROWS // min(k_size, _BLOCK_K_SIZE),
        _MAX_PANEL_COUNT,
        max(batch * panel_count * row_block_count // _MIN_CHUNK_COUNT, 1),
    )
    column_block_count = ceil_div(panel_count, chunk_panels)
    tile_count = batch * column_block_count * row_block_count
    # Splits depend on the shape alone, so a result has the same bits on any number of threads.
    split_k_size = max(ceil_div(k_size, ceil_div(_MIN_CHUNK_COUNT, tile_count)), 8 * _BLOCK_K_SIZE)
    chunk_shape = chunk_panels * vector_count * lanes, chunk_rows, split_k_size
    grid = _Grid(
        rows,
        k_size,
        columns,
        *chunk_shape,
        column_block_count,
        row_block_count,
        ceil_div(k_size, split_k_size),
    )
    combinations = []
    if grid.split_count > 1:
        partials = allocate("partials", a.dtype, grid.split_count * result.size)
        output = output._replace(address=partials.address)
        combinations.append(
            combine_partials(ADD, partials, result, (batch, grid.split_count, rows * columns))
        )
    kernel = _load_kernel(a.dtype, vector_count, target).symbols["matmul"]
    chunk_count, parameters = tile_count * grid.split_count, _pack_parameters(*left, *right, *output, *grid)
    thread_count = max(min(chunk_count, batch * rows * k_size * max(columns, lanes) // _WORK_PER_THREAD), 1)
    return [Command(kernel, parameters, chunk_count, thread_count), *combinations]


@jit.cache_permanently
def _load_kernel(dtype: DType, vector_count: int, target: Target) -> jit.Library:
    return jit.load(_MatmulEmitter(dtype, vector_count, target).source, ["matmul"], {})


class _MatmulEmitter:
    """The function that computes one chunk. A packet is one row of a panel."""

    def __init__(self, dtype: DType, vector_count: int, target: Target) -> None:
        lanes = target.vector_bytes // dtype.itemsize
        self._b = b = Builder(lanes, vector_count, target.get_mask_bits(lanes))
        self._dtype, self._tile_rows = dtype, 6 if 8 * vector_count == target.register_count else 8
        words = [
            access.load_element(b, b.offset("%parameters", UINT64, word(i)), UINT64)
            for i in range(3 * len(_Matrix._fields) + len(_Grid._fields))
        ]
        left, right, output = (_Matrix(*words[i : i + 4]) for i in (0, 4, 8))
        grid, rest, coordinates = _Grid(*words[3 * len(_Matrix._fields) :]), b.parameter("chunk"), []
        for count in grid.column_block_count, grid.row_block_count, grid.split_count:
            coordinates.append(b.binary("urem", rest, count))
            output_number, rest = rest, b.binary("udiv", rest, count)
        column_block, row_block, split = coordinates
        self._columns = self._get_range(column_block, grid.chunk_columns, grid.columns)
        first_row, last_row = self._get_range(row_block, grid.chunk_rows, grid.rows)
        first_k, last_k = self._get_range(split, grid.split_k_size, grid.k_size)
        self._lanes = b.count_from(literal(UINT32, 0))
        is_only_panel = b.binary("icmp ule", grid.columns, word(b.width))

        self._packed = b.allocate(f"[{_PACKED_ROWS * b.width * dtype.itemsize} x i8]")
        tile = b.allocate(f"[{self._tile_rows * b.width * dtype.itemsize} x i8]")
        with b.counting(first_k, last_k, _BLOCK_K_SIZE) as block:
            block_k_size = b.intrinsic("umin", b.binary("sub", last_k, block), word(_BLOCK_K_SIZE))
            self._pack_panels(right, rest, block, block_k_size)
            is_first = b.binary("icmp eq", block, first_k)
            with b.counting(first_row, last_row, self._tile_rows) as top:
                row_count = b.intrinsic("umin", b.binary("sub", last_row, top), word(self._tile_rows))
                corner = self._locate(left, rest, top, block)
                with self._iterate_panels(block_k_size) as (column, panel):
                    self._multiply_tile(tile, left, corner, row_count, panel, block_k_size)
                    with b.counting(top, b.binary("add", top, row_count)) as row:
                        where = self._locate(output, output_number, row, column)
                        total = b.packet_variable(self._load_packed(tile, b.binary("sub", row, top)))
                        with b.when(b.binary("xor", is_first, access.TRUE)):
                            total.set(b.binary("fadd", total.get(), self._load_row(output, where)))
                        # A short row may overhang into those that this chunk has yet to write.
                        unwritten_count = b.binary("mul", b.binary("sub", last_row, row), grid.columns)
                        has_padding = b.binary("icmp uge", unwritten_count, word(b.width))
                        may_overhang = b.both(b.both(is_first, is_only_panel), has_padding)
                        self._store_row(
                            output, where, total.get(), b.binary("or", self._is_full, may_overhang)
                        )
        self.source = b.module("matmul", KERNEL_PARAMETERS)

    @contextmanager
    def _iterate_panels(self, k_size: Value) -> Iterator[tuple[Value, str]]:
        """A loop over the chunk's panels, which gives the first column and the packed copy of each."""
        b, (first, last) = self._b, self._columns
        with b.counting(first, last, b.width) as column:
            self._column_count = b.intrinsic("umin", b.binary("sub", last, column), word(b.width))
            self._is_full = b.binary("icmp eq", self._column_count, word(b.width))
            yield (
                column,
                b.offset(self._packed, self._dtype, b.binary("mul", b.binary("sub", column, first), k_size)),
            )

    def _pack_panels(self, matrix: _Matrix, number: Value, first_k: Value, k_size: Value) -> None:
        """Copy `k_size` rows of the chunk's columns, in the order that suits the layout of `matrix`."""
        b, dtype = self._b, self._dtype
        is_transposed = b.binary("icmp eq", matrix.row_stride, word(1))
        transposed_k_size = b.select(is_transposed, b.binary("and", k_size, word(2**64 - b.lanes)), word(0))
        with (
            b.when(b.binary("icmp ne", transposed_k_size, word(0))),
            self._iterate_panels(k_size) as (column, panel),
        ):
            self._transpose_panel(
                matrix, self._locate(matrix, number, first_k, column), panel, transposed_k_size
            )
        with (
            b.when(b.binary("icmp ult", transposed_k_size, k_size)),
            b.counting(transposed_k_size, k_size) as k,
            self._iterate_panels(k_size) as (column, panel),
        ):
            address = self._locate(matrix, number, b.binary("add", first_k, k), column)
            ahead = b.offset(address, dtype, b.binary("mul", matrix.row_stride, word(_PREFETCH_ROWS)))
            b.emit("  " + b.call("llvm.prefetch.p0", "void", f"ptr {ahead}", "i32 0", "i32 3", "i32 1"))
            row = self._load_row(matrix, address)
            access.store_packet(b, b.offset(panel, dtype, b.binary("mul", k, word(b.width))), row)

    def _transpose_panel(self, matrix: _Matrix, corner: str, panel: str, k_size: Value) -> None:
        """Columns past the last one repeat it, so that nothing is read out of bounds."""
        b, dtype = self._b.with_lanes(self._b.lanes), self._dtype
        width, last = word(self._b.width), b.binary("sub", self._column_count, word(1))
        with b.counting(word(0), width, b.lanes) as first, b.counting(word(0), k_size, b.lanes) as k:
            numbers = (b.intrinsic("umin", b.binary("add", first, word(i)), last) for i in range(b.lanes))
            offsets = [b.binary("add", b.binary("mul", x, matrix.column_stride), k) for x in numbers]
            columns = [access.load_packet(b, b.offset(corner, dtype, x), dtype) for x in offsets]
            target = b.offset(panel, dtype, b.binary("add", b.binary("mul", k, width), first))
            for i, row in enumerate(deinterleave_fields(b, columns)):
                access.store_packet(b, b.offset(target, dtype, word(i * self._b.width)), row)

    def _multiply_tile(
        self, tile: str, left: _Matrix, corner: str, row_count: Value, packed: str, k_size: Value
    ) -> None:
        """Rows past `row_count` repeat the last one, so that nothing is read out of bounds."""
        b, dtype = self._b, self._dtype
        last = b.binary("sub", row_count, word(1))
        offsets = [
            b.binary("mul", b.intrinsic("umin", word(i), last), left.row_stride)
            for i in range(self._tile_rows)
        ]
        totals = [b.packet_variable(literal(dtype, 0)) for _ in offsets]
        with b.counting(word(0), k_size) as k:
            row, column = (
                self._load_packed(packed, k),
                b.offset(corner, dtype, b.binary("mul", k, left.column_stride)),
            )
            for offset, total in zip(offsets, totals, strict=True):
                factor = access.load_element(b, b.offset(column, dtype, offset), dtype)
                total.set(b.intrinsic("fmuladd", factor, row, total.get()))
        for i, total in enumerate(totals):
            access.store_packet(b, b.offset(tile, dtype, word(i * b.width)), total.get())

    def _get_range(self, number: Value, length: Value, total: Value) -> tuple[Value, Value]:
        first = self._b.binary("mul", number, length)
        return first, self._b.intrinsic("umin", self._b.binary("add", first, length), total)

    def _locate(self, matrix: _Matrix, *coordinates: Value) -> str:
        b = self._b
        address = b.name(f"inttoptr {b.typed(matrix.address)} to ptr")
        for coordinate, stride in zip(coordinates, matrix[1:], strict=True):
            address = b.offset(address, self._dtype, b.binary("mul", coordinate, stride))
        return address

    def _load_packed(self, rows: str, number: Value) -> Value:
        b = self._b
        return access.load_packet(
            b, b.offset(rows, self._dtype, b.binary("mul", number, word(b.width))), self._dtype
        )

    def _get_valid_lanes(self) -> Value:
        return self._b.binary("icmp ult", self._lanes, self._b.convert("trunc", self._column_count, UINT32))

    def _get_indices(self, matrix: _Matrix) -> Value:
        return self._b.binary("mul", self._lanes, self._b.convert("trunc", matrix.column_stride, UINT32))

    def _load_row(self, matrix: _Matrix, address: str) -> Value:
        b, dtype = self._b, self._dtype
        row = b.packet_variable(literal(dtype, 0))
        for is_contiguous in b.either(b.binary("icmp eq", matrix.column_stride, word(1))):
            if not is_contiguous:
                row.set(access.gather(b, address, dtype, self._get_indices(matrix), self._get_valid_lanes()))
                continue
            for is_full in b.either(self._is_full):
                row.set(
                    access.load_packet(b, address, dtype, access.TRUE if is_full else self._get_valid_lanes())
                )
        return row.get()

    def _store_row(self, matrix: _Matrix, address: str, row: Value, may_store_whole: Value) -> None:
        b = self._b
        for is_contiguous in b.either(b.binary("icmp eq", matrix.column_stride, word(1))):
            if not is_contiguous:
                access.scatter(b, address, row, self._get_indices(matrix), self._get_valid_lanes())
                continue
            for is_full in b.either(may_store_whole):  # a masked store is slow on some processors
                access.store_packet(b, address, row, access.TRUE if is_full else self._get_valid_lanes())
