"""Refusing the bodies of `while_loop`, `if_stmt` and `switch` that keep state outside their arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import FunctionType
from typing import Any

from codegen.ir.loops import STATE
from codegen.ir.memory import SymbolicError
from codegen.ir.node import SYMBOLIC, Node
from jitarrays.arrays.accessors import Handle
from jitarrays.arrays.base import ArrayBase
from jitarrays.control import snapshots
from jitarrays.control.purity import is_stateless
from jitarrays.tracing.heap.accessors import Accessor, Elements
from jitarrays.tracing.heap.fingerprints import Contents, Fingerprint
from jitarrays.tracing.heap.walker import Heap
from jitarrays.tracing.objects import read_cell


def get_site_key(function: Any) -> Any:
    """What identifies `function` from call to call: its code, and the code or class of what it captures."""
    if type(function) is not FunctionType:
        inner = function.func if type(function) is partial else getattr(function, "__func__", None)
        return type(function) if inner is None else get_site_key(inner)
    if function.__closure__ is None:
        return id(function.__code__)  # hashing the code would take time in proportion to its length
    captured = map(read_cell, function.__closure__)
    return id(function.__code__), *[
        id(x.__code__) if type(x) is FunctionType else x.__class__ for x in captured
    ]


class EffectMonitor:
    """A snapshot of what `functions` can reach. They may change the containers in `arguments`."""

    def __init__(self, functions: Sequence[Callable[..., Any]], arguments: Any) -> None:
        self._containers = {id(x.value) for x in snapshots.take(arguments).walk() if x.children is not None}
        self.heap = Heap([*((function, "the body") for function in functions), (arguments, "arguments")])

    def check(self, is_loop: bool) -> list[str]:
        """Raise for a change that must be wrong. Return the names of the others that the body has made."""
        names: dict[str, None] = {}
        for accessor, key in self.heap.find_changes():
            if type(accessor) is Handle or id(accessor.owner) in self._containers:
                continue
            path, is_consumed = accessor.format_path(key), isinstance(accessor, (Contents, Fingerprint))
            if (is_loop and is_consumed) or _replaces_array(accessor, key):
                raise self.refuse(path)
            names[accessor.path if isinstance(accessor, Elements) else path] = None
        return list(names)

    def refuse(self, name: str) -> SymbolicError:
        """Undo the body's changes, and return the error for that to the location called `name`."""
        self.heap.restore()
        return SymbolicError(
            f"The body of a symbolic loop or branch changes '{name}', which is not among its arguments. That "
            "would happen once for all lanes, while the body is traced. Pass it as an argument and return "
            "it, use @syntax, or pass mode='evaluated'."
        )


def start_monitor(functions: Sequence[Any], arguments: Any) -> EffectMonitor | None:
    """A monitor for the call that is about to be traced, unless it can change no outside state."""
    return None if is_stateless(functions, arguments) else EffectMonitor(functions, arguments)


def _replaces_array(accessor: Accessor, key: Any) -> bool:
    """Whether an array has given way to another that nothing marks as belonging to some lanes only."""
    old, new = accessor.before.get(key), accessor.read().get(key)
    if not accessor.is_writable or not isinstance(old, ArrayBase) or not isinstance(new, ArrayBase):
        return False
    old_flags, new_flags = (
        max((x.node.flags & SYMBOLIC for x in snapshots.take(array).arrays() if x.node), default=0)
        for array in (old, new)
    )
    return new_flags <= old_flags


def are_same_computation(first: Sequence[Node], second: Sequence[Node]) -> bool:
    """Whether two traces of one body agree in their operations and numbers. Data is not compared."""
    pairs = list(zip(first, second, strict=False))
    states: dict[Node, Node] = {}
    seen = set(pairs)
    for a, b in pairs:
        if a is b or a.buffer is not None or b.buffer is not None:
            continue
        if (a.op, a.dtype, len(a.args)) != (b.op, b.dtype, len(b.args)):
            return False
        if a.op is STATE and states.setdefault(a, b) is not b:
            return False
        if not a.args and a.attr != b.attr and a.attr == a.attr:  # NaN equals nothing
            return False
        operands = set(zip(a.args, b.args, strict=True)) - seen
        seen |= operands
        pairs += operands
    return len(first) == len(second)
