"""Control flow that depends on arrays."""

import itertools
import traceback

import pytest

import jitarrays as dr
from jitarrays.rewriter import runtime


def lane_by_lane(function, cls, *columns):
    """Check `syntax(function)` on arrays against `function` on each lane's numbers."""
    found = dr.syntax(function)(*map(cls, columns))
    assert list(found) == [function(*lane) for lane in zip(*columns, strict=True)]


def test_a_loop_with_a_branch_is_one_kernel(on, launches):
    def collatz(n):
        steps = 0
        while n != 1:
            if n % 2 == 0:
                n //= 2
            else:
                n = 3 * n + 1
            steps += 1
        return steps

    lane_by_lane(collatz, on.Int, [1, 2, 3, 6, 7, 27])
    assert launches.kernels == 1


def test_break_continue_and_else(on):
    def smallest_factor(n):
        k = 1
        while k * k < n:
            k += 1
            if k > 2 and k % 2 == 0:
                continue
            if n % k == 0:
                break
        else:
            k = -n
        return k

    lane_by_lane(smallest_factor, on.Int, [1, 4, 7, 9, 35, 49, 97])


def test_return_from_nested_loops(on):
    def two_squares(n):
        for i in range(n):
            for j in range(i + 1):
                if i * i + j * j == n:
                    return 10 * i + j
        return -1

    lane_by_lane(two_squares, on.Int, [0, 2, 3, 5, 13, 25])


def test_an_endless_loop_that_only_returns(on):
    def digits(n):
        count = 1
        while True:
            if n < 10:
                return count
            n, count = n // 10, count + 1

    lane_by_lane(digits, on.Int, [0, 9, 10, 12345])


def test_ranges_count_down_and_never_wrap_round(on):
    def total(start, stop, step):
        result = 0
        for i in range(start, stop, step):
            result += i % 7 + 1
            i += 100  # as in Python, this has no effect on the loop
        return result

    lane_by_lane(total, on.Int, [0, 9, 4, 2**31 - 5], [7, -3, 4, 2**31 - 1], [2, -4, 1, 3])


def test_an_unsigned_range_can_count_down_to_zero(on):
    def total(n):
        result = 0
        for i in range(n, -1, -1):
            result = 2 * result + i
        return result

    lane_by_lane(total, on.UInt32, [0, 1, 4])


def test_a_python_loop_that_lanes_leave_keeps_its_items_as_they_are(on):
    def bucket(x):
        limits = {"low": 1, "middle": 5, "high": 9}
        for position, name in enumerate(limits):  # noqa: B007
            if x < limits[name]:
                break
        return position

    lane_by_lane(bucket, on.Int, [0, 3, 7, 20])


def test_operators_on_masks(on):
    def classify(x, y):
        return (x if 0 < x <= y or not y else -y) + (x and y) + (x or 7) + (1 if x < y + 1 < 5 else 0)

    lane_by_lane(classify, on.Int, [0, 1, 5, -2, 3], [0, 2, 3, 4, 0])


def test_the_right_operand_runs_only_where_it_is_needed(on):
    table = on.Int(3, 0, 5)

    @dr.syntax
    def f(i):
        return i < 3 and dr.gather(on.Int, table, i) > 0, dr.gather(on.Int, table, i) if i < 3 else -1

    assert [list(x) for x in f(on.UInt32(0, 1, 2, 99))] == [[True, False, True, False], [3, 0, 5, -1]]


def test_the_condition_runs_once_for_each_step(on):
    def f(n):
        tests = 0
        while (tests := tests + 1) < n:
            if tests == 3:
                break
        return tests

    lane_by_lane(f, on.Int, [0, 2, 3, 9])


def test_finally_runs_for_lanes_that_have_returned(on):
    def f(x):
        log = [0]

        def inner(x):
            try:
                if x > 1:
                    return 5
                log[0] += 10
            finally:
                for _ in (1, 2):
                    if x == 3:
                        continue
                    log[0] += 1
            return 7

        return inner(x) * 100 + log[0]

    assert list(dr.syntax(f, recursive=True)(on.Int(0, 2, 3))) == [f(0), f(2), f(3)]


def test_temporaries_are_not_state(on):
    @dr.syntax
    def f(x):
        t = "text"
        while x < 4:
            t = on.Array3f(x)
            if x > 1:
                scratch = dr.zeros(on.Float, 100)
                x += dr.gather(on.Float, scratch, 5)
            else:
                scratch = object()
            x += t.y
        return x

    assert list(f(on.Float(1, 3, 5))) == [4, 6, 5]


def test_tensors_branch_element_by_element(on):
    @dr.syntax
    def f(t):
        while t < 4:
            t *= 2
        if t > 5:
            t = -t
        return t

    assert f(on.TensorXf([[1, 3], [5, 7]])).numpy().tolist() == [[4, -6], [5, -7]]


def test_gradients_flow_through_jumps(on):
    @dr.syntax
    def power(x, n):
        y = 1.0
        for _ in range(n):
            y *= x
            if y > 20:
                return -y
        return y

    x = on.ad.Float(2, 3, 5)
    dr.enable_grad(x)
    dr.backward(power(x, on.ad.UInt32(3, 2, 9)))
    assert list(x.grad) == [12, 6, -10]


def test_hints_choose_the_mode(on, launches):
    @dr.syntax
    def f(x, mode):
        while dr.hint(x < 3, mode=mode, label="count", max_iterations=1):
            x += 1
        return x

    assert list(f(on.Float(0, 2), "symbolic")) == [3, 3]
    assert launches.kernels == 1
    assert list(f(on.Float(0, 2), "evaluated")) == [3, 3]
    assert launches.kernels > 4
    assert list(f(on.Float(1), "scalar")) == [3]
    with pytest.raises(RuntimeError):
        f(on.Float(0, 2), "scalar")


def test_a_change_of_type_names_the_variable(on):
    @dr.syntax
    def f(x):
        total = on.Float(0)
        while dr.hint(total < x, label="summing"):
            total = on.Float64(total + 1)
        return total

    with pytest.raises(RuntimeError, match=r'"summing".*"total" is .*Float .*Float64'):
        f(on.Float(1, 2))


def test_a_missing_return_is_an_error(on):
    @dr.syntax
    def f(x):
        if x > 0:
            return x

    with pytest.raises(RuntimeError, match=r"return value.*NoneType"):
        f(on.Float(1, -1))


def test_tracebacks_show_the_users_lines(on):
    @dr.syntax
    def f(x):
        while x < 3:
            if x > 1:
                x += 1 // 0
        return x

    with pytest.raises(ZeroDivisionError) as caught:
        f(on.Float(0, 2))
    lines = [frame.line for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert lines[1:] == ["while x < 3:", "if x > 1:", "x += 1 // 0"]


def raises(x):
    if x < 0:
        raise ValueError("negative")


def yields(x):
    def items():
        if x > 0:
            yield x

    list(items())


def assigns_on_the_right(x):
    return x > 0 and (y := x) > 1 and y < 3


def counts_for_ever(x):
    for i in itertools.count():
        if x < i:
            break


def takes_back_a_jump(x):
    for _ in range(2):
        try:
            if x > 0:
                break
        finally:
            if x is None:
                continue  # noqa: B012


@pytest.mark.parametrize("f", [raises, yields, assigns_on_the_right, counts_for_ever, takes_back_a_jump])
def test_what_has_no_meaning_for_single_lanes_is_refused(f, monkeypatch):
    monkeypatch.setattr(runtime, "MAX_UNROLLED", 10)
    rewritten = dr.syntax(f, recursive=True)
    rewritten(2)
    with pytest.raises(RuntimeError, match="cannot depend on an array condition"):
        rewritten(dr.llvm.Float(1, 2))


def test_assert_checks_the_active_lanes(on):
    @dr.syntax
    def f(x):
        if x > 0:
            assert x > 1 and x < 9, "out of range"
        return x

    assert list(f(on.Int(-1, 2))) == [-1, 2]
    with pytest.raises(AssertionError, match="out of range"):
        f(1)
    with pytest.raises(AssertionError, match="out of range"):
        dr.eval(f(on.Int(1, 2)))


def test_an_exception_does_not_take_all_lanes_to_the_handler():
    @dr.syntax
    def f(x):
        try:
            if x > 0:
                x = {}["missing"]
        except KeyError:
            x = 0
        return x

    assert f(1) == 0
    with pytest.raises(RuntimeError, match="KeyError was raised under an array condition"):
        f(dr.llvm.Int(1, -1))


def test_bad_conditions_and_ranges_are_explained():
    @dr.syntax
    def f(x):
        if x > 0:
            for _ in range(x):
                pass

    with pytest.raises(TypeError, match=r"all\(\) or any\(\)"):
        f(dr.llvm.Array3i(1))
    with pytest.raises(TypeError, match="integer arrays"):
        f(dr.llvm.Float(1))


def test_code_that_every_lane_has_jumped_over_is_not_traced():
    @dr.syntax
    def add(n, is_done):
        total = 0
        for i in range(n):
            if n is not None:
                if i == 0:
                    continue
                if is_done:
                    return total + 10
                step = 1
            total += step
        return total

    for is_done in True, False:
        assert list(add(dr.llvm.Int(0, 1, 3), is_done)) == [add(n, is_done) for n in (0, 1, 3)]
