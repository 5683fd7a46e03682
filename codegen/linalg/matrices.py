"""Batches of matrices in two representations, with the operations that derivative rules need."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

from codegen.ir import memory
from codegen.ir.dtypes import INT32, DType
from codegen.ir.node import Node, constant
from codegen.ir.ops import ADD, EQ, SELECT, broadcast, cast
from codegen.library.matmul import Matmul, MatmulShape
from codegen.linalg.numbers import ZERO, Number, sum_products


@dataclass(frozen=True, eq=False)
class Matrices(ABC):
    """Matrices of one `shape`. `+`, `-` and `*` are elementwise, and broadcast rows and columns."""

    numbers: Sequence[Number]
    shape: tuple[int, int]
    dtype: DType  # of one part

    @abstractmethod
    def combine(self, function: Callable[..., Number], *others: Self) -> Self:
        """`function` of the corresponding elements of these matrices and of `others`."""

    @property
    @abstractmethod
    def T(self) -> Self:
        """The transposes."""

    @abstractmethod
    def __matmul__(self, other: Self) -> Self: ...

    @abstractmethod
    def keep_band(self, first: float, last: float) -> Self:
        """These with zeros outside the diagonals from `first` to `last`, of which the main one is 0."""

    @abstractmethod
    def get_diagonal(self) -> Self:
        """The diagonals of square matrices, as rows."""

    @abstractmethod
    def get_columns(self, start: int, stop: int) -> Self:
        """A range of columns."""

    @abstractmethod
    def pad_columns(self, start: int, column_count: int) -> Self:
        """Matrices of `column_count` columns: these from the column `start`, and zeros elsewhere."""

    @property
    def is_complex(self) -> bool:
        """Whether any element has an imaginary part."""
        return any(number.im for number in self.numbers)

    def map(self, function: Callable[[Number], Number]) -> Self:
        """`function` of each element."""
        return replace(self, numbers=[function(number) for number in self.numbers])

    @property
    def H(self) -> Self:
        """The conjugate transposes."""
        return self.T.map(Number.conjugate)

    def get_real(self) -> Self:
        """The real parts."""
        return self.map(Number.get_real)

    def keep_lower(self, offset: int = 0) -> Self:
        """These with zeros above the diagonal `offset`."""
        return self.keep_band(-math.inf, offset)

    def keep_upper(self, offset: int = 0) -> Self:
        """These with zeros below the diagonal `offset`."""
        return self.keep_band(offset, math.inf)

    def mirror_lower(self) -> Self:
        """The Hermitian matrices with the lower triangles of these."""
        below = self.keep_lower(-1)
        return below + below.H + self.get_real().keep_band(0, 0)

    def halve_triangle(self) -> Self:
        """The lower triangular `x` for which `x + x.H` are these Hermitian matrices."""
        return self.keep_lower(-1) + self.get_real().keep_band(0, 0) * 0.5

    def __add__(self, other: Self) -> Self:
        return self.combine(Number.__add__, other)

    def __sub__(self, other: Self) -> Self:
        return self.combine(Number.__sub__, other)

    def __neg__(self) -> Self:
        return self.map(Number.__neg__)

    def __mul__(self, other: Self | float) -> Self:
        if isinstance(other, Matrices):
            return self.combine(Number.__mul__, other)
        return self.map(lambda number: number * other)


def _get_common_shape(operands: Sequence[Matrices]) -> Any:
    lengths = zip(*(x.shape for x in operands), strict=True)
    return tuple(next((n for n in axis if n != 1), 1) for axis in lengths)


@dataclass(frozen=True, eq=False)
class Unrolled(Matrices):
    """One matrix in each lane. `numbers` are its elements in C order."""

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Number]], column_count: int, dtype: DType) -> Self:
        """The matrices with these rows."""
        return cls([number for row in rows for number in row], (len(rows), column_count), dtype)

    def get_rows(self) -> list[list[Number]]:
        """The elements, in new lists."""
        rows, columns = self.shape
        return [list(self.numbers[i * columns : (i + 1) * columns]) for i in range(rows)]

    def __getitem__(self, index: tuple[int, int]) -> Number:
        rows, columns = self.shape
        return self.numbers[index[0] % rows * columns + index[1] % columns]  # an axis of length 1 broadcasts

    def _generate(self, shape: tuple[int, int], get_element: Callable[[int, int], Number]) -> Self:
        return replace(self, numbers=[get_element(*x) for x in product(*map(range, shape))], shape=shape)

    def combine(self, function: Callable[..., Number], *others: Self) -> Self:
        operands = self, *others
        return self._generate(
            _get_common_shape(operands), lambda i, j: function(*[x[i, j] for x in operands])
        )

    @property
    def T(self) -> Self:
        return self._generate(self.shape[::-1], lambda i, j: self[j, i])

    def __matmul__(self, other: Self) -> Self:
        rows, columns = self.get_rows(), other.T.get_rows()
        return self._generate((len(rows), len(columns)), lambda i, j: sum_products(rows[i], columns[j]))

    def keep_band(self, first: float, last: float) -> Self:
        return self._generate(self.shape, lambda i, j: self[i, j] if first <= j - i <= last else ZERO)

    def get_diagonal(self) -> Self:
        return self._generate((1, self.shape[1]), lambda _, j: self[j, j])

    def get_columns(self, start: int, stop: int) -> Self:
        return self._generate((self.shape[0], stop - start), lambda i, j: self[i, start + j])

    def pad_columns(self, start: int, column_count: int) -> Self:
        rows, columns = self.shape
        return self._generate(
            (rows, column_count), lambda i, j: self[i, j - start] if 0 <= j - start < columns else ZERO
        )


@dataclass(frozen=True, eq=False)
class Dense(Matrices):
    """`batch_size` matrices in one array, which is the only item of `numbers`. None of the lengths is 0."""

    batch_size: int
    is_transposed: bool = False  # each matrix is stored in column-major order

    @property
    def size(self) -> int:
        """The number of elements."""
        return self.batch_size * math.prod(self.shape)

    def _get_strides(self) -> tuple[int, int]:
        rows, columns = self.shape
        return (1, rows) if self.is_transposed else (columns, 1)

    def _view(self, shape: tuple[int, int], strides: Sequence[int], offset: int = 0) -> Self:
        layout = (self.batch_size, *shape), (math.prod(self.shape), *strides), offset
        number = self.numbers[0].map(lambda part: memory.view(broadcast(part, self.size), *layout))
        return replace(self, numbers=[number], shape=shape, is_transposed=False)

    def get_elements(self, shape: tuple[int, int] | None = None) -> Number:
        """The elements in C order, broadcast to `shape`."""
        strides = [stride * (n > 1) for n, stride in zip(self.shape, self._get_strides(), strict=True)]
        return self._view(shape or self.shape, strides).numbers[0]

    def combine(self, function: Callable[..., Number], *others: Self) -> Self:
        operands = self, *others
        shape = _get_common_shape(operands)
        if all(x.is_transposed for x in operands):
            return self.T.combine(function, *[x.T for x in others]).T
        number = function(*[x.get_elements(shape) for x in operands])
        return replace(self, numbers=[number], shape=shape, is_transposed=False)

    @property
    def T(self) -> Self:
        return replace(self, shape=self.shape[::-1], is_transposed=not self.is_transposed)

    def __matmul__(self, other: Self) -> Self:
        shape = MatmulShape(self.batch_size, *self.shape, other.shape[1])
        library_call = Matmul(self.is_transposed, other.is_transposed)
        if shape.k_size == 1:  # an outer product fuses with its users
            return self * other

        def multiply(a: Node | None, b: Node | None) -> Node | None:
            return a and b and library_call.make_node(a, b, shape)

        (a,), (b,) = self.numbers, other.numbers
        number = Number(multiply(a.re, b.re), multiply(a.re, b.im))
        number += Number(multiply(a.im and -a.im, b.im), multiply(a.im, b.re))
        return replace(self, numbers=[number], shape=(shape.rows, shape.columns), is_transposed=False)

    def keep_band(self, first: float, last: float) -> Self:
        if self.is_transposed:
            return self.T.keep_band(-last, -first).T
        shape = self.batch_size, *self.shape
        row, column = (cast(memory.strided(shape, strides), INT32) for strides in ((0, 1, 0), (0, 0, 1)))
        offset = column - row
        mask = (
            EQ(offset, first) if first == last else offset <= last if first == -math.inf else offset >= first
        )
        return self.map(lambda number: number.map(lambda part: SELECT(mask, part, 0)))

    def get_diagonal(self) -> Self:
        return self._view((1, self.shape[1]), (0, self.shape[1] + 1))

    def get_columns(self, start: int, stop: int) -> Self:
        if stop - start == self.shape[1]:
            return self
        strides = self._get_strides()
        return self._view((self.shape[0], stop - start), strides, start * strides[1])

    def pad_columns(self, start: int, column_count: int) -> Self:
        rows, columns = self.shape
        if columns == column_count:
            return self
        indices = memory.strided((self.batch_size * rows, columns), (column_count, 1), start)
        zeros = constant(self.dtype, 0, self.batch_size * rows * column_count)
        number = self.get_elements().map(lambda part: memory.scatter(zeros, part, indices, unique=True))
        return replace(self, numbers=[number], shape=(rows, column_count), is_transposed=False)

    def sum_elements(self) -> Self:
        """The sum of each matrix, as a 1 x 1 matrix."""
        shape = self.batch_size, math.prod(self.shape), 1
        number = self.numbers[0].map(lambda part: memory.reduce(ADD, broadcast(part, self.size), shape))
        return replace(self, numbers=[number], shape=(1, 1), is_transposed=False)
