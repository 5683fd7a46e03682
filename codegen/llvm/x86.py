"""The optional primitives that are single instructions of x86.

These exist for whole registers only. Scalars use them too, to give the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from codegen.ir.dtypes import FLOAT32, DType
from codegen.ir.node import Op, constant
from codegen.llvm.builder import Builder, Value, literal
from codegen.lowering.primitives import (
    EXPONENT,
    FULL_SHIFT_LEFT,
    FULL_SHIFT_RIGHT,
    LOOKUP,
    MANTISSA,
    RSQRT_ESTIMATE,
    RSQRT_GUESS,
    SCALE,
)

_USUAL_ROUNDING = "i32 4"

# For AVX-512: the instruction's name, and the immediate operands before and after its mask.
_MASKED: dict[Op, tuple[str, list[str], list[str]]] = {
    RSQRT_ESTIMATE: ("rsqrt14", [], []),
    SCALE: ("mask.scalef", [], [_USUAL_ROUNDING]),
    EXPONENT: ("mask.getexp", [], [_USUAL_ROUNDING]),
    MANTISSA: ("mask.getmant", ["i32 15"], [_USUAL_ROUNDING]),  # from 0.75 to 1.5, and NaN below 0
}
_SHIFTS = {FULL_SHIFT_LEFT: "psllv", FULL_SHIFT_RIGHT: "psrlv"}
INSTRUCTIONS = frozenset({*_MASKED, *_SHIFTS, RSQRT_GUESS})

# What each extension brings.
PRIMITIVES = {"avx2": (RSQRT_GUESS, *_SHIFTS), "avx512f": (*_MASKED, LOOKUP)}


def emit_instruction(b: Builder, op: Op, operands: Sequence[Value]) -> Value:
    """Apply one of `INSTRUCTIONS`."""
    dtype = operands[0].dtype
    if op is RSQRT_GUESS:
        return _call_per_register(b, dtype.with_lanes(8), "avx.rsqrt.ps.256", operands, lambda x: [x])
    if op in _SHIFTS:
        extension, bits = ("avx512", 512) if b.mask_bits == 1 else ("avx2", 256)  # by its mask registers
        function = f"{extension}.{_SHIFTS[op]}.{'d' if dtype.bits == 32 else 'q'}.{bits}"
        return _call_per_register(
            b, dtype.with_lanes(bits // dtype.bits), function, operands, lambda *xy: list(xy)
        )
    register, (name, before, after) = dtype.with_lanes(64 // dtype.itemsize), _MASKED[op]
    function = f"avx512.{name}.p{'s' if dtype is FLOAT32 else 'd'}.512"
    rest = [*before, f"{register.llvm} poison", f"i{register.lanes} -1", *after]
    return _call_per_register(b, register, function, operands, lambda *inputs: [*inputs, *rest])


def emit_lookup(b: Builder, table: Sequence[float], index: Value) -> Value:
    """A LOOKUP, as a permutation of two registers."""
    register = FLOAT32.with_lanes(16)
    elements = [b.typed(literal(FLOAT32, constant(FLOAT32, element).attr)) for element in table]
    low, high = (f"{register.llvm} <{', '.join(half)}>" for half in (elements[:16], elements[16:]))
    return permute(b, [low, high], index)


def permute(b: Builder, registers: Sequence[str], index: Value) -> Value:
    """The elements that the low bits of `index` pick from one AVX2 or up to two AVX-512 registers."""
    if len(registers) == 1 and b.lanes == 8:
        return _call_per_register(b, FLOAT32.with_lanes(8), "avx2.permps", [index], lambda x: [*registers, x])
    low, high = registers[0], registers[-1]
    register = FLOAT32.with_lanes(16)
    return _call_per_register(b, register, "avx512.vpermi2var.ps.512", [index], lambda x: [low, x, high])


def _call_per_register(
    b: Builder, register: DType, function: str, operands: Sequence[Value], arguments: Callable[..., list[str]]
) -> Value:
    """Call an intrinsic on whole registers, of which a vector may be half of one, or two."""
    dtype, count, vectors = register.with_lanes(1), register.lanes, [b.wide(x) for x in operands]

    def shuffle(x: str, y: str, order: range) -> str:
        indices = ", ".join(f"i32 {i}" for i in order)
        return b.name(f"shufflevector {x}, {y}, <{len(order)} x i32> <{indices}>")

    def part(x: Value, start: int) -> str:
        text = x.text if count == b.lanes else shuffle(b.typed(x), b.typed(x), range(start, start + count))
        return f"{x.dtype.with_lanes(count).llvm} {text}"

    results = [
        b.name(b.call(f"llvm.x86.{function}", register.llvm, *arguments(*(part(x, start) for x in vectors))))
        for start in range(0, b.lanes, count)
    ]
    first, last = (f"{register.llvm} {results[i]}" for i in (0, -1))
    if not any(x.vector for x in operands):
        return b.value(f"extractelement {first}, i64 0", dtype)
    return Value(results[0] if count == b.lanes else shuffle(first, last, range(b.lanes)), dtype, True)
