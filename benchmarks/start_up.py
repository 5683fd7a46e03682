"""The cost of starting, and of compiling long programs. Each figure is the best of some new processes."""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np

FIRST_RESULT = "import jitarrays as dr; (dr.llvm.Float(1, 2) + 1)[0]"


def evaluate_irregular_program(dr, count):
    """Operations picked at random, so that no part of the program repeats."""
    rng = np.random.default_rng(count)
    values = [dr.llvm.Float(rng.random(1000)) for _ in range(4)]
    operations = [lambda a, b: a + b, lambda a, b: a * b, lambda a, b: a - 0.3, dr.minimum]
    for kind, other in rng.integers(0, 4, (count, 2)).tolist():
        values = [*values[1:], operations[kind](values[-1], values[other])]
    dr.eval(values)


def evaluate_chain_and_gradient(dr, count):
    x = y = dr.llvm.ad.Float(np.linspace(0, 1, 100))
    dr.enable_grad(x)
    for _ in range(count // 3):
        y = y + 1e-4 * dr.sin(y)
    dr.backward(y)
    dr.eval(y, x.grad)


def evaluate_lazy_steps(dr, count):
    x, v = dr.llvm.Float(np.linspace(0, 1, 100)), 0
    for _ in range(count):
        v = v - 0.01 * dr.sin(x)
        x = x + 0.01 * v
    dr.eval(x, v)


def time_first_call(name, count):
    import jitarrays as dr

    exec(FIRST_RESULT)
    start = time.perf_counter()
    globals()[name](dr, int(count))
    print(time.perf_counter() - start)


def time_process(code):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


def run_with_empty_cache(program, count):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, program.__name__, str(count)]
        return float(subprocess.check_output(command, env=os.environ | {"JITARRAYS_CACHE_DIR": cache}))


def main():
    pairs = [(time_process("import numpy"), time_process(FIRST_RESULT)) for _ in range(15)]
    numpy, ours = np.min(pairs, axis=0)
    print(f"import and first result {ours * 1e3:.0f} ms, {ours / numpy:.1f} times `import numpy`")
    for program, count in (
        (evaluate_irregular_program, 20_000),
        (evaluate_chain_and_gradient, 100_000),
        (evaluate_lazy_steps, 10_000),
    ):
        short, long = (min(run_with_empty_cache(program, n) for _ in range(2)) for n in (count // 10, count))
        print(f"{program.__name__}: {count // 10} in {short:.2f} s, {count} in {long:.2f} s")


if __name__ == "__main__":
    time_first_call(*sys.argv[1:]) if sys.argv[1:] else main()
