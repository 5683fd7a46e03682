"""The values that Python's operators give, on JIT and `scalar` arrays alike."""

import operator

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar

INF, NAN = float("inf"), float("nan")
same = np.testing.assert_array_equal


@pytest.fixture(params=["traced", "eager"])
def of(request, on):
    """Makes a one-axis array from a suffix and its elements."""

    def make(suffix, values):
        vector = getattr(on if request.param == "traced" else scalar, f"ArrayX{suffix}")
        return dr.leaf_t(vector)(list(values))

    return make


def test_arithmetic_and_comparisons(of):
    a, b = np.float32([1.5, -2, 7, NAN, 0]), np.float32([2, -2, -3, 1, 4])
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]:
        function = getattr(operator, name)
        same(function(of("f", a), of("f", b)), function(a, b), name)
        same(function(3, of("f", b)), function(3, b), name)
        same(function(of("f", a), 2.0), function(a, 2.0), name)


def test_integer_division_floors_and_never_traps(of):
    a, b = [-9, 9, -9, 7, -(2**31)], [4, -4, -4, 0, -1]
    assert (of("i", a) // of("i", b)).tolist() == [-3, -3, 2, 0, -(2**31)]
    assert (of("i", a) % of("i", b)).tolist() == [3, -3, -1, 0, 0]
    assert dr.trunc_div(of("i", a), of("i", b)).tolist() == [-2, -2, 2, 0, -(2**31)]
    assert dr.fmod(of("i", a), of("i", b)).tolist() == [-1, 1, -1, 0, 0]
    assert (of("u", [5, 2**32 - 1]) // 0).tolist() == [0, 0]
    assert (of("u", [5, 2**32 - 1]) // 3).tolist() == [1, (2**32 - 1) // 3]


def test_long_shifts(of):
    assert (of("i", [1, 1, -8]) << of("i", [31, 32, 40])).tolist() == [-(2**31), 0, 0]
    assert (of("i", [8, -8]) >> 32).tolist() == [0, -1]
    assert (of("u", [8, 2**31]) >> 32).tolist() == [0, 0]


def test_floats_saturate_on_the_way_to_integers(of):
    x = of("f", [-1.9, 1.9, 1e20, -INF, NAN])
    assert dr.int32_array_t(x)(x).tolist() == [-1, 1, 2**31 - 1, -(2**31), 0]
    assert dr.uint8_array_t(x)(x).tolist() == [0, 1, 255, 0, 0]
    assert [dr.int32_array_t(x)(value)[0] for value in x] == [-1, 1, 2**31 - 1, -(2**31), 0]


def test_float_algebra_is_exact(of):
    same(of("f", [NAN, INF, 1]) * 0, [NAN, NAN, 0])
    data = np.arange(1, 50, dtype=np.float32)
    same(of("f", data) / 49, data / np.float32(49))
    same(of("f", [1e-40, 1]) * 2, np.float32([1e-40, 1]) * 2)


def test_powers(of):
    data = np.float32([0.5, 1.5, 3])
    for exponent in (0, 1, 2, 3, -1, -3, 7, 0.5, 2.5, 40):
        np.testing.assert_allclose(of("f", data) ** exponent, data.astype(float) ** exponent, rtol=4e-7)
    np.testing.assert_allclose(2 ** of("f", data), 2**data, rtol=4e-7)
    assert (of("i", [2, -3]) ** 3).tolist() == [8, -27]
    assert (of("i8", [2, -3, 2, -1]) ** of("i8", [5, 3, -1, -3])).tolist() == [32, -27, 0, -1]


def test_bits_and_masks(of):
    x, mask = of("i", [12, 10]), of("b", [True, False])
    assert [(x & 6).tolist(), (x | 1).tolist(), (x ^ x).tolist(), (~x).tolist()] == [
        [4, 2],
        [13, 11],
        [0, 0],
        [-13, -11],
    ]
    assert (of("f", [NAN, NAN]) & ~mask).tolist()[0] == 0
    assert (mask & x).tolist() == [12, 0] and (x | mask).tolist() == [-1, 10]
    assert (mask ^ True).tolist() == [False, True]


def test_operations_that_a_type_lacks(of):
    for attempt, hint in [
        (lambda: of("i", [1]) / 2, "//"),
        (lambda: of("f", [1]) << 1, "reinterpret"),
        (lambda: -of("b", [True]), "~"),
    ]:
        with pytest.raises(TypeError, match=hint):
            attempt()


def test_sizes_broadcast_as_in_numpy(on):
    assert len(on.Float() + on.Float(1)) == 0
    assert (on.Float() + 1).tolist() == []
    with pytest.raises(RuntimeError, match=r"incompatible sizes \(2, 3\)"):
        on.Float(1, 2) + on.Float(1, 2, 3)


def test_numpy_on_the_left_stays_traced(on):
    x = on.Float(1, 2)
    for left in (np.float32(3), np.float64(3), np.float32([3, 3])):
        result = left * x
        assert type(result) is on.Float and result.state is dr.VarState.Unevaluated
        assert result.tolist() == [3, 6] and (left > x + 1).tolist() == [True, False]


def test_updates_in_place(on):
    x = alias = on.Float(1, 2)
    v = on.Array2f(x, x)
    component = v.x
    x += 1
    v *= 10
    assert alias.tolist() == [2, 3] and component.tolist() == [10, 20]
    x += on.Float64(1)
    assert type(x) is on.Float64 and alias.tolist() == [2, 3]


def test_complex_arithmetic(on):
    a, b = np.complex64([1 + 2j, -3j, 1e30 + 1e30j]), np.complex64([2 - 1j, 4, 1e-3j])
    for function in (operator.add, operator.sub, operator.mul, operator.truediv):
        np.testing.assert_allclose(
            function(on.Complex2f(b), on.Complex2f(a)), function(b, a), rtol=1e-6, atol=1e-37
        )
        np.testing.assert_allclose(function(2, on.Complex2f(b)), function(2, b), rtol=1e-6)
        assert complex(function(scalar.Complex2f(1, 2), 1j)) == function(1 + 2j, 1j)
    np.testing.assert_allclose(abs(on.Complex2f(a)), abs(a), rtol=1e-6)


def test_changing_numbers_and_sizes_reuse_one_kernel(on, launches):
    for k in range(2, 8):
        i = dr.arange(on.UInt32, k, 4 * k)
        y = on.Float((i // k + i % (k + 1)) << k) * (k + 0.5) + dr.linspace(on.Float, k, 2 * k, 3 * k)
        dr.eval(on.Array3f(y, k, 0.1 * k) * y)
    assert (launches.kernels, launches.distinct) == (6, 1)
