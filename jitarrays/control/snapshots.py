"""Recording the containers that pass through control flow, and building new ones from such records."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, MutableMapping, Sequence
from itertools import repeat
from operator import attrgetter, is_
from typing import Any

from codegen.ir.node import Node, is_literal
from jitarrays.arrays.base import ArrayBase, Flat
from jitarrays.arrays.containers import (
    MAX_DEPTH,
    Layout,
    get_container_layout,
    get_field_names,
    is_keyed,
    layout_of,
    make_depth_error,
)
from jitarrays.control.instances import assign_attributes, get_instance_layout


class Snapshot:
    """An object, and what it held at one moment: a node, or children and a layout key, or neither."""

    __slots__ = ("_arrays", "children", "key", "node", "value")

    def __init__(
        self, value: Any, node: Node | None = None, key: Any = None, children: list[Snapshot] | None = None
    ) -> None:
        self.value, self.node, self.key, self.children = value, node, key, children
        self._arrays: list[Snapshot] | None = None

    def walk(self) -> list[Snapshot]:
        """This and all below it, breadth first."""
        found = [self]
        for snapshot in found:
            if snapshot.children:
                found += snapshot.children
        return found

    def arrays(self) -> list[Snapshot]:
        """The records of the flat arrays, depth first."""
        if self.children is None:
            return [self] if self.node else []
        if self._arrays is None:
            found: list[Snapshot] = []
            for child in self.children:
                found += (child,) if child.node else child.arrays()
            self._arrays = found
        return self._arrays

    def is_current(self) -> bool:
        """Whether the objects still hold what was recorded."""
        if self.children is None:
            return self.node is None or self.value.node is self.node
        if type(self.value) is not tuple and not _holds(self, list(map(get_value, self.children))):
            return False
        for child in self.children:
            if child.value.node is not child.node if child.node else not child.is_current():
                return False
        return True


Column = Sequence[Snapshot]  # the same location in several trees

get_value, get_children = attrgetter("value"), attrgetter("children")


def get_layout(cls: type) -> Layout:
    """The layout of the class of a record that has children."""
    return layout_of(cls) or get_instance_layout(cls) or get_container_layout(cls)


def _holds(tree: Snapshot, children: Sequence[Any]) -> bool:
    """Whether the container of `tree` has its recorded key and these very children."""
    current, key = get_layout(type(tree.value)).split(tree.value)
    return key == tree.key and len(current) == len(children) and all(map(is_, current, children))


def take(value: Any, depth: int = 0, should_expand: Callable[[Any], bool] | None = None) -> Snapshot:
    """Record `value` and all that it holds. A plain object is a leaf, unless `should_expand(object)`."""
    layout = layout_of(type(value))
    if should_expand and get_instance_layout(type(value)) and should_expand(value):
        layout = get_layout(type(value))
    if layout is None:
        return Snapshot(value, value.node if isinstance(value, Flat) else None)
    if depth > MAX_DEPTH:
        raise make_depth_error(value)
    children, key = layout.split(value)
    records = [
        Snapshot(x, x.node) if isinstance(x, Flat) else take(x, depth + 1, should_expand) for x in children
    ]
    return Snapshot(value, None, key, records)


def expand_instance(tree: Snapshot) -> Snapshot:
    """`tree`, with the current attributes of its value as children if that is a plain object."""
    if tree.children is not None:
        return tree
    unexpanded = [tree.value]  # it may refer to itself
    return take(tree.value, should_expand=lambda _: bool(unexpanded and unexpanded.pop() is tree.value))


def map_arrays(tree: Snapshot, function: Callable[[Snapshot], Any]) -> Snapshot:
    """The record of new containers like those of `tree`, with `function(record)` for each flat array."""
    if tree.children is None:
        return take(function(tree)) if tree.node else tree
    children = [
        Snapshot(array := function(x), array.node) if x.node else map_arrays(x, function)
        for x in tree.children
    ]
    return Snapshot(_join(tree, list(map(get_value, children))), None, tree.key, children)


def _join(tree: Snapshot, children: list[Any]) -> Any:
    cls = type(tree.value)
    if cls is tuple:
        return tuple(children)
    container = get_layout(cls).join(cls, tree.key, children)
    if type(container) is not cls and issubclass(cls, type(container)):  # a tensor that is a `LaneNumber`
        container.__class__ = cls
    return container


def build(trees: Column, array: Callable[[Column], Any], keeps: Callable[[Column], bool]) -> Any:
    """A tree like the matching `trees`, with `array(column)` for each flat array.

    Where `keeps(column)` holds, the first tree's own container is used, and changed in place.
    """
    first = trees[0]
    if first.children is None:
        return array(trees) if first.node else first.value
    children = [
        array(column) if column[0].node else build(column, array, keeps)
        for column in zip(*map(get_children, trees), strict=True)
    ]
    if not keeps(trees):
        return _join(first, children)
    return first.value if _holds(first, children) else _refill(first.value, _join(first, children))


def is_one_object(column: Column) -> bool:
    """Whether all trees have the same object in this location."""
    return all(map(is_, map(get_value, column), repeat(column[0].value)))


def _refill(container: Any, contents: Any) -> Any:
    """Give `container` what `contents` holds and return it, or return `contents` if it is immutable."""
    if type(contents) is not type(container) or isinstance(container, tuple):
        return contents
    if isinstance(container, list):
        container[:] = contents
    elif isinstance(container, deque):
        container.clear()
        container.extend(contents)
    elif layout := get_instance_layout(type(container)):
        values, names = layout.split(contents)
        assign_attributes(container, names, values)  # type: ignore[arg-type]
    elif isinstance(container, ArrayBase):
        container.assign(contents)
    elif is_keyed(container) and isinstance(container, MutableMapping):
        container.clear()
        container.update(contents)
    elif is_keyed(container):
        return contents
    else:
        for name in get_field_names(type(container)) or vars(contents):
            object.__setattr__(container, name, getattr(contents, name))
    return container


def _copy_array(record: Snapshot) -> Flat:
    return record.value.of(record.node)


def copy_tree(tree: Snapshot) -> Snapshot:
    """The record of new objects that hold what `tree` recorded."""
    return map_arrays(tree, _copy_array)


def restore(tree: Snapshot) -> None:
    """Give the recorded objects back what they held."""
    for array in tree.arrays():
        array.value.node = array.node
    build([tree], lambda column: column[0].value, lambda _: True)


def get_classes(tree: Snapshot) -> list[tuple[type, Any]]:
    """The classes, and the shapes of tensors."""
    return [(x.value.__class__, isinstance(x.value, ArrayBase) and x.key) for x in tree.walk()]


def has_changed(tree: Snapshot) -> bool:
    """Whether the objects of `tree` have changed. Evaluating a literal is no change."""
    for record in tree.arrays():
        if record.node and record.value.node.buffer is not None and is_literal(record.node):
            record.node = record.value.node
    return not tree.is_current()
