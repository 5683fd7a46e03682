"""Loops. The compiler's own branches are loops that end after one step.

A loop's operands are its state variables, their initial values and their values after one step. The
first variable is the mask of the lanes that take the step; within the body it is the execution mask,
and every memory access there includes it. The body is the part of the graph that depends on the state
variables, which each node's flags record. Whatever else it uses is captured, and computed beforehand.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar, Token
from dataclasses import dataclass
from typing import Literal, NamedTuple

from codegen.ir.dtypes import BOOL, DType
from codegen.ir.node import SYMBOLIC, TRACKED, Node, Op, is_constant, make
from codegen.ir.ops import BITCAST, DETACH, VARIABLE
from codegen.ir.traversal import postorder

STATE = Op("state", cost=0)  # attr: its storage
LOOP = Op("loop", cost=1000)
RESULT = Op("result", cost=0)  # attr: (which output of the operand, its storage)
# A count no smaller than the operand. Lanes that run in step share one, so they can index alike.
COMMON_BOUND = Op("common_bound", cost=4)


@dataclass(frozen=True)
class Local:
    """An array that each lane has to itself. Without a length it grows as needed."""

    length: int | None


# What a state variable holds: one value per lane, a whole array that all lanes share, or a local array.
Storage = Literal["lanes", "array"] | Local


class Loop(NamedTuple):
    """The operands of a loop node, by role."""

    states: tuple[Node, ...]
    initial: tuple[Node, ...]
    next_state: tuple[Node, ...]

    @classmethod
    def of(cls, node: Node) -> Loop:
        count = len(node.args) // 3
        return cls(node.args[:count], node.args[count : 2 * count], node.args[2 * count :])

    @classmethod
    def from_rows(cls, rows: Sequence[Sequence[Node]]) -> Loop:
        """From one (state, initial, next state) for each variable."""
        return cls(*zip(*rows, strict=True)) if rows else cls((), (), ())

    @property
    def bit(self) -> int:
        """The flag of the nodes in the body."""
        return self.states[0].flags

    @property
    def is_branch(self) -> bool:
        return is_constant(self.next_state[0], False)


body_depth = ContextVar("loop_depth", default=0)


def get_next_bit() -> int:
    """The flag for the state variables of a new body within the open ones."""
    return 2 << body_depth.get()


def enter_body(bit: int) -> Token[int]:
    """Open the body with flag `bit`, for the rest of the current context."""
    return body_depth.set(bit.bit_length() - 1)


@contextmanager
def open_body(bit: int = 0) -> Iterator[int]:
    """Open a new body, or again the one with flag `bit`, and give the flag for its state variables."""
    token = enter_body(bit := bit or get_next_bit())
    try:
        yield bit
    finally:
        body_depth.reset(token)


def make_state(bit: int, dtype: DType, size: int, storage: Storage = "lanes", tracked: bool = False) -> Node:
    """A state variable of the body that is being built."""
    node = make(STATE, dtype, size, (), storage)
    node.flags = bit | TRACKED if tracked and dtype.is_float else bit
    return node


def copy_state(like: Node) -> Node:
    """A new state variable of the same kind."""
    return make_state(like.flags & SYMBOLIC, like.dtype, like.size, like.attr, bool(like.flags & TRACKED))


def make_loop(parts: Loop, size: int) -> Node:
    """The node that runs a loop on `size` lanes."""
    node = make(LOOP, BOOL, size, (*parts.states, *parts.initial, *parts.next_state))
    node.flags &= parts.bit - 1
    return node


def make_result(node: Node, index: int, like: Node, storage: Storage, tracked: bool) -> Node:
    """One output of a node that has several. `like` gives its type, and its size if it is an array."""
    size = like.size if storage == "array" else node.size
    output = make(RESULT, like.dtype, size, (node,), (index, storage))
    if tracked and like.dtype.is_float:
        output.flags |= TRACKED
    return output


def make_loop_result(node: Node, index: int) -> Node:
    """The output of a loop for one of its state variables."""
    variable = node.args[index]
    return make_result(node, index, variable, variable.attr, bool(variable.flags & TRACKED))


def run_once(node: Node, outputs: Sequence[Node]) -> None:
    """Have whichever evaluation runs `node` store those of its `outputs` that are still alive."""
    if not node.flags & SYMBOLIC:
        node.results = [weakref.ref(output) for output in outputs if not isinstance(output.attr[1], Local)]


def split_body_and_captures(bit: int, roots: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The nodes that compute `roots` in the body with flag `bit`, in order, and those they capture.

    An inner loop counts as one node.
    """
    order = postorder(roots, lambda node: get_inputs(node) if node.flags & bit else ())
    return [n for n in order if n.flags & bit], [n for n in order if not n.flags & bit]


def get_inputs(node: Node) -> Sequence[Node]:
    """The operands of a node; for a loop, what it takes from outside."""
    if node.op is not LOOP:
        return node.args
    parts = Loop.of(node)
    return (*parts.initial, *split_body_and_captures(parts.bit, parts.next_state)[1])


def with_operands(node: Node, args: tuple[Node, ...]) -> Node:
    """A new node like `node`, on other operands of the same sizes."""
    copy = make(node.op, node.dtype, node.size, args, node.attr)
    if node.op is LOOP:
        copy.flags &= args[0].flags - 1
    elif node.op is DETACH or node.op is BITCAST:
        copy.flags &= SYMBOLIC
    elif node.op is RESULT or node.op is VARIABLE:
        copy.flags |= node.flags & TRACKED
    return copy


def rebuild_node(node: Node, args: tuple[Node, ...]) -> Node:
    """`node` on these operands: itself, if they are its own."""
    return node if args == node.args else with_operands(node, args)


def build_loop(
    initial: Sequence[Node],
    storages: Sequence[Storage],
    size: int,
    step: Callable[[Sequence[Node]], Sequence[Node]],
) -> list[Node]:
    """The outputs of a loop that the compiler writes. Its floats count as tracked."""
    with open_body() as bit:
        states = tuple(
            make_state(bit, value.dtype, value.size if storage == "array" else size, storage, tracked=True)
            for value, storage in zip(initial, storages, strict=True)
        )
        node = make_loop(Loop(states, tuple(initial), tuple(step(states))), size)
    return [make_loop_result(node, index) for index in range(len(states))]
