"""The variables and attributes that bytecode refers to, and how it uses their values."""

from __future__ import annotations

import dis
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Set
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

# The attributes taken of a value: ("random", "rand") for `np` in `np.random.rand`, ("__len__",) for `x` in
# `len(x)`, and () if the value escapes, as in `f(x)`.
type AttributePath = tuple[str, ...]
type Uses = Set[AttributePath]

ANY_USE: Uses = frozenset({()})

# Code that refers to one of these can access attributes that it does not name.
REFLECTION = frozenset(
    {"getattr", "setattr", "delattr", "hasattr", "vars", "dir", "attrgetter", "methodcaller", "format_map"}
    | {"format", "__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__"}
)

WITH_CONSTANT_NAME: AttributePath = ("<constant>",)  # the use of `getattr` in `getattr(x, "name")`

_SINGLE_LOADS = frozenset(  # each pushes one operand and pops none
    {"LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK"}
    | {"LOAD_CONST", "LOAD_SMALL_INT", "LOAD_COMMON_CONSTANT"}
)
_ATTRIBUTE_FIELD = re.compile(r"{[^{}:!]*[.[]")  # in a format string, as in "{0.name}"
_ATTRIBUTE_OPCODES = ("LOAD_ATTR", "STORE_ATTR", "DELETE_ATTR")


class Names(NamedTuple):
    """The names in a code object and in the functions that it defines, each with its uses."""

    globals: dict[str, set[AttributePath]]
    variables: dict[str, set[AttributePath]]  # locals and closure variables
    attributes: dict[str, set[AttributePath]]  # including string constants that are identifiers
    imports: list[str]
    code_objects: list[CodeType]


class _Reference(NamedTuple):
    instruction: dis.Instruction | None  # None at a jump target
    offsets: range  # of the instruction and its EXTENDED_ARG prefixes
    path: list[str]


@lru_cache(maxsize=4096)
def find_names(code: CodeType) -> Names:
    """Return the names that `code` may use."""
    return find_executed_names(code, None)


def find_executed_names(code: CodeType, executed: Mapping[int, Set[int]] | None) -> Names:
    """Return the names in the `executed` instructions (offsets by the id of the code), or in all."""
    names = Names(defaultdict(set), defaultdict(set), defaultdict(set), [], [code])
    for current in names.code_objects:
        names.code_objects.extend(
            item for item in current.co_consts if type(item) is CodeType and item.co_name != "__annotate__"
        )
        for instruction, offsets, path in _find_references(current):
            if executed is None or not executed.get(id(current), frozenset()).isdisjoint(offsets):
                _add_reference(names, instruction, tuple(path))
    return names._replace(globals=dict(names.globals), variables=dict(names.variables))


def _add_reference(names: Names, instruction: dis.Instruction | None, path: AttributePath) -> None:
    is_template = path == ("format",) and instruction and instruction.opname == "LOAD_CONST"
    if instruction and is_template and not _ATTRIBUTE_FIELD.search(str(instruction.argval)):
        path = ("repr",)
    for index, attribute in enumerate(path):
        names.attributes[attribute].add(path[index + 1 :])
    if instruction is None:
        return
    opname, name = instruction.opname, instruction.argval
    if opname.endswith("_GLOBAL") or opname in ("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
        names.globals[name].add(path)
    elif "LOAD_FAST" in opname or opname.endswith("_DEREF"):
        *others, last = name if isinstance(name, tuple) else (name,)  # a superinstruction has two names
        names.variables[last].add(path)
        for other in others:
            names.variables[other].add(())
    elif opname == "IMPORT_NAME":
        names.imports.append(name)
    elif opname == "MATCH_CLASS":
        names.attributes["getattr"].add(())
    elif opname.startswith(("FORMAT_", "CONVERT_")):
        names.attributes["repr"].add(())
    elif (
        opname in ("LOAD_CONST", "IMPORT_FROM", "LOAD_SUPER_ATTR")
        and type(name) is str
        and name.isidentifier()
    ):
        names.attributes[name].add(())


@lru_cache(maxsize=4096)
def _find_references(code: CodeType) -> list[_Reference]:
    """Group each instruction with the attributes that are immediately taken of its result."""
    references: list[_Reference] = []
    for instruction, offsets, is_jump_target in _iterate_instructions(code):
        if is_jump_target:  # in `(a if c else b).x`, x is an attribute of either operand
            references.append(_Reference(None, offsets, []))
        if instruction.opname in _ATTRIBUTE_OPCODES:
            references[-1].path.append(instruction.argval)
            continue
        if instruction.opname == "CALL":
            _refine_builtin_call(references[-1 - instruction.argval :])
        references.append(_Reference(instruction, offsets, []))
    return references


def _refine_builtin_call(operands: list[_Reference]) -> None:
    """Annotate the last `operands` before a call, if they are `len(x)` or `getattr(x, "name")`."""
    loads = [x.instruction for x in operands if x.instruction and x.instruction.opname in _SINGLE_LOADS]
    if len(loads) < max(len(operands), 2) or loads[0].opname != "LOAD_GLOBAL" or operands[0].path:
        return
    if loads[0].argval == "len":
        operands[1].path.append("__len__")
    elif loads[0].argval in ("getattr", "hasattr", "setattr") and len(loads) > 2:
        is_constant = loads[2].opname == "LOAD_CONST" and not operands[2].path
        operands[0].path.extend(WITH_CONSTANT_NAME if is_constant else ())


def _iterate_instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, range, bool]]:
    """Yield each instruction with its offsets, and whether a jump leads to it."""
    first = None
    for instruction in dis.get_instructions(code):
        first = first or instruction
        if instruction.opname != "EXTENDED_ARG":
            yield instruction, range(first.offset, instruction.offset + 1, 2), first.is_jump_target
            first = None
