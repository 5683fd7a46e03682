"""The block of 64-bit words that all threads of one launch share."""

from __future__ import annotations

import ctypes

STOP, FAULT_INDEX, FAULT_SIZE, FAULT_SITE, POLL, THREAD_STATE, LAST_POLL = range(7)
FAULT_OPERANDS = 7  # and the words after it: those of a native call that raised
CHUNKS_DONE = 17  # in a cache line of its own
UNINTERRUPTIBLE = 18  # set by the caller of `pool.run`: signal handlers run only after the launch
FINISHED = 19  # set once all threads have left the launch

# Values of STOP.
INTERRUPTED, OUT_OF_RANGE, CAPACITY_EXCEEDED, RAISED = 1, 2, 3, 4

Status = ctypes.c_int64 * 24
