"""Long programs are cut into stages."""

from collections import Counter

import numpy as np

from codegen.ir.dtypes import UINT32
from codegen.ir.node import index, scalar
from codegen.ir.traversal import postorder
from codegen.scheduling.partitioning import MIN_PARTITION_COST, assign_partitions
from tests.codegen.support import assert_matches_reference, build_loop, draw_integers, evaluate_node


def get_partitions(root, is_wide=False):
    order = postorder([root])
    return assign_partitions(order, {node: node.args for node in order}, is_wide)


def diamonds(x, count):
    for _ in range(count):
        x = (x * 3 ^ x >> 1) + (x << 2)
    return x


def test_a_short_program_is_one_stage():
    assert get_partitions(diamonds(index(9), 100)) is None


def test_stages_are_bounded_and_cut_where_one_value_is_live():
    stage = get_partitions(diamonds(index(9), 2000))
    costs = Counter(number for node, number in stage.items() if node.op.cost)
    assert max(costs.values()) <= MIN_PARTITION_COST
    crossing = {arg for node in stage for arg in node.args if arg.args and stage[arg] != stage[node]}
    assert len(crossing) == len(costs) - 1 >= 4


def test_wide_arrays_are_not_partitioned_where_many_values_are_live():
    values = [index(9) + i for i in range(40)]
    for _ in range(30):
        values = [a * b + 1 for a, b in zip(values, [*values[1:], values[0]], strict=True)]
    root = sum(values[1:], values[0])
    assert max(get_partitions(root).values()) > 0
    assert max(get_partitions(root, is_wide=True).values()) == 0
    assert max(get_partitions(diamonds(index(9), 2000), is_wide=True).values()) > 0


def test_a_repeated_step_compiles_once(cold):
    x = draw_integers(9)
    start = evaluate_node(x)
    for _ in range(20_000):
        x = x + scalar(UINT32, 1)
    np.testing.assert_array_equal(evaluate_node(x), start + 20_000)
    assert cold.kernels >= 10
    assert cold.compilations <= 2


def test_a_loop_is_never_cut(launches):
    assert_matches_reference(
        *build_loop(
            draw_integers(9, 3), [index(9)], lambda active, i, x: [diamonds(x, MIN_PARTITION_COST // 4)]
        )
    )
    assert sum(launch.work.has_loops for launch in launches) == 1
