"""What a rewritten function keeps of the original, and where the decorator can be used."""

import asyncio
import contextlib
import functools
import inspect
import sys

import pytest

import jitarrays as dr

Float = dr.llvm.Float


def test_signature_defaults_and_attributes_survive():
    def f(x: Float, /, step=1, *rest, limit=3, **more) -> Float:
        """Text."""
        while x < limit:
            x += step
        return x

    f.tag = "mine"
    g = dr.syntax(f)
    assert (g.__name__, g.__qualname__, g.__doc__, g.tag) == ("f", f.__qualname__, "Text.", "mine")
    assert (inspect.signature(g), inspect.getsource(g)) == (inspect.signature(f), inspect.getsource(f))
    assert list(g(Float(0, 7))) == [3, 7]


def test_closure_cells_stay_live():
    @dr.syntax
    def f(x):
        nonlocal total
        while x < limit:
            x += 1
            total += x

    total, limit = 0, 2
    f(0)
    assert total == 3
    limit = 3
    f(Float(0, 2))
    assert list(total) == [9, 6]


def test_a_closure_sees_what_a_branch_assigned():
    @dr.syntax
    def f(x):
        y = 1

        def get():
            return y

        if x > 0:
            y = 2
        return get()

    assert list(f(Float(1, -1))) == [2, 1]


@dr.syntax
def nested_sum(x, depth):
    if depth == 0:
        return x
    return x + nested_sum(x, depth - 1) if x > 0 else x


def test_recursion():
    assert list(nested_sum(Float(1, -1), 2)) == [3, -1]


class Base:
    def step(self):
        return 2


class Walker(Base):
    def __init__(self):
        self.__position = Float(0, 3)

    @dr.syntax
    def walk(self):
        while self.__position < 3:
            __stride: int = super().step()
            self.__position += __stride
        return self.__position

    @dr.syntax
    @staticmethod
    def size(x):
        return x if x > 0 else -x

    @classmethod
    @dr.syntax
    def sign(cls, x):
        return 1 if x > 0 else -1


def test_methods_with_super_and_private_names():
    assert list(Walker().walk()) == [4, 3]
    assert (list(Walker().size(Float(1, -2))), list(Walker.sign(Float(1, -2)))) == ([1, 2], [1, -1])


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


def test_stacked_decorators_apply_once_in_any_order():
    @doubled
    @dr.syntax
    @doubled
    @dr.syntax()
    def twice(x):
        return x if x > 0 else 0

    @dr.syntax
    @doubled
    @doubled
    def outermost(x):
        return x if x > 0 else 0

    assert list(twice(Float(1, -1))) == list(outermost(Float(1, -1))) == [4, 0]
    with pytest.raises(TypeError, match="under all other decorators"):
        dr.syntax(functools.cache(doubled))


def test_nested_functions_are_rewritten_on_request():
    def outer(x):
        @dr.syntax
        def decorated(x):
            return x if x > 0 else 0

        def plain(x):
            return x if x < 2 else 2

        return plain(decorated(x))

    assert list(dr.syntax(recursive=True)(outer)(Float(-1, 1, 3))) == [0, 1, 2]
    with pytest.raises(RuntimeError, match="syntax"):
        dr.syntax(outer)(Float(-1, 1, 3))


def test_in_a_notebook_cell():
    shell = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    scope = {"dr": dr}
    cell = "%precision 3\n@dr.syntax\ndef f(x):\n    while x > 1:\n        x /= 2\n    return x\n"
    main = sys.modules["__main__"]
    try:
        shell(user_ns=scope).run_cell(cell).raise_error()
    finally:
        sys.modules["__main__"] = main
    assert list(scope["f"](Float(1, 3))) == [1, 0.75]


def test_without_source_text_the_error_names_the_way_round():
    scope = {}
    exec("def f(x):\n    return x", scope)
    for function in (scope["f"], lambda x: x):
        with pytest.raises(RuntimeError, match=r"source.*while_loop"):
            dr.syntax(function)


def test_the_result_can_be_printed(capsys):
    @dr.syntax(print_code=True, print_ast=True)
    def f(x):
        while x > 1:
            if x > 5:
                break

    assert {"FunctionDef(", "nonlocal"} <= set(capsys.readouterr().out.split())


class Logged:
    def __init__(self, log, value):
        self.log, self.value = log, value

    def __bool__(self):
        self.log.append(f"bool {self.value}")
        return bool(self.value)

    def __lt__(self, other):
        self.log.append(f"{self.value} < {other.value}")
        return self.value < other.value


def short_circuits(log):
    no, yes, big = (Logged(log, value) for value in (0, 1, 2))
    if (no and yes) or not (yes or no):
        log.append("wrong")
    log.append([(no or yes).value, (yes and no).value, (yes if no else big).value])
    return no < Logged(log, 1) < big < no < Logged(log, 9), big < no < log.append("never")


def unbound(log):
    if not log:
        x = 1
    del x
    return log is None or x  # noqa: F821


def scopes(log):
    import math as m

    total = sum(y for x in range(5) if (y := x * x) > 3 and x < 4 or not x)  # noqa: RUF021
    pairs = {k: [v or None for v in range(k)] for k in ((1, 2) if log else (2, 3))}

    class Inner:
        value = total if total else 0

    match pairs:
        case {2: [first, *others]} if not first:
            log.append(others)
    return y, total, pairs, Inner.value, m.floor(1.5), (lambda a=0 or 4: 1 < a < 5)()  # noqa: SIM222


def exceptions(log):
    for i in range(4):
        try:
            with contextlib.suppress(KeyError):
                if i == 0:
                    raise KeyError
                if i == 1:
                    continue
            1 / (i - 2)
        except ZeroDivisionError as error:
            log.append(type(error))
        else:
            if i == 3:
                return "late"
        finally:
            log.append(i)


def generators(log):
    def source():
        try:
            yield from range(9)
        finally:
            log.append("closed")

    def echo():
        for i in source():
            if (yield i) and (yield "again"):
                break
        log.append("after")
        return "end"

    running = echo()
    log += [next(running), running.send(0), running.send(1)]
    running.send(1)


def coroutines(log):
    async def numbers():
        for i in range(5):
            if i == 4:
                return
            yield i

    async def total():
        result = 0
        async for i in numbers():
            if i == 1 or await asyncio.sleep(0, i == 2):
                continue
            result += i
        return result

    return asyncio.run(total())


def other_names(log):
    def range(n):
        return [n]

    def hint(x, y):
        return x

    for i in range(7):
        if hint(i, y=0):
            log.append(i)


@pytest.mark.parametrize(
    "function", [short_circuits, unbound, scopes, exceptions, generators, coroutines, other_names]
)
def test_with_python_values_it_is_ordinary_python(function):
    def outcome(function):
        log = []
        try:
            return function(log), log
        except (NameError, StopIteration) as error:
            return repr(error), log

    assert outcome(dr.syntax(function, recursive=True)) == outcome(function)


def test_tests_on_bools_call_nothing():
    @dr.syntax
    def f(n):
        while n > 0:
            n -= 1
            if n == 50 or 60 < n < 70:
                continue
        return 1 if n == 0 else 2

    events = []
    sys.setprofile(lambda frame, event, _: events.append(frame.f_code.co_name) if event == "call" else None)
    try:
        f(100)
    finally:
        sys.setprofile(None)
    # Once for each call of `f`.
    assert events == [
        "f",
        "are_doubles",
        "__init__",
        "__enter__",
        "export_result",
        "convert_to_array",
        "__exit__",
    ]
