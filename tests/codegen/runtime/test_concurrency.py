"""Threads, forks and signals."""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.loops import build_loop
from codegen.ir.node import index, scalar
from codegen.llvm.backend import CPU
from codegen.reference import interpret
from tests.codegen.support import assert_matches_reference, draw_integers, evaluate_node


def use_the_workers():
    assert_matches_reference(memory.reduce(ops.ADD, index(1_000_000) * 3))


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def test_threads_evaluate_nodes_that_they_share(frequent_switches):
    with ThreadPoolExecutor(4) as threads:
        for depth in list(range(6)) * 15:
            x = index(50_000)
            for _ in range(depth):
                x = x * 3 + 1
            written = memory.scatter(draw_integers(x.size), x, index(x.size), operator=ops.ADD)
            roots = [x, written, written + x, memory.reduce(ops.ADD, written)]
            expected = interpret(roots, CPU.download)
            for found, elements in zip(threads.map(evaluate_node, roots), expected, strict=True):
                np.testing.assert_array_equal(found, elements)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_compiles_and_has_workers_of_its_own(set_threads):
    def work():
        use_the_workers()
        assert_matches_reference(draw_integers(9) * 12345)

    set_threads(3)
    use_the_workers()
    child = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_an_endless_kernel(threads, set_threads):
    def run(start):
        initial = [ops.TRUE, index(1000) * 2 + scalar(UINT32, start)]
        return evaluate_node(
            build_loop(initial, ["lanes"] * 2, 1000, lambda s: [ops.EQ(s[1] & 1, 0), s[1] + 2])[1]
        )

    set_threads(threads)
    assert run(1)[0] == 3
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            run(0)
    finally:
        signal.signal(signal.SIGINT, before)
    use_the_workers()


def test_the_kernels_of_a_plan_compile_before_the_first_one_runs(monkeypatch, launches):
    launch_counts, start_compilation = [], CPU.start_compilation

    def record_compilation(kernel):
        launch_counts.append(len(launches))
        return start_compilation(kernel)

    monkeypatch.setattr(CPU, "start_compilation", record_compilation)
    x = draw_integers(100)
    total = memory.reduce(ops.ADD, x * 7919)
    assert_matches_reference(memory.reduce(ops.MAXIMUM, (x ^ total) * 7907) + x * 7901)
    assert launch_counts == [0, 0, 0]
    assert launches.compilations == 3
