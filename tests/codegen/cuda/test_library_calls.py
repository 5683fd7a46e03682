"""Scans, compression, sorting and matrix products on the device."""

import itertools

import numpy as np
import pytest

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT8, INT64, UINT32, UINT64
from codegen.library.matmul import Matmul, MatmulShape
from codegen.library.scan import Compress, Recurrence, Scan
from codegen.library.sort import Sort
from tests.codegen.llvm.test_lanes import operators_for
from tests.codegen.support import (
    assert_matches_reference,
    draw_integers,
    evaluate_node,
    list_special_values,
    make_array,
)

FLAGS = list(itertools.product([False, True], repeat=2))


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (1, 5, 1), (7, 9, 1), (3, 130, 1), (2, 1024, 1), (2, 1025, 1), (1, 3, 70), (2, 1100, 3)],
    ids=str,
)
def test_scans_in_each_direction(shape):
    x = draw_integers(int(np.prod(shape)))
    assert_matches_reference(*(Scan(ops.ADD, *flags).make_node(x, shape) for flags in FLAGS))


@pytest.mark.parametrize("dtype", [BOOL, INT8, INT64, FLOAT32, FLOAT64], ids=str)
def test_scans_with_each_operator(dtype):
    x = draw_integers(2 * 1100, 2 if dtype is BOOL else 20, dtype)
    assert_matches_reference(
        *(Scan(op, True, False).make_node(x, (2, 1100, 1)) for op in operators_for(dtype))
    )


def test_a_running_extremum_keeps_nan():
    x = make_array(np.where(np.arange(2000) == 700, np.nan, np.arange(2000)), FLOAT32)
    assert_matches_reference(Scan(ops.MAXIMUM, False, False).make_node(x, (1, 2000, 1)))


def test_a_long_float32_scan_accumulates_in_float64_without_waiting(mock_driver):
    size = 1024 * 1024 + 5  # three levels
    x = make_array(np.full(size, 0.1, np.float32))
    found = evaluate_node(Scan(ops.ADD, False, False).make_node(x, (1, size, 1)))
    np.testing.assert_allclose(found, np.arange(1, size + 1) * float(np.float32(0.1)), rtol=7e-8)
    assert mock_driver.calls["cuLaunchKernel"] == 5
    assert mock_driver.synchronisations == 2  # the upload and the download


@pytest.mark.parametrize("size", [2, 33, 1024, 5001])
def test_compress(size):
    for mask in np.arange(size) % 3 == 1, np.arange(size) == size - 1, np.zeros(size, bool):
        assert_matches_reference(Compress()(UINT32, int(mask.sum()), (make_array(mask),)))


@pytest.mark.parametrize(
    "shape",
    [
        (1, 2, 1),
        (5, 3, 1),
        (2, 64, 1),
        (1, 333, 1),
        (3, 37, 5),
        (700, 5, 1),
        (2, 2048, 1),
        (1, 2049, 1),
        (2, 4500, 2),
    ],
    ids=str,
)
def test_sorting_in_each_direction(shape):
    x = draw_integers(int(np.prod(shape)), 50)
    assert_matches_reference(Sort().make_node(x, shape), Sort(descending=True).make_node(x, shape))


@pytest.mark.parametrize("dtype", [BOOL, INT8, INT64, FLOAT32, FLOAT64], ids=str)
@pytest.mark.parametrize("length", [200, 2100])
def test_sorting_special_values(dtype, length):
    x = make_array(np.resize(list_special_values(dtype), length))
    assert_matches_reference(
        *(Sort(flag).make_node(x, (1, x.size, 1)) for flag in (False, True)), signed_zeros=False
    )


@pytest.mark.parametrize("dtype", [UINT32, UINT64], ids=str)
def test_radix_sort_uses_every_digit(dtype):
    data = np.random.default_rng(0).integers(0, 1 << dtype.bits, (2, 5000), dtype.numpy)
    assert np.array_equal(
        evaluate_node(Sort().make_node(make_array(data.ravel()), (2, 5000, 1))), np.sort(data).ravel()
    )


@pytest.mark.parametrize("shape", [(3, 1, 2), (1, 2, 1), (2, 33, 1), (2, 16, 3)], ids=str)
def test_recurrences_in_each_direction(shape):
    a, b = (draw_integers(int(np.prod(shape)), 3, FLOAT32, seed) for seed in range(2))
    assert_matches_reference(
        Recurrence(False).make_node(a, b, shape), Recurrence(True).make_node(a, b, shape)
    )


def test_an_infinite_factor_of_a_recurrence_does_not_spoil_a_zero():
    a, b = make_array([1, np.inf, 2, 3], FLOAT64), make_array([0, 1, 0, 5], FLOAT64)
    assert evaluate_node(Recurrence(False).make_node(a, b, (1, 4, 1))).tolist() == [0, 1, 2, 11]


@pytest.mark.parametrize("flags", FLAGS, ids=str)
@pytest.mark.parametrize("shape", [(2, 65, 35, 70), (1, 64, 16, 64), (50, 3, 3, 3), (1, 40, 700, 1)], ids=str)
def test_products_in_tiles_and_as_reductions(shape, flags):
    batch, rows, k_size, columns = shape
    a, b = (
        draw_integers(batch * rows * k_size, 9, FLOAT32),
        draw_integers(batch * k_size * columns, 9, FLOAT32, seed=1),
    )
    assert_matches_reference(Matmul(*flags).make_node(a, b, MatmulShape(*shape)))


@pytest.mark.parametrize("dtype", [INT8, FLOAT64], ids=str)
def test_tiled_products_of_other_widths(dtype):
    a, b = draw_integers(40 * 17, 99, dtype), draw_integers(17 * 66, 99, dtype, seed=1)
    assert_matches_reference(Matmul().make_node(a, b, MatmulShape(1, 40, 17, 66)))


def test_an_infinity_stays_in_its_row_and_column():
    a, b = np.ones((40, 17), np.float32), np.ones((17, 40), np.float32)
    a[39, 16] = b[16, 39] = np.inf
    assert_matches_reference(
        Matmul().make_node(make_array(a.ravel()), make_array(b.ravel()), MatmulShape(1, 40, 17, 40))
    )
