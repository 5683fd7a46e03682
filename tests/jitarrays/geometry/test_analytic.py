"""The elementary functions of complex numbers."""

import cmath

import numpy as np
import pytest

import jitarrays as dr

NAMES = "sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
FUNCTIONS = {getattr(dr, name): getattr(np, name) for name in NAMES.split()}
FUNCTIONS[dr.rsqrt] = lambda z: 1 / np.sqrt(z)
FUNCTIONS[dr.log1p] = lambda z: np.where(abs(z) < 1e-3, z - z**2 / 2 + z**3 / 3 - z**4 / 4, np.log1p(z))


def grid(values):
    """All complex numbers with parts among `values`, of either sign."""
    parts = [*values, *(-x for x in values)]
    return np.array([complex(x, y) for x in parts for y in parts])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda f: f.__name__)
def test_accuracy_on_both_sides_of_the_cuts(on, function):
    for cls, dtype in ((on.Complex2f, "c8"), (on.Complex2f64, "c16")):
        z = grid([0.0, 1e-12, 1e-5, 0.3, 0.999, 1.0, 1.5, 7, 1e4, 1e12]).astype(dtype)
        found, expected = function(cls(z)).numpy(), FUNCTIONS[function](z.astype("c16"))
        usable = np.isfinite(expected.astype(dtype)) & ((abs(z.imag) < 10) | (function is not dr.exp2))
        np.testing.assert_allclose(found[usable], expected[usable], 12 * np.finfo(dtype).eps, 1e-37)


def test_special_values(on):
    def at(function, z):
        return function(on.Complex2f(z)).item()

    assert at(dr.log, 0j) == -np.inf and at(dr.exp, 1e3 + 0j) == at(dr.rsqrt, 0j) == np.inf
    assert at(dr.sqrt, complex(-np.inf, 1)) == complex(0, np.inf)
    assert at(dr.sqrt, complex(1, -np.inf)) == complex(np.inf, -np.inf)
    assert at(dr.sqrt, 3e38 + 3e38j) == pytest.approx(cmath.sqrt(3e38 + 3e38j))
    assert at(dr.tanh, 1e3 + 1j) == 1


def test_powers(on):
    z = grid([0.0, 0.5, 2])
    for exponent in (0, 1, 5, 0.5, 2.5, 1 + 2j):
        np.testing.assert_allclose(on.Complex2f64(z) ** exponent, z**exponent, 1e-14)
    z = z[z != 0]
    w = on.Complex2f64(z)
    np.testing.assert_allclose(w**-3 + 2**w + w**w, z**-3 + 2**z + z**z, 1e-13)
    assert (on.Complex2f(1j) ** 2).item() == -1


def test_parts(on):
    z, x = on.Complex2f([3, 0], [4, -1]), on.Float(-2, 5)
    for function, numpy in ((dr.real, np.real), (dr.imag, np.imag), (dr.conj, np.conj), (dr.arg, np.angle)):
        for value in (z, x, 1 - 2j, -3.0, -3):
            np.testing.assert_allclose(function(value), numpy(np.array(value)), 1e-6)
    part = dr.real(z)
    part += 1
    assert z.real.tolist() == [3, 0]


def test_python_numbers_and_scalar_arrays():
    assert dr.asin(2 + 1j) == pytest.approx(cmath.asin(2 + 1j))
    assert complex(dr.log(dr.scalar.Complex2f16(1, 2))) == pytest.approx(cmath.log(1 + 2j), 1e-3)


def test_selections_stay_lane_wise(on, launches):
    z = on.Complex2f([-4, 9], 0)
    z[z.real < 0] = dr.sqrt(z[z.real < 0])
    assert z.tolist() == [2j, 9] and launches.kernels == 1
