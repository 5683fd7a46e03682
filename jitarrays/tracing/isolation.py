"""Blocks of code whose traversals leave the rest of the program's gradients as they are.

A body or a custom rule runs many times, or in the middle of another traversal, so it must not use up
the gradients that were set outside.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from contextvars import ContextVar

from codegen.ir.node import Node


class isolated:
    """Such a block. Traversals within it treat the nodes of `boundary` as inputs."""

    seeded: weakref.WeakSet[Node] | None = None  # the nodes that got a gradient within it, if any did

    def __init__(self, boundary: Iterable[Node] = ()) -> None:
        self.boundary = frozenset(boundary)

    def __enter__(self) -> None:
        self._outer: isolated | None = _block.get()
        _block.set(self)
        if self._outer:
            self.boundary |= self._outer.boundary

    def __exit__(self, *exception: object) -> None:
        _block.set(self._outer)
        if self.seeded:
            note_gradients(self.seeded)


_block: ContextVar[isolated | None] = ContextVar("isolated_block", default=None)


def is_isolated() -> bool:
    """Whether such a block is running."""
    return _block.get() is not None


def note_gradients(nodes: Iterable[Node]) -> None:
    """These nodes have just got gradients."""
    if block := _block.get():
        block.seeded = block.seeded or weakref.WeakSet()
        block.seeded.update(nodes)


def is_from_outside(node: Node) -> bool:
    """Whether the gradient of `node` was there before the innermost block began."""
    return (block := _block.get()) is not None and node not in (block.seeded or ())


def get_boundary() -> frozenset[Node]:
    """The nodes that traversals do not pass just now."""
    return block.boundary if (block := _block.get()) else frozenset()
