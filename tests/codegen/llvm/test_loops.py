"""Loops, branches and local arrays."""

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT64, INT8, UINT32
from codegen.ir.loops import COMMON_BOUND, Local
from codegen.ir.memory import SymbolicError
from codegen.ir.node import constant, index, make, scalar
from tests.codegen.support import (
    ZERO,
    assert_matches_reference,
    build_branch,
    build_loop,
    check_index,
    draw_integers,
    evaluate_node,
    make_array,
)

SIZES = [1, 5, 64, 67, 700]
ONE = constant(UINT32, 1)


def counts(size):
    """Step counts that differ by lane, that all lanes share, and that are all 0."""
    return [draw_integers(size, 6), scalar(UINT32, 3, size), scalar(UINT32, 0, size)]


def test_state_of_several_types_that_trades_places(processor):
    def step(active, i, a, b, real, small, flag):
        return [b, a + b, real * 0.5 + ops.cast(i, FLOAT64), small * 3, ~flag]

    for size in SIZES:
        for count in counts(size):
            initial = [ONE, index(size), constant(FLOAT64, 1), draw_integers(size, dtype=INT8), ops.FALSE]
            assert_matches_reference(*build_loop(count, initial, step))


def test_loops_and_branches_in_each_other(processor):
    def outer(active, i, total, hits):
        def inner(active, j, total, hits):
            def odd(active, total, hits):
                return [total * 3 + i, memory.scatter(hits, ONE, j, active, ops.ADD)]

            return build_branch(active & ops.EQ(total + j & 1, 1), [total, hits], odd, ["lanes", "array"])

        return build_loop(i + 1, [total, hits], inner, ["lanes", "array"], active)

    for size in SIZES:
        for count in counts(size):
            assert_matches_reference(
                *build_loop(count, [draw_integers(size), constant(UINT32, 0, 6)], outer, ["lanes", "array"])
            )


def test_a_uniform_scatter_happens_once_for_each_active_lane():
    for count in counts(700):
        (calls,) = build_loop(
            count, [ZERO], lambda m, i, x: [memory.scatter(x, ONE, ZERO, m, ops.ADD)], ["array"]
        )
        assert evaluate_node(calls) == evaluate_node(count).sum()


def test_lanes_that_have_left_neither_fault_nor_load():
    table, count = draw_integers(4), draw_integers(67, 5)

    def step(active, i, total):
        return [total + memory.gather(table, *check_index(count - 1 - i, 4, active))]

    assert_matches_reference(*build_loop(count, [ZERO], step))
    far = scalar(UINT32, 2**31)
    assert_matches_reference(
        *build_branch(
            count > 9, [count], lambda active, x: [memory.gather(table, *check_index(far, 4, active))]
        )
    )
    with pytest.raises(IndexError, match="index 4 is out of range for size 4"):
        evaluate_node(
            *build_loop(count + 1, [ZERO], lambda m, i, x: [x + memory.gather(table, *check_index(i, 4, m))])
        )


def test_a_body_sees_its_own_writes():
    def step(active, i, total, shared):
        before = memory.gather(shared, index(67), active)
        shared = memory.scatter(shared, before * 2 + i, index(67), active)
        return [total + before + memory.gather(shared, index(67), active), shared]

    start = draw_integers(67)
    assert_matches_reference(
        *build_loop(draw_integers(67, 6), [ZERO, start], step, ["lanes", "array"]), start + 0
    )


def test_reading_a_shared_array_as_it_was_before_a_write_is_refused():
    def step(active, i, total, shared):
        written = memory.scatter(shared, i, index(5), active)
        return [memory.gather(shared, memory.gather(written, index(5), active), active), written]

    with pytest.raises(SymbolicError, match="old copy"):
        evaluate_node(build_loop(draw_integers(5, 4), [ZERO, draw_integers(5)], step, ["lanes", "array"])[0])


def elements(array):
    return [memory.read(array, constant(UINT32, i), ops.TRUE) for i in range(3)]


def test_local_arrays_at_uniform_and_own_positions(processor):
    def step(active, i, array):
        own = ops.MOD(memory.read(array, ops.MOD(i, 3), active), 3)
        array = memory.write(array, i + 1, own, active, ops.ADD)
        return [memory.write(array, memory.read(array, own, active) * 2, ops.MOD(i + 1, 3), active)]

    for size in SIZES:
        for count in counts(size):
            (array,) = build_loop(
                count, [memory.make_local(UINT32, 3, draw_integers(size))], step, [Local(3)]
            )
            assert_matches_reference(*elements(array))


def test_an_old_version_of_a_local_array_keeps_its_elements():
    old = memory.write(memory.make_local(BOOL, 3, ops.FALSE), ops.TRUE, draw_integers(67, 3), ops.TRUE)
    new = memory.write(old, ops.TRUE, draw_integers(67, 3, seed=1), ops.TRUE)
    at = ops.cast(memory.read(new, ONE, ops.TRUE), UINT32)
    assert_matches_reference(memory.read(old, at, ops.TRUE), *elements(new))


@pytest.mark.parametrize(
    "step",
    [
        lambda active, i, a, b: [b, memory.write(a, i, ONE, active)],
        lambda active, i, a, b: [b, b],
        lambda active, i, a, b: [memory.make_local(UINT32, 3, i), a],
        lambda active, i, a, b: [memory.write(memory.make_local(UINT32, 3, i), ONE, ONE, active), b],
    ],
    ids=["swapped", "copied", "new", "new and written"],
)
def test_local_arrays_that_move_between_variables(step):
    initial = [memory.make_local(UINT32, 3, draw_integers(67, seed=seed)) for seed in (1, 2)]
    a, b = build_loop(draw_integers(67, 6), initial, step, [Local(3)] * 2)
    assert_matches_reference(*elements(a), *elements(b))


def test_a_tape_grows_and_is_read_backwards_while_effects_happen_once(processor):
    count = draw_integers(67, 300)

    def forward(active, i, tape, calls):
        return [memory.write(tape, i * count, i, active), memory.scatter(calls, ONE, ZERO, active, ops.ADD)]

    tape, calls = build_loop(
        count, [memory.make_local(UINT32, None), make_array([0], UINT32)], forward, [Local(None), "array"]
    )
    bound = make(COMMON_BOUND, UINT32, count.size, (count,))

    def backward(active, i, total):
        step = bound - 1 - i
        taken = active & (step < count)
        return [ops.SELECT(taken, total * 3 + memory.read(tape, step, taken), total)]

    assert_matches_reference(*build_loop(bound, [ZERO], backward), calls)
    np.testing.assert_array_equal(evaluate_node(calls), evaluate_node(count).sum())
