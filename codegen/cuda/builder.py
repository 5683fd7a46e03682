"""Writing one PTX function: naming its registers and labels, and collecting its text."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial, reduce

from codegen.cuda.lowering import lower
from codegen.cuda.types import Type, get_memory_dtype, get_ptx_type, get_register_dtype, register_bits
from codegen.ir import memory, ops
from codegen.ir.dtypes import BOOL, FLOAT16, UINT8, UINT32, DType
from codegen.ir.node import CONSTANT, Node, Op, constant, make
from codegen.ir.traversal import postorder
from codegen.lowering.primitives import ARGUMENT, CONVERT, SHIFT_LEFT, SHIFT_RIGHT
from ptx_templates import ALWAYS, macros

Register = str

_PREFIXES = {"pred": "%p", "b32": "%r", "b64": "%d"}


class Builder:
    """A function under construction."""

    def __init__(self) -> None:
        self.registers: Counter[tuple[str, str]] = Counter()  # by kind and prefix
        self.constants: list[str] = []  # the text that sets them, at the top of the function
        self.lines: list[str] = []
        self.target = "sm_70"  # the oldest that has all its instructions
        self._known: dict[tuple[str, int], Register] = {("pred", 1): ALWAYS}
        self._numbers = itertools.count()
        self._instructions = macros("instructions")

    def register(self, dtype: DType) -> Register:
        """A new register."""
        bits = get_ptx_type(dtype).bits
        key = bits, _PREFIXES[bits]
        self.registers[key] += 1
        return f"{key[1]}{self.registers[key] - 1}"

    def name(self, stem: str) -> str:
        """A new name for a label or a variable."""
        return f"{stem}{next(self._numbers)}"

    def emit(self, text: str) -> None:
        """Append what a macro gave."""
        self.lines.append(text)

    @contextmanager
    def redirect_output(self, lines: list[str]) -> Iterator[list[str]]:
        """Send the text elsewhere for a while."""
        outer, self.lines = self.lines, lines
        yield lines
        self.lines = outer

    def constant(self, dtype: DType, bits: int) -> Register:
        """A register that holds a constant. The assembler makes it an immediate operand where it can."""
        t, bits = get_ptx_type(dtype), register_bits(dtype, bits)
        if (t.bits, bits) not in self._known:
            self._known[t.bits, bits] = register = self.register(dtype)
            self.constants.append(self._instructions.constant(t, register, bits))
        return self._known[t.bits, bits]

    def move(self, dtype: DType, target: Register, value: Register, mask: Register = ALWAYS) -> Register:
        """Set a register, and return it."""
        self.emit(self._instructions.move(get_ptx_type(dtype), target, value, mask))
        return target

    def copy(self, dtype: DType, value: Register) -> Register:
        """A new register with the same value."""
        return self.move(dtype, self.register(dtype), value)

    def apply(self, op: Op, dtype: DType, *operands: Register) -> Register:
        """One primitive on operands of `dtype`. Bit counts come back in 32 bits."""
        result = self.register(BOOL if op.predicate else UINT32 if op in (ops.POPCNT, ops.LZCNT) else dtype)
        self.emit(getattr(self._instructions, op.name)(get_ptx_type(dtype), result, *operands))
        return result

    def emit_instruction(self, node: Node, operands: list[Register]) -> Register:
        """The value of a lowered elementwise node."""
        source = node.args[0].dtype
        if node.op is CONVERT:
            return self.convert(operands[0], source, node.dtype)
        if node.op is ops.BITCAST:
            return self._rewrap(operands[0], source, node.dtype)
        if source.bits == 64 and node.op in (SHIFT_LEFT, SHIFT_RIGHT):  # PTX counts bits in 32-bit registers
            return self.apply(node.op, source, operands[0], self.convert(operands[1], source, UINT32))
        if source.bits == 64 and node.op in (ops.POPCNT, ops.LZCNT):
            return self.convert(self.apply(node.op, source, *operands), UINT32, source)
        return self.apply(node.op, node.dtype if node.op is ops.SELECT else source, *operands)

    def convert(self, x: Register, source: DType, dtype: DType) -> Register:
        """A cast with no special cases."""
        has_same_bits = (
            source.is_integer and dtype.is_integer and get_register_dtype(source).bits == dtype.bits
        )
        if source is dtype or has_same_bits:
            return x
        result, instructions = self.register(dtype), self._instructions
        if FLOAT16 in (source, dtype):
            self.emit((instructions.from_half if source is FLOAT16 else instructions.to_half)(result, x))
        else:
            self.emit(instructions.convert(get_ptx_type(dtype), result, get_ptx_type(source), x))
        return result

    def _rewrap(self, x: Register, source: DType, dtype: DType) -> Register:
        """The same bits, extended as `dtype` wants."""
        if dtype.bits >= 32 or get_register_dtype(source) is get_register_dtype(dtype):
            return x
        result = self.register(dtype)
        self.emit(self._instructions.convert(get_ptx_type(dtype), result, get_ptx_type(source), x))
        return result

    def compute(self, op: Op, dtype: DType, a: Register, b: Register) -> Register:
        """Apply an op that may need lowering."""
        values: dict[Node, Register] = {}
        for node in _lower_operator(op, dtype):
            if node.op is ARGUMENT:
                values[node] = (a, b)[node.attr]
            elif node.op is CONSTANT:
                values[node] = self.constant(node.dtype, node.attr)
            else:
                values[node] = self.emit_instruction(node, [values[arg] for arg in node.args])
        return values[node]

    def both(self, a: Register, b: Register) -> Register:
        """`a & b` for masks, which often always hold."""
        return b if a in (ALWAYS, b) else a if b == ALWAYS else self.apply(ops.AND, BOOL, a, b)

    def any(self, masks: Sequence[Register]) -> Register:
        """Whether one of the masks holds."""
        return reduce(partial(self.apply, ops.OR, BOOL), masks)

    def to_memory(self, dtype: DType, value: Register) -> Register:
        """The value as it is stored."""
        if dtype is not BOOL:
            return value
        return self.apply(ops.SELECT, UINT8, value, self.constant(UINT8, 1), self.constant(UINT8, 0))

    def from_memory(self, dtype: DType, value: Register) -> Register:
        """The value that a loaded register stands for."""
        return self.apply(ops.NE, UINT8, value, self.constant(UINT8, 0)) if dtype is BOOL else value

    @contextmanager
    def if_any(self, masks: Sequence[Register]) -> Iterator[None]:
        """Code that a thread skips unless one of the masks holds."""
        control, skipped = macros("control"), self.name("skipped")
        self.emit(control.jump_unless(self.any(masks), skipped))
        yield
        self.emit(control.label(skipped))

    @contextmanager
    def counting(self, start: Register, end: Register, step: Register) -> Iterator[Register]:
        """A loop over a range of uint32."""
        control, again, done = macros("control"), self.name("count"), self.name("counted")
        counter = self.copy(UINT32, start)
        self.emit(control.jump_unless(self.apply(ops.LT, UINT32, counter, end), done))
        self.emit(control.label(again))
        yield counter
        self.move(UINT32, counter, self.apply(ops.ADD, UINT32, counter, step))
        self.emit(control.jump_if(self.apply(ops.LT, UINT32, counter, end), again))
        self.emit(control.label(done))


@cache
def _lower_operator(op: Op, dtype: DType) -> list[Node]:
    root = op(*(make(ARGUMENT, dtype, 1, (), i) for i in range(2)))
    return postorder([lower([root])[root]])


class Combiner:
    """The operator of a reduction, as the templates use it. Masks are combined as the bytes 0 and 1."""

    def __init__(self, b: Builder, operator: Op, dtype: DType) -> None:
        self._b, self.operator = b, operator
        self.type = get_ptx_type(get_memory_dtype(dtype))
        self.identity_bits = constant(dtype, memory.identity(operator, dtype)).attr
        self.identity = hex(register_bits(dtype, self.identity_bits))

    def assign(self, target: Register, value: Register, source: Type) -> str:
        """The text that converts `value` to this type."""
        b, dtype = self._b, self.type.dtype
        with b.redirect_output([]) as lines:
            b.move(dtype, target, b.convert(value, source.dtype, dtype))
        return "\n".join(lines)

    def into(self, total: Register, value: Register, source: Type | None = None) -> str:
        """The text that combines `value`, which may be of another type, into `total`."""
        b, dtype = self._b, self.type.dtype
        with b.redirect_output([]) as lines:
            value = b.convert(value, (source or self.type).dtype, dtype)
            b.move(dtype, total, b.compute(self.operator, dtype, total, value))
        return "\n".join(lines)
