"""Sums of products, and outer products."""

from __future__ import annotations

from typing import Any

from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.ufuncs import get_ufunc
from jitarrays.tensors import arranging, joining, products
from jitarrays.tensors.numpy_types import promote_operands

__all__ = ["cross", "dot", "inner", "kron", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]

_multiply, _matmul = map(get_ufunc, ("multiply", "matmul"))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or over two axis lists."""
    a, b = promote_operands([a, b])
    return products.tensordot(a, b, axes)


def dot(a: Any, b: Any) -> Any:
    """The sum of products over the last axis of `a` and the second last, or only, axis of `b`."""
    a, b = promote_operands([a, b])
    return a.dot(b)


def vdot(a: Any, b: Any, /) -> Any:
    """The dot product of the flattened operands, of which `a` is conjugated."""
    a, b = promote_operands([a, b])
    return a.conj().ravel().dot(b.ravel())


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The dot products along `axis`, with `x1` conjugated. The other axes broadcast."""
    x1, x2 = (arranging.moveaxis(x, axis, -1) for x in promote_operands([x1, x2]))
    if x1.shape[-1] != x2.shape[-1]:
        raise OperandError(
            f"The operands have the lengths {x1.shape[-1]} and {x2.shape[-1]} along axis {axis}."
        )
    return _matmul(x1.conj()[..., None, :], x2[..., None])[..., 0, 0]


def matvec(x1: Any, x2: Any, /) -> Any:
    """The products of the matrices `x1` and the vectors `x2`."""
    x1, x2 = promote_operands([x1, x2])
    return _matmul(x1, x2[..., None])[..., 0]


def vecmat(x1: Any, x2: Any, /) -> Any:
    """The products of the conjugated vectors `x1` and the matrices `x2`."""
    x1, x2 = promote_operands([x1, x2])
    return _matmul(x1.conj()[..., None, :], x2)[..., 0, :]


def inner(a: Any, b: Any, /) -> Any:
    """The sum of products over the last axes."""
    a, b = promote_operands([a, b])
    return products.tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else _multiply(a, b)


def outer(a: Any, b: Any) -> Any:
    """The outer product of the flattened operands."""
    a, b = promote_operands([a, b])
    return _multiply(a.reshaped((a.size, 1)), b.reshaped((b.size,)))


def kron(a: Any, b: Any) -> Any:
    """The Kronecker product."""
    a, b = promote_operands([a, b])
    a_shape, b_shape = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    blocks = _multiply(
        a.reshaped(tuple(n for length in a_shape for n in (length, 1))),
        b.reshaped(tuple(n for length in b_shape for n in (1, length))),
    )
    return blocks.reshaped(tuple(m * n for m, n in zip(a_shape, b_shape, strict=True)))


def cross(a: Any, b: Any, *, axis: int = -1) -> Any:
    """The cross products of the 3-vectors along `axis`."""
    a, b = (arranging.moveaxis(x, axis, -1) for x in promote_operands([a, b]))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise OperandError(
            f"cross() needs the length 3 along axis {axis}, not {a.shape[-1]} and {b.shape[-1]}."
        )
    components = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return joining.stack(components, axis)
