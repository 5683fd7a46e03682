"""Tensor programs beside NumPy, Dr.Jit and JAX: `python benchmarks/tensors.py [pattern ...]`.

Each time is the best of several whole jobs (trace, launch, wait) after a first one that compiles.
JAX runs under `jit`. Every result is compared with that of the first library that can compute it.
"""

from __future__ import annotations

import argparse
import importlib
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Job = Callable[[], Any]


class NumPy:
    """What the programs need from a library, beyond the functions in `xp`."""

    xp: Any = np

    def assigned(self, x: Any, key: Any, value: Any) -> Any:
        x = x.copy()
        x[key] = value
        return x

    def evaluate(self, x: Any) -> None:
        """End a step."""

    def job(self, program: Program, inputs: list[Any]) -> Job | None:
        return None if program.gradient else partial(program.function, self, *inputs)


class Traced(NumPy):
    """jitarrays or Dr.Jit."""

    def __init__(self, module: str) -> None:
        self.xp = importlib.import_module(module)

    def assigned(self, x: Any, key: Any, value: Any) -> Any:
        x = type(x)(x)
        x[key] = value.array  # Dr.Jit takes only a flat array here
        return x

    def evaluate(self, x: Any) -> None:
        self.xp.eval(x)

    def job(self, program: Program, inputs: list[Any]) -> Job | None:
        dr = self.xp
        tensors = [dr.llvm.ad.TensorXf(x) for x in inputs]

        def run() -> Any:
            first = tensors[0]
            if program.gradient:
                dr.enable_grad(first := dr.llvm.ad.TensorXf(first))
            result = program.function(self, first, *tensors[1:])
            if program.gradient:
                dr.backward(dr.sum(result * result, axis=None))
                result = dr.grad(first)
            dr.eval(result)
            dr.sync_thread()
            return result

        return run


class Jax(NumPy):
    def __init__(self) -> None:
        self.jax, self.xp = importlib.import_module("jax"), importlib.import_module("jax.numpy")

    def assigned(self, x: Any, key: Any, value: Any) -> Any:
        return x.at[key].set(value)

    def job(self, program: Program, inputs: list[Any]) -> Job | None:
        arrays, function = [self.xp.asarray(x) for x in inputs], partial(program.function, self)
        compiled = self.jax.jit(
            self.jax.grad(lambda *x: (function(*x) ** 2).sum()) if program.gradient else function
        )
        return lambda: compiled(*arrays).block_until_ready()


LIBRARIES = {
    "jitarrays": partial(Traced, "jitarrays"),
    "numpy": NumPy,
    "drjit": partial(Traced, "drjit"),
    "jax": Jax,
}


class Program(NamedTuple):
    """`function(library, *tensors of these shapes)`, or the gradient of its sum of squares by the first."""

    name: str
    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    gradient: bool = False


def softmax_rows(on: NumPy, x: Any) -> Any:
    weights = on.xp.exp(x - on.xp.max(x, axis=1)[:, None])
    return 512 * (weights / on.xp.sum(weights, axis=1)[:, None])


def blur(on: NumPy, x: Any) -> Any:
    return 0.5 * x[1:-1, 1:-1] + 0.125 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])


def slice_assignment(on: NumPy, x: Any, y: Any) -> Any:
    return on.assigned(x, np.s_[1:-1, 1:-1], 2 * y[1:-1, 1:-1] + x[2:, 2:])


def stencil(on: NumPy, x: Any, steps: int, stepwise: bool) -> Any:
    for _ in range(steps):
        x = on.assigned(x, np.s_[1:-1, 1:-1], blur(on, x))
        if stepwise:
            on.evaluate(x)
    return x


def total(on: NumPy, x: Any, axis: int) -> Any:
    return on.xp.sum(x, axis=axis)


def list_programs() -> Iterator[Program]:
    square = (2048, 2048)
    yield Program("softmax_rows", softmax_rows, [(8192, 512)])
    yield Program("blur", blur, [square])
    for name, shape in {
        "tall": (1 << 20, 4),
        "wide": (4, 1 << 20),
        "square": square,
        "3d": (128, 256, 128),
    }.items():
        for axis in range(len(shape)):
            yield Program(f"sum_{name}_{axis}", partial(total, axis=axis), [shape])
    yield Program("transposed_add", lambda on, x, y: x.T + y, [square, square])
    yield Program("slice_assignment", slice_assignment, [square, square])
    for name, steps, stepwise in (("50", 50, False), ("100", 100, False), ("50_eval", 50, True)):
        yield Program(f"stencil_{name}", partial(stencil, steps=steps, stepwise=stepwise), [(512, 512)])
    yield Program("matmul", lambda on, x, y: x @ y, [(1024, 1024)] * 2)
    yield Program("matmul_batched", lambda on, x, y: x @ y.mT, [(64, 128, 128)] * 2)


def measure_best_time(job: Job, seconds: float) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def measure(program: Program, libraries: dict[str, NumPy], seconds: float) -> dict[str, float]:
    """The time of each library that can run `program`."""
    rng = np.random.default_rng(0)
    inputs = [rng.uniform(0, 1, shape).astype(np.float32) for shape in program.shapes]
    times, expected = {}, None
    for name, library in libraries.items():
        if job := library.job(program, inputs):
            result = np.array(job())
            expected = result if expected is None else expected
            np.testing.assert_allclose(result, expected, 1e-2, 1e-3 * abs(expected).max(), err_msg=name)
            time.sleep(0.2)  # the threads of the library before stop spinning
            times[name] = measure_best_time(job, seconds)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="run only the programs whose name matches one of these patterns"
    )
    parser.add_argument("--peers", nargs="*", choices=list(LIBRARIES)[1:], default=list(LIBRARIES)[1:])
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each job")
    options = parser.parse_args()
    libraries = {name: LIBRARIES[name]() for name in ("jitarrays", *options.peers)}
    print(f"{'milliseconds':24}" + "".join(f"{name:>11}" for name in libraries) + "   best peer / ours")
    for primal in list_programs():
        for program in (primal, primal._replace(name=f"{primal.name}_grad", gradient=True)):
            if any(re.search(part, program.name) for part in options.names or [""]):
                times = measure(program, libraries, options.seconds)
                cells = (f"{1e3 * times[name]:11.2f}" if name in times else " " * 11 for name in libraries)
                ratio = min(list(times.values())[1:], default=np.nan) / times["jitarrays"]
                print(f"{program.name:24}{''.join(cells)}{ratio:11.2f}x", flush=True)


if __name__ == "__main__":
    main()
