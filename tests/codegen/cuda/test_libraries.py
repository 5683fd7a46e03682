"""Calls to cuBLAS, cuSOLVER and cuFFT. On the mock driver, SciPy takes their place."""

import itertools
import sys

import numpy as np
import pytest

import jitarrays as dr
import jitarrays.numpy as jnp
from codegen.cuda import cublas, cufft, cusolver, libraries
from codegen.ir.dtypes import FLOAT32, FLOAT64, INT32
from codegen.library.matmul import Matmul, MatmulShape
from codegen.runtime.backend import Backend
from jitarrays.transforms import grad
from tests.codegen.support import assert_matches_reference, draw_integers
from tests.mock_cuda.libraries import create_bindings

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # of a library that fails its check


def forget_libraries():
    for function in libraries.open_library, cublas.is_usable, cusolver.is_usable, cufft.is_usable:
        function.cache_clear()
    cufft.plans.clear()


@pytest.fixture(autouse=True)
def host_calls(gpu, monkeypatch):
    """Sends all sizes to the libraries, and lists the library calls that ran on the host all the same."""
    monkeypatch.setattr(cublas, "MIN_MULTIPLICATIONS", 1)
    monkeypatch.setattr(cusolver, "MIN_LENGTH", 1)
    monkeypatch.setattr(cufft, "MIN_SIZE", 1)
    if gpu:
        for name, module in create_bindings(gpu).items():
            monkeypatch.setitem(sys.modules, name, module)
    else:
        pytest.importorskip("nvmath")
    library_calls, run_on_host = [], Backend.run_library_call
    monkeypatch.setattr(Backend, "run_library_call", lambda *x: library_calls.append(x[1]) or run_on_host(*x))
    forget_libraries()
    yield library_calls
    forget_libraries()


def create_data(*shape, dtype=np.float64):
    real, imaginary = np.random.default_rng(shape).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def upload(data):
    return jnp.asarray(data, device="cuda")


def assert_close(result, expected):
    tolerance = 3e3 * np.finfo(expected.dtype).eps * abs(expected).max()
    np.testing.assert_allclose(np.asarray(result), expected, atol=tolerance, rtol=0, strict=True)


@pytest.mark.parametrize("dtype", [FLOAT32, FLOAT64, INT32], ids=str)
@pytest.mark.parametrize("shape", [(2, 5, 3, 7), (1, 1, 9, 1), (3, 4, 1, 2)], ids=str)
def test_products_with_each_transposition(shape, dtype):
    batch, rows, k_size, columns = shape = MatmulShape(*shape)
    assert cublas.is_preferred(Matmul(), dtype, shape) == dtype.is_float
    a, b = (
        draw_integers(batch * rows * k_size, 9, dtype),
        draw_integers(batch * k_size * columns, 9, dtype, seed=1),
    )
    assert_matches_reference(
        *(Matmul(*flags).make_node(a, b, shape) for flags in itertools.product([False, True], repeat=2))
    )


def test_a_replay_repeats_its_library_calls():
    frozen = dr.freeze(lambda x: jnp.fft.irfft(jnp.fft.rfft(jnp.linalg.inv(x @ x @ x @ x))))
    for seed in range(5):
        data = np.random.default_rng(seed).uniform(size=(40, 40)) + 9 * np.eye(40)
        assert_close(frozen(upload(data)), np.linalg.matrix_power(data, -4))
    assert frozen.n_recordings == 1


def make_definite(xp, a):
    return a @ xp.conj(a).mT


def multiply_eigh(xp, a):
    values, vectors = xp.linalg.eigh(a + xp.conj(a).mT)
    return values, vectors * values[..., None, :] @ xp.conj(vectors).mT


def multiply_svd(xp, a, full_matrices):
    u, values, vh = xp.linalg.svd(a, full_matrices=full_matrices)
    rank = values.shape[-1]
    return values, u[..., :rank] * values[..., None, :] @ vh[..., :rank, :], xp.conj(u).mT @ u


def multiply_qr(xp, a, mode):
    q, r = xp.linalg.qr(a, mode=mode)
    return abs(r), q @ r, xp.conj(q).mT @ q


FACTORIZATIONS = {
    "solve": lambda xp, a: [xp.linalg.solve(a, a[0, :3].T + 1)],
    "inv": lambda xp, a: [xp.linalg.inv(a)],
    "det": lambda xp, a: [xp.linalg.det(a), *xp.linalg.slogdet(a)],
    "cholesky": lambda xp, a: [xp.linalg.cholesky(make_definite(xp, a))],
    "eigh": lambda xp, a: [*multiply_eigh(xp, a), xp.linalg.eigvalsh(make_definite(xp, a))],
    "svd": lambda xp, a: [*multiply_svd(xp, a[:, :9], False), *multiply_svd(xp, a[..., :9], True)],
    "svdvals": lambda xp, a: [xp.linalg.svdvals(a[..., :9])],
    "qr": lambda xp, a: [*multiply_qr(xp, a[:, :9], "reduced"), *multiply_qr(xp, a[..., :9], "complete")],
}


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("name", FACTORIZATIONS)
def test_factorizations_of_a_batch(name, dtype, host_calls):
    data, compute = create_data(2, 11, 11, dtype=dtype), FACTORIZATIONS[name]
    for result, expected in zip(compute(jnp, upload(data)), compute(np, data), strict=True):
        assert_close(result, expected)
    assert not host_calls


@pytest.mark.parametrize("name", ["solve", "cholesky"])
def test_gradients_match_finite_differences(name, host_calls):
    def compute_loss(xp, real, imaginary):
        return xp.sum(abs(FACTORIZATIONS[name](xp, real + 1j * imaginary)[0] + 1))

    real, imaginary, direction = create_data(3, 1, 10, 10)
    gradient = grad(lambda x: compute_loss(jnp, x, upload(imaginary)))(upload(real))
    after, before = (compute_loss(np, real + step * direction, imaginary) for step in (1e-7, -1e-7))
    np.testing.assert_allclose((np.asarray(gradient) * direction).sum(), (after - before) / 2e-7, rtol=1e-5)
    assert not host_calls


def test_singular_and_indefinite_matrices_raise_as_on_the_host():
    singular = upload(np.ones((9, 9)))
    for compute in jnp.linalg.inv, lambda a: jnp.linalg.solve(a, 0 * a), lambda a: jnp.linalg.cholesky(-a):
        with pytest.raises(np.linalg.LinAlgError, match=r"singular|not positive definite"):
            np.asarray(compute(singular))
    assert float(jnp.linalg.det(singular)) == 0
    assert np.isnan(np.asarray(jnp.linalg.svdvals(singular * np.nan))).all()


@pytest.mark.parametrize(
    ("name", "dtype", "options"),
    [
        ("fft", np.complex64, {"axis": 0}),
        ("ifftn", np.complex128, {"norm": "forward"}),
        ("rfft", np.float32, {}),
        ("rfftn", np.float64, {"axes": (2, 0), "norm": "ortho"}),
        ("irfft", np.complex64, {"n": 9, "axis": 1}),
        ("irfft2", np.complex128, {}),
    ],
)
def test_fourier_transforms(name, dtype, options, host_calls):
    tensor = upload(data := create_data(3, 5, 6, dtype=dtype))
    assert_close(getattr(jnp.fft, name)(tensor, **options), getattr(np.fft, name)(data, **options))
    assert not host_calls and np.array_equal(tensor, data)


def test_old_plans_are_destroyed(mock_driver, monkeypatch):
    monkeypatch.setattr(cufft, "_MAX_PLANS", 2)
    for length in 6, 7, 6, 8, 6:
        assert_close(jnp.fft.rfft(upload(data := create_data(length))), np.fft.rfft(data))
    assert (mock_driver.calls["make_plan1d"], mock_driver.calls["destroy"]) == (4, 2)  # one is the sample's


@pytest.mark.parametrize("compute", [jnp.fft.rfft, jnp.linalg.inv])
def test_a_deferred_error_passes_through_a_library(compute):
    table = dr.cuda.Float(create_data(81))
    dr.eval(poisoned := dr.cuda.TensorXf(table[dr.arange(dr.cuda.UInt32, 81) + 1], shape=(9, 9)))
    with pytest.raises(IndexError, match="index 81"):
        np.asarray(compute(poisoned))


CALLS = [
    ("cublas", "dgemm_strided_batched", lambda xp, a: a @ a),
    ("cusolverDn", "dgetrs", lambda xp, a: xp.linalg.inv(a)),
    ("cufft", "exec_d2z", lambda xp, a: xp.fft.rfft(a)),
]


@pytest.mark.parametrize(("module", "function", "compute"), CALLS, ids=[x[0] for x in CALLS])
def test_a_library_that_fails_its_check_is_not_used(module, function, compute, mock_driver, monkeypatch):
    monkeypatch.setattr(sys.modules[f"nvmath.bindings.{module}"], function, lambda *arguments: None)
    data = create_data(40, 40)
    with pytest.warns(RuntimeWarning, match=f"{module} failed its check"):
        assert_close(compute(jnp, upload(data)), compute(np, data))
    assert_close(compute(jnp, upload(data + 1)), compute(np, data + 1))


@pytest.mark.parametrize(("module", "function", "compute"), CALLS, ids=[x[0] for x in CALLS])
def test_nothing_needs_the_bindings(module, function, compute, monkeypatch):
    monkeypatch.setitem(sys.modules, f"nvmath.bindings.{module}", None)
    assert_close(compute(jnp, upload(data := create_data(40, 40))), compute(np, data))
