"""The inverse of a strided view."""

import itertools

import numpy as np

from codegen.ir import memory
from codegen.ir.ops import ADD
from codegen.ir.slices import inverse
from codegen.reference import interpret
from tests.codegen.support import assert_matches_reference, draw_integers

TABLE = np.arange(8 * 9 * 2).reshape(8, 9, 2)


def positions_of(view):
    return memory.strided(view.shape, [stride // view.itemsize for stride in view.strides], int(view.flat[0]))


def test_each_element_finds_its_lane():
    keys = np.s_[:], np.s_[1:], np.s_[:-2], np.s_[::-1], np.s_[-2:0:-1]
    for rows, columns, axes in itertools.product(keys, keys, [(0, 1, 2), (2, 0, 1), (1, 0, 2)]):
        view = TABLE[rows, columns, ::-1].transpose(axes)
        lanes, named = interpret(inverse(positions_of(view), TABLE.size), None)
        named = np.broadcast_to(named, TABLE.size)
        np.testing.assert_array_equal(named, np.isin(TABLE, view).ravel())
        np.testing.assert_array_equal(view.ravel()[lanes[named]], TABLE.ravel()[named])


def test_small_views_and_those_that_are_no_box_have_none():
    for view in TABLE[1], TABLE.ravel()[3:133].reshape(10, 13)[:, 1:], TABLE.ravel()[5:125].reshape(10, 12).T:
        assert inverse(positions_of(view), TABLE.size) is None


def test_kernels_mask_the_packets_at_the_borders_of_boxes(processor):
    table = np.arange(7 * 9 * 150).reshape(7, 9, 150)
    keys = np.s_[1:], np.s_[1:, :, ::-1], np.s_[:, 1:-1, 2:], np.s_[::-1, :, -9:3:-1], np.s_[:, :, :-37]
    for chosen in (*zip(keys), keys):
        views = [table[key] for key in chosen]
        reads = [
            memory.gather(draw_integers(v.size) + 1, *inverse(positions_of(v), table.size)) for v in views
        ]
        assert_matches_reference(total := sum(reads[1:], reads[0]), memory.reduce(ADD, total))
