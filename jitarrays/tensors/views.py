"""Strided views of nodes that hold the elements of a tensor in C order."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from codegen.ir import memory
from codegen.ir.forwarding import read_view
from codegen.ir.memoization import memoize
from codegen.ir.memory import GATHER, SCATTER, STRIDED
from codegen.ir.node import CONSTANT, INDEX, SCALAR, Node, is_literal, make
from codegen.ir.ops import TRUE
from jitarrays.tensors.shapes import Shape, count_elements, get_broadcast_size, get_dense_strides

Layout = tuple[int, ...]  # the operands of a STRIDED node: the offset, then each length and stride


class View(NamedTuple):
    """Where the elements of a tensor lie in a flat array."""

    shape: Shape
    strides: Sequence[int]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape) -> View:
        """All elements, in C order."""
        return cls(shape, get_dense_strides(shape))

    def permuted(self, axes: Sequence[int]) -> View:
        """This with its axes in the given order."""
        return View(tuple(self.shape[i] for i in axes), [self.strides[i] for i in axes], self.offset)

    def broadcast_to(self, shape: Shape, validate: Callable[[Shape], int] = count_elements) -> View:
        """This, broadcast to `shape`."""
        validate(shape)
        strides = [0 if length == 1 else stride for length, stride in zip(*self[:2], strict=True)]
        return View(shape, [0] * (len(shape) - len(strides)) + strides, self.offset)

    def indices(self) -> Node:
        """The index of each element."""
        return memory.strided(*self)

    def get_shared_indices(self) -> Node:
        """As `indices`, but one node for all equal views, which no array may hold."""
        return memory.shared_strided(tuple(self.shape), tuple(self.strides), self.offset)

    def read(self, source: Node) -> Node:
        """The elements."""
        if is_literal(source):
            return make(source.op, source.dtype, count_elements(self.shape), (), source.attr)
        return read_view(source, *self)


def is_view(node: Node) -> bool:
    """Whether `node` may be a pending view of another."""
    return node.op is GATHER and node.buffer is None and node.args[2] is TRUE


def get_layout(node: Node) -> tuple[Node, Layout]:
    """The source of a strided view and its layout there; for any other node, itself and ()."""
    if node.op is not GATHER or not is_view(node):
        return node, ()
    source, indices, _ = node.args
    if indices.op is STRIDED:
        return source, tuple([x.attr for x in memory.get_layout_operands(indices)])
    return source if indices.op is INDEX else node, ()


def resolve_layout(layout: Layout, shape: Shape) -> View | None:
    """`layout` as a view with `shape`, unless an axis of `shape` spans several of its axes."""
    if not layout:
        return View.dense(shape)
    offset = layout[0]
    strides = memory.decode_strides(layout[2::2], offset)
    finer = _split(list(layout[1::2]), strides, shape)
    return None if finer is None else View(shape, finer, offset)


def resolve_view(node: Node, shape: Shape) -> tuple[Node, View]:
    """An array that holds the elements of `node`, and where, so that a view of a view reads memory once.

    A tracked view is not seen through, since its gradient may be asked for.
    """
    source, layout = (node, ()) if node.flags else get_layout(node)
    view = resolve_layout(layout, shape)
    return (node, View.dense(shape)) if view is None else (source, view)


def read_indices(source: Node, view: View, indices: Node) -> Node:
    """`view.read(source)`, which is faster given the shared `indices` of `view`."""
    if (source.op is SCATTER and source.flags) or source.op is SCALAR or source.op is CONSTANT:
        return view.read(source)
    return memory.gather_view(source, indices)


def _make_view_operation(
    change: Callable[[View, Any], View], get_indices: Callable[[View], Node] = View.get_shared_indices
) -> Callable[[Node, Shape, Any], Node]:
    """`change` as a function of a node, its shape and a tuple. The index arithmetic is memoized."""

    @memoize
    def derive_view(layout: Layout, shape: Shape, argument: Any) -> Any:
        """The changed view and its shared indices, or None if the node is better stored first."""
        if (view := resolve_layout(layout, shape)) is None:
            return None
        view = change(view, argument)
        if layout and memory.rereads_scattered_rows(view.shape, view.strides):
            return None
        return view, get_indices(view)

    def apply(node: Node, shape: Shape, argument: Any) -> Node:
        source, layout = (node, ()) if node.flags else get_layout(node)
        if (derived := derive_view(layout, shape, argument)) is None:
            source, derived = node, derive_view((), shape, argument)
        return read_indices(source, *derived)

    return apply


permute_node = _make_view_operation(View.permuted)
broadcast_node = _make_view_operation(View.broadcast_to)
_broadcast_operand = _make_view_operation(
    partial(View.broadcast_to, validate=get_broadcast_size), lambda view: memory.get_broadcast_indices(*view)
)


def _split(lengths: list[int], strides: list[int], shape: Shape) -> list[int] | None:
    """The strides of `shape`, if each of its axes lies within one of `lengths`."""
    finer = []
    for length in reversed(shape):
        while lengths[-1] == 1 and len(lengths) > 1:
            del lengths[-1], strides[-1]
        if lengths[-1] % length:
            return None
        finer.append(strides[-1])
        lengths[-1] //= length
        strides[-1] *= length
    return finer[::-1]


def broadcast_to_shape(node: Node, shape: Shape, target: Shape) -> Node:
    """The elements of `node`, which has `shape`, broadcast to `target`. A single element stays one."""
    if node.size in (1, math.prod(target)) or math.prod(shape) == 1:
        return node
    return _broadcast_operand(node, shape, target)


def get_coordinates(shape: Shape, axis: int) -> Node:
    """Where each element lies along one axis."""
    return View(shape, [int(i == axis) for i in range(len(shape))]).indices()
