"""The tools with which an instruction takes its modifiers and operands, checking their types.

An instruction is decoded once into a closure `run(machine, at)`, where `at` (a slice or a sorted index array)
picks the threads that execute it. Readers `read(machine, at)` give one value per thread, or one for all.
"""

import re

import numpy as np

from .errors import PtxError
from .parser import TYPES, Register, Variable, parse_integer, parse_literal, split

INSTRUCTIONS = {}
BITS = ("b16", "b32", "b64")
SIGNED = ("s16", "s32", "s64")
INTEGERS = ("u16", "u32", "u64", *SIGNED)
HALVES = ("f16", "bf16")
FLOATS = ("f32", "f64")
BYTES = ("u8", "s8")
SPECIAL = re.compile(r"%(n?tid|n?ctaid)\.[xyz]|%laneid|%lanemask_(eq|lt|le|gt|ge)")
ADDRESS = re.compile(r"\[\s*([^\s+\]]+)\s*(?:\+\s*([^\]]+?)\s*)?\]")


def instruction(*names):
    """Register a function that turns a Decoder into the closure that executes it."""

    def register(build):
        INSTRUCTIONS.update(dict.fromkeys(names, build))
        return build

    return register


def is_compatible(held, expected, wider):
    """Whether a register of type `held` may be a `expected` operand; ld, st and cvt accept `wider` ones."""
    if held == expected or "pred" in (held, expected):
        return held == expected
    spare = TYPES[held].itemsize - TYPES[expected].itemsize
    if expected == "bf16":
        return held == "b16"
    compatible = "b" in (held[0], expected[0]) or "f" not in (held[0], expected[0])
    return compatible and (spare == 0 or (wider and spare > 0 and "f" not in (held[0], expected[0])))


class Step:
    """One decoded instruction."""

    def __init__(self, statement):
        self.line, self.text = statement.line, statement.text
        self.name = statement.opcode.partition(".")[0]
        self.run = None
        self.guard = None  # reads the predicate
        self.gate = None  # gate(machine, threads): which threads need wait no longer
        self.target = None  # where a branch or call goes
        self.ends = False  # ret, exit and trap: `run` says where the threads go
        self.reads, self.writes = [], []  # registers
        self.stores = False
        self.launders = False  # whether the result can be defined although an operand is not
        self.chooser = None  # selp: (predicate reader, register if true, register if false)


class Decoder:
    """One statement of a kernel, while it is being decoded."""

    def __init__(self, kernel, function, statement):
        self.kernel, self.function, self.scope = kernel, function, statement.scope
        self.name, *self.modifiers = statement.opcode.split(".")
        self.operands = statement.operands
        self.step = Step(statement)
        if statement.guard:
            self.step.guard = self.source(statement.guard, "pred")

    def decode(self):
        if self.name not in INSTRUCTIONS:
            raise PtxError(f"unknown instruction {self.name}")
        self.step.run = INSTRUCTIONS[self.name](self)
        if self.modifiers:
            raise PtxError(f"unknown or misplaced modifier .{self.modifiers[0]}")
        return self.step

    def option(self, *choices):
        """Take the first modifier that is one of `choices`, if there is one."""
        for modifier in self.modifiers:
            if modifier in choices:
                self.modifiers.remove(modifier)
                return modifier
        return None

    def need(self, *choices):
        """Take a modifier that must be there."""
        if chosen := self.option(*choices):
            return chosen
        raise PtxError(f"{self.name} needs one of .{' .'.join(choices)}")

    def take(self, count):
        """The operands, of which there must be `count`."""
        if len(self.operands) != count:
            raise PtxError(f"expected {count} operands, found {len(self.operands)}")
        return self.operands

    def vector(self, text, count):
        """The `count` elements of an operand in braces."""
        elements = split(text[1:-1]) if text[0] == "{" else [text]
        if len(elements) != count:
            raise PtxError(f"expected {count} elements in {text}")
        return elements

    def find(self, name, kind):
        thing = self.scope.find(name)
        if not isinstance(thing, kind):
            raise PtxError(f"{name} is not a {kind.__name__.lower()}")
        return thing

    def register(self, name, type, wider=False):
        register = name if isinstance(name, Register) else self.find(name, Register)
        if not is_compatible(register.type, type, wider):
            raise PtxError(f"{name} is a .{register.type} register, which does not fit .{type}")
        return register

    def source(self, text, type, wider=False):
        """The reader of a register or literal."""
        if isinstance(text, str):
            if text[0] == "!" and type == "pred":
                plain = self.source(text[1:], type)
                return lambda m, at: ~plain(m, at)
            if text[0] in "+-.0123456789" or text == "WARP_SZ":
                value = parse_literal(text.replace("WARP_SZ", "32"), type)
                return lambda m, at: value
        register = self.register(text, type, wider)
        self.step.reads.append(register)
        row, dtype, held = self.kernel.row(register), TYPES[type], TYPES[register.type]
        if held.itemsize > dtype.itemsize:
            return lambda m, at: m.registers[held][row][at].astype(dtype)
        return lambda m, at: m.registers[dtype][row][at]

    def any_source(self, text, type, wider=False):
        """Like `source`, but special registers and the addresses of variables are allowed too."""
        if SPECIAL.fullmatch(text) and is_compatible("u32", type, wider):
            return lambda m, at: m.special(text)[at].astype(TYPES[type])
        if text[0].isalpha() or text[0] in "_$":
            variable = None if text == "WARP_SZ" else self.scope.find(text)
            if isinstance(variable, Variable) and type in ("u32", "b32", "u64", "b64", "s64"):
                self.kernel.use(variable)
                return lambda m, at: np.array([m.variables[variable].base], np.uint64).astype(TYPES[type])
        return self.source(text, type, wider)

    def destination(self, text, type, wider=False):
        """The writer `write(machine, at, values)` of a register. A wider one is extended as `type` says."""
        if text == "_":
            return lambda m, at, values: None
        register = self.register(text, type, wider)
        self.step.writes.append(register)
        row, dtype, held = self.kernel.row(register), TYPES[type], TYPES[register.type]
        if held.itemsize > dtype.itemsize:
            dtype = np.dtype(f"{dtype.kind}{held.itemsize}")

        def write(m, at, values):
            m.registers[dtype][row][at] = values

        return write

    def address(self, text, space):
        """The reader of an operand in brackets, and the space that it points into (None: generic)."""
        match = ADDRESS.fullmatch(text)
        offset = match and parse_integer(match[2] or "0")
        if offset is None:
            raise PtxError(f"{text} is not an address")
        base = self.scope.find(match[1])
        if isinstance(base, Variable):
            if space not in (None, base.space):
                raise PtxError(f"{base.name} is in .{base.space}, not .{space}")
            space, type = self.kernel.use(base), "u64"
        else:
            short = space in ("shared", "local") and getattr(base, "type", "").endswith("32")
            space, type = "global" if space == "const" else space, "u32" if short else "u64"
        read, offset = self.any_source(match[1], type), TYPES[type].type(offset % 2 ** int(type[1:]))
        return (lambda m, at: (read(m, at) + offset).astype(np.uint64, copy=False)), space

    def compute(self, function, result, *types):
        """The closure of `opcode d, a, b...`, with d = function(a, b...)."""
        target, *sources = self.take(1 + len(types))
        readers = [self.source(text, type) for text, type in zip(sources, types, strict=True)]
        write = self.destination(target, result)
        if len(readers) == 2:
            a, b = readers
            return lambda m, at: write(m, at, function(a(m, at), b(m, at)))
        return lambda m, at: write(m, at, function(*[read(m, at) for read in readers]))
