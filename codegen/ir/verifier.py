"""Checking the invariants of a graph. The tests do so after every pass."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.loops import LOOP, RESULT, STATE, Local, Loop
from codegen.ir.memory import CHECK, GATHER, READ, SCATTER, WRITE, get_storage
from codegen.ir.native import Native
from codegen.ir.node import SYMBOLIC, Node
from codegen.ir.ops import SELECT
from codegen.ir.traversal import get_unevaluated_operands, postorder

is_enabled = False


class InvalidGraph(AssertionError):
    """A pass has broken an invariant of the IR."""


def verify_pass(pass_name: str, roots: Iterable[Node]) -> None:
    """`verify` the output of a pass, if verification is enabled."""
    if is_enabled:
        verify(list(roots), pass_name)


def verify(roots: list[Node], origin: str = "tracing") -> None:
    """Raise `InvalidGraph` for the first node that breaks an invariant."""
    for root in roots:
        if root.flags & SYMBOLIC:
            raise InvalidGraph(f"After {origin}, the root {root} depends on a loop's state.")
    for node in postorder(roots, get_unevaluated_operands):
        for violation in _find_violations(node) if node.buffer is None else ():
            raise InvalidGraph(f"After {origin}, {node} on {node.args[:8]} {violation}.")


def _find_violations(node: Node) -> Iterator[str]:
    op, args = node.op, node.args
    inherited = 0
    for arg in get_unevaluated_operands(node):
        inherited |= arg.flags & SYMBOLIC
    if op is LOOP:
        yield from _find_loop_violations(node)
        inherited &= args[0].flags - 1
    if op is not STATE and inherited & ~node.flags:
        yield "lacks the flag of a loop that an operand belongs to"
    if op.arity:
        yield from _find_elementwise_violations(node)
    elif op in (GATHER, SCATTER, READ, WRITE):
        index, mask = args[-2:]
        if index.dtype is not UINT32 or mask.dtype is not BOOL:
            yield "needs a uint32 index and a mask"
        if any(operand.dtype is not node.dtype for operand in args[:-2]):
            yield "differs in dtype from its array or its value"
        if isinstance(get_storage(args[0]), Local) != (op in (READ, WRITE)):
            yield "accesses the wrong kind of array"
    elif op is CHECK and not (args[0].dtype.is_integer and args[1].dtype is node.dtype is BOOL):
        yield "needs an integer index and a mask"
    elif op is RESULT and args[0].op is LOOP:
        states = Loop.of(args[0]).states
        number, storage = node.attr
        if number >= len(states) or (states[number].dtype, states[number].attr) != (node.dtype, storage):
            yield "does not match a state variable of its loop"


def _find_elementwise_violations(node: Node) -> Iterator[str]:
    op, args = node.op, node.args
    if len(args) != op.arity:
        yield f"needs {op.arity} operands"
    # Sizes within a loop's body are nominal.
    if not node.flags & SYMBOLIC and any(arg.size not in (1, node.size) for arg in args):
        yield "has an operand that does not broadcast to its size"
    if isinstance(op, Native):  # its operands and its result have types of their own
        return
    if op is SELECT and args[0].dtype is not BOOL:
        yield "needs a mask"
    # A backend may give a shift a count of its own type.
    typed = args[:1] if op.name.startswith("shift_") else args[op is SELECT :]
    dtypes = {arg.dtype for arg in typed}
    if len(dtypes) > 1:
        yield "mixes dtypes"
    if node.dtype is not (BOOL if op.predicate else typed[-1].dtype):
        yield "has the wrong dtype"


def _find_loop_violations(node: Node) -> Iterator[str]:
    loop = Loop.of(node)
    if len(node.args) % 3 or loop.states[0].dtype is not BOOL:
        yield "needs three operands for each state variable, and a mask as the first variable"
    for state, initial, next_state in zip(*loop, strict=True):
        if state.op is not STATE or state.flags & SYMBOLIC != loop.bit:
            yield f"has {state} as a state variable"
        if not state.dtype is initial.dtype is next_state.dtype:
            yield f"changes the dtype of {state}"
        if initial.flags & loop.bit:
            yield f"initializes {state} from its own body"
