"""Address spaces whose every access is checked.

Each allocation has a slot of addresses to itself, which is never used again. So an overrun or a stale pointer
cannot land in a neighbour, and finding an allocation is one dictionary look-up.
"""

import itertools

import numpy as np

from .errors import PtxError

JUNK = 0xCD
SLOT_BITS = {"global": 32, "shared": 20, "local": 20, "param": 20}
WINDOWS = {"shared": 0x7E << 56, "local": 0x7F << 56}  # where these spaces lie among generic addresses
EVERYONE = slice(None)


class Allocation:
    """`size` bytes at `base`. Shared and local memory have one copy per block or thread."""

    def __init__(self, name, base, size, copies=1, data=None):
        self.name, self.base, self.size = name, base, size
        self.stride = -(-size // 16) * 16
        self.data = np.full(self.stride * copies, JUNK, np.uint8) if data is None else data


class Space:
    """The allocations of one state space."""

    def __init__(self, name):
        self.name = name
        self.bits = SLOT_BITS[name]
        self.slots = {}
        self.pinned = {}  # host memory, which kernels see at its host address
        self.unused = itertools.count(1 << 16)  # above every host address

    def add(self, allocation):
        self.slots[allocation.base >> self.bits] = allocation
        return allocation

    def allocate(self, size, name="an allocation"):
        """Fresh device memory, aligned to 256 bytes and no more."""
        return self.add(Allocation(name, (next(self.unused) << self.bits) + 256, size))

    def allocate_pinned(self, size):
        """Fresh host memory that kernels can reach."""
        raw = np.full(size + 272, JUNK, np.uint8)
        skip = -raw.ctypes.data % 256
        allocation = Allocation("pinned memory", raw.ctypes.data + skip, size, data=raw[skip : skip - 256])
        allocation.data = allocation.data[: allocation.stride]
        self.pinned[allocation.base] = allocation
        return allocation

    def free(self, allocation):
        del self.slots[allocation.base >> self.bits]

    def find(self, address):
        """The allocation that `address` is in or near, or None."""
        return self.slots.get(address >> self.bits) or next(
            (a for a in list(self.pinned.values()) if 0 <= address - a.base < a.size), None
        )

    def check(self, address, size):
        """The allocation that holds `size` bytes at `address`."""
        allocation = self.find(address)
        if allocation is None:
            reason = f"{self.name} address {address:#x} is freed or was never allocated"
            raise PtxError(reason, "ILLEGAL_ADDRESS")
        offset = address - allocation.base
        if not 0 <= offset <= allocation.size - size:
            reason = f"out of bounds: {size} bytes at offset {offset} of {allocation.name}"
            raise PtxError(f"{reason}, which has {allocation.size}", "ILLEGAL_ADDRESS")
        return allocation

    def bytes(self, address, size):
        """A writable view of `size` bytes at `address`."""
        allocation = self.check(address, size)
        return allocation.data[address - allocation.base :][:size]

    def resolve(self, addresses, width):
        """Split accesses by allocation, as (allocation, which accesses, byte offsets)."""
        allocation = self.check(int(addresses[0]), width)
        offsets = addresses - allocation.base  # unsigned, so that addresses below the base are huge
        inside = offsets <= allocation.size - width
        if np.count_nonzero(inside) < len(inside):
            groups = [np.flatnonzero(inside), np.flatnonzero(~inside)]
            return [(a, g[which], o) for g in groups for a, which, o in self.resolve(addresses[g], width)]
        if allocation.base % width or np.count_nonzero(offsets & (width - 1)):
            offset = offsets[np.argmax(offsets % width)]
            reason = f"misaligned: {width} bytes at offset {offset} of {allocation.name}"
            alignment = allocation.base & -allocation.base
            raise PtxError(f"{reason}, which is aligned to {alignment}", "MISALIGNED_ADDRESS")
        return [(allocation, EVERYONE, offsets.view(np.int64))]
