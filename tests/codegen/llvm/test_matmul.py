"""The CPU's own matrix products."""

import itertools

import numpy as np
import pytest

from codegen.library.matmul import Matmul, MatmulShape
from tests.codegen.support import evaluate_node, make_array

SHAPES = [(1, 1, 1, 1), (3, 7, 5, 9), (1, 200, 130, 70), (2, 5, 3000, 20), (1, 300, 70, 2), (1, 2, 70, 300)]
SHAPES += [(2, 9, 37, 2100), (1, 7, 300, 1100)]  # with several panels in a chunk


def multiply(a, b, transpose_a=False, transpose_b=False):
    shape = MatmulShape(*a.shape, b.shape[2])
    operands = (
        make_array((x.mT if is_transposed else x).ravel())
        for x, is_transposed in ((a, transpose_a), (b, transpose_b))
    )
    return evaluate_node(Matmul(transpose_a, transpose_b).make_node(*operands, shape)).reshape(
        len(a), a.shape[1], -1
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_of_every_layout_match_numpy(processor, dtype):
    random = np.random.default_rng(0)
    for (batch, rows, k_size, columns), *layout in itertools.product(SHAPES, (False, True), (False, True)):
        a, b = (
            random.integers(-9, 9, (batch, *shape)).astype(dtype)
            for shape in ((rows, k_size), (k_size, columns))
        )
        np.testing.assert_array_equal(multiply(a, b, *layout), a @ b)


def test_the_bits_do_not_depend_on_the_thread_count(set_threads):
    random = np.random.default_rng(0)
    a, b = random.random((1, 20, 9000), np.float32), random.random((1, 9000, 20), np.float32)
    results = []
    for count in 1, 3:
        set_threads(count)
        results.append(multiply(a, b))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], a.astype(np.float64) @ b, rtol=2e-6)


def test_an_infinity_stays_in_its_own_row_and_column():
    a, b = np.ones((1, 7, 3), np.float32), np.ones((1, 3, 5), np.float32)
    a[0, 6, 1] = b[0, 0, 4] = np.inf
    assert np.isinf(multiply(a, b)).sum() == 7 + 5 - 1
