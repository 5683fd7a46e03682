"""Which of a kernel's inputs and bounds checks each of its values depends on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from codegen.ir.memory import CHECK, SCATTER
from codegen.ir.node import BUFFER, EXTERNAL, Node
from codegen.ir.traversal import postorder


class Sources(NamedTuple):
    """What can poison a value."""

    buffers: frozenset[int]
    checks: tuple[int, ...]  # their status slots; a check comes after those that it depends on


class Dependence:
    """Gives a status slot to each check of a lowered graph, and then to each of its outermost `loops`."""

    def __init__(self, roots: Sequence[Node], loops: Sequence[Node]) -> None:
        nodes = postorder(roots)
        self.checks = [node for node in nodes if node.op is CHECK]
        self.loops = loops
        self.slots = {node: slot for slot, node in enumerate([*self.checks, *loops])}
        self._reached: dict[Node, int] = {}  # a bit for each slot, and then one for each buffer
        # What yields wrong values after a fault: loops, and checks that do more than mask off a scatter.
        self.value_sources = set(loops)
        for node in nodes:
            bits = 1 << self.slots[node] if node in self.slots else 0
            if node.op is BUFFER or node.op is EXTERNAL:
                bits = 1 << len(self.slots) + node.attr
            for arg in node.args:
                bits |= self._reached[arg]
            self._reached[node] = bits
            operands = node.args[:-1] if node.op is SCATTER else node.args
            self.value_sources.update(arg for arg in operands if arg.op is CHECK)

    def get_sources(self, node: Node) -> Sources:
        """The inputs and the checks that `node` depends on."""
        bits = self._reached[node]
        buffers = frozenset(_list_set_bits(bits >> len(self.slots)))
        return Sources(buffers, _list_set_bits(bits % (1 << len(self.checks))))

    def depends_on(self, node: Node, source: Node) -> bool:
        """Whether `node` depends on `source`, a check or a loop, or is that node."""
        return bool(self._reached[node] >> self.slots[source] & 1)

    def get_dependent_loops(self, source: Node) -> list[int]:
        """The slots of the loops that depend on `source`."""
        return [self.slots[loop] for loop in self.loops if self.depends_on(loop, source)]


def _list_set_bits(bits: int) -> tuple[int, ...]:
    return tuple(i for i, digit in enumerate(reversed(f"{bits:b}")) if digit == "1")
