"""Loads and stores of packets: contiguous where the index counts up, scalar where it is uniform."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from codegen.ir.dtypes import BOOL, UINT8, UINT32, UINT64, DType, to_unsigned
from codegen.ir.node import Op
from codegen.llvm.builder import Builder, Value, get_memory_dtype, literal, word

TRUE, FALSE = literal(BOOL, True), literal(BOOL, False)

FORWARDED_BYTES = 32  # on Intel, a scalar load from the upper half of a wider store stalls


@dataclass(eq=False)
class Memory:
    """An array that a kernel reads or writes. All its versions share this."""

    pointer: str
    padded: bool = True
    length: Value | None = None  # of a local array, whose element k is the packet at k
    grows: bool = False
    uses: set[Op | None] = field(default_factory=set)  # the operators that combine into it; None for others
    contended: bool = False  # threads may combine into the same element


class ReloadedMemory(Memory):
    """An array whose address is loaded at each use, in a kernel with more arrays than registers."""

    def __init__(self, load_pointer: Callable[[], str], padded: bool) -> None:
        self._load_pointer, self.padded, self.uses = load_pointer, padded, set()

    @property
    def pointer(self) -> str:  # type: ignore[override]
        return self._load_pointer()


def from_memory(b: Builder, value: Value, dtype: DType) -> Value:
    return b.binary("icmp ne", value, literal(UINT8, 0)) if dtype is BOOL else value


def to_memory(b: Builder, value: Value) -> Value:
    return b.convert("zext", value, UINT8) if value.dtype is BOOL else value


def get_element_address(b: Builder, pointer: str, dtype: DType, index: Value) -> str:
    """The address of the element at a scalar uint32 index."""
    return b.offset(pointer, dtype, b.convert("zext", index, UINT64))


def get_packet_address(b: Builder, pointer: str, dtype: DType, first: Value) -> str:
    """The address of a packet. Its first lanes may lie before the array, if they are masked."""
    last = b.convert("zext", b.binary("add", first, literal(UINT32, b.width)), UINT64)
    return b.offset(pointer, dtype, b.binary("sub", last, word(b.width)))


def _get_vector_addresses(b: Builder, pointer: str, dtype: DType) -> str:
    return b.name(f"getelementptr {b.type(get_memory_dtype(dtype), True)}, ptr {pointer}, i64 $")


def get_lane_addresses(b: Builder, pointer: str, dtype: DType, index: Value) -> str:
    """Hardware gathers take signed 32-bit indices, so count from the middle of the range."""
    middle = b.offset(pointer, dtype, word(1 << 31))
    signed = b.binary("xor", index, literal(UINT32, 1 << 31))
    element = b.type(get_memory_dtype(dtype), False)
    return f"<{b.lanes} x ptr> " + b.name(f"getelementptr {element}, ptr {middle}, {b.typed(signed)}")


def load_element(b: Builder, pointer: str, dtype: DType) -> Value:
    """One element, which may be unaligned."""
    stored = get_memory_dtype(dtype)
    return from_memory(b, b.value(f"load {b.type(stored, False)}, ptr {pointer}, align 1", stored), dtype)


def store_element(b: Builder, pointer: str, value: Value) -> None:
    """Write one element, which may be unaligned."""
    b.emit(f"  store {b.typed(to_memory(b, value))}, ptr {pointer}, align 1")


def read_masked(b: Builder, kind: str, where: str, dtype: DType, mask: Value) -> Value:
    stored = get_memory_dtype(dtype)
    vector = b.type(stored, True)
    function = f"llvm.masked.{kind}.{b.suffix(stored, True)}.{'p0' if kind == 'load' else f'v{b.lanes}p0'}"
    call = b.call(function, vector, where, "i32 1", b.to_predicate(b.wide(mask)), f"{vector} zeroinitializer")
    return from_memory(b, b.value(call, stored, True), dtype)


def _write_masked(b: Builder, kind: str, where: str, value: Value, mask: Value) -> None:
    value = to_memory(b, b.wide(value))
    if kind == "scatter" and b.mask_bits > 1:
        # With no scatter instruction LLVM would branch for each lane, so idle lanes write to a dummy.
        pointers, dummy = f"<{b.lanes} x ptr>", b.allocate("i64")
        dummies = b.name(f"getelementptr i8, ptr {dummy}, <{b.lanes} x i64> zeroinitializer")
        where = f"{pointers} " + b.name(
            f"select {b.to_predicate(b.wide(mask))}, {where}, {pointers} {dummies}"
        )
        predicate = f"<{b.lanes} x i1> splat (i1 true)"
    else:
        predicate = b.to_predicate(b.wide(mask))
    function = (
        f"llvm.masked.{kind}.{b.suffix(value.dtype, True)}.{'p0' if kind == 'store' else f'v{b.lanes}p0'}"
    )
    b.emit("  " + b.call(function, "void", b.typed(value), where, "i32 1", predicate))


def load_packet(b: Builder, pointer: str, dtype: DType, mask: Value = TRUE) -> Value:
    """Consecutive elements; 0 where `mask` is false."""
    parts, stored = _get_vector_addresses(b, pointer, dtype), get_memory_dtype(dtype)
    if mask.text != "true":
        return read_masked(b, "load", f"ptr {parts}", dtype, mask)
    return from_memory(b, b.value(f"load {b.type(stored, True)}, ptr {parts}, align 1", stored, True), dtype)


def store_packet(b: Builder, pointer: str, value: Value, mask: Value = TRUE, streaming: bool = False) -> None:
    """Write consecutive elements. A streaming store bypasses the caches, and needs an aligned address."""
    parts = _get_vector_addresses(b, pointer, value.dtype)
    if mask.text != "true":
        return _write_masked(b, "store", f"ptr {parts}", value, mask)
    how = f"align {min(b.lanes * value.dtype.itemsize, 64)}, !nontemporal !1" if streaming else "align 1"
    b.emit(f"  store {b.typed(to_memory(b, b.wide(value)))}, ptr {parts}, {how}")


def _select_readable_address(b: Builder, mask: Value, address: str, readable: str) -> str:
    """With no active lane, `address` may be unmapped, where even a masked load is very slow."""
    if mask.text == "true":
        return address
    return b.name(f"select i1 {b.any(mask).text}, ptr {address}, ptr {readable}")


def load_if(b: Builder, pointer: str, dtype: DType, first: Value, condition: Value) -> Value:
    """The packet at the index `first` of a padded buffer, or zeros unless the scalar `condition` holds."""
    address = _select_readable_address(b, condition, get_packet_address(b, pointer, dtype, first), pointer)
    return b.select(condition, load_packet(b, address, dtype), literal(dtype, 0))


def gather(b: Builder, pointer: str, dtype: DType, index: Value, mask: Value) -> Value:
    """The elements at `index`; 0 where `mask` is false."""
    if index.first:
        address = _select_readable_address(
            b, mask, get_packet_address(b, pointer, dtype, index.first), pointer
        )
        return load_packet(b, address, dtype, mask)
    if index.vector:
        return read_masked(b, "gather", get_lane_addresses(b, pointer, dtype, index), dtype, mask)
    address = _select_readable_address(b, mask, get_element_address(b, pointer, dtype, index), "%status")
    return b.select(mask, load_element(b, address, dtype), literal(dtype, 0))


def scatter(b: Builder, pointer: str, value: Value, index: Value, mask: Value) -> None:
    """Overwrite the elements at `index`."""
    with b.when(b.any(mask)):
        if index.first:
            store_packet(b, get_packet_address(b, pointer, value.dtype, index.first), value, mask)
        elif index.vector or value.vector:
            _write_masked(
                b, "scatter", get_lane_addresses(b, pointer, value.dtype, b.wide(index)), value, mask
            )
        else:
            store_element(b, get_element_address(b, pointer, value.dtype, index), value)


def spill_packet(b: Builder, address: str, value: Value) -> None:
    """Store a packet so that single lanes can be loaded right away."""
    if b.lanes * value.dtype.itemsize <= FORWARDED_BYTES:
        return store_packet(b, address, value)
    vector, narrow = b.wide(value), b.with_lanes(FORWARDED_BYTES // value.dtype.itemsize, b.parts)
    addresses = _get_vector_addresses(b, address, value.dtype)
    for first in range(0, b.lanes, narrow.lanes):
        part = narrow.typed(b.shuffle(vector, vector, range(first, first + narrow.lanes)))
        b.emit(f"  store volatile {part}, ptr {b.offset(addresses, value.dtype, word(first))}, align 1")


class Spilled:
    """A packet on the stack, where code for one lane at a time can reach it."""

    def __init__(self, b: Builder, value: Value) -> None:
        self._b, self._value = b, value
        self.address = b.allocate(f"[{b.width * value.dtype.itemsize} x i8]")
        spill_packet(b, self.address, value)

    def __getitem__(self, lane: Value) -> Value:
        b, dtype = self._b, self._value.dtype
        return load_element(b, b.offset(self.address, dtype, lane), dtype)

    def __setitem__(self, lane: Value, value: Value) -> None:
        store_element(self._b, self._b.offset(self.address, value.dtype, lane), value)

    def packet(self) -> Value:
        return load_packet(self._b, self.address, self._value.dtype)


def pack_mask(b: Builder, mask: Value) -> Value:
    """A word with a bit for each lane."""
    bits = word(0)
    for part, vector in enumerate(b.split(b.wide(mask))):
        packed = b.name(f"bitcast {b.to_predicate(vector)} to i{b.lanes}")
        extended = b.value(f"zext i{b.lanes} {packed} to i64", UINT64)
        bits = b.binary("or", bits, b.binary("shl", extended, word(part * b.lanes)))
    return bits


def iterate_lanes(b: Builder, mask: Value) -> AbstractContextManager[Value]:
    """A scalar loop over the numbers of the active lanes."""
    return iterate_bits(b, pack_mask(b, mask))


@contextmanager
def iterate_bits(b: Builder, bits: Value) -> Iterator[Value]:
    """A scalar loop over the indices of the bits that are set."""
    remaining, again = b.variable(bits), b.variable(b.binary("icmp ne", bits, word(0)))
    with b.when(again.get()), b.repeat(again):
        bits = remaining.get()
        yield b.intrinsic("cttz", bits, extra=["i1 true"])
        bits = b.binary("and", bits, b.binary("sub", bits, word(1)))
        remaining.set(bits)
        again.set(b.binary("icmp ne", bits, word(0)))


def update_element(
    b: Builder, pointer: str, dtype: DType, change: Callable[[Value], Value], atomic: bool
) -> Value:
    """Replace an element by `change(element)`, and give the old one."""
    if not atomic:
        old = load_element(b, pointer, dtype)
        store_element(b, pointer, change(old))
        return old
    raw = to_unsigned(dtype)
    seen = b.variable(b.value(f"load atomic {raw.llvm}, ptr {pointer} monotonic, align {raw.itemsize}", raw))
    again = b.variable(TRUE)
    with b.repeat(again):
        expected = seen.get()
        old = from_memory(b, b.convert("bitcast", expected, get_memory_dtype(dtype)), dtype)
        new = b.convert("bitcast", to_memory(b, change(old)), raw)
        pair = b.name(f"cmpxchg ptr {pointer}, {b.typed(expected)}, {b.typed(new)} monotonic monotonic")
        seen.set(b.value(f"extractvalue {{{raw.llvm}, i1}} {pair}, 0", raw))
        again.set(b.binary("xor", b.value(f"extractvalue {{{raw.llvm}, i1}} {pair}, 1", BOOL), TRUE))
    return old


def iterate_vectors(b: Builder, start: Value, end: Value) -> Iterator[tuple[Value, Value]]:
    """Loop over a range that is not empty, giving the first index and the lanes that are inside.

    The body is written twice, so that only the last vector is masked.
    """
    with b.counting(start, end, b.lanes) as first:
        left = b.binary("sub", end, first)
        for is_full in b.either(b.binary("icmp uge", left, word(b.lanes))):
            valid = TRUE
            if not is_full:
                numbers = b.count_from(literal(UINT32, 0))
                valid = b.binary("icmp ult", numbers, b.convert("trunc", left, UINT32))
            yield first, valid
