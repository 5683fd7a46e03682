"""Gamma, beta and Poisson variates. Each element has a 64-bit key, and draws from it in a per-lane loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from codegen.ir import loops
from codegen.ir.dtypes import FLOAT64, UINT32
from codegen.ir.elementary import EXP, LGAMMA, LOG, LOG1P
from codegen.ir.node import Node, common_size, constant
from codegen.ir.ops import ABS, FLOOR, SELECT, SQRT, detach
from codegen.linalg.differentiation import attach_rule
from codegen.linalg.matrices import Unrolled
from codegen.linalg.numbers import Number
from codegen.special.gamma_functions import compute_quantile_slope
from codegen.special.information import compute_sigmoid
from jitarrays.random import philox, variates

MAX_POISSON_RATE = 1e18
_INVERSION_LIMIT = 10  # of the Poisson rate
_NORMAL_LIMIT = 1e10  # above this rate, the acceptance test would be less accurate than a normal variate


def _hash_attempt(key: Node, stream: int, attempt: Node | None = None) -> Sequence[Node]:
    zero = constant(UINT32, 0)
    return philox.hash_counter(
        variates.split_word(key), [attempt or zero, constant(UINT32, stream), zero, zero]
    )


def _draw_uniform(key: Node, stream: int, attempt: Node | None = None) -> list[Node]:
    """Two numbers in (0, 1]."""
    return [1 - x for x in philox.to_uniform(_hash_attempt(key, stream, attempt), FLOAT64)]


def _repeat_until_accepted(propose: Callable[[Node], tuple[Node, Node]], active: Node, size: int) -> Node:
    """The first candidate for which `propose(attempt)` gives true, in the `active` lanes."""

    def run_attempt(state: Sequence[Node]) -> list[Node]:
        is_accepted, candidate = propose(state[1])
        return [~is_accepted, state[1] + 1, candidate]

    initial = [active, constant(UINT32, 0), constant(FLOAT64, 1)]
    return detach(loops.build_loop(initial, ["lanes"] * 3, size, run_attempt)[2])


def _draw_log_gamma(key: Node, concentration: Node, stream: int = 0) -> Node:
    """The logarithm of a gamma variate, by Marsaglia and Tsang's method, with implicit derivatives."""
    is_boosted = concentration < 1
    boosted = SELECT(is_boosted, concentration + 1, concentration)
    offset = detach(boosted) - 1 / 3
    scale = 1 / SQRT(9 * offset)

    def propose(attempt: Node) -> tuple[Node, Node]:
        words = _hash_attempt(key, stream, attempt)
        normal, uniform = (
            variates.to_normal_pair(words[0], words[1], FLOAT64)[0],
            variates.to_uniform(words[2], FLOAT64),
        )
        t = scale * normal
        growth = t * (3 + t * (3 + t))  # (1 + t)**3 - 1
        is_accepted = (t > -1) & (LOG(1 - uniform) < 0.5 * normal * normal + offset * (3 * LOG1P(t) - growth))
        return is_accepted, offset * (1 + t) * (1 + t) * (1 + t)

    def push_forward(operands: Any, results: Any, tangents: Any) -> list[Any]:
        slope = compute_quantile_slope(operands[0][0, 0].re, results[0][0, 0].re)
        return [tangents[0].map(lambda tangent: tangent * slope)]

    value = _repeat_until_accepted(
        propose, (offset > 0) & (offset < math.inf), common_size((key, offset), "gamma")
    )
    operand, result = ([Unrolled([Number(node)], (1, 1), FLOAT64)] for node in (boosted, value))
    value = attach_rule(operand, result, push_forward)[0][0, 0].re
    return LOG(value) + SELECT(is_boosted, LOG(_draw_uniform(key, stream + 1)[0]) / concentration, 0)


def draw_gamma(key: Node, concentration: Node) -> Node:
    """A gamma variate of scale 1."""
    return EXP(_draw_log_gamma(key, concentration))


def draw_beta(key: Node, a: Node, b: Node) -> Node:
    """A beta variate, from logarithms, since both gamma variates may underflow."""
    return compute_sigmoid(_draw_log_gamma(key, a) - _draw_log_gamma(key, b, 2))


def draw_poisson(key: Node, rate: Node) -> Node:
    """A Poisson variate: by inversion for a small rate, and else by Hoermann's transformed rejection."""
    rate, size = detach(rate), common_size((key, rate), "poisson")
    is_small = rate < _INVERSION_LIMIT

    def subtract_term(state: Sequence[Node]) -> list[Node]:
        _, count, term, remainder = state
        term = term * rate / (count + 1)
        return [(remainder > term) & (term > 0), count + 1, term, remainder - term]

    first = EXP(-rate)
    remainder = _draw_uniform(key, 0)[0] - first
    initial = [is_small & (remainder > 0), constant(FLOAT64, 0), first, remainder]
    inverted = detach(loops.build_loop(initial, ["lanes"] * 4, size, subtract_term)[1])

    b = 0.931 + 2.53 * SQRT(rate)
    a, inverse_alpha, log_rate = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4), LOG(rate)

    def propose(attempt: Node) -> tuple[Node, Node]:
        u, v = _draw_uniform(key, 1, attempt)
        margin = 0.5 - ABS(u - 0.5)
        count = FLOOR((2 * a / margin + b) * (u - 0.5) + rate + 0.43)
        height = LOG(v * inverse_alpha / (a / (margin * margin) + b))
        return (count >= 0) & (height <= count * log_rate - rate - LGAMMA(count + 1)), count

    rejected = _repeat_until_accepted(propose, ~is_small & (rate <= _NORMAL_LIMIT), size)
    normal = variates.to_normal(_hash_attempt(key, 0)[3], FLOAT64)
    approximate = FLOOR(rate + SQRT(rate) * normal + 0.5)
    return SELECT(is_small, inverted, SELECT(rate <= _NORMAL_LIMIT, rejected, approximate))
