"""`break`, `continue` and `return` as flags, for when only some lanes take them.

A jump clears `GOING`, and whatever may follow it is put under a `Guard` on that flag. One that ends a loop
also clears that loop's own flag, and a `return` clears `ALIVE`. While no lane has parted from the others,
the jumps are Python's own and all flags stay True.
"""

from __future__ import annotations

import ast
import itertools
from typing import Any, NamedTuple

from jitarrays.rewriter.expressions import ALIASES
from jitarrays.rewriter.trees import (
    DEFINITIONS,
    PREFIX,
    Block,
    contains,
    find_bound_names,
    quote,
    quote_expression,
    replace_fields,
    walk_own_nodes,
)

GOING, ALIVE, RESULT = f"{PREFIX}_going", f"{PREFIX}_alive", f"{PREFIX}_result"
_LOOPING = f"{PREFIX}_looping"

LOOPS = (ast.While, ast.For, ast.AsyncFor)
TRIES = (ast.Try, ast.TryStar)
_JUMPS = (ast.Break, ast.Continue, ast.Return)
_BEGIN_CLEANUP, _END_CLEANUP = f"{ALIASES}.begin_cleanup()", f"{ALIASES}.end_cleanup()"


class Jump(ast.stmt):
    """A jump in both its forms. Without `flags` it has no form for single lanes."""

    _fields = ("original", "flags")

    def __init__(self, original: ast.Break | ast.Continue | ast.Return, flags: Block) -> None:
        self.original, self.flags = original, flags


class Guard(ast.If):
    """Statements for the lanes that have not jumped."""


class Looping(ast.stmt):
    """A loop, with the flag that the lanes clear when they jump out of it, if any can."""

    _fields = ("loop",)

    def __init__(self, loop: ast.While | ast.For | ast.AsyncFor, flag: str | None) -> None:
        self.loop, self.flag = loop, flag


class _Context(NamedTuple):
    loop_flags: tuple[str, ...] = ()  # outermost first
    has_lane_form: bool = True
    has_cleanup: bool = False  # a `finally` block or an `__exit__` method runs after a `return`


def find_escaping_jumps(block: Block) -> set[type]:
    """The kinds of jump that can leave `block`."""
    kinds: set[type] = set()
    for node in block:
        if isinstance(node, _JUMPS):
            kinds.add(type(node))
        elif isinstance(node, LOOPS):
            kinds |= find_escaping_jumps(node.body) & {ast.Return} | find_escaping_jumps(node.orelse)
        elif not isinstance(node, (*DEFINITIONS, ast.expr)):
            kinds |= find_escaping_jumps(list(ast.iter_child_nodes(node)))  # type: ignore[arg-type]
    return kinds


def list_exit_flags(block: Block) -> tuple[str, ...]:
    """The flags that jumps out of a lowered `block` may clear, other than `GOING`. `ALIVE` comes first."""
    nodes = list(walk_own_nodes(block))
    cleared = find_bound_names(
        statement for node in nodes if isinstance(node, Jump) for statement in node.flags
    )
    flags = {name for name in cleared if name == ALIVE or name.startswith(_LOOPING)}
    return tuple(sorted(flags - {node.flag for node in nodes if isinstance(node, Looping)}))


def _can_finish(block: Block) -> bool:
    """Whether the end of `block` may be reached."""
    for node in block:
        match node:
            case ast.Break() | ast.Continue() | ast.Return() | ast.Raise():
                return False
            case ast.If() if not _can_finish(node.body) and not _can_finish(node.orelse):
                return False
            case ast.While() | ast.For() if ast.Break not in find_escaping_jumps(node.body):
                is_endless = isinstance(node, ast.While) and ast.unparse(node.test) in ("True", "1")
                if is_endless or not _can_finish(node.orelse):
                    return False
            case ast.With() if not _can_finish(node.body):
                return False
    return True


def _guard(flag: str, body: Block) -> Block:
    if not body:
        return []
    start = quote(f"{GOING} = True", body[0])
    # If the other lanes jump too, the flag merges to a plain False, and what follows is not traced.
    orelse = quote(f"{GOING} = False", body[0]) if flag == GOING else []
    return [ast.copy_location(Guard(quote_expression(flag, body[0]), start + body, orelse), body[0])]


class _Lowering:
    def __init__(self) -> None:
        self.numbers = itertools.count()

    def block(self, block: Block, context: _Context) -> Block:
        result: Block = []
        for index, node in enumerate(block):
            result += self.statement(node, context)
            if find_escaping_jumps([node]):
                return result + _guard(GOING, self.block(block[index + 1 :], context))
        return result

    def statement(self, node: Any, context: _Context) -> Block:
        if isinstance(node, _JUMPS):
            return [self.jump(node, context)]
        if isinstance(node, LOOPS):
            return self.loop(node, context)
        if isinstance(node, TRIES):
            return self.lower_try(node, context)
        if isinstance(node, ast.With) and ast.Return in find_escaping_jumps(node.body):
            body = self.block(node.body, context._replace(has_cleanup=True))
            return [replace_fields(node, body=body + quote(_BEGIN_CLEANUP, node)), *quote(_END_CLEANUP, node)]
        if isinstance(node, ast.Match):
            return [replace_fields(node, cases=[self.statement(case, context)[0] for case in node.cases])]
        if isinstance(node, DEFINITIONS):
            return [node]
        names = [name for name in ("body", "orelse") if hasattr(node, name)]
        return [replace_fields(node, **{name: self.block(getattr(node, name), context) for name in names})]

    def jump(self, node: ast.Break | ast.Continue | ast.Return, context: _Context) -> Jump:
        flags, cleared = [], [GOING]
        if isinstance(node, ast.Return):
            value = f"{ALIASES}.record_returned(VALUE)" if context.has_cleanup else "VALUE"
            flags = quote(f"{RESULT} = {value}", node, VALUE=node.value or quote_expression("None", node))
            cleared += ALIVE, *context.loop_flags
        elif isinstance(node, ast.Break):
            cleared.append(context.loop_flags[-1])
        flags += quote(" = ".join([*cleared, "False"]), node)
        return ast.copy_location(Jump(node, flags if context.has_lane_form else []), node)

    def loop(self, node: ast.While | ast.For | ast.AsyncFor, context: _Context) -> Block:
        kinds = find_escaping_jumps(node.body)
        flag = f"{_LOOPING}{next(self.numbers)}" if kinds - {ast.Continue} else None
        inner = context._replace(loop_flags=(*context.loop_flags, flag)) if flag else context
        if isinstance(node, ast.AsyncFor):
            inner = inner._replace(has_lane_form=False)
        body, orelse = self.block(node.body, inner), self.block(node.orelse, context)
        if kinds:
            body += quote(f"{GOING} = {ALIVE if ast.Return in kinds else True}", node.body[-1])
        lowered = replace_fields(node, body=body, orelse=_guard(flag, orelse) if flag else orelse)
        start = quote(f"{flag} = True", node) if flag else []
        return [*start, ast.copy_location(Looping(lowered, flag), node)]

    def lower_try(self, node: ast.Try | ast.TryStar, context: _Context) -> Block:
        if find_escaping_jumps(node.finalbody):  # it would have to take back the jumps made before it
            context = context._replace(has_lane_form=False)
        if has_cleanup := bool(node.finalbody) and ast.Return in find_escaping_jumps([node]):
            context = context._replace(has_cleanup=True)
        body, orelse, final = (self.block(part, context) for part in (node.body, node.orelse, node.finalbody))
        handlers: list[Any] = [self.statement(handler, context)[0] for handler in node.handlers]
        if find_escaping_jumps(node.body):
            orelse = _guard(GOING, orelse)
            handlers = [replace_fields(handler, body=_guard(GOING, handler.body)) for handler in handlers]
        if contains(final, Jump):  # these statements are for the lanes that have jumped too
            final = quote(
                f"SAVED, {GOING} = {GOING}, True\nFINAL\n{GOING} = SAVED",
                node.finalbody[0],
                SAVED=f"{PREFIX}_saved{next(self.numbers)}",
                FINAL=final,
            )
        if has_cleanup:
            final = [*quote(_BEGIN_CLEANUP, node), *final, *quote(_END_CLEANUP, node)]
        return [replace_fields(node, body=body, handlers=handlers, orelse=orelse, finalbody=final)]


def lower_jumps(body: Block) -> Block:
    """The body of a function, with a `Jump` for each jump and a `Looping` around each loop."""
    if not contains(body[:-1] if isinstance(body[-1], ast.Return) else body, _JUMPS):
        return _Lowering().block(body, _Context())
    if ast.Return in find_escaping_jumps(body) and _can_finish(body):
        body = body + quote("return", body[-1])
    start = quote(f"{GOING} = {ALIVE} = True\n{RESULT} = {PREFIX}.UNDEFINED", body[0])
    is_generator = contains(body, (ast.Yield, ast.YieldFrom))
    end = [] if is_generator else quote(f"return {PREFIX}.returned({RESULT})", body[-1])
    return start + _Lowering().block(body, _Context()) + end
