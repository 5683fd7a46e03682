"""`if_stmt` and `switch`.

Each arm is traced under its mask, which its memory accesses obey, and `select` merges what the arms leave.
The compiler skips an arm that no lane of a packet takes.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from itertools import batched
from typing import Any

from codegen.ir import memory
from codegen.ir.node import Node, SizeError, binary, ceil_div, constant, make_elementwise
from codegen.ir.ops import EQ, SELECT, both
from jitarrays.arrays.access import to_mask_node
from jitarrays.arrays.base import Flat
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import evaluate_arrays
from jitarrays.arrays.operators import is_mask
from jitarrays.control import snapshots
from jitarrays.control.bodies import Body, assign_node, control_flow, get_mask
from jitarrays.control.effects import start_monitor
from jitarrays.control.matching import Matcher, Mismatch
from jitarrays.control.snapshots import Column, Snapshot, get_value, is_one_object
from jitarrays.runtime.flags import JitFlag, flag
from jitarrays.tracing import regions, sites
from jitarrays.tracing.objects import UNDEFINED
from jitarrays.tracing.regions import Region

Arm = tuple[Node, Callable[[], Any]]

# A longer chain of selects keeps too many values live, so the cases of a switch form a tree of this degree.
_MAX_GROUP_SIZE = 16


class Branch:
    """Runs arms whose masks partition the active lanes.

    Each arm sees the arrays, and the containers in `shared`, as they were before the branch. Afterwards they
    hold the merged changes, except for the arrays whose ids are in `excluded`. `group_masks` has, for
    each level of a tree of arms from the leaves up, the union of the masks in each group.
    """

    def __init__(
        self,
        arms: Sequence[Arm],
        matcher: Matcher,
        shared: Any,
        excluded: Collection[int] = (),
        group_masks: Sequence[Sequence[Node]] = (),
    ) -> None:
        self._arms, self._matcher, self._excluded, self._group_masks = arms, matcher, excluded, group_masks
        self._masks, self._before = [mask for mask, _ in arms], snapshots.take(shared)
        self._bodies: list[Body] = []
        self._scattered: set[int] = set()  # a masked write needs no merging
        # By id: an array that changed in place, its first node, and its node after each arm that changed it.
        self._assigned: dict[int, tuple[Any, Node, dict[int, Node]]] = {}
        self.is_matching_arguments = False  # where a `Mismatch` was found

    def run(self) -> Any:
        """What the arms return, each in the lanes of its mask; the last one's in all remaining lanes."""
        before, matcher = self._before, self._matcher
        try:
            results, changes = zip(*map(self._run_arm, self._arms), strict=True)
            # First, since matching may read the arrays within plain objects.
            for array, first, nodes in self._assigned.values():
                assign_node(array, self._merge_assignments(first, nodes))
            matched = matcher.match(results)
            self.is_matching_arguments = changes.count(before) < len(changes)
            arguments = matcher.match(changes) if self.is_matching_arguments else ()
            if arguments:
                snapshots.build(arguments, self._merge, is_one_object)
            result = snapshots.build(matched, self._merge, is_one_object)
        except BaseException:
            snapshots.restore(before)
            for body in reversed(self._bodies):
                body.abandon()
            raise
        if matcher.has_tensors or self._assigned:
            matcher.fit_tensors(map(get_value, snapshots.take((result, before.value)).walk()))
        return result

    def _run_arm(self, arm: Arm) -> tuple[Snapshot, Snapshot]:
        """The result of `arm` and the shared containers after it, whose changes are then undone."""
        region = Region(
            0, both(regions.get_active_mask(), arm[0]), self._matcher.condition.descriptor.backend
        )
        self._bodies.append(body := Body(region))
        before = self._before
        result = snapshots.take(body.run(arm[1]))
        after = before if before.is_current() else snapshots.take(before.value)
        if region.written:
            self._scattered |= region.written.keys()
        if region.assigned:
            self._undo_assignments(body)
        if region.written and not self._assigned.keys().isdisjoint(region.written):
            raise _make_mixed_write_error()
        if after is not before:
            snapshots.build([before], self._restore, lambda _: True)
        return result, after

    def _undo_assignments(self, body: Body) -> None:
        for array, first in body.get_assignments():
            if id(array) in self._scattered:
                raise _make_mixed_write_error()
            if array.node is not first and id(array) not in self._excluded:
                self._assigned.setdefault(id(array), (array, first, {}))[2][len(self._bodies) - 1] = (
                    array.node
                )
                array.node = first

    def _restore(self, column: Column) -> Flat:
        array = column[0].value
        if id(array) not in self._scattered:
            array.node = column[0].node
        return array

    def _merge_assignments(self, first: Node, nodes: dict[int, Node]) -> Node:
        merged = nodes.popitem()[1] if len(nodes) == len(self._arms) else first
        for index, node in nodes.items():
            merged = _select(self._masks[index], node, merged)
        return merged

    def _merge(self, column: Column) -> Flat:
        array, in_place = column[0].value, is_one_object(column)
        if in_place and id(array) in self._scattered:
            return array
        node = _select_column(self._masks, column, self._group_masks)
        if not in_place:
            return array.of(node)
        assign_node(array, node)
        return array


def _select_column(masks: Sequence[Node], column: Column, group_masks: Sequence[Sequence[Node]] = ()) -> Node:
    """Distinct arrays give a result of the masks' size even if they share a node, which `freeze` may undo."""
    if group_masks and any(x.node is not column[0].node for x in column):
        cases: list[Any] = [(mask, x.node) for mask, x in zip(masks[:-1], column, strict=False)]
        for level in (*group_masks, [None]):
            groups = batched(cases, _MAX_GROUP_SIZE)
            cases = [(mask, _select_case(group)) for mask, group in zip(level, groups, strict=True)]
        return _select(masks[-1], column[-1].node, cases[0][1])
    node, array = column[-1].node, column[-1].value
    assert node
    for mask, other in zip(masks[-2::-1], column[-2::-1], strict=True):
        if other.node is not node or (other.value is not array and node.size == 1):
            node = _select(mask, other.node, node)
    return node


def _select_case(cases: Sequence[tuple[Node, Any]]) -> Node:
    """The node of each (mask, node) pair in the lanes of its mask, and the last node in all others."""
    node = cases[-1][1]
    for mask, other in cases[-2::-1]:
        node = _select(mask, other, node)
    return node


def _select(mask: Node, a: Any, b: Any) -> Node:
    try:
        return make_elementwise(SELECT, mask, a, b)
    except SizeError:
        raise OperandError(
            f"The condition has size {mask.size}, but it chooses between arrays of sizes {a.size} and "
            f"{b.size}. Sizes must be equal, or 1 to broadcast."
        ) from None


def _make_mixed_write_error() -> OperandError:
    return OperandError(
        "One body both scatters to an array and changes it in place, as in x += 1. Do one of the two outside."
    )


def _explain_mismatch(error: Mismatch, name: str, label: str | None) -> OperandError:
    prefix = f'In "{label}", ' if label else ""
    return OperandError(
        f'{prefix}"{name}" is {error.forms[0]} after one branch but {error.forms[1]} after another. '
        "Give it the same type and structure in each; only arrays and numbers may differ in value."
    )


def run_branch(branch: Branch, label: str | None, result_labels: Sequence[str] = ()) -> Any:
    """`branch.run()`, with the user's names in the error for arms that disagree."""
    try:
        return branch.run()
    except Mismatch as error:
        root, labels = ("arguments", ()) if branch.is_matching_arguments else ("result", result_labels)
        raise _explain_mismatch(error, error.get_label(root, labels), label) from None


def _run_checked(
    arms: Sequence[Arm],
    functions: Sequence[Any],
    arguments: Any,
    matcher: Matcher,
    mode: str | None,
    label: str | None,
    result_labels: Sequence[str] = (),
    group_masks: Sequence[Sequence[Node]] = (),
) -> Any:
    """Run the `arms`, which call the user's `functions`. Symbolic ones must not replace outer arrays."""
    monitor = None if mode == "evaluated" else start_monitor(functions, arguments)
    result = run_branch(Branch(arms, matcher, arguments, (), group_masks), label, result_labels)
    if monitor:
        monitor.check(is_loop=False)
    return result


def merge_values(
    masks: Sequence[Node], trees: Column, matcher: Matcher, label: str | None, labels: Iterable[str]
) -> Any:
    """New objects that hold what each of `trees` recorded, in the lanes of its mask."""
    try:
        trees = matcher.match(trees)
    except Mismatch as error:
        raise _explain_mismatch(error, error.get_label("result", labels), label) from None
    merged = snapshots.build(
        trees, lambda column: column[0].value.of(_select_column(masks, column)), lambda _: False
    )
    if matcher.has_tensors:
        matcher.fit_tensors(map(get_value, snapshots.take(merged).walk()))
    return merged


def prepare_selector(selector: Flat, mode: str | None, symbolic: JitFlag) -> None:
    """Evaluate the mask or index `selector` if `mode`, or else the flag `symbolic`, asks for that."""
    if (mode == "evaluated" or (mode is None and not flag(symbolic))) and not regions.is_symbolic():
        evaluate_arrays([selector])


@control_flow
def if_stmt[Result](
    args: Sequence[Any],
    cond: Any,
    true_fn: Callable[..., Result],
    false_fn: Callable[..., Result],
    arg_labels: Sequence[str] = (),
    rv_labels: Sequence[str] = (),
    label: str | None = None,
    mode: str | None = None,
    strict: bool = True,
) -> Result:
    """`true_fn(*args)` in the lanes where `cond` holds, and `false_fn(*args)` in the others.

    Gathers and scatters in an arm, and its in-place changes to arrays and `args`, affect only its lanes. A
    Python bool calls just one of the functions. The labels are for error messages. Without `strict`, objects
    other than arrays and numbers may differ between the arms, and the true arm's are returned.
    """
    mask = get_mask(cond, mode)
    if isinstance(mask, bool):
        return (true_fn if mask else false_fn)(*args)
    matcher = Matcher(cond, strict, keeps_numbers=False)
    prepare_selector(mask, mode, JitFlag.SymbolicConditionals)
    arms = [(mask.node, partial(true_fn, *args)), (~mask.node, partial(false_fn, *args))]
    return _run_checked(arms, (true_fn, false_fn), args, matcher, mode, label, rv_labels)


@control_flow
def switch(
    index: Any,
    targets: Sequence[Callable[..., Any]],
    *args: Any,
    mode: str | None = None,
    label: str | None = None,
    **kwargs: Any,
) -> Any:
    """`targets[index](*args, **kwargs)`, lane by lane.

    A mask as the last positional argument, or as `active`, switches lanes off: they give zeros, and the
    targets get True in its place. An active index that names no target raises IndexError. `mode` and `label`
    are as for `if_stmt`.
    """
    if mode not in (None, "symbolic", "evaluated"):
        raise OperandError(f"The mode must be 'symbolic', 'evaluated' or None, not {mode!r}.")
    if not all(map(callable, targets)) or not targets:
        raise OperandError("The targets must be a sequence of one or more functions.")
    active: Any = True
    if is_mask(kwargs.get("active")):
        active, kwargs = kwargs["active"], kwargs | {"active": type(kwargs["active"])(True)}
    elif args and is_mask(args[-1]) and isinstance(args[-1], (Flat, bool)):
        active, args = args[-1], (*args[:-1], type(args[-1])(True))
    if not isinstance(index, Flat):
        if active is not False and not 0 <= operator.index(index) < len(targets):
            raise IndexError(f"switch(): index {index} is out of range for {len(targets)} targets.")
        if isinstance(active, Flat):
            functions = lambda a, k: targets[index](*a, **k), lambda *_: UNDEFINED
            return if_stmt((args, kwargs), active, *functions, label=label, mode=mode)
        return targets[operator.index(index)](*args, **kwargs) if active else None
    if not index.descriptor.dtype.is_integer:
        raise OperandError(f"The index must hold integers, not {get_type_name(type(index))}.")
    prepare_selector(index, mode, JitFlag.SymbolicCalls)

    enabled = both(to_mask_node(index, active), regions.get_active_mask())
    checked, valid = memory.check_index(index.node, enabled, len(targets), sites.get_call_site("switch"))
    masks, *group_masks = _make_case_masks(checked, valid, len(targets))
    arms: list[Arm] = [(mask, partial(x, *args, **kwargs)) for mask, x in zip(masks, targets, strict=True)]
    matcher = Matcher(index, strict=True, keeps_numbers=False)
    arms.append((~valid, lambda: UNDEFINED))
    return _run_checked(arms, targets, (args, kwargs), matcher, mode, label, group_masks=group_masks)


def _make_case_masks(index: Node, valid: Node, count: int, stride: int = 1) -> list[list[Node]]:
    """The lanes of each of `count` cases, where `index // stride` selects, and then those of their groups."""
    key, group_count = (
        index if stride == 1 else index >> stride.bit_length() - 1,
        ceil_div(count, _MAX_GROUP_SIZE),
    )
    levels = _make_case_masks(index, valid, group_count, stride * _MAX_GROUP_SIZE) if group_count > 1 else []
    groups = levels[0] if levels else [valid]
    tests = (binary(EQ, key, constant(key.dtype, i)) for i in range(count))
    return [[both(groups[i // _MAX_GROUP_SIZE], test) for i, test in enumerate(tests)], *levels]
