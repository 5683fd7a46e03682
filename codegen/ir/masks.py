"""The precision of the comparison behind a mask, which evaluating the mask must not change."""

from __future__ import annotations

from codegen.ir.dtypes import BOOL, FLOAT64
from codegen.ir.node import Node

COMPARES_DOUBLES = "compares doubles"  # the attr of such a mask once it has dropped its operands
_MAX_MASK_NODES = 32  # upper bound on the boolean operations that `compares_doubles` looks through


def compares_doubles(mask: Node) -> bool:
    """Whether `mask` is made from a comparison of float64 values."""
    masks = [mask]
    for node in masks:
        if node.attr is COMPARES_DOUBLES:
            return True
        for operand in node.args if node.op.arity else ():
            if operand.dtype is FLOAT64:
                return True
            if operand.dtype is BOOL and len(masks) < _MAX_MASK_NODES:
                masks.append(operand)
    return False
