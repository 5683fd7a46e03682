"""Prints and assertions in a replay."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from types import FunctionType, ModuleType
from typing import Any

from codegen.ir.node import Node, make, make_buffer_node
from jitarrays.arrays.base import Flat
from jitarrays.freezing.inputs import Inputs
from jitarrays.freezing.numbers import SymbolicEnvironment, is_symbolic, specialize
from jitarrays.freezing.script import Unrecordable


class Message:
    """Runs an action again, with other values in the arrays that it has kept."""

    def __init__(self, arrays: Sequence[Flat], run: Callable[[], None]) -> None:
        self._arrays, self._run, self._lock = arrays, run, threading.RLock()
        self._ops = [array.node.op for array in arrays]

    def write(self, environment: SymbolicEnvironment, inputs: Inputs, mutable: Container[int]) -> None:
        """Add this to the replay. `mutable` has the ids of the objects in the state."""
        _specialize_contents(self._run, mutable)
        sources = []
        for node in (array.node for array in self._arrays):
            buffer = "None" if node.buffer is None else inputs.buffer(node.buffer)
            sources.append(
                f"({buffer}, {environment.format_value(node.size)}, {environment.format_value(node.attr)})"
            )
        environment.script.work.append(environment.script.call(self, *sources))

    def __call__(self, *sources: tuple[Any, int, Any]) -> None:
        """Each array is now a buffer, or else a literal of a size and a value."""
        with self._lock:
            for array, op, (buffer, size, value) in zip(self._arrays, self._ops, sources, strict=True):
                array.node = make_buffer_node(buffer) if buffer else make(op, array.dtype, size, (), value)
            self._run()


class _Echo:
    """Passes text on to a stream, and lets the replay print what the recorded call has printed."""

    def __init__(self, stream: Any, environment: SymbolicEnvironment) -> None:
        self._stream, self._environment = stream, environment

    def write(self, text: str) -> Any:
        environment, script = self._environment, self._environment.script
        if environment.thread == threading.get_ident():
            with environment.suspend_for_output():
                script.work.append(script.call(_write, script.constant(text)))
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def record_prints(environment: SymbolicEnvironment) -> AbstractContextManager[Any]:
    """A block in which Python's own `print` is recorded. Formatting has specialized what its text shows."""
    return redirect_stdout(sys.stdout and _Echo(sys.stdout, environment))


def _write(text: str) -> None:
    print(text, end="")


def _specialize_contents(run: Callable[[], None], mutable: Container[int]) -> None:
    """A message shows the Python values of the recorded call, so those of a replay must be the same."""
    waiting: list[Any] = [run]
    seen = set()
    while waiting:
        value = waiting.pop()
        if is_symbolic(value):
            specialize(value)
        elif id(value) not in seen and not isinstance(value, (Node, Flat, type, ModuleType)):
            seen.add(id(value))
            if id(value) in mutable and not callable(value):
                raise Unrecordable("prints a Python object that may change")
            waiting += (
                (value.__closure__ or ()) if isinstance(value, FunctionType) else gc.get_referents(value)
            )
