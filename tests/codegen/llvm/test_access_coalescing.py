"""Neighbouring elements are read and written together."""

import numpy as np
import pytest

from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, UINT32
from codegen.ir.node import index, scalar
from codegen.llvm.access_coalescing import PAIR, RECORD, TUPLE
from codegen.llvm.kernel_emitter import KernelEmitter
from codegen.llvm.target import get_host_target
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import (
    ZERO,
    assert_matches_reference,
    build_loop,
    check_index,
    draw_integers,
    evaluate_node,
    make_array,
)

TABLE, CELL, MASK = draw_integers(500, 999, FLOAT32), draw_integers(99, 100), draw_integers(99, 3) > 0


def at(position, mask=MASK):
    return memory.gather(TABLE, *check_index(position, 500, mask))


def count(op, *nodes):
    """How many nodes with `op` there are in the one kernel."""
    (kernel,) = list_kernels(nodes)
    return sum(node.op is op for node in KernelEmitter(kernel, get_host_target()).kernel.nodes)


@pytest.mark.parametrize("offsets", [(0, 1), (1, 0), (0, 2), (3, 3)])
def test_the_guess_may_be_right_or_wrong(offsets):
    nodes = [at(CELL * scalar(UINT32, 4) + scalar(UINT32, offset)) for offset in offsets]
    assert count(PAIR, *nodes) == 1
    assert_matches_reference(*nodes)


def test_pairs_in_loops_and_strangers():
    assert count(PAIR, at(CELL), at(CELL + 1, CELL < 9), at(draw_integers(99, 50))) == 0
    start = ZERO + 0, at(CELL)
    assert_matches_reference(
        *build_loop(
            CELL & 3, start, lambda active, i, k, x: [k + CELL, x + at(k, active) - at(k + 1, active)]
        )
    )


def test_both_positions_are_checked():
    with pytest.raises(IndexError, match="index 500"):
        last = (CELL & 0) + 499
        evaluate_node(at(last) + at(last + 1))


def places(record, fields):
    start = record * fields
    return [start + field if field else start for field in range(fields)]


def written(target, values, positions, mask=MASK, operator=None, unique=False):
    for x, position in zip(values, positions, strict=True):
        target = memory.scatter(target, x, position, mask, operator, unique)
    return target


@pytest.mark.parametrize("dtype", [BOOL, INT8, FLOAT16, FLOAT32, FLOAT64], ids=str)
def test_records_of_any_length_are_read_and_written_whole(dtype, processor):
    high, shuffled = 2 if dtype is BOOL else 99, make_array(np.random.default_rng(0).permutation(99), UINT32)
    for fields, groups in (2, 1), (3, 1), (9, 2):
        table = draw_integers(100 * fields, high, dtype)
        reads = [memory.gather(table, position, MASK) for position in places(CELL, fields)]
        assert count(RECORD, *reads) == groups
        assert_matches_reference(*reads)
        for record, mask in (shuffled, MASK), (index(99), ops.TRUE), (index(99), MASK):
            version = written(table, reads, places(record, fields), mask)
            assert count(TUPLE, version) == groups + (fields == 9 and record is not shuffled)
            assert_matches_reference(version)


@pytest.mark.parametrize("operator", [ops.ADD, ops.MAXIMUM], ids=str)
def test_records_pairs_and_runs_combine_on_any_number_of_threads(operator, set_threads):
    lanes = 100_003
    values = [draw_integers(lanes, 9, FLOAT32, seed) for seed in range(3)]
    sorted_runs = make_array(np.sort(np.random.default_rng(0).integers(0, 5000, lanes)), UINT32)
    for threads, size in (1, 15_010), (3, 15_010), (8, 3_000_000):
        set_threads(threads)
        target = draw_integers(size, 9, FLOAT32)
        for cell, mask in (draw_integers(lanes, 5000), ops.TRUE), (sorted_runs, draw_integers(lanes, 30) > 0):
            pairs = [[cell + scalar(UINT32, k) for k in offsets] for offsets in ((0, 1), (1, 0), (0, 2))]
            for positions in [cell], places(cell, 3), *pairs:
                version = written(target, values[: len(positions)], positions, mask, operator)
                assert bool(count(TUPLE, version)) == (len(positions) > 1)
                assert_matches_reference(version)


def test_fields_are_found_among_other_scatters_and_in_loops():
    other, one = draw_integers(99, 100, seed=1), ops.cast(CELL, FLOAT32)
    mixed = [x for pair in zip(places(CELL, 4)[::-1], places(other, 4), strict=True) for x in pair]
    version = written(TABLE, [one] * 12, mixed + places(CELL, 4), operator=ops.ADD)
    assert count(TUPLE, version) == 3
    assert_matches_reference(version)

    def step(active, i, target):
        return [written(target, [one] * 3, places(CELL + i, 3), active, ops.ADD)]

    assert_matches_reference(*build_loop(CELL & 3, [TABLE], step, ["array"]))


def test_a_later_write_to_one_field_wins():
    lanes = index(99)
    x, y = places(lanes, 2)
    values = [ops.cast(lanes + k, FLOAT32) for k in range(4)]
    assert_matches_reference(written(TABLE, values, [x, y, y, x]))


@pytest.mark.parametrize("operator", [ops.ADD, ops.MAXIMUM], ids=str)
def test_arrays_that_share_an_index_are_updated_together(processor, operator):
    lane, mask = index(500), draw_integers(500, 8) > 0
    ranges, one_run = (lane >> 3) * 5 + (lane & 7), lane >> 6
    for indices in ranges, one_run, draw_integers(500, 400):
        pairs = [(draw_integers(400, seed=seed), draw_integers(500, seed=seed)) for seed in range(3)]
        for active in mask, ops.TRUE:
            assert_matches_reference(
                *(memory.scatter(target, values, indices, active, operator) for target, values in pairs)
            )
