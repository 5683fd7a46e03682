"""Gathers and scatters: reading and writing at indices that the program computes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

import numpy as np

from codegen.ir.ops import cast
from jitarrays.arrays.access import Access, is_flat_operand, to_index_node, to_mask_node, to_operand_node
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, get_leaf_class, is_number_list
from jitarrays.arrays.containers import (
    get_children,
    is_container,
    list_flat_arrays,
    map_children,
    zip_children,
)
from jitarrays.arrays.descriptor import DYNAMIC
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.elementwise import zip_components
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.locking import update_lock
from jitarrays.arrays.promotion import category
from jitarrays.operations.creation import copy, zeros
from jitarrays.operations.reductions import COMBINATIONS, ReduceOp, get_lane_operator, get_operator
from jitarrays.tracing.objects import cache_by_class


class ReduceMode(Enum):
    """A hint for scatters. `Permute` and `NoConflicts` promise distinct indices; the rest mean `Auto`."""

    Auto = 0
    Direct = 1
    Local = 2
    NoConflicts = 3
    Expand = 4
    Permute = 5


_DISTINCT = ReduceMode.Permute, ReduceMode.NoConflicts


def _is_vector(value: Any) -> bool:
    """Whether an index or a mask has an element for each component."""
    return isinstance(value, Nested) and value.descriptor.is_jit


@cache_by_class
def _is_flat_vector_class(cls: Any) -> bool:
    """Whether `cls` is a class with a fixed number of flat arrays as its components."""
    return issubclass(cls, Nested) and cls.jit_length > 0 and issubclass(cls.value_type, Flat)


def _share_backend(cls: Any, array: ArrayBase) -> bool:
    return cls.descriptor.backend == array.descriptor.backend


def _refuse_tensor(array: ArrayBase) -> None:
    if not isinstance(array, (Flat, Nested)):
        raise OperandError("A tensor has several axes. Index it, or use its flat .array.")


class _Accesses:
    """Makes the `Access` for an index and a mask once, however many arrays use it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._made: dict[tuple[int, int], tuple[Access, Any, Any]] = {}

    def of(self, array: Flat, index: Any, active: Any) -> Access:
        made = self._made.get(key := (id(index), id(active)))
        if made is None:
            access = Access(self.name, to_index_node(array, index), to_mask_node(array, active))
            made = self._made[key] = access, index, active  # the last two keep their ids valid
        return made[0]


def _list_lanes(array: Any, index: Any, active: Any, value: Any = 0) -> Iterator[tuple[int | None, Any]]:
    """The index (None if inactive) and the value of each lane of an access to a `scalar` vector."""
    for lane_index, is_active, item in np.broadcast(*(np.asarray(x, object) for x in (index, active, value))):
        if category(type(lane_index)) is not int:
            raise OperandError(f"An index must be an integer, not {type(lane_index).__name__}.")
        if is_active and not 0 <= lane_index < len(array):
            raise IndexError(
                f"{get_type_name(type(array))}: index {lane_index} is out of range for size {len(array)}."
            )
        yield lane_index if is_active else None, item


def _gather(cls: Any, source: Any, index: Any, active: Any, shape: Any, accesses: _Accesses) -> Any:
    if isinstance(source, Flat) and issubclass(cls, Flat) and _share_backend(cls, source):
        return cls.of(cast(accesses.of(source, index, active).load(source), cls.dtype))
    if is_container(source):
        return map_children(lambda x: _gather(_get_class(x), x, index, active, None, accesses), source)
    if not isinstance(source, ArrayBase):
        return source
    _refuse_tensor(source)
    if is_number_list(source) and issubclass(cls, ArrayBase) and cls.descriptor.is_jit:
        source = get_leaf_class(cls)(source)
    if is_number_list(source):
        if category(type(index)) and issubclass(cls, Nested) and DYNAMIC not in cls.descriptor.shape:
            fields = cls.descriptor.shape[0]
            index = range(index * fields, (index + 1) * fields)
        if len(source) == 1:
            index = np.zeros_like(index)
        values = [0 if i is None else source[i] for i, _ in _list_lanes(source, index, active)]
        return cls(values) if issubclass(cls, ArrayBase) else cls(*values)
    if not issubclass(cls, Nested) or not _share_backend(cls, source):
        raise OperandError(f"Cannot gather a {get_type_name(cls)} from a {get_type_name(type(source))}.")
    if isinstance(source, Flat) and not _is_vector(index):
        return _gather_records(cls, source, accesses.of(source, index, active), shape)
    each = _zip_components(cls.descriptor.shape[0], [source], index, active)
    return cls.of([_gather(cls.value_type, part, i, mask, None, accesses) for part, i, mask in each])


def _zip_components(length: int, arrays: list[Any], index: Any, active: Any) -> list[tuple[Any, ...]]:
    """The parts of `arrays`, the index and the mask for each component."""
    if not _is_vector(index) and not _is_vector(active):
        return [(*parts, index, active) for parts in zip_components(arrays, length)]
    vectors = [x if _is_vector(x) else None for x in (index, active)]
    return [
        (*parts, index if own_index is None else own_index, active if own_mask is None else own_mask)
        for *parts, own_index, own_mask in zip_components([*arrays, *vectors], length)
    ]


def _get_class(value: Any) -> Any:
    return class_of(value.descriptor) if isinstance(value, ArrayBase) else type(value)


@cache_by_class
def _find_loader(
    cls: Any, source_class: Any, index_class: type, mask_class: type
) -> Callable[..., Any] | None:
    """The function of (class, source, access) for a gather that needs just one `Access` and no cast."""
    is_vector = _is_flat_vector_class(cls)
    if not (is_vector or issubclass(cls, Flat)) or issubclass(mask_class, Nested):
        return None
    if not is_flat_operand(index_class, cls.descriptor.backend, "iu"):
        return None
    if source_class is cls:
        return _gather_components if is_vector else lambda cls, source, access: cls.of(access.load(source))
    return _gather_records if source_class is cls.value_type and is_vector else None


def _gather_components(cls: Any, source: Nested, access: Access) -> Any:
    make_component = cls.value_type.of
    return cls.of([make_component(access.load(component)) for component in source.components])


def _gather_records(cls: Any, source: Flat, access: Access, shape: Sequence[int] | None = None) -> Any:
    """Vectors whose components lie side by side in a flat array."""
    if shape is None and DYNAMIC in cls.descriptor.shape:
        raise OperandError(
            f"The size of a {get_type_name(cls)} is not fixed: pass shape=(components, lanes)."
        )
    if shape is None and issubclass(flat := cls.value_type, Flat):
        count = cls.descriptor.shape[0]
        return cls.of([flat.of(cast(access.load(source, i, count), flat.dtype)) for i in range(count)])
    result = zeros(cls, 1 if shape is None else shape)
    leaves = list_flat_arrays(result)
    for field, leaf in enumerate(leaves):
        leaf.rebind(cast(access.load(source, field, len(leaves)), leaf.dtype))
    return result


@operation
def gather(
    dtype: Any,
    source: Any,
    index: Any,
    active: Any = True,
    mode: ReduceMode = ReduceMode.Auto,
    shape: Sequence[int] | None = None,
) -> Any:
    """`source[index]` as a `dtype` where `active` holds, and 0 elsewhere. An index out of range raises.

    `source` may be nested, or a container. A vector class with a flat source reads records of
    consecutive elements; `shape` gives their size if the class does not.
    """
    if not isinstance(dtype, type):
        raise OperandError("The first argument must be the class of the result, as in gather(Float, x, i).")
    if shape is None and (load := _find_loader(dtype, type(source), type(index), type(active))):
        return load(
            dtype, source, Access("gather", index.node, to_mask_node(source, active), library_depth=2)
        )
    if not isinstance(source, ArrayBase) and (not is_container(source) or issubclass(dtype, ArrayBase)):
        raise OperandError(
            f"The source must be an array, not a {get_type_name(type(source))}. Convert it first."
        )
    return _gather(dtype, source, index, active, shape, _Accesses("gather"))


def _scatter(
    op: ReduceOp, target: Any, value: Any, index: Any, active: Any, unique: bool, accesses: _Accesses
) -> None:
    if isinstance(target, Flat) and not _is_vector(index):
        operator = None if op is ReduceOp.Identity else get_operator(op, target.dtype)
        access = accesses.of(target, index, active)
        fields = list_flat_arrays(value) if _is_vector(value) else [value]
        for field, item in enumerate(fields):
            node = to_operand_node(target, item)
            with update_lock:
                access.store(target, node, operator, unique, field, len(fields))
        return
    if is_container(target):
        for part, item in zip_children(target, value)[0]:
            if _is_target(part):
                _scatter(op, part, item, index, active, unique, accesses)
        return
    if not isinstance(target, ArrayBase):
        raise OperandError(f"The target must be an array, not a {get_type_name(type(target))}.")
    _refuse_tensor(target)
    operator = None if op is ReduceOp.Identity else get_lane_operator(op, target)
    if is_number_list(target):
        for lane_index, item in list(_list_lanes(target, index, active, value)):
            if lane_index is not None:
                with update_lock:
                    target[lane_index] = COMBINATIONS[op][1](target[lane_index], item) if operator else item
    else:
        if isinstance(target, Nested) and not isinstance(value, Nested):
            value = _get_class(target)(value)
        length = len(target.components) if isinstance(target, Nested) else DYNAMIC
        for part, item, i, mask in _zip_components(length, [target, value], index, active):
            _scatter(op, part, item, i, mask, unique, accesses)


def _is_target(value: Any) -> bool:
    return isinstance(value, ArrayBase) or is_container(value)


def _write(
    name: str, op: ReduceOp, target: Any, value: Any, index: Any, active: Any, mode: ReduceMode
) -> None:
    unique = mode in _DISTINCT
    is_vector = _is_flat_vector_class(cls := type(target))
    is_direct = (
        type(value) is cls if is_vector else isinstance(target, Flat) and not isinstance(value, Nested)
    )
    if is_direct and isinstance(index, Flat) and not isinstance(active, Nested):
        operator = None if op is ReduceOp.Identity else get_lane_operator(op, target)
        access = Access(name, to_index_node(target, index), to_mask_node(target, active), library_depth=3)
        if is_vector:
            pairs = [
                (part, item.node) for part, item in zip(target.components, value.components, strict=True)
            ]
        else:
            pairs = [(target, to_operand_node(target, value))]
        with update_lock:
            for part, node in pairs:
                access.store(part, node, operator, unique)
        return
    if not isinstance(target, Flat) or isinstance(index, Nested):
        if is_container(target) and not any(map(_is_target, get_children(target))):
            raise OperandError(
                f"The target must be an array, but this {get_type_name(type(target))} holds none."
            )
        # The target's parts change one by one, and may be operands.
        value, index, active = copy((value, index, active))
    _scatter(op, target, value, index, active, unique, _Accesses(name))


@operation
def scatter(
    target: Any, value: Any, index: Any, active: Any = True, mode: ReduceMode = ReduceMode.Auto
) -> None:
    """`target[index] = value` where `active` holds. An index out of range raises.

    `target` may be nested, or a container. A vector goes to a flat target as a record of adjacent elements.
    """
    _write("scatter", ReduceOp.Identity, target, value, index, active, mode)


@operation
def scatter_reduce(
    op: ReduceOp, target: Any, value: Any, index: Any, active: Any = True, mode: ReduceMode = ReduceMode.Auto
) -> None:
    """As `scatter`, but each lane combines its value with the element by `op`."""
    _write("scatter_reduce", op, target, value, index, active, mode)


@operation
def scatter_add(
    target: Any, value: Any, index: Any, active: Any = True, mode: ReduceMode = ReduceMode.Auto
) -> None:
    """As `scatter`, but each lane adds its value to the element."""
    _write("scatter_add", ReduceOp.Add, target, value, index, active, mode)
