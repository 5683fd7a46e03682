"""Writing LLVM text for packets.

A packet is several vectors of the target's own width. A line with `$` in it is written once for each,
with the vector's number in that place.
"""

from __future__ import annotations

import copy
import itertools
import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from codegen.ir.dtypes import BOOL, FLOAT32, UINT8, UINT64, DType, to_unsigned

Lines = list[Any]  # of strings, and of lists that may still grow

_UNLIKELY = ", !prof !0"


@dataclass(eq=False, repr=False)
class Value:
    """A scalar, or the vectors of a packet."""

    text: str
    dtype: DType
    vector: bool = False
    first: Value | None = None  # set if the lanes count up by one from this scalar
    # The lanes as a scalar, which may differ among the vectors, plus a constant step or a vector of offsets.
    relative: tuple[Value, int | Value] | None = None
    after: Lines | None = None  # where a scalar's broadcast goes, so that it is made as seldom as the scalar
    broadcast: Value | None = None
    # The base pointer and byte offset of a scalar that each use loads again.
    location: tuple[str, int] | None = None
    is_within_valid: bool = False  # a mask that is false in the lanes past the end of the array


class Helper(Hashable, Protocol):
    """A function that kernels share, so that it is compiled once."""

    @property
    def name(self) -> str:
        """Its symbol."""

    def source(self) -> str:
        """Its module."""


def get_scalar_type(dtype: DType) -> str:
    """Narrow floats are held as their bits."""
    return to_unsigned(dtype).llvm if dtype.is_low_precision else dtype.llvm


def get_memory_dtype(dtype: DType) -> DType:
    """Masks are stored as bytes."""
    return UINT8 if dtype is BOOL else dtype


def literal(dtype: DType, bits: int) -> Value:
    """The constant with these bits."""
    if dtype is BOOL:
        return Value("true" if bits else "false", dtype)
    if not dtype.is_float or dtype.is_low_precision:
        return Value(str(bits), dtype)
    if dtype is FLOAT32:  # LLVM writes these as doubles
        (bits,) = struct.unpack("Q", struct.pack("d", *struct.unpack("f", struct.pack("I", bits))))
    return Value(f"0x{bits:016X}", dtype)


def word(number: int) -> Value:
    """A uint64 literal, the type of counts and addresses."""
    return literal(UINT64, number)


class Builder:
    """One function under construction. Control flow merges through variables, which LLVM turns into phis."""

    def __init__(self, lanes: int, parts: int, mask_bits: int = 1) -> None:
        """Without mask registers, `mask_bits` is a lane's width, as LLVM repacks `i1` between blocks."""
        self.lanes, self.parts, self.width = lanes, parts, lanes * parts
        self.mask_bits = mask_bits
        self.allocations: Lines = []
        self.lines: Lines = []
        self.declarations: dict[str, None] = {}
        self.helpers: set[Helper] = set()
        self._numbers = itertools.count()

    def with_lanes(self, lanes: int, parts: int = 1) -> Builder:
        """A builder that writes to the same place, in packets of another shape."""
        other = copy.copy(self)
        other.lanes, other.parts, other.width = lanes, parts, lanes * parts
        return other

    def type(self, dtype: DType, vector: bool) -> str:
        if not vector:
            return get_scalar_type(dtype)
        return f"<{self.lanes} x {f'i{self.mask_bits}' if dtype is BOOL else get_scalar_type(dtype)}>"

    def to_predicate(self, mask: Value) -> str:
        """`mask` as a typed operand of one bit for each lane."""
        if not mask.vector or self.mask_bits == 1:
            return self.typed(mask)
        return f"<{self.lanes} x i1> " + self.name(f"icmp slt {self.typed(mask)}, zeroinitializer")

    def from_predicate(self, instruction: str) -> Value:
        """The mask that `instruction` gives as one bit for each lane."""
        if self.mask_bits > 1:
            instruction = f"sext <{self.lanes} x i1> {self.name(instruction)} to {self.type(BOOL, True)}"
        return self.value(instruction, BOOL, True)

    def typed(self, value: Value) -> str:
        return f"{self.type(value.dtype, value.vector)} {value.text}"

    def suffix(self, dtype: DType, vector: bool) -> str:
        """How the name of an intrinsic encodes a type."""
        name = f"f{dtype.bits}" if dtype.is_float and not dtype.is_low_precision else get_scalar_type(dtype)
        return f"v{self.lanes}{name}" if vector else name

    def emit(self, line: str, into: Lines | None = None) -> None:
        lines = self.lines if into is None else into
        if "$" in line:
            lines += [line.replace("$", str(part)) for part in range(self.parts)]
        else:
            lines.append(line)

    def name(self, instruction: str, into: Lines | None = None) -> str:
        """Write an instruction, and give the name of its result."""
        name = f"%v{next(self._numbers)}.$" if "$" in instruction else f"%v{next(self._numbers)}"
        self.emit(f"  {name} = {instruction}", into)
        return name

    def value(self, instruction: str, dtype: DType, vector: bool = False) -> Value:
        result = Value(self.name(instruction), dtype, vector)
        if not vector:
            result.after = []
            self.lines.append(result.after)
        return result

    def parameter(self, name: str) -> Value:
        """A 64-bit parameter of the function, copied so that its broadcast has a place."""
        return self.value(f"add i64 %{name}, 0", UINT64)

    def call(self, function: str, returns: str, *arguments: str) -> str:
        """The text of a call, whose function gets declared."""
        types = ", ".join(
            argument[: argument.index(">") + 1] if argument[0] == "<" else argument.split()[0]
            for argument in arguments
        )
        self.declarations[f"declare {returns} @{function}({types})"] = None
        return f"call {returns} @{function}({', '.join(arguments)})"

    def call_helper(self, helper: Helper, *arguments: str) -> None:
        self.helpers.add(helper)
        self.emit("  " + self.call(helper.name, "void", *arguments))

    def wide(self, value: Value) -> Value:
        """`value` as a vector."""
        if value.vector:
            return value
        if value.location:
            address = self.name("getelementptr i8, ptr {}, i64 {}".format(*value.location))
            kind = get_scalar_type(value.dtype)
            return self._splat(
                f"{kind} {self.name(f'load {kind}, ptr {address}, align 1')}", value.dtype, None
            )
        if value.broadcast is None:
            scalar, mask_type = self.typed(value), f"i{self.mask_bits}"
            if value.dtype is BOOL and self.mask_bits > 1:
                is_literal = value.after is None
                extended = (
                    -(value.text == "true")
                    if is_literal
                    else self.name(f"sext {scalar} to {mask_type}", value.after)
                )
                scalar = f"{mask_type} {extended}"
            if value.after is None:
                return Value(f"splat ({scalar})", value.dtype, True)
            value.broadcast = self._splat(scalar, value.dtype, value.after)
        return value.broadcast

    def _splat(self, scalar: str, dtype: DType, into: Lines | None) -> Value:
        kind = self.type(dtype, True)
        one = self.name(f"insertelement {kind} poison, {scalar}, i64 0", into)
        zeros = f"<{self.lanes} x i32> zeroinitializer"
        return Value(self.name(f"shufflevector {kind} {one}, {kind} poison, {zeros}", into), dtype, True)

    def alike(self, *values: Value) -> Sequence[Value]:
        """All as vectors, if one is."""
        return [self.wide(value) for value in values] if any(v.vector for v in values) else values

    def split(self, value: Value) -> list[Value]:
        """The separate vectors of a packet."""
        return [Value(value.text.replace("$", str(part)), value.dtype, True) for part in range(self.parts)]

    def lane(self, vector: Value, number: int) -> Value:
        return self.value(f"extractelement {self.typed(vector)}, i64 {number}", vector.dtype)

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        a, b = self.alike(a, b)
        text = f"{instruction} {self.typed(a)}, {b.text}"
        if instruction[1:4] == "cmp":
            return self.from_predicate(text) if a.vector else self.value(text, BOOL)
        result = self.value(text, a.dtype, a.vector)
        result.is_within_valid = instruction == "and" and (a.is_within_valid or b.is_within_valid)
        return result

    def convert(self, instruction: str, x: Value, dtype: DType) -> Value:
        operand = self.to_predicate(x) if x.dtype is BOOL else self.typed(x)
        return self.value(f"{instruction} {operand} to {self.type(dtype, x.vector)}", dtype, x.vector)

    def intrinsic(self, name: str, *operands: Value, extra: Sequence[str] = ()) -> Value:
        """Call an LLVM intrinsic whose result has the type of its operands."""
        values = self.alike(*operands)
        dtype, vector = values[0].dtype, values[0].vector
        function = f"llvm.{name}.{self.suffix(dtype, vector)}"
        return self.value(
            self.call(function, self.type(dtype, vector), *map(self.typed, values), *extra), dtype, vector
        )

    def select(self, mask: Value, a: Value, b: Value) -> Value:
        if mask.text == "true":
            return a
        mask, a, b = self.alike(mask, a, b)
        return self.value(
            f"select {self.to_predicate(mask)}, {self.typed(a)}, {self.typed(b)}", a.dtype, a.vector
        )

    def both(self, a: Value, b: Value) -> Value:
        return b if a.text == "true" else a if b.text == "true" else self.binary("and", a, b)

    def any(self, mask: Value) -> Value:
        if not mask.vector:
            return mask
        merged, *others = self.split(mask) if "$" in mask.text else [mask]
        for other in others:
            merged = self.binary("or", merged, other)
        bits = self.name(f"bitcast {self.to_predicate(merged)} to i{self.lanes}")
        return self.value(f"icmp ne i{self.lanes} {bits}, 0", BOOL)

    def shuffle(self, low: Value, high: Value, picks: Iterable[int]) -> Value:
        """A vector of lanes picked from two, whose lanes are numbered in a row."""
        order = [f"i32 {pick}" for pick in picks]
        operands = f"{self.typed(low)}, {self.typed(high)}, <{len(order)} x i32> <{', '.join(order)}>"
        return self.value(f"shufflevector {operands}", low.dtype, True)

    def joined(self, vectors: Sequence[Value], lanes: int) -> Sequence[Value]:
        """Vectors of `lanes` lanes, put end to end to make ones of this builder's own."""
        while lanes < self.lanes:
            narrow, lanes = self.with_lanes(lanes, self.parts), 2 * lanes
            vectors = [
                narrow.shuffle(vectors[i], vectors[i + 1], range(lanes)) for i in range(0, len(vectors), 2)
            ]
        return vectors

    def count_from(self, first: Value) -> Value:
        """The packet `first`, `first + 1`, ..."""
        kind, name = self.type(first.dtype, True), f"%v{next(self._numbers)}.$"
        start = self.wide(first).text
        for part in range(self.parts):
            steps = ", ".join(f"{first.dtype.llvm} {part * self.lanes + i}" for i in range(self.lanes))
            self.emit(f"  {name.replace('$', str(part))} = add {kind} {start}, <{steps}>")
        return Value(name, first.dtype, True, first=first)

    def offset(self, pointer: str, dtype: DType, count: Value) -> str:
        """The address of element `count`, which is 64 bits wide."""
        return self.name(
            f"getelementptr {get_scalar_type(get_memory_dtype(dtype))}, ptr {pointer}, i64 {count.text}"
        )

    def allocate(self, kind: str, each_part: bool = False) -> str:
        name = f"%m{next(self._numbers)}" + (".$" if each_part else "")
        self.emit(f"  {name} = alloca {kind}, align 64", self.allocations)
        return name

    def variable(self, initial: Value) -> Variable:
        """A variable with the type and the width of its first value."""
        address = self.allocate(self.type(initial.dtype, initial.vector), "$" in initial.text)
        return Variable(self, address, initial.dtype, initial.vector).set(initial)

    def packet_variable(self, initial: Value) -> Variable:
        """A variable with a value for each lane."""
        address = self.allocate(self.type(initial.dtype, True), each_part=True)
        return Variable(self, address, initial.dtype, True).set(initial)

    def label(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, label: str) -> None:
        """Go on in a new block."""
        self.lines += f"  br label %{label}", f"{label}:"

    @contextmanager
    def when(self, condition: Value, unlikely: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.lines += (
            f"  br i1 {condition.text}, label %{then}, label %{after}{_UNLIKELY * unlikely}",
            f"{then}:",
        )
        yield
        self.start(after)

    def either(self, condition: Value) -> Iterator[bool]:
        """Iterate over the two arms of a branch."""
        if condition.text in ("true", "false"):
            yield condition.text == "true"
            return
        arms, after = {True: self.label(), False: self.label()}, self.label()
        self.emit(f"  br i1 {condition.text}, label %{arms[True]}, label %{arms[False]}")
        for taken, label in arms.items():
            self.emit(f"{label}:")
            yield taken
            self.emit(f"  br label %{after}")
        self.emit(f"{after}:")

    @contextmanager
    def repeat(self, again: Variable) -> Iterator[None]:
        """Run a body, and run it again while `again` holds in some lane."""
        body, after = self.label(), self.label()
        self.start(body)
        yield
        self.lines += f"  br i1 {self.any(again.get()).text}, label %{body}, label %{after}", f"{after}:"

    @contextmanager
    def counting(self, start: Value, end: Value, step: int | Value = 1) -> Iterator[Value]:
        """A loop over a range that is not empty."""
        counter, again = self.variable(start), self.variable(literal(BOOL, True))
        with self.repeat(again):
            current = counter.get()
            yield current
            next_counter = self.binary(
                "add", current, step if isinstance(step, Value) else literal(start.dtype, step)
            )
            counter.set(next_counter)
            again.set(self.binary("icmp ult", next_counter, end))

    def leave(self) -> None:
        """Return from the function."""
        self.lines += "  ret void", f"{self.label()}:"

    def module(self, name: str, parameters: str) -> str:
        """The finished text."""
        body = "\n".join(_flatten_lines([self.allocations, self.lines]))
        return "\n".join([
            *self.declarations,
            f"\ndefine void @{name}({parameters}) nounwind {{\n{body}\n  ret void\n}}\n",
            '!0 = !{!"branch_weights", i32 1, i32 100000}',
            "!1 = !{i32 1}\n",
        ])  # fmt: skip


@dataclass
class Variable:
    """A value that control flow may change."""

    builder: Builder
    address: str
    dtype: DType
    vector: bool

    def get(self) -> Value:
        kind = self.builder.type(self.dtype, self.vector)
        return self.builder.value(f"load {kind}, ptr {self.address}", self.dtype, self.vector)

    def set(self, value: Value) -> Variable:
        assert self.vector or not value.vector, "a uniform variable cannot hold a vector"
        value = self.builder.wide(value) if self.vector else value
        self.builder.emit(f"  store {self.builder.typed(value)}, ptr {self.address}")
        return self


def _flatten_lines(lines: Lines) -> Iterator[str]:
    for line in lines:
        if isinstance(line, str):
            yield line
        else:
            yield from _flatten_lines(line)
