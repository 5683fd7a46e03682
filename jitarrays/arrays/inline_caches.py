"""Dispatch by operand classes: a table of fast paths, and entry points that inline the hottest ones."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from codegen.ir.node import SizeError
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.fast_paths import FastPath, Specialization, compile_function
from jitarrays.tracing.objects import MAX_CLASSES
from jitarrays.tracing.tracebacks import filter_traceback

Classes = tuple[Any, ...]
Implementation = Callable[..., Any]

SAMPLING_PERIOD = 61  # calls; a prime, so that the samples do not follow the period of a loop
_MAX_INLINED_PATHS, _MAX_INLINED_LINES = 5, 80

MISSING = object()


class DispatchTable(dict[Classes, Implementation]):
    """The implementation for each combination of operand classes.

    `resolve(classes)` gives a specialization, a function, or None for `fallback`.
    """

    def __init__(self, resolve: Callable[[Classes], Any], fallback: Implementation) -> None:
        self.resolve, self.fallback = resolve, fallback
        self.fast_paths: dict[Classes, FastPath] = {}

    def __missing__(self, classes: Classes) -> Implementation:
        found = self.resolve(classes) or self.fallback
        if isinstance(found, Specialization):
            found = self.fast_paths.setdefault(classes, FastPath(found, self.fallback)).compile()
        if len(self) >= MAX_CLASSES:
            self.clear()
        self[classes] = found
        return found

    def find_specialization(self, classes: Classes) -> Specialization | None:
        """The specialization for `classes`, if there is one."""
        found = self.resolve(classes)
        return found if isinstance(found, Specialization) else None


def make_sampler() -> Iterator[bool]:
    """An endless iterator that is true once in each `SAMPLING_PERIOD` items."""
    return itertools.cycle([False] * (SAMPLING_PERIOD - 1) + [True])


class InlineCache:
    """Generates an entry point for `table`, and passes each new version of it to `install`.

    The entry point takes the operands `x0`, `x1`, ... in the order of `parameters`. It passes an
    `OperandError` and its arguments to `handle_error`. If `call_irregular` is given, it takes any arguments,
    and that function gets the calls that do not consist of those operands, padded with `MISSING`;
    `handle_error` then gets a `SizeError` too.
    """

    def __init__(
        self,
        table: DispatchTable,
        parameters: list[str],
        install: Callable[[Implementation], None],
        handle_error: Implementation,
        call_irregular: Implementation | None = None,
    ) -> None:
        self._table, self._parameters, self._install = table, parameters, install
        self._inlined: dict[Classes, FastPath] = {}
        self._constants = {"table": table, "sampler": make_sampler(), "inline": self.inline}
        handled_errors = (OperandError, SizeError) if call_irregular else OperandError
        self._constants |= {"handle_error": handle_error, "handled_errors": handled_errors}
        self._constants |= {"call_irregular": call_irregular, "MISSING": MISSING}
        self._constants |= {"filter_traceback": filter_traceback}

    def inline(self, classes: Classes) -> None:
        """Inline the fast path for `classes`, if it has one and there is room."""
        path = self._table.fast_paths.get(classes)
        if path and len(path.lines) <= _MAX_INLINED_LINES and len(self._inlined) < _MAX_INLINED_PATHS:
            self._inlined = self._inlined | {classes: path}
            self.generate()

    def generate(self) -> None:
        """Compile and install the entry point."""
        constants = dict(self._constants)
        indices = range(len(self._parameters))
        parameters, key = ", ".join(self._parameters), "".join(f"c{i}, " for i in indices)
        body = []
        for number, (classes, path) in enumerate(self._inlined.items()):
            constants |= {f"k{number}_{i}": cls for i, cls in enumerate(classes)}
            constants |= {name.replace("g_", f"g{number}_"): x for name, x in path.constants.items()}
            body.append(f"if {' and '.join(f'c{i} is k{number}_{i}' for i in indices)}:")
            body += [" " + line.replace("g_", f"g{number}_") for line in path.lines]
        if len(self._inlined) < _MAX_INLINED_PATHS:
            body.append(f"if next(sampler): inline(({key}))")
        body.append(f"return table[{key}]({', '.join(f'x{i}' for i in indices)})")
        lines, defaults = [f"def call({parameters}, /):"], None
        if constants["call_irregular"]:
            defaults = (MISSING,) * len(indices)
            lines = [
                f"def call({parameters}, /, *args, **kwargs):",
                f"if args or kwargs or {self._parameters[-1]} is MISSING:",
                f" return call_irregular(({parameters}, *args), kwargs)",
            ]
        lines += [*(f"c{i} = type(x{i})" for i in indices), "try:", *(" " + line for line in body)]
        lines += ["except handled_errors as error:", f" return handle_error(error, {parameters})"]
        lines[1:] = "try:", *(" " + line for line in lines[1:])
        lines += ["except Exception as error:", " filter_traceback(error)", " raise"]
        self._install(compile_function(lines, constants, defaults))
