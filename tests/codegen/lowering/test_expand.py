"""Lowering leaves only the primitives that every backend spells."""

import pytest

from codegen.ir import elementary, ops
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT32, UINT64
from codegen.ir.node import BUFFER, Op, make
from codegen.ir.traversal import postorder
from codegen.lowering.expand import lower
from codegen.lowering.primitives import REQUIRED, Features

TABLE = {
    op for module in (ops, elementary) for op in vars(module).values() if isinstance(op, Op) and op.arity
}


@pytest.mark.parametrize("op", sorted(TABLE, key=repr), ids=repr)
def test_each_op_is_required_or_has_a_rule(op):
    for dtype in (BOOL, INT8, INT32, UINT64, FLOAT32, FLOAT64):
        if dtype.kind in op.accepts:
            first = {ops.SELECT: make(BUFFER, BOOL, 2), elementary.POLYGAMMA: 1}.get(
                op, make(BUFFER, dtype, 2)
            )
            root = op(first, *(make(BUFFER, dtype, 2) for _ in range(op.arity - 1)))
            lowered = postorder([lower([root], Features())[root]])
            assert {node.op for node in lowered if node.op.arity} <= REQUIRED
