import copy
import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr

MODES = pytest.mark.parametrize("mode", ["symbolic", "evaluated"])


def collatz(n):
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


@MODES
def test_lanes_leave_one_by_one(on, mode):
    _, steps = dr.while_loop(
        (dr.arange(on.UInt32, 1, 20), 0),
        lambda n, steps: n != 1,
        lambda n, steps: (dr.select(n % 2 == 1, 3 * n + 1, n // 2), steps + 1),
        mode=mode,
    )
    assert type(steps) is on.Int32
    assert list(steps) == [collatz(n) for n in range(1, 20)]


def test_a_python_condition_runs_a_python_loop():
    assert dr.while_loop((0, 1), lambda i, x: i < 5, lambda i, x: (i + 1, x * 2)) == (5, 32)


def test_a_symbolic_loop_is_one_kernel_and_runs_once(on, launches):
    i, x = dr.while_loop((on.UInt32(0, 2), on.Float(1)), lambda i, x: i < 4, lambda i, x: (i + 1, x * 3))
    assert (list(x), list(i)) == ([81, 9], [4, 4])
    assert launches.kernels == 1


def test_the_flag_chooses_the_mode(on, launches):
    with dr.scoped_set_flag(dr.JitFlag.SymbolicLoops, False):
        dr.while_loop((on.UInt32(0, 2),), lambda i: i < 4, lambda i: (i + 1,))
    assert launches.kernels >= 4


@dataclasses.dataclass
class Ray:
    origin: object
    name: str = "ray"


@MODES
def test_state_in_containers_and_changes_in_place(on, mode):
    ray, extra, i = Ray(on.Array3f(0, 1, 2)), {"sum": 0.0}, on.UInt32(0, 1, 3)

    def body(i, ray, extra):
        i += 1
        ray.origin = ray.origin + 1
        extra["sum"] += ray.origin.y
        return i, ray, extra

    result = dr.while_loop((i, ray, extra), lambda i, *_: i < 3, body, mode=mode)
    assert result[0] is i and result[1] is ray and result[2] is extra
    assert (list(i), list(ray.origin.z), list(extra["sum"])) == ([3, 3, 3], [5, 4, 2], [9, 5, 0])


@MODES
def test_the_initial_state_may_also_be_captured_or_swapped(on, mode):
    a, b = on.Float(1, 2), on.Float(10, 20)
    _, x, y = dr.while_loop(
        (on.UInt32(0, 1), a, b), lambda i, *_: i < 3, lambda i, x, y: (i + 1, y, x + a), mode=mode
    )
    assert (list(x), list(y), list(a), list(b)) == ([11, 4], [3, 22], [1, 2], [10, 20])


@MODES
def test_memory_accesses_are_masked(on, mode):
    table, counts = on.Float(1, 10, 100), dr.zeros(on.UInt32, 3)

    def body(i, total):
        dr.scatter_add(counts, 1, i)
        return i + 1, total + dr.gather(on.Float, table, i)

    _, total = dr.while_loop((on.UInt32(0, 1, 3, 7), 0.0), lambda i, _: i < 3, body, mode=mode)
    assert (list(total), list(counts)) == ([111, 110, 0, 0], [1, 2, 2])


@MODES
@pytest.mark.parametrize("in_state", [False, True])
def test_a_step_sees_what_the_last_one_wrote(on, mode, in_state):
    cells = on.Float(1, 0, 0, 0, 2, 0, 0, 0)

    def body(i, *own):
        target = own[0] if own else cells
        dr.scatter(target, dr.gather(on.Float, target, i) * 3, i + 1)
        return i + 1, *own

    dr.while_loop((on.UInt32(0, 4), *[cells] * in_state), lambda i, *_: i % 4 < 3, body, mode=mode)
    assert list(cells) == [1, 3, 9, 27, 2, 6, 18, 54]


def test_a_table_of_another_size_may_ride_along(on):
    _, total, table = dr.while_loop(
        (on.UInt32(0, 1), on.Float(0), on.Float(1, 2, 4)),
        lambda i, *_: i < 3,
        lambda i, total, table: (i + 1, total + dr.gather(on.Float, table, i), table),
    )
    assert (list(total), list(table)) == ([7, 6], [1, 2, 4])


@MODES
def test_nested_loops_and_branches(on, mode):
    def outer(n, total):
        def inner(k, total):
            return k + 1, dr.if_stmt((total,), k % 2 == 0, lambda t: t + k, lambda t: t * 2)

        return n - 1, dr.while_loop((on.UInt32(0), total), lambda k, _: k < n, inner)[1]

    def expected(start):
        total = 0
        for n in range(start, 0, -1):
            for k in range(n):
                total = total * 2 if k % 2 else total + k
        return total

    _, total = dr.while_loop((dr.arange(on.UInt32, 6), on.UInt32(0)), lambda n, _: n > 0, outer, mode=mode)
    assert list(total) == [expected(n) for n in range(6)]


def test_a_local_array_sorts_each_lane(on):
    data = np.random.default_rng(0).random((5, 9), dtype=np.float32)
    items = dr.alloc_local(on.Float, 5)
    for i, row in enumerate(data):
        items[i] = on.Float(row)

    def sink(j):
        items[j], items[j - 1] = items[j - 1], items[j]
        return (j - 1,)

    def insert(i):
        dr.while_loop(
            (on.UInt32(i),), lambda j: (j > 0) & (items.read(j, j > 0) < items.read(j - 1, j > 0)), sink
        )
        return (i + 1,)

    dr.while_loop((on.UInt32(1),), lambda i: i < 5, insert)
    assert_array_equal([item.numpy() for item in items], np.sort(data, axis=0))


def test_a_local_made_in_the_body_starts_afresh_and_is_checked(on):
    def body(i, total):
        own = dr.alloc_local(on.Array2f, 3, on.Array2f(1, 2))
        own[i] = own[i] + 1
        return i + 1, total + own[0].x + own[2].y

    assert_allclose(dr.while_loop((on.UInt32(0, 2), 0.0), lambda i, _: i < 3, body)[1].numpy(), [11, 4])
    with pytest.raises(IndexError, match="index 3 is out of range for size 3"):
        dr.while_loop((on.UInt32(0, 2), 0.0), lambda i, _: i < 4, body)[1].numpy()


def test_an_exception_abandons_the_writes(on):
    target = on.Float(1, 2)

    def body(i):
        dr.scatter(target, 0, i)
        raise KeyError

    with pytest.raises(KeyError):
        dr.while_loop((on.UInt32(0, 1),), lambda i: i < 2, body)
    assert list(target + 1) == [2, 3]


def test_a_value_that_escapes_raises(on):
    escaped = []
    dr.while_loop((on.UInt32(0, 1),), lambda i: i < 2, lambda i: escaped.append(i) or (i + 1,))
    with pytest.raises(RuntimeError, match="symbolic"):
        escaped[0].numpy()
    with pytest.raises(RuntimeError, match="earlier one"):
        dr.while_loop((on.UInt32(0, 1),), lambda i: i < 2, lambda i: (i + 1 + escaped[0],))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            lambda on, i, ray: (i + 1, Ray(on.Float64(ray.origin))),
            r'"ray.origin" is of type \S+Float when .*Float64 after',
        ),
        (lambda on, i, ray: (i + 1, Ray(ray.origin, "other")), "\"ray.name\" is 'ray' when"),
        (lambda on, i, ray: (i + 1,), "a tuple of 2, not 1"),
        (lambda on, i, ray: (i + 1, Ray(on.Float(1, 2, 3))), r"several sizes \(2, 3\)"),
        (lambda on, i, ray: (i + 1, Ray(dr.sum(ray.origin))), "Cannot reduce a symbolic"),
        (lambda on, i, ray: (i + 1, Ray(dr.gather(on.Float, ray.origin, i) + 1)), "that it also changes"),
        (lambda on, i, ray: (dr.scatter(ray.origin, 1, 0) or i + on.UInt32(ray.origin), ray), "as a whole"),
    ],
)
def test_mistakes_are_explained(on, body, message):
    with pytest.raises(RuntimeError, match=message):
        state = on.UInt32(0, 1), Ray(on.Float(1))
        dr.while_loop(state, lambda i, _: i < 2, lambda *state: body(on, *state), labels=("i", "ray"))


def test_a_body_reads_and_writes_an_array_of_one_element(on):
    cell = on.Int(5)

    def body(i, total):
        seen = dr.gather(on.Int, cell, i)
        dr.scatter(cell, seen * 2, 0)
        return i + 1, total + seen

    _, total = dr.while_loop((on.UInt32(0), on.Int(0)), lambda i, _: i < 3, body)
    assert (total[0], cell[0]) == (35, 40)


@MODES
@pytest.mark.parametrize("start", [0.0, dr.llvm.TensorXf(0)])
def test_a_tensor_without_axes_takes_the_shape_that_the_body_gives_it(mode, start):
    term = dr.llvm.TensorXf([[1, 2], [3, 4]])
    _, total = dr.while_loop(
        (dr.llvm.Int(0), start), lambda i, _: i < 3, lambda i, t: (i + 1, t + term), mode=mode
    )
    assert_array_equal(total.numpy(), [[3, 6], [9, 12]])


def test_changing_the_state_through_an_outer_variable_is_refused():
    x = dr.llvm.Float(1, 2)
    with pytest.raises(RuntimeError, match="outer variable"):
        dr.while_loop((x,), lambda y: y < 5, lambda _: (x.__iadd__(1),))
    assert list(x) == [1, 2]


@pytest.mark.parametrize("duplicate", [copy.copy, dr.Local])
def test_a_copy_of_a_local_array_has_its_own_elements(duplicate):
    original = dr.alloc_local(dr.llvm.Float, 2, 5)
    twin = duplicate(original)
    twin[0] = 1
    assert (original[0][0], twin[0][0]) == (5, 1)


def test_a_target_of_one_element_keeps_its_width_in_a_loop(on):
    def body(i):
        dr.scatter_add(total, 1, i % dr.width(total))
        return (i + 1,)

    total = on.Int(0)
    dr.while_loop((on.UInt32(0, 1, 2),), lambda i: i < 3, body)
    assert list(total) == [6]


def test_symbolic_state_has_the_width_of_its_loop():
    Int = dr.llvm.Int
    (count,) = dr.while_loop(
        (Int(0),), lambda i: i < Int(1, 1, 1), lambda i: (i + 1 + dr.arange(Int, dr.width(i)),)
    )
    assert list(count) == [1, 2, 3]


def test_what_a_loop_only_carries_or_scatters_to_keeps_its_width():
    Int = dr.llvm.Int
    carried, target = Int(5), Int(0)

    def body(i, same):
        dr.scatter_add(target, 1, 0)
        return i + dr.width(same) + dr.width(target), same

    assert list(dr.while_loop((Int(0, 0, 0), carried), lambda i, _: i < 1, body)[0]) == [2, 2, 2]


def test_a_generator_outside_the_state_is_refused_unless_the_body_made_it(on):
    def run(generator):
        state = on.UInt32(0, 1), on.Float(0)
        return dr.while_loop(state, lambda i, _: i < 2, lambda i, x: (i + 1, x + generator().next_float32()))

    assert list(run(lambda: on.PCG32(2))[1]) == list(on.PCG32(2).next_float32() * [2, 1])
    outside = on.PCG32(2)
    with pytest.raises(RuntimeError, match=r"outside\.state|PCG32 that is not in the state"):
        run(lambda: outside)


def test_changing_an_array_outside_the_state_is_refused_unless_the_body_made_it(on):
    def run(counter):
        def body(i, total):
            own = counter()
            own += 2
            return i + 1, own

        return dr.while_loop((on.UInt32(0, 2), on.Float(0)), lambda i, _: i < 2, body)[1]

    assert list(run(lambda: on.Float(1))) == [3, 0]
    outside = on.Float(1)
    with pytest.raises(RuntimeError, match="Float that is not in the state"):
        run(lambda: outside)


def test_an_array_made_in_the_body_is_new_in_each_iteration(on):
    def body(i, total):
        scratch = dr.zeros(on.Float, 2)
        dr.scatter_add(scratch, 1, lane)
        return i + 1, total + dr.gather(on.Float, scratch, lane)

    lane, state = on.UInt32(0, 1), (on.Int(0, 2), 0.0)
    assert list(dr.while_loop(state, lambda i, _: i < 5, body)[1]) == [5, 3]
    with pytest.raises(RuntimeError, match="that its body makes"):
        dr.while_loop(state, lambda i, _: i < 5, body, mode="symbolic")


@pytest.mark.parametrize("mode", [None, "evaluated"])
def test_a_uniform_loop_may_change_arrays_of_unequal_sizes(on, mode):
    state = on.Int(0), on.Float(1, 2, 3), on.Float(1, 2)
    _, x, y = dr.while_loop(state, lambda i, *_: i < 2, lambda i, x, y: (i + 1, x + 1, y * 2), mode=mode)
    assert (list(x), list(y)) == ([3, 4, 5], [4, 8])


@MODES
def test_a_table_in_the_state_keeps_its_gradient(on, mode):
    def body(i, table, product):
        return i + 1, table, product * dr.gather(on.ad.Float, table, i)

    table = on.ad.Float(2, 3, 5)
    dr.enable_grad(table)
    _, same, product = dr.while_loop((on.UInt32(0, 1), table, 1.0), lambda i, *_: i < 3, body, mode=mode)
    dr.backward(dr.sum(product) + dr.sum(same))
    assert list(table.grad) == [16, 16, 10]


@MODES
def test_a_tensor_condition_gives_its_shape_to_counters(on, mode):
    state = on.TensorXf([[1, 3], [5, 7]]), on.TensorXi(0), 0
    _, *counts = dr.while_loop(state, lambda x, *_: x < 4, lambda x, i, j: (x * 2, i + 1, j + 1), mode=mode)
    assert [count.numpy().tolist() for count in counts] == [[[2, 1], [0, 0]]] * 2


def test_a_mask_indexes_a_local_array_as_zero_or_one(on):
    local = dr.alloc_local(on.Float, 2, 7)
    local[on.Bool(True, False)] = on.Float(1, 2)
    assert (list(local[False]), list(local[1])) == ([7, 2], [1, 7])


def test_a_lane_number_is_not_aliased(on):
    def body(i, previous, total):
        saved = total
        total += previous
        return i + 1, saved, total

    assert list(dr.while_loop((on.Int(0, 3), 0, 1), lambda i, *_: i < 7, body)[1]) == [13, 3]
