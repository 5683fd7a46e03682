"""Matrices within flat buffers, packing them into one buffer, and their products with vectors."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

from codegen.ir import memory
from codegen.ir.node import SYMBOLIC, TRACKED, Node
from codegen.ir.ops import ABS, SELECT, TRUE, cast
from codegen.library.join import join_nodes
from jitarrays.arrays import containers
from jitarrays.arrays.base import ArrayBase, Flat, get_retyped_class
from jitarrays.arrays.construction import adopt_array
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.autodiff.gradients import grad
from jitarrays.nn.operators import Affine, Formula
from jitarrays.nn.vectors import CoopVec, apply_operator, check_width, join_classes
from jitarrays.operations.traits import type_v
from jitarrays.tensors.tensor import Tensor, get_tensor_class
from jitarrays.tracing import regions

_MAX_BUFFER_SIZE = 2**31


@dataclass(eq=False, repr=False)
class MatrixView:
    """A matrix within the flat array `buffer`. A vector is a matrix with one column.

    `shape`, `offset` and `stride` describe the stored rows, whatever `transpose` says. All layouts store
    rows in the same way, and all support derivatives.
    """

    buffer: Any = None
    shape: tuple[int, int] = (0, 0)
    offset: int = 0
    stride: int = 0
    layout: str = "row_major"
    transpose: bool = False

    @property
    def dtype(self) -> Any:
        """The `VarType` of the elements."""
        return type_v(self.buffer)

    @property
    def size(self) -> int:
        """The number of elements of `buffer` from the first of the matrix to its last."""
        rows, columns = self.shape
        return (rows - 1) * self.stride + columns if rows and columns else 0

    @property
    def T(self) -> MatrixView:
        """The transposed matrix."""
        return replace(self, transpose=not self.transpose)

    @property
    def grad(self) -> MatrixView:
        """The same view of the gradient of `buffer`."""
        return replace(self, buffer=grad(self.buffer))

    def __getitem__(self, key: Any) -> MatrixView:
        keys = key if isinstance(key, tuple) else (key, slice(None))
        if len(keys) != 2:
            raise IndexError(f"A MatrixView takes one or two indices, not {len(keys)}.")
        rows, columns = map(_select_range, keys[::-1] if self.transpose else keys, self.shape)
        if not rows or not columns or rows.step < 0 or columns.step != 1:
            raise IndexError(
                f"Cannot take {key!r} of a MatrixView of shape {self.shape}: the result must not be empty, "
                "and its stored rows must be contiguous and in order."
            )
        offset = self.offset + rows.start * self.stride + columns.start
        return replace(self, shape=(len(rows), len(columns)), offset=offset, stride=self.stride * rows.step)

    def __matmul__(self, vector: CoopVec) -> CoopVec:
        return matvec(self, vector)

    def __repr__(self) -> str:
        return (
            f"jitarrays.nn.MatrixView[buffer={get_type_name(type(self.buffer))}, layout={self.layout!r}, "
            f"shape={self.shape}, stride={self.stride}, offset={self.offset}, transpose={self.transpose}]"
        )

    def tensor(self) -> Any:
        """The matrix as a tensor, transposed if the view is."""
        shape, strides = self.get_axes()
        cls = get_tensor_class(self.buffer.descriptor)
        return cls.of([memory.view(self.get_table(), shape, strides, self.offset)], shape)

    def get_axes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """The shape and the strides, with `transpose` applied."""
        return (self.shape[::-1], (1, self.stride)) if self.transpose else (self.shape, (self.stride, 1))

    def get_table(self) -> Node:
        """The node of `buffer`, which must contain the matrix: its reads have no bounds check."""
        buffer, (rows, columns) = self.buffer, self.shape
        if not isinstance(buffer, Flat):
            raise OperandError(f"The buffer of a MatrixView must be a flat JIT array, not {buffer!r}.")
        node, end = regions.get_readable_node(buffer), self.offset + self.size
        if self.offset | self.stride | rows | columns < 0 or end > node.size or end > _MAX_BUFFER_SIZE:
            raise OperandError(f"{self!r} does not fit its buffer of {node.size} elements, or exceeds 2**31.")
        return buffer.of(node).node if node.flags & TRACKED else node


def _select_range(key: Any, length: int) -> range:
    if isinstance(key, slice):
        return range(length)[key]
    if not -length <= operator.index(key) < length:
        raise IndexError(f"The index {key} is out of range for an axis of length {length}.")
    return range(key % length, key % length + 1)


def _split_view(matrix: MatrixView) -> tuple[list[Any], tuple[Any, ...]]:
    return [matrix.buffer], (
        tuple(matrix.shape),
        matrix.offset,
        matrix.stride,
        matrix.layout,
        matrix.transpose,
    )


containers.register(
    MatrixView,
    containers.Layout(_split_view, lambda cls, key, items: cls(*items, *key), lambda *_: ".buffer"),
)
adopt_array.register(MatrixView, MatrixView.tensor)


@operation
def view(arg: Any, /) -> MatrixView:
    """A view of a flat array, or of a tensor with one or two axes. It shares the array."""
    if isinstance(arg, MatrixView):
        return replace(arg)
    buffer = arg.array if isinstance(arg, Tensor) else arg
    if not isinstance(buffer, Flat):
        raise OperandError(
            f"Expected a flat JIT array or a real JIT tensor, not a {get_type_name(type(arg))}."
        )
    if len(shape := arg.shape) not in (1, 2):
        raise OperandError(f"Expected a shape with 1 or 2 axes, not {shape}.")
    rows, columns = (*shape, 1)[:2]
    return MatrixView(buffer, (rows, columns), 0, columns)


def _copy_to_shared_buffer(trees: tuple[Any, ...], layout: str) -> Any:
    """`trees` with each matrix replaced by a view of one new buffer."""
    sources: list[MatrixView] = []
    packed: dict[int, MatrixView] = {}  # by the identity of the original, so that tied weights stay tied
    tensors: list[Any] = []

    def visit(tree: Any, is_in_module: bool) -> Any:
        if isinstance(tree, (MatrixView, Tensor)) or (isinstance(tree, ArrayBase) and not is_in_module):
            if id(tree) not in packed:
                sources.append(source := view(tree))
                tensors.append(replace(source, transpose=False).tensor())
                offset = sum(matrix.size for matrix in packed.values())
                own_layout = layout if source.shape[1] > 1 else "row_major"
                packed[id(tree)] = MatrixView(
                    None, source.shape, offset, source.shape[1], own_layout, source.transpose
                )
            return packed[id(tree)]
        if isinstance(tree, Packable):
            return tree._map_parameters(lambda value: visit(value, True))
        return containers.map_children(lambda child: visit(child, is_in_module), tree)

    results = [visit(tree, False) for tree in trees]
    if sources:
        cls = join_classes([type(source.buffer) for source in sources])
        buffer = cls.of(join_nodes([tensor.get_real_node() for tensor in tensors]))
        for matrix in packed.values():
            matrix.buffer = buffer
    return results[0] if len(results) == 1 else tuple(results)


class Packable:
    """A container of which only some tensors are parameters."""

    def _map_parameters(self, function: Any) -> Any:
        """A copy with `function(attribute)` for each attribute that may hold parameters."""
        raise NotImplementedError


@operation
def pack(*args: Any, layout: Literal["inference", "training"] = "inference") -> Any:
    """Copy the matrices and vectors in `args` into one buffer, and return `args` with views of it.

    The arguments may be arrays, tensors, views, modules, and containers of them.
    """
    if layout not in ("inference", "training"):
        raise OperandError(f"layout must be 'inference' or 'training', not {layout!r}.")
    return _copy_to_shared_buffer(args, layout)


@operation
def unpack(*args: Any) -> Any:
    """As `pack`, but the views have the layout "row_major"."""
    return _copy_to_shared_buffer(args, "row_major")


def matvec(A: MatrixView, x: CoopVec, b: MatrixView | None = None, /, transpose: bool = False) -> CoopVec:
    """`A @ x + b`, or `A.T @ x + b` with `transpose`. The result has the scalar type of `x`."""
    if not (
        isinstance(A, MatrixView) and isinstance(x, CoopVec) and (b is None or isinstance(b, MatrixView))
    ):
        names = ", ".join(get_type_name(type(operand)) for operand in (A, x, b))
        raise OperandError(f"matvec(): expected a MatrixView, a CoopVec and an optional MatrixView: {names}.")
    matrix = A.T if transpose else A
    views = (matrix,) if b is None else (matrix, b)
    forms: Any = [(type(matrix.buffer), matrix.offset, *matrix.get_axes()) for matrix in views]
    tables = [matrix.get_table() for matrix in views]
    product, cls = _get_product(x.type, x.storage.width, *forms)
    if tables[0].flags == TRACKED and (active := regions.get_active_mask()) is not TRUE:
        x = _clear_inactive_lanes(x, active)
    dtype = product.sum_dtype
    return apply_operator(product, cls, (x,), (), [cast(table, dtype) for table in tables])


def _select_finite(x: Node, active: Node) -> Node:
    return SELECT(active | (ABS(x) < math.inf), x, 0)


def _clear_inactive_lanes(x: CoopVec, active: Node) -> CoopVec:
    """The weight gradient sums over all lanes, so a NaN in one that skips the branch must not reach it."""
    if (active.flags | x.storage.flags) & SYMBOLIC or active.size not in (1, x.storage.size):
        return x
    return apply_operator(Formula(x.type.dtype, len(x), 1, _select_finite, (0, 1)), x.type, [x], [active])


@lru_cache(4096)
def _get_product(cls: Any, width: int, *forms: tuple[Any, ...]) -> tuple[Affine, Any]:
    """The operator and the result class for the (class, offset, shape, strides) of a matrix and any bias."""
    cls = join_classes([cls, *(get_retyped_class(form[0], cls.dtype) for form in forms)])
    if not cls.dtype.is_float:
        raise OperandError(f"matvec(): x must hold floats, not {cls.dtype}. Convert it with nn.cast().")
    (_, offset, (rows, columns), strides), bias_layout = forms[0], None
    if columns != width:
        raise OperandError(
            f"Cannot multiply a matrix of shape {rows, columns} by a vector of shape {(width,)}."
        )
    check_width("matvec", rows)
    for _, bias_offset, bias_shape, (bias_stride, _) in forms[1:]:
        if bias_shape != (rows, 1):
            raise OperandError(f"Cannot add a bias of shape {bias_shape} to a product of shape {rows, 1}.")
        bias_layout = bias_offset, bias_stride
    return Affine(cls.dtype, rows, columns, (offset, *strides), bias_layout), cls
