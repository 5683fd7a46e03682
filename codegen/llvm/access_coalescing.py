"""Merging accesses to neighbouring elements: the fields of a record, or the ends of an interpolation.

Fields are known to be neighbours. Other offsets are kernel arguments, so the passes only guess which
accesses make a pair, and each packet tests the guess.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence

from codegen.ir import loops, ops
from codegen.ir.dtypes import BOOL
from codegen.ir.loops import rebuild_node, with_operands
from codegen.ir.memory import CHECK, GATHER, SCATTER, commute, get_own_record_length, record_field
from codegen.ir.node import BUFFER, Node, Op, make
from codegen.ir.traversal import postorder, rewrite
from codegen.llvm import permute_gather
from codegen.llvm.interleaved_load import MAX_FIELD_COUNT
from codegen.llvm.uniformity import Varies, analyze_uniformity
from codegen.lowering.primitives import CONVERT

RECORD = Op("record", cost=16)  # (source, index, mask), with a result for each element; attr: how many
PAIR = Op("pair", cost=16)  # (source, index, mask, index, mask), with a result for each index
TUPLE = Op("several", cost=0)  # a scatter's values; for a pair, its indices and its masks too

_SHIFTING = {ops.ADD, ops.SUB, ops.MINIMUM, ops.MAXIMUM, CONVERT}  # with a uniform operand, or none


def group_accesses(roots: Sequence[Node]) -> dict[Node, Node]:
    """Map the nodes of a lowered kernel to equal ones in which neighbours are read and written together."""
    order = postorder(roots)
    by_source = defaultdict(list)
    for node in order:
        if node.op is GATHER and not node.args[0].flags:
            by_source[node.args[0]].append(node)
    reads, chains = (
        [x for x in by_source.values() if x[1:] or get_own_record_length(x[0].args[1])],
        list(_find_scatter_chains(order, roots)),
    )
    if not reads and not chains:
        return {root: root for root in roots}

    grouper = _Grouper(order)
    merged: dict[Node, Node] = {}
    for gathers in reads:
        records, rest = grouper.find_records(gathers) if gathers[0].args[0].op is BUFFER else ([], gathers)
        for fields in records:
            merged |= _make_results(make(RECORD, BOOL, 1, fields[0].args, len(fields)), fields)
        for a, b in grouper.pairs(rest) if gathers[0].dtype.bits == 32 else ():
            merged |= _make_results(make(PAIR, BOOL, 1, (*a.args, *b.args[1:])), (a, b))
    for chain in chains:
        merged[chain[-1]] = _regroup_scatters(chain, grouper)

    def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
        node = merged.get(node, node)
        return rebuild_node(node, args)

    return rewrite(roots, rebuild, lambda node: merged.get(node, node).args)


def _make_results(read: Node, gathers: Sequence[Node]) -> dict[Node, Node]:
    return {node: loops.make_result(read, i, node, "lanes", False) for i, node in enumerate(gathers)}


def _find_scatter_chains(order: Sequence[Node], roots: Sequence[Node]) -> Iterator[list[Node]]:
    """Scatters in a row whose order does not matter."""
    scatters = [node for node in order if node.op is SCATTER]
    uses = Counter([*roots, *(arg for node in order for arg in node.args)] if scatters[1:] else ())
    chains: dict[Node, list[Node]] = {}
    for node in scatters:
        before = node.args[0]
        follows = uses[before] == 1 and before.flags == node.flags and commute(before, node)
        chains[node] = chains.pop(before) if follows else []
        chains[node].append(node)
    return (chain for chain in chains.values() if chain[1:])


def _regroup_scatters(chain: Sequence[Node], grouper: _Grouper) -> Node:
    records, rest = grouper.find_records(chain)
    pairs = list(grouper.pairs(rest)) if chain[0].attr.operator else []
    paired = {node for pair in pairs for node in pair}
    operands = [node.args[1:] for node in rest if node not in paired]
    operands += [(_make_operand_tuple(fields, 1), *fields[0].args[2:]) for fields in records]
    operands += [tuple(_make_operand_tuple(pair, i) for i in (1, 2, 3)) for pair in pairs]
    version = chain[0].args[0]
    for args in operands:
        version = with_operands(chain[0], (version, *args))
    return version


def _make_operand_tuple(scatters: Sequence[Node], operand: int) -> Node:
    args = tuple(node.args[operand] for node in scatters)
    return make(TUPLE, args[0].dtype, 1, args)


class _Grouper:
    """Finds neighbours among the gathers or the scatters of one array."""

    def __init__(self, order: Sequence[Node]) -> None:
        self._varies = varies = analyze_uniformity(order)
        self._patterns = permute_gather.classify_indices(order, varies)
        # Indices have one form if they are computed alike, but for values that all lanes share.
        self._forms: dict[Node, int] = {}
        numbers: dict[Hashable, int] = {}
        for node in order:
            if varies[node] is Varies.BY_LANE:
                inner = tuple(self._forms[arg] for arg in node.args if arg in self._forms)
                is_arithmetic = node.op in (*_SHIFTING, ops.MUL) and node.args[0].dtype.is_integer
                is_shift = is_arithmetic and node.op in _SHIFTING and len(inner) == 1
                form = (node.op, inner) if is_arithmetic else node
                self._forms[node] = inner[0] if is_shift else numbers.setdefault(form, len(numbers))

    def find_records(self, accesses: Sequence[Node]) -> tuple[list[list[Node]], list[Node]]:
        """Those that reach consecutive fields of one record, and the rest."""
        runs: list[list[Node]] = []
        waiting: dict[Hashable, list[list[Node]]] = defaultdict(list)  # for their next field
        for node in sorted(accesses, key=lambda node: record_field(node.args[-2])[1]):
            record, field = record_field(node.args[-2])
            if before := waiting[record, node.args[-1], field]:
                run = before.pop()
            else:
                runs.append(run := [])
            run.append(node)
            if len(run) < MAX_FIELD_COUNT and self._varies[record] is Varies.BY_LANE:
                waiting[record, node.args[-1], field + 1].append(run)
        records, rest = [], []
        for run in runs:
            if run[1:] or get_own_record_length(run[0].args[-2]) > MAX_FIELD_COUNT:
                records.append(run)
            else:
                rest += run
        return records, rest

    def pairs(self, accesses: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
        """Likely neighbours: under one mask, at indices of one form that depend on data."""
        groups = defaultdict(list)
        for node in accesses:
            index, mask = node.args[-2:]
            if self._patterns[index] and index in self._forms:
                groups[self._forms[index], mask.args[1] if mask.op is CHECK else mask, node.flags].append(
                    node
                )
        for group in groups.values():
            is_stencil = len(group) > 2 and self._patterns[group[0].args[-2]] is permute_gather.Pattern.STORED
            yield from () if is_stencil else zip(group[::2], group[1::2], strict=False)
