"""Layouts, grids and memory of fused kernels."""

import math

import numpy as np
import pytest

from codegen.cuda import memory as device_memory
from codegen.cuda.backend import GPU
from codegen.cuda.device import get_device as device
from codegen.cuda.launch import gather_argument
from codegen.cuda.partition import partition_lanes
from codegen.ir import elementary, memory, ops
from codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, INT64, UINT8, UINT32, UINT64
from codegen.ir.loops import Local
from codegen.ir.node import MAX_SIZE, SCALAR, constant, index, make, make_buffer_node, scalar
from codegen.kernel.kernel import MAX_PARTIAL_COUNT, Kernel
from codegen.runtime.evaluate import clear_plans, evaluate, list_kernels
from tests.codegen.llvm.test_lanes import indices, operators_for
from tests.codegen.support import (
    ZERO,
    assert_matches_reference,
    build_loop,
    check_index,
    draw_integers,
    evaluate_node,
    list_special_values,
    make_array,
)


def source(*nodes):
    (kernel,) = list_kernels(nodes)
    return GPU.source(kernel, "ptx")


@pytest.mark.parametrize(
    ("dtype", "access"),
    [(UINT8, "v4.b32"), (FLOAT16, "v4.b32"), (FLOAT32, "v4.f32"), (INT64, "v2.s64")],
    ids=str,
)
def test_streams_move_in_accesses_of_16_bytes(dtype, access):
    for size in 1, 15, 16, 17, 40_001:
        x = draw_integers(size, dtype=dtype)
        if size > 1:
            assert f"ld.global.nc.{access}" in source(x + x) and f"st.global.{access}" in source(x + x)
        assert_matches_reference(x + x, memory.reduce(ops.MAXIMUM, x))


def test_a_full_reduction_is_one_launch_that_stores_no_input(mock_driver):
    x = draw_integers(100_000, dtype=FLOAT32)
    totals = [memory.reduce(ops.ADD, x * 0.5), memory.reduce(ops.MINIMUM, x - 1)]
    assert "shfl.sync" in source(*totals) and "st.global.v4" not in source(*totals)
    assert_matches_reference(*totals)
    assert mock_driver.calls["cuLaunchKernel"] == 1


def test_more_reductions_than_shared_memory_takes_at_once():
    x = draw_integers(600)
    assert_matches_reference(*(memory.reduce(ops.ADD, x ^ i) for i in range(35)))


@pytest.mark.parametrize("shape", [(1, 1_000_003, 1), (3, 100_003, 1), (1, 20_001, 10)], ids=str)
def test_float_sums_are_accurate_and_repeatable(shape):
    data = np.full(shape, 0.1, np.float32)
    x = make_array(data.ravel())
    first, second = (evaluate_node(memory.reduce(ops.ADD, x, shape)) for _ in range(2))
    assert first.tobytes() == second.tobytes()
    np.testing.assert_allclose(first, data.sum(1, np.float64).ravel(), rtol=5e-7)


@pytest.mark.parametrize("has_loops", [False, True])
@pytest.mark.parametrize("width", [1, 4, 16])
def test_thread_numbers_fit_32_bits_at_any_size(width, has_loops):
    for length in 2, 3, 33, 65, 1000, 2**20 + 1, MAX_SIZE // 2, MAX_SIZE:
        rest = MAX_SIZE // length
        for axis, shape in (
            ("all", (1, length, 1)),
            ("rows", (rest, length, 1)),
            ("columns", (1, length, rest)),
        ):
            for resident in 32, 270_336:
                partition = partition_lanes(shape, axis, width, resident, has_loops)
                assert 0 < partition.threads <= length * rest
                max_iterations = 32 if axis == "all" else 1 + MAX_SIZE // MAX_PARTIAL_COUNT
                assert partition.segment_size <= partition.threads_per_segment * width * max_iterations
                assert math.prod(partition.partials) < MAX_PARTIAL_COUNT + rest
                assert partition.threads_per_segment * width < 2**32 or axis == "columns"
                assert partition.partials[1] < length


@pytest.mark.parametrize("dtype", [BOOL, INT8, UINT32, INT64, FLOAT32, FLOAT64], ids=str)
def test_scatter_reductions_by_atomics_and_in_shared_memory(dtype):
    for lanes, size in (70, 50), (5001, 50):
        target, values, mask = (
            draw_integers(size, 9, dtype),
            draw_integers(lanes, 3, dtype),
            draw_integers(lanes, 2, BOOL),
        )
        for at, inside in indices(lanes, size):
            assert_matches_reference(
                *(memory.scatter(target, values, at, mask & inside, op) for op in operators_for(dtype))
            )


def test_only_small_targets_that_are_hit_often_go_to_shared_memory(mock_driver):
    def is_private(lanes, size):
        clear_plans()
        mock_driver.reset()
        values = draw_integers(lanes, 3, FLOAT32) * 77  # a kernel of this test's own
        assert_matches_reference(
            memory.scatter(constant(FLOAT32, 0, size), values, draw_integers(lanes, size), operator=ops.ADD)
        )
        return any("red.shared.add.f32" in text for text in mock_driver.sources)

    assert [is_private(300, 10), is_private(60_000, 10_000), is_private(60_000, 10)] == [False, False, True]


def test_a_target_that_is_also_read_stays_in_global_memory():
    lanes = index(5001)

    def step(active, i, total, shared):
        shared = memory.scatter(shared, constant(UINT32, 1), lanes & 1, active, ops.ADD)
        return [total + memory.gather(shared, constant(UINT32, 2), active), shared]

    assert_matches_reference(
        *build_loop(
            constant(UINT32, 2, 5001), [ZERO, make_array([1, 2, 3], UINT32)], step, ["lanes", "array"]
        )
    )


@pytest.mark.parametrize("operator", [ops.MINIMUM, ops.MAXIMUM, ops.MUL], ids=str)
def test_float_scatters_keep_nan_and_negative_values(operator):
    values = make_array([-2, 0.5, np.nan, 1, -1, -4, np.inf, 2] * 16, FLOAT32)
    for at in make_array([0, 0, 1, 1, 2, 2, 3, 3] * 16, UINT32), ZERO:
        assert_matches_reference(memory.scatter(constant(FLOAT32, 1, 4), values, at, operator=operator))


@pytest.mark.parametrize("dtype", [INT8, FLOAT16, FLOAT32], ids=str)
@pytest.mark.parametrize("kind", ["add", "exchange", "compare_exchange"])
def test_atomics_on_elements_that_share_a_word(dtype, kind):
    values = [draw_integers(70, 3, dtype, seed) for seed in range(1 + (kind == "compare_exchange"))]
    assert_matches_reference(
        *memory.make_atomic(
            kind, draw_integers(70, 3, dtype, 9), index(70), draw_integers(70, 2, BOOL), *values
        )
    )


@pytest.mark.parametrize("dtype", [UINT32, UINT64, INT32], ids=str)
def test_division_by_a_uniform_value_does_not_divide_in_each_lane(dtype):
    x = make_array(list_special_values(dtype))
    for divisor in list_special_values(dtype).tolist():
        assert_matches_reference(ops.FLOOR_DIV(x, scalar(dtype, divisor)), ops.MOD(x, 7))
    text = source(ops.TRUNC_DIV(x, scalar(dtype, 7)))
    assert "div." not in text[text.index("packet:") :]


def test_a_slow_path_is_compiled_once():
    x = make_array([1, 1e10, 3, -1e30, 5], FLOAT32)
    both = elementary.SIN(x) + elementary.SIN(x * 2)
    assert source(both).count(".func") == 1
    exact = evaluate_node(x).astype(np.float64)
    np.testing.assert_allclose(evaluate_node(both), np.sin(exact) + np.sin(2 * exact), rtol=1e-5)


@pytest.mark.parametrize(("skip", "size"), [(0, 64), (0, 37), (4, 64), (1, 37)])
def test_external_memory_may_be_unaligned_and_is_not_read_past_its_end(skip, size):
    data = np.arange(size, dtype=np.uint32)
    owner = GPU.upload(np.concatenate([np.zeros(skip, np.uint8), data.view(np.uint8)]), UINT8)
    buffer = device_memory.wrap_external_memory(owner.address + skip, UINT32, size, owner)
    assert buffer.is_external == (skip % 4 == 0)
    x = make_buffer_node(buffer)
    assert_matches_reference(x + 1, memory.reduce(ops.ADD, x), memory.view(x, (2, 13), (20, 1), 4))
    assert_matches_reference(memory.scatter(x, ZERO, index(size)))
    np.testing.assert_array_equal(GPU.download(buffer), data)


def test_the_owner_of_external_memory_lives_until_the_stream_has_read_it():
    owner = GPU.upload(np.arange(8, dtype=np.uint32), UINT32)
    result = make_buffer_node(device_memory.wrap_external_memory(owner.address, UINT32, 8, owner)) + 1
    evaluate([result], GPU)
    assert any(kept is owner for kept in device().retained)
    GPU.synchronize()
    assert not device().retained


def test_parameters_beyond_the_launch_limit_travel_through_memory():
    x = draw_integers(5, dtype=INT64)
    for i in range(520):
        x = x + scalar(INT64, i)
    assert "[%parameters+" in source(x)
    assert_matches_reference(x)


def test_scalars_of_every_width_and_sign():
    numbers = {BOOL: True, INT8: -3, UINT64: 2**64 - 1, INT32: -(2**31), FLOAT32: 1e300, FLOAT16: 0.1}
    mask = draw_integers(5, 2, BOOL)
    assert_matches_reference(
        *(ops.SELECT(mask, scalar(dtype, number), 0) for dtype, number in numbers.items())
    )


@pytest.mark.parametrize(
    ("dtype", "number"), [(INT8, -3), (FLOAT16, 1.5), (FLOAT32, -0.0), (FLOAT64, 0.1), (INT64, -1)], ids=str
)
def test_fills(dtype, number):
    for size in 0, 1, 37:
        expected = np.full(size, number, dtype.numpy)
        found = GPU.download(GPU.copy(GPU.full(dtype, size, dtype.numpy.type(number))))
        assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


def taped(count, dtypes=(UINT32,)):
    """The sum of what a loop wrote to growing arrays, at two of its steps."""

    def step(active, i, *tapes):
        return [memory.write(tape, ops.cast(i & 63, tape.dtype), i, active) for tape in tapes]

    tapes = build_loop(
        count, [memory.make_local(dtype, None) for dtype in dtypes], step, [Local(None)] * len(dtypes)
    )
    return sum(
        ops.cast(memory.read(t, at, count > 2), UINT32) for t in tapes for at in (count - 1, count >> 1)
    )


def test_growing_arrays_of_several_types_beside_large_fixed_ones():
    count = draw_integers(67, 200)
    fixed = [
        memory.write(memory.make_local(dtype, 1001, constant(dtype, 1)), constant(dtype, 5), count, ops.TRUE)
        for dtype in (UINT8, FLOAT64)
    ]
    assert_matches_reference(
        taped(count, (UINT8, FLOAT64, FLOAT16)), *(memory.read(x, count | 1, ops.TRUE) for x in fixed)
    )


def test_local_arrays_take_memory_for_the_resident_threads_only(mock_driver):
    lanes, count = 20_000, draw_integers(20_000, 5)
    total = memory.reduce(ops.ADD, taped(count))
    GPU.flush_memory()
    resident_threads = 2048
    mock_driver.memory_limit = mock_driver.memory_used + resident_threads * 128 * 4 + 4 * lanes
    assert_matches_reference(total)


def test_only_kernels_with_loops_are_waited_for(mock_driver):
    x, at = draw_integers(100), draw_integers(100)

    def waits(build):
        evaluate([build()], GPU)  # loading a module may wait
        GPU.synchronize()
        before = mock_driver.synchronisations
        evaluate([build()], GPU)
        return mock_driver.synchronisations - before

    assert waits(lambda: x + 1) == waits(lambda: x - memory.reduce(ops.ADD, x)) == 0
    assert waits(lambda: memory.scatter(x, x, at, operator=ops.ADD)) == 0
    assert waits(lambda: build_loop(at, [x], lambda active, i, y: [y * 3])[0]) == 1
    assert waits(lambda: memory.gather(x, *check_index(at, 100))) == 0


@pytest.mark.parametrize(
    ("dtype", "bad"),
    [(UINT32, 2**32 - 1), (INT32, -1), (INT8, -7), (INT64, 2**32), (UINT64, 2**63 - 1)],
    ids=str,
)
def test_a_fault_names_the_lowest_index_and_spoils_nothing_else(dtype, bad):
    data = np.zeros(3000, dtype.numpy)
    data[[5, 2001]] = bad, 100 if bad < 0 else bad
    source, position = draw_integers(3), make_array(data)
    innocent = position + position
    total = memory.reduce(ops.ADD, memory.gather(source, *check_index(position, 3)))
    evaluate([total, innocent], GPU)
    with pytest.raises(IndexError, match=f"here: index {bad} is out of range for size 3"):
        evaluate_node(total)
    # The reduction requires its ticket to be back at 0.
    assert_matches_reference(innocent, memory.reduce(ops.ADD, source + index(3)))


def test_steps_that_overlap_neither_load_nor_fail_past_a_lanes_last():
    table, count = draw_integers(9), draw_integers(67, 10)

    def walk(steps):
        return build_loop(
            steps, [ZERO], lambda m, i, x: [x * 3 + memory.gather(table, *check_index(i, 9, m))]
        )[0]

    step = source(walk(count)).partition("\nstep")[2].partition("bra")[0]
    assert step.count("ld.global") == 4
    assert_matches_reference(walk(count))
    unmasked = build_loop(scalar(UINT32, 9), [ZERO], lambda m, i, x: [x + memory.gather(table, i)])
    assert_matches_reference(*unmasked)
    with pytest.raises(IndexError, match="index 9 is out of range for size 9"):
        evaluate_node(walk(count + 2))


def test_kernels_with_the_same_text_keep_their_own_parameter_layouts():
    element = gather_argument(UINT32, 0, make(SCALAR, UINT32, 1, (), 0) + index(1))
    first, second = (
        GPU.compile(Kernel((UINT32,), (UINT32,) * n, (), (element,), (), (), ())) for n in (1, 2)
    )
    source = make_array(np.arange(9), UINT32).buffer
    assert first.source == second.source
    for kernel, scalars in (first, [2]), (second, [2, 77]):
        assert GPU.download(kernel.launch(3, None, [source], scalars)[0]).tolist() == [2, 3, 4]
