"""Making the target of a scatter readable again once its IndexError has been raised."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from codegen.ir.dtypes import UINT32
from codegen.ir.errors import CheckFailure
from codegen.ir.loops import LOOP, RESULT, Loop
from codegen.ir.memory import ATOMIC, SCATTER, RecoverableWrite, WidenedWrite, list_overwritten_operands
from codegen.ir.node import SYMBOLIC, Node, constant, make
from codegen.ir.ops import CAST, FALSE, cast
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.runtime.locks import graph_lock


def discard_failed_writes(
    roots: Collection[Node], error: CheckFailure, evaluate: Callable[[Sequence[Node]], None]
) -> None:
    """Evaluate the user's writes below `roots` one by one, and turn each that fails into a no-op.

    Later writes to the same array still apply. Whatever else was traced from a failed write keeps raising.
    Failures other than `error` become its notes, so that no write is discarded unreported.
    """
    writes = _list_writes(roots)[::-1]
    readers = None
    messages = {str(error)}
    while writes:
        write = writes.pop()  # a version that the list still held could not be donated
        try:
            evaluate([write])
        except CheckFailure as failure:
            with graph_lock:
                readers = _find_readers({write, *writes}) if readers is None else readers
                _discard_write(write, readers[write])
            if str(failure) not in messages:
                messages.add(str(failure))
                error.add_note(f"Another scatter was discarded too: {failure}")
        if readers:
            readers.pop(write, None)


def _list_writes(roots: Collection[Node]) -> list[Node]:
    """The unevaluated versions that the user's writes have made, each after those that it depends on."""
    with graph_lock:
        nodes = postorder(roots, get_unevaluated_operands)
        siblings = [x for node in nodes for reference in getattr(node, "results", ()) if (x := reference())]
        nodes = postorder([*roots, *siblings], get_unevaluated_operands)
        return [node for node in nodes if not node.flags & SYMBOLIC and _get_previous_version(node)]


def _get_previous_version(node: Node) -> Node | None:
    """The array before the user's write that `node` is the unevaluated result of; None for other nodes."""
    if node.buffer is not None:
        return None
    if node.op is SCATTER:
        return node.args[0] if isinstance(node.attr, RecoverableWrite) else None
    if node.op is CAST and isinstance(node.args[0].attr, WidenedWrite) and node.args[0].buffer is None:
        return cast(node.args[0].args[0], node.dtype)
    if node.op is not RESULT or node.attr[1] != "array":
        return None
    source, index = node.args[0], node.attr[0]
    if source.op is ATOMIC:
        return source.args[0]
    loop = Loop.of(source)
    return loop.initial[index] if _get_previous_version(loop.next_state[index]) else None


def _find_readers(writes: set[Node]) -> dict[Node, list[tuple[Node, int]]]:
    """Each use of `writes` other than as the target of the next write, as a node and an operand index.

    Nodes do not know their users, as that would slow down tracing, so this scans the heap.
    """
    nodes = [x for x in gc.get_objects() if type(x) is Node and getattr(x, "buffer", True) is None]
    widened = {x.args[0] for x in nodes if isinstance(x.attr, WidenedWrite)}
    readers = defaultdict(list)
    for node in nodes:
        for index, operand in enumerate(node.args):
            if operand not in writes or node in widened:
                continue
            if index not in list_overwritten_operands(node) or not (
                node.op in (LOOP, ATOMIC) or _get_previous_version(node)
            ):
                readers[operand].append((node, index))
    return readers


def _discard_write(write: Node, readers: Sequence[tuple[Node, int]]) -> None:
    """Redirect `readers` to a copy of `write`, and mask off all lanes of the original."""
    previous = _get_previous_version(write)
    if previous is None:  # another thread has done so
        return
    failing = make(write.op, write.dtype, write.size, (*write.args,), write.attr)
    failing.flags = write.flags
    for node, index in readers:
        if node.args:
            node.args = (*node.args[:index], failing, *node.args[index + 1 :])
    operands = previous, constant(write.dtype, 0), constant(UINT32, 0), FALSE
    write.op, write.args, write.attr = SCATTER, operands, RecoverableWrite()
