"""The order and the nesting of a kernel's nodes."""

from codegen.ir import memory, ops
from codegen.ir.dtypes import UINT32
from codegen.ir.node import index
from codegen.kernel.instruction_scheduling import schedule_instructions
from tests.codegen.support import ZERO, build_loop

LANE = index(9)


def test_captured_work_stays_outside_a_loop():
    captured = LANE * 3
    (result,) = build_loop(LANE, [ZERO], lambda active, i, x: [x + captured])
    block = schedule_instructions([result])
    assert captured in block.nodes
    assert captured not in block.bodies[result.args[0]].nodes


def two_versions():
    old = memory.write(memory.make_local(UINT32, 9, ZERO), LANE, LANE, ops.TRUE)
    new = memory.write(old, LANE, ZERO, ops.TRUE)
    return old, new, memory.read(new, LANE, ops.TRUE)


def test_a_write_waits_until_the_old_version_is_read():
    old, new, from_new = two_versions()
    from_old = memory.read(old, LANE, ops.TRUE)
    block = schedule_instructions([from_new, from_old])
    assert block.nodes.index(from_old) < block.nodes.index(new)
    assert not block.copies


def test_the_old_version_is_copied_if_the_write_cannot_wait():
    old, new, from_new = two_versions()
    assert schedule_instructions([memory.read(old, from_new, ops.TRUE)]).copies == {(new, 0)}
