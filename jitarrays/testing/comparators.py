"""Assertions that compare arrays, of this library or any that NumPy can read, and explain a difference."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.dtypes import DTYPES
from jitarrays.tracing import tape

Array = NDArray[Any]


def assert_exact(actual: Any, expected: Any) -> None:
    """Require the same dtype, shape and bits. So -0.0 differs from 0.0, and one NaN may from another."""
    a, b = _normalize_pair(actual, expected)
    differs = (_to_byte_rows(a) != _to_byte_rows(b)).any(axis=-1)
    if differs.any():
        at = int(np.argmax(differs))
        raise _make_mismatch_error(a, b, differs, _format_distance(a.flat[at], b.flat[at]), _hint(a, b, at))


def assert_within_ulp(actual: Any, expected: Any, ulps: float = 1) -> None:
    """Require floats of one format to be at most `ulps` steps of that format apart.

    The two zeros are equal, and so are all NaNs. An infinity is equal only to itself.
    """
    a, b = _normalize_pair(actual, expected)
    if not _is_float(a):
        raise TypeError(f"assert_within_ulp() compares real floats, not {a.dtype}. Use assert_exact().")
    if not ulps >= 0:
        raise ValueError(f"assert_within_ulp(): the tolerance must be 0 or more, not {ulps}.")
    differs = (ulp_distance(a, b) > ulps).reshape(-1)
    if differs.any():
        at = int(np.argmax(differs))
        raise _make_mismatch_error(
            a, b, differs, f"{_format_distance(a.flat[at], b.flat[at])}, {ulps} allowed", _hint(a, b, at)
        )


def assert_unordered(actual: Any, expected: Any) -> None:
    """Require the same elements, bit for bit and each as often, in any order."""
    assert_same_records(actual, expected, 1)


def assert_same_records(actual: Any, expected: Any, record_size: int) -> None:
    """Require the same records of `record_size` consecutive elements, each as often, in any order."""
    if record_size < 1:
        raise ValueError(f"assert_same_records(): a record needs at least one element, not {record_size}.")
    for name, values in ("actual", actual), ("expected", expected):
        if np.size(values := np.asarray(values)) % record_size:
            raise AssertionError(
                f"The {name} length, {values.size}, is not a whole number of records of {record_size}. "
                "Check the record size, and whether the last record was cut short."
            )
    a, b = (x.reshape(-1, record_size) for x in _normalize_pair(actual, expected, flat=True))
    unmatched = [np.flatnonzero(_find_unmatched(x, y)) for x, y in ((a, b), (b, a))]
    if unmatched[0].size:
        (i, j), noun = (int(x[0]) for x in unmatched), "elements" if record_size == 1 else "records"
        field = int(np.argmax((_to_byte_rows(a[i]) != _to_byte_rows(b[j])).any(axis=-1)))
        hint = "Look for a write that was lost or repeated, or for rounding."
        if not _find_unmatched(a.reshape(-1, 1), b.reshape(-1, 1)).any():
            hint = "The elements are right but are grouped wrongly. Check the record size and the layout."
        raise AssertionError(
            f"{unmatched[0].size} of {len(a)} {noun} have no match. The first is at index {i}: actual "
            f"{_format_values(a[i])}, and the first expected one left over is {_format_values(b[j])}, at "
            f"index {j} ({_format_distance(a[i, field], b[j, field])}). {hint}"
        )


def ulp_distance(a: Any, b: Any) -> Array:
    """How many steps of their format lie between floats. It is infinite between different kinds of value."""
    a, b = np.asarray(a), np.asarray(b)
    (size_a, sign_a), (size_b, sign_b) = _split_sign(a), _split_sign(b)
    steps = np.where(
        sign_a == sign_b, np.maximum(size_a, size_b) - np.minimum(size_a, size_b), size_a + size_b
    )
    with np.errstate(invalid="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        same = (x == y) | (np.isnan(x) & np.isnan(y))
    return np.where(same, 0.0, np.where(np.isfinite(x) & np.isfinite(y), steps, np.inf))


def _split_sign(x: Array) -> tuple[Array, Array]:
    bits, sign_bit = x.view(f"u{x.itemsize}").astype(np.uint64), 8 * x.itemsize - 1
    return bits & np.uint64((1 << sign_bit) - 1), bits >> np.uint64(sign_bit)


def _is_float(x: Any) -> bool:
    return x.dtype.name in DTYPES and DTYPES[x.dtype.name].is_float


def _normalize_pair(actual: Any, expected: Any, flat: bool = False) -> tuple[Array, Array]:
    """Both as native, contiguous arrays. Python numbers in `expected` take the type of `actual`."""
    with tape.set_tracking(False, None):  # a comparison has no derivative to lose
        a, b = np.asarray(actual), np.asarray(expected)
    if not {a.dtype.kind, b.dtype.kind}.isdisjoint("OSU"):
        raise TypeError(f"Only arrays of numbers can be compared, not of {a.dtype} and {b.dtype}.")
    if isinstance(expected, (bool, int, float, list, tuple)):
        with np.errstate(all="ignore"):
            converted = b.astype(a.dtype)
        b = converted if _is_float(a) or a.dtype.kind == "c" or np.array_equal(converted, b) else b
    a, b = (np.array(x, x.dtype.newbyteorder("="), order="C", ndmin=1) for x in (a, b))
    if a.size != b.size:
        raise AssertionError(
            f"The lengths differ: actual {a.size}, expected {b.size}. Check the masks, counts and broadcasts."
        )
    if a.shape != b.shape and not flat:
        raise AssertionError(
            f"The shapes differ: actual {a.shape}, expected {b.shape}. Check the axes' order."
        )
    if a.dtype != b.dtype:
        raise AssertionError(
            f"The dtypes differ: actual {a.dtype}, expected {b.dtype}. Cast one of them first."
        )
    return a, b


def _to_byte_rows(x: Array) -> Array:
    """A row of bytes for each element."""
    return x.reshape(-1).view(np.uint8).reshape(x.size, x.itemsize)


def _find_unmatched(records: Array, others: Array) -> Array:
    """Which records are left over once each of `others` has claimed the first free one that equals it."""
    both = np.concatenate([records, others]).view(f"V{records.shape[1] * records.itemsize}").reshape(-1)
    kinds = np.unique(both, return_inverse=True)[1]
    mine, available = kinds[: len(records)], np.bincount(kinds[len(records) :], minlength=len(both))
    order = np.argsort(mine, kind="stable")
    rank = np.empty(len(mine), np.intp)
    rank[order] = np.arange(len(mine)) - np.searchsorted(mine[order], mine[order])
    return rank >= available[mine]


def _format_values(values: Any) -> str:
    return ", ".join(map(str, values)).join("()") if np.size(values) > 1 else str(np.ravel(values)[0])


def _format_distance(x: Any, y: Any) -> str:
    if _is_float(x):
        return f"{float(ulp_distance(x, y)):.6g} ULP apart"
    return f"{abs(x.item() - y.item())} apart"


def _hint(a: Array, b: Array, at: int) -> str:
    if not _find_unmatched(a.reshape(-1, 1), b.reshape(-1, 1)).any():
        return "The elements are the same in another order: use assert_unordered() if any order will do."
    x, y = a.flat[at], b.flat[at]
    if not _is_float(a):
        return "Look for overflow, for a rounding direction, or for an index that is off."
    steps = ulp_distance(x, y)
    if steps == 0:
        return "They differ in the sign of a zero or the bits of a NaN, which assert_within_ulp() ignores."
    if np.isinf(steps):
        return "One is not finite. Look for overflow, or for an operand outside the function's domain."
    if steps <= 64:
        return "This looks like rounding: allow more in assert_within_ulp(), or compute in a wider type."
    return "This is more than rounding, unless terms cancel. Check the formula and its inputs."


def _make_mismatch_error(a: Array, b: Array, differs: Array, distance: str, hint: str) -> AssertionError:
    at = int(np.argmax(differs))
    index = at if a.ndim == 1 else tuple(map(int, np.unravel_index(at, a.shape)))
    return AssertionError(
        f"{np.count_nonzero(differs)} of {a.size} {a.dtype} elements differ. The first is at index {index}: "
        f"actual {a.flat[at]!s}, expected {b.flat[at]!s} ({distance}). {hint}"
    )
