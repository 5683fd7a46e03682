"""Gathers whose indices lie close together."""

import pytest

from codegen.ir import memory
from codegen.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT32, UINT16
from codegen.ir.node import index, scalar
from codegen.llvm.backend import CPU
from codegen.llvm.target import get_host_target
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import assert_matches_reference, draw_integers


@pytest.mark.parametrize("dtype", [FLOAT32, INT32, FLOAT16, UINT16, INT8, BOOL], ids=str)
def test_positions_inside_at_the_edge_of_and_beyond_the_window(dtype):
    source, lane, mask = (
        draw_integers(1000, 2 if dtype is BOOL else 100, dtype),
        index(150),
        draw_integers(150, 4) > 0,
    )
    for stride in range(7):
        forwards = lane * scalar(lane.dtype, stride)
        assert_matches_reference(
            *(
                memory.gather(source, at, keep)
                for at in (forwards, 999 - forwards)
                for keep in (mask, lane < 200)
            )
        )
    for size in 31, 32, 33, 1000:
        assert_matches_reference(memory.gather(source, draw_integers(150, size), mask))


@pytest.mark.skipif(not get_host_target().has("avx512f"), reason="needs AVX-512")
def test_a_gather_has_a_way_without_the_gather_instruction():
    (kernel,) = list_kernels([memory.gather(draw_integers(9), draw_integers(150, 9))])
    assert "vpermi2var" in CPU.source(kernel, "llvm")


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, INT8, BOOL], ids=str)
def test_one_channel_of_an_image_is_loaded_without_a_gather(dtype):
    for channel_count in 2, 3, 4:
        image = draw_integers(100 * 101 * channel_count, 2 if dtype is BOOL else 100, dtype)
        whole = memory.view(image, [100 * 101], [channel_count], channel_count - 1)
        crop = memory.view(image, [99, 90], [101 * channel_count, channel_count], 112 * channel_count)
        assert not any(
            "masked.gather" in CPU.source(kernel, "llvm") for kernel in list_kernels([whole, crop])
        )
        assert_matches_reference(whole, crop)
