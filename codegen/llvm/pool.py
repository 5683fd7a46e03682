"""Native worker threads, and the sharing of a launch's chunks among them.

Workers never enter Python, so a launch does not wait for the interpreter lock. They look for work for
a moment after each launch, then sleep. The launching thread works too, and now and then lets Python's
signal handlers run, which is how Ctrl-C reaches a kernel.

Each thread starts on the same share of the chunks in every launch, so it finds in its own caches what it
wrote in the last one. When its share is done, it helps with the others.

A launch may also be left to the workers while Python goes on. Whoever next needs them finishes it first.
"""

from __future__ import annotations

import atexit
import ctypes
import operator
import os
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from codegen.llvm import jit
from codegen.llvm.status import FINISHED, INTERRUPTED, LAST_POLL, POLL, STOP, THREAD_STATE, UNINTERRUPTIBLE

MAX_THREADS = 1024
_SPINS = 1500
_BUSY_LOADS = 4000  # some microseconds, after which a waiting thread yields
_POLL_NANOSECONDS = 5_000_000
_MANY_CHUNKS = 4096  # these may take less time than reading the clock, so only every 16th polls

# The words of a thread's slot, which no other slot shares a cache line with. Slot 0 is the launcher's.
_STATE, _NEXT, _END, _KERNEL, _PARAMETERS, _STATUS, _THREADS, _ASLEEP, _SLOTS, _NUMBER, _LOCK = range(11)
_SLOT_WORDS = 16
_SLOT_BYTES = 8 * _SLOT_WORDS
_IDLE, _ASSIGNED, _WORKING = range(3)  # values of _STATE


def _format_address(slot: str, word: int, number: str = "0") -> str:
    """The address of a word of the slot that lies `number` slots past `slot`."""
    return f"getelementptr [{_SLOT_WORDS} x i64], ptr %{slot}, i64 {number}, i64 {word}"


_SOURCE = f"""
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyErr_CheckSignals()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @yield_thread()
declare i64 @read_clock(ptr)

define internal i64 @now() nounwind {{
  %time = alloca i64
  %returned = call i64 @read_clock(ptr %time)
  %written = load i64, ptr %time
  ret i64 {"%written" if sys.version_info >= (3, 13) else "%returned"}
}}

; Whether the launch must stop. A signal handler's exception stays set, and surfaces when `run` returns.
define internal i1 @poll(ptr %status, i64 %thread) nounwind {{
  %stop.at = getelementptr i64, ptr %status, i64 {STOP}
  %stop = load atomic i64, ptr %stop.at monotonic, align 8
  %stopped = icmp ne i64 %stop, 0
  %worker = icmp ne i64 %thread, 0
  %skip = or i1 %stopped, %worker
  br i1 %skip, label %answer, label %time
time:
  %last.at = getelementptr i64, ptr %status, i64 {LAST_POLL}
  %last = load i64, ptr %last.at
  %now = call i64 @now()
  %since = sub i64 %now, %last
  %due = icmp ugt i64 %since, {_POLL_NANOSECONDS}
  br i1 %due, label %permission, label %answer
permission:
  %uninterruptible.at = getelementptr i64, ptr %status, i64 {UNINTERRUPTIBLE}
  %uninterruptible = load i64, ptr %uninterruptible.at
  %interruptible = icmp eq i64 %uninterruptible, 0
  br i1 %interruptible, label %ask, label %answer
ask:
  %state.at = getelementptr i64, ptr %status, i64 {THREAD_STATE}
  %state = load ptr, ptr %state.at
  call void @PyEval_RestoreThread(ptr %state)
  %outcome = call i32 @PyErr_CheckSignals()
  call ptr @PyEval_SaveThread()
  %later = call i64 @now()
  store i64 %later, ptr %last.at
  %raised = icmp ne i32 %outcome, 0
  br i1 %raised, label %interrupt, label %answer
interrupt:
  store atomic i64 {INTERRUPTED}, ptr %stop.at monotonic, align 8
  ret i1 true
answer:
  ret i1 %stopped
}}

; Run the chunks that are left in each share, starting with the thread's own.
define internal void @work(ptr %slots, i64 %thread) nounwind {{
entry:
  %launch.at = {_format_address("slots", _KERNEL, "%thread")}
  %launch = load {{ptr, ptr, ptr, i64}}, ptr %launch.at
  %kernel = extractvalue {{ptr, ptr, ptr, i64}} %launch, 0
  %parameters = extractvalue {{ptr, ptr, ptr, i64}} %launch, 1
  %status = extractvalue {{ptr, ptr, ptr, i64}} %launch, 2
  %threads = extractvalue {{ptr, ptr, ptr, i64}} %launch, 3
  br label %share
share:
  %owner = phi i64 [%thread, %entry], [%neighbour, %move]
  %next.at = {_format_address("slots", _NEXT, "%owner")}
  %end.at = {_format_address("slots", _END, "%owner")}
  %end = load i64, ptr %end.at
  %many = icmp ugt i64 %end, {_MANY_CHUNKS}
  %unpolled = select i1 %many, i64 15, i64 0
  br label %claim
claim:
  %chunk = atomicrmw add ptr %next.at, i64 1 monotonic
  %exists = icmp ult i64 %chunk, %end
  br i1 %exists, label %call, label %move
call:
  call void %kernel(ptr %parameters, ptr %status, i64 %thread, i64 %chunk)
  %since = and i64 %chunk, %unpolled
  %due = icmp eq i64 %since, 0
  br i1 %due, label %check, label %claim
check:
  %stop = call i1 @poll(ptr %status, i64 %thread)
  br i1 %stop, label %done, label %claim
move:
  %following = add i64 %owner, 1
  %neighbour = urem i64 %following, %threads
  %round = icmp eq i64 %neighbour, %thread
  br i1 %round, label %done, label %share
done:
  fence seq_cst ; streaming stores are weakly ordered
  ret void
}}

; Return once the word is not `old`, or after a moment. A system call takes longer than a short kernel.
define internal void @await_change(ptr %word, i64 %old) nounwind {{
entry:
  br label %load
load:
  %count = phi i64 [0, %entry], [%next, %load]
  %value = load atomic i64, ptr %word monotonic, align 8
  %next = add i64 %count, 1
  %is.same = icmp eq i64 %value, %old
  %is.early = icmp ult i64 %next, {_BUSY_LOADS}
  %waits = and i1 %is.same, %is.early
  br i1 %waits, label %load, label %done
done:
  ret void
}}

; The main loop of a worker.
define void @serve(ptr %slot) nounwind {{
entry:
  %own.at = {_format_address("slot", _SLOTS)}
  %own = load {{ptr, i64, ptr}}, ptr %own.at
  %slots = extractvalue {{ptr, i64, ptr}} %own, 0
  %thread = extractvalue {{ptr, i64, ptr}} %own, 1
  %lock = extractvalue {{ptr, i64, ptr}} %own, 2
  %state.at = {_format_address("slot", _STATE)}
  %asleep = {_format_address("slot", _ASLEEP)}
  br label %spin
spin:
  %spins = phi i64 [0, %entry], [0, %work], [0, %sleep], [%more, %idle]
  %exchange = cmpxchg ptr %state.at, i64 {_ASSIGNED}, i64 {_WORKING} acquire monotonic
  %assigned = extractvalue {{i64, i1}} %exchange, 1
  br i1 %assigned, label %work, label %idle
work:
  call void @work(ptr %slots, i64 %thread)
  store atomic i64 {_IDLE}, ptr %state.at release, align 8
  call void @await_change(ptr %state.at, i64 {_IDLE})
  br label %spin
idle:
  call i32 @yield_thread()
  %more = add i64 %spins, 1
  %may.spin = icmp ult i64 %more, {_SPINS}
  br i1 %may.spin, label %spin, label %sleep
sleep:
  store atomic i64 1, ptr %asleep seq_cst, align 8
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %spin
}}

; Distribute the chunks over the slots, and assign the launch to the workers.
define void @start(ptr %slots, ptr %kernel, ptr %parameters, ptr %status, i64 %chunks, i64 %threads)
    nounwind {{
entry:
  %poll.at = getelementptr i64, ptr %status, i64 {POLL}
  store ptr @poll, ptr %poll.at
  br label %distribute
distribute:
  %i = phi i64 [0, %entry], [%i.next, %distribute]
  %first = phi i64 [0, %entry], [%end, %distribute]
  %i.next = add i64 %i, 1
  %scaled = mul i64 %chunks, %i.next
  %end = udiv i64 %scaled, %threads
  %first.at = {_format_address("slots", _NEXT, "%i")}
  store i64 %first, ptr %first.at
  %end.at = {_format_address("slots", _END, "%i")}
  store i64 %end, ptr %end.at
  %kernel.at = {_format_address("slots", _KERNEL, "%i")}
  store ptr %kernel, ptr %kernel.at
  %parameters.at = {_format_address("slots", _PARAMETERS, "%i")}
  store ptr %parameters, ptr %parameters.at
  %status.at = {_format_address("slots", _STATUS, "%i")}
  store ptr %status, ptr %status.at
  %threads.at = {_format_address("slots", _THREADS, "%i")}
  store i64 %threads, ptr %threads.at
  %has.more = icmp ult i64 %i.next, %threads
  br i1 %has.more, label %distribute, label %assign
assign:
  %j = phi i64 [%threads, %distribute], [%assignee, %publish], [%assignee, %wake]
  %assignee = sub i64 %j, 1
  %all.assigned = icmp eq i64 %assignee, 0
  br i1 %all.assigned, label %done, label %publish
publish:
  %state.at = {_format_address("slots", _STATE, "%assignee")}
  store atomic i64 {_ASSIGNED}, ptr %state.at release, align 8
  %asleep = {_format_address("slots", _ASLEEP, "%assignee")}
  %slept = atomicrmw xchg ptr %asleep, i64 0 seq_cst
  %sleeping = icmp ne i64 %slept, 0
  br i1 %sleeping, label %wake, label %assign
wake:
  %lock.at = {_format_address("slots", _LOCK, "%assignee")}
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %assign
done:
  ret void
}}

; Run the chunks that are left, and wait for the workers.
define void @finish(ptr %slots, ptr %status, i64 %threads) nounwind {{
work:
  %python = call ptr @PyEval_SaveThread()
  %python.at = getelementptr i64, ptr %status, i64 {THREAD_STATE}
  store ptr %python, ptr %python.at
  %last.at = getelementptr i64, ptr %status, i64 {LAST_POLL}
  %now = call i64 @now()
  store i64 %now, ptr %last.at
  call void @work(ptr %slots, i64 0)
  br label %join
join:
  %k = phi i64 [%threads, %work], [%worker, %revoke]
  %worker = sub i64 %k, 1
  %all.done = icmp eq i64 %worker, 0
  br i1 %all.done, label %done, label %revoke
revoke:
  %state.at = {_format_address("slots", _STATE, "%worker")}
  call void @await_change(ptr %state.at, i64 {_WORKING})
  %exchange = cmpxchg ptr %state.at, i64 {_ASSIGNED}, i64 {_IDLE} acquire acquire
  %state = extractvalue {{i64, i1}} %exchange, 0
  %busy = icmp eq i64 %state, {_WORKING}
  br i1 %busy, label %pause, label %join
pause:
  call i32 @yield_thread()
  call i1 @poll(ptr %status, i64 0)
  br label %revoke
done:
  %finished.at = getelementptr i64, ptr %status, i64 {FINISHED}
  store i64 1, ptr %finished.at
  call void @PyEval_RestoreThread(ptr %python)
  ret void
}}

; One launch. On one thread, it has a slot of its own and does not touch the pool.
define void @run(ptr %pool, ptr %kernel, ptr %parameters, ptr %status, i64 %chunks, i64 %threads) nounwind {{
  %slot = alloca [{_SLOT_WORDS} x i64]
  %alone = icmp eq i64 %threads, 1
  %slots = select i1 %alone, ptr %slot, ptr %pool
  call void @start(ptr %slots, ptr %kernel, ptr %parameters, ptr %status, i64 %chunks, i64 %threads)
  call void @finish(ptr %slots, ptr %status, i64 %threads)
  ret void
}}
"""

_pointer, _word = ctypes.c_void_p, ctypes.c_int64


def _get_python_function(name: str, *signature: Any) -> Any:
    return ctypes.PYFUNCTYPE(*signature)((name, ctypes.pythonapi))


def _resolve_imports() -> dict[str, int]:
    """The address of each function that `_SOURCE` declares."""
    python = ctypes.pythonapi
    functions = {name: python[name] for name in re.findall(r"declare \w+ @(Py\w+)", _SOURCE)}
    clock = "PyTime_MonotonicRaw" if sys.version_info >= (3, 13) else "_PyTime_GetMonotonicClock"
    functions["read_clock"] = python[clock]
    if sys.platform == "win32":
        functions["yield_thread"] = ctypes.windll.kernel32.SwitchToThread
    else:
        functions["yield_thread"] = ctypes.CDLL(None).sched_yield
    return {name: ctypes.cast(function, _pointer).value or 0 for name, function in functions.items()}


def _get_default_thread_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(int(os.environ.get("NUMBA_NUM_THREADS") or available), MAX_THREADS))


_thread_count = _get_default_thread_count()


def thread_count() -> int:
    """The most threads that a kernel runs on."""
    return _thread_count


def set_thread_count(count: int) -> None:
    """Set the most threads that a kernel runs on. 0 means 1."""
    global _thread_count
    if not 0 <= count <= MAX_THREADS:
        raise ValueError(f"set_thread_count(): the count must be from 0 to {MAX_THREADS}, not {count}.")
    _thread_count = max(operator.index(count), 1)


class _Pool:
    def __init__(self) -> None:
        library = jit.load(_SOURCE, ["serve", "start", "finish", "run"], _resolve_imports(), optimised=False)
        # Workers outlive the interpreter's objects.
        _get_python_function("Py_IncRef", None, ctypes.py_object)(library)
        self._serve = library.symbols["serve"]
        prototype = ctypes.PYFUNCTYPE(None, _pointer, _pointer, ctypes.c_char_p, _pointer, _word, _word)
        self.run, self.start = prototype(library.symbols["run"]), prototype(library.symbols["start"])
        self._finish = ctypes.PYFUNCTYPE(None, _pointer, _pointer, _word)(library.symbols["finish"])
        self.reset()
        atexit.register(wait_for_workers)  # before the interpreter frees what they write to
        if hasattr(os, "register_at_fork"):  # Windows has no fork
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        allocate = _get_python_function("PyMem_RawCalloc", _pointer, ctypes.c_size_t, ctypes.c_size_t)
        self.slots = (allocate(MAX_THREADS + 1, _SLOT_BYTES) // _SLOT_BYTES + 1) * _SLOT_BYTES
        self.workers = 0
        self.in_use = threading.Lock()
        self.background: tuple[Any, int, Any] | None = None  # a launch's status, threads and memory

    def prepare_workers(self, count: int) -> None:
        """Have at least `count` idle workers. The caller holds `in_use`."""
        if self.background:
            status, threads, _ = self.background
            if status[POLL] and not status[FINISHED]:  # Ctrl-C may have come before its start
                self._finish(self.slots, status, threads)
            self.background = None
        while self.workers < count:
            self.add_worker()

    def add_worker(self) -> None:
        lock = _get_python_function("PyThread_allocate_lock", _pointer)()
        _get_python_function("PyThread_acquire_lock", ctypes.c_int, _pointer, ctypes.c_int)(lock, 1)
        number = self.workers + 1
        slot = self.slots + number * _SLOT_BYTES
        (_word * _SLOT_WORDS).from_address(slot)[_SLOTS : _LOCK + 1] = [self.slots, number, lock]
        start_thread = _get_python_function("PyThread_start_new_thread", ctypes.c_ulong, _pointer, _pointer)
        self.workers = number  # first: after Ctrl-C, a missing worker is harmless, and a duplicate is not
        start_thread(self._serve, slot)


@jit.cache_permanently
def _get_pool() -> _Pool:
    return _Pool()


def run(kernel: int, parameters: bytes, status: Any, chunks: int, threads: int) -> None:
    """Call a kernel for each chunk, on up to `threads` threads: on one, if another launch has the workers."""
    pool, threads = _get_pool(), min(threads, _thread_count)
    if threads == 1 or pool.in_use.locked():
        pool.run(pool.slots, kernel, parameters, status, chunks, 1)
        return
    with pool.in_use:
        pool.prepare_workers(threads - 1)
        pool.run(pool.slots, kernel, parameters, status, chunks, threads)


def call_with_workers(function: Callable[[Any, int, int], int], threads: int) -> int:
    """Return `function(native run, slots, at most threads)`. It may launch kernels through that run."""
    pool, threads = _get_pool(), min(threads, _thread_count)
    if threads == 1 or pool.in_use.locked():
        return function(pool.run, pool.slots, 1)
    with pool.in_use:
        pool.prepare_workers(threads - 1)
        return function(pool.run, pool.slots, threads)


def start(kernel: int, parameters: Any, status: Any, chunks: int, threads: int, memory: Any) -> bool:
    """Leave a launch to the workers, if they are available. `memory` is kept alive until it has finished."""
    pool, threads = _get_pool(), min(threads, _thread_count)
    if threads == 1 or pool.in_use.locked():
        return False
    with pool.in_use:
        pool.prepare_workers(threads - 1)
        pool.background = status, threads, (parameters, memory)
        pool.start(pool.slots, kernel, parameters, status, chunks, threads)
    return True


def wait_for_workers() -> None:
    """Finish the launch that `start` began, unless another caller holds the workers and does so."""
    if (pool := _get_pool()).background and not pool.in_use.locked():
        with pool.in_use:
            pool.prepare_workers(0)
