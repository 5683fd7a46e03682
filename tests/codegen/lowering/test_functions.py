"""The elementary functions and the float divisions, in the form that each kind of processor gets."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.special

from benchmarks.accuracy import (
    CASES,
    compute,
    compute_exact_values,
    draw_floats,
    draw_samples,
    list_available_processors,
    measure_largest_errors,
    measure_ulp_errors,
)
from codegen.ir import elementary
from codegen.ir.elementary import COS, ERF, EXP, EXP2, LGAMMA, LOG2, LOG10, POLYGAMMA, POW, SIN, TAN, TANH
from codegen.ir.node import Op
from codegen.lowering.functions import FLOAT_DIVISIONS, RULES, coefficients
from codegen.lowering.functions.arithmetic import evaluate_odd_series

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_types = pytest.mark.parametrize("dtype", [np.float32, np.float64])

BOUND = 3.5


def landmarks(dtype, arity):
    """Every combination of the values at which functions have special cases."""
    info = np.finfo(dtype)
    values = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        1 + info.eps,
        2,
        3,
        1e10,
        info.max,
        np.inf,
        np.nan,
    ]
    values = [*values, *(-float(value) for value in values)]
    return list(np.array(list(itertools.product(values, repeat=arity)), dtype).T.copy())


def assert_identical(found, expected):
    np.testing.assert_array_equal(found, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


def test_every_function_has_a_rule_and_is_measured():
    table = {op for op in vars(elementary).values() if isinstance(op, Op) and op.cost > 4}
    assert table == set(RULES) == {*CASES, POLYGAMMA}


@both_types
@pytest.mark.parametrize("op", CASES, ids=str)
def test_error_is_within_the_bound(op, dtype):
    slow = CASES[op].precise and dtype is np.float64
    operands = draw_samples(op, dtype, 500 if slow else 20_000)
    assert measure_largest_errors(op, [operands], list_available_processors()).max() <= BOUND


@both_types
@pytest.mark.parametrize("op", CASES, ids=str)
def test_special_values_are_numpys(op, dtype, processor):
    operands = landmarks(dtype, op.arity)
    found, expected = compute(op, *operands), op.reference(*operands)
    special = ~np.isfinite(expected) | (expected == 0)
    assert_identical(found[special], expected[special])
    info = np.finfo(dtype)
    np.testing.assert_allclose(found, expected, rtol=5 * info.eps, atol=3 * info.smallest_subnormal)


@both_types
def test_round_results_are_exact(dtype, processor):
    def run(op, *operands):
        return compute(op, *(np.array(x, dtype) for x in operands))

    info = np.finfo(dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(dtype(1), exponents)
    assert_identical(run(EXP2, exponents), powers)
    assert_identical(run(LOG2, powers), exponents)
    assert_identical(run(POW, np.full(powers.size, 2), exponents), powers)
    assert_identical(run(LOG10, [10**k for k in range(11)]), np.arange(11))
    assert_identical(run(elementary.CBRT, np.arange(-200, 200) ** 3), np.arange(-200, 200))
    assert_identical(run(EXP, [0, -0.0]), np.ones(2))
    assert_identical(run(COS, [0, 1e-12, math.pi, 2 * math.pi]), np.array([1, 1, -1, 1]))
    assert_identical(run(SIN, [math.pi / 2, -math.pi / 2]), np.array([1, -1]))
    for op in (ERF, TANH):
        assert_identical(run(op, [20, 1e30, np.inf, -np.inf]), np.array([1, 1, 1, -1]))


@both_types
def test_sine_and_cosine_never_pass_one(dtype, processor):
    rng = np.random.default_rng(0)
    peaks = rng.integers(0, 8, 500_000) * (np.pi / 2)
    x = (peaks + rng.normal(size=peaks.size) * np.sqrt(np.finfo(dtype).eps)).astype(dtype)
    assert abs(compute(SIN, x)).max() == abs(compute(COS, x)).max() == 1


def test_the_float32_sine_polynomial_passes_one_at_no_float_near_its_peak():
    r = np.arange(*np.array([1.56, 1.58], np.float32).view(np.int32), dtype=np.int32).view(np.float32)
    assert compute(lambda x: evaluate_odd_series(x, coefficients.SIN), r).max() == 1


@pytest.mark.parametrize("op", [SIN, COS, TAN], ids=str)
def test_the_floats_closest_to_a_multiple_of_half_pi(op):
    for x in (
        np.array([16367173 * 2.0**72, 252.89821], np.float32),
        np.array([6381956970095103 * 2.0**797, 1]),
    ):
        assert measure_ulp_errors(compute(op, x), compute_exact_values(op, x)).max() <= BOUND


@both_types
def test_lgamma_has_a_small_absolute_error_among_its_negative_zeros(dtype):
    x = np.random.default_rng(0).uniform(-20, -2, 1000).astype(dtype)
    exact = compute_exact_values(LGAMMA, x)
    assert (abs(compute(LGAMMA, x) - exact) <= 3 * np.finfo(dtype).eps * np.maximum(abs(exact), 1)).all()


@pytest.mark.parametrize("order", [0, 1, 2, 5, 14])
def test_polygamma(order):
    x = np.concatenate([np.random.default_rng(0).uniform(-6, 12, 40), [1e-9, -1e-9, -0.5, 1e15, -100.25]])
    with mpmath.workprec(200):
        exact = np.array([float(mpmath.psi(order, value)) for value in x])
    np.testing.assert_allclose(compute(lambda v: POLYGAMMA(order, v), x), exact, rtol=2e-14, atol=2e-15)
    np.testing.assert_allclose(POLYGAMMA.reference(np.array(order), x), exact, rtol=1e-15)


@both_types
@pytest.mark.parametrize("order", [0, 1, 2])
def test_polygamma_at_its_poles_and_ends(order, dtype):
    x = np.array([0, -0.0, -1, -1e30, np.inf, np.nan, 1], dtype)
    found = compute(lambda v: POLYGAMMA(order, v), x)
    np.testing.assert_allclose(found, POLYGAMMA.reference(np.array(order), x), rtol=1e-6)
    np.testing.assert_allclose(found[4:], scipy.special.polygamma(order, x[4:]), rtol=1e-6)


@both_types
@pytest.mark.parametrize("op", FLOAT_DIVISIONS, ids=str)
def test_divisions_give_numpys_bits(op, dtype, processor):
    rng, count = np.random.default_rng(0), 20_000
    divisors = rng.normal(size=count).astype(dtype)
    multiples = divisors * np.round(rng.normal(size=count) * 2.0 ** rng.uniform(0, 60, count)).astype(dtype)
    tiny = np.finfo(dtype).smallest_subnormal * rng.integers(1, 1000, count).astype(dtype)
    pairs = [
        landmarks(dtype, 2),
        (draw_floats(rng, dtype, count), draw_floats(rng, dtype, count)),
        (draw_floats(rng, dtype, count), tiny),
        (multiples, divisors),
    ]
    x, y = (np.concatenate(side) for side in zip(*pairs, strict=True))
    assert_identical(compute(op, x, y), op.reference(x, y))


@pytest.mark.parametrize("exponent", [5, 12, 31, -3, -12])
def test_whole_powers_of_doubles_round_about_once(on, exponent):
    special = landmarks(np.float64, 1)[0]
    np.testing.assert_allclose((on.Float64(special) ** exponent).numpy(), special**exponent, rtol=3e-16)
    assert np.signbit((on.Float64(-0.0) ** exponent)[0]) == exponent % 2
    x = np.random.default_rng(0).uniform(-30, 30, 300)
    expected = [float(mpmath.mpf(value) ** exponent) for value in x]
    np.testing.assert_allclose((on.Float64(x) ** exponent).numpy(), expected, rtol=3e-16)
