"""Casts to and from the narrow floats give the bits that ml_dtypes and NumPy give."""

from fractions import Fraction

import numpy as np
import pytest

from benchmarks.accuracy import compute, draw_floats
from codegen.ir import semantics
from codegen.ir.dtypes import DTYPES, FLOAT32, to_unsigned
from codegen.ir.ops import FMA, bitcast, cast

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES.values() if dtype.is_low_precision], ids=str),
]


def all_codes(dtype):
    return np.arange(2**dtype.bits, dtype=to_unsigned(dtype).numpy)


def assert_same_bits(found, expected):
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(found), ~numbers)
    np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}")[numbers] for x in (found, expected)))


def test_widening_every_bit_pattern(dtype, processor):
    codes = all_codes(dtype)
    found = compute(lambda x: cast(bitcast(x, dtype), FLOAT32), codes)
    assert_same_bits(found, codes.view(dtype.numpy).astype(np.float32))


@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_narrowing_around_every_value_and_tie(dtype, source, processor):
    values = all_codes(dtype).view(dtype.numpy).astype(np.float64)
    finite = np.unique(values[np.isfinite(values)])
    past = 2 * finite[-1] - finite[-2]
    steps = np.concatenate([[-past], finite, [past]])
    x = np.concatenate([values, steps, (steps[1:] + steps[:-1]) / 2, [np.inf, -np.inf]]).astype(source)
    others = draw_floats(np.random.default_rng(0), source, 50_000)
    x = np.concatenate([x, np.nextafter(x, source(np.inf)), np.nextafter(x, source(-np.inf)), others])
    found = compute(lambda v: bitcast(cast(v, dtype), to_unsigned(dtype)), x)
    assert_same_bits(found.view(dtype.numpy), x.astype(dtype.numpy))


def test_fma_rounds_once(dtype, processor):
    numbers = all_codes(dtype).view(dtype.numpy)
    numbers = np.unique(numbers[np.isfinite(numbers)].astype(np.float64))
    rng = np.random.default_rng(0)
    a, c = rng.choice(numbers, (2, 3000))
    b = rng.choice([-3.0, 1.5, 5.0, 0.75], 3000)  # many such products are ties, which `c` breaks
    exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a, b, c, strict=True)]
    upper = np.searchsorted([Fraction(x) for x in numbers], exact)
    expected = {}
    for index in np.flatnonzero((upper > 0) & (upper < len(numbers))):
        below, above = numbers[upper[index] - 1 : upper[index] + 1]
        if bias := 2 * exact[index] - Fraction(below) - Fraction(above):
            expected[index] = above if bias > 0 else below
    operands = [x[list(expected)].astype(dtype.numpy) for x in (a, b, c)]
    codes = [x.view(to_unsigned(dtype).numpy) for x in operands]
    found = compute(lambda *xs: cast(FMA(*(bitcast(x, dtype) for x in xs)), FLOAT32), *codes)
    np.testing.assert_array_equal(found, list(expected.values()))
    np.testing.assert_array_equal(semantics.fma(*operands).astype(np.float32), found)
