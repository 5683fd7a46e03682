"""The symbolic numbers that replace Python numbers and sizes while a call is recorded.

Their arithmetic is recorded, and comparisons become conditions of the replay. They are not subclasses of
`int` or `float`, so any other code has to ask for the value, which *specializes* the recording: the replay
then requires that value. No use of a number or a size can go unnoticed, in the library or outside.
"""

from __future__ import annotations

import math
import operator
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np

from jitarrays.arrays.base import ArrayBase
from jitarrays.freezing.script import Script
from jitarrays.tracing.heap.kinds import SINGLETON_TYPES
from jitarrays.tracing.recording import SymbolicScalar
from jitarrays.tracing.sites import is_ours

# Beyond this much arithmetic, it is cheaper to trace again for other numbers than to repeat it each time.
_MAX_OPERATIONS = 4000
_MAX_OPERATIONS_PER_ARRAY = 20

_INFIX = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "floordiv": "//", "mod": "%", "pow": "**"}
_INFIX |= {"and": "&", "or": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_REALS = (int, float, np.integer, np.floating)


class Exactness(IntEnum):
    """Which values must stay concrete, so that each value gets a recording of its own."""

    NONE = 0
    NUMBERS = 1  # the user's numbers, and elements that are read from arrays
    NUMBERS_AND_SIZES = 2


def is_real(value: Any) -> bool:
    """Return whether a symbolic number can replace `value`."""
    cls = type(value)
    return cls is int or cls is float or (issubclass(cls, np.generic) and np.dtype(cls).kind in "iuf")


def is_symbolic(value: Any) -> bool:
    """Return whether `value` is a symbolic number, by its true type rather than by `__class__`."""
    return issubclass(type(value), SymbolicNumber)


def get_concrete(value: Any) -> Any:
    """Return the current value of a symbolic number without specializing it, or any other `value` itself."""
    return value._value if is_symbolic(value) else value


def specialize(value: Any) -> Any:
    """Return `value` with its symbolic numbers specialized, in tuples and lists too."""
    if type(value) in (tuple, list):
        return type(value)(map(specialize, value))
    if is_symbolic(value):
        value._environment.specialize(value)
    return get_concrete(value)


def apply_to_sequences(function: Callable[..., Any], *sequences: list[Any]) -> Any:
    """Return `function(*sequences)`, which each replay computes again if they have symbolic numbers."""
    items = [item for sequence in sequences for item in sequence]
    symbolic = [item for item in items if is_symbolic(item)]
    if not symbolic or not all(is_real(get_concrete(item)) for item in items):
        return function(*(map(specialize, sequences) if symbolic else sequences))

    def call(*values: Any) -> Any:
        iterator = iter(values)
        return function(*([next(iterator) for _ in sequence] for sequence in sequences))

    environment = symbolic[0]._environment
    form = environment.script.call(function, *(f"[{'{}, ' * len(sequence)}]" for sequence in sequences))
    return environment.compute(call, form, items)


def is_identical(a: Any, b: Any) -> bool:
    """Whether two numbers cannot be told apart. Unlike `==`, this minds the sign of 0 and accepts NaN."""
    return type(a) is type(b) and repr(a) == repr(b)


def format_equality(script: Script, expression: str, value: Any) -> str:
    """The condition that `expression`, which has the type of `value`, has its value too."""
    is_inexact = issubclass(type(value), (float, complex, np.inexact))  # `==` fails these at 0 and NaN
    if not is_inexact or (is_real(value) and abs(value) > 0):
        return f"{expression} == {script.constant(value)}"
    return script.call(is_identical, expression, script.constant(value))


class SymbolicEnvironment:
    """Writes what happens to the symbolic numbers of one recording into its script."""

    def __init__(self, script: Script) -> None:
        self.script = script
        self.thread: int | None = threading.get_ident()  # for others, and once closed, they are mere numbers
        self.problem: str | None = None
        self.exactness = Exactness.NONE
        self._has_printed = False
        self._max_operations = _MAX_OPERATIONS
        self._known: dict[str, Any] = {}  # the expressions that the script computes or checks already
        self._sizes: dict[int, Any] = {}

    def grant_operations(self, array_count: int) -> None:
        """Allow more arithmetic for a call with `array_count` inputs, which also takes longer to trace."""
        self._max_operations += _MAX_OPERATIONS_PER_ARRAY * array_count

    def make_number(
        self, value: Any, name: str, is_size: bool = False, is_data_dependent: bool = False
    ) -> Any:
        """A symbolic number for `value`, which the replay has in the variable `name`."""
        number = object.__new__(SymbolicFloat if isinstance(value, (float, np.floating)) else SymbolicInt)
        number._value, number._name, number._environment = value, name, self
        number._is_size, number._is_data_dependent, number._is_specialized = is_size, is_data_dependent, False
        return number

    def make_size(self, value: int, expression: str) -> Any:
        """What stands for the size of an input. Sizes that are 0, 1 or equal must be so in each replay."""
        script = self.script
        if value <= 1 or value in self._sizes or self.exactness is Exactness.NUMBERS_AND_SIZES:
            size = self._sizes.get(value, value)
            script.require(script.numbers, f"{expression} == {self.format_value(size)}")
            return size
        name = script.let(script.numbers, expression)
        script.require(script.numbers, f"{name} > 1")
        implied = ("not {} == (0)", "not {} == (1)", "{} != (0)", "{} != (1)", "{} >= (0)")
        self._known |= dict.fromkeys(condition.format(name) for condition in implied)
        return self._sizes.setdefault(value, self.make_number(value, name, is_size=True))

    def is_varying(self, value: Any) -> bool:
        """Whether `value` is a symbolic number of this recording that may be another number in a replay."""
        is_own = is_symbolic(value) and value._environment is self and self.thread == threading.get_ident()
        return is_own and not value._is_specialized

    def format_value(self, value: Any) -> str:
        """How the replay gets a number, or any constant."""
        if self.is_varying(value):
            return value._name
        value = get_concrete(value)
        return (
            f"({value})" if type(value) is int and value.bit_length() <= 64 else self.script.constant(value)
        )

    def specialize(self, number: SymbolicNumber) -> None:
        """Let the replay require the present value."""
        if self.is_varying(number):
            self._require(format_equality(self.script, number._name, number._value), [number])
            number._is_specialized = True

    def compute(self, function: Callable[..., Any], form: str, operands: Sequence[Any]) -> Any:
        """`function(*operands)`. `form` is its source, with a `{}` for each operand."""
        if len(self._known) > self._max_operations:
            operands = specialize(list(operands))
        try:
            result = function(*map(get_concrete, operands))
        except Exception:
            specialize(list(operands))
            raise
        varying = list(filter(self.is_varying, operands))
        if not varying:
            return result
        expression = form.format(*map(self.format_value, operands))
        if isinstance(result, (bool, np.bool_)):
            self._require(expression if result else f"not {expression}", varying)
            return result
        if not is_real(result):
            specialize(varying)
            return result
        if expression not in self._known:
            is_data_dependent = any(x._is_data_dependent for x in varying)
            name = self.script.let(self.script.work if is_data_dependent else self.script.numbers, expression)
            if "**" in form:  # whose type depends on the values
                self._require(f"type({name}) is {self.script.constant(type(result))}", varying)
            is_size = type(result) is int and all(x._is_size for x in varying)
            self._known[expression] = self.make_number(result, name, is_size, is_data_dependent)
        return self._known[expression]

    def _require(self, condition: str, operands: Sequence[SymbolicNumber]) -> None:
        if condition not in self._known:
            self._known[condition] = None
            is_data_dependent = any(x._is_data_dependent for x in operands)
            self.script.require(self.script.work if is_data_dependent else self.script.numbers, condition)
            if (
                is_data_dependent and self._has_printed
            ):  # a replay that misses there would have printed in vain
                self.problem = "decides by the elements of an array after a print or an assertion"

    @contextmanager
    def suspend_for_output(self) -> Iterator[None]:
        """Within this block, symbolic numbers are mere numbers."""
        thread, self.thread, self._has_printed = self.thread, None, True
        try:
            yield
        finally:
            self.thread = thread

    def close(self) -> None:
        """Symbolic numbers that live on keep nothing of the recording alive."""
        self.thread = None
        self._known, self._sizes, self.script = {}, {}, Script()


class SymbolicNumber(SymbolicScalar):
    """A data-dependent one is an element of an array, so a replay knows it only after a launch."""

    __slots__ = ("_environment", "_is_data_dependent", "_is_size", "_is_specialized", "_name", "_value")

    _value: Any
    _name: str
    _environment: SymbolicEnvironment
    _is_size: bool
    _is_data_dependent: bool
    _is_specialized: bool

    def __new__(cls, *args: Any) -> Any:
        return cls.number_type(*args)  # as in `type(x)(0)`

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._value)  # for `isinstance`

    def apply(self, function: Callable[[Any], Any]) -> Any:
        environment = self._environment
        if not environment.is_varying(self):
            return function(self._value)
        if type(self._value) is (int if function is operator.index else function):
            return self
        return environment.compute(function, environment.script.call(function, "{}"), [self])

    def __hash__(self) -> int:
        """The library hashes sizes only to group the equal ones, and to tell 0 and 1 from the rest."""
        if self._is_size and is_ours(sys._getframe(1).f_globals.get("__name__", "")):
            for special in (0, 1):
                operator.eq(self, special)
            return hash(self._value)
        return hash(specialize(self))

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __rdivmod__(self, other: Any) -> Any:
        return divmod(specialize(other), specialize(self))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._value, name)
        specialize(self)
        return found

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(specialize(self), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        """NumPy's promotion must see a Python number here, not the array that `__array__` gives."""
        environment = self._environment
        if method == "__call__" and not kwargs and all(environment.is_varying(x) or is_real(x) for x in args):
            return environment.compute(ufunc, environment.script.call(ufunc, *["{}"] * len(args)), args)
        return getattr(ufunc, method)(*specialize(args), **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return function(*specialize(args), **{name: specialize(value) for name, value in kwargs.items()})

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self._value), (specialize(self),)

    def __copy__(self) -> SymbolicNumber:
        return self

    def __deepcopy__(self, memo: Any) -> SymbolicNumber:
        return self


class SymbolicFloat(SymbolicNumber):
    """A symbolic `float` or NumPy floating-point scalar."""

    __slots__ = ()
    number_type = float


class SymbolicInt(SymbolicNumber):
    """A symbolic `int` or NumPy integer scalar."""

    __slots__ = ()
    number_type = int

    def __index__(self) -> int:
        return int(specialize(self))


SINGLETON_TYPES.append(SymbolicNumber)
SymbolicFloat.__name__, SymbolicInt.__name__ = "float", "int"  # as error messages should call them


def _make_binary_operator(name: str, symbol: str, swapped: bool = False) -> Callable[..., Any]:
    function, form = getattr(operator, f"__{name}__"), f"{{}} {symbol} {{}}"

    def method(self: SymbolicNumber, other: Any, *modulus: Any) -> Any:
        if isinstance(other, ArrayBase):
            return NotImplemented
        if modulus:
            return pow(*specialize((self, other, *modulus)))
        operands = [other, self] if swapped else [self, other]
        if other is self and name in _COMPARISONS and self._is_size:
            return function(0, 0)
        if is_symbolic(other) and not self._environment.is_varying(self):
            return function(*(get_concrete(x) if x is self else x for x in operands))
        if isinstance(other, _REALS):
            return self._environment.compute(function, form, operands)
        is_unrelated = name in ("eq", "ne") and (other is None or other is ... or isinstance(other, str))
        return function(*(map(get_concrete, operands) if is_unrelated else specialize(operands)))

    return method


def _make_replayed_method(function: Callable[[Any], Any]) -> Callable[[SymbolicNumber], Any]:
    return lambda self: self.apply(function)


def _make_specializing_method(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: function(*specialize(args))


for _name, _symbol in (_INFIX | _COMPARISONS).items():
    setattr(SymbolicNumber, f"__{_name}__", _make_binary_operator(_name, _symbol))
for _name, _symbol in _INFIX.items():
    setattr(SymbolicNumber, f"__r{_name}__", _make_binary_operator(_name, _symbol, swapped=True))
for _function in (operator.neg, operator.pos, operator.invert, abs, math.floor, math.ceil, math.trunc):
    setattr(SymbolicNumber, f"__{_function.__name__}__", _make_replayed_method(_function))
_SPECIALIZING: tuple[Any, ...] = (int, float, complex, str, repr, format, round, divmod)
for _function in _SPECIALIZING:
    setattr(SymbolicNumber, f"__{_function.__name__}__", _make_specializing_method(_function))
