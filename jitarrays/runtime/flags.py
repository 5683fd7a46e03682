"""The flags of each thread or asyncio task."""

from __future__ import annotations

from contextvars import Context, ContextVar
from enum import Flag, auto
from typing import Any

from jitarrays.runtime.launches import record_launches
from jitarrays.tracing import regions
from jitarrays.tracing.recording import current


class JitFlag(Flag):
    """`KernelHistory` records launches, and the three `Symbolic...` flags choose the mode of control flow.

    `KernelFreezing` lets `freeze` record and replay. `FreezingScope` tells whether it is recording, and
    `SymbolicScope` whether a symbolic body is being traced. The rest can be set and read, and change nothing.
    """

    Debug = auto()
    ReuseIndices = auto()
    ConstantPropagation = auto()
    ValueNumbering = auto()
    FastMath = auto()
    SymbolicLoops = auto()
    OptimizeLoops = auto()
    CompressLoops = auto()
    SymbolicCalls = auto()
    OptimizeCalls = auto()
    MergeFunctions = auto()
    PacketOps = auto()
    ForceOptiX = auto()
    PrintIR = auto()
    KernelHistory = auto()
    LaunchBlocking = auto()
    ForbidSynchronization = auto()
    ScatterReduceLocal = auto()
    SymbolicConditionals = auto()
    SymbolicScope = auto()
    ShaderExecutionReordering = auto()
    KernelFreezing = auto()
    FreezingScope = auto()
    EnableObjectTraversal = auto()
    SpillToSharedMemory = auto()

    LoopRecord = SymbolicLoops
    LoopOptimize = OptimizeLoops
    VCallRecord = SymbolicCalls
    VCallOptimize = OptimizeCalls
    VCallDeduplicate = MergeFunctions
    Recording = SymbolicScope
    SymbolicAll = SymbolicLoops | SymbolicCalls | SymbolicConditionals
    Default = (
        (SymbolicAll | KernelFreezing)
        | (ReuseIndices | ConstantPropagation | ValueNumbering | FastMath | OptimizeLoops | OptimizeCalls)
        | (MergeFunctions | PacketOps | ScatterReduceLocal | ShaderExecutionReordering)
    )

    def __index__(self) -> int:
        return self.value


_flags = ContextVar("flags", default=JitFlag.Default)
may_freeze = ContextVar("may_freeze", default=True)  # `JitFlag.KernelFreezing`, which is slower to test


def flag(which: JitFlag, /) -> bool:
    """Whether a flag is set in this thread or asyncio task."""
    if which is JitFlag.FreezingScope:
        return current.recorder is not None
    return regions.is_symbolic() if which is JitFlag.SymbolicScope else which in _flags.get()


def set_flag(which: JitFlag, value: bool, /) -> None:
    """Set or clear a flag in this thread or asyncio task."""
    _set_flags(_flags.get() | which if value else _flags.get() & ~which)


def adopt_flags(context: Context) -> None:
    """Take over what `set_flag` has changed in `context`, which is a copy of the current one."""
    if (flags := context.get(_flags)) is not None and flags is not _flags.get():
        _set_flags(flags)


def _set_flags(flags: JitFlag) -> None:
    _flags.set(flags)
    record_launches(JitFlag.KernelHistory in flags)
    may_freeze.set(JitFlag.KernelFreezing in flags)


class scoped_set_flag:
    """Set or clear a flag for the length of a `with` block."""

    def __init__(self, flag: JitFlag, value: bool = True) -> None:
        self._flag, self._value = flag, value
        self._before: list[JitFlag] = []

    def __enter__(self) -> None:
        self._before.append(_flags.get() & self._flag)
        set_flag(self._flag, self._value)

    def __exit__(self, *exception: Any) -> None:
        set_flag(self._flag, False)
        set_flag(self._before.pop(), True)
