"""Giving the values that different lanes hold in one location the same structure and classes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from operator import attrgetter, is_
from typing import Any

from codegen.ir.dtypes import FLOAT32, FLOAT64
from codegen.ir.functions import depends_on
from codegen.ir.loops import STATE
from codegen.ir.masks import compares_doubles
from codegen.ir.node import SYMBOLIC, Node, constant
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.containers import MAX_DEPTH, is_keyed, make_depth_error
from jitarrays.arrays.descriptor import TENSOR
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.promotion import category, promote
from jitarrays.control.instances import get_instance_layout, list_reachable_arrays
from jitarrays.control.numbers import LaneNumber, get_number_class
from jitarrays.control.snapshots import (
    Column,
    Snapshot,
    copy_tree,
    expand_instance,
    get_children,
    get_layout,
    map_arrays,
    take,
)
from jitarrays.tensors.arranging import broadcast_to
from jitarrays.tensors.tensor import Tensor
from jitarrays.tracing import regions
from jitarrays.tracing.objects import UNDEFINED

_get_class = attrgetter("value.__class__")


class Mismatch(OperandError):
    """Trees that no single tree can stand for. `forms` describes two of them at the location `path`."""

    def __init__(self, first: str, second: str) -> None:
        super().__init__(f"A value is {first} on one side and {second} on the other.")
        self.path, self.forms = "", (first, second)

    def get_label(self, root: str, labels: Iterable[str]) -> str:
        """The user's name for the location, given `labels` for the children of the tree called `root`."""
        for index, label in enumerate(labels):
            if self.path.startswith(prefix := f"[{index}]"):
                return label + self.path.removeprefix(prefix)
        return root + self.path


class Matcher:
    """Matches trees for the loop or branch on `condition`, a flat array or a tensor.

    Numbers that differ become arrays of its variant: a `LaneNumber` if `keeps_numbers` is set. Other objects
    must be equal; if they are not and `strict` is off, the first one stands for all.
    """

    def __init__(
        self, condition: Any, strict: bool, keeps_numbers: bool, is_double: bool | None = None
    ) -> None:
        self.condition, self.strict, self.keeps_numbers = condition, strict, keeps_numbers
        loop = regions.get_innermost_loop()
        # None until `prefers_double` has decided. An enclosing loop that has decided takes precedence.
        self.is_double = is_double if loop is None or loop.is_double is None else loop.is_double
        self.has_numbers = False  # whether it has made a `LaneNumber`
        self.has_tensors = isinstance(condition, Tensor)
        self.placeholders: Sequence[Node] = ()  # the state of a loop over whole arrays
        self.mask = (condition.array if self.has_tensors else condition).node

    def prefers_double(self) -> bool:
        """Whether Python floats that differ become float64, because the code around them uses that."""
        if self.is_double is None:
            self.is_double = compares_doubles(self.mask) or compares_doubles(regions.get_active_mask())
        return self.is_double

    def match(self, trees: Column, depth: int = 0) -> Column:
        """The trees with one structure and the same classes; `trees` itself if they have that already."""
        first = trees[0]
        is_mixed = len(set(map(_get_class, trees))) > 1
        if not is_mixed and first.node:
            return trees
        if is_mixed or (first.children is None and category(first.value.__class__) and not are_equal(trees)):
            trees = self._unify_classes(trees)
            first = trees[0]
        if get_instance_layout(type(first.value)) and self._must_expand(trees):
            if depth > MAX_DEPTH:
                raise make_depth_error(first.value)
            trees = list(map(expand_instance, trees))
            first = trees[0]
        if first.children is None:
            if self.strict and not first.node and not are_equal(trees):
                raise _make_mismatch(_describe_leaf(tree.value) for tree in trees)
            return trees
        if first.key is not None:
            trees = self._unify_keys(trees)
            first = trees[0]
        count = len(first.children or ())
        for tree in trees:
            if tree.key != first.key or len(tree.children or ()) != count:
                raise _make_mismatch(map(_describe_container, trees))
        columns, rows = list(zip(*map(get_children, trees), strict=True)), []
        try:
            for column in columns:
                head = column[0]  # most columns are two flat arrays of one class
                is_same = head.node and len(column) == 2 and type(head.value) is type(column[1].value)
                rows.append(column if is_same else self.match(column, depth + 1))
        except Mismatch as error:
            error.path = get_layout(type(first.value)).step(first.key, len(rows)) + error.path
            raise
        if all(map(is_, rows, columns)):
            return trees
        return [
            Snapshot(tree.value, None, tree.key, [row[i] for row in rows]) for i, tree in enumerate(trees)
        ]

    def _must_expand(self, trees: Column) -> bool:
        """Whether plain objects are merged by attribute. One that all lanes share keeps its identity."""
        leaf_count = sum(tree.children is None for tree in trees)
        return 0 < leaf_count < len(trees) or (leaf_count > 0 and self.strict and not are_equal(trees))

    def _unify_keys(self, trees: Column) -> Column:
        first = trees[0]
        if is_keyed(first.value) and all(set(tree.key) == set(first.key) for tree in trees):
            return [_reorder(tree, first.key) for tree in trees]
        if isinstance(first.value, Tensor):
            self.has_tensors = True
            if shape := max((tree.key for tree in trees), key=len):
                self._check_shape(trees, shape)
                return [tree if tree.key else _broadcast(tree, shape) for tree in trees]
        return trees

    def _check_shape(self, trees: Column, shape: tuple[int, ...]) -> None:
        """Lanes pair the elements of a tensor with those of the condition, whatever their shapes."""
        own = self.condition.shape if isinstance(self.condition, Tensor) else shape
        if any(a != b for a, b in zip_longest(own[::-1], shape[::-1], fillvalue=1)) and self.mask.size != 1:
            nodes = {x.node for tree in trees for x in tree.arrays()[:1] if x.node and x.node.op is not STATE}
            if len(nodes) > 1:
                raise OperandError(
                    f"The condition has shape {own}, but it changes a tensor of shape {shape}."
                )

    def _unify_classes(self, trees: Column) -> Column:
        defined = [tree for tree in trees if tree.value is not UNDEFINED]
        if len(defined) < len(trees):
            common = self.match([_expand_symbolic(tree, self.placeholders) for tree in defined])
            zeros, others = make_zeros(common[0]), iter(common)
            return [zeros if tree.value is UNDEFINED else next(others) for tree in trees]
        values = [tree.value for tree in trees]
        if all(isinstance(value, (list, tuple)) for value in values):
            return trees
        if all(isinstance(value, ArrayBase) or category(type(value)) for value in values):
            if cls := self._join_classes(values):
                return [tree if type(tree.value) is cls else _convert(tree, cls) for tree in trees]
        elif not self.strict and not any(tree.node or tree.children for tree in trees):
            return trees
        raise _make_mismatch(f"of type {get_type_name(type(value))}" for value in values)

    def _join_classes(self, values: Sequence[Any]) -> Any:
        """The class that can hold all of the arrays and numbers `values`, or None."""
        arrays = [value for value in values if isinstance(value, ArrayBase)]
        fixed = [array for array in arrays if not isinstance(array, LaneNumber)]
        mask = self.condition
        if arrays and isinstance(mask, Tensor):
            mask = mask.array
        try:
            joined = promote([*values, class_of(mask.descriptor.with_dtype(promote([True]).dtype))(True)])
        except OperandError:
            return None
        # Widening an array would change the arithmetic of the code that made it.
        if any(array.descriptor.dtype is not joined.dtype for array in fixed):
            return None
        if joined.dtype is FLOAT32 and all(array.dtype is not FLOAT32 for array in arrays):
            joined = joined.with_dtype(FLOAT64) if self.prefers_double() else joined
        is_exact = all(isinstance(array, LaneNumber) and array.is_exact for array in arrays)
        if self.keeps_numbers and len(fixed) < len(values) and (joined.is_leaf or joined.kind is TENSOR):
            self.has_numbers = True
            return get_number_class(class_of(joined), self.prefers_double(), is_exact)
        return class_of(joined)

    def fit_tensors(self, values: Iterable[Any]) -> None:
        """Give the lanes' shape to each tensor in `values` that has no axes but an element for each lane."""
        tensors = [value for value in values if isinstance(value, Tensor) and value.descriptor.is_jit]
        shapes = [tensor.shape for tensor in (self.condition, *tensors) if isinstance(tensor, Tensor)]
        for tensor in tensors:
            if not tensor.ndim and (size := tensor.handles[0].node.size) != 1:
                tensor._shape = next((shape for shape in shapes if math.prod(shape) == size), (size,))


def are_equal(trees: Column) -> bool:
    first = trees[0].value
    if category(type(first)):  # -0.0 is not 0.0, and NaN is NaN
        return all(tree.value is first or repr(tree.value) == repr(first) for tree in trees)
    return all(tree.value is first or _are_equal_objects(tree.value, first) for tree in trees)


def _are_equal_objects(a: Any, b: Any) -> bool:
    """Objects that hold arrays are never equal, as their lanes and gradients would have to be merged."""
    return not list_reachable_arrays((a, b)) and (a == b) is True


def _expand_symbolic(tree: Snapshot, placeholders: Sequence[Node]) -> Snapshot:
    """`tree`, in which the plain objects that hold values of a loop's body are taken apart."""
    if not any(x.children is None and get_instance_layout(type(x.value)) for x in tree.walk()):
        return tree

    def holds_body_values(value: Any) -> bool:
        nodes = [x.node for x in list_reachable_arrays(value)]
        return any(node.flags & SYMBOLIC for node in nodes) or depends_on(nodes, placeholders)

    return take(copy_tree(tree).value, should_expand=holds_body_values)


def _describe_leaf(value: Any) -> str:
    is_readable = type(value).__repr__ is not object.__repr__ and not list_reachable_arrays(value)
    return repr(value) if is_readable else f"one {get_type_name(type(value))}"


def _make_mismatch(descriptions: Iterable[str]) -> Mismatch:
    first, *others = descriptions
    return Mismatch(first, next((other for other in others if other != first), "another such object"))


def _describe_container(tree: Snapshot) -> str:
    contents = len(tree.children or ()) if tree.key is None else tree.key
    return f"a {get_type_name(type(tree.value))} of {contents}"


def _reorder(tree: Snapshot, keys: Sequence[Any]) -> Snapshot:
    children = dict(zip(tree.key, tree.children or (), strict=True))
    return Snapshot(tree.value, None, keys, [children[key] for key in keys])


def _convert(tree: Snapshot, cls: Any) -> Snapshot:
    array = class_of(cls.descriptor)(copy_tree(tree).value)
    array.__class__ = cls
    return take(array)


def _broadcast(tree: Snapshot, shape: Sequence[int]) -> Snapshot:
    return _convert(take(broadcast_to(copy_tree(tree).value, shape)), type(tree.value))


def make_zeros(tree: Snapshot) -> Snapshot:
    """The record of a tree like `tree` whose arrays hold zeros."""
    has_tensor = any(other.key and isinstance(other.value, ArrayBase) for other in tree.walk())

    def make_zero(record: Snapshot) -> Flat:
        assert record.node
        return record.value.of(constant(record.node.dtype, 0, record.node.size if has_tensor else 1))

    return map_arrays(tree, make_zero)
