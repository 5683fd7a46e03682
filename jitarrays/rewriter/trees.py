"""Building syntax trees, and asking which names they bind and read. No tree is changed once it is built."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any

from jitarrays.tracing.tracebacks import GENERATED_PREFIX

Block = list[ast.stmt]

PREFIX = GENERATED_PREFIX  # by itself, the name of the `runtime` module

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_SCOPES = (*DEFINITIONS, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
SUSPENSIONS = (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith)


def replace_fields[Tree: ast.AST](node: Tree, **fields: Any) -> Tree:
    """A copy of `node` with other values for some fields."""
    result = type(node).__new__(type(node))
    vars(result).update(vars(node), **fields)
    return result


def map_children[Tree: ast.AST](node: Tree, function: Callable[[Any], Any]) -> Tree:
    """A copy of `node` with `function(child)` for each child. In a list, several may stand for one."""
    fields: dict[str, Any] = {}
    for name, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            fields[name] = function(value)
        elif isinstance(value, list):
            results = [function(item) if isinstance(item, ast.AST) else item for item in value]
            fields[name] = [each for item in results for each in (item if isinstance(item, list) else [item])]
    return replace_fields(node, **fields)


_parse = cache(ast.parse)


def quote(template: str, at: ast.AST, **holes: Any) -> Block:
    """The statements of `template`, placed at the source location of `at`.

    Each name in `holes` gives way to an expression, a list of statements, or (for a string) another name.
    """

    def fill(node: Any) -> Any:
        if isinstance(node, ast.expr_context):
            return node
        name = node.value if isinstance(node, ast.Expr) else node
        if not isinstance(name, ast.Name) or name.id not in holes:
            result = ast.copy_location(map_children(node, fill), at)
            if isinstance(getattr(result, "body", None), list) and not result.body:
                result.body = [ast.copy_location(ast.Pass(), at)]
            return result
        value = holes[name.id]
        if isinstance(value, str):
            value = ast.copy_location(replace_fields(name, id=value), at)
        return value if name is node or isinstance(value, list) else ast.copy_location(ast.Expr(value), at)

    return map_children(_parse(template), fill).body


def quote_expression(template: str, at: ast.AST, **holes: Any) -> Any:
    """Like `quote`, for one expression."""
    (statement,) = quote(template, at, **holes)
    assert isinstance(statement, ast.Expr)
    return statement.value


def walk_own_nodes(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """All nodes under `roots`, but for the bodies of nested functions and classes."""
    waiting = list(roots)
    while waiting:
        yield (node := waiting.pop())
        is_scope = isinstance(node, _SCOPES)
        for name in node._fields:
            child = None if name == "ctx" or (is_scope and name == "body") else getattr(node, name, None)
            if isinstance(child, ast.AST):
                waiting.append(child)
            elif isinstance(child, list):
                waiting += [item for item in child if isinstance(item, ast.AST)]


def contains(roots: Iterable[ast.AST], kinds: type | tuple[type, ...]) -> bool:
    """Whether the scope of `roots` has such a node under them."""
    return any(isinstance(node, kinds) for node in walk_own_nodes(roots))


def find_bound_names(roots: Iterable[ast.AST]) -> set[str]:
    """The variables that `roots` may assign or delete."""
    names: set[str | None] = set()
    private: set[ast.AST] = set()
    for node in walk_own_nodes(roots):
        match node:
            case ast.comprehension():
                private.update(ast.walk(node.target))
            case ast.Name(ctx=ast.Store() | ast.Del()) if node not in private:
                names.add(node.id)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.MatchMapping():
                names.add(node.rest)
            case ast.ExceptHandler() | ast.MatchAs() | ast.MatchStar():
                names.add(node.name)
            case _ if isinstance(node, DEFINITIONS):
                names.add(node.name)
    return {name for name in names if name}


def read_names(node: ast.AST) -> set[str]:
    """The variables whose value `node` may need, now or when a function that it defines is called."""
    match node:
        case ast.Name():
            return set() if isinstance(node.ctx, ast.Store) else {node.id}
        case ast.Nonlocal():
            return set(node.names)
        case ast.AugAssign(target=ast.Name(id=name)):
            return {name} | read_names(node.value)
        case _ if isinstance(node, COMPREHENSIONS):
            own = find_bound_names(loop.target for loop in node.generators)
            return _read_under(node) - own | read_names(node.generators[0].iter)
        case ast.Lambda() | ast.FunctionDef() | ast.AsyncFunctionDef():
            parameters = {arg.arg for arg in ast.iter_child_nodes(node.args) if isinstance(arg, ast.arg)}
            return _read_under(node) - parameters | _read_under(replace_fields(node, body=[]))
    return _read_under(node)


def _read_under(node: ast.AST) -> set[str]:
    return set().union(*map(read_names, ast.iter_child_nodes(node)))
