"""`if`, `while` and `for` with two paths: Python's own for bools, and calls to `runtime` for masks.

On the second path each body is a nested function that shares the variables, by `nonlocal`.
"""

from __future__ import annotations

import ast
import itertools
from typing import Any

from jitarrays.rewriter.bindings import check_bindings
from jitarrays.rewriter.expressions import (
    ALIASES,
    IS_DOUBLE,
    TEST,
    TIED_TO_FRAME,
    Expressions,
    is_harmless,
    make_refusal,
)
from jitarrays.rewriter.jumps import TRIES, Jump, Looping, list_exit_flags, lower_jumps
from jitarrays.rewriter.liveness import classify_variables, find_maybe_unbound, find_modified
from jitarrays.rewriter.trees import (
    DEFINITIONS,
    FUNCTIONS,
    PREFIX,
    SUSPENSIONS,
    Block,
    contains,
    find_bound_names,
    map_children,
    quote,
    quote_expression,
    read_names,
    replace_fields,
    walk_own_nodes,
)

HINTS = {"mode", "max_iterations", "label", "include", "exclude", "strict", "compress"}
_IMPURE = (ast.Call, ast.IfExp, ast.BoolOp, *TIED_TO_FRAME)
_ITEM = f"{PREFIX}_item"

# A constant that the decorator replaces. A free variable would keep `%autoreload` from swapping the code.
RUNTIME_PLACEHOLDER = "<jitarrays.rewriter.runtime>"
_PROLOGUE = f"""
{PREFIX} = {RUNTIME_PLACEHOLDER!r}
{IS_DOUBLE} = {PREFIX}.are_doubles({{}})
with {PREFIX}.AliasMonitor() as {ALIASES}:
    BODY
"""
_IF = f"""
if ({TEST} := CONDITION) is True:
    BODY
elif {TEST} is False:
    ORELSE
else:
    LANES
"""
_WHILE = f"""
while ({TEST} := CONDITION) is True:
    BODY
else:
    if {TEST} is not False:
        LANES
    ORELSE
"""
_FINISH_ASSIGNMENT = f"if {ALIASES}.has_arrays: {ALIASES}.arrays.finish_assignment({{}})"
_FINISH_LOOP = f"if {ALIASES}.deferred: {ALIASES}.finish_loop({{!r}}, {{!r}})"
# Once some lanes have left, `runtime` takes the remaining items.
_LEAVE_FOR = """
if FLAG is not True:
    LANES
    if FLAG is False:
        break
"""


class _Test(ast.Expr):
    """The one statement of the function that gives a loop's condition."""


def _split_hint(node: ast.expr) -> tuple[ast.expr, dict[Any, ast.expr]]:
    """The expression in `hint(expression, ...)`, and the options."""
    match node:
        case ast.Call(ast.Name("hint") | ast.Attribute(attr="hint"), [inner], [_, *_] as keywords):
            if all(keyword.arg in HINTS for keyword in keywords) and not isinstance(inner, ast.Starred):
                return inner, {keyword.arg: keyword.value for keyword in keywords}
    return node, {}


def _find_excluded(body: Block) -> set[str]:
    """The names that any `hint(..., exclude=...)` in `body` mentions."""
    hints = [_split_hint(node)[1] for node in walk_own_nodes(body) if isinstance(node, ast.Call)]
    return {name for options in hints if "exclude" in options for name in read_names(options["exclude"])}


def _is_range(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name("range"), keywords=[]):
            return True
    return False


def _make_super_explicit(node: Any, this: str) -> Any:
    """`super()` finds its arguments in the frame, which for a body is not the method's."""
    match node:
        case ast.Call(ast.Name("super"), [], []):
            return quote_expression(f"super(__class__, {this})", node)
    return (
        node
        if isinstance(node, DEFINITIONS)
        else map_children(node, lambda child: _make_super_explicit(child, this))
    )


def _expand_choices(node: Any, names: set[str]) -> Any:
    """Write `x = a if m else b` for each `x` in `names` as an `if`, which checks what `x` aliases."""
    match node:
        case ast.Assign([ast.Name(name)], ast.IfExp(test, first, second)) if name in names:
            arms = ([_expand_choices(replace_fields(node, value=value), names)] for value in (first, second))
            return ast.copy_location(ast.If(test, *arms), node)
        case ast.expr() | ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return node
    return map_children(node, lambda child: _expand_choices(child, names))


def _check_subject(node: ast.Match) -> ast.Match:
    """Class patterns, `True` and `False` never compare the subject, so an array would silently not match."""
    patterns = [pattern for case in node.cases for pattern in ast.walk(case.pattern)]
    has_bool = any(isinstance(x, ast.MatchSingleton) and x.value is not None for x in patterns)
    if not has_bool and not any(isinstance(x, ast.MatchClass) for x in patterns):
        return node
    subject = quote_expression(f"{PREFIX}.check_subject(X, {has_bool})", node.subject, X=node.subject)
    return replace_fields(node, subject=subject)


def _get_owner(target: ast.expr) -> ast.expr:
    """The expression whose attribute or item is `target`, if it may be evaluated twice, or else `None`."""
    if isinstance(target, (ast.Attribute, ast.Subscript)) and not contains([target.value], _IMPURE):
        return target.value
    return quote_expression("None", target)


def _list_sources(node: ast.expr) -> list[ast.expr]:
    """The variables, attributes and items of which `node` gives one."""
    if isinstance(node, ast.IfExp):
        return _list_sources(node.body) + _list_sources(node.orelse)
    return [node] if isinstance(node, (ast.Name, ast.Attribute, ast.Subscript)) else []


class _Function:
    """Rewrites the statements of one function. Where `native` is false, only some lanes may be running."""

    def __init__(self, body: Block, parameters: list[str], recursive: bool) -> None:
        self.parameters, self.recursive = parameters, recursive
        self.declarations = [n for n in walk_own_nodes(body) if isinstance(n, (ast.Global, ast.Nonlocal))]
        self.globals = {name for n in self.declarations if isinstance(n, ast.Global) for name in n.names}
        shared = {name for node in self.declarations for name in node.names}
        if modified := {name.id for name in find_modified(body)}:
            body = [_expand_choices(statement, modified) for statement in body]
        self.lowered = lower_jumps(body)
        unbound = {name for name in find_maybe_unbound(self.lowered) if not name.startswith(PREFIX)}
        if unbound := unbound - shared - set(parameters):
            self.lowered = lower_jumps(check_bindings(body, unbound - _find_excluded(body)))
        self.variables = classify_variables(self.lowered, shared, set(parameters))
        tries = [node for node in walk_own_nodes(self.lowered) if isinstance(node, TRIES) and node.handlers]
        self.in_try = set(walk_own_nodes(statement for node in tries for statement in node.body))
        self.updated = {ast.unparse(n.target) for n in walk_own_nodes(body) if isinstance(n, ast.AugAssign)}
        self.numbers = itertools.count()
        self.expressions = Expressions()
        self.rewritten: dict[tuple[ast.stmt, bool], Block] = {}  # each enclosing test needs the same trees

    def body(self) -> Block:
        template, body = _PROLOGUE.format(", ".join(self.parameters)), self.block(self.lowered, native=True)
        return [*self.declarations, *quote(template, self.lowered[0], BODY=body)]

    def block(self, block: Block, native: bool) -> Block:
        for node in block:
            if (node, native) not in self.rewritten:
                self.rewritten[node, native] = self.statement(node, native)
        return [each for node in block for each in self.rewritten[node, native]]

    def statement(self, node: Any, native: bool) -> Block:
        match node:
            case Jump(original=ast.Return(value=ast.expr() as value)) if native:
                return quote(
                    f"return {PREFIX}.export_result(VALUE)", node, VALUE=self.expressions.value(value)
                )
            case Jump() if native:
                return [self.expressions.value(node.original)]
            case Jump():
                flags = self.block(node.flags, native)
                return flags or _make_refusal_block("This jump, which 'finally' or 'async' affects,", node)
            case _Test():
                return quote("return CONDITION", node, CONDITION=self.condition(node.value))
            case ast.If():
                return self.branch(node, native)
            case Looping(loop=ast.While() as loop):
                return self.while_loop(node, loop, native) + self.finish_loop(node)
            case Looping(loop=ast.For() as loop):
                return self.for_loop(node, loop, native) + self.finish_loop(node)
            case Looping():
                return self.statement(node.loop, native)
            case ast.Assert() if not contains([node], TIED_TO_FRAME):
                test = quote_expression(
                    f"{PREFIX}.holds(CONDITION, lambda: MESSAGE)",
                    node.test,
                    CONDITION=self.expressions.test(node.test),
                    MESSAGE=node.msg or quote_expression("''", node),
                )
                return [replace_fields(node, test=test)]
            case ast.Assign([target], value):
                return self.assignment(node, target, value, native)
            case ast.Global() | ast.Nonlocal():  # they move to the top
                return quote("pass", node)
            case ast.AnnAssign(target=ast.Name() as target, value=value) if not native:
                # A nonlocal cannot be annotated.
                return self.assignment(node, target, value, native) if value else quote("pass", node)
            case _ if isinstance(node, DEFINITIONS):
                is_rewritten = self.recursive and isinstance(node, FUNCTIONS)
                return [rewrite(node, self.recursive, is_method=False) if is_rewritten else node]

        if isinstance(node, ast.Match):
            node = _check_subject(node)

        def child(part: Any) -> Any:
            is_clause = isinstance(part, (ast.stmt, ast.ExceptHandler, ast.match_case))
            return self.statement(part, native) if is_clause else self.expressions.value(part)

        return [map_children(node, child)]

    def assignment(self, node: ast.stmt, target: ast.expr, value: ast.expr, native: bool) -> Block:
        """`target = value`. If `+=` or the like updates either side, an array is assigned as a number is."""
        pairs = [(target, value)]
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs = list(zip(target.elts, value.elts, strict=False))
        by_value = {
            right: _get_owner(left)
            for left, right in pairs
            if (sources := _list_sources(right)) and self.updated & set(map(ast.unparse, [left, *sources]))
        }

        def rewrite_value(part: ast.expr) -> ast.expr:
            if native or part not in by_value:
                return self.expressions.value(part)
            holes = {"VALUE": self.expressions.value(part), "OWNER": by_value[part]}
            return quote_expression(f"{ALIASES}.arrays.take_value(VALUE, OWNER)", part, **holes)

        is_split = by_value and isinstance(value, ast.Tuple)
        rewritten = map_children(value, rewrite_value) if is_split else rewrite_value(value)
        block: Block = [ast.copy_location(ast.Assign([self.expressions.value(target)], rewritten), node)]
        if contains([value], ast.IfExp):
            block += quote(_FINISH_ASSIGNMENT.format(bool(by_value)), node)
        return block

    def condition(self, node: ast.expr) -> ast.expr:
        """An expression that gives True, False or a mask."""
        inner, hints = _split_hint(node)
        test = self.expressions.test(inner)
        if "mode" not in hints:
            return test
        return quote_expression(
            f"{PREFIX}.in_mode(CONDITION, MODE)", node, CONDITION=test, MODE=hints["mode"]
        )

    def items(self, node: ast.expr) -> ast.expr:
        """An expression for the iterator of a `for` loop."""
        if not _is_range(inner := _split_hint(node)[0]):
            return quote_expression(f"{PREFIX}.iterate(ITEMS)", node, ITEMS=self.expressions.value(inner))
        call = self.expressions.value(inner)
        return replace_fields(
            call, func=quote_expression(f"{PREFIX}.count", node), args=[call.func, *call.args]
        )

    def branch(self, node: ast.If, native: bool) -> Block:
        lanes = self.call(
            node,
            node.test,
            f"branch(CONDITION, {PREFIX}_if, {PREFIX}_else)",
            {"if()": node.body, "else()": node.orelse},
            CONDITION=TEST if native else self.condition(node.test),
        )
        if not native:
            return lanes
        body, orelse = self.block(node.body, native), self.block(node.orelse, native)
        return quote(
            _IF, node.test, CONDITION=self.condition(node.test), BODY=body, ORELSE=orelse, LANES=lanes
        )

    def while_loop(self, node: Looping, loop: ast.While, native: bool) -> Block:
        condition, flag = self.condition(loop.test), node.flag or "True"
        lanes = self.call(
            node,
            loop.test,
            f"repeat(FIRST, {PREFIX}_while, {PREFIX}_do, lambda: {flag}, HARMLESS)",
            {"while()": [ast.copy_location(_Test(loop.test), loop.test)], "do()": loop.body},
            FIRST=TEST if native else condition,
            HARMLESS=is_harmless(_split_hint(loop.test)[0]),
        )
        orelse = self.block(loop.orelse, native)
        if not native:
            return lanes + orelse
        if node.flag:
            condition = quote_expression(
                f"CONDITION if {flag} is True else {flag}", loop.test, CONDITION=condition
            )
        body = self.block(loop.body, native)
        return quote(_WHILE, loop.test, CONDITION=condition, BODY=body, ORELSE=orelse, LANES=lanes)

    def for_loop(self, node: Looping, loop: ast.For, native: bool) -> Block:
        is_range = _is_range(_split_hint(loop.iter)[0])
        if native and not node.flag and not is_range:
            return self.statement(loop, native)
        items = f"{PREFIX}_items{next(self.numbers)}"
        lanes = self.call(
            node,
            loop.iter,
            f"each(ITEMS, {PREFIX}_do, lambda: {node.flag or True})",
            {f"do({_ITEM})": quote(f"TARGET = {_ITEM}", loop.target, TARGET=loop.target) + loop.body},
            ITEMS=items if native else self.items(loop.iter),
        )
        orelse = self.block(loop.orelse, native)
        if not native:
            return lanes + orelse
        start = quote(f"{items} = ITEMS", loop.iter, ITEMS=self.items(loop.iter))
        if is_range:
            start += quote(f"if {items}.__class__ is {PREFIX}.Range:\n LANES", loop.iter, LANES=lanes)
        body = self.block(loop.body, native)
        if node.flag:
            body += quote(_LEAVE_FOR, loop.iter, FLAG=node.flag, LANES=lanes)
        rewritten = replace_fields(loop, iter=quote_expression(items, loop.iter), body=body, orelse=orelse)
        return [*start, rewritten, *quote(f"del {items}", loop.iter)]

    def finish_loop(self, node: Looping) -> Block:
        template = _FINISH_LOOP.format(node.flag, self.variables[node].live_after)
        return quote(template, node) if node.flag else []

    def call(
        self, node: ast.stmt, header: ast.expr, call: str, bodies: dict[str, Block], **holes: Any
    ) -> Block:
        """Define a function for each of `bodies`, and make a call to `runtime` that takes them."""
        statements = [statement for body in bodies.values() for statement in body]
        if contains(statements, SUSPENSIONS):
            return _make_refusal_block("'yield' or 'await'", header)
        expression = quote_expression(f"{PREFIX}.{call}", header, **holes)
        expression.args.append(self.build_options(node, header, statements))
        functions = [self.define(signature, body, header) for signature, body in bodies.items()]
        return [*functions, ast.copy_location(ast.Expr(expression), header)]

    def define(self, signature: str, body: Block, at: ast.expr) -> ast.stmt:
        names = find_bound_names(body)
        scopes = {"global": names & self.globals, "nonlocal": names - self.globals}
        lines = [f"{word} {', '.join(sorted(group))}" for word, group in scopes.items() if group]
        template = "\n ".join([f"def {PREFIX}_{signature}:", *lines, "BODY"])
        return quote(template, at, BODY=self.block(body, native=False))[0]

    def build_options(self, node: ast.stmt, header: ast.expr, statements: Block) -> ast.expr:
        """An expression for the `runtime.StatementOptions` of a branch or loop."""
        raises = any(isinstance(each, ast.Raise) and each.exc and not each.cause for each in statements)
        facts = *self.variables[node], raises, node in self.in_try, list_exit_flags(statements)
        call = quote_expression(f"{PREFIX}.StatementOptions(*{facts}, {IS_DOUBLE}, {ALIASES})", header)
        for name, value in _split_hint(header)[1].items():
            if name == "exclude" and isinstance(value, (ast.List, ast.Tuple)):  # they may have no value yet
                value = replace_fields(
                    value, elts=[quote_expression("lambda: X", item, X=item) for item in value.elts]
                )
            elif name == "exclude":
                value = quote_expression("[lambda: X]", value, X=value)
            call.keywords.append(ast.copy_location(ast.keyword(name, value), value))
        return call


def _make_refusal_block(what: str, at: ast.AST) -> Block:
    return [ast.copy_location(ast.Expr(make_refusal(what, at)), at)]


def rewrite(function: Any, recursive: bool, is_method: bool) -> Any:
    """The rewritten form of a function definition."""
    docstring = function.body[: ast.get_docstring(function) is not None]
    body = function.body[len(docstring) :]
    parameters = function.args.posonlyargs + function.args.args
    if is_method and parameters:
        body = [_make_super_explicit(statement, parameters[0].arg) for statement in body]
    names = [node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)]
    return replace_fields(
        function, body=docstring + (_Function(body, names, recursive).body() if body else [])
    )
