"""Bisection, with another answer in each lane."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from jitarrays.arrays.base import ArrayBase
from jitarrays.arrays.dispatch import operation
from jitarrays.arrays.operators import where
from jitarrays.control.loops import while_loop


@operation
def binary_search(start: Any, end: Any, pred: Callable[[Any], Any]) -> Any:
    """The first index from `start` at which `pred(index)` is false, or `end` if there is none before that.

    `pred` must be true up to some index and false from there on. It is never asked about `end`.
    """
    if isinstance(start, ArrayBase) or isinstance(end, ArrayBase):

        def halve(low: Any, high: Any) -> tuple[Any, Any]:
            middle = (low & high) + ((low ^ high) >> 1)  # the floor of the mean, which cannot overflow
            is_before = pred(middle)
            return where(is_before, middle + 1, low), where(is_before, high, middle)

        return while_loop((start + 0 * end, end + 0 * start), operator.lt, halve, label="binary_search")[0]

    # All lanes have equally many candidates left, so the steps can be unrolled.
    count = operator.index(end) - operator.index(start) + 1
    while count > 1:
        half = count // 2
        start, count = where(pred(start + (half - 1)), start + half, start), count - half
    return start
