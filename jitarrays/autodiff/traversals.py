"""The calls that start a traversal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from codegen.ir.node import Node, constant, is_literal
from codegen.transforms.edges import NotDifferentiable
from jitarrays.autodiff.gradients import get_gradient, grad, list_tracked_nodes
from jitarrays.autodiff.propagation import ADFlag, ADMode, Flags, propagate

# The enqueued nodes of each direction. The tuples are immutable, as a new task shares its parent's values.
_queues: dict[ADMode, ContextVar[tuple[Node, ...]]] = {
    mode: ContextVar(f"{mode.name}_queue", default=()) for mode in (ADMode.Forward, ADMode.Backward)
}


def _drain_queue(mode: ADMode) -> tuple[Node, ...]:
    if nodes := _queues[mode].get():
        _queues[mode].set(())
    return nodes


def _require_tracked(name: str, trees: Any, flags: Flags) -> list[Node]:
    nodes = list_tracked_nodes(trees)
    if not nodes and not (flags or 0) & ADFlag.AllowNoGrad:
        raise NotDifferentiable(
            f"jitarrays.{name}(): the argument does not depend on any array that tracks gradients. Use the "
            "classes of an .ad module, and call enable_grad() on the inputs before computing with them. "
            "To allow this, pass flags=ADFlag.AllowNoGrad."
        )
    return nodes


def _ones(nodes: Sequence[Node]) -> dict[Node, Node]:
    return {node: constant(node.dtype, count, node.size) for node, count in Counter(nodes).items()}


def backward(arg: Any, flags: Flags = None, *, create_graph: bool = False) -> None:
    """Add the gradient of the sum of all elements of `arg` to each input that it depends on.

    With `create_graph`, those gradients can be differentiated in their turn.
    """
    nodes = _require_tracked("backward", arg, flags)
    _start(ADMode.Backward, nodes, flags, create_graph, _ones(nodes))


def forward(arg: Any, flags: Flags = None, *, create_graph: bool = False) -> None:
    """Give each output that depends on `arg` its derivative by all elements of `arg` together."""
    nodes = list(dict.fromkeys(_require_tracked("forward", arg, flags)))
    _start(ADMode.Forward, nodes, flags, create_graph, _ones(nodes))


def backward_from(arg: Any, flags: Flags = None, *, create_graph: bool = False) -> None:
    """As `backward`, but from the gradient of `arg`, if it has one."""
    nodes = _require_tracked("backward_from", arg, flags)
    _start(ADMode.Backward, nodes, flags, create_graph, None if _is_seeded(nodes) else _ones(nodes))


def forward_from(arg: Any, flags: Flags = None, *, create_graph: bool = False) -> None:
    """As `forward`, but from the gradient of `arg`, if it has one."""
    nodes = list(dict.fromkeys(_require_tracked("forward_from", arg, flags)))
    _start(ADMode.Forward, nodes, flags, create_graph, None if _is_seeded(nodes) else _ones(nodes))


def _is_seeded(nodes: Sequence[Node]) -> bool:
    """`set_grad(x, 0)` is a way to clear a gradient."""
    return any(seed and not (is_literal(seed) and seed.attr == 0) for seed in map(get_gradient, nodes))


def _start(
    mode: ADMode, nodes: Sequence[Node], flags: Flags, create_graph: bool, start: dict[Node, Node] | None
) -> None:
    """Traverse from `nodes`, and from those that wait in the queue for this direction."""
    roots = [*nodes, *_drain_queue(mode)]
    upstream_of, downstream_of = (roots, []) if mode is ADMode.Backward else ([], roots)
    propagate(mode, upstream_of, downstream_of, flags, create_graph, start)


def backward_to(*args: Any, flags: Flags = None, create_graph: bool = False) -> Any:
    """Move the gradients that were set on outputs back to `args`, and return theirs."""
    args, flags = _split_flags(args, flags)
    nodes = _require_tracked("backward_to", args, flags)
    propagate(ADMode.Backward, [], nodes, flags, create_graph, targets=nodes)
    return grad(args[0] if len(args) == 1 else args)


def forward_to(*args: Any, flags: Flags = None, create_graph: bool = False) -> Any:
    """Move the gradients that were set on inputs forward to `args`, and return theirs."""
    args, flags = _split_flags(args, flags)
    nodes = _require_tracked("forward_to", args, flags)
    propagate(ADMode.Forward, nodes, [], flags, create_graph, targets=nodes)
    return grad(args[0] if len(args) == 1 else args)


def _split_flags(args: tuple[Any, ...], flags: Flags) -> tuple[tuple[Any, ...], Flags]:
    return (args[:-1], args[-1]) if args and isinstance(args[-1], ADFlag) else (args, flags)


def enqueue(mode: ADMode, *trees: Any) -> None:
    """Let the next `traverse` cover what depends on `trees` (Forward), or what they depend on (Backward)."""
    queue = _queues[_validate_mode(mode)]
    queue.set(queue.get() + tuple(list_tracked_nodes(trees)))


def traverse(mode: ADMode, flags: Flags = None, *, create_graph: bool = False) -> None:
    """Move the gradients that are there through what `enqueue` has chosen."""
    direction = _validate_mode(mode)
    propagate(direction, _drain_queue(ADMode.Backward), _drain_queue(ADMode.Forward), flags, create_graph)


def _validate_mode(mode: ADMode) -> ADMode:
    if mode not in (ADMode.Forward, ADMode.Backward):
        raise ValueError(f"The mode must be ADMode.Forward or ADMode.Backward, not {mode!r}.")
    return mode
