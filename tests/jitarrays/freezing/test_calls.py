"""The interface of frozen functions, and what goes in and out of them."""

import collections
import copy
import dataclasses
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from codegen.llvm.memory import HostBuffer
from jitarrays.llvm import Array3f, Float, UInt32

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Ray:
    origin: Array3f
    t: Float


def test_replays_one_kernel_without_tracing(on, launches):
    frozen = dr.freeze(lambda x, y: x * y + 1)
    for k in range(4):
        x, y = on.Float(1, 2, k), on.Float(3, k, 5)
        launches.clear()
        result = frozen(x, y)
        assert result.state is dr.VarState.Evaluated and launches.kernels == 1
        assert result.tolist() == [4, 2 * k + 1, 5 * k + 1]
    assert (frozen.n_recordings, frozen.n_cached_recordings) == (1, 1)


def test_containers_go_in_and_out(on):
    @dr.freeze
    def move(ray, *, options):
        point = ray.origin + ray.t * options["speed"][0]
        return {"ray": Ray(point, ray.t + 1), "pair": Pair(point.x, "text"), "list": [None, (2.5, ray.t)]}

    for k in range(3):
        ray = Ray(on.Array3f([1, k], [2, 3], [4, 5]), on.Float(k, 1))
        result = move(ray, options={"speed": [on.Float(2, 3)]})
        assert_array_equal(result["ray"].origin, np.array([[1, k], [2, 3], [4, 5]]) + np.array([2 * k, 3]))
        assert result["ray"].t.tolist() == [k + 1, 2]
        assert result["pair"].first is result["ray"].origin.x and result["pair"].second == "text"
        assert result["list"][0] is None and result["list"][1][1] is ray.t
    assert move.n_recordings == 1


def test_results_of_two_calls_are_independent():
    frozen = dr.freeze(lambda x: [x + 1, Float(1, 2, 3), Float(7)])
    for _ in range(3):
        result = frozen(Float(1, 2))
        assert [array.tolist() for array in result] == [[2, 3], [1, 2, 3], [7]]
        for array in result:
            array[0] = -1
        dr.eval(result)
        result.append(None)


def test_literal_pending_and_stored_inputs_share_a_recording(on):
    frozen = dr.freeze(lambda x: x * 2)
    for x in (dr.zeros(on.Float, 3), dr.full(on.Float, 4, 3), dr.arange(on.Float, 3) + 1, on.Float(5, 6, 7)):
        assert_array_equal(frozen(x), 2 * (x + 0).numpy())
    assert frozen.n_recordings == 1


def test_other_types_and_structures_are_recorded_again():
    frozen = dr.freeze(lambda x: sum(x) if isinstance(x, list) else x * 2)
    for _ in range(2):
        assert type(frozen(Float(1, 2))) is Float and type(frozen(UInt32(1, 2))) is UInt32
        assert frozen([Float(1, 2), Float(3, 4)]).tolist() == [4, 6]
        assert frozen([Float(1, 2), Float(3, 4), Float(5, 6)]).tolist() == [9, 12]
    assert frozen.n_recordings == 4


def test_arguments_that_are_one_object_or_share_a_value():
    @dr.freeze
    def bump(a, b):
        a += 1
        return a * b

    for _ in range(2):
        x, y = Float(1, 2), Float(1, 2)
        assert bump(x, x).tolist() == [4, 9]
        assert bump(y, Float(y)).tolist() == [2, 6]
        assert bump(Float(1, 2), Float(5, 6)).tolist() == [10, 18]


@pytest.mark.parametrize("wrap", [dr.freeze, lambda function: function], ids=["frozen", "unfrozen"])
def test_the_width_after_a_branch_does_not_depend_on_shared_values(wrap):
    @wrap
    @dr.syntax
    def choose(x, assigned, unchanged, other):
        if x > 0:
            assigned = Float(other)
        if x > 1:
            unchanged = unchanged
        return assigned, unchanged

    other = dr.opaque(Float, 3)
    assigned, unchanged = choose(Float(1, -1), Float(other), Float(other), other)
    assert (assigned.tolist(), unchanged.tolist()) == ([3, 3], [3])


def test_arrays_that_start_out_equal_need_no_recording_of_their_own(on):
    frozen = dr.freeze(lambda a, b: (a + on.Array3f(1, 2, 3), b * a))
    a, b = dr.zeros(on.Array3f, 2), on.Array3f(on.Float(1, 2))
    for _ in range(2):
        a, b = frozen(a, b + 1)
    assert (a.tolist(), b.tolist()) == ([[2, 2], [4, 4], [6, 6]], [[1, 1], [2, 2], [3, 3]])
    assert frozen.n_recordings == 1


def test_methods():
    class Scaler:
        def __init__(self, factor):
            self.factor = Float(factor, 1)

        @dr.freeze
        def apply(self, x):
            """Scale."""
            return self.factor * x

        @dr.freeze
        @staticmethod
        def double(x):
            return 2 * x

    assert [Scaler(k).apply(Float(2, 3)).tolist() for k in (1, 2, 3)] == [[2, 3], [4, 3], [6, 3]]
    assert Scaler(1).apply.n_recordings == 1 and Scaler.apply.__doc__ == "Scale."
    assert Scaler(1).double(Float(1, 2)).tolist() == [2, 4]


def test_switching_off_and_clearing():
    frozen = dr.freeze(enabled=False)(lambda x: x + 1)
    assert frozen(Float(1, 2)).state is dr.VarState.Unevaluated
    frozen.enabled = True
    with dr.scoped_set_flag(dr.JitFlag.KernelFreezing, False):
        frozen(Float(1, 2))
    assert frozen.n_recordings == 0
    frozen(Float(1, 2))
    frozen.clear()
    assert (frozen.n_recordings, frozen.n_cached_recordings) == (0, 0)
    assert dr.freeze(lambda: dr.flag(dr.JitFlag.FreezingScope))() and not dr.flag(dr.JitFlag.FreezingScope)


def test_the_least_recently_used_recording_goes():
    frozen = dr.freeze(lambda x, name: x + len(name), limit=2)
    for name in ("a", "bb", "a", "ccc", "a"):
        assert frozen(Float(0, 1), name)[0] == len(name)
    assert (frozen.n_recordings, frozen.n_cached_recordings) == (3, 2)


def test_recordings_are_bounded_and_endless_recording_warns_once():
    frozen = dr.freeze(lambda x, name: x + len(name))
    with pytest.warns(RuntimeWarning, match="recorded more than 10 times") as caught:
        for length in range(150):
            assert frozen(Float(0, 1), "x" * length)[0] == length
    assert frozen.n_cached_recordings == 64
    assert [warning.filename for warning in caught] == [__file__]


def test_bad_options():
    with pytest.raises(TypeError, match="needs a function"):
        dr.freeze(3)
    with pytest.raises(ValueError, match="at least 1"):
        dr.freeze(limit=0)


def test_nested_calls_and_calls_in_bodies_just_trace(launches):
    inner = dr.freeze(lambda x: x * 2)
    outer = dr.freeze(lambda x: inner(x) + inner(x + 1))
    for k in range(2):
        assert outer(Float(k, 1)).tolist() == [4 * k + 2, 6]
    assert launches.kernels == 2 and outer.n_recordings == 1
    (doubled,) = dr.while_loop((Float(1, 3),), lambda x: x < 8, lambda x: (inner(x),))
    chosen = dr.if_stmt((doubled,), doubled > 8, inner, lambda x: x)
    assert chosen.tolist() == [8, 24] and inner.n_recordings == 0


def test_control_flow_inside(on):
    @dr.freeze
    @dr.syntax
    def halvings(x, floor):
        count = 0
        while x > floor:
            x = x * 0.5
            count += 1
        if x > 0.9 * floor:
            count += 100
        return count

    assert halvings(on.Float(1, 6, 20), 1.0).tolist() == [100, 3, 5]
    assert halvings(on.Float(8, 3), 2.0).tolist() == [102, 1]
    assert halvings.n_recordings == 1


def test_evaluations_inside_are_kept_and_free_their_buffers(launches):
    @dr.freeze
    def smooth(x):
        for _ in range(5):
            x = dr.cumsum(x) * 0.5
            dr.eval(x)
        return x

    for k in range(2):
        expected = np.array([1.0, k, 2])
        for _ in range(5):
            expected = np.cumsum(expected) * 0.5
        assert_allclose(smooth(Float(1, k, 2)), expected)
    assert len(launches) == 20 and smooth.n_recordings == 1


def test_an_exception_leaves_no_recording_and_no_trace_of_it():
    options = {"scale": 2.0}

    @dr.freeze
    def checked(x, options):
        if options["scale"] > 1:
            raise ValueError("too large")
        return x * options["scale"]

    x = Float(1, 2)
    with pytest.raises(ValueError, match="too large"):
        checked(x, options)
    assert type(options["scale"]) is float and type(dr.width(x)) is int and checked.n_cached_recordings == 0
    assert checked(x, {"scale": 0.5}).tolist() == [0.5, 1]
    with pytest.raises(ValueError, match="too large"):
        checked(x, options)


def test_a_bad_index_raises_in_a_replay(on):
    frozen = dr.freeze(lambda x, i: dr.gather(type(x), x, i))
    assert frozen(on.Float(1, 2, 3), on.UInt32(2, 0)).tolist() == [3, 1]
    with pytest.raises(IndexError, match=r"test_calls\.py.*index 3 is out of range for size 3"):
        frozen(on.Float(1, 2, 3), on.UInt32(3, 0)).numpy()
    assert frozen(on.Float(1, 2, 3, 4), on.UInt32(3, 0)).tolist() == [4, 1] and frozen.n_recordings == 1


def test_a_recording_keeps_no_argument_alive():
    frozen = dr.freeze(lambda rays: rays[0].t * 2)
    gc.disable()
    try:
        for _ in range(2):
            ray = Ray(Array3f(1, 2, 3), Float(1, 2))
            result = frozen([ray])
            references = [weakref.ref(x) for x in (ray, ray.t.node.buffer, result.node)]
            del ray, result
            assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_names_and_keys_are_never_code():
    key = '"]; raise SystemExit  # \n'
    frozen = dr.freeze(lambda table: {key: table[key] + 1})
    assert [frozen({key: Float(k, 0)})[key][0] for k in range(3)] == [1, 2, 3] and frozen.n_recordings == 1


def test_threads_share_a_frozen_function_and_a_captured_array():
    table, wrong = Float(np.arange(50)), []
    frozen = dr.freeze(lambda i, name: dr.gather(Float, table, i) + len(name), warn_after=1000)

    def work(number):
        for step in range(40):
            positions = np.arange(2 + (number + step) % 7)
            if frozen(UInt32(positions), "x" * (step % 5)).tolist() != (positions + step % 5).tolist():
                wrong.append((number, step))
        wrong.append(None)

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [None] * 4 and type(dr.width(table)) is int


def test_recycled_buffers_never_change_a_result_that_is_still_in_use():
    frozen = dr.freeze(lambda x, k: (x + k, dr.sum(x * k)))
    kept = []
    for k in range(40):
        size = 3 + k // 15
        y, total = frozen(dr.ones(Float, size), float(k))
        assert (y.tolist(), total.tolist()) == ([k + 1] * size, [k * size])
        if k % 4 == 0:
            kept.append((k, (y, y * 1, np.asarray(y), np.from_dlpack(y))[k // 4 % 4]))
    assert all(np.array(value)[0] == k + 1 for k, value in kept)


def test_a_steady_small_step_takes_turns_between_few_buffers():
    frozen, x, buffers = dr.freeze(lambda x: x + 1), Float(0, 1), weakref.WeakSet()
    for _ in range(20):
        x = frozen(x)
        buffers.add(x.node.buffer)
    assert x.tolist() == [20, 21] and len(buffers) in (2, 3)


def test_small_step_allocates_no_buffers_once_warm(monkeypatch):
    frozen, x = dr.freeze(lambda x, k: x * k), Float(1, 2)
    retained = [frozen(x, 2.0) for _ in range(3)]
    frozen(x, 2.0)
    monkeypatch.setattr(HostBuffer, "__init__", lambda *args: pytest.fail("allocated a buffer"))
    signs = [np.signbit(frozen(x, k)[0]) for k in (1.0, 0.0, -0.0, 0.0, -1.0, -1.0)]
    assert signs == [False, False, True, False, True, True] and retained[-1][1] == 4


def test_small_step_works_after_a_bad_index():
    frozen, table = dr.freeze(lambda x, i: dr.gather(Float, x, i)), Float(1, 2, 3)
    for _ in range(3):
        assert [frozen(table, UInt32(k, 0))[0] for k in range(3)] == [1, 2, 3]
        with pytest.raises(IndexError, match="index 7"):
            frozen(table, UInt32(7, 0))


def test_a_large_target_is_written_in_place_unless_something_else_sees_it(on):
    frozen = dr.freeze(lambda table, i: dr.scatter_add(table, 1, i))
    table = dr.zeros(on.Float, 10_000)
    frozen(table, on.UInt32(0, 1))
    address = table.node.buffer.address
    frozen(table, on.UInt32(0, 2))
    assert table.node.buffer.address == address
    before = on.Float(table)
    frozen(table, on.UInt32(0, 3))
    assert (before.tolist()[:4], table.tolist()[:4]) == ([2, 1, 1, 0], [3, 1, 1, 1])
    with pytest.raises(IndexError):
        frozen(table, on.UInt32(0, 10_000))
        table.numpy()
    assert table.tolist()[:4] in ([3, 1, 1, 1], [4, 1, 1, 1])
    assert before[0] == 2


@dr.freeze
def doubled(x):
    return x * 2


def test_copies_and_pickles():
    assert copy.deepcopy(doubled) is doubled
    assert pickle.loads(pickle.dumps(dr.freeze(dr.sqrt)))(Float(4, 9)).tolist() == [2, 3]
