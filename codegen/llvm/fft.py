"""Fourier transforms of many short lines, with a line in each lane, on the kernels' own threads.

Each axis takes one pass. It copies a group of lines to scratch memory, where an element is a vector, runs
Stockham's algorithm there, and copies them back. A real line is transformed as a complex one of half its
length. SciPy takes long lines, few lines, large prime factors, and real lines that are odd or strided.
"""

from __future__ import annotations

import cmath
import math
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from codegen.ir.dtypes import FLOAT64, UINT32, UINT64, DType
from codegen.ir.node import ceil_div, constant
from codegen.library.fft import FourierTransform
from codegen.llvm import access, jit, pool
from codegen.llvm.access import TRUE
from codegen.llvm.builder import Builder, Value, literal, word
from codegen.llvm.commands import KERNEL_PARAMETERS, Allocator, Command
from codegen.llvm.instruction_selection import emit_conversion
from codegen.llvm.interleaved_load import fetch
from codegen.llvm.launch import load_helpers
from codegen.llvm.memory import HostBuffer, view_elements
from codegen.llvm.target import Target, get_host_target

_RADICES = 4, 2, 3, 5
_MAX_LENGTH = 4096  # a group of longer lines would not fit the second cache
_CHUNK_ELEMENTS = 1 << 11
_ELEMENTS_PER_THREAD = 1 << 12

Complex = tuple[Value, Value]


class _Pass(NamedTuple):
    """The parameters of the transform along one axis. A float64 scale follows them."""

    source_real: Any
    source_imaginary: Any  # 0 if the source is real, and so read as pairs
    target_real: Any  # or both parts, if `is_interleaved`
    target_imaginary: Any
    scratch: Any
    is_interleaved: Any
    is_inverse: Any
    outer: Any
    length: Any
    inner: Any
    source_length: Any  # one more than `length` for the spectrum of a real line
    target_length: Any
    twiddles: Any  # for twice the length
    group_size: Any  # each thread has room for a group before and after a radix step
    group_count: Any
    chunk_groups: Any


class _PlannedPass(NamedTuple):
    parameters: bytes  # those after the addresses
    chunk_count: int
    thread_count: int
    scratch_size: int
    target_size: int  # of one part


_pack_addresses = struct.Struct("5Q").pack


def _list_passes(transform: FourierTransform, shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The outer, length, inner, source length and target length of each pass."""
    spectrum = transform.get_spectrum_shape(shape)
    before, after = (spectrum, shape) if transform.is_inverse else (shape, spectrum)
    current = list(before)
    for axis in transform.axes[:: 1 if transform.is_inverse else -1]:
        outer, inner = math.prod(current[:axis]), math.prod(current[axis:][1:])
        lengths = [shape[axis], before[axis], after[axis]]
        if transform.is_real and axis == transform.axes[-1]:
            half = shape[axis] // 2 if inner == 1 and shape[axis] % 2 == 0 else 0
            lengths = [half, half + transform.is_inverse, half + (not transform.is_inverse)]
        yield outer, lengths[0], inner, *lengths[1:]
        current[axis] = after[axis]


def _is_suitable(outer: int, length: int, inner: int, lanes: int) -> bool:
    if not 1 < length <= _MAX_LENGTH or 2 * (outer if inner == 1 else inner) < lanes:
        return False
    return math.prod(_RADICES) ** length.bit_length() % length == 0


@lru_cache(256)
def _plan_passes(
    transform: FourierTransform, shape: tuple[int, ...], dtype: DType, lanes: int, max_threads: int
) -> list[_PlannedPass]:
    """The passes of `transform`, or none if SciPy should take it."""
    passes, planned = list(_list_passes(transform, shape)), []
    exponent = 0.5 if transform.norm == "ortho" else transform.is_inverse == (transform.norm == "backward")
    for i, sizes in enumerate(passes, 1):
        outer, length, inner, source_length, target_length = sizes
        if not _is_suitable(outer, length, inner, lanes):
            return []
        group_count = ceil_div(outer, lanes) if inner == 1 else outer * ceil_div(inner, lanes)
        chunk_groups = ceil_div(_CHUNK_ELEMENTS, length * lanes)
        thread_count = min(max(outer * length * inner // _ELEMENTS_PER_THREAD, 1), max_threads)
        group_size = 2 * (ceil_div(length + 1, lanes) * lanes + 3) * lanes  # staggered, for the cache
        words = i == len(passes), transform.is_inverse, *sizes, _get_twiddles(2 * length, dtype).address
        scale = (length if source_length == target_length else 2 * length) ** -exponent
        scale *= 0.5 if target_length > length else 1
        parameters = struct.pack("11Qd", *words, group_size, group_count, chunk_groups, scale)
        memory = 2 * group_size * thread_count, ceil_div(outer * target_length * inner, lanes) * lanes
        planned.append(_PlannedPass(parameters, ceil_div(group_count, chunk_groups), thread_count, *memory))
    return planned


def prepare_transform(
    transform: FourierTransform, result: Any, operands: Sequence[Any], allocate: Allocator
) -> list[Command]:
    """The commands that write the transform of the buffers and extents in `operands` to `result`, or none."""
    parts, shape, dtype = operands[: transform.part_count], operands[transform.part_count :], result.dtype
    passes = _plan_passes(
        transform,
        tuple(shape),
        dtype,
        get_host_target().vector_bytes // dtype.itemsize,
        pool.thread_count(),
    )
    if not passes or parts[0].is_external or parts[-1].is_external:  # a tile may overhang its source
        return []
    kernel, commands = _load_kernel(dtype, get_host_target()).symbols["fft"], []
    sources = parts[0].address, parts[1].address if parts[1:] else 0
    scratch_size = max(x.scratch_size for x in passes)
    workspace = allocate("workspace", dtype, scratch_size + 2 * sum(x.target_size for x in passes[:-1]))
    free_address = workspace.address + scratch_size * dtype.itemsize
    for i, (parameters, chunk_count, thread_count, _, size) in enumerate(passes, 1):
        targets = (
            (free_address, free_address + size * dtype.itemsize) if i < len(passes) else (result.address, 0)
        )
        free_address += 2 * size * dtype.itemsize
        addresses = _pack_addresses(*sources, *targets, workspace.address)
        commands.append(Command(kernel, addresses + parameters, chunk_count, thread_count))
        sources = targets
    return commands


@jit.cache_permanently
def _get_twiddles(length: int, dtype: DType) -> HostBuffer:
    """exp(-2 pi i k / length), interleaved. Whole quarter turns are exact."""
    quarters, rest = np.divmod(4 * np.arange(length), length)
    roots = np.exp(-0.5j * np.pi * rest / length) * np.array([1, -1j, -1, 1j])[quarters]
    view_elements(table := HostBuffer(dtype, 2 * length))[:] = roots.view(np.float64)
    return table


@jit.cache_permanently
def _load_kernel(dtype: DType, target: Target) -> jit.Library:
    emitter = _PassEmitter(dtype, target)
    return jit.load(emitter.source, ["fft"], load_helpers(emitter.b, target))


class _PassEmitter:
    """The function that transforms some groups of lines. An inverse transform swaps the two parts."""

    def __init__(self, dtype: DType, target: Target) -> None:
        lanes = target.vector_bytes // dtype.itemsize
        self.b = b = Builder(lanes, 1, target.get_mask_bits(lanes))
        self._dtype, self._lanes = dtype, b.count_from(literal(UINT32, 0))
        self._add, self._sub, self._mul = (partial(b.binary, name) for name in ("add", "sub", "mul"))
        addresses = [b.offset("%parameters", UINT64, word(i)) for i in range(len(_Pass._fields) + 1)]
        self._pass = p = _Pass(*(access.load_element(b, x, UINT64) for x in addresses[:-1]))
        scale = access.load_element(b, addresses[-1], FLOAT64)
        self._scale = emit_conversion(b, scale, dtype)
        offset = self._mul(self._add(p.group_size, p.group_size), b.parameter("thread"))
        self._scratch = self._locate(p.scratch, offset)
        first = self._mul(b.parameter("chunk"), p.chunk_groups)
        is_last_axis = b.binary("icmp eq", p.inner, word(1))
        with b.counting(first, b.intrinsic("umin", self._add(first, p.chunk_groups), p.group_count)) as group:
            self._side = b.variable(word(0))  # the half of the scratch memory that holds the data
            for is_transposed in b.either(is_last_axis):
                (self._load_rows if is_transposed else self._load_columns)(group)
            with b.when(b.binary("icmp ugt", p.source_length, p.length)):
                self._convert_real_spectrum(is_inverse=True)
            stride = b.variable(word(1))
            for radix in _RADICES:
                again = b.variable(self._has_factor(stride.get(), radix))
                with b.when(again.get()), b.repeat(again):
                    self._emit_radix_step(radix, stride.get())
                    stride.set(self._mul(stride.get(), word(radix)))
                    again.set(self._has_factor(stride.get(), radix))
            with b.when(b.binary("icmp ugt", p.target_length, p.length)):
                self._convert_real_spectrum(is_inverse=False)
            for is_transposed in b.either(is_last_axis):
                (self._store_rows if is_transposed else self._store_columns)(group)
        self.source = b.module("fft", KERNEL_PARAMETERS)

    def _locate(self, address: Value, index: Value) -> str:
        return self.b.offset(self.b.name(f"inttoptr {self.b.typed(address)} to ptr"), self._dtype, index)

    def _get_vector(self, plane: str, index: Value) -> str:
        """The vectors of the two parts alternate, so that one register addresses both."""
        return self.b.offset(plane, self._dtype, self._mul(index, word(2 * self.b.lanes)))

    def _get_planes(self, side: Value, is_swapped: Value | None = None) -> list[str]:
        """The first vectors of the real and the imaginary part."""
        b = self.b
        start = b.offset(self._scratch, self._dtype, self._mul(side, self._pass.group_size))
        parts = [b.binary("xor", word(i), is_swapped) if is_swapped else word(i) for i in range(2)]
        return [b.offset(start, self._dtype, self._mul(part, word(b.lanes))) for part in parts]

    def _is_set(self, parameter: Value) -> Value:
        return self.b.binary("icmp ne", parameter, word(0))

    # Copying

    def _count_lanes(self, first: Value, end: Value) -> Value:
        return self.b.intrinsic("umin", self._sub(end, first), word(self.b.lanes))

    def _make_mask(self, count: Value) -> Value:
        return self.b.binary("icmp slt", self._lanes, self.b.convert("trunc", count, UINT32))

    def _locate_columns(self, group: Value, length: Value) -> tuple[Value, Value]:
        """The index of the first element of a group of neighbouring lines, and how many it has."""
        b, inner = self.b, self._pass.inner
        groups_across = b.binary("udiv", self._add(inner, word(b.lanes - 1)), word(b.lanes))
        column = self._mul(b.binary("urem", group, groups_across), word(b.lanes))
        segment = self._mul(b.binary("udiv", group, groups_across), self._mul(length, inner))
        return self._add(segment, column), self._count_lanes(column, inner)

    def _load_columns(self, group: Value) -> None:
        b, p = self.b, self._pass
        first, count = self._locate_columns(group, p.source_length)
        mask, planes = self._make_mask(count), self._get_planes(word(0), p.is_inverse)
        with b.counting(word(0), p.source_length) as k:
            index = self._add(first, self._mul(k, p.inner))
            real, imaginary = (
                access.load_packet(b, self._locate(x, index), self._dtype, mask) for x in p[:2]
            )
            self._store(planes, k, (real, imaginary))

    def _load_rows(self, group: Value) -> None:
        """Lanes past the last line repeat it."""
        b, p, planes = self.b, self._pass, self._get_planes(word(0), self._pass.is_inverse)
        first, last = (
            b.convert("trunc", x, UINT32)
            for x in (self._mul(group, word(b.lanes)), self._sub(p.outer, word(1)))
        )
        lines = b.intrinsic("umin", self._add(self._lanes, first), last)
        for is_complex in b.either(self._is_set(p.source_imaginary)):
            part_count = 2 if is_complex else 1
            length = self._mul(p.source_length, word(2 // part_count))
            starts, pitch = self._mul(lines, b.convert("trunc", length, UINT32)), part_count * b.lanes
            with b.counting(word(0), length, b.lanes) as k:
                for address, plane in zip(p[:part_count], planes, strict=False):
                    rows = b.offset(plane, self._dtype, self._mul(k, word(pitch)))
                    fetch(b, rows, pitch, self._locate(address, k), self._dtype, starts, b.lanes)

    def _store_columns(self, group: Value) -> None:
        b, p = self.b, self._pass
        first, count = self._locate_columns(group, p.target_length)
        planes = self._get_planes(self._side.get(), p.is_inverse)
        with b.counting(word(0), p.target_length) as k:
            self._write_result(self._add(first, self._mul(k, p.inner)), self._load(planes, k), count)

    def _store_rows(self, group: Value) -> None:
        """Tiles are transposed into the planes that are free."""
        b, p, side = self.b, self._pass, self._side.get()
        planes, tiles = (self._get_planes(x, p.is_inverse) for x in (side, self._sub(word(1), side)))
        first, indices = self._mul(group, word(b.lanes)), self._mul(self._lanes, literal(UINT32, 2 * b.lanes))
        with b.counting(word(0), p.target_length, b.lanes) as k:
            for tile, plane in zip(tiles, planes, strict=True):
                fetch(b, tile, 2 * b.lanes, self._get_vector(plane, k), self._dtype, indices, b.lanes)
            count = self._count_lanes(k, p.target_length)
            with b.counting(word(0), self._count_lanes(first, p.outer)) as line:
                index = self._add(self._mul(self._add(first, line), p.target_length), k)
                self._write_result(index, self._load(tiles, line), count)

    def _write_result(self, index: Value, value: Complex, count: Value) -> None:
        """Scale and store the first `count` lanes of `value`."""
        b, p, lanes = self.b, self._pass, self.b.lanes

        def write(address: Value, index: Value, vector: Value, count: Value) -> None:
            for is_full in b.either(b.binary("icmp sge", count, word(lanes))):
                mask = TRUE if is_full else self._make_mask(count)
                access.store_packet(
                    b, self._locate(address, index), b.binary("fmul", vector, self._scale), mask
                )

        for is_interleaved in b.either(self._is_set(p.is_interleaved)):
            for first in (0, lanes) if is_interleaved else ():
                pairs = b.shuffle(*value, [(first + i) // 2 + i % 2 * lanes for i in range(lanes)])
                start, end = self._add(self._add(index, index), word(first)), self._add(count, count)
                write(p.target_real, start, pairs, self._sub(end, word(first)))
            if not is_interleaved:
                write(p.target_real, index, value[0], count)
                write(p.target_imaginary, index, value[1], count)

    # Arithmetic

    def _load(self, planes: Sequence[str], index: Value) -> Complex:
        real, imaginary = (
            access.load_packet(self.b, self._get_vector(x, index), self._dtype) for x in planes
        )
        return real, imaginary

    def _store(self, planes: Sequence[str], index: Value, value: Complex) -> None:
        for plane, part in zip(planes, value, strict=True):
            access.store_packet(self.b, self._get_vector(plane, index), part)

    def _load_twiddle(self, index: Value) -> list[Value]:
        addresses = (
            self._locate(self._pass.twiddles, self._add(self._add(index, index), word(i))) for i in range(2)
        )
        return [access.load_element(self.b, address, self._dtype) for address in addresses]

    def _convert_real_spectrum(self, is_inverse: bool) -> None:
        """From the spectrum of a real line's pairs to twice that of the line, or with `is_inverse` back."""
        b, p, side = self.b, self._pass, self._side.get()
        self._side.set(other := self._sub(word(1), side))
        source, target = (self._get_planes(x, word(int(is_inverse))) for x in (side, other))
        if is_inverse:  # the frequency 0 and Nyquist's are real
            for k in word(0), p.length:
                access.store_packet(b, self._get_vector(source[1], k), literal(self._dtype, 0))
        else:
            self._store(source, p.length, self._load(source, word(0)))
        with b.counting(word(0), self._add(p.length, word(1))) as k:
            value, (x, y) = self._load(source, k), self._load(source, self._sub(p.length, k))
            total, difference = (
                self._combine(name, value, (x, self._negate(y))) for name in ("fadd", "fsub")
            )
            cosine, sine = self._load_twiddle(k)
            rotated = self._multiply(difference, [sine, cosine if is_inverse else self._negate(cosine)])
            self._store(target, k, self._combine("fadd", total, rotated))

    def _has_factor(self, stride: Value, radix: int) -> Value:
        b = self.b
        return b.binary(
            "icmp eq", b.binary("urem", self._pass.length, self._mul(stride, word(radix))), word(0)
        )

    def _emit_radix_step(self, radix: int, stride: Value) -> None:
        """Split each of `stride` interleaved transforms into `radix` shorter ones."""
        b, p, side = self.b, self._pass, self._side.get()
        self._side.set(other := self._sub(word(1), side))
        source, target = self._get_planes(side), self._get_planes(other)
        distance = b.binary("udiv", p.length, word(radix))
        with b.counting(word(0), distance, stride) as first:
            twiddles = [self._load_twiddle(self._mul(first, word(2 * k))) for k in range(1, radix)]
            with b.counting(word(0), stride) as q:
                start = self._add(first, q)
                inputs = [
                    self._load(source, self._add(start, self._mul(distance, word(j)))) for j in range(radix)
                ]
                start = self._add(self._mul(first, word(radix)), q)
                for k, value in enumerate(self._transform(inputs)):
                    rotated = self._multiply(value, twiddles[k - 1]) if k else value
                    self._store(target, self._add(start, self._mul(stride, word(k))), rotated)

    def _transform(self, values: Sequence[Complex]) -> list[Complex]:
        """The discrete Fourier transform of a few values."""
        count = len(values)
        if count % 2:
            terms = [[self._rotate(x, j * k, count) for j, x in enumerate(values)] for k in range(count)]
            return [reduce(partial(self._combine, "fadd"), row) for row in terms]
        even, odd = self._transform(values[::2]), self._transform(values[1::2])
        pairs = [(x, self._rotate(y, k, count)) for k, (x, y) in enumerate(zip(even, odd, strict=True))]
        return [self._combine(name, *pair) for name in ("fadd", "fsub") for pair in pairs]

    def _combine(self, instruction: str, x: Complex, y: Complex) -> Complex:
        return self.b.binary(instruction, x[0], y[0]), self.b.binary(instruction, x[1], y[1])

    def _negate(self, x: Value) -> Value:
        return self.b.value(f"fneg {self.b.typed(x)}", x.dtype, x.vector)

    def _rotate(self, x: Complex, step: int, count: int) -> Complex:
        """`x * exp(-2 pi i step / count)`."""
        if step % count == 0:
            return x
        if 4 * step == count:
            return x[1], self._negate(x[0])
        root = cmath.exp(-2j * math.pi * (step % count) / count)
        return self._multiply(
            x, [literal(self._dtype, constant(self._dtype, y).attr) for y in (root.real, root.imag)]
        )

    def _multiply(self, x: Complex, y: Sequence[Value]) -> Complex:
        b = self.b
        real = b.intrinsic("fmuladd", x[0], y[0], self._negate(b.binary("fmul", x[1], y[1])))
        return real, b.intrinsic("fmuladd", x[0], y[1], b.binary("fmul", x[1], y[0]))
