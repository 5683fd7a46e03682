"""The error for operands that an operation cannot take."""

from __future__ import annotations

from jitarrays.tracing.sites import get_module_name


class OperandError(RuntimeError, TypeError, ValueError):
    """An operand of the wrong type or shape. The outermost operation that it passes through names itself."""

    operation = ""

    def __str__(self) -> str:
        return f"{self.operation}(): {self.args[0]}" if self.operation else str(self.args[0])


def get_type_name(cls: type) -> str:
    """The name by which users know a class."""
    module = get_module_name(cls)
    return f"{module}.{cls.__name__}" if module.startswith("jitarrays") else cls.__name__
