"""Products, lengths and angles of vectors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from codegen.ir import elementary, ops
from codegen.ir.dtypes import FLOAT32
from codegen.ir.node import Node, Op
from codegen.ir.ops import NUMBERS, cast
from codegen.transforms.composition import CompositeFunction, composite
from jitarrays.arrays.base import Flat, Nested, class_of
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import Elementwise
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.fast_paths import Specialization
from jitarrays.arrays.inline_caches import Classes
from jitarrays.arrays.operators import absolute, multiply
from jitarrays.arrays.parts import apply_polynomial, dot_product, get_components_as, sum_of_products
from jitarrays.arrays.precision import call_in_float32, is_low_precision
from jitarrays.arrays.promotion import holds_arrays, promote
from jitarrays.operations import reductions
from jitarrays.operations.elementary import atan2, cos, root_of_squares, rsqrt, sin
from jitarrays.operations.masking import as_vector
from jitarrays.operations.reductions import Axis, ReduceOp, apply_mask


def _convert_operand(value: Any) -> Any:
    """A list or tuple of arrays as a vector, which has a dtype; any other `value` as it is."""
    descriptor = holds_arrays(value) if type(value) in (list, tuple) else None
    return class_of(descriptor)(value) if descriptor else value


def _dot(*nodes: Node) -> Node:
    if (dtype := nodes[0].dtype).is_low_precision:
        return cast(_dot(*[cast(node, FLOAT32) for node in nodes]), dtype)
    return dot_product(*nodes)


_DOTS = {n: Elementwise("dot", "", _dot, NUMBERS, arity=2 * n) for n in range(1, 5)}


@operation
def dot(a: Any, b: Any, /, where: Any = True) -> Any:
    """The sum of `a * b` along the outermost axis, over the elements where the mask `where` holds."""
    if where is not True:  # in the operands, so that an excluded NaN stays out of the gradients too
        return dot(
            apply_mask(ReduceOp.Add, _convert_operand(a), where),
            apply_mask(ReduceOp.Add, _convert_operand(b), where),
        )
    if isinstance(a, Nested) and isinstance(b, Nested) and issubclass(a.value_type, Flat):
        length = len(a.components)
        if length == len(b.components) and length in _DOTS:
            return _DOTS[length](*a.components, *b.components)
    a, b = as_vector(_convert_operand(a)), as_vector(_convert_operand(b))
    if is_low_precision(a) or is_low_precision(b):
        return call_in_float32(dot, a, b)
    return reductions.sum(multiply(a, b))


@operation
def abs_dot(a: Any, b: Any, /, where: Any = True) -> Any:
    """`abs(dot(a, b))`."""
    return absolute(dot(a, b, where))


@operation
def squared_norm(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The sum of squares along `axis`; see `reduce`."""
    if where is not True:
        return squared_norm(apply_mask(ReduceOp.Add, value, where), axis, mode, keepdims)
    if axis is ... and not keepdims:
        return dot(value, value)
    if is_low_precision(value := as_vector(_convert_operand(value))):
        return call_in_float32(lambda x: squared_norm(x, axis, mode, keepdims), value)
    return reductions.sum(multiply(value, value), axis, mode, keepdims)


@operation
def norm(
    value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False, where: Any = True
) -> Any:
    """The Euclidean length along `axis`; see `reduce`. Its gradient at 0 is 0."""
    if where is not True:
        return norm(apply_mask(ReduceOp.Add, value, where), axis, mode, keepdims)
    if is_low_precision(value := _convert_operand(value)):
        return call_in_float32(lambda x: norm(x, axis, mode, keepdims), value)
    return root_of_squares(squared_norm(value, axis, mode, keepdims))


@operation
def normalize(value: Any, /) -> Any:
    """`value`, scaled to a length of 1."""
    if is_low_precision(value := _convert_operand(value)):
        return call_in_float32(normalize, value)
    return multiply(value, rsqrt(squared_norm(value)))


@operation
def cross(a: Any, b: Any, /) -> Any:
    """The cross product of two vectors of three components."""
    is_promoted = type(a) is type(b) and isinstance(a, Nested)
    cls = class_of(a.descriptor if is_promoted else promote([a, b]))
    a, b = (get_components_as(cls, a), get_components_as(cls, b)) if issubclass(cls, Nested) else ([], [])
    if len(a) != 3 or len(b) != 3:
        raise OperandError("Both operands must be vectors of three components.")
    multiply.check(cls.descriptor)
    return apply_polynomial(_cross, cls, a + b)


@composite("cross")
def _cross(x: Any, y: Any, z: Any, a: Any, b: Any, c: Any) -> list[Any]:
    return [y * c - z * b, z * a - x * c, x * b - y * a]


_sum_squares = CompositeFunction("squared_norm", lambda *nodes: sum_of_products(nodes, nodes))
_length = CompositeFunction("norm", lambda *nodes: root_of_squares.formula(_sum_squares(*nodes)))
_inverse_length = CompositeFunction("normalize", lambda *nodes: elementary.RSQRT(_sum_squares(*nodes)))


_abs_dot = CompositeFunction("abs_dot", lambda *nodes: ops.ABS(dot_product(*nodes)))


def _normalize(nodes: list[Node]) -> list[Node]:
    scale = _inverse_length(*nodes)
    return [node * scale for node in nodes]


def _specialize_reduction(function: Any, formula: Callable[..., Node], kinds: str) -> None:
    """Add the fast paths that reduce the components of a vector by `formula(*their nodes)`."""
    traced = CompositeFunction(function.__name__, formula)
    function.specialize("vector -> real", lambda nodes: traced(*nodes), kinds)


def _fold(op: Op, *nodes: Node) -> Node:
    return reduce(op, nodes)


def _find_cross(classes: Classes) -> Specialization | None:
    found = multiply.table.find_specialization(classes)
    is_vector = found and all(issubclass(cls, Nested) and cls.descriptor.shape == (3,) for cls in classes)
    if not found or not is_vector or found.dtype.is_low_precision:
        return None
    return found._replace(formula=lambda a, b: _cross(*a, *b))


dot.specialize("vector vector -> real", lambda a, b: dot_product(*a, *b), NUMBERS)
abs_dot.specialize("vector vector -> real", lambda a, b: _abs_dot(*a, *b))
normalize.specialize("vector -> vector", _normalize)
normalize.specialize("quaternion -> quaternion", _normalize)
cross.add_rule(2, _find_cross)
_specialize_reduction(squared_norm, _sum_squares, NUMBERS)
_specialize_reduction(norm, _length, ops.FLOATS)
_specialize_reduction(reductions.sum, partial(_fold, ops.ADD), NUMBERS)
_specialize_reduction(reductions.mean, lambda *nodes: _fold(ops.ADD, *nodes) / len(nodes), ops.FLOATS)
_specialize_reduction(reductions.prod, partial(_fold, ops.MUL), NUMBERS)
_specialize_reduction(reductions.min, partial(ops.reduce_extremum, ops.FMIN), NUMBERS)
_specialize_reduction(reductions.max, partial(ops.reduce_extremum, ops.FMAX), NUMBERS)
_specialize_reduction(reductions.all, partial(_fold, ops.AND), "b")
_specialize_reduction(reductions.any, partial(_fold, ops.OR), "b")
_specialize_reduction(reductions.none, lambda *nodes: ~_fold(ops.OR, *nodes), "b")


@operation
def unit_angle(a: Any, b: Any) -> Any:
    """The angle between two unit vectors, accurate also when they are nearly parallel or opposite."""
    return 2 * atan2(norm(a - b), norm(a + b))


@operation
def sphdir(theta: Any, phi: Any) -> Any:
    """The unit vector at the angle `theta` from the z axis, and `phi` round it."""
    radius = sin(theta)
    parts = [radius * cos(phi), radius * sin(phi), cos(theta)]
    return class_of(promote([theta, phi]).with_shape((3,)))(parts)
