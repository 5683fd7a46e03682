"""The public face of the rewriting: `syntax` and `hint`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import WRAPPER_ASSIGNMENTS, lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any, Literal, overload

from jitarrays.rewriter import runtime
from jitarrays.rewriter.source import compile_like, find_definition
from jitarrays.rewriter.statements import RUNTIME_PLACEHOLDER, rewrite
from jitarrays.rewriter.trees import PREFIX
from jitarrays.tracing.objects import get_cells, read_cell


@overload
def syntax[T](f: T, *, recursive: bool = False, print_ast: bool = False, print_code: bool = False) -> T: ...
@overload
def syntax[T](
    *, recursive: bool = False, print_ast: bool = False, print_code: bool = False
) -> Callable[[T], T]: ...
def syntax(
    f: Any = None, *, recursive: bool = False, print_ast: bool = False, print_code: bool = False
) -> Any:
    """Let the `if`, `while` and `for ... in range(...)` of a function depend on arrays, lane by lane.

    So may `break`, `continue`, `return`, `and`, `or`, `not`, `a < b < c` and `a if mask else b`. Tests that
    give Python values keep Python's meaning. `recursive` also rewrites the functions defined inside this
    one, and `print_ast` and `print_code` show the result.
    """
    again = partial(syntax, recursive=recursive, print_ast=print_ast, print_code=print_code)
    if f is None:
        return again
    if isinstance(f, (staticmethod, classmethod)):
        return type(f)(again(f.__func__))
    if not isinstance(f, FunctionType):
        raise _make_order_error(f)
    cells = get_cells(f)
    if wrapped := getattr(f, "__wrapped__", None):  # another decorator came first: rewrite what it calls
        names = [name for name, cell in cells.items() if read_cell(cell) is wrapped]
        if not names:
            raise _make_order_error(f)
        inner = again(wrapped)
        return _copy(f, f.__code__, cells | dict.fromkeys(names, CellType(inner)), __wrapped__=inner)
    if PREFIX in f.__code__.co_varnames + f.__code__.co_cellvars:  # it has been rewritten already
        return f
    if print_ast:
        print(ast.dump(_rewrite_code(f.__code__, recursive), indent=2))
    if print_code:
        print(ast.unparse(_rewrite_code(f.__code__, recursive)))
    return _copy(f, _compile_code(f.__code__, f.__code__.co_filename, recursive), cells)


def _make_order_error(f: Any) -> TypeError:
    return TypeError(f"@syntax needs a Python function, but got {f!r}. Put it under all other decorators.")


def _rewrite_code(code: CodeType, recursive: bool) -> ast.AST:
    return rewrite(find_definition(code), recursive, is_method="__class__" in code.co_freevars)


@lru_cache(maxsize=256)
def _compile_code(code: CodeType, filename: str, recursive: bool) -> CodeType:
    """Cached, as a nested function is decorated again and again. Code that is equal may differ in file."""
    return _link_runtime(compile_like(_rewrite_code(code, recursive), code))


def _link_runtime(code: CodeType, outer_name: str = "") -> CodeType:
    """`code` with the module `runtime` for its placeholder, in the nested functions too.

    Tracebacks show a generated function under `outer_name`, the name of the function that the user wrote.
    """
    name = outer_name if code.co_name.startswith(PREFIX + "_") else code.co_name
    constants = [
        _link_runtime(x, name) if isinstance(x, CodeType) else runtime if x == RUNTIME_PLACEHOLDER else x
        for x in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants), co_name=name)


def _copy(f: FunctionType, code: CodeType, cells: dict[str, CellType], **attributes: Any) -> FunctionType:
    """A function like `f`, with other code and cells."""
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, f.__globals__, f.__name__, f.__defaults__, closure)
    for name in (*WRAPPER_ASSIGNMENTS, "__kwdefaults__"):
        setattr(result, name, getattr(f, name))
    vars(result).update(vars(f), **attributes)
    return result


def hint[T](
    arg: T,
    /,
    *,
    mode: Literal["scalar", "evaluated", "symbolic"] | None = None,
    max_iterations: int | None = None,
    label: str | None = None,
    include: Sequence[object] | None = None,
    exclude: Sequence[object] | None = None,
    strict: bool = True,
    compress: bool | None = None,
) -> T:
    """Give options to the `if`, `while` or `for` of a `@syntax` function whose header is `arg`.

    `include` names objects that the body changes out of the rewriter's sight, and `exclude` variables or
    objects whose changes are not to be tracked. The rest go to `while_loop` or `if_stmt`. Returns `arg`.
    """
    return arg
