"""Making arrays, and getting their values back."""

import copy
import pickle

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar


def test_each_class_exists_once(on):
    assert on.Float is on.Float32 and on.Float is not on.ad.Float
    assert on.ad.Array3f.__module__ == on.ad.__name__
    assert type(on.Array3f(1, 2, 3)[0]) is on.Float
    assert (scalar.Float, scalar.UInt32, scalar.Bool) == (float, int, bool)
    assert all(getattr(on, name) for name in dir(on))
    assert not hasattr(on, "Complex2i")


def test_flat_arrays_from_anything(on):
    for source in (
        [0, 1, 2],
        (0.0, 1, 2),
        range(3),
        iter(range(3)),
        np.arange(3),
        on.Int8(0, 1, 2),
        scalar.Array3i(0, 1, 2),
    ):
        assert on.Float(source).tolist() == [0, 1, 2]
    assert len(on.Float()) == 0
    assert on.UInt64(2**64 - 1, 1).tolist() == [2**64 - 1, 1]
    assert on.Bool(on.Float(0, 2)).tolist() == [False, True]


def test_nested_arrays_from_anything(on):
    x = on.Float(1, 2)
    assert on.Array2f(x).tolist() == [[1, 2], [1, 2]]
    assert on.Array2f(x, 5).tolist() == [[1, 2], [5, 5]]
    assert on.Array2f(np.arange(6).reshape(2, 3)).tolist() == [[0, 1, 2], [3, 4, 5]]
    assert on.Array2i(scalar.Array2f(1.5, -2.5)).tolist() == [[1], [-2]]
    points = np.arange(6).reshape(3, 2)
    for source in (points, on.TensorXf(points)):
        assert on.Array2f(source, flip_axes=True).tolist() == points.T.tolist()
    assert on.ArrayXf(x, x, x).shape == (3, 2)
    assert on.Complex2f(np.array([1 + 2j, 3j])).tolist() == [1 + 2j, 3j]


@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f8", "<i2", ">u8", "f2", np.longdouble, object])
def test_numpy_data_of_any_layout_is_copied(on, dtype):
    data = np.arange(12).astype(dtype)
    view = data[::-3]
    view.flags.writeable = False
    x = on.Float(view)
    data[:] = 0
    x[0] = 7
    assert x.tolist() == [7, 8, 5, 2] and not data.any()


def test_numpy_cannot_change_an_array(on):
    x = on.Float(1, 2)
    x.numpy()[0] = 9
    np.array(x)[0] = 9
    assert not np.asarray(x).flags.writeable
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda on: on.Float("1"), "unsupported argument of type 'str'"),
        (lambda on: on.Float(np.ones((2, 2))), "one axis"),
        (lambda on: on.Float(1j), "complex"),
        (lambda on: on.UInt32(-1), "does not fit"),
        (lambda on: on.Int8([1, 300]), "does not fit"),
        (lambda on: on.Float([on.Float(1), on.Float(2)]), "concat"),
        (lambda on: on.Array3f(1, 2), "wrong size"),
        (lambda on: on.Array3f(np.ones((5, 3))), "transpose"),
    ],
)
def test_bad_input(on, make, words):
    with pytest.raises(TypeError, match=rf"__init__\(\): .*{words}"):
        make(on)


def test_one_element_converts_to_python(on):
    x = on.Float(2) + 0.5
    assert (float(x), int(x), f"{x:.3f}", x.item()) == (2.5, 2, "2.500", 2.5)
    assert bool(x > 2) and not on.Array1b(False)
    with pytest.raises(TypeError, match="one element"):
        float(on.Float(1, 2))
    for mask in (on.Bool(True, True), on.Array2b(True), on.Bool(), scalar.Array3b(True)):
        with pytest.raises(RuntimeError, match="select"):
            bool(mask)


def test_copies_are_independent(on):
    v = on.Array2f([1, 2], [3, 4])
    for other in (
        on.Array2f(v),
        +v,
        copy.copy(v),
        copy.deepcopy(v),
        dr.copy(v),
        pickle.loads(pickle.dumps(v)),
    ):
        other.x[0] = 9
        other += 1
        assert other.tolist() == [[10, 3], [4, 5]] and v.tolist() == [[1, 2], [3, 4]]


def test_text(on):
    assert str(on.Float(1, 2.5)) == "[1, 2.5]"
    assert str(on.Array2i([1, 2], 3)) == "[[1, 3],\n [2, 3]]"
    assert str(dr.arange(on.Int, 100)) == "[0, 1, 2, .. 94 skipped .., 97, 98, 99]"
    assert str(scalar.Complex2f(1, -2)) == "1-2j"
    assert str(on.Array2f([1, 2], [1, 2, 3])) == "[ragged array]"


def test_states(on):
    x = on.Float(1, 2)
    y = x + 1
    assert [a.state.name for a in (on.Float(1), x, y, on.Array2f(x, y))] == [
        "Literal",
        "Evaluated",
        "Unevaluated",
        "Mixed",
    ]
    dr.eval(y)
    assert y.state is dr.VarState.Evaluated
