"""From a function's code to its syntax tree, and from a new tree back to code for the same closure."""

from __future__ import annotations
import __future__

import ast
import dis
import inspect
import linecache
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, pairwise
from types import CodeType
from typing import Any

from jitarrays.rewriter.trees import FUNCTIONS, PREFIX, quote, replace_fields


def find_definition(code: CodeType) -> Any:
    """The definition that `code` was compiled from, with its true line numbers."""
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename))
    namesakes = _parse_definitions(source).get(code.co_name, [])
    at_line = [x for x in namesakes if min(y.lineno for y in (x, *x.decorator_list)) == code.co_firstlineno]
    if at_line and len(namesakes) == 1:
        return at_line[0]
    # `%autoreload` compiles a function apart from its file, and `%%time` a cell under a name without source.
    cells = () if source else _list_cell_sources()
    in_cells = (x for cell in cells for x in _parse_definitions(cell).get(code.co_name, ()))
    expected = _list_operands(code)
    for definition in chain(at_line, namesakes, in_cells):
        with suppress(SyntaxError):  # it declares other nonlocal variables
            if _list_operands(compile_like(definition, code)) == expected:
                return definition
    if at_line:  # an import hook, such as pytest's, has changed the code
        return at_line[0]
    raise RuntimeError(
        f"@syntax cannot find the source of {code.co_name}(): it is a lambda, it was compiled from a string, "
        "or its file has changed since it was imported. Define it with 'def' in a file or a notebook cell, "
        "or call while_loop() and if_stmt() yourself."
    )


@lru_cache(maxsize=16)
def _parse_definitions(source: str) -> dict[str, list[Any]]:
    """All function definitions in `source`, by name."""
    definitions: dict[str, list[Any]] = {}
    with suppress(SyntaxError), warnings.catch_warnings(action="ignore"):  # the import has reported them
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, FUNCTIONS):
                definitions.setdefault(node.name, []).append(node)
    return definitions


def _list_operands(code: CodeType) -> list[Any]:
    """The names, constants and operators in `code`, which do not depend on the layout of its source."""
    operands: list[Any] = [code.co_varnames, code.co_argcount, code.co_kwonlyargcount]
    for instruction in dis.get_instructions(code):
        value = instruction.argval
        if isinstance(value, CodeType):
            operands += _list_operands(value)
        elif instruction.arg is not None and instruction.opcode not in (*dis.hasjrel, dis.EXTENDED_ARG):
            operands += value if instruction.opname.count("_FAST") == 2 else [value]  # two fused instructions
    return operands


def _list_cell_sources() -> Iterator[str]:
    """The Python code of IPython's running cell magics and of those in its history, newest first."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code is inspect.unwrap(type(shell).run_cell_magic).__code__:
            yield shell.transform_cell(frame.f_locals["cell"])
    for cell in reversed(shell.history_manager.input_hist_raw):
        if cell.lstrip().startswith("%%"):
            yield shell.transform_cell(cell.lstrip().partition("\n")[2])


def _find_enclosing_class(code: CodeType) -> str:
    """The innermost class around a function, which decides how its private names are mangled."""
    parts = code.co_qualname.split(".")
    classes = [name for name, after in pairwise(parts) if "<locals>" not in (name, after)]
    return classes[-1] if classes else ""


def _find_nested_code(code: CodeType, name: str) -> CodeType:
    return next(item for item in code.co_consts if isinstance(item, CodeType) and item.co_name == name)


def compile_like(tree: Any, original: CodeType) -> CodeType:
    """The code of a definition. Its free variables are those of `original`."""
    # These scopes never run. Their names hide nothing: mangling ignores a class's leading underscores.
    scope, owner, name = f"{PREFIX}_scope", "___" + _find_enclosing_class(original), f"{PREFIX}_function"
    template = f"def {scope}({', '.join(original.co_freevars)}):\n class {owner}:\n  FUNCTION"
    module = ast.Module(quote(template, tree, FUNCTION=[replace_fields(tree, name=name, type_params=[])]), [])
    flags = original.co_flags & __future__.annotations.compiler_flag
    code = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = _find_nested_code(_find_nested_code(_find_nested_code(code, scope), owner), name)
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)
