"""Reverse mode."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

from codegen.ir import loops, memory, ops, slices
from codegen.ir.components import reduce_axis
from codegen.ir.dtypes import BOOL, FLOAT32, UINT32, DType
from codegen.ir.forwarding import forward_writes, is_row, is_row_version
from codegen.ir.loops import LOOP, RESULT, Local, Loop
from codegen.ir.macros import MACRO, expand_for_derivative
from codegen.ir.memory import STRIDED, get_storage, list_overwritten_operands
from codegen.ir.node import INDEX, SYMBOLIC, TRACKED, Node, Op, constant
from codegen.ir.ops import ADD, SELECT, TRUE, broadcast, cast
from codegen.ir.traversal import postorder
from codegen.transforms import edges
from codegen.transforms.edges import apply_partial, get_tracked_operands, is_in_place, zeros_like
from codegen.transforms.loop_reversal import reverse_loop, sort_body
from codegen.transforms.scatter_winners import find_winner_masks


class Sweep:
    """One pass backwards through a graph, or through the body whose execution mask is `active`.

    A cotangent has two parts. `terms` are values for each lane, summed by size so that a broadcast
    operand needs just one reduction. `written` is memory that gathers and reads have added to.
    """

    def __init__(self, active: Node = TRUE, winner_masks: Mapping[Node, Node] | None = None) -> None:
        self.active = active
        self._winner_masks = winner_masks or {}  # of the overwriting scatters in a body
        self.terms: dict[Node, dict[int, Node]] = defaultdict(dict)
        self.written: dict[Node, Node] = {}
        self.accumulators: dict[Node, Node] = {}  # in a body: the state variable for each captured array
        # For the versions of an array that is filled row by row: (cotangent, indices) of the rows read.
        self._row_terms: dict[Node, list[tuple[Node, Node]]] = {}
        self._results: dict[Node, dict[int, Node]] = defaultdict(dict)

    def run(self, order: Sequence[Node]) -> dict[Node, Node]:
        """Visit the nodes. What they pass to nodes outside `order` stays in `terms` and `written`."""
        cotangents = {}
        for node in reversed(_order_readers_first(order)):
            if node in self._results:
                (self._pull_loop if node.op is LOOP else self._pull_call)(node, self._results.pop(node))
            elif cotangent := self.take(node):
                cotangents[node] = cotangent
                if node.op.partials:
                    self._pull_elementwise(node, cotangent)
                elif node.op in _RULES:
                    _RULES[node.op](self, node, cotangent)
        return cotangents

    def add(self, node: Node, term: Node | None) -> None:
        """Contribute to the cotangent of `node`."""
        if term is None or not node.flags & TRACKED:
            return
        if is_in_place(node) and get_storage(term) != "lanes":
            self.written[node] = _add_locals(self.written[node], term) if node in self.written else term
            return
        terms, size = self.terms[node], 0 if term.flags & SYMBOLIC else term.size
        terms[size] = terms[size] + term if size in terms else term

    def take(self, node: Node) -> Node | None:
        """The whole cotangent of `node`."""
        total = None
        for term in self.terms.pop(node, {}).values():
            term = term if term.size == node.size else _fit_size(term, node)
            total = total + term if total else term
        if written := self.written.pop(node, None):
            written = cast(written, node.dtype)
            total = total + written if total else written
        for term, indices in self._row_terms.pop(node, ()):  # last, to extend the cotangent's chain of writes
            total = memory.scatter(total or zeros_like(node), term, indices, TRUE, ADD, unique=True)
        return total

    def get_version(self, node: Node, lanes: int) -> Node:
        """The version of the cotangent of `node` to add to next, from `lanes` lanes."""
        if node in self.written:
            version = self.written[node]
            if isinstance(get_storage(node), Local) and self.active is TRUE and version.size != lanes:
                raise edges.NotDifferentiable(
                    "Cannot differentiate a local array that is read both by one lane and by many. "
                    "Give alloc_local() a value of the full width."
                )
            return version
        if is_in_place(node) and (self.active is TRUE or node.flags & self.active.flags):
            return zeros_like(node)
        storage, dtype = (
            (get_storage(node), node.dtype) if is_in_place(node) else ("array", get_sum_dtype(node))
        )
        if self.active is TRUE or node.flags & self.active.flags:
            return constant(dtype, 0, node.size)
        state = loops.make_state(self.active.flags, dtype, node.size, storage, tracked=True)
        return self.accumulators.setdefault(node, state)

    def _restrict_mask(self, mask: Node) -> Node:
        """The library's own accesses need no mask on the way forward, but a replay has idle steps."""
        return self.active if mask is TRUE else mask

    def _pull_elementwise(self, node: Node, cotangent: Node) -> None:
        assert node.op.partials
        for arg, partial in zip(node.args, node.op.partials(node, *node.args)):  # noqa: B905 (the hot path)
            if partial is not None and arg.flags & TRACKED:
                self.add(arg, apply_partial(cotangent, partial))

    def _pull_gather(self, node: Node, cotangent: Node) -> None:
        source, index, mask = node.args
        is_view = mask is TRUE and index.op in (STRIDED, INDEX) and not cotangent.flags & SYMBOLIC
        if is_view and index.op is STRIDED:
            cotangent, index = _sum_broadcast_axes(cotangent, index)
        if is_view and index.op is INDEX and index.size == source.size:
            return self.add(source, cotangent)
        has_rows = (
            is_view and not node.flags & SYMBOLIC and (source in self._row_terms or is_row_version(source))
        )
        if has_rows and is_row(index, source.size):
            return self._row_terms.setdefault(source, []).append((cotangent, index))
        is_box = is_view and self.active is TRUE and not is_in_place(source)
        if is_box and (term := slices.pad_slice(cotangent, index, source.size)):
            return self.add(source, term)
        target = self.get_version(source, node.size)
        cotangent = cast(cotangent, target.dtype)  # a running total may be wider
        self.written[source] = memory.scatter(
            target, cotangent, index, self._restrict_mask(mask), ADD, is_view
        )

    def _pull_macro(self, node: Node, cotangent: Node) -> None:
        result, order = expand_for_derivative(node)
        self.add(result, cotangent)
        self.run(order)

    def _pull_scatter(self, node: Node, cotangent: Node) -> None:
        target, value, index, mask = node.args
        operator, unique = node.attr
        mask = self._winner_masks.get(node, mask)
        by_target, by_value = edges.get_scatter_partials(node) if operator else (1, 1)
        if value.flags & TRACKED:
            lanes = mask if operator or node in self._winner_masks else edges.find_winning_lanes(node)
            forwarded = lanes is TRUE and is_row_version(cotangent) and forward_writes(cotangent, index)
            found = forwarded or memory.gather(cotangent, index, lanes)
            self.add(value, apply_partial(broadcast(found, memory.get_lane_count(node)), by_value))
        is_view = mask is TRUE and index.op is STRIDED and not (node.flags | cotangent.flags) & SYMBOLIC
        if operator is None and is_view and (back := slices.inverse(index, node.size)):
            cotangent = SELECT(back[1], 0, cotangent)
        elif operator is None:
            cotangent = memory.scatter(cotangent, constant(node.dtype, 0), index, mask, None, unique)
        if is_row_version(cotangent):  # also the first versions, whose own chain is short
            self._row_terms.setdefault(target, [])
        self.add(target, apply_partial(cotangent, by_target))

    def _pull_reduce(self, node: Node, cotangent: Node) -> None:
        self.add(
            node.args[0],
            apply_partial(edges.broadcast_reduced(cotangent, node), edges.get_reduction_partial(node)),
        )

    def _pull_library_call(self, node: Node, cotangent: Node) -> None:
        needs_gradient = [bool(arg.flags & TRACKED) for arg in node.args]
        for arg, term in zip(node.args, node.attr.backward(node, cotangent, needs_gradient), strict=False):
            self.add(arg, term)

    def _pull_local(self, node: Node, cotangent: Node) -> None:
        if node.args:
            total = _fold(cotangent, constant(node.dtype, 0), lambda total, element, _: total + element)
            self.add(node.args[0], total)

    def _pull_read(self, node: Node, cotangent: Node) -> None:
        array, index, mask = node.args
        version = self.get_version(array, node.size)
        self.written[array] = memory.write(version, cotangent, index, self._restrict_mask(mask), ADD)

    def _pull_write(self, node: Node, cotangent: Node) -> None:
        array, value, index, mask = node.args
        self.add(value, memory.read(cotangent, index, self._restrict_mask(mask)))
        if (
            node.attr[1].operator is None and node.attr[0].length
        ):  # a growing one has each element written once
            cotangent = memory.write(cotangent, constant(node.dtype, 0), index, self._restrict_mask(mask))
        self.add(array, cotangent)

    def _pull_result(self, node: Node, cotangent: Node) -> None:
        results, index = self._results[node.args[0]], node.attr[0]
        results[index] = results[index] + cotangent if index in results else cotangent

    def _pull_call(self, node: Node, cotangents: dict[int, Node]) -> None:
        if node.op is memory.LIBRARY_CALL:
            terms = node.attr.pull_back(node, cotangents)
        else:
            terms = edges.get_custom_rule(node).backward(cotangents)
        for arg, term in zip(node.args, terms, strict=True):
            self.add(arg, term)

    def _pull_loop(self, node: Node, exits: dict[int, Node]) -> None:
        """A loop over the same steps backwards. It carries the cotangents of the state, and sums the rest."""
        parts = Loop.of(node)
        active, bit = parts.states[0], parts.bit
        # A variable that never changes is like a captured array. It may be a table of any size.
        invariants = {
            state: initial
            for i, (state, initial, next_state) in enumerate(zip(*parts, strict=True))
            if next_state is state and state.attr == "lanes" and i not in exits
        }
        # An inner loop that forward mode has extended repeats the writes of the original, with no users.
        unused = {
            state
            for i, (state, initial) in enumerate(zip(parts.states, parts.initial, strict=True))
            if state.attr == "array" and i not in exits and is_in_place(initial)
        }
        carried = {
            i: loops.copy_state(state)
            for i, state in enumerate(parts.states)
            if state.flags & TRACKED and state not in invariants and state not in unused
        }
        body = Sweep(active, {**self._winner_masks, **find_winner_masks(node)})
        for i, state in carried.items():
            body.add(parts.next_state[i], SELECT(active, state, 0) if state.attr == "lanes" else state)
        with loops.open_body(bit):
            body.run(sort_body(parts))

        rows = []  # (the node that gets the result, state variable, initial value, next value)
        only_read = {}  # such as the cotangent of an array that the loop just adds to
        for i, state in carried.items():
            old, receiver = parts.states[i], parts.initial[i]
            if state.attr == "lanes":
                start = exits.get(i) or constant(state.dtype, 0)
                rows.append((receiver, state, start, SELECT(active, body.take(old) or 0, state)))
                continue
            start, next_state = exits.get(i) or zeros_like(receiver), body.take(old) or zeros_like(old)
            if next_state is state:
                only_read[state] = start
                self.add(receiver, start)
            else:
                rows.append((receiver, state, start, next_state))
        for captured, terms in body.terms.items():
            total = loops.make_state(bit, get_sum_dtype(captured), node.size, tracked=True)
            next_state = reduce(ADD, [cast(term, total.dtype) for term in terms.values()], total)
            rows.append((invariants.get(captured, captured), total, constant(total.dtype, 0), next_state))
        summed = len(rows)
        for captured, state in body.accumulators.items():
            rows.append((captured, state, self.get_version(captured, node.size), body.written[captured]))

        results = reverse_loop(node, Loop.from_rows([row[1:] for row in rows]), only_read)
        for i, ((receiver, *_), result) in enumerate(zip(rows, results, strict=True)):
            if i < summed:
                self.add(receiver, cast(result, receiver.dtype))
            else:
                self.written[receiver] = result


_RULES: dict[Op, Callable[[Sweep, Node, Node], None]] = {
    ops.CAST: lambda sweep, node, cotangent: sweep.add(node.args[0], cast(cotangent, node.args[0].dtype)),
    ops.BROADCAST: lambda sweep, node, cotangent: sweep.add(node.args[0], cotangent),
    ops.VARIABLE: lambda sweep, node, cotangent: sweep.add(node.args[0], cotangent),
    ops.REROUTE: lambda sweep, node, cotangent: sweep.add(node.args[1], cotangent),
    memory.GATHER: Sweep._pull_gather,
    MACRO: Sweep._pull_macro,
    memory.SCATTER: Sweep._pull_scatter,
    memory.REDUCE: Sweep._pull_reduce,
    memory.LIBRARY_CALL: Sweep._pull_library_call,
    memory.LOCAL: Sweep._pull_local,
    memory.READ: Sweep._pull_read,
    memory.WRITE: Sweep._pull_write,
    RESULT: Sweep._pull_result,
}
_USES_MEMORY = {memory.GATHER, memory.SCATTER, memory.READ, memory.WRITE, LOOP}


def get_sum_dtype(node: Node) -> DType:
    """The dtype in which contributions to the cotangent of `node` are accumulated."""
    return FLOAT32 if node.dtype.is_low_precision else node.dtype


def _fit_size(term: Node, node: Node) -> Node:
    """The transpose of broadcasting is a sum. Sizes within a body are nominal."""
    if (term.flags | node.flags) & SYMBOLIC:
        return term
    return memory.reduce(ADD, term) if node.size == 1 else broadcast(term, node.size)


def _fold(array: Node, start: Node, combine: Callable[[Node, Node, Node], Node]) -> Node:
    """Apply `combine(result so far, element, index)` to each element of a local array."""
    storage = get_storage(array)
    if not isinstance(storage, Local) or storage.length is None:
        raise edges.NotDifferentiable(
            "Derivatives of this order are not available for nested symbolic loops that write to memory. "
            "Pass mode='evaluated' to the outer loop."
        )

    def step(state: Sequence[Node], length: int = storage.length) -> Sequence[Node]:
        _, k, result = state
        return k + 1 < length, k + 1, combine(result, memory.read(array, k, TRUE), k)

    initial = constant(BOOL, True), constant(UINT32, 0), start
    size = max(array.size, start.size)
    return loops.build_loop(initial, ["lanes", "lanes", get_storage(start)], size, step)[2]


def _add_locals(a: Node, b: Node) -> Node:
    """Needed where a loop and its replay start from the same memory."""
    return _fold(b, a, lambda total, element, k: memory.write(total, element, k, TRUE, ADD))


def _sum_broadcast_axes(cotangent: Node, indices: Node) -> tuple[Node, Node]:
    """Sum over the axes along which a view repeats its source, and give the indices that remain."""
    shape, strides, offset = memory.get_strided_layout(indices)
    if all(strides):
        return cotangent, indices
    for axis in reversed([axis for axis, stride in enumerate(strides) if stride == 0]):
        around = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        # A cached sweep is keyed by the tracked nodes alone, so it may not look inside the others.
        cotangent = reduce_axis(ADD, cotangent, around, may_inspect=lambda x: bool(x.flags))
        del shape[axis], strides[axis]
    return cotangent, memory.strided(shape, strides, offset)


def _order_readers_first(order: Sequence[Node]) -> Sequence[Node]:
    """Reorder so that memory that exists once is read before it is overwritten.

    The replay of a loop may read a local array and also depend on its next version. It then stays later.
    """
    users = defaultdict(list)
    for node in order:
        if node.op in _USES_MEMORY:
            for array in filter(is_in_place, get_tracked_operands(node)):
                users[array].append(node)
    if not users:
        return order
    ranks = {node: rank for rank, node in enumerate(order)}
    predecessors = {node: [x for x in get_tracked_operands(node) if x in ranks] for node in order}
    pairs = [
        (reader, node)
        for node in order
        for i in list_overwritten_operands(node)
        for reader in users[node.args[i]]
    ]
    for reader, writer in pairs:
        if ranks[reader] < ranks[writer]:
            predecessors[writer].append(reader)
    for reader, writer in pairs:
        if ranks[reader] > ranks[writer] and writer not in postorder([reader], predecessors.__getitem__):
            predecessors[writer].append(reader)
    return postorder(order, predecessors.__getitem__)
