"""The complex elementary functions with the signed zeros, infinities and NaNs that the standard specifies.

Each correction takes the parts `x` and `y` of the argument and `u` and `v` of the plain formula's result.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

from codegen.ir import ops
from codegen.ir.elementary import ATAN2
from codegen.ir.node import TRACKED, Node
from codegen.ir.ops import ABS, COPYSIGN, EQ, FLOATS, NE, SELECT
from jitarrays.arrays.descriptor import COMPLEX
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.parts import apply_to_parts
from jitarrays.geometry import formulas
from jitarrays.geometry.formulas import Formula, Pair

Correction = Callable[[Node, Node, Node, Node], Pair]


def _is_infinite(x: Node) -> Node:
    return EQ(ABS(x), math.inf)


def _is_not_finite(x: Node) -> Node:
    return ~(ABS(x) < math.inf)


def _correct_exp(x: Node, y: Node, u: Node, v: Node, lower_limit: float = 0) -> Pair:
    is_limit = _is_infinite(x) & _is_not_finite(y)
    u = SELECT(is_limit, SELECT(x < 0, lower_limit, x), u)
    return u, SELECT(EQ(y, 0) | (is_limit & (x < 0)), COPYSIGN(0, y), v)


def _correct_expm1(x: Node, y: Node, u: Node, v: Node) -> Pair:
    return _correct_exp(x, y, SELECT(EQ(u, 0), 0, u), v, lower_limit=-1)


def _correct_sinh(x: Node, y: Node, u: Node, v: Node) -> Pair:
    return SELECT((EQ(x, 0) | _is_infinite(x)) & _is_not_finite(y), x, u), SELECT(EQ(y, 0), y, v)


def _correct_cosh(x: Node, y: Node, u: Node, v: Node) -> Pair:
    v = SELECT(EQ(y, 0), y * COPYSIGN(1, x), SELECT(EQ(x, 0) & _is_not_finite(y), x, v))
    return SELECT(_is_infinite(x) & _is_not_finite(y), math.inf, u), v


def _correct_tanh(x: Node, y: Node, u: Node, v: Node) -> Pair:
    u = SELECT(_is_infinite(x), COPYSIGN(1, x), SELECT(EQ(x, 0), x, u))
    return u, SELECT(EQ(y, 0) | (_is_infinite(x) & _is_not_finite(y)), COPYSIGN(0, y), v)


def _correct_sqrt(x: Node, y: Node, u: Node, v: Node) -> Pair:
    is_nan = NE(y, y)
    u = SELECT(_is_infinite(y), math.inf, SELECT(is_nan & (x < 0), y, u))
    return u, SELECT(_is_infinite(y) | (is_nan & (x > 0)), y, v)


def _correct_acosh(x: Node, y: Node, u: Node, v: Node) -> Pair:
    is_infinite = _is_infinite(x) | _is_infinite(y)
    v = SELECT(EQ(x, 0) & NE(y, y), math.pi / 2, v)
    return SELECT(is_infinite, math.inf, u), SELECT(is_infinite, ATAN2(y, x), v)


def _correct_acos(x: Node, y: Node, u: Node, v: Node) -> Pair:
    magnitude, angle = _correct_acosh(x, y, v, u)
    return ABS(angle), COPYSIGN(magnitude, -y)


def _correct_asinh(x: Node, y: Node, u: Node, v: Node) -> Pair:
    is_infinite = _is_infinite(x) | _is_infinite(y)
    v = SELECT(is_infinite, ATAN2(y, ABS(x)), v)
    return SELECT(is_infinite, COPYSIGN(math.inf, x), u), SELECT(EQ(y, 0), y, v)


def _correct_atanh(x: Node, y: Node, u: Node, v: Node) -> Pair:
    is_infinite = _is_infinite(x) | _is_infinite(y)
    v = SELECT(is_infinite & EQ(y, y), COPYSIGN(math.pi / 2, y), v)
    return SELECT(is_infinite | EQ(x, 0), COPYSIGN(0, x), u), v


def _swap_parts(correct: Correction) -> Correction:
    """The correction of `-i f(iz)`, from that of an odd function `f`."""
    return lambda x, y, u, v: correct(y, x, v, u)[::-1]


_CORRECTIONS: dict[str, Correction] = {
    **{"exp": _correct_exp, "expm1": _correct_expm1, "sqrt": _correct_sqrt},
    **{"sinh": _correct_sinh, "cosh": _correct_cosh, "tanh": _correct_tanh},
    **{"sin": _swap_parts(_correct_sinh), "tan": _swap_parts(_correct_tanh)},
    "cos": lambda x, y, u, v: _correct_cosh(-y, x, u, v),
    **{"asinh": _correct_asinh, "acosh": _correct_acosh, "atanh": _correct_atanh},
    **{"asin": _swap_parts(_correct_asinh), "acos": _correct_acos, "atan": _swap_parts(_correct_atanh)},
}


def _apply_corrected(formula: Formula, correct: Correction, x: Node, y: Node) -> list[Node]:
    """The corrected values, with the derivatives of the plain `formula`."""
    plain = formula(x, y)
    pairs = zip(correct(*map(ops.detach, (x, y, *plain))), plain, strict=True)
    return [ops.reroute(value, part) if part.flags & TRACKED else value for value, part in pairs]


def _make_function(name: str) -> Elementwise:
    function = Elementwise(name, "", ops.make_distinct, FLOATS)  # its real formula never runs
    formula = partial(_apply_corrected, getattr(formulas, name), _CORRECTIONS[name])
    function.override(COMPLEX)(partial(apply_to_parts, formula))
    return function


# By the name of NumPy's ufunc.
COMPLEX_FUNCTIONS = {
    f"arc{name[1:]}" if name[0] == "a" else name: _make_function(name) for name in _CORRECTIONS
}
