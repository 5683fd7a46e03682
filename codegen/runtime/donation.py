"""Deciding whether a kernel may scatter into the buffer of its target's previous version.

Such a launch cannot be undone. It therefore runs to completion in spite of Ctrl-C, and a failed bounds check
must not leave a valid scatter partly applied.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from codegen.ir.memory import ATOMIC, CHECK, SCATTER
from codegen.ir.native import Native
from codegen.ir.node import BUFFER, SYMBOLIC, TRACKED, Node
from codegen.ir.ops import AND
from codegen.ir.traversal import postorder
from codegen.kernel.kernel import Kernel

# Work is counted in operations times lanes.
_MAX_UNINTERRUPTIBLE_WORK = 1 << 28  # a fraction of a second
_COPY_WORK_PER_ELEMENT = 8


def can_run_in_place(kernel: Kernel) -> bool:
    """Whether `kernel` always terminates, and can fail only by checks that leave valid scatters intact."""
    if kernel.has_loops or any(isinstance(node.op, Native) for node in kernel.nodes):
        return False
    checks = _list_checks_to_validate(kernel)
    reads_target = any(node.op is BUFFER and node.attr in kernel.targets for node in postorder(checks))
    return not reads_target and not any(check.flags & SYMBOLIC for check in checks)


def extract_validation(kernel: Kernel) -> Kernel | None:
    """A kernel with the arguments of `kernel` that runs only its checks, if they must precede its writes."""
    checks = _list_checks_to_validate(kernel)
    if not checks:
        return None
    reduced = (reduce(operator.and_, checks),)
    return replace(kernel, targets=(), stores=(), reduced=reduced, reductions=((AND, "all"),), effects=())


def _list_checks_to_validate(kernel: Kernel) -> list[Node]:
    """All checks of `kernel`; or none if each write depends on each check, so that they all fail together."""
    checks = [node for node in kernel.nodes if node.op is CHECK]
    bits = {check: 1 << i for i, check in enumerate(checks)}
    dependencies: dict[Node, int] = {}  # a bit for each check at or below a node
    for node in kernel.nodes if checks else ():
        is_write = node.op is SCATTER or node.op is ATOMIC
        own = reduce(operator.or_, map(dependencies.__getitem__, node.args[is_write:]), bits.get(node, 0))
        if is_write and own.bit_count() < len(checks):
            return checks
        dependencies[node] = own
    return []


def is_copy_negligible(size: int, work: int) -> bool:
    """Whether copying `size` elements takes less time than `work`."""
    return work > _COPY_WORK_PER_ELEMENT * size


def is_copy_preferable(size: int, work: int, needs_validation: bool) -> bool:
    """Whether to copy a target of `size` elements: that saves validation, or lets Ctrl-C through."""
    return is_copy_negligible(size, work) and (needs_validation or work > _MAX_UNINTERRUPTIBLE_WORK)


def count_references(container: Sequence[Any], index: int) -> int:
    """The reference count of `container[index]`.

    A subscript yields a new reference on every Python version, whereas a local variable may be borrowed.
    """
    return sys.getrefcount(container[index]) - 1


def find_owner(version: Node) -> Node | None:
    """The materialized node that the scatters up to `version` start from, if only they can reach it."""
    if version.buffer is not None or version.flags & TRACKED:  # a tracked node keeps its operands
        return None
    while version.buffer is None:
        if version.op is not SCATTER or count_references(version.args, 0) > 1:
            return None
        version = version.args[0]
    return version
