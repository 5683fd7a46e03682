"""`scan` and `checkpoint`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any

from codegen.ir.functions import find_dependents
from codegen.ir.memory import SymbolicError
from codegen.ir.node import is_literal
from codegen.ir.ops import broadcast
from codegen.transforms.array_loops import Carry, Slices, make_array_loop, make_checkpointed_loop
from jitarrays.arrays.base import class_of
from jitarrays.arrays.containers import Structure, list_flat_arrays, map_arrays
from jitarrays.arrays.descriptor import VECTOR
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category
from jitarrays.control.effects import start_monitor
from jitarrays.control.functions import trace_function
from jitarrays.operations.creation import full
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing import regions
from jitarrays.transforms.trees import (
    LeafConverter,
    broadcast_generators,
    copy_arrays,
    flatten_leaves,
    get_nodes,
    get_stackable,
    get_width,
    is_jit_array,
    list_nodes,
    make_parameters,
    rebuild_array,
    rebuild_stacked,
)

_MAX_TRACES = 20


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> tuple[Any, Any]:
    """Repeat `carry, y = function(carry, x)` for each `x` along axis 0 of `xs`; give the carry and all `y`.

    `function` is traced once. Without `xs`, give `length`. With `reverse`, the loop starts at the last `x`,
    and each `y` stays at the index of its `x`. `unroll` has no effect.
    """
    init, xs = copy_arrays((init, xs))  # which detaches those whose gradients are suspended
    converter = LeafConverter((init, xs))
    x_leaves, x_structure = flatten_leaves(xs)
    length = _get_length(x_leaves, x_structure, length, converter)
    x_leaves = list(map(converter.convert, x_leaves))
    slices: list[Slices] = []
    for i, leaf in enumerate(x_leaves):
        if leaf is not None:
            shape = leaf.shape[1:] if isinstance(leaf, Tensor) else ()
            parameters = make_parameters(leaf, math.prod(shape))
            slices += map(Slices, parameters, get_nodes(leaf))
            x_leaves[i] = rebuild_array(leaf, iter(parameters), shape)

    flat_class = class_of(converter.default._replace(kind=VECTOR))
    given, structure = flatten_leaves(broadcast_generators(init, flat_class))
    initial = list(map(converter.convert, given))
    monitor = start_monitor((function,), ())
    for _ in range(_MAX_TRACES):
        groups = [make_parameters(x, get_width(x)) if is_jit_array(x) else [] for x in initial]
        carry = [
            rebuild_array(x, iter(nodes), x.shape) if nodes else x
            for x, nodes in zip(initial, groups, strict=True)
        ]
        parameters = [node for nodes in groups for node in nodes]
        run = partial(_run_body, function, structure.rebuild(carry), x_structure.rebuild(x_leaves))
        try:
            next_carry, ys = trace_function(
                run, parameters + [x.parameter for x in slices], "scan", is_repeated=True
            )
        except SymbolicError:
            if monitor:  # a captured generator has advanced, and may hold placeholders
                monitor.heap.restore()
            raise
        if monitor:
            monitor.check(is_loop=True)
        next_leaves = _match_structure(structure, next_carry)
        columns = zip(given, initial, next_leaves, structure.paths("carry"), strict=True)
        matched = [_match_leaf(*column) for column in columns]
        if all(new is old for (new, _), old in zip(matched, initial, strict=True)):
            break
        initial = [new for new, _ in matched]
    else:
        raise OperandError(
            "scan(): the types of the carry do not settle. Start with arrays instead of numbers."
        )

    y_leaves, y_structure = flatten_leaves(ys)
    y_leaves = [get_stackable(converter.convert(leaf)) for leaf in y_leaves]
    carries = list(map(Carry, parameters, list_nodes(initial), list_nodes([new for _, new in matched])))
    nodes = iter(make_checkpointed_loop(carries, slices, list_nodes(y_leaves), length, reverse))
    last = [rebuild_array(x, nodes, x.shape) if is_jit_array(x) else x for x in initial]
    stacked = [rebuild_stacked(y, nodes, length) if is_jit_array(y) else y for y in y_leaves]
    return structure.rebuild(last), y_structure.rebuild(stacked)


def _get_length(leaves: Sequence[Any], structure: Structure, length: Any, converter: LeafConverter) -> int:
    source = f"length is {length}"
    if length is not None and (not hasattr(length, "__index__") or operator.index(length) < 0):
        raise OperandError(f"scan(): length must be an integer of at least 0, not {length!r}.")
    for leaf, path in zip(leaves, structure.paths("xs"), strict=True):
        if leaf is None:
            continue
        if not (shape := getattr(leaf, "shape", ())):
            raise OperandError(f"scan(): {path} is a {get_type_name(type(leaf))} with no axis to scan over.")
        is_nested = hasattr(leaf, "elements") and is_jit_array(leaf)
        own_length, description = shape[-1 if is_nested else 0], f"{path} has shape {shape}"
        if length is None:
            length, source = own_length, description
        elif own_length != length:
            raise OperandError(f"scan(): the lengths differ: {source}, but {description}.")
    if length is None:
        raise OperandError("scan(): pass xs, or a length.")
    return operator.index(length)


def _run_body(function: Callable[[Any, Any], Any], carry: Any, x: Any) -> Any:
    result = function(copy_arrays(carry), copy_arrays(x))
    if not (isinstance(result, (tuple, list)) and len(result) == 2):
        raise OperandError(
            f"scan(): the function must return a pair (carry, y), not {get_type_name(type(result))}."
        )
    return copy_arrays(result)


def _match_structure(structure: Structure, tree: Any) -> list[Any]:
    """The leaves of `tree` in the order of `structure`. The keys of a dict may come in another order."""
    leaves, own = flatten_leaves(tree)
    paths, own_paths = structure.paths("carry"), own.paths("carry")
    if sorted(paths) != sorted(own_paths):
        raise OperandError(
            f"scan(): the carry enters the function with the leaves {paths}, but leaves it with {own_paths}."
        )
    return leaves if paths == own_paths else [leaves[own_paths.index(path)] for path in paths]


def _describe_leaf(leaf: Any) -> str:
    return f"a {get_type_name(type(leaf))} of shape {leaf.shape}" if is_jit_array(leaf) else repr(leaf)


def _match_leaf(given: Any, initial: Any, result: Any, path: str) -> tuple[Any, Any]:
    """The initial and the next value of a leaf of the carry. A new initial value asks for another trace."""
    if is_jit_array(initial) and category(type(result)):
        if category(type(given)) and category(type(result)) is float and initial.dtype.kind in "biu":
            return LeafConverter(initial).convert(float(given)), result
        return initial, full(type(initial), result, initial.shape)
    if is_jit_array(initial) and is_jit_array(result):
        before, after = initial.descriptor, result.descriptor
        if category(type(given)) and (before.kind, initial.dtype, initial.shape) != (
            after.kind,
            result.dtype,
            result.shape,
        ):
            if result.dtype.kind in "fc" or initial.dtype.kind not in "fc":  # a number adapts to the function
                return full(type(result), given, result.shape), result
        elif before._replace(ad=after.ad) == after:
            if initial.shape == result.shape:
                return type(result)(initial) if after.ad > before.ad else initial, result
            if not isinstance(initial, Tensor) and initial.shape[:-1] == result.shape[:-1]:  # lanes broadcast
                if get_width(result) == 1:
                    return initial, result
                if get_width(initial) == 1:
                    width = get_width(result)
                    return rebuild_array(initial, (broadcast(x, width) for x in get_nodes(initial))), result
    elif (
        not is_jit_array(initial)
        and type(result) is type(initial)
        and (result is initial or result == initial)
    ):
        return initial, result
    raise OperandError(
        f"scan(): {path} enters the function as {_describe_leaf(initial)}, but leaves it as "
        f"{_describe_leaf(result)}. The carry must keep its shapes and dtypes: convert it in the function, "
        "or start with the other type."
    )


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, whose intermediate values reverse mode computes again rather than keeping them."""

    @wraps(function)
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        arguments = {x.node: None for x in list_flat_arrays((args, kwargs)) if not is_literal(x.node)}
        result = function(*args, **kwargs)
        # Reverse mode recomputes the body of any loop.
        if any(region.bit or region.temporaries is not None for region in regions.open_regions()):
            return result
        dependents = find_dependents([array.node for array in list_flat_arrays(result)], arguments)
        roots = list(
            {x.node: None for x in list_flat_arrays(result) if x.node in dependents and x.node.flags}
        )
        if not roots:
            return result
        nodes = dict(
            zip(roots, make_array_loop([], [Slices(x, x) for x in arguments], roots, 1), strict=True)
        )
        return map_arrays(lambda array: array.of(nodes.get(array.node, array.node)), result)

    return checkpointed
