"""Sorting, searching in sorted tensors, and set operations."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, INT64, UINT8, UINT32, UINT64
from codegen.ir.node import constant, scalar
from codegen.ir.ops import NE, SELECT, cast, detach
from jitarrays.arrays.errors import OperandError
from jitarrays.numpy.conversion import asarray
from jitarrays.numpy.creation import make_coordinates, ones_like, zeros_like
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.numpy.indexing import flatnonzero, take_along_axis
from jitarrays.numpy.manipulation import concatenate, flip, moveaxis, stack
from jitarrays.operations.arithmetic import isnan, minimum, select
from jitarrays.tensors import ordering
from jitarrays.tensors.numpy_types import promote_operands, to_tensors
from jitarrays.tensors.shapes import parse_integers

__all__ = [
    *("argpartition", "argsort", "digitize", "intersect1d", "isin", "lexsort", "partition", "searchsorted"),
    *("setdiff1d", "sort", "union1d", "unique", "unique_all", "unique_counts", "unique_inverse"),
    "unique_values",
]


class UniqueAllResult(NamedTuple):
    """The distinct values, the index of the first occurrence of each, the inverse indices and the counts."""

    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    """The distinct values, and how often each occurs."""

    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    """The distinct values, and the index into them of each element."""

    values: Any
    inverse_indices: Any


def sort(
    a: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: Any = True
) -> Any:
    """`a` sorted along `axis`, or flattened and sorted for None. NaN is the greatest value."""
    return ordering.sort(asarray(a), axis, descending)


def argsort(
    a: Any, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: Any = True
) -> Any:
    """The indices that sort `a` along `axis`. The sort is always stable."""
    return asarray(ordering.argsort(asarray(a), axis, descending), INT64)


def _require_ranks(tensor: Any, kth: Any, axis: int | None) -> Any:
    length = tensor.shape[0 if axis is None else axis]
    if not all(-length <= rank < length for rank in parse_integers(kth, "kth")):
        raise OperandError(f"kth={kth} is out of range for an axis of length {length}.")
    return tensor


def partition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """`a` sorted along `axis`, which is a partition around every `kth`."""
    return _require_ranks(sort(a, axis), kth, axis)


def argpartition(a: Any, kth: Any, axis: int | None = -1) -> Any:
    """The indices of `partition`."""
    return _require_ranks(argsort(a, axis), kth, axis)


def lexsort(keys: Any, axis: int = -1) -> Any:
    """The indices that sort by the last of `keys`, then by the one before it, and so on."""
    first, *others = to_tensors(*keys)
    if any(key.shape != first.shape for key in others):
        raise OperandError("All keys must have the same shape.")
    order = argsort(first, axis)
    for key in others:
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """The indices at which to insert `v` into the sorted vector `a`. The binary search fuses."""
    if side not in ("left", "right"):
        raise OperandError(f"side must be 'left' or 'right', not {side!r}.")
    a, v = (asarray(x, UINT8) if x.dtype is BOOL else x for x in promote_operands([a, v]))
    if a.ndim != 1:
        raise OperandError(f"searchsorted() needs a vector to search, not the shape {a.shape}.")
    if a.dtype.kind == "c":
        raise UnsupportedError("searchsorted() of complex numbers")
    a = a if sorter is None else a[sorter]
    table, value = detach(a.parts(whole=True)[0]), detach(v.get_real_node())
    lower, candidate_count = constant(UINT32, 0), len(a) + 1
    while candidate_count > 1:
        half = candidate_count // 2
        probe = memory.gather(table, lower + scalar(UINT32, half - 1))
        is_nan = NE(value, value)
        is_before = (
            (probe < value) | (is_nan & ~NE(probe, probe)) if side == "left" else (probe <= value) | is_nan
        )
        lower, candidate_count = (
            SELECT(is_before, lower + scalar(UINT32, half), lower),
            candidate_count - half,
        )
    return v.of([cast(lower, INT64)], v.shape)


def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """The index of the bin of each element. This evaluates `bins`, which must be monotonic."""
    x, bins = to_tensors(x, bins)
    side = "left" if right else "right"
    if not (bins[1:] < bins[:-1]).any():
        return searchsorted(bins, x, side)
    if (bins[1:] > bins[:-1]).any():
        raise OperandError("bins must be monotonically increasing or decreasing.")
    return len(bins) - searchsorted(flip(bins), x, side)


def _find_unique_rows(rows: Any, equal_nan: bool) -> tuple[Any, Any, Any]:
    """For the distinct rows of a matrix in sorted order: their first indices, the inverse, and the counts."""
    if rows.dtype.kind == "c":
        rows = stack([rows.real, rows.imag], -1).reshape(len(rows), 2 * rows.shape[1])
    rows = select(rows == 0, False, rows)  # -0.0 must not sort before 0.0
    order = lexsort(flip(rows, 1).T) if rows.size else make_coordinates(rows, (len(rows),), 0)
    previous, current = rows[order[:-1]], rows[order[1:]]
    is_equal = (previous == current) | (isnan(previous) & isnan(current) & equal_nan)
    is_first = concatenate([ones_like(order[:1], BOOL), ~is_equal.all(1)])
    starts = flatnonzero(is_first)
    inverse = zeros_like(order)
    inverse[order] = is_first.cumsum() - 1
    return order[starts], inverse, concatenate([starts, [len(rows)]])[1:] - starts


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, in sorted order. This evaluates `ar`, to count them."""
    ar = asarray(ar)
    items = ar.ravel() if axis is None else moveaxis(ar, axis, 0)
    rows = items.reshape(len(items), math.prod(items.shape[1:]))
    indices, inverse, counts = _find_unique_rows(rows, bool(equal_nan) and items.ndim == 1)
    values = moveaxis(items[indices], 0, axis or 0)
    extras = indices, inverse.reshape(ar.shape) if axis is None else inverse, counts
    requested = [
        x for x, flag in zip(extras, (return_index, return_inverse, return_counts), strict=True) if flag
    ]
    return (values, *requested) if requested else values


def unique_all(x: Any, /) -> UniqueAllResult:
    """All results of `unique`. Each NaN is distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct values and their counts. Each NaN is distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct values and the indices into them that rebuild `x`. Each NaN is distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any, /) -> Any:
    """The distinct values. Each NaN is distinct."""
    return unique(x, equal_nan=False)


def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    """Where `element` equals one of `test_elements`."""
    element, table = to_tensors(element, test_elements)
    if {element.dtype.kind, table.dtype.kind} == {"i", "u"}:  # float64 would round large integers
        table = table.ravel()
        is_representable = (table >= 0) if table.dtype.kind == "i" else (table <= element.dtype.limits[1])
        table = asarray(table[is_representable], UINT64 if table.dtype.kind == "i" else element.dtype)
    element, table = promote_operands([element, table])
    if element.dtype.kind == "c":  # complex numbers have no order, so search among their ranks
        ranks = unique_inverse(concatenate([element, table], None)).inverse_indices
        element, table = ranks[: element.size].reshape(element.shape), ranks[element.size :]
    table = sort(table, None)
    if not table.size:
        return zeros_like(element, BOOL) != invert
    found = table[minimum(searchsorted(table, element), len(table) - 1)]
    return found != element if invert else found == element


def union1d(ar1: Any, ar2: Any) -> Any:
    """The distinct values that occur in either operand, in sorted order."""
    return unique(concatenate([ar1, ar2], None))


def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    """The distinct values that occur in both operands, in sorted order."""
    ar1, ar2 = promote_operands([ar1, ar2])
    values = unique(ar1)
    return values.take(flatnonzero(isin(values, ar2)))


def setdiff1d(ar1: Any, ar2: Any) -> Any:
    """The distinct values of `ar1` that do not occur in `ar2`, in sorted order."""
    ar1, ar2 = to_tensors(ar1, ar2)
    values = unique(ar1)
    return values.take(flatnonzero(isin(values, ar2, invert=True)))
