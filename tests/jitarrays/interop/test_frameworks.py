"""PyTorch and JAX. Expected gradients are those of the same function written for one side alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jitarrays as dr

ad = dr.llvm.ad
X = np.array([0.5, 1.5, -2], np.float32)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(params=["torch", "jax"])
def library(request):
    """The name, and the module with NumPy's functions."""
    return request.param, request.getfixturevalue("torch") if request.param == "torch" else jnp


def tracked(array):
    dr.enable_grad(array)
    return array


def close(got, expected):
    np.testing.assert_allclose(np.asarray(got), expected, 1e-5, 1e-7)
    assert np.shape(got) == np.shape(expected)


def test_conversions(library):
    name, module = library
    for array in (
        ad.Float(X),
        ad.Array3i([1, 2], 3, 4),
        ad.TensorXb([[True]]),
        ad.Complex2f(X, 1),
        ad.BFloat16(X),
    ):
        theirs = getattr(array, name)()
        assert tuple(theirs.shape) == array.numpy().shape and str(theirs.dtype).endswith(array.dtype.name)
        np.testing.assert_array_equal(type(array)(theirs), array.numpy())
        np.testing.assert_array_equal(dr.from_dlpack(theirs), array.numpy())
    close(ad.TensorXf(module.arange(6).reshape(2, 3).T), np.arange(6).reshape(2, 3).T)


def test_torch_tensors_are_independent_of_our_arrays(torch):
    source = torch.tensor(X, requires_grad=True)
    x = ad.Float(source)
    assert ad.Array3f(source[None], flip_axes=True).shape == (3, 1)
    x.torch().zero_()
    source.detach().zero_()
    close(x, X)
    close(ad.Complex2f(torch.tensor([1j]).conj()), [-1j])


def test_their_function_in_our_program(library):
    name, module = library

    @dr.wrap("drjit", name)
    def f(parts, index, *, scale, text):
        parts["x"] *= parts["v"][0]  # in place
        return {"y": module.sin(parts["x"]) * scale, "rest": (index + 1, text, parts["v"].sum())}

    def call(x, v):
        return f({"x": x, "v": v}, ad.Int(1, 2), scale=2, text="a")

    x, v = tracked(ad.Float(X)), tracked(ad.Array2f(3, X))
    result = call(x, v)
    assert (
        type(result["y"]) is ad.TensorXf and result["rest"][0].tolist() == [2, 3] and result["rest"][1] == "a"
    )
    close(result["y"], 2 * np.sin(3 * X))
    close(x, X)
    for count in 1, 2:
        dr.backward(result["y"] * X)
        close(x.grad, count * 6 * X * np.cos(3 * X))
        close(v.x.grad, [count * np.sum(2 * X * X * np.cos(3 * X))])
    close(
        dr.transforms.jvp(lambda x: call(x, dr.detach(v))["y"], (x,), (ad.Float(X),))[1],
        6 * X * np.cos(3 * X),
    )
    assert not dr.grad_enabled(call(ad.Float(X), ad.Array2f(3, X)))


def test_complex_gradients_through_their_function(library):
    def gradient(square):
        z = tracked(ad.TensorXc64(X + 1j))
        dr.backward((square(z) * (1 + 2j)).real)
        return z.grad

    close(gradient(dr.wrap("jitarrays", library[0])(lambda z: z * z)), gradient(lambda z: z * z).numpy())


def test_second_derivatives_are_refused(library):
    cube = dr.wrap("jitarrays", library[0])(lambda x: x**3)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        dr.transforms.grad(dr.transforms.grad(cube))(ad.Float(X))


def test_second_derivatives_of_our_function_are_refused(torch):
    def cubes(x):
        return dr.sum(x**3)

    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.functional.hessian(dr.wrap("torch", "drjit")(cubes), torch.tensor(X))
    with pytest.raises(NotImplementedError, match="first_derivative"):
        jax.hessian(dr.wrap("jax", "drjit")(cubes))(jnp.array(X))


def test_weights_on_either_side_get_their_gradients(torch):
    theirs, ours = torch.tensor(2.0, requires_grad=True), tracked(ad.Float(2))
    dr.backward(dr.wrap("drjit", torch)(lambda x: x * theirs)(ad.Float(X)) ** 2)
    (dr.wrap(torch, "drjit")(lambda x: x * ours)(torch.tensor(X)) ** 2).sum().backward()
    close(theirs.grad, 4 * np.sum(X * X))
    close(ours.grad, [4 * np.sum(X * X)])


def our_function(x, index, scale):
    x *= x
    x[0] = 3 * x[1]
    return {"y": dr.sin(x) * scale, "picked": x[index], "index": index + 1, "scale": scale}


def their_loss(module, x):
    squares = module.stack([3 * x[1] ** 2, x[1] ** 2, x[2] ** 2])
    return (module.sin(squares) * 2).sum() + squares[2]


def loss_through(name, x, index):
    result = dr.wrap(name, "drjit")(our_function)(x, index, scale=2)
    assert result["scale"] == 2 and result["index"].shape == (1,)
    return result["y"].sum() + result["picked"][0]


def test_our_function_in_a_torch_program(torch):
    x, index = torch.tensor(X, requires_grad=True), torch.tensor([2])
    loss, expected = loss_through("torch", x, index), their_loss(torch, x)
    close(x.detach(), X)
    close(loss.item(), expected.item())
    (gradient,) = torch.autograd.grad(expected, x)
    for _ in range(2):
        close(torch.autograd.grad(loss, x, retain_graph=True)[0], gradient.numpy())
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x.detach(), torch.ones(3))
        close(
            torch.autograd.forward_ad.unpack_dual(loss_through("torch", dual, index)).tangent,
            gradient.sum().item(),
        )
    assert not loss_through("torch", x.detach(), index).requires_grad


def test_torch_gradcheck_on_complex_numbers(torch):
    z = torch.tensor(X + 1j, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(dr.wrap("torch", "drjit")(lambda z: z * z * 1j), z, check_forward_ad=True)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: f,
        jax.grad,
        lambda f: jax.jit(jax.grad(f)),
        jax.jacfwd,
        lambda f: lambda x: jax.vmap(jax.grad(f))(x[None]),
    ],
    ids=["plain", "grad", "jit", "jacfwd", "vmap"],
)
def test_our_function_in_a_jax_program(transform):
    found = transform(lambda x: loss_through("jax", x, jnp.array([2])))(jnp.array(X))
    close(found, np.asarray(transform(lambda x: their_loss(jnp, x))(jnp.array(X))))


def test_complex_gradients_in_a_jax_program():
    def gradient(square):
        return jax.grad(lambda z: (square(z) * (1 + 2j)).real.sum())(jnp.array(X + 1j))

    close(gradient(dr.wrap("jax", "drjit")(lambda z: z * z)), np.asarray(gradient(lambda z: z * z)))


def test_wrap_checks_its_sides():
    assert dr.wrap("drjit", dr)(len) is len
    for sides, words in (
        (("drjit", "tf"), "unknown library 'tf'"),
        (("jax", "torch"), "must be 'jitarrays'"),
    ):
        with pytest.raises(ValueError, match=words):
            dr.wrap(*sides)


def test_jax_never_narrows_a_value():
    assert ad.Int64(-5).jax().tolist() == [-5]
    square, ours = dr.wrap("drjit", "jax")(jnp.square), dr.wrap("jax", "drjit")(lambda x: x.astype("f8"))
    lossy_calls = [ad.Int64(2**31).jax, ad.UInt64(2**32).jax, ad.Float64(0.1).jax, ad.TensorXc128([1j]).jax]
    lossy_calls += [lambda: square(ad.Int64(10**5)), lambda: ours(jnp.ones(2)), lambda: jax.jit(ours)(1.0)]
    for call in lossy_calls:
        with pytest.raises(TypeError, match="jax_enable_x64"):
            call()
    with jax.enable_x64(True):
        assert square(ad.Float64(0.1)).tolist() == [0.1 * 0.1]


@pytest.mark.parametrize(
    "make_array", [lambda: ad.Complex2f(X, 1), lambda: ad.Array2f(X, -X), lambda: ad.TensorXf(2)]
)
def test_nested_arrays_and_0d_tensors_round_trip_in_both_modes(torch, make_array):
    square = dr.wrap("drjit", "torch")(dr.wrap("torch", "drjit")(lambda x: x * x))
    x = tracked(make_array())
    data = ad.TensorXf(dr.detach(x)).numpy()
    close(square(x), data * data)
    close(dr.transforms.jvp(square, (x,), (dr.detach(x),))[1], 2 * data * data)
    dr.backward(square(x))
    close(x.grad.array.numpy().ravel()[:1], 2 * data.ravel()[:1])
