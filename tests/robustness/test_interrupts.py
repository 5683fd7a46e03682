"""Ctrl-C arrives soon, at any stage, and leaves the library working.

A timer of CPU time stands in for the key, so that a busy machine does not look like a slow answer.
"""

import random
import signal
import sys
import time

import llvmlite.binding
import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Float, TensorXf, UInt32
from tests.robustness.support import isolated, run_workload


def interrupt(work, after):
    """How much CPU time this thread goes on to spend in `work` after the signal is due."""
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    start = time.thread_time()
    with pytest.raises(KeyboardInterrupt):
        signal.setitimer(signal.ITIMER_VIRTUAL, after)
        work()
    return time.thread_time() - start - after


def waves(x, count):
    for _ in range(count):
        x = dr.sin(x) * 1.1 + dr.exp(-x)
    return x


def endless_loops():
    def spin(i):
        return dr.while_loop((i,), lambda j: j != 77, lambda j: ((j + 1) & 31,))

    return dr.while_loop((dr.arange(UInt32, 10_000) & 1,), lambda i: i < 3, spin)[0]


def many_lanes():
    return dr.sum(waves(dr.linspace(Float, 0, 1, 2**31), 5))


def long_columns():
    return dr.sum(waves(TensorXf(dr.linspace(Float, 0, 1, 2**31), (2**30, 2)), 5), axis=0)


@pytest.mark.parametrize("threads", [1, 4])
@isolated
def test_while_a_kernel_runs(threads):
    dr.set_thread_count(threads)
    for program in endless_loops, many_lanes, long_columns:
        assert interrupt(lambda program=program: dr.eval(program()), after=0.4) < 1
    run_workload()


@isolated
def test_while_a_long_kernel_compiles():
    def body(i, x):
        return i + 1, waves(x, 150)

    run_workload()
    result = dr.while_loop((UInt32(0), Float(1, 2, 3)), lambda i, _: i < 3, body)[1]

    def is_generating_code():
        return any(frame.f_code.co_name == "_generate_code" for frame in sys._current_frames().values())

    def once_llvm_is_at_work(*_):
        if is_generating_code():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, once_llvm_is_at_work)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    with pytest.raises(KeyboardInterrupt):
        dr.eval(result)
    assert is_generating_code()
    expected = np.array([1, 2, 3])
    for _ in range(450):
        expected = np.sin(expected) * 1.1 + np.exp(-expected)
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-5)
    run_workload()


@isolated
def test_at_any_moment_of_tracing_planning_and_differentiating():
    def busy():
        while True:
            run_workload(size=40)
            if random.random() < 0.2:
                dr.flush_kernel_cache()

    run_workload(size=40)
    for _ in range(150):
        assert interrupt(busy, after=random.uniform(0.001, 0.01)) < 1
    run_workload()


@isolated
def test_in_a_finalizer():
    def interrupt_finalizer(frame, event, argument):
        if frame.f_code.co_name in ("release", "__del__"):
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    owners = [dr.opaque(Float, 1, 1 << 20), llvmlite.binding.create_context()]
    dr.sync_thread()
    while owners:
        with pytest.raises(KeyboardInterrupt):
            sys.settrace(interrupt_finalizer)
            del owners[0]
            time.sleep(0.001)
    run_workload()
