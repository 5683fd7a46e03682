"""Fast paths: straight-line Python that traces a formula for operands of fixed classes.

Each gives what the general implementation would, and falls back to it if an operand's value requires that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from codegen.ir.composite import Composite, make_parameter
from codegen.ir.dtypes import BOOL, DType
from codegen.ir.node import CONSTANT, SCALAR, SYMBOLIC, TRACKED, Node, Op, common_size, make
from codegen.ir.ops import BITCAST, cast
from codegen.ir.traversal import postorder
from jitarrays.arrays.base import Flat, Nested, class_of
from jitarrays.arrays.descriptor import DYNAMIC, Descriptor
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.lattice import FLOAT8
from jitarrays.arrays.promotion import promote
from jitarrays.tracing.provenance import FAST_PATH_BUILTINS
from jitarrays.tracing.regions import open_regions, record_assignment
from jitarrays.tracing.tape import record

NUMBER_TYPES = (bool, int, float)

_CALL = Op("call")  # attr: a formula on nodes, which the fast path calls each time
_GLOBALS = {"__name__": __name__, "new": object.__new__, "common_size": common_size}
_GLOBALS |= {"__builtins__": FAST_PATH_BUILTINS}
_GLOBALS |= {"record": record, "open_regions": open_regions, "record_assignment": record_assignment}


class Specialization(NamedTuple):
    """What a function computes for operands of `classes`.

    `formula` runs once, on placeholders: a node for a number or a flat array, and nested lists of nodes for
    a nested array. All but the masks have `dtype`. It returns the nodes of a `result_class` in that form.
    """

    formula: Callable[..., Any]
    classes: tuple[Any, ...]
    dtype: DType
    result_class: Any
    mask_count: int = 0
    target_index: int | None = None  # the operand that is assigned the result, if any


def defer_call(formula: Callable[..., Node], dtype: DType, *operands: Node) -> Node:
    """The placeholder for `formula(*operands)`, for a formula that must see the real nodes."""
    return make(_CALL, dtype, 1, operands, formula)


def promote_classes(classes: Sequence[Any], mask_count: int = 0, product: bool = False) -> Descriptor | None:
    """What operands of `classes` promote to if their ints are small, or None if no fast path takes them."""
    arrays = [*classes[:mask_count], *(cls for cls in classes[mask_count:] if cls not in NUMBER_TYPES)]
    if not all(issubclass(cls, (Flat, Nested)) and class_of(cls.descriptor) is cls for cls in arrays):
        return None
    if (not arrays and float not in classes) or any(cls.dtype is not BOOL for cls in classes[:mask_count]):
        return None
    samples = [cls() if cls in NUMBER_TYPES else object.__new__(cls) for cls in classes]
    try:
        promoted = promote(samples[mask_count:], samples[:mask_count], product)
    except OperandError:
        return None
    # A `scalar` array of numbers may stand beside JIT arrays, as its components are kernel arguments.
    is_supported = all(
        x.dtype not in FLOAT8 and (x.backend == promoted.backend or x.dtype is not BOOL)
        for x in (cls.descriptor for cls in arrays)
    )
    is_supported &= DYNAMIC not in promoted.shape and len(promoted.shape) <= 2
    return promoted if is_supported and (bool not in classes or promoted.dtype is BOOL) else None


def compile_function(lines: Sequence[str], constants: dict[str, Any], defaults: Any = None) -> Any:
    """The function with the header `lines[0]` and the body `lines[1:]`, which may name `constants`."""
    # CPython specializes a code object to the classes that it meets, so each function gets a copy.
    return FunctionType(_compile_source("\n ".join(lines)).replace(), _GLOBALS | constants, None, defaults)


@lru_cache(1024)
def _compile_source(source: str) -> CodeType:
    return next(x for x in compile(source, "<fast path>", "exec").co_consts if isinstance(x, CodeType))


class FastPath:
    """The statements for a specialization. They read the operands `x0`, `x1`, ..., and end with `return`.

    For `Array2f * float`, they come to:

        [x0_0, x0_1] = x0.components
        if type(x0_0) is not g_1 or type(x0_1) is not g_1: return g_0(x0, x1)
        n0 = x0_0.node; s0 = n0.size; f0 = n0.flags
        n1 = allocate_node(); n1.op = g_2; n1.attr = x1; ...
        n2 = allocate_node(); n2.op = g_4; n2.args = (n0, n1); n2.size = s0; n2.flags = f0; ...
        ...
        y_0 = new(g_1); y_0.node = n2
        y = new(g_5); y.components = [y_0, y_1]
        return y
    """

    def __init__(self, specialization: Specialization, fallback: Callable[..., Any]) -> None:
        self.lines: list[str] = []
        self.constants: dict[str, Any] = {}  # their names start with "g_"
        self._dtype = specialization.dtype
        self._operands = ", ".join(f"x{i}" for i in range(len(specialization.classes)))
        self._fallback = f"return {self._name_constant(fallback)}({self._operands})"
        self._sources: dict[Node, str] = {}  # of a parameter its handle, and of a number its value
        self._names: dict[Node, str] = {}
        # The variables whose broadcast is the size of a node, and those whose union is its flags.
        self._sizes: dict[Node, tuple[str, ...]] = {}
        self._flags: dict[Node, tuple[str, ...]] = {}
        self._variables: dict[tuple[str, ...], str] = {}
        placeholders = [
            self._read_operand(f"x{i}", cls, BOOL if i < specialization.mask_count else self._dtype)
            for i, cls in enumerate(specialization.classes)
        ]
        results = list(_flatten(specialization.formula(*placeholders)))
        for node in postorder(results):
            self._emit_node(node, node in results)
        if specialization.target_index is None:
            self._emit_array("y", specialization.result_class, iter(results))
            self.lines.append("return y")
        else:
            self._emit_assignment(f"x{specialization.target_index}", specialization.result_class, results)

    def compile(self) -> Callable[..., Any]:
        """The statements as a function."""
        return compile_function([f"def trace({self._operands}):", *self.lines], self.constants)

    def _name_constant(self, value: Any) -> str:
        name = next((name for name, x in self.constants.items() if x is value), f"g_{len(self.constants)}")
        self.constants[name] = value
        return name

    def _read_operand(self, name: str, cls: Any, dtype: DType) -> Any:
        """The placeholder of the operand or component `name`."""
        if cls in NUMBER_TYPES:
            return self._read_number(name, cls)
        if issubclass(cls, Flat):
            self._sources[parameter := make_parameter(cls.dtype)] = name
            return cast(parameter, dtype)
        components = _name_components(name, cls)
        self.lines.append(f"[{', '.join(components)}] = {name}.components")
        if components and not issubclass(cls.value_type, Nested):  # a selection, or a symbolic number
            expected = self._name_constant(cls.value_type)
            condition = " or ".join(f"type({component}) is not {expected}" for component in components)
            self.lines.append(f"if {condition}: {self._fallback}")
        return [self._read_operand(component, cls.value_type, dtype) for component in components]

    def _read_number(self, name: str, cls: type) -> Node:
        dtype = self._dtype
        if cls is int:
            low, high = (-(2**29), 2**29) if dtype.is_float else dtype.limits
            self.lines.append(f"if not {low} <= {name} <= {high}: {self._fallback}")
        node = make(CONSTANT if cls is bool else SCALAR, dtype, 1)
        self._sources[node] = f"{name} + 0.0" if cls is int and dtype.is_float else "+" * (cls is bool) + name
        return node

    def _emit_node(self, node: Node, is_result: bool) -> None:
        number = len(self._names)
        name = self._names[node] = f"n{number}"
        args = "".join(f"{self._names[arg]}, " for arg in node.args)
        self._sizes[node] = self._flags[node] = ()
        if node.op is CONSTANT and node not in self._sources and not is_result:
            self._names[node] = self._name_constant(node)
        elif node.op is _CALL or (node in self._sources and node.op not in (SCALAR, CONSTANT)):
            value = f"{self._name_constant(node.attr)}({args})" if args else f"{self._sources[node]}.node"
            self.lines.append(f"{name} = {value}; s{number} = {name}.size; f{number} = {name}.flags")
            self._sizes[node], self._flags[node] = (f"s{number}",), (f"f{number}",)
        else:
            attr = self._sources.get(node) or repr(node.attr)
            self.lines.append(
                f"{name} = allocate_node(); "
                f"{name}.op = {self._name_constant(node.op)}; {name}.args = ({args}); "
                f"{name}.dtype = {self._name_constant(node.dtype)}; {name}.attr = {attr}; "
                f"{name}.buffer = None; {name}.first_evaluation = 0"
            )
            size, flags = self._emit_size(node, f"s{number}"), self._emit_flags(node, f"f{number}")
            self.lines.append(f"{name}.size = {size}; {name}.flags = {flags}")

    def _emit_size(self, node: Node, variable: str) -> str:
        sizes = tuple(dict.fromkeys(size for arg in node.args for size in self._sizes[arg]))
        if len(sizes) > 1 and sizes not in self._variables:
            self._variables[sizes] = variable
            name = self._names[node]
            self.lines.append(f"{variable} = {sizes[0]}")
            self.lines += [
                f"if {size} != {variable} and {size} != 1: "
                f"{variable} = {size} if {variable} == 1 else common_size({name}.args, {name}.op.name)"
                for size in sizes[1:]
            ]
        self._sizes[node] = (self._variables[sizes],) if len(sizes) > 1 else sizes
        return self._sizes[node][0] if sizes else "1"

    def _emit_flags(self, node: Node, variable: str) -> str:
        flags = tuple(dict.fromkeys(flag for arg in node.args for flag in self._flags[arg]))
        union = " | ".join(flags)
        may_be_tracked = any(arg.dtype.is_float and self._flags[arg] for arg in node.args)
        stops_gradient = node.op is BITCAST or (isinstance(node.op, Composite) and not node.op.partials)
        if may_be_tracked and (stops_gradient or not node.dtype.is_float):
            union = f"({union}) & {SYMBOLIC}"
        if " " in union:
            self.lines.append(f"{variable} = {union}")
            flags = (variable,)
        self._flags[node] = flags
        return flags[0] if flags else "0"

    def _format_binding(self, handle: str, cls: Any, node: Node) -> str:
        name = self._names[node]
        if cls.descriptor.ad and cls.dtype.is_float and self._flags[node]:
            flags = self._flags[node][0]
            name = f"record({name}, {handle}) if {flags} and {flags} & {TRACKED} else {name}"
        return f"{handle}.node = {name}"

    def _emit_array(self, name: str, cls: Any, nodes: Iterator[Node]) -> None:
        """Make `name` a new `cls`, whose flat arrays take the next `nodes`."""
        self.lines.append(f"{name} = new({self._name_constant(cls)})")
        if issubclass(cls, Flat):
            self.lines.append(self._format_binding(name, cls, next(nodes)))
            return
        components = _name_components(name, cls)
        for component in components:
            self._emit_array(component, cls.value_type, nodes)
        self.lines.append(f"{name}.components = [{', '.join(components)}]")

    def _emit_assignment(self, name: str, cls: Any, nodes: Sequence[Node]) -> None:
        """Rebind the flat arrays of the operand `name` to `nodes`."""
        handles = [name]
        while issubclass(cls, Nested):
            handles = [component for handle in handles for component in _name_components(handle, cls)]
            cls = cls.value_type
        if handles:
            self.lines.append(f"if open_regions(): {'; '.join(f'record_assignment({x})' for x in handles)}")
        self.lines += [self._format_binding(x, cls, node) for x, node in zip(handles, nodes, strict=True)]
        self.lines.append(f"return {name}")


def _name_components(name: str, cls: Any) -> list[str]:
    return [f"{name}_{i}" for i in range(cls.descriptor.shape[0])]


def _flatten(nodes: Any) -> Iterator[Node]:
    if type(nodes) is Node:
        yield nodes
    else:
        for item in nodes:
            yield from _flatten(item)
