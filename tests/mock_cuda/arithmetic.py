"""Instructions that compute in registers: arithmetic, logic, comparisons, moves and conversions."""

import operator

import numpy as np

from . import rounding
from .decoder import BITS, BYTES, FLOATS, HALVES, INTEGERS, SIGNED, instruction
from .errors import PtxError
from .parser import TYPES, Register, split
from .rounding import F64, flush_subnormals

CARRY = Register("pred")
MODES = ("rn", "rz", "rm", "rp")
ORDERINGS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
UNSIGNED_ORDERINGS = {"lo": operator.lt, "ls": operator.le, "hi": operator.gt, "hs": operator.ge}
FLOAT_ORDERINGS = ORDERINGS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
APPROXIMATIONS = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "ex2": np.exp2,
    "lg2": np.log2,
    "tanh": np.tanh,
}
CLASSES = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda x: x == x,
    "notanumber": np.isnan,
    "normal": lambda x: np.isfinite(x) & (flush_subnormals(x) == x),
    "subnormal": lambda x: (x == x) & (flush_subnormals(x) != x),
}
CANONICAL_NAN = np.uint32(0x7FFFFFFF).view(np.float32)
REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


def to_unsigned(x):
    return x.view(f"u{x.itemsize}")


def saturate(x):
    return np.where(x > 0, np.minimum(x, x.dtype.type(1)), x.dtype.type(0))


def canonicalize_nan(x):
    """A GPU's float32 arithmetic keeps neither the sign nor the payload of a NaN."""
    return np.where(x == x, x, CANONICAL_NAN)


def decode_float_operation(d, function, type, arity, can_saturate=False):
    """Decode a float instruction, with its .ftz and .sat."""
    flushes = type in ("f16", "f32") or (type == "f64" and d.name in ("rcp", "rsqrt"))
    ftz = flushes and d.option("ftz")
    flushed = (lambda *xs: flush_subnormals(function(*map(flush_subnormals, xs)))) if ftz else function
    sat = can_saturate and type in ("f16", "f32") and d.option("sat")
    finish = saturate if sat else canonicalize_nan if type == "f32" else np.asarray
    return d.compute(lambda *xs: finish(flushed(*xs)), type, *[type] * arity)


def multiply_high(a, b):
    if a.itemsize < 8:
        return ((a.astype(f"{a.dtype.kind}8") * b) >> (8 * a.itemsize)).astype(a.dtype)
    x, y, low = to_unsigned(a), to_unsigned(b), 0xFFFFFFFF
    middle = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    high = (x >> 32) * (y >> 32) + (middle >> 32) + ((x & low) * (y >> 32) + (middle & low) >> 32)
    return high.view(a.dtype) - (a < 0) * b - (b < 0) * a


@instruction("addc", "subc", "madc")
def decode_carry_operation(d):
    """Extended precision: names that end in "c" take the carry flag, and .cc sets it."""
    sets_carry, type = d.option("cc"), d.need("u32", "s32", "u64", "s64")
    multiply = d.name.startswith("mad") and {"lo": np.multiply, "hi": multiply_high}[d.need("lo", "hi")]
    target, *sources = d.take(4 if multiply else 3)
    readers, write = [d.source(text, type) for text in sources], d.destination(target, type)
    carry_in = d.source(CARRY if d.name.endswith("c") else "0", "pred")
    carry_out = d.destination(CARRY if sets_carry else "_", "pred")
    subtracts = d.name.startswith("sub")

    def run(m, at):
        *first, last = (read(m, at) for read in readers)
        a, b, carry = (
            to_unsigned(multiply(*first) if multiply else first[0]),
            to_unsigned(last),
            carry_in(m, at),
        )
        total = a - b - carry if subtracts else a + b + carry
        carry_out(m, at, (total > a if subtracts else total < a) | ((total == a) & carry))
        write(m, at, total)

    return run


@instruction("add", "sub", "mul", "mad", "fma")
def decode_ring_operation(d):
    if "cc" in d.modifiers and d.name in ("add", "sub", "mad"):
        return decode_carry_operation(d)
    type = d.need(*FLOATS, *HALVES, *(() if d.name == "fma" else INTEGERS))
    if type not in INTEGERS:
        modes = ("rn",) if type in HALVES else MODES
        fused = d.name in ("mad", "fma")
        mode = d.need(*modes) if fused else d.option(*modes) or "rn"
        exact = rounding.make_rounded_operation(
            {"sub": "add", "mad": "fma"}.get(d.name, d.name), TYPES[type], mode
        )
        function = (lambda a, b: exact(a, -b)) if d.name == "sub" else exact
        return decode_float_operation(d, function, type, 2 + fused, can_saturate=True)
    if d.name in ("add", "sub"):
        return d.compute(getattr(operator, d.name), type, type, type)
    part = d.need("lo", "hi", *(() if type.endswith("64") else ("wide",)))
    result = f"{type[0]}{2 * int(type[1:])}" if part == "wide" else type
    multiply = {"lo": np.multiply, "hi": multiply_high, "wide": lambda a, b: a.astype(TYPES[result]) * b}[
        part
    ]
    if d.name == "mul":
        return d.compute(multiply, result, type, type)
    return d.compute(lambda a, b, c: multiply(a, b) + c, result, type, type, result)


@instruction("div", "rem")
def decode_division(d):
    type = d.need(*INTEGERS, *(FLOATS if d.name == "div" else ()))
    if type in FLOATS:
        mode = d.need(*MODES, *(("approx", "full") if type == "f32" else ()))
        exact = rounding.make_rounded_operation("div", TYPES[type], mode if mode in MODES else "rn")
        return decode_float_operation(
            d, (lambda a, b: a * flush_subnormals(1 / b)) if mode == "approx" else exact, type, 2
        )
    unspecified = np.array(0x5D5D5D5D5D5D5D5D).astype(TYPES[type])
    truncating = np.fmod if d.name == "rem" else lambda a, b: (a - np.fmod(a, b)) // b
    return d.compute(lambda a, b: np.where(b == 0, unspecified, truncating(a, b)), type, type, type)


@instruction("sqrt", "rcp")
def decode_root_or_reciprocal(d):
    type = d.need(*FLOATS)
    approximable = type == "f32" or (d.name == "rcp" and "ftz" in d.modifiers)
    mode = d.need(*MODES, *(("approx",) if approximable else ()))
    exact = rounding.make_rounded_operation(
        d.name.replace("rcp", "div"), TYPES[type], mode.replace("approx", "rn")
    )
    return decode_float_operation(
        d, exact if d.name == "sqrt" else lambda x: exact(np.ones_like(x), x), type, 1
    )


@instruction(*APPROXIMATIONS)
def decode_approximation(d):
    d.need("approx")
    type, function = d.need(*(FLOATS if d.name == "rsqrt" else ("f32",))), APPROXIMATIONS[d.name]
    return decode_float_operation(d, lambda x: function(x.astype(F64)).astype(x.dtype), type, 1)


@instruction("min", "max")
def decode_extremum(d):
    type, smallest = d.need(*INTEGERS, *FLOATS, *HALVES), d.name == "min"
    if type in INTEGERS:
        return d.compute(np.minimum if smallest else np.maximum, type, type, type)
    keeps_nan = type != "f64" and d.option("NaN")

    def choose(a, b):
        a_is_less = (a < b) | ((a == b) & np.signbit(a))  # -0 is less than +0
        a_nan, b_nan = np.isnan(a), np.isnan(b)
        return np.where(np.where(a_nan | b_nan, a_nan if keeps_nan else b_nan, a_is_less == smallest), a, b)

    return decode_float_operation(d, choose, type, 2)


@instruction("abs", "neg")
def decode_sign_operation(d):
    type, function = d.need(*SIGNED, *FLOATS, *HALVES), getattr(operator, d.name)
    if type == "f64":  # an H100 passes a NaN through unchanged
        return d.compute(lambda x: np.where(x == x, function(x), x), type, type)
    return d.compute(function, type, type) if type in SIGNED else decode_float_operation(d, function, type, 1)


@instruction("copysign")
def decode_copysign(d):
    type = d.need(*FLOATS)
    return d.compute(lambda a, b: np.copysign(b, a), type, type, type)


@instruction("testp")
def decode_classification(d):
    return d.compute(CLASSES[d.need(*CLASSES)], "pred", d.need(*FLOATS))


@instruction("setp")
def compare(d):
    type = d.need(*BITS, *INTEGERS, *FLOATS, *HALVES)
    if type in BITS:
        tests = {"eq": operator.eq, "ne": operator.ne}
    else:
        tests = {"s": ORDERINGS, "u": ORDERINGS | UNSIGNED_ORDERINGS}.get(type[0], FLOAT_ORDERINGS)
    plain = tests[d.need(*tests)]
    test = (
        (lambda a, b: plain(flush_subnormals(a), flush_subnormals(b)))
        if type in ("f16", "f32") and d.option("ftz")
        else plain
    )
    combine = LOGIC.get(d.option(*LOGIC))
    targets, a, b, *other = d.take(4 if combine else 3)
    a, b, c = d.source(a, type), d.source(b, type), combine and d.source(other[0], "pred")
    writers = [d.destination(target.strip(), "pred") for target in targets.split("|", 1)]
    d.step.launders = bool(combine)

    def run(m, at):
        holds = test(a(m, at), b(m, at))
        results = (holds,) if len(writers) == 1 else (holds, ~holds)
        if combine:
            results = [combine(result, c(m, at)) for result in results]
        for write, result in zip(writers, results, strict=True):
            write(m, at, result)

    return run


@instruction("selp")
def select(d):
    type = d.need(*BITS, *INTEGERS, *FLOATS)
    _, a, b, condition = d.take(4)
    arms = [None if text[0] in "+-.0123456789" else d.register(text, type) for text in (a, b)]
    d.step.chooser = d.source(condition, "pred"), *arms
    return d.compute(lambda a, b, c: np.where(c, a, b), type, type, type, "pred")


@instruction(*LOGIC, "not")
def decode_logic(d):
    type = d.need("pred", *BITS)
    d.step.launders = d.name in ("and", "or")
    return d.compute(np.invert, type, type) if d.name == "not" else d.compute(LOGIC[d.name], type, type, type)


@instruction("shl", "shr")
def decode_shift(d):
    type = d.need(*BITS, *(INTEGERS if d.name == "shr" else ()))
    move = np.left_shift if d.name == "shl" else np.right_shift  # NumPy's shifts clamp as PTX's do
    return d.compute(lambda a, count: move(a, np.minimum(count, 64).astype(a.dtype)), type, type, "u32")


@instruction("shf")
def decode_funnel_shift(d):
    left, clamp, type = d.need("l", "r") == "l", d.need("clamp", "wrap") == "clamp", d.need("b32")

    def function(low, high, count):
        both, count = high.astype(np.uint64) << 32 | low, np.minimum(count, 32) if clamp else count & 31
        return both << count >> 32 if left else both >> count

    return d.compute(function, type, type, type, "u32")


def count_significant_bits(x):
    for distance in (1, 2, 4, 8, 16, 32):
        x = x | x >> distance
    return np.bitwise_count(x).astype(np.int32)


@instruction("popc", "clz", "brev")
def count_bits(d):
    type = d.need("b32", "b64")
    if d.name == "brev":
        return d.compute(lambda x: REVERSED_BYTES[x.byteswap().view(np.uint8)].view(x.dtype), type, type)
    count = np.bitwise_count if d.name == "popc" else lambda x: 8 * x.itemsize - count_significant_bits(x)
    return d.compute(count, "u32", type)


@instruction("bfind")
def find_bit(d):
    as_shift, type = d.option("shiftamt"), d.need("u32", "u64", "s32", "s64")

    def function(x):
        length = count_significant_bits(np.where(x < 0, ~x, x))
        return np.where(length == 0, -1, 8 * x.itemsize - length if as_shift else length - 1)

    return d.compute(function, "u32", type)


def make_low_mask(count, dtype):
    return ~(~dtype.type(0) << np.minimum(count & 255, 64).astype(dtype))


@instruction("bfe")
def extract_field(d):
    type = d.need("u32", "u64", "s32", "s64")

    def function(x, start, length):
        mask = make_low_mask(length, x.dtype)
        field = x >> (start & 255).astype(x.dtype) & mask
        top = x >> ((start & 255) + (length & 255) - 1).astype(x.dtype) & 1
        return np.where((top != 0) & (mask != 0), field | ~mask, field) if type[0] == "s" else field

    return d.compute(function, type, type, "u32", "u32")


@instruction("bfi")
def insert_field(d):
    type = d.need("b32", "b64")
    d.step.launders = True

    def function(field, x, start, length):
        mask = make_low_mask(length, x.dtype) << (start & 255)
        return x & ~mask | field << (start & 255) & mask

    return d.compute(function, type, type, type, "u32", "u32")


@instruction("prmt")
def permute_bytes(d):
    type = d.need("b32")
    d.step.launders = True

    def function(low, high, selectors):
        both, result = high.astype(np.uint64) << 32 | low, 0
        for position in range(4):
            selector = selectors >> 4 * position
            byte = both >> 8 * (selector & 7) & 255
            result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * position
        return result

    return d.compute(function, type, type, type, type)


@instruction("mov")
def decode_move(d):
    type = d.need("pred", *BITS, *INTEGERS, *FLOATS)
    target, source = d.take(2)
    if "{" not in target + source:
        read, write = d.any_source(source, type), d.destination(target, type)
        return lambda m, at: write(m, at, read(m, at))
    names = split((target if target[0] == "{" else source)[1:-1])
    if type not in BITS or len(names) not in (2, 4) or int(type[1:]) < 8 * len(names):
        raise PtxError(f"cannot pack {len(names)} elements as .{type}")
    bits = int(type[1:]) // len(names)
    if source[0] == "{":
        d.operands, d.step.launders = [target, *names], True

        def pack(*parts):
            return sum(part.astype(TYPES[type]) << bits * i for i, part in enumerate(parts))

        return d.compute(pack, type, *[f"b{bits}"] * len(names))
    read, writers = d.source(source, type), [d.destination(name, f"b{bits}") for name in names]

    def unpack(m, at):
        whole = read(m, at)
        for i, write in enumerate(writers):
            write(m, at, whole >> bits * i)

    return unpack


def make_conversion(d, to, source):
    """The function that converts from type `source` to type `to`, with the modifiers that they need."""
    dtype, floats = TYPES[to], (*FLOATS, *HALVES)
    whole_modes = [f"{mode}i" for mode in MODES]
    if source not in floats and to not in floats:
        if not d.option("sat"):
            return lambda x: x.astype(dtype)
        old, new = np.iinfo(TYPES[source]), np.iinfo(dtype)
        return lambda x: np.clip(x, max(old.min, new.min), min(old.max, new.max)).astype(dtype)
    if source not in floats:
        mode = d.need(*MODES)
        return lambda x: rounding.from_integer(x, dtype, mode)
    if to not in floats:
        mode, _ = d.need(*whole_modes)[:2], d.option("sat")
        return lambda x: rounding.to_integer(x, dtype, mode)
    if to == source and (mode := d.option(*whole_modes)):
        return lambda x: rounding.TO_INTEGER[mode[:2]](x.astype(F64)).astype(dtype)
    if (to, source) == ("f32", "f16"):
        return lambda x: canonicalize_nan(x.astype(dtype))
    if to == source or dtype.itemsize > TYPES[source].itemsize:
        return lambda x: x.astype(dtype)
    mode = d.need(*MODES)
    return lambda x: rounding.narrow(x.astype(F64), dtype, mode)


@instruction("cvt")
def convert(d):
    to, source = (d.need(*BYTES, *INTEGERS, *FLOATS, *HALVES) for _ in range(2))
    stages = [make_conversion(d, to, source)]
    if "f32" in (to, source) and d.option("ftz"):
        stages = [flush_subnormals] * (source == "f32") + stages + [flush_subnormals] * (to == "f32")
    if d.option("sat"):
        stages.append(saturate)
    target, operand = d.take(2)
    read, write = d.any_source(operand, source, wider=True), d.destination(target, to, wider=True)

    def run(m, at):
        x = read(m, at)
        for stage in stages:
            x = stage(x)
        write(m, at, x)

    return run
