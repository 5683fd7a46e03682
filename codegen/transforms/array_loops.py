"""Loops over whole arrays, and their derivatives, which are such loops again.

Unlike the body of a per-lane loop, this body may slice, reduce and multiply its state. Reverse mode keeps
only the carry of each iteration, and computes the rest of the body again.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import BOOL
from codegen.ir.functions import (
    Function,
    copy_placeholder,
    extract_function,
    make_placeholder,
    strip_derivatives,
)
from codegen.ir.loops import RESULT
from codegen.ir.memory import LIBRARY_CALL, LibraryCall, require_concrete
from codegen.ir.node import TRACKED, Node, constant, make, make_buffer_node, validate_size
from codegen.ir.ops import ADD, broadcast, cast, reroute
from codegen.ir.traversal import get_unevaluated_operands, postorder
from codegen.reference import interpret
from codegen.transforms.edges import MissingRule, get_tracked_operands
from codegen.transforms.jvp import push_forward
from codegen.transforms.vjp import Sweep, get_sum_dtype

MAX_HISTORY_BYTES = 64 << 20  # a loop whose carries would take more is split into segments
_MIN_SEGMENTED_LENGTH = 16


class Carry(NamedTuple):
    """A value that passes from one iteration to the next."""

    parameter: Node
    initial: Node
    next_value: Node


class Slices(NamedTuple):
    """An array of which each iteration gets one contiguous slice."""

    parameter: Node
    array: Node


@dataclass(frozen=True)
class ArrayLoop(LibraryCall):
    """Calls `body` `length` times; or for a `length` of None, while the first carry, a mask, holds.

    The operands and the parameters of `body` are the carries, the sliced arrays and the captures. `body`
    gives the next carries and then its outputs. The results are the last carries, the concatenated outputs,
    and, with a `length`, the history of each carry. Only the results that are used get computed.
    """

    has_several_results: ClassVar[bool] = True

    body: Function
    carry_count: int
    slice_count: int
    length: int | None
    reverse: bool

    def __repr__(self) -> str:
        return "while_loop" if self.length is None else f"scan[{self.length}]"

    @property
    def has_custom_rules(self) -> bool:
        """Whether differentiating the loop runs the user's code."""
        return self.body.has_custom_rules

    @property
    def capture_start(self) -> int:
        """The index of the first captured operand."""
        return self.carry_count + self.slice_count

    def list_iterations(self) -> Any:
        """The slice index of each iteration, in order."""
        return range(2**63 - 1 if self.length is None else self.length)[:: -1 if self.reverse else 1]

    def get_result(self, node: Node, result_index: int) -> Node:
        """A result of the loop `node`."""
        like = (*self.body.results, *self.body.parameters)[result_index]
        size = like.size if result_index < self.carry_count else validate_size(like.size * (self.length or 0))
        if size == 0:
            return constant(like.dtype, 0, 0)
        result = make(RESULT, like.dtype, size, (node,), (result_index, "array"))
        if like.dtype.is_float and any(arg.flags & TRACKED for arg in node.args):
            result.flags |= TRACKED
        node.results = [*(x for x in getattr(node, "results", ()) if x()), weakref.ref(result)]
        return result

    def instantiate(self, node: Node) -> tuple[list[Carry], list[Slices], list[Node]]:
        """The parts of the loop `node` on new placeholders. Its histories are among the outputs."""
        count, start = self.carry_count, self.capture_start
        parameters = list(map(copy_placeholder, self.body.parameters[:start]))
        results = self.body([*parameters, *node.args[start:]])
        carries = list(map(Carry, parameters[:count], node.args, results))
        slices = list(map(Slices, parameters[count:], node.args[count:]))
        return carries, slices, results[count:] + parameters[: 0 if self.length is None else count]

    def specialize(self, result_indices: Sequence[int]) -> tuple[ArrayLoop, list[int], list[int]]:
        """An untracked loop without dead code, the operands it takes, and where it has those results."""
        body, count = self.body, self.carry_count
        parameters = [make_placeholder(x.dtype, x.size) for x in body.parameters]
        values = strip_derivatives(body.results, dict(zip(body.parameters, parameters, strict=True)))
        next_values = dict(zip(parameters[:count], values, strict=False))
        outputs = [(values + parameters)[i] for i in result_indices if i >= count]
        roots = [*outputs, *(parameters[i] for i in result_indices if i < count)]
        live = set(
            postorder(
                roots + parameters[: self.length is None],
                lambda node: (next_values[node],) if node in next_values else get_unevaluated_operands(node),
            )
        )
        operand_indices = [i for i, parameter in enumerate(parameters) if parameter in live]
        carried = [i for i in operand_indices if i < count]
        function = Function([parameters[i] for i in operand_indices], [values[i] for i in carried] + outputs)
        slice_count = sum(count <= i < self.capture_start for i in operand_indices)
        order = carried + [i for i in result_indices if i >= count]
        loop = ArrayLoop(function, len(carried), slice_count, self.length, self.reverse)
        return loop, operand_indices, list(map(order.index, result_indices))

    def reference(self, *operands: Any) -> Any:
        """All results, by interpreting the body in each iteration."""
        body, count, start = self.body, self.carry_count, self.capture_start
        carries, rows = list(operands[:count]), []
        for iteration in self.list_iterations():
            if self.length is None and not carries[0][0]:
                return carries
            slices = [x.reshape(self.length, -1)[iteration] for x in operands[count:start]]
            pairs = zip(body.parameters, (*carries, *slices, *operands[start:]), strict=True)
            arguments = [make_buffer_node(_HostArray(x.dtype, x.size, data)) for x, data in pairs]
            results = interpret(body(arguments), operator.attrgetter("data"))
            rows.append(results[count:] + carries)
            carries = results[:count]
        columns = zip(*rows[:: -1 if self.reverse else 1], strict=True)
        return carries + list(map(np.concatenate, columns))

    def forward(self, node: Node, tangents: Sequence[Node | None]) -> Any:
        """The tangents of the results by index, from a loop that carries the tangents too."""
        carries, slices, outputs = self.instantiate(node)
        count, start = self.carry_count, self.capture_start
        known = {
            x: tangent for x, tangent in zip(node.args[start:], tangents[start:], strict=True) if tangent
        }
        for (parameter, array), tangent in zip(list(slices), tangents[count:], strict=False):
            if tangent and parameter.flags:
                known[parameter] = copy_placeholder(parameter)
                slices.append(Slices(known[parameter], broadcast(tangent, array.size)))
        carried = [i for i, carry in enumerate(carries) if carry.parameter.flags]
        known |= {carries[i].parameter: copy_placeholder(carries[i].parameter) for i in carried}
        roots = [carry.next_value for carry in carries] + outputs
        found = push_forward(_list_tracked_nodes(roots, node.args[start:]), {}, known)
        for i in carried:
            parameter, _, next_value = carries[i]
            zero = constant(parameter.dtype, 0)
            carries.append(Carry(known[parameter], tangents[i] or zero, found.get(next_value, zero)))
        stacked = {count + i: broadcast(found[x], x.size) for i, x in enumerate(outputs) if x in found}
        results = make_array_loop(carries, slices, list(stacked.values()), self.length, self.reverse)
        return dict(zip([*carried, *stacked], results[count:], strict=True))

    def pull_back(self, node: Node, cotangents: Mapping[int, Node]) -> Sequence[Node | None]:
        """The cotangents of the operands, from a loop that runs the other way over the carries' history."""
        if self.length is None:
            raise MissingRule(
                "Reverse mode needs the iteration count of a loop over whole tensors, which is unknown "
                "within vmap(), scan() and checkpoint(). Use scan() for that loop, or custom_vjp()."
            )
        carries, slices, outputs = self.instantiate(node)
        count, start, sweep = self.carry_count, self.capture_start, Sweep()
        history_start = len(self.body.results)
        inputs = [
            Slices(x.parameter, self.get_result(node, history_start + i)) for i, x in enumerate(carries)
        ]
        carried = {i: copy_placeholder(x.parameter) for i, x in enumerate(carries) if x.parameter.flags}
        for i, parameter in carried.items():
            sweep.add(carries[i].next_value, parameter)
        for i, output in enumerate(outputs, count):
            if i in cotangents:
                inputs.append(Slices(make_placeholder(output.dtype, output.size, True), cotangents[i]))
                sweep.add(output, inputs[-1].parameter)
        captures = {x: node.args.index(x, start) for x in node.args[start:] if x.flags & TRACKED}
        totals = {x: make_placeholder(get_sum_dtype(x), x.size, True) for x in captures}
        # The transpose of a gather then adds to the total, rather than to an array of zeros.
        sweep.written |= {x: total for x, total in totals.items() if total.dtype is x.dtype}
        sweep.run(_list_tracked_nodes([carry.next_value for carry in carries] + outputs, node.args[start:]))

        rows: dict[int, Carry] = {}
        for i, parameter in carried.items():
            zero = constant(parameter.dtype, 0)
            rows[i] = Carry(parameter, cotangents.get(i, zero), sweep.take(carries[i].parameter) or zero)
        for capture, total in totals.items():
            if (term := sweep.take(capture)) and term is not total:
                next_total = term if term.dtype is total.dtype else total + cast(term, total.dtype)
                rows[captures[capture]] = Carry(total, constant(total.dtype, 0), next_total)
        terms = {i: sweep.take(x.parameter) for i, x in enumerate(slices, count) if x.array.flags & TRACKED}
        stacked = {i: term for i, term in terms.items() if term}
        results = make_array_loop(
            list(rows.values()), slices + inputs, list(stacked.values()), self.length, not self.reverse
        )
        found = dict(zip([*rows, *stacked], results, strict=True))
        return [cast(found[i], x.dtype) if i in found else None for i, x in enumerate(node.args)]


class _HostArray(NamedTuple):
    dtype: Any
    size: int
    data: Any


def _list_tracked_nodes(roots: Sequence[Node], captures: Sequence[Node]) -> list[Node]:
    """The tracked nodes of a body in topological order, without its parameters and `captures`."""
    outside = set(captures)
    tracked = [root for root in roots if root.flags & TRACKED]
    order = postorder(tracked, lambda node: () if node in outside else get_tracked_operands(node))
    return [node for node in order if node.args and node not in outside]


def make_array_loop(
    carries: Sequence[Carry],
    slices: Sequence[Slices],
    outputs: Sequence[Node],
    length: int | None,
    reverse: bool = False,
) -> list[Node]:
    """The last value of each of `carries`, and then the concatenated values of each of `outputs`."""
    initial = [broadcast(carry.initial, carry.parameter.size) for carry in carries]
    if length == 0:
        return initial + [constant(output.dtype, 0, 0) for output in outputs]
    length = length and operator.index(length)
    results = [broadcast(carry.next_value, carry.parameter.size) for carry in carries] + list(outputs)
    used = set(postorder(results, lambda node: node.args if node.buffer is None else ()))
    slices = [x for x in slices if x.parameter in used]
    body, captures = extract_function([row[0] for row in (*carries, *slices)], results)
    arrays = [broadcast(x.array, x.parameter.size * (length or 0)) for x in slices]
    operands = tuple(require_concrete(x, "scan over") for x in (*initial, *arrays, *captures))
    loop = ArrayLoop(body, len(carries), len(slices), length, bool(reverse))
    node = make(LIBRARY_CALL, BOOL, 1, operands, loop)
    return [loop.get_result(node, i) for i in range(len(results))]


def make_checkpointed_loop(
    carries: Sequence[Carry],
    slices: Sequence[Slices],
    outputs: Sequence[Node],
    length: int | None,
    reverse: bool = False,
) -> list[Node]:
    """As `make_array_loop`, but if the history is large, reverse mode keeps about 2 sqrt(length) carries."""
    results = make_array_loop(carries, slices, outputs, length, reverse)
    carry_bytes = sum(x.parameter.size * x.parameter.dtype.itemsize for x in carries)
    if length is None or length < _MIN_SEGMENTED_LENGTH or length * carry_bytes <= MAX_HISTORY_BYTES:
        return results
    if not any(result.flags & TRACKED for result in results):
        return results

    def run_iterations(values: Sequence[Node], arrays: Sequence[Node], count: int) -> list[Node]:
        segment_carries = [x._replace(initial=value) for x, value in zip(carries, values, strict=False)]
        segment_slices = [x._replace(array=array) for x, array in zip(slices, arrays, strict=True)]
        return make_checkpointed_loop(segment_carries, segment_slices, outputs, count, reverse)

    def get_slices(first: int, count: int) -> list[Node]:
        return [memory.view(array, (count * x.size,), (1,), first * x.size) for x, array in slices]

    root = math.isqrt(length)
    segment_length = min(range(root, root // 2, -1), key=lambda candidate: length % candidate != 0)
    segment_count, remainder = divmod(length, segment_length)
    main_start, remainder_start = (remainder, 0) if reverse else (0, length - remainder)
    parameters = [copy_placeholder(carry.parameter) for carry in carries]
    segments = [make_placeholder(x.dtype, x.size * segment_length, bool(x.flags)) for x, _ in slices]
    inner = run_iterations(parameters, segments, segment_length)
    main = make_array_loop(
        [Carry(*row) for row in zip(parameters, [x.initial for x in carries], inner, strict=False)],
        list(map(Slices, segments, get_slices(main_start, length - remainder))),
        inner[len(carries) :],
        segment_count,
        reverse,
    )
    if not remainder:
        return main
    rest = run_iterations(main, get_slices(remainder_start, remainder), remainder)
    pairs = list(zip(main, rest, strict=True))[len(carries) :]
    return rest[: len(carries)] + [concatenate(pair[:: -1 if reverse else 1]) for pair in pairs]


def concatenate(parts: Sequence[Node]) -> Node:
    """`parts` end to end."""
    sizes = [part.size for part in parts]
    offsets = [sum(sizes[:i]) for i in range(len(parts))]
    indices = [memory.strided((size,), (1,), offset) for size, offset in zip(sizes, offsets, strict=True)]
    return assemble(parts, indices, sum(sizes))


def assemble(parts: Sequence[Node], indices: Sequence[Node], size: int) -> Node:
    """An array of `size` elements with each of `parts` at its `indices`, which do not overlap."""
    value = total = constant(parts[0].dtype, 0, validate_size(size))
    for part, index in zip(parts, indices, strict=True):
        value = memory.scatter(value, part, index, unique=True)
        if part.flags & TRACKED:  # unlike the transpose of an overwrite, that of a sum copies nothing
            total = memory.scatter(total, part, index, operator=ADD, unique=True)
    return reroute(value, total) if total.flags & TRACKED else value
