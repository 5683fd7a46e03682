"""Tools for testing programs that use jitarrays, and for testing jitarrays on a machine."""

from jitarrays.testing.comparators import (
    assert_exact,
    assert_same_records,
    assert_unordered,
    assert_within_ulp,
    ulp_distance,
)
from jitarrays.testing.gradients import check_grads

__all__ = [
    "assert_exact",
    "assert_same_records",
    "assert_unordered",
    "assert_within_ulp",
    "check_grads",
    "ulp_distance",
]
