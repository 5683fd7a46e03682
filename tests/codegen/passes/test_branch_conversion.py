"""Costly sides of selects become branches."""

import numpy as np
import pytest

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.node import index
from codegen.ir.ops import EQ, SELECT, TRUE
from codegen.kernel.instruction_scheduling import schedule_instructions
from codegen.passes.branch_conversion import convert_selects_to_branches
from tests.codegen.support import (
    ZERO,
    assert_matches_reference,
    build_loop,
    check_index,
    draw_integers,
    evaluate_node,
)

LANE = index(200)


def costly(x, seed=3):
    for _ in range(20):
        x = x * seed + 1
    return x


def branches(*roots):
    guarded = convert_selects_to_branches(roots)
    return list(schedule_instructions([guarded[root] for root in roots]).bodies.values())


def test_only_costly_work_that_one_side_alone_needs_is_guarded():
    shared = costly(LANE)
    assert not branches(SELECT(LANE < 4, LANE * 3, LANE))
    assert not branches(SELECT(LANE < 4, shared, LANE), shared)
    assert not branches(SELECT(LANE < 4, costly(ZERO), LANE))
    (body,) = branches(SELECT(LANE < 4, costly(shared, 5), shared))
    assert sum(node.op.cost for node in body.nodes) == 40


def test_a_chain_of_selects_has_a_branch_for_each_case():
    result = LANE
    for case in range(5):
        result = SELECT(EQ(LANE >> 5, case), costly(LANE, case + 2), result)
    assert len(branches(result)) == 5
    assert_matches_reference(result)


def test_nested_shared_and_looped_sides_keep_their_values():
    def step(active, i, x):
        inner = SELECT(x & 1 < 1, costly(x), costly(x, 5))
        first = SELECT(mask := i + 100 < LANE, inner, x)
        return [first + SELECT(mask, costly(inner + first), 7)]

    assert_matches_reference(*build_loop(draw_integers(200, 4), [LANE], step), step(TRUE, ZERO, LANE)[0])


def test_a_check_fails_whether_or_not_a_neighbour_takes_its_side():
    table, nobody = draw_integers(10, dtype=UINT32), LANE > 1000
    masked = SELECT(nobody, costly(memory.gather(table, *check_index(LANE, 10, nobody))), LANE)
    assert np.array_equal(evaluate_node(masked), np.arange(200))
    with pytest.raises(IndexError):
        evaluate_node(SELECT(nobody, costly(memory.gather(table, *check_index(LANE, 10))), LANE))


def test_a_branch_on_values_that_all_lanes_share_keeps_them_uniform():
    count = draw_integers(1, 3) + 2
    assert_matches_reference(
        *build_loop(count, [count], lambda active, i, x: [SELECT(EQ(i, 1), costly(x), x + 1)])
    )


def test_work_that_only_a_masked_scatter_needs_is_skipped():
    target, mask = draw_integers(200), LANE < 4
    written = memory.scatter(target, costly(LANE), LANE, mask)
    assert len(branches(written)) == 1
    assert_matches_reference(written)


def test_a_nested_arm_under_a_factor_of_a_uniform_mask():
    for bound in 0, 1:
        uniform = (bound > ZERO) & (ZERO < 5)
        inner = SELECT(uniform & (costly(LANE) < 2**31), LANE, 2)
        assert_matches_reference(SELECT(LANE < 100, inner, 3))
