"""Threads, child processes, other compilers in the process, and its end."""

import importlib.util
import multiprocessing
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Float, UInt32
from jitarrays.transforms import grad
from tests.robustness.support import isolated, run_python, run_workload


@isolated
def test_four_threads_trace_evaluate_and_differentiate():
    def work(number):
        for step in range(25):
            run_workload(scale=number + step / 8, size=[5, 30_000][step % 2])
            with dr.suspend_grad(when=number == 1):
                assert dr.grad_enabled(weights * 2) == (number != 1)
            assert grad(lambda x: x * x * weights)(Float(number, step)).tolist() == [6 * number, 8 * step]
            assert cube(Float(number, step)).tolist() == [number**3, step**3]

    weights, cube = Float(2, 3) + 1, dr.freeze(lambda x: x * x * x)
    dr.enable_grad(weights)
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(1, 5)))


@isolated
def test_four_threads_add_to_one_gradient():
    def work(number):
        sys.setprofile(lambda *_: time.sleep(0))  # let the others run at every call
        for _ in range(5):
            dr.backward(weights * number)

    weights = Float(2, 3)
    dr.enable_grad(weights)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(1, 5)))
    assert weights.grad.tolist() == [50, 50]


def doubled(x):
    run_workload()
    assert dr.cumsum(dr.ones(UInt32, 1000))[999] == 1000
    return x * 2


@pytest.mark.parametrize("method", ["fork", "spawn"])
@isolated
def test_children_start_while_another_thread_is_at_work(method):
    def keep_busy():
        while not done.is_set():
            run_workload()
            dr.flush_kernel_cache()

    done = threading.Event()
    dr.set_thread_count(3)
    run_workload()
    with ThreadPoolExecutor(1) as thread:
        busy = thread.submit(keep_busy)
        try:
            with multiprocessing.get_context(method).Pool(
                2, maxtasksperchild=1 + (method == "spawn")
            ) as pool:
                results = pool.map_async(doubled, [Float(i, 1) + 1 for i in range(4)], 1).get(120)
        finally:
            done.set()
    busy.result()
    assert [x.tolist() for x in results] == [[2 * i + 2, 4] for i in range(4)]


@isolated
def test_a_fork_waits_for_a_thread_that_unloads_kernels():
    def keep_busy():
        while not done.is_set():
            run_workload(size=8)
            dr.flush_kernel_cache()

    done = threading.Event()
    run_workload(size=8)
    with ThreadPoolExecutor(1) as thread:
        busy = thread.submit(keep_busy)
        try:
            for _ in range(60):
                child = multiprocessing.get_context("fork").Process(target=doubled, args=[1], daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            done.set()
    busy.result()


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ["torch", "jax"])), reason="needs PyTorch and JAX")
@isolated
def test_numba_pytorch_and_jax_take_turns_with_us():
    run_workload()
    import jax
    import numba
    import torch

    @numba.njit(parallel=True)
    def total(x):
        result = 0.0
        for i in numba.prange(x.size):
            result += x[i]
        return result

    ones = np.ones(10**6, np.float32)
    for size in 1, 50_000:  # one of them is a new kernel
        assert (
            total(ones) == float(torch.from_numpy(ones).sum()) == float(jax.jit(jax.numpy.sum)(ones)) == 10**6
        )
        run_workload(size=size)
        assert (Float(1e-40, 1) * 2)[0] > 0  # nobody has switched subnormals off


ENDINGS = {
    "work is pending": "x = Float(1, 2); dr.enable_grad(x); dr.backward(x * x); dr.schedule(x.grad)",
    "arrays are in cycles": "x = [Float(np.ones(10**6))]; x += [x, np.asarray(x[0]), dr.freeze(abs)]",
    "a hook computes": "import atexit; atexit.register(run_workload, 2.5, 1)",
    "a daemon thread is in a kernel": """
import threading, time
spin = dr.while_loop((dr.arange(UInt32, 9999) * 2,), lambda i: i != 1, lambda i: (i + 2,))
threading.Thread(target=dr.eval, args=spin, daemon=True).start()
time.sleep(0.5)""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_process_ends_quietly_while(ending):
    start = "from tests.robustness.support import *; dr.set_thread_count(3); run_workload()"
    assert run_python(f"{start}\n{ENDINGS[ending]}\nprint('done')") == "done\n"


@isolated
def test_threads_that_first_need_shared_code_at_once_all_keep_it():
    data, start = np.arange(1 << 19, dtype=np.float32).reshape(512, -1), threading.Barrier(4)

    def work(number):
        start.wait()
        tensor = dr.llvm.TensorXf(data)
        for _ in range(3):
            start.wait()
            np.testing.assert_array_equal((np.transpose(tensor) * number).numpy(), data.T * number)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
