"""Stored arrays survive Ctrl-C at any point, indices out of range, and other threads."""

import asyncio
import itertools
import linecache
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import jitarrays as dr
from codegen.llvm.backend import CPU
from codegen.llvm.memory import HostBuffer
from codegen.runtime.locks import graph_lock
from jitarrays.llvm import Array3f, Float, Float16, TensorXf, UInt32
from tests.robustness.support import isolated, run_python

LARGE = 20_000  # targets of this size are donated
EVENTS = sys.monitoring.events
CALL_EVENTS = EVENTS.PY_START, EVENTS.C_RETURN  # where CPython runs signal handlers
sizes = pytest.mark.parametrize("size", [8, LARGE])


def is_at_block_boundary(code, details, events):
    """Whether an event lies between a `with` block and its context manager, where no signal is handled."""
    if EVENTS.LINE in events:
        return linecache.getline(code.co_filename, details[0]).lstrip().startswith(("with ", "try:"))
    return len(details) > 1 and getattr(details[1], "__name__", "") == "__enter__"


def run_interrupted(function, event_index, events):
    """Call `function` with a KeyboardInterrupt at its event number `event_index`. False if it has fewer."""
    monitoring, counter, tool = sys.monitoring, itertools.count(), sys.monitoring.DEBUGGER_ID
    main_thread = threading.get_ident()

    def interrupt(code, *details):
        if code is run_interrupted.__code__ or is_at_block_boundary(code, details, events):
            return
        if threading.get_ident() == main_thread and next(counter) == event_index:  # as signals do
            raise KeyboardInterrupt

    monitoring.use_tool_id(tool, "interrupts")
    for event in events:
        monitoring.register_callback(tool, event, interrupt)
    try:
        monitoring.set_events(
            tool, sum(events) | (EVENTS.CALL | EVENTS.C_RAISE) * (EVENTS.C_RETURN in events)
        )
        function()
    except KeyboardInterrupt:
        pass
    finally:
        monitoring.set_events(tool, 0)
        for event in events:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)
    return next(counter) > event_index


def make_ones(size, array_type=Float):
    return array_type(np.ones(size, np.float32))


def add_once(target, index):
    dr.scatter_add(target, 1, index)


def add_twice(target, index):
    dr.scatter_add(target, 1, index)
    dr.scatter_add(target, 1, LARGE - 1 - index)


@pytest.mark.parametrize(
    ("update", "lane_count", "is_frozen"),
    [(add_once, 100, False), (add_once, 400_000, False), (add_twice, 100, False), (add_once, 100, True)],
)
@pytest.mark.parametrize("events", [CALL_EVENTS, (EVENTS.LINE,)], ids=["calls", "lines"])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupted_scatter_is_applied_once_or_not_at_all(update, lane_count, is_frozen, events):
    indices = np.arange(lane_count, dtype=np.uint32) % 100
    target, index, function = make_ones(LARGE), UInt32(indices), dr.freeze(update) if is_frozen else update
    increment = np.bincount(indices, minlength=LARGE)
    second_increment = increment[::-1] * (update is add_twice)

    def step():
        function(target, index)
        dr.eval(target)

    for _ in range(3):
        step()
    address = target.node.buffer.address
    step()
    assert target.node.buffer.address == address
    for event_index in itertools.count():
        before = np.array(target)
        was_interrupted = run_interrupted(step, event_index, events)
        assert not graph_lock._is_owned()
        change = np.array(target) - before
        assert any(np.array_equal(change, x) for x in (0 * change, increment, increment + second_increment))
        if not was_interrupted:
            break
    assert event_index > 10


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_interrupts_while_planning_and_compiling_lose_no_write():
    index = UInt32(1, 2, 2)
    for event_index in range(0, 20_000, 211):
        target = make_ones(LARGE)
        add_twice(target, index)
        total = dr.sum(target)
        dr.flush_kernel_cache()
        was_interrupted = run_interrupted(lambda total=total: dr.eval(total), event_index, CALL_EVENTS)
        assert (total[0], target[2], target[LARGE - 2]) == (LARGE + 6, 3, 2)
        if not was_interrupted:
            break


@pytest.mark.parametrize("thread_count", [1, 3])
@isolated
def test_signals_lose_no_write(thread_count):
    dr.set_thread_count(thread_count)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    size = 1 << 21
    target, index = make_ones(size), dr.arange(UInt32, size) * 4099 % size
    for _ in range(3):
        add_once(target, index)
    for delay in np.linspace(0.001, 0.05, 12):
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, delay, 5)
            while True:
                add_once(target, index)
                dr.eval(target)
        signal.setitimer(signal.ITIMER_REAL, 0)
        assert not graph_lock._is_owned()
        assert np.ptp(np.array(target)) == 0
    assert target[0] > 3


def test_freeing_a_small_buffer_runs_no_bytecode_that_could_discard_an_interrupt():
    buffers = [HostBuffer(Float.dtype, 10)]
    assert not run_interrupted(buffers.clear, 0, (EVENTS.PY_START,))


@sizes
@pytest.mark.parametrize("array_type", [Float, Float16])
def test_valid_scatters_around_a_failed_one_are_applied_once(size, array_type):
    target = make_ones(size, array_type)
    for indices in [0, 1], [2, size], [3, 4]:
        dr.scatter_add(target, 1, UInt32(indices))
    with pytest.raises(IndexError, match=f"index {size} is out of range"):
        target.numpy()
    assert target.numpy()[:6].tolist() == [2, 2, 1, 2, 2, 1]


@sizes
@pytest.mark.parametrize("read_dependent_first", [False, True])
def test_only_arrays_traced_before_the_error_keep_raising(size, read_dependent_first):
    target = make_ones(size)
    dr.scatter(target, 5, dr.arange(UInt32, size) + 1)
    dependents = [target * 2, dr.sum(target)]
    with pytest.raises(IndexError):
        dr.eval(dependents[0] if read_dependent_first else target)
    assert set((target + 1).tolist()) <= {2, 6}
    for dependent in dependents * 2:
        with pytest.raises(IndexError):
            dependent.numpy()


def scatter_in_loop(target, index):
    def body(i):
        dr.scatter_add(target, 1, index + i)
        return (i + 1,)

    dr.while_loop((UInt32(0, 0),), lambda i: i < 2, body)


def assign_then_set_element(target, index):
    target[index] = 2
    target[0] = 2


@sizes
@pytest.mark.parametrize(
    "write",
    [
        scatter_in_loop,
        assign_then_set_element,
        lambda target, index: dr.scatter_exch(target, 2, index),
        lambda target, index: dr.scatter(target, dr.gather(Float, Float(1, 2), index), UInt32(1, 2)),
    ],
    ids=["loop", "assignment", "atomic", "failed value"],
)
def test_each_kind_of_write_leaves_its_target_readable(size, write):
    target = make_ones(size)
    write(target, UInt32(1, size))
    with pytest.raises(IndexError):
        target.numpy()
    assert set(target.tolist()) <= {1, 2}


def test_nested_arrays_and_tensors_are_readable_after_a_bad_index():
    vectors, tensor = Array3f(np.ones((3, 4))), TensorXf(np.ones((4, 2)))
    dr.scatter(vectors, Array3f(2), UInt32(1, 4))
    tensor[UInt32(1, 4)] = 2
    for target in vectors, tensor:
        with pytest.raises(IndexError):
            target.numpy()
        assert np.isin(target.numpy(), [1, 2]).all()


def test_every_discarded_scatter_is_reported():
    first, second = make_ones(8), make_ones(8)
    dr.scatter(first, 2, UInt32(11))
    dr.scatter(second, 2, UInt32(12))
    with pytest.raises(IndexError) as raised:
        dr.eval(first, second)
    report = "".join([str(raised.value), *raised.value.__notes__])
    assert "index 11" in report and "index 12" in report
    assert first.tolist() == second.tolist() == [1] * 8


def test_the_gradient_of_a_failed_gather_keeps_raising():
    source = dr.llvm.ad.Float(1, 2)
    dr.enable_grad(source)
    dr.backward(dr.gather(type(source), source, UInt32(0, 2)))
    for _ in range(2):
        with pytest.raises(IndexError):
            source.grad.numpy()


@pytest.mark.parametrize("update", [add_once, add_twice])
def test_a_replay_with_a_bad_index_leaves_its_target_readable(update):
    target, frozen = make_ones(LARGE), dr.freeze(update)
    for _ in range(3):
        frozen(target, UInt32(0, 1))
    with pytest.raises(IndexError):
        frozen(target, UInt32(2, LARGE))
    frozen(target, UInt32(0, 1))
    assert target.numpy()[:2].tolist() == [5, 5]


def test_threads_that_evaluate_shared_versions_apply_each_scatter_once():
    target, index = make_ones(LARGE), dr.arange(UInt32, 100)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(3) as executor:
            evaluations = []
            for _ in range(500):
                add_once(target, index)
                evaluations += [executor.submit(dr.eval, target) for _ in range(2)]
                dr.eval(target)
            for evaluation in evaluations:
                evaluation.result()
    finally:
        sys.setswitchinterval(interval)
    assert set(CPU.download(target.node.buffer)[:100]) == {501}


def test_interleaved_tasks_have_their_own_flags_and_history():
    async def run_task(is_enabled, yield_count):
        with (
            dr.scoped_set_flag(dr.JitFlag.SymbolicLoops, is_enabled),
            dr.scoped_set_flag(dr.JitFlag.KernelHistory, is_enabled),
        ):
            for _ in range(yield_count):
                await asyncio.sleep(0)
                assert dr.flag(dr.JitFlag.SymbolicLoops) == is_enabled
                dr.eval(Float(1, 2) + 1)

    async def run_tasks():
        await asyncio.gather(run_task(False, 1), run_task(True, 2), run_task(False, 3))

    dr.kernel_history_clear()
    asyncio.run(run_tasks())
    assert len(dr.kernel_history()) == 2
    assert dr.flag(dr.JitFlag.SymbolicLoops) and not dr.flag(dr.JitFlag.KernelHistory)


def test_kernels_run_on_several_threads_without_unix_only_calls():
    program = """
import concurrent.futures.thread, logging, os, random, time, llvmlite.binding, numpy, platformdirs
del os.sysconf, os.geteuid, os.register_at_fork, os.sched_getaffinity, time.CLOCK_MONOTONIC
from tests.robustness.support import *
dr.set_thread_count(2)
run_workload(size=300_000)
"""
    assert run_python(program) == ""
