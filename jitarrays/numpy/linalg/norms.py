"""Norms of vectors and matrices."""

from __future__ import annotations

import math
from typing import Any

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.errors import OperandError
from jitarrays.autodiff.gradients import grad_enabled
from jitarrays.numpy import reductions
from jitarrays.numpy.creation import eye
from jitarrays.numpy.elementwise import where
from jitarrays.numpy.linalg.factorizations import svdvals
from jitarrays.numpy.linalg.layouts import ShapeError, reject_lanes, require_matrices
from jitarrays.numpy.linalg.solves import inv, slogdet
from jitarrays.operations import vectors
from jitarrays.tensors.arranging import moveaxis
from jitarrays.tensors.numpy_types import cast_to_inexact
from jitarrays.tensors.reductions import get_reduced_axes, get_reduced_shape
from jitarrays.tensors.shapes import resolve_axes

__all__ = ["cond", "matrix_norm", "norm", "vector_norm"]


def _reduce_extreme(magnitudes: Any, axis: Any, keepdims: bool, is_maximum: bool) -> Any:
    if is_maximum:
        return reductions.max(magnitudes, axis, keepdims=keepdims, initial=None if magnitudes.size else 0)
    return magnitudes.min(axis, keepdims=keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    """The `ord`-norm of the elements along `axis`, by default of all."""
    x = cast_to_inexact(x)
    if isinstance(ord, str):
        raise OperandError(f"The ord of a vector norm must be a number, not {ord!r}.")
    is_tracked = isinstance(ord, ArrayBase) and grad_enabled(ord)  # so it must take the general formula
    if ord is None or (ord == 2 and not is_tracked):
        return vectors.norm(x, axis, None, keepdims)
    magnitudes = abs(x)
    if math.isinf(ord):
        return _reduce_extreme(magnitudes, axis, keepdims, ord > 0)
    if ord == 0 or (ord == 1 and not is_tracked):
        return (magnitudes if ord else (x != 0).astype(magnitudes.dtype)).sum(axis, keepdims=keepdims)
    exponent = ord if is_tracked else float(ord)
    total = (magnitudes**exponent).sum(axis, keepdims=keepdims)
    if ord < 1:
        return total ** (1 / exponent)
    return where(total == 0, 0, where(total == 0, 1, total) ** (1 / exponent))  # with the gradient 0 at 0


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or inf with either sign."""
    x = require_matrices("matrix_norm", cast_to_inexact(reject_lanes("matrix_norm", x)))
    if ord in (None, "fro", "f"):
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = svdvals(x).sum(-1)
    elif not isinstance(ord, str) and abs(ord) in (1, 2, math.inf):
        terms = svdvals(x) if abs(ord) == 2 else abs(x).sum(-2 if abs(ord) == 1 else -1)
        result = _reduce_extreme(terms, -1, False, ord > 0)
    else:
        raise OperandError(
            f"The ord of a matrix norm must be 'fro', 'nuc', or +-1, +-2 or +-inf, not {ord!r}."
        )
    return result.reshaped((*result.shape, 1, 1)) if keepdims else result


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """A vector norm along one axis or a matrix norm along two. By default, the 2-norm of all elements."""
    x = cast_to_inexact(x)
    axes = tuple(range(x.ndim)) if axis is None else resolve_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise OperandError(f"linalg.norm() with ord={ord!r} needs one or two axes, not {len(axes)}.")
    result = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return result.reshaped(get_reduced_shape(x.shape, get_reduced_axes(x, axes), keepdims))


def cond(x: Any, p: Any = None) -> Any:
    """The condition number in the matrix norm `p`, by default the 2-norm. It is inf if `x` is singular."""
    x = cast_to_inexact(reject_lanes("cond", x))
    require_matrices("cond", x, is_square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise ShapeError(f"linalg.cond() is undefined for empty matrices, and x has the shape {x.shape}.")
    if p in (None, 2, -2):
        values = svdvals(x)
        largest, smallest = values[..., 0], values[..., -1]
        return where(largest == 0, math.inf, smallest / largest if p == -2 else largest / smallest)
    is_singular = slogdet(x).sign == 0
    regular = where(is_singular[..., None, None], eye(x.shape[-1], dtype=x.dtype, device=x.device), x)
    return where(is_singular, math.inf, matrix_norm(x, ord=p) * matrix_norm(inv(regular), ord=p))
