"""Ops that call machine code compiled elsewhere, once for each lane. Only the CPU has them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from codegen.ir.dtypes import DType
from codegen.ir.node import Node, Op, common_size, make


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Native(Op):
    """Its first operand is a mask. Where that is false, nothing is called and the result is 0.

    The code takes the addresses of its result and of each other operand, and returns an int32: 0, or 1
    if it failed. `reference` must then raise the error. Plans and kernels in memory know the op by its
    identity, and the text of a kernel has no more of it than a symbol, so no cache can confuse two.
    """

    result: DType
    address: int
    owner: Any  # keeps the code loaded

    def __post_init__(self) -> None:
        """Stay out of the op table."""

    def make_node(self, mask: Node, operands: Sequence[Node]) -> Node:
        """The node of a call."""
        args = (mask, *operands)
        return make(self, self.result, common_size(args, self.name), args)
