"""Loops that run together with their derivatives' copies."""

from codegen.ir import loops
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.node import constant
from codegen.passes.loop_merging import merge_loops
from codegen.transforms.loop_reversal import extend_loop


def test_merged_loops_have_one_node_for_each_result():
    zero = constant(UINT32, 0)
    initial = constant(BOOL, True), zero
    _, count = loops.build_loop(initial, ["lanes"] * 2, 1, lambda states: (states[1] < 3, states[1] + 1))
    (loop,) = count.args
    total = loops.copy_state(loop.args[1])
    (extra,) = extend_loop(loop, loops.Loop((total,), (zero,), (total + 2,)))
    same_count = loops.make_loop_result(extra.args[0], 1)
    merged = merge_loops([count, same_count, extra])
    assert merged[count] is merged[same_count]
    assert merged[count].args == merged[extra].args
