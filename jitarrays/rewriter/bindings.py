"""Checking, lane by lane, the reads of variables that only some lanes may have assigned.

Each such variable gets a flag, which is ordinary state: False at first, and True after an assignment.
"""

from __future__ import annotations

import ast
from typing import Any

from jitarrays.rewriter.trees import (
    COMPREHENSIONS,
    DEFINITIONS,
    PREFIX,
    Block,
    find_bound_names,
    map_children,
    quote,
    quote_expression,
    replace_fields,
    walk_own_nodes,
)


def _get_flag(name: str) -> str:
    return f"{PREFIX}_bound_{name}"


class _Instrumentation:
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def set_flags(self, targets: list[Any], at: ast.AST, value: bool = True) -> Block:
        names = sorted(find_bound_names(filter(None, targets)) & self.names)
        return [statement for name in names for statement in quote(f"{_get_flag(name)} = {value}", at)]

    def check_read(self, name: str, at: ast.AST) -> Any:
        return quote_expression(f"{PREFIX}.require_bound({name}, {_get_flag(name)}, {name!r})", at)

    def rewrite(self, node: Any) -> Any:
        """The new form of `node`; for a statement, a list of them."""
        match node:
            case ast.Name(ctx=ast.Load()) if node.id in self.names:
                return self.check_read(node.id, node)
            case ast.AugAssign(target=ast.Name(id=name)) if name in self.names:
                check = ast.copy_location(ast.Expr(self.check_read(name, node)), node)
                return [check, map_children(node, self.rewrite)]
            case ast.NamedExpr(target=ast.Name(id=name)) if name in self.names:
                template = f"(ASSIGNMENT, {_get_flag(name)} := True)[0]"
                return quote_expression(template, node, ASSIGNMENT=map_children(node, self.rewrite))
            case ast.Lambda():
                shadowed = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)} | find_bound_names(
                    [node.body]
                )
                return replace_fields(node, body=_Instrumentation(self.names - shadowed).rewrite(node.body))
            case ast.match_case():  # a pattern holds names that are not reads
                body = self.set_flags([node.pattern], node.pattern) + self.rewrite_block(node.body)
                return replace_fields(node, body=body)
            case ast.FunctionDef(decorator_list=[]):
                shadowed = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)} | find_bound_names(
                    node.body
                )
                body = _Instrumentation(self.names - shadowed).rewrite_block(node.body)
                return [replace_fields(node, body=body), *self.set_flags([node], node)]
            case _ if isinstance(node, DEFINITIONS):
                return [node, *self.set_flags([node], node)]
            case _ if isinstance(node, COMPREHENSIONS):
                shadowed = find_bound_names(loop.target for loop in node.generators)
                return map_children(node, _Instrumentation(self.names - shadowed).rewrite)
        new = map_children(node, self.rewrite)
        match node:
            case ast.For() | ast.AsyncFor():
                return replace_fields(new, body=self.set_flags([node.target], node) + new.body)
            case ast.With() | ast.AsyncWith():
                targets = [item.optional_vars for item in node.items]
                return replace_fields(new, body=self.set_flags(targets, node) + new.body)
            case ast.Assign() | ast.AnnAssign(value=ast.expr()) | ast.Import() | ast.ImportFrom():
                targets = getattr(node, "targets", None) or [getattr(node, "target", node)]
                return [new, *self.set_flags(targets, node)]
            case ast.Delete():
                return [new, *self.set_flags(node.targets, node, value=False)]
        return new

    def rewrite_block(self, block: Block) -> Block:
        return map_children(ast.Module(block, []), self.rewrite).body


def check_bindings(body: Block, maybe_unbound: set[str]) -> Block:
    """The body of a function, with a check at each read of the local variables `maybe_unbound`."""
    unchecked: set[str | None] = set()  # these are bound where no statement can set the flag
    for node in walk_own_nodes(body):
        if isinstance(node, ast.ExceptHandler):
            unchecked.add(node.name)
        elif isinstance(node, DEFINITIONS):
            unchecked.update(name for x in ast.walk(node) if isinstance(x, ast.Nonlocal) for name in x.names)
    names = maybe_unbound - unchecked
    start = [
        statement for name in sorted(names) for statement in quote(f"{_get_flag(name)} = False", body[0])
    ]
    return start + _Instrumentation(names).rewrite_block(body) if names else body
