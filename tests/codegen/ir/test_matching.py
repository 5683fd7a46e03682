"""A matcher accepts exactly the graphs that have its key."""

import random

import numpy as np
import pytest

from codegen.ir import matching, ops
from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.matching import Pattern, Walker
from codegen.ir.node import SCALAR, make, scalar

LEAF = Pattern(("dtype",), {"op": SCALAR}, {0: "attr"}, 0)
INTERIOR = Pattern(("op",), {}, {1: ""}, None)


class CountingWalker(Walker):
    def __init__(self):
        super().__init__(lambda node: INTERIOR if node.args else LEAF, 2)
        self.generic_walk_count = 0

    def _walk_generically(self, roots, known):
        self.generic_walk_count += 1
        return super()._walk_generically(roots, known)

    def walk(self, roots, known):
        key, nodes, columns = super().walk(roots, known)
        return key, nodes, list(map(list, columns))


def build_graph(seed, length, mutated_index=None):
    """Return the roots of a random graph, in which one node may differ in its op, an operand or its dtype."""
    generator, mutator = random.Random(seed), random.Random(mutated_index)
    nodes = [scalar(FLOAT32, np.random.rand()) for _ in range(3)]
    for index in range(length):
        op, (a, b) = generator.choice([ops.ADD, ops.MUL, ops.NEG]), generator.choices(nodes[-9:], k=2)
        if index == mutated_index:
            op, b = mutator.choice([(ops.SUB, b), (op, a), (op, scalar(FLOAT64, 1.0)), (ops.ABS, b)])
        nodes.append(op(*[b, a][: op.arity]) + nodes[-1])
    return nodes[-2:]


@pytest.mark.parametrize("length", [1, 10, 300])
def test_repeated_structure_is_matched_without_a_generic_walk(length):
    walker = CountingWalker()
    for _ in range(6):
        roots = build_graph(0, length)
        assert walker.walk(roots, []) == CountingWalker().walk(roots, [])
    assert walker.generic_walk_count == 2


def test_mutated_graphs_get_the_result_of_a_generic_walk():
    walker = CountingWalker()
    for mutated_index in range(130):
        for index in None, None, mutated_index:
            roots = build_graph(1, 130, index)
            assert walker.walk(roots, []) == CountingWalker().walk(roots, [])


def test_operands_that_coincide_do_not_match_distinct_ones():
    walker, (x, y) = CountingWalker(), (scalar(FLOAT32, 1.0), scalar(FLOAT32, 2.0))
    keys = [walker.walk([a * b], [])[0] for a, b in [(x, y)] * 3 + [(x, x)] * 3 + [(y, x)]]
    assert keys[0] == keys[2] == keys[6] != keys[3] == keys[5]


def test_known_nodes_are_numbered_but_not_walked():
    walker = CountingWalker()
    for step in range(8):
        x, y = scalar(FLOAT32, 1.0), scalar(FLOAT32, 2.0)
        known = walker.walk([x + y], [])[1]
        roots = [(y if step == 7 else x) * scalar(FLOAT32, 3.0)]
        assert walker.walk(roots, known) == CountingWalker().walk(roots, known)


def test_cycle_of_structures_is_predicted():
    walker = CountingWalker()
    for iteration in range(5):
        walker.generic_walk_count = 0 if iteration == 4 else walker.generic_walk_count
        for seed in 0, 0, 0, 1, 2, 3, 4, 5, 6:
            walker.walk(build_graph(seed, 20), [])
    assert walker.generic_walk_count == 0


def test_huge_graph_gets_no_matcher(monkeypatch):
    monkeypatch.setattr(matching, "_MAX_MATCHED_NODES", 10)
    walker = CountingWalker()
    for _ in range(4):
        walker.walk(build_graph(0, 20), [])
    assert walker.generic_walk_count == 4


def test_operand_counts_that_cancel_out_do_not_match():
    def build_pair(first_count):
        leaves = [scalar(FLOAT32, 1.0) for _ in range(4)]
        parts = leaves[:first_count], leaves[first_count:]
        return [make(ops.CUSTOM, FLOAT32, 1, tuple(part)) for part in parts]

    walker = CountingWalker()
    keys = [walker.walk(build_pair(count), [])[0] for count in (2, 2, 2, 2, 1)]
    assert keys[0] == keys[3] != keys[4]
