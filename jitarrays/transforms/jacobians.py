"""Jacobians and Hessians: one pass of differentiation, batched over the unit vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from codegen.ir import memory
from codegen.ir.dtypes import UINT32
from codegen.ir.functions import PlaceholderError, make_placeholder
from codegen.ir.node import MAX_SIZE, TRACKED, Node, constant, index, scalar
from codegen.ir.ops import EQ, broadcast, cast, detach
from codegen.transforms.array_loops import Slices, assemble, concatenate, make_array_loop
from codegen.transforms.batching import batch_graph
from codegen.transforms.batching.contractions import find_batched_nodes
from codegen.transforms.edges import MissingRule
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.autodiff.gradients import can_track
from jitarrays.tracing import isolation
from jitarrays.transforms.derivatives import ArgumentIndices, Function, grad, linearize_arguments
from jitarrays.transforms.leaves import map_leaves
from jitarrays.transforms.linearization import Linearization

_MAX_BATCH_ELEMENTS = 1 << 24  # in one intermediate array; more passes than fit run as a loop over batches

# The matrix of derivatives, by the ids of a flat result and a flat argument.
Blocks = dict[tuple[int, int], Node]


def jacobian(function: Function, argnums: ArgumentIndices = 0, has_aux: bool = False) -> Function:
    """All first derivatives: for each array of the result and of the arguments, a tensor of both shapes.

    With `has_aux`, `function` returns `(result, aux)`, and the new function `(derivatives, aux)`.
    """

    @wraps(function)
    def differentiate(*args: Any, **kwargs: Any) -> Any:
        call = linearize_arguments(function, argnums, has_aux, args, kwargs)
        blocks = _compute_blocks(call)
        inputs = call.inputs[0] if isinstance(argnums, int) else call.inputs
        derivatives = _map_jit_arrays(
            lambda y: _map_jit_arrays(lambda x: _assemble_tensor(y, x, blocks), inputs), call.result
        )
        return (derivatives, call.export(call.aux)) if has_aux else derivatives

    return differentiate


def hessian(function: Function, argnums: ArgumentIndices = 0, has_aux: bool = False) -> Function:
    """All second derivatives: the `jacobian` of the `grad`."""
    return jacobian(grad(function, argnums, has_aux), argnums, has_aux)


def _map_jit_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, ArrayBase) else None, tree)


def _compute_blocks(call: Linearization) -> Blocks:
    """Use the mode with fewer passes, or the other if a custom rule lacks that one."""
    inputs, outputs = (
        [x for x in list_flat_arrays(tree) if can_track(x)] for tree in (call.inputs, call.result)
    )
    columns, rows = (sum(x.node.size for x in side) for side in (inputs, outputs))
    if rows * columns > MAX_SIZE:
        raise OperandError(
            f"A Jacobian of {rows} by {columns} elements is too large for an array. Use jvp() or vjp() for "
            "its products with vectors."
        )
    with suppress(MissingRule):
        return _run_passes(call, inputs, outputs, columns <= rows)
    return _run_passes(call, inputs, outputs, columns > rows)


def _run_passes(call: Linearization, inputs: list[Flat], outputs: list[Flat], is_forward: bool) -> Blocks:
    def differentiate(seeded: Node, element_index: Node) -> list[Node]:
        seeds = [(seeded, cast(EQ(index(seeded.size), element_index), seeded.dtype))]
        with isolation.isolated():  # a cached derivative would only be inlined again
            tree = call.push_forward(seeds) if is_forward else call.pull_back(seeds)
        return [
            broadcast(x.node, own.node.size) for x, own in zip(list_flat_arrays(tree), others, strict=True)
        ]

    blocks: Blocks = {}
    others = list_flat_arrays(call.result if is_forward else call.inputs)
    for array in inputs if is_forward else outputs:
        count = array.node.size
        if not count:
            continue
        for other, matrix in zip(others, _map_passes(partial(differentiate, array.node), count), strict=True):
            if is_forward:
                size = other.node.size
                blocks[id(other), id(array)] = memory.view(matrix, (size, count), (1, size))
            else:
                blocks[id(array), id(other)] = matrix
    return blocks


def _map_passes(differentiate: Callable[[Node], list[Node]], count: int) -> Sequence[Node]:
    """Each result of `differentiate(k)`, end to end for all k below `count`."""
    if count == 1:
        return differentiate(constant(UINT32, 0))
    element_index = make_placeholder(UINT32, 1)
    try:
        roots = differentiate(element_index)
    except PlaceholderError:  # a custom rule evaluates its derivatives
        passes = [differentiate(scalar(UINT32, k)) for k in range(count)]
        return list(map(concatenate, zip(*passes, strict=True)))
    largest = max((node.size for node in find_batched_nodes(roots, {element_index})), default=1)
    batch_size = max(_MAX_BATCH_ELEMENTS // max(largest, 1), 1)
    if count <= batch_size:
        results = batch_graph(roots, {element_index: index(count)}, count)
    else:
        indices, batch_count = make_placeholder(UINT32, batch_size), -(-count // batch_size)
        batches = batch_graph(roots, {element_index: indices}, batch_size)
        stacked = make_array_loop(
            [], [Slices(indices, index(batch_count * batch_size))], batches, batch_count
        )
        results = [memory.view(x, (count * root.size,), (1,)) for x, root in zip(stacked, roots, strict=True)]
    return [x if root.flags & TRACKED else detach(x) for x, root in zip(results, roots, strict=True)]


def _assemble_tensor(y: Any, x: Any, blocks: Blocks) -> Any:
    """The tensor of the derivatives of the array `y` by the array `x`."""
    if not (y.descriptor.dtype.is_float and x.descriptor.dtype.is_float):
        raise OperandError("A Jacobian needs real float arrays. Pass other arguments outside argnums.")
    ys, xs = list_flat_arrays(y), list_flat_arrays(x)
    height, width = (max(part.node.size for part in parts) for parts in (ys, xs))
    if any(part.node.size != width for part in xs):
        raise OperandError(
            f"The elements of a {get_type_name(type(x))} argument must all have the same size."
        )
    dtype, stride = y.descriptor.dtype, len(xs) * width
    parts, indices = [], []
    for i, row in enumerate(ys):
        for j, column in enumerate(xs):
            block = blocks.get((id(row), id(column)))
            row_stride = width if row.node.size == height else 0
            parts.append(
                memory.view(cast(block, dtype), (height, width), (row_stride, 1))
                if block
                else constant(dtype, 0)
            )
            indices.append(memory.strided((height, width), (stride, 1), i * height * stride + j * width))
    size = len(ys) * height * stride
    matrix = broadcast(parts[0], size) if len(parts) == 1 else assemble(parts, indices, size)
    flat = y.descriptor._replace(ad=True).with_shape(())
    return class_of(flat._replace(kind=TENSOR))(class_of(flat).of(matrix), (*y.shape, *x.shape))
