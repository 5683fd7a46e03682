"""The library calls: prefix reductions and compression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import DTYPES, FLOAT32, UINT32
from codegen.ir.memory import LibraryCall
from codegen.ir.node import Node, Op, constant, extent, index
from codegen.ir.ops import ADD, CHAIN, EQ, FLOOR_DIV, MAXIMUM, MINIMUM, MOD, MUL, NE, SELECT, broadcast, cast

Shape = tuple[int, int, int]


@dataclass(frozen=True)
class Compress(LibraryCall):
    """The indices at which a mask holds. Whoever makes the node must know how many they are."""

    def reference(self, *operands: Any) -> Any:
        """The indices, in order."""
        return np.flatnonzero(operands[0])


@dataclass(frozen=True)
class Scan(LibraryCall):
    """Running reductions along the middle axis of an array of shape (outer, length, inner).

    The operands are the array, `length` and `inner`. Float32 sums and products accumulate in float64.
    """

    operator: Op
    exclusive: bool
    reverse: bool

    def reference(self, *operands: Any) -> Any:
        """The running reductions."""
        values, length, inner = operands
        dtype = DTYPES[values.dtype.name]
        wide = np.float64 if dtype.is_float else values.dtype
        data = values.reshape(-1, length, inner)[:, :: -1 if self.reverse else 1]
        ufunc: Any = self.operator.reference
        with np.errstate(all="ignore"):
            result = ufunc.accumulate(data, axis=1, dtype=wide).astype(values.dtype, copy=False)
        if self.exclusive:
            result[:, 1:] = result[:, :-1]
            result[:, 0] = memory.identity(self.operator, dtype)
        return result[:, :: -1 if self.reverse else 1].reshape(-1)

    def make_node(self, x: Node, shape: Shape) -> Node:
        """The node that scans `x`, seen as an array of `shape`."""
        if x.size == 0:
            return x
        if x.dtype.is_low_precision:
            return cast(self.make_node(cast(x, FLOAT32), shape), x.dtype)
        return self(x.dtype, x.size, (x,), shape[1:])

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The tangent of the running reductions."""
        x, shape, tangent = node.args[0], _get_shape(node), tangents[0]
        if tangent is None:
            return None
        if self.operator is ADD:
            return self.make_node(tangent, shape)
        if self.operator is MUL:  # y[i] = x[i] y[i-1], so dy[i] = x[i] dy[i-1] + dx[i] y[i-1]
            before = replace(self, exclusive=True).make_node(x, shape)
            result = Recurrence(self.reverse).make_node(x, CHAIN(tangent, before), shape)
            return _shift_by_one(result, shape, self.reverse) if self.exclusive else result
        return memory.gather(tangent, *self._find_extremum_indices(x, shape))

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The cotangent of the scanned array."""
        x, shape = node.args[0], _get_shape(node)
        if self.operator is ADD:
            return [replace(self, reverse=not self.reverse).make_node(cotangent, shape)]
        if self.operator is MUL:
            back = not self.reverse
            seed = _shift_by_one(cotangent, shape, back) if self.exclusive else cotangent
            total = Recurrence(back).make_node(_shift_by_one(x, shape, back), seed, shape)
            return [CHAIN(total, replace(self, exclusive=True).make_node(x, shape))]
        zeros = constant(x.dtype, 0, x.size)
        return [memory.scatter(zeros, cotangent, *self._find_extremum_indices(x, shape), operator=ADD)]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node:
        """The running reductions of all examples."""
        outer, length, inner = _get_shape(node)
        assert operands[0]
        return self.make_node(operands[0], (batch_size * outer, length, inner))

    def unroll(self, *operands: Any) -> list[Node]:
        """The running reductions, in the precision of the elements."""
        elements, length, inner = operands
        results = list(elements)
        lines = np.arange(len(elements)).reshape(-1, length, inner).mT.reshape(-1, length)
        for line in lines[:, :: -1 if self.reverse else 1]:
            totals = list(accumulate([elements[i] for i in line], self.operator))
            identity = constant(totals[0].dtype, memory.identity(self.operator, totals[0].dtype))
            for i, total in zip(line, [identity] * self.exclusive + totals, strict=False):
                results[i] = total
        return results

    def _find_extremum_indices(self, x: Node, shape: Shape) -> tuple[Node, Node]:
        """Where each running extremum comes from (the latest of equals), and whether there is one."""
        inclusive = replace(self, exclusive=False).make_node(x, shape)
        leads = EQ(inclusive, x) | NE(x, x)
        nobody = memory.identity(latest := MINIMUM if self.reverse else MAXIMUM, UINT32)
        winner = replace(self, operator=latest).make_node(SELECT(leads, index(x.size) + 1, nobody), shape)
        return winner - 1, NE(winner, nobody)


@dataclass(frozen=True)
class Recurrence(LibraryCall):
    """`y[i] = a[i] * y[i-1] + b[i]` along the middle axis, from `y[-1] = 0`.

    It is the derivative of a running product, exact where factors are zero, and its own derivative too.
    """

    reverse: bool

    def reference(self, *operands: Any) -> Any:
        """The solution, by doubling the span that each element covers."""
        *arrays, length, inner = operands
        order = slice(None, None, -1 if self.reverse else 1)
        a, b = (array.reshape(-1, length, inner)[:, order].astype(np.float64) for array in arrays)
        span = 1
        with np.errstate(all="ignore"):
            while span < length:
                b[:, span:] += np.where(b[:, :-span] == 0, 0, a[:, span:] * b[:, :-span])
                a[:, span:] = a[:, span:] * a[:, :-span]
                span *= 2
            return b[:, order].reshape(-1).astype(arrays[0].dtype)

    def make_node(self, a: Node, b: Node, shape: Shape) -> Node:
        """The node of the solution."""
        size = shape[0] * shape[1] * shape[2]
        return self(a.dtype, size, (broadcast(a, size), broadcast(b, size)), shape[1:])

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The tangent of the solution."""
        shape, (of_a, source) = _get_shape(node), tangents[:2]
        if of_a is not None:
            term = CHAIN(of_a, _shift_by_one(node, shape, self.reverse))
            source = term if source is None else source + term
        return None if source is None else self.make_node(node.args[0], source, shape)

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The cotangents of `a` and `b`."""
        shape, back = _get_shape(node), not self.reverse
        total = Recurrence(back).make_node(_shift_by_one(node.args[0], shape, back), cotangent, shape)
        return [CHAIN(total, _shift_by_one(node, shape, self.reverse)), total]

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node:
        """The solutions of all examples."""
        outer, length, inner = _get_shape(node)
        a, b = (x or memory.tile(own, batch_size) for x, own in zip(operands, node.args[:2], strict=False))
        return self.make_node(a, b, (batch_size * outer, length, inner))


def _get_shape(node: Node) -> Shape:
    length, inner = node.args[-2].attr, node.args[-1].attr
    return node.size // (length * inner), length, inner


def _shift_by_one(x: Node, shape: Shape, reverse: bool) -> Node:
    """Each element's predecessor in scan order, and 0 for the first."""
    lane, length, inner = index(x.size), extent(shape[1]), extent(shape[2])
    step = MOD(FLOOR_DIV(lane, inner), length)
    return memory.gather(x, *((lane + inner, step + 1 < length) if reverse else (lane - inner, step > 0)))
