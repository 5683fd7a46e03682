"""Whatever a function can read is checked, and whatever it changes is changed again."""

import collections
import dataclasses
import enum
import functools
import itertools
import random
import time
import types

import numpy as np
import pytest
import sympy

import jitarrays as dr
from jitarrays.llvm import Array3f, Float, UInt32

SCALE = 2.0
TOTAL = None


def callee(x):
    return x * SCALE


class Settings:
    scale = 2.0

    def __init__(self):
        self.noise = None

    @property
    def twice(self):
        return self.scale * 2

    def __call__(self, x):
        return x * self.scale


class Derived(Settings):
    pass


class Slotted:
    __slots__ = ("extra", "scale")


class Mode(enum.Enum):
    PLAIN = 1
    DOUBLE = 2


def a_global(patch):
    return lambda x: x * SCALE, lambda value: patch.setitem(globals(), "SCALE", value)


def a_callees_global(patch):
    return lambda x: callee(x), a_global(patch)[1]


def a_global_of_an_inner_function(patch):
    return lambda x: [y * SCALE for y in (x,)].pop(), a_global(patch)[1]


def a_redefined_callee(patch):
    return lambda x: callee(x), lambda value: patch.setitem(globals(), "callee", lambda x: x * value)


def a_shadowed_builtin(patch):
    return lambda x: x * abs(2), lambda value: patch.setitem(globals(), "abs", lambda _: value)


def a_cell(patch):
    scale = 2.0

    def change(value):
        nonlocal scale
        scale = value

    return lambda x: x * scale, change


def a_default(patch):
    def function(x, scale=2.0):
        return x * scale

    return function, lambda value: setattr(function, "__defaults__", (value,))


def a_keyword_default(patch):
    def function(x, *, scale=2.0):
        return x * scale

    return function, lambda value: function.__kwdefaults__.update(scale=value)


def an_attribute_of_a_function(patch):
    def function(x):
        return x * function.scale

    function.scale = 2.0
    return function, functools.partial(setattr, function, "scale")


def attribute_case(make, use):
    def case(patch):
        owner = make()
        owner.scale = 2.0
        return lambda x: use(owner, x), functools.partial(setattr, owner, "scale")

    return case


def a_class_attribute(patch):
    settings = Derived()
    return lambda x: x * settings.scale, functools.partial(patch.setattr, Settings, "scale")


def a_class_attribute_that_a_subclass_hides(patch):
    return Derived(), lambda value: patch.setattr(Derived, "scale", value, raising=False)


def a_class_attribute_that_the_instance_hides(patch):
    settings = Settings()
    return settings.__call__, functools.partial(setattr, settings, "scale")


def a_constructor(patch):
    class Scaled:
        def __init__(self, x):
            self.value = x * SCALE

    return lambda x: Scaled(x).value, a_global(patch)[1]


def an_item(patch):
    table = {"scales": [1.0, 2.0]}
    return lambda x: x * table["scales"][1], functools.partial(table["scales"].__setitem__, 1)


def a_growing_list(patch):
    scales = [2.0] * 100
    return lambda x: x * scales[-1], scales.append


def a_set(patch):
    scales = {2.0}
    return lambda x: x * max(scales), scales.add


def a_partial(patch):
    function = functools.partial(lambda x, scale: x * scale, scale=2.0)
    return function, lambda value: function.keywords.update(scale=value)


def a_numpy_array(patch):
    scales = np.full(2, 2.0, np.float32)
    return lambda x: x * scales, scales.fill


def an_array(patch):
    scales = Float(2, 2)
    return lambda x: x * scales, functools.partial(scales.__setitem__, slice(None))


def a_component(patch):
    scales = dr.scalar.Array3f(1, 2, 3)
    return lambda x: x * scales.y, functools.partial(scales.__setitem__, 1)


def a_cached_array(patch):
    scales = functools.cache(lambda: Float(2, 2))
    return lambda x: x * scales(), lambda value: scales().__setitem__(slice(None), value)


def a_nested_frozen_function(patch):
    inner = dr.freeze(callee)
    return lambda x: inner(x), a_global(patch)[1]


def a_transformed_function(patch):
    slope = dr.transforms.grad(lambda x: dr.sum(x * x) * SCALE / 2)
    return lambda x: slope(dr.llvm.ad.Float(x)), a_global(patch)[1]


def a_rewritten_function(patch):
    @dr.syntax
    def function(x):
        if x > 0:
            x = x * SCALE
        return x

    return function, a_global(patch)[1]


CASES = {name: case for name, case in globals().items() if name.startswith(("a_", "an_"))} | {
    "object": attribute_case(Settings, lambda owner, x: x * owner.scale),
    "method": attribute_case(Settings, lambda owner, x: owner(x)),
    "property": attribute_case(Settings, lambda owner, x: x * owner.twice / 2),
    "getattr": attribute_case(Settings, lambda owner, x: x * getattr(owner, "elacs"[::-1])),
    "vars": attribute_case(Settings, lambda owner, x: x * list(vars(owner).values())[-1]),
    "slot": attribute_case(Slotted, lambda owner, x: x * owner.scale),
    "namespace": attribute_case(types.SimpleNamespace, lambda owner, x: x * owner.scale),
    "module": attribute_case(lambda: types.ModuleType("settings"), lambda owner, x: x * owner.scale),
}


@pytest.mark.parametrize("name", CASES)
def test_a_change_is_noticed(name, monkeypatch):
    function, change = CASES[name](monkeypatch)
    frozen = dr.freeze(function)
    for scale in (2.0, 3.0, 4.0, 5.0):
        if scale != 2:
            change(scale)
        assert frozen(Float(1, 2)).tolist() == frozen(Float(1, 2)).tolist() == [scale, 2 * scale]
        recordings = frozen.n_recordings
        assert frozen(Float(3, 4)).tolist() == [3 * scale, 4 * scale] and frozen.n_recordings == recordings


def test_a_captured_number_that_keeps_changing_is_recorded_twice(monkeypatch):
    frozen = dr.freeze(callee)
    for scale in (1.0, 2.0, 3.0, 4.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert frozen(Float(1, 2))[0] == scale and type(SCALE) is float
    assert frozen.n_recordings == 2


def test_what_no_code_mentions_does_not_count():
    settings = Settings()
    frozen = dr.freeze(lambda x: settings(x) + np.pi * dr.rng(1).random(Float, 2) * 0)
    for noise in (np.random.default_rng(), 1, "two"):
        settings.noise = noise
        assert frozen(Float(1, 2)).tolist() == [2, 4]
    assert frozen.n_recordings == 1


def test_strings_enums_callbacks_and_state_fn():
    version = [0]
    frozen = dr.freeze(
        lambda x, mode, then: then(x * 2 if mode in (Mode.DOUBLE, "double") else x),
        state_fn=lambda *args: version[0],
    )
    for mode, factor in [(Mode.PLAIN, 1), (Mode.DOUBLE, 2), ("double", 2), ("other", 1)] * 2:
        assert frozen(Float(1, 2), mode, lambda x: x + 1)[0] == factor + 1
    assert frozen.n_recordings == 4
    assert (
        frozen(Float(1, 2), "other", dr.sqrt)[0] == 1 and frozen(Float(1, 2), "other", lambda x: -x)[0] == -1
    )
    version[0] += 1
    frozen(Float(1, 2), "other", dr.sqrt)
    assert frozen.n_recordings == 7


COUNTER, GENERATOR = itertools.count(), np.random.default_rng(1)


def local_import():
    import random

    return random.random()


@pytest.mark.parametrize(
    ("source", "culprit"),
    [
        (lambda: random.random(), "random.random"),
        (lambda: np.random.rand(), r"np.random.rand"),
        (lambda: GENERATOR.random(), "GENERATOR"),
        (lambda: next(COUNTER), "COUNTER"),
        (lambda: time.perf_counter_ns() % 2**20, "time.perf_counter_ns"),
        (lambda: eval("random.random()"), "eval"),
        (local_import, "random.random"),
    ],
)
def test_what_cannot_be_checked_is_traced_each_time(source, culprit):
    frozen = dr.freeze(lambda x: x + source())
    with pytest.warns(RuntimeWarning, match=f"traced on each call.*{culprit}"):
        assert len({frozen(Float(0, 1))[0] for _ in range(5)}) == 5


def test_writes_to_arguments(on):
    @dr.freeze
    def update(x, v, table, i):
        x += 1
        v.y = x * 2
        v[2] *= 2
        dr.scatter(table, x, i)

    x, v, table = on.Float(0, 1), on.Array3f([1, 2], [3, 4], [5, 6]), dr.zeros(on.Float, 4)
    for step in range(1, 4):
        before = +table
        expected = before.tolist()
        update(x, v, table, on.UInt32(step, 0))
        assert before.tolist() == expected
        expected[step], expected[0] = step, step + 1
        assert (x.tolist(), table.tolist()) == ([step, step + 1], expected)
        assert v.tolist() == [[1, 2], [2 * step, 2 * step + 2], [5 * 2**step, 6 * 2**step]]
    assert update.n_recordings == 1


def test_assignments_to_items_attributes_and_variables(monkeypatch):
    monkeypatch.setitem(globals(), "TOTAL", Float(0, 0))
    settings, slotted, calls, log = Settings(), Slotted(), 0, []

    @dr.freeze
    def update(table, stack):
        global TOTAL
        nonlocal calls
        table["a"], table["b"] = table["b"], table.pop("a") + 1
        stack.append(stack.pop(0) * 2)
        settings.noise, settings.done = Array3f(table["b"], 0, 1), True
        slotted.extra = table["a"]
        TOTAL = TOTAL + table["b"]
        calls += 1
        log.append((calls, TOTAL))

    for k in range(1, 7):
        table, stack = {"a": Float(k, 1), "b": Float(7, 8)}, [Float(k, 0), Float(0, 0)]
        old_b, settings.done = table["b"], False
        update(table, stack)
        assert list(table) == ["b", "a"] and table["a"] is old_b is slotted.extra and table["b"][0] == k + 1
        assert [x[0] for x in stack] == [0, 2 * k] and settings.noise.x[0] == k + 1 and settings.done
        assert calls == k == len(log) and log[-1][0] == k and log[-1][1] is TOTAL and TOTAL[1] == 2 * k
    assert update.n_recordings == 2


def test_a_log_that_is_read_too():
    log = []

    def count():
        return len(log)

    frozen = dr.freeze(lambda x: log.append(x) or x + count())
    assert [frozen(Float(0, 1))[0] for _ in range(4)] == [1, 2, 3, 4]


def test_new_objects_with_cycles():
    @dr.freeze
    def build(x):
        settings, counts = Settings(), collections.defaultdict(list)
        settings.noise = collections.OrderedDict(owner=settings, value=x + 1, counts=counts)
        return settings

    for k in range(3):
        settings = build(Float(k, 0))
        assert settings.noise["owner"] is settings and settings.noise["value"][0] == k + 1
        assert settings.noise["counts"]["missing"] == []
    assert build.n_recordings == 1


@pytest.mark.parametrize(
    ("function", "check"),
    [
        (lambda x, seen: lambda: x + 1, lambda result, seen, k: result()[0] == k + 1),
        (lambda x, seen: x[x >= 0], lambda result, seen, k: result.tolist() == [k]),
        (lambda x, seen: seen.add(1), lambda result, seen, k: seen == {1}),
    ],
)
def test_what_a_replay_cannot_make_is_traced_each_time(function, check):
    frozen = dr.freeze(function)
    with pytest.warns(RuntimeWarning, match="traced on each call"):
        for k in range(3):
            seen = set()
            assert check(frozen(Float(k, -1), seen), seen, k)


def test_generators_move_on(on):
    def draw(pcg, rng):
        return pcg.next_float32() + rng.random(on.Float, 4)

    frozen, mine, theirs = dr.freeze(draw), (on.PCG32(4), dr.rng(3)), (on.PCG32(4), dr.rng(3))
    draws = [frozen(*mine).tolist() for _ in range(4)]
    assert draws == [draw(*theirs).tolist() for _ in range(4)] and draws[1] != draws[2]
    assert frozen.n_recordings == 1


def test_prints_and_assertions(on, capsys):
    @dr.freeze
    def report(x, label):
        dr.print("{} {} at {thread_id}", label, x, active=x > 1)
        dr.assert_true(x < 9, "large: {}", x)
        return x + 1

    report(on.Float(1, 2, 3), 1)
    report(on.Float(4, 1), 1)
    assert report.n_recordings == 1
    with pytest.raises(AssertionError, match=r"large: \[9\]"):
        report(on.Float(0, 9), 1)
    report(on.Float(4, 1), 2)
    assert capsys.readouterr().out == "1 [2, 3] at [1, 2]\n1 [4] at [0]\n1 [9] at [1]\n2 [4] at [0]\n"


def test_a_print_in_a_loop(capsys):
    @dr.freeze
    @dr.syntax
    def count(i):
        while i < 3:
            dr.print(i)
            i += 1

    count(UInt32(1, 2))
    count(UInt32(5, 0, 7))
    assert capsys.readouterr().out == "[1, 2, 2]\n[0, 1, 2]\n" and count.n_recordings == 1


def test_pythons_print(capsys):
    @dr.freeze
    def noisy(x, step):
        print("total", dr.sum(x)[0] if step < 0 else "unknown")
        dr.print(x)

    for k in range(2):
        noisy(Float(k, 1), k)
    assert capsys.readouterr().out == "total unknown\n[0, 1]\ntotal unknown\n[1, 1]\n"
    assert noisy.n_recordings == 1


def test_a_history_in_an_attribute_and_numbers_as_keys():
    class Trainer:
        def __init__(self):
            self.losses, self.noise = [], np.random.default_rng()

        @dr.freeze
        def step(self, x, key):
            self.losses.append(dr.sum(x)[0])
            return {(key, 1): x}

    trainer = Trainer()
    for k in range(4):
        ((key, _),) = trainer.step(Float(k, 1), 5)
        assert type(key) is int
    assert trainer.losses == [1, 2, 3, 4] and trainer.step.n_recordings == 1


def test_dataclasses_with_factories():
    @dataclasses.dataclass(slots=True)
    class Sample:
        value: Float
        notes: list = dataclasses.field(default_factory=list)

    frozen = dr.freeze(lambda x: dataclasses.replace(Sample(x), value=x + 1))
    first, second = frozen(Float(1, 2)), frozen(Float(3, 4))
    assert second.value.tolist() == [4, 5] and second.notes == [] and second.notes is not first.notes
    assert frozen.n_recordings == 1


def test_a_captured_array_that_cannot_be_evaluated_is_no_error():
    broken = dr.gather(Float, Float(1, 2), UInt32(0, 5))
    frozen = dr.freeze(lambda x, use: broken if use else x + 1)
    with pytest.warns(RuntimeWarning, match="cannot be evaluated"):
        assert frozen(Float(1, 2), False).tolist() == [2, 3]


def test_a_dict_with_its_own_item_access_is_traced_each_time():
    class Doubling(dict):
        def __setitem__(self, key, value):
            super().__setitem__(key, value * 2)

    frozen, table = dr.freeze(lambda x, table: table.__setitem__("x", x)), Doubling()
    with pytest.warns(RuntimeWarning, match="Doubling"):
        for k in range(3):
            frozen(Float(k, 0), table)
            assert table["x"][0] == 2 * k


def test_formulas_and_native_functions_replay():
    symbol = sympy.Symbol("a")
    formula, native = dr.from_sympy([symbol], symbol**2), dr.from_numba(lambda x: x + 1)
    frozen = dr.freeze(lambda x: native(formula(x)))
    assert [frozen(Float(k, 0))[0] for k in range(3)] == [1, 2, 5] and frozen.n_recordings == 1


def test_pythons_assert():
    @dr.freeze
    def checked(x):
        assert dr.all(x > 0)
        return x + 1

    assert [checked(Float(k, 1))[0] for k in (1, 2)] == [2, 3] and checked.n_recordings == 1
    with pytest.raises(AssertionError):
        checked(Float(0, 1))


def test_an_array_with_attributes_of_its_own_is_traced_each_time():
    class Scaled(Float):
        pass

    frozen, x = dr.freeze(lambda x: x * x.scale), Scaled(1, 2)
    with pytest.warns(RuntimeWarning, match="Scaled"):
        for x.scale in (2, 3):
            assert frozen(x)[0] == x.scale


def test_a_local_array_from_before_the_call_is_read_again(allow_tracing):
    local = dr.alloc_local(Float, 2)
    scale = dr.freeze(lambda x: x * local[0])
    for factor in (1, 1, 2, 3):
        local[0] = Float(factor)
        assert list(scale(Float(1, 2))) == [factor, 2 * factor]
