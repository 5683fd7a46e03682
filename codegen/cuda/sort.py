"""Sorting: short rows by a bitonic network in shared memory, and long ones by a radix sort.

Both take contiguous rows of unsigned keys. Fused kernels convert other elements to such keys and back.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from codegen.cuda import scan
from codegen.cuda.builder import Builder
from codegen.cuda.device import Grid
from codegen.cuda.function import Function, load_function
from codegen.cuda.launch import DeviceKernel, gather_argument
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.parameters import Parameters
from codegen.cuda.types import get_ptx_type
from codegen.ir.dtypes import BOOL, UINT32, UINT64, DType, to_signed, to_unsigned
from codegen.ir.node import SCALAR, Node, ceil_div, index, make
from codegen.ir.ops import ADD, NE, SELECT, bitcast, cast
from codegen.kernel.kernel import Kernel
from codegen.library.scan import Scan
from codegen.library.sort import Sort
from codegen.lowering.primitives import QUOTIENT
from ptx_templates import indented, macros

_DIGIT_BITS = 8
_BLOCK_THREADS = 1 << _DIGIT_BITS  # the templates give each digit a thread
_KEYS_PER_THREAD = 8
_TILE_SIZE = _BLOCK_THREADS * _KEYS_PER_THREAD

_PARAMETERS = Parameters(
    dict.fromkeys(("source", "result", "offsets"), UINT64)
    | dict.fromkeys(("rows", "length", "tiles_per_row", "shift"), UINT32)
)


def sort_rows(library_call: Sort, size: int, values: Any, outer: int, length: int, inner: int) -> Any:
    """The elements of shape (outer, length, inner), in order along the middle axis."""
    dtype, is_strided = values.dtype, inner > 1
    needs_conversion = library_call.descending or is_strided or dtype is not _get_key_type(dtype)
    if needs_conversion:
        encoder = _get_encoder(dtype, library_call.descending, is_strided)
        (values,) = encoder.launch(size, None, [values], [length, inner])
    sort = _sort_bitonic if length <= _TILE_SIZE else _sort_radix
    values = sort(values, outer * inner, length, 8 * dtype.itemsize)
    if needs_conversion:
        decoder = _get_decoder(dtype, library_call.descending, is_strided)
        (values,) = decoder.launch(size, None, [values], [inner, length])
    return values


def _sort_bitonic(keys: Any, rows: int, length: int, key_bits: int) -> DeviceBuffer:
    """Each block sorts a tile of whole rows, each padded to `1 << shift` keys."""
    result, shift = DeviceBuffer(keys.dtype, keys.size), (length - 1).bit_length()
    grid = Grid(ceil_div(rows, _TILE_SIZE >> shift), _BLOCK_THREADS)
    _get_function("bitonic", keys.dtype).launch(grid, [keys, result, None], [rows, length, 1, shift], result)
    return result


def _sort_radix(keys: Any, rows: int, length: int, key_bits: int) -> DeviceBuffer:
    """For each digit from the lowest: count it in each tile, scan the counts, and move the keys stably."""
    tiles_per_row = ceil_div(length, _TILE_SIZE)
    grid, counts_per_row = Grid(rows * tiles_per_row, _BLOCK_THREADS), tiles_per_row << _DIGIT_BITS
    for shift in range(0, key_bits, _DIGIT_BITS):
        numbers = rows, length, tiles_per_row, shift
        counts = DeviceBuffer(UINT32, rows * counts_per_row)
        _get_function("count_digits", keys.dtype).launch(grid, [keys, counts, None], numbers, counts)
        offsets = scan.scan(Scan(ADD, exclusive=True, reverse=False), counts.size, counts, counts_per_row, 1)
        result = DeviceBuffer(keys.dtype, keys.size)
        _get_function("move_keys", keys.dtype).launch(grid, [keys, result, offsets], numbers, result)
        keys = result
    return keys


@cache
def _get_function(name: str, key_type: DType) -> Function:
    text = getattr(macros("sort"), name)(Builder(), _PARAMETERS, get_ptx_type(key_type), _KEYS_PER_THREAD)
    return load_function(indented(text), _PARAMETERS)


def _get_key_type(dtype: DType) -> DType:
    return UINT64 if dtype.bits == 64 else UINT32


def _load_transposed(dtype: DType, is_strided: bool) -> Node:
    """Each lane's element of argument 0, with the last two axes swapped. The scalars are their lengths."""
    if not is_strided:
        return gather_argument(dtype, 0, index(1))
    last, middle = (make(SCALAR, UINT32, 1, (), i) for i in range(2))
    row = QUOTIENT(index(1), last)
    matrix = QUOTIENT(row, middle)
    return gather_argument(dtype, 0, (matrix * last + index(1) - row * last) * middle + row - matrix * middle)


def _flip_negative(bits: Node) -> Node:
    """Turn sign and magnitude into two's complement order. This is its own inverse."""
    return bits ^ (bits >> bits.dtype.bits - 1 & bits.dtype.limits[1])


@cache
def _get_encoder(dtype: DType, descending: bool, is_strided: bool) -> DeviceKernel:
    """The kernel that gives rows of keys, which compare as the elements do. Every NaN gives the largest."""
    x, word = _load_transposed(dtype, is_strided), to_unsigned(dtype)
    if dtype.is_float:
        x = SELECT(NE(x, x), to_signed(dtype).limits[1], _flip_negative(bitcast(x, to_signed(dtype))))
    key = bitcast(x, word) ^ 1 << dtype.bits - 1 if x.dtype.kind == "i" else cast(x, word)
    stores = (cast(~key if descending else key, _get_key_type(dtype)),)
    return DeviceKernel(Kernel((dtype,), (UINT32,) * 2, (), stores, (), (), ()))


@cache
def _get_decoder(dtype: DType, descending: bool, is_strided: bool) -> DeviceKernel:
    """The inverse of the encoder."""
    key = cast(_load_transposed(_get_key_type(dtype), is_strided), to_unsigned(dtype))
    x = ~key if descending else key
    if dtype.kind in "if":
        x = bitcast(x ^ 1 << dtype.bits - 1, to_signed(dtype))
    if dtype.is_float:
        x = bitcast(_flip_negative(x), dtype)
    stores = (NE(x, 0) if dtype is BOOL else x,)
    return DeviceKernel(Kernel((_get_key_type(dtype),), (UINT32,) * 2, (), stores, (), (), ()))
