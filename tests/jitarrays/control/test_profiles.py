"""A warm call traces each body once, and its result never depends on earlier calls."""

import collections
import itertools

import pytest

import jitarrays as dr
from jitarrays.llvm.ad import Array2f, Float, Float64, Int, UInt32


def test_nested_bodies_are_traced_once_in_a_warm_call():
    trace_counts = collections.Counter()

    @dr.syntax
    def run(n, weight, bins):
        total, stack = 0.0, dr.alloc_local(Float, 4)
        for i in dr.hint(range(n), exclude=[trace_counts]):
            trace_counts["outer"] += 1
            if dr.hint(dr.gather(Float, bins, i) + stack[i] >= 0, exclude=[trace_counts]):
                for j in dr.hint(range(i + 1), exclude=[trace_counts]):
                    trace_counts["inner"] += 1
                    stack[j] += 1
                    dr.scatter_add(bins, weight, j)
                    total += weight * (i - j + 1)
        return total

    for _ in range(2):
        trace_counts.clear()
        weight, bins = Float(2), dr.zeros(Float, 3)
        dr.enable_grad(weight)
        total = run(UInt32(1, 3), weight, bins)
        dr.backward(total)
        assert (list(total), list(bins), list(weight.grad)) == ([2, 20], [8, 4, 2], [11])
    assert trace_counts == {"outer": 1, "inner": 1}


def test_an_explicit_body_is_traced_once_in_a_warm_call():
    def body(i, count, table):
        traces.append(None)
        dr.scatter(table, dr.gather(Float, table, 0) * 2, 0)
        return i + 1, count + 1, table

    for _ in range(2):
        traces = []
        _, count, table = dr.while_loop((UInt32(0), 0, Float(1, 5)), lambda i, *_: i < 3, body)
        assert (list(count), list(table)) == ([3], [8, 5])
    assert len(traces) == 1


def make_tracked(value):
    array = Float(value)
    dr.enable_grad(array)
    return array


def test_classes_and_gradient_flags_do_not_depend_on_earlier_calls():
    def accumulate(terms):
        return dr.while_loop((UInt32(0, 1), 0), lambda i, _: i < 2, lambda i, x: (i + 1, x + terms[0]))[1]

    cases = [
        *((cls(1), cls, False) for cls in (Float, Float64, Int, UInt32, Array2f)),
        *((1, Int, False), (1.0, Float, False), (make_tracked(1), Float, True)),
    ]
    for first, (term, cls, is_tracked) in itertools.product(cases, cases):
        accumulate([first[0]])
        result = accumulate([term])
        assert (type(result), dr.grad_enabled(result)) == (cls, is_tracked), (first, term)
        assert dr.allclose(result, cls(Int(2, 1)))


@pytest.mark.parametrize("order", [1, -1])
def test_targets_do_not_depend_on_earlier_calls(order):
    def run(index):
        tables = [Float(1, 1), Float(1, 1), Float(1, 1)]

        def body(i, total):
            total += dr.gather(Float, tables[0], 0) + 10 * dr.gather(Float, tables[1], 0)
            dr.scatter_add(tables[index], 1, 0)
            return i + 1, total

        return dr.while_loop((UInt32(0), Float(0)), lambda i, _: i < 2, body)[1][0], tables[index][0]

    for index, expected in [(0, 23), (1, 32), (2, 22), (2, 22), (0, 23)][::order]:
        assert run(index) == (expected, 3)


def test_changed_variables_do_not_depend_on_earlier_calls():
    @dr.syntax
    def run(n, x, index, rebinds):
        for _ in range(n):
            if rebinds:
                x = x + 1
                index += 1
            else:
                x += (1, 2)[index]
        return x

    for rebinds in (True, False, False, True):
        x = Float(0)
        assert list(run(Int(1, 2), x, 0, rebinds)) == [1, 2]
        assert list(x) == ([0] if rebinds else [1, 2])
