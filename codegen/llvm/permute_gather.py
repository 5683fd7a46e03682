"""Load-and-permute gathers: where indices lie close together, a few vector loads replace a load per lane.

Small tables, short rows, small strides and sorted particles all give such indices, and stencils and
repetitions mostly give ones that a single load reaches. Each packet tests its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from itertools import batched
from typing import NamedTuple, cast

from codegen.ir.dtypes import BOOL, FLOAT32, UINT32, UINT64, DType, to_unsigned
from codegen.ir.loops import LOOP, RESULT, STATE, Loop
from codegen.ir.memory import ATOMIC, GATHER, READ
from codegen.ir.node import INDEX, SYMBOLIC, Node
from codegen.llvm import access, x86
from codegen.llvm.access import FALSE, TRUE, Spilled
from codegen.llvm.builder import Builder, Value, Variable, get_memory_dtype, literal, word
from codegen.llvm.target import Target
from codegen.llvm.transposed_tiles import TILED_GATHER
from codegen.llvm.uniformity import Varies


class Window(NamedTuple):
    """The range of the source that each vector's indices should lie in."""

    length: int
    start: Value
    offsets: Value
    is_exceeded: Value  # by some lane of the packet
    first: Value | None = None  # the index of each vector's first lane, if the others may follow closely
    steps: Value | None = None  # their distances from it
    is_spread: Value = TRUE  # in some vector, one load from `first` does not reach them all


def applies(b: Builder, target: Target, dtype: DType) -> bool:
    """Whether the target can permute registers of such elements."""
    return dtype.bits <= 32 and target.has("avx2") and 4 * b.lanes == target.vector_bytes


class Pattern(IntEnum):
    """What an index depends on, which decides where to look for its window."""

    LANE_NUMBER = 0
    STORED = 1  # integers that each lane loads from its own element, which are often those of a grid
    DATA = 2  # neighbouring lanes may have neighbouring indices
    POINTER_CHASE = 3  # earlier loads of its own loop; lanes drift apart, and a test would be mispredicted


def classify_indices(
    order: Sequence[Node], varies: dict[Node, Varies], is_refilled: bool = False
) -> dict[Node, Pattern]:
    """The pattern of each node, if it were an index. With refilling, lane numbers are data too."""
    loading: set[Node] = set()  # the nodes in loops that depend on a load of the same iteration
    chasing_states = set()
    for node in order:
        if node.op is LOOP:
            loop = Loop.of(node)
            chasing_states |= {
                state for state, value in zip(loop.states, loop.next_state, strict=True) if value in loading
            }
        if node.flags & SYMBOLIC and (_is_load(node) or not loading.isdisjoint(node.args)):
            loading.add(node)
    patterns: dict[Node, Pattern] = {}
    for node in order:
        pattern = max([patterns[arg] for arg in node.args], default=Pattern.LANE_NUMBER)
        if varies[node] is not Varies.BY_LANE or node.dtype is BOOL:
            pattern = min(pattern, Pattern.DATA) if varies[node] is Varies.BY_LANE else Pattern.LANE_NUMBER
        elif node in chasing_states:
            pattern = Pattern.POINTER_CHASE
        elif node.op is GATHER and node.args[1].op is INDEX and node.dtype.is_integer:
            pattern = max(pattern, Pattern.STORED)
        elif _is_load(node) or node.op is STATE or (is_refilled and node.op is INDEX):
            pattern = max(pattern, Pattern.DATA)
        patterns[node] = pattern
    return patterns


def _is_load(node: Node) -> bool:
    return node.op in (GATHER, TILED_GATHER, READ, ATOMIC) or (
        node.op is RESULT and node.args[0].op is not LOOP
    )


def locate(b: Builder, index: Value, mask: Value, pattern: Pattern) -> Window:
    """The window around the first active lane of each vector, or for a regular index around its middle."""
    zero, length = literal(UINT32, 0), b.lanes * (4 if b.lanes == 16 or pattern is Pattern.LANE_NUMBER else 2)
    masked = b.select(mask, index, zero)
    if pattern is Pattern.POINTER_CHASE:  # only a small table is worth a test
        return Window(length, zero, index, b.any(b.binary("icmp uge", masked, literal(UINT32, length))))
    base, steps, is_spread = None, None, TRUE
    if pattern <= Pattern.STORED:
        steps = b.binary("sub", index, b.shuffle(masked, masked, [0] * b.lanes))
        is_far = b.binary("icmp uge", steps, literal(UINT32, b.lanes))
        base, is_spread = b.lane(masked, 0), b.any(b.both(is_far, mask))
    if base and pattern is Pattern.LANE_NUMBER:  # a stride of 4 just fits
        total = b.binary("add", base, b.lane(masked, b.lanes - 1))
        anchor, margin = b.binary("lshr", total, literal(UINT32, 1)), length // 2 - 1
    else:  # a table of half the window's length always fits
        bits = b.name(f"bitcast {b.to_predicate(b.wide(mask))} to i{b.lanes}")
        active = b.binary("or", b.value(f"zext i{b.lanes} {bits} to i64", UINT64), word(1 << b.lanes - 1))
        vectors = b.name(f"getelementptr {b.type(UINT32, True)}, ptr {Spilled(b, masked).address}, i64 $")
        first = b.offset(vectors, UINT32, b.intrinsic("cttz", active, extra=["i1 true"]))
        anchor, margin = access.load_element(b, first, UINT32), length // 2 - 1
    start = b.intrinsic("usub.sat", anchor, literal(UINT32, margin))
    offsets = b.binary("sub", index, start)
    is_exceeded = b.any(b.both(b.binary("icmp uge", offsets, literal(UINT32, length)), mask))
    return Window(length, start, offsets, is_exceeded, base, steps, is_spread)


def gather(b: Builder, pointer: str, dtype: DType, index: Value, mask: Value, window: Window) -> Value:
    """As `access.gather`, from a padded buffer. Narrower elements travel in the low bits of 32-bit words."""
    words = b.packet_variable(literal(UINT32, 0))
    for is_spread in b.either(window.is_spread):
        if not is_spread and window.first and window.steps:
            found = _permute_window(b, pointer, dtype, Window(b.lanes, window.first, window.steps, FALSE))
            words.set(b.select(mask, found, literal(UINT32, 0)))
        else:
            _gather_words(b, pointer, dtype, index, mask, window, words)
    return _to_elements(b, words.get(), dtype)


def gather_relative(b: Builder, pointer: str, dtype: DType, index: Value, valid: Value) -> Value:
    """As `gather`, for an `index` that is a valid base plus offsets. Invalid lanes get any value."""
    base, offsets = cast(tuple[Value, Value], index.relative)
    words, length = b.packet_variable(literal(UINT32, 0)), 2 * b.lanes
    for is_spread in b.either(b.any(b.binary("icmp uge", offsets, literal(UINT32, length)))):
        if is_spread:
            _gather_words(
                b, pointer, dtype, index, valid, locate(b, index, valid, Pattern.LANE_NUMBER), words
            )
        else:
            words.set(_permute_window(b, pointer, dtype, Window(length, base, offsets, FALSE)))
    return _to_elements(b, words.get(), dtype)


def _gather_words(
    b: Builder, pointer: str, dtype: DType, index: Value, mask: Value, window: Window, words: Variable
) -> None:
    for is_exceeded in b.either(window.is_exceeded):
        if is_exceeded:
            addresses = access.get_lane_addresses(b, pointer, dtype, index)
            words.set(access.read_masked(b, "gather", addresses, UINT32, mask))
        else:
            words.set(b.select(mask, _permute_window(b, pointer, dtype, window), literal(UINT32, 0)))


def _to_elements(b: Builder, words: Value, dtype: DType) -> Value:
    stored = get_memory_dtype(dtype)
    bits = words if stored.bits == 32 else b.convert("trunc", words, to_unsigned(stored))
    return access.from_memory(b, b.convert("bitcast", bits, stored), dtype)


def _permute_window(b: Builder, pointer: str, dtype: DType, window: Window) -> Value:
    dtype = to_unsigned(get_memory_dtype(dtype))
    first = access.get_element_address(b, pointer, dtype, window.start)
    vectors = [
        _load_words(b, b.offset(first, dtype, word(i)), dtype) for i in range(0, window.length, b.lanes)
    ]
    registers = [b.typed(b.convert("bitcast", vector, FLOAT32)) for vector in vectors]
    group_size = 2 if b.lanes == 16 else 1  # the registers that one instruction picks from
    found, *others = (x86.permute(b, group, window.offsets) for group in batched(registers, group_size))
    for i, other in enumerate(others, 1):
        found = b.select(
            b.binary("icmp slt", window.offsets, literal(UINT32, i * group_size * b.lanes)), found, other
        )
    return b.convert("bitcast", found, UINT32)


def _load_words(b: Builder, address: str, dtype: DType) -> Value:
    """One vector of consecutive elements, each widened to 32 bits."""
    loaded = b.value(f"load {b.type(dtype, True)}, ptr {address}, align 1", dtype, True)
    return loaded if dtype is UINT32 else b.convert("zext", loaded, UINT32)
