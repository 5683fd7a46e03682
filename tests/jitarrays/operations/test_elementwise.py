"""Elementwise functions, on JIT arrays, `scalar` arrays and Python numbers."""

import enum
import math

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar

INF, NAN = float("inf"), float("nan")
same, close = np.testing.assert_array_equal, np.testing.assert_allclose

UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh atanh"
REFERENCES = {
    name: getattr(np, name) for name in f"{UNARY} floor ceil trunc round abs square deg2rad rad2deg".split()
}
REFERENCES |= {name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc", "lgamma")}
REFERENCES |= {"rsqrt": lambda x: x**-0.5, "rcp": lambda x: 1 / x}


@pytest.mark.parametrize("name", REFERENCES)
def test_one_operand(on, name):
    function, data = getattr(dr, name), np.array([0.125, 0.5, 0.875])
    expected = REFERENCES[name](data)
    close(function(on.Float(data)), expected, rtol=1e-6)
    close(function(scalar.Array3f(data)), expected, rtol=1e-6)
    close(function(0.5), expected[1], rtol=1e-14)
    assert function.__doc__ and function.__name__ == name


@pytest.mark.parametrize("name", ["minimum", "maximum", "fmin", "fmax", "atan2", "hypot", "copysign", "fmod"])
def test_two_operands(on, name):
    a, b = np.array([1, -2, NAN, 4, 0]), np.array([3, -0.5, 1, NAN, -1])
    for cls in (on.Float, scalar.ArrayXf):
        close(getattr(dr, name)(cls(a), cls(b)), getattr(np, name)(a, b), rtol=1e-6)


def test_inverses(on):
    x = on.Float(0.25, 1.5)
    close(dr.acosh(dr.cosh(x)), x, rtol=1e-5)
    close(dr.erfinv(dr.erf(x)), x, rtol=1e-5)
    close(dr.srgb_to_linear(dr.linear_to_srgb(-x, False), False), -x, rtol=1e-5)
    close(dr.linear_to_srgb(on.Float(-1, 0.001, 0.5, 2)), [0, 0.01292, 0.735357, 1], rtol=1e-5)
    colour = scalar.Array4f64(0.2, 0.4, 0.6, 0.5)
    close(dr.oklab_to_linear_srgb(dr.linear_srgb_to_oklab(colour)), colour)
    close(dr.linear_srgb_to_oklab(scalar.Array3f64(1)), [1, 0, 0], atol=1e-7)


def test_special_values(on):
    for cls in (on.Float, scalar.ArrayXf):
        x = cls(-2, -0.0, 0, 3, INF, NAN)
        same(dr.sign(x), [-1, 1, 1, 1, 1, NAN])
        same(dr.clip(x, -1, 1), [-1, 0, 0, 1, 1, NAN])
        same(dr.step(x, 0)[:5], [0, 1, 1, 1, 1])
        same(dr.mulsign(2, x)[:5], [-2, 2, 2, 2, 2])
        same(dr.isnan(x), np.isnan(x.numpy()))
        same(dr.isinf(x), np.isinf(x.numpy()))
        same(dr.isfinite(x), np.isfinite(x.numpy()))
        close(dr.safe_sqrt(x), [0, 0, 0, 3**0.5, INF, NAN], rtol=1e-6)
        close(dr.safe_acos(x), [math.pi, math.pi / 2, math.pi / 2, 0, 0, NAN], rtol=1e-6)
        close(dr.safe_asin(x)[:2], [-math.pi / 2, 0], rtol=1e-6)


def test_python_numbers_stay_numbers():
    results = [dr.minimum(1, 2), dr.clip(5, 1, 2.0), dr.fma(2**40, 2**40, 1), dr.lerp(1, 3, 0.25), dr.sqrt(4)]
    assert [(type(x), x) for x in results] == [
        (int, 1),
        (float, 2),
        (int, 2**80 + 1),
        (float, 1.5),
        (float, 2),
    ]
    assert dr.sqrt(2**80) == 2**40
    assert dr.select(False, "a", "b") == "b" and math.isnan(dr.sqrt(-1.0)) and dr.rcp(0.0) == INF


def test_lerp_is_exact_at_the_ends(on):
    same(dr.lerp(1e10, 0.1, on.Float(0, 1)), np.float32([1e10, 0.1]))


def test_select(on):
    mask = on.Bool(True, False)
    for a, b, cls in [
        (1, 0, on.Int),
        (1.0, 0, on.Float),
        (True, False, on.Bool),
        ([1, 2], [3, 0], on.Int),
        (1, 1, on.Int),
    ]:
        result = dr.select(mask, a, b)
        assert type(result) is cls and result.tolist() == np.where([True, False], a, b).tolist()
    assert dr.select(mask, on.Array2f(1, 2), 0).tolist() == [[1, 0], [2, 0]]
    assert dr.select(on.Array2b(True, False), on.Float(1, 2), 0).tolist() == [[1, 2], [0, 0]]
    with pytest.raises(TypeError, match="mask"):
        dr.select(on.Float(0.5, 0), on.Float(1), 2)


def test_errors_name_the_function(on):
    with pytest.raises(TypeError, match=r"^jitarrays.sqrt\(\): .* integers"):
        dr.sqrt(on.Int(4))
    with pytest.raises(TypeError, match=r"^jitarrays.lerp\(\): .*'str'"):
        dr.lerp(on.Float(1), 2, "half")


def test_bit_functions(on):
    values = [1, 6, 2**31 + 8]
    for function, expected in [
        (dr.popcnt, [1, 2, 2]),
        (dr.lzcnt, [31, 29, 0]),
        (dr.tzcnt, [0, 1, 3]),
        (dr.log2i, [0, 2, 31]),
        (dr.brev, [int(f"{n:032b}"[::-1], 2) for n in values]),
        (lambda x: dr.mul_hi(x, x), [n * n >> 32 for n in values]),
        (lambda x: dr.mul_wide(x, x), [n * n for n in values]),
    ]:
        assert function(on.UInt32(values)).tolist() == function(scalar.Array3u(values)).tolist() == expected
        assert list(map(function, values)) == expected
    with pytest.raises(TypeError, match=r"mul_wide\(\).*mul_hi"):
        dr.mul_wide(on.UInt64(1), 2)


def test_reinterpret(on):
    assert dr.reinterpret_array(on.UInt32, on.Float(1, -0.0)).tolist() == [0x3F800000, 2**31]
    assert dr.reinterpret_array(on.Array2f, on.Array2u(0x3F800000, 0)).tolist() == [[1], [0]]
    assert dr.reinterpret_array(scalar.Array2i, scalar.Array2f(1, 0)).tolist() == [0x3F800000, 0]
    with pytest.raises(TypeError, match="same width"):
        dr.reinterpret_array(on.UInt64, on.Float(1))


@pytest.mark.parametrize("name", ["Float16", "Float32", "Float64"])
def test_frexp_and_ldexp(on, name):
    cls, info = getattr(on, name), np.finfo(name.lower())
    data = np.array([0, 1, -12.5, info.max, info.tiny, 3 * info.smallest_subnormal, INF, NAN], info.dtype)
    mantissa, exponent = dr.frexp(cls(data))
    same(mantissa, np.frexp(data)[0])
    same(exponent, np.frexp(data)[1])
    for shift in (-5000, -2 * info.maxexp, -info.maxexp - 3, -1, 5, 2 * info.maxexp, 5000):
        with np.errstate(over="ignore"):
            same(dr.ldexp(cls(data), on.Int(shift)), np.ldexp(data, shift))


def test_allclose(on):
    x = on.Float(1, 2, INF)
    assert dr.allclose(x, [1, 2.0001, INF]) is True
    assert not dr.allclose(x, [1, 2.1, INF]) and not dr.allclose(on.Float(1), INF)
    assert not dr.allclose(on.Float64(1), 1.0001) and dr.allclose(on.Float16(1), 1.005)
    assert not dr.allclose(on.Float(NAN), NAN) and dr.allclose(on.Float(NAN), NAN, equal_nan=True)
    assert not dr.allclose(on.UInt32(1), on.UInt32(2)) and dr.allclose(on.UInt32(1), 2, atol=1)
    assert dr.allclose({"v": on.Array2f(x, 0)}, {"v": [x, 0]}) and dr.allclose(on.Complex2f(0, 1), 1j)
    assert dr.allclose(on.Array2f([1, 2], [3, 4]), np.array([[1, 2], [3, 4]])) and dr.allclose(
        [1, 2], (1, 2 + 1e-9)
    )


def test_assert_allclose(on):
    dr.assert_allclose(on.Float(1, 2), [1, 2])
    with pytest.raises(AssertionError, match=r"step 3\n actual: \[1, 2\]"):
        dr.assert_allclose(on.Float(1, 2), 1, err_msg="step 3")


def test_vectors(on):
    a, b = np.random.default_rng(0).normal(size=(2, 3, 5))
    u, v = on.Array3f64(a), on.Array3f64(b)
    close(dr.dot(u, v), (a * b).sum(0))
    close(dr.abs_dot(u, [0, -1, 0]), abs(a[1]))
    close(dr.cross(u, v), np.cross(a, b, axis=0))
    close(dr.normalize(u), a / np.linalg.norm(a, axis=0))
    close(dr.norm(u, axis=1).numpy()[:, 0], np.linalg.norm(a, axis=1))
    close(dr.dot(u.x, v.x), [a[0] @ b[0]])
    close(dr.squared_norm(on.ArrayXf64(a.T)), (a * a).sum(1))
    assert dr.norm(scalar.Array2f(3, 4)) == dr.norm([3, 4]) == 5
    pole = scalar.Array3f64(0, 0, 1)
    close([dr.unit_angle(dr.sphdir(angle, 2.0), pole) for angle in (1e-9, 3)], [1e-9, 3])
    with pytest.raises(TypeError, match="three components"):
        dr.cross(u.xy, v.xy)


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extrema_with_a_constant_equal_those_with_an_array(on, name):
    function, values = getattr(dr, name), np.float32([np.nan, -np.inf, -1, -0.0, 0.0, 1, 2])
    for bound in (dr.zeros(on.Float), dr.ones(on.Float)):
        actual = function(on.Float(values), bound).numpy()
        np.testing.assert_array_equal(actual, getattr(np, name)(values, bound[0]))
        general = function(on.Float(values), dr.opaque(bound)).numpy()
        if dr.backend_v(on.Float) == dr.JitBackend.CUDA:  # a GPU does not keep the payload of a NaN
            actual, general = (np.where(np.isnan(x), np.nan, x) for x in (actual, general))
        assert actual.tobytes() == general.tobytes()


def test_enums_with_an_index_are_integer_operands():
    class Material(enum.Enum):
        METAL = 2

        def __index__(self):
            return self.value

    x = dr.llvm.UInt32(2, 3)
    assert list(x == Material.METAL) == [True, False] and list(x**Material.METAL) == [4, 9]
    assert list(x + enum.IntEnum("Layer", "TOP").TOP) == [3, 4]
    assert list(dr.llvm.UInt32(dr.JitFlag.ReuseIndices)) == [2]
