"""`x[key]` and `x[key] = value`, and the named components of vectors."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, UINT32
from codegen.ir.forwarding import read_view
from codegen.ir.node import Node, SizeError, common_size, scalar
from codegen.ir.ops import SELECT, TRUE, broadcast
from jitarrays.arrays.access import Access, to_index_node, to_mask_node, to_operand_node, wrap_negative_index
from jitarrays.arrays.backends import get_backend
from jitarrays.arrays.base import ArrayBase, Flat, Nested, class_of, extends, get_retyped_class
from jitarrays.arrays.construction import is_foreign_array, make_component, to_ndarray
from jitarrays.arrays.containers import list_flat_arrays, map_arrays
from jitarrays.arrays.descriptor import DYNAMIC, QUATERNION, Descriptor, choose_axis
from jitarrays.arrays.elementwise import as_operand, zip_components
from jitarrays.arrays.errors import OperandError, get_type_name
from jitarrays.arrays.evaluation import observe_size, observe_values, read_element, scheduled
from jitarrays.arrays.fast_paths import Specialization
from jitarrays.arrays.inline_caches import Classes, DispatchTable
from jitarrays.arrays.locking import update_lock
from jitarrays.arrays.lost_writes import reject_temporaries
from jitarrays.arrays.operators import is_mask, where
from jitarrays.arrays.promotion import category, is_host_array, promote
from jitarrays.arrays.selection import Selection, find_true_indices, is_same_mask, select_lanes
from jitarrays.tracing import regions
from jitarrays.tracing.recording import current
from jitarrays.tracing.variables import has_tracked_elements


def _make_index_error(array: Any, index: int, length: int) -> IndexError:
    return IndexError(f"{get_type_name(type(array))}: index {index} is out of range for size {length}.")


def _check_index(array: Any, key: Any, length: int) -> int:
    index = operator.index(key)
    if not -length <= index < length:
        raise _make_index_error(array, index, length)
    return index % length


def _is_mask_key(key: Any) -> bool:
    if isinstance(key, list) or is_host_array(key):
        return len(key) > 0 and promote([key]).dtype is BOOL
    return is_mask(key)


def _get_single_key(array: Flat, key: Any) -> Any:
    """The key for a flat array's one axis."""
    if isinstance(key, tuple):
        keys = [item for item in key if item is not Ellipsis]
        if len(keys) > 1:
            raise IndexError(f"{get_type_name(type(array))} has one axis, but got {len(keys)} indices.")
        return keys[0] if keys else slice(None)
    if isinstance(key, np.ndarray) and key.ndim == 0:
        return key[()]
    return slice(None) if key is Ellipsis else key


def _get_slice_layout(array: Flat, key: slice) -> tuple[tuple[int], tuple[int], int]:
    span = range(observe_size(array))[key]
    return (len(span),), (span.step,), span.start if span else 0


def _make_index_access(array: Flat, key: Any, operation: str) -> Access:
    """The access for an index array. Its negative elements count from the end, as in NumPy."""
    return Access(operation, wrap_negative_index(to_index_node(array, key), array.node.size))


def _assign_masked(array: Flat, mask: Node, value: Any) -> None:
    size = common_size((array.node, mask), "x[mask] = value")
    if isinstance(value, Selection) and is_same_mask(value.lanes.mask, mask):
        value = value.lanes.whole
    node = to_operand_node(array, value)
    if node.size in (1, size) or (size == 1 and not isinstance(value, Selection)):
        with update_lock:
            array.assign(array.of(SELECT(mask, node, array.node)))
        return
    indices = find_true_indices(get_retyped_class(array, BOOL).of(broadcast(mask, size)))
    if indices.size != node.size:
        raise SizeError(
            f"x[mask] = value: got {node.size} values for {indices.size} selected elements out of {size}. "
            "Give one value, one for each selected element, or one for each element."
        )
    with update_lock:
        version = memory.scatter(broadcast(array.node, size), node, indices, unique=True, recoverable=True)
        array.assign(array.of(version))


def _find_masked_assignment(classes: Classes) -> Specialization | None:
    found = where.table.find_specialization(classes)
    return found._replace(target_index=2) if found and found.result_class is classes[2] else None


_masked_assignments = DispatchTable(_find_masked_assignment, lambda mask, value, array: None)


def _try_masked_fast_path(key: Any, value: Any, array: Any) -> bool:
    """Run `array[key] = value` if it is a `select` that keeps the class, and return whether it was."""
    try:
        with update_lock:
            return _masked_assignments[type(key), type(value), type(array)](key, value, array) is not None
    except SizeError:  # `value` may have one element for each selected lane
        return False


@extends(Flat)
class _FlatIndexing:
    def __getitem__(self: Any, key: Any) -> Any:
        """A Python number for an int, unless a transform tracks it; an array for any other key."""
        if type(key) is int and not (current.recorder or scheduled.actions):
            node = self.node
            if node.buffer is not None and not node.flags and 0 <= key < node.size:  # the common case
                return get_backend(self.descriptor.backend).read_element(node.buffer, key)
        key = _get_single_key(self, key)
        if category(type(key)) is int:
            index = _check_index(self, key, self.node.size)
            if has_tracked_elements(self.node):
                return self.of(read_view(regions.get_readable_node(self), (1,), (1,), index))
            return read_element(self, index)
        if isinstance(key, slice):
            return self.of(read_view(regions.get_readable_node(self), *_get_slice_layout(self, key)))
        if not _is_mask_key(key):
            return self.of(_make_index_access(self, key, "x[index]").load(self))
        if is_mask(key) and not isinstance(key, ArrayBase):
            return self.of(self.node)
        mask = to_mask_node(self, key)
        common_size((self.node, mask), "x[mask]")
        return select_lanes(self.of(self.node), mask)

    @reject_temporaries
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        if _try_masked_fast_path(key, value, self):
            return
        key = _get_single_key(self, key)
        if _is_mask_key(key):
            _assign_masked(self, to_mask_node(self, key), value)
            return
        node = to_operand_node(self, value)
        if category(type(key)) is int:
            index = _check_index(self, key, self.node.size)
            layout = (1,), (1,), index
        elif isinstance(key, slice):
            layout = _get_slice_layout(self, key)
        else:
            access = _make_index_access(self, key, "x[index] = value")
            with update_lock:
                access.store(self, node)
            return
        (count,), (step,), start = layout
        if node.size not in (1, count):
            raise SizeError(f"x[{key}] = value: got {node.size} values for {count} elements.")
        mask = regions.get_active_mask()
        if count == self.node.size and step == 1 and mask is TRUE:
            with update_lock:
                self.rebind(broadcast(node, count))
        elif count:
            indices = scalar(UINT32, start) if count == 1 else memory.strided(*layout)
            with update_lock:
                self.rebind(
                    memory.scatter(
                        regions.get_writable_node(self),
                        node,
                        indices,
                        mask,
                        unique=mask is TRUE,
                        recoverable=True,
                    )
                )


def _make_vector(array: Nested, components: Sequence[Any]) -> Any:
    """A plain vector with copies of `elements`, which come from `array`."""
    own = array.descriptor
    axis = DYNAMIC if own.shape[0] == DYNAMIC else choose_axis(len(components))
    if arrays := [component.descriptor for component in components if isinstance(component, ArrayBase)]:
        inner = max(arrays, key=lambda descriptor: descriptor.is_jit)  # a transform may track only some
        return class_of(inner.with_shape((axis, *inner.shape)))(components)
    if components:
        own = own._replace(backend="scalar", ad=False)
    return class_of(own.with_shape((axis, *(() if components else own.shape[1:]))))(components)


def _split_key(array: Nested, key: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The key for the first axis, and those for the rest."""
    at = next((i for i, item in enumerate(key) if item is Ellipsis), None)
    if at is not None:
        key = (*key[:at], *[slice(None)] * (array.ndim - len(key) + 1), *key[at + 1 :])
    if len(key) > array.ndim:
        raise IndexError(f"{get_type_name(type(array))} has {array.ndim} axes, but got {len(key)} indices.")
    return (key[0], key[1:]) if key else (slice(None), ())


def _select_components(array: Nested, key: Any) -> Sequence[int]:
    """The elements that a slice or a sequence of ints picks."""
    length = len(array.components)
    if isinstance(key, slice):
        return range(length)[key]
    if isinstance(key, ArrayBase) and key.descriptor.is_jit:
        raise OperandError(
            f"The components of {get_type_name(type(array))} cannot be chosen by a JIT array. "
            "Write x[:, index] to pick lanes, or use select()."
        )
    if not isinstance(key, (list, np.ndarray, Nested)):
        raise OperandError(
            f"{get_type_name(type(array))} cannot be indexed by a '{get_type_name(type(key))}'."
        )
    return [_check_index(array, item, length) for item in key]


def _mask_columns(array: Nested, mask: Any, *others: Any) -> list[tuple[Any, ...]]:
    if not isinstance(mask, Flat) or mask.descriptor.backend != array.descriptor.backend:
        promote([array], [mask])
        mask = as_operand(get_retyped_class(array, BOOL), mask)
    return zip_components([array, mask, *others], len(array.components))


def _is_index_pair(array: Nested, key: Any) -> bool:
    """Whether `key` is two ints, which index `array` and then its component."""
    is_pair = type(key) is tuple and len(key) == 2 and type(key[0]) is type(key[1]) is int
    return is_pair and issubclass(array.value_type, ArrayBase)


def _is_list_of_numbers(array: Nested) -> bool:
    return array.descriptor.shape == (DYNAMIC,) and not array.descriptor.is_jit


@extends(Nested)
class _NestedIndexing:
    def __getitem__(self: Any, key: Any) -> Any:
        """The element itself for an int; a new array for a slice, a list of ints or a mask."""
        if type(key) is int or category(type(key)) is int:
            try:
                return self.components[key]
            except IndexError:
                raise _make_index_error(self, key, len(self.components)) from None
        if _is_index_pair(self, key):
            return self[key[0]][key[1]]
        if isinstance(key, tuple) or key is Ellipsis:
            first, rest = _split_key(self, key if isinstance(key, tuple) else (key,))
            if not rest:
                return self[first]
            if category(type(first)) is int:
                return self[first][rest]
            components = [self.components[i] for i in _select_components(self, first)]
            if isinstance(rest[-1], int) and self.descriptor.is_jit and len(rest) == self.ndim - 1:
                observe_values([x for x in list_flat_arrays(components) if not has_tracked_elements(x.node)])
                components = [_broadcast_component(component, self.shape[-1]) for component in components]
            return _make_vector(self, [component[rest] for component in components])
        if not _is_mask_key(key):
            return _make_vector(self, [self.components[i] for i in _select_components(self, key)])
        pairs = _mask_columns(self, key)
        if issubclass(self.value_type, ArrayBase):
            return self.of([component[mask] for component, mask in pairs])
        keeps_all = not _is_list_of_numbers(self) or category(type(key))
        return self.of([component for component, mask in pairs if mask or keeps_all])

    @reject_temporaries
    def __setitem__(self: Any, key: Any, value: Any) -> None:
        components = self.components
        if type(key) is int or category(type(key)) is int:
            index = _check_index(self, key, len(components))
            if value is not components[index]:
                components[index] = make_component(self, value)
        elif _is_index_pair(self, key):
            self[key[0]][key[1]] = value
        elif _try_masked_fast_path(key, value, self):
            return
        elif _is_mask_key(key):
            _assign_components_masked(self, _copy_handles(key), value)
        else:
            first, rest = _split_key(self, key if isinstance(key, tuple) else (key,))
            if category(type(first)) is int:
                target, key = (self[first], rest) if rest else (self, first)
                target[key] = value
                return
            _assign_components(self, first, *_copy_handles((rest, value)))


def _copy_handles(operands: Any) -> Any:
    """`operands` with new handles, which keep their values while the target's components are assigned."""
    return map_arrays(lambda array: class_of(array.descriptor)(array), operands)


def _assign_components(array: Nested, first: Any, rest: tuple[Any, ...], value: Any) -> None:
    """`array[first, *rest] = value`, where `first` picks several elements."""
    indices = _select_components(array, first)
    value = to_ndarray(value) if is_foreign_array(value) else value
    is_spread = isinstance(value, (Nested, list, tuple)) or (isinstance(value, np.ndarray) and value.ndim)
    values = list(value) if is_spread else [value]
    if len(values) not in (1, len(indices)):
        raise SizeError(f"x[key] = value: got {len(values)} values for {len(indices)} elements.")
    keeps_lanes = isinstance(first, slice) and not rest  # as `v[:] = 0` does in NumPy
    width = max((part.node.size for part in list_flat_arrays(array)), default=1) if keeps_lanes else 1
    for index, item in zip(indices, itertools.cycle(values)):
        array[(index, *rest)] = item
        if width > 1:
            array.components[index] = _broadcast_component(array.components[index], width)


def _broadcast_component(component: Any, width: int) -> Any:
    return map_arrays(
        lambda leaf: leaf.of(broadcast(leaf.node, width)) if leaf.node.size == 1 else leaf, component
    )


def _assign_components_masked(array: Any, key: Any, value: Any) -> None:
    cls = class_of(array.descriptor)
    value = as_operand(cls, value)
    if _is_list_of_numbers(array) and isinstance(value, Nested) and len(value) not in (1, len(array)):
        array[[i for i, (_, mask) in enumerate(_mask_columns(array, key)) if mask]] = value
        return
    if isinstance(value, Nested):
        value = type(value)(value)  # it may be `array`, or hold its elements
    for index, (component, mask, item) in enumerate(_mask_columns(array, key, value)):
        if isinstance(component, ArrayBase):
            component[mask] = item
        elif mask:
            array[index] = item


def _make_attribute_error(array: Nested, name: str) -> AttributeError:
    return AttributeError(
        f"{get_type_name(type(array))} has {len(array.components)} elements, so it has no '.{name}'."
    )


@cache
def _get_swizzle_class(descriptor: Descriptor, length: int) -> Any:
    keeps_kind = descriptor.kind is QUATERNION and length == 4
    return class_of(descriptor if keeps_kind else descriptor.with_shape((length, *descriptor.shape[1:])))


def _make_swizzle(name: str) -> property:
    indices = ["xyzw".index(letter) for letter in name]
    first, last = indices[0], max(indices)

    def component(self: Nested) -> Any:
        try:
            return self.components[first]
        except IndexError:
            raise _make_attribute_error(self, name) from None

    def components(self: Nested) -> Any:
        if last >= len(self.components):
            raise _make_attribute_error(self, name)
        return _get_swizzle_class(self.descriptor, len(indices))([self.components[i] for i in indices])

    def assign(self: Nested, value: Any) -> None:
        if last >= len(self.components):
            raise _make_attribute_error(self, name)
        self[indices if len(name) > 1 else first] = value

    return property(components if len(name) > 1 else component, assign, doc=f"The components {name}.")


for _length in range(1, 5):
    for _name in map("".join, itertools.product("xyzw", repeat=_length)):
        setattr(Nested, _name, _make_swizzle(_name))
