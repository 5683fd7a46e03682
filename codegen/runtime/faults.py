"""What can go wrong while a kernel runs."""

from __future__ import annotations

import itertools

from codegen.ir.dtypes import UINT32
from codegen.ir.errors import CheckFailure
from codegen.ir.memory import UNSIGNED_INDEX
from codegen.ir.node import Node, scalar

_numbers: dict[str, int] = {}
_descriptions: dict[int, str] = {}
_error_classes: dict[int, type[CheckFailure]] = {}
_counter = itertools.count()


def register_site(description: str, error_class: type[CheckFailure] | None = None) -> Node:
    """The operand by which a check says where it comes from. Kernels take it as an argument.

    A check that is no bounds check has an `error_class`, and `description` is its whole message.
    """
    if description not in _numbers:
        _descriptions[number := next(_counter)] = description
        if error_class:
            _error_classes[number] = error_class
        _numbers.setdefault(description, number)
    return scalar(UINT32, _numbers[description])


class OutOfRange(CheckFailure, IndexError, RuntimeError):
    """An active lane reached outside an array."""


def make_index_error(index: int, size: int, source_location: int) -> CheckFailure:
    """The error for a failed check."""
    if source_location in _error_classes:
        return _error_classes[source_location](_descriptions[source_location])
    if source_location & UNSIGNED_INDEX:
        index, source_location = index % 2**64, source_location ^ UNSIGNED_INDEX
    return OutOfRange(
        f"{_descriptions[source_location]}: index {index} is out of range for size {size}. "
        "Clip the index, or switch such lanes off with a mask."
    )


class CapacityExceeded(Exception):
    """A launch gave up half-way, and will get further if it starts again from fresh targets."""
