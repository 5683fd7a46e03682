"""The meaning of the IR: a plain NumPy interpreter, against which the backends are tested.

Where the IR leaves a choice, lanes take their turns in order, and undefined elements are 0.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np

from codegen.ir import loops, memory, ops, semantics
from codegen.ir.composite import apply_reference
from codegen.ir.loops import Local, Loop
from codegen.ir.node import CONSTANT, EXTENT, INDEX, SCALAR, Node, Op, get_literal_value
from codegen.ir.semantics import Array
from codegen.ir.subgraphs import inline_calls
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.runtime import faults

# A node's value is a flat array; a local array has a row for each element; several outputs make a list.
Values = MutableMapping[Node, Any]


def interpret(roots: Sequence[Node], download: Callable[[Any], Array]) -> list[Array]:
    """The values of `roots`. `download` reads the buffers of evaluated nodes. No node gets a buffer."""
    inline_calls(roots)
    order = postorder(
        roots,
        lambda node: loops.get_inputs(node) if node.op is loops.LOOP else get_unevaluated_operands(node),
    )
    values: Values = {node: download(node.buffer) for node in order if node.buffer is not None}
    with np.errstate(all="ignore"):
        compute_values(order, values)
    return [np.array(values[root]) for root in roots]


def has_meaning(op: Op) -> bool:
    """Whether nodes of `op` can be interpreted, which placeholders cannot."""
    return bool(op.arity) or op is loops.LOOP or op in _MEANINGS


def compute_values(order: Iterable[Node], values: Values) -> None:
    """Add the nodes of a topological `order` to `values`, which has their other operands."""
    for node in order:
        if node in values:
            continue
        if node.op is loops.LOOP:
            values[node] = _run_loop(node, values)
            continue
        meaning = _run_elementwise if node.op.arity else _MEANINGS[node.op]
        value = meaning(node, *(values[x] for x in get_unevaluated_operands(node)))
        if node.op is not memory.ATOMIC and not memory.has_several_results(node):
            value = np.asarray(value).astype(node.dtype.numpy, copy=False)
            value = _on_lanes(value, _count_lanes(node, value))
        values[node] = value


def _run_elementwise(node: Node, *operands: Array) -> Any:
    return apply_reference(node.op, node.dtype, np.broadcast_arrays(*operands))


def _run_loop(node: Node, outside: Values) -> list[Array]:
    """Step until no lane is active. A lane that has left keeps its state."""
    parts = Loop.of(node)
    body, _ = loops.split_body_and_captures(parts.bit, parts.next_state)
    lanes = _count_lanes(node, outside[parts.initial[0]])
    current = [outside[x] for x in parts.initial]
    current[0] = _on_lanes(current[0], lanes)
    while (active := current[0]).any():
        values = ChainMap(dict(zip(parts.states, current, strict=True)), outside)
        compute_values(body, values)
        for i, state in enumerate(parts.states):
            new, old = values[parts.next_state[i]], current[i]
            if isinstance(state.attr, Local):
                new, old = _grow_local(new, len(old)), _grow_local(old, len(new))
            current[i] = new if state.attr == "array" or new is old else np.where(active, new, old)
    return current


def _count_lanes(node: Node, *values: Array) -> int:
    """In a body, a node of size 1 may yet differ by lane."""
    return np.broadcast_shapes(node.size, *(value.shape[-1:] for value in values))[0]


def _on_lanes(value: Array, lanes: int) -> Array:
    return np.broadcast_to(value, (*value.shape[:-1], lanes))


def _check(node: Node, index: Array, mask: Array, size: Array, site: Array) -> Array:
    index, mask = np.broadcast_arrays(index, mask)
    outside = index[mask & ((index < 0) | (index >= int(size[0])))]
    if outside.size:
        raise faults.make_index_error(int(outside[0]), int(size[0]), int(site[0]))
    return mask


def _gather(node: Node, source: Array, index: Array, mask: Array) -> Array:
    index, mask = np.broadcast_arrays(index, mask)
    found = np.zeros(mask.size, source.dtype)
    found[mask] = source[index[mask]]
    return found


def _store(target: Array, where: Any, value: Array, operator: Any) -> Array:
    if operator is None:
        target[where] = value
    else:
        operator.reference.at(target, where, value)
    return target


def _scatter(node: Node, target: Array, *lane_operands: Array) -> Array:
    value, index, mask = np.broadcast_arrays(*lane_operands)
    return _store(target.copy(), index[mask], value[mask], node.attr.operator)


def _run_atomic(node: Node, target: Array, *lane_operands: Array) -> list[Array]:
    index, mask, *values = np.broadcast_arrays(*lane_operands)
    target, found = target.copy(), np.zeros(mask.size, target.dtype)
    for lane in np.flatnonzero(mask):
        found[lane] = old = target[index[lane]]
        if node.attr != "compare_exchange" or old == values[0][lane]:
            target[index[lane]] = old + values[0][lane] if node.attr == "add" else values[-1][lane]
    return [target, found]


def _run_strided(node: Node, index: Array, *axes: Array) -> Array:
    for length, stride in zip(axes[::2], axes[1::2], strict=True):
        index = np.add.outer(index, np.arange(length[0], dtype=np.uint32) * stride).reshape(-1)
    return index


def _run_inside(node: Node, *bounds: Array) -> Array:
    return np.logical_and.reduce(
        [coordinate < limit for coordinate, limit in zip(bounds[::2], bounds[1::2], strict=True)]
    )


def _reduce(node: Node, x: Array, *extents: Array) -> Array:
    wide = np.float64 if node.dtype.is_float else x.dtype
    return node.attr[0].reference.reduce(x.reshape(memory.get_reduction_shape(node)), 1, wide).reshape(-1)


def _run_library_call(node: Node, *operands: Array) -> Array:
    pairs = zip(node.args, operands, strict=True)
    return node.attr.reference(*(arg.attr if arg.op is EXTENT else x for arg, x in pairs))


def _run_local(node: Node, *fill: Array) -> Array:
    return np.full(
        (node.attr.length or 0, _count_lanes(node, *fill)), fill[0] if fill else 0, node.dtype.numpy
    )


def _grow_local(array: Array, length: int) -> Array:
    """A copy of a local array with at least `length` elements."""
    return np.concatenate([array, np.zeros((max(length - len(array), 0), array.shape[1]), array.dtype)])


def _prepare_local_access(node: Node, array: Array, *lane_operands: Array) -> tuple[Array, Any, Array]:
    """A copy of a local array, grown if it may; where the active lanes reach into it; and their mask."""
    lanes = _count_lanes(node, array, *lane_operands)
    index, mask = (_on_lanes(x, lanes) for x in lane_operands[-2:])
    grows = memory.get_storage(node.args[0]) == Local(None)
    length = int(index[mask].max(initial=0)) + 1 if grows else 0
    return _grow_local(_on_lanes(array, lanes), length), (index[mask], np.flatnonzero(mask)), mask


def _read(node: Node, *operands: Array) -> Array:
    array, where, mask = _prepare_local_access(node, *operands)
    return _store(np.zeros(mask.size, array.dtype), mask, array[where], None)


def _write(node: Node, *operands: Array) -> Array:
    array, where, mask = _prepare_local_access(node, *operands)
    return _store(array, where, _on_lanes(operands[1], mask.size)[mask], node.attr[1].operator)


def _forward_operand(node: Node, x: Array) -> Array:
    return x


_MEANINGS: dict[Op, Callable[..., Any]] = {
    CONSTANT: get_literal_value,
    SCALAR: get_literal_value,
    EXTENT: get_literal_value,
    INDEX: lambda node: np.arange(node.size),
    ops.CAST: lambda node, x: semantics.cast(x, node.dtype),
    ops.BITCAST: lambda node, x: x.view(node.dtype.numpy),
    ops.BROADCAST: _forward_operand,
    ops.DETACH: _forward_operand,
    ops.VARIABLE: _forward_operand,
    ops.REROUTE: _forward_operand,
    loops.COMMON_BOUND: _forward_operand,
    loops.RESULT: lambda node, outputs: outputs[node.attr[0]],
    memory.CHECK: _check,
    memory.GATHER: _gather,
    memory.SCATTER: _scatter,
    memory.ATOMIC: _run_atomic,
    memory.STRIDED: _run_strided,
    memory.INSIDE: _run_inside,
    memory.REDUCE: _reduce,
    memory.LIBRARY_CALL: _run_library_call,
    memory.LOCAL: _run_local,
    memory.READ: _read,
    memory.WRITE: _write,
}
