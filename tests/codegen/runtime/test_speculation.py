"""Plans that assume equal Python numbers to stay equal."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm import Float, UInt32

DATA = np.arange(1, 41, dtype=np.float32)


def sum_terms(x, factors, sine=dr.sin):
    return sum(sine(x * factor) * factor for factor in factors)


def check_sum(factors, function=sum_terms):
    np.testing.assert_allclose(function(Float(DATA), factors), sum_terms(DATA, factors, np.sin), atol=1e-4)


def test_work_on_equal_numbers_is_done_once(cold):
    check_sum([0.5] * 8)
    merged_count = cold[-1].work.operation_count
    check_sum([0.5 + i for i in range(8)])
    assert merged_count < cold[-1].work.operation_count / 2


def test_equal_numbers_change_together_without_compiling(cold):
    for factor in 0.5, 0.25, 3, -2.0:
        check_sum([factor] * 8)
    assert cold.compilations == 1


def test_numbers_that_diverge_one_by_one_compile_twice_more(cold):
    for count in [*range(9), 0]:
        check_sum([1.5 + i for i in range(count)] + [0.5] * (8 - count))
    assert cold.compilations == 3


def test_a_coincidence_that_saves_little_is_not_assumed(cold):
    for a, b in (2, 2), (2, 3):
        np.testing.assert_array_equal(Float(DATA) * a + Float(DATA) * b, DATA * (a + b))
    assert cold.compilations == 1


def test_zeros_of_both_signs_stay_distinct(cold):
    x = Float(DATA)
    for a, b in (0.5, 0.5), (0.0, -0.0):
        results = [dr.sinh(dr.tan(dr.sin(x * factor))) for factor in (a, b, a, b)]
        dr.eval(results)
    assert [np.signbit(result.numpy()[0]) for result in results] == [False, True, False, True]


def test_integer_divisors_are_checked_too(cold):
    lanes = np.arange(50)
    for divisors in [7] * 12, [7] * 11 + [5]:
        result = sum(dr.arange(UInt32, 50) % divisor for divisor in divisors)
        np.testing.assert_array_equal(result, sum(lanes % divisor for divisor in divisors))


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_frozen_argument_is_not_merged_with_a_literal(cold, is_warm):
    def function(x, factors):
        return sum_terms(x, [0.5] * 7 + factors[7:])

    if is_warm:
        check_sum([0.5] * 8, function)
    frozen = dr.freeze(function)
    for last in 0.5, 0.5, 0.75, 2.0:
        check_sum([0.5] * 7 + [last], frozen)
    assert frozen.n_recordings == 1


def test_one_frozen_argument_is_merged_with_itself_alone(cold):
    repeated = dr.freeze(lambda x, factors: sum_terms(x, factors[:1] * 8))
    distinct = dr.freeze(sum_terms)
    for factor in 0.5, 0.75, 0.0:
        check_sum([factor] * 8, repeated)
    merged_count = cold[-1].work.operation_count
    check_sum([0.5] * 8, distinct)
    check_sum([0.5] * 7 + [2.0], distinct)
    assert merged_count < cold[-1].work.operation_count / 2
    assert repeated.n_recordings == distinct.n_recordings == 1
