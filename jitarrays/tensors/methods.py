"""The methods and properties that tensors share with NumPy's arrays, with NumPy's signatures."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, UINT8
from codegen.ir.ops import ADD, MAXIMUM, MINIMUM, MUL
from jitarrays.arrays.base import ArrayBase, extends
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.geometry.analytic import conj
from jitarrays.operations import layout, reductions, scans
from jitarrays.operations.reductions import ReduceOp
from jitarrays.tensors import arranging, indexing, ordering, products
from jitarrays.tensors.construction import cast_to, to_tensor_and_axis
from jitarrays.tensors.numpy_types import (
    cast_for_sum,
    cast_tensor,
    cast_to_inexact,
    parse_dtype,
    promote_operands,
    read_operand,
)
from jitarrays.tensors.reductions import compute_mean, reduce_tensor, std, var
from jitarrays.tensors.tensor import Tensor

# For float32 and float64 with no option but `keepdims`, which need no cast and no dispatch on the class.
_FLOAT_FAST_PATHS: dict[str, Callable[..., Any]] = {
    "sum": partial(reduce_tensor, ADD),
    "prod": partial(reduce_tensor, MUL),
    "min": partial(reduce_tensor, MINIMUM),
    "max": partial(reduce_tensor, MAXIMUM),
    "mean": compute_mean,
}


def _make_axis_method(
    name: str, function: Callable[..., Any], cast: Callable[..., Any]
) -> Callable[..., Any]:
    fast_path = _FLOAT_FAST_PATHS.get(name)

    def method(self: Any, axis: Any = None, dtype: Any = None, out: None = None, **options: Any) -> Any:
        if out is not None:
            raise OperandError(f"{name}() cannot write to `out`. Assign its result instead.")
        is_plain = dtype is None and (self.dtype is FLOAT32 or self.dtype is FLOAT64)
        if fast_path and is_plain and len(options) == ("keepdims" in options):
            return fast_path(self, axis, **options)
        result = function(cast(self, dtype), axis, **options)
        return result if dtype is None else cast_tensor(result, dtype)

    method.__name__, method.__doc__ = name, f"As `numpy.ndarray.{name}`: over all elements by default."
    return method


def _extend_to_masks(function: Callable[..., Any]) -> Callable[..., Any]:
    """Extend a reduction whose result is one of its elements to masks."""

    def reduce(tensor: Any, axis: Any, **options: Any) -> Any:
        if tensor.dtype is not BOOL:
            return function(tensor, axis, **options)
        return cast_to(function(cast_to(tensor, UINT8), axis, **options), BOOL)

    return reduce


def _find_extreme(operator: Any, tensor: Any, axis: Any, keepdims: bool = False) -> Any:
    return cast_to(ordering.find_first_extremum(operator, tensor, axis, keepdims), INT64)


def _cumprod(tensor: Any, axis: Any) -> Any:
    return scans.prefix_reduce(ReduceOp.Mul, *to_tensor_and_axis(tensor, axis), exclusive=False)


_REDUCTIONS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "sum": (reductions.sum, cast_for_sum),
    "prod": (reductions.prod, cast_for_sum),
    "min": (_extend_to_masks(reductions.min), cast_tensor),
    "max": (_extend_to_masks(reductions.max), cast_tensor),
    "all": (reductions.all, lambda tensor, _: tensor.astype(bool)),
    "any": (reductions.any, lambda tensor, _: tensor.astype(bool)),
    "mean": (reductions.mean, cast_to_inexact),
    "var": (var, cast_to_inexact),
    "std": (std, cast_to_inexact),
    "argmin": (partial(_find_extreme, MINIMUM), cast_tensor),
    "argmax": (partial(_find_extreme, MAXIMUM), cast_tensor),
    "cumsum": (lambda tensor, axis: scans.cumsum(*to_tensor_and_axis(tensor, axis)), cast_for_sum),
    "cumprod": (_cumprod, cast_for_sum),
}
for _name, (_function, _cast) in _REDUCTIONS.items():
    setattr(Tensor, _name, _make_axis_method(_name, _function, _cast))


def _unpack_arguments(values: tuple[Any, ...]) -> Any:
    """Arguments that may be given one by one or as a sequence."""
    return values[0] if len(values) == 1 else values


@extends(Tensor)
class _TensorMethods:
    T = property(arranging.transpose.general, doc="The tensor with its axes in reverse order.")
    mT = property(
        lambda self: arranging.swapaxes(self, -1, -2), doc="The tensor with its last two axes swapped."
    )

    @property
    def index(self: Any) -> int:
        """The `index` of the elements."""
        return self.array.index

    @property
    def label(self: Any) -> str | None:
        """The name by which `whos` and graphs show this tensor."""
        return getattr(self.handles[0], "label", None)

    @label.setter
    def label(self: Any, text: str) -> None:
        for handle in self.handles if self.descriptor.is_jit else ():
            handle.label = text

    itemsize = property(lambda self: self.dtype.itemsize, doc="The size of one element in bytes.")
    nbytes = property(lambda self: self.size * self.itemsize, doc="The size in bytes, once evaluated.")
    flat = property(lambda self: self.ravel(), doc="The elements along one axis, for reading.")

    def astype(self: Any, dtype: Any, *, copy: bool = True) -> Any:
        """A copy with another scalar type: anything that NumPy reads as a dtype, or an array class."""
        dtype = parse_dtype(dtype)
        if self.dtype.kind == "c" and dtype is BOOL:
            return self != 0
        return +self if dtype is self.dtype else cast_to(self, dtype)

    def copy(self: Any) -> Any:
        """A tensor that writes to this one leave alone."""
        return +self

    def conj(self: Any) -> Any:
        """The complex conjugate."""
        return conj(self)

    def clip(self: Any, min: Any = None, max: Any = None) -> Any:
        """As `numpy.clip`."""
        return np.clip(self, min, max)

    def round(self: Any, decimals: int = 0) -> Any:
        """As `numpy.round`."""
        return np.round(self, decimals)

    def trace(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        """As `numpy.trace`."""
        return np.trace(self, offset, axis1, axis2)

    def diagonal(self: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
        """As `numpy.diagonal`."""
        return np.diagonal(self, offset, axis1, axis2)

    def nonzero(self: Any) -> tuple[Any, ...]:
        """As `numpy.nonzero`."""
        return np.nonzero(self)

    def searchsorted(self: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
        """As `numpy.searchsorted`."""
        return np.searchsorted(self, v, side, sorter)

    def compress(self: Any, condition: Any, axis: int | None = None) -> Any:
        """As `numpy.compress`."""
        return np.compress(condition, self, axis)

    def fill(self: Any, value: Any) -> None:
        """Set every element to `value`."""
        np.copyto(self, value, "unsafe")

    def sort(self: Any, axis: int = -1, kind: Any = None, *, stable: Any = None) -> None:
        """Sort along `axis` in place."""
        np.copyto(self, np.sort(self, axis))

    def tobytes(self: Any) -> bytes:
        """The elements in C order."""
        return self.numpy().tobytes()

    def __round__(self: Any, ndigits: int | None = None) -> Any:
        return round(self.item()) if ndigits is None and not self.ndim else self.round(ndigits or 0)

    def __divmod__(self: Any, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def reshape(self: Any, *shape: Any, order: str = "C") -> Any:
        """The elements in another shape, of which one length may be -1."""
        return arranging.reshape_in_order(self, _unpack_arguments(shape), order)

    def ravel(self: Any, order: str = "C") -> Any:
        """The elements along one axis."""
        return self.reshape(-1, order="C" if order == "K" else order)

    def flatten(self: Any, order: str = "C") -> Any:
        """A copy with the elements along one axis."""
        return +self.ravel(order)

    def transpose(self: Any, *axes: Any) -> Any:
        """See `jitarrays.transpose`."""
        return arranging.transpose(self, _unpack_arguments(axes) if axes else None)

    def swapaxes(self: Any, axis1: int, axis2: int) -> Any:
        """See `jitarrays.swapaxes`."""
        return arranging.swapaxes(self, axis1, axis2)

    def squeeze(self: Any, axis: Any = None) -> Any:
        """See `jitarrays.squeeze`."""
        return arranging.squeeze(self, axis)

    def take(self: Any, indices: Any, axis: int | None = None) -> Any:
        """See `jitarrays.take`; by default at flat indices. Bools count as 0 and 1."""
        if not category(type(indices)) and (operand := read_operand(indices)).dtype == BOOL.numpy:
            indices = cast_tensor(operand, "uint8") if isinstance(operand, ArrayBase) else operand.astype(int)
        return indexing.take(self, indices, axis)

    def repeat(self: Any, repeats: Any, axis: int | None = None) -> Any:
        """See `jitarrays.repeat`."""
        return layout.repeat(self, repeats, axis)

    def argsort(self: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
        """As `numpy.argsort`, always stable."""
        return cast_to(ordering.argsort(self, axis), INT64)

    def dot(self: Any, other: Any) -> Any:
        """The sum of products over this one's last axis, and the other's last but one or only one."""
        a, b = promote_operands([self, other])
        if not a.ndim or not b.ndim:
            return np.multiply(a, b)
        return products.tensordot(a, b, (-1, max(b.ndim - 2, 0)))

    conjugate = conj
