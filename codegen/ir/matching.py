"""Separating the structure of a graph from its values, which is most of the work of a cache hit.

A generic walk gives a flat key. When a key occurs again, it gets a matcher that only verifies a graph against
it, in a few bulk operations, which is several times faster. Programs repeat their sequence of graphs, so the
structures that followed the previous one are tried first.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from operator import attrgetter, itemgetter
from typing import Any
from weakref import ref

from codegen.ir.memoization import Recent
from codegen.ir.node import Node

Key = tuple[Any, ...]
Columns = list[Sequence[Any]]

_MAX_MATCHED_NODES = 200_000
_MAX_SUCCESSORS = 4


def make_item_getter(indices: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """The quickest way to the items at `indices` of a sequence."""
    if len(indices) > 1:
        return itemgetter(*indices)
    return itemgetter(slice(indices[0], indices[0] + 1) if indices else slice(0))


class Pattern:
    """How a walk treats one kind of node. Attribute names may be dotted, and "" is the node itself.

    The attributes `keyed` go into the key, and those in `fixed` have the given values. Any node that agrees
    in both must be valid to treat this way. `outputs` names the attribute to append to each column.
    The walk goes on to the first `max_operands` operands, or to all of them for None. The op of a node
    that `is_elementwise` implies how many it has.
    """

    def __init__(
        self,
        keyed: Sequence[str],
        fixed: Mapping[str, Any],
        outputs: Mapping[int, str],
        max_operands: int | None,
        is_elementwise: bool = False,
    ) -> None:
        self.outputs, self.max_operands, self.is_elementwise = outputs, max_operands, is_elementwise
        self.checked = *keyed, *fixed
        self.read_key = attrgetter(*keyed) if keyed else type
        self.readers = [(column, attrgetter(name) if name else None) for column, name in outputs.items()]
        # CPython specializes the attribute loads of a comprehension, but not those of `attrgetter`.
        key = ", ".join(f"x.{name}" for name in keyed) or "type(x)"
        tests = "".join(f" if x.{name} {'is' if fixed[name] is None else '=='} {name}" for name in fixed)
        self.read_keys = eval(f"lambda nodes: [({key}) for x in nodes{tests}]", dict(fixed))


class Successors[Item](list[ref[Item]]):
    """Weak references to the items that have lately followed one item, the latest first."""

    def add(self, item: Item) -> None:
        self[:] = [ref(item), *(x for x in self if x() is not item)][:_MAX_SUCCESSORS]


class _Structure:
    """An interned key, its matcher once it has occurred twice, and the structures that have followed it."""

    __slots__ = ("__weakref__", "header", "key", "matcher", "successors")

    def __init__(self, key: Key) -> None:
        self.key, self.header = key, key[:2]
        self.matcher: _Matcher | None = None
        self.successors = Successors[_Structure]()


class Walker:
    """Walks graphs, in which `classify` gives the pattern of each node."""

    def __init__(self, classify: Callable[[Node], Pattern], column_count: int) -> None:
        self._classify, self._columns = classify, range(column_count)
        self._structures: Recent[_Structure] = Recent(limit=250_000)  # weighed in nodes
        self._previous = _Structure(())

    def walk(self, roots: Sequence[Node], known: list[Node]) -> tuple[Key, list[Node], Columns]:
        """The key of the nodes at and below `roots` that are not `known`.

        Also return all nodes in the order met, starting with `known`, and the outputs of the new ones.
        """
        header, successors = (len(roots), len(known)), self._previous.successors
        for reference in successors:
            structure: Any = reference()  # a successor has a matcher
            if structure and structure.header == header and (found := structure.matcher.match(roots, known)):
                self._previous = structure
                return found
        key, nodes, columns = self._walk_generically(roots, known)
        if len(nodes) > _MAX_MATCHED_NODES:
            return key, nodes, columns
        structure = self._structures.get(key)
        if structure is None:
            structure = self._structures.put(key, _Structure(key), len(nodes) + 100)
        else:
            structure.matcher = structure.matcher or _Matcher(structure.key, len(columns))
            successors.add(structure)
        self._previous = structure
        return structure.key, nodes, columns

    def _walk_generically(self, roots: Sequence[Node], known: list[Node]) -> tuple[Key, list[Node], Columns]:
        """In the key, a node met before is its number, and a new one is (pattern, values, operand count)."""
        classify, numbers, node_count = self._classify, dict(zip(known, count())), len(known)
        queue = list(roots)
        columns: list[Any] = [[] for _ in self._columns]
        key: list[Any] = [len(roots), len(known)]
        for node in queue:
            if (number := numbers.setdefault(node, node_count)) != node_count:
                key.append(number)
                continue
            node_count += 1
            pattern = classify(node)
            queue += (operands := node.args[: pattern.max_operands])
            key += pattern, pattern.read_key(node), len(operands) and len(node.args)
            for column, read in pattern.readers:
                columns[column].append(read(node) if read else node)
        return tuple(key), list(numbers), columns


class _Matcher:
    """Verifies graphs against `key`. It lists the edges in the order of the walk, and picks from those."""

    def __init__(self, key: Key, column_count: int) -> None:
        self._key, (root_count, known_count) = key, key[:2]
        visited_edges = list(range(root_count))  # an operand that the walk leaves out still has an edge
        edge_count, tokens = root_count, iter(key[2:])
        self._expanded_edges: list[int] = []  # those whose nodes have operands to visit
        self._operand_counts: list[int] = []  # of the nodes whose op does not imply theirs
        new_edges: list[int] = []
        repeated_edges, repeated_numbers, variadic_numbers = [], [], []
        groups: dict[Pattern, dict[int, Any]] = defaultdict(dict)  # the keyed values, by a node's number
        outputs: list[dict[int, str]] = [{} for _ in range(column_count)]  # likewise an attribute's name
        for edge, token in zip(visited_edges, tokens, strict=True):
            if type(token) is int:
                repeated_edges.append(edge)
                repeated_numbers.append(token)
                continue
            number = known_count + len(new_edges)
            new_edges.append(edge)
            groups[token][number], operand_count = next(tokens), next(tokens)
            for column, name in token.outputs.items():
                outputs[column][number] = name
            if token.max_operands != 0 and not token.is_elementwise:
                variadic_numbers.append(number)
                self._operand_counts.append(operand_count)
            if operand_count:
                self._expanded_edges.append(edge)
                visited_edges += range(edge_count, edge_count + operand_count)[: token.max_operands]
                edge_count += operand_count
        self._get_new, self._get_repeated, self._get_earlier, self._get_variadic = map(
            make_item_getter, (new_edges, repeated_edges, repeated_numbers, variadic_numbers)
        )
        self._groups = [(x.read_keys, make_item_getter(list(y)), list(y.values())) for x, y in groups.items()]
        self._columns = [(i, *_make_column_reader(names)) for i, names in enumerate(outputs) if names]
        self._no_columns: Columns = [()] * column_count

    def match(self, roots: Sequence[Node], known: list[Node]) -> tuple[Key, list[Node], Columns] | None:
        """The result of the walk, or None if the graph has another key."""
        edges = list(roots)
        try:
            for edge in self._expanded_edges:
                edges += edges[edge].args
            nodes = [*known, *self._get_new(edges)]
            if self._get_repeated(edges) != self._get_earlier(nodes):
                return None
            for read_keys, get_group, expected in self._groups:
                if read_keys(get_group(nodes)) != expected:
                    return None
        except IndexError:
            return None
        operand_counts = [len(node.args) for node in self._get_variadic(nodes)]
        if operand_counts != self._operand_counts or len(set(nodes)) != len(nodes):
            return None
        columns = self._no_columns.copy()
        for index, get_members, read in self._columns:
            columns[index] = read(get_members(nodes))
        return self._key, nodes, columns


def _make_column_reader(names: Mapping[int, str]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """A getter of the nodes with the numbers in `names`, and one of their attributes with those names."""
    name, *others = set(names.values())
    if others:
        attributes = list(names.values())
        return make_item_getter(list(names)), lambda nodes: list(map(getattr, nodes, attributes))
    return make_item_getter(list(names)), _get_attribute_reader(name)


@cache
def _get_attribute_reader(name: str) -> Callable[[Sequence[Node]], Sequence[Any]]:
    return eval(f"lambda nodes: [x.{name} for x in nodes]") if name else tuple
