"""The layout of the memory through which kernels report errors.

All launches share a status block in device memory, and two words of mapped host memory: the stop signal and
the alarm. Each bounds check and each loop of a launch also has a *status slot*, which exists in both
memories. On the host it starts with a flag: the check has failed, or the loop is cancelled because it depends
on a failed check. On the device it holds the report of the failed check.
"""

from __future__ import annotations

import struct

# Byte offsets in the status block. TICKET counts the blocks that have finished their part of a reduction.
REASON, TICKET = 0, 4
BLOCK_BYTES = 8

# Values of REASON: why a launch stopped early.
INTERRUPTED, CAPACITY_EXCEEDED = 1, 2

# The byte offset of the alarm, which is set when any check fails, from the signal, which stops all loops.
ALARM = 4

# The byte offset of the ring of slots, from the status block and from the signal.
RING = 256

# Byte offsets in a report.
FAULT_SIZE, FAULT_SITE, FAULT_INDEX = 0, 4, 8
_REPORT = struct.Struct("2IQ")
SLOT_BYTES = _REPORT.size
SLOT_COUNT = 1 << 16  # in the ring from which launches take their slots

# Indices are stored with these bits flipped, so that the lowest is the maximum, and 0 loses to all.
LOWEST_FIRST = 2**63 - 1

Report = tuple[int, int, int]  # the index, the size of the array, and the number of the source location


def parse_report(data: bytes) -> Report:
    """Decode a host copy of a slot's report."""
    size, location, flipped_index = _REPORT.unpack(data)
    return LOWEST_FIRST - flipped_index, size, location
