"""Large factorizations and solves by cuSOLVER and cuBLAS, with the results of `codegen.library.lapack`.

The libraries are column-major, so they see each of our matrices transposed. What is singular, indefinite or
not finite goes to the host, which knows what to return or raise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from codegen.cuda.libraries import create_sample, matches_host, open_library, store_node
from codegen.cuda.memory import DeviceBuffer, copy, copy_into, fill
from codegen.ir import memory
from codegen.ir.dtypes import FLOAT32, INT32, DType
from codegen.ir.node import Node, index, make_buffer_node
from codegen.ir.ops import ADD, EQ, SELECT, cast
from codegen.library import lapack
from codegen.library.lapack import LapackCall
from codegen.runtime.backend import Backend

MIN_LENGTH = 128  # of both axes of the first operand; the host is faster on smaller matrices
_MAX_SIZE = 2**31 - 1
_PLAIN, _TRANSPOSE, _ADJOINT = range(3)  # cublasOperation_t
_LOWER, _UPPER = range(2)  # cublasFillMode_t


class _NeedsHost(ArithmeticError):
    """A matrix is singular, indefinite or not finite, or an iteration did not converge."""


@dataclass(frozen=True)
class _Matrix:
    """A row-major matrix on the GPU, with interleaved complex elements. Its operations are lazy."""

    node: Node
    rows: int
    columns: int
    part_count: int
    backend: Backend

    def wrap(self, buffer: Any, rows: int, columns: int) -> _Matrix:
        """The matrix of this kind at the start of `buffer`."""
        node = memory.view(make_buffer_node(buffer), (rows * columns * self.part_count,), (1,))
        return replace(self, node=node, rows=rows, columns=columns)

    def allocate(self, count: int) -> DeviceBuffer:
        """A buffer for `count` elements of this kind."""
        return DeviceBuffer(self.node.dtype, count * self.part_count)

    def store(self) -> Any:
        """A new buffer with the elements, which a library may overwrite."""
        return copy(store_node(self.node, self.backend))

    def transpose(self) -> _Matrix:
        shape = self.columns, self.rows, self.part_count
        node = memory.view(self.node, shape, (self.part_count, self.columns * self.part_count, 1))
        return replace(self, node=node, rows=self.columns, columns=self.rows)

    def conjugate(self) -> _Matrix:
        is_real = EQ(index(self.node.size) & self.part_count - 1, 0)
        return replace(self, node=SELECT(is_real, self.node, -self.node))

    def get_coordinates(self) -> list[Node]:
        """The row and the column of each float."""
        shape = self.rows, self.columns, self.part_count
        return [memory.strided(shape, strides) for strides in ((1, 0, 0), (0, 1, 0))]

    def keep_lower(self) -> _Matrix:
        row, column = self.get_coordinates()
        return replace(self, node=SELECT(column <= row, self.node, 0))

    def read_diagonal(self) -> Any:
        """The diagonal of a square matrix, on the host."""
        node = memory.view(self.node, (self.rows, self.part_count), ((self.rows + 1) * self.part_count, 1))
        return self.backend.download(store_node(node, self.backend)).view(self.numpy_dtype)

    @property
    def numpy_dtype(self) -> Any:
        return np.result_type(self.node.dtype.numpy, 1j if self.part_count == 2 else 1)

    def call(self, library_name: str, name: str, *arguments: Any) -> Any:
        """Call the function for this kind of element. `name` is that of the real one, without its prefix."""
        library, is_single = open_library(library_name), self.node.dtype is FLOAT32
        assert library
        if self.part_count == 2:
            name = name.replace("orgqr", "ungqr").replace("syevd", "heevd")
        return library.call(("ds", "zc")[self.part_count - 1][is_single] + name, *arguments)

    def solve(self, name: str, *arguments: Any) -> None:
        """Call cuSOLVER, and wait for the status that it writes to its last argument."""
        self.call("cusolverDn", name, *arguments, info := DeviceBuffer(INT32, 1))
        if self.backend.read_element(info, 0):
            raise _NeedsHost

    def solve_with_workspace(self, name: str, *arguments: Any) -> None:
        size = self.call("cusolverDn", f"{name}_buffer_size", *arguments)
        self.solve(name, *arguments, self.allocate(size), size)


def _factor_transpose(a: _Matrix) -> tuple[Any, Any]:
    """The buffers of the LU factors of `a.T`, and of the pivots, which count from 1."""
    n, factors, pivots = a.rows, a.store(), DeviceBuffer(INT32, a.rows)
    workspace = a.allocate(a.call("cusolverDn", "getrf_buffer_size", n, n, factors, n))
    a.solve("getrf", n, n, factors, n, workspace, pivots)
    return factors, pivots


def _factor_lu(a: _Matrix) -> Sequence[Any]:
    factors, pivots = _factor_transpose(a)
    return a.wrap(factors, a.rows, a.rows), a.backend.download(pivots) - 1


def _solve_lu(factors: _Matrix, pivots: _Matrix, b: _Matrix, is_adjoint: bool) -> Sequence[Any]:
    n, count, backend = b.rows, b.columns, b.backend
    if not factors.read_diagonal().all():
        raise _NeedsHost
    row_numbers = store_node(cast(memory.view(pivots.node, (n,), (b.part_count,)), INT32) + 1, backend)
    x = (b.conjugate() if is_adjoint else b).transpose().store()
    b.solve("getrs", _PLAIN if is_adjoint else _TRANSPOSE, n, count, factors.store(), n, row_numbers, x, n)
    solution = b.wrap(x, count, n).transpose()
    return (solution.conjugate() if is_adjoint else solution,)


def _invert(a: _Matrix, raises: bool = True) -> Sequence[Any]:
    n, (factors, pivots) = a.rows, _factor_transpose(a)
    is_one = EQ(*a.get_coordinates()) & EQ(index(a.node.size) & a.part_count - 1, 0)
    x = store_node(cast(is_one, a.node.dtype), a.backend)
    a.solve("getrs", _PLAIN, n, n, factors, n, pivots, x, n)
    return (a.wrap(x, n, n),)


def _compute_log_determinant(a: _Matrix) -> Sequence[Any]:
    factors, pivots = _factor_lu(a)
    signs = np.where(pivots == np.arange(a.rows), 1.0, -1.0)
    return lapack.compute_log_determinant(None, factors.read_diagonal() * signs)


def _compute_determinant(a: _Matrix) -> Sequence[Any]:
    sign, logarithm = _compute_log_determinant(a)
    return (sign * np.exp(logarithm),)


def _solve_triangular(
    a: _Matrix,
    b: _Matrix,
    is_lower: bool,
    is_adjoint: bool = False,
    has_unit_diagonal: bool = False,
    is_right: bool = False,
) -> Sequence[_Matrix]:
    if not (has_unit_diagonal or a.read_diagonal().all()):
        raise _NeedsHost
    options = int(not is_right), _UPPER if is_lower else _LOWER, _ADJOINT * is_adjoint, int(has_unit_diagonal)
    x, one = b.store(), np.ones(1, a.numpy_dtype)
    a.call("cublas", "trsm", *options, b.columns, b.rows, one, a.store(), a.rows, x, b.columns)
    return (b.wrap(x, b.rows, b.columns),)


def _factor_cholesky(a: _Matrix) -> Sequence[Any]:
    a.solve_with_workspace("potrf", _UPPER, a.rows, factor := a.store(), a.rows)
    return (a.wrap(factor, a.rows, a.rows).keep_lower(),)


def _pull_back_cholesky(factor: _Matrix, cotangent: _Matrix) -> Sequence[Any]:
    n, product = factor.rows, factor.allocate(factor.rows**2)
    one, zero = (np.full(1, value, factor.numpy_dtype) for value in (1, 0))
    operands = cotangent.keep_lower().store(), n, factor.store(), n
    factor.call("cublas", "gemm", _PLAIN, _ADJOINT, n, n, n, one, *operands, zero, product, n)
    lower = factor.wrap(product, n, n).keep_lower()
    total = lower.node + lower.transpose().conjugate().node
    inner = replace(lower, node=SELECT(EQ(*lower.get_coordinates()), total * 0.5, total))
    (inner,) = _solve_triangular(factor, inner, True, is_adjoint=True)
    return _solve_triangular(factor, inner, True, is_right=True)


def _factor_qr(a: _Matrix, mode: str) -> Sequence[Any]:
    m, n, rank = a.rows, a.columns, min(a.rows, a.columns)
    width = m if mode == "full" else rank
    columns, scales = fill(a.node.dtype, m * max(n, width) * a.part_count, 0, 4), a.allocate(rank)
    copy_into(columns, 0, a.transpose().store(), 0, a.node.size)
    size = a.call("cusolverDn", "geqrf_buffer_size", m, n, columns, m)
    a.solve("geqrf", m, n, columns, m, scales, a.allocate(size), size)
    r = a.wrap(a.wrap(columns, n, m).keep_lower().transpose().store(), width, n)
    if mode == "r":
        return (r,)
    a.solve_with_workspace("orgqr", m, width, rank, columns, m, scales)
    return a.wrap(columns, width, m).transpose(), r


def _factor_svd(a: _Matrix, full_matrices: bool, needs_vectors: bool = True) -> Sequence[Any]:
    if a.rows > a.columns:  # cuSOLVER takes only tall matrices, which are our wide ones
        u, values, vh = _factor_svd(a.transpose(), full_matrices, needs_vectors)
        return vh.transpose(), values, u.transpose()
    m, n = a.columns, a.rows
    width, job = m if full_matrices else n, ord("N" if not needs_vectors else "A" if full_matrices else "S")
    values, residuals = (DeviceBuffer(a.node.dtype, n) for _ in range(2))
    vh, u, size = a.allocate(m * width), a.allocate(n * n), a.call("cusolverDn", "gesvd_buffer_size", m, n)
    a.solve("gesvd", job, job, m, n, a.store(), m, values, vh, m, u, n, a.allocate(size), size, residuals)
    return a.wrap(u, n, n), a.backend.download(values), a.wrap(vh, width, m)


def _factor_eigh(a: _Matrix, needs_vectors: bool) -> Sequence[Any]:
    n, vectors, values = a.rows, a.store(), DeviceBuffer(a.node.dtype, a.rows)
    a.solve_with_workspace("syevd", int(needs_vectors), _UPPER, n, vectors, n, values)
    return a.backend.download(values), a.wrap(vectors, n, n).transpose().conjugate()


# Each takes matrices and the options, and gives matrices, or small results as NumPy arrays.
_DRIVERS: dict[Callable[..., Any], Callable[..., Sequence[Any]]] = {
    lapack.factor_lu: _factor_lu,
    lapack.solve_lu: _solve_lu,
    lapack.invert: _invert,
    lapack.compute_determinant: _compute_determinant,
    lapack.compute_log_determinant: _compute_log_determinant,
    lapack.solve_triangular: _solve_triangular,
    lapack.factor_cholesky: _factor_cholesky,
    lapack.pull_back_cholesky: _pull_back_cholesky,
    lapack.factor_qr: _factor_qr,
    lapack.factor_svd: _factor_svd,
    lapack.compute_singular_values: lambda a: _factor_svd(a, False, False)[1:],
    lapack.factor_eigh: _factor_eigh,
}


def factor(backend: Backend, library_call: LapackCall, *operands: Any) -> Any:
    """The records, or None if the host should compute them."""
    shapes = (*library_call.operand_shapes, *library_call.result_shapes)
    is_large = min(shapes[0]) >= MIN_LENGTH and max(rows * columns for rows, columns in shapes) <= _MAX_SIZE
    if (
        is_large
        and library_call.driver in _DRIVERS
        and is_usable(backend, _shrink(library_call), operands[0].dtype)
    ):
        with suppress(_NeedsHost):
            return _compute_records(backend, library_call, *operands)
    return None


def _compute_records(backend: Backend, library_call: LapackCall, *operands: Any) -> DeviceBuffer:
    *arrays, batch_size = operands
    dtype, part_count, start = arrays[0].dtype, 1 + library_call.is_complex, 0
    _require_finite(backend, arrays)
    records = DeviceBuffer(dtype, batch_size * library_call.record_size)
    for i in range(batch_size):
        matrices = []
        for array, (rows, columns) in zip(arrays, library_call.operand_shapes, strict=True):
            size = rows * columns * part_count
            node = memory.view(make_buffer_node(array), (size,), (1,), i * size % array.size)
            matrices.append(_Matrix(node, rows, columns, part_count, backend))
        with np.errstate(all="ignore"):
            for result in _DRIVERS[library_call.driver](*matrices, *library_call.options)[
                : len(library_call.result_shapes)
            ]:
                if isinstance(result, _Matrix):
                    buffer = store_node(result.node, backend)
                else:
                    buffer = backend.upload(
                        np.array(result, matrices[0].numpy_dtype, ndmin=1).view(dtype.numpy), dtype
                    )
                copy_into(records, start, buffer, 0, buffer.size)
                start += buffer.size
    return records


def _require_finite(backend: Backend, arrays: Sequence[Any]) -> None:
    """Reading the sums also raises the deferred errors of `arrays`."""
    for array in arrays:
        if backend.read_element(store_node(memory.reduce(ADD, make_buffer_node(array) * 0), backend), 0) != 0:
            raise _NeedsHost


def _shrink(library_call: LapackCall) -> LapackCall:
    """The same call on small matrices. Their lengths compare as those of `library_call` do."""
    lengths = sorted({1, *(x for shape in library_call.operand_shapes for x in shape)})
    small = {length: 2 * rank + 1 + 2 * bool(rank) for rank, length in enumerate(lengths)}
    operand_shapes, result_shapes = (
        tuple((small[rows], small[columns]) for rows, columns in shapes)
        for shapes in (library_call.operand_shapes, library_call.result_shapes)
    )
    return replace(library_call, operand_shapes=operand_shapes, result_shapes=result_shapes, origin="")


@cache
def is_usable(backend: Backend, library_call: LapackCall, dtype: DType) -> bool:
    """Whether the libraries are installed, and get a sample of this small call right."""
    samples = [
        create_sample(rows * columns * (1 + library_call.is_complex), dtype, 200 * i).reshape(
            rows, columns, -1
        )
        for i, (rows, columns) in enumerate(library_call.operand_shapes)
    ]
    rank = min(library_call.operand_shapes[0])
    diagonal = samples[0][range(rank), range(rank)]
    if library_call.driver is not lapack.factor_lu:  # well conditioned, and if it is Hermitian, definite
        samples[0][range(rank), range(rank)] = (diagonal + 2 * rank) * np.array([1, 0])[: diagonal.shape[1]]
    if library_call.driver is lapack.solve_lu:
        samples[1][:] = np.array([rank - 1, 0])[: diagonal.shape[1]]  # the pivots
    run, normalize = partial(_compute_records, backend, library_call), partial(_remove_signs, library_call)
    return matches_host("cusolverDn", library_call, run, [x.ravel() for x in samples], dtype, [1], normalize)


def _remove_signs(library_call: LapackCall, record: Any) -> Any:
    """What a record holds, less the sign or phase of each basis vector, which LAPACK leaves open."""
    elements = record.view(np.result_type(record, 1j)) if library_call.is_complex else record
    ends = np.cumsum([rows * columns for rows, columns in library_call.result_shapes])
    results = [
        x.reshape(shape)
        for x, shape in zip(np.split(elements, ends), library_call.result_shapes, strict=False)
    ]
    if library_call.driver is lapack.factor_eigh and len(results) == 2:
        results.append(results[1].conj().T)
    elif library_call.driver is lapack.factor_svd:
        results[:2] = results[1], results[0]
    elif library_call.driver is lapack.factor_qr:
        return np.append(abs(results[-1]), results[0] @ results[-1] if len(results) == 2 else [])
    else:
        return elements
    values, left, right = results
    return np.append(values, left[:, : values.size] * values @ right[: values.size])
