"""Choosing the shape of a kernel's code: how many lanes a thread takes at once, and where they lie."""

from __future__ import annotations

from typing import NamedTuple

from codegen.ir import memory
from codegen.ir.loops import LOOP
from codegen.ir.node import BUFFER, EXTERNAL, INDEX, Node, Op, is_constant
from codegen.kernel.kernel import Kernel

ACCESS_BYTES = 16
_MAX_OPERATIONS = 800  # per packet: longer code has enough independent work, and is slow to compile


class Layout(NamedTuple):
    """One kernel may be compiled in a few of these, for the launches that need them."""

    width: int  # lanes per packet
    packed: bool  # they are consecutive, and move in vector accesses; otherwise neighbouring threads' are
    private: tuple[tuple[int, Op], ...] = ()  # the targets that each block accumulates in shared memory


def is_stream(node: Node) -> bool:
    """Whether a node reads each lane's own element of an input."""
    return (
        node.op is memory.GATHER
        and node.args[0].op in (BUFFER, EXTERNAL)
        and node.args[1].op is INDEX
        and is_constant(node.args[2], True)
    )


def choose_preferred_layout(kernel: Kernel) -> Layout:
    """The layout for a lowered kernel, where sizes and addresses allow vector accesses."""
    if kernel.has_loops or any(node.op is memory.LOCAL for node in kernel.nodes):
        return Layout(1, packed=False)
    streams = [*kernel.stores, *filter(is_stream, kernel.nodes)]
    packed = bool(streams) and kernel.axis != "columns" and not _has_scalar_runs(kernel)
    width = ACCESS_BYTES // max(node.dtype.itemsize for node in streams) if packed else 4
    while width > 1 and width * kernel.operation_count > _MAX_OPERATIONS:
        width //= 2
    return Layout(width, packed and width > 1)


def _has_scalar_runs(kernel: Kernel) -> bool:
    """Whether neighbouring lanes reach neighbouring elements one by one, as in a view."""
    regular: set[Node] = set()
    for node in kernel.nodes:
        if node.op is LOOP:  # within a branch, each lane loads for itself
            return True
        if node.op is memory.GATHER or node.op is memory.SCATTER:
            if node.args[-2] in regular and not is_stream(node):
                return True
        elif node.op is INDEX or not regular.isdisjoint(node.args):
            regular.add(node)
    return False
