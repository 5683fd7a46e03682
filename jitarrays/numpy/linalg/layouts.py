"""Converting users' arrays to the matrices of `codegen.linalg`, and the results back."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import FLOAT32, UINT32
from codegen.ir.node import Node, constant, index, scalar
from codegen.ir.ops import TRUE, broadcast, cast
from codegen.library.join import interleave_nodes
from codegen.linalg.calls import Origin
from codegen.linalg.matrices import Dense, Matrices, Unrolled
from codegen.linalg.numbers import Number, make_real, select
from codegen.reference import interpret
from codegen.runtime.checks import merge_lanes
from jitarrays.arrays.base import ArrayBase, class_of
from jitarrays.arrays.descriptor import MATRIX, VECTOR
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import get_real_dtype
from jitarrays.arrays.promotion import promote
from jitarrays.geometry.matrices import Matrix
from jitarrays.tensors.numpy_types import cast_to_inexact, promote_operands
from jitarrays.tensors.shapes import Shape, common_shape
from jitarrays.tensors.views import broadcast_to_shape
from jitarrays.tracing import regions
from jitarrays.tracing.sites import format_user_line

# The most rows and columns of a matrix that is unrolled. Compile time grows with the cube.
MAX_UNROLLED_LENGTH = 8
MAX_UNROLLED_COMPLEX_LENGTH = 6


class ShapeError(OperandError, np.linalg.LinAlgError):
    """An operand has too few axes, or is not square."""


def _make_origin(name: str, active: Node) -> Origin:
    return Origin(f"linalg.{name}() at {format_user_line()}", active)


def require_matrices(name: str, tensor: Any, is_square: bool = False) -> Any:
    """Refuse a tensor whose last two axes are no matrix, or no square one."""
    if tensor.ndim < 2 or (is_square and tensor.shape[-1] != tensor.shape[-2]):
        expected = "(..., n, n)" if is_square else "(..., m, n)"
        raise ShapeError(f"linalg.{name}() needs a tensor of shape {expected}, not {tensor.shape}.")
    return tensor


def reject_lanes(name: str, a: Any) -> Any:
    """Refuse a JIT `Matrix`, whose last axis is its lanes."""
    if isinstance(a, Matrix) and a.descriptor.is_jit:
        raise OperandError(
            f"linalg.{name}() takes no {get_type_name(type(a))}. Use a tensor of shape (..., m, n)."
        )
    return a


class TensorLayout:
    """The operands of one call, whose leading axes broadcast. Low-precision floats use float32."""

    def __init__(self, name: str, *operands: Any, is_square: bool = False, may_unroll: bool = True) -> None:
        tensors = promote_operands([reject_lanes(name, x) for x in operands])
        tensors = [require_matrices(name, cast_to_inexact(x)) for x in tensors]
        self.model = require_matrices(name, tensors[0], is_square)
        self.origin = _make_origin(name, merge_lanes(regions.get_active_mask()))
        self.batch_shape = common_shape([x.shape[:-2] for x in tensors])
        self.is_complex, self._dtype = self.model.dtype.kind == "c", get_real_dtype(self.model.dtype)
        self.is_empty = any(x.size == 0 for x in tensors)
        limit = MAX_UNROLLED_COMPLEX_LENGTH if self.is_complex else MAX_UNROLLED_LENGTH
        self.is_unrolled = may_unroll and all(length <= limit for x in tensors for length in x.shape[-2:])
        self.matrices: list[Any] = [] if self.is_empty else [self.load(x) for x in tensors]
        if self.matrices and not self.is_unrolled and self.origin.active is not TRUE:
            # A library call has no mask, so in a branch that is not taken it gets a matrix that cannot fail.
            matrices = self.matrices[0]
            identity = matrices.map(lambda _: make_real(matrices.dtype, 1)).keep_band(0, 0)
            self.matrices[0] = matrices.combine(partial(select, self.origin.active), identity)

    def load(self, tensor: Any) -> Matrices:
        """The matrices of a tensor that is not empty."""
        shape, batch_size = tensor.shape[-2:], math.prod(self.batch_shape)
        dtype, count = FLOAT32 if self._dtype.is_low_precision else self._dtype, math.prod(shape)
        parts = [cast(part, dtype) for part in tensor.parts(whole=True)]
        is_shared = self.is_unrolled and tensor.size == count
        if not is_shared:
            full_shape = self.batch_shape + shape
            parts = [
                broadcast(broadcast_to_shape(x, tensor.shape, full_shape), batch_size * count) for x in parts
            ]
        if not self.is_unrolled:
            return Dense([Number(*parts)], shape, dtype, batch_size)
        start = None if is_shared else index(batch_size) * count
        indices = [start + i if start else constant(UINT32, i) for i in range(count)]
        numbers = [Number(*[memory.gather(x, i) if count > 1 else x for x in parts]) for i in indices]
        return Unrolled(numbers, shape, dtype)

    def _store(self, matrices: Any, shape: Shape, is_complex: bool) -> Any:
        batch_size, zero = math.prod(self.batch_shape), constant(matrices.dtype, 0)
        numbers = matrices.numbers if self.is_unrolled else [matrices.get_elements()]
        parts = []
        for nodes in ([x.re or zero for x in numbers], [x.im or zero for x in numbers])[: 1 + is_complex]:
            joined = (
                interleave_nodes([broadcast(x, batch_size) for x in nodes]) if len(nodes) > 1 else nodes[0]
            )
            parts.append(cast(joined, self._dtype))
        return self.model.of(parts, self.batch_shape + shape)

    def store_matrix(self, matrices: Matrices) -> Any:
        """The tensor of `matrices`."""
        return self._store(matrices, matrices.shape, self.is_complex or matrices.is_complex)

    def store_vector(self, matrices: Matrices) -> Any:
        """The tensor of single rows or columns. It is real if those are."""
        return self._store(matrices, (math.prod(matrices.shape),), matrices.is_complex)

    def store_number(self, matrices: Matrices, is_real: bool = False) -> Any:
        """The tensor of 1 x 1 matrices."""
        return self._store(matrices, (), self.is_complex and not is_real)

    def fill(self, shape: Shape, value: float = 0, is_real: bool = False) -> Any:
        """A constant result for empty operands."""
        parts = [constant(self._dtype, value), constant(self._dtype, 0)]
        return self.model.of(parts[: 1 + (self.is_complex and not is_real)], self.batch_shape + shape)


class LaneLayout:
    """The operands of one call on a `Matrix`, and perhaps on a vector or a second matrix."""

    is_empty = False

    def __init__(self, name: str, *operands: Any) -> None:
        joined = promote(operands, product=True) if len(operands) > 1 else operands[0].descriptor
        size = len(operands[0])
        if joined.shape[0] != size or operands[0].descriptor.shape != (size, size):
            raise OperandError(
                f"linalg.{name}() cannot take a {get_type_name(type(operands[0]))} with these operands."
            )
        self._leaf, self._size, self.origin = (
            joined.with_shape(()),
            size,
            _make_origin(name, regions.get_active_mask()),
        )
        self.matrices: list[Any] = [self._load(x) for x in operands]

    def _get_class(self, axis_count: int) -> Any:
        shaped = self._leaf.with_shape((self._size,) * axis_count)
        return class_of(shaped._replace(kind=MATRIX if axis_count == 2 else VECTOR))

    def _load(self, operand: Any) -> Unrolled:
        is_matrix, dtype = isinstance(operand, Matrix), self._leaf.dtype
        array = self._get_class(1 + is_matrix)(operand)
        leaves = (
            [leaf for row in array.components for leaf in row.components] if is_matrix else array.components
        )
        nodes = [leaf.node if isinstance(leaf, ArrayBase) else scalar(dtype, leaf) for leaf in leaves]
        dtype = FLOAT32 if dtype.is_low_precision else dtype
        return Unrolled(
            [Number(cast(x, dtype)) for x in nodes], (self._size, len(nodes) // self._size), dtype
        )

    def _store(self, matrices: Matrices) -> list[Any]:
        nodes = [cast(x.get_real_node(matrices.dtype), self._leaf.dtype) for x in matrices.numbers]
        if not self._leaf.is_jit:
            return [value.item() for value in interpret(nodes, lambda buffer: buffer)]
        return list(map(class_of(self._leaf).of, nodes))

    def store_matrix(self, matrices: Matrices) -> Any:
        """The `Matrix`, or for a single column the vector."""
        return self._get_class(1 + (matrices.shape[1] > 1))(*self._store(matrices))

    def store_vector(self, matrices: Matrices) -> Any:
        """The vector of a single row."""
        return self._get_class(1)(*self._store(matrices))

    def store_number(self, matrices: Matrices, is_real: bool = True) -> Any:
        """The flat array of a 1 x 1 matrix."""
        return self._store(matrices)[0]


def make_layout(name: str, *operands: Any, is_square: bool = False) -> Any:
    """The layout that fits the first of `operands`."""
    if isinstance(operands[0], Matrix):
        return LaneLayout(name, *operands)
    return TensorLayout(name, *operands, is_square=is_square)
