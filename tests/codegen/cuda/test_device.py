"""The driver's failures, memory, threads and interrupts."""

import ctypes
import gc
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from codegen.cuda import device, driver, exchange, function
from codegen.cuda import memory as device_memory
from codegen.cuda.backend import GPU
from codegen.cuda.body import Body
from codegen.cuda.memory import DeviceBuffer, get_capacity
from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import FLOAT32, UINT8, UINT32
from codegen.ir.node import index, scalar
from codegen.runtime.evaluate import clear_plans, evaluate, list_kernels
from tests.codegen.support import assert_matches_reference, check_index, draw_integers, evaluate_node

find_driver = driver.load_bindings.__wrapped__


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setattr(driver, "ctypes", SimpleNamespace(CDLL=lambda name: ctypes.CDLL("libabsent.so")))
    with pytest.raises(RuntimeError, match="no NVIDIA driver is installed"):
        find_driver()


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings", None)
    with pytest.raises(RuntimeError, match=r"\.\[cuda\]"):
        find_driver()


@pytest.mark.parametrize(
    ("setting", "state", "reason"),
    [("has_device", False, "finds no GPU"), ("version", 12080, "older than version 580")],
)
def test_a_missing_gpu_or_an_old_driver_is_named(mock_driver, setting, state, reason):
    setattr(mock_driver, setting, state)
    with pytest.raises(RuntimeError, match=reason):
        find_driver()


def test_an_old_gpu_is_named(mock_driver):
    mock_driver.capability = (6, 1)
    with pytest.raises(RuntimeError, match="older than Volta"):
        device.Device()


def test_a_gpu_that_is_full_counts_as_unavailable(mock_driver, monkeypatch):
    monkeypatch.setattr(device, "_device", None)
    mock_driver.memory_limit = 0
    with pytest.raises(RuntimeError, match=r"not available.*out of memory"):
        device.get_device()


def test_out_of_memory_is_clear_and_passes(mock_driver):
    x = draw_integers(10)
    with pytest.raises(
        MemoryError, match=r"GPU is out of memory for 4000000000 elements of uint32 \(14.90 GiB\)"
    ):
        evaluate_node(index(4_000_000_000) + 1)
    assert_matches_reference(x + 1)


def test_idle_memory_is_reused_and_given_back_when_it_is_needed(mock_driver):
    GPU.flush_memory()
    mock_driver.memory_limit = mock_driver.memory_used + 100_000
    for _ in range(5):
        DeviceBuffer(UINT8, 60_000)
    assert mock_driver.calls["cuMemAllocFromPoolAsync"] == 1
    assert DeviceBuffer(UINT8, 50_000).size == 50_000
    GPU.flush_memory()
    assert mock_driver.memory_used <= mock_driver.memory_limit - 100_000


def test_size_classes_waste_little():
    for needed in 16, 48, 65_536, 65_552, 10**6, 2**30 + 16:
        assert needed <= get_capacity(needed) <= needed * (2 if needed <= 65_536 else 1.125)


def test_a_failed_load_gives_the_compilers_log_and_passes(mock_driver):
    x = draw_integers(10) * 123_456
    mock_driver.load_error = "line 1: no such luck"
    with pytest.raises(
        RuntimeError, match=r"could not load a kernel \(CUDA_ERROR_INVALID_PTX\)(.|\n)*no such luck"
    ):
        evaluate_node(x)
    mock_driver.load_error = None
    assert_matches_reference(x)


def test_a_crash_is_reported_by_the_next_call(mock_driver):
    unchecked = memory.gather(draw_integers(4), draw_integers(4) + 1000)
    with pytest.raises(RuntimeError, match=r"CUDA_ERROR_ILLEGAL_ADDRESS.*until Python restarts"):
        evaluate_node(unchecked)
    mock_driver.reset()


def test_modules_are_loaded_once_and_unloaded_when_forgotten(mock_driver, monkeypatch):
    for size in 5, 1000, 77:
        assert_matches_reference(draw_integers(size) * 654_321 + scalar(UINT32, size))
    assert len(mock_driver.sources) == 1
    monkeypatch.setattr(function, "_MAX_UNUSED_MODULES", 0)
    clear_plans()
    gc.collect()
    assert_matches_reference(draw_integers(5) * 654_322)
    assert mock_driver.calls["cuModuleUnload"] >= 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_use_after_fork_is_a_clear_error():
    x = draw_integers(10)
    if (child := os.fork()) == 0:
        try:
            evaluate_node(x + 1)
        except RuntimeError as error:
            os._exit(0 if "'spawn'" in str(error) else 2)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
    assert_matches_reference(x + 1)


def test_each_thread_gets_its_own_results_and_faults():
    table = draw_integers(8)

    def work(number):
        try:
            return evaluate_node(
                memory.gather(table, *check_index(index(4) + scalar(UINT32, number % 7), 8))
            ).tolist()
        except IndexError:
            return None

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(28)))
    assert found == [evaluate_node(table)[i % 7 :][:4].tolist() if i % 7 < 5 else None for i in range(28)]


@pytest.fixture
def interrupt(gpu, monkeypatch):
    """Presses Ctrl-C once a wait has gone on for a while."""
    if gpu:
        gpu.background = True
    monkeypatch.setattr(Body, "poll_interval", 300)
    clock = SimpleNamespace(
        perf_counter=device.time.perf_counter, sleep=lambda _: signal.raise_signal(signal.SIGINT)
    )
    return lambda: monkeypatch.setattr(device, "time", clock)


def endless(x, step):
    return loops.build_loop([x < 1000, x], ["lanes"] * 2, x.size, lambda s: [s[1] < 1000, step(*s)])[1]


def test_only_a_second_interrupt_cancels_a_queued_loop_and_what_came_after_it(interrupt):
    table, before = draw_integers(128, dtype=FLOAT32), draw_integers(100) + 1
    assert_matches_reference(before, memory.gather(table, before))
    assert_matches_reference(memory.gather(table, before))  # loading a module would wait for the loop
    stuck = endless(before, lambda active, x: x & 127)
    behind = memory.gather(table, stuck)  # the loop's uninitialised output must not become an address
    for node in stuck, behind:
        GPU.defer_checks(evaluate)([node], GPU)
    interrupt()
    with pytest.raises(KeyboardInterrupt) as first:
        evaluate_node(behind)
    assert "still running" in first.value.__notes__[0] and behind.buffer.address
    with pytest.raises(KeyboardInterrupt):
        evaluate_node(behind)
    for node in stuck, behind, stuck + 1:
        with pytest.raises(RuntimeError, match="is invalid"):
            evaluate_node(node)
    assert_matches_reference(memory.gather(table, before))


def test_an_interrupt_keeps_the_results_of_queued_loops_that_end(mock_driver, interrupt, monkeypatch):
    def count_up(x):
        return endless(x, lambda active, x: x + 500)

    x, gate = draw_integers(100), threading.Event()
    expected, result = evaluate_node(count_up(x)), count_up(x)
    mock_driver.worker.submit(gate.wait, 20)
    GPU.defer_checks(evaluate)([result], GPU)
    interrupt()
    with pytest.raises(KeyboardInterrupt):
        evaluate_node(result)
    monkeypatch.setattr(device, "time", time)
    gate.set()
    assert evaluate_node(result).tolist() == expected.tolist()


def test_an_interrupt_leaves_a_loop_that_is_waited_for_unevaluated(interrupt):
    table = draw_integers(128)
    stuck = endless(draw_integers(100), lambda active, x: memory.gather(table, *check_index(x, 128, active)))
    interrupt()
    with pytest.raises(KeyboardInterrupt):
        evaluate_node(stuck)
    assert stuck.buffer is None
    assert_matches_reference(memory.reduce(ops.ADD, table))


def test_a_fault_ends_the_endless_loops_of_other_lanes(interrupt):
    table = draw_integers(128)
    stuck = endless(index(129), lambda active, x: memory.gather(table, *check_index(x, 128, active)))
    with pytest.raises(IndexError, match="index 128"):
        evaluate_node(stuck)


@pytest.mark.parametrize("has_context", [False, True])
def test_the_current_context_of_a_thread_is_preserved(has_context):
    cu = driver.load_bindings()

    def evaluate_and_get_context():
        if has_context:
            driver.call(cu.cuCtxSetCurrent, driver.call(cu.cuDevicePrimaryCtxRetain, 0))
        before = int(driver.call(cu.cuCtxGetCurrent))
        assert_matches_reference(draw_integers(9) + 1)
        with pytest.raises(IndexError):
            evaluate_node(memory.gather(draw_integers(4), *check_index(index(5), 4)))
        GPU.flush_memory()
        return before, int(driver.call(cu.cuCtxGetCurrent))

    with ThreadPoolExecutor(1) as pool:
        before, after = pool.submit(evaluate_and_get_context).result()
    assert after == before and bool(before) == has_context


@pytest.mark.parametrize("is_explicit", [False, True])
def test_released_exports_are_freed_by_a_flush_and_when_memory_runs_out(mock_driver, is_explicit):
    GPU.flush_memory()
    used_bytes = mock_driver.memory_used
    mock_driver.memory_limit = used_bytes + 100_000
    exchange.ExportedBuffer(DeviceBuffer(UINT8, 80_000))
    if is_explicit:
        GPU.flush_memory()
        assert mock_driver.memory_used == used_bytes
    assert DeviceBuffer(UINT8, 70_000).size == 70_000


def test_neighbouring_elements_are_read_with_one_copy_until_work_is_queued(mock_driver):
    buffer = GPU.upload(np.arange(3000, dtype=np.uint32), UINT32)
    mock_driver.calls.clear()
    assert [GPU.read_element(buffer, i) for i in range(3000)] == list(range(3000))
    assert mock_driver.calls["cuMemcpyDtoHAsync"] == 3
    address = buffer.address
    del buffer
    buffer = GPU.full(UINT32, 3000, np.uint32(7))
    assert (buffer.address, GPU.read_element(buffer, 2999)) == (address, 7)


def test_the_results_of_reductions_are_read_with_one_copy(mock_driver, monkeypatch):
    for name, state in ("ARENA_BYTES", 4096), ("_arena", range(0)), ("_free_arena_blocks", []):
        monkeypatch.setattr(device_memory, name, state)
    x = draw_integers(50)
    expected = [int((evaluate_node(x) * k).sum()) for k in range(300)]  # more than the arena holds
    totals = [memory.reduce(ops.ADD, x * scalar(UINT32, k)) for k in range(300)]
    for total in totals:
        evaluate([total], GPU)
    mock_driver.calls.clear()
    assert [GPU.read_element(total.buffer, 0) for total in totals] == expected
    assert mock_driver.calls["cuMemcpyDtoHAsync"] == 1 + 300 - 256


@pytest.mark.parametrize("is_queued", [False, True])
def test_an_interrupted_launch_in_place_commits_only_if_it_was_queued(monkeypatch, is_queued):
    def launch_with_interrupt(self, *arguments):
        if is_queued:
            launch(self, *arguments)
        raise KeyboardInterrupt

    launch, commits = device.Device.launch, []
    (kernel,) = list_kernels([index(5) * 3])
    executable = GPU.compile(kernel)
    monkeypatch.setattr(device.Device, "launch", launch_with_interrupt)
    with pytest.raises(KeyboardInterrupt):
        GPU.launch_in_place(executable, lambda: commits.append(True), 5, None, [], [3] * len(kernel.scalars))
    assert bool(commits) == is_queued
