"""Lanes that pause at a loop or a branch, while the others take new work."""

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.loops import Local
from codegen.ir.node import constant, index
from codegen.ir.ops import SELECT, TRUE
from codegen.llvm import suspension
from codegen.llvm.kernel_emitter import KernelEmitter
from codegen.llvm.target import get_host_target
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import (
    ZERO,
    assert_matches_reference,
    build_loop,
    check_index,
    draw_integers,
    evaluate_node,
)


def mix(x, round_count=60):
    for _ in range(round_count):
        x = x * 747796405 + (x >> 7)
    return x


def count_suspensions(*roots):
    return sum(len(KernelEmitter(kernel, get_host_target()).suspensions) for kernel in list_kernels(roots))


@pytest.mark.parametrize("size", [2, 37, 3001])
def test_refilled_lanes_store_reduce_and_scatter_once(processor, size):
    before = mix(draw_integers(size), 2)
    (x,) = build_loop(draw_integers(size, 30), [before], lambda active, i, x: [mix(x + i + before)])
    histogram = memory.scatter(constant(UINT32, 0, 8), before, x & 7, TRUE, ops.ADD)
    outputs = x ^ before, x < before, memory.reduce(ops.ADD, x + index(size)), histogram
    assert count_suspensions(*outputs) == 1
    assert_matches_reference(*outputs)


def test_paused_lanes_keep_their_local_arrays_in_nested_loops_and_branches(processor):
    table, size = draw_integers(50), 1500

    def run_inner(active, j, x, stack):
        stack = memory.write(stack, x + j, x >> 30, active)
        is_rare = (x & 7) < 1
        found = memory.gather(table, *check_index(ops.MOD(x, 50), 50, active & is_rare))
        return [SELECT(is_rare, mix(x + found, 100), x * 3 + memory.read(stack, x & 3, active)), stack]

    def run_outer(active, i, x):
        stack = memory.write(memory.make_local(UINT32, 4, i), x, ZERO, active)
        y, stack = build_loop(x & 15, [x, stack], run_inner, ["lanes", Local(4)], mask=active, size=size)
        return [y + x + memory.read(stack, ZERO + 1, active)]

    (result,) = build_loop(draw_integers(size, 6), [draw_integers(size, 1000)], run_outer)
    assert count_suspensions(result) == 3
    assert_matches_reference(result)


def test_a_bad_index_in_a_refilled_lane_raises():
    table = draw_integers(50)
    indices = SELECT(index(500) < 499, draw_integers(500, 50), 50)
    (x,) = build_loop(draw_integers(500, 9) + 1, [index(500)], lambda active, i, x: [mix(x)])
    result = x + memory.gather(table, *check_index(indices, 50))
    assert count_suspensions(result) == 1
    with pytest.raises(IndexError, match="index 50"):
        evaluate_node(result)


def test_cheap_loops_and_loops_that_share_an_index_are_not_suspended():
    counts, table = draw_integers(99, 9), draw_integers(9)
    assert not count_suspensions(*build_loop(counts, [index(99)], lambda active, i, x: [x * 3]))
    (x,) = build_loop(counts, [index(99)], lambda active, i, x: [mix(x + memory.gather(table, i, active))])
    assert not count_suspensions(x)
    assert np.any(evaluate_node(x))


def test_paused_lanes_keep_the_results_of_an_earlier_uniform_loop(monkeypatch):
    monkeypatch.setattr(suspension, "_MAX_OVERHEAD", 1000)
    inputs = [draw_integers(300, seed=seed) for seed in range(6)]
    first = build_loop(draw_integers(1, 3) + 1, inputs, lambda active, i, *xs: [x * 3 for x in xs], size=300)
    (x,) = build_loop(draw_integers(300, 9), first[:1], lambda active, i, x: [mix(x)])
    outputs = [x + value for value in first]
    assert count_suspensions(*outputs) == 1
    assert_matches_reference(*outputs)
