"""SymPy expressions as functions on arrays."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, FLOAT32, FLOAT64, DType
from codegen.ir.elementary import POLYGAMMA
from codegen.ir.ops import FLOATS, raise_to_integer
from jitarrays.arrays.backends import get_auto_variant
from jitarrays.arrays.base import ArrayBase, Flat, class_of, get_retyped_class
from jitarrays.arrays.complex_numbers import Complex, hypot
from jitarrays.arrays.construction import to_plain_data
from jitarrays.arrays.containers import is_container, map_children
from jitarrays.arrays.descriptor import MATRIX, TENSOR, VECTOR, Descriptor, choose_axis
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import get_complex_dtype, get_real_dtype
from jitarrays.arrays.operators import divide, is_mask, power
from jitarrays.arrays.promotion import category, from_numpy_dtype, promote
from jitarrays.geometry.analytic import arg, conj, imag, real
from jitarrays.operations import arithmetic, elementary
from jitarrays.operations.arithmetic import select
from jitarrays.operations.creation import zeros_like
from jitarrays.operations.numpy_formulas import divide_sine, heaviside, sign
from jitarrays.tensors.construction import as_tensors
from jitarrays.tensors.joining import stack
from jitarrays.tracing.recording import WRAPPERS
from jitarrays.tracing.sites import get_module_name

_MULTIPLIED = 64  # the largest whole exponent that is multiplied out
_FLOAT32_SAFE_RANGE = 1e-19, 1e19  # magnitudes whose squares are still normal in float32

Rule = Callable[..., Any]


def _make_fold_rule(function: Rule) -> Rule:
    return lambda *operands: reduce(function, operands)


def _invert_argument(function: Rule) -> Rule:
    return lambda x: function(divide(1, x))


def _invert_result(function: Rule) -> Rule:
    return lambda x: divide(1, function(x))


def _gamma(x: Any) -> Any:
    magnitude = select((x <= 0) & (x == arithmetic.floor(x)), math.nan, elementary.exp(elementary.lgamma(x)))
    return select((x < 0) & (arithmetic.floor(x) % 2 == 1), -magnitude, magnitude)


def _kronecker_delta(a: Any, b: Any) -> Any:
    return select(a == b, 1.0, 0.0)


def _piecewise(*pairs: Any) -> Any:
    result: Any = math.nan
    for value, condition in reversed(list(zip(pairs[::2], pairs[1::2], strict=True))):
        result = value if condition is True else select(condition, value, result)
    return result


def _compute_half_power(x: Any, halves: int) -> Any:
    """`x ** (halves / 2)`."""
    if halves % 2 == 0:
        result = raise_to_integer(x, abs(halves) // 2)
        return result if halves > 0 else divide(1, result)
    return raise_to_integer((elementary.sqrt if halves > 0 else elementary.rsqrt)(x), abs(halves))


_SAME_NAME = "exp log sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc erfinv"
_SAME_NAME += " expm1 log1p exp2 log2 log10"
# By the name of SymPy's class.
_RULES: dict[str, Rule] = {
    **{name: getattr(elementary, name) for name in _SAME_NAME.split()},
    **{"sec": _invert_result(elementary.cos), "csc": _invert_result(elementary.sin)},
    **{"cot": _invert_result(elementary.tan), "sech": _invert_result(elementary.cosh)},
    **{"csch": _invert_result(elementary.sinh), "coth": _invert_result(elementary.tanh)},
    **{"asec": _invert_argument(elementary.acos), "acsc": _invert_argument(elementary.asin)},
    **{"acot": _invert_argument(elementary.atan), "asech": _invert_argument(elementary.acosh)},
    **{"acsch": _invert_argument(elementary.asinh), "acoth": _invert_argument(elementary.atanh)},
    **{"Add": _make_fold_rule(operator.add), "Pow": power, "Mod": operator.mod, "Abs": abs, "hypot": hypot},
    **{"Min": _make_fold_rule(arithmetic.minimum), "Max": _make_fold_rule(arithmetic.maximum)},
    **{"floor": arithmetic.floor, "ceiling": arithmetic.ceil, "frac": lambda x: x - arithmetic.floor(x)},
    **{
        "sign": sign,
        "Heaviside": heaviside,
        "KroneckerDelta": _kronecker_delta,
    },
    **{"re": real, "im": imag, "arg": arg, "conjugate": conj, "UnevaluatedExpr": operator.pos},
    **{"loggamma": elementary.lgamma, "gamma": _gamma, "factorial": lambda x: _gamma(x + 1)},
    **{"sinc": divide_sine, "Piecewise": _piecewise},
    **{"Equality": operator.eq, "Unequality": operator.ne, "StrictLessThan": operator.lt},
    **{"LessThan": operator.le, "StrictGreaterThan": operator.gt, "GreaterThan": operator.ge},
    **{
        "And": _make_fold_rule(operator.and_),
        "Or": _make_fold_rule(operator.or_),
        "Xor": _make_fold_rule(operator.xor),
    },
    **{"Not": operator.invert, "Implies": lambda a, b: ~a | b, "ITE": select},
}


def _refuse(reason: str) -> OperandError:
    return OperandError(f"jitarrays.from_sympy(): {reason}")


def _multiply_factors(above: int, *factors: Any) -> Any:
    """The first factors over the others, with one division."""
    numerator = reduce(operator.mul, factors[:above]) if above else 1
    return divide(numerator, reduce(operator.mul, factors[above:])) if factors[above:] else numerator


def _find_rule(term: Any) -> tuple[Rule, Sequence[Any]]:
    """How to compute a term, and from which others."""
    name = type(term).__name__
    if term.is_Mul:
        below = [x for x in term.args if x.is_Pow and x.exp.is_Integer and x.exp < 0]
        above = [x for x in term.args if x not in below]
        return partial(_multiply_factors, len(above)), [*above, *(x.base**-x.exp for x in below)]
    if term.is_Pow and term.exp.is_Rational and term.exp.q <= 2 and 0 < abs(term.exp) <= _MULTIPLIED:
        return partial(_compute_half_power, halves=int(2 * term.exp)), [term.base]
    if name in ("floor", "ceiling", "frac"):
        # SymPy stores x / 49 as x * (1/49), which rounds to just below 1 at x = 49.
        numerator, denominator = term.args[0].as_numer_denom()
        if denominator.is_Integer and denominator != 1:
            return lambda a, b: _RULES[name](divide(a, b)), [numerator, denominator]
    if name == "Piecewise":
        return _piecewise, [part for pair in term.args for part in pair]
    if name == "polygamma" and term.args[0].is_Integer and term.args[0] >= 0:
        order = int(term.args[0])
        return Elementwise(name, "", lambda x: POLYGAMMA(order, x), FLOATS), term.args[1:]
    if term.is_Symbol or name in ("MatrixElement", "Indexed"):
        raise _refuse(f"the expression has the symbol {term}, which is not among the arguments.")
    if name not in _RULES or not get_module_name(type(term)).startswith("sympy."):
        raise _refuse(
            f"the function {name} is not supported. Rewrite it in others, as with .rewrite() or .doit()."
        )
    return _RULES[name], term.args


def _number(term: Any) -> Any:
    """The value of a constant term, or None."""
    if term.is_Boolean and term.is_Atom and not term.is_Symbol:
        return bool(term)
    if not term.is_number or not (value := term.evalf(20)).is_number:
        return None
    try:
        number = complex(value)
    except TypeError:
        return None
    return number.real if number.imag == 0 or math.isnan(number.real) else number


def _needs_float64(value: Any) -> bool:
    """Whether `value` is an array of integers that float32 would round, or an extreme number.

    Such a number, or the factor that offsets it, may leave the range of float32.
    """
    if isinstance(value, (ArrayBase, np.ndarray)):
        return value.dtype.kind in "iu" and value.dtype.itemsize >= 4
    low, high = _FLOAT32_SAFE_RANGE
    return category(type(value)) in (int, float, complex) and (
        0 < abs(value) < low or high < abs(value) < math.inf
    )


def _require_float64_range(factor: Any, number: Any) -> None:
    """Reject a constant `factor` whose value `number` has underflowed or overflowed."""
    if number is not None and abs(number) in (0, math.inf) and factor.is_finite and factor.is_zero is False:
        raise _refuse(
            f"the coefficient {factor.evalf(3)} is outside the range of float64. Rescale the expression."
        )


class _Formula:
    """An expression as a list of steps, each distinct term once."""

    def __init__(self, symbols: Any, expression: Any) -> None:
        import sympy

        def explicit(value: Any) -> Any:
            if is_container(value):
                return map_children(explicit, value)
            value = sympy.sympify(value, strict=True)  # strings would be run as code
            if isinstance(value, sympy.Tuple):
                return explicit(tuple(value))
            return (
                sympy.ImmutableMatrix(value.as_explicit()) if isinstance(value, sympy.MatrixExpr) else value
            )

        def pattern(value: Any) -> Any:
            if isinstance(value, (set, frozenset)):
                raise _refuse("a set of symbols has no order. Pass a list.")
            if isinstance(value, (list, tuple)):
                return [pattern(item) for item in value]
            value = explicit(sympy.Symbol(value) if isinstance(value, str) else value)
            if isinstance(value, sympy.MatrixBase):
                return pattern(list(value) if 1 in value.shape else value.tolist())
            if value in self._slots:
                raise _refuse(f"the symbol {value} is given twice.")
            self._slots[value] = len(self._slots)
            return value

        self._given, self.identity = (symbols, expression), object()
        self._slots: dict[Any, int] = {}
        self._patterns = pattern(symbols if isinstance(symbols, (list, tuple)) else [symbols])
        self._values: list[Any] = [None] * len(self._slots)
        self._steps: list[tuple[int, Rule, list[int]]] = []
        self._typed: set[int] = set()  # constants that may meet no float array, and so must be made one
        self._expression = explicit(expression)
        self._shape_result(self._expression, self._add, lambda elements, shape: None)
        self._has_extreme_constant = any(map(_needs_float64, self._values))

    def __reduce__(self) -> tuple[Any, ...]:
        return from_sympy, self._given

    def _add(self, root: Any) -> None:
        slots, waiting = self._slots, [root]
        while waiting:
            term = waiting.pop()
            if term in slots:
                continue
            number = _number(term)
            if number is None:
                rule, operands = _find_rule(term)
                if missing := [x for x in operands if x not in slots]:
                    waiting += [term, *missing]
                    continue
                self._steps.append((len(slots), rule, [slots[x] for x in operands]))
                for factor in operands if term.is_Mul else ():
                    _require_float64_range(factor, self._values[slots[factor]])
                if rule is _piecewise:
                    self._typed |= {slots[x] for x in operands[::2] if self._values[slots[x]] is not None}
            slots[term] = len(slots)
            self._values.append(number)

    def _shape_result(self, value: Any, element: Rule, matrix: Rule) -> Any:
        if is_container(value):
            return map_children(lambda item: self._shape_result(item, element, matrix), value)
        return matrix([element(x) for x in value], value.shape) if value.is_Matrix else element(value)

    def __call__(self, *arguments: Any) -> Any:
        leaves = _bind_symbols(self._patterns, arguments)
        given = inputs = _unify_precision(leaves)
        is_float32 = any(isinstance(x, ArrayBase) and get_real_dtype(x.dtype) is FLOAT32 for x in given)
        is_upcast = is_float32 and (self._has_extreme_constant or any(map(_needs_float64, leaves)))
        if is_upcast:
            inputs = _unify_precision(leaves, FLOAT64)
        values = inputs + self._values[len(inputs) :]
        for slot in self._typed:
            values[slot] = _unify_precision([values[slot], *inputs])[0]
        for slot, rule, operands in self._steps:
            values[slot] = rule(*[values[i] for i in operands])

        def element(term: Any) -> Any:
            value = values[self._slots[term]]
            return _broadcast_result(_with_precision(value, FLOAT32) if is_upcast else value, given)

        return self._shape_result(self._expression, element, _matrix)


WRAPPERS[_Formula] = ("identity",)  # it never changes, so `freeze` need not look inside


def _bind_symbols(patterns: Any, values: Any) -> list[Any]:
    """The value of each symbol."""
    if not isinstance(patterns, list):
        return [values]
    if category(type(values)) or isinstance(values, Flat) or len(values) != len(patterns):
        raise OperandError(f"Expected {len(patterns)} value(s), for {patterns}.")
    return [leaf for pair in zip(patterns, values, strict=True) for leaf in _bind_symbols(*pair)]


def _with_precision(value: Any, precision: DType) -> Any:
    """A real or complex array with parts of dtype `precision`. Masks and numbers stay as they are."""
    if not isinstance(value, ArrayBase) or value.dtype is BOOL:
        return value
    is_complex_tensor = value.dtype.kind == "c" and not isinstance(value, Complex)
    return get_retyped_class(value, get_complex_dtype(precision) if is_complex_tensor else precision)(value)


def _unify_precision(values: list[Any], minimum: DType = FLOAT32) -> list[Any]:
    """All as arrays of one float type, so that no division truncates and no constant loses digits."""
    ours = [x for x in values if isinstance(x, ArrayBase)]
    values = [x if isinstance(x, ArrayBase) or category(type(x)) else to_plain_data(x) for x in values]
    if not ours and all(category(type(x)) for x in values):
        return [x if isinstance(x, (bool, complex)) else float(x) for x in values]
    joined = promote(ours) if ours else Descriptor(get_auto_variant(), True, VECTOR, (), BOOL)
    dtypes = [
        x.dtype if isinstance(x, ArrayBase) else from_numpy_dtype(x.dtype)
        for x in values
        if not category(type(x))
    ]
    precision = FLOAT64 if FLOAT64 in map(get_real_dtype, dtypes) else minimum
    is_tensor = joined.kind is TENSOR or any(isinstance(x, np.ndarray) and x.ndim > 1 for x in values)

    def converted(x: Any) -> Any:
        if isinstance(x, ArrayBase):
            return _with_precision(x, precision)
        number = category(type(x))
        if number and not (joined.is_jit or is_tensor):
            return x
        kind = np.dtype(number).kind if number else x.dtype.kind
        dtype = BOOL if kind == "b" else get_complex_dtype(precision) if kind == "c" else precision
        tensor = class_of(joined._replace(kind=TENSOR, shape=(), dtype=dtype))(x)
        return tensor if is_tensor else tensor.array

    return list(map(converted, values))


def _broadcast_result(value: Any, given: Sequence[Any]) -> Any:
    """A result with the class and the size that the arguments broadcast to, even if it uses few of them."""
    arrays = [real(x) if x.dtype.kind == "c" else x for x in given if isinstance(x, ArrayBase)]
    if not arrays:
        return value
    if isinstance(value, ArrayBase) and all(x.shape in (value.shape, (1,), ()) for x in arrays):
        return +value
    zero = reduce(
        operator.add, [get_retyped_class(x, promote([*arrays, 0.0]).dtype)(zeros_like(x)) for x in arrays]
    )
    return (zero == 0) & value if is_mask(value) else value - zero


def _matrix(elements: list[Any], shape: tuple[int, int]) -> Any:
    axes = (len(elements),) if 1 in shape else shape
    joined = promote(elements)
    if joined.kind is not VECTOR or joined.shape:
        tensors = as_tensors(elements)
        return stack(tensors).reshape(*axes, *tensors[0].shape)
    own = joined.with_shape(tuple(map(choose_axis, axes)))
    if len(axes) == 1:
        return class_of(own)(elements)
    kind = MATRIX if shape[0] == shape[1] <= 4 and joined.dtype.is_float else VECTOR
    rows = [elements[i : i + shape[1]] for i in range(0, len(elements), shape[1])]
    return class_of(own._replace(kind=kind))(rows)


def from_sympy(symbols: Any, expression: Any) -> Callable[..., Any]:
    """A function on arrays that traces `expression`, with one argument for each item of `symbols`.

    An item that is a list or a matrix of symbols takes a vector or a matrix. The expression may be a matrix,
    or a container of expressions.
    """
    return _Formula(symbols, expression)
