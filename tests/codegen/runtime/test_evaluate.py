"""Plans and their keys, writing in place, and what an error leaves behind."""

import gc
import weakref

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import FLOAT16, FLOAT32, UINT32
from codegen.ir.node import constant, index, make_buffer_node, scalar
from codegen.llvm.backend import CPU
from codegen.llvm.memory import ExternalHostBuffer
from codegen.runtime.evaluate import evaluate
from tests.codegen.support import (
    ZERO,
    assert_matches_reference,
    build_loop,
    check_index,
    draw_integers,
    evaluate_node,
    make_array,
)

LARGE = 20_000  # worth overwriting
SEVEN = constant(UINT32, 7)


@pytest.mark.parametrize("dtype", [UINT32, FLOAT16, FLOAT32], ids=str)
def test_new_numbers_and_sizes_need_no_compilation(cold, dtype):
    for number, size in enumerate([2, 100, 33, 5000]):
        assert_matches_reference(draw_integers(size, dtype=dtype) * scalar(dtype, number))
    assert (cold.kernels, cold.compilations) == (4, 1)


def test_a_plan_is_not_reused_where_sizes_or_operands_coincide_differently():
    for first, second in (9, 9), (9, 8), (1, 9), (9, 1), (0, 9), (1, 1), (9, 9):
        assert_matches_reference(draw_integers(first) + 1, draw_integers(second) * 2)
    x, y = draw_integers(9), draw_integers(9, seed=1)
    for a, b, c in (x, x, x), (x, y, x), (x, y, y), (x, x, y):
        assert_matches_reference(a * 2 - b * 3 + c)


def test_evaluation_frees_operands_without_the_garbage_collector():
    gc.disable()
    try:
        x = draw_integers(9)
        buffer, y = weakref.ref(x.buffer), memory.gather(x + 1, ZERO) + x
        del x
        evaluate_node(y)
        assert buffer() is None
    finally:
        gc.enable()


def zeros():
    return make_array(np.zeros(LARGE), UINT32)


def test_a_target_that_nothing_else_sees_is_overwritten():
    x = zeros()
    address = x.buffer.address
    for operator in None, ops.ADD, ops.ADD, None:
        x = memory.scatter(x, SEVEN, *check_index(index(3), LARGE), operator)
    assert_matches_reference(x)
    assert x.buffer.address == address


@pytest.mark.parametrize(
    ("keep", "read"),
    [
        (lambda x: x, evaluate_node),
        (lambda x: x * 2, evaluate_node),
        (lambda x: make_buffer_node(x.buffer), evaluate_node),
        (lambda x: CPU.download(x.buffer), np.array),
        (lambda x: memory.scatter(x, ZERO, index(3), operator=ops.ADD), evaluate_node),
    ],
    ids=["node", "pending use", "second node", "numpy view", "other version"],
)
def test_a_target_that_something_sees_is_copied(keep, read):
    x = zeros()
    kept = keep(x)
    x = memory.scatter(x, SEVEN, index(3))
    assert evaluate_node(x).sum() == 21
    assert not read(kept).any()


def test_a_version_between_two_writes_keeps_its_value():
    first = memory.scatter(zeros(), SEVEN, index(3), operator=ops.ADD)
    assert evaluate_node(memory.scatter(first, SEVEN, index(3), operator=ops.ADD)).sum() == 42
    assert evaluate_node(first).sum() == 21


def test_external_memory_is_never_overwritten():
    data = np.zeros(LARGE, np.uint32)
    assert_matches_reference(
        memory.scatter(make_buffer_node(ExternalHostBuffer(data, UINT32)), SEVEN, index(3))
    )
    assert not data.any()


def test_a_scatter_reads_its_own_target_as_it_was():
    x = draw_integers(LARGE)
    x = memory.scatter(x, x, LARGE - 1 - index(LARGE))
    x = memory.scatter(x, memory.gather(x, index(LARGE - 1)), index(LARGE - 1) + 1)
    assert_matches_reference(x)


def test_a_fault_spoils_only_what_depends_on_it():
    good = memory.scatter(zeros(), SEVEN, index(LARGE), operator=ops.ADD)
    bad = memory.gather(draw_integers(9), *check_index(index(LARGE), 9))
    for _ in range(2):
        with pytest.raises(IndexError):
            evaluate([good, bad + 1], CPU)
    assert set(evaluate_node(good)) == {7}


def test_a_half_written_array_goes_on_raising():
    x = memory.scatter(zeros(), SEVEN, *check_index(index(LARGE) + 1, LARGE))
    for _ in range(2):
        with pytest.raises(IndexError, match=f"index {LARGE} is out of range"):
            evaluate_node(x + 1)


def test_a_body_node_that_equals_an_input_stays_symbolic():
    x, inside = draw_integers(9), []

    def step(active, i, total):
        inside.append(ops.SELECT(ops.TRUE, x, total))
        return [total + inside[0]]

    assert_matches_reference(*build_loop(draw_integers(9, 4), [ZERO], step))
    assert inside[0].buffer is None
