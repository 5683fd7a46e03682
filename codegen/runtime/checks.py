"""Assertions on data within kernels."""

from __future__ import annotations

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.errors import CheckFailure
from codegen.ir.node import SYMBOLIC, Node, constant
from codegen.ir.ops import OR, TRUE
from codegen.runtime import faults


def make_check(has_failed: Node, message: str, error_class: type[CheckFailure]) -> Node:
    """A false mask whose evaluation raises `error_class(message)` if `has_failed` holds in any lane."""
    return memory.check_index(constant(UINT32, 1), has_failed, 1, faults.register_site(message, error_class))[
        1
    ]


def merge_lanes(active: Node) -> Node:
    """The mask of a check on whole arrays: whether any lane is `active`. Within a per-lane loop, it holds."""
    return TRUE if active.flags & SYMBOLIC else memory.reduce(OR, active)
