"""The text of kernels, which notebooks highlight."""

from __future__ import annotations

import re
from html import escape
from pkgutil import resolve_name
from typing import Any, Self

from codegen.ir.node import is_literal
from codegen.runtime.evaluate import list_kernels
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.selection import list_held_nodes
from jitarrays.display.markup import CODE, RULE, format_count, render_element

# For each language: the backend that writes it, which needs no device to do so, and Pygments' lexer.
LANGUAGES = {
    "llvm": ("codegen.llvm.backend:CPU", "llvm"),
    "asm": ("codegen.llvm.backend:CPU", "gas"),
    "ptx": ("codegen.cuda.backend:GPU", "ptx"),
}
_MAX_LINES = 600
_MAX_KERNELS = 8
# By Pygments' token type, most specific first. Each colour can be read on white and on black.
_COLOURS = {
    "Comment": "#858585",
    "Keyword.Type": "#1a9482",
    "Keyword": "#3d80e0",
    "Name.Function": "#3d80e0",
    "Name.Label": "#b062d0",
    "Name.Variable.Global": "#b062d0",
    "Literal": "#c86a20",
}


class Source(str):
    """The text of one kernel."""

    language: str

    def __new__(cls, text: str, language: str = "llvm") -> Self:
        self = super().__new__(cls, text)
        self.language = language
        return self

    def around(self, pattern: str, before: int = 3, after: int = 3) -> Source:
        """The lines that match a regular expression, with some lines before and after each."""
        lines = self.splitlines()
        matches = [i for i, line in enumerate(lines) if re.search(pattern, line)]
        kept = {j for i in matches for j in range(i - before, i + after + 1)}
        shown = (line if i in kept else "..." for i, line in enumerate(lines) if i in kept or i - 1 in kept)
        return Source("\n".join(shown), self.language)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(_truncate_source(self))

    def _repr_html_(self) -> str:
        from pygments.lexers import get_lexer_by_alias

        spans = []
        for kind, text in get_lexer_by_alias(LANGUAGES[self.language][1]).get_tokens(_truncate_source(self)):
            colour = next((c for name, c in _COLOURS.items() if str(kind).startswith(f"Token.{name}")), None)
            spans.append(render_element("span", escape(text), f"color:{colour}") if colour else escape(text))
        return render_element(
            "pre", "".join(spans), f"{CODE};max-height:32em;padding:.5em;margin:0;border:{RULE}"
        )


class Sources(list[Source]):
    """The texts of the kernels of one evaluation."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text("\n\n".join([*map(_truncate_source, self[:_MAX_KERNELS]), self._format_total()]))

    def _repr_html_(self) -> str:
        def render_section(number: int, source: Source) -> str:
            title = render_element(
                "summary", f"Kernel {number}: {format_count(len(source.splitlines()), 'line')}"
            )
            return f"<details{' open' * (number == 1)}>{title}{source._repr_html_()}</details>"

        return (
            "".join(render_section(i, text) for i, text in enumerate(self[:_MAX_KERNELS], 1))
            + self._format_total()
        )

    def _format_total(self) -> str:
        total = format_count(len(self), "kernel")
        return f"{total}, of which {_MAX_KERNELS} are shown" if len(self) > _MAX_KERNELS else total


def _truncate_source(text: str) -> str:
    lines = text.splitlines()
    rest = [f"... and {format_count(len(lines) - _MAX_LINES, 'more line')}"] * (len(lines) > _MAX_LINES)
    return "\n".join(lines[:_MAX_LINES] + rest)


def kernel_source(*trees: Any, language: str = "llvm") -> Sources:
    """The text of each kernel that evaluating the arrays in `trees` would run. Nothing is evaluated.

    The language is "llvm", "asm" or "ptx". The result is a list of strings that notebooks highlight;
    `.around(pattern)` on one of them picks out the lines near a regular expression.
    """
    if language not in LANGUAGES:
        raise ValueError(f"kernel_source(): the language must be one of {list(LANGUAGES)}, not {language!r}.")
    backend = resolve_name(LANGUAGES[language][0])
    nodes = [node for node in list_held_nodes(list_flat_arrays(trees)) if not is_literal(node)]
    return Sources(
        Source(backend.source(kernel, language), language) for kernel in list_kernels(nodes, backend.rule)
    )
