"""Fit the polynomials of the elementary functions, and write `codegen/lowering/functions/coefficients.py`.

Run `python benchmarks/fit_polynomials.py [NAME ...]`; with names, only those are fitted again.
"""

from __future__ import annotations

import itertools
import runpy
import sys
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

TARGET = Path(__file__).parents[1] / "codegen/lowering/functions/coefficients.py"
GRID = 300
mp.mp.dps = 60

Function = Callable[[Any], Any]


class Fit(NamedTuple):
    """A polynomial in `x - centre` that minimises the largest of `weight(x) * |p - function(x)|`."""

    function: Function
    weight: Function
    low: float
    high: float
    terms: int
    centre: float = 0


def remez(points: list[Any], values: list[Any], weights: list[Any], powers: range) -> list[Any]:
    """The minimax coefficients of `powers` on a grid, by Remez's exchange."""
    count = len(powers) + 1
    # Without the lowest powers, the error cannot change sign at 0, but its quotient by them can.
    signs = [mp.sign(x) ** powers[0] for x in points]
    chosen = [round((i + 0.5) * (len(points) - 1) / count) for i in range(count)]
    for _ in range(30):
        rows = [
            [points[i] ** k for k in powers] + [(-1) ** j * signs[i] / weights[i]]
            for j, i in enumerate(chosen)
        ]
        *solution, level = mp.lu_solve(mp.matrix(rows), mp.matrix([values[i] for i in chosen]))
        errors = [
            (mp.polyval(solution[::-1], x) * x ** powers[0] - value) * weight * sign
            for x, value, weight, sign in zip(points, values, weights, signs, strict=True)
        ]
        sizes = [abs(error) for error in errors]
        large = [i for i, size in enumerate(sizes) if size > 0.999 * abs(level)]
        runs = itertools.groupby(large, [error > 0 for error in errors].__getitem__)
        chosen = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(chosen) > count:
            chosen.pop(0 if sizes[chosen[0]] < sizes[chosen[-1]] else -1)
        if len(chosen) < count or max(sizes) < 1.02 * abs(level):
            break
    return solution


def solve(fit: Fit, scalar: type) -> tuple[tuple[float, ...], float]:
    """The coefficients as `scalar`, and their error. Each one makes up for the rounding of those before."""
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    grid = [middle - radius * mp.cospi(mp.mpf(i + 0.5) / GRID) for i in range(GRID)]
    values, weights = [fit.function(x) for x in grid], [abs(fit.weight(x)) for x in grid]
    points = [x - fit.centre for x in grid]
    coefficients: list[float] = []
    for power in range(fit.terms):
        if power < 6:  # the rounding of later ones hardly matters
            rest = remez(points, values, weights, range(power, fit.terms))
        coefficients.append(float(scalar(float(rest.pop(0)))))
        values = [value - coefficients[-1] * x**power for x, value in zip(points, values, strict=True)]
    return tuple(coefficients), float(max(abs(v * w) for v, w in zip(values, weights, strict=True)))


def series(function: Function, known: Function, factor: Function, *domain: Any) -> Fit:
    """`function = known + factor * polynomial`, for the least relative error."""
    return Fit(lambda x: (function(x) - known(x)) / factor(x), lambda x: factor(x) / function(x), *domain)


def in_square(function: Function, known: Function, power: int, high: float, terms: int) -> Fit:
    """`function(x) = known(x) + x**power * polynomial(x**2)` up to `high`."""
    root = mp.sqrt
    return series(
        lambda s: function(root(s)), lambda s: known(root(s)), lambda s: root(s) ** power, 0, high**2, terms
    )


def odd(function: Function, high: float, terms: int) -> Fit:
    """`function(x) = x + x**3 * polynomial(x**2)`."""
    return in_square(function, lambda x: x, 3, high, terms)


def fits(single: bool) -> dict[str, Fit]:
    """What to fit for float32 or for float64. The code that uses each one explains its form."""

    def by(for_single: Any, for_double: Any) -> Any:
        return for_single if single else for_double

    def one(x: Any) -> int:
        return 1

    def same(x: Any) -> Any:
        return x

    def sine(x: Any) -> Any:  # in float32 a shade low at its peak, so that it rounds to 1 and never past it
        return mp.sin(x) * (1 - by(0.2 * 2.0**-24, 0) * (2 * x / mp.pi) ** 4)

    def scaled_erfc(q: Any) -> Any:
        x = 3 * q / (1 - q)
        return (1 + 2 * x) * mp.erfc(x) * mp.exp(x * x)

    def erfinv_ratio(w: Any) -> Any:
        x = mp.sqrt(-mp.expm1(-w))
        return mp.erfinv(x) / x

    def stirling(s: Any) -> Any:
        x = 1 / mp.sqrt(s)
        return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x

    def log_ratio(u: Any) -> Any:
        return 2 * mp.atanh(u / 2)

    def relative(function: Function, *domain: Any) -> Fit:
        return Fit(function, lambda x: 1 / function(x), *domain)

    half = 0.3467  # of log(2), and a margin
    return {
        "EXP": series(mp.exp, one, same, -half, half, by(5, 11)),
        "EXP2": series(lambda x: 2**x, one, same, -0.5001, 0.5001, by(5, 11)),
        "EXPM1": series(mp.expm1, same, lambda x: x * x, -half, half, by(5, 10)),
        "SINH": odd(mp.sinh, half, by(2, 5)),
        "COSH": in_square(mp.cosh, one, 2, half, by(3, 5)),
        "LOG": by(series(mp.log1p, same, lambda x: x * x, -0.25, 0.5, 8), odd(log_ratio, 0.4, 7)),
        "LOG_PAIR": in_square(log_ratio, lambda u: u + u**3 / 12, 5, 0.4, by(3, 8)),
        "LOG2_PIECE": series(
            lambda r: mp.log(1 + r, 2), lambda r: r / mp.ln2, lambda r: r * r, -0.03, 0.03, 4
        ),
        "SIN": odd(sine, by(1.577, 1.571), by(4, 8)),
        "COT": in_square(lambda x: x * mp.cot(x), one, 2, by(0.792, 0.786), by(4, 9)),
        "ASIN": odd(mp.asin, 0.5, by(5, 12)),
        "ATAN": odd(mp.atan, 1, by(8, 20)),
        "RECIPROCAL_CBRT": relative(lambda x: 1 / mp.cbrt(x), 0.375, 3, 6),
        "ERF_SMALL": in_square(mp.erf, same, 1, 1, by(6, 12)),
        "ERF_LARGE": Fit(lambda x: mp.log(mp.erfc(x), 2), mp.erfc, 1, by(4, 6), by(6, 17), 1),
        "ERFC": series(scaled_erfc, one, same, 0, by(0.772, 0.902), by(9, 22), 0.375),
        "ERFINV_CENTRE": relative(erfinv_ratio, 0, 4, by(9, 20), 1),
        "ERFINV_TAIL": relative(lambda r: erfinv_ratio(r * r), 2, by(4, 6.01), by(10, 34), by(3, 3.5)),
        "LGAMMA": series(
            lambda t: mp.loggamma(2 + t), lambda t: 0, lambda t: t * t + t, -0.75, 0.25, by(9, 20)
        ),
        "STIRLING": Fit(stirling, lambda s: mp.sqrt(s) / 4, 0, 1 / 6.25**2, by(2, 6)),
    }


def erf_pieces() -> list[tuple[float, ...]]:
    """Quartics around 0, 1/8, 2/8, ..., as one row for each power. They begin at 0 and end at 1 exactly."""
    first, _ = solve(series(mp.erf, lambda x: 0, lambda x: x, 0, 1 / 16, 4), np.float32)
    inner = [Fit(mp.erf, lambda x: 1, (k - 0.5) / 8, (k + 0.5) / 8, 5, k / 8) for k in range(1, 31)]
    return list(zip((0, *first), *(solve(fit, np.float32)[0] for fit in inner), (1, 0, 0, 0, 0), strict=True))


def log2_pieces() -> list[tuple[float, ...]]:
    """For the multiples of 1/32 from 0.75 to 1.5: short reciprocals, and minus their logs in two parts.

    A reciprocal is so short that `m * reciprocal - 1` is exact, as is the first part plus an exponent.
    """
    columns = []
    for k in (*range(32, 49), *[32] * 7, *range(24, 32)):
        unit = 32 if k < 32 else 64
        reciprocal = round(unit * 32 / k) / unit
        high = round(-mp.log(reciprocal, 2) * 2**16) / 2**16
        columns.append((reciprocal, high, float(-mp.log(reciprocal, 2) - high)))
    return list(zip(*columns, strict=True))


def row(prefix: str, values: Sequence[float], scalar: type) -> list[str]:
    """The source lines of a tuple."""
    text = ", ".join(str(scalar(value)) for value in values)
    return textwrap.wrap(f"    {prefix}({text}),", 110, subsequent_indent=" " * (5 + len(prefix)))


def main(names: list[str]) -> None:
    """Fit, print each error in units of the rounding error, and write the module."""
    previous = runpy.run_path(str(TARGET)) if names else {}
    lines = [
        '"""Polynomials by float width, lowest power first. Written by `benchmarks/fit_polynomials.py`."""',
        "\n# fmt: off",
    ]
    for name in fits(True):
        lines.append(f"{name} = {{")
        for bits, scalar in ((32, np.float32), (64, np.float64)):
            if names and name not in names:
                coefficients = previous[name][bits]
            else:
                coefficients, error = solve(fits(bits == 32)[name], scalar)
                print(f"{name:16} float{bits} {error / np.finfo(scalar).epsneg:8.3f}", flush=True)
            lines += row(f"{bits}: ", coefficients, scalar)
        lines.append("}")
    for name, rows in (("ERF_PIECES", erf_pieces()), ("LOG2_PIECES", log2_pieces())):
        lines += [f"{name} = (", *(line for values in rows for line in row("", values, np.float32)), ")"]
    TARGET.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
