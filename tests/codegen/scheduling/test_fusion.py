"""What shares a kernel."""

from codegen.ir import memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.node import constant, index, scalar
from codegen.library import scan
from tests.codegen.support import ZERO, assert_matches_reference, build_loop, draw_integers

ONE = constant(UINT32, 1)


def total(x):
    return memory.reduce(ops.ADD, x)


def test_stores_and_reductions_of_one_size_fuse(launches):
    x = draw_integers(99)
    assert_matches_reference(
        x + 1, x < 3, total(x * x), memory.reduce(ops.MAXIMUM, x), memory.reduce(ops.ADD, x, (9, 11, 1))
    )
    assert launches.kernels <= 2


def test_a_reduction_stores_no_temporary(launches):
    assert_matches_reference(total(index(100_000) * 3), total(index(100_000) ^ 5))
    assert [launch.bytes_written for launch in launches] == [8]


def test_each_size_has_a_kernel(launches):
    assert_matches_reference(draw_integers(99) + 1, draw_integers(98) + 1, draw_integers(99) * 2)
    assert sorted(launch.lanes for launch in launches) == [98, 99]


def test_a_literal_needs_no_kernel(launches):
    assert_matches_reference(scalar(UINT32, 3, 99), ops.broadcast(ONE, 5), draw_integers(9) * 1)
    assert launches.kernels == 0


def test_reading_a_reduction_a_gather_source_or_a_library_call_cuts(launches):
    x, running_sum = draw_integers(99), scan.Scan(ops.ADD, exclusive=False, reverse=False)
    for node in (
        x - total(x),
        memory.gather(x + 1, draw_integers(99, 99)),
        running_sum.make_node(x + 1, (1, 99, 1)) + 1,
    ):
        launches.clear()
        assert_matches_reference(node)
        assert launches.kernels == 2


def test_a_repeated_stencil_takes_one_kernel_a_step(cold):
    x = draw_integers(99)
    for _ in range(12):
        x = memory.view(x, [x.size - 1], [1]) + memory.view(x, [x.size - 1], [1], 1)
    assert_matches_reference(x)
    assert (cold.kernels, cold.compilations) == (12, 1)


def test_scatters_share_a_kernel_only_if_they_commute(launches):
    for operators, kernels in (
        ([ops.ADD] * 3, 1),
        ([ops.ADD, ops.MAXIMUM], 2),
        ([None, None], 2),
        ([None, ops.ADD], 2),
    ):
        launches.clear()
        x = draw_integers(9)
        for i, operator in enumerate(operators):
            x = memory.scatter(x, ONE + i, draw_integers(99, 9, seed=i), operator=operator)
        assert_matches_reference(x)
        assert launches.kernels == kernels


def test_scatters_to_different_targets_share_a_kernel(launches):
    at = draw_integers(99, 9)
    assert_matches_reference(
        memory.scatter(draw_integers(9), at, at), memory.scatter(draw_integers(20), at, at, operator=ops.ADD)
    )
    assert launches.kernels == 1


def test_a_loop_runs_once_for_all_its_results(launches):
    a, b = build_loop(draw_integers(99, 5), [ZERO, ONE], lambda active, i, a, b: [a + i, b * 2])
    assert_matches_reference(a - total(a))
    assert_matches_reference(b + 1)
    assert sum(launch.work.has_loops for launch in launches) == 1


def test_a_loop_on_one_lane_is_not_repeated_in_every_lane(launches):
    (x,) = build_loop(scalar(UINT32, 5), [ONE], lambda active, i, x: [x * 2])
    assert_matches_reference(draw_integers(99) + x)
    assert [(launch.lanes, launch.work.has_loops) for launch in launches] == [(1, True), (99, False)]
