"""Formulas that combine the elements of nested arrays, such as products. They run on bare nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from codegen.ir import node
from codegen.ir.dtypes import FLOAT32
from codegen.ir.node import Node
from codegen.ir.ops import FMA, cast
from codegen.transforms.composition import composite
from jitarrays.arrays.base import Flat, get_retyped_class
from jitarrays.arrays.construction import to_host_array
from jitarrays.arrays.eager import compute
from jitarrays.arrays.precision import is_low_precision
from jitarrays.arrays.selection import select_lanes, unwrap_selections

_node_of = attrgetter("node")


def get_components_as(cls: Any, value: Any) -> list[Any]:
    """The elements of `cls(value)`, for reading only."""
    return (value if type(value) is cls else cls(value)).components


def multiply_add(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` within a `apply_polynomial`."""
    return node.make_elementwise(FMA, a, b, c) if type(a) is Node else a * b + c


def sum_of_products(a: Sequence[Any], b: Sequence[Any]) -> Any:
    """The dot product within a `apply_polynomial`."""
    total = a[0] * b[0]
    for i in range(1, len(a)):
        total = multiply_add(a[i], b[i], total)
    return total


@composite("dot")
def dot_product(*factors: Any) -> Any:
    """The dot product of the first half of `factors` with the second."""
    half = len(factors) // 2
    return sum_of_products(factors[:half], factors[half:])


def apply_polynomial(formula: Callable[..., Sequence[Any]], cls: Any, parts: Sequence[Any]) -> Any:
    """The `cls` with the elements `formula(*parts)`, for parts that are of the class of those elements.

    The formula only adds, subtracts and multiplies, so it serves Python numbers and vectors as well as nodes.
    It runs in at least float32.
    """
    needs_widening = cls.descriptor.dtype.is_low_precision
    if issubclass(cls.value_type, Flat):
        return _trace_formula(partial(_apply_in_float32, formula) if needs_widening else formula, cls, parts)
    if needs_widening:
        parts = [get_retyped_class(part, FLOAT32)(part) if is_low_precision(part) else part for part in parts]
    return cls(formula(*parts))


def apply_to_parts(formula: Callable[..., Sequence[Node]], cls: Any, *operands: Any) -> Any:
    """The `cls` whose elements are `formula(the nodes of all operands' elements)`, in at least float32."""
    dtype = cls.descriptor.dtype
    parts = [component for operand in operands for component in get_components_as(cls, operand)]
    if dtype.is_low_precision:
        formula = partial(_apply_in_float32, formula)
    if cls.descriptor.is_jit:
        return _trace_formula(formula, cls, parts)
    values, dtypes = [to_host_array(part, dtype) for part in parts], [dtype] * len(parts)
    picks = [partial(lambda i, *nodes: formula(*nodes)[i], i) for i in range(cls.descriptor.shape[0])]
    return cls.of([compute(pick, values, dtypes).item() for pick in picks])


def _apply_in_float32(formula: Callable[..., Sequence[Node]], *nodes: Node) -> list[Node]:
    return [cast(result, nodes[0].dtype) for result in formula(*(cast(x, FLOAT32) for x in nodes))]


def _trace_formula(formula: Callable[..., Sequence[Node]], cls: Any, parts: Sequence[Flat]) -> Any:
    flat, mask = cls.value_type, None
    if not {flat}.issuperset(map(type, parts)):  # some are selections
        parts, mask = unwrap_selections(parts) or (parts, None)
    results = list(map(flat.of, formula(*map(_node_of, parts))))
    return cls.of(results if mask is None else [select_lanes(result, mask) for result in results])
