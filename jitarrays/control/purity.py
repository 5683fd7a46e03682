"""Two tests on the code of a body: whether it can change no Python state, and whether it reads entropy."""

from __future__ import annotations

import dis
import os
import random
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.containers import get_children, is_container
from jitarrays.arrays.dispatch import PublicFunction
from jitarrays.control.validation import RequiresEvaluation
from jitarrays.tracing.heap.kinds import PRIMITIVE_TYPES
from jitarrays.tracing.heap.names import find_names
from jitarrays.tracing.heap.walker import Heap
from jitarrays.tracing.objects import read_cell
from jitarrays.tracing.sites import get_module_name, is_ours

_IMPURE_BUILTINS = frozenset({"globals", "eval", "exec", "__import__", "setattr", "delattr", "vars"})
_ENTROPY_NAMES = frozenset(
    {"default_rng", "RandomState", "SeedSequence", "Generator", "Random", "SystemRandom", "seed"}
    | {"secrets", "urandom", "uuid4"}
)


@lru_cache(maxsize=4096)
def _summarize_code(code: CodeType) -> tuple[tuple[str, ...], bool] | None:
    """The globals that `code` reads, and whether it assigns to items or attributes. None if impure."""
    names = find_names(code)
    has_store = False
    for instruction in (x for inner in names.code_objects for x in dis.get_instructions(inner)):
        action, _, target = instruction.opname.partition("_")
        if action in ("STORE", "DELETE"):
            if target == "GLOBAL" or (target == "DEREF" and instruction.argval in code.co_freevars):
                return None
            has_store |= target in ("ATTR", "SUBSCR", "SLICE")
    is_impure = names.imports or not _IMPURE_BUILTINS.isdisjoint(names.globals)
    return None if is_impure else (tuple(names.globals), has_store)


def is_stateless(functions: Sequence[Any], arguments: Any) -> bool:
    """Whether `functions` reach only arrays, constants and such functions. It is faster than a `Heap`."""
    values, visited = list(functions), set()
    containers = [arguments]  # the functions may change these
    for value in containers:
        cls = type(value)
        if cls is tuple or cls is list:
            containers += value
        elif isinstance(value, ArrayBase):
            continue
        elif (cls is dict or is_ours(get_module_name(cls))) and is_container(value):
            containers += get_children(value)
        else:
            values.append(value)
        if len(containers) > 1000:  # it may contain itself
            return False
    has_store = has_components = False
    for value in values:
        cls = type(value)
        if cls in PRIMITIVE_TYPES or isinstance(value, (Flat, PublicFunction)) or id(value) in visited:
            continue
        visited.add(id(value))
        if cls is tuple:
            values += value
        elif isinstance(value, ArrayBase):
            has_components = True
        elif cls is FunctionType and not is_ours(value.__globals__.get("__name__") or ""):
            if (summary := _summarize_code(value.__code__)) is None or value.__dict__ or value.__kwdefaults__:
                return False
            values += *map(value.__globals__.get, summary[0]), *map(read_cell, value.__closure__ or ())
            values.append(value.__defaults__)
            has_store |= summary[1]
        elif cls is ModuleType:
            if not is_ours(value.__name__) and value.__name__ != "math":
                return False
        elif not (isinstance(value, type) and is_ours(get_module_name(value))):
            return False
    return not (has_store and has_components)


def run_without_entropy[Result](heap: Heap, function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)`, a loop's body. Raise if it creates an unseeded generator."""
    variables = (key for accessor in heap.accessors if accessor.is_variable for key in accessor.followed)
    if _ENTROPY_NAMES.isdisjoint(heap.names) and _ENTROPY_NAMES.isdisjoint(variables):
        return function(*arguments)
    has_read_entropy, previous = False, sys.getprofile()

    def observe(frame: FrameType, event: str, callee: Any) -> None:
        nonlocal has_read_entropy
        is_seeding = event == "call" and frame.f_code is random.Random.seed.__code__
        has_read_entropy |= callee is os.urandom or (is_seeding and frame.f_locals["a"] is None)

    try:
        sys.setprofile(observe)
        result = function(*arguments)
    finally:
        sys.setprofile(previous)
    if has_read_entropy:
        raise RequiresEvaluation(
            "The body of a symbolic loop creates a random generator with no seed, so all iterations would "
            "share one draw. Use dr.rng or PCG32, or pass mode='evaluated'."
        )
    return result
