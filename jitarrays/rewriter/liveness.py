"""Which variables a branch or loop may forget, because nothing reads them before assigning them again."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from jitarrays.rewriter.jumps import Guard, Jump, Looping
from jitarrays.rewriter.trees import (
    DEFINITIONS,
    PREFIX,
    Block,
    contains,
    find_bound_names,
    read_names,
    walk_own_nodes,
)

Names = frozenset[str]


class _Exits(NamedTuple):
    """What is live where each way of leaving a statement early arrives."""

    on_break: Names = frozenset()
    on_continue: Names = frozenset()
    always: Names = frozenset()  # for `except` and `finally`, which can start anywhere


def _find_assigned_names(targets: list[Any]) -> set[str]:
    """The names that an assignment to `targets` is sure to bind."""
    return set() if contains(targets, ast.NamedExpr) else find_bound_names(targets)


class _Analysis:
    def __init__(self) -> None:
        self.kept: dict[ast.stmt, Names] = {}  # what each branch and loop must leave in its variables
        self.heads: dict[ast.stmt, Names] = {}  # of loops, as far as known
        self.after_loops: dict[ast.stmt, Names] = {}

    def block(self, block: Block, live: Names, exits: _Exits) -> Names:
        """What is live before `block`, from what is live after it."""
        for node in reversed(block):
            live = self.statement(node, live | exits.always, exits)
        return live | exits.always

    def statement(self, node: Any, live: Names, exits: _Exits) -> Names:
        match node:
            case Jump(original=ast.Break()):
                return exits.on_break
            case Jump(original=ast.Continue()):
                return exits.on_continue
            case Jump():
                return frozenset(read_names(node.original))
            case ast.If():
                self.keep(node, live, exits)
                body = self.block(node.body, live, exits)
                if isinstance(node, Guard):  # the lanes that skip it are on their way elsewhere
                    return body
                return body | self.block(node.orelse, live, exits) | read_names(node.test)
            case Looping():
                return self.loop(node, live, exits)
            case ast.Try() | ast.TryStar():
                return self.analyze_try(node, live, exits)
            case ast.With() | ast.AsyncWith():  # it may swallow an exception, so its body may stop anywhere
                body = self.block(node.body, live, exits._replace(always=live))
                return body.union(*map(read_names, node.items))
            case ast.Match():
                bodies = [self.block(case.body, live, exits) for case in node.cases]
                return live.union(*bodies, read_names(node))
            case ast.Assign():
                return live - _find_assigned_names(node.targets) | read_names(node)
            case ast.AnnAssign() if node.value:
                return live - _find_assigned_names([node.target]) | read_names(node)
            case _ if isinstance(node, DEFINITIONS):
                return live - {node.name} | read_names(node)
        return live | read_names(node)

    def keep(self, node: ast.stmt, live: Names, exits: _Exits) -> None:
        has_jumped = isinstance(node, Guard) or contains([node], Jump)
        self.kept[node] = live.union(*exits) if has_jumped else live

    def loop(self, node: Looping, live: Names, exits: _Exits) -> Names:
        loop = node.loop
        if isinstance(loop, ast.While):
            once, header, fresh = set(), read_names(loop.test), set()
        else:
            once, header, fresh = (
                read_names(loop.iter),
                read_names(loop.target),
                _find_assigned_names([loop.target]),
            )
        self.after_loops[node] = live | (before_else := self.block(loop.orelse, live, exits))
        head = before_else | header | self.heads.get(node, frozenset())
        while not (body := self.block(loop.body, head, _Exits(live, head, exits.always)) - fresh) <= head:
            head |= body
        self.heads[node] = head
        self.keep(node, head | live, exits)
        return head | once

    def analyze_try(self, node: Any, live: Names, exits: _Exits) -> Names:
        final = self.block(node.finalbody, live.union(*exits), exits)
        if node.finalbody:
            exits = exits._replace(always=final)
        handlers = [self.block(handler.body, live, exits) for handler in node.handlers]
        kinds = [read_names(handler.type) for handler in node.handlers if handler.type]
        inner = exits._replace(always=exits.always.union(*handlers, *kinds))
        return self.block(node.body, self.block(node.orelse, live, exits), inner)


def find_maybe_unbound(body: Block) -> set[str]:
    """The variables that a lowered function body may read before it assigns them, or after `del`."""
    deleted = find_bound_names(node for node in walk_own_nodes(body) if isinstance(node, ast.Delete))
    return deleted | (_Analysis().block(body, frozenset(), _Exits()) & find_bound_names(body))


class Variables(NamedTuple):
    """How a branch or loop uses variables. See `StatementOptions`."""

    temporaries: tuple[str, ...]
    modified: tuple[str, ...]
    dead: tuple[str, ...]
    live: tuple[str, ...]
    live_after: tuple[str, ...]


def find_modified(roots: Block) -> list[ast.Name]:
    """The variables at the root of each attribute or item that `roots` assign, as `a` in `a.b[0] = 1`."""
    found = []
    for node in walk_own_nodes(roots):
        if isinstance(node, (ast.Attribute, ast.Subscript)) and isinstance(node.ctx, ast.Store):
            while isinstance(node, (ast.Attribute, ast.Subscript)):
                node = node.value
            found += [node] if isinstance(node, ast.Name) else []
    return found


def classify_variables(body: Block, shared: set[str], parameters: set[str]) -> dict[ast.stmt, Variables]:
    """The variables of each `If` and `Looping` of a lowered function body.

    `shared` names the function's global and nonlocal variables.
    """
    analysis = _Analysis()
    analysis.block(body, frozenset(), _Exits())
    closures = {n: read_names(n) for n in walk_own_nodes(body) if isinstance(n, (*DEFINITIONS, ast.Lambda))}
    modifications, result = find_modified(body), {}
    for node, kept in analysis.kept.items():
        # A function defined elsewhere may be called, and read its variables, at any time.
        captured = [closures[other] for other in closures and closures.keys() - set(walk_own_nodes([node]))]
        bound, live = find_bound_names([node]), kept.union(shared, *captured)
        later = {name.id for name in modifications if name.lineno > (node.end_lineno or 0)} & bound & live
        dead = read_names(node) & find_bound_names(body) - live - parameters if later else set()
        unused = {name for name in bound - live if not name.startswith(PREFIX)}
        visible = {name for name in live if not name.startswith(PREFIX)}
        after = visible & analysis.after_loops.get(node, kept).union(shared, *captured)
        result[node] = Variables(*(tuple(sorted(names)) for names in (unused, later, dead, visible, after)))
    return result
