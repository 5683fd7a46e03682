"""The verifier accepts what the constructors build, and names what a faulty pass has broken."""

import pytest

from codegen.ir import loops, memory, ops
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32
from codegen.ir.node import constant, index, make
from codegen.ir.verifier import InvalidGraph, verify
from tests.codegen.support import build_loop

LANE, REAL = index(5), constant(FLOAT32, 1, 5)
STATE = loops.make_state(2, UINT32, 5)


def make_without_flags(node):
    node.flags = 0
    return node


def test_a_valid_graph_passes():
    (x,) = build_loop(LANE, [REAL], lambda active, i, x: [x + memory.gather(REAL, i, active)])
    assert verify([x, x < 1]) is None


@pytest.mark.parametrize(
    "node, message",
    [
        (make(ops.ADD, UINT32, 5, (LANE,)), "needs 2 operands"),
        (make(ops.ADD, FLOAT32, 5, (LANE, REAL)), "mixes dtypes"),
        (make(ops.LT, UINT32, 5, (LANE, LANE)), "wrong dtype"),
        (make(ops.ADD, UINT32, 5, (LANE, index(4))), "does not broadcast"),
        (make(ops.SELECT, UINT32, 5, (LANE, LANE, LANE)), "needs a mask"),
        (make(memory.GATHER, FLOAT32, 5, (REAL, REAL, ops.TRUE)), "uint32 index"),
        (make(memory.READ, FLOAT32, 5, (REAL, LANE, ops.TRUE)), "wrong kind of array"),
        (STATE + 1, "depends on a loop's state"),
        (make_without_flags(STATE + 1), "lacks the flag"),
        (
            loops.make_loop(loops.Loop((loops.make_state(2, BOOL, 5),), (ops.TRUE,), (LANE,)), 5),
            "changes the dtype",
        ),
    ],
)
def test_a_broken_invariant_is_named(node, message):
    with pytest.raises(InvalidGraph, match=f"After a pass.*{message}"):
        verify([node], "a pass")
