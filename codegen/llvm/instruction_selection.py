"""The LLVM instructions of each primitive."""

from __future__ import annotations

import math
from functools import partial

from codegen.ir import ops
from codegen.ir.dtypes import BOOL, FLOAT16, DType
from codegen.ir.node import Op, constant, make
from codegen.ir.traversal import postorder
from codegen.llvm import x86
from codegen.llvm.builder import Builder, Value, get_scalar_type, literal, word
from codegen.llvm.target import Target
from codegen.lowering import primitives
from codegen.lowering.expand import lower

# By kind: float, signed, and unsigned or mask.
_INSTRUCTIONS = {
    ops.ADD: ("fadd", "add", "add"),
    ops.SUB: ("fsub", "sub", "sub"),
    ops.MUL: ("fmul", "mul", "mul"),
    ops.DIV: ("fdiv", "", ""),
    primitives.QUOTIENT: ("", "", "udiv"),
    ops.AND: ("", "and", "and"),
    ops.OR: ("", "or", "or"),
    ops.XOR: ("", "xor", "xor"),
    primitives.SHIFT_LEFT: ("", "shl", "shl"),
    primitives.SHIFT_RIGHT: ("", "ashr", "lshr"),
    ops.EQ: ("fcmp oeq", "icmp eq", "icmp eq"),
    ops.NE: ("fcmp une", "icmp ne", "icmp ne"),
    ops.LT: ("fcmp olt", "icmp slt", "icmp ult"),
    ops.LE: ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    ops.FMA: ("fma", "", ""),
    ops.SQRT: ("sqrt", "", ""),
    ops.ABS: ("fabs", "", ""),
    ops.COPYSIGN: ("copysign", "", ""),
    ops.FLOOR: ("floor", "", ""),
    ops.CEIL: ("ceil", "", ""),
    ops.TRUNC: ("trunc", "", ""),
    ops.ROUND: ("rint", "", ""),
    ops.MINIMUM: ("", "smin", "umin"),
    ops.MAXIMUM: ("", "smax", "umax"),
    ops.POPCNT: ("", "ctpop", "ctpop"),
    ops.LZCNT: ("", "ctlz", "ctlz"),
    ops.BREV: ("", "bitreverse", "bitreverse"),
}
_REDUCTIONS = {
    ops.ADD: ("fadd", "add", "add"),
    ops.MUL: ("fmul", "mul", "mul"),
    ops.MINIMUM: ("fmin", "smin", "umin"),
    ops.MAXIMUM: ("fmax", "smax", "umax"),
    ops.AND: ("", "and", "and"),
    ops.OR: ("", "or", "or"),
}

_COLUMN = {"f": 0, "i": 1, "u": 2, "b": 2}


def emit_instruction(b: Builder, op: Op, dtype: DType, operands: list[Value]) -> Value:
    """Apply a primitive whose result has `dtype`."""
    x = operands[0]
    column = _COLUMN[x.dtype.kind]
    if op in _INSTRUCTIONS:
        return b.binary(_INSTRUCTIONS[op][column], *operands)
    if op in _INTRINSICS:
        return b.intrinsic(_INTRINSICS[op][column], *operands, extra=["i1 false"] * (op is ops.LZCNT))
    if op in x86.INSTRUCTIONS:
        return x86.emit_instruction(b, op, operands)
    if op is ops.SELECT:
        return b.select(*operands)
    if op is ops.NEG and dtype.is_float:
        return b.value(f"fneg {b.typed(x)}", dtype, x.vector)
    if op is ops.NEG:
        return b.binary("sub", literal(dtype, 0), x)
    if op is ops.NOT:
        return b.binary("xor", x, literal(dtype, (1 << dtype.bits) - 1))
    if op is ops.BITCAST:
        return b.convert("bitcast", x, dtype)
    if op is primitives.CONVERT:
        return _convert(b, x, dtype)
    if op is ops.MUL_HI:
        return _mul_hi(b, *b.alike(*operands))
    raise NotImplementedError(f"The CPU backend has no instruction for {op} on {x.dtype}.")


def emit_conversion(b: Builder, value: Value, dtype: DType) -> Value:
    """`value` as a `dtype`, in whose range it lies."""
    return value if value.dtype is dtype else emit_instruction(b, primitives.CONVERT, dtype, [value])


def combine(b: Builder, target: Target, operator: Op, x: Value, y: Value) -> Value:
    """Apply an op that may need lowering."""
    values = {make(primitives.ARGUMENT, v.dtype, 1, (), i): v for i, v in enumerate((x, y))}
    root = operator(*values)
    for node in postorder([lower([root], target.features)[root]]):
        if node not in values:
            values[node] = emit_instruction(b, node.op, node.dtype, [values[arg] for arg in node.args])
    return values[node]


def reduce_lanes(b: Builder, operator: Op, x: Value) -> Value:
    """Combine the lanes of one vector."""
    name = _REDUCTIONS[operator][_COLUMN[x.dtype.kind]]
    kind = get_scalar_type(x.dtype)
    start = {"fadd": [f"{kind} -0.0"], "fmul": [f"{kind} 1.0"]}.get(name, [])
    operand = b.to_predicate(x) if x.dtype is BOOL else b.typed(x)
    call = b.call(f"llvm.vector.reduce.{name}.{b.suffix(x.dtype, True)}", kind, *start, operand)
    if name in ("fmin", "fmax"):  # testing for NaNs once is four times as fast as `fminimum`
        extremum = b.value(call.replace("call", "call nnan nsz", 1), x.dtype)
        nan = literal(x.dtype, constant(x.dtype, math.nan).attr)
        return b.select(b.any(b.binary("fcmp uno", x, x)), nan, extremum)
    return b.value(call.replace("call", "call reassoc", 1) if start else call, x.dtype)


def _convert(b: Builder, x: Value, dtype: DType) -> Value:
    source = x.dtype
    if FLOAT16 in (source, dtype):
        half = f"<{b.lanes} x half>" if x.vector else "half"
        there, back = ("bitcast", "fpext") if source is FLOAT16 else ("fptrunc", "bitcast")
        between = b.name(f"{there} {b.typed(x)} to {half}")
        return b.value(f"{back} {half} {between} to {b.type(dtype, x.vector)}", dtype, x.vector)
    if source.is_float and dtype.is_float:
        return b.convert("fpext" if dtype.bits > source.bits else "fptrunc", x, dtype)
    if source.is_float:
        converted = b.convert("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
        return b.value(f"freeze {b.typed(converted)}", dtype, x.vector)
    if dtype.is_float:
        return b.convert("sitofp" if source.kind == "i" else "uitofp", x, dtype)
    if dtype.bits == source.bits and source is not BOOL:
        return b.convert("bitcast", x, dtype)
    if x.vector and (source.bits, dtype.bits) == (64, 32):  # one shuffle, where `trunc` takes three
        halves = b.with_lanes(2 * b.lanes, b.parts)
        both = halves.value(f"bitcast {b.typed(x)} to {halves.type(dtype, True)}", dtype, True)
        return halves.shuffle(both, both, range(0, halves.lanes, 2))
    return b.convert(
        "trunc" if dtype.bits < source.bits else "sext" if source.kind == "i" else "zext", x, dtype
    )


def _mul_hi(b: Builder, x: Value, y: Value) -> Value:
    bits = x.dtype.bits
    if bits == 64 and x.vector and x.dtype.kind == "u":
        return _emit_wide_mul_hi(b, x, y)
    double = DType(f"int{2 * bits}", "u", bits // 4, "", f"i{2 * bits}", "")
    x2, y2 = (b.convert("sext" if x.dtype.kind == "i" else "zext", v, double) for v in (x, y))
    return b.convert("trunc", b.binary("lshr", b.binary("mul", x2, y2), literal(double, bits)), x.dtype)


def _emit_wide_mul_hi(b: Builder, x: Value, y: Value) -> Value:
    """No vector instruction gives a 128-bit product, and LLVM would take the lanes one by one."""
    add, mul = partial(b.binary, "add"), partial(b.binary, "mul")

    def low(value: Value) -> Value:
        return b.binary("and", value, word(0xFFFFFFFF))

    def high(value: Value) -> Value:
        return b.binary("lshr", value, word(32))

    first = add(mul(high(x), low(y)), high(mul(low(x), low(y))))
    second = add(mul(low(x), high(y)), low(first))
    return add(add(mul(high(x), high(y)), high(first)), high(second))
