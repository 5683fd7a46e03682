"""Why two operands promote as they do. The answers come from `promotion`; only the words are here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from codegen.ir.dtypes import BOOL
from jitarrays.arrays import lattice
from jitarrays.arrays.base import PYTHON_TYPES
from jitarrays.arrays.descriptor import COMPLEX, DYNAMIC, MATRIX, QUATERNION, TENSOR, VECTOR, Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import category, from_numpy_dtype, holds_arrays, join, promote
from jitarrays.display.markup import Report, Table, format_class_name
from jitarrays.operations.scalar_types import make_example, result_type

_NEUTRAL = Descriptor("scalar", False, VECTOR, (), BOOL)


class _Operand(NamedTuple):
    """An operand as promotion sees it. Numbers and host data are neutral in all but the scalar type."""

    name: str
    descriptor: Descriptor
    weak: type | None = None  # bool, int, float or complex, for numbers
    is_data: bool = False  # a sequence of numbers, or a NumPy array
    value: Any = None  # of a weak operand


class Step(NamedTuple):
    """What happens in one dimension."""

    dimension: str
    left: str
    right: str
    result: str
    reason: str


@dataclass(repr=False)
class Explanation(Report):
    """The class that two operands promote to, or the error that they give, and the steps that lead there."""

    operands: tuple[str, str]
    steps: list[Step]
    result: Any
    error: OperandError | None

    def table(self) -> Table:
        """One row for each dimension."""
        outcome = (
            f"is an error: {self.error.args[0]}" if self.error else f"gives {format_class_name(self.result)}."
        )
        return Table(
            ("", *self.operands, "Result", "Why"), self.steps, f"{' with '.join(self.operands)} {outcome}"
        )


def explain_promotion(a: Any, b: Any, /) -> Explanation:
    """Which class an elementwise operation on `a` and `b` takes place in and why, dimension by dimension.

    They may be arrays, classes, numbers or sequences. The explanation shows as a table; its `result`
    is the class, or None if the operands do not combine, and then `error` says why.
    """
    values = make_example(a), make_example(b)
    try:
        left, right = map(_classify_operand, values)
    except OperandError as error:
        return Explanation(
            (format_class_name(type(values[0])), format_class_name(type(values[1]))), [], None, error
        )
    left, right = _adapt_complex_kind(left, right), _adapt_complex_kind(right, left)
    try:
        result, promoted, failure = result_type(a, b), promote(values), None
    except OperandError as error:
        result, promoted, failure = None, None, error.with_traceback(None)
    steps = []
    for dimension, (format_operand, explain) in _DIMENSIONS.items():
        joined = promoted or _join_dimension(dimension, left, right)
        outcome = format_operand(_Operand("", joined)) if joined else "error"
        steps.append(
            Step(
                dimension, format_operand(left), format_operand(right), outcome, explain(left, right, joined)
            )
        )
    return Explanation((left.name, right.name), steps, result, failure)


def _classify_operand(value: Any) -> _Operand:
    name = format_class_name(type(value))
    if descriptor := holds_arrays(value):
        return _Operand(name, descriptor)
    if isinstance(value, np.ndarray):
        return _Operand(name, _NEUTRAL._replace(dtype=from_numpy_dtype(value.dtype)), None, value.ndim > 0)
    if number := category(type(value)):
        return _Operand(name, _NEUTRAL, number, False, value)
    own = promote([value])
    return _Operand(
        name, _NEUTRAL, complex if own.kind is COMPLEX else PYTHON_TYPES[own.dtype.kind], True, value
    )


def _adapt_complex_kind(operand: _Operand, other: _Operand) -> _Operand:
    """Complex numbers and data are of the complex kind, except beside a tensor."""
    own = operand.descriptor
    is_complex = own.is_leaf and (operand.weak is complex or own.dtype.kind == "c")
    if not is_complex or other.descriptor.kind is TENSOR:
        return operand
    return operand._replace(descriptor=own._replace(kind=COMPLEX, shape=(2,)))


def _join_dimension(dimension: str, left: _Operand, right: _Operand) -> Descriptor | None:
    """The join in one dimension alone, which tells the dimensions that fail from those that do not."""

    def isolate_dimension(own: Descriptor) -> Descriptor:
        if dimension == "Backend":
            return _NEUTRAL._replace(backend=own.backend)
        own = own._replace(backend="llvm" if own.is_jit else "scalar", dtype=BOOL)
        return own if dimension == "Kind" else own.with_shape(own.shape if dimension == "Shape" else ())

    try:
        if dimension == "Scalar type":
            return promote(
                [x.value if x.weak else np.zeros((), x.descriptor.dtype.numpy) for x in (left, right)]
            )
        if dimension == "Kind" and left.descriptor.kind is right.descriptor.kind:
            return max(left.descriptor, right.descriptor, key=lambda own: (len(own.shape), own.is_jit))
        return join(isolate_dimension(left.descriptor), isolate_dimension(right.descriptor))
    except OperandError:
        return None


def _format_kind(operand: _Operand) -> str:
    own = operand.descriptor
    if own.is_leaf:
        return "data" if operand.is_data else "flat" if own.is_jit else "number"
    return "vector" if own.kind is VECTOR else own.kind.prefix.lower()


def _format_shape(operand: _Operand) -> str:
    own = operand.descriptor
    if own.kind is TENSOR or operand.is_data:
        return "any"
    return f"({', '.join(['*' if n == DYNAMIC else str(n) for n in own.shape] + ['lanes'] * own.is_jit)})"


def _format_scalar_type(operand: _Operand) -> str:
    return f"{operand.weak.__name__} (weak)" if operand.weak else operand.descriptor.dtype.name


def _explain_backend(left: _Operand, right: _Operand, joined: Descriptor | None) -> str:
    if not joined:
        return "Arrays never move between the CPU and the GPU unasked."
    is_same = left.descriptor.backend == right.descriptor.backend
    return "The same." if is_same else f"Host values are handed to the {joined.backend} kernel."


def _explain_ad(left: _Operand, right: _Operand, joined: Descriptor | None) -> str:
    is_same = left.descriptor.ad == right.descriptor.ad
    return "The same." if is_same else "One AD operand is enough, so that no gradient is lost."


_EMBEDDINGS = {
    COMPLEX: "A real value becomes the real part, and a 2-vector both parts.",
    QUATERNION: "A real value becomes the real part, and a 4-vector all parts.",
    MATRIX: "A real value becomes a multiple of the identity.",
    TENSOR: "Beside a tensor, a number is 0-D, a flat array 1-D, and data keeps its axes.",
    VECTOR: "Numbers, flat arrays and vectors differ only in shape.",
}


def _explain_kind(left: _Operand, right: _Operand, joined: Descriptor | None) -> str:
    if _format_kind(left) == _format_kind(right):
        return "The same."
    if not joined:
        is_product = {_format_kind(left), _format_kind(right)} == {"matrix", "vector"}
        return "They do not combine, except in a product (* or @)." if is_product else "They do not combine."
    return _EMBEDDINGS[joined.kind]


def _explain_shape(left: _Operand, right: _Operand, joined: Descriptor | None) -> str:
    a, b = left.descriptor, right.descriptor
    if not joined:
        return "Axes line up from the left, and two fixed lengths must be equal, or one of them 1."
    if TENSOR in (a.kind, b.kind):
        return "A tensor's shape is no part of its class; it broadcasts from the right, as in NumPy."
    if left.is_data or right.is_data:
        return "The result's constructor reads the data: as lanes if it is flat, or else as components."
    if a.shape == b.shape:
        return "The same" + ", as lanes take no part" * (a.is_jit != b.is_jit) + "."
    if any(m != n and DYNAMIC in (m, n) for m, n in zip(a.shape, b.shape, strict=False)):
        return "Axes line up from the left, and a dynamic axis wins over a fixed one."
    if joined.kind is not VECTOR:
        return "The kind decides."
    return "Axes line up from the left, lanes aside, and a missing axis or one of length 1 broadcasts."


def _explain_dtype(left: _Operand, right: _Operand, joined: Descriptor | None) -> str:
    strong = [x.descriptor.dtype for x in (left, right) if not x.weak]
    if not joined:
        if any(dtype in lattice.FLOAT8 for dtype in strong):
            return "float8 is only for storage: cast it first."
        return "No integer type holds the number."
    if len(strong) == 2:
        low, high = sorted(strong, key=lambda dtype: dtype is joined.dtype)
        if low is high:
            return "The same."
        if high is joined.dtype:
            return f"{high} is above {low} in the order of scalar types."
        if "c" in (low.kind, high.kind):
            return "Complex types join by their real parts."
        return f"Neither holds the other, and {joined.dtype} is the first type above both."
    if not strong:
        return "With no array among them, numbers are as wide as Python's."
    if joined.dtype is strong[0]:
        return "A number is weak: it takes the array's type."
    if strong[0].is_integer and joined.dtype.is_integer:
        return f"The number does not fit {strong[0]}, so the type climbs to the first that holds it."
    return f"The number is of a higher category than {strong[0]}, and brings that category's default type."


_Reason = Callable[[_Operand, _Operand, Descriptor | None], str]
_DIMENSIONS: dict[str, tuple[Callable[[_Operand], str], _Reason]] = {
    "Backend": (lambda x: x.descriptor.backend, _explain_backend),
    "AD": (lambda x: "yes" if x.descriptor.ad else "no", _explain_ad),
    "Kind": (_format_kind, _explain_kind),
    "Shape": (_format_shape, _explain_shape),
    "Scalar type": (_format_scalar_type, _explain_dtype),
}
