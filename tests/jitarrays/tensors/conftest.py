"""Generated shapes, data and keys, and the comparison with NumPy."""

import numpy as np
import pytest

import jitarrays as dr
from tests.conftest import VARIANTS

# Scalar tensors build the same graphs as the others without compiling them, so they can afford more cases.
ROUNDS = {"scalar": 120, "llvm": 12}


class Cases:
    def __init__(self, variant):
        self.on = getattr(dr, variant)
        self.rng = np.random.default_rng(len(variant))
        self._rounds = ROUNDS.get(variant, 3)

    def __iter__(self):
        return iter(range(self._rounds))

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def integer(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def shape(self, least=0, most=4, empty=True):
        """Short axes, at times an empty one, and at times one long enough for a strided loop."""
        shape = [self.choice(1, 2, 2, 3, 3, 4, 5) for _ in range(self.integer(least, most))]
        if shape and self.rng.random() < 0.3:
            shape[self.choice(-1, -1, 0)] = self.integer(12, 40)
        if shape and empty and self.rng.random() < 0.08:
            shape[self.rng.integers(len(shape))] = 0
        return tuple(shape)

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        return tuple(self.choice(n, n, 1) for n in shape[self.choice(0, self.integer(0, len(shape))) :])

    def axis(self, ndim):
        return self.integer(-ndim, ndim - 1)

    def axes(self, ndim):
        return tuple(
            int(i) - self.choice(0, ndim) for i in self.rng.permutation(ndim)[: self.integer(0, ndim)]
        )

    def data(self, shape, dtype="float32"):
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            return np.asarray(self.data(shape, float) + 1j * self.data(shape, float), dtype)
        if dtype.kind in "biu":
            return np.asarray(
                self.rng.integers(-5 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 6, shape), dtype
            )
        return np.asarray(self.rng.uniform(-2, 2, shape), dtype)

    def tensor(self, data):
        return type(self.on.TensorXf().astype(data.dtype))(data)

    def pair(self, shape, dtype="float32"):
        data = self.data(shape, dtype)
        return self.tensor(data), data

    def slice(self, length):
        start, stop = (self.choice(None, self.integer(-length - 1, length + 1)) for _ in "ab")
        return slice(start, stop, self.choice(None, None, 1, -1, 2, -2, 3))

    def key(self, shape, advanced):
        """A NumPy key. Its index arrays mostly broadcast."""
        items, axis, picks = [], 0, self.integer(1, 3)
        while axis < len(shape):
            length = shape[axis]
            kind = self.choice("int", "slice", "slice", "none", *["array", "array", "mask"] * advanced)
            if kind == "none":
                items.append(self.choice(None, None, None, *[True] * advanced))
                continue
            if kind == "mask":
                items.append(self.data(shape[axis : axis + self.integer(1, 2)], bool))
                axis += items[-1].ndim - 1
            elif kind == "slice" or not length:
                items.append(self.slice(length))
            elif kind == "int":
                items.append(self.axis(length))
            else:
                form = self.choice((picks,), (picks,), (2, 1), (1,), ())
                items.append(
                    np.asarray(self.rng.integers(-length, length, form), self.choice("i1", "i4", "i8"))
                )
            axis += 1
        start = self.integer(0, len(items))
        if self.choice(True, False) and all(isinstance(x, slice) for x in items[start : start + 1]):
            items[start : start + 1] = [...]
        return tuple(items)

    def disguised(self, key):
        """The key with its arrays as tensors, lists or NumPy arrays."""
        forms = self.tensor, self.tensor, np.asarray, lambda x: x.tolist() if x.size else x
        return tuple(self.choice(*forms)(x) if isinstance(x, np.ndarray) else x for x in key)

    @staticmethod
    def check(tensor, expected, tolerance=2e-5, dtype=None):
        expected, found = np.asarray(expected), tensor.numpy()
        assert tensor.shape == found.shape == expected.shape
        assert found.dtype == (dtype or expected.dtype)
        np.testing.assert_allclose(found.astype(complex), expected.astype(complex), tolerance, tolerance)


@pytest.fixture(params=["scalar", *VARIANTS])
def cases(request):
    """Iterating over this gives the rounds of a generated test, in each variant."""
    if request.param == "cuda":
        request.getfixturevalue("gpu")
    return Cases(request.param)
