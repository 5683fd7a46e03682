"""Loads, stores, reductions, views and scatters, at sizes around the ends of packets and chunks."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest

import jitarrays as dr
from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT32
from codegen.ir.node import constant, extent, index, make_buffer_node, scalar
from codegen.llvm.memory import ExternalHostBuffer
from tests.codegen.support import (
    REAL_TYPES,
    ZERO,
    assert_matches_reference,
    check_index,
    draw_integers,
    evaluate_node,
    make_array,
)

SIZES = [2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 1023, 1025, 2049, 65535, 65537, 300_001]
OPERATORS = [ops.ADD, ops.MUL, ops.MINIMUM, ops.MAXIMUM, ops.AND, ops.OR]


def operators_for(dtype):
    """Those whose result on whole numbers does not depend on the order."""
    return [op for op in OPERATORS if dtype.kind in op.accepts and not (dtype.is_float and op is ops.MUL)]


def test_stores_and_reductions_at_awkward_sizes(processor):
    for size in SIZES:
        x = draw_integers(size)
        wide, small = ops.cast(x, FLOAT64) + 1, ops.cast(x, INT8)
        reductions = [memory.reduce(op, x | 1) for op in OPERATORS]
        assert_matches_reference(
            x + index(size), wide, small, x < 50, memory.reduce(ops.ADD, wide), *reductions
        )


def test_streaming_stores():
    size = (40 << 20) // 13 + 77
    lanes = index(size)
    assert_matches_reference(lanes * 3, ops.cast(lanes, FLOAT64), (lanes & 3) < 1)


@pytest.mark.parametrize("dtype", [BOOL, INT8, INT64, FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_reductions_along_axes(dtype):
    shapes = [
        (1, 70, 1),
        (3, 5, 1),
        (700, 3, 1),
        (2, 70_001, 1),
        (1, 3, 7),
        (2, 129, 33),
        (3, 2, 1025),
        (1, 5000, 3),
        (2, 128 * 64 + 1, 4),  # short rows go side by side, and one is left over for the last chunk
        (1, 3, 9000),
        (3, 37, 128),  # rows are added up in stacks, of which the last is low
        (1, 301, 700),
    ]
    for shape in shapes:
        x = draw_integers(int(np.prod(shape)), 2 if dtype is BOOL else 20, dtype)
        assert_matches_reference(*(memory.reduce(op, x, shape) for op in operators_for(dtype)))


def test_an_axis_reduction_beside_stores_and_other_reductions(processor):
    for shape in (5, 33, 1), (2, 130, 17), (2, 37, 64), (300, 300, 1):
        x = draw_integers(int(np.prod(shape))) + 1
        other = memory.reduce(ops.MAXIMUM, x, (1, shape[0], shape[1] * shape[2]))
        assert_matches_reference(x, memory.reduce(ops.ADD, x, shape), memory.reduce(ops.ADD, x), other)


@pytest.mark.parametrize("shape", [(1, 1_000_003, 1), (3, 333_337, 1), (1, 20_001, 50)], ids=str)
def test_float_sums_are_accurate_and_have_the_same_bits_on_any_thread_count(shape, set_threads):
    data = np.random.default_rng(0).random(shape, np.float32)
    x, sums = make_array(data.ravel()), set()
    for threads in 1, 2, 3, 8:
        set_threads(threads)
        total = evaluate_node(memory.reduce(ops.ADD, x, shape))
        sums.add(total.tobytes())
    assert len(sums) == 1
    np.testing.assert_allclose(total, data.sum(1, np.float64).ravel(), rtol=2e-7)


@pytest.mark.parametrize("shape", [(3, 4, 5), (2, 13, 70), (40, 2, 33)], ids=str)
def test_views(shape, processor):
    table = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    x = make_array(table.ravel())
    views = [
        table[:, 1:, :-1],
        table[::-1, :, ::-1],
        table[..., ::2],
        table[1, 1, 1:2],
        table.T,
        table.swapaxes(0, 1),
    ]
    for view in *views, np.broadcast_to(table[:, :1], shape), np.broadcast_to(table[..., :1], shape):
        layout = view.shape, [stride // 4 for stride in view.strides], int(view.flat[0])
        np.testing.assert_array_equal(evaluate_node(memory.view(x, *layout) + 1), view.ravel() + 1)
    for view in views:
        indices = memory.strided(view.shape, [stride // 4 for stride in view.strides], int(view.flat[0]))
        assert_matches_reference(
            memory.scatter(x, -draw_integers(view.size, dtype=INT32), indices, unique=True)
        )


@pytest.mark.parametrize("axes", [(0, 2, 1), (2, 1, 0), (1, 2, 0)], ids=str)
def test_transposed_views_are_walked_in_tiles(axes):
    table = np.arange(14 * 45 * 41, dtype=np.int32).reshape(14, 45, 41).transpose(axes)
    x = make_array(np.arange(table.size, dtype=np.int32))
    moved = memory.view(x, table.shape, [stride // 4 for stride in table.strides]) + 1
    assert_matches_reference(moved, memory.reduce(ops.ADD, moved))


def test_views_whose_rows_end_in_different_places_share_a_kernel():
    x = draw_integers(4000)
    total = memory.view(x, (20, 39), (50, 1), 3) + memory.view(x, (60, 13), (20, 1), 7)
    assert_matches_reference(total, memory.reduce(ops.ADD, total), memory.reduce(ops.ADD, total, (26, 30, 1)))


def indices(lanes, size):
    """Each kind of index that has code of its own, with the lanes where it is in range."""
    shifted = index(lanes) - 3
    return [
        (draw_integers(lanes, size), ops.TRUE),
        (shifted, shifted < extent(size)),
        (scalar(UINT32, 2), ops.TRUE),
    ]


@pytest.mark.parametrize("dtype", REAL_TYPES, ids=str)
def test_gathers_and_scatters_of_every_type(dtype):
    source, mask = draw_integers(50, 9, dtype), draw_integers(70, 2, BOOL)
    reads = [
        memory.gather(source, at, ops.both(m, inside))
        for at, inside in indices(70, 50)
        for m in (mask, ops.TRUE)
    ]
    ones = constant(dtype, 1, 70)
    assert_matches_reference(
        *reads,
        *(memory.scatter(source, ones, at, ops.both(mask, inside)) for at, inside in indices(70, 50)),
    )


@pytest.mark.parametrize("dtype", [BOOL, INT8, UINT32, INT64, FLOAT32, FLOAT64], ids=str)
def test_scatter_reductions_on_one_thread_on_private_copies_and_by_atomics(dtype, set_threads):
    for threads, lanes, size in (1, 70, 50), (3, 100_001, 50), (8, 100_001, 400_000):
        set_threads(threads)
        target, values, mask = (
            draw_integers(size, 9, dtype),
            draw_integers(lanes, 3, dtype),
            draw_integers(lanes, 2, BOOL),
        )
        for at, inside in indices(lanes, size):
            assert_matches_reference(
                *(memory.scatter(target, values, at, mask & inside, op) for op in operators_for(dtype))
            )


def test_merging_private_copies_keeps_untouched_negative_zeros(set_threads):
    set_threads(3)
    indices = draw_integers(1_000_001, 32)
    result = evaluate_node(
        memory.scatter(make_array([-0.0] * 64, FLOAT32), constant(FLOAT32, 1), indices, operator=ops.ADD)
    )
    np.testing.assert_array_equal(result, np.bincount(evaluate_node(indices), minlength=64))
    assert np.signbit(result[32:]).all()


@pytest.mark.parametrize("threads", [1, 8])
def test_increments_hand_out_each_number_once(threads, set_threads):
    set_threads(threads)
    lanes = 200_003
    mask = draw_integers(lanes, 2, BOOL)
    for at in constant(UINT32, 0), draw_integers(lanes, 3):
        counts, found = memory.make_atomic("add", constant(UINT32, 0, 3), at, mask, constant(UINT32, 1))
        for counter, count in enumerate(evaluate_node(counts)):
            mine = evaluate_node(found)[evaluate_node(mask) & (evaluate_node(at) == counter)]
            np.testing.assert_array_equal(np.sort(mine), np.arange(count))


def test_atomics_at_distinct_positions(processor):
    at, mask = make_array(np.random.default_rng(0).permutation(70), UINT32), draw_integers(70, 2, BOOL)
    for dtype, kind in itertools.product([INT32, FLOAT64], ["add", "exchange", "compare_exchange"]):
        values = [draw_integers(70, 3, dtype, seed) for seed in range(1 + (kind == "compare_exchange"))]
        assert_matches_reference(*memory.make_atomic(kind, draw_integers(70, 3, dtype, 9), at, mask, *values))


def test_lanes_past_the_end_do_not_read_at_a_uniform_index(processor):
    nobody = index(5) > 4
    assert_matches_reference(memory.gather(draw_integers(3), *check_index(scalar(UINT32, 2**31), 3, nobody)))


def test_an_extent_is_an_array_like_any_other():
    size = extent(7)
    assert_matches_reference(
        size, memory.gather(size, ZERO) + index(7), memory.scatter(size, index(7), ZERO, operator=ops.ADD)
    )


def test_external_memory_is_not_read_past_its_end(processor):
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, mmap.PAGESIZE, 0) == 0
    data = pages[mmap.PAGESIZE - 1 - 4 * 37 : mmap.PAGESIZE - 1].view(np.uint32)  # unaligned, too
    data[:] = range(37)
    x = make_buffer_node(ExternalHostBuffer(data, UINT32))
    assert_matches_reference(x + 1, memory.reduce(ops.ADD, x), memory.view(x, (2, 13), (20, 1), 4))


@pytest.mark.parametrize("row_length", [8, 11, 16])
def test_many_narrow_rows(processor, row_length):
    x = np.random.default_rng(0).integers(99, size=(17_001, row_length)).astype(np.float32)
    results = [y * y[0] - y[:, :1] + y.reshape(row_length, -1).T for y in (dr.llvm.TensorXf(x), x)]
    np.testing.assert_array_equal(results[0].numpy(), results[1])
