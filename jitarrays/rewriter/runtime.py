"""What rewritten functions call. A *truth* is True, False or a JIT mask."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import length_hint, or_
from typing import Any, NoReturn

from jitarrays.arrays.base import PYTHON_TYPES, ArrayBase, Flat, class_of
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.operators import is_mask, where
from jitarrays.arrays.promotion import category, promote
from jitarrays.control.messages import assert_true, raise_where
from jitarrays.control.numbers import (
    LaneNumber,
    are_doubles,
    convert_to_array,
    evaluate_operand,
    get_number_class,
)
from jitarrays.rewriter.aliases import AliasMonitor
from jitarrays.rewriter.locations import Body, StatementOptions
from jitarrays.rewriter.state import record_choice, run_branch, run_loop, select_values
from jitarrays.tracing.objects import UNDEFINED
from jitarrays.tracing.regions import open_regions
from jitarrays.tracing.sites import format_user_line

__all__ = ["UNDEFINED", "AliasMonitor", "StatementOptions", "are_doubles"]

MAX_UNROLLED = 1000  # items of an iterator that may be endless

iterate = iter


class UnboundLaneError(UnboundLocalError, RuntimeError):
    """Some lanes read a variable that only others have assigned."""


def is_array(value: Any) -> bool:
    """Whether `value` has lanes."""
    return isinstance(value, ArrayBase) and value.descriptor.is_jit


def truth(value: Any) -> Any:
    """`bool(value)`, lane by lane."""
    if not is_array(value):
        return bool(value)
    if value.descriptor.shape:
        raise OperandError(
            f"@syntax: a {get_type_name(type(value))} cannot be a condition, as it has several elements in "
            "each lane. Reduce it with all() or any()."
        )
    return value if is_mask(value) else value != 0


def in_mode(condition: Any, mode: str | None) -> Any:
    """A truth, under `hint(mode=...)`."""
    return bool(condition) if mode == "scalar" else condition


def negation(condition: Any) -> Any:
    """`not condition`, for a truth."""
    return False if condition is True else True if condition is False else ~condition


def is_identical(a: Any, b: Any) -> Any:
    """`a is b`, where a number that differs between lanes is the same as an equal one of its type."""
    number, other = (a, b) if isinstance(a, LaneNumber) else (b, a)
    if isinstance(number, LaneNumber) and isinstance(other, int):
        return isinstance(other, bool) == is_mask(number) and number == other
    return a is b


def get_type(function: Any, value: Any) -> Any:
    """`function(value)` in a comparison. To `type`, a `LaneNumber` has its Python type."""
    is_number = function is type and isinstance(value, LaneNumber)
    return PYTHON_TYPES[value.dtype.kind] if is_number else function(value)


def is_instance(function: Any, value: Any, classes: Any) -> Any:
    """`function(value, classes)`. To `isinstance`, a `LaneNumber` has its Python type too."""
    if function is isinstance and isinstance(value, LaneNumber):
        return isinstance(value, classes) or isinstance(get_type(type, value)(), classes)
    return function(value, classes)


def get_item(method: Any, key: Any, *defaults: Any) -> Any:
    """`method(key, *defaults)`, where the method is called `get`. A mapping would never find an array."""
    mapping = getattr(method, "__self__", None)
    if is_array(key) and isinstance(mapping, Mapping) and any(category(type(x)) for x in mapping):
        raise OperandError("@syntax: an array cannot be a key of a mapping. Use gather() or switch().")
    return method(key, *defaults)


def check_subject[Value](subject: Value, has_bool_pattern: bool) -> Value:
    """The `subject` of a `match` with class patterns, or with `True` or `False`, which test identities."""
    for value in subject if isinstance(subject, (tuple, list)) else (subject,):
        if isinstance(value, LaneNumber) or (has_bool_pattern and is_array(value) and is_mask(value)):
            refuse("The subject of 'match'")
    return subject


def is_member(item: Any, collection: Any) -> Any:
    """`item in collection`, lane by lane if `item` is a flat array and `collection` holds numbers."""
    is_lanewise = isinstance(item, Flat) and isinstance(collection, (tuple, list, set, frozenset, dict))
    if is_lanewise and collection and all(category(type(x)) for x in collection):
        return reduce(or_, [item == x for x in collection])
    return item in collection


def choice(
    condition: Any,
    a: Body,
    b: Body,
    harmless: bool,
    is_double: bool | None = None,
    aliases: AliasMonitor | None = None,
) -> Any:
    """`a() if condition else b()`. Unless they are `harmless`, each runs on its own lanes only."""
    if condition is True or condition is False:
        return a() if condition else b()
    options = StatementOptions(
        live=None, live_after=None, is_double=is_double, aliases=aliases or AliasMonitor()
    )
    if not harmless:
        return run_branch(condition, a, b, options)
    first, second = evaluate_operand(condition, True, a), evaluate_operand(condition, False, b)
    is_number = [isinstance(x, LaneNumber) or bool(category(type(x))) for x in (first, second)]
    if not all(is_number) and all(isinstance(x, ArrayBase) or category(type(x)) for x in (first, second)):
        return record_choice(where(condition, first, second), (first, second), options)
    return select_values(condition, first, second, options)


def both(left: Any, right: Body, harmless: bool) -> Any:
    """`left and right()`."""
    if not is_array(left):
        return left and right()
    return _combined(left, right, harmless, is_and=True)


def either(left: Any, right: Body, harmless: bool) -> Any:
    """`left or right()`."""
    if not is_array(left):
        return left or right()
    return _combined(left, right, harmless, is_and=False)


def _combined(left: Any, right: Body, harmless: bool, is_and: bool) -> Any:
    condition = truth(left)
    if harmless and is_mask(left) and is_mask(value := evaluate_operand(left, is_and, right)):
        return left & value if is_and else left | value
    return choice(condition if is_and else ~condition, right, lambda: left, harmless)


def branch(condition: Any, on_true: Body, on_false: Body, options: StatementOptions) -> None:
    """An `if` statement."""
    if condition is True or condition is False:
        on_true() if condition else on_false()
    else:
        run_branch(condition, on_true, on_false, options)


def repeat(
    condition: Any, test: Body, body: Body, looping: Body, harmless: bool, options: StatementOptions
) -> None:
    """A `while` loop, from just after its test gave `condition`. `looping()` is false where it was left."""
    if looping() is not True:  # the test was not made
        condition = both(looping(), test, harmless)
    while condition is True:
        body()
        condition = both(looping(), test, harmless)
    if condition is False:
        return

    def step(_: None) -> tuple[Any, None]:
        body()
        return both(looping(), test, harmless), None

    run_loop(condition, None, step, [body, test], options)


@dataclass
class Range:
    """A `range` that differs from lane to lane. To Python's own `for` it is empty."""

    start: Any
    stop: Any
    step: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def includes(self, index: Any) -> Any:
        """Whether `index` has not yet reached the end."""
        return _precedes(index, self.stop, self.step)


def _precedes(a: Any, b: Any, step: Any) -> Any:
    if is_array(step):
        return (step > 0) & (a < b) | (step < 0) & (a > b)
    return a < b if step > 0 else a > b


def count(function: Any, *arguments: Any) -> Any:
    """The iterator of `function(*arguments)`, where the function goes by the name of `range`."""
    if function is not range or not any(map(is_array, arguments)):
        return iter(function(*arguments))
    range(*(1 if is_array(argument) else argument for argument in arguments))  # Python's own checks
    descriptor = promote(arguments)
    if not descriptor.is_leaf or not descriptor.dtype.is_integer:
        raise OperandError(
            f"range() takes flat integer arrays, not a {descriptor.name}. Cast it, as in Int(x)."
        )
    cls = class_of(descriptor)
    start, stop, step = (*((0, *arguments) if len(arguments) == 1 else arguments), 1)[:3]
    return Range(cls(start), cls(stop), cls(step) if is_array(step) else step)


def each(items: Any, body: Body, looping: Body, options: StatementOptions) -> None:
    """A `for` loop over what is left of an iterator."""
    if isinstance(items, Range):
        _each_in_range(items, body, looping, options)
        return
    unrolled = 0
    while looping() is not False and (item := next(items, UNDEFINED)) is not UNDEFINED:
        if looping() is True:
            body(item)
            continue
        unrolled += not length_hint(items)
        if unrolled > MAX_UNROLLED:
            refuse(f"The end of a 'for' loop over more than {MAX_UNROLLED} items of a {type(items).__name__}")
        run_branch(looping(), partial(body, item), lambda: None, replace(options, mode=None))


def _each_in_range(items: Range, body: Body, looping: Body, options: StatementOptions) -> None:
    def step(index: Any) -> tuple[Any, Any]:
        body(number_class.of(index.node))
        next_index = index + items.step
        active = items.includes(next_index)
        if is_array(items.step) or abs(items.step) != 1:  # it could jump over the end, and wrap round
            active &= _precedes(index, next_index, items.step)
        return active & looping(), next_index

    start = items.start  # an unsigned range has the modular arithmetic of its class
    number_class = get_number_class(
        class_of(start.descriptor), bool(options.is_double), start.dtype.kind == "i"
    )
    run_loop(items.includes(start), start, step, [body], options)


def holds(condition: Any, message: Body) -> bool:
    """The test of an `assert`. That of a mask is left to the kernel."""
    if condition is True or condition is False:
        return condition
    assert_true(condition, "{}", message())
    return True


def returned(result: Any) -> Any:
    """The value of a function whose lanes have returned one by one."""
    return None if result is UNDEFINED else export_result(result)


def export_result(result: Any) -> Any:
    """The value of a `return`. Outside of all bodies, the numbers in it become ordinary arrays."""
    if not open_regions():
        for value in result if isinstance(result, tuple) else (result,):
            convert_to_array(value)
    return result


def require_bound[Value](value: Value, is_bound: Any, name: str) -> Value:
    """The `value` of the variable `name`, which the active lanes read. `is_bound` is a truth."""
    if is_bound is not True:
        message = (
            f"@syntax: '{name}' is read in lanes that have not assigned it (at {format_user_line()}). "
            "Give it a value before the branch or loop."
        )
        raise_where(negation(is_bound), UnboundLaneError(message))
    return value


def refuse(what: str) -> NoReturn:
    """Say that a construct has no meaning for single lanes."""
    raise RuntimeError(
        f"@syntax: {what} cannot depend on an array condition. Move it out of the branch or loop, or make "
        "the condition a Python bool."
    )
