"""Generated entry points for hot plans.

Finding a plan takes a walk, a key, a lookup and a list of slots: for small arrays, longer than tracing and
launching together. A plan that keeps being found therefore gets straight-line Python that verifies a graph
and returns the slots. Compiling that costs about 40 µs a node, so other plans do without.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from operator import attrgetter
from typing import Any

from codegen.ir.loops import RESULT
from codegen.ir.matching import Successors
from codegen.ir.node import MAX_SIZE, SYMBOLIC, Node
from codegen.runtime.backend import Backend
from codegen.runtime.plan import Plan, deliver, detach_row_versions
from codegen.runtime.replay import OutputBufferPool, get_single_launch
from codegen.runtime.signature import SIZES, SOURCES, WORK, Signature, classify_node, find_sibling_results
from codegen.runtime.source import Namespace, define_function, join_items
from codegen.runtime.steps import KernelLaunch, Slots
from codegen.scheduling.partitioning import MIN_WIDE_SIZE

MIN_RUN_COUNT = 32
_MAX_NODE_COUNT = 5000
_MAX_TUPLE_LENGTH = 30  # CPython builds a longer tuple through a list

# From the roots, the backend and the evaluation's id to the slots, which are empty if the plan has run
# already, or to None for another graph. It appends `Signature.sources` to its last argument.
EntryPoint = Callable[[Sequence[Node], Backend, int, list[Node]], Slots | None]


class _Predictor:
    """Programs repeat their sequence of plans, so those that have followed the last one are tried first."""

    def __init__(self) -> None:
        self.successors: Successors[ProfiledPlan] = Successors()


predictor = _Predictor()


class ProfiledPlan(Plan):
    """A plan that counts how often the general path finds it, and remembers the hot plans that follow it."""

    entry_point: EntryPoint | None = None
    _run_count = 0

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.successors: Successors[ProfiledPlan] = Successors()

    def count_run(self, roots: Sequence[Node], backend: Backend, signature: Signature, id_: int) -> None:
        """Generate the entry point when it is due, and at doubling intervals if it keeps missing."""
        self._run_count += 1
        multiple, remainder = divmod(self._run_count, MIN_RUN_COUNT)
        if not remainder and multiple.bit_count() == 1 and len(signature.nodes) <= _MAX_NODE_COUNT:
            self.entry_point = _EntryPointWriter(self, backend, signature, id_).compile(roots)
        if self.entry_point:
            predictor.successors.add(self)
        predictor.successors = self.successors


class _EntryPointWriter:
    """Writes the entry point from a graph that `signature` describes. For `x * 2`, it comes to:

    n0, = roots
    n1, n2, = n0.args
    s2 = n1.size
    if (n0.op, n0.buffer, n0.first_evaluation, n1.dtype, ...) != k0: return
    n0.first_evaluation = evaluation_id
    return [n1.buffer, n2.attr, 0, 1, s2, None, n0]
    """

    def __init__(self, plan: Plan, backend: Backend, signature: Signature, evaluation_id: int) -> None:
        self._plan, self._backend, self._signature, self._id = plan, backend, signature, evaluation_id
        self._namespace = Namespace()
        self._lines: list[str] = []
        self._names: dict[Node, str] = {}
        self._sizes = {0: "0", 1: "1"}
        self._constant_checks: list[tuple[str, Any]] = []  # each expression must equal the value
        self._variable_checks: list[tuple[str, str]] = []  # or the other expression
        self._sources: list[Node] = []
        self._first_computed: list[Node] = []

    def compile(self, roots: Sequence[Node]) -> EntryPoint:
        self._constant_checks += ("backend", self._backend), ("backend.rule", self._backend.rule)
        self._match_graph("roots", roots)
        self._constant_checks.append(
            (f"({'|'.join(f'{self._names[x]}.flags' for x in roots)})&{SYMBOLIC}", 0)
        )
        if sources := list(self._sources):
            self._emit_checks()
            results = [node for node in self._names if node.op is RESULT]
            arguments = self._format_nodes(sources), "roots", self._format_nodes(results)
            siblings = self._namespace.call(find_sibling_results, *arguments)
            self._match_graph(siblings, find_sibling_results(sources, roots, results))
        self._emit_checks()  # until they have passed, a size may be any attribute of another op
        self._check_arguments()
        self._emit_checks()
        lines = ["try:", *(f" {line}" for line in self._lines), "except ValueError: return"]
        if self._sources:
            lines.append(f"sources += {self._format_nodes(self._sources)}")
        if self._first_computed:
            lines.append("".join(f"{self._names[x]}.first_evaluation=" for x in self._first_computed) + "id_")
        lines += self._format_run()
        scope = self._namespace.make_globals()
        return define_function("enter(roots, backend, id_, sources)", lines, scope, "<entry point>")

    def _format_nodes(self, nodes: Iterable[Node]) -> str:
        return f"({join_items(map(self._names.__getitem__, nodes))})"

    def _match_graph(self, expression: str, roots: Sequence[Node]) -> None:
        """Name the nodes at and below `roots`, which is the value of `expression`, and check each."""
        queue = self._unpack(expression, roots)
        for node in queue:
            name, pattern = self._names[node], classify_node(node)
            self._constant_checks += [(f"{name}.{x}", attrgetter(x)(node)) for x in pattern.checked]
            if pattern.max_operands != 0:
                limit = f"[:{pattern.max_operands}]" if pattern.max_operands else ""
                queue += self._unpack(f"{name}.args{limit}", node.args[: pattern.max_operands])
            if attribute := pattern.outputs.get(SIZES):
                self._match_size(f"{name}.{attribute}", getattr(node, attribute))
            if SOURCES in pattern.outputs:
                self._sources += node.args
            if WORK in pattern.outputs and node.first_evaluation == self._id:
                self._first_computed.append(node)
                self._constant_checks.append((f"{name}.first_evaluation", 0))
            elif WORK in pattern.outputs:
                self._constant_checks.append((f"not {name}.first_evaluation", False))
            if len(self._constant_checks) >= _MAX_TUPLE_LENGTH:  # so that another graph is rejected early
                self._emit_checks(are_all_due=False)

    def _unpack(self, expression: str, nodes: Sequence[Node]) -> list[Node]:
        """Assign the items of `expression` to variables, and return those of `nodes` that are new."""
        targets, new_nodes = [], []
        for node in nodes:
            if node in self._names:
                targets.append(f"t{len(self._variable_checks)}")
                self._variable_checks.append((targets[-1], self._names[node]))
            else:
                targets.append(self._names.setdefault(node, f"n{len(self._names)}"))
                new_nodes.append(node)
        self._lines.append(f"[{join_items(targets)}]={expression}")
        return new_nodes

    def _match_size(self, expression: str, size: int) -> None:
        if size in self._sizes:
            self._variable_checks.append((expression, self._sizes[size]))
        else:
            self._lines.append(f"{self._sizes.setdefault(size, f's{len(self._sizes)}')}={expression}")

    def _check_arguments(self) -> None:
        plan, sizes = self._plan, join_items(self._sizes.values())
        # If two elementwise nodes are one, the plan merely repeats their work. Atomics must not be repeated.
        others = [x for x in self._names if x.buffer is not None or (x.args and not x.op.arity)]
        self._constant_checks.append((f"len(set({self._format_nodes(others)}))", len(others)))
        self._constant_checks.append((f"len({{{sizes}}})", len(self._sizes)))
        self._constant_checks += [(f"{size}<={MAX_SIZE}", True) for size in list(self._sizes.values())[2:]]
        if plan.is_long:
            self._constant_checks.append((f"max({sizes})>={MIN_WIDE_SIZE}", plan.is_wide))
        if plan.equalities:
            scalars = [f"{self._names[x]}.attr" for x in self._signature.list_scalar_nodes()]
            pairs = plan.equalities.representatives.items()
            self._variable_checks += [(scalars[i], scalars[first]) for i, first in pairs if i != first]
            self._constant_checks += [(f"not {scalars[i]}", False) for i in plan.equalities.float_indices]

    def _emit_checks(self, are_all_due: bool = True) -> None:
        """Comparing tuples takes fewer instructions than comparing their items, and compiles faster."""
        for checks in self._constant_checks, self._variable_checks:
            due_count = len(checks) if are_all_due or checks is self._variable_checks else _MAX_TUPLE_LENGTH
            for batch in batched(checks[:due_count], _MAX_TUPLE_LENGTH):
                actual, expected = zip(*batch, strict=True)
                is_constant = checks is self._constant_checks
                other = self._namespace.constant(expected) if is_constant else f"({join_items(expected)})"
                self._lines.append(f"if({join_items(actual)})!={other}:return")
            del checks[:due_count]

    def _format_run(self) -> list[str]:
        plan, signature, names = self._plan, self._signature, self._names
        arguments = [f"{names[node]}.buffer" for node in signature.nodes if node.buffer is not None]
        arguments += [f"{names[node]}.attr" for node in signature.list_scalar_nodes()]
        arguments += [self._sizes[size] for size in signature.sizes]
        slots = [*arguments, *map(self._namespace.constant, plan.rest)]
        for slot, number in plan.output_slots:
            slots[slot] = names[signature.nodes[number]]
        step, result = get_single_launch(plan), f"[{join_items(slots)}]"
        lines = self._format_launch(step, arguments, slots) if step and OutputBufferPool.suits(step) else []
        if plan.version_slots:
            result = self._namespace.call(detach_row_versions, result, repr(plan.version_slots))
        return [*lines, f"return {result}"]

    def _format_launch(self, step: KernelLaunch, arguments: list[str], slots: list[str]) -> list[str]:
        """The lines that run a small kernel at once, at its present size."""
        plan, namespace = self._plan, self._namespace
        lane_count = [*self._signature.buffers, *self._signature.scalars, *self._signature.sizes][step.lanes]
        pool = OutputBufferPool(step, self._backend, plan.rest)
        if not (step.is_deferrable and pool.make_relauncher(lane_count)):  # the caller holds `graph_lock`
            return []
        buffers = [f"b{slot}" for slot in step.outputs]
        lines = pool.format_launch(namespace, arguments, buffers)
        pairs = plan.steps[0][1]
        values = [*buffers, *(slots[output_slot] for output_slot, _ in pairs)]
        deliveries = [(i, step.outputs.index(slot)) for i, (_, slot) in enumerate(pairs, len(buffers))]
        lines.append(namespace.call(deliver, namespace.constant(deliveries), "()", f"[{join_items(values)}]"))
        return [f"if {arguments[step.lanes]}=={lane_count}:", *(f" {line}" for line in [*lines, "return []"])]
