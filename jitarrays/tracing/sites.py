"""Telling the user's code from that of libraries, and finding the user's source line."""

from __future__ import annotations

import inspect
import os
import sys
from functools import cache
from types import CodeType, FrameType, FunctionType, ModuleType

from codegen.ir.node import Node, format_operation
from codegen.runtime import faults

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
# An interpreter may have several such directories: the environment's, the user's and the system's.
_PACKAGE_DIRECTORIES = frozenset({"site-packages", "dist-packages"})
_MAX_CALL_SITES = 4096

_call_sites: dict[tuple[str, int, int], tuple[Node, CodeType]] = {}  # the code object keeps its id valid


def get_module_name(cls: type) -> str:
    """Return `cls.__module__`, or "" if it is no string, as for SymPy's undefined functions."""
    name = getattr(cls, "__module__", None)
    return name if isinstance(name, str) else ""


def is_ours(module_name: str) -> bool:
    """Whether a module is part of this library."""
    return module_name.partition(".")[0] in ("jitarrays", "codegen")


@cache
def is_users(module_name: str | None) -> bool:
    """Whether a module's code may hold on to arrays: it is not installed, or it imports this library."""
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return True
    file = getattr(module, "__file__", None) or ""
    if is_ours(module.__name__) or _is_standard(module.__name__, file):
        return False
    if _PACKAGE_DIRECTORIES.isdisjoint(file.split(os.sep)):
        return True
    members = [x for x in list(vars(module).values()) if isinstance(x, (ModuleType, type, FunctionType))]
    return any(is_ours(getattr(inspect.getmodule(member), "__name__", "")) for member in members)


def _is_standard(module_name: str, file: str) -> bool:
    """The name is not enough, as a user's file may well be called `wave.py` or `trace.py`."""
    is_shadowed = file.endswith(".py") and not file.startswith(_STANDARD_LIBRARY)
    return module_name.partition(".")[0] in sys.stdlib_module_names and not is_shadowed


def find_user_frame(library_depth: int = 1) -> FrameType:
    """The innermost call in the user's code; if there is none, the outermost call."""
    frame = sys._getframe(library_depth + 1)
    while not is_users(frame.f_globals.get("__name__")) and frame.f_back:
        frame = frame.f_back
    return frame


def format_user_line() -> str:
    """The file and the line of `find_user_frame`."""
    frame = find_user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def get_call_site(operation: str, library_depth: int = 1) -> Node:
    """The operand that lets a bounds check name `operation` and the user's line.

    The innermost `library_depth` calls, from the caller outwards, are known to be the library's.
    """
    frame = sys._getframe(library_depth + 1)
    # Only the user's frames are cached, and by offset, as the line takes time in proportion to the code.
    if cached := _call_sites.get((operation, id(frame.f_code), frame.f_lasti)):
        return cached[0]
    frame = find_user_frame(library_depth + 1)
    cached = _call_sites.get(key := (operation, id(frame.f_code), frame.f_lasti))
    if cached is None:
        if len(_call_sites) >= _MAX_CALL_SITES:
            _call_sites.clear()
        cached = _call_sites[key] = (
            _make_site_node(operation, frame.f_code.co_filename, frame.f_lineno),
            frame.f_code,
        )
    return cached[0]


@cache
def _make_site_node(operation: str, file: str, line: int) -> Node:
    """All checks from one line share a node, and so a kernel argument."""
    return faults.register_site(f"{format_operation(operation)} at {file}:{line}")
