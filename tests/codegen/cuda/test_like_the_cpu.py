"""The node-level tests of the CPU backend that say nothing about the CPU."""

# ruff: noqa: F401, F403

from tests.codegen.llvm.test_elementwise import (
    test_bitcasts,
    test_casts,
    test_ops_by_lane,
    test_ops_on_uniform_values,
)
from tests.codegen.llvm.test_lanes import (
    test_an_axis_reduction_beside_stores_and_other_reductions,
    test_an_extent_is_an_array_like_any_other,
    test_atomics_at_distinct_positions,
    test_gathers_and_scatters_of_every_type,
    test_increments_hand_out_each_number_once,
    test_lanes_past_the_end_do_not_read_at_a_uniform_index,
    test_reductions_along_axes,
    test_stores_and_reductions_at_awkward_sizes,
    test_views,
    test_views_whose_rows_end_in_different_places_share_a_kernel,
)
from tests.codegen.llvm.test_loops import *
