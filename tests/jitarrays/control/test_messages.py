"""Prints, format strings and assertions."""

import io
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import jitarrays as dr


def test_format(on):
    x, v = on.Float(1, 2.5), on.Array2i([1, 2], [3, 4])
    assert dr.format(x) == "[1, 2.5]"
    assert dr.format("{} {{}} {y=} {0:.2f} {s!r}", x, y=7, s="a") == "[1, 2.5] {} y=7 [1.00, 2.50] 'a'"
    assert dr.format("v = {}", v) == "v = [[1, 3],\n     [2, 4]]"
    assert dr.format(dr.arange(on.Int, 100), limit=5) == "[0, 1, 2, .. 94 skipped .., 97, 98, 99]"
    assert dr.format("{}", "{}") == "{}"
    with pytest.raises(RuntimeError, match=r"no argument for the field \{z\}"):
        dr.format("{z}", x)


def test_format_containers():
    @dataclass
    class Ray:
        t: object

    text = dr.format({"a": Ray(dr.llvm.Float(1)), "b": ("s", [])})
    assert text == "{\n  'a': Ray[\n    t=[1]\n  ],\n  'b': (\n    's',\n    []\n  )\n}"


def test_print_shows_the_active_lanes(on, capsys):
    x, file = on.Float(1, 2, 3), io.StringIO()
    dr.print("{thread_id}: {} {}", x, on.Int(7), active=x != 2)
    dr.print(x, active=x > 5)
    dr.print("never", active=False)
    dr.print("plain", end="!", file=file)
    dr.print(on.TensorXi([[1], [2]]))
    assert (capsys.readouterr().out, file.getvalue()) == ("[0, 2]: [1, 3] [7, 7]\n[[1],\n [2]]\n", "plain!")


def test_a_delayed_print_shows_the_values_of_its_time(on, capsys):
    x = on.Float(1, 2)
    dr.print(x, mode="symbolic")
    x += 1
    assert capsys.readouterr().out == ""
    dr.eval()
    assert (capsys.readouterr().out, list(x)) == ("[1, 2]\n", [2, 3])


def test_prints_in_loops_and_branches_appear_once_and_in_order(on, capsys, launches):
    @dr.syntax
    def f(x):
        steps = 0
        while x < 4:
            dr.print("{thread_id} {x=} {}", steps, x=x)
            if x == 2:
                dr.print("two in {thread_id} of {}", on.Int(7, 8))
            dr.print("never", active=x > 9)
            x, steps = x + 1, steps + 1
        if steps > 1:
            dr.print("long: {}", {"steps": steps})
        return x

    x = f(on.Float(1, 9, 3))
    assert capsys.readouterr().out == ""
    assert list(x) == [4, 9, 4]
    lines = [
        "[0, 0, 0, 2] x=[1, 2, 3, 3] [0, 1, 2, 0]",
        "two in [0] of [7, 8]",
        "long: {",
        "  'steps': [3]",
        "}",
    ]
    assert capsys.readouterr().out.splitlines() == lines
    assert launches.kernels == 1


def count_to(limit, x, action, **options):
    def body(x):
        action(x)
        return (x + 1,)

    return dr.while_loop((x,), lambda x: x < limit, body, **options)[0]


def test_a_loop_prints_although_its_results_are_unused(on, capsys):
    count_to(50, on.Int(0), lambda x: (dr.print(x, limit=3), dr.eval(on.Int(1, 2) + 1)))
    with pytest.warns(RuntimeWarning, match="test_messages.py.* 3 of 50"):
        dr.eval()
    assert capsys.readouterr().out == "[0, 1, 2]\n"


def test_nested_loops_print_once_however_often_they_are_traced(on, capsys):
    @dr.syntax
    def f(n):
        total = 0
        for i in range(n):
            for j in range(i):
                dr.print("{} {}", i + 0 * n, j)
                dr.print("text")
                total += j

    f(on.Int(3, 2))
    dr.eval()
    assert capsys.readouterr().out == "[1, 2, 2, 1] [0, 0, 1, 0]\ntext\n"


def test_an_evaluated_loop_prints_at_each_step(on, capsys):
    count_to(2, on.Int(0, 1), dr.print, mode="evaluated")
    assert capsys.readouterr().out == "[0, 1]\n[1]\n"


def test_an_exception_leaves_nothing_to_print(on, capsys):
    def fail(x):
        dr.print(x)
        count_to(9, x, dr.print)
        raise KeyError

    x = on.Int(0, 1)
    with pytest.raises(KeyError):
        count_to(2, x, fail)
    with pytest.raises(KeyError):
        dr.if_stmt((x,), x > 0, fail, fail)
    dr.eval()
    assert capsys.readouterr().out == ""


def test_assertions(on):
    x = on.Float(1, 2, 3)
    dr.assert_true(x > 0)
    dr.assert_false(on.Array2f(x) > 5)
    dr.assert_equal(x, x + 0)
    dr.assert_true([1])
    with pytest.raises(AssertionError, match=r"failure: x is \[3\]\n.*test_messages.py"):
        dr.assert_true(on.Array2f(0, x) < 3, "x is {}", x)
    with pytest.raises(AssertionError, match=r"\[2\] != \[5\]"):
        dr.assert_equal(x, on.Float(1, 5, 3))
    with pytest.raises(AssertionError, match="failure!"):
        dr.assert_false(True)


def test_assertions_in_bodies_concern_only_their_lanes(on):
    @dr.syntax
    def f(x):
        while x < 5:
            dr.assert_true(x < 5)
            if x == 1:
                dr.assert_true(False, "lane {thread_id}")
            x += 2
        return x

    assert list(f(on.Int(0, 3, 9))) == [6, 5, 9]
    result = f(on.Int(0, -1, 9))
    with pytest.raises(AssertionError, match=r"lane \[1\]"):
        dr.eval(result)
    assert list(result) == [6, 5, 9]


def test_assertions_look_into_sequences_and_numpy_arrays():
    mask = dr.llvm.Bool(True, False)
    dr.assert_true([True, mask | True, np.ones(2, bool)])
    dr.assert_false([False, np.zeros(2)])
    dr.assert_equal(np.arange(3), np.arange(3))
    for mixed in ([True, False], (True, mask), np.array([True, False])):
        for check in (dr.assert_true, dr.assert_false):
            with pytest.raises(AssertionError):
                check(mixed)


def test_print_writes_once():
    writes = []
    dr.print("x={}", dr.llvm.Int(1, 2), file=SimpleNamespace(write=writes.append))
    assert writes == ["x=[1, 2]\n"]
