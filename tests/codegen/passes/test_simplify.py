"""The exact simplifications, and the merging of equal nodes."""

from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32
from codegen.ir.node import BUFFER, CONSTANT, constant, index, make
from codegen.ir.traversal import postorder
from codegen.passes.simplify import MATERIALIZE, Rewriter, simplify
from tests.codegen.support import build_loop

X, N, MASK = (make(BUFFER, dtype, 9, (), i) for i, dtype in enumerate([FLOAT32, UINT32, BOOL]))


def simplified(node):
    return Rewriter(simplify).graph([node])[node]


def ops_of(node):
    return [inner.op for inner in postorder([simplified(node)])]


def test_identities_vanish():
    for node in X * 1, ops.detach(ops.variable(X)), ops.SELECT(ops.TRUE, X, -X), ops.SELECT(MASK, X, X):
        assert simplified(node) is X
    assert simplified(N + 0) is N
    assert simplified(MASK & ops.TRUE) is MASK


def test_what_would_change_a_float_stays():
    for node in X + 0, X * 0, X - X, X / 49, ops.CHAIN(X, float("inf")):
        assert simplified(node).op is node.op


def test_a_chain_with_a_finite_constant_is_a_product():
    assert simplified(ops.CHAIN(X, 2)).op is ops.MUL
    assert BUFFER not in ops_of(ops.CHAIN(0, X))


def test_equal_nodes_merge():
    assert ops_of(ops.SQRT(X * 2) + ops.SQRT(X * 2)).count(ops.SQRT) == 1


def test_the_two_zeros_do_not_merge():
    assert ops_of(ops.COPYSIGN(X, 0.0) + ops.COPYSIGN(X, -0.0)).count(ops.COPYSIGN) == 2


def test_the_variables_of_a_loop_do_not_merge():
    a, b = build_loop(N, [N, N], lambda active, i, a, b: [a + 2, b * 2])
    states = simplified(a + b).args[0].args[0].args[:4]
    assert len(set(states)) == 4


def test_work_on_equal_elements_is_done_on_one():
    node = simplified(ops.SQRT(constant(FLOAT32, 2, 9) * 3))
    assert (node.op, node.size, node.args[0].op, node.args[0].size) == (ops.BROADCAST, 9, ops.SQRT, 1)


def test_only_sources_that_are_not_known_need_memory():
    assert MATERIALIZE in ops_of(memory.gather(X + 1, N))
    for source in index(5), constant(FLOAT32, 2, 5):
        assert memory.GATHER not in ops_of(memory.gather(source, N))


def test_work_on_no_lanes_vanishes():
    assert ops_of(index(0) * 2) == [CONSTANT]
    assert simplified(memory.scatter(N, index(0), index(0))) is N
