"""Bessel functions of the orders 0 and 1."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from codegen.ir.elementary import COS, EXP, SIN
from codegen.ir.node import Node
from codegen.ir.ops import ABS, SELECT, SQRT
from codegen.special.series import evaluate_polynomial, interpolate

_BOUNDARY = 8  # between the series in x and those in 1 / x


def _split_argument(x: Node) -> tuple[Node, Node, Node]:
    """Where `x` is small, `x` there, and its magnitude elsewhere."""
    is_small = ABS(x) <= _BOUNDARY
    return is_small, SELECT(is_small, x, 0), SELECT(is_small, _BOUNDARY, ABS(x))


def _sample_modified(special: Any, t: Any, order: int) -> Any:
    return np.sqrt(_BOUNDARY / t) * (special.i1e if order else special.i0e)(_BOUNDARY / t)


def compute_modified(order: int, is_scaled: bool, x: Node) -> Node:
    """I of `order`, times `exp(-abs(x))` if it `is_scaled`."""
    is_small, small, large = _split_argument(x)
    term_count = 15 if x.dtype.bits < 64 else 23
    terms = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(term_count)]
    near = evaluate_polynomial(terms, small * small * 0.25)
    far = interpolate(_sample_modified, _BOUNDARY / large, order) / SQRT(large)
    if is_scaled:
        near *= EXP(-ABS(small))
    else:
        root = EXP(large * 0.5)  # the result overflows later than the exponential does
        far = SELECT(large < math.inf, far * root * root, large)
    return (
        SELECT(is_small, near * small * 0.5, SELECT(x < 0, -far, far))
        if order
        else SELECT(is_small, near, far)
    )


def _sample_near(special: Any, t: Any, order: int) -> Any:
    x = _BOUNDARY * np.sqrt(t)
    return special.jv(order, x) / x**order


def _sample_far(special: Any, t: Any, order: int, part: str) -> Any:
    return getattr(np.sqrt(_BOUNDARY / t) * special.hankel1e(order, _BOUNDARY / t), part)


def compute_first_kind(order: int, x: Node) -> Node:
    """J of `order`. For large arguments it is the real part of a smooth envelope times `exp(1j * x)`."""
    is_small, small, large = _split_argument(x)
    near = interpolate(_sample_near, small * small * _BOUNDARY**-2, order)
    real, imag = (interpolate(_sample_far, _BOUNDARY / large, order, part) for part in ("real", "imag"))
    far = (real * COS(large) - imag * SIN(large)) / SQRT(large)
    return SELECT(is_small, near * small, SELECT(x < 0, -far, far)) if order else SELECT(is_small, near, far)
