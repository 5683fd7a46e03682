"""Random programs, run once on arrays and once for each lane as ordinary Python.

JITARRAYS_SYNTAX_EXAMPLES sets how many.
"""

import itertools
import linecache
import os
import textwrap
from types import SimpleNamespace

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import jitarrays as dr

EXAMPLES = int(os.environ.get("JITARRAYS_SYNTAX_EXAMPLES", "25"))
LANES = np.array([[0, 1, 2, 3, 5, 8, 13], [4, 0, 7, 1, 1, 6, 2]])
TABLE = [3, 1, 4, 1, 5]

PROGRAM = """\
def program(a, b, box, items, lookup, count):
    c, ticks, pair = 2, 0, [1, b + 1]
    def tick():
        nonlocal ticks
        ticks += 1
        return ticks % 3
    try:
{body}
    finally:
        items["ticks"] = ticks
    return (a + 3 * b + 5 * c + 7 * pair[0] + 11 * pair[1]) % 1000
"""
PLACES = ["a", "b", "c", "box.value", "items['key']", "pair[0]", "pair[1]"]


class Writer:
    """Draws the text of a program that ends, and whose numbers stay small.

    `names` are the further variables that may be read: those that are surely bound, unless `careless`.
    """

    def __init__(self, random, careless):
        self.random, self.careless, self.numbers = random, careless, itertools.count()

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def number(self, names, depth=2):
        if depth == 0:
            return self.pick(*PLACES, *names, *names, "a", "b", "1", "3", *["t", "u"] * self.careless)
        x, y = self.number(names, depth - 1), self.number(names, self.random.randrange(depth))
        return self.pick(
            *(x, x, f"({x} + {y})", f"({x} - {y})", f"({x} * {y} % 11)", f"({x} // 2)", f"({x} + tick())"),
            *(f"({x} or {y})", f"({x} and {y})", f"(lookup(a) if 0 <= a < 5 else {y})"),
            lambda: f"({x} if {self.test(names, depth - 1)} else {y})",
            f"sum(({x} if z else 1) for z in (0, a))",
        )

    def test(self, names, depth=2):
        x, y = (self.number(names, min(depth, 1)) for _ in range(2))
        simple = [f"{x} < {y}", f"{x} % 2 == 0", f"{x} > 3", f"{x} % 3", "c > 1", f"1 < {x} <= {y}"]
        if depth == 0:
            return self.pick(*simple)
        p, q = (self.test(names, depth - 1) for _ in range(2))
        return self.pick(
            *simple,
            *(f"({p} and {q})", f"({p} or {q})", f"(not {p})"),
            *("(0 <= b < 5 and lookup(b) > 2)", f"{x} < {y} < tick() + 2"),
        )

    def block(self, names, depth, in_loop):
        names = list(names)
        lines = [self.statement(names, depth, in_loop) for _ in range(self.random.randint(1, 3))]
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, names, depth, in_loop):
        def block(*more, in_loop=in_loop):
            return self.block([*names, *more], depth - 1, in_loop)

        def temporary():
            name, value = self.pick("t", "u"), self.number(names)
            names.append(name)
            return f"{name} = {value} % 13"

        def jump():
            word = self.pick(f"return {self.number(names)} + 0", *["break", "continue"] * 2 * in_loop)
            return self.pick(*[f"if {self.test(names)}:\n    {word}"] * 5, word)

        def branch():
            rest = self.pick(
                "", lambda: f"\nelse:\n{block()}", lambda: f"\nelif {self.test(names)}:\n{block()}"
            )
            return f"if {self.test(names)}:\n{block()}{rest}"

        def loop():
            i = f"i{next(self.numbers)}"
            bound = f"{self.number(names, 1)} % 4"
            header = self.pick(
                f"{i} = 0\nwhile {i} < {bound} and {self.test(names, 1)}:\n    {i} += 1",
                f"{i} = 0\nwhile ({i} := {i} + 1) < {bound}:",
                f"{i} = 0\nwhile True:\n    {i} += 1\n    if {i} > {bound}:\n        break",
                *(
                    f"for {i} in range({bound}):",
                    f"for {i} in range({bound}, -1, -2):",
                    f"for {i} in (2, 5):",
                ),
            )
            rest = self.pick("", "", lambda: f"\nelse:\n{block()}")
            return f"{header}\n{block(i, in_loop=True)}{rest}"

        simple = [
            lambda: f"{self.pick(*PLACES)} = {self.number(names)} % 17",
            lambda: f"{self.pick(*PLACES)} += {self.number(names)} % 5",
            lambda: f"count({self.number(names)} % 5)",
            *(temporary, jump, *["del t"] * self.careless),
        ]
        compound = [branch, branch, branch, loop, loop, loop]
        compound.append(lambda: f"try:\n{block()}\nfinally:\n    box.value += 1")
        if self.careless:
            compound.append(lambda: f"try:\n{block()}\nexcept NameError:\n{block()}\nelse:\n{block()}")
            compound.append(lambda: f"try:\n{block()}\nfinally:\n{block()}")
        return self.pick(*simple, *compound * (depth > 0))


def compiled(random, careless=False):
    """A random function, with its source where a notebook would keep it."""
    source = PROGRAM.format(body=textwrap.indent(Writer(random, careless).block([], 3, False), "    "))
    name, scope = f"<program {hash(source)}>", {}
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    exec(compile(source, name, "exec"), scope)
    return scope["program"], source


def run_on_numbers(program, a, b):
    box, items, counts = SimpleNamespace(value=1), {"key": a + 2, "ticks": 0}, [0] * 5

    def count(position):
        counts[position] += 1

    try:
        result = program(a, b, box, items, TABLE.__getitem__, count)
    except NameError:
        result = NameError
    return [result, box.value, *items.values()], counts


def run_on_arrays(program, on):
    a, b = map(on.Int, LANES)
    box, items, counts, table = (
        SimpleNamespace(value=1),
        {"key": a + 2, "ticks": 0},
        dr.zeros(on.Int, 5),
        on.Int(TABLE),
    )
    ones = dr.ones(on.Int, len(a))
    result = program(
        a, b, box, items, lambda i: dr.gather(on.Int, table, i), lambda i: dr.scatter_add(counts, ones, i)
    )
    results = [value * ones for value in (result, box.value, *items.values())]
    dr.eval(results, counts)
    return np.array(results).T.tolist(), list(counts)


def many(examples):
    return settings(
        max_examples=examples, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )


# Hypothesis picks only a seed: its own choices favour programs too small to be of interest.
programs = given(random=st.randoms(use_true_random=True))


def compare_lanes(random, on):
    program, source = compiled(random)
    results, counts = zip(*(run_on_numbers(program, a, b) for a, b in LANES.T.tolist()), strict=True)
    with dr.scoped_set_flag(dr.JitFlag.SymbolicLoops, random.random() < 0.8):
        found = run_on_arrays(dr.syntax(program), on)
    assert found == (list(results), np.sum(counts, axis=0).tolist()), source


@seed(1)
@many(EXAMPLES)
@programs
def test_each_lane_does_what_python_does(random):
    compare_lanes(random, dr.llvm)


@seed(3)
@many(3)
@programs
def test_a_few_on_each_backend(on, random):
    compare_lanes(random, on)


@seed(2)
@many(EXAMPLES)
@programs
def test_on_numbers_the_rewritten_function_is_the_same_function(random):
    program, source = compiled(random, careless=True)
    rewritten = dr.syntax(program)
    for a, b in LANES.T.tolist():
        assert run_on_numbers(rewritten, a, b) == run_on_numbers(program, a, b), source
