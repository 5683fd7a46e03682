"""Calling a `Native` op from a packet, and raising the error of one that failed."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, INT32, UINT64, DType
from codegen.ir.native import Native
from codegen.llvm import access, status
from codegen.llvm.access import Spilled
from codegen.llvm.builder import Builder, Value, literal, word
from codegen.llvm.index_error import stop_launch

_ROOM = status.CHUNKS_DONE - status.FAULT_OPERANDS  # for this many operands of a failed call


class Calls:
    """The native ops of one kernel. Each is a numbered symbol, which the linker resolves."""

    def __init__(self) -> None:
        self._operands: dict[Native, list[DType]] = {}

    @property
    def addresses(self) -> dict[str, int]:
        """The symbols to link."""
        return {f"native.{number}": op.address for number, op in enumerate(self._operands)}

    def emit(self, b: Builder, op: Native, mask: Value, operands: Sequence[Value]) -> Value:
        """Call `op` where `mask` holds: once for all lanes, if that is a scalar."""
        self._operands[op] = [x.dtype for x in operands]
        number = list(self._operands).index(op)
        result, *spilled = (Spilled(b, x) for x in (literal(op.result, 0), *operands))
        with (access.iterate_lanes if mask.vector else _find_first_lane)(b, mask) as lane:
            pairs = zip((result, *spilled), (op.result, *self._operands[op]), strict=True)
            arguments = [f"ptr {b.offset(x.address, dtype, lane)}" for x, dtype in pairs]
            outcome = b.value(b.call(f"native.{number}", "i32", *arguments), INT32)
            failed = b.binary("icmp ne", outcome, literal(INT32, 0))
            with b.when(failed, unlikely=True), stop_launch(b, status.RAISED):
                record = {status.FAULT_SITE: word(number)}
                record |= {status.FAULT_OPERANDS + i: x[lane] for i, x in enumerate(spilled[:_ROOM])}
                for index, value in record.items():
                    access.store_element(b, b.offset("%status", UINT64, word(index)), value)
        return result.packet() if mask.vector else result[word(0)]

    def fail(self, outcome: Any) -> None:
        """Repeat the failed call from Python, where its exception can be raised."""
        op, dtypes = list(self._operands.items())[outcome[status.FAULT_SITE]]
        assert op.reference
        if len(dtypes) <= _ROOM:
            offsets = range(8 * status.FAULT_OPERANDS, 8 * status.CHUNKS_DONE, 8)
            values = [np.frombuffer(outcome, t.numpy, 1, at) for t, at in zip(dtypes, offsets, strict=False)]
            op.reference(np.ones(1, BOOL.numpy), *values)
        raise RuntimeError(f"{op.name}() raised an exception within a kernel.")


@contextmanager
def _find_first_lane(b: Builder, mask: Value) -> Any:
    with b.when(mask):
        yield word(0)
