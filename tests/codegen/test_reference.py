"""The interpreter itself. `test_values` has its results for the elementwise ops."""

import numpy as np

from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.loops import Local
from codegen.ir.node import constant, index
from codegen.ir.traversal import postorder
from codegen.library import scan
from codegen.llvm.backend import CPU
from codegen.reference import interpret
from tests.codegen.support import ZERO, build_loop, make_array


def lists(*nodes):
    return [elements.tolist() for elements in interpret(nodes, CPU.download)]


def test_it_changes_no_node_and_no_buffer():
    target = make_array([1, 2, 3], UINT32)
    root = memory.scatter(target, target + 1, index(3)) * 2
    before = [(node, node.op, node.args, node.buffer, node.first_evaluation) for node in postorder([root])]
    assert lists(root, target) == [[4, 6, 8], [1, 2, 3]]
    assert before == [
        (node, node.op, node.args, node.buffer, node.first_evaluation) for node in postorder([root])
    ]


def test_it_does_not_recurse_over_a_long_chain():
    x = index(2)
    for _ in range(3000):
        x = x + 1
    assert lists(x) == [[3000, 3001]]


def test_views_reductions_and_library_calls():
    x, table = index(24), np.arange(24).reshape(2, 3, 4)
    assert lists(
        memory.view(x, (4, 3), (1, -4), 8),
        memory.reduce(ops.ADD, x, (2, 3, 4)),
        scan.Scan(ops.ADD, exclusive=False, reverse=False).make_node(x, (2, 3, 4)),
    ) == [expected.ravel().tolist() for expected in (table[0, ::-1].T, table.sum(1), table.cumsum(1))]


def test_atomics_take_the_lanes_in_order():
    target, values = make_array([5], UINT32), make_array([1, 2, 3], UINT32)
    assert lists(*memory.make_atomic("add", target, ZERO, values > 1, values)) == [[10], [0, 5, 7]]
    assert lists(*memory.make_atomic("exchange", target, ZERO, ops.TRUE, values)) == [[3], [5, 1, 2]]
    five = constant(UINT32, 5)
    assert lists(*memory.make_atomic("compare_exchange", target, ZERO, ops.TRUE, five, values)) == [
        [1],
        [5, 1, 1],
    ]


def test_a_local_array_grows_in_each_lane():
    count = make_array([1, 3], UINT32)
    (tape,) = build_loop(
        count,
        [memory.make_local(UINT32, None)],
        lambda active, i, tape: [memory.write(tape, count * 10 + i, i, active)],
        [Local(None)],
    )
    assert lists(memory.read(tape, count - 1, ops.TRUE), memory.read(tape, ZERO, count > 1)) == [
        [10, 32],
        [0, 30],
    ]


def test_a_variable_of_size_one_may_differ_by_lane():
    with loops.open_body() as bit:
        active, x = loops.make_state(bit, BOOL, 1), loops.make_state(bit, UINT32, 1)
        next_state = x + index(3) + 1
        loop = loops.make_loop(loops.Loop((active, x), (ops.TRUE, ZERO), (x * 2 < 4, next_state)), 3)
    assert lists(loops.make_result(loop, 1, x, "lanes", False)) == [[3, 4, 6]]
