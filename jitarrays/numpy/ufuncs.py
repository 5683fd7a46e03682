"""NumPy's ufuncs, in terms of our operations. They keep the class of flat and nested arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, DTYPES, UINT64, DType
from jitarrays.arrays import operators
from jitarrays.arrays.base import ArrayBase, Flat, Nested, get_retyped_class
from jitarrays.arrays.complex_numbers import hypot
from jitarrays.arrays.descriptor import COMPLEX, VECTOR
from jitarrays.arrays.promotion import category, from_numpy_dtype
from jitarrays.geometry.analytic import conj
from jitarrays.geometry.matrices import matmul
from jitarrays.numpy.complex_limits import COMPLEX_FUNCTIONS
from jitarrays.numpy.errors import UnsupportedError
from jitarrays.operations import arithmetic, bits, elementary, numpy_formulas
from jitarrays.operations.creation import full
from jitarrays.tensors.elementwise import compare_by_value
from jitarrays.tensors.numpy_types import convert_operands, promote_operands, read_operand, to_tensors
from jitarrays.tensors.tensor import Tensor


def make_complex(real: Any, imag: Any) -> Any:
    """The complex tensor with these parts, exactly: `real + 1j * imag` would turn infinities into NaN."""
    real, imag = promote_operands([real, imag])
    return real.of([real.get_real_node(), imag.get_real_node()], real.shape)


def to_mask(x: Any) -> Any:
    """Where an array or a number is not 0."""
    return x if operators.is_mask(x) else x != 0


_ARITHMETIC: dict[Any, str] = {
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv", np.power: "pow"},
    **{np.floor_divide: "floordiv", np.remainder: "mod", np.left_shift: "lshift", np.right_shift: "rshift"},
    **{np.bitwise_and: "and", np.bitwise_or: "or", np.bitwise_xor: "xor", np.matmul: "matmul"},
}
# The ufuncs behind Python's operators, each with its method and its reflected method.
OPERATOR_METHODS: dict[Any, tuple[str, str]] = {
    **{ufunc: (f"__{name}__", f"__r{name}__") for ufunc, name in _ARITHMETIC.items()},
    **{np.equal: ("__eq__", "__eq__"), np.not_equal: ("__ne__", "__ne__")},
    **{np.less: ("__lt__", "__gt__"), np.less_equal: ("__le__", "__ge__")},
    **{np.greater: ("__gt__", "__lt__"), np.greater_equal: ("__ge__", "__le__")},
}
COMPARISONS = OPERATOR_METHODS.keys() - _ARITHMETIC.keys()
_REAL_ONLY = {np.rint, np.minimum, np.maximum, np.fmin, np.fmax, *COMPARISONS} - {np.equal, np.not_equal}

_SAME_NAME = {
    operators: "add subtract multiply divide floor_divide remainder negative absolute power invert "
    "bitwise_and bitwise_or bitwise_xor left_shift right_shift equal not_equal less less_equal",
    arithmetic: "minimum maximum fmin fmax fmod floor ceil trunc copysign square isnan isinf isfinite",
    elementary: "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh asin acos atan "
    "atan2 asinh acosh atanh deg2rad rad2deg",
    bits: "frexp ldexp",
}
RULES: dict[Any, Callable[..., Any]] = {
    **{getattr(np, n): getattr(module, n) for module, names in _SAME_NAME.items() for n in names.split()},
    np.positive: operator.pos,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.fabs: abs,
    np.float_power: operators.power,
    np.reciprocal: lambda x: arithmetic.trunc_div(1, x) if x.dtype.is_integer else 1 / x,
    np.divmod: lambda a, b: (a // b, a % b),
    np.modf: numpy_formulas.modf,
    np.rint: arithmetic.round,
    np.radians: elementary.deg2rad,
    np.degrees: elementary.rad2deg,
    np.hypot: hypot,
    np.nextafter: numpy_formulas.nextafter,
    np.conjugate: conj,
    np.sign: numpy_formulas.sign,
    np.signbit: numpy_formulas.signbit,
    np.heaviside: numpy_formulas.heaviside,
    np.logaddexp: numpy_formulas.logaddexp,
    np.logaddexp2: numpy_formulas.logaddexp2,
    np.logical_and: lambda a, b: to_mask(a) & to_mask(b),
    np.logical_or: lambda a, b: to_mask(a) | to_mask(b),
    np.logical_xor: lambda a, b: to_mask(a) ^ to_mask(b),
    np.logical_not: lambda x: ~to_mask(x),
    np.matmul: matmul,
}
_ON_MASKS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys((np.add, np.maximum, np.fmax), operator.or_),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin), operator.and_),
    **dict.fromkeys((np.absolute, np.floor, np.ceil, np.trunc), operator.pos),
}


def unwrap_algebra(value: Any) -> Any:
    """A matrix or a quaternion as the vector of its components, which is all that NumPy sees."""
    is_algebra = isinstance(value, Nested) and value.descriptor.kind not in (VECTOR, COMPLEX)
    return value.array if is_algebra else value


def align_operands(operands: Sequence[Any]) -> list[Any]:
    """The operands in forms that broadcast as they would in NumPy. Numbers stay as they are.

    Arrays become tensors only where they must, since others also work as selections and in symbolic code.
    """
    values = [unwrap_algebra(read_operand(x)) for x in operands]
    arrays = [x for x in values if not category(type(x))]
    if not arrays:
        return to_tensors(*values)
    if all(isinstance(x, ArrayBase) and x.descriptor.kind is VECTOR for x in arrays):
        depths = {len(x.descriptor.shape) for x in arrays} - {0}
        is_real = all(category(type(x)) is not complex for x in values)
        if is_real and len(depths) <= 1 and len({x.descriptor.is_jit for x in arrays}) == 1:
            return values
    return convert_operands(values)


def cast_operand(operand: Any, dtype: DType) -> Any:
    """An array cast to `dtype`. A number stays as it is."""
    if not isinstance(operand, ArrayBase):
        return operand
    if operand.dtype is dtype:
        return operand
    return to_mask(operand) if dtype is BOOL else get_retyped_class(operand, dtype)(operand)


def _get_operand_type(operand: Any) -> Any:
    """The type of a weak number, or else the name of a dtype. A dtype itself would equal a type as a key."""
    number = category(type(operand))
    return "bool" if number is bool else number or operand.dtype.name


@cache
def _resolve_loop(ufunc: Any, operand_types: tuple[Any, ...], result_dtype: Any) -> list[DType]:
    """The dtypes to which NumPy casts operands of `operand_types`."""
    inputs = tuple(t if t in (int, float, complex) else DTYPES[t].numpy for t in operand_types)
    signature = (None,) * ufunc.nin + (result_dtype,) * ufunc.nout
    loop = ufunc.resolve_dtypes(inputs + (None,) * ufunc.nout, signature=signature)
    return [from_numpy_dtype(dtype) for dtype in loop[: ufunc.nin]]


def apply_ufunc(ufunc: Any, *inputs: Any, dtype: Any = None) -> Any:
    """`ufunc(*inputs)`, in the dtypes that NumPy chooses. NumPy's numbers are weak, as Python's are."""
    operands = convert_operands(inputs) if ufunc.signature else align_operands(inputs)
    operand_types = tuple(_get_operand_type(x) for x in operands)
    loop = _resolve_loop(ufunc, operand_types, None if dtype is None else np.dtype(dtype))
    if loop[0].kind == "c" and ufunc in _REAL_ONLY:
        raise UnsupportedError(f"{ufunc.__name__}() of complex numbers")
    operands = list(map(cast_operand, operands, loop))
    if loop[0].kind == "c" and ufunc.__name__ in COMPLEX_FUNCTIONS:
        return COMPLEX_FUNCTIONS[ufunc.__name__](*operands)
    if ufunc in COMPARISONS and all(isinstance(x, ArrayBase) for x in operands):
        return compare_by_value(RULES[ufunc], *operands)
    if ufunc in COMPARISONS and loop[0] is UINT64:  # no type holds it and a negative number
        operands = [x if isinstance(x, ArrayBase) or x >= 0 else -1.0 for x in operands]
    if ufunc is np.ldexp and not isinstance(operands[0], ArrayBase):
        operands[0] = full(get_retyped_class(operands[1], loop[0]), operands[0], operands[1].shape)
    return (_ON_MASKS.get(ufunc, RULES[ufunc]) if loop[0] is BOOL else RULES[ufunc])(*operands)


class Dispatchers(dict[tuple[type, ...], Callable[..., Any]]):
    """The code of one ufunc for each combination of operand classes: its rule, if nothing needs a cast."""

    def __init__(self, ufunc: Any) -> None:
        self.ufunc, self.general = ufunc, partial(apply_ufunc, ufunc)

    def __missing__(self, classes: tuple[Any, ...]) -> Callable[..., Any]:
        arrays = {cls for cls in classes if not category(cls)}
        if len(arrays) != 1 or not issubclass(cls := arrays.pop(), (Tensor, Flat)):
            return self.general
        operand_types = tuple(_get_operand_type(x if x is cls else category(x)(0)) for x in classes)
        is_direct = (
            cls.dtype.kind in "if"
            and self.ufunc is not np.ldexp
            and set(_resolve_loop(self.ufunc, operand_types, None)) == {cls.dtype}
            and (issubclass(cls, Tensor) or not self.ufunc.signature)
        )
        self[classes] = RULES[self.ufunc] if is_direct else self.general
        return self[classes]


DISPATCHERS = {ufunc: Dispatchers(ufunc) for ufunc in RULES}


def get_ufunc(name: str) -> Callable[..., Any]:
    """The traced ufunc `name` without options, for the other modules of this package."""
    dispatchers = DISPATCHERS[getattr(np, name)]
    return lambda *inputs: dispatchers[tuple(map(type, inputs))](*inputs)
