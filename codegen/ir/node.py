"""The one node class, the op class, and the leaves of every graph."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, UINT32, DType, to_unsigned

# Indices are 32 bits wide; the margin lets a packet overhang the last element without wrapping round.
MAX_SIZE = 2**32 - 1024

# `Node.flags`: bit 0 says that gradients flow; bit d, that the value depends on the loop at depth d.
TRACKED = 1
SYMBOLIC = ~TRACKED

OPS: dict[str, Op] = {}


@dataclass(frozen=True, eq=False)
class Op:
    """One row of the op table. Calling an elementwise op makes a node.

    `partials(out, *operands)` gives one element per operand: a node or a number to multiply by, a mask
    that lets the derivative through unchanged, a function that applies the partial to a cotangent, a tuple
    of these to apply in turn, or None for no dependence.
    """

    name: str
    arity: int = 0  # 0 for all but the elementwise ops, whose type and size follow from their operands
    accepts: str = ""  # dtype kinds
    reference: Callable[..., Any] | None = None
    partials: Callable[..., Sequence[Any]] | None = None
    predicate: bool = False  # gives a mask
    cost: int = 1  # rough number of instructions

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __call__(self, *operands: Node | float) -> Node:
        """Python numbers become constants of the type of the last node, which is also the result's."""
        args: Any = operands
        for x in operands:
            if type(x) is not Node:
                dtype = [x for x in operands if type(x) is Node][-1].dtype
                args = tuple([x if type(x) is Node else constant(dtype, x) for x in args])
                break
        return binary(self, *args) if self.arity == 2 else make_elementwise(self, *args)

    def __repr__(self) -> str:
        return self.name


def _make_operator(name: str, reflected: bool = False) -> Callable[[Node, Node | float], Node]:
    if reflected:
        return lambda x, y: binary(OPS[name], y if type(y) is Node else constant(x.dtype, y), x)
    return lambda x, y: binary(OPS[name], x, y if type(y) is Node else constant(x.dtype, y))


class Node:
    """A flat array, as an operation on other nodes. Its meaning never changes.

    Evaluation fills in `buffer`. The operators serve the compiler's own formulas and neither promote
    nor contract; `==` stays identity, so write `EQ(a, b)`.
    """

    __slots__ = (
        "__dict__",
        "__weakref__",
        "args",
        "attr",
        "buffer",
        "dtype",
        "first_evaluation",
        "flags",
        "op",
        "size",
    )

    op: Op
    dtype: DType
    size: int
    args: tuple[Node, ...]
    attr: Any  # hashable; what else the op needs to know
    flags: int
    buffer: Any
    first_evaluation: int  # the first that computed this value without storing it; negated once found cheap
    # Few nodes have the remaining attributes. As slots they would cost memory, and be slow to find missing.
    label: str
    custom_rule: Any  # of a CUSTOM node: the user's derivative callbacks
    gradient_seed: Node  # the gradient that the user set
    inverse_cache: Any  # of a STRIDED node: the map from source indices back to lanes
    results: list[weakref.ref[Node]]  # of a node with several outputs: those to store when it runs
    source_location: tuple[str, int]  # the user's file and line, while a debugging tool records them

    __add__, __radd__ = _make_operator("add"), _make_operator("add", True)
    __sub__, __rsub__ = _make_operator("sub"), _make_operator("sub", True)
    __mul__, __rmul__ = _make_operator("mul"), _make_operator("mul", True)
    __truediv__, __rtruediv__ = _make_operator("div"), _make_operator("div", True)
    __and__, __rand__ = _make_operator("and"), _make_operator("and", True)
    __or__, __ror__ = _make_operator("or"), _make_operator("or", True)
    __xor__, __rxor__ = _make_operator("xor"), _make_operator("xor", True)
    __lshift__, __rlshift__ = _make_operator("shl"), _make_operator("shl", True)
    __rshift__, __rrshift__ = _make_operator("shr"), _make_operator("shr", True)
    __lt__, __gt__ = _make_operator("lt"), _make_operator("lt", True)
    __le__, __ge__ = _make_operator("le"), _make_operator("le", True)

    def __neg__(self) -> Node:
        return make_elementwise(OPS["neg"], self)

    def __invert__(self) -> Node:
        return make_elementwise(OPS["not"], self)

    def __repr__(self) -> str:
        detail = "" if self.attr is None else f" {self.attr!r}"
        return f"<{self.op}{detail}: {self.dtype}[{self.size}]>"


allocate_node: Callable[[], Node] = Node  # replaced while source locations are recorded


def make(op: Op, dtype: DType, size: int, args: tuple[Node, ...] = (), attr: Any = None) -> Node:
    """Any node. It inherits its operands' flags, but only floats carry gradients."""
    flags = 0
    for arg in args:
        flags |= arg.flags
    node = allocate_node()
    node.op = op
    node.dtype = dtype
    node.size = size
    node.args = args
    node.attr = attr
    node.flags = flags if not flags or dtype.is_float else flags & SYMBOLIC
    node.buffer = None
    node.first_evaluation = 0
    return node


def binary(op: Op, a: Node, b: Node) -> Node:
    """`op(a, b)` for two nodes of one type, by the shortest path: tracing spends its time here."""
    node = allocate_node()
    node.op = op
    node.args = args = (a, b)
    size = a.size
    if size != b.size and b.size != 1:
        size = b.size if size == 1 else common_size(args, op.name)
    node.size = size
    if op.predicate:
        node.dtype = BOOL
        node.flags = (a.flags | b.flags) & SYMBOLIC
    else:
        node.dtype = a.dtype
        node.flags = a.flags | b.flags
    node.attr = node.buffer = None
    node.first_evaluation = 0
    return node


def make_elementwise(op: Op, *args: Node) -> Node:
    """`op(*args)` for nodes, where the result has the type of the last."""
    flags, size = 0, 1
    for arg in args:
        flags |= arg.flags
        if arg.size != size and arg.size != 1:
            size = arg.size if size == 1 else common_size(args, op.name)
    node = allocate_node()
    node.op = op
    node.dtype = arg.dtype
    node.size = size
    node.args = args
    node.flags = flags
    node.attr = node.buffer = None
    node.first_evaluation = 0
    return node


class SizeError(RuntimeError, ValueError):
    """Sizes that do not broadcast, or a size that no array can have."""

    def __init__(self, message: str, operation: str = "") -> None:
        super().__init__(message)
        self.operation = operation  # a public function that the error passes through replaces it

    def __str__(self) -> str:
        return f"{format_operation(self.operation)}: " * bool(self.operation) + self.args[0]


# The ops whose names are not those of functions. `a > b` is traced as `lt(b, a)`.
_OPERATOR_EXPRESSIONS = {
    "lt": "a < b or a > b",
    "le": "a <= b or a >= b",
    "floor_div": "a // b",
    "shl": "a << b",
    "shr": "a >> b",
}


def format_operation(operation: str) -> str:
    """How a message names `operation`, which is a function's name or an expression such as "x[index]"."""
    operation = _OPERATOR_EXPRESSIONS.get(operation, operation)
    return operation if " " in operation or "[" in operation else f"{operation}()"


def common_size(nodes: Sequence[Node], operation: str) -> int:
    """The size that `nodes` broadcast to."""
    size = 1
    for node in nodes:
        if node.size != size and node.size != 1:
            if size != 1:
                sizes = ", ".join(map(str, dict.fromkeys(n.size for n in nodes if n.size != 1)))
                raise SizeError(
                    f"the operands have incompatible sizes ({sizes}). "
                    "Sizes must be equal, or 1 to broadcast.",
                    operation,
                )
            size = node.size
    return size


def ceil_div(dividend: int, divisor: int) -> int:
    """The quotient, rounded up."""
    return -(-dividend // divisor)


def validate_size(size: int) -> int:
    """Refuse a size that no array can have."""
    if not 0 <= size <= MAX_SIZE:
        raise SizeError(f"An array cannot have {size} elements: the size must be from 0 to {MAX_SIZE}.")
    return size


BUFFER = Op("buffer", cost=0)  # evaluated data
EXTERNAL = Op("external", cost=0)  # what the compiler calls a buffer that `is_external`
CONSTANT = Op("constant", cost=0)  # attr: a value's bits, compiled into the kernel
SCALAR = Op("scalar", cost=0)  # attr: a Python number, passed to the kernel as an argument
EXTENT = Op("extent", cost=0)  # attr: a size, passed as an argument; plans know which ones are equal
INDEX = Op("index", cost=0)  # 0, 1, 2, ...


def make_buffer_node(buffer: Any) -> Node:
    """The node of a backend's buffer."""
    node = make(BUFFER, buffer.dtype, buffer.size)
    node.buffer = buffer
    return node


def constant(dtype: DType, value: Any, size: int = 1) -> Node:
    """A value that the library chose. Integers wrap round."""
    if not dtype.is_float:
        bits = int(value) & (1 << dtype.bits) - 1
    elif type(value) is int and not value:
        bits = 0
    else:
        bits = _encode_float(dtype, value := float(value), math.copysign(1, value))
    node = scalar(dtype, bits, size)
    node.op = CONSTANT
    return node


@lru_cache(1024)
def _encode_float(dtype: DType, value: float, sign: float) -> int:
    """The sign tells the two zeros apart."""
    with np.errstate(over="ignore"):
        return np.array(value, dtype.numpy).view(to_unsigned(dtype).numpy).item()


def scalar(dtype: DType, value: Any, size: int = 1) -> Node:
    """A number that the user chose, which may change without a new kernel. Integers must fit `dtype`."""
    node = allocate_node()
    node.op = SCALAR
    node.dtype = dtype
    node.size = size
    node.args = ()
    node.attr = value
    node.flags = 0
    node.buffer = None
    node.first_evaluation = 0
    return node


def extent(size: int) -> Node:
    """The length of an array or of an axis, as a uint32 value."""
    node = scalar(UINT32, size)
    node.op = EXTENT
    return node


def index(size: int) -> Node:
    """The number of each lane, as uint32."""
    return make(INDEX, UINT32, validate_size(size))


def is_literal(node: Node) -> bool:
    """Whether all elements hold one value that is known without evaluating anything."""
    return node.op is SCALAR or node.op is CONSTANT


def get_literal_value(node: Node) -> Any:
    """The value of a literal, as a NumPy scalar of its type."""
    if node.op is CONSTANT:
        return np.array(node.attr, to_unsigned(node.dtype).numpy).view(node.dtype.numpy)[()]
    with np.errstate(over="ignore"):
        return np.array(node.attr, node.dtype.numpy)[()]


def is_constant(node: Node, value: float) -> bool:
    """Whether `node` is a compiled-in constant equal to `value`."""
    return node.op is CONSTANT and bool(get_literal_value(node) == value)
