"""Large floating-point matrix products by cuBLAS."""

from __future__ import annotations

from functools import cache, partial
from typing import Any

import numpy as np

from codegen.cuda.libraries import create_sample, matches_host, open_library
from codegen.cuda.memory import DeviceBuffer
from codegen.ir.dtypes import FLOAT32, FLOAT64, DType
from codegen.library.matmul import Matmul, MatmulShape

_FUNCTIONS = {FLOAT32: "sgemm_strided_batched", FLOAT64: "dgemm_strided_batched"}
# Smaller products take a few microseconds either way, and our own kernels can be part of a CUDA graph.
MIN_MULTIPLICATIONS = 1 << 27
_MAX_EXTENT = 2**31 - 1


def is_preferred(library_call: Matmul, dtype: DType, shape: MatmulShape) -> bool:
    """Whether cuBLAS is installed, and worth calling for these products."""
    batch, rows, k_size, columns = shape
    is_large = batch * rows * k_size * columns >= MIN_MULTIPLICATIONS and max(shape) <= _MAX_EXTENT
    return is_large and dtype in _FUNCTIONS and is_usable(library_call, dtype)


@cache
def is_usable(library_call: Matmul, dtype: DType) -> bool:
    """Whether cuBLAS is installed, and gets a sample of these products right."""
    samples = create_sample(2 * 3 * 5, dtype, 0), create_sample(2 * 5 * 7, dtype, 50)
    return matches_host(
        "cublas", library_call, partial(multiply_matrices, library_call), samples, dtype, (2, 3, 5, 7)
    )


def multiply_matrices(
    library_call: Matmul, a: Any, b: Any, batch: int, rows: int, k_size: int, columns: int
) -> DeviceBuffer:
    """cuBLAS is column-major, so it sees each matrix transposed, and computes `result.T = b.T @ a.T`."""
    library, result = open_library("cublas"), DeviceBuffer(a.dtype, batch * rows * columns)
    assert library
    library.call(
        _FUNCTIONS[a.dtype],
        *(int(library_call.transpose_b), int(library_call.transpose_a)),
        *(columns, rows, k_size, np.ones(1, a.dtype.numpy)),
        *(b, k_size if library_call.transpose_b else columns, k_size * columns),
        *(a, rows if library_call.transpose_a else k_size, rows * k_size),
        *(np.zeros(1, a.dtype.numpy), result, columns, rows * columns, batch),
    )
    return result
