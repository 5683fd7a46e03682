"""Python numbers change without a new recording, unless Python needs to know them."""

import copy
import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jitarrays as dr
from jitarrays.llvm import Array3f, Float, UInt32

X = np.array([1, 2, 4], np.float32)
FLOATS = (0.5, 2.0, -1.25, 3.0, 0.0, 0.5)

FEEDING = {
    "operators": lambda x, s: (s * x + s) / (x - s - 9),
    "python arithmetic": lambda x, s: x * (1 - s) ** 2 + abs(-s) / 3 + s // 2,
    "constructors": lambda x, s: (
        x + Float(s) + dr.full(Float, s, 3) + dr.opaque(Float, s) + Array3f(1, s, 2).y
    ),
    "functions": lambda x, s: dr.select(x > s, dr.maximum(x, s), s) + dr.fma(x, s, s),
    "isinstance": lambda x, s: x * s if isinstance(s, float) and s != "auto" else x,
    "a test that never changes": lambda x, s: x * s if s < 100 else x,
    "ufuncs": lambda x, s: x * (np.sqrt(2) * s) + np.sin(s),
    "numpy function": lambda x, s: np.where(x > 1, x, s),
    "loop state": lambda x, s: dr.while_loop((x, s), lambda x, s: x < 9, lambda x, s: (x + s * s + 1, s))[0],
    "copy": lambda x, s: x * copy.deepcopy(s) + type(s)(1),
}
PINNING = {
    "comparison": lambda x, s: x * s if s > 1 else x - s,
    "truth": lambda x, s: x * (s or 7),
    "max": lambda x, s: x * max(s, 1.0),
    "math": lambda x, s: x * math.sin(s) + dr.cos(s),
    "numpy": lambda x, s: x * np.cos(s) + float(np.sum([s, 1])) + np.clip(s, 0, 1),
    "numpy array": lambda x, s: x * (X * s),
    "conversions": lambda x, s: x * int(s) + round(s) + len(f"{s}") + s.is_integer(),
    "key": lambda x, s: x + {2.0: 5, 3.0: 6}.get(s, 0),
    "exponent": lambda x, s: x**s,
    "sequence": lambda x, s: x + Float(1, s, 2),
    "type": lambda x, s: x * s if type(s) is float else -x,
    "exception": lambda x, s: x * reciprocal(s),
    "complex result": lambda x, s: x * abs(s**0.5) + isinstance(s**0.5, complex),
}


def reciprocal(value):
    try:
        return 1 / value
    except ZeroDivisionError:
        return 99


@pytest.mark.parametrize("name", [*FEEDING, *PINNING])
def test_floats(name):
    function = (FEEDING | PINNING)[name]
    frozen = dr.freeze(function)
    for value in FLOATS:
        result, expected = frozen(Float(X), value), function(Float(X), value)
        assert type(result) is type(expected) and result.tolist() == expected.tolist()
    assert frozen.n_recordings <= (1 if name in FEEDING else len(set(FLOATS)))


def test_a_changing_float_is_an_argument_of_the_kernel(on, launches):
    frozen = dr.freeze(lambda x, options: x * options["rate"])
    for rate in np.linspace(0, 1, 5):
        assert_allclose(frozen(on.Float16(X), {"rate": rate}), X * rate)
    assert frozen.n_recordings == launches.distinct == 1


def test_the_sign_of_zero_and_nan():
    frozen = dr.freeze(lambda x, s: x * math.copysign(1, s))
    assert [frozen(Float(X), s)[0] for s in (0.0, -0.0, math.nan, math.nan, 0.0)] == [1, -1, 1, 1, 1]
    assert frozen.n_recordings == 3


def test_an_ints_range_decides_the_promotion():
    frozen = dr.freeze(lambda x, k: x + k)
    for k in (1, 2, 70000, 2**32, 2**33, -5, 3):
        result, expected = frozen(UInt32(5, 6), k), UInt32(5, 6) + k
        assert type(result) is type(expected) and result.tolist() == [5 + k, 6 + k]
    assert frozen.n_recordings == 3
    with pytest.raises(TypeError, match="Could not promote"):
        frozen(UInt32(5, 6), 2**100)


def test_ints_floats_and_bools_differ():
    frozen = dr.freeze(lambda x, k: x * k)
    assert [type(frozen(UInt32(1, 2), k)) for k in (1, 1.0, True, 1)] == [UInt32, Float, UInt32, UInt32]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: sum([x] * n),
        lambda x, n: x * [5, 6, 7, 8][n],
        lambda x, n: x + x[n - 1],
        lambda x, n: dr.sum(x) + dr.arange(Float, n),
        lambda x, n: dr.sum(x) + dr.zeros(Float, n),
        lambda x, n: UInt32(x) << n | pow(n, 2, 5) | divmod(7, n)[0],
        lambda x, n: dr.while_loop((x, n), lambda x, n: x < 9, lambda x, n: (x + n, n + 1))[0],
        lambda x, n: dr.while_loop((x, 0), lambda x, i: i < n, lambda x, i: (x * 2, i + 1))[0],
        lambda x, n: dr.if_stmt((n,), x > 1, lambda n: n, lambda n: 2) + x,
        lambda x, n: dr.switch(n - 1, [lambda x: x, lambda x: -x, lambda x: x * x], x),
        lambda x, n: x * dr.minimum(n, 2) + dr.power(n, 70) % 11,
        lambda x, n: np.roll(x, n),
        lambda x, n: x * isinstance(dr.if_stmt((n,), x > 1, lambda n: n, lambda n: 2), int),
    ],
)
def test_ints(function):
    frozen = dr.freeze(function)
    for n in (2, 3, 1, 2):
        result, expected = frozen(Float(X), n), function(Float(X), n)
        assert type(result) is type(expected) and result.tolist() == expected.tolist()
    assert frozen.n_recordings <= 3


def test_numbers_come_out_as_numbers():
    @dr.freeze
    def advance(state, dt):
        state["time"] += dt
        state["steps"] += 1
        return (dt * 2, [state["steps"]])

    state = {"time": 0.0, "steps": 0}
    for step in range(1, 4):
        twice, (steps,) = advance(state, 0.25)
        assert [(type(x), x) for x in (twice, steps, *state.values())] == [
            *[(float, 0.5), (int, step)],
            *[(float, step / 4), (int, step)],
        ]
    assert advance.n_recordings == 1


def test_a_value_that_is_read_back(on):
    frozen = dr.freeze(lambda x: (x / dr.max(x)[0], dr.sum(x).item()))
    for top in (4, 8, 2):
        scaled, total = frozen(on.Float(1, top))
        assert (scaled.tolist(), type(total), total) == ([1 / top, 1], float, 1 + top)
    assert frozen.n_recordings == 1


def test_a_decision_on_values_has_a_recording_for_each_outcome(on):
    @dr.freeze
    def repaired(x):
        x += 1
        return -x if dr.any(x < 0) else x * float(dr.min(x))

    for values, expected in [([1, 2], [4, 6]), ([-3, 2], [2, -3]), ([1, 5], [4, 12]), ([2, 2], [9, 9])] * 2:
        x = on.Float(values)
        assert repaired(x).tolist() == expected and x.tolist() == [value + 1 for value in values]
    assert repaired.n_recordings == 3


def test_an_evaluated_loop_takes_the_steps_that_its_values_need():
    frozen = dr.freeze(lambda x: dr.while_loop((x,), lambda x: x < 10, lambda x: (x * 2,), mode="evaluated"))
    assert [frozen(Float(start, 20))[0][0] for start in (3, 1, 6, 2.5)] == [12, 16, 12, 10]


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.numpy().max(),
        lambda x: max(x),
        lambda x: np.array(x)[1],
        lambda x: repr(x + 0).split(", ")[1][0],
    ],
)
def test_reading_whole_arrays_traces_each_call(read):
    frozen = dr.freeze(lambda x: x / float(read(x)))
    with pytest.warns(RuntimeWarning, match="traced on each call, because it reads the elements") as caught:
        assert [frozen(Float(1, top))[0] for top in (2, 4, 8, 2)] == [0.5, 0.25, 0.125, 0.5]
    assert (frozen.n_recordings, frozen.n_cached_recordings) == (4, 0)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.skipif(sys.version_info < (3, 13), reason="the variables of a frame are read-only")
def test_generators_yield_ordinary_numbers(allow_tracing):
    def generate(x, t):
        yield t
        yield [dr.width(x), t * 2]

    def make_expression(x, t):
        return (item for item in generate(x, t))

    for function in generate, make_expression:
        first, (width, second) = dr.freeze(function)(dr.llvm.Float(1, 2, 3), 0.5)
        assert [(type(x), x) for x in (first, width, second)] == [(float, 0.5), (int, 3), (float, 1.0)]
