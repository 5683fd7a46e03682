"""Nodes that reach across lanes: gathers, scatters, reductions, library calls, local arrays.

Memory accesses are unchecked. An index that comes from the user goes through `check_index` first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, lru_cache
from typing import Any, ClassVar, NamedTuple

from codegen.ir import loops
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32, UINT64, DType
from codegen.ir.loops import LOOP, RESULT, STATE, Local, Loop, Storage
from codegen.ir.memoization import memoize
from codegen.ir.node import (
    CONSTANT,
    INDEX,
    MAX_SIZE,
    SYMBOLIC,
    TRACKED,
    Node,
    Op,
    common_size,
    constant,
    extent,
    index,
    make,
    scalar,
    validate_size,
)
from codegen.ir.ops import ADD, AND, DETACH, MAXIMUM, MINIMUM, MUL, OR, SELECT, TRUE, broadcast, cast
from codegen.ir.records import MAX_CHANNEL_COUNT, MAX_RECORD_LENGTH, make_record_operands

CHECK = Op("check", cost=2)  # (index, mask, size, site): the mask, less the lanes it reports as faults
GATHER = Op("gather", cost=12)  # (source, index, mask): 0 where the mask is false
SCATTER = Op("scatter", cost=16)  # (target, value, index, mask): the target's next version; attr: a Write
ATOMIC = Op("atomic", cost=1000)  # (target, index, mask, *values): the next version and the old elements
STRIDED = Op("strided")  # (offset, extent, stride, extent, stride, ...); attr: a ViewKind
# (coordinate, extent, coordinate, extent, ...): whether each coordinate is below its extent.
INSIDE = Op("inside")
REDUCE = Op("reduce")  # (x), or (x, length, inner) for one axis; attr: (operator, axis)
LIBRARY_CALL = Op("library_call", cost=1000)  # whole arrays, then extents; attr: a LibraryCall

LOCAL = Op("local", cost=0)  # (fill), or nothing to leave it undefined; attr: a Local
READ = Op("read", cost=4)  # (local, index, mask)
WRITE = Op("write", cost=4)  # (local, value, index, mask): the next version; attr: (a Local, a Write)

# These describe a view. They get no buffer unless an array holds them, so all graphs can share one.
LAYOUT = frozenset({STRIDED, INSIDE})

# Kernels report a bad index as int64. This bit of the site says to read it as uint64.
UNSIGNED_INDEX = 1 << 31

# Rows shorter than this would leave most of a packet idle.
LONG_ROW = 12
NARROW_WIDTH = 16  # of the packets for rows up to this long
_MIN_NARROW_SIZE = 1 << 17  # a smaller view is not worth a kernel of its own
HUGE_BROADCAST_SIZE = 1 << 23
# A last axis up to this long may be reduced one component at a time, so it does not count towards the size
# limit of a broadcast. A plan refuses an oversized array that is left.
MAX_SPLIT_LENGTH = 16
_MIN_REREAD_COUNT = 128  # of a row, from which a kernel that copies it takes less time than it saves
_MIN_CHANNEL_SIZE = 1 << 13  # from which the stride of one channel is compiled in, to load it by shuffles


class ViewKind(IntEnum):
    """What plans and kernels know about the extents of a view."""

    SHORT_ROWS = 0  # below LONG_ROW: each lane computes its own coordinates
    LONG_ROWS = 1
    NARROW_ROWS = 2  # many rows, each of which fills half to all of a narrow packet
    HUGE_BROADCAST = 3  # has long rows. What depends on such views alone is computed again rather than stored


class Write(NamedTuple):
    """How a scatter changes its target."""

    operator: Op | None = None  # combines the element with the value; None overwrites
    unique: bool = False  # no two active lanes have the same index


class RecoverableWrite(Write):
    """The `Write` of a user's scatter, which is discarded once its IndexError has been raised.

    It compares equal to a plain `Write`, so both share plans and kernels.
    """


class WidenedWrite(RecoverableWrite):
    """A `RecoverableWrite` to the float32 copy of a low-precision target. A cast back is its only user."""


@cache
def _get_write(operator: Op | None, unique: bool, recoverable: bool) -> Write:
    return (RecoverableWrite if recoverable else Write)(operator, unique)


class SymbolicError(RuntimeError):
    """A value of one loop step or one branch was used where all lanes are needed at once."""


def require_concrete(node: Node, action: str) -> Node:
    """Refuse a symbolic value. `action` completes "Cannot ... a symbolic array"."""
    if node.flags & SYMBOLIC:
        raise SymbolicError(
            f"Cannot {action} a symbolic array: a value computed in a symbolic loop or branch exists only "
            "there, one lane at a time. Return it as part of the state, or pass mode='evaluated'."
        )
    return node


def get_storage(node: Node) -> Storage:
    """What kind of state variable would carry `node`."""
    while node.op is DETACH and node.flags and node.args:
        node = node.args[0]
    if node.op is STATE or node.op is LOCAL:
        return node.attr
    if node.op is RESULT:
        return node.attr[1]
    if node.op is WRITE:
        return node.attr[0]
    return "array" if node.op is SCATTER else "lanes"


def get_lane_count(node: Node) -> int:
    """On how many lanes `node` is computed, which for some is not the size of their value."""
    if node.op is SCATTER:
        return common_size(node.args[1:], "scatter")
    return node.args[0].size if node.op is REDUCE or node.op is RESULT else node.size


def list_overwritten_operands(node: Node) -> list[int]:
    """The indices of the operands that `node` turns into their next version."""
    if node.op is LOOP:
        states = Loop.of(node).states
        return [len(states) + i for i, state in enumerate(states) if state.attr != "lanes"]
    return [0] if node.op is SCATTER or node.op is ATOMIC or node.op is WRITE else []


def _require_array(array: Node, action: str) -> Node:
    is_whole = not array.flags & SYMBOLIC or get_storage(array) == "array"
    return array if is_whole else require_concrete(array, action)


_get_shared_extent = lru_cache(1024)(extent)


def check_index(index: Node, mask: Node, size: int, site: Node) -> tuple[Node, Node]:
    """A uint32 index and a mask that are safe for `size` elements, from an index of any integer type.

    Evaluating them raises IndexError, naming `site`, if an active lane is out of range.
    """
    lanes = index.size if mask is TRUE else common_size((index, mask), "index")
    if index.dtype is UINT64:
        site = scalar(UINT32, site.attr | UNSIGNED_INDEX)
    limit = _get_shared_extent(size) if type(size) is int else extent(size)  # `freeze` has symbolic sizes
    return cast(index, UINT32), make(CHECK, BOOL, lanes, (index, mask, limit, site))


def gather(source: Node, index: Node, mask: Node = TRUE) -> Node:
    """`source[index]` where `mask` holds, else 0."""
    args = (_require_array(source, "gather from"), index, mask)
    return make(GATHER, source.dtype, common_size(args[1:], "gather"), args)


def scatter(
    target: Node,
    value: Node,
    index: Node,
    mask: Node = TRUE,
    operator: Op | None = None,
    unique: bool = False,
    recoverable: bool = False,
) -> Node:
    """The version of `target` after `value` is written, or combined by `operator`, at `index`."""
    args = (_require_array(target, "scatter to"), value, index, mask)
    common_size(args[1:], "scatter")
    if operator and target.dtype.is_low_precision:
        wide = cast(require_concrete(target, f"accumulate {target.dtype} values into"), FLOAT32)
        wide = scatter(wide, cast(value, FLOAT32), index, mask, operator, unique)
        wide.attr = WidenedWrite(operator, unique) if recoverable else wide.attr
        return cast(wide, target.dtype)
    attr = _get_write(operator, unique, recoverable)
    return make(SCATTER, target.dtype, target.size, args, attr)


def record_field(index: Node) -> tuple[Node, int]:
    """Where a record starts and which field `index` is, if it reads `record * fields + field`."""
    if index.op is ADD and index.args[0].op is MUL:
        (start, field), fields = index.args, index.args[0].args[1]
        if field.op is fields.op is CONSTANT and field.attr < fields.attr:
            return start, field.attr
    return index, 0


def get_own_record_length(index: Node) -> int:
    """The number of fields, if `index` is that of one field of each lane's own record; or else 0."""
    start = record_field(index)[0]
    is_own = start.op is MUL and start.args[0].op is INDEX and start.args[1].op is CONSTANT
    return start.args[1].attr if is_own and start.args[1].attr <= MAX_RECORD_LENGTH else 0


def are_other_fields(first: Node, second: Node) -> bool:
    """Whether two indices are different fields of records of one length, and so never coincide."""
    (start, field), (other_start, other_field) = record_field(first), record_field(second)
    if field == other_field or start.op is not MUL or other_start.op is not MUL:
        return False
    length, other_length = start.args[1], other_start.args[1]
    return length.op is other_length.op is CONSTANT and length.attr == other_length.attr


def commute(first: Node, second: Node) -> bool:
    """Whether these are scatters that may run in any order, lane by lane."""
    if first.op is not SCATTER or second.op is not SCATTER or first.attr != second.attr:
        return False
    (record, field), (same, later) = record_field(first.args[2]), record_field(second.args[2])
    # On its own, a unique scatter needs no guard against other threads.
    return (record is same and field < later) or bool(first.attr.operator and not first.attr.unique)


def make_atomic(kind: str, target: Node, index: Node, mask: Node, *values: Node) -> tuple[Node, Node]:
    """The next version of `target`, and the element that each active lane found there (others get 0).

    `kind` is "add" or "exchange" with one value, or "compare_exchange" with the expected and the new one.
    """
    args = (_require_array(target, "scatter to"), index, mask, *values)
    node = make(ATOMIC, BOOL, common_size(args[1:], "scatter"), args, kind)
    outputs = (
        loops.make_result(node, 0, target, "array", False),
        loops.make_result(node, 1, target, "lanes", False),
    )
    loops.run_once(node, outputs)
    return outputs


def strided(shape: Sequence[int], strides: Sequence[int], offset: int = 0, split_length: int = 1) -> Node:
    """The indices, in C order, of the elements of a strided view. No two may overlap unless by stride 0.

    The view may exceed the size limit by the factor `split_length`.
    """
    size = math.prod(shape)
    validate_size(-(-size // split_length))
    axes: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if axes and axes[-1][1] == length * stride:
            axes[-1] = (axes[-1][0] * length, stride)
        elif length != 1:
            axes.append((length, stride))
    if size == 0 or (offset == 0 and axes == [(size, 1)]):
        return index(size)
    if axes and (operands := make_record_operands(axes, offset)):
        return make(STRIDED, UINT32, size, operands, _classify_view(axes, size))
    args = [scalar(UINT32, offset)]
    for length, stride in axes or [(1, 0)]:
        step = constant(UINT32, stride) if stride in (0, 1) else scalar(UINT32, stride % 2**32)
        args += extent(length), step
    if (
        axes
        and 1 < axes[-1][1] <= MAX_CHANNEL_COUNT
        and axes[-1][0] >= LONG_ROW
        and size >= _MIN_CHANNEL_SIZE
    ):
        args[-1] = constant(UINT32, axes[-1][1])
    return make(STRIDED, UINT32, size, tuple(args), _classify_view(axes, size))


def get_layout_operands(view: Node) -> tuple[Node, ...]:
    """The offset of a STRIDED node, then each length and stride, without the axis that counts its records."""
    args = view.args
    return (args[0], *args[3:]) if args[1].op is CONSTANT else args


def _classify_view(axes: Sequence[tuple[int, int]], size: int) -> ViewKind:
    if len(axes) > 1 and size >= _MIN_NARROW_SIZE and NARROW_WIDTH // 2 <= axes[-1][0] <= NARROW_WIDTH:
        return ViewKind.NARROW_ROWS
    if len(axes) > 1 and axes[-1][0] < LONG_ROW:
        return ViewKind.SHORT_ROWS
    is_huge = size >= HUGE_BROADCAST_SIZE and any(stride == 0 for _, stride in axes)
    return ViewKind.HUGE_BROADCAST if is_huge else ViewKind.LONG_ROWS


# For the indices of gathers and scatters, which no array holds.
shared_strided = memoize(strided)


def get_broadcast_indices(shape: tuple[int, ...], strides: Sequence[int], offset: int = 0) -> Node:
    """As `shared_strided`, for a broadcast that may be oversized until its last axis is split."""
    if math.prod(shape) > MAX_SIZE:
        return strided(shape, strides, offset, MAX_SPLIT_LENGTH)
    return shared_strided(shape, tuple(strides), offset)


def unshare_if_small(indices: Node, size: int) -> Node:
    """Shared `indices` in an array of `size` elements, or a copy of them if they are a small part of it.

    Rows and crops tend to be picked by data, and a graph would differ wherever two picks happen to agree.
    """
    if indices.op is not STRIDED or MAX_CHANNEL_COUNT * indices.size >= size:
        return indices
    args = tuple([make(x.op, x.dtype, 1, (), x.attr) for x in indices.args])
    return make(STRIDED, UINT32, indices.size, args, indices.attr)


def get_strided_layout(node: Node) -> tuple[list[int], list[int], int]:
    """The shape, strides and offset of a STRIDED node. Negative strides come back modulo 2**32."""
    offset, *axes = [x.attr for x in get_layout_operands(node)]
    return axes[::2], axes[1::2], offset


def decode_strides(strides: Sequence[int], offset: int) -> list[int]:
    """The signed values of the `strides` of a STRIDED node with `offset`, which holds them modulo 2**32."""
    return [stride - 2**32 if offset + stride >= 2**32 else stride for stride in strides]


def view(source: Node, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Node:
    """The elements of a strided view, which must lie within `source`."""
    return gather_view(source, shared_strided(tuple(shape), tuple(strides), offset))


def unstack_axis(source: Node, shape: tuple[int, int, int]) -> list[Node]:
    """A view at each index of the middle axis of `shape`, which is (outer, length, inner)."""
    outer, length, inner = shape
    return [view(source, (outer, inner), (length * inner, 1), i * inner) for i in range(length)]


def rereads_scattered_rows(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether a view broadcasts long rows whose elements lie apart, so that a dense copy of them pays."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length != 1]
    if not axes or axes[-1][1] in (0, 1) or axes[-1][0] <= MAX_SPLIT_LENGTH:
        return False
    return math.prod(length for length, stride in axes if stride == 0) >= _MIN_REREAD_COUNT


def gather_view(source: Node, indices: Node) -> Node:
    """The elements at what `strided` gave."""
    if indices.op is not STRIDED and indices.size == source.size:
        return source
    if source.size == 1:
        return broadcast(source, indices.size)
    indices = unshare_if_small(indices, source.size)
    return make(GATHER, source.dtype, indices.size, (_require_array(source, "gather from"), indices, TRUE))


def identity(operator: Op, dtype: DType) -> Any:
    """The value that `operator` ignores."""
    low, high = dtype.limits
    all_bits = -1 if dtype.kind == "i" else high
    return {ADD: 0, MUL: 1, MINIMUM: high, MAXIMUM: low, OR: 0, AND: all_bits}[operator]


def reduce(operator: Op, x: Node, shape: tuple[int, int, int] | None = None) -> Node:
    """Combine all elements; or, seeing `x` as an array of `shape`, those along its middle axis.

    `operator` is ADD, MUL, MINIMUM, MAXIMUM, AND or OR. Reducing nothing gives its identity.
    """
    outer, length, inner = shape or (1, x.size, 1)
    if length == 1 and (shape or not x.flags & SYMBOLIC):  # a variable of size 1 may yet differ by lane
        return x
    require_concrete(x, "reduce")
    if x.size == 0:
        nothing = constant(x.dtype, identity(operator, x.dtype), outer * inner)
        return SELECT(TRUE, nothing, gather(x, constant(UINT32, 0), ~TRUE)) if x.flags & TRACKED else nothing
    if x.dtype.is_low_precision:
        return cast(reduce(operator, cast(x, FLOAT32), shape), x.dtype)
    if outer == inner == 1:
        return make(REDUCE, x.dtype, 1, (x,), (operator, "all"))
    axis = "rows" if inner == 1 else "columns"
    return make(REDUCE, x.dtype, outer * inner, (x, extent(length), extent(inner)), (operator, axis))


def get_reduction_shape(node: Node) -> tuple[int, int, int]:
    """The shape in which a REDUCE node sees its operand."""
    if len(node.args) == 1:
        return 1, node.args[0].size, 1
    length, inner = node.args[1].attr, node.args[2].attr
    return node.size // inner, length, inner


@dataclass(frozen=True)
class LibraryCall:
    """A pass over whole arrays that does not fuse. Subclasses hold its options and give its meaning.

    A backend runs its own implementation if it has one, and otherwise `reference` on the host.
    """

    has_several_results: ClassVar[bool] = False  # its node then has no value, but RESULT nodes do

    def reference(self, *operands: Any) -> Any:
        """The flat result, from flat NumPy arrays and then the extents."""
        raise NotImplementedError

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Node | None:
        """The tangent of `node`, from those of its operands."""
        raise NotImplementedError(f"{self} has no derivative.")

    def backward(self, node: Node, cotangent: Node, needs_gradient: Sequence[bool]) -> Sequence[Node | None]:
        """The cotangents of the arrays among the operands of `node`."""
        raise NotImplementedError(f"{self} has no derivative.")

    def batch(self, node: Node, operands: Sequence[Node | None], batch_size: int) -> Node | None:
        """The results of a batch of examples, end to end; or None, to run once for each example.

        `operands` has those of all examples, end to end, or None where they share the operand of `node`.
        """
        return None

    def unroll(self, *operands: Any) -> list[Node] | None:
        """As `reference`, on lists with a node for each element; or None, if that is not supported."""
        return None

    def __call__(self, dtype: DType, size: int, arrays: Sequence[Node], extents: Sequence[int] = ()) -> Node:
        args = [require_concrete(array, "run a whole-array operation on") for array in arrays]
        return make(LIBRARY_CALL, dtype, validate_size(size), (*args, *map(extent, extents)), self)


def has_several_results(node: Node) -> bool:
    """Whether `node` is a library call whose values are those of its RESULT nodes."""
    return node.op is LIBRARY_CALL and node.attr.has_several_results


def get_library_call(node: Node) -> Node | None:
    """The LIBRARY_CALL node that stores `node`, if there is one."""
    source = node.args[0] if node.op is RESULT else node
    return source if source.op is LIBRARY_CALL else None


def tile(array: Node, count: int) -> Node:
    """`count` copies of `array`, end to end."""
    return view(array, (count, array.size), (0, 1))


def make_local(dtype: DType, length: int | None, fill: Node | None = None) -> Node:
    """A new local array."""
    return make(LOCAL, dtype, fill.size if fill else 1, (fill,) if fill else (), Local(length))


def read(array: Node, index: Node, mask: Node) -> Node:
    """Each lane's own `array[index]` where `mask` holds, else 0."""
    args = (array, index, mask)
    return make(READ, array.dtype, common_size(args, "local[index]"), args)


def write(array: Node, value: Node, index: Node, mask: Node, operator: Op | None = None) -> Node:
    """The next version of a local array. `operator` is None or ADD."""
    args = (array, value, index, mask)
    return make(
        WRITE,
        array.dtype,
        common_size(args, "local[index] = value"),
        args,
        (get_storage(array), _get_write(operator, True, False)),
    )
