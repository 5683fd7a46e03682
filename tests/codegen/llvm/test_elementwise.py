"""Every exact op on every type, by lane, on uniform values and on constants."""

import functools

import numpy as np
import pytest

from codegen.ir import elementary, ops
from codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT32, UINT32, to_unsigned
from codegen.ir.node import Op, constant, index, scalar
from tests.codegen.support import (
    REAL_TYPES,
    assert_matches_reference,
    assert_same,
    evaluate_node,
    list_special_values,
    make_array,
    make_combinations,
)

each_type = pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)

EXACT = [op for op in vars(ops).values() if isinstance(op, Op) and op.arity and op is not ops.SELECT]
FUNCTIONS = [op for op in vars(elementary).values() if isinstance(op, Op) and 4 < op.cost < 100]
# The sign of a zero from these is not specified; for the extrema it differs within NumPy too.
ANY_ZERO = [ops.MINIMUM, ops.MAXIMUM, ops.FMIN, ops.FMAX, ops.CHAIN]


def agree_on_all_ops(a, b, c):
    def applied(table):
        return [op(*(a, b, c)[: op.arity]) for op in table if a.dtype.kind in op.accepts]

    assert_matches_reference(ops.SELECT(a < b, b, c), *applied(op for op in EXACT if op not in ANY_ZERO))
    assert_matches_reference(*applied(ANY_ZERO), signed_zeros=False)


@pytest.mark.parametrize("dtype", [t for t in REAL_TYPES if "float8" not in t.name], ids=str)
def test_ops_by_lane(dtype, processor):
    a, b = make_combinations(dtype, 2)
    agree_on_all_ops(a, b, make_array(np.random.default_rng(0).permutation(evaluate_node(a))))


@pytest.mark.parametrize("dtype", [t for t in REAL_TYPES if "float8" not in t.name], ids=str)
def test_ops_on_uniform_values(dtype):
    values = list_special_values(dtype).tolist()
    for picks in np.random.default_rng(0).integers(len(values), size=(25, 3)):
        agree_on_all_ops(*(scalar(dtype, values[i]) for i in picks))


@pytest.mark.parametrize("dtype", [BOOL, INT32, FLOAT32], ids=str)
def test_ops_that_llvm_folds(dtype):
    values = list_special_values(dtype).tolist()
    for picks in np.random.default_rng(0).integers(len(values), size=(12, 3)):
        agree_on_all_ops(*(constant(dtype, values[i]) for i in picks))


@each_type
def test_casts(dtype, processor):
    x = make_array(list_special_values(dtype))
    assert_matches_reference(*(ops.cast(x, other) for other in REAL_TYPES))


@each_type
def test_casts_of_uniform_values(dtype):
    for number in list_special_values(dtype).tolist()[::3]:
        assert_matches_reference(*(ops.cast(scalar(dtype, number), other) for other in REAL_TYPES))


def test_bitcasts():
    pairs = [(a, b) for a in REAL_TYPES for b in REAL_TYPES if a.bits == b.bits and BOOL not in (a, b)]
    inputs = {dtype: make_array(list_special_values(dtype)[:20]) for dtype, _ in pairs}
    assert_matches_reference(*(ops.bitcast(ops.bitcast(inputs[a], b), to_unsigned(b)) for a, b in pairs))


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_a_function_gives_a_uniform_value_the_bits_that_it_gives_a_lane(dtype):
    def results(x):
        return [op(*[x] * op.arity) for op in FUNCTIONS]

    numbers = [0.3, 1.7, -2.5, 60000.0]
    by_lane = [evaluate_node(node) for node in results(make_array(numbers, dtype))]
    for i, number in enumerate(numbers):
        for node, expected in zip(results(scalar(dtype, number)), by_lane, strict=True):
            assert_same(evaluate_node(node), expected[i : i + 1], repr(node))


@pytest.mark.parametrize(("dtype", "other"), [(FLOAT32, FLOAT64), (FLOAT64, FLOAT32)], ids=str)
def test_a_function_gives_the_same_bits_in_packets_shaped_for_another_type(dtype, other, processor):
    x = make_array(np.linspace(0.1, 3, 100), dtype)

    def ballast():
        return functools.reduce(ops.MUL, [0.9] * 150, ops.cast(x, other))

    for op in (elementary.RSQRT, elementary.LOG, elementary.ERF, elementary.EXP):
        assert_same(evaluate_node(ops.SELECT(ballast() < 9, op(x), 0)), evaluate_node(op(x)), op.name)


def test_an_index_of_one_lane_broadcasts():
    np.testing.assert_array_equal(
        evaluate_node(index(1) + constant(UINT32, 5, 40) + index(40) * 0), np.full(40, 5)
    )
