"""Computing a function of 16-bit floats in float32, so that its intermediate values do not overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from codegen.ir.dtypes import FLOAT32
from jitarrays.arrays.base import ArrayBase, get_retyped_class
from jitarrays.arrays.construction import to_host_array
from jitarrays.arrays.lattice import require_computable
from jitarrays.arrays.promotion import promote


def is_low_precision(value: Any) -> bool:
    """Whether `value` is an array of floats with fewer than 32 bits."""
    return isinstance(value, ArrayBase) and value.descriptor.dtype.is_low_precision


def call_in_float32(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)` computed in at least float32, and rounded once to the promoted dtype."""
    dtype = require_computable(promote(operands, product=True).dtype)
    result = function(*[get_retyped_class(x, FLOAT32)(x) if is_low_precision(x) else x for x in operands])
    if isinstance(result, ArrayBase):
        return get_retyped_class(result, dtype)(result)
    return to_host_array(result, dtype).item()
