"""Picking lanes out of containers, and the flat indices that a NumPy-style index stands for."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

from codegen.ir.node import validate_size
from jitarrays.arrays.base import ArrayBase, Flat, class_of
from jitarrays.arrays.containers import list_flat_arrays
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.evaluation import evaluate_arrays
from jitarrays.arrays.promotion import category
from jitarrays.operations.creation import arange, zeros
from jitarrays.operations.layout import meshgrid
from jitarrays.operations.sizes import broadcast_lanes, map_child_arrays, width


@operation
def slice(value: Any, index: Any = None) -> Any:
    """The lanes `index` of an array or a container. One lane gives numbers and `scalar` arrays."""
    if index is None and width(value) != 1:
        raise OperandError(f"Without an index the width must be 1, not {width(value)}.")
    index = 0 if index is None else index
    is_single = category(type(index)) is int
    if is_single:
        evaluate_arrays(list_flat_arrays(value))
    if not isinstance(value, ArrayBase):
        return map_child_arrays(lambda child: slice(child, index), value)
    if isinstance(value, Flat):
        return value[0 if is_single and len(value) == 1 else index]
    if not value.descriptor.is_jit:
        return +value
    own = value.descriptor._replace(backend="scalar", ad=False) if is_single else value.descriptor
    return class_of(own)([slice(element, index) for element in broadcast_lanes(value)])


@operation
def slice_index(dtype: Any, shape: Sequence[int], indices: Sequence[Any]) -> tuple[tuple[int, ...], Any]:
    """The shape of `tensor[indices]` for a tensor of `shape`, and where its elements lie, as a flat `dtype`.

    Each index array picks along its own axis, independently of the others.
    """
    validate_size(math.prod(shape))
    keys = list(indices)
    missing = len(shape) - sum(key is not None and key is not Ellipsis for key in keys)
    if missing < 0:
        raise IndexError(f"slice_index(): too many indices for the shape {tuple(shape)}.")
    at = next((i for i, key in enumerate(keys) if key is Ellipsis), len(keys))
    keys[at : at + 1] = [builtins.slice(None)] * missing
    lengths, offsets = [], [zeros(dtype), zeros(dtype)]  # so that there is always a grid
    for key in keys:
        if key is None:
            lengths.append(1)
            continue
        axis = len(offsets) - 2
        picked = arange(dtype, shape[axis])[key]
        if isinstance(picked, ArrayBase):
            lengths.append(len(picked))
        offsets.append(dtype(picked) * math.prod(shape[axis + 1 :]))
    return tuple(lengths), sum(meshgrid(*offsets, indexing="ij"))
