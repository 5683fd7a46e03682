"""Matrix-free solvers, against direct solutions and finite differences of those."""

import numpy as np
import pytest
from scipy import optimize, special

import jitarrays as dr
from jitarrays.solvers import cg, fixed_point, root
from jitarrays.transforms import grad, vmap
from tests.jitarrays.numpy.differences import check_derivatives, interpret_tensor, make_random, to_tensor


def solve_system(data, solve):
    factor = data[:, :3]
    return solve(factor @ factor.conj().T + np.eye(3), data[:, 3])


@pytest.mark.parametrize("is_complex", [False, True])
def test_cg_derivatives(is_complex):
    def solve(matrix, b):
        return cg(lambda x: matrix @ x, b, x0=2 * b, rtol=1e-14, M=lambda x: x / matrix.diagonal().real)

    data = make_random((3, 4), is_complex)
    check_derivatives(
        lambda x: solve_system(x, solve), lambda x: solve_system(x, np.linalg.solve), data, 2 - is_complex
    )


def test_root_derivatives_with_a_skew_jacobian():
    def compute_residual(x, p):
        return np.stack([x[1] + p[0] * x[1] ** 3 - 1, p[1] * x[1] - np.sinh(x[0])])

    def find_reference(p):
        return optimize.root(compute_residual, np.zeros(2), p, tol=1e-14).x

    def find_root(p):
        return root(lambda x: compute_residual(x, p), to_tensor(np.zeros(2)), rtol=1e-13)

    check_derivatives(find_root, find_reference, np.array([0.5, 2.0]), order=1)


def test_fixed_point_of_a_container_has_second_derivatives():
    def find_limit(p):
        start = {"x": 0 * p, "y": 0 * p}
        return fixed_point(lambda s: {"y": np.exp(-s["x"]), "x": p * s["y"]}, start, rtol=1e-14)["x"]

    check_derivatives(find_limit, lambda p: special.lambertw(p).real, np.array([0.2]))


def test_line_search_finds_a_root_where_newton_diverges():
    assert abs(interpret_tensor(root(np.arctan, to_tensor([5.0])))) < 1e-12


def test_gmres_restarts(monkeypatch):
    monkeypatch.setattr(dr.solvers.iterative, "_MAX_BASIS_LENGTH", 2)
    monkeypatch.setattr(dr.solvers.iterative, "_MIN_BASIS_LENGTH", 2)
    matrix, b = make_random((5, 5)) + 9 * np.eye(5), 1e-200 * make_random(5)
    solution = root(lambda x: to_tensor(matrix) @ x - b, to_tensor(np.zeros(5)))
    np.testing.assert_allclose(interpret_tensor(solution), np.linalg.solve(matrix, b))


def test_frozen_gradient_of_a_stencil_solve(on):
    def compute_loss(stiffness, load):
        return cg(lambda u: stiffness * u - np.roll(u, 1) - np.roll(u, -1), load).sum()

    frozen, load = dr.freeze(grad(compute_loss)), make_random(12) + 1
    for stiffness in (3.0, 4.0):  # the sum of the solution is sum(load) / (stiffness - 2)
        actual = frozen(on.ad.TensorXf64(stiffness), on.ad.TensorXf64(load))
        np.testing.assert_allclose(actual.numpy(), -load.sum() / (stiffness - 2) ** 2)


def test_roots_under_vmap():
    def find_cube_root(p):
        return root(lambda x: x * x * x - p, dr.llvm.ad.Float(1))

    p = np.array([0.5, 8, 100])
    slopes = grad(vmap(find_cube_root))(dr.llvm.ad.Float(p))
    np.testing.assert_allclose(slopes.numpy(), np.cbrt(p) / (3 * p), 1e-5)


def test_failure_to_converge_raises():
    start = dr.llvm.Float64(1, 2)
    with pytest.raises(
        np.linalg.LinAlgError, match=r"fixed_point\(\) at .*test_solvers.py.*did not converge"
    ):
        fixed_point(lambda x: x + 1, start, maxiter=3).numpy()
    assert fixed_point(lambda x: x + 1, start, maxiter=3, check=False).numpy().tolist() == [4, 5]
    with pytest.raises(np.linalg.LinAlgError):
        interpret_tensor(root(lambda x: x * x + 1, to_tensor([1.0])))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: cg(lambda x: x[:1], x), r"shape \(2,\), but the result of A .* \(1,\)"),
        (lambda x: root(lambda x: (x, x), x), "has the leaves"),
        (lambda x: root(np.sin, x.astype(int)), "float arrays"),
        (lambda x: cg(np.eye(2), x, maxiter=0), "maxiter must be positive"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(to_tensor([1.0, 2.0]))
