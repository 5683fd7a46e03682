"""Integer division by constants, by uniform values and by lane."""

import re

import numpy as np
import pytest

from codegen.ir import ops
from codegen.ir.dtypes import INT8, UINT8, UINT16
from codegen.ir.node import constant, scalar
from codegen.llvm.backend import CPU
from codegen.runtime.evaluate import list_kernels
from tests.codegen.support import INTEGER_TYPES, assert_matches_reference, list_special_values, make_array

each_type = pytest.mark.parametrize("dtype", INTEGER_TYPES, ids=str)

DIVISIONS = [ops.FLOOR_DIV, ops.TRUNC_DIV, ops.MOD, ops.FMOD]


def any_integers(dtype, count, seed):
    """Of every magnitude."""
    rng = np.random.default_rng(seed)
    shifts = rng.integers(0, dtype.bits, count).astype(dtype.numpy)
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype.numpy) >> shifts


def near_multiples(dtype, divisors):
    """The dividends at which an inexact reciprocal shows first."""
    values = np.concatenate([list_special_values(dtype), any_integers(dtype, 50, 0)])
    multiples = (values - np.fmod(values, divisors[divisors != 0, None])).ravel()
    return make_array(np.concatenate([multiples - 1, multiples, multiples + 1]))


@each_type
@np.errstate(all="ignore")
def test_by_constants(dtype):
    divisors = np.concatenate([list_special_values(dtype), any_integers(dtype, 8, 1)])
    x = near_multiples(dtype, divisors)
    assert_matches_reference(
        *(op(x, constant(dtype, d)) for d in divisors for op in (ops.MOD, ops.TRUNC_DIV))
    )
    assert_matches_reference(
        *(op(x, constant(dtype, d)) for d in (0, 1, 4, 7, -1, -4) for op in (ops.FLOOR_DIV, ops.FMOD))
    )


@each_type
@np.errstate(all="ignore")
def test_by_uniform_values(dtype):
    divisors = np.concatenate([list_special_values(dtype), any_integers(dtype, 20, 1)])
    x = near_multiples(dtype, divisors)
    for divisor in divisors.tolist():
        assert_matches_reference(*(op(x, scalar(dtype, divisor)) for op in DIVISIONS))


@each_type
def test_by_lane(dtype):
    x, y = (make_array(any_integers(dtype, 100_000, seed)) for seed in (0, 1))
    assert_matches_reference(*(op(x, y) for op in DIVISIONS))


@pytest.mark.parametrize("dtype", [INT8, UINT8], ids=str)
def test_every_pair_of_bytes(dtype):
    x, y = (make_array(side.astype(dtype.numpy)) for side in np.divmod(np.arange(1 << 16), 256))
    assert_matches_reference(*(op(x, y) for op in DIVISIONS))


def test_the_highest_multiple_of_every_16_bit_divisor():
    y = np.arange(1, 1 << 16)
    assert_matches_reference(
        *(ops.FLOOR_DIV(make_array(0xFFFF // y * y - less, UINT16), make_array(y, UINT16)) for less in (0, 1))
    )


@each_type
def test_no_lane_divides_by_a_value_that_all_share(dtype):
    def divisions(divisor):
        (kernel,) = list_kernels([ops.MOD(make_array(range(100), dtype), divisor)])
        return re.findall(r"= [fsu](?:div|rem) (.)", CPU.source(kernel, "llvm"))

    assert divisions(constant(dtype, 7)) == []
    assert len(divisions(scalar(dtype, 7))) == 1
    assert "<" not in divisions(scalar(dtype, 7))
