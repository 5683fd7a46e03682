"""The compiled scans and compression agree with their NumPy references."""

import ctypes
import itertools
from functools import partial

import numpy as np
import pytest

from codegen.ir import ops
from codegen.ir.dtypes import DTYPES
from codegen.library.scan import Compress, Recurrence, Scan
from codegen.llvm import compression
from codegen.llvm.backend import CPU
from codegen.llvm.commands import run_commands
from codegen.llvm.memory import HostBuffer, view_elements
from codegen.llvm.scans import prepare_scan

rng = np.random.default_rng(0)


def run_on_cpu(library_call, *operands):
    dtype = DTYPES[operands[0].dtype.name]
    arguments = [x if isinstance(x, int) else CPU.upload(x, dtype) for x in operands]
    result = HostBuffer(dtype, len(operands[0]))
    padding = np.ctypeslib.as_array((ctypes.c_uint8 * 64).from_address(result.address + operands[0].nbytes))
    padding[:] = 7
    assert run_commands(partial(prepare_scan, library_call, result, arguments))
    assert (padding == 7).all()
    return view_elements(result)


@pytest.mark.parametrize(
    "operator, dtype",
    [(ops.ADD, np.float32), (ops.MUL, np.int8), (ops.MAXIMUM, np.float64), (ops.OR, np.bool_)],
)
def test_scans_have_the_bits_of_the_reference(operator, dtype):
    values = (rng.normal(size=60 * 1100) * 3).astype(dtype)
    if dtype is np.float64:
        values[37] = np.nan
    for exclusive, reverse, shape in itertools.product(
        (False, True), (False, True), [(60, 1), (5, 3), (2, 1), (1, 4), (3, 22), (30, 1100)]
    ):
        library_call = Scan(operator, exclusive, reverse)
        np.testing.assert_array_equal(
            run_on_cpu(library_call, values, *shape), library_call.reference(values, *shape)
        )


@pytest.mark.parametrize("size", [100, 4096, 5003])
def test_compress_stays_within_the_padding(size):
    for density in (0, 0.3, 1):
        mask = rng.random(size) < density
        count = mask.sum()
        for length in count, count // 2 if size > 100 else count:
            room = np.full(length + 9, 7777, np.uint32)
            compression.compress(Compress(), room[:length], mask)
            assert [*room[:length], room[-1]] == [*np.flatnonzero(mask)[:length], 7777]


@pytest.mark.parametrize("inner", [1, 3, 18])
def test_recurrence(inner):
    a, b = rng.normal(size=(2, 180))
    for library_call in Recurrence(True), Recurrence(False):
        np.testing.assert_allclose(
            run_on_cpu(library_call, a, b, 10, inner), library_call.reference(a, b, 10, inner)
        )
        a[: 2 * inner], b[:inner] = np.inf, 0  # going forwards, these factors meet totals of zero


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int32, np.uint64])
@pytest.mark.parametrize("exclusive", [False, True])
def test_running_sums_of_long_rows(dtype, exclusive):
    for length, reverse in itertools.product((32, 33, 47, 1000), (False, True)):
        values, library_call = (
            rng.integers(0, 99, 3 * length).astype(dtype),
            Scan(ops.ADD, exclusive, reverse),
        )
        assert (
            run_on_cpu(library_call, values, length, 1).tolist()
            == library_call.reference(values, length, 1).tolist()
        )
