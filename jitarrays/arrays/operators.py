"""Python's operators, and the elementwise functions behind them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from enum import Enum
from functools import cache, lru_cache, partial
from typing import Any

from codegen.ir import elementary, ops
from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64
from codegen.ir.node import Node, constant
from codegen.ir.ops import EQ, NUMBERS, SELECT, TRUE, cast
from jitarrays.arrays.base import ArrayBase, class_of, extends
from jitarrays.arrays.descriptor import VECTOR
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.fast_paths import Specialization
from jitarrays.arrays.inline_caches import Classes, DispatchTable, InlineCache, make_sampler
from jitarrays.arrays.locking import update_lock
from jitarrays.arrays.promotion import SEQUENCES, category, promote
from jitarrays.arrays.selection import Selection
from jitarrays.tracing.tracebacks import filter_traceback

_MASKS = "Combine masks with & and |, or cast them, as in Int(mask)."
_BITS = "To work on the bits of floats, use reinterpret_array()."

add = Elementwise("add", "`a + b`.", ops.ADD, componentwise=True, exact=operator.add, hint=_MASKS)
subtract = Elementwise("subtract", "`a - b`.", ops.SUB, componentwise=True, exact=operator.sub, hint=_MASKS)
multiply = Elementwise("multiply", "`a * b`.", ops.MUL, product=True, exact=operator.mul, hint=_MASKS)
divide = Elementwise("divide", "`a / b`.", ops.DIV, hint="Use //, or cast the array, as in Float(x).")
floor_divide = Elementwise("floor_divide", "`a // b`.", ops.FLOOR_DIV)
remainder = Elementwise("remainder", "`a % b`.", ops.MOD)
negative = Elementwise("negative", "`-x`.", ops.NEG, componentwise=True, hint="Invert a mask with ~.")
absolute = Elementwise("abs", "The absolute value.", ops.ABS, exact=abs)
invert = Elementwise("invert", "`~x`.", ops.NOT, hint=_BITS)
bitwise_and = Elementwise("bitwise_and", "`a & b`.", ops.AND, hint=_BITS)
bitwise_or = Elementwise("bitwise_or", "`a | b`.", ops.OR, hint=_BITS)
bitwise_xor = Elementwise("bitwise_xor", "`a ^ b`.", ops.XOR, hint=_BITS)
left_shift = Elementwise("left_shift", "`a << b`.", ops.SHL, hint=_BITS)
right_shift = Elementwise("right_shift", "`a >> b`.", ops.SHR, hint=_BITS)
equal = Elementwise("equal", "`a == b`.", ops.EQ, componentwise=True)
not_equal = Elementwise("not_equal", "`a != b`.", ops.NE, componentwise=True)
less = Elementwise("less", "`a < b`.", ops.LT)
less_equal = Elementwise("less_equal", "`a <= b`.", ops.LE)
where = Elementwise("select", "`a` where `mask` holds, else `b`.", ops.SELECT, masks=1, componentwise=True)
fma = Elementwise("fma", "`a * b + c`, rounded once.", ops.FMA, product=True, exact=lambda a, b, c: a * b + c)


def _pow(x: Node, y: Node) -> Node:
    if x.dtype.is_float:
        return elementary.POW(x, y)
    result, square = constant(x.dtype, 1), x
    for bit in range(x.dtype.bits):
        result, square = SELECT(EQ(y >> bit & 1, 0), result, result * square), square * square
    # A negative exponent gives a fraction, which truncates to 0 unless the base is 1 or -1.
    return SELECT((y < 0) & ops.NE(ops.ABS(x), 1), 0, result) if x.dtype.kind == "i" else result


any_power = Elementwise("power", "`x ** y`.", _pow, NUMBERS, composite=True, exact=operator.pow)
_MULTIPLIED = 32  # the largest exponent that is worth multiplying out for floats


@cache
def _make_fixed_power(exponent: float) -> Elementwise:
    def formula(x: Node) -> Node:
        if exponent == 0.5:
            return ops.SQRT(x)
        k = int(exponent)
        if k == 0:
            return SELECT(TRUE, 1, x)
        if k == 1:
            return ops.make_distinct(x)
        if x.dtype.is_integer or (-2 <= k <= 4 and not x.dtype.is_low_precision):
            return ops.raise_to_integer(x if k > 0 else 1 / x, abs(k))
        if x.dtype is FLOAT64:  # more roundings would add up, and there is no wider type to absorb them
            return elementary.POW(x, k)
        wide = cast(x, FLOAT64 if x.dtype is FLOAT32 else FLOAT32)
        return cast(ops.raise_to_integer(wide if k > 0 else 1 / wide, abs(k)), x.dtype)

    return Elementwise("power", "`x ** k`.", formula, NUMBERS, composite=True)


def power(x: Any, y: Any, /) -> Any:
    """`x ** y`. Small whole exponents become products, and 0.5 a square root."""
    if isinstance(x, ArrayBase) and category(type(y)) in (int, float):
        choose = _choose_power_cached if type(y) is int or type(y) is float else _choose_power
        if function := choose(type(x), y):
            return function(x)
    return any_power(x, y)


def _choose_power(cls: Any, exponent: Any) -> Elementwise | None:
    """The function that raises a `cls` to the number `exponent`, unless that is `any_power`."""
    kind, dtype, is_int = cls.descriptor.kind, cls.descriptor.dtype, category(type(exponent)) is int
    exponent = int(exponent) if isinstance(exponent, Enum) else exponent  # type: ignore[call-overload]
    if is_int and exponent < 0 and dtype.kind in "biu":
        raise OperandError("Integers have no negative powers. Cast the array first, as in Float(x).")
    is_small = -_MULTIPLIED <= exponent <= _MULTIPLIED and (exponent == 0.5 or exponent == int(exponent))
    is_plain = kind is VECTOR or kind not in any_power.overrides
    if is_small and is_plain and (dtype.is_float or (is_int and dtype.is_integer)):
        return _make_fixed_power(float(exponent))
    return None


_choose_power_cached: Any = lru_cache(256, typed=True)(_choose_power)


def is_mask(value: Any) -> bool:
    """Whether `value` is a bool or an array of them."""
    return value.descriptor.dtype is BOOL if isinstance(value, ArrayBase) else category(type(value)) is bool


def _make_bit_operation(function: Elementwise, masked: Callable[[Any, Any], Any]) -> DispatchTable:
    """A bit operation in which a mask beside numbers stands for all bits or none."""

    def apply(a: Any, b: Any) -> Any:
        if is_mask(a) == is_mask(b):
            return function.table[type(a), type(b)](a, b)
        mask, value = (a, b) if is_mask(a) else (b, a)
        if isinstance(value, SEQUENCES) and promote([value]).dtype is BOOL:
            return function.general(a, b)
        if not isinstance(value, ArrayBase) and getattr(value, "dtype", None) == BOOL.numpy:
            return function.general(a, b)
        return masked(mask, value)

    def resolve(classes: Classes) -> Specialization | None:
        is_boolean = [cls is bool or getattr(cls, "dtype", None) is BOOL for cls in classes]
        return function.table.find_specialization(classes) if is_boolean[0] == is_boolean[1] else None

    return DispatchTable(resolve, apply)


_keep = Elementwise(
    "bitwise_and", "", lambda m, x: SELECT(m, x, 0), NUMBERS, masks=1, componentwise=True, composite=True
)
_fill = Elementwise("bitwise_or", "", lambda m, x: SELECT(m, -1, x), "iu", masks=1, hint=_BITS)
_flip = Elementwise("bitwise_xor", "", lambda m, x: SELECT(m, ~x, x), "iu", masks=1, hint=_BITS)


def _handle_error(name: str, mirror: str, error: OperandError, array: ArrayBase, other: Any = 0) -> Any:
    """Leave the operator `name` to an operand that defines `mirror`, or else raise `error`."""
    is_known = (
        isinstance(other, (ArrayBase, *SEQUENCES)) or category(type(other)) or hasattr(other, "__array__")
    )
    is_builtin = type(other).__module__ == "builtins"
    if not is_known and (name in ("eq", "ne") or (not is_builtin and hasattr(other, f"__{mirror}__"))):
        return NotImplemented
    error.operation = (
        f"{get_type_name(type(array))}.__{name}__" if mirror else f"jitarrays.{_UNARY[name].__name__}"
    )
    raise


def _define_method(name: str, mirror: str, table: DispatchTable, parameters: list[str]) -> None:
    """Give all arrays the method `__name__`. A class that calls it often gets an inline cache for it."""
    handle_error, sampler = partial(_handle_error, name, mirror), make_sampler()
    step = 1 if parameters[0] == "x0" else -1

    def method(*arguments: Any) -> Any:
        cls, operands = type(arguments[0]), arguments[::step]
        # Only this library's own classes, as a subclass may have reached this through `super()`.
        if next(sampler) and class_of(cls.descriptor) is cls:
            InlineCache(table, parameters, partial(setattr, cls, f"__{name}__"), handle_error).generate()
        try:
            try:
                return table[tuple(map(type, operands))](*operands)
            except OperandError as error:
                return handle_error(error, *arguments)
        except Exception as error:
            filter_traceback(error)
            raise

    setattr(ArrayBase, f"__{name}__", method)


def _define_in_place_method(name: str, table: DispatchTable) -> None:
    def assign_result(array: Any, other: Any) -> Any:
        result = table[type(array), type(other)](array, other)
        if not isinstance(array, type(result)) or isinstance(result, Selection):
            return result
        array.assign(result)
        return array

    def resolve(classes: Classes) -> Specialization | None:
        found = table.find_specialization(classes)
        return found._replace(target_index=0) if found and found.result_class is classes[0] else None

    def update(self: Any, other: Any) -> Any:
        try:
            try:
                with update_lock:
                    return updates[type(self), type(other)](self, other)
            except OperandError as error:
                return _handle_error(f"i{name}", f"r{name}", error, self, other)
        except Exception as error:
            filter_traceback(error)
            raise

    updates = DispatchTable(resolve, assign_result)
    setattr(ArrayBase, f"__i{name}__", update)


def define_operator(name: str, table: DispatchTable) -> None:
    """Give all arrays the operator `__name__`, with its reflected and in-place forms."""
    _define_method(name, f"r{name}", table, ["x0", "x1"])
    _define_method(f"r{name}", name, table, ["x1", "x0"])
    _define_in_place_method(name, table)


_UNARY = {"neg": negative, "invert": invert, "abs": absolute}
_BINARY = {
    "add": add.table,
    "sub": subtract.table,
    "mul": multiply.table,
    "truediv": divide.table,
    "floordiv": floor_divide.table,
    "mod": remainder.table,
    "pow": DispatchTable(lambda classes: None, power),
    "and": _make_bit_operation(bitwise_and, _keep),
    "or": _make_bit_operation(bitwise_or, _fill),
    "xor": _make_bit_operation(bitwise_xor, _flip),
    "lshift": left_shift.table,
    "rshift": right_shift.table,
}
for _name, _function in _UNARY.items():
    _define_method(_name, "", _function.table, ["x0"])
for _name, _table in _BINARY.items():
    define_operator(_name, _table)
for _name, _function in (("eq", equal), ("ne", not_equal)):
    _define_method(_name, _name, _function.table, ["x0", "x1"])
for _name, _mirror, _function in (("lt", "gt", less), ("le", "ge", less_equal)):
    _define_method(_name, _mirror, _function.table, ["x0", "x1"])
    _define_method(_mirror, _name, _function.table, ["x1", "x0"])


@extends(ArrayBase)
class _Operators:
    __hash__: Any = object.__hash__

    def __pos__(self: Any) -> Any:
        return type(self)(self)
