"""The promised values, written out, from both the interpreter and the CPU."""

import numpy as np
import pytest
from numpy import inf, nan

from codegen.ir import elementary, memory, ops
from codegen.ir.dtypes import FLOAT32, INT8, INT32, INT64, UINT8, UINT32, UINT64
from codegen.ir.node import constant, index, scalar
from codegen.llvm.backend import CPU
from codegen.reference import interpret
from tests.codegen.support import ZERO, assert_same, build_loop, check_index, evaluate_node, make_array

LOWEST = -(2**31)


@pytest.fixture(params=["interpreter", "cpu"])
def run(request):
    return evaluate_node if request.param == "cpu" else lambda node: interpret([node], CPU.download)[0]


@pytest.mark.parametrize(
    ("op", "dtype", "a", "b", "expected"),
    [
        (ops.FLOOR_DIV, INT32, [7, -7, 7, 5, LOWEST], [2, 2, -2, 0, -1], [3, -4, -4, 0, LOWEST]),
        (ops.MOD, INT32, [7, -7, 7, 5, LOWEST], [2, 2, -2, 0, -1], [1, 1, -1, 0, 0]),
        (ops.TRUNC_DIV, INT32, [-7, 7, 5, LOWEST], [2, -2, 0, -1], [-3, -3, 0, LOWEST]),
        (ops.FMOD, INT32, [-7, 7, 5], [2, -2, 0], [-1, 1, 0]),
        (ops.FLOOR_DIV, FLOAT32, [-7.5, 1], [2, 0.1], [-4, 9]),
        (ops.MOD, FLOAT32, [-7.5, 7.5, 1], [2, -2, 0], [0.5, -0.5, nan]),
        (ops.SHL, INT32, [1, 1, 1, 1], [31, 32, 33, -1], [LOWEST, 0, 0, 0]),
        (ops.SHR, INT32, [-8, -8, 8], [1, 32, 32], [-4, -1, 0]),
        (ops.SHR, UINT8, [255, 255], [7, 8], [1, 0]),
        (ops.MUL, FLOAT32, [nan, inf, -1], [0, 0, 0], [nan, nan, -0.0]),
        (ops.MUL, FLOAT32, [2.0**-126], [0.25], [2.0**-128]),
        (ops.ADD, FLOAT32, [-0.0], [0], [0]),
        (ops.DIV, FLOAT32, [49, 2009], [49, 49], [1, 41]),
        (ops.MINIMUM, FLOAT32, [nan, 1], [1, nan], [nan, nan]),
        (ops.MAXIMUM, FLOAT32, [nan, 1], [1, nan], [nan, nan]),
        (ops.FMIN, FLOAT32, [nan, 1], [1, nan], [1, 1]),
        (ops.FMAX, FLOAT32, [nan, 1], [1, nan], [1, 1]),
        (ops.CHAIN, FLOAT32, [0, 0, 2], [inf, nan, inf], [0, 0, inf]),
    ],
    ids=lambda x: "" if isinstance(x, list) else str(x),
)
def test_binary_ops_whether_folded_or_not(run, op, dtype, a, b, expected):
    assert_same(run(op(make_array(a, dtype), make_array(b, dtype))), np.array(expected, dtype.numpy))
    for x, y, z in zip(a, b, expected, strict=True):
        for left, right in (
            (constant(dtype, x), constant),
            (make_array([x], dtype), constant),
            (scalar(dtype, x), scalar),
        ):
            assert_same(run(op(left, right(dtype, y))), np.array([z], dtype.numpy))


@pytest.mark.parametrize("dtype", [INT8, UINT8, INT32, UINT32, INT64, UINT64], ids=str)
def test_floats_truncate_and_saturate_to_integers(run, dtype):
    low, high = dtype.limits
    x = make_array([1.9, -1.9, nan, inf, -inf, 1e30, -1e30], FLOAT32)
    assert run(ops.cast(x, dtype)).tolist() == [1, max(-1, low), 0, high, low, high, low]


def test_functions_far_from_zero(run):
    np.testing.assert_allclose(run(elementary.SIN(scalar(FLOAT32, 1e10))), -0.48750603, rtol=3e-7)
    assert np.isnan(run(elementary.ATAN(scalar(FLOAT32, nan))))


@pytest.mark.parametrize("operator", [ops.MINIMUM, ops.MAXIMUM], ids=str)
@pytest.mark.parametrize("index", [0, 17, 99_999])
def test_nan_propagates_through_extrema_over_lanes(run, operator, index):
    x = make_array(np.where(np.arange(100_000) == index, nan, 1), FLOAT32)
    assert np.isnan(run(memory.reduce(operator, x)))
    assert np.isnan(run(memory.reduce(operator, x, (1, 10_000, 10)))).sum() == 1


def test_empty_arrays(run):
    empty = make_array([], FLOAT32)
    assert run(empty + scalar(FLOAT32, 1.0)).shape == (0,)
    assert run(memory.reduce(ops.ADD, empty)) == 0
    assert run(memory.reduce(ops.MUL, empty, (2, 0, 1))).tolist() == [1, 1]
    assert run(memory.scatter(make_array([1, 2], FLOAT32), empty, index(0))).tolist() == [1, 2]
    assert run(memory.gather(empty, ZERO, ops.FALSE)).tolist() == [0]


def test_writes_take_effect_in_order(run):
    x = memory.scatter(constant(INT32, 0, 3), constant(INT32, 10), index(2))
    x = memory.scatter(x, constant(INT32, 1), make_array([0, 0, 2], UINT32), operator=ops.ADD)
    x = memory.scatter(x, constant(INT32, 7), constant(UINT32, 2))
    assert run(x).tolist() == [12, 10, 7]


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [(UINT32, 3), (INT32, -1), (INT8, -1), (INT64, 2**32), (INT64, -(2**32)), (UINT64, 2**63 - 1)],
    ids=str,
)
def test_an_index_out_of_range_raises_only_in_an_active_lane(run, dtype, bad):
    source, index = make_array([5, 6, 7], INT32), make_array([2, bad], dtype)
    message = f"here: index {bad} is out of range for size 3"
    with pytest.raises(IndexError, match=message):
        run(memory.gather(source, *check_index(index, 3)) + 1)
    with pytest.raises(IndexError, match=message):
        run(memory.scatter(source, constant(INT32, 0), *check_index(index, 3)))
    assert run(memory.gather(source, *check_index(index, 3, make_array([True, False])))).tolist() == [7, 0]


@pytest.mark.parametrize("size", [1, 5])
def test_a_check_fails_even_if_the_source_is_known(run, size):
    for source in constant(UINT32, 0, 3), index(3):
        with pytest.raises(IndexError):
            run(memory.gather(source, *check_index(scalar(UINT32, 3, size), 3)))
        position, mask = check_index(scalar(UINT32, 3, size), 3)
        with pytest.raises(IndexError):
            run(memory.gather(source, position, mask & (index(size) < 9)))


def test_each_lane_leaves_a_loop_on_its_own(run):
    (total,) = build_loop(
        make_array([0, 1, 4], UINT32), [constant(UINT32, 100)], lambda active, i, x: [x + i + 1]
    )
    assert run(total).tolist() == [100, 101, 110]
