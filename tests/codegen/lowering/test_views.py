"""The indices of views with short rows, which lanes derive from the first lane of their vector."""

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT8
from tests.codegen.support import assert_matches_reference, draw_integers


def draw_view(generator, source):
    shape = [*generator.choice([2, 3, 15, 16, 17, 40], generator.integers(1, 4)), generator.integers(2, 12)]
    dense = np.cumprod([1, *shape[:0:-1]])[::-1]
    strides = dense * generator.choice([0, 1, 1, 1, 2, -1], len(shape))
    offset = -np.minimum(strides, 0) @ (np.array(shape) - 1)
    return memory.view(source, list(map(int, shape)), strides.tolist(), int(offset))


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, UINT8], ids=str)
def test_random_layouts(dtype, processor):
    generator, source = np.random.default_rng(dtype.itemsize), draw_integers(1 << 22, 100, dtype)
    for _ in range(8):
        assert_matches_reference(draw_view(generator, source))


def test_reductions_along_each_axis_of_a_view_with_short_rows():
    view = memory.view(draw_integers(70 * 9), [70, 2, 3], [9, 4, 1])
    assert_matches_reference(
        *(memory.reduce(ops.ADD, view, shape) for shape in [(1, 70, 6), (70, 2, 3), (140, 3, 1)])
    )
