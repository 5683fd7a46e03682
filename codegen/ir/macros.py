"""Macros: one node for a formula that may gather, which is expanded by whatever needs to look inside.

Plans and derivatives are cached, so a warm call never runs the formula.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from codegen.ir.node import TRACKED, Node, Op
from codegen.ir.traversal import postorder

MACRO = Op("macro", cost=60)  # (*the operands of the formula); attr: a Macro


@dataclass(frozen=True, eq=False)
class Macro:
    """A formula from nodes to a new node. Plans are keyed by its identity, so it must be created once.

    The formula may make constants, elementwise nodes, loops and gathers from arrays that are not symbolic.
    It must not compute with sizes, because a plan expands it on size classes.
    """

    name: str
    formula: Callable[..., Node]
    is_loop: bool = False  # the formula returns a LOOP node, whose outputs are RESULT nodes of the macro
    operator: Any = None  # what the formula computes, for a backend that has a better expansion

    def __repr__(self) -> str:
        return self.name


def expand_macro(node: Node, *operands: Node) -> Node:
    """The result of the formula of `node` on `operands`."""
    return node.attr.formula(*operands)


def expand_for_derivative(node: Node) -> tuple[Node, list[Node]]:
    """The expansion of `node`, and its new tracked nodes in topological order."""
    result, operands = expand_macro(node, *node.args), set(node.args)
    order = postorder([result], lambda x: x.args if x.flags & TRACKED and x not in operands else ())
    return result, [x for x in order if x.flags & TRACKED and x not in operands]
