"""Running the stages of a `StagedRun` block by block, in one launch.

Each stage is an ordinary kernel function that sees a block as a launch of one chunk. Its parameters are
affine in the numbers of the block, the chunk and the thread, so one driver serves all launches: for each
block it copies the parameters, adds the terms of a table, and calls the stages.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, count
from operator import itemgetter
from types import MappingProxyType
from typing import Any, NamedTuple

from codegen.ir.dtypes import UINT8, UINT32
from codegen.ir.loops import rebuild_node
from codegen.ir.memory import GATHER, NARROW_WIDTH
from codegen.ir.node import BUFFER, SCALAR, Node, Op, ceil_div, make
from codegen.ir.traversal import rewrite
from codegen.kernel.kernel import Kernel
from codegen.llvm import jit, pool
from codegen.llvm.commands import KERNEL_PARAMETERS, Allocator, Command, combine_partials, run_commands
from codegen.llvm.kernel_emitter import Header
from codegen.llvm.launch import get_scalar_code
from codegen.llvm.memory import ALIGNMENT, PADDING
from codegen.llvm.work_partition import choose_fold_count, make_block_header, partition_rows
from codegen.runtime import cache
from codegen.runtime.backend import Backend
from codegen.runtime.staging import Stage, StagedRun
from codegen.runtime.steps import Slots, load_executable

# The variables that a parameter may depend on. The last block may be short, and is never first in its chunk.
_ONE, _BLOCK, _CHUNK, _THREAD, _BLOCK_IN_CHUNK, _IS_SHORT = range(6)

# The first parameter is the address of a table: six counts, (address, first word) of each stage, and then
# the terms as (word, variable, factor).
_SOURCE = f"""
define void @run_stages({KERNEL_PARAMETERS}) nounwind {{
entry:
  %table = load ptr, ptr %parameters
  %counts = load [6 x i64], ptr %table
  %word.count = extractvalue [6 x i64] %counts, 0
  %stage.count = extractvalue [6 x i64] %counts, 1
  %term.count = extractvalue [6 x i64] %counts, 2
  %chunk.blocks = extractvalue [6 x i64] %counts, 3
  %full.blocks = extractvalue [6 x i64] %counts, 4
  %block.count = extractvalue [6 x i64] %counts, 5
  %stages = getelementptr i64, ptr %table, i64 6
  %terms = getelementptr [2 x i64], ptr %stages, i64 %stage.count
  %words = alloca i64, i64 %word.count, align 64
  %variables = alloca [6 x i64]
  %first = mul i64 %chunk, %chunk.blocks
  %limit = add i64 %first, %chunk.blocks
  %is.last = icmp uge i64 %limit, %full.blocks
  %end = select i1 %is.last, i64 %block.count, i64 %limit
  br label %begin
begin:
  %block = phi i64 [%first, %entry], [%block.next, %advance]
  %rank = sub i64 %block, %first
  %is.short = icmp eq i64 %block, %full.blocks
  %short = zext i1 %is.short to i64
  %v1 = insertvalue [6 x i64] [i64 1, i64 0, i64 0, i64 0, i64 0, i64 0], i64 %block, {_BLOCK}
  %v2 = insertvalue [6 x i64] %v1, i64 %chunk, {_CHUNK}
  %v3 = insertvalue [6 x i64] %v2, i64 %thread, {_THREAD}
  %v4 = insertvalue [6 x i64] %v3, i64 %rank, {_BLOCK_IN_CHUNK}
  %v5 = insertvalue [6 x i64] %v4, i64 %short, {_IS_SHORT}
  store [6 x i64] %v5, ptr %variables
  br label %copy
copy:
  %i = phi i64 [0, %begin], [%i.next, %copy]
  %source = getelementptr i64, ptr %parameters, i64 %i
  %target = getelementptr i64, ptr %words, i64 %i
  %word = load i64, ptr %source
  store i64 %word, ptr %target
  %i.next = add i64 %i, 1
  %has.words = icmp ult i64 %i.next, %word.count
  br i1 %has.words, label %copy, label %add
add:
  %j = phi i64 [0, %copy], [%j.next, %add]
  %term.at = getelementptr [3 x i64], ptr %terms, i64 %j
  %term = load [3 x i64], ptr %term.at
  %number = extractvalue [3 x i64] %term, 0
  %selector = extractvalue [3 x i64] %term, 1
  %factor = extractvalue [3 x i64] %term, 2
  %variable.at = getelementptr i64, ptr %variables, i64 %selector
  %variable = load i64, ptr %variable.at
  %product = mul i64 %variable, %factor
  %sum.at = getelementptr i64, ptr %words, i64 %number
  %old = load i64, ptr %sum.at
  %sum = add i64 %old, %product
  store i64 %sum, ptr %sum.at
  %j.next = add i64 %j, 1
  %has.terms = icmp ult i64 %j.next, %term.count
  br i1 %has.terms, label %add, label %call
call:
  %k = phi i64 [0, %add], [%k.next, %call]
  %stage.at = getelementptr {{ptr, i64}}, ptr %stages, i64 %k
  %stage = load {{ptr, i64}}, ptr %stage.at
  %function = extractvalue {{ptr, i64}} %stage, 0
  %offset = extractvalue {{ptr, i64}} %stage, 1
  %own = getelementptr i64, ptr %words, i64 %offset
  call void %function(ptr %own, ptr %status, i64 %thread, i64 0)
  %k.next = add i64 %k, 1
  %has.stages = icmp ult i64 %k.next, %stage.count
  br i1 %has.stages, label %call, label %advance
advance:
  %block.next = add i64 %block, 1
  %has.blocks = icmp ult i64 %block.next, %end
  br i1 %has.blocks, label %begin, label %done
done:
  ret void
}}
"""


@jit.cache_permanently
def _load_driver() -> jit.Library:
    return jit.load(_SOURCE, ["run_stages"], {})


def _make_stage_kernel(kernel: Kernel, rebased: Sequence[int]) -> Kernel:
    """`kernel` with one more scalar for each buffer in `rebased`: the index of its first element."""
    bases = {number: make(SCALAR, UINT32, 1, (), len(kernel.scalars) + i) for i, number in enumerate(rebased)}

    def rebase(node: Node, args: tuple[Node, ...]) -> Node:
        if node.op is GATHER and args[0].op is BUFFER and args[0].attr in bases:
            args = args[0], args[1] - bases[args[0].attr], args[2]
        return rebuild_node(node, args)

    kernel = kernel.replace_nodes(rewrite(kernel.roots, rebase))
    return replace(kernel, scalars=kernel.scalars + (UINT32,) * len(bases), is_stage=True)


def list_stage_kernels(staged: StagedRun) -> list[tuple[Kernel, Hashable]]:
    """Each stage's kernel and structure. A stage that reduces along no axis has the rows of the others."""
    written = {slot for stage in staged.stages for slot in stage.step.outputs}
    kernels: list[tuple[Kernel, Hashable]] = []
    for step, _, axis in staged.stages:
        axes = [axis] if axis else [x.axis for x in staged.stages if x.axis]
        is_narrow = any((length if inner == 1 else inner) <= NARROW_WIDTH for length, inner in axes)
        rebased = tuple(i for i, slot in enumerate(step.buffers) if slot in written)
        kernel = replace(_make_stage_kernel(step.kernel, rebased), has_narrow_rows=is_narrow)
        kernels.append((kernel, (step.structure, rebased, is_narrow)))
    return kernels


class _Word(NamedTuple):
    """A parameter: the value that `source` names, plus a factor times each variable."""

    source: tuple[str, int]  # a kind, and a constant, the index of a scalar or the slot of a buffer
    factors: Mapping[int, int] = MappingProxyType({})
    code: str = "Q"  # for `struct`


class HostStages:
    """The compiled stages of `staged`, and the table that drives them."""

    def __init__(self, staged: StagedRun, backend: Backend) -> None:
        self._staged = staged
        self._sizes = {slot: n for stage in staged.stages for slot, n in stage.get_output_sizes().items()}
        loaded = [load_executable(backend, *pair) for pair in list_stage_kernels(staged)]
        kernels: list[Any] = [kernel for kernel, _ in loaded]
        times = [seconds for _, seconds in loaded if seconds is not None]
        self.compile_seconds = sum(times) if times else None
        self.source = "\n".join(kernel.source for kernel in kernels)
        self.digest = cache.compute_digest(*(kernel.digest for kernel in kernels))
        self.from_disk = all(kernel.from_disk for kernel in kernels)

        self._partition = partition_rows(staged.stages, staged.row_count, [kernel.cost for kernel in kernels])
        dtypes = {
            x: y.dtype
            for step, *_ in staged.stages
            for x, y in zip(step.outputs, step.kernel.roots, strict=True)
        }
        self._outputs = [(slot, dtypes[slot], self._sizes[slot]) for slot in staged.outputs]
        self._partials: list[tuple[int, Op, tuple[int, int, int]]] = []  # (slot, operator, shape)
        self._scratch_offsets: dict[int, int] = {}
        self._scratch_bytes = 0  # of one thread
        for slot in staged.temporaries:
            self._scratch_offsets[slot] = self._scratch_bytes
            byte_count = self._get_block_size(self._sizes[slot]) * dtypes[slot].itemsize + PADDING
            self._scratch_bytes += ceil_div(byte_count, ALIGNMENT) * ALIGNMENT

        words, scalar_indices = [_Word(("table", 0))], count()
        entries: list[int] = []
        for stage, kernel in zip(staged.stages, kernels, strict=True):
            entries += kernel.address, len(words)
            words += self._list_words(stage, scalar_indices)
        terms = [(i, x, n % 2**64) for i, word in enumerate(words) for x, n in word.factors.items() if n]
        table = [len(words), len(kernels), len(terms), *self._partition[1:4], *entries, *chain(*terms)]
        self._table = (ctypes.c_uint64 * len(table))(*table)
        constants = list({number for (kind, number), _, _ in words if kind == "constant"})
        self._constants = [ctypes.addressof(self._table), *constants]
        sources = [
            ("scratch", 0),
            *(("address", slot) for slot in staged.buffers + staged.outputs),
            *(("scalar", i) for i in range(len(staged.scalars))),
            ("table", 0),
            *(("constant", number) for number in constants),
        ]
        self._arrange = itemgetter(*(sources.index(word.source) for word in words))
        self._pack = struct.Struct("".join(word.code for word in words)).pack
        self._driver = _load_driver().symbols["run_stages"]
        self._kernels = kernels  # which own the code

    def _get_block_size(self, size: int) -> int:
        return size // self._staged.row_count * self._partition.block_rows

    def _locate(self, slot: int, factors: Mapping[int, int]) -> _Word:
        """The address of a temporary, or else that of the buffer in `slot` with `factors`."""
        if slot in self._scratch_offsets:
            return _Word(("scratch", 0), {_ONE: self._scratch_offsets[slot], _THREAD: self._scratch_bytes})
        return _Word(("address", slot), factors)

    def _list_words(self, stage: Stage, scalar_indices: Iterator[int]) -> list[_Word]:
        """The parameter block of `stage`. Its reductions across rows are added to `_partials`."""
        step, kernel, partition = stage.step, stage.step.kernel, self._partition
        lane_count = self._get_block_size(stage.lane_count)
        fold_count = choose_fold_count(stage, lane_count)
        full, short = (
            make_block_header(stage, x or lane_count, fold_count)
            for x in (lane_count, stage.lane_count % lane_count)
        )
        header = Header(
            *(_Word(("constant", a), {_IS_SHORT: b - a}) for a, b in zip(full, short, strict=True))
        )
        header = header._replace(
            origin=_Word(("constant", 0), {_BLOCK: lane_count}),
            continues=_Word(("constant", 0), {_BLOCK_IN_CHUNK: int(stage.reduces_across_rows)}),
        )
        words = [*header, *(self._locate(slot, {}) for slot in step.buffers)]
        operators = [None] * len(kernel.stores) + [operator for operator, _ in kernel.reductions]
        for slot, node, operator in zip(step.outputs, kernel.roots, operators, strict=True):
            byte_count = self._sizes[slot] * node.dtype.itemsize
            if not (operator and stage.reduces_across_rows):
                words.append(self._locate(slot, {_BLOCK: self._get_block_size(byte_count)}))
                continue
            words.append(self._locate(slot, {_CHUNK if stage.axis else _BLOCK: byte_count * fold_count}))
            partial_count = partition.chunk_count * fold_count if stage.axis else partition.block_count
            if partial_count > 1:
                self._partials.append((slot, operator, (1, partial_count, self._sizes[slot])))
        words += [_Word(("scalar", next(scalar_indices)), code=get_scalar_code(x)) for x in kernel.scalars]
        for slot in filter(self._sizes.__contains__, step.buffers):
            block_size = self._get_block_size(self._sizes[slot])
            words.append(_Word(("constant", 0), {_BLOCK: block_size * (slot in self._scratch_offsets)}))
        return words

    def prepare_launch(self, slots: Slots, allocate: Allocator) -> list[Command]:
        """Put new buffers into the output slots, and return the commands that fill them."""
        staged, partition = self._staged, self._partition
        thread_count = min(partition.thread_count, pool.thread_count())
        addresses = {-1: allocate("scratch", UINT8, self._scratch_bytes * thread_count).address}
        for slot in staged.buffers:
            addresses[slot] = slots[slot].address
        for slot, dtype, size in self._outputs:
            slots[slot] = buffer = allocate(slot, dtype, size)
            addresses[slot] = buffer.address
        combinations = []
        for slot, operator, shape in self._partials:
            partials = allocate(("partials", slot), slots[slot].dtype, shape[1] * shape[2])
            addresses[slot] = partials.address
            combinations.append(combine_partials(operator, partials, slots[slot], shape))
        values = [*addresses.values(), *staged.get_scalars(slots), *self._constants]
        parameters = self._pack(*self._arrange(values))
        return [Command(self._driver, parameters, partition.chunk_count, thread_count), *combinations]

    def launch(self, slots: Slots) -> None:
        """Run the stages, and leave their outputs in `slots`."""
        run_commands(partial(self.prepare_launch, slots))
