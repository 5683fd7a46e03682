"""Derivatives of tensor and geometry functions, in both modes, by finite differences."""

import numpy as np
import pytest

import jitarrays as dr
from jitarrays.testing import check_grads


def assigned(x, key, value):
    x = x.copy()
    x[key] = value
    return x


def masked(x):
    x = x.copy()
    x[x > 0] *= x[x > 0]
    return x[x < 0.5]


def array(kind, x, *shape):
    """The first elements of `x` as an array of this kind and shape."""
    cls = dr.replace_shape_t(x.array, (*shape, -1), kind)
    return cls(x.ravel()[: np.prod(shape)].reshape(*shape, 1))


def rotation(x):
    return dr.normalize(array("quaternion", x, 4))


def stencil(x):
    for _ in range(3):
        x = assigned(x, np.s_[1:-1, 1:-1], x[2:, 1:-1] * x[1:-1, :-2] + x[1:-1, 1:-1])
    return x


# Each takes a tensor of shape (4, 6), and gives any arrays.
FUNCTIONS = {
    "views": lambda x: x.T[::-2, None, 1:] * x[0, :3] * x.reshape(2, 3, 4)[:, 0, 3, None],
    "broadcasts": lambda x: (dr.tile(x[:, 0], (2, 2)), dr.repeat(x, 2, axis=0), dr.diag(x[0])),
    "index arrays": lambda x: (x[[0, 3, 0], 1:], x[:, dr.argsort(x[0])], dr.take_interp(x, x[0, 0] + 1)),
    "assignment": lambda x: assigned(assigned(x, np.s_[1:, ::2], x[0, :3]), ([0, 2], [1, 1]), x[3, 4:]),
    "masks": masked,
    "stencil": stencil,
    "joining": lambda x: dr.concat([dr.stack(dr.split(x, 2), axis=1).reshape(4, 6), x[:, :2]], axis=1),
    "borders": lambda x: (
        dr.roll(x, (1, 2), (0, 1)),
        dr.pad(x, 2, "reflect"),
        dr.pad(x, 1, "constant", x[0, 0]),
    ),
    "sums": lambda x: (x.sum(0), x.reshape(2, 3, 4).mean((0, 2)), dr.norm(x, axis=1), x.std(1)),
    "extremes": lambda x: (x.max(0), x.min(1), x.prod(0), x.cumsum(0), x.cumprod(1)),
    "ordering": lambda x: (dr.sort(x, 0), dr.sort(x, descending=True), dr.median(x, average=True)),
    "products": lambda x: [
        dr.matmul(x[:3, :3], x[1:, 3:], a, b) for a in (False, True) for b in (False, True)
    ],
    "batches": lambda x: (x.reshape(2, 3, 4) @ x.reshape(2, 4, 3), x @ x.reshape(2, 6, 2), x[0] @ x[1]),
    "complex tensors": lambda x: (z := x[:2] + 1j * x[2:], abs(z @ z.T.conj()), z.prod(1), dr.exp(z) / z),
    "complex functions": lambda x: [
        f(array("complex", x, 2))
        for f in (dr.sqrt, dr.log, dr.tan, dr.asin, dr.acosh, dr.atan, lambda z: z**z)
    ],
    "matrices": lambda x: (m := array("matrix", x, 3, 3), dr.det(m), dr.inverse(m + 3) @ m.T),
    "quaternions": lambda x: (
        q := rotation(x),
        dr.log(q),
        dr.slerp(q, rotation(x[1]), 0.3),
        dr.quat_to_euler(q),
    ),
    "transforms": lambda x: dr.transform_decompose(array("matrix", x, 4, 4) + 2, it=2),
}


def check(function, point):
    check_grads(function, [dr.llvm.ad.TensorXf64(point)], order=1, modes=["fwd"])
    check_grads(function, [dr.llvm.ad.TensorXf64(point)], order=2, modes=["rev"])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives(name):
    point = np.random.default_rng(0).uniform(-1, 1, (4, 6))
    check(FUNCTIONS[name], point)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda x: [f(array("complex", x, 2)) for f in (dr.sqrt, dr.log, dr.atanh, dr.sin)], [0, 0.5]),
        (lambda x: [f(array("complex", x, 2)) for f in (dr.sqrt, dr.rsqrt, dr.exp, dr.acos)], [0.5, 0]),
        (lambda x: dr.exp(array("quaternion", x, 4)), [0, 0, 0, 0]),
        (lambda x: dr.slerp(rotation(x), dr.llvm.Quaternion4f64(1), 0.3), [0, 0, 0, 1]),
    ],
)
def test_derivatives_where_formulas_change_branch(function, point):
    check(function, point)


def test_gradients_are_tensors(on):
    data = np.arange(6, dtype="f4").reshape(2, 3)
    x, unused = on.ad.TensorXf(data), on.ad.TensorXf(data)
    dr.enable_grad(x, unused)
    dr.backward(dr.sum(dr.sort(x.T @ x)[:, 1:]))
    np.testing.assert_array_equal(
        x.grad, data[:, 1:].sum(1, keepdims=True) + data.sum(1, keepdims=True) * [0, 1, 1]
    )
    np.testing.assert_array_equal(dr.grad(unused), np.zeros((2, 3)))


def test_a_view_in_between_can_be_seeded(on):
    x = on.ad.TensorXf(np.ones((3, 3)))
    dr.enable_grad(x)
    rows = x[1:]
    corner = rows[:, 1:] * 2
    dr.forward(rows)
    np.testing.assert_array_equal(dr.grad(corner), np.full((2, 2), 2))


def test_the_gradients_of_all_slices_of_a_stencil_share_a_kernel(on, launches):
    x = on.ad.TensorXf(np.ones((16, 16)))
    dr.enable_grad(x)
    dr.backward(x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:])
    window = np.pad(np.ones((14, 14)), 1)
    np.testing.assert_array_equal(x.grad, sum(np.roll(window, k, axis) for k in (-1, 1) for axis in (0, 1)))
    assert launches.kernels == 1


def smoothed(x):
    return assigned(x, np.s_[1:-1, 1:-1], 0.3 * (x[:-2, 1:-1] + x[1:-1, 2:]) - 0.7 * x[1:-1, 1:-1])


def test_a_stencil_step_takes_one_kernel_each_way(on, launches):
    data = np.random.default_rng(0).random((6, 15))
    x = on.ad.TensorXf64(data)
    dr.enable_grad(x)
    y = smoothed(smoothed(smoothed(x)))
    dr.eval(y)
    assert launches.kernels == 3
    dr.set_grad(y, on.ad.TensorXf64(data))
    dr.backward_from(y)
    columns = [smoothed(smoothed(smoothed(unit))) for unit in np.eye(data.size).reshape(-1, *data.shape)]
    np.testing.assert_allclose(
        x.grad.numpy().ravel(), [np.vdot(column, data) for column in columns], atol=1e-12
    )
    assert launches.kernels == 6
    check_grads(lambda t: smoothed(smoothed(t * t)) ** 2, (on.ad.TensorXf64(data),), order=2)


def test_tracked_bounds_and_fills_keep_their_gradients():
    ad, grad = dr.llvm.ad, dr.transforms.grad
    for cls in (ad.Float, ad.TensorXf):
        assert grad(lambda t, cls=cls: dr.linspace(cls, 0, t, 3))(ad.TensorXf(2)).item() == 1.5
    with pytest.raises(TypeError, match="Python numbers"):
        grad(lambda t: dr.arange(ad.Float, t))(ad.TensorXf(2))

    def padded(x):
        return dr.pad(ad.TensorXf([[1, 2]]), 1, constant_values=(x, 3 * x))

    assert padded(ad.Float(2)).tolist() == np.pad([[1, 2]], 1, constant_values=(2, 6)).tolist()
    assert grad(padded)(ad.Float(2)).item() == 5 * 1 + 5 * 3


def test_a_sequence_of_tracked_arrays_is_not_read_as_plain_numbers():
    x = dr.llvm.ad.Float(1, 2)
    assert dr.llvm.ad.Array2f([x, 2 * x], flip_axes=True).tolist() == [[1, 2], [2, 4]]
    dr.enable_grad(x)
    with pytest.raises(TypeError, match="would drop the gradients"):
        dr.llvm.ad.Array2f([x, x], flip_axes=True)
