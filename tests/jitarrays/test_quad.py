"""Quadrature rules, against NumPy's and the exact integrals of monomials."""

import numpy as np
import pytest

from jitarrays import llvm, quad, scalar


@pytest.mark.parametrize("n", [1, 2, 7, 150])
def test_gauss_legendre_matches_numpy(n):
    np.testing.assert_allclose(
        quad.gauss_legendre(llvm.Float64, n), np.polynomial.legendre.leggauss(n), atol=1e-13
    )


@pytest.mark.parametrize(
    ("rule", "n", "degree"),
    [
        (quad.gauss_lobatto, 2, 1),
        (quad.gauss_lobatto, 5, 7),
        (quad.gauss_lobatto, 120, 237),
        (quad.composite_simpson, 7, 3),
        (quad.composite_simpson_38, 10, 3),
    ],
)
def test_closed_rules_are_exact_up_to_their_degree(rule, n, degree):
    nodes, weights = map(np.array, rule(scalar.ArrayXf64, n))
    powers = np.arange(degree + 1)
    np.testing.assert_allclose(
        nodes ** powers[:, None] @ weights, (powers % 2 == 0) * 2 / (powers + 1), atol=1e-13
    )
    assert (len(nodes), nodes[0], nodes[-1]) == (n, -1, 1) and np.all(np.diff(nodes) > 0)


def test_chebyshev(on):
    np.testing.assert_allclose(quad.chebyshev(on.Float, 5), np.polynomial.chebyshev.chebpts1(5), atol=1e-7)


def test_invalid_arguments():
    with pytest.raises(RuntimeError, match="3, 5, 7"):
        quad.composite_simpson(llvm.Float, 4)
    with pytest.raises(RuntimeError, match="floating-point"):
        quad.gauss_legendre(llvm.Int, 4)
