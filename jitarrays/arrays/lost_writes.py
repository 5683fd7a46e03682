"""Detect writes that NumPy would apply to an array through a view, and that here would only change a copy."""

from __future__ import annotations

import dis
import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from types import CodeType, FrameType, GeneratorType
from typing import Any

from jitarrays.arrays.errors import OperandError

SetItem = Callable[[Any, Any, Any], None]

_STORE_OPCODES = {dis.opmap["STORE_SUBSCR"], dis.opmap["STORE_SLICE"]}
_JUMP_OPCODES = {dis.opmap["JUMP_BACKWARD"], dis.opmap["JUMP_BACKWARD_NO_INTERRUPT"]}
_MAX_SITES = 4096

# Instructions whose target is no temporary, or, by their negated offset, a view that is read afterwards.
# Each keeps its code alive, so its id stays unique.
_accepted_sites: dict[tuple[int, int], CodeType] = {}


def _measure_temporary_reference_count() -> int:
    counts = []

    class Target:
        def __setitem__(self, key: Any, value: Any) -> None:
            counts.append(sys.getrefcount(self))

    Target()[0] = 0
    return counts[0]


# What `sys.getrefcount(self)` gives in `__setitem__` if only the caller's operand stack holds `self`.
_TEMPORARY_REFERENCE_COUNT = _measure_temporary_reference_count()


def _is_temporary(target: Any, caller: FrameType) -> bool:
    """Whether `target`, which has the reference count of a temporary, is one in an assignment statement.

    The operand stack borrows the reference of a local variable, so a local has that count too.
    """
    code, offset = caller.f_code, caller.f_lasti
    if (id(code), offset) in _accepted_sites:
        return False
    if code.co_code[offset] in _STORE_OPCODES and id(target) not in map(id, caller.f_locals.values()):
        return True
    _accept_site(code, offset)
    return False


def _accept_site(code: CodeType, key: int) -> None:
    if len(_accepted_sites) >= _MAX_SITES:
        _accepted_sites.clear()
    _accepted_sites[id(code), key] = code


def _is_never_read(view: Any, caller: FrameType) -> bool:
    """Whether only a variable of `caller` holds `view`, and no code reads that after the current assignment.

    A global may be read by a later notebook cell, so it counts only if the rest of the code reads the base.
    """
    code, offset = caller.f_code, caller.f_lasti
    if (id(code), -offset) in _accepted_sites or code.co_code[offset] not in _STORE_OPCODES:
        return False
    is_global = caller.f_locals is caller.f_globals
    variables = dict(caller.f_locals)
    parameter_count = code.co_argcount + code.co_kwonlyargcount
    private_names = (
        set(variables) if is_global else set(code.co_varnames[parameter_count:]) - set(code.co_cellvars)
    )
    names = {name for name, value in variables.items() if value is view}
    base_names = {name for name, value in variables.items() if value is view.base_reference()}
    del variables
    later_reads = _find_later_reads(code, offset)
    is_unread = names and names <= private_names and not names & later_reads
    if is_unread and (base_names & later_reads or not is_global):
        owners = [x for x in gc.get_referrers(view) if x is not caller.f_globals and x is not caller]
        if all(isinstance(x, GeneratorType) and x.gi_frame is caller for x in owners):
            return True
    _accept_site(code, -offset)
    return False


def _find_later_reads(code: CodeType, offset: int) -> set[str]:
    """The variables that may be read after the instruction at `offset`, other than by its own line again."""
    instructions = list(dis.get_instructions(code))
    line = next(x.positions.lineno for x in instructions if x.offset == offset and x.positions)
    loop_starts = [x.argval for x in instructions if x.opcode in _JUMP_OPCODES and x.offset > offset]
    start, names = min([offset, *loop_starts]), set()
    for x in instructions:
        is_repeated = x.offset >= start and x.positions and x.positions.lineno != line
        if "LOAD_" in x.opname and (x.offset > offset or is_repeated):
            values = x.argval if isinstance(x.argval, tuple) else (x.argval,)
            names |= {value for value in values[x.opname.startswith("STORE_") :] if isinstance(value, str)}
    nested = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return names.union(*(constant.co_names for constant in nested))


def reject_unread_view(view: Any, caller: FrameType) -> None:
    """Raise if the assignment that `caller` runs can only be meant for the base tensor of `view`."""
    if _is_never_read(view, caller):
        raise OperandError(
            "This assignment changes a slice that is never read again, so it would be lost: a slice is a "
            "copy. Assign to the tensor itself, as in t[0, 1] = value instead of row = t[0]; row[1] = value."
        )


def reject_temporaries(set_item: SetItem) -> SetItem:
    """Decorate a `__setitem__` so that it raises if nothing could read what it wrote."""

    @wraps(set_item)
    def checked_set_item(self: Any, key: Any, value: Any) -> None:
        set_item(self, key, value)
        if sys.getrefcount(self) <= _TEMPORARY_REFERENCE_COUNT and _is_temporary(self, sys._getframe(1)):
            raise OperandError(
                "This assignment writes to a temporary and would be lost: slices, swizzles, transposes and "
                "reshapes are copies. Index once, as in t[0, 1] = value instead of t[0][1] = value."
            )

    return checked_set_item


def iterate_rows(tensor: Any, indices: Iterable[int]) -> Iterator[Any]:
    """Yield `tensor[index]` for each index. Raise if the loop body writes to the row."""
    for index in indices:
        row = tensor[index]
        row.is_modified = False
        yield row
        if row.is_modified:
            raise OperandError(
                f"The loop changed row {index} in place, but a row is a copy, so the tensor is unchanged. "
                "Assign to t[index] to change the tensor, or rebind the row, as in row = row * 2."
            )
