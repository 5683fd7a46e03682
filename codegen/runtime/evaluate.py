"""Evaluating nodes."""

from __future__ import annotations

import gc
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import Any

from codegen.ir.errors import CheckFailure
from codegen.ir.forwarding import is_row_version
from codegen.ir.matching import Successors
from codegen.ir.memoization import Recent
from codegen.ir.memory import SCATTER
from codegen.ir.node import TRACKED, Node
from codegen.ir.subgraphs import CALL
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.kernel.kernel import Kernel
from codegen.passes.simplify import Rule, simplify
from codegen.runtime import background, history, steps
from codegen.runtime.backend import Backend
from codegen.runtime.locks import graph_lock
from codegen.runtime.plan import Plan
from codegen.runtime.progress import show_progress
from codegen.runtime.recovery import discard_failed_writes
from codegen.runtime.signature import Signature, find_sibling_results
from codegen.runtime.specialization import ProfiledPlan, predictor
from codegen.runtime.speculation import find_equal_scalars
from codegen.scheduling.partitioning import get_partition_outputs
from codegen.scheduling.rematerialization import select_nodes_to_materialize

# A value that two evaluations need will probably be needed by more, so storing it pays sooner.
RECOMPUTATION_COST = 16
# A graph with more nodes is planned stage by stage, as its stages usually repeat and planning is slow.
MAX_UNPARTITIONED_NODES = 10_000
_OBJECTS_PER_NODE = 4  # a node, its operands, a handle and a weak reference
_MAX_COLLECTION_THRESHOLD = 200_000

Runner = Callable[[Plan, Backend, Signature], None]  # runs a plan, and may take note of it

_plans: Recent[ProfiledPlan] = Recent(limit=500_000)  # weighed in nodes
_partitions: Recent[list[list[int]]] = Recent(limit=500_000)  # of huge graphs, by the nodes' numbers
_selections: Recent[tuple[list[int], bool]] = Recent(limit=500_000)  # of recomputed nodes to store
_evaluation_ids = itertools.count(1)


def evaluate(
    nodes: Collection[Node],
    backend: Backend,
    run: Runner | None = None,
    recover: bool = True,
    may_overlap: bool = False,
) -> None:
    """Fill in the buffer of each node. After an error, those without one can be evaluated again.

    With `recover`, an index out of range also discards the scatters that it makes fail.
    With `may_overlap`, the caller reads no result, so a kernel may finish while Python traces on.
    """
    if background.unfinished:
        background.finish_launches()
    roots = [node for node in nodes if node.buffer is None]
    if not roots:
        return
    evaluation = next(_evaluation_ids)
    sources: list[Node] = []  # of the plan that is running
    try:
        if not (run or history.plan_listeners):
            for reference in predictor.successors:
                plan: Any = reference()  # a successor has an entry point
                with graph_lock:
                    slots = plan and plan.entry_point(roots, backend, evaluation, sources)
                if slots is not None:
                    predictor.successors = plan.successors
                    if slots:
                        plan.run(backend, slots, may_overlap)
                    return
        for plan, signature in _find_plans(roots, backend, evaluation, sources, is_profiled=not run):
            run(plan, backend, signature) if run else plan.run(backend, plan.slots(signature), may_overlap)
    except CheckFailure as error:
        calls = [source for source in sources if source.op is CALL and source.results]
        if calls:  # perhaps only an output that was not requested has failed
            for call in calls:
                call.results = []
            return evaluate(nodes, backend, run, recover)
        if recover:
            discard_failed_writes(nodes, error, partial(evaluate, backend=backend, run=run, recover=False))
        raise


def _find_plans(
    roots: list[Node], backend: Backend, evaluation: int, sources: list[Node], is_profiled: bool
) -> Iterator[tuple[Plan, Signature]]:
    """Each plan to run, with its signature, whose sources are assigned to `sources`."""
    with graph_lock:
        signature = Signature(roots, evaluation)
        is_huge = len(signature.nodes) > MAX_UNPARTITIONED_NODES
        partitions = _partition_graph(roots, signature) if is_huge else None
        if partitions is None:
            plan, signature = _find_plan(roots, backend, evaluation, signature)
            if is_profiled:
                plan.count_run(roots, backend, signature, evaluation)
    if partitions is None:
        sources[:] = signature.sources
        yield plan, signature
        return
    temporary_versions: set[Node] = set()
    while partitions:
        background.finish_launches()
        with graph_lock:
            versions = [
                x for x in partitions[-1] if x.flags & TRACKED and x.buffer is None and is_row_version(x)
            ]
            plan, signature = _find_plan(
                [x for x in partitions.pop() if x.buffer is None], backend, evaluation
            )
        sources[:] = signature.sources
        yield plan, signature
        if versions:
            _free_predecessors(versions, temporary_versions)
            temporary_versions |= set(versions).difference(roots)


def _free_predecessors(versions: list[Node], temporary_versions: set[Node]) -> None:
    """Free the stored version before each of `versions`, if it only carried a value between partitions."""
    with graph_lock:
        for version in versions:
            previous = version.args[0]
            while previous.buffer is None and previous.op is SCATTER:
                previous = previous.args[0]
            if previous in temporary_versions:
                previous.buffer = None


def _partition_graph(roots: list[Node], signature: Signature) -> list[list[Node]] | None:
    """The outputs of each partition, the last one first; None if there is only one."""
    call_sizes = [len(source.attr) for source in signature.sources if source.op is CALL]
    if call_sizes and len(signature.nodes) < 3 * max(MAX_UNPARTITIONED_NODES, *call_sizes):
        return None  # a partition boundary before a derivative's call would store all that it reads
    numbers = _partitions.get(key := (signature.key, signature.is_wide))
    if numbers is None:
        partitions, node_numbers = get_partition_outputs(roots, signature.is_wide), signature.number_nodes()
        numbers = [[node_numbers[node] for node in outputs] for outputs in partitions]
        _partitions.put(key, numbers, len(signature.nodes))
    if len(numbers) == 1:
        return None
    return [[signature.nodes[number] for number in outputs] for outputs in reversed(numbers)]


def get_plan(nodes: Iterable[Node], rule: Rule = simplify) -> tuple[Plan, Signature]:
    """How `nodes` would be evaluated. Nothing runs, and no backend is needed."""
    with graph_lock:
        return _find_plan([node for node in nodes if node.buffer is None], None, rule=rule)


def list_kernels(nodes: Iterable[Node], rule: Rule = simplify) -> list[Kernel]:
    """The kernels that evaluating `nodes` would launch."""
    plan, _ = get_plan(nodes, rule)
    return [step.kernel for step, _, _ in plan.steps if isinstance(step, steps.KernelLaunch)]


def clear_plans() -> None:
    """Forget all plans and compiled kernels that are in memory."""
    _plans.clear()
    predictor.successors = Successors()
    steps.executables.clear()


def _find_plan(
    roots: list[Node],
    backend: Backend | None,
    evaluation: int = 0,
    signature: Signature | None = None,
    rule: Rule = simplify,
) -> tuple[ProfiledPlan, Signature]:
    signature = signature or Signature(roots, evaluation)
    if signature.recomputed and (extra := _select_recomputed_nodes(roots, signature)):
        roots = roots + extra
        signature.add(extra, evaluation)
    if signature.sources and (extra := find_sibling_results(signature.sources, roots, signature.nodes)):
        roots = roots + extra
        signature.add(extra, evaluation)
    rule = backend.rule if backend else rule
    key: tuple[Any, ...] = backend, rule, signature.key
    plan = _plans.get(key)
    if plan and plan.is_long and plan.is_wide != signature.is_wide:
        plan = _plans.get(key := (*key, signature.is_wide))
    if plan is None:
        if backend and not all(isinstance(buffer, backend.buffer_types) for buffer in signature.buffers):
            raise RuntimeError(
                f"This {backend.name} array depends on one of another backend, as when one loop or branch "
                "uses both. Convert that array first, with the constructor of this backend's class."
            )
        equalities = find_equal_scalars(roots, signature)
    elif plan.equalities and not plan.equalities.holds_for(signature.scalars):
        equalities = plan.equalities.refine(signature.scalars)
    else:
        return plan, signature
    _raise_collection_threshold(len(signature.nodes))
    with show_progress(f"optimising a graph of {len(signature.nodes):,} nodes"):
        plan = ProfiledPlan(roots, signature, equalities, rule)
    return _plans.put(key, plan, len(signature.nodes) + 100), signature


def _raise_collection_threshold(node_count: int) -> None:
    """Let a graph of this size be freed before Python's cycle collector scans it. It has no cycles."""
    threshold, *older_thresholds = gc.get_threshold()
    if 0 < threshold < (object_count := min(_OBJECTS_PER_NODE * node_count, _MAX_COLLECTION_THRESHOLD)):
        gc.set_threshold(object_count, *older_thresholds)


def _select_recomputed_nodes(roots: list[Node], signature: Signature) -> list[Node]:
    """What this evaluation computes for the second time and should store."""
    recomputed = signature.recomputed
    ids = [node.first_evaluation for node in recomputed]
    if max(ids) < 0:
        return []
    ranks = {id_: rank for rank, id_ in enumerate(sorted(set(ids), key=abs), 1)}
    key = signature.key, *map(signature.number_nodes().get, recomputed), *map(ranks.__getitem__, ids)
    selection = _selections.get(key)
    if selection is None:
        order, ages = (
            postorder(roots, get_unevaluated_operands),
            {node: abs(node.first_evaluation) for node in recomputed},
        )
        kept = set(
            select_nodes_to_materialize(
                order, get_unevaluated_operands, lambda x: ages.get(x, 0), RECOMPUTATION_COST
            )
        )
        is_cheap = sum(node.op.cost for node in recomputed) < RECOMPUTATION_COST
        selection = [i for i, node in enumerate(recomputed) if node in kept], is_cheap
        _selections.put(key, selection, len(signature.nodes) + 100)
    for node in recomputed if selection[1] else ():
        node.first_evaluation = -abs(node.first_evaluation)
    return [recomputed[i] for i in selection[0]]
