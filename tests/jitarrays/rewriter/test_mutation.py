"""Objects that a body changes in place."""

import argparse
import collections
import functools
import importlib.util
import itertools
import logging
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import jitarrays as dr

calls = 0


@dr.syntax
def repeatedly(n, action):
    for _ in range(n):
        action()


@dr.syntax
def once_if(n, action):
    if n > 0:
        action()


@dr.syntax
def evaluated(n, action):
    for _ in dr.hint(range(n), mode="evaluated"):
        action()


@pytest.fixture(params=[repeatedly, once_if, evaluated])
def run(request, on):
    """Runs an action some number of times in each lane, and gives those numbers."""

    def run(action):
        request.param(on.UInt32(0, 1, 3), action)
        return np.array([0, 1, 1 if request.param is once_if else 3])

    return run


@dataclass
class Ray:
    t: object


class Slotted:
    __slots__ = ("t",)


def test_every_kind_of_place(on, run):
    class Counter:
        total = 0

        def __call__(self):
            global calls
            nonlocal number
            calls += 1
            number += 1
            Counter.total += 1
            self.t = self.t + 1
            flat.__iadd__(1)
            masked[masked < 100] = masked + 1
            vector.x += 1
            vector.y = vector.y + 1
            tensor.__iadd__(1)
            table["k"] += 1
            items[1][0] += 1
            ray.t, slotted.t, space.t = ray.t + 1, slotted.t + 1, space.t + 1

    global calls
    flat, masked, vector, tensor = on.Int(0), on.Int(0), on.Array3i(0), on.TensorXi([0, 0, 0])
    table, items, ray, space = {"k": on.Int(0)}, ("text", [0]), Ray(on.Int(0)), SimpleNamespace(t=0)
    counter, slotted = Counter(), Slotted()
    calls = number = counter.t = slotted.t = 0
    counts = run(counter)
    found = [calls, number, Counter.total, counter.t, flat, masked, vector.x, vector.y, tensor]
    found += [table["k"], items[1][0], ray.t, slotted.t, space.t]
    dr.eval(found)
    np.testing.assert_array_equal(found, [counts] * len(found))
    assert list(vector.z) == [0]


def test_generators_advance_only_in_their_lanes(on, run):
    sampler = SimpleNamespace(rng=on.PCG32(3))
    counts = run(lambda: sampler.rng.next_float32())
    assert list(sampler.rng - on.PCG32(3)) == list(counts)


def test_objects_of_other_libraries_count_if_they_hold_arrays(on, run):
    options, logger = argparse.Namespace(t=on.Int(0)), logging.Logger("quiet", logging.ERROR)
    counts = run(lambda: (logger.info("fills a cache"), setattr(options, "t", options.t + 1)))
    assert list(options.t) == list(counts)


def test_scatters_and_local_arrays_are_written_once(on, run):
    bins, local, steps = dr.zeros(on.Int, 5), dr.alloc_local(on.Int, 2), on.Int(0)

    def action():
        dr.scatter_add(bins, 1, dr.arange(on.UInt32, 3))
        local[1] += 1
        steps.__iadd__(1)

    counts = list(run(action))
    assert (list(bins), list(local[1]), list(steps)) == ([*counts, 0, 0], counts, counts)


def test_an_evaluated_loop_may_change_other_things_at_each_step(on, launches):
    @dr.syntax
    def f(n, bins, local):
        late = 0
        for i in dr.hint(range(n), mode="evaluated"):
            local[0] += 1
            if bool(dr.any(i == 0)):
                dr.scatter_add(bins, n, 0)
            else:
                late += 1
        return late

    bins, local = dr.zeros(on.Int, 5), dr.alloc_local(on.Int, 1)
    late = f(on.Int(1, 3), bins, local)
    launches.clear()
    assert (list(late), bins[0], launches.kernels) == ([0, 2], 4, 0)
    assert list(local[0]) == [1, 3]


def test_a_function_that_returns_its_argument_still_changes_the_callers(on):
    def advanced(ray):
        ray.t += 1
        return ray

    @dr.syntax
    def f(ray):
        while ray.t < 3:
            ray = advanced(ray)

    ray = Ray(on.Float(0, 5))
    f(ray)
    assert list(ray.t) == [3, 5]


def test_rebinding_leaves_the_old_array_alone(on):
    @dr.syntax
    def f(x):
        while x < 3:
            x = x + 1
        if x > 4:
            x = -x
        return x

    x = on.Float(0, 5)
    assert (list(f(x)), list(x)) == ([3, -5], [0, 5])


def test_each_arm_sees_the_state_from_before(on):
    @dr.syntax
    def f(x, v, found):
        if x > 0:
            v.x += 1
            found["side"] = v.x
        else:
            v *= 10
            found["side"] = -v.x

    v, found = on.Array2f(1, 2), {}
    f(on.Float(1, -1), v, found)
    assert (v.numpy().tolist(), list(found["side"])) == ([[2, 10], [2, 20]], [2, -10])


@pytest.mark.parametrize(
    ("make", "change", "message"),
    [
        (list, lambda x: x.append(1), "'target' changes its length"),
        (dict, lambda x: x.setdefault("k", 1), r"gains or loses target\['k'\]"),
        (SimpleNamespace, lambda x: setattr(x, "t", 1), r"gains or loses target\.t"),
        (set, lambda x: x.add(1), "is a set"),
        (lambda: np.zeros(3), lambda x: x.fill(1), "is a ndarray"),
        (lambda: dr.scalar.Array3f(0), lambda x: x.__iadd__(1), "scalar.Array3f"),
        (lambda: ["a"], lambda x: x.__setitem__(0, "b"), r"target\[0\]"),
    ],
)
@pytest.mark.parametrize("construct", [repeatedly, once_if])
def test_changes_that_cannot_be_made_lane_by_lane_raise(construct, make, change, message):
    target = make()
    with pytest.raises(RuntimeError, match=message):
        construct(dr.llvm.UInt32(0, 2), lambda: change(target))


@pytest.mark.parametrize("order", [1, -1])
def test_a_scatter_and_an_update_of_one_array_raise(on, run, order):
    x = on.Float(1, 2, 3)
    actions = [lambda: x.__iadd__(1), lambda: dr.scatter_add(x, 1, 0)][::order]
    with pytest.raises(RuntimeError, match="scatter"):
        run(lambda: [action() for action in actions])


def test_an_exception_undoes_the_body(on, run):
    x, bins, space = on.Float(1, 2, 3), dr.zeros(on.Float, 2), SimpleNamespace(t=0)

    def action():
        x.__iadd__(1)
        space.t = x
        dr.scatter_add(bins, x, 0)
        raise KeyError

    with pytest.raises(KeyError):
        run(action)
    assert (list(x), list(bins), space.t) == ([1, 2, 3], [0, 0], 0)


def test_excluded_objects_change_while_tracing(on):
    @dr.syntax
    def f(x, log):
        if dr.hint(x > 0, exclude=[log, note]):  # noqa: F821
            log.append("traced")
            note = "kept"
        return note

    log = []
    assert (f(on.Float(1, -1), log), log) == ("kept", ["traced"])


def test_included_objects_are_found_behind_opaque_ones(on):
    total = on.Int(0)
    hidden = itertools.repeat(total)

    @dr.syntax
    def f(n):
        while dr.hint(n > 0, include=[total]):
            next(hidden).__iadd__(n)
            n -= 1

    f(on.Int(0, 2, 3))
    assert list(total) == [0, 3, 6]


def test_a_module_named_like_a_standard_one_is_watched(tmp_path, monkeypatch):
    path = tmp_path / "wave.py"
    path.write_text("height = 0\ndef rise():\n    global height\n    height += 1\n")
    wave = importlib.util.module_from_spec(importlib.util.spec_from_file_location("wave", path))
    monkeypatch.setitem(sys.modules, "wave", wave)
    wave.__spec__.loader.exec_module(wave)

    @dr.syntax
    def run(x):
        if x > 0:
            wave.rise()

    run(dr.llvm.Float(1, -1))
    assert list(wave.height) == [1, 0]


@pytest.mark.parametrize("mode", ["symbolic", "evaluated"])
def test_a_body_may_change_its_own_condition_in_place(mode):
    @dr.syntax
    def run(active, x):
        if dr.hint(active, mode=mode):
            active &= x > 15
            x = x + 1
        while dr.hint(active, mode=mode):
            active &= x < 40
            x = x + 10
        return x

    assert list(run(dr.llvm.Bool(True, False, True), dr.llvm.Float(10, 20, 30))) == [11, 20, 51]


@pytest.mark.parametrize(
    "make_mapping", [collections.UserDict, collections.ChainMap, collections.OrderedDict]
)
def test_any_mapping_is_state(on, run, make_mapping):
    mapping = make_mapping({"count": 0})
    counts = run(lambda: mapping.update(count=mapping["count"] + 1))
    assert list(mapping["count"]) == list(counts)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: iter(range(9)), next),
        (lambda: (i for i in range(9)), next),
        (lambda: np.random.default_rng(0), lambda generator: generator.random()),
        (lambda: np.zeros(1 << 19), lambda data: data.put(77, 1)),
        (lambda: collections.OrderedDict(a=1, b=2), lambda mapping: mapping.move_to_end("a")),
    ],
)
def test_state_that_all_lanes_share_cannot_change(run, make, change):
    target = make()
    with pytest.raises(RuntimeError, match="cannot be done for some lanes only"):
        run(lambda: change(target))


def test_a_captured_generator_draws_anew_in_each_iteration(on):
    @dr.syntax
    def sum_draws(n, rng):
        total = on.Float(0)
        for _ in range(n):
            total += rng.random(on.Float, 2)
        return total

    reference = dr.rng(5)
    draws = np.array([reference.random(on.Float, 2) for _ in range(3)])
    np.testing.assert_allclose(
        sum_draws(on.Int(1, 3), dr.rng(5)), [draws[0, 0], draws[:, 1].sum()], rtol=1e-6
    )


def test_one_arm_may_assign_a_component_while_the_other_rebinds(on):
    @dr.syntax
    def update(k, vector, items):
        if k == 0:
            vector.y = -vector.y
            items[0] = 5
        else:
            vector, items = vector * 2, [7]
        return vector, items[0]

    vector, item = update(on.Int(0, 1), on.Array2f(1, 2), [1])
    assert (vector.numpy().tolist(), list(item)) == ([[1, 2], [-2, 4]], [5, 7])


def test_a_write_that_the_first_iteration_skips_is_carried(on):
    @dr.syntax
    def count(n, early, late):
        i = 0
        while i < n:
            dr.scatter_add(early, 1, 0)
            if i > 1:
                dr.scatter(late, dr.gather(on.Int, late, 0) * 2, 0)
            i += 1

    early, late = on.Int(0, 0), on.Int(1, 1)
    count(on.Int(5), early, late)
    assert (early[0], late[0]) == (5, 8)


def test_a_write_through_a_container_that_lanes_chose_is_refused():
    @dr.syntax
    def count_sides(x, left, right):
        side = left if x < 0 else right
        side["count"] += 1

    with pytest.raises(RuntimeError, match="'side' refers to an existing dict in some lanes only"):
        count_sides(dr.llvm.Int(-1, 1), {"count": 0}, {"count": 0})


def test_containers_may_be_swapped_or_taken_over_and_then_changed():
    @dr.syntax
    def update(x, shared):
        first, second, candidate = [1], [2], [3]
        if x < 0:
            first, second, alias = second, first, shared
        else:
            second, alias = candidate, shared
        first[0] += 10
        second[0] += 20
        alias[0] = 7
        return first[0], second[0]

    shared = [0]
    assert [list(x) for x in update(dr.llvm.Int(-1, 1), shared)] == [[12, 11], [21, 23]]
    assert shared == [7]


def test_a_cached_property_may_first_be_read_in_a_body(on, run):
    class Scene:
        @functools.cached_property
        def weight(self):
            return on.Int(2)

    scene = Scene()
    scene.total = 0
    counts = run(lambda: setattr(scene, "total", scene.total + scene.weight))
    assert list(scene.total) == list(2 * counts)
