"""Rearranging elements."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar

same = np.testing.assert_array_equal
DATA = np.arange(12).reshape(3, 4)


@pytest.mark.parametrize("size", [0, 1, 3, 17])
def test_repeating_and_reversing(on, size):
    data = np.arange(size) + 1
    for cls in (on.Int, scalar.ArrayXi):
        for count in (0, 1, 3):
            same(dr.tile(cls(data), count), np.tile(data, count))
            same(dr.repeat(cls(data), count), np.repeat(data, count))
        same(dr.repeat(cls(data), cls(data % 3)), np.repeat(data, data % 3))
        same(dr.reverse(cls(data)), data[::-1])


def test_nested_arrays_and_containers(on):
    v = on.Array2i([1, 2], 7)
    assert dr.tile({"v": v, "n": 3}, 2)["v"].tolist() == [[1, 2, 1, 2], [7] * 4]
    assert dr.repeat(v, [2, 1]).tolist() == [[1, 1, 2], [7] * 3]
    assert dr.reverse(v).tolist() == [[7, 7], [1, 2]] and dr.reverse(v, -1).tolist() == [[2, 1], [7, 7]]
    lane = dr.slice((v, v.x), 1)
    assert type(lane[0]) is scalar.Array2i and (lane[0].tolist(), lane[1]) == ([2, 7], 2)
    assert dr.slice(v, on.UInt32(1, 1)).tolist() == [[2, 2], [7, 7]]


@pytest.mark.parametrize("indexing", ["xy", "ij"])
def test_meshgrid(on, indexing):
    lines = [np.arange(n) * n for n in (2, 13, 3)]
    for count in (2, 3):
        grids = dr.meshgrid(*map(on.Int, lines[:count]), indexing=indexing)
        for grid, expected in zip(grids, np.meshgrid(*lines[:count], indexing=indexing), strict=True):
            same(grid, expected.ravel())


def test_rearranging_fuses_and_takes_sizes_as_arguments(on, launches):
    for n in (20, 30, 41):
        x = on.Float(np.arange(n))
        a, b = dr.meshgrid(x, x)
        total = a + b + dr.tile(x, n) + dr.repeat(x, n) + dr.concat([x, dr.zeros(on.Float, n * n - n)])
        assert dr.sum(total)[0] == (4 * n + 1) * sum(range(n))
    assert (launches.kernels, launches.distinct) == (3, 1)


def test_concat(on):
    parts = [np.arange(n % 4) + n for n in range(20)]
    same(dr.concat([on.Int(part) for part in parts]), np.concatenate(parts))
    mixed = dr.concat((on.Int(1, 2), dr.full(on.ad.Float, 0.5, 2)))
    assert type(mixed) is on.ad.Float and mixed.tolist() == [1, 2, 0.5, 0.5]
    assert dr.concat([on.Bool(True), on.Bool(False, True)]).tolist() == [True, False, True]
    assert dr.concat([on.Int(1, 2), scalar.ArrayXi(3, 4)]).tolist() == [1, 2, 3, 4]
    v = on.Array3i(DATA)
    for axis in (0, 1):
        same(dr.concat([v, v + 1], axis), np.concatenate([DATA, DATA + 1], axis))
    joined = dr.concat([scalar.Array2i(1, 2), scalar.Array1i(3)])
    assert type(joined) is scalar.Array3i and joined.tolist() == [1, 2, 3]
    assert dr.concat([on.Complex2f(1j), on.Complex2f(2)], -1).tolist() == [1j, 2]


@pytest.mark.parametrize("order", "ACF")
def test_ravel_unravel_and_reshape(on, order):
    numpy_order = "C" if order == "C" else "F"
    for cls, data in [
        (on.Array3i, DATA),
        (on.Array34i, DATA[..., None] * [1, -1]),
        (on.Array22i, DATA.reshape(2, 2, 3)),
        (scalar.Array34i, DATA),
    ]:
        flat = dr.ravel(cls(data), order)
        same(flat, data.ravel(numpy_order))
        same(dr.unravel(cls, flat, order), data)
    same(dr.reshape(on.Array2i, on.Array3i(DATA), (2, -1), order), DATA.reshape(2, -1, order=numpy_order))
    same(dr.reshape(on.Array3i(DATA), 2, shrink=True), DATA[:, :2])


def test_slice_index(on):
    data = np.arange(24).reshape(2, 3, 4)
    for key in [(1,), (..., slice(None, None, -2)), (slice(1), None, [2, 0]), (1, -1, 2)]:
        shape, indices = dr.slice_index(on.UInt32, data.shape, key)
        assert shape == data[key].shape and indices.tolist() == data[key].ravel().tolist()


def test_bad_requests(on):
    x = on.Float(1, 2, 3)
    for attempt, words in [
        (lambda: dr.tile(x, -1), "at least 0"),
        (lambda: dr.tile(x, 2**31), "cannot have"),
        (lambda: dr.repeat(x, [1, 2]), "2 counts for 3"),
        (lambda: dr.repeat(x, [1, -2, 1]), "negative"),
        (lambda: dr.concat([]), "one or more"),
        (lambda: dr.concat([x, on.Array2f(x)]), "shapes"),
        (lambda: dr.unravel(on.Array2f, x), "Cannot arrange 3"),
        (lambda: dr.reshape(x, 4, shrink=True), "Cannot shrink"),
        (lambda: dr.meshgrid(x, x, indexing="yx"), "indexing"),
        (lambda: dr.slice(x), "width must be 1"),
    ]:
        with pytest.raises(ValueError, match=words):
            attempt()


def test_ravel_refuses_the_values_of_a_symbolic_loop():
    points = dr.llvm.Array2f([1, 2, 3], [4, 5, 6])

    def step(i, total):
        return i + 1, total + dr.gather(dr.llvm.Float, dr.ravel(points * total), i)

    with pytest.raises(RuntimeError, match="Cannot ravel a symbolic array"):
        dr.while_loop((dr.llvm.UInt32(0, 1, 2), points.x), lambda i, _: i < 3, step, mode="symbolic")


def test_tile_along_several_axes_gives_a_tensor():
    tiled = dr.tile(dr.llvm.Float(1, 2), (2, 3))
    assert type(tiled) is dr.llvm.TensorXf
    np.testing.assert_array_equal(tiled, np.tile([1, 2], (2, 3)))
