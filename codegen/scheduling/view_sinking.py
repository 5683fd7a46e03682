"""Moving views below elementwise work: `(a * b)[1:]` runs as `a[1:] * b[1:]`, and stores no `a * b`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from codegen.ir.loops import rebuild_node
from codegen.ir.memory import GATHER, LIBRARY_CALL, STRIDED, list_overwritten_operands
from codegen.ir.node import Node, is_constant, make
from codegen.ir.ops import SELECT
from codegen.ir.traversal import postorder, rewrite
from codegen.passes.simplify import MATERIALIZE, Rewriter, simplify
from codegen.scheduling.fusion import STORE_COST, is_stored_input

_MAX_REPEATED_COST = 3  # instructions, in each of several views

Work = list[Node]  # elementwise nodes in topological order, ending with the source of a view


def sink_views(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map the nodes of a simplified graph to equal ones that store less."""
    order = postorder(roots)
    stored, views = set(roots), defaultdict(list)
    for node in order:
        if node.op is GATHER and node.args[0].op is MATERIALIZE:
            source = node.args[0].args[0]
            if node.args[1].op is STRIDED and not node.flags:
                views[source].append(node)
            else:
                stored.add(source)
        elif not node.op.arity:
            stored.update(
                node.args
                if node.op is LIBRARY_CALL
                else [node.args[i] for i in list_overwritten_operands(node)]
            )

    def is_movable(node: Node) -> bool:
        return bool(node.op.arity) and node.size > 1 and node not in stored

    sunk: dict[Node, Work] = {}
    for source, readers in views.items():
        if work := _find_all_work(source, readers, is_movable) or _find_last_operations(source, is_movable):
            sunk |= dict.fromkeys(readers, work)
    if not sunk:
        return {node: node for node in order}

    def operands(node: Node) -> Sequence[Node]:
        return (*node.args[1:], *_list_inputs(sunk[node])) if node in sunk else node.args

    def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
        if node in sunk:
            return _apply_after_view(node, sunk[node], *args)
        return rebuild_node(node, args)

    new = rewrite(roots, rebuild, operands)
    simpler = Rewriter(simplify).graph(new[root] for root in roots)
    return {node: simpler[value] for node, value in new.items() if value in simpler}


def _find_all_work(source: Node, views: Sequence[Node], is_movable: Callable[[Node], bool]) -> Work:
    """All that leads from stored arrays to `source`, if that is little and no element is read twice."""
    strides, cost = views[0].args[1].args[2::2], 0
    if len(views) > 1 or any(is_constant(stride, 0) for stride in strides):
        return []

    def operands(node: Node) -> Sequence[Node]:
        nonlocal cost
        cost += node.op.cost * (node.size > 1)
        return node.args if is_movable(node) and cost <= STORE_COST else ()

    order = postorder([source], operands)
    arrays = [node for node in order if node.size > 1 and not is_movable(node)]
    is_quick_to_read = len(arrays) == 1 or is_constant(strides[-1], 1)
    is_profitable = cost <= STORE_COST and is_quick_to_read and all(map(is_stored_input, arrays))
    return list(filter(is_movable, order)) if is_profitable else []


def _find_last_operations(node: Node, is_movable: Callable[[Node], bool]) -> Work:
    """A few operations on one array, which is then stored in the place of `node`, and perhaps of others."""
    work: Work = []
    while is_movable(node) and sum(step.op.cost for step in (node, *work)) <= _MAX_REPEATED_COST:
        array, *others = {arg for arg in node.args if arg.size > 1}
        if others or array.dtype is not node.dtype:
            break
        work.insert(0, node)
        node = array
    return work


def _list_inputs(work: Work) -> list[Node]:
    return list(dict.fromkeys(arg for node in work for arg in node.args if arg not in work))


def _apply_after_view(view: Node, work: Work, index: Node, mask: Node, *inputs: Node) -> Node:
    new = {
        old: x if x.size == 1 else make(GATHER, x.dtype, view.size, (x, index, mask))
        for old, x in zip(_list_inputs(work), inputs, strict=True)
    }
    for node in work:
        new[node] = make(node.op, node.dtype, view.size, tuple(new[arg] for arg in node.args))
    return SELECT(mask, new[work[-1]], 0)
