"""Transposed views, which are read through tile buffers."""

import itertools
import math

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8
from codegen.llvm.backend import CPU
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import assert_matches_reference, draw_integers


def view(source, shape, change):
    """The node of `change(source in that shape)`."""
    places = change(np.arange(source.size).reshape(shape))
    return memory.view(
        source, places.shape, [s // places.itemsize for s in places.strides], int(places.flat[0])
    )


def test_a_transposed_view_needs_no_gather():
    (kernel,) = list_kernels([view(draw_integers(50 * 70), (50, 70), np.transpose) + 1])
    source = CPU.source(kernel, "llvm")
    assert "@fetch" in source
    assert "masked.gather" not in source


@pytest.mark.parametrize("dtype", [BOOL, INT8, FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_rows_and_columns_around_the_ends_of_bands(dtype, processor):
    for shape in (12, 2), (16, 16), (33, 17), (2049, 35), (5000, 3), (70, 1500):
        assert_matches_reference(
            view(draw_integers(shape[0] * shape[1], 2 if dtype is BOOL else 100, dtype), shape, np.transpose)
        )


def test_every_order_of_axes_with_slices_that_run_backwards():
    shape = 21, 40, 37
    source = draw_integers(21 * 40 * 37, 1 << 30)
    for axes in itertools.permutations(range(3)):
        assert_matches_reference(view(source, shape, lambda x, axes=axes: x[::-1, 3:-1, 2:].transpose(axes)))


def test_several_bands_beside_other_views_and_reductions():
    x = draw_integers(300 * 300, 1 << 20)
    total = view(x, (300, 300), lambda x: x.T[1:, :-1]) + view(x, (300, 300), lambda x: x[:-1, 1:].T)
    total += memory.view(x, (13 * 299, 23), (20, 1), 5)
    for shape in None, (299, 299, 1), (1, 299, 299):
        assert_matches_reference(memory.reduce(ops.ADD, total, shape))


@pytest.mark.parametrize("dtype", [INT8, FLOAT64], ids=str)
def test_rows_that_do_not_suit_a_band(dtype, processor):
    for shape in (40, 170, 19), (5000, 3, 5):
        turned = view(draw_integers(math.prod(shape), 100, dtype), shape, np.transpose)
        assert_matches_reference(turned)
        for axis in range(3):
            around = math.prod(shape[axis + 1 :]), shape[axis], math.prod(shape[:axis])
            assert_matches_reference(memory.reduce(ops.ADD, turned, around))
