"""Measure the largest error of each elementary function, in units in the last place (ULP).

Run `python -m benchmarks.accuracy [NAME ...]`. It prints the table of `docs/accuracy.md`.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import mpmath
import numpy as np
import scipy.special
from numpy.typing import NDArray

from codegen.ir import elementary
from codegen.ir.dtypes import DTYPES, FLOAT32, FLOAT64, UINT32
from codegen.ir.memory import reduce
from codegen.ir.node import Node, Op, index, make_buffer_node, scalar
from codegen.ir.ops import ABS, EQ, FMIN, MAXIMUM, NE, SELECT, bitcast, cast
from codegen.llvm.backend import CPU
from codegen.llvm.target import get_host_target
from codegen.lowering.functions.arithmetic import get_binade, limit_below
from codegen.runtime.evaluate import clear_plans, evaluate

Array = NDArray[Any]


class Case(NamedTuple):
    """Where a function is interesting, and who knows its value."""

    low: float
    high: float
    exact: Callable[..., Array]  # for float64 and, unless there is `precise`, for long double
    precise: Callable[[Any], Any] | None = None  # from mpmath


def _precise_erfc(x: Any) -> Any:
    return mpmath.erfc(max(min(x, 40), -40))


CASES = {
    elementary.RSQRT: Case(0, 4, lambda x: 1 / np.sqrt(x)),
    elementary.CBRT: Case(-8, 8, np.cbrt),
    elementary.HYPOT: Case(-4, 4, np.hypot),
    elementary.POW: Case(-4, 4, np.power),
    elementary.EXP: Case(-750, 750, np.exp),
    elementary.EXP2: Case(-1100, 1100, np.exp2),
    elementary.EXPM1: Case(-750, 750, np.expm1),
    elementary.LOG: Case(0, 4, np.log),
    elementary.LOG2: Case(0, 4, np.log2),
    elementary.LOG10: Case(0, 4, np.log10),
    elementary.LOG1P: Case(-1, 4, np.log1p),
    elementary.SIN: Case(-2e5, 2e5, np.sin),
    elementary.COS: Case(-2e5, 2e5, np.cos),
    elementary.TAN: Case(-2e5, 2e5, np.tan),
    elementary.ASIN: Case(-1, 1, np.arcsin),
    elementary.ACOS: Case(-1, 1, np.arccos),
    elementary.ATAN: Case(-4, 4, np.arctan),
    elementary.ATAN2: Case(-4, 4, np.arctan2),
    elementary.SINH: Case(-750, 750, np.sinh),
    elementary.COSH: Case(-750, 750, np.cosh),
    elementary.TANH: Case(-20, 20, np.tanh),
    elementary.SECH_SQUARED: Case(-400, 400, lambda x: np.cosh(x) ** -2),
    elementary.ASINH: Case(-4, 4, np.arcsinh),
    elementary.ACOSH: Case(1, 4, np.arccosh),
    elementary.ATANH: Case(-1, 1, np.arctanh),
    elementary.ERF: Case(-7, 7, scipy.special.erf, mpmath.erf),
    elementary.ERFC: Case(-7, 28, scipy.special.erfc, _precise_erfc),
    elementary.ERFINV: Case(-1, 1, scipy.special.erfinv, mpmath.erfinv),
    elementary.LGAMMA: Case(-1, 20, scipy.special.gammaln, lambda x: mpmath.loggamma(x).real),
}


# Settings of NUMBA_CPU_NAME and NUMBA_CPU_FEATURES, each with forms of the functions of its own.
PROCESSORS = {
    "avx512": ("x86-64-v4", "+avx512f,+avx2,+fma,+f16c"),
    "avx2": ("x86-64-v3", "+avx2,+fma,+f16c"),
    "generic": ("generic", ""),
}


def list_available_processors() -> list[str]:
    """Those whose code this machine can run."""
    return [
        name
        for name, (_, needs) in PROCESSORS.items()
        if all(map(get_host_target().has, re.findall(r"\w+", needs)))
    ]


@contextmanager
def compiling_for(processor: str) -> Iterator[None]:
    """Change Numba's settings in this process."""
    cpu, features = PROCESSORS[processor]
    try:
        with mock.patch.dict(os.environ, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features):
            get_host_target.cache_clear()
            clear_plans()
            yield
    finally:
        get_host_target.cache_clear()
        clear_plans()


def compute(build: Callable[..., Node], *operands: Array) -> Array:
    """Run `build` in a kernel."""
    node = build(*(make_buffer_node(CPU.upload(x, DTYPES[x.dtype.name])) for x in operands))
    evaluate([node], CPU)
    return np.array(CPU.download(node.buffer))


def draw_floats(rng: np.random.Generator, dtype: Any, count: int) -> Array:
    """Random bit patterns: every magnitude is as likely as any other."""
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


@np.errstate(all="ignore")
def draw_samples(op: Op, dtype: Any, count: int, seed: int = 0) -> list[Array]:
    """Operands: any bit patterns, the interesting range at all scales and near its ends, and hard cases."""
    rng, case, share, info = np.random.default_rng(seed), CASES[op], count // 5, np.finfo(dtype)

    def operand() -> Array:
        scales = 2.0 ** -rng.uniform(0, 16, share)
        gaps = rng.normal(size=share) * 2.0 ** -rng.uniform(0, info.nmant, share)
        parts = [
            draw_floats(rng, dtype, share),
            rng.uniform(case.low, case.high, share),
            rng.uniform(case.low, case.high, share) * scales,
            rng.uniform(max(case.low, -3), min(case.high, 3), share),
            rng.choice([-1, 0, 1, 2], share) + gaps,
        ]
        if op in (elementary.SIN, elementary.COS, elementary.TAN):
            parts[-1] = np.round(2.0 ** rng.uniform(0, info.nmant, share)) * np.arccos(np.longdouble(0))
        return np.concatenate([part.astype(dtype) for part in parts])

    operands = [operand() for _ in range(op.arity)]
    if op is elementary.POW:  # results of every magnitude, and negative bases
        x, y = operands
        y[::2] = rng.uniform(info.minexp - info.nmant, info.maxexp, x[::2].size) / np.log2(abs(x[::2]))
        y[::4] = np.round(y[::4])
    if op is elementary.LGAMMA:  # it has zeros below -2, where no relative bound holds
        operands[0] = np.where((operands[0] < -2) & (operands[0] > -20), -operands[0], operands[0])
    return operands


@np.errstate(all="ignore")
def compute_exact_values(op: Op, *operands: Array) -> Array:
    """The true results, in a wider type than the operands."""
    case, x = CASES[op], operands[0]
    if x.dtype == np.float32:
        return case.exact(*(v.astype(np.float64) for v in operands))
    if case.precise is None:
        return case.exact(*(v.astype(np.longdouble) for v in operands))
    values = op.reference(x).astype(np.longdouble) if op.reference else x
    with mpmath.workprec(90):
        for i in np.flatnonzero(np.isfinite(values) & np.isfinite(x)):
            values[i] = np.longdouble(str(case.precise(mpmath.mpf(x[i]))) if values[i] else 0)
    return values


@np.errstate(all="ignore")
def measure_ulp_errors(found: Array, exact: Array) -> Array:
    """The errors. A wrong NaN or infinity counts as an infinite one."""
    info, rounded = np.finfo(found.dtype), exact.astype(found.dtype)
    unit = np.ldexp(exact.dtype.type(1), np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    errors = np.nan_to_num(
        abs(found - exact) / np.where(exact == 0, info.smallest_subnormal, unit), nan=np.inf
    )
    same = ~np.isfinite(rounded) & ((found == rounded) | (np.isnan(found) & np.isnan(exact)))
    return np.where(same, 0, errors)


def measure_largest_errors(op: Op, batches: Iterable[list[Array]], processors: Sequence[str]) -> Array:
    """The largest error for each processor."""
    largest = np.zeros(len(processors))
    for operands in batches:
        exact = compute_exact_values(op, *operands)
        for i, processor in enumerate(processors):
            with compiling_for(processor):
                largest[i] = max(largest[i], measure_ulp_errors(compute(op, *operands), exact).max())
    return largest


def measure_exhaustive_error(op: Op) -> float:
    """The largest error over every float32, against our float64 function, which is 2**29 times finer."""
    chunk, largest = 1 << 28, 0.0
    for start in range(0, 1 << 32, chunk):
        x = bitcast(index(chunk) + scalar(UINT32, start), FLOAT32)
        found, exact = op(x), op(cast(x, FLOAT64))
        error = ABS(cast(found, FLOAT64) - exact) / (limit_below(get_binade(exact), 2.0**-126) * 2.0**-23)
        same = EQ(ABS(found), np.inf) & EQ(found, cast(exact, FLOAT32)) | NE(found, found) & NE(exact, exact)
        evaluate([worst := reduce(MAXIMUM, SELECT(same, 0, FMIN(error, np.inf)))], CPU)
        largest = max(largest, CPU.read_element(worst.buffer, 0))
    return largest


def main(names: list[str]) -> None:
    """Print a row for each function."""
    processors = list_available_processors()
    print("| Function | Every float32 | float32 samples | float64 samples |\n|---|---|---|---|")
    for op, case in CASES.items():
        if op.name in names or not names:
            single = (draw_samples(op, np.float32, 2_000_000, seed) for seed in range(5))
            double = [draw_samples(op, np.float64, 20_000 if case.precise else 1_000_000)]
            cells = [f"{measure_exhaustive_error(op):.2f}" if op.arity == 1 else ""]
            cells += [
                f"{measure_largest_errors(op, batches, processors).max():.2f}" for batches in (single, double)
            ]
            print(f"| `{op.name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
