"""Store-to-load forwarding, for an array that is filled row by row as in `u[i] = f(u[i - 1])`.

Derivatives need the rows that were read. Were those gathered from the array, each of its versions would stay
in memory. Instead, a read is assembled from the few writes that overlap it.

A row may lie along any axis. The array is seen as segments of `period` elements, and a row occupies the same
small span of each: `u[i]` has one segment, and `u[:, t]` has the period `u.shape[1]`.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from codegen.ir import memory
from codegen.ir.memory import SCATTER, STRIDED
from codegen.ir.node import INDEX, SYMBOLIC, TRACKED, Node
from codegen.ir.ops import ADD, TRUE, broadcast, reroute

_MIN_CHAIN_LENGTH = 8  # the graph of a shorter chain does not depend on which rows overlap
_MAX_SEARCH_DEPTH = 64
_MIN_ROW_COUNT = 4  # a row spans at most the period divided by this


class _Chain(NamedTuple):
    """The row writes of one period that lead from `base` to a version, all of them within `span`."""

    base: weakref.ref[Node]
    span: range


_chains: weakref.WeakKeyDictionary[Node, _Chain] = weakref.WeakKeyDictionary()


def is_row_version(node: Node) -> bool:
    """Whether `node` is the result of a row write that follows many other writes to views."""
    version = node
    for _ in range(_MIN_CHAIN_LENGTH):
        if not _is_view_write(version):
            return False
        version = version.args[0]
    return _find_write_period(node) is not None


def read_view(source: Node, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Node:
    """`memory.view`, whose value does not depend on `source` if that is tracked and filled row by row."""
    view = memory.view(source, shape, strides, offset)
    if source.flags == TRACKED and is_row_version(source):
        value = forward_writes(source, memory.strided(shape, strides, offset))
        return reroute(value, view) if value else view  # the gradient still passes through `source`
    return view


def is_row(indices: Node, size: int) -> bool:
    """Whether `indices` are those of a view that spans a small part of an array of `size` elements."""
    return _find_period(indices, size) is not None


def _find_period(indices: Node, size: int) -> int | None:
    """The longest period in which `indices` are a row of an array of `size` elements, if there is one."""
    if indices.op not in (STRIDED, INDEX) or indices.size == 0:
        return None
    strides = [stride for stride in _get_layout(indices)[1] if stride > 1 and size % stride == 0]
    return next(
        (period for period in (size, *sorted(strides, reverse=True)) if _is_narrow(indices, period)),
        None,
    )


def _is_narrow(indices: Node, period: int) -> bool:
    return 0 < len(_get_span(indices, period)) * _MIN_ROW_COUNT <= period


def forward_writes(version: Node, indices: Node) -> Node | None:
    """`version[indices]` from the writes that overlap it, or None unless it is a row and those are recent."""
    period = _find_write_period(version)
    if period is None or indices.op not in (STRIDED, INDEX) or not _is_narrow(indices, period):
        return None
    span = _get_span(indices, period)
    writes: list[Node] = []
    for _ in range(_MAX_SEARCH_DEPTH):
        chain = _summarize_chain(version, period)
        if not _is_overlapping(chain.span, span):
            return _replay_writes(chain.base() or version, writes[::-1], indices, period)
        if _is_overlapping(_get_span(version.args[2], period), span):
            writes.append(version)
        version = version.args[0]
    return None


def _replay_writes(base: Node, writes: Sequence[Node], indices: Node, period: int) -> Node:
    """Apply `writes` to the smallest window of `base` that contains them and `indices`, and read those."""
    window = _merge_spans([_get_span(x, period) for x in (indices, *(write.args[2] for write in writes))])

    def shift(absolute: Node) -> Node:
        shape, strides, offset = _get_layout(absolute)
        start, *steps = [x // period * len(window) + x % period for x in (offset, *strides)]
        return memory.strided(shape, steps, start - window.start)

    result = memory.view(base, (base.size // period, len(window)), (period, 1), window.start)
    for write in writes:
        value, relative = write.args[1], shift(write.args[2])
        if relative.op is INDEX and relative.size == result.size:
            result = result + value if write.attr.operator else broadcast(value, result.size)
        else:
            result = memory.scatter(result, value, relative, TRUE, write.attr.operator, unique=True)
    return memory.gather_view(result, shift(indices))


def _summarize_chain(version: Node, period: int) -> _Chain:
    unsummarized = []
    while (is_member := _find_write_period(version) == period) and version not in _chains:
        unsummarized.append(version)
        version = version.args[0]
    chain = _chains[version] if is_member else _Chain(weakref.ref(version), range(0))
    for write in reversed(unsummarized):
        chain = _chains[write] = _Chain(
            chain.base, _merge_spans([chain.span, _get_span(write.args[2], period)])
        )
    return chain


def _is_view_write(node: Node) -> bool:
    if node.op is not SCATTER or node.flags & SYMBOLIC or not node.attr.unique:
        return False
    return node.args[3] is TRUE and node.args[2].op in (STRIDED, INDEX) and node.attr.operator in (None, ADD)


def _find_write_period(node: Node) -> int | None:
    return _find_period(node.args[2], node.size) if _is_view_write(node) else None


def _get_layout(indices: Node) -> tuple[list[int], list[int], int]:
    return memory.get_strided_layout(indices) if indices.op is STRIDED else ([indices.size], [1], 0)


def _get_span(indices: Node, period: int) -> range:
    """A range that contains each index modulo `period`. A negative stride is stored modulo 2**32."""
    shape, strides, offset = _get_layout(indices)
    axes = [
        (n, stride) for n, stride in zip(shape, strides, strict=True) if stride % period or stride >= 2**31
    ]
    stop = offset % period + 1 + sum((n - 1) * stride for n, stride in axes)
    return range(offset % period, stop) if stop <= period else range(period)


def _merge_spans(spans: Sequence[range]) -> range:
    return range(min(span.start for span in spans if span), max(span.stop for span in spans if span))


def _is_overlapping(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop
