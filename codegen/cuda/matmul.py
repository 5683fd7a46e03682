"""Batched matrix products: in tiles, or as a fused reduction where tiles would be mostly empty or too few."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from codegen.cuda import cublas
from codegen.cuda.builder import Builder
from codegen.cuda.device import Grid, get_device
from codegen.cuda.function import Function, load_function
from codegen.cuda.launch import DeviceKernel, gather_argument
from codegen.cuda.memory import DeviceBuffer
from codegen.cuda.parameters import Parameters
from codegen.cuda.types import get_ptx_type, get_register_dtype
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32, UINT64, DType
from codegen.ir.node import MAX_SIZE, SCALAR, ceil_div, index, make
from codegen.ir.ops import ADD, NE, OR, SELECT, cast
from codegen.kernel.kernel import Kernel
from codegen.library.matmul import Matmul, MatmulShape
from codegen.lowering.primitives import QUOTIENT
from ptx_templates import indented, macros

_TILE, _THREADS = 64, 256  # as in the template
_TILE_GAIN = 16  # about how much faster a full tile multiplies than the reduction does

_PARAMETERS = Parameters(
    dict.fromkeys(("a", "b", "result"), UINT64)
    | dict.fromkeys(("rows", "k_size", "columns", "tiles_down", "tiles_across"), UINT32)
)


def multiply_matrices(
    library_call: Matmul, size: int, a: Any, b: Any, batch: int, rows: int, k_size: int, columns: int
) -> DeviceBuffer:
    """The products of the matrices of `a` and `b`."""
    shape = MatmulShape(batch, rows, k_size, columns)
    b = clear_zero_lanes(a, b, shape) if library_call.skips_zero_lanes else b
    library_call = Matmul(library_call.transpose_a, library_call.transpose_b)  # all that selects a kernel
    if cublas.is_preferred(library_call, a.dtype, shape):
        return cublas.multiply_matrices(library_call, a, b, *shape)
    down, across = ceil_div(rows, _TILE), ceil_div(columns, _TILE)
    tiles = batch * down * across
    occupied = max(tiles, get_device().multiprocessors) * _TILE**2
    if size * k_size <= MAX_SIZE and size * _TILE_GAIN < occupied:
        return multiply_by_reduction(library_call, a, b, shape)
    result = DeviceBuffer(a.dtype, size)
    numbers = rows, k_size, columns, down, across
    _get_tiled_function(library_call, a.dtype).launch(Grid(tiles, _THREADS), [a, b, result], numbers, result)
    return result


def clear_zero_lanes(a: Any, b: Any, shape: MatmulShape) -> DeviceBuffer:
    """`b` with 0 at each k where all of `a` is 0, so that a NaN there adds nothing. K is last."""
    finder, clearer = _get_clearing_kernels(a.dtype)
    (is_used,) = finder.launch(a.size, (shape.rows, shape.k_size), [a], ())
    return clearer.launch(b.size, None, [b, is_used], [shape.k_size, shape.columns])[0]


@cache
def _get_clearing_kernels(dtype: DType) -> tuple[DeviceKernel, DeviceKernel]:
    k_size, columns = (make(SCALAR, UINT32, 1, (), i) for i in range(2))
    element, row = gather_argument(dtype, 0, index(1)), QUOTIENT(index(1), k_size)
    is_used = gather_argument(BOOL, 1, (QUOTIENT(row, columns) - row) * k_size + index(1))
    return (
        DeviceKernel(Kernel((dtype,), (), (), (), (NE(element, 0),), ((OR, "columns"),), ())),
        DeviceKernel(Kernel((dtype, BOOL), (UINT32,) * 2, (), (SELECT(is_used, element, 0),), (), (), ())),
    )


def multiply_by_reduction(library_call: Matmul, a: Any, b: Any, shape: MatmulShape) -> DeviceBuffer:
    """The products, with a lane for each term. Lanes run along the axis that is contiguous in `b`."""
    along_rows = library_call.transpose_b or shape.columns == 1
    axis = shape.k_size, 1 if along_rows else shape.columns
    return _get_term_kernel(library_call, a.dtype, along_rows).launch(
        math.prod(shape), axis, [a, b], shape[1:]
    )[0]


@cache
def _get_tiled_function(library_call: Matmul, dtype: DType) -> Function:
    types = get_ptx_type(dtype), get_ptx_type(get_register_dtype(dtype))
    text = macros("product").product(
        Builder(), _PARAMETERS, *types, library_call.transpose_a, library_call.transpose_b
    )
    return load_function(indented(text), _PARAMETERS)


@cache
def _get_term_kernel(library_call: Matmul, dtype: DType, along_rows: bool) -> DeviceKernel:
    rows, k_size, columns = (make(SCALAR, UINT32, 1, (), i) for i in range(3))
    rest, digits = index(1), {}
    for length in (k_size, columns, rows) if along_rows else (columns, k_size, rows):
        quotient = QUOTIENT(rest, length)
        rest, digits[length] = quotient, rest - quotient * length
    matrix, i, k, j = rest, digits[rows], digits[k_size], digits[columns]
    in_a = (matrix * k_size + k) * rows + i if library_call.transpose_a else (matrix * rows + i) * k_size + k
    in_b = (
        (matrix * columns + j) * k_size + k
        if library_call.transpose_b
        else (matrix * k_size + k) * columns + j
    )
    sum_dtype = FLOAT32 if dtype.is_low_precision else dtype
    term = cast(gather_argument(dtype, 0, in_a), sum_dtype) * cast(gather_argument(dtype, 1, in_b), sum_dtype)
    reduction = ADD, "rows" if along_rows else "columns"
    return DeviceKernel(Kernel((dtype, dtype), (UINT32,) * 3, (), (), (term,), (reduction,), ()))
