"""Gathering at two indices that are likely to be neighbours."""

from __future__ import annotations

from codegen.ir.dtypes import UINT32, UINT64, DType
from codegen.llvm import access
from codegen.llvm.builder import Builder, Value, literal


def compare_indices(b: Builder, first: Value, second: Value, mask: Value) -> tuple[Value, Value, Value]:
    """Whether the indices of some lane are not neighbours; each lower one; and where that is the first."""
    low, high = b.intrinsic("umin", first, second), b.intrinsic("umax", first, second)
    differs = b.binary("icmp ne", b.binary("sub", high, low), literal(UINT32, 1))
    return b.any(b.both(differs, mask)), low, b.binary("icmp ult", first, second)


def gather(b: Builder, pointer: str, dtype: DType, first: Value, second: Value, mask: Value) -> list[Value]:
    """The elements at two indices; 0 where `mask` is false."""
    some_apart, low, is_in_order = compare_indices(b, first, second, mask)
    results = [b.packet_variable(literal(dtype, 0)) for _ in range(2)]
    for is_apart in b.either(some_apart):
        if is_apart:
            found = [access.gather(b, pointer, dtype, index, mask) for index in (first, second)]
        else:
            both = access.read_masked(
                b, "gather", access.get_lane_addresses(b, pointer, dtype, low), UINT64, mask
            )
            halves = both, b.binary("lshr", both, literal(UINT64, 32))
            lower, upper = (b.convert("bitcast", b.convert("trunc", x, UINT32), dtype) for x in halves)
            found = [b.select(is_in_order, lower, upper), b.select(is_in_order, upper, lower)]
        for result, value in zip(results, found, strict=True):
            result.set(value)
    return [result.get() for result in results]
