"""The Python time to trace one tensor operation, beside NumPy's time to run it on 8 by 8 elements."""

from __future__ import annotations

import time
import timeit
from typing import Any

import numpy as np

import jitarrays.numpy as xp

EXPRESSIONS = [
    *("a + b", "a + row", "xp.sin(a)", "np.sin(a)", "xp.where(mask, a, 0.0)", "a[1:-1]", "a[indices]"),
    *("a.reshape(-1)", "a.T", "a.sum(0)", "np.sum(a, 0)", "a.var(0)", "a @ b", "xp.concat([a, b])"),
]
CALL_COUNT = 200


def measure_microseconds(module: Any, expression: str) -> float:
    """The least process time of `expression`, with operands that `module` creates."""
    a, b = map(module.asarray, np.random.default_rng(0).random((2, 8, 8)))
    operands = {"a": a, "b": b, "row": module.ones(8) * 2, "mask": a > b, "indices": module.asarray([1, 5])}
    timer = timeit.Timer(expression, timer=time.process_time, globals={"np": np, "xp": module, **operands})
    return min(timer.repeat(7, CALL_COUNT)) / CALL_COUNT * 1e6


def main() -> None:
    """Print a Markdown table."""
    print("| Expression | jitarrays (us) | NumPy (us) |\n|---|---|---|")
    for expression in EXPRESSIONS:
        ours, theirs = (measure_microseconds(module, expression) for module in (xp, np))
        print(f"| `{expression}` | {ours:.1f} | {theirs:.1f} |")


if __name__ == "__main__":
    main()
