"""Views move below elementwise work."""

import numpy as np

from codegen.ir import memory, ops, slices
from codegen.ir.dtypes import UINT32
from codegen.ir.node import index, scalar
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import assert_matches_reference, draw_integers

SHAPE, SIZE = (20, 30), 600


def part(x, offset=31):
    return memory.view(x, (18, 28), (30, 1), offset)


def stores(*roots):
    """How many arrays each kernel stores. The results must be right too."""
    counts = [len(kernel.stores) for kernel in list_kernels(roots)]
    assert_matches_reference(*roots)
    return counts


def test_one_view_of_work_on_stored_arrays_stores_nothing_else():
    a, b = draw_integers(SIZE), draw_integers(SIZE, seed=1)
    assert stores(part(ops.SELECT(a < b, a * b + scalar(UINT32, 3), b))) == [1]
    assert stores(memory.view(a * a + 1, SHAPE[::-1], (1, 30))) == [1]


def test_a_few_steps_are_repeated_in_each_view():
    a, b = draw_integers(SIZE), draw_integers(SIZE, seed=1)
    assert stores(part(a * 3, 0) + part(a * 3, 62)) == [1]
    both = memory.gather(a, b) + b
    assert stores(part(both * 3, 0) + part(both * 5, 62)) == [1, 1]
    assert stores(part(index(SIZE) * 3 + 1)) == [1]


def test_work_stays_where_moving_it_would_repeat_much_or_store_more():
    a, b = draw_integers(SIZE), draw_integers(SIZE, seed=1)
    assert stores(part(a * b, 0) + part(a * b, 62)) == [1, 1]
    assert stores(memory.view(a * b, (SIZE, 7), (1, 0))) == [1, 1]
    assert stores(memory.view(a * b, SHAPE[::-1], (1, 30))) == [1, 1]
    requested = (a + b) * 3
    assert stores(requested, part(requested)) == [1, 1]


def test_a_masked_view_is_zero_where_its_mask_is_false():
    lanes, inside = slices.inverse(memory.strided((18, 28), (30, 1), 31), SIZE)
    padded = memory.gather(draw_integers(18 * 28) + 7, lanes, inside)
    assert stores(padded) == [1]
    assert np.count_nonzero(np.asarray(padded.buffer).view(np.uint32)) == 18 * 28
