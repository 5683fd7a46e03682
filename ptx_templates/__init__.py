"""All the PTX text of the CUDA backend, as Jinja2 macros. `codegen.cuda` makes all decisions.

In every file, `t` is a `codegen.cuda.types.Type` and `d` a destination register. A macro keeps its own
registers and labels in braces, under names that no macro which it calls uses.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

# The predicate that holds in every thread. An instruction under it is written without a guard.
ALWAYS = "%always"


def _guard(predicate: str) -> str:
    return "" if predicate == ALWAYS else f"@{predicate} "


def _format_vector(registers: Iterable[str]) -> str:
    return "{" + ", ".join(registers) + "}"


def _list_registers(stem: str, *numbers: int) -> list[str]:
    return [f"{stem}{number}" for number in range(*numbers)]


@cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        undefined=jinja2.StrictUndefined,
        line_statement_prefix="#",
        line_comment_prefix="##",
        auto_reload=False,
    )
    environment.globals |= {"ALWAYS": ALWAYS, "when": _guard}
    environment.filters |= {"vector": _format_vector, "registers": _list_registers}
    return environment


@cache
def macros(name: str) -> Any:
    """The macros of one file, as attributes that return text."""
    return _environment().get_template(f"{name}.ptx.j2").module


def indented(text: str) -> str:
    """The same text with no empty lines, and indented by its braces."""
    lines, depth = [], 0
    for line in filter(None, map(str.strip, text.splitlines())):
        depth -= line == "}"
        lines.append("  " * (depth - line.endswith(":")) + line)
        depth += line.endswith("{")
    return "\n".join(lines) + "\n"
