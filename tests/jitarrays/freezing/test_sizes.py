"""A recording serves other sizes exactly where tracing again would give the same."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from jitarrays.llvm import Array3f, Float, TensorXf, UInt32

SIZES = (6, 9, 6, 4, 1, 12)


def numbers(size):
    return np.arange(size, dtype=np.float32) * 3 % 7 + 1


def histogram(x):
    counts = dr.zeros(Float, 8)
    dr.scatter_add(counts, 1, UInt32(x))
    return counts


def doubled_by_mask(x):
    x = +x
    x[x > 3] *= 2
    return x


FOLLOWING = {
    "zero": (lambda x: x * 0, lambda x: x * 0),
    "mean": (lambda x: x - dr.mean(x), lambda x: x - x.mean()),
    "sum": (lambda x: x / dr.sum(x), lambda x: x / x.sum()),
    "zeros_like": (dr.zeros_like, np.zeros_like),
    "width": (
        lambda x: dr.ones(Float, 2 * dr.width(x)) / dr.width(x),
        lambda x: np.ones(2 * len(x)) / len(x),
    ),
    "arange": (lambda x: x + dr.arange(Float, dr.width(x)), lambda x: x + np.arange(len(x))),
    "opaque_width": (lambda x: x * dr.opaque_width(x), lambda x: x * len(x)),
    "concat": (lambda x: dr.concat([x, x + 1]), lambda x: np.concatenate([x, x + 1])),
    "cumsum": (dr.cumsum, np.cumsum),
    "last": (lambda x: x[dr.llvm.Int(-1, 0)], lambda x: x[[-1, 0]]),
    "histogram": (histogram, lambda x: np.bincount(x.astype(int), minlength=8)),
    "masked": (doubled_by_mask, lambda x: np.where(x > 3, 2 * x, x)),
    "vector": (lambda x: dr.mean(Array3f(x, 1, 2), axis=None), lambda x: [(x.mean() + 3) / 3]),
}
PINNED = {
    "len": (lambda x: x / len(x), lambda x: x / len(x)),
    "python loop": (
        lambda x: sum(x + i for i in range(dr.width(x))),
        lambda x: sum(x + i for i in range(len(x))),
    ),
    "lookup": (lambda x: x + {9: 1, 4: 2}.get(x.shape[0], 0), lambda x: x + {9: 1, 4: 2}.get(len(x), 0)),
    "branch": (lambda x: x * (2 if dr.width(x) > 7 else 3), lambda x: x * (2 if len(x) > 7 else 3)),
    "explicit": (lambda x: dr.sum(x) + dr.ones(Float, 6), lambda x: x.sum() + np.ones(6)),
    "slice": (lambda x: x[::-2], lambda x: x[::-2]),
    "linspace": (
        lambda x: x + dr.linspace(Float, 0, 1, dr.width(x)),
        lambda x: x + np.linspace(0, 1, len(x)),
    ),
    "reverse": (dr.reverse, lambda x: x[::-1]),
    "tile": (lambda x: dr.tile(x, 2) + dr.repeat(x, 2), lambda x: np.tile(x, 2) + np.repeat(x, 2)),
    "ravel": (lambda x: dr.ravel(Array3f(x, 1, -x)), lambda x: np.stack([x, x * 0 + 1, -x], 1).ravel()),
    "sort": (dr.sort, np.sort),
    "tensor": (lambda x: TensorXf(x)[:, None] * TensorXf(x), lambda x: np.outer(x, x)),
}


@pytest.mark.parametrize("name", [*FOLLOWING, *PINNED])
def test_each_size_gets_its_own_answer(name):
    function, expected = (FOLLOWING | PINNED)[name]
    frozen = dr.freeze(function)
    for size in SIZES:
        assert_allclose(frozen(Float(numbers(size))), expected(numbers(size)), rtol=1e-5, atol=1e-6)
    assert frozen.n_recordings <= (2 if name in FOLLOWING else len(set(SIZES)))  # size 1 has its own


def test_sizes_0_and_1_and_equal_sizes(on):
    frozen = dr.freeze(lambda a, b: (dr.sum(a), a * 2, b + 1))
    for m, n in [(3, 3), (3, 5), (1, 4), (0, 2), (4, 4), (2, 0), (6, 2)] * 2:
        total, a, b = frozen(on.Float(numbers(m)), on.Float(numbers(n)))
        assert (total[0], a.tolist(), b.tolist()) == (sum(numbers(m)), [*numbers(m) * 2], [*numbers(n) + 1])


@pytest.mark.parametrize("other", [lambda: Float(1, 2, 3), lambda: dr.ones(Float, 3)])
def test_sizes_that_no_longer_fit_raise(other):
    captured = other()
    for function in (lambda x: x + captured, lambda x: x + other()):
        frozen = dr.freeze(function)
        frozen(Float(1, 2, 3))
        with pytest.raises(ValueError, match="incompatible sizes"):
            frozen(Float(1, 2, 3, 4))


def test_a_table_and_its_indices_vary_apart(on):
    @dr.freeze
    def moved(table, positions):
        dr.scatter_add(table, dr.gather(type(table), table, positions), positions)

    for size, count in ((5, 3), (8, 2), (4, 7)):
        table, positions, expected = on.Float(numbers(size)), np.arange(count) % size, numbers(size)
        moved(table, on.UInt32(positions))
        np.add.at(expected, positions, numbers(size)[positions])
        assert_array_equal(table, expected)
    assert moved.n_recordings == 1


def test_sizes_come_out_as_ints():
    frozen = dr.freeze(lambda x: (dr.width(x), x.shape, x + 1))
    for size in (3, 5):
        width, shape, y = frozen(Float(numbers(size)))
        assert [(type(n), n) for n in (width, *shape, *y.shape)] == [(int, size)] * 3
    assert frozen.n_recordings == 1


def test_a_size_that_depends_on_data(on):
    frozen = dr.freeze(lambda x: (dr.compress(x > 2), dr.mean(x[x > 2] * 2)))
    for values in ([1, 3, 4, 0], [5, 1, 6, 7, 8], [3, 9, 1], [1, 5], [3, 4, 5]):
        x = np.array(values, np.float32)
        positions, mean = frozen(on.Float(x))
        assert_array_equal(positions, np.flatnonzero(x > 2))
        assert_allclose(mean, [2 * x[x > 2].mean()], rtol=1e-6)
    assert frozen.n_recordings == 3  # several, one and all of the elements


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda t: t * 2 + 1, lambda t: t * 2 + 1),
        (lambda t: t - dr.mean(t, axis=0), lambda t: t - t.mean(0)),
        (lambda t: t / dr.sum(t, axis=1, keepdims=True), lambda t: t / t.sum(1, keepdims=True)),
        (lambda t: t.T @ t, lambda t: t.T @ t),
        (lambda t: t[1:, ::-1] + t[0], lambda t: t[1:, ::-1] + t[0]),
        (lambda t: dr.reshape(t, (-1, 2)), lambda t: t.reshape(-1, 2)),
        (lambda t: dr.concat([t, t * 2], axis=1), lambda t: np.concatenate([t, t * 2], axis=1)),
    ],
)
def test_tensor_shapes(function, expected):
    frozen = dr.freeze(function)
    for shape in [(3, 4), (4, 3), (2, 6), (4, 4), (6, 1), (5, 14), (3, 4)]:
        data = numbers(shape[0] * shape[1]).reshape(shape)
        tensor = TensorXf(data)
        result = frozen(tensor)
        assert {type(length) for length in (*result.shape, *tensor.shape)} == {int}
        assert result.shape == expected(data).shape
        assert_allclose(result, expected(data), rtol=1e-5, atol=1e-6)
    assert frozen.n_recordings < 7
