"""Graphs that a replay builds again around other inputs, so that derivatives can flow through them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from codegen.ir.node import Node


class Template:
    """Nodes in topological order. Their operands and fields are indices in one list of values."""

    def __init__(self) -> None:
        self.variables: dict[str, int] = {}  # the index of each value that the replay must give
        self._values: list[Any] = []
        self._rows: list[tuple[Any, ...]] = []

    def constant(self, value: Any) -> int:
        """The index of a value that is the same in each replay."""
        self._values.append(value)
        return len(self._values) - 1

    def variable(self, name: str) -> int:
        """The index of a variable of the script."""
        if name not in self.variables:
            self.variables[name] = self.constant(None)
        return self.variables[name]

    def node(self, like: Node, size: int, attr: int, buffer: int, args: Sequence[int]) -> int:
        """The index of a new node."""
        index = self.constant(None)
        self._rows.append((index, like.op, like.dtype, like.flags, size, attr, buffer, args))
        return index

    def __call__(self, *variables: Any) -> list[Any]:
        """All the values."""
        values = self._values.copy()
        for index, value in zip(self.variables.values(), variables, strict=True):
            values[index] = value
        at = values.__getitem__
        for index, op, dtype, flags, size, attr, buffer, args in self._rows:
            values[index] = node = Node()
            node.op = op
            node.dtype = dtype
            node.size = values[size]
            node.args = tuple(map(at, args))
            node.attr = values[attr]
            node.flags = flags
            node.buffer = values[buffer]
            node.first_evaluation = 0
        return values
