"""A large SymPy expression on a million points: `from_sympy` against `lambdify` on NumPy.

Run it with `python -m benchmarks.sympy_expression`. Each time is the best of several calls, and ours includes
tracing. The first call, which also compiles, is shown apart.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

import jitarrays as dr

POINTS = 1_000_000


def build_expression() -> tuple[tuple[Any, ...], Any]:
    """The Laplacian of a damped wave around a source."""
    x, y, z = symbols = sp.symbols("x y z")
    radius = sp.sqrt(x**2 + y**2 + z**2 + 1)
    wave = sp.exp(-radius / 3) * sp.sin(4 * radius + x * y) / radius + sp.tanh(x * z) * sp.log(2 + y**2)
    return symbols, sum(wave.diff(symbol, 2) for symbol in symbols)


def measure_milliseconds(run: Callable[[], Any], repeats: int) -> float:
    """The best time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        run()
        dr.sync_thread()  # `eval` may return while a kernel still runs
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def compare_precision(cls: Any) -> None:
    """Print the line of one precision."""
    symbols, formula = build_expression()
    data = np.random.default_rng(0).uniform(-2, 2, (3, POINTS)).astype(cls.dtype.numpy)
    arrays, ours = [cls(row) for row in data], dr.from_sympy(symbols, formula)
    plain, shared = (sp.lambdify(symbols, formula, "numpy", cse=cse) for cse in (False, True))

    first = measure_milliseconds(lambda: dr.eval(ours(*arrays)), 1)
    fused = measure_milliseconds(lambda: dr.eval(ours(*arrays)), 9)
    rivals = [measure_milliseconds(lambda f=f: f(*data), 3) for f in (plain, shared)]
    error = np.abs(ours(*arrays).numpy() - shared(*data.astype(np.float64))).max()
    columns = [f"{ms:.0f} ms ({ms / fused:.1f}x)" for ms in rivals]
    print(f"| {cls.dtype} | {fused:.1f} ms | {first:.0f} ms | {columns[0]} | {columns[1]} | {error:.0e} |")


if __name__ == "__main__":
    print(f"{sp.count_ops(build_expression()[1])} operations, {POINTS} points, {dr.thread_count()} threads\n")
    print("| Type | `from_sympy` | First call | `lambdify` | `lambdify(cse=True)` | Largest error |")
    print("|---|---|---|---|---|---|")
    compare_precision(dr.llvm.Float)
    compare_precision(dr.llvm.Float64)
