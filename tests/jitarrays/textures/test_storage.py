"""Constructing and changing textures, and textures as state."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jitarrays as dr
from jitarrays import MipBasis, MipFilter
from jitarrays.llvm import ad
from tests.jitarrays.textures.reference import (
    build_levels,
    decode_srgb,
    interpolate,
    list_centres,
    make_random,
)

IMAGE, RAMP = make_random(3, 5, 2), np.float32([[1], [3], [5], [7]])
MIP = {"mip_filter": MipFilter.Linear}
LAPLACIAN = MIP | {"mip_basis": MipBasis.Laplacian}


def read_mean(texture):
    """The coarsest level of a 1D texture with one channel."""
    return texture.eval_lod(0.5, 99)[0]


@pytest.mark.parametrize("module", [dr.scalar, dr.llvm, dr.llvm.ad, dr.auto.ad])
def test_each_variant_has_all_classes(module):
    for dimension in 1, 2, 3:
        for suffix, dtype in {"f": "float32", "f16": "float16", "f64": "float64", "f8u": "uint8"}.items():
            texture = getattr(module, f"Texture{dimension}{suffix}")([2] * dimension, 3)
            assert (texture.shape, texture.tensor().dtype) == ((2,) * dimension + (3,), dtype)
    assert not texture.tensor().numpy().any()


def test_options_are_positional_in_both_constructors():
    options = False, dr.FilterMode.Nearest, dr.WrapMode.Mirror
    texture = ad.Texture1f8u(np.uint8(RAMP), *options, True, MipFilter.Nearest, 3)
    assert (texture.use_accel(), texture.filter_mode(), texture.wrap_mode()) == options
    assert (texture.srgb(), texture.mip_filter(), texture.max_aniso()) == (True, MipFilter.Nearest, 3)
    assert ad.Texture1f([4], 2, *options, True).writable()
    assert (
        repr(ad.Texture1f(shape=[4], channels=2, writable=True)) == "Texture1f[shape=(4, 2), writable=True]"
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: ad.Texture2f(IMAGE[..., 0]),
            r"Texture2f.__init__.*\(height, width, channels\), not \(3, 5\)",
        ),
        (lambda: ad.Texture2f([3], 1), r"2 integers.*shape=\[3\]"),
        (lambda: ad.Texture2f([3, 0], 1), r"\(3, 0, 1\)"),
        (lambda: ad.Texture2f([2**20, 2**20], 1), "cannot have"),
        (lambda: ad.Texture2f(), "Expected"),
        (lambda: ad.Texture2f(IMAGE, wrap_mode="repeat"), "wrap_mode must be of type WrapMode"),
        (lambda: ad.Texture2f(IMAGE, migrate=True), "Unknown option 'migrate'"),
        (lambda: ad.Texture2f(IMAGE, srgb=True), "8-bit"),
        (lambda: ad.Texture2f8u(IMAGE), "cannot hold this float32 data"),
        (lambda: ad.Texture1f8u(np.uint16([[255], [256]])), "cannot hold this uint16 data"),
        (lambda: ad.Texture2f(IMAGE, max_aniso=17, **MIP), "1 to 16, not 17"),
        (lambda: ad.Texture2f(IMAGE, writable=True, **MIP), "cannot be writable"),
        (lambda: ad.Texture2f(IMAGE, mip_basis=MipBasis.Laplacian), "mip_filter"),
        (lambda: ad.Texture2f8u([4, 4], 1, dr.BlockFormat.BC4, ad.UInt8(0)), "Block-compressed"),
        (lambda: ad.Texture2f.from_native_handle(1), "Native texture handles"),
        (lambda: ad.Texture2f(IMAGE).native_handle(), "Native texture handles"),
        (lambda: ad.Texture2f(IMAGE).eval(ad.Array3f(0)), r"\(2, lanes\).*\(3, 5, 2\), not \(3, 1\)"),
        (lambda: ad.Texture2f(IMAGE).eval(np.zeros((9, 2))), r"not \(9, 2\)"),
        (lambda: ad.Texture2f(IMAGE).eval(None), "pos must be a vector"),
        (lambda: dr.scalar.Texture2f(IMAGE).eval(ad.Array2f(0)), "takes numbers"),
        (lambda: ad.Texture2f(IMAGE).set_value(ad.Float(1, 2)), r"\(30,\), not \(2,\)"),
        (lambda: ad.Texture2f(IMAGE).tensor(0), "Laplacian"),
        (lambda: ad.Texture2f(IMAGE, **LAPLACIAN).tensor(3), "0 to 2, not 3"),
        (lambda: ad.Texture2f(IMAGE, **LAPLACIAN).set_tensor(1, IMAGE), r"\(1, 2, 2\), not \(3, 5, 2\)"),
        (lambda: ad.Texture2f(IMAGE).write([0, 0], [1, 2]), "writable=True"),
        (lambda: ad.Texture2f([3, 5], 2, writable=True).write([0, 0], [1]), r"\(3, 5, 2\), not \(1,\)"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()


@pytest.mark.parametrize("module", [dr.scalar, ad])
def test_levels_follow_each_kind_of_update(module):
    source = module.TensorXf(RAMP)
    texture = module.Texture1f(source, **MIP)
    source[0, 0] = 100
    means, alias = [read_mean(texture)], texture.tensor()
    alias[0, 0] = 5
    means.append(read_mean(texture))
    texture.set_value(2 * RAMP.ravel())
    means.append(read_mean(texture))
    texture.set_tensor(RAMP[:2])
    assert np.ravel([*means, read_mean(texture)]).tolist() == [4, 5, 8, 2]
    assert (alias.shape, texture.mip_levels()) == ((2, 1), 2)


def test_a_resized_array_is_broadcast_or_refused():
    texture = ad.Texture1f(RAMP, writable=True)
    texture.value().assign(ad.Float(1))
    texture.write(3, [2])
    assert list(texture.value()) == [1, 1, 1, 2]
    texture.value().assign(ad.Float(1, 2))
    with pytest.raises(RuntimeError, match="has 2"):
        texture.eval(1.0)


def test_laplacian_coefficients_are_differences_of_levels():
    texture, levels = ad.Texture2f(IMAGE, **LAPLACIAN), build_levels(IMAGE)
    upsampled = interpolate(levels[1], list_centres(IMAGE.shape)).T.reshape(IMAGE.shape)
    assert_allclose(texture.tensor(0).numpy(), IMAGE - upsampled, atol=1e-6)
    assert_allclose(texture.tensor().numpy(), IMAGE, atol=1e-6)

    coarsest = ad.TensorXf(levels[2] + 1)
    dr.enable_grad(coarsest)
    texture.set_tensor(2, coarsest, rebuild=False)
    assert_allclose(texture.tensor().numpy(), IMAGE + 1, atol=1e-6)
    dr.backward(texture.eval_lod([0.3, 0.8], 0.5))
    assert_allclose(coarsest.grad.numpy(), 1, atol=1e-6)


def test_gradients_reach_a_texture_as_a_container():
    texture = ad.Texture1f(RAMP, **MIP)
    assert_array_equal(dr.grad(lambda t: dr.sum(read_mean(t)))(texture).tensor().numpy(), 0.25)
    dr.enable_grad(texture)
    with dr.suspend_grad():
        assert not dr.grad_enabled(read_mean(texture))
    dr.backward(read_mean(texture))
    assert read_mean(dr.grad(texture))[0] == 0.25
    assert type(dr.detach(texture, preserve_type=False)) is dr.llvm.Texture1f


def test_writes_take_effect_in_order(on):
    texture, expected = on.Texture2f([2, 3], 2, writable=True), np.zeros((2, 3, 2))
    before = texture.eval([0.9, 0.9])
    texture.write(on.Array2u([0, 2, 9], 1), [on.Float(1, 2, 3), 4], on.Bool(True, True, False))
    texture.write([0, 1], on.Array2f(5, 6))
    expected[1, 0], expected[1, 2] = (5, 6), (2, 4)
    assert_array_equal(texture.tensor().numpy(), expected)
    assert_array_equal(before.numpy(), 0)


@pytest.mark.parametrize("position", [(3, 0), (0, 2), (-1, 1)])
def test_a_write_out_of_range_does_not_reach_another_row(position):
    texture = ad.Texture2f([2, 3], 1, writable=True)
    texture.write(ad.Array2i(position), [1])
    with pytest.raises(IndexError):
        texture.tensor().numpy()
    assert not texture.tensor().numpy().any()


def test_written_bytes_are_encoded_and_saturate():
    texture = ad.Texture1f8u([259], 4, writable=True, srgb=True)
    expected = np.array([*range(256), 0, 255, 0])
    colour, alpha = (
        ad.Float([*x, -1, 2, np.nan]) for x in (decode_srgb(expected[:256] / 255), expected[:256] / 255)
    )
    texture.write(dr.arange(ad.UInt32, 259), [colour, colour, colour, alpha])
    assert_array_equal(texture.tensor().numpy().T, [expected] * 4)


def test_a_symbolic_loop_reads_and_writes_textures(on):
    @dr.syntax
    def accumulate(source, target):
        i, total = on.UInt32(0), on.Float(0)
        while i < 4:
            total += source.eval_lod((i + 0.5) / 4, 0)[0] * read_mean(source)
            if i != 1:
                target.write(i, [total])
            i += 1

    target = on.Texture1f([4], 1, writable=True)
    accumulate(on.Texture1f(RAMP, **MIP), target)
    assert list(target.value()) == [4, 0, 36, 64]


def test_gradients_flow_through_a_texture_in_loop_state():
    texels = ad.TensorXf(RAMP)
    dr.enable_grad(texels)

    def add_sample(texture, i, total):
        return texture, i + 1, total + texture.eval_filtered(0.5, 1.0, 0.0)[0]

    state = ad.Texture1f(texels, **MIP), ad.UInt32(0, 1), ad.Float(0)
    _, _, total = dr.while_loop(state, lambda _, i, total: i < 3, add_sample)
    dr.backward(total)
    assert (list(total), list(texels.grad.array)) == ([12, 8], [1.25] * 4)


@pytest.mark.parametrize("condition", [False, True])
def test_an_update_in_a_branch_is_conditional(condition):
    texture = ad.Texture1f(RAMP, **MIP)
    dr.if_stmt((), ad.Bool([condition]), lambda: texture.set_tensor(2 * RAMP), lambda: None)
    assert read_mean(texture)[0] == (8 if condition else 4)


def test_a_texture_cannot_differ_by_lane():
    first, second, mask = ad.Texture1f(RAMP), ad.Texture1f(2 * RAMP), ad.Bool(True, False, True, True)
    with pytest.raises(RuntimeError, match="All lanes share"):
        dr.if_stmt((), mask, lambda: first, lambda: second)
    with pytest.raises(RuntimeError, match="All lanes share"):
        dr.if_stmt((), mask, lambda: first.set_tensor(2 * RAMP), lambda: None)
    assert_array_equal(first.tensor().numpy(), RAMP)


def test_a_loop_reads_its_own_writes_with_gradients():
    texture, factor = ad.Texture1f([4], 1, writable=True), ad.Float(2)
    dr.enable_grad(factor)
    texture.write(0, [factor])

    def write_next_power(i):
        texture.write(i, texture.eval((i - 0.5) / 4) * factor)
        return (i + 1,)

    dr.while_loop((ad.UInt32(1),), lambda i: i < 4, write_next_power)
    dr.backward(texture.eval(1.0))
    assert (list(texture.value()), factor.grad[0]) == ([2, 4, 8, 16], 32)


def test_a_frozen_lookup_replays_for_other_textures(on):
    lookup = dr.freeze(lambda texture, position: texture.eval(position))
    position = make_random(2, 7)
    for shape in (3, 5, 2), (4, 6, 2), (9, 2, 2):
        data = make_random(*shape)
        result = lookup(on.Texture2f(data), on.Array2f(position))
        assert_allclose(result.numpy(), interpolate(data, position), atol=1e-6)
    assert lookup.n_recordings == 1


def test_a_frozen_lookup_reuses_levels_until_the_texture_changes(launches):
    texture = ad.Texture1f([4], 1, **MIP)
    texture.set_tensor(RAMP)
    lookup = dr.freeze(lambda: read_mean(texture))
    lookup()
    launches.clear()
    assert (lookup()[0], launches.kernels) == (4, 1)
    for step in range(1, 5):
        texture.tensor()[0, 0] += 4
        assert lookup()[0] == 4 + step


def test_a_frozen_training_step_matches_a_traced_one():
    def train(decorate):
        optimizer, texture = dr.opt.SGD(lr=0.5, params={"t": ad.TensorXf(RAMP)}), ad.Texture1f([4], 1, **MIP)

        @decorate
        def step():
            texture.set_tensor(optimizer["t"])
            dr.backward(dr.square(read_mean(texture)))
            optimizer.step()

        for _ in range(5):
            step()
        assert getattr(step, "n_recordings", 0) <= 2
        return optimizer["t"].numpy(), read_mean(texture).numpy()

    for actual, expected in zip(train(dr.freeze), train(lambda step: step), strict=True):
        assert_allclose(actual, expected)


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), copy.copy])
@pytest.mark.parametrize("module", [dr.scalar, ad])
def test_copies_are_complete_and_independent(module, duplicate):
    original = module.Texture1f(RAMP, wrap_mode=dr.WrapMode.Mirror, **LAPLACIAN)
    result = duplicate(original)
    original.set_tensor(0 * RAMP)
    assert (type(result), repr(result)) == (type(original), repr(original))
    assert_array_equal(result.tensor().numpy(), RAMP)


def write_element(texture):
    image = texture.tensor()
    image[1, 2, 0] = 5


def scatter_element(texture):
    dr.scatter(texture.value(), 5, 6)


@pytest.mark.parametrize("write", [write_element, scatter_element])
@pytest.mark.parametrize("context", ["plain", "loop", "frozen", "pickled"])
def test_a_write_to_the_image_of_a_laplacian_texture_reaches_it(write, context):
    def look_up(texture):
        position = dr.llvm.Array2f(0.625, 0.375)
        if context != "loop":
            return texture.eval(position)[0]
        return dr.while_loop((dr.llvm.Float(-1),), lambda x: x < 0, lambda x: (texture.eval(position)[0],))[0]

    expected = np.ones((4, 4, 1), np.float32)
    texture = dr.llvm.Texture2f(expected, mip_filter=dr.MipFilter.Linear, mip_basis=dr.MipBasis.Laplacian)
    look_up = dr.freeze(look_up) if context == "frozen" else look_up
    texture.tensor()
    assert [look_up(texture)[0] for _ in range(2)] == [1, 1]
    write(texture)
    texture, expected[1, 2] = pickle.loads(pickle.dumps(texture)) if context == "pickled" else texture, 5
    assert look_up(texture)[0] == pytest.approx(5)
    np.testing.assert_allclose(texture.tensor().numpy(), expected, atol=1e-6)
    assert texture.tensor(2).item() == pytest.approx(expected.mean())
