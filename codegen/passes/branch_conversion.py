"""Select-to-branch conversion: skipping the work that only one value of a mask needs.

Such work is an arm. It moves into a branch, which is a loop of one iteration that no lane may need to enter.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codegen.ir import loops
from codegen.ir.dtypes import BOOL
from codegen.ir.loops import LOOP, Loop, rebuild_node, with_operands
from codegen.ir.memory import CHECK, GATHER, SCATTER, WRITE
from codegen.ir.node import INDEX, SYMBOLIC, Node, constant
from codegen.ir.ops import AND, BITCAST, CAST, EQ, NE, NOT, SELECT
from codegen.ir.traversal import postorder
from codegen.passes.zero_propagation import find_guards, list_linear_operands

MIN_ARM_COST = 32  # instructions, besides one for each result
_MIN_GUARDED_COST = 64  # cheaper work is skipped with the region around it
MAX_DEPTH = 8

# The `attr` of a branch that lanes may enter against their mask. Those that stay out get the initial values.
UNMASKED = "unmasked"


class Arm(NamedTuple):
    """The lanes in which `mask` has the truth value `value`, within the innermost of `enclosing_loops`."""

    mask: Node
    value: bool
    enclosing_loops: tuple[Node, ...]


Conjunction = tuple[Arm, ...]  # the lanes that are in all of these arms; outermost first

_MASK_OPERAND = {CHECK: 1, GATHER: 2, SCATTER: 3, WRITE: 3}


def convert_selects_to_branches(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map the roots of a kernel to equal nodes in which costly arms are branches."""
    order = postorder(roots)
    highest_flags = max(node.flags for node in order)
    return _convert(order, roots, 1 << max(highest_flags.bit_length(), 1), MAX_DEPTH)


def _convert(order: Sequence[Node], roots: Sequence[Node], bit: int, depth: int) -> dict[Node, Node]:
    varying = _find_varying(order)
    arms = _assign_arms(order, roots, varying) if depth else {}
    costs: Counter[Arm] = Counter()
    for node in arms:
        costs[arms[node]] += node.op.cost
    arms = {node: arm for node, arm in arms.items() if costs[arm] >= MIN_ARM_COST}
    if not arms:
        return {root: root for root in roots}

    use_counts = Counter(arg for node in order for arg in node.args)
    use_counts.update([*roots, *(arm.mask for arm in arms.values())])
    new: dict[Node, Node] = {}
    for group in _group_by_arm(order, arms):
        if arm := arms.get(group[0]):
            inner_use_counts = Counter(arg for node in group for arg in node.args)
            outputs = [node for node in group if use_counts[node] > inner_use_counts[node]]
            if sum(node.op.cost for node in group) >= MIN_ARM_COST + len(outputs):
                inputs = {node: new[node] for node in inner_use_counts if node in new}
                mask = new.get(arm.mask, arm.mask)  # a factor of a uniform mask may lie outside this body
                mask = NE(mask, 0) if mask.dtype.is_float else mask if arm.value else ~mask
                new |= _build_branch(mask, group, inputs, outputs, varying, bit, depth)
                continue
        for node in group:
            new[node] = rebuild_node(node, tuple([new.get(arg, arg) for arg in node.args]))
    return new


def _group_by_arm(order: Sequence[Node], arms: dict[Node, Arm]) -> Iterator[list[Node]]:
    """The nodes in topological order: singly, or together with as many others of their arm as possible.

    An arm is split only where it depends on its own results, or on those of an arm that depends on it.
    """
    members = set(order)
    users: dict[Node, list[Node]] = defaultdict(list)
    missing_counts: dict[Node, int] = {}
    external_counts: Counter[Arm] = Counter()  # operands from outside an arm that are still missing
    for node in order:
        arm = arms.get(node)
        operands = ({*node.args, arm.mask} if arm else set(node.args)) & members
        missing_counts[node] = len(operands)
        for operand in operands:
            users[operand].append(node)
            if arm and arms.get(operand) != arm:
                external_counts[arm] += 1
    ready_singles = [node for node in order if not missing_counts[node]]
    ready_by_arm: dict[Arm, list[Node]] = {}
    complete_arms: list[Arm] = []

    def release_users(node: Node) -> None:
        for user in users[node]:
            arm = arms.get(user)
            missing_counts[user] -= 1
            if not missing_counts[user]:
                (ready_by_arm.setdefault(arm, []) if arm else ready_singles).append(user)
            if arm and arms.get(node) != arm:
                external_counts[arm] -= 1
                if not external_counts[arm]:
                    complete_arms.append(arm)

    while ready_singles or ready_by_arm:
        if ready_singles:
            group = [ready_singles.pop()]
            release_users(group[0])
        else:
            arm = complete_arms.pop() if complete_arms else next(iter(ready_by_arm))
            for node in (group := ready_by_arm[arm]):  # grows while it is traversed
                release_users(node)
            del ready_by_arm[arm]
        yield group


def _assign_arms(order: Sequence[Node], roots: Sequence[Node], varying: set[Node]) -> dict[Node, Arm]:
    """The outermost arm that alone needs a node, for the nodes that may be skipped."""
    needs: dict[Node, Conjunction] = dict.fromkeys(roots, ())
    scopes: dict[Node, tuple[Node, ...]] = dict.fromkeys(roots, ())
    arms, guards = {}, find_guards(order, roots, varying, _MIN_GUARDED_COST)
    for node in reversed(order):
        need, scope = needs[node], scopes[node]
        if node.op is CHECK or (node.op is GATHER and not node.args[0].flags & SYMBOLIC):
            # Whether a check fails must not depend on the other lanes of a packet.
            implied = _get_factors(node.args[1 if node.op is CHECK else 2], scope) if need else ()
            need = tuple([arm for arm in need if arm in implied])
        elif not (node.op.arity or node.op is CAST or node.op is BITCAST):
            need = ()
        guarded_need = need
        if guard := guards.get(node):  # its condition must be exact wherever the node is needed
            guarded_need = *need, Arm(*guard, scope)
            earlier = needs.get(guard.condition, need)
            needs[guard.condition] = tuple(
                [x for x in earlier if x in need and x.mask is not guard.condition]
            )
        if guarded_need and node in varying:
            arms[node] = guarded_need[0]
        if node.op is LOOP:
            scope = (*scope, node)
        for operand_index, arg in enumerate(node.args):
            is_linear = guard and arg in list_linear_operands(node)  # its zeros must be exact
            arg_need = _get_operand_need(node, operand_index, need if is_linear else guarded_need, scope)
            arg_need, arg_scope = arg_need[:MAX_DEPTH], scope
            while arg_scope and not arg.flags & arg_scope[-1].args[0].flags:
                arg_scope = arg_scope[:-1]
            if arg.flags.bit_length() != node.flags.bit_length():  # `arg` is computed outside this loop
                arg_need = ()
            scopes[arg] = arg_scope
            earlier = needs.setdefault(arg, arg_need)
            if earlier and earlier is not arg_need:
                needs[arg] = tuple([arm for arm in earlier if arm in arg_need])
    return arms


def _get_operand_need(
    node: Node, operand_index: int, need: Conjunction, scope: tuple[Node, ...]
) -> Conjunction:
    """The lanes in which `node` uses an operand, if `node` is needed in the lanes of `need`."""
    op, operand = node.op, node.args[operand_index]
    if op is SELECT and operand_index:
        mask = node.args[0]
        is_next_case = operand_index == 2 and operand.op is SELECT and _is_case_test(mask)
        return need if is_next_case else (*need, Arm(mask, operand_index == 1, scope))
    if op is AND and operand_index and node.dtype is BOOL:
        return (*need, *_get_factors(node.args[0], scope))
    if op in _MASK_OPERAND and operand_index == _MASK_OPERAND[op]:
        if operand.op is not CHECK:
            return ()  # a mask that guards memory must be exact in every lane
        return _get_factors(operand, scope) if op is WRITE else need
    if op in (SCATTER, WRITE) and (operand_index == 1 or (operand_index == 2 and op is WRITE)):
        return _get_factors(node.args[3], scope)
    return need


def _is_case_test(mask: Node) -> bool:
    """Whether `mask` selects one case of a switch. Its cases are siblings, not nested in each other."""
    return mask.op is EQ or (mask.op is AND and mask.args[1].op is EQ)


def _get_factors(mask: Node, scope: tuple[Node, ...]) -> Conjunction:
    """Arms that each contain all lanes of `mask`, outermost first."""
    factors: list[Arm] = []
    stack = [mask]
    while stack and len(factors) + len(stack) <= 2 * MAX_DEPTH:
        factor = stack.pop()
        if factor.op is AND:
            stack += factor.args[::-1]
        elif factor.op is CHECK:
            stack.append(factor.args[1])
        elif factor.op is NOT:
            factors.append(Arm(factor.args[0], False, scope))
        elif factor.args:
            factors.append(Arm(factor, True, scope))
    return tuple(factors)


def _find_varying(order: Sequence[Node]) -> set[Node]:
    """Values that all lanes share are computed once anyway."""
    varying: set[Node] = set()
    for node in order:
        if node.op is INDEX or node.flags & SYMBOLIC or not varying.isdisjoint(node.args):
            varying.add(node)
    return varying


def _build_branch(
    mask: Node,
    nodes: Sequence[Node],
    inputs: dict[Node, Node],
    outputs: Sequence[Node],
    varying: set[Node],
    bit: int,
    depth: int,
) -> dict[Node, Node]:
    """The `outputs` of `nodes` as results of a branch. Varying inputs enter as state variables."""
    inside = {x: loops.make_state(bit, x.dtype, 1) if x in varying else value for x, value in inputs.items()}
    rows = [(loops.make_state(bit, BOOL, 1), mask, constant(BOOL, False))]
    rows += [(inside[x], value, inside[x]) for x, value in inputs.items() if x in varying]
    for node in nodes:
        inside[node] = with_operands(node, tuple(inside[arg] for arg in node.args))
    roots = [inside[node] for node in outputs]
    body = postorder(roots, lambda node: node.args if node.flags & bit else ())
    nested = _convert(body, roots, bit << 1, depth - 1)
    first = len(rows)
    rows += [(loops.make_state(bit, root.dtype, 1), constant(root.dtype, 0), nested[root]) for root in roots]
    branch = loops.make_loop(Loop.from_rows(rows), 1)
    branch.attr = UNMASKED
    return {
        node: loops.make_result(branch, first + i, node, "lanes", False) for i, node in enumerate(outputs)
    }
