"""In-place changes that Python would apply to two names in some lanes raise; others do not."""

import pytest

import jitarrays as dr
from jitarrays.llvm import Float, Int

ALIAS_ERROR = "in some lanes only"


def double(x):
    x *= 2


@dr.syntax
def break_in_symbolic_loop(n, x, y, finish):
    for i in range(n):
        if i == 1:
            y = x
            break
        double(x)
    finish(x)
    return y


@dr.syntax
def break_in_evaluated_loop(n, x, y, finish):
    for i in dr.hint(range(n), mode="evaluated"):
        if i == 1:
            y = x
            break
        double(x)
    finish(x)
    return y


@dr.syntax
def break_in_unrolled_loop(n, x, y, finish):
    for i in range(3):
        if (i == 1) & (i < n):
            y = x
            break
        for _ in range(2):
            if i >= n:
                break
        if i < n:
            double(x)
    finish(x)
    return y


@pytest.mark.parametrize(
    "function", [break_in_symbolic_loop, break_in_evaluated_loop, break_in_unrolled_loop]
)
def test_lanes_that_break_see_only_the_changes_after_the_loop(function):
    assert function(Int(1, 3), Float(1, 1), Float(7, 7), lambda x: None).tolist() == [7, 2]
    with pytest.raises(RuntimeError, match=ALIAS_ERROR):
        function(Int(1, 3), Float(1, 1), Float(7, 7), double)


def test_lanes_that_break_with_a_container():
    @dr.syntax
    def choose(n, first, chosen, finish):
        for i in range(n):
            if i == 1:
                chosen = first
                break
            double(first["x"])
        finish(first["x"])
        return chosen["x"]

    assert choose(Int(1, 3), {"x": Float(1, 1)}, {"x": Float(7, 7)}, lambda x: None).tolist() == [7, 2]
    with pytest.raises(RuntimeError, match=ALIAS_ERROR):
        choose(Int(1, 3), {"x": Float(1, 1)}, {"x": Float(7, 7)}, double)


def test_lanes_that_continue_see_the_changes_of_later_iterations():
    @dr.syntax
    def skip(n, x, y):
        for i in range(n):
            if i == 0:
                y = x
                continue
            double(x)
        return y

    with pytest.raises(RuntimeError, match=ALIAS_ERROR):
        skip(Int(0, 3), Float(1, 1), Float(7, 7))


def test_only_lanes_that_have_not_returned_see_later_changes():
    @dr.syntax
    def choose(n, x, y, is_assigned):
        if n == 0:
            return x
        elif is_assigned and n == 1:
            y = x
        double(x)
        return y

    assert choose(Int(0, 1, 2), Float(1, 1, 1), Float(7), False).tolist() == [1, 7, 7]
    with pytest.raises(RuntimeError, match=ALIAS_ERROR):
        choose(Int(0, 1, 2), Float(1, 1, 1), Float(7), True)


@pytest.mark.parametrize("changed_index", [0, 15, 29])
def test_each_of_many_assigned_arrays_is_monitored(changed_index):
    @dr.syntax
    def choose(n, candidates, finish):
        best = Float(-1)
        for index, candidate in enumerate(candidates):
            if n == index:
                best = candidate
        finish(candidates[changed_index])
        return best

    assert choose(Int(0, 29), [Float(i) for i in range(30)], lambda x: None).tolist() == [0, 29]
    with pytest.raises(RuntimeError, match=ALIAS_ERROR):
        choose(Int(0, 29), [Float(i) for i in range(30)], double)


@dr.syntax
def share_in_branch(n, x, y, finish):
    if n > 0:
        x = y = x + 1
    finish(x)
    return y


@dr.syntax
def share_in_loop(n, x, y, finish):
    for _ in range(n):
        x = y = x + 1
    finish(x)
    return y


@dr.syntax
def share_before_break(n, x, y, finish):
    for i in range(n):
        x = x + 1
        if i == 0:
            y = x
            break
    finish(x)
    return y


@pytest.mark.parametrize("function", [share_in_branch, share_in_loop, share_before_break])
def test_two_names_for_an_array_that_a_body_makes(function):
    assert function(Int(0, 1), Float(1, 1), Float(7, 7), lambda x: None).tolist() == [7, 2]
    with pytest.raises(RuntimeError, match=ALIAS_ERROR):
        function(Int(0, 1), Float(1, 1), Float(7, 7), double)


def test_two_names_for_a_new_array_are_numbers_to_augmented_assignment():
    @dr.syntax
    def advance(n, x, y):
        for _ in range(n):
            x = x + 1
            y = x
        x += 10
        return x, y

    assert [x.tolist() for x in advance(Int(0, 1), Float(1, 1), Float(7, 7))] == [[11, 12], [7, 2]]
