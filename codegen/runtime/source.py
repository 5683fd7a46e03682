"""Generating Python functions. Values enter them only as constants, so users' text never becomes code."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any


def join_items(names: Iterable[str]) -> str:
    """The items of a tuple or a list, of any length."""
    return "".join(f"{name}, " for name in names)


def compile_block(header: str, lines: Iterable[str], file_name: str) -> CodeType:
    """The code of a compound statement."""
    return compile("\n ".join([header, *lines]), file_name, "exec")


def define_function(
    header: str, lines: Iterable[str], scope: dict[str, Any], file_name: str
) -> Callable[..., Any]:
    """The function `header`, such as "f(x)". It is not among its globals `scope`, which would be a cycle."""
    definitions: dict[str, Any] = {}
    exec(compile_block(f"def {header}:", lines, file_name), scope, definitions)
    return definitions.popitem()[1]


class Namespace:
    """The constants that a generated function names."""

    def __init__(self) -> None:
        self._constants: dict[int, tuple[str, Any]] = {}

    def constant(self, value: Any) -> str:
        """An expression for `value` itself."""
        if value is None or type(value) is bool:
            return repr(value)
        return self._constants.setdefault(id(value), (f"k{len(self._constants)}", value))[0]

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        """An expression that calls `function`."""
        return f"{self.constant(function)}({', '.join(arguments)})"

    def make_globals(self) -> dict[str, Any]:
        """The constants by name."""
        return dict(self._constants.values(), __name__=type(self).__module__)
