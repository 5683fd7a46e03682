"""Linear algebra against NumPy and SciPy, for unrolled matrices and for library calls."""

import numpy as np
import pytest
import scipy.linalg

import jitarrays as dr
import jitarrays.numpy as xp
from jitarrays.numpy.linalg import layouts
from tests.jitarrays.numpy.differences import check_derivatives, interpret_tensor, make_random, to_tensor


@pytest.fixture(params=["unrolled", "lapack"])
def method(request, monkeypatch):
    """Sends small matrices down either path."""
    if request.param == "lapack":
        monkeypatch.setattr(layouts, "MAX_UNROLLED_LENGTH", 0)
        monkeypatch.setattr(layouts, "MAX_UNROLLED_COMPLEX_LENGTH", 0)
    return request.param


def adjoint(a):
    return a.conj().mT


def get_module(a):
    return scipy.linalg if isinstance(a, np.ndarray) else xp.linalg


def shift(a):
    return a + 8 * np.eye(a.shape[-1])


def join(*parts):
    return np.concatenate([part.ravel() for part in parts])


def summarize_svd(a, full_matrices=False):
    """Values that do not depend on the phases of the vectors."""
    u, s, vh = np.linalg.svd(a, full_matrices)
    rank = s.shape[-1]
    return join(
        s, u[..., :1] @ vh[..., :1, :], u[..., rank:] @ adjoint(u[..., rank:]), abs(vh[..., :rank, :])
    )


def summarize_eigh(a, triangle):
    values, vectors = np.linalg.eigh(a, triangle)
    return join(values, vectors[..., :1] @ adjoint(vectors[..., :1]))


def summarize_eig(a):
    values, vectors = np.linalg.eig(a)
    return join(np.exp(values).sum(-1), (vectors * np.exp(values)[..., None, :]) @ adjoint(vectors))


def summarize_complete_qr(a):
    q, r = np.linalg.qr(a, "complete")
    return join(q[..., :2], q[..., 2:] @ adjoint(q[..., 2:]), r)


CASES = {
    "solve": (lambda a: np.linalg.solve(a[..., :3], a[..., 3:]), (2, 3, 5)),
    "solve_vector": (lambda a: np.linalg.solve(a[:2], a[2, 0]), (3, 2, 2)),
    "solve_shared": (lambda a: np.linalg.solve(a[0], a[1:]), (3, 2, 2)),
    "inv": (np.linalg.inv, (2, 3, 3)),
    "det": (np.linalg.det, (2, 3, 3)),
    "slogdet": (lambda a: join(*np.linalg.slogdet(a)), (2, 3, 3)),
    "cholesky": (lambda a: np.linalg.cholesky(shift(a)), (2, 3, 3)),
    "cholesky_upper": (lambda a: np.linalg.cholesky(shift(a), upper=True), (3, 3)),
    "cho_solve": (lambda a: get_module(a).cho_solve((a[:, :3], False), a[:, 3]), (3, 4)),
    "triangular": (lambda a: get_module(a).solve_triangular(a[:, :3], a[:, 3:], lower=True), (3, 5)),
    "triangular_T": (lambda a: get_module(a).solve_triangular(a[:, :3], a[:, 3:], "T"), (3, 5)),
    "triangular_unit": (lambda a: get_module(a).solve_triangular(a[:, :3], a[:, 3], "C", True, True), (3, 4)),
    "qr_tall": (lambda a: join(*np.linalg.qr(a)), (2, 3, 2)),
    "qr_wide": (lambda a: join(*np.linalg.qr(a)), (2, 3)),
    "qr_complete": (summarize_complete_qr, (4, 2)),
    "eigh": (lambda a: summarize_eigh(a, "L"), (2, 3, 3)),
    "eigh_upper": (lambda a: summarize_eigh(a, "U"), (2, 2)),
    "eigvalsh": (np.linalg.eigvalsh, (3, 3)),
    "svd_tall": (lambda a: summarize_svd(a, True), (2, 4, 2)),
    "svd_wide": (summarize_svd, (2, 3)),
    "svdvals": (np.linalg.svdvals, (3, 3)),
    "pinv": (np.linalg.pinv, (2, 2, 3)),
    "lstsq": (lambda a: join(*np.linalg.lstsq(a[:, :2], a[:, 2])[:2]), (4, 3)),
}


@pytest.mark.parametrize("is_complex", [False, True], ids=["real", "complex"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives(method, name, is_complex):
    function, shape = CASES[name]
    is_costly = is_complex and method == "unrolled"
    check_derivatives(function, function, make_random(shape, is_complex), order=1 if is_costly else 2)


@pytest.mark.parametrize("is_complex", [False, True])
def test_cholesky_gradient_by_blocks(is_complex):
    def factor(a):
        return np.linalg.cholesky(shift(a * 0.1))

    check_derivatives(factor, factor, make_random((131, 131), is_complex), order=1, tolerance=1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
def test_eig(is_complex):
    check_derivatives(summarize_eig, summarize_eig, make_random((2, 3, 3), is_complex))
    values = np.linalg.eigvals(to_tensor(a := make_random((4, 4), is_complex)))
    np.testing.assert_allclose(np.poly(interpret_tensor(values)), np.poly(a))


@pytest.mark.parametrize("name", ["cholesky", "eigh_upper"])
def test_third_derivatives(method, name):
    check_derivatives(CASES[name][0], CASES[name][0], make_random((2, 2)), order=3)


@pytest.mark.parametrize(
    ("size", "dtype"), [(1, "complex64"), (3, "complex64"), (6, "float32"), (12, "float64")]
)
def test_factors_are_accurate_for_any_scale_and_rank(size, dtype):
    a = make_random((6, size, size), dtype == "complex64")
    a[1], a[2], a[3] = 0, 1, np.eye(size)
    scales = np.array([1, 1, 1, 1, 1e-25, 1e25])[:, None, None]
    tensor = to_tensor(((a := a + adjoint(a)) * scales).astype(dtype))

    def assert_close(actual, expected):
        np.testing.assert_allclose(actual, expected, atol=100 * size * np.finfo(dtype).eps)

    u, s, vh = map(interpret_tensor, np.linalg.svd(tensor))
    w, v = map(interpret_tensor, np.linalg.eigh(tensor))
    q, r = map(interpret_tensor, np.linalg.qr(tensor))
    assert_close(s / scales[..., 0], np.linalg.svdvals(a))
    assert_close(w / scales[..., 0], np.linalg.eigvalsh(a))
    for product in (u * s[:, None] @ vh, v * w[:, None] @ adjoint(v), q @ r):
        assert_close(product / scales, a)
    for basis in (u, vh, v, q):
        assert_close(basis @ adjoint(basis) - np.eye(size), 0)


def test_derivatives_at_repeated_values(method):
    def polar_factor(a):
        u, _, vh = np.linalg.svd(a)
        return u @ vh

    def project(a):
        vectors = np.linalg.eigh(a).eigenvectors[:, :2]
        return vectors @ vectors.T

    rotation = np.linalg.qr(make_random((3, 3))).Q
    for function in (polar_factor, np.linalg.pinv, lambda a: np.exp(np.linalg.eigvalsh(a)).sum()):
        check_derivatives(function, function, np.eye(3), order=1)
    check_derivatives(project, project, rotation * [1, 1, 3] @ rotation.T, order=1)


def apply_by_eigh(function, a):
    values, vectors = np.linalg.eigh(a)
    return vectors * function(values) @ vectors.T


def apply_by_svd(function, a):
    u, values, vh = np.linalg.svd(a)
    return u * function(values) @ vh


@pytest.mark.parametrize("is_forward", [False, True])
@pytest.mark.parametrize("function", [np.exp, np.log])
@pytest.mark.parametrize("apply", [apply_by_eigh, apply_by_svd])
def test_undetermined_derivative_at_repeated_values_raises(method, apply, function, is_forward):
    def compute_sum(a):
        return apply(function, a).sum()

    a, tangent = to_tensor(np.diag([1.0, 1, 3])), to_tensor(np.ones((3, 3)))
    with pytest.raises(np.linalg.LinAlgError, match="not determined at repeated values"):
        (
            dr.transforms.jvp(compute_sum, (a,), (tangent,))[1] if is_forward else dr.grad(compute_sum)(a)
        ).numpy()


def test_values_and_vectors_have_a_gradient_beside_repeated_values(method):
    def use_largest(a):
        values, vectors = np.linalg.eigh(a)
        return values[2] * (vectors[:, 2] * vectors[:, 2])[0]

    def use_isotropically(a):
        return (apply_by_svd(np.exp, a) ** 2).sum()

    rotation = np.linalg.qr(make_random((3, 3))).Q
    a, step = rotation * [1, 1, 3] @ rotation.T, make_random((3, 3)) * 1e-6
    for function in use_largest, use_isotropically:
        slope = (dr.grad(function)(to_tensor(a)).numpy() * step).sum()
        assert slope == pytest.approx((function(a + step) - function(a - step)) / 2, rel=1e-5)


@pytest.mark.parametrize("rows", [[[0, 1, 2], [0, 3, 4], [0, 5, 7]], [[1, 2, 3], [2, 4, 6], [1, 0, 1]]])
def test_determinant_has_a_gradient_at_a_singular_matrix(method, rows):
    check_derivatives(np.linalg.det, np.linalg.det, np.array(rows, float), order=1)
    assert [interpret_tensor(x) for x in np.linalg.slogdet(to_tensor(rows))] == [0, -np.inf]


def test_determinant_survives_an_overflow_of_a_partial_product(method):
    a = to_tensor(np.diag([1e200, -1e200, 1e-300]))
    np.testing.assert_allclose(interpret_tensor(np.linalg.det(a)), -1e100)


def test_norm_has_the_gradient_zero_at_zero():
    assert not interpret_tensor(dr.transforms.grad(lambda x: np.linalg.norm(x, 3))(to_tensor([0.0, 0]))).any()


@pytest.mark.parametrize("is_frozen", [False, True])
def test_bad_matrices_raise_when_read(on, method, is_frozen):
    good, bad = (on.ad.TensorXf([np.eye(2), matrix]) for matrix in ([[2, 1], [1, 2]], [[1, 2], [2, 4]]))
    functions = {
        "singular": np.linalg.inv,
        "positive definite": dr.transforms.grad(lambda a: np.linalg.cholesky(a).sum()),
    }
    for message, function in functions.items():
        function = dr.freeze(function) if is_frozen else function
        expected = function(good).numpy()
        with pytest.raises(
            np.linalg.LinAlgError, match=rf"linalg\.\w+\(\) at .*test_linalg.py:\d+: .*{message}"
        ):
            function(bad).numpy()
        np.testing.assert_array_equal(function(good).numpy(), expected)


def test_a_branch_that_is_not_taken_raises_nothing(method):
    def invert_if_possible(a):
        return dr.if_stmt((a,), a.sum() > 0, np.linalg.inv, lambda a: 3 * a).sum()

    batch = to_tensor([np.zeros((2, 2)), 2 * np.eye(2)])
    values, gradients = dr.transforms.vmap(dr.transforms.value_and_grad(invert_if_possible))(batch)
    assert interpret_tensor(values).tolist() == [0, 1]
    np.testing.assert_array_equal(interpret_tensor(gradients), np.ones((2, 2, 2)) * [[[3]], [[-0.25]]])


def test_a_tensor_is_solved_within_a_per_lane_branch(method):
    def scale(x):
        return x * np.linalg.inv(to_tensor(2 * np.eye(2))).sum().array

    x = dr.llvm.ad.Float64(-1, 2, 3)
    assert dr.if_stmt((x,), x > 0, scale, lambda x: 0 * x).numpy().tolist() == [0, 2, 3]


@pytest.mark.parametrize("function", [np.linalg.svdvals, np.linalg.eigvalsh, np.linalg.det, np.linalg.pinv])
def test_nan_stays_within_its_matrix(method, function):
    a = make_random((2, 3, 3))
    expected, a[1, 2, 0] = function(a[0]), np.nan
    result = interpret_tensor(function(to_tensor(a)))
    np.testing.assert_allclose(result[0], expected)
    assert np.isnan(result[1]).all()


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0), (3, 0, 12)])
def test_empty_operands(shape):
    names = ["qr", "svd", "svdvals", "pinv", "matrix_rank", "matrix_norm"]
    names += ["inv", "det", "slogdet", "cholesky", "eigh", "eigvalsh"] * (shape[-1] == shape[-2])
    for name in names:
        results = [
            getattr(module, name)(x(np.ones(shape)))
            for module, x in ((xp.linalg, to_tensor), (np.linalg, abs))
        ]
        for actual, expected in zip(*[x if isinstance(x, tuple) else [x] for x in results], strict=True):
            np.testing.assert_array_equal(interpret_tensor(actual), expected, name, strict=True)


@pytest.mark.parametrize(
    "function",
    [
        *(lambda a, p=p: np.linalg.norm(a, p, 1, True) for p in (None, 0, 1, 3, -1, np.inf, -np.inf)),
        *(lambda a, p=p: np.linalg.norm(a, p, (2, 0)) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
        *(lambda a, p=p: np.linalg.cond(a * np.array([1, 0])[:, None, None], p) for p in (None, 1, "fro")),
        *(lambda a, n=n: np.linalg.matrix_power(a, n) for n in (0, 1, 5, -2)),
        lambda a: np.linalg.vector_norm(a, axis=(0, 2), ord=1),
        lambda a: np.linalg.matrix_rank(a[..., :2] @ a[..., :2, :]),
        lambda a: np.linalg.pinv(a, rtol=np.array([0.5, 1e-9])),
        lambda a: np.linalg.multi_dot([a[0, 0], a[0], a[1], a[0, :, :2]]),
        lambda a: np.linalg.tensorinv(a[0].reshape(3, 1, 3)),
        lambda a: np.linalg.tensorsolve(a[0].reshape(3, 1, 3), a[1, 0], (1,)),
        lambda a: join(
            np.linalg.trace(a, offset=1), np.linalg.diagonal(a), np.linalg.outer(a[0, 0], a[1, 0])
        ),
        lambda a: join(*np.linalg.lstsq(a[0, :2], a[1, :2])),
        lambda a: np.linalg.inv(a.real.astype("int32") + 5 * np.eye(3, dtype="int32")),
    ],
)
def test_derived_functions(function):
    a = make_random((2, 3, 3), is_complex=True)
    np.testing.assert_allclose(interpret_tensor(function(to_tensor(a))), function(a), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xp.linalg.inv(xp.ones((2, 3))), r"inv\(\) needs .*\(2, 3\)"),
        (lambda: xp.linalg.svd(xp.ones(3)), r"svd\(\) needs .*\(3,\)"),
        (lambda: xp.linalg.solve(xp.ones((4, 2, 2)), xp.ones((4, 2))), r"b\[..., None\]"),
    ],
)
def test_bad_shapes_are_refused(call, message):
    with pytest.raises(np.linalg.LinAlgError, match=message):
        call()


def test_small_matrices_need_no_library_call(on, launches):
    a = make_random((50, 3, 3)).astype("float32")
    tensor = on.ad.TensorXf(a)
    for function in (np.linalg.inv, np.linalg.eigvalsh):
        launches.clear()
        np.testing.assert_allclose(function(tensor).numpy(), function(a), rtol=1e-3, atol=1e-5)
        assert len(launches) == launches.kernels == 1


def test_matrix_arrays_are_solved_in_each_lane(on, launches):
    a, b = make_random((5, 2, 2)), make_random((5, 2), seed=1)
    matrix, vector = on.Matrix2f64(a.transpose(1, 2, 0)), on.Array2f64(b.T)
    dr.eval(matrix, vector)
    launches.clear()
    solution, (u, s, vh), (w, v) = dr.solve(matrix, vector), dr.svd(matrix), dr.eigh(matrix + matrix.T)
    errors = u @ dr.diag(s) @ vh - matrix, v @ dr.diag(w) @ v.T - matrix - matrix.T
    dr.eval(solution, errors)
    assert len(launches) == 1
    np.testing.assert_allclose(solution.numpy().T, np.linalg.solve(a, b[..., None])[..., 0])
    np.testing.assert_allclose([error.numpy() for error in errors], 0, atol=1e-12)
    host_solution = dr.solve(dr.scalar.Matrix2f64(a[0]), dr.scalar.Array2f64(b[0]))
    np.testing.assert_allclose(host_solution, np.linalg.solve(a[0], b[0]))


def test_matrix_arrays_in_symbolic_code():
    ad = dr.llvm.ad

    def iterate(x):
        def advance(i, x):
            return i + 1, dr.svd(ad.Matrix2f64(x, 1, 0.5, x * x)).S[0]

        return dr.while_loop((ad.UInt32(0, 1), x), lambda i, x: i < 2, advance, mode="symbolic")[1]

    dr.testing.check_grads(iterate, [ad.Float64(0.3, 1.2)], order=1)
    x = ad.Float(0, 2)
    result = dr.if_stmt(
        (x,), x != 0, lambda x: dr.solve(ad.Matrix2f(x), ad.Array2f(1)).x, lambda x: x, mode="symbolic"
    )
    assert result.numpy().tolist() == [0, 0.5]
