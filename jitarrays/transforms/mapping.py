"""`vmap`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

from codegen.ir.functions import copy_placeholder, find_dependents
from codegen.ir.node import TRACKED, Node
from codegen.ir.ops import detach
from codegen.transforms.batching import batch_graph
from jitarrays.arrays.containers import get_container_layout, is_container, zip_children
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category
from jitarrays.control.functions import trace_function
from jitarrays.tensors.arranging import moveaxis
from jitarrays.tensors.tensor import Tensor
from jitarrays.transforms.trees import (
    LeafConverter,
    broadcast_generators,
    copy_arrays,
    flatten_leaves,
    get_nodes,
    get_stackable,
    is_jit_array,
    list_nodes,
    rebuild_array,
    rebuild_stacked,
)


def vmap(
    function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0, *, axis_size: int | None = None
) -> Callable[..., Any]:
    """`function` over a batch of examples. It is traced once, for one example.

    `in_axes` gives the batch axis of each argument, or None for one that all examples share; `out_axes`
    gives that of each result. Either is one axis for all leaves, or a container of them. Keyword arguments
    are mapped along axis 0. Flat and nested arrays are mapped along their lanes.
    """
    if not callable(function):
        raise OperandError(f"vmap(): expected a function, not {get_type_name(type(function))}.")

    @wraps(function)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        return _map_call(function, in_axes, out_axes, axis_size, args, kwargs)

    return mapped


def _map_call(function: Any, in_axes: Any, out_axes: Any, batch_size: Any, args: Any, kwargs: Any) -> Any:
    converter = LeafConverter((args, kwargs))
    if isinstance(in_axes, (tuple, list)) and len(in_axes) != len(args):
        raise OperandError(
            f"vmap(): in_axes has {len(in_axes)} item(s), but there are {len(args)} positional arguments."
        )
    leaves: list[Any] = []
    axes: list[Any] = []
    trees = _split_axes(in_axes, args, "args", leaves, axes), _split_axes(0, kwargs, "kwargs", leaves, axes)
    size_source = f"axis_size is {batch_size}"
    arguments: dict[Node, Node] = {}
    examples = []
    for (leaf, path), axis in zip(leaves, axes, strict=True):
        if axis is None or leaf is None:
            examples.append(leaf)
            continue
        if category(type(leaf)):
            raise OperandError(
                f"vmap(): {path} is a number, which has no axis {axis}. Its in_axes must be None."
            )
        array = copy_arrays(converter.convert(leaf))  # detached, if its gradient is suspended
        length, array = _move_batch_axis(array, axis, path)
        description = f"{path} has shape {leaf.shape} and is mapped along axis {axis}"
        if batch_size is None:
            batch_size, size_source = length, description
        elif length != batch_size:
            raise OperandError(f"vmap(): the mapped axes differ in length: {size_source}, but {description}.")
        shape = array.shape[1:] if isinstance(array, Tensor) else ()
        parameters = []
        for node in get_nodes(array):
            parameters.append(parameter := copy_placeholder(node))
            parameter.size, arguments[parameter] = math.prod(shape), node
        examples.append(rebuild_array(array, iter(parameters), shape))
    if batch_size is None:
        raise OperandError("vmap(): no argument is mapped. Give an axis in in_axes, or pass axis_size.")

    def trace() -> Any:
        remaining = iter(
            [x if axis is None else copy_arrays(x) for x, axis in zip(examples, axes, strict=True)]
        )
        return copy_arrays(function(*trees[0](remaining), **trees[1](remaining)))

    result = trace_function(trace, list(arguments), "vmap")
    return _stack_results(result, out_axes, arguments, batch_size, converter)


def _stack_results(
    result: Any, out_axes: Any, arguments: dict[Node, Node], batch_size: int, converter: LeafConverter
) -> Any:
    leaves: list[Any] = []
    axes: list[Any] = []
    rebuild = _split_axes(out_axes, result, "result", leaves, axes)
    examples = []
    for (leaf, path), axis in zip(leaves, axes, strict=True):
        if axis is None:
            nodes = list_nodes(flatten_leaves(leaf)[0])
            if arguments.keys() & nodes or find_dependents(nodes, arguments):
                raise OperandError(f"vmap(): {path} differs between examples, but its out_axes is None.")
        examples.append(None if axis is None else get_stackable(converter.convert(leaf)))
    roots = list_nodes(examples)
    pairs = zip(roots, batch_graph(roots, arguments, batch_size), strict=True)
    values = iter([value if root.flags & TRACKED else detach(value) for root, value in pairs])
    results = []
    for (leaf, path), axis, example in zip(leaves, axes, examples, strict=True):
        if is_jit_array(example):
            leaf = rebuild_stacked(example, values, batch_size)
            _validate_axis(leaf, axis, path)
            leaf = moveaxis(leaf, 0, axis) if isinstance(leaf, Tensor) and axis else leaf
        results.append(leaf)
    return rebuild(iter(results))


def _split_axes(
    axes: Any, tree: Any, path: str, leaves: list[Any], leaf_axes: list[Any]
) -> Callable[[Any], Any]:
    """Append each leaf of `tree` with its path, and its axis. Return what rebuilds it from an iterator.

    A subtree whose axis is None is one leaf.
    """
    if is_container(axes):
        if not is_container(tree):
            raise OperandError(f"vmap(): the axes of {path} are {axes!r}, but it is no container.")
        try:
            pairs, join = zip_children(tree, axes)
        except OperandError:
            raise OperandError(f"vmap(): the axes {axes!r} do not match the structure of {path}.") from None
        layout = get_container_layout(type(tree))
        key = layout.split(tree)[1]
        builders = [
            _split_axes(axis, child, path + layout.step(key, i), leaves, leaf_axes)
            for i, (child, axis) in enumerate(pairs)
        ]
        return lambda remaining: join([build(remaining) for build in builders])
    if axes is None:
        leaves.append((tree, path))
        leaf_axes.append(None)
        return next
    if isinstance(axes, bool) or not hasattr(axes, "__index__"):
        raise OperandError(f"vmap(): the axis of {path} must be an integer or None, not {axes!r}.")
    found, structure = flatten_leaves(broadcast_generators(tree))
    leaves += zip(found, structure.paths(path), strict=True)
    leaf_axes += [operator.index(axes)] * len(found)
    return lambda remaining: structure.rebuild([next(remaining) for _ in found])


def _validate_axis(array: Any, axis: int, path: str) -> None:
    if not isinstance(array, Tensor):
        if axis not in (0, -1, array.ndim - 1):
            raise OperandError(
                f"vmap(): {path} is a {get_type_name(type(array))} of shape {array.shape}, which is mapped "
                f"along its lanes (axis 0 or -1), not along axis {axis}. Use a tensor."
            )
    elif not -array.ndim <= axis < array.ndim:
        raise OperandError(f"vmap(): {path} has shape {array.shape}, so it has no axis {axis}.")


def _move_batch_axis(array: Any, axis: int, path: str) -> tuple[int, Any]:
    """The length of the batch, and `array` with that axis first."""
    if not is_jit_array(array):
        raise OperandError(f"vmap(): {path} is a {get_type_name(type(array))}, so its in_axes must be None.")
    _validate_axis(array, axis, path)
    if isinstance(array, Tensor):
        return array.shape[axis], moveaxis(array, axis, 0) if axis else array
    return array.shape[-1], array
