"""PTX text to functions, statements and scoped names. Instructions are decoded elsewhere."""

import re
from dataclasses import dataclass, field
from functools import lru_cache

import ml_dtypes
import numpy as np

from .errors import PtxError

TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in ("bu", "uu", "si", "ff")
    for bits in (8, 16, 32, 64)
    if (letter, bits) != ("f", 8)
} | {"pred": np.dtype(bool), "bf16": np.dtype(ml_dtypes.bfloat16)}

NAME = r"[A-Za-z_$%][\w$]*"
COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
LINKAGE = r"(?:\.(?:visible|weak|extern)\s+)*"
PIECE = re.compile(
    rf"""\s*(?P<all>
      \.(?P<setting>version|target|address_size)\s+(?P<value>[\w.]+)
    | (?P<ignored>\.(?:loc|file)\s[^\n]* | \.pragma\s[^;]*;)
    | {LINKAGE}\.(?P<kind>entry|func)\s*(?:\((?P<results>[^)]*)\))?\s*(?P<name>{NAME})
        \s*(?:\((?P<params>[^)]*)\))?(?P<tuning>[^{{;]*)(?P<opening>[{{;])
    | (?P<brace>[{{}}])
    | (?P<label>{NAME})\s*:(?!:)
    | (?P<declaration>\.[^;]*);
    | (?:@(?P<guard>!?{NAME})\s+)?(?P<opcode>[a-z][\w.:]*)(?P<operands>[^;]*);
    | \S[^\n]*)""",
    re.X,
)
DECLARATION = re.compile(
    rf"{LINKAGE}\.(reg|param|shared|local|global|const)\s+(?:\.align\s+(\d+)\s+)?\.(\w+)\s+"
    r"(?:\.ptr\s*(?:\.global\s*)?(?:\.align\s+\d+\s+)?)?([^=]+)(?:=(.*))?",
    re.S,
)
DECLARATOR = re.compile(rf"({NAME})\s*(?:<(\d+)>|\[(\d*)\])?")
OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
INTEGER = re.compile(r"([-+]?)\s*(0[xX][\da-fA-F]+|0[bB][01]+|0[0-7]*|[1-9]\d*)U?")
DECIMAL = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")
FLOAT_BITS = re.compile(r"0[fF][\da-fA-F]{8}|0[dD][\da-fA-F]{16}")


@dataclass(eq=False)
class Register:
    type: str


@dataclass(eq=False)
class Variable:
    """Named memory. Dynamic shared memory has no size."""

    name: str
    space: str
    size: int | None
    align: int
    initial: bytes = b""


@dataclass(eq=False)
class Label:
    function: "Function"
    index: int


@dataclass
class Statement:
    line: int
    text: str
    scope: "Scope"
    guard: str | None
    opcode: str
    operands: list


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    results: list = field(default_factory=list)
    params: list = field(default_factory=list)
    body: list = field(default_factory=list)
    tuning: dict = field(default_factory=dict)


@dataclass
class Source:
    settings: dict = field(default_factory=dict)
    functions: list = field(default_factory=list)
    variables: list = field(default_factory=list)


class Scope:
    """The names declared between one pair of braces."""

    def __init__(self, parent=None):
        self.parent = parent
        self.names = {}
        self.ranges = {}

    def add(self, name, thing):
        if name in self.names:
            raise PtxError(f"{name} is declared twice")
        self.names[name] = thing
        return thing

    def find(self, name):
        scope = self
        while scope:
            if name in scope.names:
                return scope.names[name]
            prefix = name.rstrip("0123456789")
            count, type = scope.ranges.get(prefix, (0, None))
            if prefix != name and int(name[len(prefix) :]) < count:
                return scope.add(name, Register(type))
            scope = scope.parent
        raise PtxError(f"{name} is not declared")


def split(text):
    """The comma-separated operands of `text`."""
    return [operand.strip() for operand in OPERAND.findall(text)]


def parse_integer(text):
    """The value of an integer literal, or None."""
    if match := INTEGER.fullmatch(text):
        sign, digits = match.groups()
        return int(sign + digits, 8 if digits[0] == "0" and digits.isdigit() else 0)
    return None


@lru_cache(maxsize=4096)
def parse_literal(text, type):
    """A literal as a one-element array of the PTX type `type`."""
    dtype = TYPES[type]
    value = parse_integer(text)
    if value is not None and type[0] != "f" and type != "bf16":
        return np.array([value % 2**64], np.uint64).astype(dtype)
    if FLOAT_BITS.fullmatch(text):
        size = len(text) // 2 - 1
        bits = np.array([int(text[2:], 16)], f"u{size}")
        if type in ("f32", "f64"):
            return bits.view(f"f{size}").astype(dtype)
        if type == f"b{8 * size}":
            return bits
    elif type in ("f32", "f64") and DECIMAL.fullmatch(text):
        return np.array([float(text)]).astype(dtype)
    raise PtxError(f"{text} is not a .{type} operand")


def declare(text, scope):
    """Add the names of one declaration to `scope`, and return what they stand for."""
    match = DECLARATION.fullmatch(text.strip())
    if not match or match[3] not in TYPES or match[3] == "bf16":
        raise PtxError("unknown declaration")
    space, align, type, declarators, initial = match.groups()
    width, declared = TYPES[type].itemsize, []
    for declarator in split(declarators):
        if not (parts := DECLARATOR.fullmatch(declarator)):
            raise PtxError(f"cannot read {declarator!r}")
        name, count, length = parts.groups()
        if space == "reg" and count:
            scope.ranges[name] = int(count), type
        elif space == "reg":
            declared.append(scope.add(name, Register(type)))
        else:
            data = b"".join(
                parse_literal(v, type).tobytes() for v in split((initial or "").strip().strip("{}"))
            )
            size = (len(data) or None) if length == "" else int(length or 1) * width
            declared.append(scope.add(name, Variable(name, space, size, int(align or width), data)))
    return declared


def open_function(piece, scope):
    """The function that a header announces, and the scope of its body."""
    function = scope.add(piece["name"], Function(piece["name"], piece["kind"] == "entry"))
    scope = Scope(scope)
    for group in ("results", "params"):
        setattr(function, group, [declare(text, scope)[0] for text in split(piece[group] or "")])
    for directive in piece["tuning"].split(".")[1:]:
        name, *values = directive.replace(",", " ").split()
        if name not in ("maxntid", "reqntid", "minnctapersm", "maxnreg", "noreturn"):
            raise PtxError(f"unknown directive .{name}")
        function.tuning[name] = [int(value) for value in values]
    return function, scope


def parse(ptx):
    """Read a whole module."""
    if not ptx.isascii():
        number, text = next((i, s) for i, s in enumerate(ptx.split("\n"), 1) if not s.isascii())
        raise PtxError("PTX must be ASCII").locate(number, ascii(text))
    ptx = COMMENT.sub(lambda comment: "\n" * comment[0].count("\n"), ptx).rstrip()
    source, function, line, position = Source(), None, 1, 0
    scope = top = Scope()
    for piece in PIECE.finditer(ptx):
        line += ptx.count("\n", position, piece.start("all"))
        position, text = piece.start("all"), piece["all"]
        inside = scope is not top
        try:
            if piece["opcode"] and inside:
                operands = split(piece["operands"])
                function.body.append(Statement(line, text, scope, piece["guard"], piece["opcode"], operands))
            elif piece["declaration"]:
                declared = declare(piece["declaration"], scope)
                source.variables += [v for v in declared if getattr(v, "space", "") in ("global", "const")]
            elif piece["label"] and inside:
                scope.add(piece["label"], Label(function, len(function.body)))
            elif piece["brace"] == "{" and inside:
                scope = Scope(scope)
            elif piece["brace"] == "}" and inside:
                if scope.parent is top:
                    function.body.append(Statement(line, text, scope, None, "ret", []))
                scope = scope.parent
            elif piece["kind"] and not inside:
                if piece["opening"] == "{":  # a prototype adds nothing: names are looked up later
                    function, scope = open_function(piece, top)
                    source.functions.append(function)
            elif piece["setting"]:
                source.settings[piece["setting"]] = piece["value"]
            elif not piece["ignored"]:
                raise PtxError("syntax error")
        except PtxError as ptx_error:
            raise ptx_error.locate(line, text) from None
    if scope is not top:
        raise PtxError("a closing brace is missing").locate(line, text)
    if len(source.settings) < 3 or source.settings["address_size"] != "64":
        raise PtxError("a module needs .version, .target and .address_size 64")
    return source
