"""Microseconds to trace common operations, beside Dr.Jit if it is installed.

    python benchmarks/tracing.py [substring of an expression ...]

Each figure is the minimum over many short runs. Nothing is evaluated.
"""

from __future__ import annotations

import gc
import importlib
import importlib.util
import statistics
import sys
import time
import timeit
from typing import Any

import numpy as np

EXPRESSIONS = """
x * y; x * 2.5; 1 - x; -x; x < y; x ** 2; i + 1; i >> 3; mask & mask; ~mask; x + i; x + plain
t = Float(x); t += y
dr.sqrt(x); dr.maximum(x, 0); dr.fma(x, y, x); dr.select(mask, x, y); dr.clip(x, 0, 1); dr.lerp(x, y, 0.5)
dr.safe_sqrt(x); dr.square(x); dr.rcp(x); dr.sincos(x); dr.detach(x); t = Float(x); t[mask] = y
Float(1); Float(i); dr.zeros(Float, 9); dr.full(Float, 2.5, 9); dr.arange(UInt32, 9); dr.zeros(Array3f, 9)
Array3f(x, y, x); Array3f(0.5, 1, 2); Array3f([0.5, 1.5, 2.5]); Array3f(x); Array3f(u); u.x; u[1]; u.xy
u + v; u * (1, 2, 3); u * x; x + u; u * 2.5; -u; dr.abs(u); dr.maximum(u, 0); dr.select(mask, u, v)
dr.lerp(u, v, x); t = Array3f(u); t += v; t = Array3f(u); t[mask] = v
dr.detach(u); dr.max(u); dr.sum(u); dr.any(u < v)
dr.dot(u, v); dr.squared_norm(u); dr.norm(u); dr.normalize(u); dr.cross(u, v)
m @ u; m @ m; m * x; m.T; m[1, 2]; dr.det(m); dr.rcp(m); Matrix3f(u, v, u)
z * w; z / w; z * x; z + x; dr.sqrt(z); dr.exp(z); dr.abs(z); dr.conj(z); Complex2f(x, y); q * q
dr.gather(Float, x, i); dr.gather(Float, x, i, mask); dr.gather(Array3f, u, i); dr.gather(Array3f, x, i)
t = Float(x); dr.scatter_add(t, y, i); t = Array3f(u); dr.scatter(t, v, i); local[i]
local[i] = plain; rng.next_float32()
"""
RUN_COUNT, CALLS_PER_RUN = 25, 40
GRAPH_OPERATIONS = 10_000


def list_statements() -> list[str]:
    """The statements to time. One that defines `t` belongs to the statement after it."""
    parts = iter(EXPRESSIONS.strip().replace("\n", "; ").split("; "))
    return [f"{part}; {next(parts)}" if part.startswith("t = ") else part for part in parts]


def make_operands(library: str, tracked: bool) -> dict[str, Any]:
    """The names that the statements use."""
    dr = importlib.import_module(library)
    variant = importlib.import_module(f"{library}.llvm" + ".ad" * tracked)
    names = {name: getattr(variant, name) for name in ("Float", "UInt32", "Array3f", "Matrix3f", "Complex2f")}
    random = np.random.default_rng(0)

    def make_array(cls: Any, *shape: int) -> Any:
        array = cls(random.random((*shape, 24), np.float32))
        if tracked:
            dr.enable_grad(array)
        return array

    names |= {name: make_array(variant.Float) for name in "xy"}
    names |= {name: make_array(variant.Array3f, 3) for name in "uv"}
    names |= {name: variant.Complex2f(make_array(variant.Array2f, 2)) for name in "zw"}
    return names | {
        "dr": dr,
        "m": make_array(variant.Matrix3f, 3, 3),
        "q": make_array(variant.Quaternion4f, 4),
        "i": variant.UInt32(np.arange(24, dtype=np.uint32) % 8),
        "mask": variant.Bool(random.random(24) < 0.5),
        "plain": dr.llvm.Float(random.random(24, np.float32)),
        "local": dr.alloc_local(dr.llvm.Float, 8, dr.zeros(dr.llvm.Float, 24)),
        "rng": variant.PCG32(24),
    }


def time_statement(statement: str, namespaces: list[dict[str, Any]]) -> list[float]:
    """Microseconds for each call, in each namespace. The runs alternate, so that all meet the same load."""
    timers = [timeit.Timer(statement, globals=names) for names in namespaces]
    runs = [[timer.timeit(CALLS_PER_RUN) for timer in timers] for _ in range(RUN_COUNT)]
    return [min(seconds) / CALLS_PER_RUN * 1e6 for seconds in zip(*runs, strict=True)]


def time_graph(names: dict[str, Any], collect: bool) -> float:
    """Milliseconds to trace a chain of vector operations, with or without the cyclic garbage collector."""
    (gc.enable if collect else gc.disable)()
    start, total = time.process_time(), names["u"]
    for _ in range(GRAPH_OPERATIONS):
        total = total + names["v"]
    elapsed = time.process_time() - start
    gc.enable()
    return elapsed * 1e3


def main(filters: list[str]) -> None:
    """Print the table."""
    libraries = ["jitarrays", *(["drjit"] if importlib.util.find_spec("drjit") else [])]
    namespaces = [make_operands(library, tracked) for tracked in (False, True) for library in libraries]
    titles = [f"{library}{suffix}" for suffix in ("", ", tracked") for library in libraries]
    print(f"| Statement | {' | '.join(titles)} |\n|---|{'---|' * len(titles)}")
    rows = []
    for statement in list_statements():
        if not filters or any(text in statement for text in filters):
            rows.append(time_statement(statement, namespaces))
            print(f"| `{statement}` | {' | '.join(f'{value:.2f}' for value in rows[-1])} |")
    means = [f"{statistics.geometric_mean(column):.2f}" for column in zip(*rows, strict=True)]
    print(f"| Geometric mean | {' | '.join(means)} |\n")
    for names, title in zip(namespaces[:: len(libraries)], ("plain", "tracked"), strict=True):
        enabled, disabled = (min(time_graph(names, collect) for _ in range(7)) for collect in (True, False))
        print(f"{3 * GRAPH_OPERATIONS} {title} nodes: {enabled:.1f} ms, and {disabled:.1f} ms without gc")


if __name__ == "__main__":
    main(sys.argv[1:])
