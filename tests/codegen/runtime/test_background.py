"""Kernels that are still running when `eval` returns."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitarrays as dr
from codegen.runtime import background
from codegen.transforms.vjp import Sweep
from jitarrays.llvm import Float, UInt32

SIZE = 400_000
START = np.linspace(0, 1, SIZE, dtype=np.float32)


@pytest.fixture(autouse=True)
def two_threads(set_threads):
    set_threads(2)
    yield
    background.finish_launches()


def advance(x, shift=0):
    reversed_indices = (SIZE - 1 + shift) - dr.arange(UInt32, SIZE)
    x = dr.gather(Float, x, reversed_indices) if isinstance(x, Float) else x[::-1]
    for _ in range(20):
        x = x * 0.99 + 0.01
    return x


def start_step(step_count=3, shift=0):
    """Return an array whose kernel is in the background, and its expected value."""
    x, expected = Float(START), START
    for step in range(step_count):
        x, expected = advance(x, shift if step == step_count - 1 else 0), advance(expected)
        dr.eval(x)
    assert x.node.buffer is None and background.unfinished
    return x, expected


def test_a_read_waits_for_the_kernel():
    x, expected = start_step(10)
    np.testing.assert_array_equal(x, expected)


@pytest.mark.parametrize(
    "is_stored",
    [
        lambda x: x.state == dr.VarState.Evaluated,
        lambda x: not dr.schedule(x),
        lambda x: not dr.eval(x),
        lambda x: "stored" in x._repr_html_(),
    ],
)
def test_the_result_counts_as_evaluated(is_stored):
    assert is_stored(start_step()[0])


def test_a_bad_index_raises_on_each_read_and_spoils_nothing_else():
    x, _ = start_step(shift=1)
    assert (Float(1, 2) + 1).tolist() == [2, 3]
    for _ in range(2):
        with pytest.raises(IndexError, match=str(SIZE)):
            x[0]


def test_sync_thread_raises_a_bad_index():
    start_step(shift=1)
    with pytest.raises(IndexError):
        dr.sync_thread()
    dr.sync_thread()


def test_a_frozen_scatter_does_not_overwrite_a_running_kernels_input():
    clear = dr.freeze(lambda target: dr.scatter(target, 0, dr.arange(UInt32, SIZE)))
    for _ in range(4):
        source = Float(START)
        dr.eval(x := advance(source))
        clear(source)
        np.testing.assert_array_equal(x, advance(START))
        assert not source.numpy().any()


def test_shared_memory_is_read_before_eval_returns():
    for _ in range(3):
        data = START.copy()
        dr.eval(x := advance(dr.from_dlpack(data, copy=False).array))
        data[:] = 0
        np.testing.assert_array_equal(x, advance(START))


def test_threads_get_their_own_results():
    def run(seed):
        x = Float(expected := START + seed)
        for _ in range(6):
            x, expected = advance(x), advance(expected)
            dr.eval(x)
        return np.array_equal(x, expected)

    with ThreadPoolExecutor(3) as executor:
        assert all(executor.map(run, range(9)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_process_forks_and_exits_with_a_kernel_in_the_background():
    script = """
import os, numpy, jitarrays as dr
from tests.codegen.runtime.test_background import start_step
dr.set_thread_count(2)
x, expected = start_step()
if not (child := os.fork()):
    os._exit(0 if numpy.array_equal(x, expected) else 1)
assert os.waitpid(child, 0)[1] == 0
x, _ = start_step()
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=120)


def deposit(x, bin_count=64):
    """A scatter-reduction, and then a kernel that reads its target."""
    x = advance(x)
    if not isinstance(x, Float):
        bins = np.bincount(np.arange(SIZE) % 64, x)
        return (x + bins[np.arange(SIZE) % 64] * 1e-5).astype(np.float32), bins
    bins, indices = dr.zeros(Float, 64), dr.arange(UInt32, SIZE) % bin_count
    dr.scatter_add(bins, advance(advance(x)) * 0 + x, indices)
    return x + dr.gather(Float, bins, indices & 63) * 1e-5, bins


def test_the_steps_after_a_background_scatter_run_at_the_next_read():
    x, expected = Float(START), START
    for _ in range(4):
        (x, bins), (expected, expected_bins) = deposit(x), deposit(expected)
        dr.eval(x, bins)
    assert bins.node.buffer is None and background.unfinished
    np.testing.assert_allclose(bins, expected_bins, rtol=1e-4)
    np.testing.assert_allclose(x, expected, rtol=1e-4)


def test_the_target_of_a_failed_background_scatter_raises_once():
    for bin_count in 64, 64, 65:
        dr.eval(bins := deposit(Float(START), bin_count)[1])
    assert background.unfinished
    with pytest.raises(IndexError, match="index 64"):
        bins.numpy()
    assert bins.numpy().shape == (64,)


def test_a_loop_runs_in_the_background_and_its_tape_may_grow():
    for iteration_count in 3, 3, 3, 200:
        x = dr.llvm.ad.Float(START[:4096])
        dr.enable_grad(x)
        state, count = (dr.llvm.ad.UInt32(0), x), dr.opaque(UInt32, iteration_count)
        _, y = dr.while_loop(state, lambda i, _, n=count: i < n, lambda i, y: (i + 1, dr.sin(y)))
        dr.backward(y)
        dr.eval(gradient := sum(x.grad * 0.5 for _ in range(30)))
        assert iteration_count == 3 or background.unfinished
        value, slope = START[:4096].astype(float), 15
        for _ in range(iteration_count):
            value, slope = np.sin(value), slope * np.cos(value)
        np.testing.assert_allclose(gradient, slope, rtol=1e-3)


def test_a_background_launch_does_not_change_the_key_of_a_derivative(monkeypatch):
    sweeps, run = [], Sweep.run
    monkeypatch.setattr(Sweep, "run", lambda self, order: sweeps.append(order) or run(self, order))
    for is_finished in True, False:
        data, expected = start_step()
        if is_finished:
            dr.sync_thread()
        sweeps.clear()
        scale = dr.llvm.ad.Float(2)
        dr.enable_grad(scale)
        dr.backward(dr.mean(dr.sin(scale * data)))
        np.testing.assert_allclose(scale.grad, np.mean(expected * np.cos(2 * expected)), rtol=1e-4)
    assert not sweeps
