"""Lining up the `where` mask of a reduction with the elements of its operand."""

from __future__ import annotations

from typing import Any

from jitarrays.arrays import operators
from jitarrays.arrays.base import Algebra, Nested, class_of
from jitarrays.arrays.errors import OperandError
from jitarrays.arrays.promotion import SEQUENCES, is_host_array


def as_vector(value: Any) -> Any:
    """The components of a complex number, a quaternion or a matrix as a plain vector; else `value`."""
    return value.array if isinstance(value, Algebra) else value


def restore_kind(result: Any, original: Any) -> Any:
    """`result` with the kind of `original`, if it still has the same static axes."""
    if isinstance(original, Algebra) and isinstance(result, Nested):
        descriptor = result.descriptor
        if descriptor.shape == original.descriptor.shape:
            return class_of(descriptor._replace(kind=original.descriptor.kind)).of(result.components)
    return result


def pair_with_masks(items: Any, mask: Any) -> list[tuple[Any, Any]]:
    """Each item of a Python sequence with its part of `mask`."""
    has_parts = isinstance(mask, (*SEQUENCES, Nested)) or (is_host_array(mask) and mask.ndim > 0)
    if has_parts and len(mask) != len(items):
        raise OperandError(f"The mask `where` has length {len(mask)}, but the value has length {len(items)}.")
    return list(zip(items, mask if has_parts else [mask] * len(items), strict=True))


def broadcast_mask(mask: Any, value: Any) -> Any:
    """`mask` with one element for each element of `value`."""
    if isinstance(value, SEQUENCES):
        return [broadcast_mask(part, item) for item, part in pair_with_masks(value, mask)]
    vector = as_vector(value)
    return operators.where(mask, operators.equal(vector, vector) | True, False)
