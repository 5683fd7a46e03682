"""Loops lose the variables that nothing needs."""

from codegen.ir import memory, ops
from codegen.ir.loops import LOOP, Loop
from codegen.ir.traversal import postorder
from codegen.passes.dead_code import find_live_states, prune_loops
from tests.codegen.support import ZERO, assert_matches_reference, build_loop, draw_integers


def three_variables():
    return build_loop(draw_integers(9, 5), [ZERO] * 3, lambda active, i, a, b, c: [a + b, b + i, c + a])


def variable_counts(root):
    return [len(Loop.of(node).states) for node in postorder([prune_loops([root])[root]]) if node.op is LOOP]


def test_a_variable_lives_if_a_living_one_reads_it():
    found = [list(find_live_states([result]).values()) for result in three_variables()]
    assert found == [[[0, 1, 2, 3]], [[0, 1, 3]], [[0, 1, 2, 3, 4]]]


def test_results_follow_their_variable():
    b = three_variables()[1]
    assert prune_loops([b])[b].attr == (2, "lanes")
    assert_matches_reference(b)


def test_an_inner_loop_goes_with_the_variable_that_it_serves():
    def step(active, i, a, b):
        return [*build_loop(i, [a], lambda active, j, a: [a + j], mask=active), b + 1]

    a, b = build_loop(draw_integers(9, 5), [ZERO] * 2, step)
    assert variable_counts(a) == [3, 3]
    assert variable_counts(b) == [3]


def test_writes_that_nobody_can_see_are_not_made(launches):
    def step(active, i, x, counts):
        return [x + i, memory.scatter(counts, x, i, active, ops.ADD)]

    x = build_loop(draw_integers(9, 5), [ZERO, draw_integers(5)], step, ["lanes", "array"])[0]
    assert_matches_reference(x)
    assert [launch.work.targets for launch in launches] == [()]
