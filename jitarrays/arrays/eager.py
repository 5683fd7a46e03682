"""Computing at once, for `scalar` arrays and Python numbers, with the NumPy meaning of each op."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from codegen.ir.composite import Expression, apply_reference, make_parameter
from codegen.ir.dtypes import BOOL, DType
from codegen.ir.node import Node, Op
from jitarrays.arrays.base import Nested
from jitarrays.arrays.descriptor import Descriptor


def compute(formula: Callable[..., Node], values: Sequence[NDArray[Any]], dtypes: Sequence[DType]) -> Any:
    """The NumPy value of an elementwise formula."""
    with np.errstate(all="ignore"):
        if isinstance(formula, Op):
            return apply_reference(formula, BOOL if formula.predicate else dtypes[-1], values)
        parameters = list(map(make_parameter, dtypes))
        return Expression(parameters, formula(*parameters)).evaluate(*values)


def make_eager_path(
    formula: Callable[..., Node],
    fallback: Callable[..., Any],
    classes: Sequence[Any],
    promoted: Descriptor,
    result_class: Any,
) -> Callable[..., Any]:
    """The fast path for Python numbers and `scalar` vectors of `classes`, which need no cast."""
    dtypes = [getattr(cls, "descriptor", promoted).dtype for cls in classes]
    # Numbers within this range convert without an overflow.
    low, high = (-(2**15), 2**15) if promoted.dtype.is_float else promoted.dtype.limits

    def call(*operands: Any) -> Any:
        values = []
        for operand, dtype in zip(operands, dtypes):  # noqa: B905
            if isinstance(operand, Nested):
                operand = operand.components
            elif not low <= operand <= high:
                return fallback(*operands)
            values.append(np.array(operand, dtype.numpy))
        value = compute(formula, values, dtypes)
        if not promoted.shape:
            return value.item()
        return result_class.of(value.tolist() if value.ndim else [value.item()] * promoted.shape[0])

    return call
