"""Arithmetic on shapes and axes, and the errors for those that do not fit."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

from codegen.ir.memoization import memoize
from codegen.ir.memory import MAX_SPLIT_LENGTH
from codegen.ir.node import MAX_SIZE, SizeError
from jitarrays.arrays.errors import OperandError

Shape = tuple[int, ...]
Axes = int | Sequence[int] | None


class AxisError(OperandError, IndexError):
    """An axis that the tensor does not have."""


def _has_items(value: Any) -> bool:
    """Whether `value` is iterable. An array without axes only claims to be."""
    return getattr(value, "ndim", None) != 0 and isinstance(value, Iterable)


def parse_integers(value: Any, role: str) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    try:
        is_sequence = type(value) is tuple or _has_items(value)
        return tuple(map(operator.index, value if is_sequence else (value,)))
    except TypeError:
        raise OperandError(f"Expected an integer or a sequence of them as {role}, not {value!r}.") from None


def count_elements(shape: Shape) -> int:
    """The number of elements. Refuses a shape that no tensor can have."""
    size = math.prod(shape)
    if size > MAX_SIZE or (shape and (min(shape) < 0 or max(shape) > MAX_SIZE)):
        raise SizeError(
            f"A tensor cannot have the shape {shape}: no length may be negative, "
            f"and it may have at most {MAX_SIZE} elements."
        )
    return size


def get_broadcast_size(shape: Shape) -> int:
    """As `count_elements`, but a short last axis does not count, as a reduction may remove it first."""
    size = math.prod(shape)
    is_splittable = size > MAX_SIZE and shape[-1] <= MAX_SPLIT_LENGTH and size // shape[-1] <= MAX_SIZE
    return size if is_splittable else count_elements(shape)


@memoize
def infer_shape(shape: Any, original: Shape) -> Shape:
    """A new shape for the elements of `original`, in which one length may be given as -1."""
    lengths, size = parse_integers(shape, "the shape"), math.prod(original)
    known = math.prod(length for length in lengths if length != -1)
    full = tuple(size // known if length == -1 and known else length for length in lengths)
    if lengths.count(-1) > 1 or min(full, default=0) < 0 or math.prod(full) != size:
        raise OperandError(
            f"A reshape cannot give the shape {lengths} to {size} elements of shape {original}. "
            "The number of elements must stay the same, and only one length may be -1."
        )
    return full


def get_dense_strides(shape: Shape) -> list[int]:
    """How many elements lie between neighbours along each axis, in C order."""
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return strides


def resolve_axis(axis: Any, ndim: int) -> int:
    """The number of one axis, counted from the front."""
    if type(axis) is int and -ndim <= axis < ndim:
        return axis % ndim
    if _has_items(axis):
        raise OperandError(f"Expected one axis, not {axis!r}.")
    return resolve_axes(axis, ndim)[0]


@memoize
def resolve_axes(axes: Any, ndim: int) -> tuple[int, ...]:
    """The numbers of distinct axes, counted from the front."""
    given = parse_integers(axes, "the axis")
    for axis in given:
        if not -ndim <= axis < ndim:
            raise AxisError(f"The axis {axis} is out of range for a tensor with {ndim} axes.")
    numbers = tuple(axis % ndim for axis in given)
    if len(set(numbers)) < len(numbers):
        raise OperandError(f"The axes {given} name one axis twice.")
    return numbers


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The shape with the axes before `axis` merged into one, and those after it too."""
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def with_axis(shape: Shape, axis: int, *lengths: int) -> Shape:
    """The shape with any number of axes in the place of one."""
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """The shape that all of `shapes` broadcast to."""
    return shapes[0] if len(set(shapes)) == 1 else _common_shape(*shapes)


@memoize
def _common_shape(*shapes: Shape) -> Shape:
    common = []
    for lengths in zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        distinct = set(lengths) - {1}
        if len(distinct) > 1:
            raise OperandError(
                f"Incompatible arguments. The shapes {' and '.join(map(str, dict.fromkeys(shapes)))} do not "
                "broadcast: counting from the last axis, their lengths must be equal or 1."
            )
        common.append(distinct.pop() if distinct else 1)
    return tuple(common[::-1])


def can_broadcast(shape: Shape, target: Shape) -> bool:
    """Whether `shape` stretches to `target`."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(m in (1, n) for m, n in pairs)
