"""Operators on cooperative vectors. Each is written twice: as a loop for one lane, and over all lanes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from codegen.ir import loops, memory
from codegen.ir.dtypes import BOOL, FLOAT32, DType
from codegen.ir.loops import Local, Loop
from codegen.ir.macros import MACRO, Macro
from codegen.ir.node import MAX_SIZE, SYMBOLIC, TRACKED, Node, common_size, constant, make
from codegen.ir.ops import FMA, MINIMUM, TRUE, TRUNC_DIV, cast, detach
from codegen.library.matmul import Matmul, MatmulShape
from jitarrays.nn.storage import LocalArray, Matrix, Storage, combine_flags, get_index, interleave_rows

# Above this, values come from the fused loops, so that no activation is stored unless a derivative needs it.
MAX_MATRIX_LANES = 1 << 18
_MAX_TILE_ROWS = 8  # accumulators; 8 cover the latency of two FMA units
_FIRST_STATE = 2  # the operand index of a counted loop's first variable after its mask and its counter


def make_counted_loop(
    bit: int,
    count: int,
    initial: Sequence[Node],
    size: int,
    flags: int,
    step: Callable[..., Sequence[Node]],
) -> Node:
    """The loop with flag `bit` that applies `step(counter, *state)` `count` times on `size` lanes."""
    initial = TRUE, get_index(0), *initial
    storages: list[loops.Storage] = [
        x if isinstance(x, Local) else "lanes" for x in map(memory.get_storage, initial)
    ]
    states = [
        loops.make_state(bit, x.dtype, size, storage, bool(flags & TRACKED))
        for x, storage in zip(initial, storages, strict=True)
    ]
    counter = states[1] + get_index(1)
    next_states = counter < get_index(count), counter, *step(*states[1:])
    return loops.make_loop(Loop(tuple(states), initial, next_states), size)


def _get_free_bit(flags: int) -> int:
    """The flag of a loop within all the bodies that `flags` names."""
    return 1 << max(flags.bit_length(), 1)


@dataclass(frozen=True)
class Operator:
    """A function of vectors, of nodes with a value for each lane, and of tables that it gathers from.

    Equal operators share plans, so the fields of a subclass must be hashable and must outlive a call.
    """

    dtype: DType
    width: int  # of the result

    def build_loop(self, vectors: Sequence[Node], values: Sequence[Node], tables: Sequence[Node]) -> Node:
        """A counted loop that leaves the result in its first variable. `vectors` are local arrays."""
        raise NotImplementedError

    def build_matrix(
        self, vectors: Sequence[Storage], values: Sequence[Node], tables: Sequence[Node], lane_count: int
    ) -> Node:
        """The result as a flat matrix of shape (width, lane_count)."""
        raise NotImplementedError

    def apply(
        self, vectors: Sequence[Storage], values: Sequence[Node] = (), tables: Sequence[Node] = ()
    ) -> Storage:
        """The result, as a matrix if derivatives can use matrix products, and otherwise fused."""
        flags = combine_flags((*vectors, *values, *tables))
        size = common_size((*vectors, *values), "CoopVec")  # type: ignore[arg-type]
        if flags & SYMBOLIC or not (flags or Matrix in map(type, vectors)):
            return self._apply_fused(vectors, values, tables, size)
        if not 0 < size * max([self.width, *(vector.width for vector in vectors)]) <= MAX_SIZE:
            return self._apply_fused(vectors, values, tables, size)
        fused = None
        if size > MAX_MATRIX_LANES and flags:
            detached = [x.detach() for x in vectors], list(map(detach, values)), list(map(detach, tables))
            fused = self._apply_fused(*detached, size)
        return Matrix(self.build_matrix(vectors, values, tables, size), self.width, fused)

    def _apply_fused(
        self, vectors: Sequence[Storage], values: Sequence[Node], tables: Sequence[Node], size: int
    ) -> Storage:
        arrays = [vector.local_array for vector in vectors]
        macro, output = _get_macro(self, len(arrays), len(values))
        loop = make(MACRO, BOOL, size, (*arrays, *values, *tables), macro)
        is_tracked = combine_flags(loop.args) & TRACKED
        if is_tracked or not size or (loop.flags and combine_flags(tables)):  # derivatives must see each read
            loop = self.build_loop(arrays, values, tables)
        array = make(loops.RESULT, self.dtype, size, (loop,), output)
        if is_tracked and self.dtype.is_float:
            array.flags |= TRACKED
        return LocalArray(array, self.width)


@lru_cache(4096)
def _get_macro(operator: Operator, vector_count: int, value_count: int) -> tuple[Macro, tuple[int, Local]]:
    """The macro of the loop of `operator`, and the attribute of its RESULT node."""

    def expand(*operands: Node) -> Node:
        end = vector_count + value_count
        return operator.build_loop(operands[:vector_count], operands[vector_count:end], operands[end:])

    macro = Macro(type(operator).__name__.lower(), expand, is_loop=True, operator=operator)
    return macro, (_FIRST_STATE, Local(operator.width))


@dataclass(frozen=True)
class Map(Operator):
    """Computes `group_size` consecutive components at a time, by `compute_group`.

    A vector operand supplies one component to each group. If it has fewer components than there are groups,
    each serves several consecutive groups.
    """

    group_size: int

    def compute_group(self, group_index: Node, *operands: Node) -> Sequence[Node]:
        """The components of one group, from a component of each vector, the values and the tables."""
        raise NotImplementedError

    def build_loop(self, vectors: Sequence[Node], values: Sequence[Node], tables: Sequence[Node]) -> Node:
        flags, count = combine_flags([*vectors, *values, *tables]), self.width // self.group_size

        def read_component(vector: Node, group_index: Node) -> Node:
            repeats = count // memory.get_storage(vector).length  # type: ignore[union-attr, operator]
            index = group_index if repeats == 1 else TRUNC_DIV(group_index, get_index(repeats))
            return memory.read(vector, index, TRUE)

        def step(group_index: Node, result: Node) -> Sequence[Node]:
            components = [read_component(vector, group_index) for vector in vectors]
            start = group_index * get_index(self.group_size)
            for i, value in enumerate(self.compute_group(group_index, *components, *values, *tables)):
                result = memory.write(result, value, start + get_index(i), TRUE)
            return [result]

        initial, size = (
            [memory.make_local(self.dtype, self.width)],
            common_size([*vectors, *values], "CoopVec"),
        )
        return make_counted_loop(_get_free_bit(flags), count, initial, size, flags, step)

    def build_matrix(
        self, vectors: Sequence[Storage], values: Sequence[Node], tables: Sequence[Node], lane_count: int
    ) -> Node:
        shape = self.width // self.group_size, lane_count
        operands = [vector.repeat_rows(*shape) for vector in vectors]
        operands += [x if x.size == 1 else memory.view(x, shape, (0, 1)) for x in values]
        group_index = memory.shared_strided(shape, (1, 0), 0)
        return interleave_rows(self.compute_group(group_index, *operands, *tables), *shape)


@dataclass(frozen=True)
class Formula(Map):
    """An elementwise formula. `operand_order` has the index of each operand among the vectors and values."""

    formula: Callable[..., Node]
    operand_order: tuple[int, ...]

    def compute_group(self, group_index: Node, *operands: Node) -> Sequence[Node]:
        return [cast(self.formula(*[operands[i] for i in self.operand_order]), self.dtype)]


@dataclass(frozen=True)
class Affine(Operator):
    """`A @ x + b`. The tables hold `A` and any `b`. Low-precision floats are summed in float32."""

    input_width: int
    weight_layout: tuple[int, int, int]  # offset, row stride, column stride
    bias_layout: tuple[int, int] | None  # offset, stride

    @property
    def sum_dtype(self) -> DType:
        """The dtype of the tables and of the accumulators."""
        return FLOAT32 if self.dtype.is_low_precision else self.dtype

    def build_loop(self, vectors: Sequence[Node], values: Sequence[Node], tables: Sequence[Node]) -> Node:
        (x,), flags = vectors, combine_flags([*vectors, *tables])
        offset, row_stride, column_stride = self.weight_layout
        bit, tile_count = _get_free_bit(flags), -(-self.width // _MAX_TILE_ROWS)
        rows = range(-(-self.width // tile_count))

        def compute_tile(tile_index: Node, result: Node) -> Sequence[Node]:
            # The last tile overlaps the one before it, unless the tiles divide the width.
            first_row = MINIMUM(tile_index * get_index(len(rows)), get_index(self.width - len(rows)))
            row_indices = [first_row + get_index(row) for row in rows]
            tile_start = first_row * get_index(row_stride) + get_index(offset)

            def add_column(column: Node, *sums: Node) -> Sequence[Node]:
                component = cast(memory.read(x, column, TRUE), self.sum_dtype)
                # Known to be below 2**31, the sums cannot wrap, so their constants fold into the addresses.
                start = (tile_start + column * get_index(column_stride)) & get_index(2**31 - 1)
                weights = [memory.gather(tables[0], start + get_index(row * row_stride)) for row in rows]
                return [FMA(weight, component, total) for weight, total in zip(weights, sums, strict=True)]

            biases = [self._read_bias(tables[-1], row_index) for row_index in row_indices]
            loop = make_counted_loop(2 * bit, self.input_width, biases, x.size, flags, add_column)
            for row, row_index in enumerate(row_indices):
                total = loops.make_loop_result(loop, _FIRST_STATE + row)
                result = memory.write(result, cast(total, self.dtype), row_index, TRUE)
            return [result]

        initial = [memory.make_local(self.dtype, self.width)]
        return make_counted_loop(bit, tile_count, initial, x.size, flags, compute_tile)

    def _read_bias(self, table: Node, row_index: Node) -> Node:
        if self.bias_layout is None:
            return constant(self.sum_dtype, 0)
        offset, stride = self.bias_layout
        return memory.gather(table, row_index * get_index(stride) + get_index(offset))

    def build_matrix(
        self, vectors: Sequence[Storage], values: Sequence[Node], tables: Sequence[Node], lane_count: int
    ) -> Node:
        offset, *strides = self.weight_layout
        weights = memory.view(tables[0], (self.width, self.input_width), strides, offset)
        shape = MatmulShape(1, self.width, self.input_width, lane_count)
        result = Matmul(has_lanes=True).make_node(weights, cast(vectors[0].matrix, self.sum_dtype), shape)
        if self.bias_layout:
            offset, stride = self.bias_layout
            result += memory.view(tables[-1], (self.width, lane_count), (stride, 0), offset)
        return cast(result, self.dtype)
