"""Constants and ranges."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar


def test_shapes(on):
    assert [dr.zeros(cls).shape for cls in (on.Float, on.ArrayXf, scalar.ArrayXf)] == [(1,), (1, 1), (1,)]
    assert dr.ones(on.Array3f, np.int64(5)).shape == dr.empty(on.ArrayXi, (3, 5)).shape == (3, 5)
    assert dr.zeros_like((on.Array2f([1, 2, 3], 0), 5))[0].tolist() == [[0, 0, 0]] * 2
    assert dr.shape([on.Float(1, 2), on.Float(1)]) == (2, 2) and dr.shape(1.0) == ()
    assert dr.width(on.Float(1), {"v": on.Array3f([1, 2], 0, 0)}) == 2 == dr.opaque_width(on.Int(1, 2))[0]
    with pytest.raises(RuntimeError, match="incompatible sizes"):
        dr.width(on.Float(1, 2), on.Float(1, 2, 3))


def test_values(on, launches):
    assert dr.full(on.UInt8, 255, 2).tolist() == [255, 255]
    assert dr.full(on.Array2f, [1, 2], 2).tolist() == [[1, 1], [2, 2]]
    assert dr.ones(on.Complex2f, 2).tolist() == [1, 1] and complex(dr.full(scalar.Complex2f, 2)) == 2
    assert dr.ones_like(on.Bool(False, False)).tolist() == [True, True] and dr.zeros(int) == 0
    assert dr.ones(on.Float, 2**31)[2**30] == 1
    assert not launches


def test_opaque(on):
    x, lazy = on.Float(2), on.Float(1, 2) + 1
    dr.make_opaque([x], lazy)
    arrays = [x, lazy, dr.opaque(on.Array2i, 3, 2), dr.opaque(on.Float(1) + 1)]
    assert {array.state for array in arrays} == {dr.VarState.Evaluated}
    assert [array.tolist() for array in arrays] == [[2], [2, 3], [[3, 3], [3, 3]], [2]]


@pytest.mark.parametrize("args", [(5,), (0,), (2, 7), (7, 0, -3), (5, 2), (2**31 - 3, 2**31)])
def test_arange(on, args):
    for cls in (on.UInt32, on.Int64, on.Float64, scalar.ArrayXi):
        assert dr.arange(cls, *args).tolist() == list(range(*args))


def test_float_ranges(on):
    for cls in (on.Float, scalar.ArrayXf):
        assert (
            dr.arange(cls, 0, 1, 0.25).tolist()
            == dr.linspace(cls, 0, 1, 4, False).tolist()
            == [0, 0.25, 0.5, 0.75]
        )
        assert dr.linspace(cls, 2, 3, 1).tolist() == [2] and len(dr.linspace(cls, 2, 3, 0)) == 0
        for count in (42, 48, 98):
            line = dr.linspace(cls, -1, 1, count)
            assert (line[0], line[-1]) == (-1, 1)
            np.testing.assert_allclose(line, np.linspace(-1, 1, count), atol=2e-7)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda on: dr.zeros(on.Float, -1),
        lambda on: dr.zeros(on.Float, 2**40),
        lambda on: dr.zeros(on.Float, 2.5),
        lambda on: dr.zeros(on.Array3f, (2, 5)),
        lambda on: dr.zeros(5),
        lambda on: dr.zeros(on.ArrayXf, (2**31, 1)),
        lambda on: dr.full(on.UInt8, 256),
        lambda on: dr.full(on.Float, [1, 2], 3),
        lambda on: dr.arange(on.UInt8, 300),
        lambda on: dr.arange(on.UInt32, 2**70),
        lambda on: dr.arange(on.UInt32, 0, 5, 0),
        lambda on: dr.arange(on.Array3f, 3),
        lambda on: dr.linspace(on.Float, 0, 1, -2),
    ],
)
def test_bad_requests_are_refused_at_once(on, attempt):
    with pytest.raises(ValueError):
        attempt(on)
