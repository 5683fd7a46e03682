"""Complex products and quotients."""

import itertools

import mpmath
import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar

PRECISIONS = pytest.mark.parametrize(("name", "dtype"), [("Complex2f", "c8"), ("Complex2f64", "c16")])


@PRECISIONS
def test_quotients_are_accurate_over_the_whole_range(on, name, dtype):
    cls, info, rng = getattr(on, name), np.finfo(dtype), np.random.default_rng(0)
    sizes = [float(x) for x in (info.tiny * 4, info.tiny**0.6, 1e-3, 1, info.max**0.6, info.max / 4)]
    parts = np.array(list(itertools.product(sizes, repeat=4)))
    parts *= rng.uniform(0.5, 1, parts.shape) * rng.choice([-1, 1], parts.shape)
    x, y = parts.view("c16").astype(dtype).T
    for a, b, found in zip(x.tolist(), y.tolist(), (cls(x) / cls(y)).numpy().tolist(), strict=True):
        with mpmath.workprec(200):
            exact = mpmath.mpc(a) / mpmath.mpc(b)
            if float(info.tiny) < abs(exact) < float(info.max):
                assert abs(found - exact) <= 3 * float(info.eps) * abs(exact), (a, b)


@PRECISIONS
def test_quotients_have_numpys_special_values(on, name, dtype):
    cls, values = getattr(on, name), [0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan]
    x, y = np.array(list(itertools.product(values, repeat=4))).view("c16").astype(dtype).T
    with np.errstate(all="ignore"):
        expected = (x / y).view(np.finfo(dtype).dtype)
    found, by_zero = (cls(x) / cls(y)).numpy().view(expected.dtype), np.repeat(y == 0, 2)
    np.testing.assert_allclose(found[~by_zero], expected[~by_zero], 1e-6)
    finite_by_zero = by_zero & np.repeat(np.isfinite(x), 2)
    np.testing.assert_array_equal(abs(found[finite_by_zero]), abs(expected[finite_by_zero]))
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


def test_exact_results(on):
    z = on.Complex2f(*np.random.default_rng(0).normal(size=(2, 100)))
    assert dr.all((z / z).real == 1) and dr.all((z * dr.conj(z)).imag == 0)
    assert dr.all(z / on.Complex2f(49, 0) == z / 49, axis=None)
    assert (scalar.Complex2f(-6, 9) / scalar.Complex2f(0, 3)).item() == 3 + 2j


@pytest.mark.parametrize("w", [2 + 0.5j, 0.5 - 2j, 1 + 1j, 3 + 0j, 3j])
def test_derivatives_of_a_quotient(on, w):
    z, c, d = 1.5 - 2j, on.ad.Float64(w.real), on.ad.Float64(w.imag)
    dr.enable_grad(c, d)
    quotient = z / on.ad.Complex2f64(c, d)
    dr.backward(quotient.real + 2 * quotient.imag, create_graph=True)
    by_c, by_d = dr.grad((c, d))
    dr.clear_grad((c, d))
    dr.backward(by_c)
    slope, bend = (1 - 2j) * -z / w**2, (1 - 2j) * 2 * z / w**3
    found = [x[0] for x in (by_c, by_d, c.grad, d.grad)]
    np.testing.assert_allclose(found, [slope.real, -slope.imag, bend.real, -bend.imag], atol=1e-14)


def test_selections_stay_lane_wise(on):
    z, mask = on.Complex2f([1, 2, 3], [1, 0, -1]), on.Bool(True, False, True)
    z[mask] = z[mask] * z[mask] / on.Complex2f(0, 2)
    assert z.numpy().tolist() == [1, 2, -3 - 4j]
