"""Prints and assertions. From within a loop or a branch, they take effect at the next evaluation."""

from __future__ import annotations

import operator
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, UINT32, UINT64
from codegen.ir.node import constant, index
from codegen.ir.ops import TRUE, both, broadcast, detach
from jitarrays.arrays.access import to_mask_node
from jitarrays.arrays.base import ArrayBase, Flat, class_of, get_retyped_class
from jitarrays.arrays.containers import flatten, list_flat_arrays, map_arrays
from jitarrays.arrays.descriptor import TENSOR, VECTOR, Descriptor
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import defer, evaluate_arrays, read, read_element
from jitarrays.arrays.operators import is_mask
from jitarrays.control.formatting import parse
from jitarrays.operations.atomics import scatter_inc
from jitarrays.operations.memory import scatter
from jitarrays.tracing import regions, sites

# Gets the values in the lanes that took part, and how many more did than there was room for.
Report = Callable[[list[Any], int], None]

_LANE = object()  # stands for `{thread_id}` until the lanes are known


def _reduce_any(mask: Any) -> Any:
    """A mask with one element for each lane: whether any of its components holds."""
    if not is_mask(mask):
        raise OperandError("The condition must be a bool or a mask. Compare numbers, as in x != 0.")
    found: Any = False
    for leaf in flatten(mask)[0]:
        found = leaf if found is False else found | leaf
    return found


def _report_active_lanes(values: Sequence[Any], active: Any, limit: int, report: Report, later: bool) -> None:
    """Call `report` with the lanes of `values` where `active` holds, unless there are none."""
    if not isinstance(active, Flat) and not active:
        return
    arrays, around = list_flat_arrays([active, values]), regions.open_regions()
    backend = arrays[0].descriptor.backend if arrays else around[-1].backend if around else "llvm"
    like = class_of(Descriptor(backend, False, VECTOR, (), BOOL))
    mask = both(to_mask_node(like, active if isinstance(active, Flat) else True), regions.get_active_mask())
    if mask is not TRUE:
        values = [x.array if isinstance(x, ArrayBase) and x.descriptor.kind is TENSOR else x for x in values]
    lanes = mask.size if mask.size != 1 else max((x.node.size for x in list_flat_arrays(values)), default=1)
    lane = get_retyped_class(like, UINT32).of(index(lanes) if lanes != 1 else constant(UINT32, 0))
    values = map_arrays(lambda x: x.of(detach(x.node)), [lane if x is _LANE else x for x in values])
    in_lanes = [x for x in list_flat_arrays(values) if x.node.size in (1, lanes)]  # others are shown whole
    collect = _record_rows if regions.is_symbolic() else _select_rows
    needed, rows = collect(in_lanes, like.of(broadcast(mask, lanes)), lane, limit)

    def run() -> None:
        if mask is TRUE:
            return report(list(values), 0)
        indices, missed = rows()
        for array in in_lanes:
            array.assign(type(array)(read(array)[indices % array.node.size]))
        if len(indices) or missed:
            report(list(values), missed)

    queue = partial(defer, [*needed, *list_flat_arrays(values)], run)
    if loop := regions.get_outermost_loop():  # until it is complete, its arrays cannot be evaluated
        loop.on_exit.append(queue)
    else:
        queue()
        if not later and not regions.open_regions():
            evaluate_arrays([])


# Both give the further arrays to evaluate, and a function for the rows to show and the count of the rest.
Rows = tuple[list[Flat], Callable[[], tuple[Any, int]]]


def _select_rows(arrays: Sequence[Flat], mask: Flat, lane: Flat, limit: int) -> Rows:
    return [mask], lambda: (np.flatnonzero(read(mask)), 0)


def _record_rows(arrays: Sequence[Flat], mask: Flat, lane: Flat, limit: int) -> Rows:
    """Each step of a loop appends its lanes to buffers, which take the place of `arrays`."""
    count = get_retyped_class(mask, UINT64).of(constant(UINT64, 0))
    row = scatter_inc(count, 0, mask)
    fits, lanes = mask & (row < limit), +lane
    for array in (*arrays, lanes):
        value = +array
        array.rebind(constant(array.dtype, 0, limit))
        scatter(array, value, row, fits)

    for region in regions.open_regions():
        if region.bit:
            region.accumulators.update(map(id, (count, lanes, *arrays)))

    def rows() -> tuple[Any, int]:
        total = read_element(count, 0)
        return np.argsort(read(lanes)[:total], kind="stable"), max(total - limit, 0)

    return [count, lanes], rows


@operation
def print(
    fmt: Any = "",
    /,
    *args: Any,
    active: Any = True,
    end: str = "\n",
    file: Any = None,
    limit: int = 20,
    mode: str = "auto",
    **kwargs: Any,
) -> None:
    """Print `format(fmt, *args, **kwargs)` for the lanes where `active` holds. `{thread_id}` numbers them.

    In a loop or a branch, or with `mode="symbolic"`, the text appears at the next evaluation. A symbolic
    loop prints once, with up to `limit` elements from all its steps.
    """
    if mode not in ("auto", "symbolic", "evaluate", "evaluated") or limit < 1:
        raise OperandError("The mode must be 'auto', 'symbolic' or 'evaluate', and the limit at least 1.")
    template, values = parse(fmt, args, {"thread_id": _LANE} | kwargs)
    where = sites.format_user_line()

    def report(values: list[Any], missed: int) -> None:
        stream = sys.stdout if file is None else file
        stream.write(template.filled(values, limit) + end)  # one write, so that threads do not interleave
        if missed:
            message = f"print() at {where} shows {limit} of {limit + missed} elements. Raise limit= for more."
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    _report_active_lanes(values, _reduce_any(active), limit, report, later=mode == "symbolic")


def _find_lanes_with(truth: bool, cond: Any) -> Any:
    """A mask of the lanes in which some element of a mask, a sequence or a NumPy array is `truth`."""
    if isinstance(cond, ArrayBase) and is_mask(cond):
        return _reduce_any(cond if truth else ~cond)
    if isinstance(cond, (list, tuple)):
        return reduce(operator.or_, (_find_lanes_with(truth, item) for item in cond), False)
    return truth in cond.astype(bool) if isinstance(cond, np.ndarray) else bool(cond) == truth


def _fail_where(
    failed: Any, fmt: str | None, args: Sequence[Any], kwargs: dict[str, Any], limit: int
) -> None:
    template, values = parse(fmt or "", args, {"thread_id": _LANE} | kwargs)
    where = sites.format_user_line()

    def report(values: list[Any], missed: int) -> None:
        text = template.filled(values, limit)
        raise AssertionError(f"Assertion failure{f': {text}' if text else '!'}\n(at {where})")

    _report_active_lanes(values, failed, limit, report, later=False)


def raise_where(failed: Any, error: Exception) -> None:
    """Raise `error` if the mask `failed` holds in an active lane; from a body, at the next evaluation."""

    def report(values: list[Any], missed: int) -> None:
        raise error

    _report_active_lanes([], _reduce_any(failed), 1, report, later=False)


@operation
def assert_true(
    cond: Any, fmt: str | None = None, *args: Any, tb_depth: int = 3, tb_skip: int = 0, **kwargs: Any
) -> None:
    """Raise AssertionError unless `cond` holds in all active lanes. `fmt` describes those where it fails.

    In a loop or a branch, the next evaluation raises it. The message names the assertion's own line, so
    `tb_depth` and `tb_skip` have no effect.
    """
    _fail_where(_find_lanes_with(False, cond), fmt, args, kwargs, 20)


@operation
def assert_false(
    cond: Any, fmt: str | None = None, *args: Any, tb_depth: int = 3, tb_skip: int = 0, **kwargs: Any
) -> None:
    """As `assert_true`, for a condition that must hold nowhere."""
    _fail_where(_find_lanes_with(True, cond), fmt, args, kwargs, 20)


@operation
def assert_equal(
    arg0: Any, arg1: Any, fmt: str | None = None, *args: Any, limit: int = 3, tb_skip: int = 0, **kwargs: Any
) -> None:
    """As `assert_true(arg0 == arg1)`. Without `fmt`, the message shows the elements that differ."""
    if fmt is None:
        fmt, args = "{} != {}", (arg0, arg1)
    _fail_where(_find_lanes_with(True, arg0 != arg1), fmt, args, kwargs, limit)
