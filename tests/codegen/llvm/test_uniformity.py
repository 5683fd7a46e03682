"""Which values are uniform, and how wide packets are."""

from codegen.ir import memory, ops
from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT32
from codegen.ir.node import index, scalar
from codegen.ir.traversal import postorder
from codegen.kernel.instruction_scheduling import schedule_instructions
from codegen.llvm.backend import CPU
from codegen.llvm.target import Target
from codegen.llvm.uniformity import Varies, analyze_uniformity, choose_packet_shape
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import ZERO, build_loop, check_index, draw_integers

LANE, COUNT = index(9), scalar(UINT32, 5)
AVX512 = Target("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx512f,+avx2")


def test_only_what_depends_on_the_lane_varies():
    uniform = COUNT * 2
    root = uniform + LANE
    varies = analyze_uniformity(postorder([root]))
    assert (varies[uniform], varies[root]) == (Varies.NEVER, Varies.BY_LANE)


def test_lanes_in_a_loop_agree_on_its_counter_but_not_on_where_it_ends():
    for count, at_the_end in (COUNT, Varies.BY_PACKET), (LANE, Varies.BY_LANE):
        (result,) = build_loop(count, [ZERO], lambda active, i, x: [x + i])
        varies = analyze_uniformity(postorder([result]))
        assert (varies[result.args[0].args[2]], varies[result]) == (Varies.BY_PACKET, at_the_end)


def test_variation_spreads_from_step_to_step():
    a, _, _ = build_loop(COUNT, [ZERO, ZERO, LANE], lambda active, i, a, b, c: [b, c, c])
    assert analyze_uniformity(postorder([a]))[a] is Varies.BY_LANE


def shape(*roots):
    return choose_packet_shape(schedule_instructions(roots), analyze_uniformity(postorder(roots)), AVX512)


def test_vectors_suit_the_commonest_width():
    assert [shape(ops.SQRT(ops.cast(LANE, dtype)) * 2)[0] for dtype in (FLOAT32, FLOAT64)] == [16, 8]


def test_loops_run_several_vectors_while_the_registers_last():
    def rotating(count):
        return build_loop(
            LANE,
            [LANE + i for i in range(count)],
            lambda m, i, *x: [sum(x[1:], x[0]), *(v * x[0] for v in x[1:])],
        )

    assert shape(*rotating(2))[1] == 4
    assert shape(*rotating(40))[1] == 1


def test_uniform_and_consecutive_indices_need_no_gather_instruction():
    table = draw_integers(99)

    def gathers(node):
        return "masked.gather" in CPU.source(list_kernels([node])[0], "llvm")

    assert gathers(memory.gather(table, draw_integers(9)))
    assert not gathers(memory.gather(table, LANE + COUNT))
    assert not gathers(memory.view(table, (3, 20), (30, 1)))
    assert not gathers(
        *build_loop(LANE, [ZERO], lambda m, i, x: [x + memory.gather(table, *check_index(i, 99, m))])
    )
