"""Linear algebra and FFTs under vmap, scan and freeze, against loops over the examples."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.transforms import grad, scan, vmap
from tests.jitarrays.numpy.differences import check_derivatives, make_random, to_tensor

FUNCTIONS = {
    "solve": lambda a, shared: np.linalg.solve(a, shared) + np.linalg.solve(shared, a),
    "cholesky": lambda a, shared: np.linalg.cholesky(a @ a.T + shared @ shared.T),
    "eigh": lambda a, shared: abs(np.linalg.eigh(a).eigenvectors) * np.linalg.slogdet(a)[1],
    "fft": lambda a, shared: np.fft.irfft2(
        np.fft.rfft2(a) * np.fft.fft2(a + 1j * shared)[:, : len(a) // 2 + 1]
    ),
}


@pytest.mark.parametrize("size", [2, 10])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_vmap_and_scan(name, size):
    function, shared = FUNCTIONS[name], make_random((size, size), seed=5)
    tensor = to_tensor(shared)

    def apply_to_each(batch):
        return np.stack([function(a, shared) for a in batch])

    def apply_by_scan(batch):
        return scan(lambda _, a: (None, function(a, tensor)), None, batch)[1]

    for mapped in (vmap(lambda a: function(a, tensor)), apply_by_scan):
        check_derivatives(mapped, apply_to_each, make_random((2, size, size)), order=1, tolerance=1e-5)


def test_nested_vmap_shares_matrices_within_each_level():
    a, b = make_random((2, 3, 10, 10)), make_random((2, 4, 3, 10, 1), seed=1)
    solutions = vmap(lambda a, b: vmap(lambda b: np.linalg.solve(a, b))(b))(to_tensor(a), to_tensor(b))
    np.testing.assert_allclose(solutions.numpy(), np.linalg.solve(a[:, None], b))


@pytest.mark.parametrize("size", [2, 10])
def test_frozen_per_example_gradients(size):
    compute_gradients = dr.freeze(vmap(grad(lambda a: np.linalg.matrix_norm(a, ord="nuc"))))
    for seed, count in enumerate((3, 3, 4)):
        u, _, vh = np.linalg.svd(batch := make_random((count, size, size), seed=seed))
        np.testing.assert_allclose(compute_gradients(to_tensor(batch)).numpy(), u @ vh, atol=1e-12)


def test_a_mapped_filter_with_small_solves_is_one_kernel(launches):
    def run_filter(matrix, inputs):
        return scan(lambda x, u: (np.linalg.solve(matrix, x + u), None), 0 * inputs[0], inputs)[0]

    matrices, inputs = make_random((20, 2, 2)), make_random((20, 2, 2), seed=1)
    operands = to_tensor(matrices), to_tensor(inputs)
    inverse = np.linalg.inv(matrices)
    expected = np.matvec(inverse, np.matvec(inverse, inputs[:, 0]) + inputs[:, 1])
    np.testing.assert_allclose(vmap(run_filter)(*operands).numpy(), expected)
    assert len(launches) == 1
