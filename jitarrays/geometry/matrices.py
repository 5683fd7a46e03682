"""Small square matrices, one in each lane."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import chain
from typing import Any

from codegen.transforms.composition import composite
from jitarrays.arrays.base import Algebra, ArrayBase, Nested, class_of, get_retyped_class
from jitarrays.arrays.complex_numbers import apply_scaling, is_real, specialize_scaling
from jitarrays.arrays.construction import to_plain_data
from jitarrays.arrays.constructor_paths import construct_from_elements
from jitarrays.arrays.descriptor import DYNAMIC, MATRIX, VECTOR, Descriptor, choose_axis
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.operators import add, define_operator, divide, fma, multiply
from jitarrays.arrays.parts import apply_polynomial, dot_product, sum_of_products
from jitarrays.arrays.precision import call_in_float32, is_low_precision
from jitarrays.arrays.promotion import category, holds_arrays, promote
from jitarrays.operations.arithmetic import rcp
from jitarrays.operations.creation import full, ones
from jitarrays.operations.elementary import root_of_squares
from jitarrays.operations.sizes import shape
from jitarrays.operations.vectors import dot

Rows = Sequence[Sequence[Any]]


class Matrix(Algebra, kind=MATRIX):
    """A square matrix in each lane, as a vector of rows."""

    __slots__ = ()

    def __init__(self, *values: Any, flip_axes: bool = False) -> None:
        """From its rows, all elements row by row, a multiple of the identity, or a matrix of any size.

        A larger matrix is cropped, and a smaller one extended by the identity.
        """
        n = self.descriptor.shape[0]
        if len(values) == n * n > 1:
            if not flip_axes and (matrix := construct_from_elements(type(self), values)) is not None:
                self.components = matrix.components
                return
            values = tuple(values[i : i + n] for i in range(0, n * n, n))
        elif len(values) == 1 and isinstance(other := values[0], Matrix) and len(other) != n:
            values = tuple(
                [other[i][j] if max(i, j) < len(other) else float(i == j) for j in range(n)] for i in range(n)
            )
        super().__init__(*values, flip_axes=flip_axes)

    @classmethod
    def unit(cls, value: Any) -> list[Any]:
        """The rows of a multiple of the identity."""
        return _make_diagonal_rows([value] * cls.descriptor.shape[0])

    @classmethod
    def map(cls, function: Elementwise, operands: Sequence[Any]) -> Any:
        """Apply `function` element by element. A number stands for a multiple of the identity."""
        aligned = [*operands[: function.masks], *map(cls, operands[function.masks :])]
        result = class_of(cls.descriptor.with_shape(cls.descriptor.shape)).map(function, aligned)
        return get_retyped_class(cls, result.dtype).of(result.components)

    @property
    def T(self) -> Any:
        """The transpose."""
        return _transpositions[type(self),](self)

    mT = T


@operation
def _transpose(matrix: Matrix) -> Any:
    return type(matrix)(_transpose_rows(matrix))


def _get_rows(matrix: Nested) -> Rows:
    return [row.components for row in matrix.components]


def _transpose_rows(rows: Any) -> list[Any]:
    return list(zip(*rows, strict=True))


_transpose.specialize("matrix -> matrix", _transpose_rows)
_transpositions = _transpose.table


def _make_diagonal_rows(values: Sequence[Any]) -> list[Any]:
    return [[value if i == j else 0 for j in range(len(values))] for i, value in enumerate(values)]


def as_matrix(value: Any, *sizes: int) -> Any:
    """A matrix, or a square nested array of floats as one. With `sizes`, it must have one of them."""
    own = value.descriptor if isinstance(value, Nested) else None
    if own and own.dtype.is_float and own.shape[1:2] == own.shape[:1] != (DYNAMIC,):
        if sizes and own.shape[0] not in sizes:
            listed = " or ".join(f"{n} x {n}" for n in sizes)
            raise OperandError(f"Expected a {listed} matrix, not a {get_type_name(type(value))}.")
        return value if own.kind is MATRIX else class_of(own._replace(kind=MATRIX))(value)
    raise OperandError(f"Expected a matrix such as Matrix3f, not a {get_type_name(type(value))}.")


def _convert_factor(joined: Descriptor, value: Any) -> Any:
    """An operand of a product in the class `joined`, or as a vector of its variant. It may be no copy."""
    own = holds_arrays(value)
    axes = own.shape if own else shape(value)[: len(joined.shape)]
    if (own and own.kind is MATRIX) or (len(axes) >= len(joined.shape) and axes[1] == joined.shape[1]):
        cls = class_of(joined)
    else:
        cls = class_of(joined.with_shape((joined.shape[0], *(axes[1:] if own else ()))))
    return value if type(value) is cls else cls(value)


def _multiply_rows(rows: Rows, vector: Sequence[Any]) -> list[Any]:
    return [dot_product(*row, *vector) for row in rows]


def _compute_dot_products(n: int, *parts: Any) -> list[Any]:
    """The dot products of the first `n` parts with each further `n`."""
    return _multiply_rows([parts[i : i + n] for i in range(n, len(parts), n)], parts[:n])


@multiply.override(MATRIX)
def _multiply(cls: Any, x: Any, y: Any) -> Any:
    if is_real(x) or is_real(y):
        return apply_scaling(cls, multiply, *((y, x) if is_real(x) else (x, y)))
    x, y = _convert_factor(cls.descriptor, x), _convert_factor(cls.descriptor, y)
    if not isinstance(x, Matrix) and not isinstance(y, Matrix):
        return multiply(x, y)
    matrix, other = (y, x) if isinstance(y, Matrix) else (x, y)
    lines = list(chain.from_iterable(_transpose_rows(_get_rows(y)) if matrix is y else _get_rows(x)))

    def times(vector: Any) -> Any:
        result = type(vector) if type(vector) is cls.value_type else class_of(promote([vector, matrix[0]]))
        return apply_polynomial(
            partial(_compute_dot_products, len(vector.components)), result, vector.components + lines
        )

    return cls.of(list(map(times, other))) if isinstance(other, Matrix) else times(other)


@fma.override(MATRIX)
def _fma(cls: Any, x: Any, y: Any, z: Any) -> Any:
    return add(multiply(x, y), z)


@divide.override(MATRIX)
def _divide(cls: Any, x: Any, y: Any) -> Any:
    return apply_scaling(cls, divide, x, y) if is_real(y) else multiply(x, inverse(cls(y)))


@operation
def matmul(A: Any, B: Any, At: bool = False, Bt: bool = False) -> Any:
    """`A @ B`, with `At` and `Bt` transposing an operand first.

    Matrices multiply matrices and vectors, and two vectors give their dot product. Tensors follow NumPy:
    their last two axes are matrices, and the others broadcast.
    """
    A, B = _to_matrix_if_square(A), _to_matrix_if_square(B)
    if not isinstance(A, Matrix) and not isinstance(B, Matrix):
        if isinstance(B, Nested) and _is_host_matrix(A):
            return _apply_host_matrix(A, B, transpose=At)
        if isinstance(A, Nested) and _is_host_matrix(B):
            return _apply_host_matrix(B, A, transpose=not Bt)
        return multiply(A, B) if category(type(A)) or category(type(B)) else dot(A, B)
    return multiply(A.T if At and isinstance(A, Matrix) else A, B.T if Bt and isinstance(B, Matrix) else B)


def _is_host_matrix(value: Any) -> bool:
    """Whether `value` is an ndarray or a nested sequence of numbers with two axes."""
    return not holds_arrays(value) and len(shape(value)) == 2


def _apply_host_matrix(matrix: Any, vector: Any, transpose: bool) -> Any:
    """`matrix @ vector` in each lane. The matrix need not be square."""
    data = to_plain_data(matrix).T if transpose else to_plain_data(matrix)
    if data.shape[1] != len(vector):
        raise OperandError(
            f"Incompatible arguments. A matrix of shape {shape(matrix)} does not multiply "
            f"a vector of {len(vector)} components from this side."
        )
    descriptor = promote([vector, matrix])
    vector = class_of(descriptor.with_shape(descriptor.shape))(vector)
    result_class = class_of(descriptor.with_shape((choose_axis(len(data)), *descriptor.shape[1:])))
    return result_class([dot(row, vector) for row in data.tolist()])


def _to_matrix_if_square(value: Any) -> Any:
    if isinstance(value, Matrix):
        return value
    axes = value.descriptor.shape if isinstance(value, Nested) and value.dtype.is_float else ()
    return as_matrix(value) if len(axes) == 2 and axes[0] == axes[1] != DYNAMIC else value


for _function in multiply, matmul:
    _function.specialize(
        "matrix matrix -> matrix", lambda a, b: [_multiply_rows(_transpose_rows(b), x) for x in a]
    )
    _function.specialize("matrix vector -> vector", _multiply_rows)
    _function.specialize("vector matrix -> vector", lambda x, b: _multiply_rows(_transpose_rows(b), x))
specialize_scaling("matrix")
define_operator("matmul", matmul.table)


def _compute_minor(m: Rows, rows: tuple[int, ...], columns: tuple[int, ...], cache: dict[Any, Any]) -> Any:
    """The determinant of some rows and columns, expanded along the first row. `cache` shares the work."""
    if not rows:
        return 1.0
    if len(rows) == 1:
        return m[rows[0]][columns[0]]
    if (rows, columns) not in cache:
        total = None
        for k, column in enumerate(columns):
            term = m[rows[0]][column] * _compute_minor(m, rows[1:], columns[:k] + columns[k + 1 :], cache)
            total = term if total is None else total - term if k % 2 else total + term
        cache[rows, columns] = total
    return cache[rows, columns]


@composite("det")
def _compute_determinant(*elements: Any) -> Any:
    """The determinant of the matrix with `elements`, row by row."""
    size = math.isqrt(len(elements))
    indices = tuple(range(size))
    return _compute_minor([elements[i * size : (i + 1) * size] for i in indices], indices, indices, {})


def _invert(rows: Rows, reciprocal: Callable[[Any], Any]) -> list[list[Any]]:
    """The rows of the inverse, with one division. The compiler merges the minors that determinants share."""
    indices = range(len(rows))
    scale = reciprocal(_compute_determinant(*chain.from_iterable(rows)))
    signed_scales = scale, -scale

    def compute_element(row: int, column: int) -> Any:
        elements = [rows[i][j] for i in indices if i != column for j in indices if j != row]
        return _compute_determinant(*elements) * signed_scales[(row + column) % 2] if elements else scale

    return [[compute_element(i, j) for j in indices] for i in indices]


@operation
def det(matrix: Any, /) -> Any:
    """The determinant."""
    if is_low_precision(matrix):
        return call_in_float32(det, matrix)
    return +_compute_determinant(*chain.from_iterable(_get_rows(as_matrix(matrix))))


@operation
def inverse(value: Any, /) -> Any:
    """The inverse of a matrix, which is infinite or NaN if there is none; `rcp` of anything else."""
    if not isinstance(value, Matrix):
        return rcp(value)
    if is_low_precision(value):
        return call_in_float32(inverse, value)
    return type(value)(_invert(_get_rows(value), rcp))


det.specialize("matrix -> real", lambda rows: _compute_determinant(*chain.from_iterable(rows)))
for _inversion in inverse, rcp:
    _inversion.specialize("matrix -> matrix", lambda rows: _invert(rows, lambda x: 1 / x))


@operation
def diag(value: Any, /) -> Any:
    """The diagonal of a matrix as a vector, or the diagonal matrix of a vector."""
    own = value.descriptor if isinstance(value, ArrayBase) else promote([value])
    if own.kind is MATRIX:
        return value.value_type([row[i] for i, row in enumerate(value)])
    if own.kind is not VECTOR or not own.dtype.is_float or not own.shape or not 0 < len(value) <= 4:
        raise OperandError(
            f"Expected a matrix, or a vector of up to 4 floats, not a {get_type_name(type(value))}."
        )
    n = len(value)
    return class_of(own._replace(kind=MATRIX, shape=(n, n, *own.shape[1:])))(_make_diagonal_rows(value))


@operation
def trace(matrix: Any, /) -> Any:
    """The sum of the diagonal."""
    return reduce(operator.add, diag(as_matrix(matrix)))


trace.specialize("matrix -> real", lambda rows: reduce(operator.add, [row[i] for i, row in enumerate(rows)]))


@operation
def frob(matrix: Any, /) -> Any:
    """The Frobenius norm: the square root of the sum of the squares of all elements."""
    if is_low_precision(matrix):
        return call_in_float32(frob, matrix)
    components = [component for row in as_matrix(matrix) for component in row]
    return root_of_squares(sum_of_products(components, components))


@operation
def identity(dtype: Any, size: int = 1) -> Any:
    """What multiplication ignores: the identity matrix, the quaternion or complex 1, and otherwise ones."""
    is_algebra = isinstance(dtype, type) and issubclass(dtype, Algebra)
    return full(dtype, dtype(1), size) if is_algebra else ones(dtype, size)
