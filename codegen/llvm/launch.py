"""Launching a compiled kernel: choosing threads, giving them memory, and combining what they leave."""

from __future__ import annotations

import ctypes
import math
import struct
from collections import deque
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import starmap
from operator import call
from typing import Any

from codegen.ir.dtypes import UINT8, DType
from codegen.ir.node import ceil_div
from codegen.kernel.kernel import Kernel
from codegen.llvm import jit, pool, status
from codegen.llvm.builder import Builder, Helper
from codegen.llvm.commands import Allocator, Command, combine_partials
from codegen.llvm.kernel_emitter import Header, KernelEmitter
from codegen.llvm.memory import ALIGNMENT, HostBuffer
from codegen.llvm.private_copies import PrivateCopies
from codegen.llvm.slow_paths import SlowPath
from codegen.llvm.status import STOP, Status
from codegen.llvm.target import Target
from codegen.llvm.uniformity import Varies
from codegen.llvm.work_partition import WorkPartition, partition_launch
from codegen.lowering.primitives import Subroutine
from codegen.runtime import faults
from codegen.runtime.background import Join

_FIRST_CAPACITY = 128  # of a local array that grows
_ATOMIC_COST = 4  # in plain additions

_KernelFunction = ctypes.PYFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_UntypedEntry = ctypes.PYFUNCTYPE(None)


def start_loading(code: KernelEmitter | SlowPath, name: str) -> Callable[[], jit.Library]:
    """Begin to compile a function, and meanwhile load the slow paths and the helpers that it calls."""
    is_brief = isinstance(code, KernelEmitter) and code.kernel.has_one_lane and not code.kernel.has_loops
    wait_for_code = jit.start_compilation(code.source, optimised=not is_brief)
    imports = {n: _load_slow_path(n, *what, code.target).symbols[n] for n, what in code.subroutines.items()}
    imports |= load_helpers(code.b, code.target) | code.calls.addresses
    return lambda: jit.link(wait_for_code(), [name], imports)


def load_helpers(b: Builder, target: Target) -> dict[str, int]:
    """The address of each helper that the function of `b` calls."""
    return {helper.name: _load_helper(helper, target).symbols[helper.name] for helper in b.helpers}


@jit.cache_permanently
def _load_slow_path(
    name: str, subroutine: Subroutine, dtypes: tuple[DType, ...], target: Target
) -> jit.Library:
    return start_loading(SlowPath(name, subroutine, dtypes, target), name)()


@jit.cache_permanently
def _load_helper(helper: Helper, target: Target) -> jit.Library:
    return jit.load(helper.source(), [helper.name], {})


def get_scalar_code(dtype: DType) -> str:
    """The format character with which `struct` packs a kernel's scalar."""
    return "d" if dtype.is_float else "q" if dtype.kind == "i" else "Q"


class HostKernel:
    """A kernel in this process."""

    def __init__(self, kernel: Kernel, emitter: KernelEmitter, library: jit.Library) -> None:
        self._library, self._calls = library, emitter.calls
        self.source, self.digest, self.from_disk = (
            emitter.source,
            self._library.digest,
            self._library.from_disk,
        )
        self.address = self._library.symbols["kernel"]
        self._call = _KernelFunction(self.address)

        work = sum(node.op.cost for node, how in emitter.varies.items() if how >= Varies.BY_PACKET)
        self.cost = work + 4 * len(kernel.stores) + 1
        self._partition = lru_cache(16)(partial(partition_launch, kernel, self.cost, emitter.tile_columns))
        self._tile_row = emitter.tile_row
        self._targets = kernel.targets
        self._no_copies = (0, 0) * len(kernel.targets)
        # The operator of each target that threads share, or None if it cannot be split into copies.
        contended = {i: array.uses for i, array in emitter.targets.items() if array.contended}
        self._contended = {i: next(iter(uses)) if len(uses) == 1 else None for i, uses in contended.items()}
        self._scratch = emitter.fixed_scratch, emitter.scratch_stride
        self._capacity = _FIRST_CAPACITY
        self._is_plain = not (kernel.has_loops or any(self._scratch))
        words = len(Header._fields) + len(kernel.buffers + kernel.stores + kernel.reduced + self._no_copies)
        scalars = "".join(map(get_scalar_code, kernel.scalars))
        self._pack = struct.Struct(f"{words}Q{scalars}").pack
        self._arguments = struct.Struct(f"{words - len(Header._fields)}Q{scalars}")  # all after the header

    def launch(
        self,
        lanes: int,
        axis: tuple[int, int] | None,
        buffers: Sequence[Any],
        scalars: Sequence[Any],
        commit: Callable[[], None] | None = None,
    ) -> list[Any]:
        """See `Executable.launch`, and for `commit`, `Backend.launch_in_place`."""
        if self._tile_row:
            axis = math.prod(scalars[i] for i in self._tile_row), 1
        header, shapes, totals, unfinished, threads = partition = self._partition(lanes, axis)
        outputs, addresses, launch_status = [], [], Status()
        for buffer in buffers:
            addresses.append(buffer.address)
        for dtype, size in shapes:
            outputs.append(buffer := HostBuffer(dtype, size))
            addresses.append(buffer.address)
        if header.chunks == 1 and self._is_plain:
            parameters = self._pack(*header, *addresses, *self._no_copies, *scalars)
            if commit:
                self._call_and_commit(parameters, launch_status, commit)
            else:
                self._call(parameters, launch_status, 0, 0)
        elif self._is_plain and not self._contended and not commit:
            parameters = self._pack(*header, *addresses, *self._no_copies, *scalars)
            pool.run(self.address, parameters, launch_status, header.chunks, threads)
        else:
            command, copies, _scratch = self._allocate_memory(partition, lanes, buffers, addresses, scalars)
            self._run_and_merge(command, copies, launch_status, commit)
        if launch_status[STOP] or totals or unfinished:
            self._finish_outputs(partition, outputs, launch_status)
        return outputs

    def _finish_outputs(self, partition: WorkPartition, outputs: list[Any], launch_status: Any) -> None:
        """Raise the launch's error, or turn the partial results of its reductions into the final ones."""
        if launch_status[STOP]:
            self.raise_failure(launch_status)
        for i in partition.totals:
            outputs[i].size = 1
        for i, operator, shape in partition.unfinished:
            partials, outputs[i] = outputs[i], HostBuffer(outputs[i].dtype, shape[0] * shape[2])
            pool.run(*combine_partials(operator, partials, outputs[i], shape)[:2], launch_status, 1, 1)

    def prepare_launch(
        self,
        lanes: int,
        axis: tuple[int, int] | None,
        scalars: Sequence[Any],
        buffers: Sequence[Any],
        allocate: Allocator,
    ) -> tuple[list[Any], list[Command]]:
        """The outputs, and the commands that fill them: none, if it takes more than native calls."""
        if self._tile_row:
            axis = math.prod(scalars[i] for i in self._tile_row), 1
        header, shapes, totals, unfinished, threads = self._partition(lanes, axis)
        outputs = [allocate(i, dtype, size) for i, (dtype, size) in enumerate(shapes)]
        addresses = [buffer.address for buffer in (*buffers, *outputs)]
        parameters = self._pack(*header, *addresses, *self._no_copies, *scalars)
        commands = [Command(self.address, parameters, header.chunks, threads)]
        for i in totals:
            outputs[i].size = 1
        for i, operator, shape in unfinished:
            partials, outputs[i] = outputs[i], allocate(("result", i), outputs[i].dtype, shape[0] * shape[2])
            commands.append(combine_partials(operator, partials, outputs[i], shape))
        return outputs, commands if self._is_plain and not (self._contended and threads > 1) else []

    def can_start(self, lanes: int, axis: tuple[int, int] | None) -> bool:
        """See `Startable.can_start`."""
        return (
            not self._tile_row and min(self._partition(lanes, axis).useful_threads, pool.thread_count()) > 1
        )

    def start(
        self, lanes: int, axis: tuple[int, int] | None, buffers: Sequence[Any], scalars: Sequence[Any]
    ) -> Join | None:
        """See `Startable.start`."""
        partition, launch_status = self._partition(lanes, axis), Status()
        outputs = list(starmap(HostBuffer, partition.outputs))
        addresses = [buffer.address for buffer in (*buffers, *outputs)]
        command, copies, scratch = self._allocate_memory(partition, lanes, buffers, addresses, scalars)
        memory = self, command, buffers, outputs, copies, scratch
        if not pool.start(*command[:2], launch_status, *command[2:], memory):
            return None

        def join() -> list[Any] | None:
            pool.wait_for_workers()
            if not launch_status[status.FINISHED] or launch_status[STOP] == status.INTERRUPTED:
                return None
            for private in copies:
                deque(map(call, private.merges), maxlen=0)
            try:
                self._finish_outputs(partition, outputs, launch_status)
            except faults.CapacityExceeded:
                return None
            return outputs

        return join

    def make_relauncher(self, lanes: int, axis: tuple[int, int] | None) -> Callable[..., None] | None:
        """A `launch` on addresses and scalars that writes to earlier results, if it is a simple one.

        It has one parameter block, so only one thread may call it at a time.
        """
        header, _, _, unfinished, _ = self._partition(lanes, axis)
        if header.chunks > 1 or unfinished or self._targets or not self._is_plain:
            return None
        block, launch_status = (ctypes.c_int64 * (len(header) + self._arguments.size // 8))(*header), Status()
        write, offset = self._arguments.pack_into, 8 * len(header)
        # Without `argtypes`, ctypes passes on arguments that are converted already.
        call, zero = _UntypedEntry(self.address), ctypes.c_int64.from_param(0)
        launch = partial(call, ctypes.byref(block), ctypes.byref(launch_status), zero, zero)
        memory, words = memoryview(block), memoryview(launch_status).cast("B").cast("q")
        written: tuple[Any, ...] | None = None

        def relaunch(arguments: tuple[Any, ...]) -> None:
            nonlocal written
            if arguments != written:  # a step that feeds on its own results repeats its addresses
                written = None
                write(memory, offset, *arguments)
                written = None if 0 in arguments else arguments  # 0.0 equals -0.0
            words[STOP] = 0
            launch()
            if words[STOP]:
                self.raise_failure(launch_status)

        return relaunch

    def _call_and_commit(self, parameters: bytes, launch_status: Any, commit: Callable[[], None]) -> None:
        returned: list[None] = []
        try:  # no bytecode, and so no signal handler, runs between the call and its entry in `returned`
            returned.extend(starmap(self._call, [(parameters, launch_status, 0, 0)]))
            if not launch_status[STOP]:
                commit()
        except BaseException:
            if returned and not launch_status[STOP]:
                commit()
            raise

    def _allocate_memory(
        self,
        partition: WorkPartition,
        lanes: int,
        buffers: Sequence[Any],
        addresses: list[int],
        scalars: Sequence[Any],
    ) -> tuple[Command, list[PrivateCopies], HostBuffer | None]:
        """The launch, the threads' own copies of the targets where those pay, and their scratch memory."""
        header, threads = partition.header, min(partition.useful_threads, pool.thread_count())
        if self._contended and threads > 1:
            private = self._count_private_threads(lanes, buffers)
            if threads > _ATOMIC_COST * private:
                header = header._replace(shared=True)
            else:
                threads = min(threads, private)
        split = self._contended if threads > 1 and not header.shared else {}
        copies = {
            i: PrivateCopies(buffers[i], operator, threads - 1) for i, operator in split.items() if operator
        }
        for i in self._targets:
            addresses += (copies[i].address, copies[i].spacing) if i in copies else (0, 0)
        scratch = None
        if any(self._scratch):
            capacity = self._capacity
            below = self._scratch[1] * capacity
            spacing = ceil_div(self._scratch[0] + below, ALIGNMENT) * ALIGNMENT
            scratch = HostBuffer(UINT8, spacing * threads)
            header = header._replace(
                scratch=scratch.address + below, scratch_spacing=spacing, capacity=capacity
            )
        parameters = self._pack(*header, *addresses, *scalars)
        return Command(self.address, parameters, header.chunks, threads), list(copies.values()), scratch

    def _run_and_merge(
        self,
        command: Command,
        copies: list[PrivateCopies],
        launch_status: Any,
        commit: Callable[[], None] | None,
    ) -> None:
        merges = iter([merge for private in copies for merge in private.merges])

        def complete() -> None:
            """Idempotent: each merge is taken from the iterator and run with no bytecode in between."""
            deque(map(call, merges), maxlen=0)
            if commit and not launch_status[STOP]:
                commit()

        launch_status[status.UNINTERRUPTIBLE] = commit is not None
        try:
            pool.run(*command[:2], launch_status, *command[2:])
            complete()
        except BaseException:
            if commit and launch_status[status.FINISHED]:
                complete()
            raise

    def _count_private_threads(self, lanes: int, buffers: Sequence[Any]) -> int:
        """How many threads can have their own targets before filling and merging outweighs the work."""
        if not all(self._contended.values()):
            return 1
        return 1 + lanes * self.cost // (32 * sum(buffers[i].size for i in self._contended) + 1)

    def raise_failure(self, launch_status: Any) -> None:
        """Raise the error that stopped a launch with the status `launch_status`."""
        if launch_status[STOP] == status.RAISED:
            self._calls.fail(launch_status)
        if launch_status[STOP] == status.CAPACITY_EXCEEDED:
            self._capacity *= 4
            raise faults.CapacityExceeded
        raise faults.make_index_error(*launch_status[status.FAULT_INDEX : status.FAULT_SITE + 1])
