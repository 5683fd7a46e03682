"""Reductions and running reductions along the axes of a tensor, and the statistics built on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import Any

from codegen.ir.components import reduce_axis
from codegen.ir.dtypes import FLOAT32
from codegen.ir.memoization import memoize
from codegen.ir.node import Node, Op
from codegen.ir.ops import ADD, MAXIMUM, MINIMUM, MUL, cast
from codegen.library.scan import Scan
from jitarrays.arrays.base import ArrayBase, Nested, class_of
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import get_complex_dtype, get_real_dtype, require_computable
from jitarrays.arrays.operators import divide
from jitarrays.geometry.analytic import imag, real
from jitarrays.operations import reductions, scans, vectors
from jitarrays.operations.arithmetic import select
from jitarrays.operations.creation import ones
from jitarrays.operations.elementary import root_of_squares
from jitarrays.operations.masking import broadcast_mask
from jitarrays.operations.reductions import Axis, ReduceOp, get_operator, normalize_axes
from jitarrays.tensors.arranging import moveaxis
from jitarrays.tensors.construction import as_tensor, as_tensors, cast_to, convert_like
from jitarrays.tensors.shapes import Shape, around, count_elements, resolve_axes, with_axis
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing.recording import apply_symbolically

Stages = list[tuple[int, int, int]]


def get_reduced_axes(tensor: Tensor, axis: Axis) -> tuple[int, ...]:
    """The axes to reduce, in rising order: all of them by default. One number passes for a line."""
    return _sort_axes(axis, tensor.ndim)


@memoize
def _sort_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    if not ndim and axis in (0, -1):
        return ()
    return tuple(range(ndim) if axis is None or axis is ... else sorted(resolve_axes(axis, ndim)))


def get_reduced_shape(shape: Shape, axes: tuple[int, ...], keepdims: bool) -> Shape:
    """What reducing `axes` leaves of a shape."""
    return tuple([1 if i in axes else length for i, length in enumerate(shape) if keepdims or i not in axes])


def require_elements(shape: Shape, axes: tuple[int, ...]) -> None:
    """Refuse to choose among no elements."""
    if any(shape[axis] == 0 for axis in axes):
        raise OperandError(
            f"There is no element to choose: the shape {shape} is empty along the axes {axes}."
        )


def merge_axes(tensor: Tensor, axes: tuple[int, ...]) -> tuple[Any, int]:
    """`tensor` with `axes` merged into one, and the number of that axis."""
    first = axes[0] if axes else 0
    moved = moveaxis(tensor, axes, range(first, first + len(axes)))
    merged = math.prod(tensor.shape[axis] for axis in axes)
    return moved.reshaped((*moved.shape[:first], merged, *moved.shape[first + len(axes) :])), first


def _plan_stages(shape: Shape, axes: tuple[int, ...]) -> Stages:
    """Each run of neighbouring axes is reduced at once; the longest first, as that leaves least to store."""
    runs = [(key, [shape[i] for i in run]) for key, run in groupby(range(len(shape)), axes.__contains__)]
    shape, stages = tuple(math.prod(lengths) for _, lengths in runs), []
    for axis in sorted((i for i, (key, _) in enumerate(runs) if key), key=lambda i: -shape[i]):
        stages.append(around(shape, axis))
        shape = with_axis(shape, axis, 1)
    return stages


def _reduce_node(operator: Op, node: Node, stages: Stages) -> Node:
    dtype, node = node.dtype, cast(node, FLOAT32) if node.dtype.is_low_precision else node
    for stage in stages:
        node = reduce_axis(operator, node, stage)
    return cast(node, dtype)


def _get_operator(op: ReduceOp, tensor: Tensor) -> Op:
    if tensor.dtype.kind == "c" and op in (ReduceOp.Min, ReduceOp.Max):
        tensor.get_real_node()
    return get_operator(op, get_real_dtype(tensor.dtype))


def _scan_complex_product(tensor: Any, axis: int, exclusive: bool, reverse: bool) -> Any:
    """The running products, by doubling the span that each element covers."""
    order = slice(None, None, -1 if reverse else 1)
    products, span = moveaxis(tensor, axis, 0)[order], 1
    if exclusive:
        products[1:] = products[:-1]
        products[:1] = 1
    while span < len(products):
        products[span:] = products[span:] * products[:-span]
        span *= 2
    return moveaxis(products[order], 0, axis)


def _reduce_complex_product(tensor: Any, axes: tuple[int, ...]) -> Any:
    """The product, by multiplying halves."""
    factors = moveaxis(*merge_axes(tensor, axes), 0)
    result = ones(class_of(tensor.descriptor), factors.shape[1:])
    while len(factors):
        half, is_odd = divmod(len(factors), 2)
        result = result * factors[-1] if is_odd else result
        factors = factors[:half] * factors[half : 2 * half]
    return result


@memoize
def _plan_reduction(shape: Shape, axis: Axis, keepdims: int) -> tuple[tuple[int, ...], Shape, Stages]:
    """The axes to reduce, the shape of the result, and the passes that compute it."""
    axes = _sort_axes(axis, len(shape))
    count_elements(result_shape := get_reduced_shape(shape, axes, bool(keepdims)))
    return axes, result_shape, _plan_stages(shape, axes)


def reduce_tensor(operator: Op, tensor: Any, axis: Axis, keepdims: bool = False) -> Any:
    """Combine the elements along `axis` by `operator`, which must suit the dtype of `tensor`."""
    shape = tensor.shape
    axes, result_shape, stages = _plan_reduction(shape, axis, 1 if keepdims else 0)
    if (operator is MINIMUM or operator is MAXIMUM) and 0 in shape:
        require_elements(shape, axes)
    if operator is MUL and tensor.dtype.kind == "c":
        return _reduce_complex_product(tensor, axes).reshaped(result_shape)
    return tensor.of([_reduce_node(operator, part, stages) for part in tensor.parts()], result_shape)


@reductions.reduce.override(TENSOR)
def _reduce(
    op: ReduceOp, value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False
) -> Any:
    if not isinstance(value, Tensor):
        return reductions.reduce.general(op, value, axis, mode, keepdims)
    return reduce_tensor(_get_operator(op, value), value, axis, keepdims)


@scans.prefix_reduce.override(TENSOR)
def _prefix_reduce(
    op: ReduceOp, value: Any, axis: Any = 0, exclusive: bool = True, reverse: bool = False
) -> Any:
    if not isinstance(value, Tensor):
        return scans.prefix_reduce.general(op, value, axis, exclusive, reverse)
    scan, result = Scan(_get_operator(op, value), bool(exclusive), bool(reverse)), +value
    for i in get_reduced_axes(value, axis):
        if scan.operator is MUL and value.dtype.kind == "c":
            result = _scan_complex_product(result, i, exclusive, reverse)
        else:
            result = value.of(
                [scan.make_node(x, around(value.shape, i)) for x in result.parts(whole=True)], value.shape
            )
    return result


def _apply_to_blocks(function: Any, op: ReduceOp, value: Any, *args: Any, **options: Any) -> Any:
    """Blocks run through the elements in C order, and the result has one axis unless it is as large."""
    if not isinstance(value, Tensor):
        return function.general(op, value, *args, **options)
    if value.dtype.kind == "c" and op is not ReduceOp.Add:
        raise OperandError(
            "Blocks of complex numbers can only be summed. Reshape the tensor and reduce an axis."
        )
    parts = [as_tensor(function(op, handle, *args, **options)).parts()[0] for handle in value.handles]
    return value.of(parts, (parts[0].size,) if function is scans.block_reduce else value.shape)


scans.block_reduce.override(TENSOR)(partial(_apply_to_blocks, scans.block_reduce))
scans.block_prefix_reduce.override(TENSOR)(partial(_apply_to_blocks, scans.block_prefix_reduce))


def _compute_in_floats(tensor: Any, statistic: Callable[[Any], Any], whole_numbers: bool = False) -> Any:
    """`statistic(tensor)` in at least float32, rounded once if the tensor holds narrower floats."""
    dtype = require_computable(get_real_dtype(tensor.dtype))
    if not dtype.is_low_precision:
        return statistic(tensor if dtype.is_float or whole_numbers else cast_to(tensor, FLOAT32))
    result = statistic(cast_to(tensor, get_complex_dtype(FLOAT32) if tensor.dtype.kind == "c" else FLOAT32))
    return cast_to(result, tensor.dtype if result.dtype.kind == "c" else dtype)


def _count(array: Any, axis: Axis) -> int:
    axes = get_reduced_axes(array, axis) if isinstance(array, Tensor) else normalize_axes(axis, array.ndim)
    return math.prod(map(array.shape.__getitem__, axes))


def _square_magnitudes(tensor: Any) -> Any:
    return real(tensor) ** 2 + imag(tensor) ** 2 if tensor.dtype.kind == "c" else tensor * tensor


def compute_mean(tensor: Any, axis: Axis, keepdims: bool = False) -> Any:
    """The mean along `axis`, in at least float32."""
    count = apply_symbolically(float, _count(tensor, axis))
    return _compute_in_floats(tensor, lambda x: reduce_tensor(ADD, x, axis, keepdims) / count)


@reductions.mean.override(TENSOR)
def _mean(value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False) -> Any:
    if not isinstance(value, Tensor):
        return reductions.mean.general(value, axis, mode, keepdims)
    return compute_mean(value, axis, keepdims)


@vectors.squared_norm.override(TENSOR)
def _squared_norm(value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False) -> Any:
    return _compute_in_floats(
        as_tensor(value), lambda x: reductions.sum(_square_magnitudes(x), axis, mode, keepdims), True
    )


@vectors.norm.override(TENSOR)
def _norm(value: Any, axis: Axis = ..., mode: str | None = None, keepdims: bool = False) -> Any:
    return _compute_in_floats(
        as_tensor(value), lambda x: root_of_squares(_squared_norm(x, axis, mode, keepdims))
    )


@vectors.dot.override(TENSOR)
def _dot(a: Any, b: Any, /) -> Any:
    a, b = as_tensors([a, b])
    axis = 0 if a.ndim or b.ndim else None
    return _compute_in_floats(a, lambda x: reductions.sum(x * b, axis), True)


def _compute_deviation(
    value: Any, axis: Axis, keepdims: bool, ddof: float, where: Any, finish: Callable[[Any], Any]
) -> Any:
    """`finish(the variance)`, in two passes, so that a large mean costs no accuracy."""

    def statistic(x: Any) -> Any:
        if where is True and isinstance(x, Tensor):
            squares = reduce_tensor(ADD, _square_magnitudes(x - compute_mean(x, axis, True)), axis, keepdims)
            return finish(squares / float(max(_count(x, axis) - ddof, 0)))
        centered = x - reductions.mean(x, axis, None, True, where)
        squares = vectors.squared_norm(centered, axis, None, keepdims, where)
        if where is True:
            return finish(divide(squares, float(max(_count(x, axis) - ddof, 0))))
        count = reductions.count(broadcast_mask(where, x), axis, keepdims)
        return finish(divide(squares, select(count > ddof, count - ddof, 0)))

    if isinstance(value, Nested):  # which stays lane by lane
        return statistic(value)
    result = _compute_in_floats(as_tensor(value), statistic)
    return convert_like(value, result) if isinstance(value, ArrayBase) or result.ndim else result.item()


@operation
def var(
    value: Any,
    axis: Axis = ...,
    mode: str | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    where: Any = True,
) -> Any:
    """The sum of squared deviations from the mean along `axis`, over their number less `ddof`.

    Only the elements for which the mask `where` holds count.
    """
    return _compute_deviation(value, axis, keepdims, ddof, where, lambda variance: variance)


@operation
def std(
    value: Any,
    axis: Axis = ...,
    mode: str | None = None,
    keepdims: bool = False,
    ddof: float = 0,
    where: Any = True,
) -> Any:
    """The square root of `var`. Its gradient at 0 is 0."""
    return _compute_deviation(value, axis, keepdims, ddof, where, root_of_squares)
