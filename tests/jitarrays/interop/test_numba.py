"""Numba functions within our kernels, and our kernels within Numba functions."""

import math
import pickle

import numba
import numpy as np
import pytest

import jitarrays as dr
from codegen.reference import interpret
from codegen.runtime.evaluate import clear_plans

ad = dr.llvm.ad
X = np.linspace(0.5, 3, 37, dtype=np.float32)


@numba.njit
def checked_log(x):
    if x <= 0:
        raise ValueError("not positive")
    return math.log(x)


@numba.njit
def iterate(x, n):
    for _ in range(n):
        x = math.cos(x)
    return x, n % 2 == 0


log = dr.from_numba(checked_log, derivative=lambda x: 1 / x)


def tracked(values):
    x = ad.Float(values)
    dr.enable_grad(x)
    return x


def test_the_derivative_function_runs_in_each_backward_pass():
    is_exact = True
    function = dr.from_numba(checked_log, derivative=lambda x: dr.rcp(x) if is_exact else x)
    for is_exact in True, False, True:
        dr.backward(function(x := tracked(X)))
        np.testing.assert_allclose(x.grad, 1 / X if is_exact else X, rtol=1e-6)


def test_the_call_fuses(launches):
    x = ad.Float(np.resize(X, 100_001))
    y = log(x * 2) + 1
    (reference,) = interpret(
        [(log(ad.Float(X) * 2) + 1).node], dr.arrays.backends.get_backend("llvm").download
    )
    np.testing.assert_allclose(y, np.log(x.numpy() * 2) + 1, 1e-6)
    np.testing.assert_allclose(reference, y.numpy()[:37], 1e-6)
    assert launches.kernels == 1 and type(y) is ad.Float


def test_forms_of_operand():
    assert log(1.0) == 0
    for array in (
        ad.Float(2),
        ad.Array2f(X, 2),
        ad.TensorXf(X[:, None]),
        dr.scalar.Array2f(1, 2),
        ad.Float16(X),
    ):
        assert type(log(array)) is type(array)
        np.testing.assert_allclose(log(array), np.log(array.numpy()), 1e-3)
    value, is_even = dr.from_numba(iterate)(0.5, ad.UInt8(0, 1, 2))
    np.testing.assert_allclose(value, [0.5, np.cos(0.5), np.cos(np.cos(0.5))], 1e-6)
    assert is_even.tolist() == [True, False, True]
    with pytest.raises(TypeError, match=r"checked_log\(\): Expected real numbers"):
        log(ad.Complex2f(1, 2))


def test_derivatives():
    x = tracked(X)
    dr.backward(log(x) * x, create_graph=True)
    first = x.grad
    np.testing.assert_allclose(first, np.log(X) + 1, 1e-6)
    dr.clear_grad(x)
    dr.backward(first)
    np.testing.assert_allclose(x.grad, 1 / X, 1e-5)

    f = dr.from_numba(lambda a, b: a * a * b, numba.njit(lambda a, b: (2 * a * b, a * a)))
    x, y = tracked(X), tracked([2])
    dr.backward(f(x, y))
    np.testing.assert_allclose(x.grad, 4 * X)
    np.testing.assert_allclose(y.grad, [np.sum(X * X)], 1e-6)
    np.testing.assert_allclose(dr.transforms.jvp(f, (x, y), (1, 0))[1], 4 * X)


def test_a_missing_derivative_is_an_error():
    with pytest.raises(RuntimeError, match=r"iterate\(\).*no derivative"):
        dr.backward(dr.from_numba(iterate)(tracked(X), ad.UInt8(1))[0])


@pytest.mark.parametrize("size", [1, 37, 200_000])
def test_an_exception_comes_out_as_it_is(size):
    data = np.ones(size, np.float32)
    data[-1] = -3
    x = ad.Float(data)
    with pytest.raises(ValueError, match="not positive") as caught:
        dr.eval(log(x))
    assert "checked_log(-3.0)" in caught.value.__notes__[0]
    assert log(abs(x))[-1] == pytest.approx(math.log(3))


def test_an_exception_spoils_no_unrelated_scatter():
    target, index = ad.Float(np.zeros(50_000)), dr.arange(ad.UInt, 50_000)
    dr.scatter_add(target, 1, index)
    with pytest.raises(ValueError, match="not positive"):
        dr.eval(target, log(25_000 - ad.Float(index)))
    assert (target.numpy() == 1).all()


def test_inactive_lanes_are_not_called():
    x = tracked([-1, 1, 20])
    np.testing.assert_allclose(dr.if_stmt((x,), x > 0, log, lambda x: x), [-1, 0, math.log(20)])
    y = +x
    y[y > 0] = log(y[y > 0])
    np.testing.assert_allclose(y, [-1, 0, math.log(20)])
    (y,) = dr.while_loop((x,), lambda x: x > 1.5, lambda x: (log(x),))
    np.testing.assert_allclose(y, [-1, 1, math.log(math.log(20))], 1e-6)
    dr.backward(y)
    np.testing.assert_allclose(x.grad, [1, 1, 1 / 20 / math.log(20)], 1e-6)


@pytest.mark.filterwarnings("error")
def test_a_redefined_function_meets_no_stale_code():
    frozen = dr.freeze(lambda x: shifted(x))
    for offset in 1, 2, 3:

        @dr.from_numba
        def shifted(x):
            return x + offset  # noqa: B023

        assert shifted(ad.Float(1, 2)).tolist() == [1 + offset, 2 + offset]
        assert [frozen(ad.Float(x, x))[0] for x in (1, 2)] == [1 + offset, 2 + offset]
        if offset == 2:
            clear_plans()  # which leaves the kernel on disk


def test_cuda_is_refused(gpu):
    with pytest.raises(TypeError, match="CPU only"):
        log(dr.cuda.Float(1, 2))


def test_it_pickles():
    assert pickle.loads(pickle.dumps(dr.from_numba(checked_log)))(1.0) == 0


def test_export_with_loops_gradients_and_reductions():
    table = ad.Float(1, 2, 3)

    @dr.to_numba
    def model(x, steps, scale):
        dr.enable_grad(x)
        _, y = dr.while_loop(
            (steps, x),
            lambda i, y: i > 0,
            lambda i, y: (i - 1, y + scale * dr.gather(ad.Float, table, i % 3)),
        )
        counts = dr.zeros(ad.Int, 2)
        dr.scatter_add(counts, 1, ad.UInt(x > 1))
        dr.backward(y * y)
        return y - dr.mean(y), x.grad, dr.max(steps), counts

    @numba.njit
    def caller(x, steps):
        return model(x[::2], steps, np.float32(0.5))

    for n in 1, 70_001:
        x, steps = np.resize(X, 2 * n), np.arange(n, dtype=np.int32) % 3
        y = x[::2] + np.float32([0, 1, 2.5])[steps]
        centred, gradient, most, counts = caller(x, steps)
        np.testing.assert_allclose(centred, y - y.mean(), atol=1e-5)
        np.testing.assert_allclose(gradient, 2 * y, 1e-6)
        assert most == steps.max() and counts.tolist() == [np.sum(x[::2] <= 1), np.sum(x[::2] > 1)]
    assert caller(x[:0], steps[:0])[0].shape == (0,)
    with pytest.raises(ValueError, match="one length"):
        caller(x, steps[:5])


def test_export_makes_room_for_long_loops_and_reports_failures():
    table = ad.Float64(1, 2)

    @dr.to_numba
    def slope(x, steps):
        dr.enable_grad(x)
        _, y = dr.while_loop((steps, x), lambda i, y: i > 0, lambda i, y: (i - 1, y * x))
        dr.backward(y * dr.gather(ad.Float64, table, steps % 3))
        return x.grad

    np.testing.assert_allclose(slope(np.array([1.001, 2]), np.array([600, 1])), [601 * 1.001**600, 8])
    with pytest.raises(IndexError):
        slope(np.ones(2), np.array([2, 1]))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x * x[0], "reads its arguments"),
        (lambda x: dr.assert_true(x > 0) or x, "reads its arguments"),
        (lambda x: x * (len(x) // 2), "length"),
        (dr.cumsum, "need Python"),
        (lambda x: 1.5, "must return"),
    ],
)
def test_what_cannot_be_exported_is_refused(function, words):
    with pytest.raises(TypeError, match=words):
        dr.to_numba(function)(X)
