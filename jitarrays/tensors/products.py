"""Products of tensors, all brought to the form of one batched matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from codegen.ir import memory
from codegen.ir.components import reduce_axis
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32
from codegen.ir.interleaving import interleave_by_selects
from codegen.ir.memoization import memoize
from codegen.ir.node import Node
from codegen.ir.ops import ADD, NE, broadcast, cast
from codegen.library.matmul import Matmul, MatmulShape
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import get_real_dtype, require_computable
from jitarrays.arrays.parts import sum_of_products
from jitarrays.geometry.matrices import matmul
from jitarrays.tensors.arranging import permute_axes
from jitarrays.tensors.construction import as_tensors
from jitarrays.tensors.shapes import Shape, common_shape, count_elements, parse_integers, resolve_axes
from jitarrays.tensors.tensor import Tensor
from jitarrays.tensors.views import broadcast_to_shape, get_layout, permute_node

_MAX_UNROLLED_K_SIZE = 4
# A large matrix times a few columns is a sum for each column, so the matrix need not be stored.
_MAX_UNROLLED_COLUMNS = 4
_MIN_REDUCED_K_SIZE = 64
_MIN_FUSED_SIZE = 1 << 18


class Factor(NamedTuple):
    """A tensor, and the part that each of its axes plays in a product."""

    tensor: Any
    batch: tuple[int, ...]
    summed: tuple[int, ...]

    def lengths(self, axes: Sequence[int]) -> Shape:
        """The lengths of some axes."""
        return tuple(map(self.tensor.shape.__getitem__, axes))


class _Orders(NamedTuple):
    """The axis orders that make a factor a batch of matrices, and a batch of their transposes."""

    plain: Shape
    transposed: Shape


@memoize
def _plan_contraction(
    a_shape: Shape, a_batch: Shape, a_summed: Shape, b_shape: Shape, b_batch: Shape, b_summed: Shape
) -> tuple[MatmulShape, Shape, _Orders, _Orders]:
    """The shapes of the matrix product and of the result, and the axis orders of the two factors."""
    a_free = tuple(axis for axis in range(len(a_shape)) if axis not in a_batch + a_summed)
    b_free = tuple(axis for axis in range(len(b_shape)) if axis not in b_batch + b_summed)
    batch, rows, k_size = (tuple(a_shape[axis] for axis in axes) for axes in (a_batch, a_free, a_summed))
    columns = tuple(b_shape[axis] for axis in b_free)
    count_elements(batch + rows + columns)
    return (
        MatmulShape(*map(math.prod, (batch, rows, k_size, columns))),
        batch + rows + columns,
        _Orders(a_batch + a_free + a_summed, a_batch + a_summed + a_free),
        _Orders(b_batch + b_summed + b_free, b_batch + b_free + b_summed),
    )


def _to_matrices(node: Node, shape: Shape, orders: _Orders) -> tuple[Node, bool]:
    """`node` as a batch of matrices, and whether these are transposed, which may save a copy."""
    plain, stored = permute_node(node, shape, orders.plain), (node, get_layout(node)[0])
    if plain not in stored and (transposed := permute_node(node, shape, orders.transposed)) in stored:
        return transposed, True
    return plain, False


def _multiply_real(left: tuple[Node, bool], right: tuple[Node, bool], shape: MatmulShape) -> Node:
    (a, flip_a), (b, flip_b) = left, right
    if a.dtype is BOOL or a.dtype.is_low_precision:
        a, b = (cast(x, UINT32 if x.dtype is BOOL else FLOAT32) for x in (a, b))
    batch, rows, k_size, columns = shape
    if 0 in shape or k_size == 1:
        terms = batch, rows, k_size, columns
        products = broadcast_to_shape(a, (*terms[:3], 1), terms) * broadcast_to_shape(
            b, (batch, 1, k_size, columns), terms
        )
        return memory.reduce(ADD, products, (batch * rows, k_size, columns))
    if columns == 1:
        return _multiply_by_vector(a, b, batch, rows, k_size, is_k_last=not flip_a)
    if rows == 1:
        return _multiply_by_vector(b, a, batch, columns, k_size, is_k_last=flip_b)
    if k_size <= _MAX_UNROLLED_K_SIZE and columns >= memory.LONG_ROW:  # elementwise, so it is never stored
        a_row, a_k_stride = (1, rows) if flip_a else (k_size, 1)
        b_k_stride, b_column = (1, k_size) if flip_b else (columns, 1)
        a, b, axes = (
            broadcast(a, batch * rows * k_size),
            broadcast(b, batch * k_size * columns),
            (batch, rows, columns),
        )
        # Unit strides along the rows of the result make vector loads.
        b = memory.view(b, (batch, k_size, columns), (k_size * columns, b_k_stride, b_column))
        lefts = [memory.view(a, axes, (rows * k_size, a_row, 0), k * a_k_stride) for k in range(k_size)]
        rights = [memory.view(b, axes, (k_size * columns, 0, 1), k * columns) for k in range(k_size)]
        return sum_of_products(lefts, rights)
    if (
        columns <= _MAX_UNROLLED_COLUMNS
        and k_size >= _MIN_REDUCED_K_SIZE
        and rows * k_size >= _MIN_FUSED_SIZE
    ):
        b, strides = broadcast(b, batch * k_size * columns), (k_size * columns, 1 if flip_b else columns)
        vectors = [
            memory.view(b, (batch, k_size), strides, j * k_size if flip_b else j) for j in range(columns)
        ]
        results = [_multiply_by_vector(a, x, batch, rows, k_size, not flip_a) for x in vectors]
        return interleave_by_selects(results, batch * rows)
    return Matmul(flip_a, flip_b).make_node(a, b, shape)


def _multiply_by_vector(
    matrices: Node, vectors: Node, batch: int, length: int, k_size: int, is_k_last: bool
) -> Node:
    """One pass over `matrices`, which fuses with the work that computes them."""
    if is_k_last:
        products = matrices * broadcast_to_shape(vectors, (batch, 1, k_size), (batch, length, k_size))
        return reduce_axis(ADD, broadcast(products, batch * length * k_size), (batch * length, k_size, 1))
    products = matrices * broadcast_to_shape(vectors, (batch, k_size, 1), (batch, k_size, length))
    return reduce_axis(ADD, broadcast(products, batch * length * k_size), (batch, k_size, length))


def contract(a: Factor, b: Factor) -> Any:
    """The sum of products, with the batch axes first, then the free axes of `a`, then those of `b`."""
    dtype = require_computable(get_real_dtype(a.tensor.dtype))
    a_shape, b_shape = a.tensor.shape, b.tensor.shape
    shape, result_shape, a_orders, b_orders = _plan_contraction(a_shape, *a[1:], b_shape, *b[1:])
    lefts = [_to_matrices(part, a_shape, a_orders) for part in a.tensor.parts(whole=True)]
    rights = [_to_matrices(part, b_shape, b_orders) for part in b.tensor.parts(whole=True)]
    parts = [_multiply_real(left, right, shape) for left in lefts for right in rights]
    if len(parts) == 4:
        parts = [parts[0] - parts[3], parts[1] + parts[2]]
    return a.tensor.of([NE(x, 0) if dtype is BOOL else cast(x, dtype) for x in parts], result_shape)


def _factor(tensor: Any, summed: Any, batch: Any) -> Factor:
    """A factor from a user's axes."""
    batch = parse_integers(batch, "the batch axes")
    axes = resolve_axes(batch + parse_integers(summed, "the contracting axes"), tensor.ndim)
    return Factor(tensor, axes[: len(batch)], axes[len(batch) :])


@operation
def dot_general(lhs: Any, rhs: Any, dimension_numbers: Any) -> Any:
    """The sum of products over pairs of axes, once for each element of a batch.

    `dimension_numbers` is `((lhs contracting, rhs contracting), (lhs batch, rhs batch))`, each a sequence
    of axes. The result has the batch axes, then the other axes of `lhs`, then those of `rhs`.
    """
    try:
        (lhs_summed, rhs_summed), (lhs_batch, rhs_batch) = dimension_numbers
    except (TypeError, ValueError):
        raise OperandError(
            "The dimension numbers must be ((lhs contracting, rhs contracting), (lhs batch, rhs batch)), "
            f"as in (((1,), (0,)), ((), ())), not {dimension_numbers!r}."
        ) from None
    a, b = map(_factor, as_tensors([lhs, rhs]), (lhs_summed, rhs_summed), (lhs_batch, rhs_batch))
    for role, left, right in (("contracting", a.summed, b.summed), ("batch", a.batch, b.batch)):
        if a.lengths(left) != b.lengths(right):
            raise OperandError(
                f"Incompatible arguments. The shapes {a.tensor.shape} and {b.tensor.shape} "
                f"differ along their {role} axes {left} and {right}."
            )
    return contract(a, b)


@operation
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """The sum of products over the last `axes` axes of `a` and the first of `b`, or over two lists."""
    summed = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return dot_general(a, b, (summed, ((), ())))


class _MatmulOperand(NamedTuple):
    """The shape in which to see an operand of `matmul`, and its batch and contracted axes in that shape."""

    shape: Shape
    batch: Shape
    summed: Shape

    def make_factor(self, tensor: Any) -> Factor:
        """`tensor` as a factor."""
        return Factor(tensor if tensor.ndim == len(self.shape) else tensor.reshaped(self.shape), *self[1:])


@memoize
def _plan_matmul(
    a_shape: Shape, b_shape: Shape, a_summed: int, b_summed: int
) -> tuple[_MatmulOperand, _MatmulOperand, Shape, Shape]:
    """The operands, the order into which to permute the axes of their contraction, and the final shape."""
    if not a_shape or not b_shape:
        raise OperandError(f"Both operands need an axis, but have the shapes {a_shape} and {b_shape}. Use *.")
    stacks = a_shape[:-2], b_shape[:-2]
    pairs = list(zip(stacks[0][::-1], stacks[1][::-1], strict=False))
    if a_shape[a_summed] != b_shape[b_summed] or any(m != n and 1 not in (m, n) for m, n in pairs):
        raise OperandError(
            f"Incompatible arguments. The shapes {a_shape} and {b_shape} do not multiply: "
            f"axis {a_summed} of the first must be as long as axis {b_summed} of the second, "
            "and all but the last two axes must broadcast."
        )
    # An axis of the stack that one side lacks is a free axis of the other, so that nothing is repeated.
    own = [[-i for i in range(len(each), 0, -1) if each[-i] != 1] for each in stacks]
    shared = [axis for axis in own[0] if axis in own[1]]
    # Name the axes of the contraction by numbers that sort them as NumPy does: stack, rows, columns.
    names, operands, result_shape = list(shared), [], common_shape(stacks)
    for side, (shape, summed) in enumerate(((a_shape, a_summed), (b_shape, b_summed))):
        squeezed = (*(n for n in shape[:-2] if n != 1), *shape[-2:])
        operands.append(
            _MatmulOperand(squeezed, tuple(map(own[side].index, shared)), (summed % len(squeezed),))
        )
        names += [axis for axis in own[side] if axis not in shared] + [side] * (len(shape) > 1)
        result_shape += (shape[-3 - summed],) if len(shape) > 1 else ()
    return operands[0], operands[1], tuple(sorted(range(len(names)), key=names.__getitem__)), result_shape


@matmul.override(TENSOR)
def _matmul(A: Any, B: Any, At: bool = False, Bt: bool = False) -> Any:
    a, b = (A, B) if type(A) is type(B) and isinstance(A, Tensor) else as_tensors([A, B])
    a_summed, b_summed = (-2 if At and a.ndim > 1 else -1), (-1 if Bt or b.ndim == 1 else -2)
    left, right, order, shape = _plan_matmul(a.shape, b.shape, a_summed, b_summed)
    result = contract(left.make_factor(a), right.make_factor(b))
    return result if result.ndim == len(shape) <= 2 else permute_axes(result, order).reshaped(shape)
