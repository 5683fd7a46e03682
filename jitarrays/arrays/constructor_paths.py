"""Fast paths for the constructors of nested JIT arrays."""

from __future__ import annotations

import math
from functools import partial
from itertools import batched
from typing import Any

from codegen.ir.dtypes import BOOL, DType
from codegen.ir.node import Node, constant
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import Algebra, Flat, Nested, class_of
from jitarrays.arrays.descriptor import DYNAMIC, Descriptor
from jitarrays.arrays.fast_paths import NUMBER_TYPES, Specialization
from jitarrays.arrays.inline_caches import Classes, DispatchTable
from jitarrays.tracing.objects import cache_by_class


def broadcast_nodes(cls: Any, nodes: Any) -> Any:
    """`nodes` as the nested lists of a `cls`. A single node is repeated, or is the real part."""
    if type(nodes) is list or issubclass(cls, Flat):
        return nodes
    if issubclass(cls, Algebra):
        return _fill_zeros(cls.unit(nodes), nodes.dtype)
    return [broadcast_nodes(cls.value_type, nodes) for _ in range(cls.jit_length)]


def _fill_zeros(items: Any, dtype: DType) -> Any:
    if type(items) is list:
        return [_fill_zeros(item, dtype) for item in items]
    return items if type(items) is Node else constant(dtype, 0)


def _is_convertible(source: Any, target: Descriptor) -> bool:
    """Whether a value of the class `source` becomes a `target` by a cast and `broadcast_nodes` alone."""
    if source in NUMBER_TYPES:
        return (source is bool) == (target.dtype is BOOL) and (source is not float or target.dtype.is_float)
    if not issubclass(source, (Flat, Nested)) or class_of(descriptor := source.descriptor) is not source:
        return False
    if descriptor.shape not in ((), target.shape):
        return False
    if not descriptor.is_jit:
        return _is_convertible(class_of(descriptor.with_shape(())), target)
    drops_gradient = descriptor.ad and descriptor.dtype.is_float and not target.ad
    return descriptor.backend == target.backend and not drops_gradient


def _find_constructor(cls: Any, classes: Classes) -> Specialization | None:
    descriptor = cls.descriptor
    if DYNAMIC in descriptor.shape or min(descriptor.shape) < 2 or len(descriptor.shape) > 2:
        return None
    if len(classes) == 1 and _is_convertible(classes[0], descriptor):
        formula: Any = partial(broadcast_nodes, cls)
    elif len(classes) == cls.jit_length and all(
        _is_convertible(x, cls.value_type.descriptor) for x in classes
    ):
        formula = partial(_broadcast_components, cls.value_type)
    elif len(descriptor.shape) == 2 and len(classes) == math.prod(descriptor.shape):
        if not all(_is_convertible(x, descriptor.with_shape(())) for x in classes):
            return None
        formula = partial(_split_rows, descriptor.shape[1])
    else:
        return None
    get_backend(descriptor.backend)
    return Specialization(formula, classes, descriptor.dtype, cls)


def _broadcast_components(cls: Any, *components: Any) -> list[Any]:
    return [broadcast_nodes(cls, nodes) for nodes in components]


def _split_rows(length: int, *elements: Node) -> list[list[Node]]:
    return list(map(list, batched(elements, length)))


def construct_from_elements(cls: Any, elements: tuple[Any, ...]) -> Any:
    """A `cls` with two static axes from its `elements`, row by row, or None if no fast path applies."""
    return get_constructor_table(cls)[tuple(map(type, elements))](*elements) if cls.jit_length > 1 else None


@cache_by_class
def get_constructor_table(cls: Any) -> DispatchTable:
    """The table for a nested JIT class. An implementation gives a new array, or None if it does not apply."""
    return DispatchTable(partial(_find_constructor, class_of(cls.descriptor)), lambda *values: None)
