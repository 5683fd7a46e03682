"""Arrays that stand for Python numbers which have come to differ between lanes."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from typing import Any, ClassVar

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT32
from codegen.ir.errors import CheckFailure
from codegen.ir.ops import SELECT, cast
from codegen.runtime import faults
from jitarrays.arrays.base import ArrayBase, class_of, get_retyped_class
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category
from jitarrays.arrays.selection import Selection
from jitarrays.tracing import sites
from jitarrays.tracing.regions import get_active_mask, get_innermost_loop

_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_OTHER_OPERATORS = ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert")
# The operators that can overflow, as functions of float64 values.
_UNBOUNDED_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "pow": operator.pow,
    "lshift": lambda value, shift: value * 2.0**shift,
}


# The conditions of the enclosing expressions, each with the value for which the current operand is used.
_conditions: ContextVar[tuple[tuple[Any, bool], ...]] = ContextVar("conditions", default=())


class IntegerOverflow(CheckFailure, OverflowError, RuntimeError):
    """A Python int that differs between lanes does not fit its dtype."""


class LaneNumber:
    """Mixin of such arrays. Like numbers they are immutable under `+=`, so other names never see a change.

    Operators on nothing but numbers give another one.
    """

    __slots__ = ()

    is_double: ClassVar[bool]  # whether integers meet Python floats in float64
    is_exact: ClassVar[bool]  # whether Python has a number in every lane, which as an int never wraps


def evaluate_operand[Result](condition: Any, expected: bool, operand: Callable[[], Result]) -> Result:
    """`operand()` in all lanes. An overflow counts only where the mask `condition` equals `expected`."""
    token = _conditions.set((*_conditions.get(), (condition, expected)))
    try:
        return operand()
    finally:
        _conditions.reset(token)


def _check_overflow(result: Any, name: str, number: Any, other: Any) -> None:
    """Make `result` of the integer operator `name` raise, when it is evaluated, if it has wrapped."""
    is_reflected = name not in _UNBOUNDED_OPERATORS
    function = _UNBOUNDED_OPERATORS.get(name[is_reflected:])
    is_counter = name in ("add", "radd", "sub") and not isinstance(other, ArrayBase) and abs(other) <= 1
    if function is None or (is_counter and result.dtype.kind == "i"):  # a counter needs billions of steps
        return
    operands = [get_retyped_class(x, FLOAT64)(x) if isinstance(x, ArrayBase) else x for x in (number, other)]
    unbounded = function(*(operands[::-1] if is_reflected else operands))
    has_wrapped = abs(unbounded - get_retyped_class(result, FLOAT64)(result)) > 2.0 ** (result.dtype.bits - 1)
    if function is operator.pow:
        has_wrapped |= operands[not is_reflected] < 0  # Python gives a float
    for condition, expected in _conditions.get():
        has_wrapped = has_wrapped & (condition if expected else ~condition)
    array, flags = list_flat_arrays((result, has_wrapped))
    message = (
        f"A Python int that differs between lanes is an {result.dtype} array, and the arithmetic at "
        f"{sites.format_user_line()} overflows it. Start from Int64(...) for 64 bits, or from Int(...) to "
        "wrap. For a negative power, make the base a float."
    )
    _, is_valid = memory.check_index(
        cast(flags.node, UINT32), get_active_mask(), 1, faults.register_site(message, IntegerOverflow)
    )
    array.rebind(SELECT(is_valid, array.node, 0))


def _widen(number: Any, others: Sequence[Any], is_arithmetic: bool) -> Any:
    """`number`, in the dtype in which an operator on it and `others` has Python's meaning."""
    if number.dtype is BOOL and is_arithmetic:
        return get_retyped_class(number, INT32)(number)
    if number.is_exact and number.dtype is INT32 and others and category(type(others[0])) is int:
        low, high = INT32.limits
        return number if low <= others[0] <= high else get_retyped_class(number, INT64)(number)
    return number


def _hash_number(number: Any) -> int:
    """The library keys tables by identity, but in the user's dict a lookup would miss in every lane."""
    if sites.is_users(sys._getframe(1).f_globals.get("__name__")):
        raise OperandError("A number that differs between lanes cannot be a key. Use gather() or switch().")
    return object.__hash__(number)


def _make_operator(base: Any, name: str, is_double: bool) -> Callable[..., Any]:
    method, symbol = getattr(base, name), name.strip("_")
    is_arithmetic = symbol.removeprefix("r") not in ("and", "or", "xor", "eq", "ne", "invert")

    def apply(self: Any, *others: Any) -> Any:
        widened = _widen(self, others, is_arithmetic)
        result = method(self, *others) if widened is self else getattr(widened, name)(*others)
        if loop := get_innermost_loop():  # its graph does not tell `x + 1` from `x + 1.0` or `x + Int(1)`
            loop.number_operands += [other.__class__ for other in others]
        if not isinstance(result, ArrayBase) or isinstance(result, Selection):
            return result
        if others and not isinstance(others[0], LaneNumber) and not category(type(others[0])):
            return result
        if (
            is_double
            and result.dtype is FLOAT32
            and FLOAT32 not in (getattr(x, "dtype", 0) for x in (self, *others))
        ):
            result = getattr(get_retyped_class(self, FLOAT64)(self), name)(*others)
        is_exact = all(getattr(x, "is_exact", True) for x in (self, *others))
        if is_exact and others and result.dtype.is_integer:
            _check_overflow(result, symbol, self, others[0])
        result.__class__ = get_number_class(class_of(result.descriptor), is_double, is_exact)
        return result

    return apply


@cache
def get_number_class(base: Any, is_double: bool, is_exact: bool) -> Any:
    """The `LaneNumber` subclass of the flat array or tensor class `base`."""
    names = [*_OTHER_OPERATORS, *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)]
    members: dict[str, Any] = {
        f"__{name}__": _make_operator(base, f"__{name}__", is_double) for name in names
    }
    members |= {f"__i{name}__": members[f"__{name}__"] for name in _ARITHMETIC}
    members |= {"__slots__": (), "__module__": base.__module__, "__hash__": base.__hash__ and _hash_number}
    return type(base.__name__, (base, LaneNumber), members | {"is_double": is_double, "is_exact": is_exact})


def convert_to_array(value: Any) -> None:
    """If `value` is a `LaneNumber`, make it an ordinary array in place."""
    if isinstance(value, LaneNumber):
        value.__class__ = class_of(value.descriptor)  # type: ignore[attr-defined]


def are_doubles(*values: Any) -> bool | None:
    """False if any of `values` is a float32 array, else True if any is a float64 one, else None."""
    dtypes = [value.descriptor.dtype for value in values if isinstance(value, ArrayBase)]
    return False if FLOAT32 in dtypes else FLOAT64 in dtypes or None
