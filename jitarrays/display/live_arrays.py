"""The arrays that are alive, and the memory that they hold."""

from __future__ import annotations

import gc

from codegen.ir.node import TRACKED
from codegen.runtime.background import finish_launches
from jitarrays.arrays.base import Flat
from jitarrays.arrays.selection import Selection
from jitarrays.display.markup import Table, escape_unprintable, format_bytes


def find_live_arrays() -> list[Flat]:
    """One handle for each node that a flat array holds."""
    handles = [
        x for x in gc.get_objects() if issubclass(type(x), Flat) and not issubclass(type(x), Selection)
    ]
    return list({array.node: array for array in handles if hasattr(array, "node")}.values())


def whos(as_string: bool = False) -> str | None:
    """Print a table of the live flat arrays and the memory they hold, or give it as a string."""
    return _report_arrays(find_live_arrays(), as_string)


def whos_ad(as_string: bool = False) -> str | None:
    """As `whos`, for the arrays that track gradients."""
    return _report_arrays([array for array in find_live_arrays() if array.node.flags & TRACKED], as_string)


def _report_arrays(arrays: list[Flat], as_string: bool) -> str | None:
    finish_launches()
    stored = {x.node.buffer: x.node.size * x.dtype.itemsize for x in arrays if x.node.buffer is not None}
    rows = [
        (
            array.descriptor.backend,
            array.dtype.name,
            str(array.node.size),
            array.state.name,
            "yes" if array.node.flags & TRACKED else "",
            "" if array.node.buffer is None else format_bytes(stored[array.node.buffer]),
            escape_unprintable(array.label or ""),
        )
        for array in arrays
    ]
    header = ("Backend", "Type", "Size", "State", "Gradients", "Memory", "Label")
    text = Table(header, rows, f"{len(arrays)} arrays hold {format_bytes(sum(stored.values()))}.").text()
    if as_string:
        return text
    print(text)
    return None
