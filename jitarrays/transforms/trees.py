"""The array leaves of the arguments and results of `vmap`, `scan` and custom rules, as nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from codegen.ir.dtypes import BOOL, INT32, UINT64
from codegen.ir.functions import make_placeholder
from codegen.ir.node import Node, common_size
from codegen.ir.ops import broadcast
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, get_retyped_class
from jitarrays.arrays.containers import (
    MAX_DEPTH,
    Structure,
    get_container_layout,
    is_container,
    list_flat_arrays,
    make_depth_error,
    map_arrays,
)
from jitarrays.arrays.descriptor import TENSOR, Descriptor
from jitarrays.arrays.lattice import get_complex_dtype
from jitarrays.arrays.promotion import category, from_numpy_dtype
from jitarrays.random.generator import Generator
from jitarrays.tensors.construction import as_tensor
from jitarrays.tensors.tensor import Tensor
from jitarrays.transforms.leaves import describe_floats


def flatten_leaves(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    """The leaves and the structure of `tree`. A nested array or a tensor is one leaf."""
    leaves: list[Any] = []
    tokens: list[Any] = []
    stack = [(tree, 0)]
    while stack:
        value, depth = stack.pop()
        if not is_container(value) or (is_leaf and is_leaf(value)):
            leaves.append(value)
            tokens.append(None)
            continue
        if depth > MAX_DEPTH:
            raise make_depth_error(tree)
        children, key = get_container_layout(type(value)).split(value)
        tokens.append((type(value), key, len(children)))
        stack += [(child, depth + 1) for child in reversed(children)]
    return leaves, Structure(tokens)


def is_jit_array(value: Any) -> bool:
    """Whether `value` is an array or a tensor of a JIT backend."""
    return isinstance(value, ArrayBase) and value.descriptor.is_jit


class LeafConverter:
    """Converts numbers, ndarrays and `scalar` arrays to JIT arrays like those in `context`."""

    def __init__(self, context: Any) -> None:
        self._context = context

    @cached_property
    def default(self) -> Descriptor:
        """The class of a Python float: a tensor, unless `context` has only flat and nested arrays."""
        default = describe_floats(self._context)
        return default if list_flat_arrays(self._context) else default._replace(kind=TENSOR)

    def convert(self, leaf: Any) -> Any:
        """`leaf` as a JIT array, or itself if it is no number and no array."""
        if is_jit_array(leaf):
            return leaf
        if isinstance(leaf, ArrayBase):
            return class_of(leaf.descriptor._replace(backend=self.default.backend, ad=True))(leaf)
        if isinstance(leaf, (np.ndarray, np.generic)):
            return class_of(self.default._replace(kind=TENSOR, dtype=from_numpy_dtype(leaf.dtype)))(leaf)
        if (number_type := category(type(leaf))) is None:
            return leaf
        if number_type is complex:
            return class_of(self.default._replace(kind=TENSOR, dtype=get_complex_dtype(self.default.dtype)))(
                leaf
            )
        dtype = {bool: BOOL, int: INT32}.get(number_type, self.default.dtype)
        return class_of(self.default._replace(dtype=dtype))(leaf)


def broadcast_generators(tree: Any, like: Any = None) -> Any:
    """`tree`, in which the seed and the counter of each random generator are arrays of one width.

    If both are numbers, they stay so unless there is an array class `like` that gives the backend.
    """
    leaves, structure = flatten_leaves(tree, lambda value: isinstance(value, Generator))
    if not any(isinstance(leaf, Generator) for leaf in leaves):
        return tree
    for i, leaf in enumerate(leaves):
        fields, layout = flatten_leaves(leaf) if isinstance(leaf, Generator) else ([], structure)
        arrays = list_flat_arrays(fields)
        if fields and (arrays or like):
            word = get_retyped_class(arrays[0] if arrays else like, UINT64)
            nodes = [word(x if isinstance(x, Flat) else x % 2**64).node for x in fields]
            size = common_size(nodes, "rng")
            leaves[i] = layout.rebuild(word.of(broadcast(node, size)) for node in nodes)
    return structure.rebuild(leaves)


def get_width(array: Any) -> int:
    """The number of elements in each flat part of a JIT array."""
    return array.size if isinstance(array, Tensor) else array.shape[-1]


def get_nodes(array: Any) -> list[Node]:
    """The node of each flat part of a JIT array, with the whole width."""
    if isinstance(array, Tensor):
        return array.parts()
    width = get_width(array)
    return [broadcast(part.node, width) for part in list_flat_arrays(array)]


def rebuild_array(like: Any, nodes: Iterator[Node], shape: Sequence[int] = ()) -> Any:
    """An array of the class of `like` that takes its parts from `nodes`. A tensor gets `shape`."""
    if isinstance(like, Tensor):
        return like.of([next(nodes) for _ in like.handles], tuple(shape))
    return map_arrays(lambda part: part.of(next(nodes)), like)


def make_parameters(array: Any, size: int) -> list[Node]:
    """A placeholder of `size` elements for each flat part of `array`."""
    return [make_placeholder(x.node.dtype, size, x.descriptor.ad) for x in list_flat_arrays(array)]


def get_stackable(array: Any) -> Any:
    """`array` in the form that can gain an axis: as a tensor, unless it has one lane and can gain lanes."""
    return as_tensor(array) if isinstance(array, (Flat, Nested)) and get_width(array) != 1 else array


def rebuild_stacked(like: Any, nodes: Iterator[Node], length: int) -> Any:
    """`length` values like the result of `get_stackable`, along a new first axis or along the lanes."""
    return rebuild_array(like, nodes, (length, *like.shape))


def copy_arrays(tree: Any) -> Any:
    """`tree` with new handles to the same nodes."""
    return map_arrays(lambda part: part.of(part.node), tree)


def list_nodes(leaves: Sequence[Any]) -> list[Node]:
    """The nodes of all JIT arrays among `leaves`."""
    return [node for leaf in leaves if is_jit_array(leaf) for node in get_nodes(leaf)]
