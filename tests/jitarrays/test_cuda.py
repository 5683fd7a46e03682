"""What is particular to the cuda variant, as users meet it."""

import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.testing import assert_exact

WITHOUT_A_DRIVER = """
import ctypes, sys
load = ctypes.CDLL
ctypes.CDLL = lambda name, *args, **more: load(name and name.replace("libcuda", "libabsent"), *args, **more)

import jitarrays as dr
from jitarrays.cuda.ad import Array3f

assert not dr.has_backend(dr.JitBackend.CUDA) and dr.auto.Float is dr.llvm.Float
assert not {"cuda", "jinja2", "codegen.cuda.backend"} & set(sys.modules)
assert ".entry" in dr.kernel_source(dr.sum(dr.sin(dr.llvm.Float(1, 2))), language="ptx")[0]
try:
    Array3f(1, 2, 3)
except RuntimeError as error:
    print(error)
"""
WITH_A_GPU = """
from codegen.cuda import driver
from tests import mock_cuda
try:
    driver.load_bindings()
except RuntimeError:
    mock_cuda.install()

import jitarrays as dr
assert dr.has_backend(dr.JitBackend.CUDA) and dr.auto.ad.Float is dr.cuda.ad.Float
kept = dr.auto.Float(1, 2) + 1
print(kept)
"""


def output_of(script):
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=Path(__file__).parents[2]
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_without_a_driver_only_making_an_array_fails():
    assert "no NVIDIA driver is installed" in output_of(WITHOUT_A_DRIVER)


def test_auto_prefers_the_gpu_and_the_process_ends_quietly(gpu):
    assert output_of(WITH_A_GPU) == "[2, 3]\n"


@pytest.mark.parametrize("name", ["Float", "Bool", "BFloat16", "Array3i", "Complex2f", "TensorXf64"])
def test_constructors_convert_between_backends(gpu, name):
    data = np.arange(6).reshape({"Array3i": (3, 2), "Complex2f": (2, 3), "TensorXf64": (2, 3)}.get(name, 6))
    here = getattr(dr.llvm, name)(data)
    there = getattr(dr.cuda.ad, name)(here)
    assert type(there).__module__ == "jitarrays.cuda.ad"
    assert_exact(getattr(dr.llvm, name)(there), here)


def test_backends_do_not_mix_in_one_operation_but_do_in_one_evaluation(gpu):
    here, there = dr.llvm.Float(1, 2) + 1, dr.cuda.Float(3, 4) + 1
    with pytest.raises(TypeError, match="cuda"):
        here + there
    dr.eval(here, there)
    assert (list(here), list(there)) == ([2, 3], [4, 5])


def test_the_source_that_is_shown_is_the_source_that_runs(gpu, launches):
    y = dr.exp(dr.cuda.Float(1, 2))
    shown = dr.kernel_source(y, language="ptx")
    dr.eval(y)
    assert shown == [launch.executable.source for launch in launches]


def test_eval_does_not_wait_for_index_checks(mock_driver):
    x, indices = dr.cuda.Float(1, 2, 3), dr.cuda.UInt32(0, 2)
    for _ in range(2):  # the first round loads the kernels
        mock_driver.calls.clear()
        histogram = dr.zeros(dr.cuda.Float, 3)
        dr.eval(picked := x[indices])
        dr.scatter_add(histogram, picked, indices)
        dr.eval(histogram)
    assert mock_driver.synchronisations == 0 and histogram.tolist() == [1, 0, 3]


def test_sync_thread_raises_once_for_faults_that_no_read_has_raised(gpu):
    x = dr.cuda.Float(1, 2, 3)
    dr.eval(x[dr.cuda.UInt32(0, 7)])
    dr.eval(x[dr.cuda.UInt32(0, 8)])
    dr.eval(was_read := x[dr.cuda.UInt32(0, 9)])
    with pytest.raises(IndexError, match="index 9"):
        was_read.numpy()
    with pytest.raises(IndexError, match="index 7") as raised:
        dr.sync_thread()
    assert ["index 8" in note for note in raised.value.__notes__] == [True]
    dr.sync_thread()


def scatter_directly(target, indices):
    dr.scatter(target, 2, indices)


def scatter_gathered_values(target, indices):
    dr.scatter(target, dr.cuda.Float(2, 2)[indices], dr.cuda.UInt32(1, 2))


def scatter_evaluated_values(target, indices):
    dr.eval(values := dr.cuda.Float(2, 2)[indices])
    dr.scatter(target, values, dr.cuda.UInt32(1, 2))


def scatter_in_and_after_loop(target, indices):
    def body(i, total):
        value = dr.cuda.Float(2, 2)[indices * i]
        dr.scatter(target, value, i)
        return i + 1, total + value / 3

    _, total = dr.while_loop((dr.cuda.UInt32(0, 0), dr.cuda.Float(0)), lambda i, _: i < 3, body)
    dr.scatter(target, total, dr.cuda.UInt32(4, 5))


@pytest.mark.parametrize("size", [8, 20_000])
@pytest.mark.parametrize(
    "write", [scatter_directly, scatter_gathered_values, scatter_evaluated_values, scatter_in_and_after_loop]
)
def test_a_target_is_readable_once_its_error_has_been_raised(gpu, write, size):
    target = dr.cuda.Float(np.ones(size))
    write(target, dr.cuda.UInt32(0, size))
    dependent = target * 2
    with pytest.raises(IndexError):
        target.numpy()
    assert set(target.tolist()) <= {1, 2} and (target + 1)[7] == 2
    for _ in range(2):
        with pytest.raises(IndexError):
            dependent.numpy()


def test_the_gradient_of_a_failed_gather_keeps_raising(gpu):
    source = dr.cuda.ad.Float(1, 2)
    dr.enable_grad(source)
    dr.backward(source[dr.cuda.ad.UInt32(0, 2)])
    for _ in range(2):
        with pytest.raises(IndexError):
            source.grad.numpy()


def test_a_fault_drops_no_write_to_an_independent_target(gpu):
    failing, other = dr.zeros(dr.cuda.Float, 3), dr.zeros(dr.cuda.Float, 3)
    dr.scatter(failing, dr.cuda.Float(2, 2)[dr.cuda.UInt32(0, 5)], dr.cuda.UInt32(0, 1))
    dr.scatter(other, 4, dr.cuda.UInt32(1, 2))
    dr.eval(failing, other)
    assert other.tolist() == [0, 4, 4]


@pytest.mark.parametrize("is_frozen", [False, True])
def test_signals_apply_each_scatter_once_or_not_at_all(gpu, is_frozen):
    if gpu:
        pytest.skip("a signal would interrupt the mock driver, which is written in Python")

    def increment(target, indices):
        dr.scatter_add(target, 1, indices)

    size = 1 << 18
    step = dr.freeze(increment) if is_frozen else increment
    target, indices = dr.cuda.Float(np.ones(size)), dr.arange(dr.cuda.UInt32, size)
    for _ in range(3):
        step(target, indices)
        dr.eval(target)
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.linspace(0.001, 0.01, 40):
            count = target[0]
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay, 1)
                while True:
                    step(target, indices)
                    dr.eval(target)
                    count += 1
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert set(target.tolist()) in ({count}, {count + 1})
    finally:
        signal.signal(signal.SIGALRM, handler)


@pytest.mark.parametrize("cls", [dr.cuda.Float, dr.cuda.Float16])
@pytest.mark.parametrize("wrap", [lambda f: f, dr.freeze, dr.func], ids=["plain", "frozen", "func"])
def test_valid_scatters_around_a_failed_one_are_kept(gpu, cls, wrap):
    @wrap
    def increment(target, indices):
        dr.scatter_add(target, 1, indices)

    target = cls(np.ones(6))
    for indices in [0, 1], [0, 1], [5, 6], [2, 3]:
        increment(target, dr.cuda.UInt32(indices))
        dr.eval(target)
    with pytest.raises(IndexError, match="index 6"):
        target.numpy()
    assert target.tolist()[:5] == [3, 3, 2, 2, 1]
