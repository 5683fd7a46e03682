"""`and`, `or`, `not`, chained comparisons and conditional expressions, for masks as well as for bools."""

from __future__ import annotations

import ast
from functools import reduce
from itertools import pairwise
from typing import Any

from jitarrays.rewriter.trees import (
    COMPREHENSIONS,
    PREFIX,
    SUSPENSIONS,
    contains,
    map_children,
    quote_expression,
    read_names,
    replace_fields,
)

TEST = f"{PREFIX}_test"  # holds the value of a test, which is used at once
IS_DOUBLE = f"{PREFIX}_is_double"  # whether the function's arguments are in double precision
ALIASES = f"{PREFIX}_aliases"  # the `AliasMonitor` of the call
# True, False or a mask. Only what is not a bool already costs a call.
_TRUTH = f"{TEST} if ({TEST} := VALUE) is True or {TEST} is False else {PREFIX}.truth({TEST})"

# Python lets no class give these a result for each lane.
_COMPARISONS: dict[type, str] = {
    ast.Is: f"{PREFIX}.is_identical(A, B)",
    ast.IsNot: f"{PREFIX}.negation({PREFIX}.is_identical(A, B))",
    ast.In: f"{PREFIX}.is_member(A, B)",
    ast.NotIn: f"{PREFIX}.negation({PREFIX}.is_member(A, B))",
}

TIED_TO_FRAME = (ast.NamedExpr, *SUSPENSIONS)
_HARMLESS = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.IfExp, ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


def is_harmless(*nodes: ast.expr) -> ast.Constant:
    """Whether all lanes may as well compute `nodes`, since they neither call nor index anything."""
    harmless = all(isinstance(part, _HARMLESS) for node in nodes for part in ast.walk(node))
    return ast.copy_location(ast.Constant(harmless), nodes[0])


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def _has_plain_arguments(call: ast.Call) -> bool:
    return not any(isinstance(argument, ast.Starred) for argument in call.args)


def _mentions_number_type(node: ast.expr) -> bool:
    """Whether `node` mentions a type of Python's numbers."""
    return not {"bool", "int", "float"}.isdisjoint(read_names(node))


def _call_through(name: str, call: ast.Call) -> ast.expr:
    """`f(...)` as `runtime.name(f, ...)`."""
    return replace_fields(call, func=quote_expression(f"{PREFIX}.{name}", call), args=[call.func, *call.args])


def make_refusal(what: str, at: ast.AST) -> Any:
    """An expression that raises, saying that `what` cannot depend on a mask."""
    return quote_expression(f"{PREFIX}.refuse({what!r})", at)


class Expressions:
    """Rewrites expressions.

    The inline form runs Python's own operator unless it meets an array. It needs a variable, so within
    lambdas and comprehensions `runtime` does all the work, on operands that are wrapped in lambdas.
    """

    def __init__(self, inline: bool = True) -> None:
        self.inline = inline
        self._deferred = Expressions(inline=False) if inline else None
        self._values: dict[ast.AST, Any] = {}  # most expressions are needed on several paths

    @property
    def deferred(self) -> Expressions:
        """The rewriter for the other form."""
        return self._deferred or self

    def value(self, node: Any) -> Any:
        """The rewritten form of an expression, or of a node that has only expressions under it."""
        if node not in self._values:
            self._values[node] = self._rewrite_node(node)
        return self._values[node]

    def _rewrite_node(self, node: Any) -> Any:
        match node:
            case ast.Name() | ast.Constant():
                return node
            case ast.BoolOp() | ast.IfExp() | ast.Compare() if self._is_stuck(node):
                return node
            case ast.Compare(ast.Call(ast.Name("type"), [_], []) as call, [_], [other]) if (
                _mentions_number_type(other)
            ):
                return self.value(replace_fields(node, left=_call_through("get_type", call)))
            case ast.BoolOp():
                return self._rewrite_short_circuit(node, as_test=False)
            case ast.UnaryOp(op=ast.Not()):
                return quote_expression(f"{PREFIX}.negation(A)", node, A=self.test(node.operand))
            case ast.IfExp():
                return self._rewrite_conditional(node)
            case ast.Compare() if len(node.ops) > 1:
                return self._rewrite_chain(node)
            case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS and not _is_none(right):
                template = _COMPARISONS[type(op)]
                return quote_expression(template, node, A=self.value(left), B=self.value(right))
            case ast.Call(ast.Name("isinstance"), [_, _], []) if _has_plain_arguments(node):
                return _call_through("is_instance", map_children(node, self.value))
            case ast.Call(ast.Attribute(attr="get"), [key, *_], []) if _has_plain_arguments(node):
                rewritten = map_children(node, self.value)
                return rewritten if isinstance(key, ast.Constant) else _call_through("get_item", rewritten)
            case _ if isinstance(node, (*COMPREHENSIONS, ast.Lambda)):
                return map_children(node, self.deferred.value)
        return map_children(node, self.value)

    def test(self, node: ast.expr) -> Any:
        """An expression for the truth of `node`: True, False or a mask."""
        if isinstance(node, ast.BoolOp) and not self._is_stuck(node):
            return self._rewrite_short_circuit(node, as_test=True)
        return quote_expression(
            _TRUTH if self.inline else f"{PREFIX}.truth(VALUE)", node, VALUE=self.value(node)
        )

    def _is_stuck(self, node: ast.expr) -> bool:
        """Whether neither form is possible, which leaves the expression to Python."""
        return not self.inline and contains([node], TIED_TO_FRAME)

    def _rewrite_short_circuit(self, node: ast.BoolOp, as_test: bool) -> Any:
        word, function = ("and", "both") if isinstance(node.op, ast.And) else ("or", "either")
        convert = Expressions.test if as_test else Expressions.value

        def combine(left: ast.expr, right: ast.expr) -> Any:
            call = f"{PREFIX}.{function}(LEFT, lambda: RIGHT, HARMLESS)"
            holes = {"RIGHT": convert(self.deferred, right), "HARMLESS": is_harmless(right)}
            if not self.inline:
                return quote_expression(call, node, LEFT=left, **holes)
            is_lanes = f"({TEST} := LEFT) is not True and {TEST} is not False"
            return quote_expression(
                f"LANES if {is_lanes} and {PREFIX}.is_array({TEST}) else {TEST} {word} RIGHT",
                node,
                LANES=_guard_ties(quote_expression(call, node, LEFT=TEST, **holes), right),
                LEFT=left,
                RIGHT=convert(self, right),
            )

        return reduce(combine, node.values[1:], convert(self, node.values[0]))

    def _rewrite_conditional(self, node: ast.IfExp) -> Any:
        lanes = quote_expression(
            f"{PREFIX}.choice(CONDITION, lambda: A, lambda: B, HARMLESS, {IS_DOUBLE}, {ALIASES})",
            node,
            CONDITION=TEST if self.inline else self.test(node.test),
            A=self.deferred.value(node.body),
            B=self.deferred.value(node.orelse),
            HARMLESS=is_harmless(node.body, node.orelse),
        )
        if not self.inline:
            return lanes
        return quote_expression(
            f"A if ({TEST} := CONDITION) is True else B if {TEST} is False else LANES",
            node,
            CONDITION=self.test(node.test),
            A=self.value(node.body),
            B=self.value(node.orelse),
            LANES=_guard_ties(lanes, node.body, node.orelse),
        )

    def _rewrite_chain(self, node: ast.Compare) -> Any:
        operands = [node.left, *node.comparators]
        if all(isinstance(middle, (ast.Name, ast.Constant)) for middle in operands[1:-1]):
            links = [
                replace_fields(node, left=left, ops=[op], comparators=[right])
                for op, (left, right) in zip(node.ops, pairwise(operands), strict=True)
            ]
            return self.value(ast.copy_location(ast.BoolOp(ast.And(), list(links)), node))
        if contains(operands[2:], TIED_TO_FRAME):
            return map_children(node, self.value)
        # The second operand is computed once, as an argument. Each further link does the same.
        first, second = (quote_expression(f"{PREFIX}_{name}", node) for name in ("left", "right"))
        head = replace_fields(node, left=first, ops=node.ops[:1], comparators=[second])
        rest = replace_fields(node, left=second, ops=node.ops[1:], comparators=operands[2:])
        return quote_expression(
            f"(lambda {first.id}, {second.id}: LINKS)(A, B)",
            node,
            LINKS=self.deferred.value(ast.copy_location(ast.BoolOp(ast.And(), [head, rest]), node)),
            A=self.value(operands[0]),
            B=self.value(operands[1]),
        )


def _guard_ties(call: ast.expr, *operands: ast.expr) -> ast.expr:
    if contains(operands, TIED_TO_FRAME):
        return make_refusal("An operand with ':=', 'yield' or 'await' in it", call)
    return call
