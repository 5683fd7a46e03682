"""`resample` and `convolve`, against SciPy and dense matrices."""

import numpy as np
import pytest
from scipy import ndimage

import jitarrays as dr
from jitarrays import llvm, scalar, transforms
from jitarrays.llvm import ad

BOUNDARIES = ["zero", "nearest", "wrap", "reflect", "mirror"]
WEIGHTS = [0.5, -1.0, 2.0, 0.25, 3.0]


def make_values(*shape):
    return np.random.default_rng(3).uniform(-1, 1, shape)


def convolve_reference(values, weights, axes, boundary="zero"):
    origin = len(weights) % 2 - 1  # NumPy's centre for an even length
    for axis in axes:
        mode = boundary.replace("zero", "constant")
        values = ndimage.convolve1d(values, weights, axis, mode=mode, origin=origin)
    return values


def make_tent_matrix(source_length, length):
    centers = (np.arange(length)[:, None] + 0.5) * source_length / length
    distances = np.abs(np.arange(source_length) + 0.5 - centers) / max(source_length / length, 1)
    weights = np.maximum(1 - distances, 0)
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize("boundary", BOUNDARIES)
@pytest.mark.parametrize("weights", [WEIGHTS, WEIGHTS[:4], list(range(1, 12))])
def test_convolve_matches_scipy(boundary, weights):
    values = make_values(3, 7)
    expected = convolve_reference(values, weights, (0, 1), boundary)
    np.testing.assert_allclose(dr.convolve(scalar.TensorXf64(values), weights, boundary=boundary), expected)


@pytest.mark.parametrize(("boundary", "mode"), [("zero", None), ("mirror", None), ("zero", "symbolic")])
def test_convolve_kernels(on, boundary, mode):
    values = make_values(6, 9, 3)
    result = dr.convolve(on.TensorXf(values), WEIGHTS, axis=(0, -2), boundary=boundary, mode=mode)
    np.testing.assert_allclose(result, convolve_reference(values, WEIGHTS, (0, 1), boundary), atol=1e-5)


def test_long_filter_runs_as_loop():
    values, weights = make_values(400), make_values(301)
    np.testing.assert_allclose(
        dr.convolve(llvm.Float64(values), weights), np.convolve(values, weights, "same")
    )


def test_convolve_samples_functions_and_normalizes():
    values = make_values(9)
    result = dr.convolve(llvm.Float64(values), lambda x: x + 3, 2.5, normalize=True)
    weights = np.arange(1.0, 6.0)
    expected = np.convolve(values, weights, "same") / np.convolve(np.ones(9), weights, "same")
    assert type(result) is llvm.Float64
    np.testing.assert_allclose(result, expected)
    blurred = dr.convolve(scalar.ArrayXf64(values), "gaussian", 4, boundary="wrap", normalize=True)
    np.testing.assert_allclose(blurred, ndimage.gaussian_filter1d(values, 2, mode="wrap"), atol=1e-3)


def test_complex_half_and_empty_sources():
    values = make_values(8)
    expected = np.convolve(values, WEIGHTS, "same")
    tensor = scalar.TensorXf64(values) * (1 + 2j)
    np.testing.assert_allclose(dr.convolve(tensor, WEIGHTS), expected * (1 + 2j))
    half = dr.convolve(llvm.Float16(values), WEIGHTS)
    assert type(half) is llvm.Float16
    np.testing.assert_allclose(half, expected, atol=5e-3)
    assert dr.convolve(dr.zeros(llvm.TensorXf, (0, 3)), WEIGHTS).shape == (0, 3)


def test_resample_and_its_gradient(on):
    values, seed = make_values(11, 5, 3), make_values(4, 8, 3)
    rows, columns = make_tent_matrix(11, 4), make_tent_matrix(5, 8)
    source = on.ad.TensorXf(values)
    dr.enable_grad(source)
    result = dr.resample(source, (4, 8, 3), "linear")
    dr.backward(dr.sum(result * on.ad.TensorXf(seed), axis=None))
    np.testing.assert_allclose(
        dr.detach(result), np.einsum("ai,bj,ijc->abc", rows, columns, values), atol=1e-6
    )
    np.testing.assert_allclose(source.grad, np.einsum("ai,bj,abc->ijc", rows, columns, seed), atol=1e-6)


@pytest.mark.parametrize("boundary", BOUNDARIES[1:])
def test_resample_boundaries_match_scipy(boundary):
    values, coordinates = make_values(5), (np.arange(13) + 0.5) * 5 / 13 - 0.5
    mode = boundary.replace("wrap", "grid-wrap")
    result = dr.resample(scalar.ArrayXf64(values), (13,), "linear", boundary=boundary)
    np.testing.assert_allclose(result, ndimage.map_coordinates(values, [coordinates], order=1, mode=mode))


@pytest.mark.parametrize(
    ("name", "radius", "formula"),
    [
        ("box", 0.5, lambda x: 1),
        ("hamming", 1, lambda x: np.sinc(x) * (0.54 + 0.46 * np.cos(np.pi * x))),
        ("cubic", 2, lambda x: np.polyval([1.5, -2.5, 0, 1] if abs(x) < 1 else [-0.5, 2.5, -4, 2], abs(x))),
        ("lanczos", 3, lambda x: np.sinc(x) * np.sinc(x / 3)),
        ("gaussian", 2, lambda x: np.exp(-2 * x * x) - np.exp(-8)),
    ],
)
def test_presets_match_their_formulas(name, radius, formula):
    source = scalar.ArrayXf64(make_values(12))
    for shape in (5,), (31,):
        np.testing.assert_allclose(
            dr.resample(source, shape, name), dr.resample(source, shape, formula, radius)
        )


def test_infinity_stays_within_the_support():
    result = dr.resample(llvm.Float(np.inf, 1, 2, 3, 4), (3,), "box")
    np.testing.assert_array_equal(result, [np.inf, 2, 3.5])


def filter_signal(x):
    return dr.resample(dr.convolve(x, WEIGHTS[:4], normalize=True), (4,), "linear")


def make_signal_matrix(length):
    matrix = convolve_reference(np.eye(length), WEIGHTS[:4], [0])
    return make_tent_matrix(length, 4) @ (matrix / matrix.sum(1, keepdims=True))


def test_second_derivatives():
    values, matrix = make_values(7), make_signal_matrix(7)
    hessian = transforms.hessian(lambda x: dr.sum(filter_signal(x) ** 3))(ad.TensorXf64(values))
    np.testing.assert_allclose(hessian, matrix.T @ np.diag(6 * matrix @ values) @ matrix, atol=1e-12)


def test_vmap():
    values = make_values(3, 7)
    result = transforms.vmap(filter_signal)(llvm.TensorXf64(values))
    np.testing.assert_allclose(result, values @ make_signal_matrix(7).T)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_tracked", [False, True])
def test_freeze_follows_values_and_sizes(is_tracked):
    frozen = dr.freeze(filter_signal)
    for factor, length in (1, 7), (2, 7), (3, 9), (4, 10):
        values, matrix = factor * make_values(length), make_signal_matrix(length)
        source = ad.Float64(values)
        dr.set_grad_enabled(source, is_tracked)
        result = frozen(source)
        np.testing.assert_allclose(dr.detach(result), matrix @ values)
        if is_tracked:
            dr.backward(dr.sum(result))
            np.testing.assert_allclose(source.grad, matrix.sum(0))
    assert frozen.n_recordings == 3


def test_one_kernel_for_each_axis_whatever_the_weights(launches):
    source = llvm.TensorXf(make_values(20, 30))
    for weights in WEIGHTS, WEIGHTS[::-1]:
        dr.eval(dr.convolve(source, weights))
    assert launches.kernels == 4 and launches.distinct <= 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: dr.resample(x, (4,)), r"\(2, 3\) to \(4,\)"),
        (lambda x: dr.resample(x, (0, 3)), "at least 1"),
        (lambda x: dr.resample(x, (4, 3), "nearest"), "'lanczos'"),
        (lambda x: dr.resample(x, (4, 3), "box", 2), "must be None"),
        (lambda x: dr.resample(x, (4, 3), abs), "positive finite"),
        (lambda x: dr.convolve(x, [[1, 2]]), r"shape \(1, 2\)"),
        (lambda x: dr.convolve(x, [1, 0, -1], boundary="wrap", normalize=True), "add up to 0"),
        (lambda x: dr.convolve(x, [1], boundary="clamp"), "'nearest'"),
        (lambda x: dr.convolve(x, "box", 1e12), "limit"),
        (lambda x: dr.convolve(llvm.TensorXu(x), [1]), "floating-point"),
    ],
)
def test_invalid_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(dr.ones(llvm.TensorXf, (2, 3)))


def test_long_signal_with_boundary_and_its_gradient():
    values = make_values(30_000)
    source = ad.Float64(values)
    dr.enable_grad(source)
    result = dr.convolve(source, WEIGHTS, boundary="wrap")
    dr.backward(dr.dot(result, ad.Float64(values)))
    np.testing.assert_allclose(
        dr.detach(result), ndimage.convolve1d(values, WEIGHTS, mode="wrap"), atol=1e-12
    )
    np.testing.assert_allclose(source.grad, ndimage.correlate1d(values, WEIGHTS, mode="wrap"), atol=1e-12)


def test_zero_weights_give_zeros():
    assert list(dr.convolve(scalar.ArrayXf(1, 2), [0, 0], boundary="mirror")) == [0, 0]


@pytest.mark.parametrize(
    ("boundary", "tap_count"), [*zip(BOUNDARIES, (4, 5, 2, 9, 3), strict=True), ("wrap", 33)]
)
def test_array_weights_match_scipy_and_have_gradients(boundary, tap_count):
    values, weights, seed = make_values(6, 7), make_values(tap_count), make_values(7, 6).T
    taps = ad.Float64(weights)
    dr.enable_grad(taps)
    result = dr.convolve(llvm.TensorXf64(values), taps, axis=1, boundary=boundary)
    dr.backward(dr.sum(result * seed))
    np.testing.assert_allclose(result, convolve_reference(values, weights, [1], boundary), atol=1e-12)
    expected = [np.sum(seed * convolve_reference(values, unit, [1], boundary)) for unit in np.eye(tap_count)]
    np.testing.assert_allclose(taps.grad, expected, atol=1e-12)


def test_a_filter_function_has_second_derivatives_by_what_it_captures():
    image = ad.TensorXf64(make_values(4, 5))

    def blur(width):
        return dr.convolve(image, lambda x: dr.exp(-((x - 0.3) ** 2) / width), 1, normalize=True)

    dr.enable_grad(width := ad.Float64(2))
    np.testing.assert_allclose(blur(width), blur(2.0))
    dr.testing.check_grads(blur, (width,), modes=("rev",))
    with pytest.raises(TypeError, match="filter returns tracked values"):
        dr.resample(image, (2, 2), lambda x: width, 1)


def test_a_frozen_convolution_replays_for_other_weights():
    frozen, values = dr.freeze(dr.convolve), make_values(9)
    for weights in [1, 2, 4], [3, 0, -1]:
        result = frozen(llvm.Float64(values), llvm.Float(weights))
        np.testing.assert_allclose(result, np.convolve(values, weights, "same"))
    assert frozen.n_recordings == 1
