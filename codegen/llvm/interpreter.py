"""The native interpreter of command lists: launches, copies and the jumps of a loop."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from codegen.llvm import copying, jit, pool
from codegen.llvm.commands import Command
from codegen.llvm.status import STOP, Status

COMMAND_WORDS = 6  # its opcode and five operands
_CALL = 0  # kernel, parameters: a launch of one chunk
_LAUNCH = 1  # kernel, parameters, chunk count, thread count
COPY = 2  # target, source, byte count, and the bytes that the target and the source advance for each row
TEST = 3  # address of a mask: return if it is false, or if no iteration remains
ADVANCE = 4  # index of the next command: finish an iteration
YIELD = 5  # return, so that Python runs a callback

# The words of the interpreter's state.
_COMMAND_INDEX, _ROW_INDEX, _ROW_STEP, _REMAINING_COUNT = range(4)
_State = ctypes.c_int64 * 4

_ITERATIONS_PER_CALL = 256  # after which other Python threads get the interpreter lock
_MIN_SHARED_BYTES = 1 << 15  # a larger row is copied by the threads whose caches will use it
_COPY_CHUNK_COUNT = 8

_SOURCE = f"""
declare ptr @copy_bytes(ptr, ptr, i64)
declare ptr @fill_bytes(ptr, i32, i64)
declare i32 @check_signals()
declare void @copy_kernel(ptr, ptr, i64, i64)

; Returns the index of the command that made it stop, or -1 if it should just be called again.
define i64 @interpret(ptr %commands, ptr %state, ptr %status, ptr %launch, ptr %slots, i64 %threads) {{
entry:
  %copy.parameters = alloca {{ptr, ptr, i64, i64}}
  %row.at = getelementptr i64, ptr %state, i64 {_ROW_INDEX}
  %step.at = getelementptr i64, ptr %state, i64 {_ROW_STEP}
  %remaining.at = getelementptr i64, ptr %state, i64 {_REMAINING_COUNT}
  %stop.at = getelementptr i64, ptr %status, i64 {STOP}
  br label %fetch
fetch:
  %index = load i64, ptr %state
  %next = add i64 %index, 1
  store i64 %next, ptr %state
  %command.at = getelementptr [6 x i64], ptr %commands, i64 %index
  %command = load {{i64, ptr, ptr, i64, i64, i64}}, ptr %command.at
  %opcode = extractvalue {{i64, ptr, ptr, i64, i64, i64}} %command, 0
  %a = extractvalue {{i64, ptr, ptr, i64, i64, i64}} %command, 1
  %b = extractvalue {{i64, ptr, ptr, i64, i64, i64}} %command, 2
  %c = extractvalue {{i64, ptr, ptr, i64, i64, i64}} %command, 3
  %d = extractvalue {{i64, ptr, ptr, i64, i64, i64}} %command, 4
  %e = extractvalue {{i64, ptr, ptr, i64, i64, i64}} %command, 5
  %row = load i64, ptr %row.at
  %remaining = load i64, ptr %remaining.at
  switch i64 %opcode, label %stop [
    i64 {_CALL}, label %call
    i64 {_LAUNCH}, label %share
    i64 {COPY}, label %copy
    i64 {TEST}, label %test
    i64 {ADVANCE}, label %advance
  ]
call:
  call void %a(ptr %b, ptr %status, i64 0, i64 0)
  br label %check
share:
  %kernel = phi ptr [%a, %fetch], [@copy_kernel, %copy.shared]
  %parameters = phi ptr [%b, %fetch], [%copy.parameters, %copy.shared]
  %chunks = phi i64 [%c, %fetch], [{_COPY_CHUNK_COUNT}, %copy.shared]
  %useful = phi i64 [%d, %fetch], [{_COPY_CHUNK_COUNT}, %copy.shared]
  call ptr @fill_bytes(ptr %status, i32 0, i64 {ctypes.sizeof(Status)})
  %is.limited = icmp ult i64 %threads, %useful
  %thread.count = select i1 %is.limited, i64 %threads, i64 %useful
  call void %launch(ptr %slots, ptr %kernel, ptr %parameters, ptr %status, i64 %chunks, i64 %thread.count)
  br label %check
check:
  %reason = load i64, ptr %stop.at
  %has.failed = icmp ne i64 %reason, 0
  br i1 %has.failed, label %stop, label %fetch
copy:
  %target.offset = mul i64 %row, %d
  %source.offset = mul i64 %row, %e
  %target = getelementptr i8, ptr %a, i64 %target.offset
  %source = getelementptr i8, ptr %b, i64 %source.offset
  %is.small = icmp ult i64 %c, {_MIN_SHARED_BYTES}
  br i1 %is.small, label %copy.alone, label %copy.shared
copy.alone:
  call ptr @copy_bytes(ptr %target, ptr %source, i64 %c)
  br label %fetch
copy.shared:
  %rounded = add i64 %c, {_COPY_CHUNK_COUNT - 1}
  %chunk.size = udiv i64 %rounded, {_COPY_CHUNK_COUNT}
  %p0 = insertvalue {{ptr, ptr, i64, i64}} poison, ptr %target, 0
  %p1 = insertvalue {{ptr, ptr, i64, i64}} %p0, ptr %source, 1
  %p2 = insertvalue {{ptr, ptr, i64, i64}} %p1, i64 %c, 2
  %p3 = insertvalue {{ptr, ptr, i64, i64}} %p2, i64 %chunk.size, 3
  store {{ptr, ptr, i64, i64}} %p3, ptr %copy.parameters
  br label %share
test:
  %mask = load i8, ptr %a
  %holds = icmp ne i8 %mask, 0
  %has.more = icmp ne i64 %remaining, 0
  %continues = and i1 %holds, %has.more
  br i1 %continues, label %fetch, label %stop
advance:
  %jump = ptrtoint ptr %a to i64
  store i64 %jump, ptr %state
  %step = load i64, ptr %step.at
  %next.row = add i64 %row, %step
  store i64 %next.row, ptr %row.at
  %left = sub i64 %remaining, 1
  store i64 %left, ptr %remaining.at
  %signal = call i32 @check_signals()
  %has.raised = icmp ne i32 %signal, 0
  %phase = urem i64 %left, {_ITERATIONS_PER_CALL}
  %is.due = icmp eq i64 %phase, 0
  %pauses = or i1 %has.raised, %is.due
  br i1 %pauses, label %pause, label %fetch
pause:
  ret i64 -1
stop:
  ret i64 %index
}}
"""


@jit.cache_permanently
def _load_interpreter() -> tuple[jit.Library, Callable[..., int]]:
    functions = {
        "copy_bytes": ctypes.memmove,
        "fill_bytes": ctypes.memset,
        "check_signals": ctypes.pythonapi.PyErr_CheckSignals,
    }
    imports = {name: ctypes.cast(x, ctypes.c_void_p).value or 0 for name, x in functions.items()}
    imports["copy_kernel"] = copying.load_copy_kernel().symbols["copy"]
    library = jit.load(_SOURCE, ["interpret"], imports, optimised=False)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 5, ctypes.c_int64)
    return library, prototype(library.symbols["interpret"])


def encode(*words: int) -> tuple[int, ...]:
    """A whole command, from its opcode and its first operands."""
    return (*words, *[0] * (COMMAND_WORDS - len(words)))


def encode_launch(command: Command, parameters: int) -> tuple[int, ...]:
    """`command`, whose parameter block is at the address `parameters`."""
    opcode = _CALL if command.chunk_count == 1 else _LAUNCH
    return encode(opcode, command.address, parameters, command.chunk_count, command.thread_count)


class Interpreter:
    """One run of the list at the address `commands`. A loop's rows have the indices `iterations`."""

    def __init__(self, commands: int, thread_count: int, iterations: range = range(0)) -> None:
        self._status, self._thread_count = Status(), thread_count
        state = _State(0, iterations.start, iterations.step, len(iterations))
        self._interpret = partial(_load_interpreter()[1], commands, state, self._status)

    def resume(self) -> tuple[int, Any]:
        """Run until a command fails, yields or ends the loop. Return its index, and the launch status."""
        while (index := pool.call_with_workers(self._interpret, self._thread_count)) < 0:
            pass
        return index, self._status
