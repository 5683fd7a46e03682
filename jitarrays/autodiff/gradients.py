"""Tracking arrays, and reading and setting their gradients.

A node's gradient has two parts: its `gradient_seed`, set by the user, and what traversals left in its slot.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from itertools import compress, count, repeat
from typing import Any

import numpy as np

from codegen.ir import memory, ops
from codegen.ir.node import SYMBOLIC, TRACKED, Node, constant
from codegen.ir.ops import ADD, VARIABLE, broadcast, cast
from codegen.runtime.locks import graph_lock
from codegen.transforms.edges import NotDifferentiable
from jitarrays.arrays.base import ArrayBase, Flat, class_of, extends, get_untracked_class
from jitarrays.arrays.construction import make_flat_node
from jitarrays.arrays.containers import flatten, is_container, list_flat_arrays, map_arrays, zip_children
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.operators import where
from jitarrays.arrays.promotion import category
from jitarrays.arrays.retention import collect_if_memory_grew
from jitarrays.tracing import isolation, regions, tape
from jitarrays.tracing.variables import create_variable


def can_track(array: Flat) -> bool:
    """Whether `array` is of an AD class and holds floats."""
    return array.descriptor.ad and array.descriptor.dtype.is_float


def list_tracked_nodes(tree: Any) -> list[Node]:
    """The nodes of those arrays in `tree` that gradients flow through."""
    return [array.node for array in list_flat_arrays(tree) if array.node.flags & TRACKED]


def get_seed(node: Node) -> Node | None:
    """The part of the gradient that the user set."""
    return getattr(node, "gradient_seed", None)


def find_seeded_indices(nodes: Iterable[Node]) -> Iterator[int]:
    """The indices of those of `nodes` that have a seed."""
    return compress(count(), map(hasattr, nodes, repeat("gradient_seed")))


def get_gradient(node: Node) -> Node | None:
    """The whole gradient."""
    seed, slot = get_seed(node), tape.get_gradient_slot(node)
    left = slot.gradient if slot else None
    return seed + left if seed and left else seed or left


def clear_gradient(node: Node) -> None:
    """Make the gradient 0."""
    if get_seed(node):
        del node.gradient_seed
    if slot := tape.get_gradient_slot(node):
        slot.gradient = None


def store_gradients(gradients: Mapping[Node, Node]) -> None:
    """Add to the gradients of those of the nodes that an array still holds."""
    isolation.note_gradients(gradients)
    slots = {node: tape.get_gradient_slot(node) for node in gradients}
    without_slot = {node for node, slot in slots.items() if slot is None and node.op is not VARIABLE}
    for handle in tape.list_tracked_arrays() if without_slot else ():
        if handle.node in without_slot:
            handle.gradient_slot = slots[handle.node] = slots[handle.node] or tape.GradientSlot(handle.node)
    with graph_lock:  # threads may add to one gradient
        for node, slot in slots.items():
            if slot:
                slot.gradient = slot.gradient + gradients[node] if slot.gradient else gradients[node]
    collect_if_memory_grew()


def track(array: Flat) -> None:
    """Make `array` hold a new variable, which keeps its gradient."""
    value, active = array.node, regions.get_active_mask()
    if regions.is_same_in_each_step(value) and len({value.size, active.size} - {1}) <= 1:
        value = ops.SELECT(active, value, 0)  # each step has its own, even if they all have one value
    variable = create_variable(value)
    variable.buffer = value.buffer
    if hasattr(array.node, "label"):
        variable.label = array.node.label
    slot = tape.GradientSlot(variable)
    array.rebind(variable)
    array.gradient_slot = slot


def enable_grad(*trees: Any) -> None:
    """Track the float arrays of AD classes in `trees`, so that `backward` leaves their gradients."""
    for array in list_flat_arrays(trees):
        node = array.node
        if not can_track(array) or (node.op is VARIABLE and node.flags & TRACKED):
            continue
        if node.flags & TRACKED and not regions.is_symbolic():
            array.gradient_slot = tape.get_gradient_slot(node) or tape.GradientSlot(node)
            array.gradient_slot.collects = True
        else:
            track(array)


def is_collecting(node: Node) -> bool:
    """Whether `enable_grad` has asked for the gradient of `node`."""
    return node.op is VARIABLE or bool((slot := tape.get_gradient_slot(node)) and slot.collects)


def disable_grad(*trees: Any) -> None:
    """Stop tracking the arrays in `trees`."""
    for array in list_flat_arrays(trees):
        array.node, array.gradient_slot = ops.detach(array.node), None


def set_grad_enabled(tree: Any, value: bool, /) -> None:
    """`enable_grad` or `disable_grad`, as `value` says."""
    (enable_grad if value else disable_grad)(tree)


def grad_enabled(*trees: Any) -> bool:
    """Whether any array in `trees` tracks gradients."""
    return any(tape.is_enabled(array.node) for array in list_flat_arrays(trees))


def _wrap_like(array: Flat, node: Node, preserve_type: bool) -> Flat:
    return (class_of(array.descriptor) if preserve_type else get_untracked_class(array)).of(node)


def detach[Tree](arg: Tree, preserve_type: bool = True) -> Tree:
    """The same values, through which no gradient flows. Without `preserve_type`, in the plain classes."""
    return map_arrays(lambda array: _wrap_like(array, ops.detach(array.node), preserve_type), arg)


def zero_host_leaf(leaf: Any) -> Any:
    """The gradient of a leaf that is no JIT array: zero for a number or an ndarray, else the leaf itself."""
    if isinstance(leaf, np.ndarray):
        return np.zeros_like(leaf)
    return leaf.__class__(0) if category(type(leaf)) and not isinstance(leaf, Enum) else leaf


def grad[Tree](arg: Tree, preserve_type: bool = True) -> Tree:
    """The gradients of the arrays in `arg`, with zeros where there are none."""

    def of(leaf: Any) -> Any:
        if not isinstance(leaf, Flat):
            return zero_host_leaf(leaf)
        node = leaf.node
        if loop and node in loop.awaited:
            raise NotDifferentiable(
                "The gradient of an outside array arrives only when the symbolic loop ends. Read it after "
                "the loop, or differentiate by a copy made in the body with detach() and enable_grad()."
            )
        gradient = get_gradient(node) if node.flags & TRACKED else None
        return _wrap_like(leaf, gradient or constant(node.dtype, 0, node.size), preserve_type)

    loop = regions.get_outermost_loop()
    if isinstance(arg, Flat):
        return of(arg)
    leaves, structure = flatten(arg)
    if (
        leaves
        and leaves[0] is arg
        and arg is not None
        and not (category(type(arg)) or isinstance(arg, np.ndarray))
    ):
        raise OperandError(
            f"grad(): a '{get_type_name(type(arg))}' is neither an array nor a container of arrays."
        )
    return structure.rebuild(map(of, leaves))


def pair_arrays(target: Any, source: Any) -> Iterator[tuple[Flat, Node]]:
    """Each flat array of `target` with its counterpart in `source`, which broadcasts."""
    if isinstance(target, Flat):
        yield target, make_flat_node(target, source)
    elif isinstance(target, ArrayBase):
        if target.descriptor.kind is TENSOR and isinstance(source, Flat):
            source = [source]
        elif target.descriptor.kind is TENSOR:
            source = _fit_shape(target, source)
        else:
            source = type(target)(source)
        own, others = list_flat_arrays(target), flatten(source)[0]
        if len(own) % len(others):
            raise OperandError(
                f"Expected {len(own)} elements, as in the {get_type_name(type(target))}, not {len(others)}."
            )
        for i, array in enumerate(own):
            yield from pair_arrays(array, others[i * len(others) // len(own)])
    elif is_container(target):
        if not is_container(source):
            yield from (pair for array in list_flat_arrays(target) for pair in pair_arrays(array, source))
        else:
            yield from (
                pair for children in zip_children(target, source)[0] for pair in pair_arrays(*children)
            )


def _fit_shape(tensor: Any, source: Any) -> Any:
    source = type(tensor)(source)
    if source.shape == tensor.shape:
        return source
    if source.size == 1:
        return source.reshaped(())
    raise OperandError(f"Expected a tensor of shape {tensor.shape}, not {source.shape}.")


def fit_gradient(gradient: Node, node: Node) -> Node:
    """`gradient` with the size of `node`: broadcast, or summed if `node` has one element."""
    # A body's own value is not symbolic if it is the same in each step.
    may_be_of_body = gradient.flags & SYMBOLIC and node.op is not VARIABLE and regions.is_symbolic()
    if node.flags & SYMBOLIC or may_be_of_body:
        return gradient
    memory.require_concrete(gradient, "set the gradient of an outside array to")
    if node.size == 1:
        return memory.reduce(ADD, gradient)
    if gradient.size not in (1, node.size):
        raise OperandError(f"An array of size {node.size} cannot have a gradient of size {gradient.size}.")
    return broadcast(gradient, node.size)


def _would_add_for_each_trace(node: Node) -> bool:
    return node.op is VARIABLE and regions.is_same_in_each_step(node) and node not in isolation.get_boundary()


def _seed(target: Any, source: Any, accumulate: bool) -> None:
    pairs = [(array.node, node) for array, node in pair_arrays(target, source) if array.node.flags & TRACKED]
    if accumulate and any(_would_add_for_each_trace(node) for node, _ in pairs):
        raise NotDifferentiable(
            "accum_grad() cannot add to an outside array from a symbolic loop. backward(x * gradient) can."
        )
    seeds = [(node, ops.detach(fit_gradient(seed, node))) for node, seed in pairs]
    isolation.note_gradients(node for node, _ in seeds)
    for node, _ in () if accumulate else seeds:  # first, as a node that occurs twice gets the sum
        clear_gradient(node)
    for node, seed in seeds:
        earlier = get_seed(node)
        node.gradient_seed = earlier + seed if earlier else seed


@operation
def set_grad(target: Any, source: Any) -> None:
    """Set the gradients of the tracked arrays in `target`. `source` broadcasts."""
    _seed(target, source, accumulate=False)


@operation
def accum_grad(target: Any, source: Any) -> None:
    """Add to the gradients of the tracked arrays in `target`."""
    _seed(target, source, accumulate=True)


def clear_grad(tree: Any, /) -> None:
    """Set the gradients of the arrays in `tree` to 0."""
    for array in list_flat_arrays(tree):
        clear_gradient(array.node)


@operation
def replace_grad(value: Any, gradient: Any, /) -> Any:
    """The values of `value`, with the derivatives of `gradient`."""
    if is_container(value):
        children, join = zip_children(value, gradient)
        return join([replace_grad(*pair) for pair in children])
    if not isinstance(value, ArrayBase) and not isinstance(gradient, ArrayBase):
        return value
    result = value + gradient  # for its class and shape
    sources = zip(pair_arrays(result, value), pair_arrays(result, gradient), strict=True)
    nodes = [array.of(ops.reroute(own, cast(other, own.dtype))) for (array, own), (_, other) in sources]
    return flatten(result)[1].rebuild(nodes) if nodes else value


@operation
def relative_grad(x: Any) -> Any:
    """Ones, with the derivatives of `x` divided by `x`, or with none where it is 0."""
    if not isinstance(x, ArrayBase):
        return type(x)(1)
    return map_arrays(lambda a: replace_grad(1, a * where(a != 0, 1 / detach(a), 0)), x)


def _open_scope(enabled: bool, trees: tuple[Any, ...], when: bool) -> AbstractContextManager[None]:
    return tape.set_tracking(enabled, list_tracked_nodes(trees) if trees else None) if when else nullcontext()


def suspend_grad(*trees: Any, when: bool = True) -> AbstractContextManager[None]:
    """A `with` block in which operations ignore the gradients of the arrays in `trees`, or of all arrays."""
    return _open_scope(False, trees, when)


def resume_grad(*trees: Any, when: bool = True) -> AbstractContextManager[None]:
    """A `with` block that undoes `suspend_grad` for the arrays in `trees`, or for all arrays."""
    return _open_scope(True, trees, when)


def isolate_grad(when: bool = True) -> AbstractContextManager[None]:
    """A `with` block in which forward mode does not use up the gradients that were set before it."""
    return isolation.isolated() if when else nullcontext()


@extends(ArrayBase)
class _Gradient:
    @property
    def grad(self) -> Any:
        """The gradient, as `grad` and `set_grad` see it."""
        return grad(self)

    @grad.setter
    def grad(self, value: Any) -> None:
        set_grad(self, value)

    @property
    def index_ad(self: Any) -> int:
        """As `index` if gradients are tracked, and otherwise 0."""
        return self.index if grad_enabled(self) else 0
