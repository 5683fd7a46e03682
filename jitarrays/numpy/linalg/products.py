"""The products and diagonals that the linear algebra extension has with signatures of its own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitarrays.arrays.errors import OperandError
from jitarrays.numpy import indexing, products
from jitarrays.numpy.contraction import einsum
from jitarrays.numpy.manipulation import matrix_transpose
from jitarrays.numpy.products import cross, tensordot, vecdot
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.tensors.numpy_types import promote_operands

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_transpose",
    "multi_dot",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
]


def matmul(x1: Any, x2: Any, /) -> Any:
    """The matrix product."""
    return get_ufunc("matmul")(x1, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """A diagonal of the matrices in the last two axes."""
    return indexing.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of a diagonal of the matrices in the last two axes."""
    return indexing.trace(x, offset, -2, -1, dtype)


def outer(x1: Any, x2: Any, /) -> Any:
    """The outer product of two vectors."""
    x1, x2 = promote_operands([x1, x2])
    if x1.ndim != 1 or x2.ndim != 1:
        raise OperandError(f"linalg.outer() needs two vectors, not the shapes {x1.shape} and {x2.shape}.")
    return products.outer(x1, x2)


def multi_dot(arrays: Sequence[Any]) -> Any:
    """The product of two or more matrices, in a cheap order. The first and the last may be vectors."""
    tensors = promote_operands(list(arrays))
    count = len(tensors)
    if count < 2 or any(x.ndim != 2 and (x.ndim != 1 or 0 < i < count - 1) for i, x in enumerate(tensors)):
        raise OperandError(f"linalg.multi_dot() cannot multiply the shapes {[x.shape for x in tensors]}.")
    labels = [[i, i + 1] for i in range(count)]
    first, last = labels[0][: tensors[0].ndim - 1], labels[-1][3 - tensors[-1].ndim :]
    labels[0], labels[-1] = [*first, 1], [count - 1, *last]
    return einsum(*[item for pair in zip(tensors, labels, strict=True) for item in pair], first + last)
