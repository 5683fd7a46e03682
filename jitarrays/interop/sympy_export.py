"""The pending work on an array, as a SymPy expression."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from codegen.ir import memory, ops
from codegen.ir.composite import Composite
from codegen.ir.dtypes import BOOL
from codegen.ir.native import Native
from codegen.ir.node import EXTENT, INDEX, Node, get_literal_value, is_literal
from codegen.ir.subgraphs import inline_calls
from codegen.ir.traversal import postorder
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.containers import is_container, list_flat_arrays, map_children
from jitarrays.arrays.descriptor import COMPLEX, TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category

_SAME_NAME = "sqrt exp log sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erfinv"


@cache
def _get_rules() -> dict[str, Callable[..., Any]]:
    """By the name of the op. Others become undefined functions of that name."""
    import sympy as s

    def trunc(x: Any) -> Any:
        return s.sign(x) * s.floor(s.Abs(x))

    def nearest_even(x: Any) -> Any:
        return s.Piecewise(
            (2 * s.floor(x / 2 + s.S.Half), s.Eq(s.Mod(2 * x, 2), 1)), (s.floor(x + s.S.Half), True)
        )

    return {
        **{name: getattr(s, name) for name in (*_SAME_NAME.split(), "floor", "polygamma")},
        **{name: getattr(operator, name) for name in ("neg", "add", "sub", "mul", "pow")},
        **{"div": operator.truediv, "chain": operator.mul, "fma": lambda a, b, c: a * b + c},
        **{"abs": s.Abs, "copysign": lambda a, b: s.Abs(a) * s.Piecewise((-1, b < 0), (1, True))},
        **{"minimum": s.Min, "maximum": s.Max, "fmin": s.Min, "fmax": s.Max},
        **{"ceil": s.ceiling, "trunc": trunc, "round": nearest_even},
        **{"floor_div": lambda a, b: s.floor(a / b), "trunc_div": lambda a, b: trunc(a / b)},
        **{"mod": s.Mod, "fmod": lambda a, b: a - b * trunc(a / b)},
        **{"eq": s.Eq, "ne": s.Ne, "lt": s.Lt, "le": s.Le},
        **{"rsqrt": lambda x: 1 / s.sqrt(x), "cbrt": lambda x: s.real_root(x, 3)},
        **{"hypot": lambda a, b: s.sqrt(a**2 + b**2), "sech_squared": lambda x: s.sech(x) ** 2},
        **{"exp2": lambda x: 2**x, "expm1": lambda x: s.exp(x) - 1, "log1p": lambda x: s.log(1 + x)},
        **{"log2": lambda x: s.log(x, 2), "log10": lambda x: s.log(x, 10), "lgamma": s.loggamma},
    }


def _number(value: Any) -> Any:
    """Whole numbers are exact, and others have the fewest digits that identify them in their own type."""
    import sympy

    if isinstance(value, complex):
        return _number(value.real) + sympy.I * _number(value.imag)
    if category(type(value)) is not float:
        return sympy.sympify(category(type(value))(value))
    if math.isfinite(value) and abs(value) < 2**53 and float(value).is_integer():
        return sympy.Integer(int(value))
    return sympy.sympify(float(str(value)))


def _convert_node(node: Node, operands: Sequence[Any]) -> Any:
    import sympy

    op, on_masks = node.op, node.args[-1].dtype is BOOL
    if op in ops.SAME_VALUE:
        return operands[0]
    if isinstance(op, Composite):
        return op.body.fold(
            operands, lambda x, args: _convert_node(x, args) if args else _number(get_literal_value(x))
        )
    if op is ops.CAST:
        (x,) = operands
        if node.dtype is BOOL or on_masks:
            return sympy.Piecewise((1, x), (0, True)) if on_masks else sympy.Ne(x, 0)
        return _get_rules()["trunc"](x) if node.dtype.is_integer and node.args[0].dtype.is_float else x
    if op is ops.SELECT:
        mask, a, b = operands
        return sympy.ITE(mask, a, b) if on_masks else sympy.Piecewise((a, mask), (b, True))
    if op is memory.REDUCE:
        name = {ops.ADD: "sum", ops.MUL: "prod"}.get(node.attr[0], f"{node.attr[0]}_of_all")
        return sympy.Function(name)(*operands)
    if isinstance(op, Native):
        return sympy.Function(op.name)(*operands[1:])
    logic = {"not": sympy.Not, "and": sympy.And, "or": sympy.Or, "xor": sympy.Xor, "ne": sympy.Xor}
    rule = (logic | {"eq": sympy.Equivalent} if on_masks else _get_rules()).get(op.name)
    return (rule or sympy.Function(op.name))(*operands)


def _label(node: Node) -> str | None:
    return getattr(node, "label", None)


def _convert_graph(roots: Sequence[Node]) -> dict[Node, Any]:
    import sympy

    def is_input(node: Node) -> bool:
        """A variable is one, unless it only marks a labelled array or a tracked intermediate result."""
        if node.op is ops.VARIABLE:
            return not _label(node.args[0]) and not node.args[0].flags
        is_whole_reduction = node.op is memory.REDUCE and len(node.args) == 1
        return not (
            node.op.arity or node.op in (*ops.SAME_VALUE, ops.CAST, ops.BITCAST) or is_whole_reduction
        )

    def operands(node: Node) -> Sequence[Node]:
        if is_input(node) or (_label(node) and (node not in requested or node.op is ops.VARIABLE)):
            return ()
        return node.args[:1] if node.op in ops.SAME_VALUE else node.args

    inline_calls(roots)
    requested = set(roots)
    order = postorder(roots, operands)
    # A detached array knows of its origin only the buffer that they share.
    names: dict[Any, str | None] = {node.buffer or node: _label(node) for node in order if _label(node)}
    taken = set(names.values())
    unused = (name for i in itertools.count() if (name := f"x{i}") not in taken)
    found: dict[Node, Any] = {}
    for node in order:
        key = node.buffer or node
        if operands(node):
            found[node] = _convert_node(node, [found[arg] for arg in operands(node)])
        elif key not in names and (is_literal(node) or node.op is EXTENT):
            found[node] = _number(node.attr if node.op is EXTENT else get_literal_value(node))
        else:
            if key not in names:
                names[key] = "index" if node.op is INDEX and "index" not in taken else next(unused)
            found[node] = sympy.Symbol(_label(node) or names[key])
    return found


@operation
def to_sympy(array: Any, /) -> Any:
    """The expression that each element has yet to be computed by; a matrix for a vector or a matrix.

    Labelled arrays are symbols of that name. Other inputs, gathers and loops become `x0`, `x1` and so on.
    """
    import sympy

    found = _convert_graph([leaf.node for leaf in list_flat_arrays(array)])

    def converted(value: Any) -> Any:
        if isinstance(value, Flat):
            return found[value.node]
        if is_container(value):
            return map_children(converted, value)
        if category(type(value)):
            return _number(value)
        if not isinstance(value, ArrayBase):
            raise OperandError(
                f"Expected an array or a container of arrays, not a {get_type_name(type(value))}."
            )
        if value.descriptor.kind is TENSOR:
            return converted(value.array)
        components = list(map(converted, value.components))
        if value.descriptor.kind is COMPLEX:
            return components[0] + sympy.I * components[1]
        if len(value.descriptor.shape) > 2:
            return sympy.Array(components)
        return sympy.Matrix([list(row) for row in components] if value.descriptor.shape[1:] else components)

    return converted(array)
