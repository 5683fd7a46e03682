"""A plan as a Numba function, which launches its kernels on the calling thread with no help from Python.

This is `launch` for code that cannot enter the interpreter, so it follows `emitter`'s parameter block too.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import DType, to_unsigned
from codegen.ir.node import MAX_SIZE, Node
from codegen.ir.subgraphs import inline_calls
from codegen.llvm import status
from codegen.llvm.kernel_emitter import Header, KernelEmitter
from codegen.llvm.launch import start_loading
from codegen.llvm.memory import PADDING, ExternalHostBuffer, view_elements
from codegen.llvm.target import get_host_target
from codegen.runtime.plan import Plan
from codegen.runtime.signature import Signature
from codegen.runtime.steps import Fill, KernelLaunch

# A graph is given at two lengths. Whatever differs between the two must be the length itself.
LENGTHS = 1_000_003, 1_000_033
_CHUNK = 1 << 16  # lanes whose reduction makes one partial result


class NotExportable(RuntimeError, TypeError):
    """A function that cannot run without Python."""

    def __str__(self) -> str:
        return f"jitarrays.to_numba(): {self.args[0]}."


class Argument(ExternalHostBuffer):
    """Stands for the buffer of an argument: an array of `size` elements, or a number if that is 1."""

    def __init__(self, index: int, dtype: DType, size: int) -> None:
        self.index, self.dtype, self.size = index, dtype, size

    @property
    def address(self) -> NoReturn:
        """There is none yet."""
        raise NotExportable(
            "the function evaluates or reads its arguments. Use select() or @syntax to decide lane by lane"
        )

    __array_interface__ = address


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Argument) or isinstance(b, Argument):
        return getattr(a, "index", None) == getattr(b, "index", None)
    if hasattr(a, "address"):
        return a is b or view_elements(a).tobytes() == view_elements(b).tobytes()
    return repr(a) == repr(b) or (a, b) == LENGTHS


class _Writer:
    """Writes the steps of a plan as lines of source. Slot `i` is the variable `s{i}`, and `n` the length."""

    def __init__(self, roots: Sequence[Node], longer: Sequence[Node]) -> None:
        inline_calls([*roots, *longer])  # a cached derivative is specific to one length
        signature, other = Signature(roots), Signature(longer)
        given, others = ([*s.buffers, *s.scalars, *s.sizes] for s in (signature, other))
        if signature.key != other.key or not all(map(_is_same, given, others)):
            raise NotExportable("the function computes in Python with the length of its arguments")
        self._lengths = {i for i, pair in enumerate(zip(given, others, strict=True)) if pair == LENGTHS}
        self.lines: list[str] = []
        self.arrays: list[str] = []
        self.namespace: dict[str, Any] = {"np": np, **_get_intrinsics()}

        numbers, buffers = signature.number_nodes(), list(signature.buffers)
        plan = Plan(roots, signature)
        self._slots = plan.slots(signature)
        for slot, buffer in enumerate(buffers):
            self._assign(slot, self._name_input(buffer))
        for step, _, _ in plan.steps:
            if isinstance(step, Fill):
                self._assign(step.output, self._format_fill(step))
            elif isinstance(step, KernelLaunch) and step.axis is None:
                self._run(step)
            else:
                raise NotExportable(
                    "sorting, scans, matrix products and reductions along an axis need Python"
                )

        sources = dict([*plan.aliases, *(pair for _, deliveries, _ in plan.steps for pair in deliveries)])
        slot_of = {number: sources[output_slot] for output_slot, number in plan.output_slots}
        self.results: list[str] = []
        for root in roots:
            slot = buffers.index(root.buffer) if root.buffer is not None else slot_of[numbers[root]]
            is_taken = slot < len(buffers) or f"s{slot}" in self.results
            self.results.append(f"s{slot}" + ("[0]" if root.size == 1 else ".copy()" * is_taken))

    def _name_constant(self, value: Any) -> str:
        """The name of a global, which lives as long as the function."""
        name = f"constant{len(self.namespace)}"
        self.namespace[name] = value
        return name

    def _assign(self, slot: int | str, text: str) -> None:
        self.lines.append(f"s{slot} = {text}")
        self.arrays.append(f"s{slot}")

    def _format_value(self, slot: int) -> str:
        return "n" if slot in self._lengths else self._name_constant(self._slots[slot])

    def _format_allocation(self, dtype: DType, size: str) -> str:
        if dtype.is_low_precision:
            raise NotExportable(f"Numba has no arrays of {dtype}")
        return f"np.empty({size} + {PADDING}, {self._name_constant(dtype.numpy)})[:{size}]"

    def _name_input(self, buffer: Any) -> str:
        if isinstance(buffer, Argument):
            value = f"args[{buffer.index}]"
            return f"np.full(1, {value})" if buffer.size == 1 else f"np.ascontiguousarray({value})"
        self._name_constant(buffer)  # a reference also keeps scatters from overwriting it
        dtype = to_unsigned(buffer.dtype) if buffer.dtype.is_low_precision else buffer.dtype
        return f"carray(pointer({buffer.address}), {buffer.size}, {self._name_constant(dtype.numpy)})"

    def _format_fill(self, fill: Fill) -> str:
        array = self._format_allocation(fill.dtype, self._format_value(fill.size))
        return f"filled({array}, {self._format_value(fill.value)})"

    def _scalar(self, dtype: DType, slot: int) -> str:
        if slot in self._lengths:
            return "np.float64(n).view(np.uint64)" if dtype.is_float else "n"
        packed = struct.pack("d" if dtype.is_float else "q" if dtype.kind == "i" else "Q", self._slots[slot])
        return self._name_constant(np.frombuffer(packed, np.uint64)[0])

    def _run(self, step: KernelLaunch) -> None:
        kernel, lanes = step.kernel, self._format_value(step.lanes)
        if step.low_precision_scalars:
            raise NotExportable(f"Numba has no numbers of {step.low_precision_scalars[0][1]}")
        emitter = KernelEmitter(kernel, get_host_target())
        library = start_loading(emitter, "kernel")()
        self._name_constant((library, kernel))

        buffers: list[int | str] = list(step.buffers)
        for target in step.targets:
            source = target.source
            slot = buffers[target.argument] = target.output or f"_{len(self.lines)}"
            if isinstance(source, Fill):
                self._assign(slot, self._format_fill(source))
            else:
                new = self._format_allocation(kernel.buffers[target.argument], f"len(s{source})")
                self._assign(slot, f"filled({new}, s{source})")
        stores, totals = step.outputs[: len(kernel.stores)], step.outputs[len(kernel.stores) :]
        for slot, node in zip(stores, kernel.stores, strict=True):
            self._assign(slot, self._format_allocation(node.dtype, lanes))
        for slot, node, (operator, _) in zip(totals, kernel.reduced, kernel.reductions, strict=True):
            heap = self._format_allocation(node.dtype, f"2 * ({lanes} // {_CHUNK}) + 1")
            identity = np.array(memory.identity(operator, node.dtype), node.dtype.numpy)[()]
            self._assign(slot, f"filled({heap}[:1], {self._name_constant(identity)})")

        words = [f"s{slot}.ctypes.data" for slot in (*buffers, *step.outputs)]
        words += ["0", "0"] * len(kernel.targets)
        words += map(self._scalar, kernel.scalars, step.scalars)
        block = f"np.array(({''.join(f'np.uint64({word}), ' for word in words)}))"
        scratch_sizes = f"{emitter.fixed_scratch}, {emitter.scratch_stride}, capacity"
        self.lines += [
            f"if not launch({library.symbols['kernel']}, {lanes}, {block}, {scratch_sizes}):",
            "    capacity *= 4",
            "    continue",
        ]


def make_numba_function(
    roots: Sequence[Node], longer: Sequence[Node], arrays: Sequence[int], as_tuple: bool
) -> Callable[..., Any]:
    """A function for Numba to compile, which evaluates `roots`. `arrays` says which arguments are no numbers.

    `roots` and `longer` are the same graph over `Argument`s of the two `LENGTHS`.
    """
    writer = _Writer(roots, longer)
    lengths = [f"len(args[{i}])" for i in arrays] or ["1"]
    source = [
        "def exported(*args):",
        f"    n, capacity = {lengths[0]}, 128",
        f"    if {' or '.join(f'{length} != n' for length in lengths)} or n > {MAX_SIZE}:",
        f"        raise ValueError('The arrays must have one length, of at most {MAX_SIZE}.')",
        "    while True:",
        *(f"        {line}" for line in writer.lines),
        f"        keep(({', '.join(writer.arrays)},))",
        f"        return {', '.join(writer.results)}{',' * as_tuple}",
    ]
    exec("\n".join(source), writer.namespace)
    return writer.namespace["exported"]


@cache
def _get_intrinsics() -> dict[str, Any]:
    """What the generated functions call."""
    import numba
    from llvmlite import ir
    from numba.extending import intrinsic

    @intrinsic
    def pointer(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(numba.types.voidptr))

        return numba.types.voidptr(numba.uint64), emit

    @intrinsic
    def call(_: Any, kernel: Any, parameters: Any, outcome: Any, chunk: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            word = args[0].type
            function = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [word] * 4).as_pointer())
            builder.call(function, [*args[1:3], word(0), args[3]])

        return numba.void(*[numba.uint64] * 4), emit

    never_stop: Any = numba.cfunc("int8(voidptr, int64)")(lambda outcome, thread: 0)
    poll, words = never_stop.address, len(status.Status())
    keep = numba.njit(lambda arrays: None)  # Numba frees an array after its last mention

    @numba.njit("boolean(int64, int64, uint64[::1], int64, int64, int64)")
    def launch(kernel: int, lanes: int, arguments: Any, fixed: int, per_element: int, capacity: int) -> bool:
        """Run a kernel on this thread, and tell whether its local arrays had enough capacity."""
        if lanes == 0:
            return True
        chunks = -(-lanes // _CHUNK)
        scratch = np.empty(fixed + per_element * capacity, np.uint8)
        start = np.int64(scratch.ctypes.data) + per_element * capacity
        header = Header(
            chunks=chunks, columns=lanes, rows=1, chunk_columns=_CHUNK, chunk_rows=1, chunks_across=chunks,
            chunks_down=1, segment=lanes, streaming=0, stack=1, row_groups=1, chunk_groups=1, origin=0,
            continues=0, shared=0, scratch=start, scratch_spacing=0, capacity=capacity,
        )  # fmt: skip
        parameters = np.empty(len(header) + len(arguments), np.uint64)
        for i in range(len(header)):
            parameters[i] = header[i]
        for i in range(len(arguments)):
            parameters[len(header) + i] = arguments[i]
        outcome = np.zeros(words, np.int64)
        outcome[status.POLL] = poll
        for chunk in range(chunks):
            if not outcome[status.STOP]:
                call(kernel, parameters.ctypes.data, outcome.ctypes.data, chunk)
        keep((scratch, parameters))
        if outcome[status.STOP] == status.OUT_OF_RANGE:
            raise IndexError("An index is out of range in a function from to_numba().")
        if outcome[status.STOP] == status.RAISED:
            raise RuntimeError("A function from from_numba() raised within one from to_numba().")
        return outcome[status.STOP] == 0

    @numba.njit
    def filled(array: Any, value: Any) -> Any:
        for i, element in enumerate(np.broadcast_to(value, array.shape)):
            array[i] = element
        return array

    return {
        "launch": launch,
        "filled": filled,
        "keep": keep,
        "pointer": pointer,
        "carray": numba.carray,
        "never_stop": never_stop,
    }
