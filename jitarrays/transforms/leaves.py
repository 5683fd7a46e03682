"""Converting the leaves of a transform's arguments and results to JIT arrays."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import cache, partial
from typing import Any

import numpy as np

from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.node import SYMBOLIC
from codegen.ir.ops import broadcast
from jitarrays.arrays.backends import get_auto_variant
from jitarrays.arrays.base import ArrayBase, Nested, class_of
from jitarrays.arrays.containers import is_container, list_flat_arrays, map_arrays, map_children
from jitarrays.arrays.descriptor import TENSOR, VECTOR, Descriptor
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.lattice import get_complex_dtype
from jitarrays.arrays.promotion import category, from_numpy_dtype

_STATIC_TYPES = (type(None), str, bytes, Enum)  # they can hold no number to differentiate by


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A new tree with `function(leaf)` for each leaf. A nested array or a tensor is one leaf."""
    if is_container(tree):
        return map_children(lambda child: map_leaves(function, child), tree)
    return function(tree)


def convert_leaves(tree: Any, role: str, context: Any) -> Any:
    """`tree` with new JIT arrays for its arrays and floats, whose components have the width of their shape.

    Host values take the backend of the JIT arrays in `context`. Python floats also take their precision, and
    become tensors if `context` has any. `role` names the tree in errors.
    """

    def convert(leaf: Any) -> Any:
        if isinstance(leaf, ArrayBase) and leaf.descriptor.is_jit:
            return _broadcast_components(leaf)
        if isinstance(leaf, ArrayBase):
            return class_of(leaf.descriptor._replace(backend=get_default().backend, ad=True))(leaf)
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "fc":
            return class_of(get_default()._replace(kind=TENSOR, dtype=from_numpy_dtype(leaf.dtype)))(leaf)
        if category(type(leaf)) is float:
            return class_of(get_default())(leaf)
        if category(type(leaf)) is complex:
            return class_of(
                get_default()._replace(kind=TENSOR, dtype=get_complex_dtype(get_default().dtype))
            )(leaf)
        if _is_integral(leaf) or isinstance(leaf, _STATIC_TYPES):
            return leaf
        raise OperandError(
            f"Cannot differentiate with a '{get_type_name(type(leaf))}' in the {role}. Use arrays, numbers "
            "and ndarrays, in tuples, lists, dicts or dataclasses. Pass other arguments outside argnums, and "
            "return other results with has_aux."
        )

    get_default = cache(partial(describe_floats, context))
    return map_leaves(convert, tree)


def _is_integral(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.kind in "biu"
    return category(type(leaf)) in (bool, int)


def describe_floats(context: Any) -> Descriptor:
    """The class of a Python float among the leaves of `context`."""
    leaves: list[Any] = []
    map_leaves(leaves.append, context)
    arrays = [leaf.descriptor for leaf in leaves if isinstance(leaf, ArrayBase)]
    has_tensors = any(x.kind is TENSOR for x in arrays) or any(isinstance(x, np.ndarray) for x in leaves)
    flat = [array.descriptor for array in list_flat_arrays(context)]
    dtypes = {x.dtype for x in flat if x.dtype.is_float}
    backend = flat[0].backend if flat else get_auto_variant().replace("scalar", "llvm")
    dtype = FLOAT32 if dtypes and FLOAT64 not in dtypes else FLOAT64
    return Descriptor(backend, True, TENSOR if has_tensors else VECTOR, (), dtype)


def _broadcast_components(array: Any) -> Any:
    """A copy in which a component that is stored as one element has a derivative for each lane."""
    widths = {x.node.size for x in list_flat_arrays(array)} - {1} if isinstance(array, Nested) else set()

    def copy(component: Any) -> Any:
        node = component.node
        is_broadcast = len(widths) == 1 and node.size == 1 and not node.flags & SYMBOLIC
        return component.of(broadcast(node, *widths) if is_broadcast else node)

    return map_arrays(copy, array)
