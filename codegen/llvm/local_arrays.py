"""Arrays of which each lane has its own. Element k of all lanes is the packet at k."""

from __future__ import annotations

from codegen.ir.dtypes import UINT32, UINT64, DType
from codegen.llvm import access
from codegen.llvm.access import TRUE, Memory
from codegen.llvm.builder import Builder, Value, literal, word


def _locate_row(b: Builder, array: Memory, dtype: DType, index: Value) -> str:
    """The address of one element of all lanes. An index that no lane uses may be out of range."""
    assert array.length
    inside = b.intrinsic("umin", index, b.binary("sub", array.length, literal(UINT32, 1)))
    first = b.binary("mul", b.convert("zext", inside, UINT64), word(b.width))
    return b.offset(array.pointer, dtype, first)


def _index_own_element(b: Builder, index: Value) -> Value:
    first = b.binary("mul", index, literal(UINT32, b.width))
    return b.binary("add", first, b.count_from(literal(UINT32, 0)))


def fill(b: Builder, array: Memory, dtype: DType, value: Value, mask: Value) -> None:
    """Set all elements to one value for each lane where `mask` holds."""
    assert array.length
    with b.counting(literal(UINT32, 0), array.length) as k:
        _store_blended(b, _locate_row(b, array, dtype, k), value, mask)


def copy(b: Builder, target: Memory, source: Memory, dtype: DType, mask: Value) -> None:
    """Copy all elements of the lanes where `mask` holds."""
    assert target.length
    with b.counting(literal(UINT32, 0), target.length) as k:
        row = access.load_packet(b, _locate_row(b, source, dtype, k), dtype)
        _store_blended(b, _locate_row(b, target, dtype, k), row, mask)


def read(b: Builder, array: Memory, dtype: DType, index: Value, mask: Value) -> Value:
    """Each lane's element at `index`; 0 where `mask` is false."""
    if not index.vector:
        row = access.load_packet(b, _locate_row(b, array, dtype, index), dtype)
        return b.select(mask, row, literal(dtype, 0))
    if array.grows and array.length:  # what was never written was never made room for
        mask = b.both(mask, b.binary("icmp ult", index, array.length))
    return access.gather(b, array.pointer, dtype, _index_own_element(b, index), mask)


def write(b: Builder, array: Memory, value: Value, index: Value, mask: Value) -> None:
    """Overwrite each lane's element at `index` where `mask` holds."""
    if index.vector:
        access.scatter(b, array.pointer, value, _index_own_element(b, index), mask)
    else:
        _store_blended(b, _locate_row(b, array, value.dtype, index), value, mask)


def _store_blended(b: Builder, row: str, value: Value, mask: Value) -> None:
    """A masked store, which unlike the instruction is fast on every processor. No other thread has `row`."""
    old = value if mask is TRUE else access.load_packet(b, row, value.dtype)
    access.store_packet(b, row, b.select(mask, value, old))
