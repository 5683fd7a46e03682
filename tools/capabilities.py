"""The generated tables of the capabilities page."""

from __future__ import annotations

import re

from jitarrays.testing.capabilities import as_markdown, capabilities
from tools.api import ROOT

_PAGE = "docs/capabilities.md"
_TABLE = re.compile(r"^\| Operations \|.*(?:\n\|.*)*", re.MULTILINE)


def generate_files() -> dict[str, str]:
    """The text of the page, by its path. Its tables are the CPU's, and the entries in which CUDA differs."""
    on_cpu = capabilities("llvm")
    differences = [x for key, x in capabilities("cuda").items() if x._replace(backend="llvm") != on_cpu[key]]
    tables = map(as_markdown, (on_cpu.values(), differences))
    return {_PAGE: _TABLE.sub(lambda _: next(tables), (ROOT / _PAGE).read_text("utf-8"))}
