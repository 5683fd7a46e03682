"""Python numbers that come to differ between lanes, and variables that only some lanes assign."""

import copy
import pickle

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.llvm import Float, Float64, Int, TensorXf


@pytest.fixture(params=[True, False], ids=["symbolic", "evaluated"], autouse=True)
def loop_mode(request):
    with dr.scoped_set_flag(dr.JitFlag.SymbolicLoops, request.param):
        yield


def assert_matches_python(function, cls, lanes):
    """Called three times, so that the later calls start from a profile."""
    rewritten, expected = dr.syntax(function), [function(lane) for lane in lanes]
    for _ in range(3):
        assert list(rewritten(cls(lanes))) == expected


def keep_previous_sum(n):
    previous, total = 0, 1
    for _ in range(n):
        saved = total
        total += previous
        previous = saved
    return previous


def alias_derived_number(n):
    total = 0
    for i in range(n):
        doubled = -(2 * i)
        alias = doubled
        alias += 100
        total += doubled
    return total


def alias_after_branch(n):
    k = 1
    if n > 2:
        k = n
    saved = k
    k *= 10
    return saved + k


def alias_conditional_expression(n):
    k = 1 if n > 2 else 2
    saved = k
    k += 5
    return saved


def increment(value):
    value += 1
    return value


def alias_through_call(n):
    total = 0
    for i in range(n):
        total += increment(i) * i
    return total


def alias_flag(n):
    is_even, count = True, 0
    for _ in range(n):
        was_even = is_even
        is_even ^= True
        if was_even:
            count += 1
    return count


def widen_integer_to_float(n):
    total = 0
    for i in range(n):
        total += 1
        if i > 1:
            total = total + 0.5
    return total


@pytest.mark.parametrize(
    "function",
    [
        *(keep_previous_sum, alias_derived_number, alias_after_branch, alias_conditional_expression),
        *(alias_through_call, alias_flag, widen_integer_to_float),
    ],
)
def test_numbers_are_immutable(function):
    assert_matches_python(function, Int, [0, 1, 3, 6])


def accumulate_time(end):
    time = 0.0
    while time < end:
        time += 0.1
    return time


def choose_factor(x):
    if x > 1:  # noqa: SIM108
        factor = 0.1
    else:
        factor = 0.3
    return factor * x + (0.7 if x < 2 else 0.9)


def scale_counter(x):
    total = x
    for i in range(3 if x > 1 else 2):
        total = total + i * 0.1
    return total


@pytest.mark.parametrize("function", [accumulate_time, choose_factor, scale_counter])
def test_floats_beside_doubles_stay_double(function):
    assert_matches_python(function, Float64, [0.55, 1.25, 2.5])
    assert type(dr.syntax(function)(Float(0.55, 1.25))) is Float


def test_a_float_that_meets_a_double_only_in_the_body_stays_double():
    @dr.syntax
    def integrate(n):
        time, total = 0.0, Float64(0)
        for _ in range(n):
            time += 0.1
            total += time
        return total

    assert list(integrate(Int(1, 3))) == [0.1, 0.1 + (0.1 + 0.1) + (0.1 + 0.1 + 0.1)]


def test_a_float_does_not_widen_single_precision_state():
    @dr.syntax
    def integrate(end):
        time, total = 0.0, Float(0)
        while time < end:
            time += 0.5
            total += time
        return total

    result = integrate(Float64(1, 2))
    assert (type(result), list(result)) == (Float, [1.5, 5])


def test_numbers_left_in_objects_are_usable_arrays():
    @dr.syntax
    def count(n, results):
        for _ in range(n):
            results["count"] += 1

    results = {"count": 0}
    count(Int(1, 2), results)
    found = results["count"]
    for twin in (pickle.loads(pickle.dumps(found)), copy.deepcopy(found), dr.llvm.Array2i(found).y):
        assert isinstance(twin, Int) and list(twin) == [1, 2]
    assert list(dr.freeze(lambda x: x + 1)(found)) == [2, 3]


def test_numbers_under_a_tensor_condition_become_tensors():
    @dr.syntax
    def count_doublings(x):
        count = 0
        while x < 8:
            x = x * 2
            count += 1
            if x > 8:
                count += 10
        return count * (1 if x > 9 else -1)

    result = count_doublings(TensorXf([[1, 3], [5, 9]]))
    np.testing.assert_array_equal(result.numpy(), [[-3, 12], [11, 0]])


def read_after_branch(n):
    if n > 0:
        value = n * 2
    return value


def read_after_loop(n):
    for i in range(n):  # noqa: B007
        pass
    return i


def read_in_loop(n):
    total = 0
    if n > 0:
        step = n
    for _ in range(n + 1):
        total += step
    return total


def read_after_delete(n):
    value = n + 1
    if n == 0:
        del value
    return value


@pytest.mark.parametrize("function", [read_after_branch, read_after_loop, read_in_loop, read_after_delete])
def test_reading_a_variable_that_a_lane_has_not_assigned_raises(function):
    assert_matches_python(function, Int, [1, 4])
    with pytest.raises(UnboundLocalError, match="lanes that have not assigned it"):
        dr.syntax(function)(Int(0, 4)).numpy()


def test_a_variable_may_be_read_in_the_lanes_that_assigned_it():
    def sum_differences(n):
        total = i = 0
        while i < n:
            if i > 0:
                total += i * previous  # noqa: F821
            previous = i + n  # noqa: F841
            i += 1
        if n > 1:
            bonus = n
        return total + (bonus if n > 2 else 0)

    assert_matches_python(sum_differences, Int, [0, 1, 2, 5])


@pytest.mark.parametrize("mode", ["symbolic", "evaluated"])
@pytest.mark.parametrize(
    "update",
    [
        lambda value, k: value * k,
        lambda value, k: value + 200_000_000,
        lambda value, k: -180_000_000 * k - value % 2,
        lambda value, k: value << 2,
        lambda value, k: 6**k,
        lambda value, k: k**9,
    ],
)
def test_python_ints_raise_instead_of_wrapping(update, mode):
    @dr.syntax
    def accumulate(n):
        value = 1
        for k in dr.hint(range(1, n), mode=mode):
            value = update(value, k)
        return value

    assert list(accumulate(Int(2, 11))) == [accumulate(2), accumulate(11)]
    with pytest.raises(OverflowError, match=r"test_numbers.py:\d+ overflows .* Int64"):
        list(accumulate(Int(2, 20)))


def test_a_python_int_that_meets_an_array_wraps_as_the_array_does():
    @dr.syntax
    def compute_hash(n):
        value = 0
        for _ in range(n):
            value = value * 1_000_003 + n
        return value

    expected = sum(5 * 1_000_003**i for i in range(5))
    assert compute_hash(Int(0, 5))[1] % 2**32 == expected % 2**32


def compare_identity(n):
    is_large, count = False, 0
    if n > 2:
        is_large, count = True, 1
    return (1 if is_large is True else 0) + (2 if count is not True else 0)


def compare_with_large_constant(n):
    value = 0
    for _ in range(n):
        value -= 1
    return value + 2**31 if value < 2**31 else 0


def square_if_small(n):
    value = 0
    for _ in range(n):
        value += 30_000
    return value * value if value < 40_000 and value * value > 5 else -1


def add_bools(n):
    is_large = False
    if n > 2:
        is_large = True
    return is_large + is_large - -is_large


def compare_membership(n):
    return (1 if n in {1, 3} else 0) + (2 if n not in (3, 4) else 0)


@pytest.mark.parametrize(
    "function",
    [compare_identity, compare_with_large_constant, square_if_small, add_bools, compare_membership],
)
def test_operators_on_numbers_have_pythons_meaning(function):
    assert list(dr.syntax(function)(Int(0, 1, 3, 4))) == [function(n) for n in (0, 1, 3, 4)]


@pytest.mark.parametrize(
    ("get_term", "message"), [(lambda i: 2**-i, "negative power"), (lambda i: {1: 5}.get(i, 0), "be a key")]
)
def test_numbers_raise_where_arrays_would_differ(get_term, message):
    @dr.syntax
    def sum_terms(n):
        total = 0.0
        for i in range(n):
            total += get_term(i)
        return total

    with pytest.raises(RuntimeError, match=message):
        list(sum_terms(Int(1, 3)))


def test_a_nested_function_reads_a_variable_that_some_lanes_lack():
    @dr.syntax
    def read_later(n):
        if n > 2:
            value = 5

        def get_value():
            return value

        return get_value()

    assert read_later(Int(3, 4)) == 5
    with pytest.raises(UnboundLocalError):
        read_later(Int(1, 4))


def classify_numbers(x):
    count, weight, is_large = 0, 0.5, False
    if x > 1:
        count, weight, is_large = 1, 1.5, True
    tests = [isinstance(value, cls) for value in (count, weight, is_large) for cls in (int, float, bool)]
    return [
        *tests,
        type(count) is int,
        type(weight) == float,  # noqa: E721
        type(count) in (float, bool),
        isinstance(weight, int | float),
    ]


def test_a_number_that_differs_between_lanes_has_its_python_type():
    assert dr.syntax(classify_numbers)(dr.llvm.Float(0, 2)) == classify_numbers(2)


@dr.syntax
def choose_weight(mask):
    weight = 0.1
    if mask:
        weight = 0.2
    return weight


def test_the_precision_of_a_number_does_not_depend_on_evaluation_or_freezing():
    frozen, compare = dr.freeze(choose_weight), dr.freeze(lambda x: x > 1)
    for cls in [dr.llvm.Float64, dr.llvm.Float] * 2:
        evaluated = cls(0, 2) > 1
        dr.eval(evaluated)
        weights = [choose_weight(mask) for mask in (cls(0, 2) > 1, evaluated, compare(cls(0, 2)))]
        for weight in *weights, frozen(cls(0, 2) > 1):
            assert type(weight) is cls and list(weight) == list(cls(0.1, 0.2))


def test_a_number_that_keeps_its_value_stays_a_number_whatever_earlier_calls_did():
    @dr.syntax
    def assign_zero(count, value):
        for _ in range(count):
            value = 0
        return value

    assert list(assign_zero(dr.llvm.Int(0, 1), 5)) == [5, 0]
    assert type(assign_zero(dr.llvm.Int(0, 1), 0)) is int


def match_mask(n):
    match n > 1:
        case True:
            return 1
    return 0


def match_number_class(n):
    match 1 if n > 1 else 0:
        case int():
            return 1
    return 0


def look_up_default(n):
    return {2: 1}.get(n, 0)


@pytest.mark.parametrize("function", [match_mask, match_number_class, look_up_default])
def test_a_test_by_identity_that_no_lane_would_pass_raises(function):
    assert dr.syntax(function)(2) == 1
    with pytest.raises(RuntimeError, match=r"'match' cannot depend|cannot be a key"):
        dr.syntax(function)(dr.llvm.Int(0, 2))
