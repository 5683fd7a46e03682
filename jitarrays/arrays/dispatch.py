"""Public functions that name themselves in errors, and that other kinds of array can take over."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from enum import Enum
from functools import update_wrapper
from types import EllipsisType, NoneType
from typing import TYPE_CHECKING, Any, NoReturn

from codegen.ir.node import SizeError
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import COMPLEX, MATRIX, QUATERNION, VECTOR, Kind
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.fast_paths import NUMBER_TYPES, Specialization, promote_classes
from jitarrays.arrays.inline_caches import MISSING, Classes, DispatchTable, InlineCache, make_sampler
from jitarrays.tracing.tracebacks import filter_traceback

Rule = Callable[[Classes], Specialization | None]

_KINDS = {"vector": VECTOR, "complex": COMPLEX, "quaternion": QUATERNION, "matrix": MATRIX}
_PLAIN = bool, int, float, NoneType, EllipsisType


class PublicFunction:
    """An object that shows, and pickles, as the function of its name would.

    Calls with `arity` positional arguments go through `table`, and all others to `call_general`.
    """

    __name__: str

    def __init__(self, arity: int, fallback: Callable[..., Any]) -> None:
        self.arity, self.call_general = arity, fallback
        self.table = DispatchTable(self._resolve, fallback)
        self._rules: list[Rule] = []
        self._sampler = make_sampler()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            if kwargs:
                return self.call_general(*args, **kwargs)
            if len(args) != self.arity:
                return self.call_general(*args)
            if next(self._sampler):
                self._create_inline_cache()
            return self.table[tuple(map(type, args))](*args)
        except Exception as error:
            self._name_error(error)
            filter_traceback(error)
            raise

    def add_rule(self, arity: int, rule: Rule) -> None:
        """Let `rule(classes)` give the specialization, if it has one, for calls with `arity` operands."""
        self.arity = arity
        self._rules.append(rule)
        self.table.clear()

    def specialize(self, signature: str, formula: Callable[..., Any], kinds: str = "f") -> None:
        """Add fast paths for JIT arrays with a `signature` such as "matrix vector -> vector".

        "real" stands for a flat array or a number. The operands must promote to a dtype of `kinds` that is no
        low-precision float, and their lengths must be equal. See `Specialization` for `formula`.
        """
        *forms, _, result_form = signature.split()

        def find(classes: Classes) -> Specialization | None:
            promoted = promote_classes(classes, product=True)
            if not promoted or not promoted.is_jit or promoted.dtype.is_low_precision:
                return None
            length = promoted.shape[0] if promoted.shape else 0
            if length < 2 or promoted.dtype.kind not in kinds:
                return None
            actual = [
                (VECTOR, ()) if cls in NUMBER_TYPES else (cls.descriptor.kind, cls.descriptor.shape)
                for cls in classes
            ]
            if actual != [_parse_form(form, length) for form in forms]:
                return None
            kind, shape = _parse_form(result_form, length)
            result_class = class_of(promoted._replace(kind=kind, shape=shape))
            return Specialization(formula, classes, promoted.dtype, result_class)

        self.add_rule(len(forms), find)

    def _resolve(self, classes: Classes) -> Any:
        found = next(filter(None, (rule(classes) for rule in self._rules)), None)
        return found or self._find_converting_path(classes)

    def _find_converting_path(self, classes: Classes) -> Callable[..., Any] | None:
        """A function that passes one sequence or complex number to a fast path as a `scalar` array."""
        indices = [i for i, cls in enumerate(classes) if cls in (tuple, list, complex)]
        if len(indices) != 1:
            return None
        (index,), is_complex = indices, complex in classes
        promoted = promote_classes((*classes[:index], int, *classes[index + 1 :]))
        if (
            not promoted
            or not promoted.is_jit
            or not promoted.dtype.is_float
            or promoted.dtype.is_low_precision
        ):
            return None
        if is_complex:
            promoted = promoted._replace(kind=COMPLEX, shape=(2,))
        elif promoted.kind is not VECTOR or len(promoted.shape) != 1:
            return None
        wrapper = class_of(promoted._replace(backend="scalar", ad=False))
        classes = (*classes[:index], wrapper, *classes[index + 1 :])
        if not self.table.find_specialization(classes):
            return None
        trace, (length,) = self.table[classes], promoted.shape

        def call(*operands: Any) -> Any:
            value = operands[index]
            items = (value.real, value.imag) if is_complex else value
            numbers = [float(x) for x in items if type(x) is float or (type(x) is int and abs(x) < 2**53)]
            if not len(numbers) == len(items) == length:
                return self.call_general(*operands)
            return trace(*operands[:index], wrapper.of(numbers), *operands[index + 1 :])

        return call

    def _create_inline_cache(self) -> None:
        """Give this object a class of its own, whose `__call__` is the generated entry point."""
        cls = type(type(self).__name__, (type(self),), {"__module__": __name__})

        def install(entry_point: Callable[..., Any]) -> None:
            setattr(cls, "__call__", staticmethod(entry_point))  # noqa: B010

        parameters = [f"x{i}" for i in range(self.arity)]
        InlineCache(self.table, parameters, install, self._raise_named, self._call_irregular).generate()
        self.__class__ = cls

    def _call_irregular(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self.call_general(*[arg for arg in args if arg is not MISSING], **kwargs)
        except (OperandError, SizeError) as error:
            self._raise_named(error)

    def _name_error(self, error: Exception) -> None:
        if isinstance(error, OperandError):
            error.operation = f"jitarrays.{self.__name__}"
        elif isinstance(error, SizeError) and error.operation.isidentifier():  # unlike "x[index]"
            error.operation = self.__name__

    def _raise_named(self, error: Exception, *operands: Any) -> NoReturn:
        self._name_error(error)
        raise

    def __repr__(self) -> str:
        return f"<function jitarrays.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__


def _parse_form(form: str, length: int) -> tuple[Kind, tuple[int, ...]]:
    """The kind and the shape that a word of a signature stands for."""
    return (VECTOR, ()) if form == "real" else (_KINDS[form], (length,) * (2 if form == "matrix" else 1))


class operation[**Parameters, Result](PublicFunction):
    """The decorator of a public function. `general` is the function as it was written."""

    def __init__(self, general: Callable[Parameters, Result]) -> None:
        update_wrapper(self, general)
        super().__init__(-1, general)
        self.general = general
        self.overrides: dict[Kind, Callable[..., Any]] = {}
        self._ordinary: set[type] = set(_PLAIN)  # the classes of arguments known to need no rule

    if TYPE_CHECKING:

        def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...

    def _call_rule_or_general(self, *args: Any, **kwargs: Any) -> Any:
        general: Callable[..., Any] = self.general
        for argument in args:
            if (argument if type(argument) is type else type(argument)) not in self._ordinary:
                break
        else:
            if not kwargs:
                return general(*args)
        return (self._find_rule((*args, *kwargs.values())) or general)(*args, **kwargs)

    def override[Function: Callable[..., Any]](self, *kinds: Kind) -> Callable[[Function], Function]:
        """Let a rule take each call with an array or class of a kind as an argument, or an item of one."""

        def install(rule: Function) -> Function:
            self.overrides.update(dict.fromkeys(kinds, self._exclude_masked_calls(rule)))
            self._ordinary = set(_PLAIN)
            self.call_general = self.table.fallback = self._call_rule_or_general
            self.table.clear()
            return rule

        return install

    def _exclude_masked_calls(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """`rule`, but a call with a `where` mask goes to `general`, which applies it and calls again."""
        names = list(inspect.signature(self.general).parameters)
        if names[-1] != "where":
            return rule
        general: Callable[..., Any] = self.general

        def dispatch(*args: Any, where: Any = True, **kwargs: Any) -> Any:
            if len(args) == len(names):
                args, where = args[:-1], args[-1]
            return rule(*args, **kwargs) if where is True else general(*args, **kwargs, where=where)

        return dispatch

    def _find_rule(self, arguments: Iterable[Any]) -> Callable[..., Any] | None:
        for argument in arguments:
            if (argument if type(argument) is type else type(argument)) in self._ordinary:
                continue
            if isinstance(argument, Enum):
                self._ordinary.add(type(argument))
            for item in argument if type(argument) in (list, tuple) else (argument,):
                if issubclass(cls := item if isinstance(item, type) else type(item), ArrayBase):
                    if rule := self.overrides.get(item.descriptor.kind):
                        return rule
                    self._ordinary.add(cls)
        return None
