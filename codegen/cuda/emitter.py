"""The function around a kernel's packets.

The lanes form segments of `segment_size` lanes: just one, unless the kernel reduces along an axis. A segment
is walked in a grid-stride loop by `threads_per_segment` consecutive threads, so that neighbouring threads
touch neighbouring memory. Each thread keeps a running total of each reduction. Along an axis, a subwarp of
`subwarp_size` neighbours then leaves one result; along "columns" the stride is a multiple of their number, so
a thread stays in one column. Reductions of all lanes are finished in the same launch.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

from codegen.cuda import access, status
from codegen.cuda.access import Memory
from codegen.cuda.body import Body, Packet
from codegen.cuda.builder import Builder, Combiner, Register
from codegen.cuda.layout import Layout, choose_preferred_layout, is_stream
from codegen.cuda.lowering import lower
from codegen.cuda.parameters import Parameters
from codegen.cuda.types import get_memory_dtype
from codegen.ir import memory, ops
from codegen.ir.dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType, to_unsigned
from codegen.ir.loops import LOOP, RESULT, STATE, Local, Loop
from codegen.ir.node import INDEX, SCALAR, Node, Op
from codegen.kernel.kernel import Kernel
from ptx_templates import ALWAYS, indented, macros

_EARLY_LOADS = 4
_LOCAL_BYTES = 1024  # a thread's own memory is reserved for all threads that could be resident, and for good

MAX_BLOCK_THREADS = 256


def _define_parameters(kernel: Kernel, layout: Layout) -> Parameters:
    """The fields from "workspace" on are those of `LaunchConfig.parameters`."""
    output_count = len(kernel.stores) + len(kernel.reduced)
    return Parameters(
        {
            **dict.fromkeys(("first_slot", "poll_countdown"), UINT32),
            **{("scalar", i): dtype for i, dtype in enumerate(kernel.scalars)},
            **{("buffer", i): UINT64 for i in range(len(kernel.buffers))},
            **{("output", i): UINT64 for i in range(output_count)},
            **dict.fromkeys(("workspace", "status", "signal", "scratch_offset"), UINT64),
            **dict.fromkeys(("blocks", "threads", "segment_size", "threads_per_segment"), UINT32),
            **dict.fromkeys(("subwarp_size", "scratch_threads", "capacity"), UINT32),
            **{(name, i): UINT32 for i in range(len(layout.private)) for name in ("offset", "size")},
        }
    )


def get_accumulator_type(operator: Op, dtype: DType) -> DType:
    """The type in which to combine a long sequence."""
    return FLOAT64 if dtype is FLOAT32 and operator in (ops.ADD, ops.MUL) else dtype


def lower_kernel(kernel: Kernel) -> Kernel:
    """Lower for `KernelEmitter`. Selects stay selects: branches would keep loads from overlapping."""
    return kernel.replace_nodes(lower(kernel.roots))


class Reduction:
    """The registers of one reduction."""

    def __init__(self, b: Builder, operator: Op, dtype: DType, result: Register) -> None:
        wide = get_accumulator_type(operator, dtype)
        self.combiner, self.total = Combiner(b, operator, dtype), b.register(get_memory_dtype(dtype))
        self.wide, self.wide_total = Combiner(b, operator, wide), b.register(get_memory_dtype(wide))
        self.pair = self.combiner, self.total
        self.result = result  # its address


class Scratch(NamedTuple):
    """The bytes of global memory that each resident thread needs for its local arrays."""

    fixed: int = 0
    per_element: int = 0  # of those that grow


class KernelEmitter(Body):
    """A whole kernel as PTX text, and what launching it needs to know."""

    max_block_threads = MAX_BLOCK_THREADS

    def __init__(
        self, kernel: Kernel, layout: Layout | None = None, parameters: Parameters | None = None
    ) -> None:
        self.kernel, self.layout = kernel, layout or choose_preferred_layout(kernel)
        width = self.layout.width
        super().__init__(kernel.roots, [ALWAYS, *(f"%valid{k}" for k in range(1, width))])
        self._lanes = [f"%lane{k}" for k in range(width)]
        self.parameters = parameters or _define_parameters(kernel, self.layout)
        self.targets: dict[int, Memory] = {}
        self.scratch = Scratch()
        self.epilogue: list[str] = []
        self._local_bytes = 0
        self.effect_targets = [_find_target(effect).attr for effect in kernel.effects]  # their buffer numbers
        self._target_guards = self._guard_targets()

        with self.b.redirect_output(self.prologue):
            output_count = len(kernel.stores) + len(kernel.reduced)
            outputs = [self.parameters.load(self.b, "output", i) for i in range(output_count)]
        self.reductions: list[Reduction] = []
        self.full_reductions: list[Reduction] = []
        self.axis_reductions: list[Reduction] = []
        for i, (node, (operator, axis)) in enumerate(zip(kernel.reduced, kernel.reductions, strict=True)):
            self.reductions.append(Reduction(self.b, operator, node.dtype, outputs[len(kernel.stores) + i]))
            (self.full_reductions if axis == "all" else self.axis_reductions).append(self.reductions[-1])
        self._make_private_targets()

        self._load_streams_first()
        self.emit(self.block)
        for node, address in zip(kernel.stores, outputs, strict=False):
            self._store(Memory(node.dtype, address), self.values[node])
        for node, reduction in zip(kernel.reduced, self.reductions, strict=True):
            self._accumulate(reduction, [self.b.to_memory(node.dtype, x) for x in self.values[node]])

        # Such a kernel gets no more blocks than are resident, and each does the work of several.
        self.is_persistent = bool(any(self.scratch) or self.layout.private)
        # A cancelled loop leaves its outputs uninitialised, so later kernels must not index or loop on them.
        self.exits_if_stopped = self.polls or _has_data_dependent_index(kernel)

    @cached_property
    def source(self) -> str:
        return indented(macros("kernel").kernel(self, status))

    def get_accumulated_targets(self) -> list[tuple[int, Op]]:
        """The targets of which a block could keep a private copy, each with its one operator."""
        return [
            (number, operator)
            for number, target in self.targets.items()
            for operator in target.uses
            if operator and len(target.uses) == 1 and target.dtype.bits >= 32
        ]

    def _guard_targets(self) -> dict[int, Register]:
        """Have a thread skip its writes to a target after a fault has poisoned the values for it."""
        dependence, predicates = self.dependence, {}
        for number, effect in zip(self.effect_targets, self.kernel.effects, strict=True):
            sources = (node for node in dependence.value_sources if dependence.depends_on(effect, node))
            if next(sources, None):
                self.guards[effect] = len(self.guards)
                predicates[number] = macros("control").is_valid(self.guards[effect])
        return predicates

    def emit_leaf(self, node: Node) -> Any:
        if node.op is INDEX:
            return self._lanes
        if node.op is SCALAR:
            return [self.parameters.load(self.b, "scalar", node.attr)]
        if node.attr not in self.kernel.targets:
            return Memory(node.dtype, self.parameters.load(self.b, "buffer", node.attr), "global.nc")
        if node.attr not in self.targets:
            address, guard = (
                self.parameters.load(self.b, "buffer", node.attr),
                self._target_guards.get(node.attr, ALWAYS),
            )
            self.targets[node.attr] = Memory(node.dtype, address, guard=guard)
        return self.targets[node.attr]

    def _load_streams_first(self) -> None:
        """The assembler moves no load up past a branch, so the loads would wait for each other."""
        streams = list(filter(is_stream, self.block.nodes))[:_EARLY_LOADS]
        early = {*streams, *(arg for node in streams for arg in node.args)}
        self.block.nodes.sort(key=lambda node: node not in early)

    def load_lanes(self, node: Node, source: Memory) -> Packet | None:
        """Buffers are padded to whole accesses, so the lanes that do not exist need no mask."""
        if self.layout.packed and is_stream(node):
            return access.load_packet(self.b, source, self._lanes[0], self.layout.width)
        return None

    def _store(self, output: Memory, values: Packet) -> None:
        if self.layout.packed:
            return access.store_packet(self.b, output, self._lanes[0], values)
        for lane, value, valid in zip(self._lanes, values, self.valid, strict=True):
            access.store(self.b, output, lane, value, valid)

    def _accumulate(self, reduction: Reduction, values: Packet) -> None:
        """The lanes are combined in pairs first, which keeps rounding errors and chains of latency short."""
        b, combiner = self.b, reduction.combiner
        dtype = combiner.type.dtype
        values = [
            x
            if valid == ALWAYS
            else b.apply(ops.SELECT, dtype, valid, x, b.constant(dtype, combiner.identity_bits))
            for x, valid in zip(values, self.valid, strict=True)
        ]
        while len(values) > 1:
            values = [
                b.compute(combiner.operator, dtype, *values[i : i + 2]) for i in range(0, len(values), 2)
            ]
        b.emit(combiner.into(reduction.total, values[0]))

    def allocate_local(self, dtype: DType, storage: Local) -> Memory:
        """Small arrays go to the thread's own memory. In the scratch, the threads' elements alternate.

        The fixed ones go upwards from its address, and the growing ones below. Each stays aligned, because
        the number of threads is a multiple of 8.
        """
        b = self.b
        with b.redirect_output(self.prologue):
            size = (storage.length or 0) * dtype.itemsize
            length = "%capacity" if storage.length is None else b.constant(UINT32, storage.length)
            if storage.length is not None and self._local_bytes + size <= _LOCAL_BYTES:
                self._local_bytes += size
                base = b.register(UINT64)
                b.emit(macros("memory").thread_array(base, b.name("array"), max(size, 1)))
                return Memory(dtype, base, "local", length=length)
            if storage.length is None:
                self.scratch = self.scratch._replace(per_element=self.scratch.per_element + dtype.itemsize)
                below = b.constant(UINT64, -self.scratch.per_element % 2**64)
                start = b.apply(ops.MUL, UINT64, below, b.convert(length, UINT32, UINT64))
            else:
                start = b.constant(UINT64, self.scratch.fixed)
                self.scratch = self.scratch._replace(fixed=self.scratch.fixed + size)
            scratch = b.apply(ops.ADD, UINT64, "%workspace", "%scratch_offset")
            first = b.apply(ops.FMA, UINT64, start, b.convert("%scratch_threads", UINT32, UINT64), scratch)
            base = access.get_element_address(b, Memory(dtype, first), "%resident")
            stride = b.apply(ops.MUL, UINT32, "%scratch_threads", b.constant(UINT32, dtype.itemsize))
        return Memory(dtype, base, stride=stride, length=length, grows=storage.length is None)

    def _make_private_targets(self) -> None:
        """Have each block accumulate in shared memory, and in the end flush the elements that it touched."""
        b = self.b
        for i, (number, operator) in enumerate(self.layout.private):
            dtype = self.kernel.buffers[number]
            identity = b.constant(dtype, Combiner(b, operator, dtype).identity_bits)
            with b.redirect_output(self.prologue):
                offset, size = (self.parameters.load(b, name, i) for name in ("offset", "size"))
                guard = self._target_guards.get(number, ALWAYS)
                copy = self.targets[number] = Memory(dtype, b.register(UINT64), "shared", guard=guard)
                b.emit(macros("kernel").private_target(copy.base, b.convert(offset, UINT32, UINT64)))
                with self._iterate_across_block(size) as k:
                    access.store(b, copy, k, identity)
                b.emit(macros("control").barrier())
            with b.redirect_output(self.epilogue):
                target = Memory(dtype, self.parameters.load(b, "buffer", number))
                b.emit(macros("control").barrier())
                with self._iterate_across_block(size) as k:
                    total = access.load(b, copy, k)
                    access.combine_atomically(
                        b, operator, target, k, total, b.apply(ops.NE, to_unsigned(dtype), total, identity)
                    )

    @contextmanager
    def _iterate_across_block(self, count: Register) -> Iterator[Register]:
        with self.b.counting("%tid.x", count, self.b.copy(UINT32, "%ntid.x")) as k:
            yield k


def _find_target(version: Node) -> Node:
    """The buffer leaf that a chain of writes starts from."""
    while version.args:
        if version.op is RESULT and version.args[0].op is LOOP:
            version = Loop.of(version.args[0]).initial[version.attr[0]]
        else:
            version = version.args[0]
    return version


def _has_data_dependent_index(kernel: Kernel) -> bool:
    """Whether the address of some access depends on what the kernel has loaded."""
    loaded: set[Node] = set()
    for node in kernel.nodes:
        is_read = node.op in (memory.GATHER, memory.READ, memory.ATOMIC)
        if (is_read or node.op in (memory.SCATTER, memory.WRITE)) and node.args[2 - is_read] in loaded:
            return True
        if is_read or node.op is STATE or not loaded.isdisjoint(node.args):
            loaded.add(node)
    return False
