"""Deciding whether reachable code could tell a symbolic number from a real one.

The monitor converts the arguments of a library's Python functions, but it cannot intercept native code.
"""

from __future__ import annotations

import dis
import io
import time
from collections import deque
from types import CodeType, FunctionType
from typing import Any

from jitarrays.freezing.numbers import Exactness
from jitarrays.freezing.purity import is_pure
from jitarrays.freezing.reachability import ReadableState, is_generated
from jitarrays.tracing.heap.accessors import ClassAttributes
from jitarrays.tracing.heap.kinds import is_native

_CONVERSIONS = ("__float__", "__int__", "__index__", "__complex__")  # must return an exact number
_STRICT_FUNCTIONS = ("sleep", "seed", "default_rng", "RandomState", "Decimal", "timedelta")  # of any module
_HARMLESS_FUNCTIONS = (time.time, time.perf_counter, time.process_time, time.monotonic, open, id)


def find_exactness(state: ReadableState) -> Exactness:
    """Return which values the code in `state` must receive as real numbers."""
    methods = {
        key
        for accessor in state.accessors
        if isinstance(accessor, ClassAttributes)
        for key, member in accessor.before.items()
        if type(member) is FunctionType and not is_generated(member.__code__)
    }
    classes = [value for value in state.objects.values() if isinstance(value, type)]
    if (
        not methods.isdisjoint(_CONVERSIONS)
        or any(cls is deque or (is_native(cls) and not is_pure(cls)) for cls in classes)
        or any(_is_strict(value) for value, _ in state.find_unchecked_reads(None))
        or _may_import_strict_function(state)
    ):
        return Exactness.NUMBERS_AND_SIZES
    callers = [
        code for code in state.code_objects.values() if "type" in code.co_names and not is_generated(code)
    ]
    tests_types = any(map(_compares_types, callers)) or (
        callers and not {"int", "float"}.isdisjoint(state.names)
    )
    return Exactness.NUMBERS if tests_types or "__hash__" in methods else Exactness.NONE


def _is_strict(opaque: Any) -> bool:
    """Return whether `opaque` is native code, or has native methods, that may reject a symbolic number."""
    if type(opaque) is FunctionType or isinstance(opaque, io.IOBase):
        return False
    is_harmless = any(opaque is function for function in _HARMLESS_FUNCTIONS)
    return not is_harmless and any(map(is_native, type(opaque).__mro__[:-1]))


def _may_import_strict_function(state: ReadableState) -> bool:
    """The walker does not follow the functions of a module that is imported locally or passed on."""
    return state.has_escaped_modules and not state.names.keys().isdisjoint(_STRICT_FUNCTIONS)


def _compares_types(code: CodeType) -> bool:
    """Return whether `code` has a test such as `type(x) is cls` or `type(x) in classes`."""
    instructions = list(dis.get_instructions(code))
    opnames = [instruction.opname for instruction in instructions]
    for index, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval == "type" and "CALL" in opnames[index:]:
            call = opnames.index("CALL", index)
            if not {"IS_OP", "CONTAINS_OP", "COMPARE_OP"}.isdisjoint(opnames[call + 1 : call + 3]):
                return True
    return False
