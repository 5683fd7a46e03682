"""The values and derivatives of lookups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import NdBSpline

import jitarrays as dr
from codegen.ir.traversal import postorder
from jitarrays import MipFilter, WrapMode
from jitarrays.llvm import ad
from tests.jitarrays.textures.reference import (
    build_levels,
    decode_srgb,
    interpolate,
    interpolate_levels,
    make_random,
)

IMAGE, POSITIONS = make_random(5, 12, 2), make_random(2, 40, low=-1.5, high=2.5)


@pytest.mark.parametrize("wrap_mode", WrapMode)
@pytest.mark.parametrize("shape", [(1, 5), (7, 3), (5, 12, 2), (3, 1, 4, 1)])
def test_lookups_match_scipy(shape, wrap_mode):
    dimension, data = len(shape) - 1, make_random(*shape)
    cls, position = getattr(ad, f"Texture{dimension}f"), make_random(dimension, 50, low=-2, high=3)
    linear, nearest = cls(data, wrap_mode=wrap_mode), cls(data, True, dr.FilterMode.Nearest, wrap_mode)
    results = {0: nearest.eval(position), 1: linear.eval(position), 3: linear.eval_cubic(position)}
    dr.eval(results)
    for order, result in results.items():
        assert_allclose(result.numpy(), interpolate(data, position, wrap_mode, order), atol=1e-5)


def test_fetch_gives_the_corners_with_x_fastest(on):
    corners = on.Texture2f(IMAGE).eval_fetch([3 / 12, 2 / 5])
    dr.eval(corners)
    assert_array_equal([corner.numpy()[:, 0] for corner in corners], IMAGE[1:3, 2:4].reshape(4, 2))


def test_cubic_derivatives_match_scipy():
    data, position = np.float64(make_random(6, 8, 2)), np.float64(make_random(2, 9, low=0.3, high=0.7))
    knots = tuple((np.arange(n + 4) - 1.5) / n for n in (8, 6))
    spline = NdBSpline(knots, data.swapaxes(0, 1), 3)
    value, gradients, hessians = result = ad.Texture2f64(data).eval_cubic_hessian(ad.Array2f64(position))
    dr.eval(result)
    assert (type(value), type(gradients[1]), type(hessians[1])) == (ad.Array2f64, ad.Array2f64, ad.Matrix2f64)
    assert_allclose(value.numpy(), spline(position.T).T)
    for i, first in enumerate(np.eye(2, dtype=int)):
        assert_allclose([x[i].numpy() for x in gradients], spline(position.T, nu=first).T)
        for j, second in enumerate(np.eye(2, dtype=int)):
            assert_allclose([x[i][j].numpy() for x in hessians], spline(position.T, nu=first + second).T)


def test_a_one_dimensional_hessian_is_a_matrix():
    parabola = np.arange(8.0)[:, None] ** 2
    _, _, (hessian,) = dr.scalar.Texture1f(parabola).eval_cubic_hessian(0.5)
    assert hessian[0][0] == pytest.approx(2 * 8**2, rel=1e-5)


@pytest.mark.parametrize("mip_filter", [MipFilter.Nearest, MipFilter.Linear])
def test_lod_blends_box_filtered_levels(mip_filter):
    lod, texture = make_random(40, low=-1, high=5), ad.Texture2f(IMAGE, mip_filter=mip_filter)
    expected_lod = np.floor(lod + 0.5) if mip_filter is MipFilter.Nearest else lod
    expected = interpolate_levels(build_levels(IMAGE), POSITIONS, expected_lod)
    assert texture.mip_levels() == 4
    assert_allclose(texture.eval_lod(POSITIONS, lod).numpy(), expected, atol=1e-5)


@pytest.mark.parametrize("max_aniso", [1, 4])
def test_filtering_averages_taps_along_the_major_axis(on, max_aniso):
    resolution, (ddx, ddy) = np.array([12, 5]), make_random(2, 2, 40, low=-0.4, high=0.4)
    texture = on.Texture2f(IMAGE, wrap_mode=WrapMode.Repeat, mip_filter=MipFilter.Linear, max_aniso=max_aniso)
    axes, lengths, _ = np.linalg.svd(np.stack([ddx.T * resolution, ddy.T * resolution], -1))
    major, minor = lengths[:, 0], np.maximum(lengths[:, 1], 1)
    count = np.minimum(np.ceil(major / minor), max_aniso)
    lod, axis = np.log2(np.maximum(major / count, minor)), (axes[..., 0] / resolution).T * major
    positions = [POSITIONS + axis * ((tap + 0.5) / count - 0.5) for tap in range(max_aniso)]
    taps = [interpolate_levels(build_levels(IMAGE), x, lod, WrapMode.Repeat) for x in positions]
    expected = sum(value * (tap < count) for tap, value in enumerate(taps)) / count
    assert_allclose(texture.eval_filtered(POSITIONS, ddx, ddy).numpy(), expected, atol=2e-5)


def test_filtering_one_lane():
    texture = ad.Texture1f(np.arange(4)[:, None], mip_filter=MipFilter.Linear)
    assert texture.eval_filtered(0.9, 0.4, 0)[0][0] == pytest.approx((2.7 + 3) / 2)


def test_filtered_lookups_without_levels_are_plain_ones():
    texture, expected = dr.scalar.Texture2f(IMAGE), interpolate(IMAGE, np.array([[0.3], [0.6]]))[:, 0]
    assert_allclose(texture.eval_lod([0.3, 0.6], 2), expected, atol=1e-6)
    assert_allclose(texture.eval_filtered([0.3, 0.6], [1, 0], [0, 1]), expected, atol=1e-6)


@pytest.mark.parametrize("srgb", [False, True])
def test_bytes_are_decoded_before_filtering(srgb):
    data = np.uint8(make_random(4, 5) * 256)
    decoded = np.where(srgb & (np.arange(5) != 3), decode_srgb(data / 255), data / 255)
    texture = ad.Texture1f8u(data, srgb=srgb, mip_filter=MipFilter.Linear)
    assert_allclose(texture.eval_lod(POSITIONS[0], 0).numpy(), interpolate(decoded, POSITIONS[:1]), atol=1e-6)
    assert_allclose(texture.eval_lod(POSITIONS[0], 2).numpy()[:, 0], decoded.mean(0), atol=0.005)


def test_the_result_has_the_precision_of_the_position_and_tracks_its_gradient():
    texture, position = dr.llvm.Texture2f16(IMAGE), ad.Array2f64(0.3, 0.6)
    dr.enable_grad(position)
    assert type(texture.eval(dr.llvm.Array2f16(0.5))) is dr.llvm.Array2f
    result = texture.eval(position)
    assert type(result) is ad.Array2f64
    assert dr.grad_enabled(result)
    assert type(ad.Texture2f64(IMAGE).eval([0.3, 0.6])) is ad.Array2f64
    assert_allclose(result.numpy(), interpolate(np.float16(IMAGE), np.array([[0.3], [0.6]])))


@pytest.mark.parametrize("wrap_mode", WrapMode)
def test_extreme_coordinates_stay_inside(on, wrap_mode):
    values = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**31), 2.0**32 / 3, -1e-30, 1 - 2**-24]
    x, data = on.Float(values), np.full((3, 1), 7.0)
    texture = on.Texture1f(data, wrap_mode=wrap_mode, mip_filter=MipFilter.Linear)
    nearest = on.Texture1f(data, True, dr.FilterMode.Nearest, wrap_mode)
    texels = [nearest.eval(x), *texture.eval_fetch(x)]
    filtered = [texture.eval_cubic(x), texture.eval_lod(x, x), texture.eval_filtered(x, x, x)]
    dr.eval(texels, filtered)
    assert_array_equal([texel[0].numpy() for texel in texels], 7)
    nan_count = 1 if wrap_mode is WrapMode.Clamp else 3  # infinity has no phase
    for result in filtered:
        assert_allclose(result[0].numpy(), [np.nan] * nan_count + [7] * (10 - nan_count), rtol=1e-6)


def test_clamping_ignores_the_neighbour_of_the_border_texel():
    texture = ad.Texture1f(np.array([[1], [np.nan], [3]]))
    assert texture.eval(ad.Float(-1, 0.1, 0.9, 2))[0].numpy().tolist() == [1, 1, 3, 3]


def test_inactive_lanes_have_no_value_and_no_gradient():
    texels, x = ad.TensorXf([[1], [3]]), ad.Float(0.5, np.nan)
    dr.enable_grad(texels, x)
    (value,) = ad.Texture1f(texels).eval(x, ad.Bool(True, False))
    dr.backward(value)
    assert (list(value), list(x.grad), list(texels.grad.array)) == ([2, 0], [4, 0], [0.5, 0.5])


@pytest.mark.parametrize(
    ("wrap_mode", "numpy_mode"),
    [(WrapMode.Clamp, "edge"), (WrapMode.Repeat, "wrap"), (WrapMode.Mirror, "symmetric")],
)
def test_wrap_matches_padding(wrap_mode, numpy_mode):
    wrapped = ad.Texture2f([3, 4], 1, wrap_mode=wrap_mode).wrap(ad.Array2i(dr.arange(ad.Int, -9, 12)))
    assert_array_equal(wrapped.numpy(), [np.pad(range(n), (9, 12 - n), numpy_mode) for n in (4, 3)])


LOOKUPS = {
    "linear": (WrapMode.Clamp, lambda texture, x: texture.eval(x)),
    "cubic": (WrapMode.Mirror, lambda texture, x: texture.eval_cubic(x)),
    "filtered": (WrapMode.Repeat, lambda texture, x: texture.eval_filtered(x, 0.9, 0.1)),
}


@pytest.mark.parametrize("name", LOOKUPS)
def test_two_orders_of_derivatives_match_finite_differences(name):
    wrap_mode, lookup = LOOKUPS[name]

    def function(texels, x):
        return dr.square(lookup(ad.Texture1f64(texels, wrap_mode=wrap_mode, mip_filter=MipFilter.Linear), x))

    arguments = ad.TensorXf64(make_random(3, 2)), ad.Float64(-0.27, 0.31, 0.58, 1.41)
    dr.testing.check_grads(function, arguments, order=2)


def test_a_lookup_is_traced_as_one_node_for_each_channel():
    position = ad.Array3f(0.5)
    dr.enable_grad(position)
    value = ad.Texture3f(make_random(4, 4, 4, 2)).eval_cubic(position)
    nodes = set(postorder([channel.node for channel in value])) - {x.node for x in position}
    assert sum(bool(node.args) for node in nodes) == 2


def test_a_lookup_and_its_gradient_take_one_kernel_for_any_resolution(launches):
    for height, width in (5, 7), (9, 6):
        texels, position = ad.TensorXf(make_random(height, width, 3)), ad.Array2f(POSITIONS)
        dr.enable_grad(position)
        dr.backward(value := ad.Texture2f(texels).eval(position))
        dr.eval(value, position.grad)
    assert (launches.kernels, launches.distinct) == (2, 1)
