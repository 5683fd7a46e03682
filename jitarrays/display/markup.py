"""Text and HTML that all views share. Colours come from the page, so that any theme stays readable."""

from __future__ import annotations

from collections.abc import Container, Sequence
from html import escape
from typing import NamedTuple

from jitarrays.arrays.errors import get_type_name

RULE = "1px solid rgba(128,128,128,.4)"
TINT = "rgba(128,128,128,.15)"
CODE = "font-family:monospace;white-space:pre;overflow:auto;background:none;color:inherit"


def escape_unprintable(text: str, limit: int = 80) -> str:
    """A user's text as one short line, with Python's escapes for what cannot be seen."""
    text = text if len(text) <= limit else text[: limit - 3] + "..."
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def format_class_name(cls: type) -> str:
    """As in "llvm.ad.Float"."""
    return get_type_name(cls).removeprefix("jitarrays.")


def format_count(count: int, noun: str, plural: str = "") -> str:
    """As in "1 lane" and "1,024 lanes"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_bytes(count: float) -> str:
    """An amount of memory, in a unit that suits it."""
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} GiB"


def render_element(tag: str, html: str, style: str = "") -> str:
    """An element around markup. Text must go through `html.escape` first."""
    return f'<{tag} style="{style}">{html}</{tag}>' if style else f"<{tag}>{html}</{tag}>"


def disable_mathjax(html: str) -> str:
    """Markup in which notebooks do not take the text between two dollar signs for a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


def render_preformatted(text: str) -> str:
    """Text that keeps its layout."""
    return render_element("pre", escape(text), f"{CODE};margin:.3em 0")


class Table(NamedTuple):
    """Rows of text under a header, and a sentence that sums them up."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    summary: str
    numeric: Container[str] = ()  # the columns to align to the right

    def text(self) -> str:
        """The table in aligned columns."""
        rows = [self.header, *self.rows] if self.rows else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = [str.rjust if name in self.numeric else str.ljust for name in self.header]
        lines = [
            "  ".join(pad(cell, width) for pad, cell, width in zip(pads, row, widths, strict=True)).rstrip()
            for row in rows
        ]
        return "\n".join([*lines, self.summary])

    def html(self) -> str:
        """The table as markup."""
        styles = [f"text-align:{'right' if name in self.numeric else 'left'}" for name in self.header]
        styles = [f"{style};white-space:nowrap" for style in styles[:-1]] + styles[-1:]

        def line(tag: str, row: Sequence[str]) -> str:
            cells = (
                render_element(tag, escape(cell), style) for cell, style in zip(row, styles, strict=True)
            )
            return render_element("tr", "".join(cells))

        body = render_element("tbody", "".join(line("td", row) for row in self.rows))
        table = render_element(
            "table", render_element("thead", line("th", self.header)) + body, "margin:0;table-layout:auto"
        )
        summary = render_element("div", escape(self.summary), "margin:.4em 0")
        return disable_mathjax(table + summary if self.rows else summary)


class Report:
    """Something that shows as a table."""

    def table(self) -> Table:
        """What `print` and notebooks show."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.table().text()

    def _repr_html_(self) -> str:
        return self.table().html()
