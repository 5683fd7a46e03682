"""Removing this library's frames from tracebacks.

Entry points call `filter_traceback` in an `except` clause, which costs nothing until there is an error. The
bare `raise` that follows adds no entry for their own frame.
"""

from __future__ import annotations

import sys
from types import TracebackType
from typing import Any
from weakref import WeakSet

from jitarrays.tracing.sites import is_ours

GENERATED_PREFIX = "_jit"  # of every name that `@syntax` adds to the user's code

_is_enabled = True
_filtered_formatters: WeakSet[Any] = WeakSet()


def set_traceback_filtering(enabled: bool, /) -> None:
    """Hide this library's frames in tracebacks, which is the default, or with False show them."""
    global _is_enabled
    _is_enabled = bool(enabled)


def filter_traceback(error: BaseException | None) -> None:
    """Remove this library's frames from the tracebacks of `error` and of its chained exceptions."""
    install_ipython_filter()  # the shell may have started after the import
    visited: set[int] = set()
    while error is not None and id(error) not in visited:
        visited.add(id(error))
        error.with_traceback(_copy_visible_entries(error.__traceback__))
        error = error.__cause__ or error.__context__


def _copy_visible_entries(traceback: TracebackType | None) -> TracebackType | None:
    """`traceback` without this library's frames, and with one entry for each call of a `@syntax` function."""
    if not _is_enabled:
        return traceback
    entries: list[TracebackType] = []
    while traceback:
        frame = traceback.tb_frame
        if not is_ours(str(frame.f_globals.get("__name__"))):
            is_body = frame.f_code.co_qualname.rpartition(".")[2].startswith(GENERATED_PREFIX + "_")
            if is_body and entries and entries[-1].tb_frame.f_code.co_name == frame.f_code.co_name:
                entries.pop()  # the header of the statement whose body this is
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return traceback


def install_ipython_filter() -> None:
    """Filter what a running IPython shell displays, which covers the calls that bypass the entry points."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None or shell.InteractiveTB in _filtered_formatters:
        return
    _filtered_formatters.add(shell.InteractiveTB)
    format_traceback = shell.InteractiveTB.structured_traceback

    def format_filtered(etype: Any, evalue: Any, etb: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(etb, TracebackType) and isinstance(evalue, BaseException):
            filter_traceback(evalue)
            etb = _copy_visible_entries(etb) or etb
        return format_traceback(etype, evalue, etb, *args, **kwargs)

    shell.InteractiveTB.structured_traceback = format_filtered
