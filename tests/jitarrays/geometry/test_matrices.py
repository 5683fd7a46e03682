import numpy as np
import pytest

import jitarrays as dr
from jitarrays import scalar


@pytest.mark.parametrize("n", [2, 3, 4])
def test_linear_algebra(on, rng, lanes, check, n):
    x, y, z = rng.normal(size=(9, n, n)), rng.normal(size=(9, n, n)), rng.normal(size=(9, n))
    matrix, vector = getattr(on, f"Matrix{n}f64"), getattr(on, f"Array{n}f64")
    a, b, v = lanes(matrix, x), lanes(matrix, y), lanes(vector, z)
    results = [
        (a @ b, x @ y),
        (a * b.T + 2, x @ y.mT + 2 * np.eye(n)),
        (dr.matmul(a, b, At=True), x.mT @ y),
        (a @ v, np.einsum("lij,lj->li", x, z)),
        (v * a, np.einsum("li,lij->lj", z, x)),
        (dr.fma(a, v, v), np.einsum("lij,lj->li", x, z) + z),
        (v @ v, (z * z).sum(1)),
        (dr.det(a), np.linalg.det(x)),
        (dr.inverse(a), np.linalg.inv(x)),
        (b / a, y @ np.linalg.inv(x)),
        (a * v.x / 4, x * z[:, :1, None] / 4),
        (a**3 + a**-2 + a**0, sum(np.linalg.matrix_power(x, k) for k in (3, -2, 0))),
        (dr.transpose(a), x.mT),
        (dr.diag(a), np.einsum("lii->li", x)),
        (dr.diag(v), z[:, :, None] * np.eye(n)),
        (dr.trace(a), np.einsum("lii->l", x)),
        (dr.frob(a), np.linalg.norm(x, axis=(1, 2))),
        (dr.select(v.x > 0, abs(a), 1), np.where(z[:, :1, None] > 0, abs(x), np.eye(n))),
    ]
    dr.eval(results)
    for pair in results:
        check(*pair, 1e-10)


def test_scalar_matrices(rng):
    x = rng.normal(size=(4, 4))
    a = scalar.Matrix4f64(x)
    assert dr.det(a) == pytest.approx(np.linalg.det(x))
    np.testing.assert_allclose(dr.rcp(a) @ [1, 2, 3, 4], np.linalg.solve(x, [1, 2, 3, 4]))
    assert not dr.any(dr.isfinite(dr.inverse(scalar.Matrix2f(1, 2, 2, 4))), axis=None)


def test_constructors(on):
    rows = [[1, 2], [3, 4]]
    assert scalar.Matrix2f(1, 2, 3, 4).tolist() == scalar.Matrix2f(*rows).tolist() == rows
    assert scalar.Matrix2f(5).tolist() == [[5, 0], [0, 5]]
    grown = scalar.Matrix3f(scalar.Matrix2f(rows))
    assert grown.tolist() == [[1, 2, 0], [3, 4, 0], [0, 0, 1]] and scalar.Matrix2f(grown).tolist() == rows
    np.testing.assert_array_equal(dr.identity(on.Matrix3f, 2), np.dstack([np.eye(3)] * 2))
    assert dr.identity(on.Quaternion4f).tolist() == [[0], [0], [0], [1]]


def test_result_classes(on):
    assert type(scalar.Matrix3f64(1) @ on.ad.Array3f(1)) is on.ad.Array3f64
    assert type(on.Matrix3f(1) * on.Array3i(1)) is on.Array3f
    assert type(scalar.Matrix2f(1) * on.Float(1)) is on.Matrix2f
    assert type(on.Matrix2f(1) == 1) is on.Array22b


def test_matrices_of_vectors(on, rng, lanes, check):
    x, z = rng.normal(size=(5, 4, 4, 3)), rng.normal(size=(5, 4, 3))
    a, v = lanes(on.Matrix43f, x), lanes(on.Array43f, z)
    check(a @ a.T, np.einsum("lijc,lkjc->likc", x, x))
    check(a @ v, np.einsum("lijc,ljc->lic", x, z))
    check(dr.det(a), np.linalg.det(np.moveaxis(x, 3, 1)), 1e-4)


def test_results_share_no_elements_with_their_operands(on):
    a = on.Matrix2f(1, 2, 3, 4)
    for result in (a.T, a**1, dr.polar_decomp(a, 0)[0]):
        result[0][0] += 1
    dr.diag(a).x += 1
    assert a[0, 0][0] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: scalar.Matrix3f(1) @ scalar.Array4f(1), "Incompatible arguments"),
        (lambda: scalar.Matrix3f(1) @ scalar.Matrix4f(1), "Incompatible arguments"),
        (lambda: scalar.Matrix3f(1) + scalar.Array3f(1), "Incompatible arguments"),
        (lambda: scalar.Matrix3f(1) @ [1, 2], "expected 3 elements"),
        (lambda: scalar.Matrix3f(1) ** 0.5, "a Python integer"),
        (lambda: dr.det(scalar.Array3f(1)), r"det\(\): Expected a matrix"),
        (lambda: dr.diag(2.0), r"diag\(\): Expected a matrix"),
    ],
)
def test_bad_operands(call, message):
    with pytest.raises(TypeError, match=message):
        call()
