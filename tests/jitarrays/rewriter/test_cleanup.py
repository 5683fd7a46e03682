"""Returning from some lanes within a `with` or `try` statement."""

from contextlib import ExitStack

import pytest

import jitarrays as dr
from jitarrays.llvm import Float


@dr.syntax
def return_before_finally(x, changed):
    try:
        if x > 0:
            return [x]
    finally:
        changed += 1
    return [x * 10]


@dr.syntax
def return_before_exit(x, changed):
    with ExitStack() as stack:
        stack.callback(changed.__iadd__, 1)
        if x > 0:
            return [x]
    return [x * 10]


@pytest.mark.parametrize("function", [return_before_finally, return_before_exit])
def test_cleanup_may_change_only_what_was_not_returned(function):
    x, counter = Float(-1, 2), Float(0, 0)
    assert function(x, counter)[0].tolist() == [-10, 2]
    assert counter.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="returned in some lanes only"):
        function(x, x)
