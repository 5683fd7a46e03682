"""The functions that write to their first argument."""

from __future__ import annotations

from typing import Any

from codegen.ir.dtypes import BOOL
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import arange, meshgrid
from jitarrays.numpy.data_types import can_cast, result_type
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.manipulation import resize
from jitarrays.numpy.output import require_writable
from jitarrays.operations.arithmetic import select
from jitarrays.tensors.numpy_types import to_tensors
from jitarrays.tensors.shapes import resolve_axis
from jitarrays.tensors.tensor import Tensor

__all__ = ["copyto", "fill_diagonal", "put", "put_along_axis", "putmask"]


def _convert_values(target: Any, values: Any) -> Any:
    """`values` with the dtype and the device of `target`. Raises unless they can be written there."""
    if not isinstance(target, Tensor):
        raise UnsupportedError(f"Writing to a {get_type_name(type(target))}, which is no tensor,")
    values = asarray(values, target.dtype, device=target.device)
    require_writable(target, values, "The target")
    return values


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    """Write `values` to the elements of `arr` that `take_along_axis` would read."""
    values = _convert_values(arr, values)
    key = list(meshgrid(*(arange(n, device=arr.device) for n in arr.shape), sparse=True, indexing="ij"))
    key[resolve_axis(axis, arr.ndim)] = indices
    arr[tuple(key)] = values


def fill_diagonal(a: Any, val: Any) -> None:
    """Write `val`, repeated as often as needed, to the main diagonal of `a`."""
    values = _convert_values(a, val).ravel()
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise OperandError(f"fill_diagonal() needs a matrix or equal lengths, not the shape {a.shape}.")
    indices = arange(min(a.shape), device=a.device)
    a[(indices,) * a.ndim] = values[indices % len(values)]


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    """Write `src`, broadcast to the shape of `dst`, to the elements of `dst` for which `where` holds."""
    values = _convert_values(dst, src)
    if not can_cast(result_type(dst, src) if category(type(src)) else asarray(src), dst, casting):
        raise OperandError(f"src cannot be cast to {dst.dtype} with casting={casting!r}.")
    dst[...] = values if where is True else select(asarray(where, BOOL, device=dst.device), values, dst)


def put(a: Any, ind: Any, v: Any) -> None:
    """Write `v`, repeated as often as needed, to `a` at the flat indices `ind`."""
    values, elements, indices = _convert_values(a, v), a.flatten(), to_tensors(a, ind)[1].ravel()
    if indices.size and values.size:
        elements[indices] = resize(values, indices.size)
        a[...] = elements.reshape(a.shape)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    """Write `values`, repeated to the size of `a`, to the elements of `a` for which `mask` holds."""
    if (values := _convert_values(a, values)).size:
        copyto(a, resize(values, a.shape), where=to_tensors(a, mask)[1].reshape(a.shape))
