"""Long programs need no recursion, few kernels, and memory that does not pile up."""

import os
import sys
import tempfile

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir.memoization import Recent
from codegen.runtime import evaluate, steps
from jitarrays.llvm.ad import PCG32, Float, Float64, UInt32
from tests.robustness.support import isolated, measure_resident_bytes

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_a_chain_of_100_000_operations_and_its_gradient(launches):
    x, rate, push = Float64(0.5, 2), Float64(0.99999, 1), Float64(0.001)
    dr.enable_grad(x)
    y = x
    for _ in range(50_000):
        y = y * rate + push
    dr.backward(y)
    dr.eval(y, x.grad)
    decay = 0.99999**50_000
    np.testing.assert_allclose(x.grad.numpy(), [decay, 1], rtol=1e-9)
    np.testing.assert_allclose(y.numpy(), [0.5 * decay + 100 * (1 - decay), 52], rtol=1e-9)
    assert launches.distinct < 15


def test_a_long_chain_may_start_from_a_stored_loop_that_tracks_gradients():
    x = Float64(1, 2)
    dr.enable_grad(x)
    _, y = dr.while_loop((UInt32(0), x), lambda i, _: i < 2, lambda i, y: (i + 1, y * x))
    dr.eval(y)
    for _ in range(12_000):
        y = y + x
    dr.backward(y)
    assert y.tolist() == [12_001, 24_008] and x.grad.tolist() == [12_003, 12_012]


def written(x, step):
    dr.scatter(x, dr.gather(UInt32, x, step % 5) + 1, (step + 1) % 5)
    return x


def written_in_numpy(x, step):
    x[(step + 1) % 5] = x[step % 5] + 1
    return x


STEPS = {
    "reductions": (10_000, lambda x, step: x ^ dr.sum(x) >> 1, lambda x, step: x ^ x.sum(dtype=x.dtype) >> 1),
    "scatters": (10_000, written, written_in_numpy),
    "loops": (
        1000,
        lambda x, step: dr.while_loop((x + step,), lambda x: x > 99, lambda x: (x - 50,))[0],
        lambda x, step: np.where(x + step > 99, (x + step) % 50 + 50, x + step),
    ),
}


@pytest.mark.parametrize("kind", STEPS)
def test_many_steps_without_an_evaluation(kind, launches):
    count, ours, numpys = STEPS[kind]
    x, expected = dr.arange(UInt32, 5), np.arange(5, dtype=np.uint32)
    for step in range(count):
        x, expected = ours(x, step), numpys(expected, step)
    assert x.tolist() == expected.tolist()
    assert launches.distinct < 25 and max(launch.work.operation_count for launch in launches) < 2000


def test_state_that_is_never_evaluated_does_not_grow_the_kernels(on, launches):
    generator = on.PCG32(4)
    for _ in range(60):
        generator.next_float32().numpy()
    sizes = [launch.work.operation_count for launch in launches]
    assert max(sizes[30:]) <= max(sizes[:30]) and launches.distinct < 6


@on_linux
@isolated
def test_memory_is_flat_over_3000_optimiser_steps():
    optimiser, noise = dr.opt.Adam(0.01, {"x": dr.zeros(Float, 2000)}), PCG32(2000)

    def memory_after(count):
        for _ in range(count):
            dr.backward(dr.mean(dr.square(optimiser["x"] - noise.next_float32())))
            optimiser.step()
        return measure_resident_bytes()

    early = memory_after(300)
    assert memory_after(2700) - early < 2e6
    assert dr.mean(optimiser["x"])[0] == pytest.approx(0.5, abs=0.01)


@on_linux
@isolated
def test_memory_is_flat_over_many_distinct_kernels():
    """The caches are shrunk, so that hundreds of kernels do what thousands do otherwise."""
    steps.executables, evaluate._plans = Recent(limit=2000), Recent(limit=2000)

    def memory_after(numbers):
        for number in numbers:
            x, expected = UInt32(1, 2), np.array([1, 2], np.uint32)
            for bit in f"{number:09b}":
                x, expected = (y ^ y >> 3 if bit == "1" else y * y + y for y in (x, expected))
            assert x.tolist() == expected.tolist()
        return measure_resident_bytes()

    with tempfile.TemporaryDirectory() as directory:  # eviction would list the files of all earlier tests
        os.environ["JITARRAYS_CACHE_DIR"] = directory
        early = memory_after(range(140))
        assert memory_after(range(140, 400)) - early < 8e6
